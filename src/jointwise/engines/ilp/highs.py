"""Solve programs with HiGHS: its one home."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, offsets
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN
from .cuts import Cuts
from .program import Submatrix

_TINY_MIP = 500  # columns; below this, presolve and feasibility jump cost more than the search
_LONG_LP = 30_000  # coefficients; above this, an LP is worth the cost of checking for Ctrl-C
_ROUNDING = 1e-3  # in scaled costs, of which the largest is 1e6
_MANY_STEPS = 100  # of the simplex method
_GRACE = 0.2  # seconds that a search may run past its time limit before it is left behind
_POLL, _PATIENCE_AT_EXIT = 0.05, 10.0  # seconds
_THREAD_NAME = "jointwise-highs"
_MINIMISE, _BY_ROWS = 1, 2


class Objective(NamedTuple):
    """An objective is the cost and the bounds of each column."""

    costs: Floats
    lower: Floats
    upper: Floats

    def survives_rounding(self, x: Floats) -> bool:
        return abs(float(self.costs @ (x.round() - x))) <= _ROUNDING


class Solution(NamedTuple):
    """A solution is what one run of HiGHS gave."""

    status: int
    x: Floats = np.zeros(0)
    bound: float = -np.inf  # on the least cost, from a search that was stopped


def _new(**options: object) -> Any:
    import highspy

    highs = highspy.Highs()
    _set(highs, output_flag=False, threads=1, **options)
    return highs


def _set(highs: Any, **options: object) -> None:
    for name, value in options.items():
        if highs.setOptionValue(name, value).name == "kError":
            raise RuntimeError(f"HiGHS refused the option {name} = {value}")


def _pass(highs: Any, part: Submatrix, objective: Objective, integer: Bools) -> None:
    sizes = len(part.columns), len(part.lower), len(part.values)
    matrix = part.starts, part.indices, part.values
    if (
        highs.passModel(*sizes, _BY_ROWS, _MINIMISE, 0, *objective, part.lower, part.upper, *matrix, integer).name
        == "kError"
    ):
        raise RuntimeError("HiGHS refused the model")


def _add_cuts(highs: Any, cuts: Sequence[Cuts]) -> None:
    lengths, columns, values, lower = map(np.concatenate, zip(*cuts, strict=True))
    highs.addRows(len(lower), lower, np.full(len(lower), np.inf), len(columns), offsets(lengths)[:-1], columns, values)


class Highs:
    """One thread's solver. It keeps nothing between models, so an answer never depends on what came before.

    Use it on a worker thread: Python cannot see Ctrl-C during a run, and HiGHS fixes its number of threads for each
    calling thread, which would get in the way of a caller who uses HiGHS too.
    """

    def __init__(self, cancelled: Callable[[], bool]) -> None:
        self._cancelled = cancelled
        self._lp = _new(presolve="off")
        self._watching, self._cutoff = False, np.inf

    def _interrupt(self, event: Any) -> None:
        if self._cancelled():
            event.interrupt()

    def is_late(self, deadline: float) -> bool:
        return self._cancelled() or time.monotonic() >= deadline

    def load(self, part: Submatrix, objective: Objective) -> None:
        """Take a new LP."""
        if self._watching != (len(part.values) > _LONG_LP):
            self._watching = not self._watching
            callbacks = self._lp.cbSimplexInterrupt
            (callbacks.subscribe if self._watching else callbacks.unsubscribe)(self._interrupt)
        self.cut_off(np.inf)
        _pass(self._lp, part, objective, np.zeros(len(part.columns), bool))

    def solve_again(self, cuts: Sequence[Cuts], deadline: float) -> Solution:
        """Solve the LP from its last basis, with any new cuts and bounds."""
        if cuts:
            _add_cuts(self._lp, cuts)
        left = deadline - time.monotonic()
        if self.is_late(deadline):
            return Solution(UNKNOWN)
        _set(self._lp, time_limit=max(left, 0) + self._lp.getRunTime())  # an LP's limit counts all of the object's runs
        self._lp.run()
        return _proven(self._lp)

    def cut_off(self, cost: float) -> None:
        """From now on, an LP that is sure to cost more than this is given up as infeasible."""
        if cost != self._cutoff:
            self._cutoff = cost
            _set(self._lp, objective_bound=cost)

    def forget_stale_basis(self) -> None:
        """Where an LP takes many steps from the last basis, those from a new one are fewer and cheaper."""
        if self._lp.getInfo().simplex_iteration_count > _MANY_STEPS:
            self._lp.clearSolver()

    def rebound(self, column: int, lower: float, upper: float) -> None:
        self._lp.changeColBounds(column, lower, upper)

    def search(
        self,
        part: Submatrix,
        objective: Objective,
        integer: Bools,
        cuts: Sequence[Cuts],
        tolerance: float,
        deadline: float,
    ) -> Solution:
        highs = _new(mip_rel_gap=0.0, mip_abs_gap=0.0, mip_feasibility_tolerance=tolerance)
        if len(part.columns) < _TINY_MIP:
            _set(highs, presolve="off", mip_heuristic_run_feasibility_jump=False)
        _pass(highs, part, objective, integer)
        if cuts:
            _add_cuts(highs, cuts)
        left = deadline - time.monotonic()
        if self.is_late(deadline):
            return Solution(UNKNOWN)
        _set(highs, time_limit=max(left, 0))
        best, bound = Solution(UNKNOWN), -np.inf

        def leave() -> bool:
            return self.is_late(deadline + _GRACE)

        def improve(event: Any) -> None:
            nonlocal best
            best = Solution(FEASIBLE, np.array(event.data_out.mip_solution))

        def look_in(event: Any) -> None:
            nonlocal bound
            bound = max(bound, event.data_out.mip_dual_bound)
            if leave():
                event.interrupt()

        highs.cbMipInterrupt.subscribe(look_in)
        highs.cbMipImprovingSolution.subscribe(improve)
        outcome = _proven(highs) if returns(highs.run, leave) else Solution(UNKNOWN)
        return best._replace(bound=bound) if outcome.status == UNKNOWN else outcome


def _proven(highs: Any) -> Solution:
    status = highs.getModelStatus().name
    if status == "kOptimal":
        return Solution(OPTIMAL, np.array(highs.getSolution().col_value))
    return Solution(INFEASIBLE if status in ("kInfeasible", "kUnboundedOrInfeasible", "kObjectiveBound") else UNKNOWN)


def returns(call: Callable[[], object], leave: Callable[[], bool]) -> bool:
    """Make a call on a thread of its own, and say whether it returned before `leave` said to go on without it.

    HiGHS's MIP solver asks whether to stop only between some of its stages, which can be many seconds apart.
    """
    errors: list[Exception] = []

    def run() -> None:
        try:
            call()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    thread.start()
    while thread.is_alive():
        if leave():
            return False
        thread.join(_POLL)
    if errors:
        raise errors[0]
    return True


def left_running() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == _THREAD_NAME]


@atexit.register
def _let_them_end() -> None:
    """A solver that comes back to Python while Python shuts down aborts the process. After Ctrl-C, that is no loss."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        deadline = time.monotonic() + _PATIENCE_AT_EXIT
        for thread in left_running():
            thread.join(max(deadline - time.monotonic(), 0))
