"""Sum over one example's answers: exactly if that is affordable, else by independent beams, else not at all.

An estimate pools runs of two beams, which take the variables in different orders and trust their lookaheads to
different degrees. Its error comes from how far the runs disagree, so a mode that one beam hides shows as error.
"""

import copy
import math
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ..run import Run
from .beam import Beam, Pass
from .buckets import Buckets, Links, Ordering
from .narrowing import Narrowed

MOST_STEPS = 8_000_000_000  # for one example's estimate; a step is about a nanosecond

# Exact elimination, in cells that are summed or stored.
_MOST_WORK, _MOST_STORED = 1.2e8, 3.4e7
_LAST_WORK, _LAST_STORED = 3.6e8, 7e7  # where an estimate would take longer still
_STEPS_A_CELL = 15
_SMALL_WORK = 2e6  # below it, no other order is tried
_ORDERS = 4  # by least fill, with ties broken differently
_CHEAP_CELLS = 1 << 12  # of a table that is made ahead of a beam

# Beams that keep every edge.
_EXACT_WIDTH, _LAST_EXACT_WIDTH = 1 << 17, 1 << 21  # before an estimate is tried, and after
_EXACT_NUMBERS = 1 << 21  # in one layer's states, at the first try
_FEW_LAYERS = 64  # a longer beam would run out of room for its edges at the last try

# Beams that thin their edges.
_BUCKET_CELLS = (1 << 8, 1 << 12, 1 << 16, 1 << 19)  # of ever better lookaheads
_MOST_BOUND_CELLS = 1 << 25  # in all of a lookahead's mini-buckets
_STRONGEST_PULLS = (8.0, 3.0)  # of each beam's sums, in nats
_FIRST_RUNS, _MORE_RUNS, _MOST_RUNS = 16, 4, 512
_FIRST_WIDTH = 256  # that of a pilot
_WIDENING = 16  # at most, at once

# The error.
_DEVIATIONS = 3.0
_UNSEEN = 3.0  # what all the runs together are expected to meet this often, they miss one time in twenty
_LEAST_CLAIM = 0.25  # of the tolerance; the runs were not made to support a smaller error
_LEAST_EFFECTIVE_RUNS = 10  # with fewer, a few runs hold most of the weight, and their spread says little
_AS_GOOD_AS_EXACT = 1e-7  # a pilot with less error kept all that counts, and need not be confirmed


class Summed(NamedTuple):
    """The sum over an example's answers. The total is -inf if it has none, and NaN if it was given up."""

    total: float
    error: float
    chances: Floats  # of each cell of the narrowed graph's tables
    draw: Callable[[int, np.random.Generator], Ints] | None = None  # gives narrowed codes [draw, variable]


def given_up(error: float = 1.0) -> Summed:
    return Summed(math.nan, error, np.zeros(0))


NO_ANSWER = Summed(-math.inf, 0.0, np.zeros(0))


