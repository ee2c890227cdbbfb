"""List an example's next best answers from one tree of branches, which all of them share."""

import heapq
import itertools
from bisect import insort
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.check import objectives
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers
from ..ranking import listed
from .cuts import Cuts
from .highs import Highs
from .program import Program
from .search import TOP, ColumnCosts, LinearRelaxation

_BRANCHES, _BRANCHES_A_RANK = 1000, 1000  # after which the MIP solver, with its own cuts, is likely to be quicker
_SAFETY = 1e-3  # in scaled costs, against the LP's own tolerances
_WIDEST_COSTS = 1e6  # how many times the usual cost the largest may be, for one scale to serve them all


class _FixedColumns(NamedTuple):
    """The answers in which some columns have fixed values. Its bound is its parent's until it is solved."""

    bound: float
    turn: int  # later ones go first in a tie, as they are nearer to the last basis
    fixed: tuple[tuple[int, int], ...]
    column: int | None = None  # on which to split it
    answer: Answers | None = None  # if it is only this


class Listing:
    """A best-first search. Each answer that it meets is set aside and cut off, and comes out when its turn comes."""

    def __init__(self, program: Program, highs: Highs, costs: ColumnCosts, vector: Floats, deadline: float) -> None:
        self._program, self._highs, self._costs, self._vector, self._deadline = program, highs, costs, vector, deadline
        self._part = program.part(costs.needed, flow=False, reduction=costs.reduction)
        self._objective, constants = costs.objective(self._part.columns, np.inf)
        self._constant = float(constants.sum())
        self._units = program.columns.unit[self._part.columns]
        self._labels = np.flatnonzero(self._units < program.variables)  # the columns of labels
        self._fixed: dict[int, int] = {}

    def after(self, best: Ints, count: int) -> Answers | None:
        """None if it gives up."""
        magnitudes = np.abs(self._objective.costs)
        largest = float(magnitudes.max(initial=0)) or 1.0
        if not len(self._labels) or (
            magnitudes.any() and largest > _WIDEST_COSTS * np.median(magnitudes[magnitudes > 0])
        ):
            return None
        scale, problem = TOP / largest, self._program.problem
        objective = self._objective._replace(costs=self._objective.costs * scale)
        relaxation = LinearRelaxation(self._highs, self._program, self._part, objective, self._deadline)
        self._highs.load(self._part, objective)
        cuts = [self._against(best)]
        turns = itertools.count(0, -1)
        waiting = [_FixedColumns(-np.inf, next(turns), ())]
        ranks: list[Answers] = []
        costs: list[float] = []  # of the answers so far, in order
        solved = 0
        while waiting and len(ranks) < count:
            bound, _, fixed, column, answer = heapq.heappop(waiting)
            if answer is not None:
                ranks.append(answer)
                continue
            if column is not None:
                for value in 0, 1:
                    heapq.heappush(waiting, _FixedColumns(bound, next(turns), (*fixed, (column, value))))
                continue
            solved += 1
            if solved > _BRANCHES + _BRANCHES_A_RANK * len(ranks):
                return None
            self._highs.forget_stale_basis()
            self._fix(dict(fixed))
            status, x, _ = relaxation.with_cuts(self._highs.solve_again(cuts, self._deadline))
            cuts = []
            if status == INFEASIBLE:
                continue
            if status != OPTIMAL:
                return listed(ranks, len(best), stopped=True) if self._highs.is_late(self._deadline) else None
            bound = float(self._objective.costs @ x) + self._constant - self._costs.best_total
            column = self._split(x)
            heapq.heappush(waiting, _FixedColumns(bound, next(turns), fixed, column))
            if column is None:
                codes = self._program.decoded(self._part.columns, x.round(), best.copy())
                cuts, worth = [self._against(codes)], objectives(problem, self._vector[None], codes[None])
                if worth[0] > -np.inf:
                    answer = Answers(codes[None], codes[None], worth, np.zeros(1, np.int8))
                    heapq.heappush(waiting, _FixedColumns(-float(worth[0]), next(turns), (), None, answer))
                    insort(costs, self._costs.best_total - self._constant - float(worth[0]))
                    if len(costs) >= count:
                        self._highs.cut_off(scale * costs[count - 1] + _SAFETY)
        return listed(ranks, len(best))

    def _fix(self, fixed: dict[int, int]) -> None:
        _, lower, upper = self._objective
        for column in self._fixed.keys() - fixed.keys():
            self._highs.rebound(column, lower[column], upper[column])
        for column, value in fixed.items() - self._fixed.items():
            self._highs.rebound(column, value, value)
        self._fixed = fixed

    def _split(self, x: Floats) -> int | None:
        """The label's column that is furthest from whole; None if all are whole."""
        distances = np.abs(x[self._labels] - x[self._labels].round())
        if distances.max() <= self._program.tolerance:
            return None
        return int(self._labels[distances.argmax()])

    def _against(self, codes: Ints) -> Cuts:
        """The row that some variable has another label than these."""
        program, columns, units = self._program, self._part.columns[self._labels], self._units[self._labels]
        is_on = program.columns.score_on[columns] == program.problem.starts[units] + codes[units]
        is_read = is_on | (program.problem.sizes[units] == 2)
        values = np.where(is_on[is_read], -1.0, 1.0)
        return Cuts(np.array([len(values)]), self._labels[is_read], values, np.array([1.0 - np.count_nonzero(is_on)]))
