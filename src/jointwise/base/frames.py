"""Data frames of any library: the one home of narwhals, which is loaded only when something may be a frame."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .arrays import Array
from .errors import InputError

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

Frame: TypeAlias = "nw.DataFrame[Any]"

# The packages whose objects need no look, as they are what a call that has to be quick is given.
_NEVER_FRAMES = frozenset({"builtins", "collections", "jointwise", "numpy", "pathlib", "scipy", "torch"})


def _wrapped(value: Any, what: str) -> Any:
    """A frame or a series as narwhals has it; None for anything else."""
    if type(value).__module__.partition(".")[0] in _NEVER_FRAMES:
        return None
    import narwhals.stable.v2 as nw

    try:
        wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(
            f"{what} has a column twice: {' '.join(str(error).partition('got:')[2].split()[1:])}"
        ) from None
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def is_frame(value: object) -> bool:
    try:
        wrapped = _wrapped(value, "")
    except InputError:  # for `as_frame` to report
        return True
    return wrapped is not None and type(wrapped).__name__ != "Series"


def as_frame(value: object, what: str) -> Frame:
    """A value that `is_frame`. A lazy one is computed, and its order may differ each time, so call this once."""
    import narwhals.stable.v2 as nw

    wrapped = _wrapped(value, what)
    frame: Frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    return frame


def index_of(value: object) -> Any:
    """The index of a frame or a series, if its library has indexes."""
    wrapped = _wrapped(value, "the data frame")
    if wrapped is None:
        return None
    import narwhals.stable.v2 as nw

    return nw.maybe_get_index(wrapped)


def matrix_of(frame: Frame) -> Array:
    """narwhals' own `to_numpy` looks at each column's type, which takes longer than decoding a few rows."""
    return np.asarray(frame.to_native())


def cells_of(frame: Frame, column: Any) -> list[Any]:
    return frame.get_column(column).to_list()


def series_values(value: Any) -> Any:
    """A series as an array, in which whole numbers stay whole beside a null. What is no series stays as it is."""
    series = _wrapped(value, "the series")
    if type(series).__name__ != "Series":
        return value.to_numpy() if hasattr(value, "isna") else value  # pandas' own arrays are no series to narwhals
    if series.dtype.is_integer() and series.null_count():
        return np.array(series.to_list(), object)
    return series.to_numpy()


def frame_like(kind: type, columns: Mapping[str, list[Any]]) -> Any:
    """A frame of the library that this type of frame is from."""
    import narwhals.stable.v2 as nw

    return nw.from_dict(columns, backend=kind.__module__.partition(".")[0]).to_native()  # type: ignore[arg-type]


def as_arrow(frame: Frame, columns: Sequence[str]) -> Any:
    """These columns, as an Arrow table."""
    import pyarrow as pa

    try:
        return pa.table({name: frame.get_column(name).to_arrow() for name in columns})
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"each column must hold one kind of value: {'; '.join(map(str, error.args))}") from None


def arrow_like(frame: Frame, table: Any) -> Any:
    """An Arrow table as a frame of the same library."""
    import narwhals.stable.v2 as nw

    return nw.from_arrow(table, backend=frame.implementation).to_native()


def from_arrow(table: Any, library: str, index: Any) -> Any:
    """An Arrow table as a frame of that library, with the index if the library has them."""
    import narwhals.stable.v2 as nw

    frame: Any = nw.from_arrow(table, backend=library).to_native()  # type: ignore[arg-type]
    if index is None or library != "pandas":
        return frame
    # pandas will not merge or group by a name that is both a column's and the index's.
    return frame.set_axis(index).rename_axis([None if name in frame.columns else name for name in index.names])
