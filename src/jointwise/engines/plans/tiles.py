"""What both kernels do with a tile of examples: load and weigh its scores, sum a row, and report."""

from typing import Any

import numpy as np

from ...base.arrays import Array
from ..jit import kernel, part
from ..scores import ADDITIVE, ENTROPY, ENTROPY_FLOOR, LOG, LOGITS, PROBABILITY_FLOOR, SUM_TOLERANCE
from .lanes import (
    add,
    array_at,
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
    pointer,
    prefetch,
    put,
    repeat,
    store,
    subtract,
    transpose,
    where_greater,
)
from .plan import (
    ADDRESS,
    BASE,
    BIASED,
    BLOCKS,
    EXCLUDED,
    GIVEN,
    IMPRECISE,
    ITSELF,
    LABELS,
    LENGTH,
    MODE,
    READER,
    REPEATS,
    SIZE,
    SLOT_BYTES,
    SLOTS,
    STRIDE,
    SUSPECT,
    UNSHIFTED,
    Tables,
)


@kernel
def enter(sources: Array, at: int, values: Array) -> bool:
    """Note where an array [example or 1, cell, label] is, if each example's numbers lie side by side."""
    examples, cells, labels = values.shape
    sources[at, ADDRESS], sources[at, GIVEN] = values.ctypes.data, cells
    sources[at, STRIDE] = values.strides[0] * (examples > 1)
    size: int = values.itemsize
    return (labels < 2 or values.strides[2] == size) and (cells < 2 or values.strides[1] == size * labels)


@kernel
def unpacked(directory: Array, memory: Array) -> tuple[Tables, Array]:
    """The tables and the sources. A call pays for each array that it hands to a kernel, so these come as one.

    The directory has a row for each table, with its address and its length, and then the rows of the sources.
    """
    addresses, lengths = directory[:, ADDRESS], directory[:, LENGTH]
    tables = Tables(
        array_at(pointer(addresses[0]), (lengths[0], BASE + 1), np.int64),
        array_at(pointer(addresses[1]), lengths[1], np.int64),
        array_at(pointer(addresses[2]), lengths[2], np.int32),
        array_at(pointer(addresses[3]), lengths[3], np.int32),
        array_at(pointer(addresses[4]), lengths[4], np.float64),
        array_at(pointer(addresses[5]), lengths[5], np.int64),
        array_at(pointer(addresses[6]), lengths[6], np.float64),
        array_at(pointer(addresses[7]), lengths[7], np.float64),
        array_at(pointer(addresses[8]), lengths[8], np.int32),
        array_at(pointer(addresses[9]), lengths[9], np.int64),
        array_at(pointer(addresses[10]), lengths[10], np.int64),
        array_at(pointer(addresses[11]), (lengths[11], READER + 1), np.int64),
        array_at(pointer(addresses[12]), lengths[12], memory.dtype),
    )
    return tables, directory[len(tables) :]


@kernel
def aligned(memory: Array, slots: int) -> Array:
    """This many slots, each a cache line."""
    lanes = lanes_of(memory)
    start = (SLOT_BYTES - np.int64(memory.ctypes.data) % SLOT_BYTES) // (SLOT_BYTES // lanes)
    return memory[start : start + slots * lanes]


@kernel
def by_length(lengths: Array, examples: int) -> Array:
    """The examples, shortest first, so that those of a tile end together."""
    order, longest = np.empty(examples, np.int64), 0
    if len(lengths) < 2:
        for example in range(examples):
            order[example] = example
        return order
    for length in lengths:
        longest = max(longest, length)
    before = np.zeros(longest + 2, np.int64)
    for example in range(examples):
        before[length_of(lengths, example) + 1] += 1
    for length in range(longest):
        before[length + 1] += before[length]
    for example in range(examples):
        order[before[length_of(lengths, example)]] = example
        before[length_of(lengths, example)] += 1
    return order


@part
def length_of(lengths: Array, example: int) -> int:
    """One length may stand for all."""
    length: int = element(lengths, min(example, len(lengths) - 1))
    return length


