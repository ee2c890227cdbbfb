"""Hold more rows than fit in memory: in bins on disk, and in a mapping by id."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeAlias

import numpy as np

from ...base.arrays import Ints, equal_groups
from ...base.errors import InputError
from ...base.files import naming_failure, scratch_folder
from ...base.ids import id_key
from ...base.tabular.sheet import arrow_take

# Columns of one length, each a NumPy array or an Arrow array.
Rows: TypeAlias = dict[Any, Any]

_IDS_A_QUERY = 500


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


@contextmanager
def _naming_failure() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write a temporary file: {error}") from None


def _key(name: str) -> bytes:
    key: str = id_key(name)
    return key.encode(errors="surrogatepass")


class IdStore:
    """This is a mapping by id, which lives on disk once it outgrows a small cache."""

    def __enter__(self) -> Self:
        # An empty name gives a private file that vanishes with the process.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("PRAGMA cache_size = -16000")
        self._database.execute("CREATE TABLE store (id BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def add(self, entries: Iterable[tuple[str, bytes]]) -> int:
        """Keep those whose ids are new, and return how many that is."""
        with _naming_failure():
            keyed = ((_key(name), value) for name, value in entries)
            return self._database.executemany("INSERT OR IGNORE INTO store VALUES (?, ?)", keyed).rowcount

    def get(self, name: str) -> bytes:
        return bytes(self._database.execute("SELECT value FROM store WHERE id = ?", [_key(name)]).fetchone()[0])

    def pop(self, ids: Sequence[str]) -> list[bytes | None]:
        keys, found = list(map(_key, ids)), dict[bytes, bytes]()
        in_order = sorted(keys)  # so that each page is read once
        with _naming_failure():
            for start in range(0, len(keys), _IDS_A_QUERY):
                some = in_order[start : start + _IDS_A_QUERY]
                rows = f"FROM store WHERE id IN ({', '.join('?' * len(some))})"
                found.update(self._database.execute(f"SELECT id, value {rows}", some))
                self._database.execute(f"DELETE {rows}", some)
        return [found.get(key) for key in keys]

    def some_left(self, most: int = 20) -> list[str]:
        left = self._database.execute("SELECT id FROM store LIMIT ?", [most])
        return [name.decode(errors="surrogatepass") for (name,) in left]
