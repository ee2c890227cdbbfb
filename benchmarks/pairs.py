"""Links and clusters from frame to answer, and their F1 beside the usual practice."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from measure import SHARED, Row, agree, faster, timed
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import breadth_first_order, connected_components, min_weight_full_bipartite_matching
from scipy.special import expit, logit

import jointwise as jw


def odds(pairs: pd.DataFrame) -> np.ndarray:
    return logit(pairs.probability.to_numpy().clip(1e-12, 1 - 1e-12))


def by_assignment(pairs: pd.DataFrame) -> pd.DataFrame:
    left, right = pd.factorize(pairs.left)[0], pd.factorize(pairs.right)[0]
    gains, rows = np.zeros((left.max() + 1, right.max() + 1)), np.zeros((left.max() + 1, right.max() + 1), int)
    gains[left, right], rows[left, right] = np.maximum(odds(pairs), 0), np.arange(len(pairs))
    cells = linear_sum_assignment(gains, maximize=True)
    return pairs.iloc[rows[cells][gains[cells] > 0]]


def by_sparse_matching(pairs: pd.DataFrame) -> float:
    left, right, gains = pd.factorize(pairs.left)[0], pd.factorize(pairs.right)[0], odds(pairs)
    useful, size = gains > 0, (left.max() + 1, right.max() + 1)
    costs = hstack(
        [csr_array((50 - gains[useful], (left[useful], right[useful])), size), 50 * eye_array(size[0])]
    ).tocsr()
    return (50 - costs[min_weight_full_bipartite_matching(costs)]).sum()


def numbered(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    numbers, records = pd.factorize(pd.concat([pairs.left, pairs.right]))
    return numbers[: len(pairs)], numbers[len(pairs) :], records


def graph(count: int, left: np.ndarray, right: np.ndarray) -> csr_array:
    return csr_array((np.ones(len(left)), (left, right)), (count, count))


def by_milp(pairs: pd.DataFrame) -> float:
    """A program for each component of the positive pairs, with a row for each "no" that a path of "yes" joins."""
    (left, right, records), gains, total = numbered(pairs), odds(pairs), 0.0
    tangle = connected_components(graph(len(records), left[gains > 0], right[gains > 0]), False)[1]
    for number in np.unique(tangle):
        own = (tangle[left] == number) & (tangle[right] == number)
        a, b, worth = left[own], right[own], gains[own]
        column, yes, rows = {frozenset(ends): at for at, ends in enumerate(zip(a, b, strict=True))}, worth > 0, []
        while True:
            joined = graph(len(records), a[yes], b[yes])
            group, before = connected_components(joined, False)[1], {}
            if not len(wrong := np.flatnonzero(~yes & (group[a] == group[b]))):
                break
            for at in wrong:
                if a[at] not in before:
                    before[a[at]] = breadth_first_order(joined, a[at], False)[1]
                node, row = b[at], [at]
                while node != a[at]:
                    row.append(column[frozenset((node, node := before[a[at]][node]))])
                rows.append(row)
            sizes, signs = np.array(list(map(len, rows))), [s for row in rows for s in (-1, *[1] * (len(row) - 1))]
            matrix = csr_array((signs, np.concatenate(rows), np.cumsum([0, *sizes])), (len(rows), len(worth)))
            rule, exact = LinearConstraint(matrix, ub=sizes - 2), {"mip_rel_gap": 0}
            yes = milp(-worth, constraints=rule, integrality=1, bounds=Bounds(0, 1), options=exact).x > 0.5
        total += worth[yes].sum()
    return total


def greedy(pairs: pd.DataFrame, threshold: float) -> dict:
    groups: dict = {}
    likely = pairs[pairs.probability > threshold]
    # The default sort's order of ties can differ between processors.
    for left, right, _ in likely.sort_values("probability", ascending=False, kind="stable").to_numpy():
        if left not in groups and right not in groups:
            groups[left] = groups[right] = left
    return groups


def joined_up(pairs: pd.DataFrame, threshold: float) -> dict:
    (left, right, records), yes = numbered(pairs), pairs.probability.to_numpy() > threshold
    return dict(zip(records, connected_components(graph(len(records), left[yes], right[yes]), False)[1], strict=True))


def f1(groups: dict, gold: pd.DataFrame) -> float:
    table = gold.assign(found=[str(groups.get(record, f"alone {record}")) for record in gold.record])
    sizes = (table.groupby(keys).size() for keys in (["entity", "found"], "found", "entity"))
    right, found, true = ((size * (size - 1)).sum() for size in sizes)
    return 200 * right / (found + true)


def quality(name: str, pairs: pd.DataFrame, ours: Callable, peer: str, usual: Callable) -> Iterator[Row]:
    """One half's figure is noisy, as a few large entities have most of the pairs. So each of several takes a turn."""
    gold = pd.read_csv(SHARED / f"data/{name}/entities.csv")
    orders = [np.random.default_rng(seed).permutation(gold.entity.unique()) for seed in range(3)]
    halves = [gold.entity.isin(order[side::2]) for order in orders for side in (0, 1)]
    theirs = {odds: usual(pairs, expit(odds)) for odds in np.arange(-12, 12.1, 0.5)}
    chosen = [(ours(gold[half]), max(theirs.values(), key=partial(f1, gold=gold[half]))) for half in halves]
    figures = np.array([[f1(each, gold[~half]) for each in both] for both, half in zip(chosen, halves, strict=True)])
    (own, other), gains = figures.mean(axis=0), figures @ [1, -1]
    case = f"{name}, F1 on half the entities, threshold from the others, mean of {len(halves)}"
    spread = f"{own - other:+.1f} ({gains.min():+.1f} to {gains.max():+.1f})"
    yield Row(case, f"{own:.1f}", f"{peer}, {other:.1f}", spread, "", None)
    own, other = f1(ours(None), gold), f1(theirs[0], gold)
    yield Row(f"{name}, F1 at the threshold 0.5", f"{own:.1f}", f"{peer}, {other:.1f}", f"{own - other:+.1f}", "", None)


