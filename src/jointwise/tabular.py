"""Read CSV, TSV and Parquet tables, and write Parquet: the one home of DuckDB."""

import csv
import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Array, Floats
from .errors import InputError, first_repeat, listing

if TYPE_CHECKING:
    import duckdb

SUFFIXES = (".csv", ".tsv", ".parquet")

# Left to the sniffer, labels that start with ' or # would be read as quotes or comments.
_DIALECT = "all_varchar=true, header=false, quote='\"', escape='\"', comment=''"
_ROWS_ABOVE_HEADER = 20


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _connect() -> "duckdb.DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def open_sheet(path: Path, key: str | None = None) -> Iterator["Sheet"]:
    """Open a table. `key` is a column that it must have, which tells the header from a title above it."""
    import duckdb

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with _connect() as connection:
        try:
            yield Sheet(connection, path, key)
        except duckdb.Error as error:
            lines = [line for line in str(error).split("Possible")[0].split("The search")[0].splitlines() if line]
            cause = "; ".join(line[:200] for line in lines[:3])
            if "utf-8" in cause or "unicode" in cause:
                cause = "it is not UTF-8 text; save it as UTF-8"
            raise InputError(f"{path}: cannot read the table: {cause}") from None


class Sheet:
    """One table on disk. Cells are text as typed until they are asked for as numbers."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", path: Path, key: str | None) -> None:
        self.path = path
        self._connection = connection
        literal = _quoted(glob.escape(str(path.resolve())))
        if path.suffix.lower() == ".parquet":
            self._source = f"read_parquet({literal}, hive_partitioning=false)"
            described = connection.sql(f"DESCRIBE FROM {self._source}").fetchall()
            header = [str(row[0]) for row in described]
            self._cells = ['"' + name.replace('"', '""') + '"' for name in header]
            self._types = [str(row[1]) for row in described]
        else:
            header = self._open_text(literal, key)
            self._types = ["VARCHAR"] * len(header)
        header = [name.strip() for name in header]
        if key and key not in header:
            header = [key if name.casefold() == key else name for name in header]
        self._position = {name: at for at, name in enumerate(header) if name and name != "__index_level_0__"}
        self.columns = list(self._position)
        if repeated := first_repeat(name for name in header if name):
            raise InputError(f"{path}: the column {repeated!r} is there twice")
        if key and key not in self._position:
            raise InputError(f"{path}: there is no {key!r} column; the header has {listing(header)}")

    def _open_text(self, literal: str, key: str | None) -> list[str]:
        if not self.path.stat().st_size:
            raise InputError(f"{self.path}: the file is empty")
        sniffed = f"SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv({literal}, {_DIALECT}, sample_size=200)"
        delimiter, skipped, width = self._connection.sql(sniffed).fetchall()[0]
        self._cells = [f"c{at}" for at in range(width)]
        columns = ", ".join(f"'{cell}': 'VARCHAR'" for cell in self._cells)
        filled = (
            f"FROM read_csv({literal}, {_DIALECT}, auto_detect=false, hive_partitioning=false, skip={skipped}, "
            f"delim={_quoted(delimiter)}, columns={{{columns}}}) WHERE trim(concat({', '.join(self._cells)})) <> ''"
        )
        top = self._connection.sql(f"{filled} LIMIT {_ROWS_ABOVE_HEADER}").fetchall()
        rows = [[cell or "" for cell in row] for row in top] or [[]]
        keyed = [at for at, row in enumerate(rows) if key in (cell.strip().casefold() for cell in row)]
        if not keyed and (skipped or width == 1):
            self._refuse_ragged_rows()
        above = keyed[0] if keyed else 0
        self._source = f"({filled} OFFSET {above + 1})"
        return rows[above]

    def _refuse_ragged_rows(self) -> None:
        """DuckDB answers a ragged row by skipping all above it or by seeing one column. Name the row instead."""
        for delimiter in "\t;,":
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                reader = csv.reader(file, delimiter=delimiter)
                widths = [(reader.line_num, len(row)) for row in reader if row]
            header = next(((line, width) for line, width in widths[:_ROWS_ABOVE_HEADER] if width > 1), None)
            if header is None:
                continue
            for line, width in widths:
                if line > header[0] and width != header[1]:
                    raise InputError(f"{self.path}, line {line}: {width} fields, but line {header[0]} has {header[1]}")
            return

    def text(self, columns: Sequence[str]) -> list[list[str]]:
        """The named columns without surrounding spaces. An empty cell is the empty string."""
        cells = (f"coalesce(trim({self._cells[self._position[name]]}::VARCHAR), '')" for name in columns)
        return [column.tolist() for column in self._fetch(list(cells))]

    def numbers(self, columns: Sequence[str]) -> Floats:
        """The named columns as [row, column]. A cell that is empty or not a number is NaN."""
        positions = [self._position[name] for name in columns]
        kind = "FLOAT" if all(self._types[at] == "FLOAT" for at in positions) else "DOUBLE"
        cells = [
            f"replace({self._cells[at]}, ',', '.')" if self._types[at] == "VARCHAR" else self._cells[at]
            for at in positions
        ]
        return np.stack(self._fetch([f"coalesce(TRY_CAST({cell} AS {kind}), 'nan')" for cell in cells]), axis=1)

    def _fetch(self, expressions: list[str]) -> list[Array]:
        selected = ", ".join(f"{expression} AS v{at}" for at, expression in enumerate(expressions))
        fetched = self._connection.sql(f"SELECT {selected} FROM {self._source}").fetchnumpy()
        return [np.asarray(column) for column in fetched.values()]


def write_parquet(path: Path, columns: Mapping[str, Array]) -> None:
    """Write float arrays as DOUBLE, integer ones as INTEGER and the rest as text. NaN, -1 and None become null."""
    import duckdb

    if clash := first_repeat(name.casefold() for name in columns):
        raise InputError(
            f"two columns would be called {clash!r} in Parquet, which ignores case; write CSV or JSON Lines"
        )
    casts = {"f": "{}::DOUBLE", "i": "nullif({}, -1)::INTEGER"}
    selected = ", ".join(
        casts.get(column.dtype.kind, "{}::VARCHAR").format(f"v{at}") + ' AS "' + name.replace('"', '""') + '"'
        for at, (name, column) in enumerate(columns.items())
    )
    with _connect() as connection:
        connection.register("answers", {f"v{at}": column for at, column in enumerate(columns.values())})
        try:
            connection.execute(
                f"COPY (SELECT {selected} FROM answers) TO {_quoted(str(path))} (FORMAT parquet, USE_TMP_FILE false)"
            )
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
