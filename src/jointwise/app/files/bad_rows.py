"""The file of rows that were set aside."""

from pathlib import Path

from ...base.errors import InputError
from ...base.text_input import format_of
from ...decoding.output.columns import Column
from .answers import Output, as_lines
from .chunks import BadRow
from .destination import Destination

_ROWS_A_PIECE = 1000


def destination(path: Path) -> Destination:
    return Destination(path, format_of(path))


class BadRows:
    def __init__(self, path: Path, output: Output) -> None:
        self._path, self._output = path, output
        self._waiting: list[BadRow] = []
        self._count, self._first = 0, ""

    def add(self, row: BadRow) -> None:
        self._waiting.append(row)
        self._count, self._first = self._count + 1, self._first or row.reason
        if len(self._waiting) >= _ROWS_A_PIECE:
            self.flush()

    def flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if destination(self._path).takes_lines:
            self._output.write(as_lines(row._asdict() for row in rows))
        else:
            self._output.write({name: Column([row[at] for row in rows]) for at, name in enumerate(BadRow._fields)})

    def require_some_good(self, examples: int) -> None:
        if self._count and not examples:
            raise InputError(f"every row is bad, starting with {self._first}")

    def text(self) -> str:
        return f"{self._count:,} bad row{'s' * (self._count != 1)} set aside in {self._path}"
