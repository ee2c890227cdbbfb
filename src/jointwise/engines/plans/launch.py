"""The arguments that both kernels start with, worked out once for blocks of one form."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...base.arrays import Floats, Ints
from ..scores import Block, Inputs
from .plan import ADDRESS, BIASED, LENGTH, READER, SLOT_BYTES, SLOTS, STARTS_AT, UNSHIFTED, Plan, Tables

NOTHING = np.zeros(0)
_NO_PINS = np.zeros((0, 0), np.int32)
_FEWEST_KEPT, _MOST_KEPT = 1 << 22, 1 << 26  # bytes, for each thread
_MOST_WEIGHTS = 1 << 14  # slots; weights that a cache cannot hold are worked out again sooner than they are fetched
_FIRST_SOURCE = len(Tables._fields)  # row of a directory
_kept = threading.local()


def _scratch(size: int, dtype: np.dtype[Any]) -> Floats:
    """Fresh pages cost as much as a long plan's work. NumPy at least asks for huge ones, which Numba does not."""
    needed = size * dtype.itemsize
    if len(getattr(_kept, "memory", ())) < needed:
        _kept.memory = np.empty(needed, np.uint8)
    memory: Floats = _kept.memory[:needed].view(dtype)
    return memory


@functools.cache
def best_kernel() -> Any:
    """Numba takes long to import, so a kernel is loaded when it is first run."""
    from .best_kernel import best_tiles

    return best_tiles


@functools.cache
def marginals_kernel() -> Any:
    from .marginals_kernel import marginal_tiles

    return marginal_tiles


class Sleep(NamedTuple):
    """This tells the kernels which parts of a padded plan a short example can leave out."""

    positions: Ints
    wakes: Ints  # as `waking` gives them
    idle: Floats  # as `idle_values` gives them


NO_SLEEP = Sleep(np.zeros(0, np.int64), np.zeros((0, 2), np.int64), NOTHING)


class Launch:
    """A launch serves any arrays that differ from its blocks' only in how many examples and cells they have."""

    def __init__(
        self, plan: Plan, blocks: Sequence[Block], dtype: type[np.floating], sleep: Sleep, summing: bool
    ) -> None:
        from .tiles import enter

        self._enter = enter
        self._kept_alive = [(block.codes, block.bias) for block in blocks]
        self.dtype = np.dtype(dtype)
        self._is_rough = self.dtype.itemsize == 4
        self._plan_slots = plan.slots
        self.weight_slots = _weight_slots(plan) if summing else 0
        memory_bytes = (2 * plan.slots + self.weight_slots + 3) * SLOT_BYTES
        self._memory = memory_bytes // self.dtype.itemsize
        self._new_memory = _scratch if _FEWEST_KEPT <= memory_bytes <= _MOST_KEPT else np.empty
        is_padded = len(sleep.positions) > 0
        self._no_lengths = np.array([sleep.positions.max() + 1 if is_padded else 0])

        sources, columns, biases = _sources(plan, blocks, is_padded)
        # The kernels read these by address, as just these types.
        self._tables = Tables(
            steps=np.ascontiguousarray(plan.steps, np.int64),
            terms=np.ascontiguousarray(plan.terms, np.int64).ravel(),
            starts=np.ascontiguousarray(plan.starts, np.int32),
            indexes=np.ascontiguousarray(plan.indexes, np.int32),
            constants=np.ascontiguousarray(plan.constants, np.float64),
            roots=np.ascontiguousarray(plan.roots, np.int64),
            scales=np.array([block.scale for block in blocks], np.float64),
            biases=np.ascontiguousarray(biases, np.float64),
            columns=np.ascontiguousarray(columns, np.int32),
            positions=np.ascontiguousarray(sleep.positions, np.int64),
            variable_wakes=np.ascontiguousarray(sleep.wakes[: plan.decisions, READER], np.int64),
            step_wakes=np.ascontiguousarray(sleep.wakes[plan.decisions :], np.int64),
            idle=np.ascontiguousarray(sleep.idle, dtype),
        )
        entries = np.zeros((len(self._tables), BIASED + 1), np.int64)
        entries[:, ADDRESS] = [table.ctypes.data for table in self._tables]
        entries[:, LENGTH] = [len(table) for table in self._tables]
        self._directory = np.concatenate([entries, sources])

    def __reduce__(self) -> NoReturn:
        raise TypeError("a launch holds the addresses of its tables, so it cannot be copied")

    def run_on(self, kernel: Any, inputs: Inputs, precise_loss: float, outputs: tuple[object, ...]) -> int:
        arrays = [block.values for block in inputs.blocks]
        return self.run(kernel, arrays, precise_loss, inputs.lengths, inputs.pins, outputs)

    def run(
        self,
        kernel: Any,
        arrays: Sequence[Floats],
        precise_loss: float,
        lengths: Ints | None,
        pins: Ints | None,
        outputs: tuple[object, ...],
    ) -> int:
        """`arrays` are [example or 1, cell, label]. Return all the flags that the kernel set."""
        dtype, enter, directory = self.dtype, self._enter, self._directory.copy()
        copies = []  # they have to live while the kernel has their addresses
        for at, values in enumerate(arrays, _FIRST_SOURCE):
            if values.dtype != dtype or not enter(directory, at, values):
                copies.append(np.ascontiguousarray(values, dtype))
                enter(directory, at, copies[-1])
        flags: int = kernel(
            directory,
            self._plan_slots,
            self._new_memory(self._memory, dtype),
            -precise_loss if self._is_rough else -np.inf,
            self._no_lengths if lengths is None else lengths,
            _NO_PINS if pins is None else np.ascontiguousarray(pins, np.int32),
            *outputs,
        )
        return flags


def _weight_slots(plan: Plan) -> int:
    """How many slots hold a weight for each row and a total for each slot; or 0, if that is too many to be worth it."""
    slots = plan.steps[:, SLOTS]
    rows = plan.starts[plan.steps[:, STARTS_AT] + slots]
    needed = int(slots.sum() + rows.sum())
    return needed if needed <= _MOST_WEIGHTS else 0


def _sources(plan: Plan, blocks: Sequence[Block], is_padded: bool) -> tuple[Ints, Ints, Floats]:
    """The table of sources, with no addresses yet; the slot of each of their columns; and the bias of each slot."""
    rows, columns, biases = [], [], NOTHING
    first = variables = 0
    for block in blocks:
        _, given, labels = block.values.shape
        cells, size = block.room or (given, labels)
        mode = UNSHIFTED if is_padded and variables >= plan.decisions else block.mode
        rows.append([0, 0, given, cells, labels, size, mode, block.repeats, block.bias is not None])
        if block.codes is None and size == labels:
            columns.append(plan.columns[first : first + cells * size])
        else:
            codes = np.arange(labels) if block.codes is None else block.codes
            columns.append((first + np.arange(cells)[:, None] * size + codes).ravel())
        if block.bias is not None:
            biases = biases if len(biases) else np.zeros(len(plan.columns))
            biases[first : first + cells * size].reshape(cells, size)[:, :labels] = block.bias
        first += cells * size
        variables += cells
    if first != len(plan.columns):
        raise RuntimeError("the scores do not fill the plan's slots")
    are_in_order = not is_padded and all(block.codes is None for block in blocks)
    sources = np.array(rows, np.int64).reshape(-1, BIASED + 1)
    return sources, plan.columns if are_in_order else np.concatenate(columns), biases
