"""The kernel's arguments: a plan and a problem's blocks as arrays on a device, and what one run reads and writes."""

import enum
import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....base.arrays import Array, Ints, offsets
from ....engines.plans.plan import SLOTS, STARTS_AT, Plan
from ....ground.problem import Problem

# The columns that the device's table of steps has after those of `Plan.steps`, and then how many it has in all.
WEIGHTS_AT, IS_ROOT, STEP_COLUMNS = range(6, 9)
# The columns of its table of terms: the first slot of the block, how many of its slots are read, and where they are
# listed in `targets`.
TERM_BASE, TARGETS, TARGETS_AT, TERM_COLUMNS = range(4)


class Mode(enum.IntEnum):
    """A mode says what a run gives as each example's total, and as the slopes of its scores."""

    BEST = 0  # the best objective, and how many times the best answer uses each score
    SUM = 1  # the log partition function, and the marginals
    CHANGE = 2  # the same total, and how the marginals change as the scores move in a direction
    ENTROPY = 3  # the entropy, and its gradient


class Trouble(enum.IntFlag):
    """A run raises these flags for the whole batch, so that the host has one number to wait for."""

    SUSPECT = 1  # some input may be invalid
    IMPRECISE = 2  # some sum is so large that float32 may have lost its smaller terms
    EXCLUDED = 4  # some example has no valid answer
    FLOORED = 8  # some pinned label scores no more than the floor of probabilities


class DevicePlan(NamedTuple):
    """A device plan is a `Plan` together with its transpose, which lists the rows that read each slot.

    With the transpose, the backward pass gathers where the CPU's scatters. So it needs no atomic sums, whose order,
    and with it their rounding, would differ from call to call.
    """

    steps: Tensor  # [step, column]
    terms: Tensor  # [term, column]
    starts: Tensor
    indexes: Tensor
    targets: Tensor  # slots that a term reads, counted from its base
    reader_starts: Tensor  # for each target, where its readers start
    reader_rows: Tensor  # for each reader, its row in the step
    reader_slots: Tensor  # for each reader, the slot in the step that its row belongs to
    step_count: int
    slot_count: int
    row_count: int


class Blocks(NamedTuple):
    """The blocks of a problem's vector are its variables' labels and then its factors' tables."""

    starts: Tensor
    own_sizes: Tensor  # without the spare labels, which only a pin can choose
    repeats: Tensor  # how many times the block enters an objective, or 0 if its scores are not to be shifted
    constants: Tensor  # the plan's, which follow the blocks
    block_count: int
    variable_count: int
    place_count: int
    constant_count: int


class ScoreTensors(NamedTuple):
    """Sources are tensors [example, score] that stand for columns of the table. Any other column holds 0."""

    tensors: tuple[Tensor, ...]
    strides: tuple[int, ...]  # between examples; 0 for a shared factor
    firsts: tuple[int, ...]  # the first column of each
    ends: tuple[int, ...]
    paired: tuple[int, ...]  # 1 if each score is the second of two columns, as the yes of a multi-label decision is


class DeviceExamples(NamedTuple):
    """These examples of a batch share a problem."""

    rows: Tensor  # [example]: its row of the table
    columns: Tensor  # [example or 1, place]: its column of the table, or negative if it scores 0
    columns_stride: int
    example_count: int


class Results(NamedTuple):
    """These are the arrays that the kernel writes.

    Runs add to the results, so that a loss can be one run less another.
    """

    totals: Tensor  # [row], in float64
    slopes: Tensor  # [row, column of the table]; it has no columns if no slopes are wanted
    trouble: Tensor  # one integer


class KernelRequest(NamedTuple):
    """A request is what one run is to work out."""

    mode: Mode
    sign: int = 1  # -1 takes the run's totals and slopes from the results
    pins: Tensor | None = None  # [example, variable]: the only label that it may take, or negative
    gold: Tensor | None = None  # likewise: every other label gains 1
    direction: Tensor | None = None  # [row, column of the table], for Mode.CHANGE


def moved(array: Array, device: torch.device, dtype: type = np.int32) -> Tensor:
    """A copy on the device, for which the host does not wait."""
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device, non_blocking=True)


