"""The kernels that weigh all answers. Each runs the plan forwards, and then backwards for marginals or for a draw.

Summing, a slot's marginal is the probability that an answer uses it. Otherwise it is the best answer that uses it, less
the best of all. Marginals lie `to_marginal` slots after their values.
"""

import math

import numpy as np

from ...base.arrays import Array, Floats, Ints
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
from .plan import BASE, BLOCKS, INDEXES_AT, ITSELF, SIZE, SLOTS, STARTS_AT, TERMS_AT, WIDTH
from .tiles import aligned, by_length, length_of, read_tile, report_tile, row_sum, sleeps, start_tiles

_LEAST_MARGINAL = 2e-35  # just above the least that `exp` gives, so that what is forbidden gets exactly 0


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
    work: Array, to_marginal: int, step: Array, terms: Array, starts: Array, indexes: Array, width: int, summing: bool
) -> None:
    starts_at, first, base = step[STARTS_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(step[SLOTS]):
        start, end = end, element(starts, starts_at + slot + 1)
        value, whole = load(work, base + slot), load(work, base + slot + to_marginal)
        for at in range(step[INDEXES_AT] + start * width, step[INDEXES_AT] + end * width, width):
            marginal = whole
            if end - start > 1:
                # The gap is NaN in a slot that nothing can reach. `exp` and `maximum` both take that for -inf.
                gap = subtract(row_sum(work, indexes, at, terms, first, width), value)
                marginal = multiply(exp(gap), whole) if summing else add(gap, whole)
                if summing:
                    marginal = where_greater(marginal, _LEAST_MARGINAL, marginal, 0)
            for term in range(width):
                into = element(terms, 2 * (first + term)) + element(indexes, at + term) + to_marginal
                store(work, into, add(marginal, load(work, into)) if summing else maximum(marginal, load(work, into)))


@part
def _normalise(work: Array, sources: Array, base: int, decisions: int) -> None:
    """Make each decision's marginals sum to 1, which rounding along a long chain would otherwise drift from."""
    for source in sources:
        for _ in range(min(source[BLOCKS], decisions)):
            total = repeat(work, 0)
            for slot in range(base, base + source[SIZE]):
                total = add(total, load(work, slot))
            inverse = divide(repeat(work, 1), maximum(total, _LEAST_MARGINAL))  # padding has none
            for slot in range(base, base + source[SIZE]):
                store(work, slot, multiply(load(work, slot), inverse))
            base, decisions = base + source[SIZE], decisions - 1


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
    positions: Array,
    wakes: Array,
    idle: Array,
    plan_slots: int,
    memory: Array,
    least_change: float,
    lengths: Array,
    pins: Array,
    argmax: Array,
    objective: Array,
    flags: Array,
    summing: bool,
    of_scores: Array,
    of_constants: Array,
) -> int:
    """Fill in the marginals [example, slot] of the scores and of the constants. Return all the flags that are set.

    If `of_scores` has no room for them, only the totals are worked out.
    """
    lanes, raised, to_marginal = lanes_of(idle), 0, plan_slots
    work, order = aligned(memory, 2 * plan_slots + 2), by_length(lengths, len(of_scores))
    offsets = np.empty(lanes, np.int64)
    columns = start_tiles(work, sources, constants)
    for first in range(0, len(order), lanes):
        rows = order[first : first + lanes]
        longest = length_of(lengths, rows[-1])
        suspect, gain = read_tile(
            sources, scales, biases, slots, positions, lengths, pins, work, rows, offsets, argmax, objective
        )
        for at, step in enumerate(steps):
            if sleeps(work, steps, at, wakes, idle, longest):
                continue
            if step[WIDTH] == 2:
                _forward(work, step, terms, starts, indexes, 2, summing)
            elif step[WIDTH] == 3:
                _forward(work, step, terms, starts, indexes, 3, summing)
            else:
                _forward(work, step, terms, starts, indexes, step[WIDTH], summing)
        raised |= report_tile(work, suspect, gain, steps, roots, least_change, rows, objective, flags)
        if of_scores.shape[1] < columns:
            continue
        for slot in range(to_marginal, 2 * to_marginal):
            store(work, slot, 0 if summing else -np.inf)
        for root in roots:
            store(work, steps[root, BASE] + to_marginal, 1 if summing else 0)
        for at in range(len(steps) - 1, -1, -1):
            if len(wakes) and wakes[at, ITSELF] >= longest:
                continue
            if steps[at, WIDTH] == 2:
                _backward(work, to_marginal, steps[at], terms, starts, indexes, 2, summing)
            elif steps[at, WIDTH] == 3:
                _backward(work, to_marginal, steps[at], terms, starts, indexes, 3, summing)
            else:
                _backward(work, to_marginal, steps[at], terms, starts, indexes, steps[at, WIDTH], summing)
        _normalise(work, sources, to_marginal, argmax.shape[1] * summing)
        for lane, example in enumerate(rows):
            row = of_scores[example]
            for column in range(columns):
                row[column] = element(work, (to_marginal + column) * lanes + lane)
            for at in range(len(constants)):
                of_constants[example, at] = element(work, (to_marginal + columns + at) * lanes + lane)
    return raised


@part
def _row_weight(step: Ints, row: int, terms: Ints, indexes: Ints, slots: Floats) -> float:
    weight = 0.0
    for term in range(step[WIDTH]):
        weight += slots[terms[step[TERMS_AT] + term, 0] + indexes[step[INDEXES_AT] + row * step[WIDTH] + term]]
    return weight


@kernel
def draw_from_plan(
    steps: Ints, terms: Ints, starts: Ints, indexes: Ints, slots: Floats, uniforms: Floats, codes: Ints
) -> None:
    """`slots` start with one example's scores and the constants. `uniforms` are [draw, step]."""
    for step in steps:
        for slot in range(step[SLOTS]):
            rows = range(starts[step[STARTS_AT] + slot], starts[step[STARTS_AT] + slot + 1])
            top, total = -np.inf, 0.0
            for row in rows:
                top = max(top, _row_weight(step, row, terms, indexes, slots))
            for row in rows:
                total += math.exp(_row_weight(step, row, terms, indexes, slots) - top)
            slots[step[BASE] + slot] = top + math.log(total) if top > -np.inf else top

    variables = codes.shape[1]
    wanted = np.zeros(len(steps), np.int64)  # the slot of each step that its reader chose; a root has only one
    for draw in range(len(codes)):
        for number in range(len(steps) - 1, -1, -1):
            step, slot = steps[number], wanted[number]
            left, chosen = uniforms[draw, number], 0
            for row in range(starts[step[STARTS_AT] + slot], starts[step[STARTS_AT] + slot + 1]):
                chance = math.exp(_row_weight(step, row, terms, indexes, slots) - slots[step[BASE] + slot])
                chosen = row if chance > 0 else chosen
                left -= chance
                if left < 0:
                    break
            for term in range(step[WIDTH]):
                block = terms[step[TERMS_AT] + term, 1]
                index = indexes[step[INDEXES_AT] + chosen * step[WIDTH] + term]
                if block >= variables:
                    wanted[block - variables] = index
                elif block >= 0:
                    codes[draw, block] = index