class Approach:
    """How to sum one narrowed graph, whatever its numbers. Examples that leave the same labels open share one."""

    def __init__(self, narrowed: Narrowed) -> None:
        self.narrowed = narrowed
        sizes, tables, entangled = narrowed.sizes, narrowed.tables, narrowed.entangled
        variables = [variable for variable, size in enumerate(sizes) if size > 1 or variable in entangled]
        cheap = Links(sizes, variables, [table.variables for table in tables]).cheap_first(entangled, _CHEAP_CELLS)
        self._cheap = cheap
        self.exact = Buckets(sizes, tables, cheap, len(narrowed.sources))
        self.core = sorted(set(variables) - set(cheap))  # what is left to a beam
        self._links = Links(sizes, self.core, [table.variables for table in self.exact.left])
        self._beams: dict[int, list[Beam]] = {}
        self.steps_to_eliminate = math.inf  # the whole core, if there is memory for that
        if self.core and not entangled:
            best = self._orderings[0]
            if best.work <= _MOST_WORK and best.stored <= _MOST_STORED:
                self._eliminate_all()
            elif best.work <= _LAST_WORK and best.stored <= _LAST_STORED:
                self.steps_to_eliminate = _STEPS_A_CELL * best.work

    def _eliminate_all(self) -> None:
        narrowed, order = self.narrowed, self._cheap + self._orderings[0].variables
        self.exact = Buckets(narrowed.sizes, narrowed.tables, order, len(narrowed.sources))
        self.core = []

    def without_beams(self) -> "Approach":
        approach = copy.copy(self)
        approach._eliminate_all()
        return approach

    @cached_property
    def _orderings(self) -> list[Ordering]:
        """The cheapest first."""
        if self.narrowed.entangled:
            # Sums mostly read neighbouring cells, so the cells' own order keeps few of them open at once.
            in_place = self._links.both_ways(sorted(self.core, key=self.narrowed.positions.__getitem__)[::-1])
            if all(ordering.work <= _SMALL_WORK for ordering in in_place):
                return in_place
        found = [self._links.by_least_fill(0)]
        if found[0].work > _SMALL_WORK or self.narrowed.entangled:
            is_within_reach = found[0].work < 100 * _MOST_WORK
            found += [self._links.by_least_fill(seed) for seed in range(1, _ORDERS if is_within_reach else 2)]
            found += self._links.in_waves()
        return sorted(found, key=lambda ordering: ordering.work)

    def beams(self, bucket_cells: int) -> list[Beam]:
        """One for each order that was tried, and at least two. That of the cheapest order is first."""
        if bucket_cells not in self._beams:
            orders = list(dict.fromkeys(tuple(each.variables) for each in self._orderings))
            if len(orders) == 1:
                orders.append(orders[0][::-1])
            left, first_cell = self.exact.left, self.exact.cells
            self._beams[bucket_cells] = [Beam(self.narrowed, left, order, first_cell, bucket_cells) for order in orders]
        return self._beams[bucket_cells]

    @property
    def memory(self) -> int:
        """About how many bytes it holds, or will."""
        return 16 * len(self.narrowed.sources) + 4000 * len(self.narrowed.tables) + 100 * len(self.narrowed.sums.gains)


class _Steered(NamedTuple):
    """A beam with its lookahead for one example."""

    beam: Beam
    cells: Floats
    lookahead: Floats

    def run(self, width: int, seed: int | None) -> Pass | None:
        return self.beam.run(self.cells, self.lookahead, width, seed)


class _Shared(NamedTuple):
    """One run's total, shared out among the cells."""

    chances: Floats
    resolution: float  # about how probable something could be and yet be lost by the run


class _PooledRuns:
    """Independent runs of one width, by the beams in turn. Each counts in proportion to its total."""

    def __init__(self, beams: list[_Steered], width: int) -> None:
        self.beams, self.width = beams, width
        self.steps_a_run = width * max(each.beam.steps_a_state for each in beams)
        self.widest = min(each.beam.widest for each in beams)
        self.seeds: list[int] = []
        self.chances: Floats = np.zeros(1)
        self._totals: list[float] = []
        self._of_labels: list[Floats] = []
        self._resolutions: list[float] = []
        self._sum = self._best = -math.inf

    @property
    def runs(self) -> int:
        return len(self.seeds)

    @property
    def total(self) -> float:
        return self._sum - math.log(self.runs)

    def add(self, seed: int, found: Pass, shared: _Shared | None, labels: int) -> None:
        """A run has nothing `shared` if all its paths died. Its first so many chances are those of `labels`."""
        self.seeds.append(seed)
        self._totals.append(found.total if shared else -math.inf)
        self._of_labels.append(shared.chances[:labels].copy() if shared else np.zeros(labels))
        self._resolutions.append(shared.resolution if shared else 1.0)
        if shared:
            self._best = max(self._best, found.best)
            self._sum = float(np.logaddexp(self._sum, found.total))
            self.chances = self.chances + (shared.chances - self.chances) * math.exp(found.total - self._sum)

    def shares(self) -> Floats:
        odds = np.exp(np.array(self._totals) - max(self._totals))
        shares: Floats = odds / odds.sum()
        return shares

    def error(self) -> float:
        """How far the probability of any label may be out, or that of any whole answer."""
        if self._sum == -math.inf:
            return 1.0
        shares, chances = self.shares(), np.array(self._of_labels)
        if 1 / (shares @ shares) < _LEAST_EFFECTIVE_RUNS:
            return 1.0
        of_labels = ((shares[:, None] * (chances - shares @ chances)) ** 2).sum(axis=0).max(initial=0)
        of_answers = math.exp(2 * min(self._best - self.total, 0)) * ((shares - 1 / self.runs) ** 2).sum()
        deviation = math.sqrt(max(of_labels, of_answers) * self.runs / (self.runs - 1))
        unseen = _UNSEEN * max(self._resolutions) / self.runs  # what is rarer than this may be in no run at all
        return min(_DEVIATIONS * deviation + unseen, 1.0)


