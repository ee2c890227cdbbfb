"""Quotas and groups across rows, from a data frame to the answer."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from measure import Row, agree, costs, faster, log, synthetic, timed
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from peers import whole
from scipy.optimize import Bounds, LinearConstraint, milp

import jointwise as jw


def decode(frame: pd.DataFrame, rule: jw.Rule, **given: object) -> jw.Result:
    schema = jw.Schema(decisions={"x": jw.Decision(labels=frame.columns)}, rules=[rule])
    return jw.Decoder(schema, threads=1).decode({"x": frame}, given=given)


def skewed(rows: int, labels: int) -> pd.DataFrame:
    """Low labels are favoured, so that the quotas bind."""
    rng = np.random.default_rng(0)
    favoured = np.minimum(*rng.integers(labels, size=(2, rows)))
    return pd.DataFrame(synthetic(rng, (rows, labels), favoured, 4), columns=[f"l{at}" for at in range(labels)])


def by_flow(frame: pd.DataFrame, capacity: int) -> float:
    (rows, labels), scores, flow = frame.shape, log(frame), SimpleMinCostFlow()
    tails, heads = np.arange(rows).repeat(labels), rows + np.tile(np.arange(labels), rows)
    arcs = flow.add_arcs_with_capacity_and_unit_cost(tails, heads, np.ones(len(tails), int), whole(-scores.ravel()))
    bins, sink = rows + np.arange(labels), np.full(labels, rows + labels)
    flow.add_arcs_with_capacity_and_unit_cost(bins, sink, np.full(labels, capacity), 0 * bins)
    flow.set_nodes_supplies(np.arange(rows + labels + 1), np.r_[np.ones(rows, int), 0 * bins, -rows])
    flow.solve()
    return scores.ravel() @ flow.flows(arcs)


def rows() -> Iterator[Row]:
    for size, labels, bound, capacity in ((10_000, 120, "<=", 100), (100_000, 5, "==", 20_000)):
        frame = skewed(size, labels)
        rule = jw.Rule(across="all", for_="l in labels(x)", then=f"sum(x[r] == l for r in rows) {bound} {capacity}")
        time, result = timed(lambda frame=frame, rule=rule: decode(frame, rule), 2)
        theirs, objective = timed(lambda frame=frame, capacity=capacity: by_flow(frame, capacity), 1)
        agree(result.objective.sum(), objective, 1e-7)
        case = f"{size:,} rows by {labels} labels, {'capacities' if bound == '<=' else 'fixed totals'}"
        yield faster(case, time, "OR-Tools' min-cost flow", theirs, 1)

    frame, prices = skewed(5000, 2), np.random.default_rng(1).integers(1, 50, 5000)
    rule = jw.Rule(across="all", then='sum(given.price[r] * (x[r] == "l0") for r in rows) <= 20000')
    time, result = timed(lambda: decode(frame, rule, price=prices), 2)
    gains, budget = log(frame) @ [1, -1], LinearConstraint(prices, ub=20_000)
    exact = {"integrality": 1, "bounds": Bounds(0, 1), "options": {"mip_rel_gap": 0}}
    theirs, found = timed(lambda: milp(-gains, constraints=budget, **exact), 1)
    agree(result.objective.sum(), log(frame)[:, 1].sum() - found.fun, 1e-9)
    yield faster("5,000 rows under a budget", time, "SciPy's milp", theirs, None)

    frame, listing = skewed(1_000_000, 5), np.random.default_rng(1).integers(250_000, size=1_000_000)
    rule = jw.Rule(across="given.listing", then="all(x[r] == x[0] for r in rows)")
    time, codes = timed(lambda: decode(frame, rule, listing=listing).codes["x"], 3)
    logs = log(frame)
    theirs, best = timed(
        lambda: pd.DataFrame(log(frame)).groupby(listing).transform("sum").to_numpy().argmax(axis=1), 3
    )
    agree(*(np.take_along_axis(logs, each[:, None], 1).sum() for each in (codes, best)), 1e-9)
    yield costs("a million rows in groups of about four", time, "a pandas groupby", theirs, 2)
