"""The links or clusters whose pairs gain most in all, at a threshold that is given or is chosen from the data."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, equal_groups
from ...base.errors import InputError, JointwiseWarning, unknown
from ...base.names import respelt
from ...decoding.runner import Options
from ...engines.choice import POOL_ENGINES, AnyEngine
from ...engines.pools import Pool, Sums, Units, best_under_sums
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...ground.formula import YES, Count, Is
from ...ground.problem import OPTIMAL, Family, GroundRule, Problem, Template
from ...ground.transitive import Transitive
from .table import SOURCE, Pairs, encoded, logit

if TYPE_CHECKING:
    import pyarrow as pa

AUTO = "auto"

_RULE = GroundRule("clusters", "a tangle of pairs")
_FURTHEST = 12  # log odds
_PATIENCE = 3  # steps of 1 that do no better
_MOST_ROUNDS = 30  # of linking, to choose a threshold with no gold
_SETTLED = 0.05  # log odds


def best_links(pairs: Pairs, gains: Floats, run: Run) -> tuple[Ints, bool]:
    """Give a number for each record, equal for those that are linked, and whether that is proven the best.

    Each left record is a variable, whose labels are to stay alone or to take one of its pairs.
    """
    together = np.arange(len(pairs.records))
    useful = np.flatnonzero(gains > 0)
    if not len(useful):
        return together, True
    useful = useful[np.argsort(pairs.left[useful], kind="stable")]
    sizes = np.bincount(pairs.left[useful], minlength=pairs.lefts) + 1
    places = np.arange(len(useful)) + pairs.left[useful] + 1
    scores = np.zeros((1, sizes.sum()))
    scores[0, places] = gains[useful]
    pool = Pool(AnyEngine(), [Units(Problem(sizes, {}, [], [], []), scores)], run)

    once = np.ones(len(pairs.records) - pairs.lefts)
    takers = Sums(pairs.right[useful] - pairs.lefts, places, np.ones(len(places)), 0 * once, once, np.inf * once)
    found = best_under_sums(POOL_ENGINES, pool, takers)
    if not found.codes:
        return together, False
    linked = useful[pool.chosen(found.codes)[places]]
    together[pairs.right[linked]] = pairs.left[linked]
    return together, found.status == OPTIMAL


def best_clusters(pairs: Pairs, gains: Floats, run: Run, sources: Ints | None = None) -> tuple[Ints, bool]:
    """As `best_links`, for clusters. No cluster gains by joining records that no gaining path joins.

    With `sources`, a number a record, no cluster has two records of the same source.
    """
    count = len(pairs.records)
    left = pairs.left
    right = pairs.right
    allowed = np.ones(len(gains), bool) if sources is None else sources[left] != sources[right]
    kept = allowed & (gains > 0)
    tangle = components(count, left[kept], right[kept])
    inside = allowed & (tangle[left] == tangle[right])
    doubtful = np.zeros(count, bool)
    doubtful[tangle[left[inside & (gains < 0)]]] = True
    if sources is not None:
        doubtful[[tangle[records[0]] for records in _same_source(tangle, sources)]] = True
    open_pairs = np.flatnonzero(inside & doubtful[tangle[left]])
    statuses = [OPTIMAL]

    def solve(tangled: Ints) -> None:
        nodes, numbers = np.unique([left[tangled], right[tangled]], return_inverse=True)
        ends = numbers.reshape(2, -1).T
        if sources is None:
            kept[tangled], status = _partition(ends, gains[tangled], run)
        else:
            kept[tangled], status = _partition_by_source(ends, gains[tangled], sources[nodes], run)
        statuses.append(status)

    for members in equal_groups(tangle[left[open_pairs]]):
        run.submit(partial(solve, open_pairs[members]))
    run.wait()
    return components(count, left[kept], right[kept]), max(statuses) == OPTIMAL


def _partition(ends: Ints, gains: Floats, run: Run, others: Iterable[Family] = ()) -> tuple[Bools, int]:
    """Which of the pairs `ends` [pair, 2] are together, and the status. `others` are further rules on those."""
    variables = np.arange(len(gains))
    terms = tuple([Is(at, YES) for at in range(len(gains))])
    rule = Transitive(int(ends.max()) + 1, tuple(map(tuple, ends.tolist())), terms, True)
    family = Family(_RULE, Template(rule, (2,) * len(gains)), variables[None], np.zeros(1, int), None)
    problem = Problem(np.full(len(gains), 2), {}, [_RULE], [family, *others], [])
    scores = np.column_stack([np.zeros(len(gains)), gains]).reshape(1, -1)
    found = AnyEngine().for_use(problem, ONE_EXAMPLE).best(scores, run)
    return found.codes[0] == 1, int(found.status[0])


def _partition_by_source(ends: Ints, gains: Floats, sources: Ints, run: Run) -> tuple[Bools, int]:
    """As `_partition`, with at most one record of a source in each part.

    A record has at most one partner of each source. Two records of a source can still meet through a longer chain.
    There are too many such pairs to forbid them all, so each is forbidden once an answer has it.
    """
    pair_of_end = np.arange(ends.size) // 2
    rivals = [pair_of_end[same] for same in _same_source(ends.ravel(), sources[ends[:, ::-1].ravel()])]
    limits, listed = _at_most_one(rivals), len(gains)
    while True:
        together, status = _partition(ends, gains, run, limits)
        parts = components(len(sources), ends[together, 0], ends[together, 1])
        clashes = [pair for records in _same_source(parts, sources) for pair in combinations(records.tolist(), 2)]
        if not clashes:
            return together[:listed], status
        if status != OPTIMAL:
            return _greedily(ends, gains, together, sources)[:listed], status
        ends = np.vstack([ends, clashes])
        gains = np.append(gains, np.full(len(clashes), -np.inf))


def _same_source(groups: Ints, sources: Ints) -> list[Ints]:
    """Each set of two or more places that have both the same group and the same source."""
    keys = groups.astype(np.int64) * (sources.max(initial=0) + 1) + sources
    _, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(counts[numbers] > 1)
    return [shared[members] for members in equal_groups(keys[shared])]


def _at_most_one(rivals: list[Ints]) -> list[Family]:
    """The rules that at most one of each set of pairs is together."""
    families = []
    for size in sorted(set(map(len, rivals))):
        variables = np.array([each for each in rivals if len(each) == size])
        rule = Count(tuple([(1, Is(at, YES)) for at in range(size)]), 0, 1)
        families.append(Family(_RULE, Template(rule, (2,) * size), variables, np.zeros(len(variables), int), None))
    return families


def _greedily(ends: Ints, gains: Floats, wanted: Bools, sources: Ints) -> Bools:
    """Join the wanted pairs, the best first, unless that would bring two records of a source together."""
    parts = [{source: record} for record, source in enumerate(sources.tolist())]
    kept = np.zeros(len(gains), bool)
    for pair in np.argsort(-gains, kind="stable").tolist():
        one, other = parts[ends[pair, 0]], parts[ends[pair, 1]]
        if wanted[pair] and one.keys().isdisjoint(other):
            kept[pair] = True
            one |= other
            for record in other.values():
                parts[record] = one
    return kept


def gold_columns(pairs: Pairs, columns: list[str]) -> list[str]:
    wanted = respelt([*pairs.records.column_names, "entity"], [name for name in columns if isinstance(name, str)])
    for name in (name for name in wanted if name not in columns):
        raise InputError(f"the gold: {unknown('column', name, columns)}")
    return wanted


def entities_of(pairs: Pairs, gold: "pa.Table") -> Ints:
    """For each record, a number for its entity, or -1. `gold` has the `gold_columns`."""
    gold = gold.rename_columns([*pairs.records.column_names, "entity"])
    count = len(pairs.records)
    keys = np.zeros(len(pairs.records) + len(gold), np.int64)
    for name in pairs.records.column_names:
        numbers, values = encoded(pairs.records[name], gold[name])
        keys = keys * (len(values) + 1) + numbers + 1
    keys = np.unique(keys, return_inverse=True)[1]
    entity = encoded(gold["entity"])[0]
    rows = np.flatnonzero(entity >= 0)
    by_key = np.full(len(keys), -1)
    by_key[keys[count + rows]] = entity[rows]
    for row in rows[by_key[keys[count + rows]] != entity[rows]][:1].tolist():
        raise InputError(f"the gold has more than one entity for the record {gold['record'][row].as_py()!r}")
    found: Ints = by_key[keys[:count]]
    has_a_namesake = np.bincount(keys[:count], minlength=1)[keys[:count]] > 1
    for record in np.flatnonzero((found >= 0) & has_a_namesake)[:1].tolist():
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
