"""The compiled engine's bid, and the budget within which it compiles."""

import time
from collections.abc import Hashable

from ...base.errors import TooLargeError
from ...base.memory import Cache
from ...ground.problem import Problem
from ..interface import Declined, Query, Solver
from ..plans.solver import PlanSolver
from ..width import is_beyond_plans
from .compiler import Compilation, Compiler
from .lowering import Tabling
from .relations import DEADLINE, OverBudget, is_late
from .segments import SegmentSolver

# Seconds of compiling: for any problem, for each variable or rule instance, and for each label that a rule reads.
_A_PROBLEM, _A_VARIABLE, _A_LABEL = 1e-3, 3e-5, 5e-7
_A_LABEL_SOLVED = 2e-9
# How many terms a plan may sum beyond what its tables warrant, for each example that shares it.
_HEADROOM_AN_EXAMPLE = 200
# Against a dear rival it may go further, as long as failing is quick: each term then has to save this many seconds.
_A_TERM, _QUICK_HEADROOM = 2e-6, 90_000
_MOST_BYTES = 200_000_000


def _structure(problem: Problem) -> Hashable:
    """Equal for problems that have the same plan, as when different facts select the same instances."""
    return (
        problem.sizes.tobytes(),
        problem.positions is not None and problem.positions.tobytes(),
        tuple(
            (template, len(variables), variables.tobytes(), penalties is not None and penalties.tobytes())
            for _, template, variables, _, penalties in problem.families
        ),
        tuple((factor.sizes, factor.variables.tobytes(), factor.shared) for factor in problem.factors),
    )


class Compiled:
    """The engine that writes any rules as a plan, if that plan is small enough."""

    name = "compiled"

    def __init__(self, tabling: Tabling | None = None, prefers_sweep: bool = False) -> None:
        """If it `prefers_sweep`, the hard rules become one diagram wherever they can, even if tables are leaner."""
        self._prefers_sweep = prefers_sweep
        self._compiler = Compiler(tabling or Tabling(), prefers_sweep)
        self._plans: Cache[Compilation | str] = Cache(_MOST_BYTES)

    def bid(self, part: Problem, query: Query) -> float | None:
        """It takes the plan to be small. Only compiling can tell, and that stops once the budget is spent."""
        if query.estimates and is_beyond_plans(part):
            return None
        instances = len(part.sizes) + sum(len(family.variables) for family in part.families)
        compiling = _A_PROBLEM + _A_VARIABLE * instances + _A_LABEL * part.labels_read
        return compiling / query.examples + _A_LABEL_SOLVED * part.labels_read

    def prepare(self, part: Problem, query: Query) -> Solver:
        repaid = min(int(query.rival * query.examples / _A_TERM), _QUICK_HEADROOM)
        headroom = max(_HEADROOM_AN_EXAMPLE * query.examples, repaid)
        compiled = self._plans.get(
            (_structure(part), headroom, query.seconds),
            lambda: self._compile(part, headroom, query.seconds),
            lambda made: part.memory + (0 if isinstance(made, str) else PlanSolver(part, made.plan).memory()),
        )
        if isinstance(compiled, str):
            raise Declined(compiled)
        plan, diagram = compiled
        if part.positions is not None and not plan.feasible:
            raise Declined("no length has a valid answer")
        if diagram is not None and plan.feasible:
            return SegmentSolver(part, plan, diagram, self._prefers_sweep)
        return PlanSolver(part, plan)

    def _compile(self, problem: Problem, headroom: int, seconds: float) -> Compilation | str:
        """The plan, or why there is none."""
        DEADLINE.set(time.monotonic() + seconds)
        try:
            return self._compiler.compile(problem, headroom)
        except TooLargeError as error:  # a structure cannot be written out, which another engine need not do
            return str(error)
        except OverBudget as error:
            if is_late():
                return "the time limit came before a compiled plan"
            return f"{f'{error.origin} makes the problem' if error.origin else 'the problem is'} too large to compile"