class Summation:
    """The work on one example. `watched` are the cells whose chances must be within the tolerance: the labels'."""

    def __init__(self, approach: Approach, numbers: Floats, watched: int, run: Run) -> None:
        self._approach, self._numbers, self._watched, self._run = approach, numbers, watched, run
        self._real = len(approach.narrowed.sources)
        self._cells = np.empty(approach.exact.cells)
        self._cells[: self._real] = numbers[approach.narrowed.sources]
        approach.exact.sum_up(self._cells)
        self._roots = [table.start for table in approach.exact.left if not table.variables]
        self._settled = float(self._cells[self._roots].sum())  # the part of the total that the beam does not see
        self._steps = 0
        self._seeds = 0
        self._deadline = math.inf

    def summed(self) -> Summed:
        if self._settled == -math.inf:
            return NO_ANSWER
        if not math.isfinite(self._settled):  # the scores overflow
            return given_up()
        if not self._approach.core:
            return Summed(self._settled, 0.0, self._chances(None, None).chances, partial(self._draws, None, None))
        plain = self._approach.beams(_BUCKET_CELLS[0])[0]
        if plain.steps_to_steer > MOST_STEPS:
            return given_up()
        unsteered = _Steered(plain, *plain.steered(self._cells, 0.0, rounds=1))
        if exact := self._exactly(unsteered, min(_EXACT_WIDTH, _EXACT_NUMBERS // plain.slots)):
            return exact
        self._deadline = self._run.deadline()  # by now the kernels are loaded, which is no example's work
        may_estimate = self._run.tolerance > 0 and plain.widest > 4 * _FIRST_WIDTH
        estimate = self._estimated() if may_estimate else given_up()
        if math.isnan(estimate.total) and self._approach.steps_to_eliminate < math.inf and not self._is_stopped():
            return Summation(self._approach.without_beams(), self._numbers, self._watched, self._run).summed()
        may_fit = not may_estimate or len(self._approach.core) <= _FEW_LAYERS
        if math.isnan(estimate.total) and may_fit and not self._is_stopped():
            return self._exactly(unsteered, _LAST_EXACT_WIDTH) or estimate
        return estimate

    def _is_stopped(self) -> bool:
        return self._run.cancelled() or time.monotonic() > self._deadline

    def _exactly(self, steered: _Steered, width: int) -> Summed | None:
        found = steered.run(width, None)
        return None if found is None else self._of_one_run(steered.beam, found)

    def _of_one_run(self, beam: Beam, found: Pass) -> Summed:
        if found.total == -math.inf:
            return NO_ANSWER
        total = self._settled + found.total
        return Summed(total, 0.0, self._chances(beam, found).chances, partial(self._draws, beam, found))

    def _estimated(self) -> Summed:
        """Add runs, widen the beams or steer them better, whichever is cheapest, until the error is small enough."""
        tolerance, variables = self._run.tolerance, len(self._approach.core)
        stronger = [cells for cells in _BUCKET_CELLS[1:] if cells * variables <= _MOST_BOUND_CELLS]
        pool, error = _PooledRuns(self._steer(_BUCKET_CELLS[0]), _FIRST_WIDTH), 1.0
        while True:
            for _ in range(_MORE_RUNS if pool.runs else _FIRST_RUNS):
                if self._steps + pool.steps_a_run > MOST_STEPS or self._is_stopped():
                    return given_up(error)
                if exact := self._add_run(pool):
                    return exact
            error = pool.error()
            if error <= tolerance and (pool.width > _FIRST_WIDTH or error < _AS_GOOD_AS_EXACT):
                total, error = self._settled + pool.total, max(error, _LEAST_CLAIM * tolerance)
                return Summed(total, error, pool.chances, partial(self._pooled_draws, pool))
            if error <= tolerance:  # a pilot is so narrow that all its runs may miss the same answers
                pool, error = _PooledRuns(pool.beams, 4 * pool.width), 1.0
                continue

            # The error falls at least with the square root of the work.
            growth = (error / tolerance) ** 2
            needed, left = growth * pool.runs * pool.steps_a_run, MOST_STEPS - self._steps
            may_steer = bool(stronger) and pool.beams[0].beam.is_split
            if may_steer and self._steps_to_steer(stronger[0]) < min(
                needed / 4, left / 3, self._approach.steps_to_eliminate / 8
            ):
                pool = _PooledRuns(self._steer(stronger.pop(0)), _FIRST_WIDTH)
                continue
            if needed > self._approach.steps_to_eliminate:
                return given_up(error)
            affordable = pool.width * left / (2 * _FIRST_RUNS * pool.steps_a_run)
            widest = min(affordable, _WIDENING * pool.width, pool.widest)
            width = int(min(growth * pool.width * pool.runs / (3 * _FIRST_RUNS), widest))
            if width >= 2 * pool.width:
                pool = _PooledRuns(pool.beams, width)
            elif needed > 10 * left or pool.runs >= _MOST_RUNS:
                return given_up(error)

    def _add_run(self, pool: _PooledRuns) -> Summed | None:
        """Return the exact sum, if the run happened to keep every edge."""
        steered = pool.beams[pool.runs % len(pool.beams)]
        self._steps += pool.steps_a_run
        self._seeds += 1
        found = steered.run(pool.width, self._seeds)
        assert found
        if found.is_exact:
            return self._of_one_run(steered.beam, found)
        shared = self._chances(steered.beam, found) if math.isfinite(found.total) else None
        pool.add(self._seeds, found, shared, self._watched)
        return None

    def _pooled_draws(self, pool: _PooledRuns, count: int, rng: np.random.Generator) -> Ints:
        """Each run is made again, and gives a share of the draws."""
        drawn = []
        for turn, some in enumerate(rng.multinomial(count, pool.shares()).tolist()):
            steered = pool.beams[turn % len(pool.beams)]
            if some:
                drawn.append(self._draws(steered.beam, steered.run(pool.width, pool.seeds[turn]), some, rng))
        return rng.permutation(np.concatenate(drawn))

    def _steps_to_steer(self, bucket_cells: int) -> int:
        return 2 * self._approach.beams(bucket_cells)[0].steps_to_steer

    def _steer(self, bucket_cells: int) -> list[_Steered]:
        """The two beams whose mini-buckets give the tightest bounds."""
        self._steps += self._steps_to_steer(bucket_cells)
        beams = self._approach.beams(bucket_cells)
        if len(beams) > 2:
            beams = sorted(beams, key=lambda beam: beam.bound(self._cells))
        pairs = zip(beams, _STRONGEST_PULLS, strict=False)
        return [_Steered(beam, *beam.steered(self._cells, pull)) for beam, pull in pairs]

    def _chances(self, beam: Beam | None, found: Pass | None) -> _Shared:
        chances = np.zeros(len(self._cells))
        chances[self._roots] = 1
        resolution = beam.share_out(found, chances) if beam and found else 0.0
        self._approach.exact.pass_down(self._cells, chances)
        return _Shared(chances[: self._real].copy(), resolution)

    def _draws(self, beam: Beam | None, found: Pass | None, count: int, rng: np.random.Generator) -> Ints:
        codes = np.zeros((count, len(self._approach.narrowed.sizes)), np.int64)
        if beam and found:
            beam.draw(found, codes, rng)
        self._approach.exact.draw(self._cells, codes, rng)
        return codes
