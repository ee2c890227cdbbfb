"""Check a schema's rules: against each other for one shape of example, and against the models and the gold."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, unknown
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.labels import LabelKeys
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Runtime
from ...decoding.weighting import LOG
from ...engines.interface import Solver
from ...engines.run import Run
from ...ground.check import broken_instances
from ...ground.grounder import Grounder
from ...ground.problem import INFEASIBLE, Problem, Shape
from ...schema.language.tree import Constant
from ...schema.language.vocabulary import Usage
from ...schema.model import Model
from ..evaluation.truth import GoldLabels, Truth
from .blame import Subsets
from .reach import Reach
from .warnings import warnings_of

# Without scores, free axes take each of these sizes in turn, until the rules have an answer.
TRIAL_SIZES = (6, 3, 2, 1, 4, 9, 12, 30)
_WORTH_OF_A_COUNT = 5000  # in examples decoded
_LARGEST_COUNT = 10**100


def check(runtime: Runtime, batches: Iterable[Batch], sizes: Mapping[str, int]) -> dict[str, Any]:
    """With data, the rules are checked for the most common shapes of its first batch; else for made-up ones."""
    model, unchecked = runtime.model, []
    filled = (batch for batch in batches if batch.size)
    if batch := next(filled, None):
        shapes = [group.shape for group in sorted(batch.groups, key=lambda group: -len(group.rows))[: len(TRIAL_SIZES)]]
        against_data = _against_data(runtime, chain([batch], filled))
    else:
        unchecked = [rule.name for rule in model.rules if _needs_data(model, rule.usage)]
        factors = {name: factor for name, factor in model.factors.items() if not factor.usage.facts}
        rules = tuple(
            replace(rule, missing="skip") if rule.missing == "error" else rule
            for rule in model.rules
            if not _needs_data(model, rule.usage)
        )
        runtime = Runtime(replace(model, rules=rules, factors=factors), LOG, runtime.options)
        shapes, against_data = list(dict.fromkeys(_trial_shapes(runtime.model, sizes))), {}
    with runtime.run() as run:
        alone = _against_each_other(runtime, shapes, run)
    if against_data:  # one example's facts and labels do not speak for the others'
        used = {rule["rule"] for rule in against_data["rules"] if rule["instances"]}
        varying = used & {rule.name for rule in model.rules if _needs_data(model, rule.usage)}
        alone["idle_rules"] = [idle for idle in alone["idle_rules"] if idle["rule"] not in varying]
    across = {"across": [rule.spec.name for rule in model.across]} if model.across else {}
    found = {"version": 1, **alone, "unchecked": unchecked, **across, **against_data}
    return found | {"warnings": list(warnings_of(found, model))}


def _needs_data(model: Model, usage: Usage) -> bool:
    """Whether a made-up example could lack what the rule needs: a fact, or per-example labels that it computes."""
    has_example_labels = any(model.decisions[name].labels is None for name in usage.decisions)
    return bool(usage.facts) or (usage.computes_labels and has_example_labels)


def _trial_shapes(model: Model, sizes: Mapping[str, int]) -> Iterator[Shape]:
    for axis in sizes.keys() - set(model.axes.names):
        raise InputError(unknown("axis", axis, model.axes.names))
    one_of, yes_no = sorted(LabelKeys(model).named), Grounder(model).named_labels()
    for size in TRIAL_SIZES:
        trial = model.axes.fit((axis, size, "") for axis in model.axes.free)
        axes = model.axes.fit([(axis, given, "--size") for axis, given in sizes.items()], trial)
        others = [f"other {number}" for number in range(max([2, *axes.values()]) + 1)]
        labels = tuple(
            None
            if spec.labels
            else tuple(dict.fromkeys(yes_no[name] or others if spec.multi_label else one_of + others))
            for name, spec in model.decisions.items()
        )
        yield Shape(tuple(axes.values()), labels, (None,) * len(labels), (True,) * len(model.factors))


def _against_each_other(runtime: Runtime, shapes: list[Shape], run: Run) -> dict[str, Any]:
    planner, model = runtime.planner, runtime.model

    def hard_rules(shape: Shape) -> Solver:
        problem = replace(planner.problem(shape).hard_part(), factors=[])
        return planner.for_use(problem, _WORTH_OF_A_COUNT, marginals=True)

    def zeros(solver: Solver) -> Any:
        return np.zeros((1, solver.problem.starts[-1]))

    tried = ((shape, hard_rules(shape)) for shape in shapes)
    solvable = next(
        ((shape, hard) for shape, hard in tried if hard.best(zeros(hard), run).status[0] != INFEASIBLE), None
    )
    shape, hard = solvable or (shapes[0], hard_rules(shapes[0]))
    subsets = Subsets(planner, hard, run)
    answers = hard.count() if solvable else 0
    found: dict[str, Any] = {
        "axes": dict(zip(model.axes.names, shape.axes, strict=True)),
        "conflict": [] if solvable else list(subsets.conflict(zeros(hard))),
        "minimal": subsets.settled,
        "valid_answers": answers if answers is None or answers < _LARGEST_COUNT else None,
        "log10_valid_answers": math.log10(answers) if answers else None,
        "plan": _plan(planner.solver(shape)),
        "impossible_labels": {},
        "idle_rules": [],
    }
    if solvable:
        reach = Reach(planner, hard, run)
        found["impossible_labels"] = _impossible_labels(model, hard.problem, reach)
        found["idle_rules"] = list(_idle_rules(model, shape, planner.problem(shape), reach))
    return found


def _plan(solver: Solver) -> dict[str, Any]:
    problem = solver.problem
    components = Counter(problem.components().tolist())
    return {
        "decisions": len(problem.sizes),
        "rule_instances": sum(rule.instances for rule in problem.rules),
        "components": len(components),
        "largest_component": max(components.values(), default=0),
        "engine": solver.name,
        "why": solver.why,
        "size": solver.dimensions(),
    }


def _impossible_labels(model: Model, problem: Problem, reach: Reach) -> dict[str, list[str]]:
    """Labels that no cell of their decision can take. For a multi-label decision, those that can never be yes."""
    possible, impossible = reach.labels()[None], {}
    for name, layout in problem.layouts.items():
        cells, spec = problem.block_of(possible, layout)[0], model.decisions[name]
        labels = layout.cell_labels() if layout.multi_label else np.arange(len(layout.labels))
        taken = cells[:, 1] if layout.multi_label else cells.any(axis=0)
        never = [layout.labels[code] for code in np.setdiff1d(labels, labels[taken])] if len(cells) else []
        literals = {label for rule in model.rules if name in rule.usage.decisions for label in rule.usage.literals}
        if reported := [
            label
            for label in never
            if label in spec.codes or (not spec.labels and (spec.multi_label or label in literals))
        ]:
            impossible[name] = reported
    return impossible


def _idle_rules(model: Model, shape: Shape, problem: Problem, reach: Reach) -> Iterator[dict[str, str]]:
    # With `then` false, an instance is broken exactly where its `if` holds.
    firing = tuple(replace(rule, parts=(Constant(False),), penalty=None, per_unit=False) for rule in model.rules)
    premises = Grounder(replace(model, rules=firing)).ground(shape)
    declared = slice(len(problem.rules) - len(model.rules), None)  # after the hierarchy's
    for spec, rule, premise in zip(model.rules, problem.rules[declared], premises.rules[declared], strict=True):
        if not rule.instances:
            yield {"rule": rule.name, "why": "it has no instance"}
        elif spec.condition and not reach.can_break([each for each in premises.families if each.rule is premise]):
            yield {"rule": rule.name, "why": "no valid answer makes its `if` true"}
        elif not any(family.rule is rule for family in problem.families):
            yield {"rule": rule.name, "why": "it holds whatever the labels are"}


def _against_data(runtime: Runtime, batches: Iterable[Batch]) -> dict[str, Any]:
    model, gold_labels = runtime.model, GoldLabels()
    rules: dict[str, Counter[str]] = {}
    examples = with_gold = early_stops = 0
    for task, gold, argmax, none in (
        group for batch in batches for group in Truth(runtime, batch, None, gold_labels).groups
    ):
        examples, with_gold = examples + task.size, with_gold + int((gold != UNLABELLED).any(axis=1).sum())
        by_models, by_gold = broken_instances(task.problem, argmax), broken_instances(task.problem, gold)
        for rule, models, golds in zip(task.problem.rules, by_models.T, by_gold.T, strict=True):
            rules.setdefault(rule.name, Counter()).update(
                instances=rule.instances * task.size,
                left_out=(len(rule.bindings) - rule.instances) * task.size,
                broken_by_models=int(models.sum()),
                examples_broken_by_models=int(np.count_nonzero(models)),
                broken_by_gold=int(golds.sum()),
                examples_broken_by_gold=int(np.count_nonzero(golds)),
            )
        early_stops += _early_stops(model, task.problem, gold, none)
    gold_labels.require_some_known()
    soft = {rule.name for rule in model.rules if rule.penalty}
    return {
        "examples": examples,
        "examples_with_gold": with_gold,
        "rules": [{"rule": name, "hard": name not in soft, **counts} for name, counts in rules.items()],
        "gold_stops_early": early_stops,
    }


def _early_stops(model: Model, problem: Problem, gold: Ints, none: Ints) -> int:
    """How many examples' gold has the none label where the hierarchy does not allow it."""
    stops = np.zeros(len(gold), bool)
    hierarchy = model.hierarchy
    for level in range(1, len(hierarchy.levels)) if hierarchy else ():
        assert hierarchy
        upper, lower = (problem.layouts[name].variables for name in hierarchy.levels[level - 1 : level + 1])
        if upper and lower:
            pairs = hierarchy.pairs(level)
            allowed = pairs[pairs[:, 1] == none[0, lower[0]], 0]
            stops |= (
                (gold[:, lower[0]] == none[:, lower[0]])
                & (gold[:, upper[0]] >= 0)
                & ~np.isin(gold[:, upper[0]], allowed)
            )
    return int(stops.sum())
