"""What every table offers, whatever its format: a header, expressions for its cells, and their values."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array, Floats
from ..errors import InputError, TooLargeError, first_repeat, listing
from ..names import WHITE_SPACE, folded

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

MOST_COLUMNS = 20_000
MOST_CELLS = 10_000_000  # of a table that is read whole
_SPACES = f"'{WHITE_SPACE}'"
# Prefetching holds a whole row group in memory, however large the file's writer made it.
SESSION = "SET enable_progress_bar = false; SET disable_parquet_prefetching = true"

POSITION = "\0position"  # the key of rows that go by position

_PANDAS_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_PANDAS_PAIR = re.compile(r"^\('([^']*)', ''\)$")  # a plain column among those of a MultiIndex


def as_numpy(column: "pa.Array") -> Array:
    """Arrow's own `to_numpy` imports pandas, which takes longer than a small run does."""
    return np.from_dlpack(column)


def arrow_take(column: "pa.Array", rows: Array) -> "pa.Array":
    """Given NumPy's indices, Arrow imports pandas too."""
    import pyarrow as pa

    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(np.array(rows, np.int64))]))


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literal(path: Path) -> str:
    return quoted(glob.escape(str(path.resolve())))


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:  # through Arrow, DuckDB's errors come as the other two
        if "interrupted" in str(error)[:40].lower():
            raise KeyboardInterrupt from None
        lines = [line for line in str(error).split("Possible")[0].split("The search")[0].splitlines() if line]
        raise InputError(f"{path}: cannot read the table: {'; '.join(line[:200] for line in lines[:3])}") from None


def refuse_width(path: Path, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise TooLargeError(f"{path} has more than {MOST_COLUMNS:,} columns; use .npy or a long table")


class Sheet(ABC):
    """One table on disk, as a query whose columns are c0, c1, ..."""

    ragged = "0"  # an expression: the row's number of fields if they do not fit the header, else 0

    def __init__(
        self, connection: "duckdb.DuckDBPyConnection", path: Path, source: str, header: list[str], most_rows: int
    ) -> None:
        self.path, self.most_rows = path, most_rows
        self._connection, self._source = connection, source
        self._header = [
            "" if _PANDAS_INDEX.fullmatch(name) else _PANDAS_PAIR.sub(r"\1", name).strip() for name in header
        ]
        self.columns = [name for name in self._header if name]
        if repeated := first_repeat(self.columns):
            raise InputError(f"{path}: the column {repeated!r} is there twice")
        # "" stands for the first column with no name.
        self._position = {name: at for at, name in reversed(list(enumerate(self._header)))}

    def find(self, names: Sequence[str]) -> str | None:
        """The first of these columns that the table has, as it spells it."""
        spelt = (spelling for name in names for spelling in (name, *self._position) if folded(spelling) == folded(name))
        return next((spelling for spelling in spelt if spelling in self._position), None)

    def number_rows(self, in_place_of: str | None) -> str:
        """Add a column of row numbers from 0, and return its name."""
        self._position[POSITION] = at = 10 * MOST_COLUMNS
        self._source = f"(SELECT *, row_number() OVER () - 1 AS c{at} FROM {self._source})"
        self.columns = [name for name in self.columns if name != in_place_of]
        return POSITION

    def id_column(self, names: Sequence[str]) -> str:
        found = self.find(names)
        if found is not None:
            return found
        index = ", or --id-column '' for the one with no name" * ("" in self._position)
        raise InputError(
            f"{self.path}: there is no {names[0]!r} column among {listing(self.columns)}; "
            f"name the column of ids with --id-column NAME{index}. If it has no ids, use --by-position; if no header, "
            "--columns NAME,..."
        )

    def misfit(self, fields: int) -> str:
        return f"{fields} field{'s' * (fields != 1)}, but the header has {len(self._header)}"

    @abstractmethod
    def holds_numbers(self, column: str, if_empty: bool) -> bool:
        """False for a column such as the text that was scored."""

    def as_whole_number(self, column: str) -> str | None:
        """An expression for the cell, if the file stores it as an integer."""
        return None

    def as_text(self, column: str) -> str:
        """An expression for the cell stripped of white space, as by `str.strip`. An empty one is the empty string."""
        cell = f"c{self._position[column]}::VARCHAR"
        # Trimming every cell would take longer than reading it, so those with visible ASCII at both ends are spared.
        spaced = f"{cell} < '!' OR {cell} > '~' OR ({cell})[-1] NOT BETWEEN '!' AND '~'"
        return f"coalesce(CASE WHEN {spaced} THEN trim({cell}, {_SPACES}) ELSE {cell} END, '')"

    @abstractmethod
    def as_numbers(self, columns: Sequence[str]) -> list[str]:
        """Expressions whose values `as_matrix` makes floats of. A cell that is empty or not a number is NaN."""

    @abstractmethod
    def as_matrix(self, values: Sequence["pa.Array"]) -> Floats:
        """As [row, column]."""

    def text(self, columns: Sequence[str]) -> list[list[str]]:
        """The named columns, whole."""
        if self.most_rows * len(columns) > MOST_CELLS:
            raise TooLargeError(f"{self.path} has more than {MOST_CELLS:,} cells")
        whole: list[list[str]] = [[] for _ in columns]
        for parts in self.texts(columns, 100_000):
            for column, part in zip(whole, parts, strict=True):
                column += part
        return whole

    def texts(self, columns: Sequence[str], rows: int) -> Iterator[list[list[str]]]:
        """The named columns, up to this many rows at a time."""
        done = 0
        for batch in self.stream([self.ragged, *map(self.as_text, columns)], rows):
            ragged, *cells = (column.to_pylist() for column in batch.columns)
            if fields := next(filter(None, ragged), 0):
                raise InputError(f"{self.path}, row {done + ragged.index(fields) + 1}: {self.misfit(fields)}")
            done += len(batch)
            yield cells

    def stream(self, expressions: Sequence[str], rows: int) -> Iterator["pa.RecordBatch"]:
        """The expressions' values, up to this many rows at a time."""
        selected = ", ".join(f"{expression} AS v{at}" for at, expression in enumerate(expressions))
        with naming_errors(self.path), self._connection.cursor() as cursor:
            cursor.execute(SESSION)
            yield from filter(len, cursor.sql(f"SELECT {selected} FROM {self._source}").to_arrow_reader(rows))
