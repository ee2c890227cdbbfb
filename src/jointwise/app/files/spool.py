"""Sort more rows than fit in memory into bins on disk, to be worked on a bin at a time."""

import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeAlias

import numpy as np

from ...base.arrays import Ints, equal_groups
from ...base.safe_write import naming_failure
from ...base.scratch import scratch_folder
from ...base.tabular.sheet import arrow_take

# Columns of one length, each a NumPy array or an Arrow array.
Rows: TypeAlias = dict[Any, Any]


def take(rows: Rows, members: Ints) -> Rows:
    return {
        name: column.take(members, 0) if isinstance(column, np.ndarray) else arrow_take(column, members)
        for name, column in rows.items()
    }


def concatenate(parts: Sequence[Rows]) -> Rows:
    import pyarrow as pa

    if len(parts) == 1:
        return parts[0]
    return {
        name: (np.concatenate if isinstance(first, np.ndarray) else pa.concat_arrays)([part[name] for part in parts])
        for name, first in (parts[0] if parts else {}).items()
    }


class Spool:
    """Rows keep their order within a bin. With one bin, they stay in memory."""

    def __init__(self, bins: int, most_held: int) -> None:
        self.bins, self._most_held = bins, most_held
        self.sizes = np.zeros(bins, int)
        self._waiting: list[Rows] = []
        self._pieces = np.zeros(bins, int)

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(scratch_folder())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, rows: Rows, bins: Ints) -> None:
        self.sizes += np.bincount(bins, minlength=self.bins)
        # The narrowest type sorts fastest.
        self._waiting.append({**rows, None: bins.astype(np.min_scalar_type(self.bins))})
        if sum(len(part[None]) for part in self._waiting) >= self._most_held:
            self.flush()

    def flush(self) -> None:
        if self.bins == 1 or not self._waiting:
            return
        rows, self._waiting = concatenate(self._waiting), []
        bins = rows.pop(None)
        for members in equal_groups(bins):
            number = int(bins[members[0]])
            with naming_failure(self._folder), (self._folder / str(number)).open("ab") as file:
                pickle.dump(take(rows, members), file, pickle.HIGHEST_PROTOCOL)
            self._pieces[number] += 1

    def read(self, number: int, last_time: bool = True) -> Rows:
        """The bin's rows; no columns at all if it has none."""
        self.flush()
        if not self._pieces[number]:
            return {name: column for name, column in concatenate(self._waiting).items() if name is not None}
        path = self._folder / str(number)
        with path.open("rb") as file:
            parts = [pickle.load(file) for _ in range(self._pieces[number])]
        if last_time:
            path.unlink()
        return concatenate(parts)
