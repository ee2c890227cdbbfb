"""The Triton kernel that reads a batch's scores, runs a plan forwards and backwards, and writes totals and slopes.

A program takes a few examples at a time, one to a lane, in memory of its own. All its work is sums or maxima over
segments: the labels of a block, the rows of a slot, or the readers of a slot. So every tensor here has the axes
[segment, member, lane], and the launch chooses their sizes: many lanes for a wide batch, or else many segments.

Threads of one program hand numbers to each other through that memory, so a barrier follows each stage.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from ....engines.plans import plan as plans
from ..gold import ON_THE_FLOOR
from . import arguments
from .arguments import Mode, Trouble

# A kernel can only read the globals that are marked as constants.
SLOTS = tl.constexpr(plans.SLOTS)
STARTS_AT = tl.constexpr(plans.STARTS_AT)
INDEXES_AT = tl.constexpr(plans.INDEXES_AT)
WIDTH = tl.constexpr(plans.WIDTH)
TERMS_AT = tl.constexpr(plans.TERMS_AT)
BASE = tl.constexpr(plans.BASE)
WEIGHTS_AT = tl.constexpr(arguments.WEIGHTS_AT)
IS_ROOT = tl.constexpr(arguments.IS_ROOT)
STEP_COLUMNS = tl.constexpr(arguments.STEP_COLUMNS)
TERM_BASE = tl.constexpr(arguments.TERM_BASE)
TARGETS = tl.constexpr(arguments.TARGETS)
TARGETS_AT = tl.constexpr(arguments.TARGETS_AT)
TERM_COLUMNS = tl.constexpr(arguments.TERM_COLUMNS)
BEST = tl.constexpr(Mode.BEST.value)
CHANGE = tl.constexpr(Mode.CHANGE.value)
ENTROPY = tl.constexpr(Mode.ENTROPY.value)
SUSPECT = tl.constexpr(Trouble.SUSPECT.value)
IMPRECISE = tl.constexpr(Trouble.IMPRECISE.value)
EXCLUDED = tl.constexpr(Trouble.EXCLUDED.value)
FLOORED = tl.constexpr(Trouble.FLOORED.value)
INFINITY = tl.constexpr(math.inf)
NO_MEMBER = tl.constexpr(2**31 - 1)
FLOOR = tl.constexpr(ON_THE_FLOOR)
TINY = tl.constexpr(2.0**-126)  # the least normal float32


class Tile(NamedTuple):
    """A tile numbers the three axes."""

    segments: tl.tensor  # [segment, 1, 1]
    members: tl.tensor  # [1, member, 1]
    lanes: tl.tensor  # [1, 1, lane]


class Memory(NamedTuple):
    """A program's memory is several arrays [slot or row, lane]. The last three serve only CHANGE and ENTROPY."""

    slots: tl.tensor  # their values; Triton keeps the name `values` for itself
    flows: tl.tensor  # by slot: the probability that an answer uses it
    weights: tl.tensor  # by row: its share of its slot
    moves: tl.tensor  # by slot: the slope of its value in the direction, or the entropy of the choices under it
    changes: tl.tensor  # by slot: the slope of its flow
    row_moves: tl.tensor  # by row


@triton.jit
def _at(array, index, tile):
    """Each lane's address of a slot or a row."""
    return array + index * tile.lanes.shape[2] + tile.lanes


@triton.jit
def _full(tile, value, dtype):
    """One number for each segment and lane."""
    return tl.full((tile.segments.shape[0], 1, tile.lanes.shape[2]), value, dtype)


@triton.jit
def _extents(starts, segments, exists):
    """Where each segment starts, how many members it has, and the most that any has."""
    start = tl.load(starts + segments, exists, 0)
    size = tl.load(starts + segments + 1, exists, 0) - start
    return start, size, tl.max(size)


@triton.jit
def _finite(values):
    """A shift by -inf would give NaN."""
    return tl.where(values > -INFINITY, values, 0.0)


