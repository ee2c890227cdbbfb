"""The Numba kernel: for each tile of examples, load and weigh the scores, run the plan, and trace the answer back."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from ..arrays import Array
from .lanes import (
    SLOT_BYTES,
    add,
    divide,
    element,
    exp,
    lanes_of,
    load,
    log,
    maximum,
    minimum,
    multiply,
    peek,
    prefetch,
    repeat,
    store,
    subtract,
    transpose,
    where_greater,
)
from .plan import BASE, INDEXES_AT, SLOTS, STARTS_AT, TERMS_AT, WIDTH
from .sources import (
    ADDITIVE,
    ADDRESS,
    BLOCKS,
    ENTROPY,
    ENTROPY_FLOOR,
    EXCLUDED,
    IMPRECISE,
    LABELS,
    LOG,
    LOGITS,
    MODE,
    ODD,
    PROBABILITY_FLOOR,
    REPEATS,
    STRIDE,
    SUM_TOLERANCE,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_PREFETCHED = 255  # a mask: the lines that one step fetches ahead
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _kernel(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is nowhere to write the cache
        return cast(Function, numba.njit(**_OPTIONS)(function))


def _part(function: Function) -> Function:
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)(function))


@_part
def _load(work: Array, address: int, stride: int, last: int, slots: Array, first: int, columns: int) -> None:
    """Transpose a tile's rows into slots."""
    lanes = lanes_of(work)
    size = SLOT_BYTES // lanes
    step = lanes // 4
    if columns < step:
        for column in range(columns):
            for lane in range(lanes):
                work[slots[first + column] * lanes + lane] = peek(
                    work, address + min(lane, last) * stride + column * size
                )
        return
    ahead = address + lanes * stride
    for start in range(0, columns, step):
        column = min(start, columns - step)
        # The next tile's odd cache lines are fetched here and its even ones while weighing, to keep memory busy.
        prefetch(ahead + (start + 1) * SLOT_BYTES)
        prefetch(ahead + (start + step - 1) * SLOT_BYTES)
        transpose(work, address + column * size, stride, last, slots, first + column)


@_part
def _weigh(work: Array, base: int, labels: int, mode: int, scale: float, ahead: int) -> tuple[Any, Any, Any]:
    """Turn one block into scores less their best. Return the best label, its score, and 1 where the input is odd."""
    # Every label but the first best one scores a little less than it, so a consistent argmax always stands.
    just_below = -np.finfo(work.dtype).tiny
    top = low = total = load(work, base)
    best = label = repeat(work, 0)
    for slot in range(base + 1, base + labels):
        x = load(work, slot)
        prefetch(ahead + ((slot - base) & -2) * SLOT_BYTES)
        label = add(label, 1)
        best = where_greater(x, top, label, best)
        top, low, total = maximum(x, top), minimum(x, low), add(total, x)

    if mode in (ADDITIVE, LOGITS):
        odd = where_greater(repeat(work, np.inf), total, 0, 1)
        shift = where_greater(top, -np.inf, top, 0)
        if mode == LOGITS:
            total = repeat(work, 0)
            for slot in range(base, base + labels):
                total = add(total, exp(subtract(load(work, slot), shift)))
            top = where_greater(top, -np.inf, multiply(log(total), -1), top)
        for slot in range(base, base + labels):
            store(work, slot, minimum(subtract(load(work, slot), shift), just_below))
        return best, top, odd

    error = subtract(total, 1)
    odd = where_greater(repeat(work, SUM_TOLERANCE * 0.9), maximum(multiply(error, -1), error), 0, 1)
    odd = where_greater(repeat(work, 0), low, 1, odd)
    if mode == LOG:
        top = log(maximum(top, PROBABILITY_FLOOR))
        for slot in range(base, base + labels):
            score = log(maximum(load(work, slot), PROBABILITY_FLOOR))
            store(work, slot, minimum(subtract(score, top), just_below))
        return best, top, odd

    weight = repeat(work, scale)
    if mode == ENTROPY:
        entropy = repeat(work, 0)
        for slot in range(base, base + labels):
            x = maximum(load(work, slot), 1e-30)
            entropy = subtract(entropy, multiply(x, log(x)))
        weight = divide(weight, maximum(entropy, ENTROPY_FLOOR))
    for slot in range(base, base + labels):
        store(work, slot, minimum(multiply(subtract(load(work, slot), top), weight), just_below))
    return best, multiply(top, weight), odd


@_part
def _row_sum(work: Array, indexes: Array, at: int, terms: Array, first: int, width: int) -> Any:
    total = load(work, element(terms, 2 * first) + element(indexes, at))
    for term in range(1, width):
        total = add(total, load(work, element(terms, 2 * (first + term)) + element(indexes, at + term)))
    return total


