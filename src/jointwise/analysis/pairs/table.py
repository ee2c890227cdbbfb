"""Read a table of scored pairs: find its columns, check them, and number its records."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError, JointwiseWarning, listing, unknown
from ...base.names import WHITE_SPACE, folded, respelt
from ...engines.scores import PROBABILITY_FLOOR

SOURCE = "source_dataset"  # Splink's column for the table that a record is from
MATCH_WEIGHT = "match_weight"  # Splink's log odds, in bits
_USUAL = "left", "right", "probability"
_SPLINK = "unique_id_l", "unique_id_r", "match_probability"

Source: TypeAlias = str | Sequence[str] | None

if TYPE_CHECKING:
    import pyarrow as pa

# By a float's width in bits, the size from which it cannot hold every whole number.
_FIRST_INEXACT = {16: 2**11, 32: 2**24, 64: 2**53}

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_BITS = 1100  # an infinite match weight is a Bayes factor that overflowed, which a float does at 1,024 bits
_ROUNDING = 0.0051  # by which a probability with two decimals can differ from its match weight's
_NAME_THE_SOURCE = "if they are from several tables, name the column that says which with `source`"


class PairColumns(NamedTuple):
    """The columns by their roles, as the table spells them."""

    ids: tuple[str, str]
    probability: str | None
    weight: str | None  # of Splink's; there is this or a probability, or both
    sources: tuple[str, ...]  # the left record's and the right's, or none
    source_name: str  # the column for a record's source in gold and in clusters
    described: tuple[str, ...]  # with no sources, two columns that say something else of the two records, if any do

    @property
    def from_splink(self) -> bool:
        return _sides(self.ids[0]) == [folded(name) for name in self.ids]

    @property
    def numbers(self) -> list[str]:
        return [name for name in (self.probability, self.weight) if name]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.ids, *self.numbers, *self.sources, *self.described]))


def find_columns(header: Sequence[str], left: str, right: str, score: str, source: Source) -> PairColumns:
    """Splink's columns stand in for those that have their default names, and letter case does not matter."""
    header = [name for name in header if isinstance(name, str)]
    found = []
    for asked, usual, splink in zip((left, right, score), _USUAL, _SPLINK, strict=True):
        choices = [asked, splink] if asked == usual else [asked]
        present = _present(choices, header)
        if not present:
            raise InputError(f"the pairs: {unknown('column', asked, header)}; name theirs with left, right and score")
        found.append(present[0])
    if len(set(found)) < 3:
        raise InputError(f"left, right and score must be three columns, not {listing(found)}")
    left, right, score = found
    has_weights = folded(score) in (_SPLINK[2], MATCH_WEIGHT)
    weight = next(iter(_present([MATCH_WEIGHT], header)), None) if has_weights else None
    sources, source_name = _sources(header, source)
    described = () if sources else _first_described([name for name in header if name not in found])
    return PairColumns((left, right), None if score == weight else score, weight, sources, source_name, described)


def _present(names: Sequence[str], header: Sequence[str]) -> list[str]:
    return [name for name in respelt(names, header) if name in header]


def _sides(name: str) -> list[str]:
    """The two columns that Splink makes of one, given that one's name or the left one's."""
    stem = folded(name).removesuffix("_l")
    return [f"{stem}_l", f"{stem}_r"]


def _sources(header: Sequence[str], source: Source) -> tuple[tuple[str, ...], str]:
    if source is None:
        present = _present(_sides(SOURCE), header)
        return tuple(present) if len(present) == 2 else (), SOURCE
    names = _sides(source) if isinstance(source, str) else list(source)
    if len(names) != 2:
        raise InputError(f"`source` is one name, as in NAME_l and NAME_r, or two columns, not {listing(names)}")
    names = respelt(names, header)
    for name in names:
        if name not in header:
            raise InputError(f"the source of the pairs: {unknown('column', name, header)}")
    return tuple(names), source.removesuffix("_l") if isinstance(source, str) else "source"


