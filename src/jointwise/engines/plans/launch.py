"""The arguments that both kernels start with, worked out once for blocks of one form."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.arrays import Floats, Ints
from ..scores import Block
from .plan import BIASED, SLOT_BYTES, UNSHIFTED, Plan

NOTHING = np.zeros(0)
_NO_PINS = np.zeros((0, 0), np.int32)
_FEWEST_KEPT, _MOST_KEPT = 1 << 22, 1 << 26  # bytes, for each thread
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


class Launch:
    """It serves any arrays that differ from the blocks' only in how many examples and cells they have."""

    def __init__(
        self, plan: Plan, blocks: Sequence[Block], dtype: type[np.floating], sleep: tuple[Ints, Ints, Floats]
    ) -> None:
        from .tiles import enter

        self._enter = enter
        self._kept_alive = [(block.codes, block.bias) for block in blocks]
        self.dtype, self._memory = np.dtype(dtype), (2 * plan.slots + 3) * SLOT_BYTES // np.dtype(dtype).itemsize
        self._is_rough = self.dtype.itemsize == 4
        self._keeps_memory = _FEWEST_KEPT <= self._memory * self.dtype.itemsize <= _MOST_KEPT
        table, slots, biases, first, variables = [], [], NOTHING, 0, 0
        padded = len(sleep[0]) > 0
        self._no_lengths = np.array([sleep[0].max() + 1 if padded else 0])
        for block in blocks:
            _, given, labels = block.values.shape
            cells, size = block.room or (given, labels)
            mode = UNSHIFTED if padded and variables >= plan.decisions else block.mode
            table += [0, 0, given, cells, labels, size, mode, block.repeats, block.bias is not None]
            if block.codes is None and size == labels:
                slots.append(plan.columns[first : first + cells * size])
            else:
                codes = np.arange(labels) if block.codes is None else block.codes
                slots.append((first + np.arange(cells)[:, None] * size + codes).ravel())
            if block.bias is not None:
                biases = biases if len(biases) else np.zeros(len(plan.columns))
                biases[first : first + cells * size].reshape(cells, size)[:, :labels] = block.bias
            first, variables = first + cells * size, variables + cells
        if first != len(plan.columns):
            raise RuntimeError("the scores do not fill the plan's slots")
        self._sources = np.array(table, np.int64).reshape(-1, BIASED + 1)
        in_order = not padded and all(block.codes is None for block in blocks)
        self._fixed = (
            np.array([block.scale for block in blocks], np.float64),
            biases,
            plan.columns if in_order else np.concatenate(slots, dtype=np.int32),
            plan.steps,
            plan.terms,
            plan.starts,
            plan.indexes,
            plan.constants,
            plan.roots,
            *sleep,
            plan.slots,
        )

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
        dtype, enter, sources = self.dtype, self._enter, self._sources.copy()
        kept = []  # copies have to live while the kernel has their addresses
        for at, values in enumerate(arrays):
            if values.dtype != dtype or not enter(sources, at, values):
                kept.append(np.ascontiguousarray(values, dtype))
                enter(sources, at, kept[-1])
        of_this_call = (
            _scratch(self._memory, dtype) if self._keeps_memory else np.empty(self._memory, dtype),
            -precise_loss if self._is_rough else -np.inf,
            self._no_lengths if lengths is None else lengths,
            _NO_PINS if pins is None else np.ascontiguousarray(pins, np.int32),
        )
        flags: int = kernel(sources, *(self._fixed + of_this_call + outputs))
        return flags
