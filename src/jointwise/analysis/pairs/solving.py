"""The links or the clusters whose pairs gain most in all. Each gives a number a record, equal for those together."""

from functools import partial

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, equal_groups, offsets
from ...engines.flow.limits import HIGH, NO_LIMITS
from ...engines.flow.network import Network
from ...engines.ilp.engine import IntegerProgram
from ...engines.interface import Query
from ...engines.run import Run
from ...ground.formula import YES, Is
from ...ground.problem import OPTIMAL, Family, GroundRule, Problem, Template
from ...ground.transitive import Transitive
from .table import Pairs

_RULE = GroundRule("clusters", "a tangle of pairs")


def best_links(pairs: Pairs, gains: Floats, run: Run) -> tuple[Ints, bool]:
    """Each left record is an item, whose options are to stay alone or to fill a right record's one place."""
    count, useful = len(pairs.records), np.flatnonzero(gains > 0)
    useful = useful[np.argsort(pairs.left[useful], kind="stable")]
    starts = offsets(np.bincount(pairs.left[useful], minlength=pairs.lefts) + 1)
    places = np.arange(len(useful)) + pairs.left[useful] + 1
    bins, scores = np.full(starts[-1], -1), np.zeros((1, starts[-1]))
    bins[places], scores[0, places] = pairs.right[useful] - pairs.lefts, gains[useful]
    limits = np.tile(np.array(NO_LIMITS), (count - pairs.lefts, 1))
    limits[:, HIGH] = 1
    partners = bins[starts[:-1] + Network(starts, bins, limits).place(scores, run).choices[0]]
    together, linked = np.arange(count), np.flatnonzero(partners >= 0)
    together[partners[linked] + pairs.lefts] = linked
    return together, True


def best_clusters(pairs: Pairs, gains: Floats, run: Run) -> tuple[Ints, bool]:
    """Also whether they are proven the best. No cluster gains by joining records that no gaining path joins."""
    count, left, right, kept = len(pairs.records), pairs.left, pairs.right, gains > 0
    tangle = components(count, left[kept], right[kept])
    inside = tangle[left] == tangle[right]
    doubtful = np.zeros(count, bool)
    doubtful[tangle[left[inside & (gains < 0)]]] = True
    open_pairs, statuses = np.flatnonzero(inside & doubtful[tangle[left]]), [OPTIMAL]

    def solve(tangled: Ints) -> None:
        kept[tangled], status = _partition(left[tangled], right[tangled], gains[tangled], run)
        statuses.append(status)

    for members in equal_groups(tangle[left[open_pairs]]):
        run.submit(partial(solve, open_pairs[members]))
    run.wait()
    return components(count, left[kept], right[kept]), max(statuses) == OPTIMAL


def _partition(left: Ints, right: Ints, gains: Floats, run: Run) -> tuple[Bools, int]:
    nodes, ends = np.unique([left, right], return_inverse=True)
    variables, terms = np.arange(len(gains)), tuple([Is(at, YES) for at in range(len(gains))])
    rule = Transitive(len(nodes), tuple(zip(*ends.reshape(2, -1).tolist(), strict=True)), terms, True)
    family = Family(_RULE, Template(rule, (2,) * len(gains)), variables[None], np.zeros(1, int), None)
    problem = Problem(np.full(len(gains), 2), {}, [_RULE], [family], [])
    scores = np.column_stack([0 * gains, gains]).reshape(1, -1)
    found = IntegerProgram().prepare(problem, Query(1)).best(scores, run)
    return found.codes[0] == 1, int(found.status[0])
