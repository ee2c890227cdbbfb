"""Fit the `learned` weighting, choosing its regularisation, and whether to keep it, by cross-validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import InputError, TooLargeError, unknown
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Progress, Runtime
from ...decoding.spans import tagged
from ...decoding.weighting import LOG, Learned, ScaleAndBias, Weighting
from ...engines.interface import Solver
from ...engines.run import Run
from ...schema.model import Model
from ..evaluation.metrics import HEADLINES, headlines
from ..evaluation.truth import Truth
from .examples import Examples, sketch
from .likelihood import Exact, Independent, Tangent, Termwise
from .parameters import DevGroup, Parameters

LOG_LOSS = "log_loss"
METRICS = (*HEADLINES, LOG_LOSS)
FOLDS = 5
# Precisions of the Gaussian prior on each label's bias. The first leaves little but the scales and shared biases.
STRENGTHS = (1000.0, 30.0, 10.0, 3.0, 1.0, 0.3)
MOST_SCORES = 100_000_000
# Of marginals, in examples decoded. They are taken a thousand times, so dearer ones are only taken at a few points.
WORTH = 3000
_DEAR = 0.005  # seconds an example, for a solver that has no plan
_FIRST_ROUNDS, _LAST_ROUNDS = 8, 4  # of sums for those, before cross-validation and after it
_SOLVES = _FIRST_ROUNDS + _LAST_ROUNDS + len(STRENGTHS) + 2  # of one example, which share its time limit
STEPS = _FIRST_ROUNDS + (FOLDS + 1) * len(STRENGTHS) + 1
_FIRST_STRENGTH = 3.0
_SETTLED = 1e-3  # a round that would lower the loss by less than this share is not made
_MOST_ITERATIONS = 60
_LARGEST_LOGARITHM = 20

# The parts of a loss, each with the examples that it is for.
Terms: TypeAlias = list[tuple[Ints, Exact | Independent | Tangent | Termwise]]


def measure_accuracy(runtime: Runtime, batch: Batch, given: Mapping[str, float]) -> Weighting:
    """The runtime's weighting with each model's accuracy on the batch. Those that the user gave stand."""
    measured = replace(runtime.weighting, accuracy={**Truth(runtime, batch).argmax_accuracy(), **given})
    for name in measured.unmeasured(runtime.model.decisions):
        raise InputError(f"the dev data has no gold for {name}, so its accuracy cannot be measured")
    return measured


def learn(
    runtime: Runtime,
    batch: Batch,
    metric: str = HEADLINES[0],
    penalties: bool = False,
    none_labels: Sequence[str] | None = None,
    progress: Progress = None,
) -> Learned:
    """`progress` is told of each of the STEPS."""
    if metric not in METRICS:
        raise InputError(unknown("metric", metric, METRICS))
    if metric == "span_f1" and not tagged(runtime.model):
        raise InputError("the metric span_f1 needs a decision along one axis, with labels such as O, B-PER and I-PER")
    if penalties and not any(rule.penalty for rule in runtime.model.rules):
        raise InputError("the schema has no soft rule whose penalty could be learned")
    runtime = runtime.with_weighting(LOG)
    with runtime.run() as run:
        run.time_limit = run.time_limit and run.time_limit / _SOLVES
        fit = _Fit(runtime, Truth(runtime, batch, none_labels), penalties, run, progress or (lambda _: None))
        return fit.learned(metric)


def _is_dear(solver: Solver) -> bool:
    return solver.estimates or (not solver.plan and solver.seconds > _DEAR)


def has_only_terms(model: Model) -> bool:
    """Whether the schema is a multi-label hierarchy and nothing else."""
    return bool(model.terms) and len(model.decisions) == 1 and not model.parts and not model.across


def refuse_large_dev(scores: int) -> None:
    if scores > MOST_SCORES:
        raise TooLargeError(f"the dev data has more than {MOST_SCORES:,} scores; fit on a sample of it")


class _Fit:
    """This is one fit with gold, from its cross-validation to its weights."""

    def __init__(
        self, runtime: Runtime, truth: Truth, penalties: bool, run: Run, advance: Callable[[int], object]
    ) -> None:
        self._runtime, self._truth, self._run, self._advance = runtime, truth, run, advance
        problems = [group.task.problem for group in truth.groups]
        refuse_large_dev(sum(group.task.size * int(group.task.problem.starts[-1]) for group in truth.groups))
        self._parameters = Parameters(runtime.model, problems, penalties)
        model, planner = runtime.model, runtime.planner
        only_terms = has_only_terms(model)
        self._examples = Examples(runtime, truth.batch, [group.task for group in truth.groups])
        tasks = self._examples.tasks
        self._groups = self._dev_groups(
            self._examples,
            [task.solver() if only_terms else planner.for_marginals(task.problem, WORTH) for task in tasks],
        )
        self._start: Floats = np.zeros(self._parameters.size)
        values = self._parameters.values(self._start)
        self._terms: Terms
        if only_terms and self._groups:
            self._terms = [(np.arange(truth.size), Termwise(self._groups, truth.size, self._parameters.size))]
        else:
            self._terms = [
                (each.rows, (Tangent if _is_dear(each.solver) else Exact)(each, values, run)) for each in self._groups
            ]
        self._tangents = [term for _, term in self._terms if isinstance(term, Tangent)]
        self._touched: Floats = self._start  # where they last took their sums
        # A rough guess, which evens out the optimiser's steps.
        self._curvature = sum((group.uses() for group in self._groups), np.zeros(self._parameters.size)) / 4

    def _dev_groups(self, examples: Examples, solvers: Sequence[Solver]) -> list[DevGroup]:
        gold = examples.gathered([group.gold for group in self._truth.groups])
        by_task = zip(examples.tasks, gold, examples.numbers, solvers, strict=True)
        return [DevGroup(self._parameters, *each) for each in by_task]

    def learned(self, metric: str) -> Learned:
        everyone = np.ones(self._examples.size, bool)
        usable = sum(int(term.usable.sum()) for _, term in self._terms)
        if usable < 2:
            raise InputError(f"fitting needs at least 2 examples whose gold keeps the hard rules; there are {usable}")

        if self._tangents:
            self._settle(_FIRST_STRENGTH, self._start, _FIRST_ROUNDS)
        self._advance(_FIRST_ROUNDS)
        folds = np.random.default_rng(0).permutation(self._examples.size) % FOLDS
        fitted = np.zeros((len(STRENGTHS), FOLDS, self._parameters.size))
        for fold in np.unique(folds):
            free = self._start
            for number, strength in enumerate(STRENGTHS):
                free = fitted[number, fold] = self._optimise(folds != fold, strength, free)
                self._advance(1)
        plain, *tried = (self._held_out(folds, frees, metric) for frees in (np.zeros_like(fitted[0]), *fitted))

        best = max(range(len(tried)), key=tried.__getitem__)  # the first of equals is the most regularised
        kept = tried[best] >= plain
        free = self._start
        if kept and self._tangents:
            free = self._settle(STRENGTHS[best], self._touched, _LAST_ROUNDS)
        elif kept:
            free = self._optimise(everyone, STRENGTHS[best], fitted[best].mean(axis=0))
        sign = -1 if metric == LOG_LOSS else 1
        notes: dict[str, Any] = {
            "kept": kept,
            "metric": metric,
            "cross_validated": {"log": round(sign * plain[0], 6), "learned": round(sign * tried[best][0], 6)},
            "regularisation": STRENGTHS[best],
            "examples": usable,
            "left_out": self._examples.size - usable,
            "rows": sketch(self._truth.batch),
        }
        learned = self._parameters.learned(self._parameters.values(free))
        return replace(learned, notes=notes, without_rules=self._without_rules(STRENGTHS[best], free))

    def _without_rules(self, strength: float, start: Floats) -> Mapping[str, ScaleAndBias] | None:
        """The fit at the same strength with the rules taken away, where each decision has a model to stand on."""
        model, planner, parameters = self._runtime.model, self._runtime.planner, self._parameters
        if len(model.scored) < len(model.decisions) or any(spec.siblings for spec in model.scored.values()):
            return None
        terms = self._terms
        if not any(isinstance(term, Termwise) for _, term in terms):  # which reads no rule as it is
            if model.factors:
                solvers = [planner.for_marginals(each.problem.with_families([]), WORTH) for each in self._groups]
                groups = self._dev_groups(self._examples, solvers)
                if any(_is_dear(each.solver) for each in groups):
                    return None
                terms = [(each.rows, Exact(each, parameters.values(start), self._run)) for each in groups]
            else:
                terms = [(each.rows, Independent(each)) for each in self._groups]
            start = self._optimise(np.ones(self._examples.size, bool), strength, self._start, terms)
        return parameters.learned(parameters.values(start)).by_decision

    def _settle(self, strength: float, free: Floats, rounds: int) -> Floats:
        """Optimise with the tangents and take their sums there, in turn. A step that does harm is taken back."""
        everyone = np.ones(self._examples.size, bool)
        precisions = self._parameters.precisions(strength)

        def loss_at(free: Floats) -> float:
            values = self._parameters.values(free)
            terms = [term.loss(everyone[rows]) for rows, term in self._terms if term.usable.any()]
            return sum(loss(values)[0] for loss in terms) + float(precisions @ free**2) / 2

        loss = loss_at(free)
        for _ in range(rounds):
            tried = self._optimise(everyone, strength, free)
            foreseen = loss - loss_at(tried)
            if foreseen <= _SETTLED * loss:
                return tried
            before = [tangent.touch for tangent in self._tangents]
            for tangent in self._tangents:
                tangent.touch = tangent.touching(self._parameters.values(tried))
            is_complete = not any(np.isnan(each.touch.losses[each.usable]).any() for each in self._tangents)
            gain = loss - loss_at(tried) if is_complete else 0.0

            # On a parabola, this share of the foreseen gain says how much too soft the tangents were.
            softness = float(np.clip(2 - gain / foreseen, 0.5, 8))
            for tangent, touch in zip(self._tangents, before, strict=True):
                tangent.stiffness *= softness
                tangent.touch = tangent.touch if gain > 0 else touch
            if gain > 0:
                free = self._touched = tried
                loss -= gain
        return free

    def _optimise(self, among: Bools, strength: float, start: Floats, terms: Terms | None = None) -> Floats:
        from scipy.optimize import Bounds, minimize

        parameters = self._parameters
        precisions = self._parameters.precisions(strength)
        losses = [term.loss(among[rows]) for rows, term in terms or self._terms if (among[rows] & term.usable).any()]
        steps = 1 / np.sqrt(precisions + self._curvature)
        steps[:2] = 0  # the two fixed entries

        def objective(position: Floats) -> tuple[float, Floats]:
            free = start + position * steps
            values = parameters.values(free)
            total, gradient = 0.0, np.zeros(len(free))
            for loss in losses:
                value, slope = loss(values)
                total, gradient = total + value, gradient + slope
            gradient = gradient * np.where(parameters.logarithmic, values, 1) + precisions * free
            return total + float(precisions @ free**2) / 2, gradient * steps

        room = np.where(parameters.logarithmic, _LARGEST_LOGARITHM, np.inf)
        bounds = Bounds(*((side * room - start) / np.maximum(steps, 1e-12) for side in (-1, 1)))
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
        found = minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        best: Floats = start + found.x * steps
        return best

    def _held_out(self, folds: Any, frees: Floats, metric: str) -> tuple[float, float]:
        """The metric, and then accuracy, with each example decoded under the fit that did not see it."""
        if metric == LOG_LOSS:
            return -self._held_out_loss(folds, frees), 0
        codes = [np.empty_like(group.gold) for group in self._groups]
        for group, theirs in zip(self._groups, codes, strict=True):
            for fold in np.unique(folds[group.rows]):
                rows = np.flatnonzero(folds[group.rows] == fold)
                values = self._parameters.values(frees[fold])
                theirs[rows] = group.at(values).best(group.scores(values, rows, summed=False), self._run).codes
        self._advance(1)
        figures = {
            name: float(np.nan_to_num(value))
            for name, value in headlines(self._truth.count(self._examples.spread(codes))).items()
        }
        return figures[metric], figures["accuracy"]

    def _held_out_loss(self, folds: Ints, frees: Floats) -> float:
        """The mean, over examples, of minus the log of the probability of their gold."""
        total = 0.0
        for rows, term in self._terms:
            for fold in np.unique(folds[rows][term.usable]):
                values = self._parameters.values(frees[fold])
                is_held_out = folds[rows] == fold
                if isinstance(term, Tangent):  # an example that has become too hard keeps its last loss
                    losses = term.touching(values, is_held_out).losses
                    total += float(np.nansum(np.where(np.isnan(losses), term.touch.losses, losses)[is_held_out]))
                else:
                    total += term.loss(is_held_out)(values)[0]
        self._advance(1)
        return total / sum(int(term.usable.sum()) for _, term in self._terms)
