"""Make the models' own probabilities coherent: find the nearest that some mixture of valid answers has."""

import warnings
from functools import cached_property, partial

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import JointwiseWarning
from ...decoding.decoded import Decoded
from ...decoding.inputs.batch import Batch
from ...decoding.levels import IMPLIED
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import Task
from ...decoding.weighting import LOG, Weighting
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import as_vectors, only_bans, pinned
from ...ground.hierarchy import scored_below
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem
from .hull import Facets, Paths, facets_of, nearest, paths_of, project, yes_or_no

_MOST_SWEEPS = 50_000
# Where there are `Paths`, sweeping the facets stops once those are quicker: after so many sweeps, or places read.
_FEW_SWEEPS, _FEW_PLACES = 60, 300_000


def without_penalties(solver: Solver) -> Solver:
    soft = {each.rule.name: 0.0 for each in solver.problem.families if each.penalties is not None}
    return solver.with_penalties(soft) if soft else solver


class Reconciler:
    """It reconciles the examples of one task. Its methods give the labels' part of the problem's vectors."""

    def __init__(self, runtime: Runtime, task: Task, run: Run) -> None:
        self._runtime, self._task, self._run = runtime, task.summed, run
        self._problem, self._labels = task.problem, task.problem.labels
        model = runtime.model
        has_one_model = bool(model.hierarchy and model.hierarchy.flat)
        # The scores are then one distribution over paths, which is coherent as it is.
        self._of_paths = has_one_model or any(spec.siblings for spec in model.scored.values())

    @cached_property
    def _facets(self) -> Facets | None:
        return facets_of(self._problem) if len(self._runtime.model.scored) == len(self._problem.layouts) else None

    @cached_property
    def _paths(self) -> Paths | None:
        return paths_of(self._problem)

    def _sweeps(self, facets: Facets) -> int:
        if not self._paths:
            return _MOST_SWEEPS
        return max(_FEW_SWEEPS, _FEW_PLACES // max(len(facets.places), 1))

    def alone(self, rows: slice, weighting: Weighting = LOG) -> Floats:
        """The models' probabilities, each by itself."""
        return self._alone(rows, weighting)[0]

    def _alone(self, rows: slice, weighting: Weighting) -> tuple[Floats, Floats]:
        """Also the vectors that forbid what the scores and the pins do."""
        problem, inputs = self._problem, self._task.inputs(rows, weighting)
        scores = as_vectors(problem, inputs._replace(pins=None))
        bans = only_bans(scores) if inputs.pins is None else pinned(problem, only_bans(scores), inputs.pins)
        if self._of_paths:
            solver = self._task.solver(summing=True)
            return solver.marginals(inputs, self._run).values[:, : self._labels].astype(np.float64), bans
        logs, starts = scores[:, : self._labels], problem.starts[: len(problem.sizes)]
        if not logs.size:
            return logs, bans
        with np.errstate(invalid="ignore"):
            odds = np.exp(logs - np.maximum.reduceat(logs, starts, axis=1).repeat(problem.sizes, axis=1))
        return np.nan_to_num(odds / np.add.reduceat(odds, starts, axis=1).repeat(problem.sizes, axis=1)), bans

    def reconciled(self, rows: slice, among: Bools | None = None) -> Floats:
        """The nearest to the models' own that some distribution over the valid answers has.

        `among` marks the variables that are wanted, if not all are. No hard rule may link them to the others.
        """
        weighting = self._runtime.weighting
        targets, bans = self._alone(rows, weighting if weighting.learned else LOG)
        return targets if self._of_paths else self.nearest(targets, bans, among)

    def nearest(self, targets: Floats, bans: Floats, among: Bools | None = None) -> Floats:
        """As `reconciled`, for any probabilities [example, label], within what the vectors `bans` allow.

        Three methods take turns, each on the examples that the one before has left: the quickest comes first.
        """
        facets = self._facets if among is None or among.all() else facets_of(_only(self._problem, among))
        problem, points = self._problem, np.full(targets.shape, np.nan)
        noes = problem.starts[: len(problem.sizes)][yes_or_no(problem)]
        left = np.ones(len(targets), bool)
        only_labels_are_banned = not np.isinf(bans[:, self._labels :]).any()
        if facets and only_labels_are_banned:
            high = np.exp(bans[:, : self._labels])
            if not high.all() or not yes_or_no(problem).all():  # implications alone always leave an answer
                left = self._task.solver().best(bans, self._run).status < INFEASIBLE
            low = np.zeros(targets.shape)
            low[:, noes + 1] = 1 - high[:, noes]
            points[left], left[left] = project(facets, targets[left], low[left], high[left], self._sweeps(facets))
            points[:, noes] = 1 - points[:, noes + 1]

        if left.any() and only_labels_are_banned and self._paths:
            counted, _ = self._counted(noes, bans[left])
            points[left], left[left] = self._paths.nearest(targets[left], counted, bans[left], self._run)

        if left.any():
            counted, tied = self._counted(noes, bans[left])
            if among is not None:
                tied &= among.repeat(problem.sizes)
            solver = without_penalties(self._task.solver())
            found, fell_short = nearest(solver, targets[left], counted & tied, bans[left], self._run)
            points[left] = np.where(tied | np.isnan(found), found, targets[left])
            if fell_short.any():
                message = "the time limit stopped a search, so some probabilities are coherent but not the nearest"
                warnings.warn(message, JointwiseWarning, 2)
        return points

    def _counted(self, noes: Ints, bans: Floats) -> tuple[Bools, Bools]:
        """The labels whose distance counts, and those of the variables that anything constrains."""
        problem, counted = self._problem, np.ones((1, self._labels), bool)
        counted[0, noes] = False
        for name in problem.layouts.keys() - self._runtime.model.scored.keys():
            problem.block_of(counted, problem.layouts[name])[:] = False
        banned = np.asarray(np.isinf(bans).any(axis=0))
        tied = np.zeros(len(problem.sizes), bool)
        tied[np.searchsorted(problem.starts, np.flatnonzero(banned[: self._labels]), "right") - 1] = True
        for each in (*problem.hard_part().families, *(problem.factors if banned[self._labels :].any() else ())):
            tied[each.variables] = True
        return counted[0], tied.repeat(problem.sizes)


def _only(problem: Problem, variables: Bools) -> Problem:
    """The problem with only the rule instances that read these variables and no others."""
    families = (family.only(np.flatnonzero(variables[family.variables].all(axis=1))) for family in problem.families)
    return problem.with_families([family for family in families if len(family.variables)])


def keep_probabilities(runtime: Runtime, part: Decoded, task: Task, values: Floats) -> None:
    """As the part's marginals. A term with no score takes the highest probability below it."""
    part.marginals = {name: task.problem.block_of(values, layout) for name, layout in part.layouts.items()}
    if (terms := runtime.model.terms) and (unscored := scored_below(part.layouts[terms.name])):
        belows = [variables for _, variables in sorted(unscored.items())]
        of_yes = values[:, task.problem.starts[np.concatenate(belows)] + 1]
        part.marginals[IMPLIED] = np.maximum.reduceat(of_yes, np.cumsum([0, *map(len, belows[:-1])]), axis=1)


def reconcile(runtime: Runtime, batch: Batch, progress: Progress = None) -> list[Decoded]:
    """A part for each group, whose `marginals` are the reconciled probabilities, and which has no labels."""
    runtime.refuse_across("`reconcile`")
    return runtime.ask(batch, Question(partial(_reconciled, runtime), takes_any_problem=False), progress)


def _reconciled(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    solver = task.solver()
    values = Reconciler(runtime, task, run).reconciled(rows).astype(np.float64, copy=False)
    answers = Answers.none(np.full((len(values), len(task.problem.sizes)), -1, np.int32))
    is_coherent = ~np.isnan(values).any(axis=1)
    answers.status[is_coherent], answers.objective[is_coherent] = OPTIMAL, 0
    part = Decoded.of(task, rows, solver.name, answers)
    part.has_labels = False
    keep_probabilities(runtime, part, task, values)
    return part
