"""What the hand-written peers share."""

import functools
from collections.abc import Sequence

import gurobipy as gp
import numpy as np

# CP-SAT and toulbar2 take whole-number costs, so scores are rounded to this many decimals.
DECIMALS = 6


@functools.cache
def _environment() -> gp.Env:
    return gp.Env(params={"OutputFlag": 0, "Threads": 1, "MIPGap": 0})


def gurobi_model() -> gp.Model:
    model = gp.Model(env=_environment())
    model.ModelSense = gp.GRB.MAXIMIZE
    return model


def solve_kept(model: gp.Model, variables: list[gp.Var], scores: np.ndarray) -> float:
    """Change only the costs of a model that is kept between examples."""
    model.setAttr("Obj", variables, scores.ravel().tolist())
    model.optimize()
    model.getAttr("X", variables)
    return model.ObjVal


def highs_mip(scores: np.ndarray, rows: Sequence[tuple[Sequence[int], Sequence[float], float, float]]) -> float:
    """Maximise over 0/1 columns with HiGHS's default options. A row is its columns, their weights and two bounds."""
    import highspy

    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    columns, weights, lower, upper = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    matrix = starts, [column for row in columns for column in row], [weight for row in weights for weight in row]
    size, ones = len(scores), np.ones(len(scores))
    highs.passModel(size, len(rows), starts[-1], 2, -1, 0, scores, 0 * ones, ones, lower, upper, *matrix, ones)
    highs.run()
    return float(scores @ np.round(highs.getSolution().col_value))


def whole(scores: np.ndarray) -> np.ndarray:
    return np.round(scores * 10**DECIMALS).astype(int)
