"""What the engines for one structure share: each has a reader, which finds that structure among a problem's rules.

A specialist takes a problem that it can read whole. The prices engine builds on one that leaves some rules out.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.check import charges, score
from ..ground.formula import Tree
from ..ground.intervals import Nested
from ..ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Family, Problem
from .interface import Declined, Forest, Marginals, Query, Solver
from .ranking import BoundingSolver, losses_of, runners_up_by_losses
from .run import Run
from .scores import Inputs, Scores, as_inputs, as_vectors, pinned

_HUGE = 1e290  # sums of larger scores may overflow
_SCORES_AT_ONCE = 1 << 17  # so that each pass over them stays in the cache
_AN_EXAMPLE, _A_LABEL = 3e-7, 1e-9  # seconds
_MOST_BRANCHING = 0.05  # seconds, to solve once for each variable


class Reading(ABC):
    """A problem's rules as one algorithm sees them."""

    name: str
    rest: list[Family]  # what it leaves out
    seconds: float  # roughly, for one example
    compiles: bool  # whether a compiled plan may well be small, and so quicker
    has_marginals = False
    takes_factors = False
    lanes = 1  # as a solver's
    is_pairwise = False  # a general engine can then tell what each label loses, by passing messages
    forest: Forest | None = None

    @abstractmethod
    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        """Codes and statuses. Where it is UNKNOWN, some best answer has those of the codes that are not negative."""

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The log partition function, or -inf, and each label's probability."""
        raise NotImplementedError

    def losses(self, vectors: Floats, run: Run) -> Floats | None:
        """As a solver's, where the algorithm's dual values give them."""
        return None


Reader: TypeAlias = Callable[[Problem], Reading | None]
General: TypeAlias = Callable[[Problem, Query], Solver]


def _read_labels(families: Sequence[Family]) -> int:
    return sum(len(family.variables) * sum(family.template.sizes) for family in families)


class Specialists:
    """The engine that gives a problem to the reader who leaves out least."""

    name = "specialists"

    def __init__(self, readers: Sequence[Reader], general: General) -> None:
        self._readers, self._general = readers, general
        self._last: tuple[Problem, Reading | None] | None = None

    def reading(self, part: Problem) -> Reading | None:
        if self._last is None or self._last[0] is not part:
            self._last = part, _best_reading(part, self._readers)
        return self._last[1]

    def bid(self, part: Problem, query: Query) -> float | None:
        reading = self.reading(part)
        if reading is None or reading.rest or (query.marginals and not reading.has_marginals):
            return None
        # The compiled engine bids as if its plan were small, and finding that it is not is dear.
        return _seconds(part, reading) if reading.compiles else 0.0

    def prepare(self, part: Problem, query: Query) -> Solver:
        reading = self.reading(part)
        if reading is None or reading.rest:
            raise Declined("the rules have no structure that a specialist takes")
        return Specialist(part, reading, self._readers, partial(self._general_for, part, query))

    def _general_for(self, part: Problem, query: Query, marginals: bool) -> Solver:
        return self._general(part, query._replace(marginals=marginals))


def _best_reading(problem: Problem, readers: Sequence[Reader]) -> Reading | None:
    readings = []
    for reader in readers:
        reading = reader(problem)
        if reading is None or (problem.factors and not reading.takes_factors):
            continue
        if not reading.rest:
            return reading
        readings.append(reading)
    # A small share of easy rules is no better a bound than the models' own labels, with which the others start.
    half = _read_labels(problem.families) / 2
    readings = [each for each in readings if not each.compiles or _read_labels(each.rest) < half]
    return min(readings, key=lambda each: (each.compiles, _has_tree(each.rest), _read_labels(each.rest)), default=None)


def _has_tree(families: Sequence[Family]) -> bool:
    """No price can stand in for a tree or for nested spans, so those are the last things to leave out."""
    return any(isinstance(family.template.constraint, Tree | Nested) for family in families)


def _seconds(problem: Problem, reading: Reading) -> float:
    return _AN_EXAMPLE + reading.seconds + _A_LABEL * problem.labels_read


