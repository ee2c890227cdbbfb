"""The negative log-likelihood of dev gold under the rules, with its gradient in the parameters.

Unlabelled decisions are summed out. An example whose gold no valid answer agrees with is left out.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, runs
from ...engines.interface import Marginals
from ...engines.run import Run
from ...engines.scores import pinned
from ...ground.problem import INFEASIBLE
from .parameters import DevGroup

Loss: TypeAlias = Callable[[Floats], tuple[float, Floats]]


class Exact:
    """For a group whose solver sums over all answers."""

    def __init__(self, group: DevGroup, start: Floats, run: Run) -> None:
        self._group, self._start, self._run = group, start, run
        scores = group.scores(start, np.arange(len(group.rows)))
        self._of_gold = group.at(start).marginals(pinned(group.problem, scores, group.gold), run)
        self.usable: Bools = ~np.isnan(self._of_gold.totals) & (group.gold >= 0).any(axis=1)

    def loss(self, among: Bools) -> Loss:
        group, run = self._group, self._run
        rows = np.flatnonzero(among & self.usable)
        complete = (group.gold[rows] >= 0).all(axis=1)
        partial = rows[~complete]
        # Complete gold is one answer, so its score is linear in the parameters.
        gold = group.expected_features(self._of_gold.take(rows[complete]), rows[complete], self._start)

        def evaluate(values: Floats) -> tuple[float, Floats]:
            solver, scores = group.at(values), group.scores(values, rows)
            everything = solver.marginals(scores, run)
            loss = everything.totals.sum() - gold @ values
            slope = group.expected_features(everything, rows, values) - gold
            if len(partial):
                agreeing = solver.marginals(pinned(group.problem, scores[~complete], group.gold[partial]), run)
                loss -= agreeing.totals.sum()
                slope -= group.expected_features(agreeing, partial, values)
            return float(loss), slope

        return evaluate


class Independent:
    """For a group that has no factors, as if it had no rules either: each variable is a softmax of its own."""

    def __init__(self, group: DevGroup) -> None:
        self._group = group
        self.usable: Bools = group.gold.max(axis=1, initial=-1) >= 0

    def loss(self, among: Bools) -> Loss:
        group, problem, rows = self._group, self._group.problem, np.flatnonzero(among & self.usable)
        starts, gold = problem.starts[: len(problem.sizes)], group.gold[rows]

        def evaluate(values: Floats) -> tuple[float, Floats]:
            scores = group.scores(values, rows)
            of_gold = np.take_along_axis(scores, starts + np.maximum(gold, 0), axis=1)
            counted = (gold >= 0) & (of_gold > -np.inf)
            highest = np.where(counted, np.maximum.reduceat(scores, starts, axis=1), np.inf)
            chances = np.exp(scores - highest.repeat(problem.sizes, axis=1))
            totals = np.where(counted, np.add.reduceat(chances, starts, axis=1), 1)
            chances /= totals.repeat(problem.sizes, axis=1)
            members, variables = np.nonzero(counted)
            chances[members, starts[variables] + gold[counted]] -= 1
            loss = (highest[counted] + np.log(totals[counted]) - of_gold[counted]).sum()
            return float(loss), group.expected_features(Marginals(totals, chances), rows, values)

        return evaluate


class Pool:
    """For any other group: the sum is over the best answers that have been found under earlier parameters."""

    def __init__(self, group: DevGroup, start: Floats, run: Run) -> None:
        self._group, self._size, self._run = group, len(start), run
        self._answers: dict[tuple[int, bytes], Ints] = {}
        self.usable: Bools = group.gold.max(axis=1, initial=-1) >= 0

    def grow(self, values: Floats, rng: np.random.Generator) -> None:
        """Add the best answer that agrees with the gold, the best of all, and the best under noise."""
        group, run, rows = self._group, self._run, np.flatnonzero(self.usable)
        solver, scores = group.at(values), group.scores(values, rows)
        agreeing = solver.best(pinned(group.problem, scores, group.gold[rows]), run)
        self.usable[rows] = agreeing.status < INFEASIBLE
        # The best answer under Gumbel noise is close to a sample, so it finds the rivals that the sum needs most.
        rivals = solver.best(scores, run), solver.best(scores + rng.gumbel(size=scores.shape), run)
        for codes, _, _, status in (agreeing, *rivals):
            found = zip(rows[status < INFEASIBLE].tolist(), codes[status < INFEASIBLE], strict=True)
            self._answers |= {(row, answer.tobytes()): answer for row, answer in found}

    def loss(self, among: Bools) -> Loss:
        kept = [(row, answer) for (row, _), answer in self._answers.items() if among[row] and self.usable[row]]
        rows = np.array([row for row, _ in kept], int)
        order, starts = runs(rows)
        rows, codes = rows[order], np.array([answer for _, answer in kept])[order]
        parameters, amounts = self._group.features(rows, codes)
        gold = self._group.gold[rows]
        disagrees = np.where(((gold < 0) | (gold == codes)).all(axis=1), 0, -np.inf)

        def normalise(scores: Floats) -> tuple[float, Floats]:
            totals = np.logaddexp.reduceat(scores, starts[:-1])
            return totals.sum(), np.exp(scores - np.repeat(totals, np.diff(starts)))

        def evaluate(values: Floats) -> tuple[float, Array]:
            scores = (values[parameters] * amounts).sum(axis=1)
            (everything, chances), (agreeing, their_chances) = normalise(scores), normalise(scores + disagrees)
            weighted = amounts * (chances - their_chances)[:, None]
            return float(everything - agreeing), np.bincount(parameters.ravel(), weighted.ravel(), self._size)

        return evaluate
