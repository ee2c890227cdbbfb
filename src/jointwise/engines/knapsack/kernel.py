"""The best labels whose weights add up to something between two bounds, by lists of the totals that can be reached.

Where only the upper bound matters, a total is dropped if a lower one has as high a score (Nemhauser and Ullmann, 1969),
or if it cannot reach the score of a greedy answer even at the best price for the room that it leaves.
"""

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN
from ..jit import kernel, part

# The columns of a state. FROM is the state before it, and LABEL what it adds to that.
_TOTAL, _SCORE, _FROM, _LABEL = range(4)
# The columns of what the variables from each on can add: the least and the most weight, and the best priced score.
_LEAST, _MOST, _PRICED = range(3)
_MOST_STATES = 4_000_000
_PRICINGS = 12
_ROUNDING = 1e-10


@part
def _choose(
    starts: Ints, variables: Ints, scores: Floats, weights: Floats, price: float, codes: Ints
) -> tuple[float, float]:
    """Give each variable its best label at a price for weight. Return their total weight and score."""
    total = score = 0.0
    for variable in variables:
        best, most = starts[variable], -np.inf
        for place in range(starts[variable], starts[variable + 1]):
            priced = scores[place] - price * weights[place]
            best = place if priced > most else best
            most = priced if priced > most else most
        codes[variable] = best - starts[variable]
        total += weights[best]
        score += scores[best]
    return total, score


@part
def _price(
    starts: Ints, variables: Ints, scores: Floats, weights: Floats, high: float, codes: Ints
) -> tuple[float, float]:
    """A price at which the best labels about fill the bound, and the score of a greedy answer near those."""
    heavy, heavy_score = _choose(starts, variables, scores, weights, 0.0, codes)
    price = 1e100
    light, light_score = _choose(starts, variables, scores, weights, price, codes)
    fitting_price = price
    for _ in range(_PRICINGS if light <= high else 0):
        # The price at which the last answer that fits is as good as the last that does not.
        price = (heavy_score - light_score) / (heavy - light)
        total, score = _choose(starts, variables, scores, weights, price, codes)
        if total >= heavy or total <= light:
            break
        if total > high:
            heavy, heavy_score = total, score
        else:
            light, light_score, fitting_price = total, score, price
    total, score = _choose(starts, variables, scores, weights, fitting_price, codes)
    if total > high:
        return 0.0, -np.inf
    for variable in variables:
        taken = starts[variable] + codes[variable]
        for place in range(starts[variable], starts[variable + 1]):
            if scores[place] > scores[taken] and total + weights[place] - weights[taken] <= high:
                total += weights[place] - weights[taken]
                score += scores[place] - scores[taken]
                taken = place
    return max(price, 0.0), score


@part
def _look_ahead(starts: Ints, variables: Ints, scores: Floats, weights: Floats, price: float, ahead: Floats) -> None:
    ahead[len(variables), :] = 0.0
    for at in range(len(variables) - 1, -1, -1):
        least, most, priced = np.inf, -np.inf, -np.inf
        for place in range(starts[variables[at]], starts[variables[at] + 1]):
            if scores[place] > -np.inf:
                least, most = min(least, weights[place]), max(most, weights[place])
                priced = max(priced, scores[place] - price * weights[place])
        ahead[at, _LEAST] = ahead[at + 1, _LEAST] + least
        ahead[at, _MOST] = ahead[at + 1, _MOST] + most
        ahead[at, _PRICED] = ahead[at + 1, _PRICED] + priced


