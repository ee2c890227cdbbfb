"""What both kernels do with a tile of examples: load and weigh its scores, sum a row, and report."""

from typing import Any

import numpy as np

from ...base.arrays import Array
from ..jit import part
from ..scores import ADDITIVE, ENTROPY, ENTROPY_FLOOR, LOG, LOGITS, PROBABILITY_FLOOR, SUM_TOLERANCE
from .lanes import (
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
from .plan import BASE
from .sources import (
    ADDRESS,
    BIASED,
    BLOCKS,
    EXCLUDED,
    IMPRECISE,
    LABELS,
    MODE,
    REPEATS,
    SLOT_BYTES,
    STRIDE,
    SUSPECT,
)


@part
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


@part
def _weigh(work: Array, base: int, labels: int, mode: int, scale: float, ahead: int) -> tuple[Any, Any, Any]:
    """Turn one block into scores less their best. Return the best label, its score, and 1 where it is suspect."""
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
        suspect = where_greater(repeat(work, np.inf), total, 0, 1)
        shift = where_greater(top, -np.inf, top, 0)
        if mode == LOGITS:
            total = repeat(work, 0)
            for slot in range(base, base + labels):
                total = add(total, exp(subtract(load(work, slot), shift)))
            top = where_greater(top, -np.inf, multiply(log(total), -1), top)
        for slot in range(base, base + labels):
            store(work, slot, minimum(subtract(load(work, slot), shift), just_below))
        return best, top, suspect

    error = subtract(total, 1)
    suspect = where_greater(repeat(work, SUM_TOLERANCE * 0.9), maximum(multiply(error, -1), error), 0, 1)
    suspect = where_greater(repeat(work, 0), low, 1, suspect)
    if mode == LOG:
        top = log(maximum(top, PROBABILITY_FLOOR))
        for slot in range(base, base + labels):
            score = log(maximum(load(work, slot), PROBABILITY_FLOOR))
            store(work, slot, minimum(subtract(score, top), just_below))
        return best, top, suspect

    weight = repeat(work, scale)
    if mode == ENTROPY:
        entropy = repeat(work, 0)
        for slot in range(base, base + labels):
            x = maximum(load(work, slot), 1e-30)
            entropy = subtract(entropy, multiply(x, log(x)))
        weight = divide(weight, maximum(entropy, ENTROPY_FLOOR))
    for slot in range(base, base + labels):
        store(work, slot, minimum(multiply(subtract(load(work, slot), top), weight), just_below))
    return best, multiply(top, weight), suspect


@part
def row_sum(work: Array, indexes: Array, at: int, terms: Array, first: int, width: int) -> Any:
    total = load(work, element(terms, 2 * first) + element(indexes, at))
    for term in range(1, width):
        total = add(total, load(work, element(terms, 2 * (first + term)) + element(indexes, at + term)))
    return total


@part
def read_tile(
    sources: Array, scales: Array, biases: Array, slots: Array, work: Array, first: int, argmax: Array, objective: Array
) -> Any:
    """Fill the slots of the tile that starts at example `first`, and return 1 in each lane whose input is suspect.

    `slots` gives the slot of each input column. It notes each model's best label in `argmax`, and adds what it shifts
    the scores by to `objective`. The last two slots of `work` are scratch.
    """
    lanes = lanes_of(work)
    rows, scratch = min(lanes, len(argmax) - first), len(work) // lanes - 2
    base = block = 0
    suspect = repeat(work, 0)
    for number in range(len(sources)):
        source = sources[number]
        labels, address = source[LABELS], source[ADDRESS] + first * source[STRIDE]
        _load(work, address, source[STRIDE], rows - 1, slots, base, source[BLOCKS] * labels)
        ahead = address + lanes * source[STRIDE]
        for _ in range(source[BLOCKS]):
            # A biased block is weighed a second time, as additive scores, after its scale and bias.
            for turn in range(1 + source[BIASED]):
                for slot in range(base, base + labels * turn):
                    store(work, slot, add(multiply(load(work, slot), scales[number]), biases[slot]))
                best, top, flagged = _weigh(
                    work, base, labels, ADDITIVE if turn else source[MODE], scales[number], ahead
                )
                suspect = add(suspect, flagged)
                store(work, scratch, best)
                store(work, scratch + 1, top)
                weight = scales[number] if turn < source[BIASED] else np.float64(source[REPEATS])
                for lane in range(rows):
                    label = int(element(work, scratch * lanes + lane))
                    work[(base + label) * lanes + lane] = 0
                    objective[first + lane] += element(work, (scratch + 1) * lanes + lane) * weight
                    if block < argmax.shape[1] and not turn:
                        argmax[first + lane, block] = label
            ahead += labels * SLOT_BYTES
            base += labels
            block += 1
    return suspect


@part
def report_tile(
    work: Array,
    suspect: Any,
    steps: Array,
    roots: Array,
    least_change: float,
    first: int,
    objective: Array,
    flags: Array,
) -> None:
    """Add the components' totals to `objective`, and set `flags`."""
    lanes = lanes_of(work)
    scratch = len(work) // lanes - 1
    store(work, scratch, suspect)
    for lane in range(min(lanes, len(flags) - first)):
        example, change = first + lane, 0.0
        for root in roots:
            change += work[steps[root, BASE] * lanes + lane]
        objective[example] += change
        flags[example] = (SUSPECT if work[scratch * lanes + lane] else 0) | (IMPRECISE if change < least_change else 0)
        flags[example] |= EXCLUDED if objective[example] == -np.inf else 0
