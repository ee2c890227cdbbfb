"""The search that every use of prices shares. It is Lagrangian relaxation, by a proximal bundle method.

Each sum gets a price, which is taken off the scores of the labels that it counts. The best answer at any prices, with
the sums left out, bounds the best of all. A valid answer that reaches the bound is proven. If none does, the bound
shows which labels are near enough to a tie to matter, and only those go to a general engine.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN
from ..pools import PoolAnswer, Sums

_FIRST_DOUBTS, _DOUBTS_A_SUM = 32, 4  # labels that the first narrow search may switch to
_WIDENING = 4
_ROUNDING = 1e-13  # as a share of the total
_MOST_PLANES = 30
_HIGHEST_PRICE = 1e4  # in units of the scores' spread
_FIRST_PUSH, _LAST_PUSH = 0.2, 10.0  # in the same units
_FEWEST_PUSHES, _MOST_PUSHES = 10, 200
_PUSHING = 0.1  # seconds past the time limit, over which the pushes grow from the first to the last
_SETTLED = 1e-5  # in the same units: a step that is expected to gain less is not taken


class Relaxation(ABC):
    """A problem that is quick to solve but for some sums. Its answers are lists of codes, as a pool's are."""

    sums: Sums  # in floats
    spread: float  # how far apart its scores typically are
    deadline: float
    width: int  # how many places it has

    def costs(self, prices: Floats) -> Floats:
        """What each place is charged for its part in the sums."""
        return np.bincount(self.sums.places, self.sums.weights * prices[self.sums.sums], self.width).astype(float)

    @abstractmethod
    def at_costs(self, costs: Floats) -> PoolAnswer:
        """The best answer without the sums, once a cost is taken off the score of each place."""

    @abstractmethod
    def chosen(self, codes: Sequence[Ints]) -> Bools:
        """For each place, whether it is a label of this answer."""

    @abstractmethod
    def worth(self, codes: Sequence[Ints]) -> float:
        """An answer's true objective; -inf if it breaks a hard rule."""

    @abstractmethod
    def losses(self, prices: Floats) -> Floats:
        """For each place, at least what the best answer at these prices loses by taking it.

        It is infinite for a place that `among` may leave as it is.
        """

    @abstractmethod
    def among(self, codes: Sequence[Ints], doubts: Ints) -> PoolAnswer:
        """The best answer under all the rules that differs from this one only by taking some of these places."""

    def by_branching(self, prices: Floats, best: PoolAnswer) -> PoolAnswer:
        """Improve on the best answer without a general engine, if there is a way. It is optimal if that proves it."""
        return best

    def cannot_keep(self, prices: Floats) -> bool:
        """Whether these prices prove that no answer keeps the sums. If it cannot tell, `among` will."""
        return False


def spread_of(vectors: Sequence[Floats]) -> float:
    sample = np.concatenate([each.ravel()[:20_000] for each in vectors])
    sample = sample[np.abs(sample) < 1e15]
    return (float(sample.std()) if len(sample) else 0.0) or 1.0


def paid_back(sums: Sums, prices: Floats) -> float:
    """What the bounds themselves are worth. A positive price is for the upper one."""
    return float(prices @ np.where(prices > 0, sums.high, np.where(prices < 0, sums.low, 0)))


def _pushes(sums: Sums, is_chosen: Bools, width: int, rng: np.random.Generator) -> Floats:
    """For each place, a price on the hard sums that are full or broken, from which the labels that fit are let off.

    A plain price moves all the labels of a sum alike, and so may swing between too many and too few for ever.
    """
    totals = sums.totals(is_chosen)
    side = np.where(sums.slopes == np.inf, 1 * (totals >= sums.high) - 1 * (totals <= sums.low), 0)
    harm = side[sums.sums] * np.sign(sums.weights)
    culprits = rng.permutation(np.flatnonzero(np.where(is_chosen, harm > 0, harm < 0)))
    culprits = culprits[np.argsort(sums.sums[culprits], kind="stable")]
    own_sums, weights = sums.sums[culprits], np.abs(sums.weights[culprits])
    before = weights.cumsum() - weights
    mended_already = before - before[np.searchsorted(own_sums, own_sums)] >= sums.misses(totals)[own_sums]
    harm[culprits[mended_already]] = 0
    return np.bincount(sums.places, harm, width).astype(float)


