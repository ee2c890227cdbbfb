"""One pass over the probabilities of a flat model, which needs neither a logarithm nor an exponential."""

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel

_AT_ONCE = 4  # the running total waits for one addition in this many


@kernel
def add_up(
    weights: Floats, floor: float, spans: Ints, more: Ints, out: Floats, totals: Floats, negative: Bools
) -> None:
    """Normalise each row of `weights` into the start of `out`, and put the sums of runs of them after that.

    A node's leaves are usually side by side, so its sum is one difference of running totals. `spans` are the start and
    the end of each place's first run; `more` are the start, the end and the place of any others.
    """
    labels = weights.shape[1]
    floored, running = np.zeros(labels + _AT_ONCE), np.zeros(labels + _AT_ONCE + 1)
    for example in range(len(weights)):
        row, marginals, sums, below = weights[example], out[example, :labels], out[example, labels:], 0
        for label in range(labels):
            below += not row[label] >= 0
            floored[label] = row[label] if row[label] > floor else floor
        total = 0.0
        for block in range(labels // _AT_ONCE + 1):
            at = block * _AT_ONCE
            two = floored[at] + floored[at + 1]
            three = two + floored[at + 2]
            running[at + 1], running[at + 2], running[at + 3] = total + floored[at], total + two, total + three
            total += three + floored[at + 3]
            running[at + 4] = total
        totals[example], negative[example], scale = total, below > 0, 1 / total
        for label in range(labels):
            marginals[label] = floored[label] * scale
        for place in range(len(sums)):
            sums[place] = (running[spans[place, 1]] - running[spans[place, 0]]) * scale
        for run in range(len(more)):
            sums[more[run, 2]] += (running[more[run, 1]] - running[more[run, 0]]) * scale
