"""Number the ids in several columns, so that one id is one record whatever type each column stores it in."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ...base.arrays import Ints
from ...base.errors import InputError
from ...base.names import WHITE_SPACE

if TYPE_CHECKING:
    import pyarrow as pa

# By a float's width in bits, the size from which it cannot hold every whole number.
_FIRST_INEXACT = {16: 2**11, 32: 2**24, 64: 2**53}


def encoded(*columns: "pa.ChunkedArray") -> tuple[Ints, "pa.Array"]:
    """The columns end to end, as numbers into their distinct values; -1 for a cell that is empty."""
    import pyarrow as pa

    try:
        alike = _of_one_type([_plain(column) for column in columns])
        chunks = [chunk for column in alike for chunk in column.chunks]
        found = pa.chunked_array(chunks, alike[0].type).combine_chunks().dictionary_encode()
    except pa.ArrowException:
        raise InputError(f"ids must be text, numbers or times, not {columns[0].type}") from None
    return found.indices.fill_null(-1).to_numpy(), found.dictionary


def _plain(column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    """The values themselves, with text stripped, and with null for each empty one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string_view(), pa.null()):
        column = column.cast(pa.large_string())
    if _is_text(column):
        stripped = pc.utf8_trim(column, WHITE_SPACE)
        return pc.if_else(pc.equal(stripped, ""), None, stripped)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    return column


def _is_text(column: "pa.ChunkedArray") -> bool:
    import pyarrow as pa

    return column.type in (pa.string(), pa.large_string())


def _of_one_type(columns: Sequence["pa.ChunkedArray"]) -> Sequence["pa.ChunkedArray"]:
    """The type that holds them all without loss; as a last resort, text."""
    import pyarrow as pa

    are_floats = list(map(_is_whole_floats, columns))
    if not all(are_floats) or len({column.type for column in columns}) > 1:
        columns = [_whole(column) if floats else column for column, floats in zip(columns, are_floats, strict=True)]
    types = [column.type for column in columns]
    if len(set(types)) == 1:
        return columns
    if all(map(pa.types.is_timestamp, types)) and len({kind.tz is None for kind in types}) == 1:
        unit = max((kind.unit for kind in types), key=["s", "ms", "us", "ns"].index)
        return [column.cast(pa.timestamp(unit, types[0].tz)) for column in columns]
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("id", kind)]) for kind in types]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return [column.cast(common) for column in columns]
    return [column.cast(pa.large_string()) for column in columns]


def _is_whole_floats(column: "pa.ChunkedArray") -> bool:
    """Whether it holds whole numbers as pandas does once a column has had a gap: as floats, or as text like `7.0`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(column.type):
        return bool(pc.all(pc.equal(pc.floor(column), column)).as_py())
    if not _is_text(column) or not pc.all(pc.ends_with(column, ".0")).as_py():
        return False
    return bool(pc.all(pc.match_substring_regex(column, r"^-?\d+\.0$")).as_py())


def _whole(column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    import pyarrow as pa
    import pyarrow.compute as pc

    if _is_text(column):
        return pc.utf8_slice_codeunits(column, 0, -len(".0"))
    largest = pc.max(pc.abs(column)).as_py()
    if largest >= _FIRST_INEXACT[column.type.bit_width]:
        raise InputError(f"the id {largest!r} is a float, too large to keep every digit; read ids as integers or text")
    return column.cast(pa.int64())
