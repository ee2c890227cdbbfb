"""Ground each shape, have a solver chosen for it, and remember both."""

import math
import threading
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from ..base.errors import JointwiseError, TooLargeError
from ..base.memory import Cache
from ..ground.alike import FAULTS
from ..ground.frame import Bulk, Frame
from ..ground.grounder import Grounder
from ..ground.lifting import CannotLift, lift
from ..ground.numbers import NotOpen, takes_numbers, without_numbers
from ..ground.padding import axis_to_pad, bucket, first_bucket, padded_shape, padding_for
from ..ground.problem import Facts, Padding, Problem, Shape
from ..ground.tree_sizes import dense_nodes, tree_generators
from ..schema.model import Model
from .choice import SUM_ENGINES, all_engines, choose, is_worth_padding
from .interface import MOST_SUMMED_NODES, Declined, Engine, Query, Solver
from .numbered import NumberedSolver
from .ranking import ONE_EXAMPLE

ENGINES = ("auto", "compiled", "ilp")

# How many examples are taken to share a solver. The batch has no say, or answers would depend on it.
_OF_MANY_SHAPES = 100
_OF_ONE_SHAPE = 10_000
_WHATEVER_IT_TAKES = 60_000

_PADS = "compiled"  # the engine whose solvers take padded problems
_PADDED = Query(_OF_MANY_SHAPES)
_LEAST_SECONDS = 0.25  # to compile, however short the time limit: a plan then serves every example
_MOST_BYTES = 100_000_000  # of each cache


