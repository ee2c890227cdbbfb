"""The links or the clusters whose pairs gain most in all. Each gives a number a record, equal for those together."""

from collections.abc import Iterable
from functools import partial
from itertools import combinations

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, equal_groups
from ...engines.choice import POOL_ENGINES, AnyEngine
from ...engines.pools import Pool, Sums, Units, best_under_sums
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...ground.formula import YES, Count, Is
from ...ground.problem import OPTIMAL, Family, GroundRule, Problem, Template
from ...ground.transitive import Transitive
from .table import Pairs

_RULE = GroundRule("clusters", "a tangle of pairs")


def best_links(pairs: Pairs, gains: Floats, run: Run) -> tuple[Ints, bool]:
    """Each left record is a variable, whose labels are to stay alone or to take one of its pairs."""
    together, useful = np.arange(len(pairs.records)), np.flatnonzero(gains > 0)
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
    """Also whether they are proven the best. No cluster gains by joining records that no gaining path joins.

    With `sources`, a number a record, no cluster has two records of the same source.
    """
    count, left, right = len(pairs.records), pairs.left, pairs.right
    allowed = np.ones(len(gains), bool) if sources is None else sources[left] != sources[right]
    kept = allowed & (gains > 0)
    tangle = components(count, left[kept], right[kept])
    inside = allowed & (tangle[left] == tangle[right])
    doubtful = np.zeros(count, bool)
    doubtful[tangle[left[inside & (gains < 0)]]] = True
    if sources is not None:
        doubtful[[tangle[records[0]] for records in _same_source(tangle, sources)]] = True
    open_pairs, statuses = np.flatnonzero(inside & doubtful[tangle[left]]), [OPTIMAL]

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
    variables, terms = np.arange(len(gains)), tuple([Is(at, YES) for at in range(len(gains))])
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
