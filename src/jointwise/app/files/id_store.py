"""A mapping by id that lives on disk once it outgrows a small cache."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from ...base.errors import InputError
from ...base.ids import id_key

_IDS_A_QUERY = 500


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