def _first_described(header: Sequence[str]) -> tuple[str, ...]:
    """Splink writes the column of sources before all others that describe a record, whatever it is called."""
    pairs = (_present(_sides(name), header) for name in header if folded(name).endswith("_l"))
    return next((tuple(pair) for pair in pairs if len(pair) == 2), ())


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


class Pairs(NamedTuple):
    """Each pair once. In a link, the left records are numbered before the right."""

    rows: Ints  # of the table
    left: Ints
    right: Ints
    odds: Floats  # their logarithms
    records: "pa.Table"  # "record", after its source if the table has those
    lefts: int  # in a link, how many records are on the left
    sources: Ints | None  # [record]


def logit(chances: Floats) -> Floats:
    """As in decoding, 0 and 1 are very sure but not certain, so that they can contradict each other."""
    odds: Floats = np.log(np.maximum(chances, PROBABILITY_FLOOR) / np.maximum(1 - chances, PROBABILITY_FLOOR))
    return odds


def read_pairs(table: "pa.Table", columns: PairColumns, linking: bool, locate: Callable[[int], str]) -> Pairs:
    """`table` has at least the `columns`."""
    import pyarrow as pa

    size, odds = len(table), _log_odds(table, columns, locate)
    numbers, ids = _numbered(table, columns.ids, locate)
    records, names, record_sources = {"record": ids}, None, None
    if columns.sources:
        sources, names = _numbered(table, columns.sources, locate)
        keys, numbers = np.unique(sources.astype(np.int64) * len(ids) + numbers, return_inverse=True)
        record_sources, record_ids = np.divmod(keys, max(len(ids), 1))
        records = {columns.source_name: names.take(record_sources), "record": ids.take(record_ids)}
    known = pa.table(records)
    left = numbers[:size]
    right = numbers[size:]
    lefts = 0
    if linking:
        if names is not None:
            left, right = _by_source(sources, len(names), left, right, locate)
        sides = np.zeros((2, len(known)), bool)
        sides[0, left] = sides[1, right] = True
        for record in np.flatnonzero(sides.all(axis=0))[:1].tolist():
            on_left = locate(int((left == record).argmax()))
            on_right = locate(int((right == record).argmax()))
            both = (
                f"the id {known['record'][record].as_py()!r} is on the left ({on_left}) and on the right ({on_right})"
            )
            if columns.from_splink:
                raise InputError(f"{both}, so these are pairs within one table; cluster them, or {_NAME_THE_SOURCE}")
            warnings.warn(f"{both}; they are taken for two records, one of each table", JointwiseWarning, 3)
        number = (np.cumsum(sides) - 1).reshape(sides.shape)
        lefts = int(sides[0].sum())
        known = known.take(np.nonzero(sides)[1])
        left = number[0, left]
        right = number[1, right]
        record_sources = None  # the side says as much
    else:
        left, right = np.minimum(left, right), np.maximum(left, right)
    if columns.from_splink and not columns.sources:
        _refuse_shared_ids(table, columns, numbers, locate)
    rows = _once(left.astype(np.int64) * len(known) + right, odds, locate)
    rows = rows[left[rows] != right[rows]]  # a record is with itself in any case
    return Pairs(rows, left[rows], right[rows], odds[rows], known, lefts, record_sources)


def _numbered(table: "pa.Table", names: tuple[str, ...], locate: Callable[[int], str]) -> tuple[Ints, "pa.Array"]:
    """As `encoded`, for columns in which no cell may be empty."""
    numbers, values = encoded(*(table[name] for name in names))
    for at in np.flatnonzero(numbers < 0)[:1].tolist():
        column, row = divmod(at, len(table))
        raise InputError(f"{locate(row)}: {names[column]} is empty")
    return numbers, values


