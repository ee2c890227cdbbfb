"""Columns of answers as a data frame."""

from collections.abc import Sequence
from typing import Any

from ...base.errors import InputError, unknown
from ...base.frames import from_arrow
from ..inputs.batch import Batch
from .columns import Coded, Columns, as_arrow

_LIBRARIES = ("pandas", "polars", "pyarrow")


def arrow_table(columns: Columns, ids: Sequence[Any]) -> Any:
    import pyarrow as pa

    try:
        arrays = {"id": pa.array(ids)}
    except (pa.ArrowException, OverflowError, TypeError):  # of several types, as in JSON they may be
        arrays = {"id": as_arrow(ids)}
    for name, (values, _) in columns.items():
        if name != "id":
            arrays[name] = as_arrow(values).cast(pa.string()) if isinstance(values, Coded) else as_arrow(values)
    return pa.table(arrays)


def as_native(table: Any, library: str | None, batch: Batch, row_an_example: bool = True) -> Any:
    if library is not None and library not in _LIBRARIES:
        raise InputError(unknown("library", library, _LIBRARIES))
    library = library or (batch.library if batch.library in _LIBRARIES else None) or "pandas"
    return from_arrow(table, library, batch.index if row_an_example else None)