@part
def _merge(
    states: Floats,
    first: int,
    stop: int,
    end: int,
    label: int,
    weight: float,
    score: float,
    window: tuple[float, float],
    price: float,
    floor: float,
    only_high: bool,
) -> int:
    """Merge the states from `first` to `stop`, with a label added, into the list from `stop` to `end`. Return its end.

    A new state has to have a total within the window, and to reach the floor once that is charged for at the price.
    """
    source, old, out = first, stop, end
    while source < stop or old < end:
        total = states[source, _TOTAL] + weight if source < stop else np.inf
        if old < end and states[old, _TOTAL] <= total:
            total, value, before, own = (
                states[old, _TOTAL],
                states[old, _SCORE],
                states[old, _FROM],
                states[old, _LABEL],
            )
            old += 1
        else:
            value, before, own = states[source, _SCORE] + score, float(source), float(label)
            source += 1
            if not window[0] <= total <= window[1] or value - price * total < floor:
                continue
        if out > end:
            is_same = states[out - 1, _TOTAL] == total
            if (only_high or is_same) and value <= states[out - 1, _SCORE]:
                continue
            out -= is_same
        states[out, _TOTAL], states[out, _SCORE], states[out, _FROM], states[out, _LABEL] = total, value, before, own
        out += 1
    for at in range(out - end):
        for column in range(4):
            states[stop + at, column] = states[end + at, column]
    return stop + out - end


@part
def _best(
    starts: Ints,
    variables: Ints,
    scores: Floats,
    weights: Floats,
    low: float,
    high: float,
    ahead: Floats,
    states: Floats,
    codes: Ints,
) -> int:
    """Solve one sum, whose weights it may negate, and return the status."""
    total, score = _choose(starts, variables, scores, weights, 0.0, codes)
    if score == -np.inf or low <= total <= high:
        return INFEASIBLE if score == -np.inf else OPTIMAL
    if total < low:
        low, high = -high, -low
        for variable in variables:
            for place in range(starts[variable], starts[variable + 1]):
                weights[place] = -weights[place]
    _look_ahead(starts, variables, scores, weights, 0.0, ahead)
    only_high, price, floor = low <= ahead[0, _LEAST], 0.0, -np.inf
    if only_high:
        price, greedy = _price(starts, variables, scores, weights, high, codes)
        _look_ahead(starts, variables, scores, weights, price, ahead)
        floor = greedy - price * high - _ROUNDING * (abs(greedy) + abs(price * high) + abs(ahead[0, _PRICED]))

    states[0, :] = 0.0
    first, stop = 0, 1
    for at in range(len(variables)):
        start, end = starts[variables[at]], stop
        window = low - ahead[at + 1, _MOST], high - ahead[at + 1, _LEAST]
        for label in range(starts[variables[at] + 1] - start):
            if 2 * end - first >= len(states):
                return UNKNOWN
            if scores[start + label] > -np.inf:
                weight, score, least = weights[start + label], scores[start + label], floor - ahead[at + 1, _PRICED]
                end = _merge(states, first, stop, end, label, weight, score, window, price, least, only_high)
        first, stop = stop, end
    if first == stop:
        return INFEASIBLE if floor == -np.inf else UNKNOWN
    best = first
    for state in range(first, stop):
        best = state if states[state, _SCORE] > states[best, _SCORE] else best
    for at in range(len(variables) - 1, -1, -1):
        codes[variables[at]] = int(states[best, _LABEL])
        best = int(states[best, _FROM])
    return OPTIMAL


@kernel
def best_knapsacks(
    starts: Ints,
    variables: Ints,
    sum_starts: Ints,
    vectors: Floats,
    weights: Floats,
    bounds: Floats,
    codes: Ints,
    status: Ints,
) -> None:
    """The variables are listed by sum. `weights` is [example, place], and `bounds` [example, sum, (low, high)]."""
    ahead, states = np.empty((len(variables) + 1, 3)), np.empty((_MOST_STATES, 4))
    own_weights = np.empty(weights.shape[1])
    for example in range(len(vectors)):
        row = example % len(weights)
        for place in range(len(own_weights)):
            own_weights[place] = weights[row, place]
        for number in range(len(sum_starts) - 1):
            if status[example] == OPTIMAL:
                own = variables[sum_starts[number] : sum_starts[number + 1]]
                low, high = bounds[row, number, 0], bounds[row, number, 1]
                status[example] = _best(
                    starts, own, vectors[example], own_weights, low, high, ahead, states, codes[example]
                )
