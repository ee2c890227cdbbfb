"""The engine of last resort for probabilities. It takes any problem, and gives up on an example, never on a batch."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import TooLargeError
from ...base.memory import Cache
from ...ground.problem import Answers, Problem
from ..interface import Draws, Marginals, Query, Solver
from ..run import Run
from ..scores import Scores, as_inputs, as_vectors
from .graph import FactorGraph
from .narrowing import Narrower
from .summation import NO_ANSWER, Approach, Summation, Summed, given_up

_AN_EXAMPLE, _A_LABEL = 0.05, 1e-6  # seconds
_LAST = 1e6  # a bid that any other beats
_MOST_BYTES = 50_000_000


class Beams:
    """It bids only for a query that `estimates`, and so high that any engine which is always exact goes first."""

    name = "beam"

    def __init__(self, general: Callable[[Problem, Query], Solver]) -> None:
        """`general` makes another engine's solver, for best answers."""
        self._general = general

    def bid(self, part: Problem, query: Query) -> float | None:
        return _LAST if query.estimates else None

    def prepare(self, part: Problem, query: Query) -> Solver:
        return BeamSolver(part, lambda problem: self._general(problem, Query(1)))


class BeamSolver(Solver):
    """It works on each example by itself, so that pins and impossible labels make the problem smaller."""

    name = Beams.name
    has_marginals = has_sample = estimates = True

    def __init__(self, problem: Problem, for_best: Callable[[Problem], Solver]) -> None:
        super().__init__(problem, _AN_EXAMPLE + _A_LABEL * problem.labels_read)
        self._for_best = for_best
        self._lock = threading.Lock()
        self._approaches: Cache[Approach] = Cache(_MOST_BYTES)

    @cached_property
    def _graph(self) -> FactorGraph | None:
        try:
            return FactorGraph(self.problem)
        except TooLargeError:
            return None

    @cached_property
    def _narrower(self) -> Narrower:
        assert self._graph
        return Narrower(self._graph)

    @cached_property
    def _searcher(self) -> Solver:
        return self._for_best(self.problem)

    def best(self, scores: Scores, run: Run) -> Answers:
        return self._searcher.best(scores, run)

    def _summed(self, vector: Floats, run: Run) -> tuple[Summed, Approach | None]:
        if self._graph is None:
            return given_up(), None
        numbers = np.concatenate([vector, self._graph.constants])
        left = self._narrower.possible(numbers)
        if left is None:
            return NO_ANSWER, None
        with self._lock:
            approach = self._approaches.get(
                left.tobytes(), lambda: Approach(self._narrower.narrowed(left)), lambda made: made.memory
            )
        labels = int(left[: self.problem.sizes.sum()].sum())
        with np.errstate(over="ignore", invalid="ignore"):
            return Summation(approach, numbers, labels, run).summed(), approach

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        problem, vectors = self.problem, as_vectors(self.problem, scores)
        values = np.empty(vectors.shape, as_inputs(problem, scores).float_type()) if out is None else out
        totals, errors = np.full(len(vectors), np.nan), np.zeros(len(vectors))
        penalties = np.full((len(vectors), len(problem.families)), np.nan)
        values[:] = np.nan
        for row, vector in enumerate(vectors):
            summed, approach = self._summed(vector, run)
            errors[row] = summed.error
            if self._graph and approach and math.isfinite(summed.total):
                constants, charged = self._graph.constants, self._graph.charged
                chances = np.bincount(approach.narrowed.sources, summed.chances, problem.width + len(constants))
                is_soft = charged >= 0
                paid = chances[problem.width :][is_soft] * -constants[is_soft]
                totals[row], values[row] = summed.total, chances[: problem.width]
                penalties[row] = np.bincount(charged[is_soft], paid, len(problem.families))
        return Marginals(totals, values, penalties, errors=errors)

    def sample(self, scores: Scores, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
        vectors, variables = as_vectors(self.problem, scores), len(self.problem.sizes)
        codes: Ints = np.full((len(vectors), count, variables), -1, np.int32)
        totals, errors = np.full(len(vectors), np.nan), np.zeros(len(vectors))
        for row, vector in enumerate(vectors):
            summed, approach = self._summed(vector, run)
            errors[row] = summed.error
            if approach and summed.draw and math.isfinite(summed.total):
                totals[row], drawn = summed.total, summed.draw(count, rngs[row])
                for variable, labels in enumerate(approach.narrowed.labels[:variables]):
                    codes[row, :, variable] = labels[drawn[:, variable]]
        return Draws(codes, totals, errors)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return BeamSolver(self.problem.with_penalties(scales), self._for_best) if scales else self

    def dimensions(self) -> dict[str, int]:
        return {"variables": len(self.problem.sizes), "scores": self.problem.width}

    def memory(self) -> int:
        return _MOST_BYTES // 10 + 40 * self.problem.memory
