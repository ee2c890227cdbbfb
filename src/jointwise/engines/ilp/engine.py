"""The engine that takes any problem. It goes to HiGHS only for the examples whose best labels do not already stand."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import objectives, score
from ...ground.formula import Count, within
from ...ground.intervals import Nested
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Problem, Template, per_template
from ..interface import Query, Solver
from ..ranking import BoundingSolver
from ..run import Run
from ..scores import Scores, argmax, as_vectors
from .clashes import next_best, read_clashes
from .highs import Highs
from .listing import Listing
from .program import Program, Tactics
from .search import ColumnCosts, ProgramSearch, broken_members

if TYPE_CHECKING:
    from .clash_kernel import ClashGraph

# Seconds: to set up a solve, for each label that a rule reads, and for each tuple of a factor.
_A_SOLVE, _A_LABEL, _A_TUPLE = 3e-4, 1e-6, 2e-5
_A_KNAPSACK = 1e-3  # for a count with weights, whose LP is seldom whole
_A_CROSSING = 3e-5  # for two intervals that may not both be true, whose row bounds the LP only weakly
_LINEAR = 5000  # labels; past this, the simplex method takes more steps and dearer ones


class IntegerProgram:
    """The engine that writes any rules as an integer program."""

    name = "ilp"

    def __init__(self, tactics: Tactics | None = None) -> None:
        self._tactics = tactics or Tactics()

    def bid(self, part: Problem, query: Query) -> float | None:
        return None if query.marginals else _seconds(part) + _A_SOLVE / query.examples

    def prepare(self, part: Problem, query: Query) -> Solver:
        return _ProgramSolver(part, self._tactics)


def _seconds(problem: Problem) -> float:
    tuples = sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors)
    knapsacks = sum(len(family.variables) for family in problem.families if _has_weights(family.template))
    linear = _A_LABEL * problem.labels_read * max(problem.labels_read / _LINEAR, 1)
    crossings = sum(len(family.variables) * _crossings(family.template) for family in problem.families)
    return _A_SOLVE + linear + _A_TUPLE * tuples + _A_KNAPSACK * knapsacks + _A_CROSSING * crossings


@per_template
def _crossings(template: Template) -> int:
    """About a third of all pairs of intervals cross."""
    return sum(len(each.terms) ** 2 // 6 for each in within(template.constraint) if isinstance(each, Nested))


@per_template
def _has_weights(template: Template) -> bool:
    return any(
        isinstance(each, Count) and len({abs(weight) for weight, _ in each.terms}) > 1
        for each in within(template.constraint)
    )


def _highs(run: Run) -> Highs:
    return Highs(run.cancelled)


class _ProgramSolver(BoundingSolver):
    """This solver searches the program of its problem for each example that needs it."""

    name = IntegerProgram.name

    def __init__(self, problem: Problem, tactics: Tactics) -> None:
        super().__init__(problem, _seconds(problem))
        self._tactics = tactics

    @cached_property
    def _program(self) -> Program:
        """Many shapes never need it, as their examples break no rule."""
        return Program(self.problem, self._tactics)

    @cached_property
    def _clashes(self) -> "ClashGraph | None":
        return read_clashes(self.problem)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return _ProgramSolver(self.problem.with_penalties(scales), self._tactics)

    def dimensions(self) -> dict[str, int]:
        return self._program.dimensions()

    def best(self, scores: Scores, run: Run) -> Answers:
        problem, vectors = self.problem, as_vectors(self.problem, scores).astype(np.float64, copy=False)
        own_labels, status = argmax(problem, vectors), np.zeros(len(vectors), np.int8)
        codes, bounds = own_labels.copy(), np.full(len(vectors), np.inf)
        broken = broken_members(problem, codes)
        tops = np.maximum.reduceat(vectors, problem.starts[:-1], axis=1) if vectors.size else vectors
        status[(tops == -np.inf).any(axis=1)] = INFEASIBLE
        has_tables = len(problem.starts) > len(problem.sizes) + 1
        searched: Bools = (broken.any(axis=1) | has_tables) & (status != INFEASIBLE)

        def search_each() -> None:
            for row in np.flatnonzero(searched):
                deadline = run.deadline()
                costs = ColumnCosts(self._program, vectors[row], own_labels[row], broken[row])
                search = ProgramSearch(self._program, run.kept(_highs), costs, own_labels[row], deadline)
                status[row] = search.run(broken[row])
                codes[row], bounds[row] = search.codes, search.bound

        if searched.any():
            run.on_worker(search_each)
        objective = score(problem, vectors, codes)
        rows = np.flatnonzero(searched & (status != INFEASIBLE))
        objective[rows] = objectives(problem, vectors[rows], codes[rows])
        status[rows[objective[rows] == -np.inf]] = UNKNOWN  # what a stopped search leaves may break a rule
        answers = Answers(codes, own_labels if vectors is scores else argmax(problem, scores), objective, status)
        stopped = rows[status[rows] != OPTIMAL]
        if len(stopped):
            answers = answers._replace(gap=np.zeros(len(status)))
        for row in stopped.tolist():
            self.local_search.improve(answers.view(slice(row, row + 1)), vectors[row], codes[row], bounds[row], run)
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        return answers

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        if not len(best):
            return None
        deadline = run.deadline()
        found = next_best(self.problem, self._clashes, vector, best, count, run) if self._clashes else None
        if found:
            return found
        own_labels = argmax(self.problem, vector[None])
        costs = ColumnCosts(self._program, vector, own_labels[0], broken_members(self.problem, own_labels)[0])
        return run.on_worker(
            lambda: Listing(self._program, run.kept(_highs), costs, vector, deadline).after(best, count)
        )
