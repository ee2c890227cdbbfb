"""The kernel that weighs all answers: it runs the plan forwards, and then spreads the result back over the scores.

Summing, a slot's share is the probability that an answer uses it. Otherwise its share is the best answer that uses it,
less the best of all. Shares lie `to_share` slots after their values.
"""

import numpy as np

from ...base.arrays import Array
from ..jit import kernel, part
from .lanes import (
    add,
    divide,
    element,
    exp,
    lanes_of,
    load,
    log,
    maximum,
    multiply,
    repeat,
    store,
    subtract,
    where_greater,
)
from .plan import BASE, INDEXES_AT, SLOTS, STARTS_AT, TERMS_AT, WIDTH
from .sources import BLOCKS, LABELS
from .tiles import read_tile, report_tile, row_sum

_LEAST_SHARE = 2e-35  # just above the least that `exp` gives, so that what is forbidden gets exactly 0


@part
def _forward(work: Array, step: Array, terms: Array, starts: Array, indexes: Array, width: int, summing: bool) -> None:
    starts_at, at, first, base = step[STARTS_AT], step[INDEXES_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(step[SLOTS]):
        start, end = end, element(starts, starts_at + slot + 1)
        top = row_sum(work, indexes, at + start * width, terms, first, width)
        for row in range(start + 1, end):
            top = maximum(row_sum(work, indexes, at + row * width, terms, first, width), top)
        if summing and end - start > 1:
            total = repeat(work, 0)
            for row in range(start, end):
                total = add(total, exp(subtract(row_sum(work, indexes, at + row * width, terms, first, width), top)))
            top = add(top, log(total))
        store(work, base + slot, top)


@part
def _backward(
    work: Array, to_share: int, step: Array, terms: Array, starts: Array, indexes: Array, width: int, summing: bool
) -> None:
    starts_at, first, base = step[STARTS_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(step[SLOTS]):
        start, end = end, element(starts, starts_at + slot + 1)
        value, whole = load(work, base + slot), load(work, base + slot + to_share)
        for at in range(step[INDEXES_AT] + start * width, step[INDEXES_AT] + end * width, width):
            share = whole
            if end - start > 1:
                # The gap is NaN in a slot that nothing can reach. `exp` and `maximum` both take that for -inf.
                gap = subtract(row_sum(work, indexes, at, terms, first, width), value)
                share = multiply(exp(gap), whole) if summing else add(gap, whole)
                if summing:
                    share = where_greater(share, _LEAST_SHARE, share, 0)
            for term in range(width):
                into = element(terms, 2 * (first + term)) + element(indexes, at + term) + to_share
                store(work, into, add(share, load(work, into)) if summing else maximum(share, load(work, into)))


@part
def _normalise(work: Array, sources: Array, base: int, decisions: int) -> None:
    """Make each decision's marginals sum to 1, which rounding along a long chain would otherwise drift from."""
    for source in sources:
        for _ in range(min(source[BLOCKS], decisions)):
            total = repeat(work, 0)
            for slot in range(base, base + source[LABELS]):
                total = add(total, load(work, slot))
            inverse = divide(repeat(work, 1), total)
            for slot in range(base, base + source[LABELS]):
                store(work, slot, multiply(load(work, slot), inverse))
            base, decisions = base + source[LABELS], decisions - 1


@kernel
def marginal_tiles(
    sources: Array,
    scales: Array,
    biases: Array,
    slots: Array,
    steps: Array,
    terms: Array,
    starts: Array,
    indexes: Array,
    constants: Array,
    roots: Array,
    work: Array,
    least_change: float,
    own: Array,
    objective: Array,
    flags: Array,
    to_share: int,
    summing: bool,
    of_scores: Array,
    of_constants: Array,
) -> None:
    """Fill `shares` [example, slot] for the slots of the scores and the constants."""
    lanes = lanes_of(work)
    examples, columns = of_scores.shape
    for at in range(len(constants)):
        store(work, len(slots) + at, constants[at])
    for first in range(0, examples, lanes):
        suspect = read_tile(sources, scales, biases, slots, work, first, own, objective)
        for step in steps:
            if step[WIDTH] == 2:
                _forward(work, step, terms, starts, indexes, 2, summing)
            elif step[WIDTH] == 3:
                _forward(work, step, terms, starts, indexes, 3, summing)
            else:
                _forward(work, step, terms, starts, indexes, step[WIDTH], summing)
        for slot in range(to_share, 2 * to_share):
            store(work, slot, 0 if summing else -np.inf)
        for root in roots:
            store(work, steps[root, BASE] + to_share, 1 if summing else 0)
        for at in range(len(steps) - 1, -1, -1):
            if steps[at, WIDTH] == 2:
                _backward(work, to_share, steps[at], terms, starts, indexes, 2, summing)
            elif steps[at, WIDTH] == 3:
                _backward(work, to_share, steps[at], terms, starts, indexes, 3, summing)
            else:
                _backward(work, to_share, steps[at], terms, starts, indexes, steps[at, WIDTH], summing)
        _normalise(work, sources, to_share, own.shape[1] * summing)
        for lane in range(min(lanes, examples - first)):
            row = of_scores[first + lane]
            for column in range(columns):
                row[column] = element(work, (to_share + column) * lanes + lane)
            for at in range(len(constants)):
                of_constants[first + lane, at] = element(work, (to_share + columns + at) * lanes + lane)
        report_tile(work, suspect, steps, roots, least_change, first, objective, flags)
