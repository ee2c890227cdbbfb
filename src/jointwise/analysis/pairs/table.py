"""Check a table of scored pairs, and number its records."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError, JointwiseWarning, listing, unknown
from ...engines.scores import PROBABILITY_FLOOR

if TYPE_CHECKING:
    import pyarrow as pa

SOURCE = "source_dataset"  # Splink's column for the table that a record is from
_USUAL = "left", "right", "probability"
_SPLINK = "unique_id_l", "unique_id_r", "match_probability"


class Pairs(NamedTuple):
    """Each pair once. In a link, the left records are numbered before the right."""

    rows: Ints  # of the table
    left: Ints
    right: Ints
    odds: Floats  # their logarithms
    records: "pa.Table"  # "record", and its SOURCE if the table has those
    lefts: int  # in a link, how many records are on the left


def columns_to_read(columns: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Left, right and score; and then both sources, if Splink wrote them."""
    names = [
        wanted if wanted in columns or wanted != usual or splink not in columns else splink
        for wanted, usual, splink in zip(asked, _USUAL, _SPLINK, strict=True)
    ]
    for name in (name for name in names if name not in columns):
        raise InputError(f"the pairs: {unknown('column', name, columns)}; name theirs with left, right and score")
    if len(set(names)) < 3:
        raise InputError(f"left, right and score must be three columns, not {listing(names)}")
    sources = [f"{SOURCE}_l", f"{SOURCE}_r"]
    return names + sources * (set(sources) <= set(columns))


def logit(chances: Floats) -> Floats:
    """As in decoding, 0 and 1 are very sure but not certain, so that they can contradict each other."""
    odds: Floats = np.log(np.maximum(chances, PROBABILITY_FLOOR) / np.maximum(1 - chances, PROBABILITY_FLOOR))
    return odds


def encoded(*columns: "pa.ChunkedArray") -> tuple[Ints, "pa.Array"]:
    """The columns end to end, as numbers into their distinct values; -1 for a cell that is empty."""
    import pyarrow as pa

    plain = [each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in columns]
    try:
        if len({each.type for each in plain}) > 1 or plain[0].type in (pa.string_view(), pa.null()):
            plain = [each.cast(pa.large_string()) for each in plain]
        whole = pa.chunked_array([chunk for each in plain for chunk in each.chunks], plain[0].type).combine_chunks()
        found = whole.dictionary_encode()
    except pa.ArrowException:
        raise InputError(f"ids must be text or numbers, not {columns[0].type}") from None
    numbers, values = found.indices.fill_null(-1).to_numpy(), found.dictionary
    text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    blank = values.index("").as_py() if text else -1
    if pa.types.is_floating(values.type):
        blank = next(iter(np.flatnonzero(np.isnan(values.to_numpy()))), -1)
    return (numbers if blank < 0 else np.where(numbers == blank, -1, numbers)), values


def read_pairs(table: "pa.Table", linking: bool, locate: Callable[[int], str]) -> Pairs:
    """`table` has the `columns_to_read`."""
    import pyarrow as pa

    size, chances = len(table), _chances(table, locate)
    numbers, ids = encoded(*table.columns[:2])
    records = {"record": ids}
    sources, names = encoded(*table.columns[3:]) if table.num_columns > 3 else (numbers[:0], None)
    for first, codes in ((0, numbers), (3, sources)):
        for at in np.flatnonzero(codes < 0)[:1].tolist():
            raise InputError(f"{locate(at % size)}: {table.column_names[first + at // size]} is empty")
    if names is not None:
        keys, numbers = np.unique(sources.astype(np.int64) * len(ids) + numbers, return_inverse=True)
        records = {SOURCE: names.take(keys // max(len(ids), 1)), "record": ids.take(keys % max(len(ids), 1))}
    known, left, right, lefts = pa.table(records), numbers[:size], numbers[size:], 0
    if linking:
        if names is not None:
            left, right = _by_source(sources, len(names), left, right, locate)
        sides = np.zeros((2, len(known)), bool)
        sides[0, left] = sides[1, right] = True
        for record in np.flatnonzero(sides.all(axis=0))[:1].tolist():
            on_left, on_right = locate(int((left == record).argmax())), locate(int((right == record).argmax()))
            both = (
                f"the id {known['record'][record].as_py()!r} is on the left ({on_left}) and on the right ({on_right})"
            )
            if tuple(table.column_names[:2]) == _SPLINK[:2]:
                raise InputError(f"{both}, so these are pairs within one table; cluster them")
            warnings.warn(f"{both}; they are taken for two records, one of each table", JointwiseWarning, 3)
        number, lefts = (np.cumsum(sides) - 1).reshape(sides.shape), int(sides[0].sum())
        known, left, right = known.take(np.nonzero(sides)[1]), number[0, left], number[1, right]
    else:
        left, right = np.minimum(left, right), np.maximum(left, right)
    rows = _once(left.astype(np.int64) * len(known) + right, chances, locate)
    rows = rows[left[rows] != right[rows]]  # a record is with itself in any case
    return Pairs(rows, left[rows], right[rows], logit(chances[rows]), known, lefts)


def _chances(table: "pa.Table", locate: Callable[[int], str]) -> Floats:
    import pyarrow as pa

    try:
        chances: Floats = table[2].cast(pa.float64()).to_numpy()
    except pa.ArrowException as error:
        raise InputError(f"{table.column_names[2]} must hold probabilities: {error}") from None
    for row in np.flatnonzero(~((chances >= 0) & (chances <= 1 + 1e-6)))[:1].tolist():
        found = "empty or not a number" if np.isnan(chances[row]) else f"{chances[row]:g}, which is not from 0 to 1"
        raise InputError(f"{locate(row)}: {table.column_names[2]} is {found}")
    return chances


def _by_source(sources: Ints, count: int, left: Ints, right: Ints, locate: Callable[[int], str]) -> tuple[Ints, Ints]:
    """With all the records of one source on the left."""
    one, other = sources.reshape(2, -1)
    for row in np.flatnonzero((one == other) | (np.maximum(one, other) > 1 if count > 2 else False))[:1].tolist():
        raise InputError(f"{locate(row)}: a link is between two sources, with a record of each; cluster these pairs")
    return np.where(one == 0, left, right), np.where(one == 0, right, left)


def _once(keys: Ints, chances: Floats, locate: Callable[[int], str]) -> Ints:
    """The first row of each pair."""
    if np.diff(np.sort(keys)).all():
        return np.arange(len(keys))
    _, firsts, same = np.unique(keys, return_index=True, return_inverse=True)
    for row in np.flatnonzero(np.abs(chances - chances[firsts[same]]) > 1e-9)[:1].tolist():
        first = int(firsts[same[row]])
        raise InputError(
            f"{locate(row)}: the pair has the probability {chances[row]:g}, but {chances[first]:g} in "
            f"{locate(first)}; keep one, or their mean"
        )
    return np.sort(firsts)
