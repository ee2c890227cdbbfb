"""The sums of a pool are the bins of a flow, if they count single labels."""

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets
from ...ground.problem import OPTIMAL, Problem
from ..interface import Declined
from ..pools import Pool, PoolAnswer, Sums
from ..scores import pinned
from .limits import HIGH, LOW, NO_LIMITS, OVER, SOFT_HIGH, SOFT_LOW, UNDER
from .reading import BinEntries, Flow, FlowNetwork, network_of

_AN_ENTRY = 1e-7  # seconds


class Quotas:
    """Each variable that is counted is an item, if no two are tied within a unit. Its scores are max-marginals."""

    name = Flow.name

    def bid(self, pool: Pool, sums: Sums) -> float | None:
        counts_labels = len(sums.weights) and (sums.weights == 1).all()
        can_hold = (sums.high >= np.maximum(sums.low, 0)).all()
        return _AN_ENTRY * len(sums.places) if counts_labels and can_hold else None

    def best(self, pool: Pool, sums: Sums) -> PoolAnswer:
        is_option = pool.flags(sums.places)
        counted, sizes, scores = [], [], []
        for at, options in enumerate(pool.by_units(is_option)):
            problem, vectors = pool.units[at]
            variables, values = _items(pool, at, np.asarray(options.any(axis=0)))
            is_item = np.zeros(len(problem.sizes), bool)
            is_item[variables] = True
            columns = np.flatnonzero(is_item.repeat(problem.sizes))
            options[:, columns] = True
            counted.append(variables)
            sizes.append(np.tile(problem.sizes[variables], len(vectors)))
            scores.append(values if len(columns) == problem.width else values.take(columns, axis=1))

        starts = offsets(np.concatenate(sizes))
        places = sums.places if is_option.all() else (np.cumsum(is_option) - 1)[sums.places]
        network = network_of([BinEntries(places, sums.sums, _limits(sums))], starts)
        if network is None:
            raise Declined("the sums overlap in a way that no flow can follow")
        choices, status, _ = FlowNetwork(starts, *network).place(np.concatenate(scores, axis=None)[None], pool.left())
        if status[0] != OPTIMAL:
            return PoolAnswer(int(status[0]))

        codes, first = [], 0
        for at, ((problem, vectors), variables) in enumerate(zip(pool.units, counted, strict=True)):
            stop = first + len(vectors) * len(variables)
            pins = np.full((len(vectors), len(problem.sizes)), -1)
            pins[:, variables] = choices[0, first:stop].reshape(len(vectors), -1)
            first = stop
            if len(variables) < len(problem.sizes):
                pins = pool.solvers[at].best(pinned(problem, vectors, pins), pool.run).codes
            codes.append(pins)
        total = pool.worth(codes) - (sums.charge(pool.totals(sums, codes)) if (sums.slopes < np.inf).any() else 0)
        return PoolAnswer(OPTIMAL, codes, total, total)


def _is_free(problem: Problem) -> bool:
    return not problem.families and not problem.factors


def _items(pool: Pool, at: int, read: Bools) -> tuple[Ints, Floats]:
    """The variables of some units that are items, and what each place is worth to its unit."""
    problem, vectors = pool.units[at]
    if _is_free(problem):
        return np.arange(len(problem.sizes)), vectors
    owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)
    variables = np.unique(owners[read[: len(owners)]])
    solver = pool.solvers[at]
    if not solver.has_max_marginals or len(set(problem.components()[variables])) < len(variables):
        raise Declined("a unit's own rules tie the labels that are counted")
    return variables, solver.max_marginals(vectors, pool.run).values


def _limits(sums: Sums) -> Floats:
    limits = np.tile(np.array(NO_LIMITS), (len(sums.low), 1))
    hard = sums.slopes == np.inf
    low = np.maximum(sums.low, 0)
    limits[hard, LOW], limits[hard, HIGH] = low[hard], sums.high[hard]
    limits[~hard, SOFT_LOW], limits[~hard, SOFT_HIGH] = low[~hard], sums.high[~hard]
    limits[~hard, UNDER] = limits[~hard, OVER] = sums.slopes[~hard]
    return limits
