"""Ground each shape, choose its engine, and remember the result."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from ..compiled.plan import MOST_WORK, Compiler, Plan
from ..compiled.relations import OverBudget
from ..compiled.width import looks_wider_than
from ..errors import TooLargeError
from ..ground.grounder import Grounder
from ..ground.problem import Problem, Shape
from ..ilp.engine import lazy_program
from ..ilp.program import Program
from ..schema.model import Model

Value = TypeVar("Value")

ENGINES = ("auto", "compiled", "ilp")

# How much work a plan may take beyond what its tables warrant, before `auto` prefers the integer program. A schema of
# one shape compiles once, so it can afford more. The choice never looks at the batch, or answers would depend on it.
_HEADROOM_OF_ONE_SHAPE = 2_000_000
_HEADROOM_OF_MANY_SHAPES = 20_000
_CACHE_CELLS = 30_000_000


class Prepared(NamedTuple):
    problem: Problem
    plan: Plan | None  # None where the integer program is the engine
    program: Callable[[], Program]


class _Cache(Generic[Value]):
    """Drops the least recently used entries once they hold too many array cells in all."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._cells = 0

    def get(self, key: Hashable, make: Callable[[], Value], cells: Callable[[Value], int]) -> Value:
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
            return entry[0]
        value = make()
        self._entries[key] = entry = value, cells(value) + 2000
        self._cells += entry[1]
        while self._cells > _CACHE_CELLS and len(self._entries) > 1:
            self._cells -= self._entries.popitem(last=False)[1][1]
        return value


class Planner:
    def __init__(self, model: Model, engine: str) -> None:
        self._model, self._engine = model, engine
        self._lock = threading.RLock()
        self._grounder = Grounder(model)
        self._compiler = Compiler()
        self._problems: _Cache[Problem] = _Cache()
        self._prepared: _Cache[Prepared] = _Cache()
        self._plans: _Cache[Plan | None] = _Cache()

    def problem(self, shape: Shape) -> Problem:
        with self._lock:
            return self._problems.get(shape, lambda: self._grounder.ground(shape), _problem_cells)

    def unplanned(self, shape: Shape) -> Prepared:
        """The problem alone, for work that decodes nothing."""
        problem = self.problem(shape)
        return Prepared(problem, None, lazy_program(problem))

    def prepare(self, shape: Shape) -> Prepared:
        def make() -> Prepared:
            prepared = self.unplanned(shape)
            return prepared._replace(plan=self._plan(prepared.problem))

        with self._lock:
            return self._prepared.get(shape, make, lambda made: _problem_cells(made.problem) + _plan_cells(made.plan))

    def _plan(self, problem: Problem) -> Plan | None:
        specs = self._model.decisions.values()
        # With its own set of yes/no labels, nearly every example is a new shape, and one LP beats compiling for it.
        one_off = any(spec.multi_label and spec.labels is None for spec in specs)
        if self._engine == "ilp" or (self._engine == "auto" and one_off):
            return None
        return self._plans.get(problem.structure, lambda: self._compile(problem), _plan_cells)

    def _compile(self, problem: Problem) -> Plan | None:
        model = self._model
        varies = model.axes.free or model.facts or any(spec.labels is None for spec in model.decisions.values())
        headroom = _HEADROOM_OF_MANY_SHAPES if varies else _HEADROOM_OF_ONE_SHAPE
        if varies and self._engine == "auto" and looks_wider_than(problem, headroom):
            return None
        try:
            return self._compiler.compile(problem, MOST_WORK if self._engine == "compiled" else headroom)
        except OverBudget as error:
            if self._engine == "auto":
                return None
            cause = f"{error.origin} makes the problem" if error.origin else "the problem is"
            raise TooLargeError(f"{cause} too large to compile; use the engine 'auto' or 'ilp'") from None


def _problem_cells(problem: Problem) -> int:
    return 10 * (int(problem.starts[-1]) + sum(family.variables.size + 20 for family in problem.families))


def _plan_cells(plan: Plan | None) -> int:
    return 0 if plan is None else plan.indexes.size + plan.starts.size + 2 * plan.steps.size