@triton.jit
def _first_best(top, best, values, members):
    """Update each segment's greatest value, and the first member that has it, with some later members."""
    highest = tl.max(values, 1, keep_dims=True)
    first = tl.min(tl.where(values == highest, members, NO_MEMBER), 1, keep_dims=True)
    return tl.maximum(top, highest), tl.where(highest > top, first, best)


@triton.jit
def _labels_of(codes, blocks, example, block):
    """Each block's entry in an array [example, variable], or -1 for a factor."""
    variables = tl.load(blocks.variable_count)
    return tl.load(codes + example * variables + block, block < variables, -1)


@triton.jit
def _columns(examples, example, place, exists):
    return tl.load(examples.columns + example * tl.load(examples.columns_stride) + place, exists, -1)


@triton.jit
def _scores(sources, row, column, dtype):
    """Read the table, whose columns lie in the caller's own tensors."""
    scores = tl.zeros(column.shape, dtype)
    for number in tl.static_range(len(sources.tensors)):
        paired = tl.load(sources.paired[number])
        offset = column - tl.load(sources.firsts[number])
        inside = (offset >= 0) & (column < tl.load(sources.ends[number])) & ((offset & paired) == paired)
        address = sources.tensors[number] + row * tl.load(sources.strides[number]) + (offset >> paired)
        scores = tl.where(inside, tl.load(address, inside).to(dtype), scores)
    return scores


@triton.jit
def _label_scores(sources, blocks, examples, pins, gold, example, row, block, start, size, label, dtype):
    """The scores of some labels of some blocks, with -inf for those that may not be taken; and their columns."""
    allowed = label < tl.load(blocks.own_sizes + block, size > 0, 0)
    if pins is not None:
        pin = _labels_of(pins, blocks, example, block)
        allowed = tl.where(pin >= 0, (label == pin) & (label < size), allowed)
    column = _columns(examples, example, start + label, allowed)
    scores = _scores(sources, row, column, dtype)
    if gold is not None:
        wanted = _labels_of(gold, blocks, example, block)
        scores += ((wanted >= 0) & (label != wanted)).to(dtype)
    return tl.where(allowed, scores, -INFINITY), column


@triton.jit
def _read(sources, blocks, examples, pins, gold, direction, width, memory, tile, example, row, MODE: tl.constexpr):
    """Fill the slots of the scores, with each block less its best. Return what that took off, and any trouble."""
    dtype = memory.slots.dtype.element_ty
    shifts = _full(tile, 0, tl.float64)
    suspect = _full(tile, 0, tl.int32)
    floored = _full(tile, 0, tl.int32)
    block_count = tl.load(blocks.block_count)
    for first in range(0, block_count, tile.segments.shape[0]):
        block = first + tile.segments
        exists = block < block_count
        start, size, longest = _extents(blocks.starts, block, exists)
        top = _full(tile, -INFINITY, dtype)
        best = _full(tile, 0, tl.int32)
        for member in range(0, longest, tile.members.shape[1]):
            label = member + tile.members
            scores, _ = _label_scores(
                sources, blocks, examples, pins, gold, example, row, block, start, size, label, dtype
            )
            suspect |= tl.max(tl.where(scores < INFINITY, 0, SUSPECT), 1, keep_dims=True)
            top, best = _first_best(top, best, scores, label)
        if pins is not None:
            is_pinned = _labels_of(pins, blocks, example, block) >= 0
            floored |= tl.where(is_pinned & (top < FLOOR), FLOORED, 0)

        repeats = tl.load(blocks.repeats + block, exists, 0)
        shift = tl.where(repeats > 0, _finite(top), 0.0)
        shifts += shift.to(tl.float64) * repeats.to(tl.float64)
        for member in range(0, longest, tile.members.shape[1]):
            label = member + tile.members
            scores, column = _label_scores(
                sources, blocks, examples, pins, gold, example, row, block, start, size, label, dtype
            )
            scores -= shift
            if MODE == BEST:
                # As on the CPU, all but the first best label score a little less, so a consistent argmax stands.
                scores = tl.where((repeats > 0) & (label != best), tl.minimum(scores, -TINY), scores)
            moves = tl.zeros(scores.shape, dtype)
            if MODE == CHANGE:
                moves = tl.load(direction + row * width + column, column >= 0, 0.0).to(dtype)
            _start_slots(memory, tile, start + label, label < size, scores, 0.0, moves, MODE)
    trouble = tl.max(suspect, 0, keep_dims=True) | tl.max(floored, 0, keep_dims=True)
    return tl.sum(shifts, 0, keep_dims=True), trouble


