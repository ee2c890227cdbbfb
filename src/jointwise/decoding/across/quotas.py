"""The best answers of a pool of units under its sums, hard and soft."""

import time

import numpy as np

from ...base.arrays import Bools
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN
from .counts import by_flow
from .pool import Found, Pool
from .prices import Pricing


def best_under_sums(pool: Pool, engines: set[str]) -> Found:
    """An instance that is fined as a whole is first left out. If it is then broken, it is kept or paid for."""
    sums, best, stopped = pool.sums, Found(INFEASIBLE), -np.inf
    hard, alone = sums.fines == np.inf, pool.decoded([each.vectors for each in pool.units])
    if alone.status >= INFEASIBLE or not sums.costs(pool.totals(alone.codes)).any():
        return alone._replace(bound=alone.total if pool.proven else np.inf)
    branches: list[tuple[Bools, Bools, Found | None, float]] = [(hard, np.zeros_like(hard), None, alone.total)]
    while branches:
        kept, waived, found, bound = branches.pop()
        if found is None and bound > best.total:
            found = Found(UNKNOWN) if time.monotonic() > pool.deadline else _keeping(pool, kept, alone, engines)
        if found is None or found.status == INFEASIBLE:
            continue
        bound = min(bound, found.bound - sums.fines[waived].sum())
        if found.status != OPTIMAL:
            stopped = max(stopped, bound)
        if found.status == UNKNOWN or bound <= best.total:
            continue
        costs = sums.costs(pool.totals(found.codes))
        if (total := pool.worth(found.codes) - costs.sum()) > best.total:
            best = Found(OPTIMAL, found.codes, total, total)
        elif total == -np.inf:  # whatever a solver says, an answer that breaks a hard rule never goes out
            stopped = max(stopped, bound)
        if (open_fines := np.where(kept | waived, 0, costs)).any():
            one = np.arange(len(kept)) == open_fines.argmax()
            branches += [(kept, waived | one, found, bound), (kept | one, waived, None, bound)]
    if best.status == INFEASIBLE and stopped > -np.inf:
        total = alone.total - sums.costs(pool.totals(alone.codes)).sum()
        best = Found(FEASIBLE, alone.codes, total) if total > -np.inf else Found(UNKNOWN)
    if best.status != UNKNOWN and (stopped > best.total or not pool.proven):
        return best._replace(status=FEASIBLE, bound=stopped if pool.proven else np.inf) if best.codes else best
    return best


def _keeping(pool: Pool, kept: Bools, alone: Found, engines: set[str]) -> Found:
    """The best under these instances alone."""
    on, sums = kept[pool.sums.instances], pool.sums
    sums = sums._replace(low=np.where(on, sums.low, -np.inf), high=np.where(on, sums.high, np.inf))
    if not sums.misses(pool.totals(alone.codes)).any():
        return alone
    if not on.all():
        entries = on[sums.sums]
        sums = sums._replace(sums=sums.sums[entries], places=sums.places[entries], weights=sums.weights[entries])
    found = by_flow(pool, sums)
    engines.add("flow" if found else "prices")
    return found or Pricing(pool).best(sums)
