"""The LP of a part, with cuts for its structures and a few branches: far cheaper than starting HiGHS's MIP solver."""

import math

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN
from .cuts import Cuts, violated_cuts
from .highs import Objective, Outcome, Solver
from .program import Part, Program

_CUT_ROUNDS = 100
_NO_BETTER = 1e-6  # in scaled costs, like HiGHS's own tolerances


class Relaxation:
    def __init__(self, solver: Solver, program: Program, part: Part, objective: Objective, deadline: float) -> None:
        self._solver, self._part, self._objective, self._deadline = solver, part, objective, deadline
        self._integer, self._tolerance = program.columns.integer[part.columns], program.tolerance
        self._branches_left = program.tactics.most_branches
        self._best, self._best_cost = Outcome(INFEASIBLE), math.inf
        self.cuts: list[Cuts] = []  # over the whole program's columns

    def fractional(self, x: Floats) -> Ints:
        distance = np.abs(x - x.round()) * self._integer
        columns: Ints = (distance > self._tolerance).nonzero()[0]
        return columns if len(columns) or self._objective.survives_rounding(x) else distance.nonzero()[0]

    def solve(self) -> Outcome:
        """The whole-valued optimum if a few branches prove it, and otherwise the LP's own solution."""
        root = self._cut(self._solver.relax(self._part, self._objective, self._deadline))
        return self._best if self._explore(root) else root

    def _cut(self, outcome: Outcome) -> Outcome:
        for _ in range(_CUT_ROUNDS):
            cuts = violated_cuts(self._part.connections if outcome.status == OPTIMAL else [], outcome.x)
            if not cuts:
                return outcome
            self.cuts += [each._replace(columns=self._part.columns[each.columns]) for each in cuts]
            outcome = self._solver.tighten(cuts, self._deadline)
        return Outcome(UNKNOWN)

    def _explore(self, node: Outcome) -> bool:
        """Search below a solved node, and say whether that finished."""
        if node.status != OPTIMAL:
            return node.status == INFEASIBLE
        costs, lower, upper = self._objective
        cost, columns = float(costs @ node.x), self.fractional(node.x)
        if cost >= self._best_cost - _NO_BETTER:
            return True
        if not len(columns):
            self._best, self._best_cost = node, cost
            return True
        columns = columns[upper[columns] == 1]
        self._branches_left -= 1
        if self._branches_left < 0 or not len(columns):
            return False
        shares = node.x[columns]
        column = int(columns[(np.minimum(shares, 1 - shares) * (1 + np.abs(costs[columns]))).argmax()])
        finished = True
        for value in (1, 0) if node.x[column] >= 0.5 else (0, 1):
            self._solver.rebound(column, value, value)
            finished = finished and self._explore(self._cut(self._solver.tighten([], self._deadline)))
        self._solver.rebound(column, lower[column], upper[column])
        return finished
