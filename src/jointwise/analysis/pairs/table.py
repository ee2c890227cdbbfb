"""Check a table of scored pairs, and number its records."""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError, JointwiseWarning
from ...engines.scores import PROBABILITY_FLOOR
from .columns import PairColumns
from .ids import encoded

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_BITS = 1100  # an infinite match weight is a Bayes factor that overflowed, which a float does at 1,024 bits
_ROUNDING = 0.0051  # by which a probability with two decimals can differ from its match weight's
_NAME_THE_SOURCE = "if they are from several tables, name the column that says which with `source`"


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
            if columns.from_splink:
                raise InputError(f"{both}, so these are pairs within one table; cluster them, or {_NAME_THE_SOURCE}")
            warnings.warn(f"{both}; they are taken for two records, one of each table", JointwiseWarning, 3)
        number, lefts = (np.cumsum(sides) - 1).reshape(sides.shape), int(sides[0].sum())
        known, left, right = known.take(np.nonzero(sides)[1]), number[0, left], number[1, right]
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
