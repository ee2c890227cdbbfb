"""The nearest point of the hull of the valid answers, by Wolfe's algorithm. It asks a solver only for best answers."""

import math
import time
import warnings

import numpy as np

from ...base.arrays import Bools, Floats
from ...base.errors import JointwiseWarning
from ...engines.interface import Solver
from ...engines.run import Run
from ...ground.problem import INFEASIBLE, OPTIMAL

_GAP = 1e-12
_PATIENCE = 10.0  # seconds an example
_MOST_NUMBERS = 10_000_000  # in the factorisations of the examples that are worked on at once


class _Corral:
    """Affinely independent answers, and the nearest point of their hull, which lies inside it."""

    def __init__(self, target: Floats, counted: Bools, first: Floats) -> None:
        self._target, self._counted = target[counted], counted
        self._answers, self._weights = first[None].astype(np.int8), np.ones(1)
        self._q, self._r = np.linalg.qr(self._column(first)[:, None])

    def _column(self, answer: Floats) -> Floats:
        return np.append(1.0, answer[self._counted] - self._target)

    @property
    def point(self) -> Floats:
        point: Floats = self._weights @ self._answers
        return point

    def add(self, answer: Floats) -> bool:
        """Return False if rounding keeps it from bringing the point nearer."""
        from scipy.linalg import qr_delete, qr_insert, solve_triangular

        if len(self._weights) == len(self._q):
            return False
        try:
            q, r = qr_insert(
                self._q, self._r, self._column(answer), len(self._weights), "col", 1e-11, check_finite=False
            )
        except np.linalg.LinAlgError:
            return False
        answers, weights = np.vstack([self._answers, answer.astype(np.int8)]), np.append(self._weights, 0)
        while True:
            affine = solve_triangular(r[: len(weights)], q[0, : len(weights)], check_finite=False)
            affine /= affine.sum()
            if affine.min() > 0:
                break
            if weights[-1] == 0 and affine[-1] <= 0:
                return False
            # Go towards the nearest point of the affine hull until an answer's weight runs out, and drop that answer.
            steps = np.divide(weights, weights - affine, out=np.full(len(weights), np.inf), where=affine <= 0)
            gone = int(np.nan_to_num(steps, nan=0, posinf=np.inf).argmin())
            weights = np.delete(np.maximum(weights + steps[gone] * (affine - weights), 1e-300), gone)
            answers, (q, r) = np.delete(answers, gone, 0), qr_delete(q, r, gone, 1, "col", check_finite=False)
        self._answers, self._weights, self._q, self._r = answers, affine, q[:, : len(affine)], r[: len(affine)]
        return True


def nearest(solver: Solver, targets: Floats, counted: Bools, bans: Floats, run: Run) -> tuple[Floats, Bools]:
    """The points, which are NaN where there is no valid answer, and which of them a time limit left short.

    `targets` are [example, label], and only the `counted` labels make the distance. `bans` are the problem's vectors.
    """
    problem, labels = solver.problem, targets.shape[1]
    if len(targets) > max(_MOST_NUMBERS // max(labels, 1) ** 2, 1):
        halves = np.array_split(np.arange(len(targets)), 2)
        found = [nearest(solver, targets[half], counted, bans[half], run) for half in halves]
        return np.concatenate([points for points, _ in found]), np.concatenate([short for _, short in found])
    points, short = np.full(targets.shape, np.nan), np.zeros(len(targets), bool)
    corrals: dict[int, _Corral] = {}
    rows, slopes = np.arange(len(targets)), targets * counted
    deadline = time.monotonic() + (run.time_limit or math.inf) * len(rows)
    patience = math.inf if run.time_limit else time.monotonic() + _PATIENCE * len(rows)
    while len(rows) and not run.cancelled():
        scores = bans[rows]
        # Solvers judge ties by absolute tolerances, and the slopes shrink towards the end.
        scores[:, :labels] += slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True, initial=0), _GAP)
        codes, _, _, status, _ = solver.best(scores, run)
        short[rows] |= (status != OPTIMAL) & (status != INFEASIBLE)
        going = []
        for row, slope, answer_codes in zip(
            *(each[status < INFEASIBLE] for each in (rows, slopes, codes)), strict=True
        ):
            answer = np.zeros(labels)
            answer[problem.starts[: len(answer_codes)] + answer_codes] = 1
            if row not in corrals:
                corrals[row] = _Corral(targets[row], counted, answer)
            elif slope @ (answer - points[row]) <= _GAP or not corrals[row].add(answer):
                del corrals[row]
                continue
            points[row] = corrals[row].point
            going.append(row)
        rows = np.array(going, int)
        if time.monotonic() > deadline:  # each point so far is a mixture of valid answers
            short[rows] = True
            break
        if len(rows) and time.monotonic() > patience:
            patience = math.inf
            message = (
                "reconciling these rules takes a search at each step, and may go on for hours; with a time limit, "
                "such as --time-limit 5, the probabilities are coherent but not the nearest"
            )
            warnings.warn(message, JointwiseWarning, 2)
        slopes = (targets[rows] - points[rows]) * counted
    return points, short
