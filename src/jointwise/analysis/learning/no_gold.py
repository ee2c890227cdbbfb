"""Fit the `learned` weighting from the scores alone, so that the joint marginals stay near to what the models said.

Conditioning on rules does two things that no model meant. It makes probability *drift* towards the labels that have
many valid answers, and biases undo that. It also counts shared evidence twice, and a scale under 1 undoes that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components
from ...base.errors import InputError
from ...decoding.across.groups import regrouped
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Progress, Runtime
from ...decoding.task import Task
from ...decoding.weighting import LOG, Learned
from ...decoding.weights_file import of_log
from ...engines.interface import Marginals
from ...engines.run import Run
from ...ground.problem import Family, Problem
from ...schema.model import Model
from .examples import Examples, sketch
from .fit import WORTH, has_only_terms, refuse_large_dev
from .parameters import DevGroup, Parameters

# These were chosen on the dev splits of the sets in docs/results.md.
_PRECISION = 8.0  # of the Gaussian prior on each bias, and on the logarithm of a scale
_FEW_EXAMPLES = 5  # with so many the prior is twice as strong, and with fewer it soon prevails
_DAMPING = 0.1  # a further precision, as a share of a bias's evidence, as valid answers may not have the models' means
_LEAST_UNDONE = 0.5  # the share of the drift that biases must undo, or be dropped
_DEVIATIONS = 3  # of chance, by which they must fall short of that
_FEWEST_ALIKE = 10  # examples of one shape, to tell their drift from chance
_SCALES = 0.85 ** np.arange(1, 9)  # tried in turn, until one does no better

_MOST_SUMS_FOR_BIASES = 15
_SETTLED = 1e-4  # a step that lowers the loss by less than this share of its fall so far is the last
STEPS_WITHOUT_GOLD = _MOST_SUMS_FOR_BIASES + len(_SCALES) + 2  # sums over one example, which share its time limit


class NothingToFit(InputError):
    """No example has the probabilities that a fit with no gold goes by."""


def learn_without_gold(runtime: Runtime, batch: Batch, progress: Progress = None, quiet: bool = False) -> Learned:
    """`progress` is told of each of the STEPS_WITHOUT_GOLD. If `quiet`, nothing warns of rows that are taken alone."""
    if not batch.size:
        raise NothingToFit("fitting needs at least 1 example")
    runtime = runtime.with_weighting(LOG)
    model = runtime.model
    batch = regrouped(batch)  # so that a file's chunks do not matter
    tasks = list(runtime.tasks(batch))
    refuse_large_dev(sum(task.size * int(task.problem.starts[-1]) for task in tasks))
    for task in tasks:
        task.validate(slice(None))
    notes = {"gold": False, "kept": False, "examples": batch.size, "left_out": 0, "rows": sketch(batch)}
    if has_only_terms(model):  # their marginals are the reconciled ones, which are the nearest as it is
        return replace(of_log(model), notes=notes)

    examples = Examples(runtime, batch, tasks, quiet)
    ruled = [task for task in examples.tasks if len(_inherent(model, task.problem)) < len(task.problem.families)]
    parameters = Parameters(model, [task.problem for task in tasks], learn_penalties=False, trust_differs=False)
    with runtime.run() as run:
        run.time_limit = run.time_limit and run.time_limit / STEPS_WITHOUT_GOLD
        groups = [_AlikeExamples(runtime, parameters, task, run) for task in ruled]
        left_out = sum(task.size for task in ruled) - sum(group.size for group in groups)
        if left_out == examples.size:
            raise NothingToFit("fitting needs an example that has a valid answer and is not too hard; there is none")
        groups = [group for group in groups if group.size]
        values = unfitted = parameters.values(np.zeros(parameters.size))
        if groups:
            values = _FitWithoutGold(model, parameters, groups, progress or (lambda _: None)).values()
    notes |= {"kept": bool((values != unfitted).any()), "examples": examples.size - left_out, "left_out": left_out}
    return replace(parameters.learned(values), notes=notes)


def _inherent(model: Model, problem: Problem) -> list[Family]:
    """The rules that the models' own probabilities take for granted: a hierarchy's, for terms or among siblings."""
    if not model.terms and not any(spec.siblings for spec in model.scored.values()):
        return []
    written = {rule.origin for rule in model.rules} | {rule.spec.origin for rule in model.across}
    return [family for family in problem.families if family.rule.origin not in written]


def _each_alone(problem: Problem, scores: Floats) -> Floats:
    """The softmax of each variable's scores, or NaN if all its labels are impossible."""
    starts = problem.starts[: len(problem.sizes)]
    if not len(starts):
        return scores
    with np.errstate(invalid="ignore"):
        odds = np.exp(scores - np.maximum.reduceat(scores, starts, axis=1).repeat(problem.sizes, axis=1))
    chances: Floats = odds / np.add.reduceat(odds, starts, axis=1).repeat(problem.sizes, axis=1)
    return chances