@triton.jit
def _start_slots(memory, tile, slot, exists, values, flows, moves, MODE: tl.constexpr):
    """Give slots their values, and make them ready for the backward pass."""
    tl.store(_at(memory.slots, slot, tile), values, exists)
    tl.store(_at(memory.flows, slot, tile), flows, exists)
    if MODE >= CHANGE:
        tl.store(_at(memory.moves, slot, tile), moves, exists)
        tl.store(_at(memory.changes, slot, tile), 0.0, exists)


@triton.jit
def _row_sums(plan, step, array, tile, row, exists):
    """For each row of a step, the sum of the slots that it reads."""
    width = tl.load(step + WIDTH)
    terms = plan.terms + tl.load(step + TERMS_AT) * TERM_COLUMNS
    indexes = plan.indexes + tl.load(step + INDEXES_AT) + row * width
    sums = tl.zeros((tile.segments.shape[0], tile.members.shape[1], tile.lanes.shape[2]), array.dtype.element_ty)
    for term in range(width):
        slot = tl.load(terms + term * TERM_COLUMNS + TERM_BASE) + tl.load(indexes + term, exists, 0)
        sums += tl.load(_at(array, slot, tile), exists, 0.0)
    return sums


@triton.jit
def _fill_slots(plan, step, memory, tile, start, size, longest, MODE: tl.constexpr, BACKWARDS: tl.constexpr):
    """Return the values and the moves of some slots of a step, and note the weight of each of their rows."""
    dtype = memory.slots.dtype.element_ty
    top = _full(tile, -INFINITY, dtype)
    best = _full(tile, 0, tl.int32)
    mass = _full(tile, 0, dtype)  # of the rows so far, with the top one as 1
    for member in range(0, longest, tile.members.shape[1]):
        rank = member + tile.members
        sums = tl.where(rank < size, _row_sums(plan, step, memory.slots, tile, start + rank, rank < size), -INFINITY)
        if MODE == BEST:
            top, best = _first_best(top, best, sums, rank)
        else:
            higher = tl.maximum(top, tl.max(sums, 1, keep_dims=True))
            mass *= tl.exp(top - _finite(higher))
            mass += tl.sum(tl.exp(sums - _finite(higher)), 1, keep_dims=True)
            top = higher
    mass = tl.maximum(mass, 1.0)  # a slot that nothing reaches has none, and its top is -inf already
    log_mass = tl.log(mass)

    moves = _full(tile, 0, dtype)
    if BACKWARDS or MODE == ENTROPY:
        weights_at = tl.load(step + WEIGHTS_AT)
        for member in range(0, longest, tile.members.shape[1]):
            rank = member + tile.members
            exists = rank < size
            if MODE == BEST:
                weights = (rank == best).to(dtype)
            else:
                sums = _row_sums(plan, step, memory.slots, tile, start + rank, exists)
                gaps = tl.where(exists, sums - _finite(top), -INFINITY)
                weights = tl.exp(gaps) / mass
                if MODE >= CHANGE:
                    row_moves = _row_sums(plan, step, memory.moves, tile, start + rank, exists)
                    if MODE == ENTROPY:
                        row_moves += tl.where(weights > 0, log_mass - gaps, 0.0)
                    tl.store(_at(memory.row_moves, weights_at + start + rank, tile), row_moves, exists)
                    moves += tl.sum(weights * row_moves, 1, keep_dims=True)
            tl.store(_at(memory.weights, weights_at + start + rank, tile), weights, exists)
    return top + log_mass, moves


