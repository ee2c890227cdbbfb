"""Solve a batch of one shape, going to HiGHS only for the examples whose own best labels do not already stand."""

import threading
from collections.abc import Callable

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.check import breaches, charges, score
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Problem
from .highs import Solver
from .program import Program
from .search import Search


class Session:
    """The solvers of one run, one for each thread that asks."""

    def __init__(self, time_limit: float | None, cancelled: Callable[[], bool]) -> None:
        self.time_limit = time_limit
        self._cancelled = cancelled
        self._local = threading.local()

    @property
    def solver(self) -> Solver:
        if not hasattr(self._local, "solver"):
            self._local.solver = Solver(self._cancelled)
        solver: Solver = self._local.solver
        return solver


def solve(problem: Problem, program: Callable[[], Program], scores: Floats, own: Ints, session: Session) -> Answers:
    """Decode additive scores [example, place], given the best label of each variable."""
    status = np.zeros(len(scores), np.int8)
    codes = own.copy()
    broken = np.concatenate(
        [np.zeros((len(own), 0), bool), *(breaches(family, own) > 0 for family in problem.families)], axis=1
    )
    best = np.maximum.reduceat(scores, problem.starts[:-1], axis=1) if scores.size else scores
    status[(best == -np.inf).any(axis=1)] = INFEASIBLE
    searched = (broken.any(axis=1) | (len(problem.starts) > len(problem.sizes) + 1)) & (status != INFEASIBLE)
    for row in np.flatnonzero(searched):
        with np.errstate(over="ignore"):
            losses = np.repeat(best[row], np.diff(problem.starts)) - scores[row]
        search = Search(program(), session.solver, losses, own[row], session.time_limit)
        status[row] = search.run(broken[row])
        codes[row] = search.codes

    objective = score(problem, scores, codes)
    rows = np.flatnonzero(searched & (status != INFEASIBLE))
    objective[rows] = _worth(problem, scores[rows], codes[rows])
    if len(stopped := rows[status[rows] != OPTIMAL]):
        # A search that was cut short may have found nothing better than the own labels, which soft rules allow.
        own_worth = _worth(problem, scores[stopped], own[stopped])
        better = stopped[own_worth > objective[stopped]]
        codes[better] = own[better]
        objective[stopped], status[stopped] = np.maximum(objective[stopped], own_worth), FEASIBLE
    status[rows[objective[rows] == -np.inf]] = UNKNOWN  # whatever the solver says, invalid labels never go out
    codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
    return Answers(codes, own, objective, status)


def _worth(problem: Problem, scores: Floats, codes: Ints) -> Floats:
    """Each answer's objective; -inf if it breaks a hard rule."""
    penalties, invalid = charges(problem, codes)
    return np.where(invalid, -np.inf, score(problem, scores, codes) - penalties)
