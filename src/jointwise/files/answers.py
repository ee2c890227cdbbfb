"""Write rows a piece at a time, as a table or as JSON Lines. A file appears only once it is whole."""

import csv
import gzip
import io
import json
import math
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..safe_write import copy_to, nameless, naming_failure, replacing
from ..tabular import opening
from ..text_input import STANDARD_INPUT, format_of, is_gzipped
from . import jsonl
from .columns import Coded, Column, Columns
from .parquet_output import ParquetOutput
from .spreadsheet import guarded

SUFFIXES = (*opening.SUFFIXES, *jsonl.SUFFIXES)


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


def as_lines(records: Iterable[Any]) -> str:
    return "".join([json.dumps(record, ensure_ascii=False) + "\n" for record in records])


class Destination(NamedTuple):
    path: Path | None  # None for standard output
    format: str
    same_columns: bool = True  # in every piece; otherwise a table cannot start until the last piece is known

    @property
    def takes_lines(self) -> bool:
        return self.format in jsonl.SUFFIXES


class Output:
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
                self._blanks |= {name: own.emptied() for name, own in piece.items() if name not in self._blanks}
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
        # With "\r" among the line ends, a cell that holds one is quoted.
        text = _Lines()
        writer = csv.writer(text, delimiter="\t" if self._destination.format == ".tsv" else ",")
        if not self._started:
            writer.writerow(map(guarded, columns))
            self._started = True
        writer.writerows(zip(*(_cells(column.values) for column in columns.values()), strict=True))
        self._text.write("".join([line[:-2] + "\n" for line in text]))
        self._text.flush()


class _Lines(list[str]):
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