@triton.jit
def _forward(plan, step, memory, tile, MODE: tl.constexpr, BACKWARDS: tl.constexpr):
    """Fill a step's slots. Return what was taken off them all, and their move if the step is a root.

    An answer uses just one slot of each step, so their best can be set aside, which keeps float32 precise along a
    chain. With max, that is only done at a root: the other sums have to round as the CPU's do.
    """
    dtype = memory.slots.dtype.element_ty
    slots = tl.load(step + SLOTS)
    base = tl.load(step + BASE)
    is_root = tl.load(step + IS_ROOT) > 0
    starts = plan.starts + tl.load(step + STARTS_AT)
    fits_a_tile = slots <= tile.segments.shape[0]
    peak = tl.full(tile.lanes.shape, -INFINITY, dtype)
    move = tl.zeros(tile.lanes.shape, dtype)
    for first in range(0, slots, tile.segments.shape[0]):
        slot = first + tile.segments
        start, size, longest = _extents(starts, slot, slot < slots)
        values, moves = _fill_slots(plan, step, memory, tile, start, size, longest, MODE, BACKWARDS)
        peak = tl.maximum(peak, tl.max(values, 0, keep_dims=True))
        if MODE != BEST:
            values -= tl.where(fits_a_tile, _finite(peak), 0.0)
        if MODE == ENTROPY:
            move += tl.sum(moves, 0, keep_dims=True)
        _start_slots(memory, tile, base + slot, slot < slots, values, is_root.to(dtype), moves, MODE)
    tl.debug_barrier()

    if MODE == BEST:
        peak = tl.where(is_root, peak, 0.0)
    elif not fits_a_tile:
        for first in range(0, slots, tile.segments.shape[0] * tile.members.shape[1]):
            each = first + _in_a_row(tile)
            address = _at(memory.slots, base + each, tile)
            tl.store(address, tl.load(address, each < slots) - _finite(peak), each < slots)
        tl.debug_barrier()
    return peak, tl.where(is_root, move, 0.0)


@triton.jit
def _in_a_row(tile):
    """Consecutive numbers over the first two axes, for work that has no segments."""
    return tile.segments * tile.members.shape[1] + tile.members


@triton.jit
def _backward(plan, step, term, memory, tile, MODE: tl.constexpr):
    """Pass the flows of a step's slots, through its rows, to the slots that one of its terms reads."""
    dtype = memory.slots.dtype.element_ty
    base = tl.load(step + BASE)
    weights_at = tl.load(step + WEIGHTS_AT)
    count = tl.load(term + TARGETS)
    targets_at = tl.load(term + TARGETS_AT)
    for first in range(0, count, tile.segments.shape[0]):
        number = first + tile.segments
        start, size, longest = _extents(plan.reader_starts + targets_at, number, number < count)
        target = tl.load(term + TERM_BASE) + tl.load(plan.targets + targets_at + number, number < count, 0)
        flows = tl.load(_at(memory.flows, target, tile), number < count, 0.0)
        changes = _full(tile, 0, dtype)
        for member in range(0, longest, tile.members.shape[1]):
            reader = start + member + tile.members
            exists = member + tile.members < size
            row = weights_at + tl.load(plan.reader_rows + reader, exists, 0)
            slot = base + tl.load(plan.reader_slots + reader, exists, 0)
            weights = tl.load(_at(memory.weights, row, tile), exists, 0.0)
            shares = weights * tl.load(_at(memory.flows, slot, tile), exists, 0.0)
            flows += tl.sum(shares, 1, keep_dims=True)
            if MODE >= CHANGE:
                leads = tl.load(_at(memory.row_moves, row, tile), exists, 0.0)
                leads -= tl.load(_at(memory.moves, slot, tile), exists, 0.0)
                passed = weights * tl.load(_at(memory.changes, slot, tile), exists, 0.0)
                changes += tl.sum(passed + shares * leads, 1, keep_dims=True)
        tl.store(_at(memory.flows, target, tile), flows, number < count)
        if MODE >= CHANGE:
            address = _at(memory.changes, target, tile)
            tl.store(address, tl.load(address, number < count) + changes, number < count)
    tl.debug_barrier()  # the next term may read the same factor


