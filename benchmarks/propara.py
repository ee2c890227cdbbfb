"""ProPara's twelve rules: the real test records, and synthetic arrays of 8 steps and 30 places."""

from collections.abc import Iterator

import gurobipy as gp
import numpy as np
from data_sets import records_of, schema_of
from measure import Row, agree, faster, log, synthetic, timed
from peers import gurobi_model, solve_kept

import jointwise as jw

CREATE, EXIST, MOVE, DESTROY, PRIOR, POST = range(6)
ROWS, GUROBI_ROWS, STEPS, PLACES = 50_000, 200, 8, 30


def process_model(steps: int, places: int) -> tuple[gp.Model, list[gp.Var]]:
    """Place 0 is "-". Rules that share a conclusion share a row, which tightens the LP."""
    model = gurobi_model()
    action, place = (
        [list(model.addVars(labels, vtype=gp.GRB.BINARY).values()) for _ in range(cells)]
        for cells, labels in ((steps, 6), (steps + 1, places))
    )
    for cell in action + place:
        model.addLConstr(gp.quicksum(cell) == 1)
    action[0][POST].UB = 0
    model.addLConstr(gp.quicksum(a[CREATE] for a in action) <= 2)
    model.addLConstr(gp.quicksum(a[DESTROY] for a in action) <= 1)
    for t, a in enumerate(action):
        before, after = place[t], place[t + 1]
        # These two equations also say which actions need the entity to exist before them.
        model.addLConstr(before[0] == a[CREATE] + a[PRIOR] + a[POST])
        model.addLConstr(after[0] == a[DESTROY] + a[PRIOR] + a[POST])
        if t:
            model.addLConstr(a[PRIOR] <= action[t - 1][PRIOR])
            model.addLConstr(a[POST] <= action[t - 1][DESTROY] + action[t - 1][POST])
        for here, there in zip(before[1:], after[1:], strict=True):
            model.addLConstr(gp.LinExpr([1, -1, 1], [here, there, a[EXIST]]), "<", 1)
            model.addLConstr(gp.LinExpr([1, 1, 1], [here, there, a[MOVE]]), "<", 2)
    return model, [variable for cell in action + place for variable in cell]


def build_and_solve(record: dict, actions: list[str]) -> float:
    action = log([[cell[name] for name in actions] for cell in record["scores"]["action"]])
    place = log(record["scores"]["location"])
    return solve_kept(*process_model(len(action), place.shape[1]), np.concatenate([action.ravel(), place.ravel()]))


def rows() -> Iterator[Row]:
    schema = schema_of("propara")
    records = records_of("propara")
    time, result = timed(lambda: jw.Decoder(schema, threads=1).decode(records))
    assert {part.engine for part in result._parts} == {"compiled"}
    gurobi_time, objectives = timed(lambda: [build_and_solve(record, schema.labels("action")) for record in records], 2)
    agree(result.objective, objectives)
    yield faster("propara, 236 records, compiling included", time, "Gurobi, built and solved", gurobi_time, 5)

    rng = np.random.default_rng(0)
    scores = {"action": synthetic(rng, (ROWS, STEPS, 6)), "location": synthetic(rng, (ROWS, STEPS + 1, PLACES))}
    labels = [["-", *(f"place {row + at}" for at in range(PLACES - 1))] for row in range(ROWS)]
    time, result = timed(lambda: jw.Decoder(schema, threads=1).decode(scores, labels={"location": labels}), 3)
    model, variables = process_model(STEPS, PLACES)
    sample = log(np.hstack([array[:GUROBI_ROWS].reshape(GUROBI_ROWS, -1) for array in scores.values()]))
    gurobi_time, objectives = timed(lambda: [solve_kept(model, variables, row) for row in sample], 2)
    agree(result.objective[:GUROBI_ROWS], objectives)
    yield faster("propara, 50,000 as arrays, a row", time / ROWS, "kept Gurobi model", gurobi_time / GUROBI_ROWS, 200)