class _AlikeExamples:
    """These are examples of one shape, with what their models said. Those that have no probabilities are left out."""

    def __init__(self, runtime: Runtime, parameters: Parameters, task: Task, run: Run) -> None:
        model, problem = runtime.model, task.problem
        self._problem, self._run = problem, run
        no_gold = np.full((task.size, len(problem.sizes)), UNLABELLED)
        solver = runtime.planner.for_marginals(problem, WORTH)
        self._group = DevGroup(parameters, task, no_gold, np.arange(task.size), solver)
        self._unfitted = parameters.values(np.zeros(parameters.size))

        scores = self._group.scores(self._unfitted, np.arange(task.size))
        jointly = solver.marginals(scores, run)
        unruled = problem.with_families(_inherent(model, problem))
        if unruled.families or unruled.factors:
            said = runtime.planner.for_marginals(unruled, WORTH).marginals(scores, run).values
        else:
            said = _each_alone(problem, scores)
        self._rows = np.flatnonzero(~np.isnan(jointly.totals) & ~np.isnan(said).any(axis=1))
        self.size = len(self._rows)
        self.start = jointly.take(self._rows)
        self.said: Floats = said[self._rows]

        # For each place, the number of its decision. It is one past the last where no model speaks.
        self._no_model = len(model.decisions)
        self.decisions: Ints = np.full(problem.width, self._no_model)
        for layout in problem.layouts.values():
            if layout.decision in model.scored:
                places = problem.block_of(self.decisions[None], layout, with_other=True)
                places[:] = list(model.decisions).index(layout.decision)

    def marginals(self, values: Floats) -> Marginals:
        """An example that has become too hard to sum keeps the marginals that it had unfitted."""
        if np.array_equal(values, self._unfitted):
            return self.start
        found = self._group.solver.marginals(self._group.scores(values, self._rows), self._run)
        lost = np.flatnonzero(np.isnan(found.totals))
        if len(lost):
            changes = self._group.change_of_scores(values - self._unfitted, self._rows[lost])
            found.values[lost] = self.start.values[lost]
            found.totals[lost] = self.start.totals[lost] + (changes * self.start.values[lost]).sum(axis=1)
        return found

    def by_parameter(self, amounts: Floats) -> Floats:
        """For each bias, the sum of these amounts [example, place] at the places that it shifts."""
        return self._group.expected_features(Marginals(self.start.totals, amounts), self._rows, self._unfitted)

    def links(self) -> Ints:
        """Pairs of decisions with models, as [2, pair], that rules or factors join, however indirectly."""
        problem = self._problem
        of_variables = self.decisions[problem.starts[: len(problem.sizes)]]
        has_model = of_variables < self._no_model
        _, firsts, parts = np.unique(problem.components()[has_model], return_index=True, return_inverse=True)
        return np.stack([of_variables[has_model], of_variables[has_model][firsts[parts]]])


