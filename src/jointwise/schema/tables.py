"""Load the tables that a schema names or holds."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import InputError, SchemaError
from ..base.files import Encodings
from ..base.frames import as_frame, cells_of, is_frame
from ..base.tabular.opening import open_sheet
from ..base.tabular.sheet import MOST_CELLS
from .document import is_null, listed, mapping
from .language.vocabulary import Table


class Sources(NamedTuple):
    """These say where a schema's files are, and record those that were read."""

    folder: Path  # that paths are relative to
    encodings: Encodings
    files: list[Path]  # all that have been read
    tables: list[tuple[object, Table]]  # likewise, each after what it was read from


def load_table(source: Any, sources: Sources, keys: Sequence[str] = ()) -> Table:
    """Read a table with every cell as text."""
    if isinstance(source, str | PathLike):
        sources.files.append(sources.folder / str(source))
        try:
            with open_sheet(sources.files[-1], keys, sources.encodings) as sheet:
                names, columns = sheet.columns, sheet.text(sheet.columns)
        except InputError as error:
            raise SchemaError(str(error)) from None
    elif isinstance(source, Mapping) or is_frame(source):
        by_name = source if isinstance(source, Mapping) else _frame_columns(source)
        names = [str(name) for name in by_name]
        columns = [[_cell(cell) for cell in listed(cells, f"the column {name}")] for name, cells in by_name.items()]
        if len({len(column) for column in columns}) > 1:
            raise SchemaError("the columns differ in length")
    else:
        rows = [mapping(row, "a row") for row in listed(source, "a table that is not a file")]
        header = list(dict.fromkeys(name for row in rows for name in row))
        if len(header) * len(rows) > MOST_CELLS:
            raise SchemaError(f"the table has more than {MOST_CELLS:,} cells")
        names = [str(name) for name in header]
        columns = [[_cell(row.get(name)) for row in rows] for name in header]
    table = Table(tuple(names), tuple(map(dict, map(zip, repeat(names), zip(*columns, strict=True)))))
    sources.tables.append((source, table))
    return table


def _frame_columns(source: object) -> dict[str, list[Any]]:
    try:
        frame = as_frame(source, "it")
    except InputError as error:
        raise SchemaError(str(error)) from None
    return {name: cells_of(frame, name) for name in frame.columns}


def _cell(value: object) -> str:
    # Data frames hold NaN or NA where a file has an empty cell.
    return "" if is_null(value) or (not isinstance(value, str) and str(value) in ("nan", "<NA>")) else str(value)
