"""Open a table in the format that its name gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import UTF8, Encodings, format_of, scratch_folder
from .delimited import DelimitedSheet, Headers
from .parquet import ParquetSheet
from .sheet import SESSION, Sheet, naming_errors

SUFFIXES = (".csv", ".tsv", ".parquet")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")

# With more threads, DuckDB reads ahead of a stream without bound.
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1, "enable_external_file_cache": False}


@contextmanager
def open_sheet(
    path: Path, keys: Sequence[str] = (), encodings: Encodings = UTF8, headers: Headers = ()
) -> Iterator[Sheet]:
    """`keys` are columns of which the header has one, which tells it from a title above it."""
    import duckdb

    if format_of(path) in WORKBOOKS:
        raise InputError(f"{path}: a workbook cannot be read; save its sheet as CSV")
    if format_of(path) in (".jsonl", ".ndjson", ".json", ".npy", ".npz"):
        raise InputError(
            f"{path}: expected a table here; JSON Lines is read from .jsonl, and holds its own gold and pins"
        )
    if not path.exists():
        raise InputError(f"{path}: no such file")
    with scratch_folder() as scratch, duckdb.connect(config=_SETTINGS) as connection:
        with naming_errors(path):
            connection.execute(SESSION)
            if path.is_dir() or format_of(path) == ".parquet":
                sheet: Sheet = ParquetSheet(connection, path)
            else:
                sheet = DelimitedSheet(connection, path, keys, encodings, scratch / "table.csv", headers)
        yield sheet