@part
def is_awake(tables: Tables, step: int, longest: int) -> bool:
    """Whether a step reads more than padding in a tile whose longest example is this long."""
    return not len(tables.step_wakes) or tables.step_wakes[step, ITSELF] < longest


@part
def step_is_read(tables: Tables, step: int, longest: int) -> bool:
    return not len(tables.step_wakes) or tables.step_wakes[step, READER] < longest


@part
def block_is_read(tables: Tables, block: int, longest: int) -> bool:
    """For a block of scores. Those of factors come after the variables', and always count as read."""
    return block >= len(tables.variable_wakes) or tables.variable_wakes[block] < longest


@part
def sleeps(work: Array, tables: Tables, at: int, longest: int) -> bool:
    """Whether a step reads nothing but padding in this tile. If so, it is done."""
    if is_awake(tables, at, longest):
        return False
    if step_is_read(tables, at, longest):
        step = tables.steps[at]
        for slot in range(step[BASE], step[BASE] + step[SLOTS]):
            store(work, slot, tables.idle[slot])
    return True


@part
def _load(work: Array, address: int, offsets: Array, ahead: int, slots: Array, first: int, columns: int) -> None:
    """Transpose a tile's rows, which lie at these offsets from the address, into slots."""
    lanes = lanes_of(work)
    size = SLOT_BYTES // lanes
    step = lanes // 4
    if columns < step:
        for column in range(columns):
            for lane in range(lanes):
                work[slots[first + column] * lanes + lane] = peek(work, address + offsets[lane] + column * size)
        return
    for start in range(0, columns, step):
        column = min(start, columns - step)
        # The next tile's odd cache lines are fetched here and its even ones while weighing, to keep memory busy.
        prefetch(ahead + (start + 1) * SLOT_BYTES)
        prefetch(ahead + (start + step - 1) * SLOT_BYTES)
        transpose(work, address + column * size, offsets, slots, first + column)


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
def _pin(work: Array, base: int, labels: int, size: int, pins: Any) -> None:
    """Leave each lane only the label that it is pinned to; or with a negative pin, all but the spare ones."""
    for label in range(size):
        score = load(work, base + label) if label < labels else repeat(work, 0)
        gap = subtract(pins, label)
        pinned = where_greater(multiply(gap, gap), 0, -np.inf, score)
        store(work, base + label, where_greater(pins, -1, pinned, score if label < labels else repeat(work, -np.inf)))


@part
def _scan(work: Array, base: int, size: int) -> tuple[Any, Any]:
    """The best score of a block that stays as it is, and 1 where it is suspect."""
    top = total = load(work, base)
    for slot in range(base + 1, base + size):
        top, total = maximum(load(work, slot), top), add(load(work, slot), total)
    return top, where_greater(repeat(work, np.inf), total, 0, 1)


