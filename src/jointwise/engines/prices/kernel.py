"""The quadratic program that gives a bundle its next prices, and a whole search with prices for small problems."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN
from ..jit import kernel, part

_MOST_EXCHANGES = 400
_CLOSE_ENOUGH = 1e-3  # as a share of what the step is expected to gain
_PRICE_STEPS, _SHORTER = 120, 0.955  # each step is this much shorter than the last
_FIRST_CEILING, _HIGHER = 0.05, 1.6  # the first is a share of the usual cost
_MOST_STEPS = 3_000_000  # for one example, after which its own problem is likely to be quicker


@kernel
def proximal_point(
    heights: Floats, slopes: Floats, centre: Floats, caps: Floats, reach: float, shares: Floats, point: Floats
) -> float:
    """Minimise the highest plane plus |point - centre|^2 / (2 reach), from 0 to `caps`. Return that plane's value.

    A plane has a height at the centre, of at most 0, and `slopes` [plane, price]. The point follows from a mix of the
    planes, `shares`, which is improved by giving the highest plane some of the share of the lowest that has any.
    """
    planes, prices = slopes.shape
    unclipped = centre.copy()
    for plane in range(planes):
        for at in range(prices):
            unclipped[at] -= reach * shares[plane] * slopes[plane, at]
    top = 0.0
    for exchange in range(_MOST_EXCHANGES + 1):
        for at in range(prices):
            point[at] = min(max(unclipped[at], 0.0), caps[at])
        highest, lowest, top, bottom = 0, 0, -np.inf, np.inf
        for plane in range(planes):
            value = heights[plane]
            for at in range(prices):
                value += slopes[plane, at] * (point[at] - centre[at])
            if value > top:
                highest, top = plane, value
            if value < bottom and shares[plane] > 0:
                lowest, bottom = plane, value
        if top - bottom <= _CLOSE_ENOUGH * abs(top) or exchange == _MOST_EXCHANGES:
            break
        curvature = 0.0
        for at in range(prices):
            difference = slopes[highest, at] - slopes[lowest, at]
            stays_clipped = (unclipped[at] <= 0 and difference >= 0) or (unclipped[at] >= caps[at] and difference <= 0)
            if not stays_clipped:
                curvature += reach * difference * difference
        moved = shares[lowest] if curvature == 0 else min(shares[lowest], (top - bottom) / curvature)
        shares[highest] += moved
        shares[lowest] -= moved
        for at in range(prices):
            unclipped[at] -= reach * moved * (slopes[highest, at] - slopes[lowest, at])
    return top


class BranchWork(NamedTuple):
    """This is the space in which one example is searched. A *depth* is a variable, in the order of the search."""

    weights: Floats  # [label, sum]
    units: Floats  # [sum]: a usual weight
    prices: Floats  # [sum]; a positive one is for the upper bound
    trial: Floats  # [sum]: the prices that are being tried
    losses: Floats  # [label]: what it costs at the prices, above the cheapest of its variable
    totals: Floats  # [depth + 1, sum]: of the labels that are chosen above this depth
    least: Floats  # [depth + 1, sum]: what the labels from this depth down can add
    most: Floats
    paid: Floats  # [depth + 1]: the losses above this depth
    order: Ints  # [depth]: its variable
    chosen: Ints  # [depth]: its label


@part
def _at_prices(starts: Ints, costs: Floats, prices: Floats, work: BranchWork) -> float:
    """Fill in the losses, and the first totals with those of the cheapest labels. Return what those labels cost."""
    sums, total = len(prices), 0.0
    for at in range(sums):
        work.totals[0, at] = 0
    for variable in range(len(starts) - 1):
        best = starts[variable]
        for label in range(starts[variable], starts[variable + 1]):
            cost = costs[label]
            for at in range(sums):
                cost += prices[at] * work.weights[label, at]
            work.losses[label] = cost
            best = label if cost < work.losses[best] else best
        least = work.losses[best]
        total += least
        for label in range(starts[variable], starts[variable + 1]):
            work.losses[label] -= least
        for at in range(sums):
            work.totals[0, at] += work.weights[best, at]
    return total


@part
def _set_prices(starts: Ints, costs: Floats, bounds: Floats, usual_cost: float, work: BranchWork) -> None:
    """By subgradient steps. Any prices give a true bound, and better ones only shorten the search."""
    trial, excess, highest, step = work.trial, work.totals[0], -np.inf, usual_cost
    for at in range(len(trial)):
        trial[at] = 0
    for _ in range(_PRICE_STEPS):
        bound, length = _at_prices(starts, costs, trial, work), 0.0
        for at in range(len(trial)):
            low, high = bounds[at, 0], bounds[at, 1]
            limit = high if trial[at] > 0 else low if trial[at] < 0 else min(max(excess[at], low), high)
            bound -= trial[at] * limit
            excess[at] = (excess[at] - limit) / work.units[at]
            length += excess[at] * excess[at]
        for at in range(len(trial) if bound > highest else 0):
            work.prices[at] = trial[at]
        highest = max(highest, bound)
        if length == 0:
            return
        for at in range(len(trial)):
            moved = trial[at] + step * excess[at] / np.sqrt(length) / work.units[at]
            trial[at] = moved if moved * trial[at] >= 0 else 0.0
        step *= _SHORTER


@part
def _arrange(starts: Ints, ceiling: float, work: BranchWork) -> None:
    """Put the surest variables first, and work out what each depth can add by labels that lose under the ceiling."""
    variables, regrets = len(work.order), work.paid
    for variable in range(variables):
        least, second = np.inf, np.inf
        for label in range(starts[variable], starts[variable + 1]):
            second = min(second, max(least, work.losses[label]))
            least = min(least, work.losses[label])
        regrets[variable], depth = second, variable
        while depth and regrets[work.order[depth - 1]] < second:
            work.order[depth] = work.order[depth - 1]
            depth -= 1
        work.order[depth] = variable
    for depth in range(variables - 1, -1, -1):
        variable = work.order[depth]
        for at in range(len(work.prices)):
            least, most = np.inf, -np.inf
            for label in range(starts[variable], starts[variable + 1]):
                if work.losses[label] < ceiling:
                    least, most = min(least, work.weights[label, at]), max(most, work.weights[label, at])
            work.least[depth, at] = work.least[depth + 1, at] + least
            work.most[depth, at] = work.most[depth + 1, at] + most


@part
def _search(
    starts: Ints, bounds: Floats, ceiling: float, steps: int, work: BranchWork, codes: Ints
) -> tuple[float, int]:
    """Depth first, for the valid answer that is least above the bound and under the ceiling.

    An answer is above it by its labels' losses, and by the price of the room that it leaves in each sum. Return how
    far the best is, or the ceiling, and the steps that are left.
    """
    depth, last = 0, len(work.order) - 1
    work.paid[0], work.chosen[0] = 0, starts[work.order[0]] - 1
    for at in range(len(work.prices)):
        work.totals[0, at] = 0
    while depth >= 0 and steps > 0:
        work.chosen[depth] += 1
        label = work.chosen[depth]
        if label == starts[work.order[depth] + 1]:
            depth -= 1
            continue
        steps -= 1
        above = work.paid[depth + 1] = work.paid[depth] + work.losses[label]
        for at in range(len(work.prices) if above < ceiling else 0):
            total = work.totals[depth + 1, at] = work.totals[depth, at] + work.weights[label, at]
            least, most, price = total + work.least[depth + 1, at], total + work.most[depth + 1, at], work.prices[at]
            low, high = bounds[at, 0], bounds[at, 1]
            room = high - most if price > 0 else least - low if price < 0 else 0.0
            above += abs(price) * max(room, 0.0) if least <= high and most >= low else np.inf
            steps -= 1
        if above < ceiling and depth < last:
            depth += 1
            work.chosen[depth] = starts[work.order[depth]] - 1
        elif above < ceiling:
            ceiling = above
            for each in range(last + 1):
                codes[work.order[each]] = work.chosen[each] - starts[work.order[each]]
    return ceiling, steps


@kernel
def best_under_sums(
    starts: Ints,
    labels: Ints,
    sums: Ints,
    work: BranchWork,
    costs: Floats,
    usual_costs: Floats,
    weights: Floats,
    bounds: Floats,
    codes: Ints,
    status: Ints,
) -> None:
    """Search each example under a ceiling that rises until there is an answer. Entries have `labels` and `sums`."""
    for example in range(len(costs)):
        for at in range(len(work.units)):
            work.units[at] = 0
        for entry in range(len(labels)):
            work.weights[labels[entry], sums[entry]] = weights[example, entry]
            work.units[sums[entry]] = max(work.units[sums[entry]], abs(weights[example, entry]))
        for at in range(len(work.units)):
            work.units[at] = work.units[at] or 1.0
        _set_prices(starts, costs[example], bounds[example], usual_costs[example], work)
        _at_prices(starts, costs[example], work.prices, work)
        dearest = 0.0
        for loss in work.losses:
            dearest += loss if loss < np.inf else 0.0

        ceiling, steps = _FIRST_CEILING * usual_costs[example], _MOST_STEPS
        while status[example] == OPTIMAL:
            _arrange(starts, ceiling, work)
            found, steps = _search(starts, bounds[example], ceiling, steps, work, codes[example])
            if steps > 0 and found < ceiling:
                break
            if steps <= 0 or ceiling == np.inf:
                status[example] = INFEASIBLE if steps > 0 else UNKNOWN
            ceiling = _HIGHER * ceiling if ceiling < dearest else np.inf
