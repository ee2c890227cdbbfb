"""Write rows a piece at a time, as a table or as JSON Lines. A file appears only once it is whole."""

import gzip
import io
import json
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ...base.safe_write import copy_to, nameless, naming_failure, replacing
from ...base.text_input import is_gzipped
from ...decoding.output.columns import Column, Columns
from .csv_output import as_csv
from .destination import Destination
from .parquet_output import ParquetOutput


def as_lines(records: Iterable[Any]) -> str:
    return "".join([json.dumps(record, ensure_ascii=False) + "\n" for record in records])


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
