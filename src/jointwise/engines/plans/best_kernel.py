"""The kernel that finds the best answer: it runs the plan with max, and traces the answer back."""

import numpy as np

from ...base.arrays import Array
from ..jit import kernel, part
from .lanes import add, element, lanes_of, maximum, prefetch, put, repeat, store, where_greater
from .plan import (
    ADDRESS,
    BASE,
    BLOCKS,
    INDEXES_AT,
    LABELS,
    SIZE,
    SLOT_BYTES,
    SLOTS,
    STARTS_AT,
    STRIDE,
    TERMS_AT,
    WIDTH,
    Tables,
)
from .tiles import (
    aligned,
    by_length,
    is_awake,
    length_of,
    read_tile,
    report_tile,
    row_sum,
    sleeps,
    start_tiles,
    unpacked,
)

_MOST_PREFETCHED = 255  # a mask: the lines that one step fetches ahead


@part
def _maximise(
    work: Array, to_back: int, step: Array, terms: Array, starts: Array, indexes: Array, width: int, ahead: int
) -> None:
    """Fill a step's slots with their best sums and, `to_back` further on, with which of their rows gives that."""
    slots, starts_at, at, first, base = step[SLOTS], step[STARTS_AT], step[INDEXES_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(slots):
        start, end = end, element(starts, starts_at + slot + 1)
        prefetch(ahead + (slot & _MOST_PREFETCHED) * SLOT_BYTES)
        top = row_sum(work, indexes, at, terms, first, width)
        at += width
        if end - start > 1:
            best = row = repeat(work, 0)
            for _ in range(start + 1, end):
                row = add(row, 1)
                x = row_sum(work, indexes, at, terms, first, width)
                best = where_greater(x, top, row, best)
                top = maximum(x, top)
                at += width
            store(work, base + slot + to_back, best)
        store(work, base + slot, top)


@part
def _trace(work: Array, to_back: int, tables: Tables, step: Array, chosen: Array, block: int, rows: int) -> None:
    """From the slot that is chosen of a step's own block, choose the slot of each block that it reads."""
    terms, starts, indexes = tables.terms, tables.starts, tables.indexes
    lanes, width, back, starts_at = lanes_of(work), step[WIDTH], step[BASE] + to_back, step[STARTS_AT]
    best_rows = len(chosen) - lanes  # the last lanes are scratch
    for lane in range(rows):
        slot = element(chosen, block * lanes + lane)
        row = element(starts, starts_at + slot)
        several = element(starts, starts_at + slot + 1) - row > 1
        row += int(element(work, (back + slot) * lanes + lane) if several else 0)
        put(chosen, best_rows + lane, row)
    for term in range(width):
        read = element(terms, 2 * (step[TERMS_AT] + term) + 1)
        if read < 0:  # a factor or a constant, which is no part of the answer
            continue
        first = step[INDEXES_AT] + term
        for lane in range(rows):
            put(chosen, read * lanes + lane, element(indexes, first + element(chosen, best_rows + lane) * width))


@part
def _lead(work: Array, step: Array, terms: Array, starts: Array, indexes: Array, slot: int, lane: int) -> float:
    """How far a slot's best row is ahead of its second, in one lane."""
    lanes, width, first, base = lanes_of(work), step[WIDTH], step[TERMS_AT], step[INDEXES_AT]
    top = second = -np.inf
    for row in range(element(starts, step[STARTS_AT] + slot), element(starts, step[STARTS_AT] + slot + 1)):
        x = 0.0
        for term in range(width):
            read = element(terms, 2 * (first + term)) + element(indexes, base + row * width + term)
            x += element(work, read * lanes + lane)
        top, second = max(top, x), max(second, min(top, x))
    return top - second


@part
def _write_codes(
    sources: Array, positions: Array, chosen: Array, lanes: int, rows: Array, lengths: Array, codes: Array
) -> None:
    """A spare label counts back from the last, which is -1."""
    variables = codes.shape[1]
    for lane, row in enumerate(rows):
        length, first = length_of(lengths, row), 0
        for source in sources:
            labels, size, last = source[LABELS], source[SIZE], min(first + source[BLOCKS], variables)
            for variable in range(first, last):
                code = element(chosen, variable * lanes + lane)
                if size > labels:
                    code = -1 if element(positions, variable) >= length else code - size * (code >= labels)
                put(codes, row * variables + variable, code)
            first = last


@kernel
def best_tiles(
    directory: Array,
    plan_slots: int,
    memory: Array,
    least_change: float,
    lengths: Array,
    pins: Array,
    argmax: Array,
    objective: Array,
    flags: Array,
    codes: Array,
    margins: Array,
) -> int:
    """Return all the flags that are set. Unless `margins` is empty, lower each to the best answer's lead over the next.

    That is the least lead of the slots that it uses, since the second best answer leaves it in just one of them.
    """
    tables, sources = unpacked(directory, memory)
    steps, terms, starts, indexes = tables.steps, tables.terms, tables.starts, tables.indexes
    lanes, raised = lanes_of(memory), 0
    examples, decisions = codes.shape
    to_back = plan_slots - (steps[0, BASE] if len(steps) else plan_slots)
    work, order = aligned(memory, plan_slots + to_back + 2), by_length(lengths, examples)
    offsets = np.empty(lanes, np.int64)
    chosen = np.empty((decisions + len(steps) + 1) * lanes, np.int32)
    for root in tables.roots:
        chosen[(decisions + root) * lanes : (decisions + root + 1) * lanes] = 0
    widest = sources[0]
    for source in sources:
        if source[STRIDE] > widest[STRIDE]:
            widest = source
    start_tiles(work, sources, tables.constants)

    for first in range(0, examples, lanes):
        rows = order[first : first + lanes]
        longest = length_of(lengths, rows[-1])
        suspect, gain = read_tile(tables, sources, lengths, pins, work, rows, offsets, argmax, objective)

        # Memory would stand idle while the plan runs, so it fetches the widest source's rows for a later tile.
        ahead = later = widest[ADDRESS] + (first + 2 * lanes) * widest[STRIDE]
        for at in range(len(steps)):
            if sleeps(work, tables, at, longest):
                continue
            step, width = steps[at], steps[at, WIDTH]
            # With the width a constant, the loop over terms unrolls.
            if width == 1:
                _maximise(work, to_back, step, terms, starts, indexes, 1, ahead)
            elif width == 2:
                _maximise(work, to_back, step, terms, starts, indexes, 2, ahead)
            elif width == 3:
                _maximise(work, to_back, step, terms, starts, indexes, 3, ahead)
            else:
                _maximise(work, to_back, step, terms, starts, indexes, width, ahead)
            ahead = min(ahead + step[SLOTS] * SLOT_BYTES, later + lanes * widest[STRIDE])

        for at in range(len(steps) - 1, -1, -1):
            if is_awake(tables, at, longest):
                _trace(work, to_back, tables, steps[at], chosen, decisions + at, len(rows))

        _write_codes(sources, tables.positions, chosen, lanes, rows, lengths, codes)
        for at in range(len(steps) if len(margins) else 0):
            if is_awake(tables, at, longest):
                for lane, row in enumerate(rows):
                    slot = element(chosen, (decisions + at) * lanes + lane)
                    margins[row] = min(margins[row], _lead(work, steps[at], terms, starts, indexes, slot, lane))
        raised |= report_tile(work, suspect, gain, tables, least_change, rows, objective, flags)
    return raised
