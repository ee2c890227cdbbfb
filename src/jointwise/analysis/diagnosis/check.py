"""Check a schema's rules: against each other for one shape of example, and against the models and the gold."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ...base.arrays import Bools, Ints
from ...base.errors import InputError, listing, unknown
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.labels import LabelKeys
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Runtime
from ...decoding.weighting import LOG
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...ground.check import breaches, broken_instances
from ...ground.formula import Formula, Graded, abstract, junction, negate, rename
from ...ground.grounder import Grounder
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, Family, Problem, Shape, Template
from ...schema.language.tree import Constant
from ...schema.language.vocabulary import Usage
from ...schema.model import Model
from ..evaluation.truth import GoldLabels, Truth
from .blame import RuleSubsets

_WITNESSES = 16

# Without scores, free axes take each of these sizes in turn, until the rules have an answer.
TRIAL_SIZES = (6, 3, 2, 1, 4, 9, 12, 30)
_WORTH_OF_A_COUNT = 5000  # in examples decoded
_LARGEST_COUNT = 10**100

_TOO_OFTEN = 0.05


class Reach:
    """This finds the labels that some valid answer has, in a feasible problem with only hard rules.

    What a time limit leaves open counts as possible.
    """

    def __init__(self, planner: Planner, solver: Solver, run: Run) -> None:
        self._planner = planner
        self._solver, self._problem, self._run = solver, solver.problem, run
        self._width = int(self._problem.starts[-1])
        found = solver.best(
            np.random.default_rng(0).random((_WITNESSES if solver.has_max_marginals else 1, self._width)), run
        )
        self._witnesses: Ints = found.codes[found.status <= FEASIBLE]

    def labels(self) -> Bools:
        """Whether each variable can take each label, as one vector of scores."""
        if self._solver.has_max_marginals:
            possible: Bools = self._solver.max_marginals(np.zeros((1, self._width)), self._run).values[0] > -np.inf
            return possible
        # Ask for as many new labels as can go together, until there are none.
        seen: Bools = np.zeros(self._width, bool)
        while True:
            seen[self._problem.places(self._witnesses)] = True
            found = self._solver.best(1.0 * ~seen[None], self._run)
            if found.status[0] > FEASIBLE or seen[self._problem.places(found.codes)].all():
                return seen if found.status[0] == OPTIMAL else np.ones_like(seen)
            self._witnesses = np.vstack([self._witnesses, found.codes])

    def can_break(self, families: Sequence[Family]) -> bool:
        """Whether some valid answer breaks a member of these families."""
        if any(breaches(family, self._witnesses).any() for family in families):
            return True
        formula, variables = abstract(junction(_negations(families), False))
        template = Template(formula, tuple(self._problem.sizes[variables].tolist()))
        demand = [
            Family(family.rule, template, np.array([variables], int), np.zeros(1, int), None) for family in families[:1]
        ]
        solver = self._planner.for_use(self._problem.with_families(self._problem.families + demand), ONE_EXAMPLE)
        return bool(families) and bool(solver.best(np.zeros((1, self._width)), self._run).status[0] != INFEASIBLE)


def _negations(families: Sequence[Family]) -> Iterable[Formula]:
    for family in families:
        constraint = family.template.constraint
        assert not isinstance(constraint, Graded)
        yield from (negate(rename(constraint, variables.__getitem__)) for variables in family.variables.tolist())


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
        shapes = list(dict.fromkeys(_trial_shapes(runtime.model, sizes)))
        against_data = {}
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
    one_of = sorted(LabelKeys(model).named)
    yes_no = Grounder(model).named_labels()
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
    subsets = RuleSubsets(planner, hard, run)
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
        cells = problem.block_of(possible, layout)[0]
        spec = model.decisions[name]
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
        examples = examples + task.size
        with_gold = with_gold + int((gold != UNLABELLED).any(axis=1).sum())
        by_models = broken_instances(task.problem, argmax)
        by_gold = broken_instances(task.problem, gold)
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


def warnings_of(found: Mapping[str, Any], model: Model) -> Iterator[str]:
    written = {rule.name for rule in model.rules}
    for spec in (rule for rule in model.rules if not rule.penalty):
        for table, unseen in ((table, unseen) for table, unseen in spec.usage.samples.items() if unseen >= _TOO_OFTEN):
            yield (
                f"if {table} is a sample, such as gold, {spec.name!r} forbids about {unseen:.0%} of right answers, "
                "as so many rows occur only once; `jointwise suggest` finds the rules that gold bears out"
            )
    used = {rule["rule"] for rule in found.get("rules", ()) if rule["instances"]}
    for decision, labels in found["impossible_labels"].items():
        yield f"no valid answer gives {decision} the label {listing(labels)}"
    for idle in found["idle_rules"]:
        if idle["rule"] not in used or "instance" not in idle["why"]:
            yield f"{idle['rule']!r} can never fire: {idle['why']}"
    if not found["minimal"]:
        yield "the time limit stopped the search, so the conflict may name more rules than it needs"
    if "across" in found:
        yield f"{listing(found['across'])} hold across rows, so only decoding checks them"
    if found["unchecked"]:
        yield f"{listing(found['unchecked'])} depend on an example's facts or labels: only checked with scores"

    def share(count: int) -> str:
        return f"{count:,} of {found['examples_with_gold']:,} examples ({count / found['examples_with_gold']:.1%})"

    if stops := found.get("gold_stops_early"):
        yield f"gold stops under a label that has children in {share(stops)}; allow that with `stop: anywhere`"
    for rule in found.get("rules", ()):
        if rule["hard"] and (count := rule["examples_broken_by_gold"]) and not (stops and rule["rule"] not in written):
            advice = (
                "correct the hierarchy or the gold"
                if rule["rule"] not in written
                else "correct it, or soften it with `penalty`"
            )
            yield f"gold breaks the hard rule {rule['rule']!r} in {share(count)}; {advice}"
