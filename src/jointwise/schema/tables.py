"""Load the tables that a schema names or holds."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import InputError, SchemaError
from ..language.vocabulary import Table
from ..tabular import open_sheet
from .values import is_null, listed, mapping


def load_table(source: Any, folder: Path, files: list[Path], key: str | None = None) -> Table:
    """Read a table with every cell as text. If it is a file, note it in `files`."""
    if isinstance(source, str | PathLike):
        files.append(folder / str(source))
        try:
            with open_sheet(files[-1], key) as sheet:
                names, columns = sheet.columns, sheet.text(sheet.columns)
        except InputError as error:
            raise SchemaError(str(error)) from None
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        keys = list(source if isinstance(source, Mapping) else source.columns)
        names = [str(name) for name in keys]
        columns = [[_cell(cell) for cell in listed(source[name], f"the column {name}")] for name in keys]
        if len({len(column) for column in columns}) > 1:
            raise SchemaError("the columns differ in length")
    else:
        rows = [mapping(row, "a row") for row in listed(source, "a table that is not a file")]
        keys = list(dict.fromkeys(name for row in rows for name in row))
        names = [str(name) for name in keys]
        columns = [[_cell(row.get(name)) for row in rows] for name in keys]
    return Table(tuple(names), tuple(dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)))


def _cell(value: object) -> str:
    # Data frames hold NaN or NA where a file has an empty cell.
    return "" if is_null(value) or (not isinstance(value, str) and str(value) in ("nan", "<NA>")) else str(value)