def _refuse_shared_ids(table: "pa.Table", columns: PairColumns, numbers: Ints, locate: Callable[[int], str]) -> None:
    """Splink never pairs a record with itself, and says the same of a record in each row. Else an id is two records."""
    size, name = len(table), columns.ids[0]
    for row in np.flatnonzero(numbers[:size] == numbers[size:])[:1].tolist():
        raise InputError(f"{locate(row)}: both records have the id {table[name][row].as_py()!r}; {_NAME_THE_SOURCE}")
    if not columns.described or table[columns.described[0]].type.num_fields:  # lists, which name no table
        return
    values, _ = encoded(*(table[column] for column in columns.described))
    by_record = np.empty(len(numbers), values.dtype)
    by_record[numbers] = values
    for at in np.flatnonzero(by_record[numbers] != values)[:1].tolist():
        side, row = divmod(at, size)
        raise InputError(
            f"{locate(row)}: the id {table[columns.ids[side]][row].as_py()!r} has another "
            f"{columns.described[side][: -len('_l')]} elsewhere, so it is two records; {_NAME_THE_SOURCE}"
        )


def _log_odds(table: "pa.Table", columns: PairColumns, locate: Callable[[int], str]) -> Floats:
    """Match weights tell apart the pairs whose probabilities have all rounded to 1."""
    if columns.probability is None:
        assert columns.weight
        odds = _from_weights(table, columns.weight)
        for row in np.flatnonzero(np.isnan(odds))[:1].tolist():
            raise InputError(f"{locate(row)}: {columns.weight} is empty or not a number")
        return odds
    chances = _numbers(table, columns.probability, "probabilities")
    for row in np.flatnonzero(~((chances >= 0) & (chances <= 1 + 1e-6)))[:1].tolist():
        found = "empty or not a number" if np.isnan(chances[row]) else f"{chances[row]:g}, which is not from 0 to 1"
        raise InputError(f"{locate(row)}: {columns.probability} is {found}")
    if columns.weight:
        odds = _from_weights(table, columns.weight)
        # Probabilities that were recalibrated afterwards leave the weights out of date.
        if (np.abs(_chances(odds) - chances) <= _ROUNDING).all():
            return odds
    return logit(chances)


def _from_weights(table: "pa.Table", name: str) -> Floats:
    odds: Floats = np.clip(_numbers(table, name, "numbers"), -_MOST_BITS, _MOST_BITS) * math.log(2)
    return odds


def _chances(odds: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(odds / 2)) / 2
    return chances


def _numbers(table: "pa.Table", name: str, what: str) -> Floats:
    import pyarrow as pa

    try:
        numbers: Floats = table[name].cast(pa.float64()).to_numpy()
    except pa.ArrowException as error:
        raise InputError(f"{name} must hold {what}: {error}") from None
    return numbers


def _by_source(sources: Ints, count: int, left: Ints, right: Ints, locate: Callable[[int], str]) -> tuple[Ints, Ints]:
    """With all the records of one source on the left."""
    one, other = sources.reshape(2, -1)
    for row in np.flatnonzero((one == other) | (np.maximum(one, other) > 1 if count > 2 else False))[:1].tolist():
        raise InputError(f"{locate(row)}: a link is between two sources, with a record of each; cluster these pairs")
    return np.where(one == 0, left, right), np.where(one == 0, right, left)


def _once(keys: Ints, odds: Floats, locate: Callable[[int], str]) -> Ints:
    """The first row of each pair."""
    if np.diff(np.sort(keys)).all():
        return np.arange(len(keys))
    chances = _chances(odds)
    _, firsts, same = np.unique(keys, return_index=True, return_inverse=True)
    for row in np.flatnonzero(np.abs(chances - chances[firsts[same]]) > 1e-9)[:1].tolist():
        first = int(firsts[same[row]])
        raise InputError(
            f"{locate(row)}: the pair has the probability {chances[row]:g}, but {chances[first]:g} in "
            f"{locate(first)}; keep one, or their mean"
        )
    return np.sort(firsts)
