"""Viterbi and forward-backward over the edges of one automaton, which are the same at every step.

`singles` is [step, label]. `pairs` is [step, label before, label], or has no steps where neighbours do not meet.
"""

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part


@part
def _joined(one: float, other: float, summing: bool) -> float:
    larger, smaller = max(one, other), min(one, other)
    if not summing or smaller == -np.inf:
        return larger
    return larger + np.log1p(np.exp(smaller - larger))  # type: ignore[no-any-return]


@part
def _gain(singles: Floats, pairs: Floats, step: int, before: int, label: int) -> float:
    gain: float = singles[step, label]
    if len(pairs):
        gain += pairs[step, before, label]
    return gain


@kernel
def forward(
    sources: Ints,
    labels: Ints,
    targets: Ints,
    last_labels: Ints,
    accepting: Bools,
    singles: Floats,
    pairs: Floats,
    summing: bool,
    reached: Floats,
) -> float:
    """Fill `reached` [step, state] with the best score of getting there, or the log of the sum. Return the total."""
    reached[:] = -np.inf
    reached[0, 0] = 0
    for step in range(len(singles)):
        for edge in range(len(sources)):
            source, target = sources[edge], targets[edge]
            score = reached[step, source] + _gain(singles, pairs, step, last_labels[source], labels[edge])
            reached[step + 1, target] = _joined(reached[step + 1, target], score, summing)
    total = -np.inf
    for state in range(len(accepting)):
        if accepting[state]:
            total = _joined(total, reached[-1, state], summing)
    return total


@kernel
def trace_back(
    sources: Ints,
    labels: Ints,
    targets: Ints,
    last_labels: Ints,
    accepting: Bools,
    singles: Floats,
    pairs: Floats,
    reached: Floats,
    codes: Ints,
) -> None:
    """Write the labels of a best path, after a forward pass that found one."""
    state = np.argmax(np.where(accepting, reached[-1], -np.inf))
    for step in range(len(singles) - 1, -1, -1):
        first = int(np.searchsorted(targets, state))
        best, most = first, -np.inf
        for edge in range(first, np.searchsorted(targets, state + 1)):
            source = sources[edge]
            score = reached[step, source] + _gain(singles, pairs, step, last_labels[source], labels[edge])
            if score > most:
                best, most = edge, score
        codes[step], state = labels[best], sources[best]


@kernel
def backward(
    sources: Ints,
    labels: Ints,
    targets: Ints,
    last_labels: Ints,
    accepting: Bools,
    singles: Floats,
    pairs: Floats,
    summing: bool,
    reached: Floats,
    through_singles: Floats,
    through_pairs: Floats,
) -> None:
    """Join the score of every path into each label and pair that it goes through. Both outputs start at -inf."""
    ahead = np.where(accepting, 0.0, -np.inf)
    for step in range(len(singles) - 1, -1, -1):
        behind = np.full(len(accepting), -np.inf)
        for edge in range(len(sources)):
            source, label = sources[edge], labels[edge]
            before = last_labels[source]
            onward = _gain(singles, pairs, step, before, label) + ahead[targets[edge]]
            behind[source] = _joined(behind[source], onward, summing)
            through = reached[step, source] + onward
            through_singles[step, label] = _joined(through_singles[step, label], through, summing)
            if len(pairs):
                through_pairs[step, before, label] = _joined(through_pairs[step, before, label], through, summing)
        ahead = behind
