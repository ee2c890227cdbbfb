"""A Parquet file, or a folder of them that is one partitioned table."""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..errors import InputError
from ..files import format_of
from .sheet import POSITION, Sheet, as_numpy, literal, refuse_width

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

_ROWS_IN_CACHE = 2048


def parts_of(folder: Path) -> list[Path]:
    """The files of a partitioned table, with part 2 before part 10."""
    inside = (file for file in folder.rglob("*") if format_of(file) == ".parquet" and file.is_file())
    parts = (file for file in inside if not any(name[0] in "._" for name in file.relative_to(folder).parts))
    return sorted(parts, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _range_index(connection: "duckdb.DuckDBPyConnection", file: Path) -> str | None:
    """pandas stores an index of evenly spaced numbers as a note in the metadata. This is an expression for it."""
    notes = connection.sql(f"SELECT value FROM parquet_kv_metadata({literal(file)}) WHERE key = 'pandas'").fetchall()
    try:
        (index,) = json.loads(notes[0][0])["index_columns"]
        name = str(index["name"] or "__index_level_0__").replace('"', '""')
        return f'{int(index["start"])} + {int(index["step"])} * file_row_number AS "{name}"'
    except (LookupError, TypeError, ValueError):
        return None


def _read(files: Sequence[Path], by_folder: bool) -> str:
    options = f"hive_partitioning={by_folder}, hive_types_autocast=false, union_by_name=true"
    return f"read_parquet([{', '.join(map(literal, files))}], {options})"


def _differ_only_in_case(connection: "duckdb.DuckDBPyConnection", files: Sequence[Path]) -> bool:
    """Whether any of the files has two such columns."""
    names = f"parquet_schema([{', '.join(map(literal, files))}])"
    query = f"SELECT 1 FROM {names} GROUP BY file_name, lower(name) HAVING count(DISTINCT name) > 1 LIMIT 1"
    return bool(connection.sql(query).fetchall())


def _by_exact_name(files: Sequence[Path], by_folder: bool) -> tuple[str, list[str]]:
    """The files as one table, and the names of their columns. DuckDB's own union would take `a` for `A`."""
    from pyarrow.parquet import read_schema

    numbers: dict[str, int] = {}
    runs = []
    for names, run in groupby(files, lambda file: read_schema(file).names):
        aliases = ", ".join(f"stored_{numbers.setdefault(name, len(numbers))}" for name in names)
        runs.append(f"FROM {_read(list(run), by_folder)} AS t({aliases})")
    stored = ", ".join(f"stored_{number}" for number in numbers.values())
    folders = f", * EXCLUDE ({stored})" * by_folder
    return f"(SELECT {stored}{folders} FROM ({' UNION ALL BY NAME '.join(runs)}))", list(numbers)


class ParquetSheet(Sheet):
    """This is a Parquet file, or a folder of them."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", path: Path) -> None:
        files = parts_of(path) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: the folder has no Parquet files")
        by_folder = path.is_dir() and "=" in str(files[0].parent.relative_to(path))  # as in decision=level1/
        source, exact = _read(files, by_folder), None
        if len(files) > 1 and _differ_only_in_case(connection, files):
            source, exact = _by_exact_name(files, by_folder)
        index = _range_index(connection, files[0]) if len(files) == 1 else None
        if index:
            source = f"(SELECT *, {index} FROM {source})"
        table = connection.sql(f"FROM {source}")
        refuse_width(path, len(table.columns))
        self._types = list(map(str, table.types))
        # DuckDB renames `a` to `a_1` if there is also an `A`.
        leaves = f"SELECT name FROM parquet_schema({literal(files[0])}) WHERE coalesce(num_children, 0) = 0"
        stored = exact or [str(name) for (name,) in connection.sql(leaves).fetchall()]
        renamed = exact or (len(stored) <= len(table.columns) and all(map(str.startswith, table.columns, stored)))
        header = [*stored, *table.columns[len(stored) :]] if renamed else table.columns
        numbered = f"{source} AS t({', '.join(f'c{at}' for at in range(len(table.columns)))})"
        super().__init__(connection, path, numbered, header, len(table))

    def holds_numbers(self, column: str, if_empty: bool) -> bool:
        return bool(re.fullmatch(r"FLOAT|DOUBLE|DECIMAL.*\)|\w*INT(EGER)?", self._types[self._position[column]]))

    def as_whole_number(self, column: str) -> str | None:
        at = self._position[column]
        return (
            f"c{at}::BIGINT"
            if column == POSITION or re.fullmatch("U?(TINYINT|SMALLINT|INTEGER)|BIGINT", self._types[at])
            else None
        )

    def as_numbers(self, columns: Sequence[str]) -> list[str]:
        positions = [self._position[name] for name in columns]
        kind = "FLOAT" if all(self._types[at] == "FLOAT" for at in positions) else "DOUBLE"
        return [f"coalesce(TRY_CAST(c{at} AS {kind}), 'nan')" for at in positions]

    def as_matrix(self, values: Sequence["pa.Array"]) -> Floats:
        columns = np.array(list(map(as_numpy, values)))
        rows = np.empty(columns.shape[::-1], columns.dtype)
        for start in range(0, len(rows), _ROWS_IN_CACHE):
            rows[start : start + _ROWS_IN_CACHE] = columns[:, start : start + _ROWS_IN_CACHE].T
        return rows