class Specialist(BoundingSolver):
    """A specialist runs a reading's algorithm, and hands on the rare examples that this leaves open."""

    def __init__(
        self, problem: Problem, reading: Reading, readers: Sequence[Reader], general: Callable[[bool], Solver]
    ) -> None:
        """`general` makes another engine's solver for the problem, with marginals or without."""
        super().__init__(problem, _seconds(problem, reading))
        self._reading, self._readers, self._make_general = reading, readers, general
        self.name, self.has_marginals = reading.name, reading.has_marginals
        self.forest, self.lanes = reading.forest, reading.lanes
        self.branches = self.seconds * len(problem.sizes) < _MOST_BRANCHING
        self._soft = problem.soft_part()

    @cached_property
    def _general(self) -> Solver:
        return self._make_general(False)

    def best(self, scores: Scores, run: Run) -> Answers:
        inputs = as_inputs(self.problem, scores)
        step = max(_SCORES_AT_ONCE // self.problem.width // self.lanes, 1) * self.lanes
        if inputs.size <= step:
            return self._best(scores, run)
        answers = Answers.empty(inputs.size, len(self.problem.sizes))
        for first in range(0, inputs.size, step):
            rows = slice(first, first + step)
            answers.put(rows, self._best(inputs.take(rows) if isinstance(scores, Inputs) else scores[rows], run))
        return answers

    def _best(self, scores: Scores, run: Run) -> Answers:
        from .scanning import read

        problem, started = self.problem, time.monotonic()
        vectors, own_labels, largest = read(problem, scores)
        is_tame = largest < _HUGE
        tamed = vectors if is_tame else np.where(vectors > -np.inf, vectors.clip(-_HUGE, _HUGE), -np.inf)
        found, status = self._reading.solve(tamed, run)
        codes = np.maximum(found, 0)
        objective = score(problem, vectors, codes)
        if self._soft.families:
            objective -= charges(self._soft, codes)[0]
        answers = Answers(codes, own_labels, objective, status, np.zeros(len(status)))
        if is_tame and not np.count_nonzero(status):
            return answers

        may_have_overflowed = (status == OPTIMAL) & ~(np.abs(objective) < _HUGE / 2)
        again = np.flatnonzero((status == UNKNOWN) | may_have_overflowed)
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        if len(again):
            left = vectors[again]
            if is_tame:
                left = pinned(problem, left, np.where(status[again, None] == UNKNOWN, found[again], -1))
            searched = self._general.best(left, run.after((time.monotonic() - started) / len(vectors)))
            answers.put(again, searched._replace(argmax=own_labels[again]))
        return answers

    def losses(self, vectors: Floats, run: Run) -> Floats | None:
        if self._reading.is_pairwise:
            return losses_of(self._general, vectors, run)
        is_tame = np.abs(vectors[vectors > -np.inf]).max(initial=0) < _HUGE
        return self._reading.losses(np.ascontiguousarray(vectors, np.float64), run) if is_tame else None

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        return runners_up_by_losses(self, self._general, vector, best, count, run)

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        vectors = np.ascontiguousarray(as_vectors(self.problem, scores), np.float64)
        totals, marginals = self._reading.marginals(vectors)
        marginals[totals == -np.inf] = totals[totals == -np.inf] = np.nan
        if out is None:
            out = np.empty(marginals.shape, as_inputs(self.problem, scores).float_type())
        out[:] = marginals
        return Marginals(totals, out, np.zeros((len(totals), len(self.problem.families))))

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        if not scales:
            return self
        problem = self.problem.with_penalties(scales)
        reading = _best_reading(problem, self._readers)
        assert reading
        return Specialist(problem, reading, self._readers, lambda _: self._general.with_penalties(scales))

    def count(self) -> int | None:
        try:
            return self._make_general(True).count() if self.has_marginals else None
        except Declined:
            return None

    def dimensions(self) -> dict[str, int]:
        return {"variables": len(self.problem.sizes), "scores": self.problem.width}