@triton.jit
def _write(blocks, examples, slopes, array, tile, example, is_wanted, sign):
    """Add an array by slot to each example's row of the slopes."""
    place_count = tl.load(blocks.place_count)
    for first in range(0, place_count, tile.segments.shape[0] * tile.members.shape[1]):
        place = first + _in_a_row(tile)
        exists = is_wanted & (place < place_count)
        column = _columns(examples, example, place, exists)
        found = tl.load(_at(array, place, tile), column >= 0, 0.0)
        tl.store(slopes + column, tl.load(slopes + column, column >= 0) + sign * found, column >= 0)


@triton.jit(do_not_specialize=["width", "program_size", "sign"])
def run_plan(
    plan,
    blocks,
    sources,
    examples,
    pins,
    gold,
    direction,
    results,
    width,
    workspace,
    program_size,
    sign,
    precise_limit,
    MODE: tl.constexpr,
    BACKWARDS: tl.constexpr,
    SEGMENTS: tl.constexpr,
    MEMBERS: tl.constexpr,
    LANES: tl.constexpr,
):
    """The arguments are those of `arguments.py`, with a pointer in place of each integer inside a tuple.

    `width` is the table's, and `program_size` is how much of the workspace each program has.
    """
    tile = Tile(
        tl.arange(0, SEGMENTS)[:, None, None], tl.arange(0, MEMBERS)[None, :, None], tl.arange(0, LANES)[None, None, :]
    )
    step_count = tl.load(plan.step_count)
    example_count = tl.load(examples.example_count)
    by_slot = tl.load(plan.slot_count) * LANES
    values = workspace + tl.program_id(0).to(tl.int64) * program_size
    moves = values + 2 * by_slot + tl.load(plan.row_count) * LANES
    memory = Memory(values, values + by_slot, values + 2 * by_slot, moves, moves + by_slot, moves + 2 * by_slot)
    constant_count = tl.load(blocks.constant_count)
    for first in range(0, constant_count, SEGMENTS * MEMBERS):
        number = first + _in_a_row(tile)
        exists = number < constant_count
        constants = tl.load(blocks.constants + number, exists)
        _start_slots(memory, tile, tl.load(blocks.place_count) + number, exists, constants, 0.0, 0.0, MODE)

    for first in range(tl.program_id(0) * LANES, example_count, tl.num_programs(0) * LANES):
        # Lanes past the end repeat the last example, so that only the results need a mask.
        is_real = first + tile.lanes < example_count
        example = tl.minimum(first + tile.lanes, example_count - 1).to(tl.int64)
        row = tl.load(examples.rows + example).to(tl.int64)
        total, trouble = _read(
            sources, blocks, examples, pins, gold, direction, width, memory, tile, example, row, MODE
        )
        tl.debug_barrier()

        entropy = tl.zeros(total.shape, tl.float64)
        for at in range(step_count):
            peak, move = _forward(plan, plan.steps + at * STEP_COLUMNS, memory, tile, MODE, BACKWARDS)
            total += peak.to(tl.float64)
            entropy += move.to(tl.float64)
            trouble |= tl.where(tl.abs(_finite(peak)) > precise_limit, IMPRECISE, 0)
        has_answer = total > -INFINITY
        trouble |= tl.where(has_answer, 0, EXCLUDED) | tl.where(total < INFINITY, 0, SUSPECT)
        if MODE == ENTROPY:
            total = tl.where(has_answer, entropy, 0.0)
        tl.store(results.totals + row, tl.load(results.totals + row) + sign * total, is_real)
        tl.atomic_or(results.trouble + 0 * row, trouble, is_real & (trouble > 0), sem="relaxed")

        if BACKWARDS:
            for back in range(step_count):
                step = plan.steps + (step_count - 1 - back) * STEP_COLUMNS
                terms = plan.terms + tl.load(step + TERMS_AT) * TERM_COLUMNS
                for term in range(tl.load(step + WIDTH)):
                    _backward(plan, step, terms + term * TERM_COLUMNS, memory, tile, MODE)
            found = memory.changes if MODE >= CHANGE else memory.flows
            _write(blocks, examples, results.slopes + row * width, found, tile, example, is_real & has_answer, sign)
        tl.debug_barrier()  # the next examples overwrite the memory