@_part
def _maximise(
    work: Array, to_back: int, step: Array, terms: Array, starts: Array, indexes: Array, width: int, ahead: int
) -> None:
    """Fill a step's slots with their best sums and, `to_back` further on, with which of their rows gives that."""
    slots, starts_at, at, first, base = step[SLOTS], step[STARTS_AT], step[INDEXES_AT], step[TERMS_AT], step[BASE]
    end = 0
    for slot in range(slots):
        start, end = end, element(starts, starts_at + slot + 1)
        prefetch(ahead + (slot & _MOST_PREFETCHED) * SLOT_BYTES)
        top = _row_sum(work, indexes, at, terms, first, width)
        at += width
        if end - start > 1:
            best = row = repeat(work, 0)
            for _ in range(start + 1, end):
                row = add(row, 1)
                x = _row_sum(work, indexes, at, terms, first, width)
                best = where_greater(x, top, row, best)
                top = maximum(x, top)
                at += width
            store(work, base + slot + to_back, best)
        store(work, base + slot, top)


@_part
def _trace(
    work: Array,
    to_back: int,
    step: Array,
    terms: Array,
    starts: Array,
    indexes: Array,
    chosen: Array,
    own: int,
    rows: int,
) -> None:
    """From the slot that is chosen of a step's own block, choose the slot of each block that it reads."""
    lanes, width, back, first = lanes_of(work), step[WIDTH], step[BASE] + to_back, step[TERMS_AT]
    starts_at, indexes_at = step[STARTS_AT], step[INDEXES_AT]
    for lane in range(rows):
        slot = element(chosen, own * lanes + lane)
        row = element(starts, starts_at + slot)
        several = element(starts, starts_at + slot + 1) - row > 1
        row += int(element(work, (back + slot) * lanes + lane) if several else 0)
        at = indexes_at + row * width
        for term in range(width):
            chosen[element(terms, 2 * (first + term) + 1) * lanes + lane] = element(indexes, at + term)


@_kernel
def decode_tiles(
    sources: Array,
    scales: Array,
    slots: Array,
    steps: Array,
    terms: Array,
    starts: Array,
    indexes: Array,
    constants: Array,
    roots: Array,
    work: Array,
    to_back: int,
    least_change: float,
    codes: Array,
    own: Array,
    objective: Array,
    flags: Array,
) -> None:
    """Fill `codes` and `own` [example, decision], add to `objective`, and set `flags`.

    `slots` gives the slot of each input column. The last two slots of `work` are scratch.
    """
    lanes = lanes_of(work)
    examples, decisions = codes.shape
    scratch = len(work) // lanes - 2
    chosen = np.zeros((decisions + len(steps) + 1) * lanes, np.int32)  # the last lanes take the blocks numbered -1
    widest = sources[0]
    for source in sources:
        if source[STRIDE] > widest[STRIDE]:
            widest = source
    for at in range(len(constants)):
        store(work, len(slots) + at, constants[at])

    for first in range(0, examples, lanes):
        rows = min(lanes, examples - first)
        base = block = 0
        odd = repeat(work, 0)
        for number in range(len(sources)):
            source = sources[number]
            labels, address = source[LABELS], source[ADDRESS] + first * source[STRIDE]
            _load(work, address, source[STRIDE], rows - 1, slots, base, source[BLOCKS] * labels)
            ahead = address + lanes * source[STRIDE]
            for _ in range(source[BLOCKS]):
                best, top, flagged = _weigh(work, base, labels, source[MODE], scales[number], ahead)
                ahead += labels * SLOT_BYTES
                odd = add(odd, flagged)
                store(work, scratch, best)
                store(work, scratch + 1, top)
                for lane in range(rows):
                    label = int(element(work, scratch * lanes + lane))
                    work[(base + label) * lanes + lane] = 0
                    objective[first + lane] += element(work, (scratch + 1) * lanes + lane) * np.float64(source[REPEATS])
                    if block < decisions:
                        own[first + lane, block] = label
                base += labels
                block += 1

        # Memory would stand idle while the plan runs, so it fetches the widest source's rows for a later tile.
        ahead = later = widest[ADDRESS] + (first + 2 * lanes) * widest[STRIDE]
        for at in range(len(steps)):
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
            _trace(work, to_back, steps[at], terms, starts, indexes, chosen, decisions + at, rows)

        store(work, scratch, odd)
        for lane in range(rows):
            for decision in range(decisions):
                codes[first + lane, decision] = element(chosen, decision * lanes + lane)
            example, change = first + lane, 0.0
            for root in roots:
                change += work[steps[root, BASE] * lanes + lane]
            objective[example] += change
            flags[example] = (ODD if work[scratch * lanes + lane] else 0) | (IMPRECISE if change < least_change else 0)
            flags[example] |= EXCLUDED if objective[example] == -np.inf else 0
