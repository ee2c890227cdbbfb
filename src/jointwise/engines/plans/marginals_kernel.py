"""The kernels that weigh all answers. Each runs the plan forwards, and then backwards for marginals or for a draw.

Summing, a slot's marginal is the probability that an answer uses it. Otherwise it is the best answer that uses it, less
the best of all. Marginals lie `to_marginal` slots after their values.
"""

import math
from typing import Any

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
from .plan import BASE, BLOCKS, INDEXES_AT, SIZE, SLOTS, STARTS_AT, TERMS_AT, WIDTH, Tables
from .tiles import (
    aligned,
    block_is_read,
    by_length,
    is_awake,
    length_of,
    read_tile,
    report_tile,
    row_sum,
    sleeps,
    start_tiles,
    step_is_read,
    unpacked,
)

# What a probability of 1 is in the backward pass. With 1 itself, the product of two small ones would be a subnormal
# float, which takes a processor many times as long.
_CERTAIN = 2.0**100
_LEAST_MARGINAL = 2e-35 * _CERTAIN  # just above the least that `exp` gives, so that what is forbidden gets exactly 0


@part
def _forward(work: Array, tables: Tables, step: Array, width: int, summing: bool, kept: int) -> None:
    """Unless `kept` is 0, each row's weight goes in the slots from there on, with their total after each slot's."""
    terms, starts, indexes = tables.terms, tables.starts, tables.indexes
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
                weight = exp(subtract(row_sum(work, indexes, at + row * width, terms, first, width), top))
                total = add(total, weight)
                if kept:
                    store(work, kept + slot + row, weight)
            if kept:
                store(work, kept + slot + end, total)
            top = add(top, log(total))
        store(work, base + slot, top)


