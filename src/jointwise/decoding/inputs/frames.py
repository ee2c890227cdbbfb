"""Data frames as arrays with named columns, their rows joined by id."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Ints
from ...base.errors import InputError, first_repeat, listing
from ...base.frames import Frame, as_frame, cells_of, index_of, is_frame, matrix_of
from ...base.ids import id_key
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, as_scores


class Named(NamedTuple):
    """These are the contents of one data frame of scores."""

    values: Array
    labels: list[Any] | None  # of its columns; None for one column of votes
    row_index: Any  # the frame's, if it has one
    library: str


def join_order(ids: Sequence[Any], source: str, wanted: Sequence[Any], wanted_source: str) -> Ints | None:
    """The row of `ids` for each of the `wanted` ids; None if they are already in that order."""
    if ids == wanted:
        return None
    ids = list(map(id_key, ids))
    wanted = list(map(id_key, wanted))
    if ids == wanted:
        return None
    refuse_repeats(wanted, wanted_source)
    rows = {each: row for row, each in enumerate(ids)}
    if len(rows) < len(ids):
        refuse_repeats(ids, source)
    for row, each in enumerate(wanted):
        if each not in rows:
            raise InputError(f"{source} has no row for the id {each!r}, which is in row {row + 1} of {wanted_source}")
    if len(ids) > len(wanted):
        row = min(rows[each] for each in rows.keys() - set(wanted))
        raise InputError(f"{wanted_source} has no row for the id {ids[row]!r}, which is in row {row + 1} of {source}")
    return np.array([rows[each] for each in wanted], int)


def refuse_repeats(ids: Sequence[Any], source: str) -> None:
    if len(set(ids)) < len(ids):
        repeated = first_repeat(ids)
        first, second, *_ = (row for row, each in enumerate(ids, 1) if each == repeated)
        raise InputError(f"{source}: the id {repeated!r} is in both row {first} and row {second}")


def read_frames(model: Model, scores: Mapping[str, Any]) -> tuple[dict[str, Named], list[Any] | None]:
    """The decisions given as frames, and their ids. Rows follow the first one's `id` column, or else its index."""
    given = {name: _framed(source, scores.get(name)) for name, source in model.sources.items()}
    frames = {name: as_frame(each, f"the data frame of {name}") for name, each in given.items() if is_frame(each)}
    if not frames:
        return {}, None
    has_ids = {name: "id" in frame.columns and "id" not in model.sources[name].codes for name, frame in frames.items()}
    orders, ids = join_frames(frames, has_ids)
    named = {}
    for name, frame in frames.items():
        columns = frame.drop("id") if has_ids[name] else frame
        values, labels = _values_and_labels(model.sources[name], columns)
        library = type(given[name]).__module__.partition(".")[0]
        named[name] = Named(values[orders[name]] if name in orders else values, labels, index_of(frame), library)
    return named, ids


def _framed(source: DecisionSpec, given: Any) -> Any:
    """A series of votes as a frame, so that it is joined by its index too."""
    return given.to_frame() if source.votes and hasattr(given, "to_frame") and not is_frame(given) else given


def _values_and_labels(source: DecisionSpec, columns: Frame) -> tuple[Array, list[Any] | None]:
    if not source.votes:
        return as_scores(matrix_of(columns), f"the data frame of {source.name}"), columns.columns
    has_a_column_a_label = len(columns.columns) > 1 or any(str(name) in source.codes for name in columns.columns)
    if source.multi_label and has_a_column_a_label:
        return matrix_of(columns), columns.columns
    if len(columns.columns) != 1:
        raise InputError(f"the votes of {source.name} are one column, but its data frame has {len(columns.columns)}")
    return np.fromiter(cells_of(columns, columns.columns[0]), object, len(columns)), None


def join_frames(frames: Mapping[str, Frame], has_ids: Mapping[str, bool]) -> tuple[dict[str, Ints], list[Any] | None]:
    """The order of rows that lines each frame up with the first, where it needs one; and the examples' ids.

    They are joined by their `id` columns if all have one, and else by their indexes.
    """
    by_id = all(has_ids.values())
    orders = {}
    first: tuple[list[Any], str] | None = None
    needs_joining = by_id or len(frames) > 1
    for name, frame in frames.items():
        keys = cells_of(frame, "id") if by_id else index_of(frame)
        if needs_joining and keys is not None:
            # NumPy would make integers of times, and floats of integers that can be null.
            these = list(keys), f"the {'data frame' if by_id else 'index'} of {name}"
            first = first or these
            order = join_order(*these, *first)
            if order is not None:
                orders[name] = order
    if by_id:
        return orders, first[0] if first else None
    ids = [cells_of(frames[name][orders.get(name, slice(None))], "id") for name in frames if has_ids[name]]
    if any(list(map(id_key, each)) != list(map(id_key, ids[0])) for each in ids[1:]):
        lacking = listing(name for name in frames if not has_ids[name])
        raise InputError(f"the data frames' ids are in different orders; to join them, give {lacking} an `id` column")
    return orders, ids[0] if ids else None


def require_same_index(labels: Any, what: str, batch: Batch) -> None:
    """Labels go by position. With an index unlike the scores', the user may have meant either, so they must say."""
    if batch.index is None:
        return
    index = index_of(labels)
    if index is not None and list(index) != list(batch.index):
        raise InputError(
            f"the index of `{what}` is not that of the scores or features; give both an `id` column, align them with "
            ".loc, or match by position with .to_numpy()"
        )


def frame_columns(given: object, what: str, batch: Batch, id_is_label: bool = False) -> dict[str, list[Any]]:
    """A frame of labels by column, in the order of the batch's ids if both have them."""
    frame = as_frame(given, f"`{what}`")
    if repeated := first_repeat(map(str, frame.columns)):
        raise InputError(f"`{what}` has the column {repeated!r} twice")
    columns = {str(name): cells_of(frame, name) for name in frame.columns}
    ids = None if id_is_label else columns.pop("id", None)
    order = None
    if ids is None or batch.ids is None:
        require_same_index(frame, what, batch)
    else:
        order = join_order(ids, f"`{what}`", batch.ids, "the batch")
    return {name: cells if order is None else [cells[row] for row in order.tolist()] for name, cells in columns.items()}