class _FitWithoutGold:
    """This is one fit. Decisions that rules join form a *bloc*, which has one scale, and keeps all its biases or none.

    Blocs do not affect each other, so each sum over the answers serves them all.
    """

    def __init__(
        self, model: Model, parameters: Parameters, groups: Sequence[_AlikeExamples], advance: Callable[[int], object]
    ) -> None:
        self._parameters, self._groups, self._advance = parameters, groups, advance
        self._unfitted = parameters.values(np.zeros(parameters.size))
        self._examples = sum(group.size for group in groups)
        self._precision = _PRECISION * (1 + (_FEW_EXAMPLES / self._examples) ** 2)

        # A last bloc takes the places and the parameters that no model speaks of.
        self._blocs = len(model.decisions) + 1
        self._bloc_of_decision = components(self._blocs, *np.hstack([group.links() for group in groups]))
        self._bloc_of_parameter = np.full(parameters.size, self._blocs - 1)
        for bloc, name in zip(self._bloc_of_decision, model.decisions, strict=False):
            if name in model.scored:
                self._bloc_of_parameter[parameters.of_decision(name)] = bloc

    def values(self) -> Floats:
        self._advance(2)
        values, jointly = self._keeping_means()
        is_kept = self._undo_most_of_the_drift(jointly)
        values = np.where(is_kept[self._bloc_of_parameter], values, self._unfitted)
        unbiased = [group.start for group in self._groups]
        distances = np.where(is_kept, self._distances(jointly), self._distances(unbiased))
        return self._scaled(values, self._nearest_scales(values, distances))

    def _keeping_means(self) -> tuple[Floats, list[Marginals]]:
        """The biases under which each label's mean probability is the models' own, and the marginals under them.

        That is a fit with the models' probabilities in place of gold, so the loss is convex.
        """
        from scipy.optimize import minimize

        groups = self._groups
        is_free = (self._bloc_of_parameter < self._blocs - 1) & ~self._parameters.logarithmic
        wanted = np.sum([group.by_parameter(group.said) for group in groups], axis=0)
        evidence = np.sum([group.by_parameter(group.said * (1 - group.said)) for group in groups], axis=0) * is_free
        precisions = self._precision + _DAMPING * evidence
        steps = is_free / np.sqrt(precisions + evidence)  # which evens out the optimiser's
        best = (np.inf, self._unfitted, [group.start for group in groups])

        def objective(position: Floats) -> tuple[float, Floats]:
            nonlocal best
            biases = np.round(position * steps, 6)  # or rounding errors would become biases
            values = self._unfitted + biases
            jointly = [group.marginals(values) for group in groups]
            loss = precisions @ biases**2 / 2 - wanted @ biases
            slope = precisions * biases - wanted
            for group, marginals in zip(groups, jointly, strict=True):
                loss += (marginals.totals - group.start.totals).sum()
                slope += group.by_parameter(marginals.values)
            if loss < best[0]:
                best = (loss, values, jointly)
            self._advance(1)
            return float(loss), slope * steps

        options = {"maxfun": _MOST_SUMS_FOR_BIASES, "maxls": 6, "ftol": _SETTLED, "gtol": 1e-3}
        minimize(objective, np.zeros(len(steps)), jac=True, method="L-BFGS-B", options=options)
        return best[1:]

    def _undo_most_of_the_drift(self, jointly: Sequence[Marginals]) -> Bools:
        """For each bloc, whether the biases do. They cannot where each shape of example drifts its own way."""
        judged = [(group, own) for group, own in zip(self._groups, jointly, strict=True) if group.size >= _FEWEST_ALIKE]
        if 2 * sum(group.size for group, _ in judged) < self._examples:
            return np.ones(self._blocs, bool)
        before = np.sum([self._drift(group, group.start) for group, _ in judged], axis=0)
        after = np.sum([self._drift(group, marginals) for group, marginals in judged], axis=0)
        by_chance = np.sqrt(np.sum([self._variance_of_drift(group, marginals) for group, marginals in judged], axis=0))
        undone: Bools = after <= (1 - _LEAST_UNDONE) * before + _DEVIATIONS * by_chance
        return undone

    def _drift(self, group: _AlikeExamples, jointly: Marginals) -> Floats:
        """For each bloc, the part of its distance that the examples share: the products of two examples' shifts."""
        shifts = jointly.values - group.said
        return self._by_bloc(group, shifts.sum(axis=0) ** 2 - (shifts**2).sum(axis=0)) / group.size

    def _variance_of_drift(self, group: _AlikeExamples, jointly: Marginals) -> Floats:
        """Roughly, for examples that share none of their shifts."""
        mean_squares = ((jointly.values - group.said) ** 2).mean(axis=0)
        return self._by_bloc(group, 2 * mean_squares**2)

    def _nearest_scales(self, values: Floats, least: Floats) -> Floats:
        """For each bloc, the scale that leaves the least distance, given the distances with a scale of 1."""
        scales = np.ones(self._blocs)
        is_falling = least > 0
        is_falling[-1] = False
        for scale in _SCALES:
            if not is_falling.any():
                break
            tried = self._scaled(values, np.where(is_falling, scale, scales))
            losses = self._distances([group.marginals(tried) for group in self._groups])
            losses += self._precision * np.log(scale) ** 2 / 2
            is_falling &= losses < least
            scales[is_falling] = scale
            least = np.where(is_falling, losses, least)
            self._advance(1)
        return scales

    def _scaled(self, values: Floats, scales: Floats) -> Floats:
        """Biases are scaled with the scores, so that under hard rules alone the best answer stays the same."""
        scaled: Floats = values * scales[self._bloc_of_parameter]
        return scaled

    def _distances(self, jointly: Sequence[Marginals]) -> Floats:
        """For each bloc, the sum of squared differences between these marginals and what the models said."""
        distances = np.zeros(self._blocs)
        for group, marginals in zip(self._groups, jointly, strict=True):
            distances += self._by_bloc(group, ((marginals.values - group.said) ** 2).sum(axis=0))
        return distances

    def _by_bloc(self, group: _AlikeExamples, by_place: Floats) -> Floats:
        return np.bincount(self._bloc_of_decision[group.decisions], by_place, self._blocs).astype(np.float64)
