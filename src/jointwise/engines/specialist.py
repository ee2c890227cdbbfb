"""What the engines for one structure share. Each solves the rules that it can read, which bounds the whole problem:
an answer that keeps the other rules anyway is the best. Only the remaining examples go to a general engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.check import breach_table, charges, score
from ..ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Family, Problem
from .interface import Declined, Marginals, Query, Solver
from .run import Run
from .scores import Inputs, Scores, as_inputs, as_vectors, pinned

_HUGE = 1e290  # sums of larger scores may overflow
_SCORES_AT_ONCE = 1 << 17  # so that each pass over them stays in the cache
_A_LABEL_CHECKED, _A_LABEL_SEARCHED = 1e-9, 5e-7  # seconds; the second is for the share of examples that need it
_AN_EXAMPLE = 3e-7
_MOST_BRANCHING = 0.05  # seconds, to solve once for each variable


class Reading(ABC):
    """A problem's rules as one algorithm sees them."""

    name: str
    rest: list[Family]  # what it leaves out
    seconds: float  # roughly, for one example
    compiles: bool  # whether a compiled plan may well be small, and so quicker
    has_marginals = False

    @abstractmethod
    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        """Codes and statuses. Where it is UNKNOWN, some best answer has those of the codes that are not negative."""

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The log partition function, or -inf, and each label's probability."""
        raise NotImplementedError


# Takes the variables' sizes and the families that read more than one.
Reader: TypeAlias = Callable[[Ints, list[Family]], Reading | None]
General: TypeAlias = Callable[[Problem, Query], Solver]


def _read_labels(families: Sequence[Family]) -> int:
    return sum(len(family.variables) * sum(family.template.sizes) for family in families)


class Specialists:
    """The engine that gives a problem to the reader who leaves out least."""

    name = "specialists"

    def __init__(self, readers: Sequence[Reader], general: General) -> None:
        self._readers, self._general = readers, general
        self._last: tuple[Problem, Reading | None] | None = None

    def _reading(self, part: Problem) -> Reading | None:
        if self._last is None or self._last[0] is not part:
            self._last = part, _best_reading(part, self._readers)
        return self._last[1]

    def bid(self, part: Problem, query: Query) -> float | None:
        reading = self._reading(part)
        if reading is None or (query.marginals and (reading.rest or not reading.has_marginals)):
            return None
        # The compiled engine bids as if its plan were small, and finding that it is not is dear.
        return _seconds(part, reading) if reading.compiles else 0.0

    def prepare(self, part: Problem, query: Query) -> Solver:
        if (reading := self._reading(part)) is None:
            raise Declined("the rules have no structure that a specialist takes")
        return Specialist(part, reading, self._readers, partial(self._general_for, part, query))

    def _general_for(self, part: Problem, query: Query, marginals: bool) -> Solver:
        return self._general(part, query._replace(marginals=marginals))


def _best_reading(problem: Problem, readers: Sequence[Reader]) -> Reading | None:
    families = [family for family in problem.families if family.variables.shape[1] != 1]
    if not families or any(len(factor.variables) for factor in problem.factors):
        return None
    readings = []
    for reader in readers:
        if reading := reader(problem.sizes, families):
            if not reading.rest:
                return reading
            readings.append(reading)
    # A small share of easy rules is no better a bound than the models' own labels, with which the others start.
    readings = [each for each in readings if not each.compiles or 2 * _read_labels(each.rest) < _read_labels(families)]
    return min(readings, key=lambda each: (each.compiles, _read_labels(each.rest)), default=None)


def _seconds(problem: Problem, reading: Reading) -> float:
    a_label = _A_LABEL_SEARCHED if reading.rest else _A_LABEL_CHECKED
    return _AN_EXAMPLE + reading.seconds + a_label * problem.labels_read


class Specialist(Solver):
    def __init__(
        self, problem: Problem, reading: Reading, readers: Sequence[Reader], general: Callable[[bool], Solver]
    ) -> None:
        """`general` makes another engine's solver for the problem, with marginals or without."""
        super().__init__(problem, _seconds(problem, reading))
        self._reading, self._readers, self._make_general = reading, readers, general
        self.name, self.leeway = reading.name, 8 if reading.rest else 1
        self.has_marginals = reading.has_marginals and not reading.rest
        self.branches = not reading.rest and self.seconds * len(problem.sizes) < _MOST_BRANCHING
        self._soft_rest = problem.with_families([family for family in reading.rest if family.penalties is not None])
        # A rule on one variable is only a change to its scores.
        self._unary = {at: _charged(problem, f) for at, f in enumerate(problem.families) if f.variables.shape[1] == 1}
        self._costs = np.zeros(problem.width if self._unary else 0)
        for places, costs in self._unary.values():
            np.add.at(self._costs, places, costs)

    @cached_property
    def _general(self) -> Solver:
        return self._make_general(False)

    def best(self, scores: Scores, run: Run) -> Answers:
        inputs = as_inputs(self.problem, scores)
        step = max(_SCORES_AT_ONCE // self.problem.width, 1)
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
        vectors, favourites, largest = read(problem, scores)
        tame = vectors if largest < _HUGE else np.where(vectors > -np.inf, vectors.clip(-_HUGE, _HUGE), -np.inf)
        found, status = self._reading.solve(tame - self._costs if self._unary else tame, run)
        codes = np.maximum(found, 0)
        penalties, doubtful = charges(problem, codes)
        objective = score(problem, vectors, codes) - penalties
        if self._soft_rest.families:
            doubtful |= charges(self._soft_rest, codes)[0] > 0
        if largest >= _HUGE:
            doubtful |= ~(np.abs(objective) < _HUGE / 2)
        answers = Answers(codes, favourites, objective, status)
        if not np.count_nonzero(status) and not np.count_nonzero(doubtful):
            return answers
        again = np.flatnonzero((status == UNKNOWN) | (doubtful & (status == OPTIMAL)))
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        if len(again):
            left = vectors[again]
            if not self._reading.rest and largest < _HUGE:
                left = pinned(problem, left, np.where(status[again, None] == UNKNOWN, found[again], -1))
            searched = self._general.best(left, run.after((time.monotonic() - started) / len(vectors)))
            answers.put(again, searched._replace(argmax=favourites[again]))
        return answers

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        vectors = np.ascontiguousarray(as_vectors(self.problem, scores), np.float64)
        totals, marginals = self._reading.marginals(vectors - self._costs if self._unary else vectors)
        marginals[totals == -np.inf] = totals[totals == -np.inf] = np.nan
        penalties = np.zeros((len(totals), len(self.problem.families)))
        for at, (places, costs) in self._unary.items():
            penalties[:, at] = marginals[:, places] @ np.where(costs < np.inf, costs, 0)
        if out is None:
            out = np.empty(marginals.shape, as_inputs(self.problem, scores).float_type())
        out[:] = marginals
        return Marginals(totals, out, penalties)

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


def _charged(problem: Problem, family: Family) -> tuple[Ints, Floats]:
    """The places that a family of rules on one variable reads, and what it charges for each."""
    times = breach_table(family.template)
    places = problem.starts[family.variables] + np.arange(len(times))
    if family.penalties is None:
        return places.ravel(), np.tile(np.where(times, np.inf, 0), len(places))
    return places.ravel(), np.outer(family.penalties, times).ravel()
