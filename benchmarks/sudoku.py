"""200 solved sudoku grids, each cell read by a synthetic noisy digit classifier."""

from collections.abc import Iterator

import gurobipy as gp
import numpy as np
from measure import Row, agree, faster, log, synthetic, timed
from peers import gurobi_model, solve_kept

import jointwise as jw

GRIDS = 200
SCHEMA = jw.Schema(
    decisions={"digit": jw.Decision(labels=range(1, 10), over=["row", "column"])},
    axes={"row": 9, "column": 9},
    rules=[
        jw.Rule(for_="r in row", then="all_different(digit[r, c] for c in column)"),
        jw.Rule(for_="c in column", then="all_different(digit[r, c] for r in row)"),
        jw.Rule(
            for_="top in (0, 3, 6), left in (0, 3, 6)",
            then="all_different(digit[top + r, left + c] for r in range(3) for c in range(3))",
        ),
    ],
)


def solved_grid(rng: np.random.Generator) -> np.ndarray:
    down, across = (np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)]) for _ in range(2))
    return rng.permutation(9)[(3 * (down[:, None] % 3) + down[:, None] // 3 + across) % 9]


def rows() -> Iterator[Row]:
    model = gurobi_model()
    x = model.addMVar((9, 9, 9), vtype=gp.GRB.BINARY)
    for axis in range(3):
        model.addConstr(x.sum(axis=axis) == 1)
    model.addConstr(x.reshape(3, 3, 3, 3, 9).sum(axis=3).sum(axis=1) == 1)
    variables = x.reshape(-1).tolist()
    rng = np.random.default_rng(0)
    truth = np.array([solved_grid(rng) for _ in range(GRIDS)])
    for boost in (6, 3.6):
        scores = synthetic(rng, (GRIDS, 9, 9, 9), truth, boost)
        time, result = timed(lambda scores=scores: jw.Decoder(SCHEMA, threads=1).decode({"digit": scores}), 3)
        theirs, objectives = timed(
            lambda scores=scores: [solve_kept(model, variables, grid) for grid in log(scores)], 2
        )
        agree(result.objective, objectives)
        case = f"sudoku, {(scores.argmax(axis=3) == truth).mean():.0%} of cells read right, a grid"
        yield faster(case, time / GRIDS, "kept Gurobi model", theirs / GRIDS, 1)
