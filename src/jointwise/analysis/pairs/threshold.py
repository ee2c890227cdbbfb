"""Choose the threshold by F1 on the records that have gold, with the rule in force."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, unknown
from ...base.names import respelt
from .columns import SOURCE
from .ids import encoded
from .table import Pairs

if TYPE_CHECKING:
    import pyarrow as pa

_FURTHEST = 12  # log odds
_PATIENCE = 3  # steps of 1 that do no better


def gold_columns(pairs: Pairs, columns: list[str]) -> list[str]:
    wanted = respelt([*pairs.records.column_names, "entity"], [name for name in columns if isinstance(name, str)])
    for name in (name for name in wanted if name not in columns):
        raise InputError(f"the gold: {unknown('column', name, columns)}")
    return wanted


def entities_of(pairs: Pairs, gold: "pa.Table") -> Ints:
    """For each record, a number for its entity, or -1. `gold` has the `gold_columns`."""
    gold = gold.rename_columns([*pairs.records.column_names, "entity"])
    count, keys = len(pairs.records), np.zeros(len(pairs.records) + len(gold), np.int64)
    for name in pairs.records.column_names:
        numbers, values = encoded(pairs.records[name], gold[name])
        keys = keys * (len(values) + 1) + numbers + 1
    keys, entity = np.unique(keys, return_inverse=True)[1], encoded(gold["entity"])[0]
    rows = np.flatnonzero(entity >= 0)
    by_key = np.full(len(keys), -1)
    by_key[keys[count + rows]] = entity[rows]
    for row in rows[by_key[keys[count + rows]] != entity[rows]][:1].tolist():
        raise InputError(f"the gold has more than one entity for the record {gold['record'][row].as_py()!r}")
    found: Ints = by_key[keys[:count]]
    for record in np.flatnonzero((found >= 0) & (np.bincount(keys[:count], minlength=1)[keys[:count]] > 1))[
        :1
    ].tolist():
        raise InputError(
            f"the gold's record {pairs.records['record'][record].as_py()!r} could be the left one or the right; give "
            f"the tables different ids, or the pairs {SOURCE}_l and {SOURCE}_r and the gold {SOURCE}"
        )
    if not _pairs_within(found, found >= 0, pairs.lefts):
        raise InputError(
            "no two records of the pairs have the same entity in the gold, so it cannot choose a threshold"
        )
    return found


def _pairs_within(groups: Ints, known: np.ndarray, lefts: int) -> int:
    numbers = np.unique(groups[known], return_inverse=True)[1]
    sizes = np.bincount(numbers)
    if not lefts:
        return int(sizes @ (sizes - 1)) // 2
    on_left = np.bincount(numbers[np.flatnonzero(known) < lefts], minlength=len(sizes))
    return int(on_left @ (sizes - on_left))


def f1(together: Ints, entities: Ints, lefts: int) -> float:
    """Over the pairs of records that both have gold; in a link, those with one on each side."""
    both = together.astype(np.int64) * (entities.max() + 1) + entities
    right, found, true = (_pairs_within(each, entities >= 0, lefts) for each in (both, together, entities))
    return 2 * right / (found + true)


def best_log_odds(quality: Callable[[float], float]) -> float:
    """Walk out from even odds in each direction while that helps, and then try half a step. Ties stay nearer even."""
    tried = {0.0: quality(0.0)}
    for step in (1.0, -1.0):
        at, best, idle = 0.0, tried[0.0], 0
        # Lower thresholds tangle more pairs, so a clear fall ends the walk at once.
        while idle < _PATIENCE and abs(at) < _FURTHEST and tried[at] > 0.98 * best - 1e-9:
            at += step
            tried[at] = quality(at)
            best, idle = max(best, tried[at]), 0 if tried[at] > best or not best else idle + 1
    centre = max(tried, key=lambda at: (tried[at], -abs(at)))
    tried |= {at: quality(at) for at in (centre - 0.5, centre + 0.5)}
    return max(tried, key=lambda at: (tried[at], -abs(at)))
