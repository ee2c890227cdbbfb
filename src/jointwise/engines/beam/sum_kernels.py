"""The inner loops on bounded sums: which totals can still hold, and how likely each is to."""

import math
from typing import Any

import numpy as np

from ...base.arrays import Array, Floats
from ..jit import kernel, part
from .graph import Sums

_COARSE_FLOOR = 12.0  # nats; coarse bins can miss a total that is still possible, so none is rated lower than this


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
def look_ahead(sums: Sums, terms: Array, odds: Floats, lookahead: Floats, pulls: Floats) -> None:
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
