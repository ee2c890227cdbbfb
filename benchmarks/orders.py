"""A ranking of 40 and a partition of 60 from noisy pairwise scores, in each spelling, against SciPy's `milp`."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from measure import Row, agree, faster, timed, with_one_more
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

import jointwise as jw

EXAMPLES = 3
THREE = {"for_": "i in n, j in range(i), k in range(j)"}
IJ, JK, IK = 'x[i, j] == "yes"', 'x[j, k] == "yes"', 'x[i, k] == "yes"'
ORDERS = {
    "total_order": [f"total_order({IJ} for i in n for j in range(i))"],
    "two implications": [
        jw.Rule(**THREE, if_=f"{IJ} and {JK}", then=IK),
        jw.Rule(**THREE, if_=f"not {IJ} and not {JK}", then=f"not {IK}"),
    ],
    "equal labels": [jw.Rule(**THREE, if_="x[i, j] == x[j, k]", then="x[i, k] == x[i, j]")],
}
PARTITIONS = {
    "equivalence": [f"equivalence({IJ} for i in n for j in range(i))"],
    "three implications": [
        jw.Rule(**THREE, if_=f"{a} and {b}", then=c) for a, b, c in ((IJ, JK, IK), (IJ, IK, JK), (IK, JK, IJ))
    ],
    "a sum that is not 2": [jw.Rule(**THREE, then=f"sum([{IJ}, {JK}, {IK}]) != 2")],
}


def by_milp(gains: np.ndarray, signs: list[tuple[int, int, int]], low: float) -> float:
    """A row for each of the signs and each three nodes, over the pairs (i, j), (j, k) and (i, k)."""
    below = np.tril_indices(len(gains), -1)
    column = np.zeros(gains.shape, int)
    column[below] = np.arange(len(below[0]))
    k, j, i = np.array(list(combinations(range(len(gains)), 3))).T
    columns = np.column_stack([column[i, j], column[j, k], column[i, k]]).repeat(len(signs), axis=0)
    matrix = csr_array((np.tile(np.ravel(signs), len(i)), columns.ravel(), 3 * np.arange(len(columns) + 1)))
    rule = LinearConstraint(matrix, low, 1)
    return -milp(-gains[below], constraints=rule, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}).fun


def cases(name: str, truth: np.ndarray, spellings: dict, signs: list, low: float) -> Iterator[Row]:
    gains = np.where(truth, 1, -1) + np.random.default_rng(1).normal(size=(EXAMPLES, *truth.shape))
    gains = np.tril(gains, -1)
    theirs, objectives = timed(lambda: [by_milp(each, signs, low) for each in gains], 1)
    scores, unasked = np.stack([0 * gains, gains], axis=3), ~np.tri(len(truth), k=-1, dtype=bool)
    for spelling, rules in spellings.items():
        decision = jw.Decision(labels=["no", "yes"], over=["n", "n"], input="scores")
        decoder = jw.Decoder(jw.Schema(decisions={"x": decision}, rules=rules), threads=1)
        time, result = timed(lambda decoder=decoder: decoder.decode({"x": scores}, missing={"x": unasked[None]}), 2)
        agree(result.objective, objectives)
        yield faster(f"{name}, {spelling}, a row", time / EXAMPLES, "SciPy's milp", theirs / EXAMPLES, 5)
        if len(rules) == 1 and isinstance(rules[0], str):
            some_no = 'any(x[i, j] == "no" for i in n for j in range(i))'
            stricter = jw.Decoder(jw.Schema(decisions={"x": decision}, rules=[*rules, some_no]), threads=1)
            yield with_one_more(decoder, stricter, {"x": scores}, missing={"x": unasked[None]})


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    rank, group = rng.permutation(40), rng.integers(8, size=60)
    yield from cases("a ranking of 40", rank[:, None] < rank, ORDERS, [(1, 1, -1)], 0)
    yield from cases("a partition of 60", group[:, None] == group, PARTITIONS, [(1, 1, -1), (1, -1, 1), (-1, 1, 1)], -1)