def blocks_of(problem: Problem, plan: Plan, device: torch.device) -> Blocks:
    variables = len(problem.sizes)
    own_sizes = np.diff(problem.starts)
    own_sizes[:variables] = problem.own_sizes
    repeats = np.ones(len(own_sizes), int)
    for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
        # The CPU does not shift a padded problem's factors, and ties break alike only if the sums round alike.
        repeats[blocks] = factor.repeats if problem.positions is None else 0
    return Blocks(
        starts=moved(problem.starts, device),
        own_sizes=moved(own_sizes, device),
        repeats=moved(repeats, device),
        constants=moved(plan.constants, device, np.float64),
        block_count=len(own_sizes),
        variable_count=variables,
        place_count=problem.width,
        constant_count=len(plan.constants),
    )


# By the identity of the plan's steps. It forgets a plan when the planner does.
_device_plans: dict[int, dict[torch.device, DevicePlan]] = {}


def device_plan(plan: Plan, device: torch.device) -> DevicePlan:
    key = id(plan.steps)
    if key not in _device_plans:
        _device_plans[key] = {}
        weakref.finalize(plan.steps, _device_plans.pop, key, None)
    if device not in _device_plans[key]:
        _device_plans[key][device] = _with_transpose(plan, device)
    return _device_plans[key][device]


def _with_transpose(plan: Plan, device: torch.device) -> DevicePlan:
    row_counts = plan.starts[plan.steps[:, STARTS_AT] + plan.steps[:, SLOTS]].astype(np.int64)
    is_root = np.isin(np.arange(len(plan.steps)), plan.roots)
    steps = np.column_stack([plan.steps, offsets(row_counts)[:-1], is_root])

    terms = np.zeros((len(plan.terms), TERM_COLUMNS), int)
    terms[:, TERM_BASE] = plan.terms[:, 0]
    transpose = _Transpose(plan)
    for slots, starts_at, indexes_at, width, terms_at, _ in plan.steps.tolist():
        terms[terms_at : terms_at + width, TARGETS:] = transpose.of_step(slots, starts_at, indexes_at, width)
    reads_constants = (plan.terms[:, 1] < 0) & (plan.terms[:, 0] >= len(plan.columns))
    terms[reads_constants, TARGETS] = 0  # they need no slopes

    return DevicePlan(
        steps=moved(steps, device),
        terms=moved(terms, device),
        starts=moved(plan.starts, device),
        indexes=moved(plan.indexes, device),
        targets=moved(np.concatenate(transpose.targets), device),
        reader_starts=moved(offsets(np.concatenate(transpose.reader_counts)), device),
        reader_rows=moved(np.concatenate(transpose.rows), device),
        reader_slots=moved(np.concatenate(transpose.slots), device),
        step_count=len(steps),
        slot_count=int(plan.slots),
        row_count=int(row_counts.sum()),
    )


class _Transpose:
    """This lists the readers of a plan's slots, once for all the steps that share their starts and indexes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._known: dict[int, Ints] = {}
        self._target_count = 0
        nothing = np.zeros(0, int)
        self.targets = [nothing]
        self.reader_counts = [nothing]
        self.rows = [nothing]
        self.slots = [nothing]

    def of_step(self, slots: int, starts_at: int, indexes_at: int, width: int) -> Ints:
        """For each of the step's terms, how many targets it has and where they start."""
        if starts_at not in self._known:
            starts = self._plan.starts[starts_at : starts_at + slots + 1].astype(np.int64)
            indexes = self._plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
            slot_of_row = np.repeat(np.arange(slots), np.diff(starts))
            self._known[starts_at] = np.array([self._add_term(read, slot_of_row) for read in indexes.T])
        return self._known[starts_at]

    def _add_term(self, read: Ints, slot_of_row: Ints) -> tuple[int, int]:
        rows = np.argsort(read, kind="stable")
        targets, reader_counts = np.unique(read, return_counts=True)
        self.targets.append(targets)
        self.reader_counts.append(reader_counts)
        self.rows.append(rows)
        self.slots.append(slot_of_row[rows])
        self._target_count += len(targets)
        return len(targets), self._target_count - len(targets)