class Planner:
    """A planner grounds a schema's shapes and chooses their solvers, and remembers both."""

    def __init__(
        self,
        model: Model,
        engine: str,
        penalty_scales: Mapping[str, float],
        engines: Sequence[Engine] = (),
        time_limit: float | None = None,
        bulk: Bulk | None = None,
    ) -> None:
        self._seconds = max(time_limit / 2, _LEAST_SECONDS) if time_limit and engine == "auto" else math.inf
        self._penalty_scales, self._bulk = penalty_scales, bulk
        self._engines = engines or all_engines()
        self._allowed = [each for each in self._engines if engine in ("auto", each.name)]
        self._examples = _sharing_a_shape(model) if engine == "auto" else _WHATEVER_IT_TAKES
        self._lock = threading.RLock()
        self._model, self._engine, self.axis = model, engine, axis_to_pad(model)
        self._first_bucket = first_bucket(model, self.axis) if self.axis else 0
        self.pads_for_best = engine in ("auto", _PADS)  # or only sums over all answers have padded problems
        self.takes_numbers = engine == "auto" and takes_numbers(model)
        self._trees = tree_generators(model)
        self._grounders: dict[Padding | None, Grounder] = {None: Grounder(model, bulk)}
        self._unliftable: set[Padding] = set()  # the rules cannot be rewritten for these
        self._problems: Cache[Problem] = Cache(_MOST_BYTES)
        self._pads: Cache[bool | None] = Cache(_MOST_BYTES)
        self._solvers: Cache[Solver] = Cache(4 * _MOST_BYTES)

    def problem(self, shape: Shape) -> Problem:
        with self._lock:
            return self._problems.get(shape, lambda: self._ground(shape), lambda made: shape.memory + made.memory)

    def _ground(self, shape: Shape) -> Problem:
        grounder = self._without_numbers if shape.takes_numbers else self._grounders[shape.padding]
        problem = grounder.ground(shape)
        return problem.with_penalties(self._penalty_scales) if self._penalty_scales else problem

    def solver(self, shape: Shape, marginals: bool = False) -> Solver:
        """For a shape's best answers, by the decoder's `engine`; or for its marginals, by any."""

        def make() -> Solver:
            if shape.takes_numbers:
                return self._for_numbers(shape)
            if shape.padding:
                return choose([each for each in self._engines if each.name == _PADS], self.problem(shape), _PADDED)
            if not marginals:
                return self.for_best(self.problem(shape))
            usual = self.solver(shape)
            return usual if usual.has_marginals else self.for_marginals(usual.problem)

        with self._lock:
            return self._solvers.get(
                (shape, marginals and not shape.padding),
                make,
                lambda made: shape.memory + made.problem.memory + made.memory(),
            )

    @cached_property
    def _without_numbers(self) -> Grounder:
        return Grounder(without_numbers(self._model), self._bulk)

    def _for_numbers(self, shape: Shape) -> Solver:
        problem = self.problem(shape)
        frame = Frame(self._model, shape, problem.layouts, problem.sizes.tolist(), self._bulk)
        return NumberedSolver(self._model, problem, frame, self.for_best, SUM_ENGINES)

    def numbered(self, shape: Shape) -> Shape | None:
        """The shape whose solver takes this one's facts as numbers, for best answers; None if there is none."""
        numbered = shape._replace(given=Facts(), takes_numbers=True)

        def has_solver() -> bool:
            # A fault in a rule is for an example's own shape to report.
            with suppress(NotOpen, JointwiseError, *FAULTS):
                return bool(self.solver(numbered))
            return False

        with self._lock:
            return numbered if self._pads.get(numbered, has_solver, lambda _: numbered.memory) else None

    def padded(self, shape: Shape, marginals: bool = False, length: int | None = None) -> Shape | None:
        """The padded shape that stands for this one, or for it at another length; None if it needs its own problem.

        It depends on nothing but the example, or answers in a tie would.
        """
        if marginals:  # this is the first question about any shape, so the refusal comes before grounding
            self._refuse_large_trees(shape)
        padding = padding_for(self._model, self.axis, shape)
        if padding is None or padding in self._unliftable or not (marginals or self.pads_for_best):
            return None
        longest = 0
        if self.axis:
            length = shape.axes[self._model.axes.names.index(self.axis)] if length is None else length
            longest = bucket(length, self._first_bucket)
            if longest != bucket(length, None) and not self._skips(shape, padding, self._first_bucket)[1]:
                longest = bucket(length, None)
        padded, skips = self._skips(shape, padding, longest)
        return None if skips is None else padded

    def _refuse_large_trees(self, shape: Shape) -> None:
        for rule, edges in self._trees:
            nodes = dense_nodes(self._model, shape, rule, edges)
            if nodes > MOST_SUMMED_NODES:
                raise TooLargeError(
                    f"{rule.origin} has a tree of {nodes:,} nodes; probabilities take at most {MOST_SUMMED_NODES:,}"
                )

    def lengths_of(self, shape: Shape, padded: Shape) -> range:
        """The lengths of `shape` that its padded shape stands for."""
        assert padded.padding
        axis = self._model.axes.names.index(self.axis or "")
        longest = padded.axes[axis] - 1
        first = self._first_bucket if self._skips(shape, padded.padding, self._first_bucket)[1] else None
        shortest = bisect_left(range(longest), longest, key=lambda length: bucket(length, first))
        return range(shortest, longest + 1)

    def _skips(self, shape: Shape, padding: Padding, longest: int) -> tuple[Shape, bool | None]:
        """A padded shape, and whether padding costs its solver next to nothing; None if it has no solver."""
        padded = padded_shape(self._model, shape, padding, longest)

        def find() -> bool | None:
            if padding not in self._grounders:
                try:
                    self._grounders[padding] = Grounder(lift(self._model, padding), self._bulk)
                except CannotLift:
                    self._unliftable.add(padding)
                    return None
            # A fault in a rule may come from the padding. If not, the exact shape reports it.
            with suppress(Declined, JointwiseError):
                if self._engine == _PADS or is_worth_padding(self.problem(padded)):
                    return self.solver(padded).skips_padding
            return None

        with self._lock:
            return padded, self._pads.get(padded, find, lambda _: padded.memory)

    def for_best(self, problem: Problem) -> Solver:
        examples = ONE_EXAMPLE if self._engine == "auto" and self._lists_terms(problem) else self._examples
        return self._choose(
            self._allowed, problem, Query(examples, False, self._seconds), "use the engine 'auto' or 'ilp'"
        )

    def _lists_terms(self, problem: Problem) -> bool:
        """Whether it scores only some of a hierarchy's terms, which the next example is unlikely to repeat."""
        terms = self._model.terms
        layout = problem.layouts.get(terms.name) if terms else None
        return bool(terms and layout and len(layout.variables) < len(terms.codes))

    def for_joint(self, problem: Problem, examples: int) -> Solver:
        """By the decoder's `engine`, for a problem that is made of several rows."""
        return self.for_use(problem, examples) if self._engine == "auto" else self.for_best(problem)

    def for_marginals(self, problem: Problem, examples: int = _WHATEVER_IT_TAKES) -> Solver:
        """There always is one. It has a plan if so many examples repay that, and else it may give estimates."""
        query = Query(examples, marginals=True, estimates=True)
        return self._choose(self._engines, problem, query, "simplify the rules")

    def for_use(self, problem: Problem, examples: int, marginals: bool = False) -> Solver:
        """By any engine, for about this many examples. It has `marginals` only if those repay the preparing."""
        if marginals:
            with self._lock, suppress(Declined):
                return choose(self._engines, problem, Query(examples, True, self._seconds))
        return self._choose(self._engines, problem, Query(examples, False, self._seconds), "simplify the rules")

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
