"""The inner loops on dense tables and bounded sums: propagating hard rules, summing buckets, and drawing from them."""

import math
from typing import Any

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints
from ..jit import kernel, part
from .graph import BoundedSums

_COARSE_FLOOR = 12.0  # nats; coarse bins can miss a total that is still possible, so none is rated lower than this


@part
def _narrow_by_table(
    numbers: Floats, base: int, variables: Ints, strides: Ints, starts: Ints, left: Bools, labels: Ints, seen: Bools
) -> int:
    """Strike the labels that no finite cell has. Return how many, or -1 if there is no such cell."""
    for at in range(len(variables)):
        labels[at] = 0
        for place in range(starts[variables[at]], starts[variables[at] + 1]):
            seen[place] = False
    cell, has_a_cell, axis = base, False, 0
    while axis >= 0:
        is_possible = numbers[cell] > -np.inf
        for at in range(len(variables)):
            is_possible &= left[starts[variables[at]] + labels[at]]
        if is_possible:
            has_a_cell = True
            for at in range(len(variables)):
                seen[starts[variables[at]] + labels[at]] = True
        axis = len(variables) - 1
        while axis >= 0 and starts[variables[axis]] + labels[axis] + 1 == starts[variables[axis] + 1]:
            cell -= labels[axis] * strides[axis]
            labels[axis] = 0
            axis -= 1
        if axis >= 0:
            labels[axis] += 1
            cell += strides[axis]
    struck = 0
    for variable in variables:
        for place in range(starts[variable], starts[variable + 1]):
            struck += left[place] and not seen[place]
            left[place] = seen[place]
    return struck if has_a_cell else -1


@part
def _gain_range(sums: BoundedSums, term: int, starts: Ints, left: Bools) -> tuple[int, int]:
    least, most = 1 << 62, -(1 << 62)
    for at in range(sums.starts[term], sums.starts[term + 1]):
        if left[starts[sums.variables[term]] + at - sums.starts[term]]:
            least = min(least, sums.gains[at])
            most = max(most, sums.gains[at])
    return least, most


@part
def _narrow_by_sum(sums: BoundedSums, first: int, stop: int, starts: Ints, left: Bools) -> int:
    """As `_narrow_by_table`, for the sum of the terms from `first` up to `stop`."""
    room_below, room_above = -sums.low[sums.owners[first]], sums.high[sums.owners[first]]
    for term in range(first, stop):
        least, most = _gain_range(sums, term, starts, left)
        room_below += most
        room_above -= least
    if room_below < 0 or room_above < 0:
        return -1
    struck = 0
    for term in range(first, stop):
        least, most = _gain_range(sums, term, starts, left)
        has_a_label = False
        for at in range(sums.starts[term], sums.starts[term + 1]):
            place = starts[sums.variables[term]] + at - sums.starts[term]
            if left[place] and (sums.gains[at] - least > room_above or most - sums.gains[at] > room_below):
                left[place] = False
                struck += 1
            has_a_label |= left[place]
        if not has_a_label:
            return -1
    return struck


@kernel
def propagate(
    numbers: Floats,
    bases: Ints,
    scopes: Ints,
    variables: Ints,
    strides: Ints,
    sums: BoundedSums,
    starts: Ints,
    left: Bools,
) -> bool:
    """Strike from `left` the labels that some table or sum rules out, until none does. False if no answer is left."""
    labels, seen = np.empty(len(starts), np.int64), np.empty(len(left), np.bool_)
    struck, rounds = 1, 0
    while struck:
        struck = 0
        rounds += 1
        for turn in range(len(bases)):
            table = turn if rounds % 2 else len(bases) - 1 - turn  # so that a chain is settled from either end
            scope = slice(scopes[table], scopes[table + 1])
            more = _narrow_by_table(numbers, bases[table], variables[scope], strides[scope], starts, left, labels, seen)
            if more < 0:
                return False
            struck += more
        first = 0
        for stop in range(1, len(sums.owners) + 1):
            if stop == len(sums.owners) or sums.owners[stop] != sums.owners[first]:
                more = _narrow_by_sum(sums, first, stop, starts, left)
                if more < 0:
                    return False
                struck += more
                first = stop
    return True


@part
def _weigh_labels(cells: Floats, places: Ints, strides: Ints, power: float, odds: Floats) -> tuple[float, float]:
    """Give each label its odds against the likeliest. Return the log weight of that one, and the sum of the odds."""
    top = -np.inf
    for label in range(len(odds)):
        log_weight = 0.0
        for at in range(len(places)):
            log_weight += cells[places[at] + label * strides[at]]
        odds[label] = log_weight
        top = max(top, log_weight)
    total = 0.0
    for label in range(len(odds)):
        if odds[label] == -np.inf:
            odds[label] = 0.0
        elif odds[label] == top:
            odds[label] = 1.0
        else:
            odds[label] = math.exp((odds[label] - top) * power)
        total += odds[label]
    return top, total


