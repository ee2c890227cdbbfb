"""The examples of a fit: which rows count as one, and how to tell later that a batch holds the same rows."""

import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...base.arrays import Array, Ints, offsets
from ...base.errors import TooLargeError
from ...decoding.across.groups import warn_of_across
from ...decoding.across.units import TiedBatch, UnitTask
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime
from ...decoding.task import Task

_FEWEST_UNITS = 10  # two for each fold of a cross-validation

_KEPT = 16


class Examples:
    """These are the tasks that a fit sums over, with a number for each of their examples."""

    def __init__(self, runtime: Runtime, batch: Batch, of_rows: Sequence[Task], quiet: bool = False) -> None:
        """`of_rows` has a task for each of the batch's groups. Unless `quiet`, it warns if ties are ignored."""
        has_ties = bool(runtime.model.across and batch.size)
        self._units = _units(runtime, batch, of_rows) if has_ties else []
        if has_ties and not self._units and not quiet:
            warn_of_across(runtime.model, "the groups are too few or too large to learn from, so the fitted weights")
        self._of_rows = of_rows
        self.tasks: Sequence[Task] = self._units or of_rows
        self.size = sum(task.size for task in self.tasks)
        self.numbers = [task.binding.rows for task in self.tasks]
        if self._units:
            firsts = offsets(np.array([task.size for task in self._units]))
            self.numbers = [first + rows for first, rows in zip(firsts, self.numbers, strict=False)]

    def gathered(self, by_group: Sequence[Ints]) -> list[Ints]:
        """Codes [example, variable] for each task, from those for each of the batch's groups."""
        return [task.gathered(by_group) for task in self._units] or list(by_group)

    def spread(self, by_task: Sequence[Ints]) -> list[Ints]:
        """Undo `gathered`."""
        if not self._units:
            return list(by_task)
        by_group = [np.empty((task.size, len(task.problem.sizes)), np.int32) for task in self._of_rows]
        for task, codes in zip(self._units, by_task, strict=True):
            task.spread(codes, by_group)
        return by_group


def _units(runtime: Runtime, batch: Batch, of_rows: Sequence[Task]) -> list[UnitTask]:
    """None, where the rows have to be taken alone."""
    with suppress(TooLargeError):
        tied = TiedBatch(runtime.planner, batch, of_rows)
        if sum(task.size for task in tied.tasks) >= _FEWEST_UNITS and not len(tied.too_large):
            return tied.tasks
    return []


def _checksums(batch: Batch) -> Ints:
    """Of the scores in float32, so that they are the same from any file."""
    sums: list[int] = []
    for group in batch.groups:
        blocks = [_numbers(block.by_code()).reshape(len(group.rows), -1) for block in group.blocks.values()]
        with np.errstate(over="ignore"):
            sums += map(zlib.crc32, np.ascontiguousarray(np.concatenate(blocks, axis=1), np.float32))
    return np.array(sums, np.int64)


def _numbers(values: Array) -> Array:
    """With those of a decision's several models side by side."""
    return np.stack([values[name] for name in values.dtype.names], axis=-1) if values.dtype.names else values


def sketch(batch: Batch) -> str:
    """The least checksums that occur once: a sample of the rows, which any large part of them has some of."""
    sums, counts = np.unique(_checksums(batch), return_counts=True)
    # Where most rows repeat, as with votes, new rows would repeat the others too.
    kept = sums[counts == 1][:_KEPT] if 2 * np.count_nonzero(counts == 1) > batch.size else sums[:0]
    return kept.astype(">u4").tobytes().hex()


def share_seen(fitted: object, batch: Batch) -> float:
    """About what share of the rows with this sketch are in the batch."""
    kept = [int(fitted[at : at + 8], 16) for at in range(0, len(fitted), 8)] if isinstance(fitted, str) else []
    return float(np.isin(kept, _checksums(batch)).mean()) if kept else 0.0