def rows() -> Iterator[Row]:
    shops, papers = (pd.read_csv(SHARED / f"data/{name}/pairs.csv") for name in ("abt_buy", "cora"))
    (time, kept), (theirs, their_rows) = timed(lambda: jw.link(shops)), timed(lambda: by_assignment(shops))
    agree(odds(kept).sum(), odds(their_rows).sum(), 1e-9)
    yield faster("link, abt_buy", time, "SciPy's assignment", theirs, 1)

    rng, left = np.random.default_rng(0), np.arange(100_000).repeat(10)
    right = (left + np.tile(np.arange(10), 100_000) * rng.integers(1, 9999, 100_000).repeat(10)) % 100_000
    chances = expit(rng.normal(np.where(left == right, 3, -1), 2))
    many = pd.DataFrame({"left": left, "right": 100_000 + right, "probability": chances}).sample(frac=1, random_state=0)
    (time, kept), (theirs, objective) = timed(lambda: jw.link(many), 2), timed(lambda: by_sparse_matching(many), 1)
    agree(odds(kept).sum(), objective, 1e-9)
    yield faster("link, a million sparse pairs", time, "SciPy's sparse matching", theirs, 1)
    tracemalloc.start()
    jw.link(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("the same, arrays at their peak", f"{peak / 1e6:.0f} MB", "", "", "under 1 GB", peak < 1e9)

    (time, found), (theirs, objective) = (
        timed(lambda: jw.cluster(papers, threads=1), 2),
        timed(lambda: by_milp(papers), 1),
    )
    group = found.set_index("record").cluster
    agree(odds(papers)[group[papers.left].to_numpy() == group[papers.right].to_numpy()].sum(), objective, 1e-9)
    yield faster("cluster, cora", time, "a loop of SciPy's milp", theirs, 3)

    def linked(gold: pd.DataFrame | None) -> dict:
        return {record: row[0] for row in jw.link(shops, gold=gold).to_numpy() for record in row[:2]}

    def clustered(gold: pd.DataFrame | None) -> dict:
        return dict(jw.cluster(papers, gold=gold).to_numpy())

    yield from quality("abt_buy", shops, linked, "greedy matching", greedy)
    yield from quality("cora", papers, clustered, "connected components", joined_up)
