"""Sums that count single labels are the bins of a flow."""

import numpy as np

from ...base.arrays import offsets
from ...engines.flow.limits import HIGH, LOW, NO_LIMITS, OVER, SOFT_HIGH, SOFT_LOW, UNDER
from ...engines.flow.network import Network
from ...engines.flow.reading import Bins, network_of
from ...engines.scores import pinned
from ...ground.problem import OPTIMAL
from .pool import Found, Pool
from .sums import Sums


def by_flow(pool: Pool, sums: Sums) -> Found | None:
    """Each variable that is counted is an item, if no two are tied within a unit. Its scores are max-marginals."""
    if (sums.weights != 1).any() or (sums.low > sums.high).any():
        return None
    counted, sizes, scores, is_option = [], [], [], np.zeros(pool.starts[-1], bool)
    for (solver, vectors), read, options in zip(pool.units, *map(pool.by_units, (pool.read, is_option)), strict=True):
        problem = solver.problem
        owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)
        variables = np.unique(owners[read[:, : len(owners)].any(axis=0)])
        free = not problem.families and not problem.factors
        if not (free or solver.has_max_marginals) or len(set(problem.components()[variables])) < len(variables):
            return None
        columns = np.flatnonzero(np.isin(owners, variables))
        options[:, columns] = True
        values = vectors if free else solver.max_marginals(vectors, pool.run).values
        scores.append(values if len(columns) == problem.width else values.take(columns, axis=1))
        counted.append(variables)
        sizes.append(np.tile(problem.sizes[variables], len(vectors)))
    limits, hard = np.tile(np.array(NO_LIMITS), (len(sums.low), 1)), sums.slopes == np.inf
    bounds = np.column_stack([np.maximum(sums.low, 0), sums.high])
    limits[np.ix_(hard, [LOW, HIGH])], limits[np.ix_(~hard, [SOFT_LOW, SOFT_HIGH])] = bounds[hard], bounds[~hard]
    limits[~hard, UNDER] = limits[~hard, OVER] = sums.slopes[~hard]
    starts = offsets(np.concatenate(sizes))
    places = sums.places if is_option.all() else (np.cumsum(is_option) - 1)[sums.places]
    if not len(places) or (limits[:, SOFT_HIGH] < 0).any():
        return None
    if (network := network_of([Bins(places, sums.sums, limits)], starts)) is None:
        return None
    choices, status, _ = Network(starts, *network).place(np.concatenate(scores, axis=None)[None], pool.left())
    if status[0] != OPTIMAL:
        return Found(int(status[0]))
    codes, first = [], 0
    for (solver, vectors), variables in zip(pool.units, counted, strict=True):
        pins = np.full((len(vectors), len(solver.problem.sizes)), -1)
        pins[:, variables] = choices[0, first : (first := first + pins[:, variables].size)].reshape(len(pins), -1)
        codes.append(
            pins if pins.min(initial=0) >= 0 else solver.best(pinned(solver.problem, vectors, pins), pool.run).codes
        )
    return Found(OPTIMAL, codes, total := pool.charged(sums, codes), total)
