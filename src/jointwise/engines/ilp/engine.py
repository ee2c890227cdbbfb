"""The engine that takes any problem. It goes to HiGHS only for the examples whose best labels do not already stand."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import breaches, charges, score
from ...ground.formula import Count, within
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Problem, Template, per_template
from ..interface import Query, Solver
from ..run import Run
from ..scores import Scores, argmax, as_vectors
from . import highs
from .program import Program, Tactics
from .search import Search

# Seconds: to set up a solve, for each label that a rule reads, and for each tuple of a factor.
_A_SOLVE, _A_LABEL, _A_TUPLE = 3e-4, 1e-6, 2e-5
_A_KNAPSACK = 1e-3  # for a count with weights, whose LP is seldom whole
_LINEAR = 5000  # labels; past this, the simplex method takes more steps and dearer ones


class IntegerProgram:
    name = "ilp"

    def __init__(self, tactics: Tactics | None = None) -> None:
        self._tactics = tactics or Tactics()

    def bid(self, part: Problem, query: Query) -> float | None:
        return None if query.marginals else _seconds(part) + _A_SOLVE / query.examples

    def prepare(self, part: Problem, query: Query) -> Solver:
        return _Solver(part, self._tactics)


def _seconds(problem: Problem) -> float:
    tuples = sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors)
    knapsacks = sum(len(family.variables) for family in problem.families if _has_weights(family.template))
    linear = _A_LABEL * problem.labels_read * max(problem.labels_read / _LINEAR, 1)
    return _A_SOLVE + linear + _A_TUPLE * tuples + _A_KNAPSACK * knapsacks


@per_template
def _has_weights(template: Template) -> bool:
    return any(
        isinstance(each, Count) and len({abs(weight) for weight, _ in each.terms}) > 1
        for each in within(template.constraint)
    )


def _highs(run: Run) -> highs.Solver:
    return highs.Solver(run.cancelled)


class _Solver(Solver):
    name = IntegerProgram.name

    def __init__(self, problem: Problem, tactics: Tactics) -> None:
        super().__init__(problem, _seconds(problem))
        self._tactics = tactics

    @cached_property
    def _program(self) -> Program:
        """Many shapes never need it, as their examples break no rule."""
        return Program(self.problem, self._tactics)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return _Solver(self.problem.with_penalties(scales), self._tactics)

    def dimensions(self) -> dict[str, int]:
        return self._program.dimensions()

    def best(self, scores: Scores, run: Run) -> Answers:
        problem, vectors = self.problem, as_vectors(self.problem, scores).astype(np.float64, copy=False)
        favourites, status = argmax(problem, vectors), np.zeros(len(vectors), np.int8)
        codes = favourites.copy()
        broken = np.concatenate(
            [np.zeros((len(codes), 0), bool), *(breaches(family, codes) > 0 for family in problem.families)], axis=1
        )
        best = np.maximum.reduceat(vectors, problem.starts[:-1], axis=1) if vectors.size else vectors
        status[(best == -np.inf).any(axis=1)] = INFEASIBLE
        searched: Bools = (broken.any(axis=1) | (len(problem.starts) > len(problem.sizes) + 1)) & (status != INFEASIBLE)

        def search_each() -> None:
            for row in np.flatnonzero(searched):
                with np.errstate(over="ignore"):
                    losses = np.repeat(best[row], np.diff(problem.starts)) - vectors[row]
                deadline = run.deadline()
                search = Search(self._program, run.kept(_highs), losses, favourites[row], deadline)
                status[row] = search.run(broken[row])
                codes[row] = search.codes

        if searched.any():
            run.on_worker(search_each)
        objective = score(problem, vectors, codes)
        rows = np.flatnonzero(searched & (status != INFEASIBLE))
        objective[rows] = _worth(problem, vectors[rows], codes[rows])
        if len(stopped := rows[status[rows] != OPTIMAL]):
            # A search that was cut short may have found nothing better than the favourites, which soft rules allow.
            as_they_are = _worth(problem, vectors[stopped], favourites[stopped])
            better = stopped[as_they_are > objective[stopped]]
            codes[better] = favourites[better]
            objective[stopped], status[stopped] = np.maximum(objective[stopped], as_they_are), FEASIBLE
        status[rows[objective[rows] == -np.inf]] = UNKNOWN  # whatever the solver says, invalid labels never go out
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        return Answers(codes, favourites if vectors is scores else argmax(problem, scores), objective, status)


def _worth(problem: Problem, scores: Floats, codes: Ints) -> Floats:
    """Each answer's objective; -inf if it breaks a hard rule."""
    penalties, invalid = charges(problem, codes)
    return np.where(invalid, -np.inf, score(problem, scores, codes) - penalties)
