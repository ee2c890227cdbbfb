"""The columns of a table of answers, and the data frame that they make."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Array, Ints
from ...base.errors import InputError, unknown
from ...base.frames import from_arrow
from ...base.ids import ArrowIds, ids_at
from ..inputs.batch import Batch

_LIBRARIES = ("pandas", "polars", "pyarrow")


class Coded(NamedTuple):
    """This is text from a short list. The code -1 is an empty cell."""

    codes: Ints
    names: Sequence[str]

    def texts(self) -> Array:
        return np.array([*self.names, None], object)[self.codes]


class Column(NamedTuple):
    """This is one column of a table of answers."""

    # Coded text, ids, or an array: of floats with NaN for empty, of integers with -1, or of objects with None.
    values: Any
    place: tuple[int, ...] = ()  # orders the columns of pieces that do not all have the same ones

    def take(self, rows: Ints) -> "Column":
        values = self.values
        if isinstance(values, Coded):
            return self._replace(values=values._replace(codes=values.codes[rows]))
        return self._replace(values=values[rows] if isinstance(values, np.ndarray) else ids_at(values, rows))

    def emptied(self) -> "Column":
        return self._replace(
            values=self.values[:0].copy() if isinstance(self.values, np.ndarray) else np.empty(0, object)
        )

    def blank(self, size: int) -> "Column":
        dtype = self.values.dtype
        return self._replace(values=np.full(size, {"f": np.nan, "i": -1}.get(dtype.kind), dtype))


Columns: TypeAlias = dict[str, Column]


def as_arrow(values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, ArrowIds):
        return values.array
    if isinstance(values, Coded):
        codes = pa.array(values.codes.astype(np.int32), mask=values.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, pa.array(values.names, pa.string()), safe=False)
    kind = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if kind == "f":
        return pa.array(values, pa.float64(), from_pandas=True)
    if kind == "i":
        return pa.array(values.astype(np.int32), mask=values < 0)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    texts = [value if value is None else str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(texts, pa.string())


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
