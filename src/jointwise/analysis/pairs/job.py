"""From checked pairs to links or clusters, at a threshold that is given or is chosen by F1 on gold."""

import functools
import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, JointwiseWarning, unknown
from ...base.names import respelt
from ...decoding.runner import Options
from ...engines.run import Run
from .solving import best_clusters, best_links
from .table import SOURCE, Pairs, encoded, logit

if TYPE_CHECKING:
    import pyarrow as pa

_FURTHEST = 12  # log odds
_PATIENCE = 3  # steps of 1 that do no better
AUTO = "auto"
_MOST_ROUNDS = 30  # of linking, to choose a threshold with no gold
_SETTLED = 0.05  # log odds

if TYPE_CHECKING:
    import pyarrow as pa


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


def log_odds_without_gold(links_at: Callable[[float], int], lefts: int, rights: int) -> float:
    """The threshold that allows for the rivals that other links remove. `links_at` counts the links at a threshold.

    A model of single pairs takes any left record and any right one to be equally likely partners. But a record's
    partner is among those that are still free, so the odds of a pair rise as the shares of free records on the two
    sides fall. A lower threshold gives more links, which lower it again, until it settles.
    """
    log_odds = 0.0
    for _ in range(_MOST_ROUNDS):
        links = links_at(log_odds)
        # The two records in question are free themselves.
        lower = sum(math.log((side - links + 1) / (side + 1)) for side in (lefts, rights))
        lower = max(lower, -_FURTHEST)
        if lower > log_odds - _SETTLED:
            break
        log_odds = lower
    return log_odds


class Resolved(NamedTuple):
    """These are the links or the clusters that were found, and the threshold that gave them."""

    pairs: Pairs
    together: Ints  # [record]
    threshold: float
    f1: float | None  # on the gold that chose the threshold

    def kept_rows(self) -> Ints:
        rows: Ints = self.pairs.rows[self.together[self.pairs.left] == self.together[self.pairs.right]]
        return rows

    def clusters(self) -> "pa.Table":
        return self.pairs.records.append_column("cluster", [np.unique(self.together, return_inverse=True)[1]])


def resolve(
    pairs: Pairs,
    linking: bool,
    threshold: float | str,
    gold: "pa.Table | None",
    options: Options,
    one_per_source: bool = False,
) -> Resolved:
    if one_per_source and pairs.sources is None:
        raise InputError("one record a source needs each record's source; name its columns with `source`")
    is_auto = isinstance(threshold, str) and threshold == AUTO
    if is_auto and not linking:
        raise InputError(f"the threshold {AUTO!r} is only for links; give clusters a number, or gold that chooses one")
    if not is_auto and not (isinstance(threshold, Real) and 0 < threshold < 1):
        or_auto = f", or {AUTO!r}" if linking else ""
        raise InputError(f"the threshold must be a probability between 0 and 1{or_auto}, not {threshold!r}")
    if gold is not None and threshold != 0.5:
        raise InputError("give either a threshold, or the gold that chooses one")
    with Run(options.threads, options.time_limit) as run:

        @functools.cache
        def at(log_odds: float) -> tuple[Ints, bool]:
            gains = pairs.odds - log_odds
            if linking:
                return best_links(pairs, gains, run)
            return best_clusters(pairs, gains, run, pairs.sources if one_per_source else None)

        def links_at(log_odds: float) -> int:
            together, _ = at(log_odds)
            return int(np.count_nonzero(together[pairs.lefts :] < pairs.lefts))

        quality = None
        if is_auto:
            log_odds = log_odds_without_gold(links_at, pairs.lefts, len(pairs.records) - pairs.lefts)
            chosen = 1 / (1 + math.exp(-log_odds))
        elif gold is not None:
            entities = entities_of(pairs, gold)
            log_odds = best_log_odds(lambda tried: f1(at(tried)[0], entities, pairs.lefts))
            chosen = 1 / (1 + math.exp(-log_odds))
            quality = f1(at(log_odds)[0], entities, pairs.lefts)
        else:
            chosen = float(threshold)
            log_odds = float(logit(np.array(chosen)))
        together, proven = at(log_odds)
    if not proven:
        warnings.warn("the time limit stopped the proof, so better clusters may exist", JointwiseWarning, 4)
    return Resolved(pairs, together, chosen, quality)
