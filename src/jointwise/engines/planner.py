"""Ground each shape, choose its engine, and remember the result."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from ..base.errors import TooLargeError
from ..ground.grounder import Grounder
from ..ground.problem import Problem, Shape
from ..schema.model import Model
from .compiled.plan import MOST_HEADROOM, Compiler, Plan
from .compiled.relations import OverBudget
from .compiled.width import looks_wider_than
from .prepared import Prepared

Value = TypeVar("Value")

ENGINES = ("auto", "compiled", "ilp")

# How much work a plan may take beyond what its tables warrant, before `auto` prefers the integer program. A schema of
# one shape compiles once, so it can afford more. The choice never looks at the batch, or answers would depend on it.
_HEADROOM_OF_ONE_SHAPE = 2_000_000
_HEADROOM_OF_MANY_SHAPES = 20_000
_CACHE_CELLS = 30_000_000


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
    def __init__(self, model: Model, engine: str, penalty_scales: Mapping[str, float]) -> None:
        self._model, self._engine, self._penalty_scales = model, engine, penalty_scales
        self._lock = threading.RLock()
        self._grounder = Grounder(model)
        self._compiler = Compiler()
        self._problems: _Cache[Problem] = _Cache()
        self._prepared: _Cache[Prepared] = _Cache()
        self._plans: _Cache[Plan | str] = _Cache()

    def problem(self, shape: Shape) -> Problem:
        with self._lock:
            return self._problems.get(shape, lambda: self._ground(shape), _problem_cells)

    def _ground(self, shape: Shape) -> Problem:
        problem = self._grounder.ground(shape)
        return problem.with_penalties(self._penalty_scales) if self._penalty_scales else problem

    def unplanned(self, shape: Shape) -> Prepared:
        """The problem alone, for work that decodes nothing."""
        return Prepared(self.problem(shape), None)

    def prepare(self, shape: Shape) -> Prepared:
        """The problem on the engine that the decoder's option chooses."""
        with self._lock:
            return self._prepared.get(
                shape,
                lambda: self.choose(self.problem(shape)),
                lambda made: _problem_cells(made.problem) + _plan_cells(made.plan),
            )

    def choose(self, problem: Problem) -> Prepared:
        model = self._model
        if self._engine == "compiled":
            return self._compiled(problem, "use the engine 'auto' or 'ilp'")
        if self._engine == "ilp":
            return Prepared(problem, None, "it was asked for")
        if any(spec.multi_label and spec.labels is None for spec in model.decisions.values()):
            return Prepared(problem, None, "each example has its own yes/no labels, so few would share a plan")
        if not (model.axes.free or model.facts or any(spec.labels is None for spec in model.decisions.values())):
            return self.within(problem, _HEADROOM_OF_ONE_SHAPE)
        if looks_wider_than(problem, _HEADROOM_OF_MANY_SHAPES):
            return Prepared(problem, None, "the rules tie too many decisions to each other")
        return self.within(problem, _HEADROOM_OF_MANY_SHAPES)

    def within(self, problem: Problem, headroom: int) -> Prepared:
        """The problem with a plan if one fits, whatever the decoder's engine."""
        plan = self._plan(problem, headroom)
        if isinstance(plan, str):
            return Prepared(problem, None, f"{plan} too large to compile")
        return Prepared(problem, plan, "the plan is small")

    def for_marginals(self, shape: Shape) -> Prepared:
        chosen = self.prepare(shape)
        return chosen if chosen.plan else self.summable(chosen.problem)

    def summable(self, problem: Problem) -> Prepared:
        """The problem with a plan, whatever the decoder's engine."""
        return self._compiled(problem, "exact probabilities need a compiled plan")

    def _compiled(self, problem: Problem, advice: str) -> Prepared:
        if isinstance(plan := self._plan(problem, MOST_HEADROOM), str):
            raise TooLargeError(f"{plan} too large to compile; {advice}")
        return Prepared(problem, plan, "it was asked for")

    def _plan(self, problem: Problem, headroom: int) -> Plan | str:
        """The plan, or the start of a sentence on why there is none."""

        def attempt() -> Plan | str:
            try:
                return self._compiler.compile(problem, headroom)
            except OverBudget as error:
                return f"{error.origin} makes the problem" if error.origin else "the problem is"

        with self._lock:
            return self._plans.get((problem.structure, headroom), attempt, _plan_cells)


def _problem_cells(problem: Problem) -> int:
    return 10 * (int(problem.starts[-1]) + sum(family.variables.size + 20 for family in problem.families))


def _plan_cells(plan: object) -> int:
    return plan.indexes.size + plan.starts.size + 2 * plan.steps.size if isinstance(plan, Plan) else 0
