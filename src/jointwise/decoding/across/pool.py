"""Independent units of rows, and a few sums over them all."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, offsets
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.run import Run
from ...ground.check import charges, score
from ...ground.problem import FEASIBLE, INFEASIBLE
from .sums import Sums


class Units(NamedTuple):
    solver: Solver
    vectors: Floats  # [unit, place]


class Found(NamedTuple):
    status: int
    codes: Sequence[Ints] = ()  # for each of the `Units`
    total: float = -np.inf
    bound: float = np.inf  # on the best total


class Pool:
    """It has a time limit of its own."""

    def __init__(self, planner: Planner, units: Sequence[Units], sums: Sums, run: Run) -> None:
        """The places of the sums are those of all the units' vectors, end to end."""
        self.planner, self.units, self.sums, self.run, self.deadline = planner, units, sums, run, run.deadline()
        self._started, self.starts = time.monotonic(), offsets(np.array([each.vectors.size for each in units]))
        self.read = np.zeros(self.starts[-1], bool)
        self.read[sums.places] = True
        self.proven = True  # until a time limit stops a unit's own solve

    def left(self) -> Run:
        return self.run.after(time.monotonic() - self._started)

    def by_units(self, flat: np.ndarray) -> list[np.ndarray]:
        return [
            flat[start : start + each.vectors.size].reshape(each.vectors.shape)
            for start, each in zip(self.starts, self.units, strict=False)
        ]

    def chosen(self, codes: Sequence[Ints]) -> Bools:
        chosen = np.zeros(self.starts[-1], bool)
        for flags, (solver, _), unit_codes in zip(self.by_units(chosen), self.units, codes, strict=True):
            flags[np.arange(len(flags))[:, None], unit_codes + solver.problem.starts[: unit_codes.shape[1]]] = True
        return chosen

    def totals(self, codes: Sequence[Ints]) -> Array:
        return self.sums.totals(self.chosen(codes)[self.sums.places])

    def worth(self, codes: Sequence[Ints]) -> float:
        return sum(
            float((score(solver.problem, vectors, unit_codes) - charges(solver.problem, unit_codes)[0]).sum())
            for (solver, vectors), unit_codes in zip(self.units, codes, strict=True)
        )

    def decoded(self, vectors: Sequence[Floats]) -> Found:
        answers = [each.solver.best(scores, self.left()) for each, scores in zip(self.units, vectors, strict=True)]
        statuses = np.concatenate([each.status for each in answers])
        self.proven &= not (statuses == FEASIBLE).any()
        total = sum(float(each.objective.sum()) for each in answers)
        status = INFEASIBLE if (statuses == INFEASIBLE).any() else int(statuses.max())
        return Found(status, [each.codes for each in answers], total, total)

    def charged(self, sums: Sums, codes: Sequence[Ints]) -> float:
        misses = sums.misses(self.totals(codes))
        return self.worth(codes) - float(misses[misses > 0] @ sums.slopes[misses > 0])