@kernel
def through_buckets(buckets: Ints, details: Ints, cells: Floats, chances: Floats) -> None:
    """With no `chances`, sum each bucket into its output. With them, go back and share out each output's chances."""
    for turn in range(len(buckets)):
        bucket = buckets[len(buckets) - 1 - turn if len(chances) else turn]
        labels, inputs, axes, cell, siblings, first = bucket[1], bucket[2], bucket[3], bucket[4], bucket[5], bucket[6]
        places = details[first : first + inputs].copy()
        strides = details[first + inputs : first + 2 * inputs]
        odds, digits = np.empty(labels), np.zeros(axes, np.int64)
        axis = 0
        while axis >= 0:
            if not len(chances):
                top, total = _weigh_labels(cells, places, strides, siblings, odds)
                cells[cell] = top + math.log(total) / siblings if total > 1 else top
            elif chances[cell] > 0:
                _, total = _weigh_labels(cells, places, strides, siblings, odds)
                for label in range(labels):
                    chance = chances[cell] * odds[label] / total
                    for at in range(inputs):
                        chances[places[at] + label * strides[at]] += chance

            # Go on to the next cell, as an odometer does.
            cell += 1
            axis = axes - 1
            while axis >= 0:
                row = first + 2 * inputs + axis * (inputs + 2)
                wraps = digits[axis] + 1 == details[row + 1]
                move = -digits[axis] if wraps else 1
                digits[axis] += move
                for at in range(inputs):
                    places[at] += move * details[row + 2 + at]
                if not wraps:
                    break
                axis -= 1


@kernel
def draw_from_buckets(buckets: Ints, details: Ints, cells: Floats, uniforms: Floats, codes: Ints) -> None:
    for turn in range(len(buckets) - 1, -1, -1):
        bucket = buckets[turn]
        variable, labels, inputs, axes, first = bucket[0], bucket[1], bucket[2], bucket[3], bucket[6]
        strides = details[first + inputs : first + 2 * inputs]
        places, odds = np.empty(inputs, np.int64), np.empty(labels)
        for draw in range(len(codes) if variable >= 0 else 0):
            for at in range(inputs):
                places[at] = details[first + at]
                for axis in range(axes):
                    row = first + 2 * inputs + axis * (inputs + 2)
                    places[at] += codes[draw, details[row]] * details[row + 2 + at]
            _, total = _weigh_labels(cells, places, strides, 1, odds)
            left = uniforms[draw, turn] * total
            for label in range(labels):
                if odds[label] > 0 and left >= 0:
                    codes[draw, variable] = label
                    left -= odds[label]


@part
def log_add(one: float, other: float) -> float:
    if one == -np.inf or other == -np.inf:
        return max(one, other)
    return max(one, other) + math.log1p(math.exp(-abs(one - other)))


@part
def settled(term: Any, total: int) -> int:
    """The total as a state keeps it: -1 if the sum can no longer hold, and `low` if it can no longer fail."""
    if total > term.high or total + term.most < term.low:
        return -1
    return term.low if total > term.low and total + term.most <= term.high else total


@part
def _next_bin(term: Any, at: int, gain: int) -> int:
    """The bin that a gain leads to, or -1 if the sum can then no longer hold."""
    if not term.shift:
        return settled(term, at + gain)
    after: int = at + ((gain + (1 << (term.shift - 1))) >> term.shift)
    if after > term.high >> term.shift or (not term.most and after < term.low >> term.shift):
        return -1
    return min(after, term.bins - 1)


@kernel
def look_ahead(sums: BoundedSums, terms: Array, odds: Floats, lookahead: Floats, pulls: Floats) -> None:
    """Take each sum by itself, with its terms independent and their labels at these log `odds`, shaped like the gains.

    Fill the `lookahead` with the log chance that the sum holds from each total on, and the `pulls` with the log chance
    that it holds given each label.
    """
    idle = np.full(len(terms), -np.inf)  # the odds of no gain
    for at in range(len(terms) - 1, -1, -1):
        term = terms[at]
        labels = range(sums.starts[at], sums.starts[at + 1])
        for label in labels:
            idle[at] = idle[at] if sums.gains[label] else log_add(idle[at], odds[label])
        if not term.most:
            for total in range(term.bins):
                lookahead[term.after + total] = 0.0
        top = -np.inf
        for total in range(term.bins if term.before else 0):
            after = _next_bin(term, total, 0)
            promise = idle[at] + lookahead[term.after + after] if after >= 0 else -np.inf
            for label in labels:
                after = _next_bin(term, total, sums.gains[label]) if sums.gains[label] else -1
                if after >= 0:
                    promise = log_add(promise, odds[label] + lookahead[term.after + after])
            lookahead[term.before + total] = promise
            top = max(top, promise)
        for total in range(term.bins if term.before and term.shift else 0):
            if lookahead[term.before + total] == -np.inf:
                lookahead[term.before + total] = top - _COARSE_FLOOR if top > -np.inf else 0.0

    reached = np.zeros(1)
    for at in range(len(terms)):
        term = terms[at]
        reached = reached if term.before else np.zeros(1)
        following = np.full(term.bins, -np.inf)
        without_gain = np.nan
        for label in range(sums.starts[at], sums.starts[at + 1]):
            gain = sums.gains[label]
            if not gain and not math.isnan(without_gain):
                pulls[label] = without_gain
                continue
            pull = -np.inf
            for total in range(len(reached)):
                after = _next_bin(term, total, gain)
                if after >= 0 and reached[total] > -np.inf:
                    pull = log_add(pull, reached[total] + lookahead[term.after + after])
                    following[after] = log_add(following[after], reached[total] + (odds[label] if gain else idle[at]))
            pulls[label] = pull
            without_gain = without_gain if gain else pull
        reached = following
