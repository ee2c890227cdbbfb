"""Write answers a piece at a time, as CSV, TSV, Parquet or JSON Lines. A file appears only once it is whole.

No text that is written runs as a formula when a spreadsheet opens it.
"""

import csv
import gzip
import io
import json
import math
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...base.errors import InputError, first_repeat
from ...base.files import STANDARD_INPUT, copy_to, format_of, is_gzipped, nameless, naming_failure, replacing
from ...base.tabular import opening
from ...decoding.output.columns import Coded, Column, Columns, as_arrow
from . import jsonl
from .chunks import BadRow

# Numbers and bare signs, such as -1 and -, are safe as they are.
_FORMULA = re.compile(r"'*(?![+-]+$|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)\s*[=+\-@]")

SUFFIXES = (*opening.SUFFIXES, *jsonl.SUFFIXES)

_CELLS_A_GROUP = 1 << 18

_ROWS_A_PIECE = 1000


def guarded(text: str) -> str:
    """The text behind an apostrophe, if it could be taken for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def check_destination(path: Path, inputs: Sequence[Path], suffixes: Sequence[str]) -> None:
    compressible = format_of(path) in (".csv", ".tsv", *jsonl.SUFFIXES)
    if format_of(path) not in suffixes or (is_gzipped(path) and not compressible):
        raise InputError(f"{path}: the extension chooses the format, and must be one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    for source in inputs:
        with suppress(OSError):  # one of the two is not there
            if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
                raise InputError(f"{path} would lie inside the input {source}; write somewhere else")
            if os.path.samestat(path.stat(), os.fstat(0) if source == STANDARD_INPUT else source.stat()):
                raise InputError(f"{path} is one of the inputs; write somewhere else")


class Destination(NamedTuple):
    """A destination is where answers are written, and in which format."""

    path: Path | None  # None for standard output
    format: str
    same_columns: bool = True  # in every piece; otherwise a table cannot start until the last piece is known

    @property
    def takes_lines(self) -> bool:
        return self.format in jsonl.SUFFIXES


def as_csv(columns: Columns, delimiter: str, with_header: bool) -> str:
    lines = _Lines()
    writer = csv.writer(lines, delimiter=delimiter)
    if with_header:
        writer.writerow(map(guarded, columns))
    writer.writerows(zip(*(_cells(column.values) for column in columns.values()), strict=True))
    # The writer quotes a cell that holds "\r" only if that is in its line end, so the line end is changed afterwards.
    return "".join([line[:-2] + "\n" for line in lines])


class _Lines(list[str]):
    """This is a list that a writer can write lines to."""

    write = list.append


def _cells(values: Any) -> Sequence[Any]:
    if isinstance(values, Coded):
        return np.array([*map(guarded, values.names), None], object)[values.codes].tolist()  # type: ignore[no-any-return]
    kind = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if kind == "f":
        return [None if math.isnan(value) else value for value in values.tolist()]
    if kind == "i":
        return [None if value < 0 else value for value in values.tolist()]
    return [guarded(value) if type(value) is str else value for value in values]


class ParquetOutput:
    """Encoding runs on a thread, while the next piece is decoded."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pool = ThreadPoolExecutor(1, "jointwise")
        self._writer: Any = None
        self._running: Future[None] | None = None
        self._waiting: list[Any] = []

    def write(self, columns: Columns) -> None:
        import pyarrow as pa

        if clash := first_repeat(name.casefold() for name in columns):
            raise InputError(
                f"two columns would be called {clash!r} in Parquet, which ignores case; write CSV or JSON Lines"
            )
        self._waiting.append(pa.table({name: as_arrow(column.values) for name, column in columns.items()}))
        if sum(map(len, self._waiting)) * len(columns) >= _CELLS_A_GROUP:
            self._flush()

    def _flush(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        tables, self._waiting = self._waiting, []
        self._wait()
        if tables:
            table = pa.concat_tables([table for table in tables if len(table)] or tables[:1])
            labels = [field.name for field in table.schema if field.name != "id" and field.type != pa.float64()]
            # Without Arrow's own schema, coded text reads back as plain text.
            self._writer = self._writer or pq.ParquetWriter(
                self._file, table.schema, use_dictionary=labels, store_schema=False
            )
            if len(table):
                self._running = self._pool.submit(self._writer.write_table, table)

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def close(self) -> None:
        try:
            self._flush()
            self._wait()
        finally:
            self._pool.shutdown()
            if self._writer:
                self._writer.close()


def as_lines(records: Iterable[Any]) -> str:
    return "".join([json.dumps(record, ensure_ascii=False) + "\n" for record in records])


class Output:
    """An output takes pieces of answers and writes them to one destination."""

    def __init__(self, destination: Destination, stack: ExitStack) -> None:
        self._destination, path = destination, destination.path
        self._name = path or Path("standard output")
        self.file = stack.enter_context(nameless(path)) if path else None
        self._closing = stack.enter_context(ExitStack())
        self._started = False
        self._waiting: IO[bytes] | None = None
        self._pieces = 0
        self._blanks: dict[str, Column] = {}
        if not destination.same_columns and not destination.takes_lines:
            self._waiting = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._parquet = None
        self._text: IO[str] = sys.stdout
        if self.file and destination.format == ".parquet":
            self._parquet = ParquetOutput(self.file)
            self._closing.callback(self._parquet.close)
        elif self.file and path:
            binary: Any = self.file
            if is_gzipped(path):
                binary = self._closing.enter_context(gzip.GzipFile("", "wb", 6, self.file, mtime=0))
            self._text = text = io.TextIOWrapper(binary, "utf-8", "backslashreplace", "")
            self._closing.callback(text.detach)

    def write(self, piece: str | Columns) -> None:
        with self._naming_failure():
            if isinstance(piece, str):
                self._text.write(piece)
                self._text.flush()
            elif self._waiting:
                pickle.dump(piece, self._waiting, pickle.HIGHEST_PROTOCOL)
                self._pieces += 1
                self._blanks |= {name: column.emptied() for name, column in piece.items() if name not in self._blanks}
            else:
                self._write_table(piece)

    def finish(self) -> None:
        with self._naming_failure():
            if self._waiting:
                self._waiting.seek(0)
                names = sorted(self._blanks, key=lambda name: self._blanks[name].place)
                for _ in range(self._pieces):
                    piece = pickle.load(self._waiting)
                    size = len(piece["id"].values)
                    self._write_table({name: piece.get(name) or self._blanks[name].blank(size) for name in names})
            self._closing.close()

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        """A reader that has had enough, such as `head`, is no failure."""
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError:
            with naming_failure(self._name):
                raise

    def _write_table(self, columns: Columns) -> None:
        if self._parquet:
            self._parquet.write(columns)
            return
        self._text.write(as_csv(columns, "\t" if self._destination.format == ".tsv" else ",", not self._started))
        self._text.flush()
        self._started = True


@contextmanager
def writing(destinations: Sequence[Destination]) -> Iterator[list[Output]]:
    """If the block fails, no file changes. Otherwise each is in full on its disk before the first takes its name."""
    stack = ExitStack()
    try:
        outputs = [Output(destination, stack) for destination in destinations]
        yield outputs
        for output in outputs:
            output.finish()
        with ExitStack() as renames:
            for destination, output in zip(destinations, outputs, strict=True):
                if destination.path and output.file:
                    copy_to(renames.enter_context(replacing(destination.path)), output.file)
    finally:
        with suppress(OSError):  # what could not be written cannot be flushed either
            stack.close()


def bad_rows_destination(path: Path) -> Destination:
    return Destination(path, format_of(path))


class BadRows:
    """This is the file in which bad rows are set aside."""

    def __init__(self, path: Path, output: Output) -> None:
        self._path, self._output = path, output
        self._waiting: list[BadRow] = []
        self._count, self._first = 0, ""

    def add(self, row: BadRow) -> None:
        self._waiting.append(row)
        self._count += 1
        self._first = self._first or row.reason
        if len(self._waiting) >= _ROWS_A_PIECE:
            self.flush()

    def flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if bad_rows_destination(self._path).takes_lines:
            self._output.write(as_lines(row._asdict() for row in rows))
        else:
            self._output.write({name: Column([row[at] for row in rows]) for at, name in enumerate(BadRow._fields)})

    def require_some_good(self, examples: int) -> None:
        if self._count and not examples:
            raise InputError(f"every row is bad, starting with {self._first}")

    def text(self) -> str:
        return f"{self._count:,} bad row{'s' * (self._count != 1)} set aside in {self._path}"