@part
def read_tile(
    tables: Tables,
    sources: Array,
    lengths: Array,
    pins: Array,
    work: Array,
    rows: Array,
    offsets: Array,
    argmax: Array,
    objective: Array,
) -> tuple[Any, Any]:
    """Fill the slots for the examples `rows`, shortest first, and put what their scores are shifted by in `objective`.

    It notes each model's best label in `argmax`. It returns 1 in each lane whose input is suspect, and the most that
    unshifted scores can add. The last two slots of `work` are scratch.
    """
    positions, scales, biases = tables.positions, tables.scales, tables.biases
    lanes = lanes_of(work)
    scratch, variables = len(work) // lanes - 2, argmax.shape[1]
    shortest, longest = length_of(lengths, rows[0]), length_of(lengths, rows[-1])
    base = block = column = 0
    suspect = gain = repeat(work, 0)
    for row in rows:
        objective[row] = 0
    for number in range(len(sources)):
        source = sources[number]
        labels, size, live = source[LABELS], source[SIZE], source[GIVEN]
        while live and block < len(positions) and positions[block + live - 1] >= longest:
            live -= 1
        for lane in range(lanes):
            offsets[lane] = rows[min(lane, len(rows) - 1)] * source[STRIDE]
        ahead = source[ADDRESS] + (rows[0] + lanes) * source[STRIDE]
        _load(work, source[ADDRESS], offsets, ahead, tables.columns, column, live * labels)
        column += source[BLOCKS] * labels
        for cell in range(source[BLOCKS]):
            if source[MODE] == UNSHIFTED:
                top, flagged = _scan(work, base, size)
                suspect, gain = add(suspect, flagged), add(gain, multiply(top, source[REPEATS]))
            elif cell >= live:
                if block_is_read(tables, block, longest):
                    for slot in range(base, base + size):
                        store(work, slot, 0 if slot == base + size - 1 else -np.inf)
            else:
                position = positions[block] if block < len(positions) else -1
                pinning = position >= shortest or (len(pins) > 0 and block < variables)
                wanted = repeat(work, -1)
                if pinning:
                    for lane in range(lanes):
                        row = rows[min(lane, len(rows) - 1)]
                        pin = max(pins[row, block], -1) if len(pins) else -1
                        work[scratch * lanes + lane] = size - 1 if position >= length_of(lengths, row) else pin
                    wanted = load(work, scratch)
                # A biased block is weighed a second time, as additive scores, after its scale and bias.
                for turn in range(1 + source[BIASED]):
                    for slot in range(base, base + labels * turn):
                        store(work, slot, add(multiply(load(work, slot), scales[number]), biases[slot]))
                    best, top, flagged = _weigh(
                        work, base, labels, ADDITIVE if turn else source[MODE], scales[number], ahead
                    )
                    suspect = add(suspect, where_greater(wanted, labels - 1, 0, flagged))
                    store(work, scratch, best)
                    store(work, scratch + 1, where_greater(wanted, labels - 1, 0, top))
                    weight = scales[number] if turn < source[BIASED] else np.float64(source[REPEATS])
                    for lane in range(len(rows)):
                        row, label = element(rows, lane), int(element(work, scratch * lanes + lane))
                        put(work, (base + label) * lanes + lane, 0)
                        shift = element(work, (scratch + 1) * lanes + lane) * weight
                        put(objective, row, element(objective, row) + shift)
                        if block < variables and not turn:
                            put(argmax, row * variables + block, label)
                if pinning:
                    _pin(work, base, labels, size, wanted)
                else:
                    for slot in range(base + labels, base + size):
                        store(work, slot, -np.inf)
            ahead += labels * SLOT_BYTES
            base += size
            block += 1
    return suspect, gain


@part
def report_tile(
    work: Array,
    suspect: Any,
    gain: Any,
    tables: Tables,
    least_change: float,
    rows: Array,
    objective: Array,
    flags: Array,
) -> int:
    """Add the components' totals to `objective`, set `flags`, and return all that are set."""
    lanes = lanes_of(work)
    scratch, raised = len(work) // lanes - 2, 0
    store(work, scratch, suspect)
    store(work, scratch + 1, gain)
    for lane in range(len(rows)):
        example, change, most = rows[lane], 0.0, work[(scratch + 1) * lanes + lane]
        for root in tables.roots:
            change += work[tables.steps[root, BASE] * lanes + lane]
        # Ties are broken by taking the least float off labels, which is no part of the objective.
        objective[example] += 0.0 if abs(change) < len(work) * np.finfo(work.dtype).tiny else change
        flags[example] = SUSPECT if work[scratch * lanes + lane] else 0
        flags[example] |= IMPRECISE if min(change, -most) < least_change else 0
        flags[example] |= EXCLUDED if objective[example] == -np.inf else 0
        raised |= flags[example]
    return raised


@part
def start_tiles(work: Array, sources: Array, constants: Array) -> int:
    """Fill the slots that no tile changes, and return how many slots hold scores."""
    base = 0
    for source in sources:
        for slot in range(base, base + source[BLOCKS] * source[SIZE] * (source[MODE] == UNSHIFTED)):
            store(work, slot, 0)
        base += source[BLOCKS] * source[SIZE]
    for at in range(len(constants)):
        store(work, base + at, constants[at])
    return base
