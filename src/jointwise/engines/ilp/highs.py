"""Solve and write programs with HiGHS: its one home."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, offsets
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN
from .cuts import Cut
from .program import Part

_TINY_MIP = 500  # columns; below this, presolve and feasibility jump cost more than the search
_LONG_LP = 30_000  # coefficients; above this, an LP is worth the cost of checking for Ctrl-C
_MINIMISE, _MAXIMISE, _BY_ROWS = 1, -1, 2


class Objective(NamedTuple):
    costs: Floats
    lower: Floats
    upper: Floats


class Outcome(NamedTuple):
    status: int
    x: Floats = np.zeros(0)


def _new(**options: object) -> Any:
    import highspy

    highs = highspy.Highs()
    _set(highs, output_flag=False, threads=1, **options)
    return highs


def _set(highs: Any, **options: object) -> None:
    for name, value in options.items():
        if highs.setOptionValue(name, value).name == "kError":
            raise RuntimeError(f"HiGHS refused the option {name} = {value}")


def _pass(
    highs: Any, part: Part, objective: Objective, integer: Bools, sense: int = _MINIMISE, offset: float = 0
) -> None:
    sizes = len(part.columns), len(part.lower), len(part.values)
    matrix = part.starts, part.indices, part.values
    if (
        highs.passModel(*sizes, _BY_ROWS, sense, offset, *objective, part.lower, part.upper, *matrix, integer).name
        == "kError"
    ):
        raise RuntimeError("HiGHS refused the model")


def _add_cuts(highs: Any, cuts: Sequence[Cut]) -> None:
    starts = offsets(np.array([len(cut.columns) for cut in cuts]))
    columns, values = map(np.concatenate, zip(*cuts, strict=True))
    highs.addRows(
        len(cuts), np.zeros(len(cuts)), np.full(len(cuts), np.inf), len(columns), starts[:-1], columns, values
    )


class Solver:
    """One thread's solver. It keeps nothing between models, so an answer never depends on what came before.

    Use it on a worker thread: Python cannot see Ctrl-C during a run, and HiGHS fixes its number of threads for each
    calling thread, which would get in the way of a caller who uses HiGHS too.
    """

    def __init__(self, cancelled: Callable[[], bool]) -> None:
        self._cancelled = cancelled
        self._lp = _new(presolve="off")
        self._watching = False

    def _interrupt(self, event: Any) -> None:
        if self._cancelled():
            event.interrupt()

    def relax(self, part: Part, objective: Objective, deadline: float) -> Outcome:
        if self._watching != (len(part.values) > _LONG_LP):
            self._watching = not self._watching
            callbacks = self._lp.cbSimplexInterrupt
            (callbacks.subscribe if self._watching else callbacks.unsubscribe)(self._interrupt)
        _pass(self._lp, part, objective, np.zeros(len(part.columns), bool))
        return self._run(self._lp, deadline, self._lp.getRunTime())

    def tighten(self, cuts: Sequence[Cut], deadline: float) -> Outcome:
        """Solve the last relaxation again from its basis, with any new cuts and bounds."""
        if cuts:
            _add_cuts(self._lp, cuts)
        return self._run(self._lp, deadline, self._lp.getRunTime())

    def rebound(self, column: int, lower: float, upper: float) -> None:
        self._lp.changeColBounds(column, lower, upper)

    def search(
        self, part: Part, objective: Objective, integer: Bools, cuts: Sequence[Cut], tolerance: float, deadline: float
    ) -> Outcome:
        highs = _new(mip_rel_gap=0.0, mip_abs_gap=0.0, mip_feasibility_tolerance=tolerance)
        if len(part.columns) < _TINY_MIP:
            _set(highs, presolve="off", mip_heuristic_run_feasibility_jump=False)
        highs.cbMipInterrupt.subscribe(self._interrupt)
        _pass(highs, part, objective, integer)
        if cuts:
            _add_cuts(highs, cuts)
        return self._run(highs, deadline, None)

    def _run(self, highs: Any, deadline: float, earlier_lp_time: float | None) -> Outcome:
        left = deadline - time.monotonic()
        if left <= 0 or self._cancelled():
            return Outcome(UNKNOWN)
        _set(highs, time_limit=left + (earlier_lp_time or 0))  # an LP's limit counts all of the object's runs
        highs.run()
        status = highs.getModelStatus().name
        if status in ("kInfeasible", "kUnboundedOrInfeasible"):
            return Outcome(INFEASIBLE)
        if status == "kOptimal" or (earlier_lp_time is None and highs.getInfo().primal_solution_status == 2):
            return Outcome(OPTIMAL if status == "kOptimal" else FEASIBLE, np.array(highs.getSolution().col_value))
        return Outcome(UNKNOWN)


def write_model(
    path: Path,
    part: Part,
    objective: Objective,
    offset: float,
    integer: Bools,
    columns: Sequence[str],
    rows: Sequence[str],
) -> None:
    """Write a maximisation, as LP or MPS by the file's extension."""
    highs = _new()
    _pass(highs, part, objective, integer, _MAXIMISE, offset)
    for number, name in enumerate(columns):
        highs.passColName(number, name)
    for number, name in enumerate(rows):
        highs.passRowName(number, name)
    if highs.writeModel(str(path)).name == "kError":
        raise OSError("HiGHS could not write the file")
