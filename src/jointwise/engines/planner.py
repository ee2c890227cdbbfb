"""Ground each shape, have a solver chosen for it, and remember both."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..base.cache import Cache
from ..base.errors import TooLargeError
from ..ground.grounder import Grounder
from ..ground.problem import Problem, Shape
from ..schema.model import Model
from .choice import all_engines, choose
from .interface import Declined, Engine, Query, Solver

ENGINES = ("auto", "compiled", "ilp")

# How many examples are taken to share a solver. The batch has no say, or answers would depend on it.
ONE_EXAMPLE = 1
_OF_MANY_SHAPES = 100
_OF_ONE_SHAPE = 10_000
_WHATEVER_IT_TAKES = 60_000

_MOST_BYTES = 100_000_000  # of each cache


class Planner:
    def __init__(
        self, model: Model, engine: str, penalty_scales: Mapping[str, float], engines: Sequence[Engine] = ()
    ) -> None:
        self._penalty_scales = penalty_scales
        self._engines = engines or all_engines()
        self._allowed = [each for each in self._engines if engine in ("auto", each.name)]
        self._examples = _sharing_a_shape(model) if engine == "auto" else _WHATEVER_IT_TAKES
        self._lock = threading.RLock()
        self._grounder = Grounder(model)
        self._problems: Cache[Problem] = Cache(_MOST_BYTES)
        self._solvers: Cache[Solver] = Cache(4 * _MOST_BYTES)

    def problem(self, shape: Shape) -> Problem:
        with self._lock:
            return self._problems.get(shape, lambda: self._ground(shape), lambda made: shape.memory + made.memory)

    def _ground(self, shape: Shape) -> Problem:
        problem = self._grounder.ground(shape)
        return problem.with_penalties(self._penalty_scales) if self._penalty_scales else problem

    def solver(self, shape: Shape, marginals: bool = False) -> Solver:
        """For a shape's best answers, by the decoder's `engine`; or for its marginals, by any."""

        def make() -> Solver:
            if not marginals:
                return self.for_best(self.problem(shape))
            usual = self.solver(shape)
            return usual if usual.has_marginals else self.for_marginals(usual.problem)

        with self._lock:
            return self._solvers.get(
                (shape, marginals), make, lambda made: shape.memory + made.problem.memory + made.memory()
            )

    def for_best(self, problem: Problem) -> Solver:
        return self._choose(self._allowed, problem, Query(self._examples), "use the engine 'auto' or 'ilp'")

    def for_marginals(self, problem: Problem) -> Solver:
        query = Query(_WHATEVER_IT_TAKES, marginals=True)
        return self._choose(self._engines, problem, query, "exact probabilities need a compiled plan")

    def for_use(self, problem: Problem, examples: int, marginals: bool = False) -> Solver:
        """By any engine, for about this many examples. It has `marginals` only if those repay the preparing."""
        if marginals:
            with self._lock, suppress(Declined):
                return choose(self._engines, problem, Query(examples, marginals=True))
        return self._choose(self._engines, problem, Query(examples), "simplify the rules")

    def _choose(self, engines: Sequence[Engine], problem: Problem, query: Query, advice: str) -> Solver:
        try:
            with self._lock:
                return choose(engines, problem, query)
        except Declined as refusal:
            raise TooLargeError(f"{refusal}; {advice}") from None


def _sharing_a_shape(model: Model) -> int:
    per_example = [spec for spec in model.decisions.values() if spec.labels is None]
    if any(spec.multi_label for spec in per_example):
        return ONE_EXAMPLE
    return _OF_MANY_SHAPES if model.axes.free or model.facts or per_example else _OF_ONE_SHAPE