class Bundle:
    """A bundle minimises a convex function of numbers from 0 to their caps, from its values and slopes (Kiwiel, 1990).

    Each value is the height of a plane below the function. The next point is the lowest on all the planes, near the
    best so far. Only the numbers that some plane would raise take part.
    """

    def __init__(self, caps: Floats) -> None:
        self._caps = caps
        self._centre: Floats = np.zeros(len(caps))
        self._value = np.inf
        self._heights, self._shares = np.zeros(0), np.zeros(0)  # [plane]; heights are at the centre, less its value
        self._slopes = np.zeros((0, len(caps)))
        self._active = np.zeros(len(caps), bool)
        self._reach = self._expected = 0.0

    def add(self, point: Floats, value: float, slope: Floats) -> None:
        self._active |= slope < 0
        gained = self._value - value
        if not len(self._heights):
            self._reach = 0.5 / max(-float(slope.min(initial=0)), 1e-300)
        elif gained > 0.5 * self._expected:
            self._reach *= 2
        elif gained < -self._expected:
            self._reach *= 0.8
        if gained > 0.05 * self._expected:
            self._heights = self._heights + self._slopes @ (point - self._centre) + gained
            self._centre, self._value = point, value
        if len(self._heights) == _MOST_PLANES:
            self._make_room()
        self._heights = np.append(self._heights, value - self._value + slope @ (self._centre - point))
        self._slopes = np.vstack([self._slopes, slope])
        self._shares = np.append(self._shares, 0.0 if len(self._shares) else 1.0)

    def _make_room(self) -> None:
        """The two planes that count least become one, their mix."""
        one, other = np.argsort(self._shares, kind="stable")[:2]
        share = self._shares[one] + self._shares[other]
        weight = self._shares[one] / share if share else 0.0
        for values in self._heights, self._slopes:
            values[other] += weight * (values[one] - values[other])
        self._shares[other] = share
        kept = np.arange(_MOST_PLANES) != one
        self._heights, self._slopes, self._shares = self._heights[kept], self._slopes[kept], self._shares[kept]

    def next_point(self) -> Floats | None:
        """None once the minimum is reached."""
        from .kernel import proximal_point

        active = np.flatnonzero(self._active)
        slopes, centre, caps = self._slopes.take(active, axis=1), self._centre[active], self._caps[active]
        moved = np.empty(len(active))
        top = proximal_point(self._heights, slopes, centre, caps, self._reach, self._shares, moved)
        # The mix's own value is a bound on what the step can gain, even if the mix is not yet the best.
        mixed = float(self._shares @ (self._heights + slopes @ (moved - centre)))
        if -mixed < _SETTLED:
            return None
        self._expected = -top if top < 0 else -mixed
        point = np.zeros(len(self._caps))
        point[active] = moved
        return point


class _Priced(NamedTuple):
    """The prices that gave the lowest bound, and the best answer at them."""

    bound: float
    prices: Floats
    codes: Sequence[Ints]