@part
def _backward(work: Array, to_marginal: int, tables: Tables, step: Array, width: int, summing: bool, kept: int) -> None:
    """Share each slot's marginal among its rows, and pass those on to the slots that the rows read."""
    terms, starts, indexes = tables.terms, tables.starts, tables.indexes
    starts_at, indexes_at, first, base = step[STARTS_AT], step[INDEXES_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(step[SLOTS]):
        start, end = end, element(starts, starts_at + slot + 1)
        value, whole = load(work, base + slot), load(work, base + slot + to_marginal)
        has_several = end - start > 1
        if kept and has_several:
            whole = divide(whole, load(work, kept + slot + end))
        for row in range(start, end):
            at = indexes_at + row * width
            marginal = whole
            if kept and has_several:
                marginal = multiply(load(work, kept + slot + row), whole)
            elif has_several:
                # The gap is NaN in a slot that nothing can reach. `exp` and `maximum` both take that for -inf.
                gap = subtract(row_sum(work, indexes, at, terms, first, width), value)
                marginal = multiply(exp(gap), whole) if summing else add(gap, whole)
            if summing:
                marginal = where_greater(marginal, _LEAST_MARGINAL, marginal, 0)
            for term in range(width):
                into = element(terms, 2 * (first + term)) + element(indexes, at + term) + to_marginal
                store(work, into, add(marginal, load(work, into)) if summing else maximum(marginal, load(work, into)))


@part
def _weights_of(tables: Tables, step: Array) -> int:
    """How many slots it takes to keep a step's weights."""
    slots: int = step[SLOTS] + element(tables.starts, step[STARTS_AT] + step[SLOTS])
    return slots


@part
def _clear(work: Array, to_marginal: int, tables: Tables, sources: Array, longest: int, unused: float) -> None:
    """Give every slot that this tile reads the marginal of one that no answer uses."""
    base, block = to_marginal, 0
    for source in sources:
        for _ in range(source[BLOCKS]):
            if block_is_read(tables, block, longest):
                for slot in range(base, base + source[SIZE]):
                    store(work, slot, unused)
            base += source[SIZE]
            block += 1
    for slot in range(base, base + len(tables.constants)):
        store(work, slot, unused)
    for at, step in enumerate(tables.steps):
        if step_is_read(tables, at, longest):
            for slot in range(step[BASE], step[BASE] + step[SLOTS]):
                store(work, slot + to_marginal, unused)


@part
def _write(work: Array, first: int, count: int, scale: Any, rows: Array, marginals: Array, column: int) -> None:
    """Scale some slots, and copy them to the examples' rows from this column on."""
    lanes = lanes_of(work)
    for slot in range(first, first + count):
        store(work, slot, multiply(load(work, slot), scale))
    for lane, example in enumerate(rows):
        row = marginals[example, column:]
        for at in range(count):
            row[at] = element(work, (first + at) * lanes + lane)


@part
def _write_scores(
    work: Array,
    to_marginal: int,
    tables: Tables,
    sources: Array,
    longest: int,
    summing: bool,
    decisions: int,
    rows: Array,
    marginals: Array,
) -> None:
    """Each decision's probabilities are made to sum to 1, which rounding along a long chain would drift from."""
    column = block = 0
    for source in sources:
        size = source[SIZE]
        for _ in range(source[BLOCKS]):
            first = to_marginal + column
            if block_is_read(tables, block, longest):
                total = repeat(work, _CERTAIN if summing else 1)
                if summing and block < decisions:
                    total = repeat(work, 0)
                    for slot in range(first, first + size):
                        total = add(total, load(work, slot))
                    total = where_greater(total, 0, total, 1)  # padding has none
                _write(work, first, size, divide(repeat(work, 1), total), rows, marginals, column)
            else:
                for example in rows:
                    for at in range(column, column + size):
                        marginals[example, at] = 0 if summing else -np.inf
            column += size
            block += 1


@kernel
def marginal_tiles(
    directory: Array,
    plan_slots: int,
    memory: Array,
    least_change: float,
    lengths: Array,
    pins: Array,
    argmax: Array,
    objective: Array,
    flags: Array,
    summing: bool,
    weight_slots: int,
    of_scores: Array,
    of_constants: Array,
) -> int:
    """Fill in the marginals [example, slot] of the scores and of the constants. Return all the flags that are set.

    If `of_scores` has no room for them, only the totals are worked out. With `weight_slots`, the memory has that many
    more, in which the forward pass keeps each row's weight for the backward pass.
    """
    tables, sources = unpacked(directory, memory)
    steps = tables.steps
    raised, to_marginal = 0, plan_slots
    lanes = lanes_of(memory)
    work, order = aligned(memory, 2 * plan_slots + weight_slots + 2), by_length(lengths, len(of_scores))
    offsets = np.empty(lanes, np.int64)
    columns = start_tiles(work, sources, tables.constants)
    goes_back = of_scores.shape[1] >= columns
    keeps_weights = summing and goes_back and weight_slots > 0

    for first in range(0, len(order), lanes):
        rows = order[first : first + lanes]
        longest = length_of(lengths, rows[-1])
        suspect, gain = read_tile(tables, sources, lengths, pins, work, rows, offsets, argmax, objective)
        kept = 2 * plan_slots if keeps_weights else 0
        for at, step in enumerate(steps):
            if sleeps(work, tables, at, longest):
                continue
            # With the width a constant, the loop over terms unrolls.
            if step[WIDTH] == 2:
                _forward(work, tables, step, 2, summing, kept)
            elif step[WIDTH] == 3:
                _forward(work, tables, step, 3, summing, kept)
            else:
                _forward(work, tables, step, step[WIDTH], summing, kept)
            kept += _weights_of(tables, step) if keeps_weights else 0
        raised |= report_tile(work, suspect, gain, tables, least_change, rows, objective, flags)
        if not goes_back:
            continue

        _clear(work, to_marginal, tables, sources, longest, 0.0 if summing else -np.inf)
        for root in tables.roots:
            store(work, steps[root, BASE] + to_marginal, _CERTAIN if summing else 0)
        for at in range(len(steps) - 1, -1, -1):
            if not is_awake(tables, at, longest):
                continue
            step = steps[at]
            kept -= _weights_of(tables, step) if keeps_weights else 0
            if step[WIDTH] == 2:
                _backward(work, to_marginal, tables, step, 2, summing, kept)
            elif step[WIDTH] == 3:
                _backward(work, to_marginal, tables, step, 3, summing, kept)
            else:
                _backward(work, to_marginal, tables, step, step[WIDTH], summing, kept)

        _write_scores(work, to_marginal, tables, sources, longest, summing, argmax.shape[1], rows, of_scores)
        scale = repeat(work, 1 / _CERTAIN if summing else 1)
        _write(work, to_marginal + columns, len(tables.constants), scale, rows, of_constants, 0)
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