class PriceSearch:
    """One search for the best answer of a relaxation under its sums."""

    def __init__(self, relaxation: Relaxation) -> None:
        self._relaxation, self._sums = relaxation, relaxation.sums
        self._best = PoolAnswer(UNKNOWN)
        self.lowest: _Priced | None = None
        self._recent: list[Bools] = []  # the labels of the last few answers

    def best(self, most_steps: int) -> PoolAnswer:
        status = self.set_prices(most_steps)
        if self.lowest is None:
            return PoolAnswer(status)
        if not self._is_proven():
            hard_prices = np.where(self._sums.slopes == np.inf, self.lowest.prices, 0)
            if not self._best.codes and self._relaxation.cannot_keep(hard_prices):
                return PoolAnswer(INFEASIBLE)
            self._best = self._relaxation.by_branching(self.lowest.prices, self._best)
            bound = None if self._best.status in (OPTIMAL, INFEASIBLE) else self._search_doubts(self.lowest)
            if bound is not None:
                if not self._best.codes:
                    self._push(self.lowest.prices)
                return self._best._replace(bound=bound)
        return (
            self._best._replace(status=OPTIMAL, bound=self._best.total) if self._best.codes else PoolAnswer(INFEASIBLE)
        )

    def _slack(self) -> float:
        assert self.lowest
        return _ROUNDING * (abs(self.lowest.bound) + float(np.abs(self.lowest.prices).sum()))

    def _is_proven(self) -> bool:
        return self.lowest is not None and self._best.total >= self.lowest.bound - self._slack()

    def _offer(self, codes: Sequence[Ints]) -> None:
        total = self._relaxation.worth(codes)
        if total > self._best.total:
            self._best = PoolAnswer(FEASIBLE, codes, total)

    def set_prices(self, most_steps: int) -> int:
        """Lower the bound, and keep the best valid answer on the way. Return the status of the last relaxed answer."""
        relaxation, sums = self._relaxation, self._sums
        upper, lower = np.flatnonzero(sums.high < np.inf), np.flatnonzero(sums.low > -np.inf)
        sides = np.concatenate([upper, lower])
        limits = np.concatenate([sums.high[upper], sums.low[lower]])
        # In these units, a price of 1 moves a typical score by about the spread.
        entries = np.maximum(np.bincount(sums.sums, minlength=len(sums.low)), 1)
        typical_weights = np.sqrt(np.maximum(np.bincount(sums.sums, sums.weights**2, len(sums.low)) / entries, 1))
        units = np.repeat([1.0, -1.0], [len(upper), len(lower)]) / typical_weights[sides]
        bundle = Bundle(np.minimum(sums.slopes[sides] * typical_weights[sides] / relaxation.spread, _HIGHEST_PRICE))

        point: Floats | None = np.zeros(len(sides))
        steps = 0
        while point is not None:
            prices = np.bincount(sides, relaxation.spread * units * point, len(sums.low)).astype(float)
            found = relaxation.at_costs(relaxation.costs(prices))
            if found.status != OPTIMAL:
                if found.codes and found.status == FEASIBLE:
                    self._offer(found.codes)
                return found.status if found.status == INFEASIBLE else UNKNOWN
            chosen = relaxation.chosen(found.codes)
            self._recent = [chosen, *self._recent[:3]]
            totals = sums.totals(chosen[sums.places])
            bound = found.total + paid_back(sums, prices)
            if self.lowest is None or bound < self.lowest.bound:
                self.lowest = _Priced(bound, prices, found.codes)
            unpriced = found.total + float(prices @ totals)
            if unpriced - sums.charge(totals) > self._best.total:
                self._offer(found.codes)

            steps += 1
            if self._is_proven() or steps >= most_steps or time.monotonic() > relaxation.deadline:
                break
            slope = units * (limits - totals[sides])
            bundle.add(point, unpriced / relaxation.spread + float(slope @ point), slope)
            point = bundle.next_point()
        return OPTIMAL

    def _push(self, prices: Floats) -> None:
        """Out of time with no valid answer: solve again and again, pushing ever harder on the sums that are broken."""
        relaxation, sums = self._relaxation, self._sums
        costs, rng = relaxation.costs(prices), np.random.default_rng(0)
        progress = 0.0
        while progress <= 1:
            started = time.monotonic()
            found = relaxation.at_costs(costs)
            if found.status != OPTIMAL:
                return
            is_chosen = relaxation.chosen(found.codes)[sums.places]
            if sums.charge(sums.totals(is_chosen)) < np.inf:
                self._offer(found.codes)
                return
            push = relaxation.spread * _FIRST_PUSH * (_LAST_PUSH / _FIRST_PUSH) ** progress
            costs += push * _pushes(sums, is_chosen, relaxation.width, rng)
            progress += min(max((time.monotonic() - started) / _PUSHING, 1 / _MOST_PUSHES), 1 / _FEWEST_PUSHES)

    def _search_doubts(self, lowest: _Priced) -> float | None:
        """Search among more and more labels, until no other can repay its loss. Return a bound if time runs out."""
        relaxation = self._relaxation
        if time.monotonic() > relaxation.deadline:
            return lowest.bound
        losses = relaxation.losses(lowest.prices)
        losses[relaxation.chosen(lowest.codes)] = np.inf
        is_recent = np.logical_or.reduce(self._recent)
        doubts = np.flatnonzero(losses < np.inf)
        doubts = doubts[np.lexsort((~is_recent[doubts], losses[doubts]))]
        ordered = losses[doubts]

        def needed() -> int:
            """An answer that takes a label falls short of the bound by at least that label's loss."""
            return int(np.searchsorted(ordered, lowest.bound - self._best.total - self._slack()))

        tried = _FIRST_DOUBTS + _DOUBTS_A_SUM * int(np.count_nonzero(lowest.prices))
        tried = max(tried, int(np.count_nonzero(is_recent[doubts])))
        while True:
            if needed() <= _WIDENING * tried:
                tried = needed()
            found = relaxation.among(lowest.codes, doubts[:tried])
            if found.status < INFEASIBLE:
                self._offer(found.codes)
            if found.status in (FEASIBLE, UNKNOWN):
                beyond = lowest.bound - ordered[tried] if tried < len(ordered) else -np.inf
                return max(min(lowest.bound, max(found.bound, beyond)), self._best.total)
            if needed() <= tried:
                return None
            # Labels whose losses are equal cannot be told apart, so they come in together.
            tried = int(np.searchsorted(ordered, ordered[min(_WIDENING * tried, needed()) - 1], "right"))
