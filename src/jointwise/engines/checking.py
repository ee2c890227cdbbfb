"""The one check of answers: against the hard rules of each example's own problem, whichever engine found them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..base.arrays import Ints
from ..base.errors import JointwiseError
from ..base.memory import Cache
from ..ground.grounder import Grounder
from ..ground.locality import is_local
from ..ground.placement import among_padded
from ..ground.problem import Answers, Family, Problem, Shape
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .interface import Solver
from .rulebook import Rulebook

_MOST_BYTES = 50_000_000  # of a padded problem's rulebook, which then starts afresh
_QUICK = 2e-4  # seconds an example; beside a slower solver, NumPy's check of its answers costs nothing

# Gives the exact shape of each example, which takes a while.
OwnShapes = Callable[[], Sequence[Shape]]


class Checker:
    """A checker finds the answers that break a hard rule or a pin. This one is for a problem that is not padded."""

    def __init__(self, problem: Problem, uses_kernel: bool = False) -> None:
        self._rulebook = Rulebook(problem, problem.families, uses_kernel)

    @property
    def memory(self) -> int:
        return self._rulebook.memory

    def invalid(
        self, answers: Answers, pins: Ints | None = None, lengths: Ints | None = None, shapes: OwnShapes = tuple
    ) -> list[int]:
        return self._rulebook.invalid(answers, pins)


class PaddedChecker(Checker):
    """The checker of a padded problem does not trust its rewritten rules, and grounds the schema's own.

    A local rule is grounded once, for the fullest example that the problem takes. Any other is grounded for each exact
    shape as that comes.
    """

    def __init__(self, model: Model, problem: Problem, shape: Shape) -> None:
        assert shape.padding
        self._model, self._problem = model, problem
        self._shape, self._padding = shape, shape.padding
        self._longest = shape.axes[model.axes.names.index(shape.padding.axis)] - 1 if shape.padding.axis else 0
        self._hard = [rule for rule in model.rules if rule.penalty is None]
        self._local: list[Family] = []
        others = self._hard
        # The fullest example is a made-up one, so a fault in grounding it is nobody's.
        with suppress(JointwiseError):
            local = [rule for rule in self._hard if is_local(model, shape.padding, rule)]
            self._local = self._families(self._grounder(local), self._at_length(self._longest))
            others = [rule for rule in self._hard if rule not in local]
        self._of_others = self._grounder(others) if others else None
        self._lock = threading.Lock()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._rulebook = Rulebook(self._problem, self._local)
        self._chapters: dict[Shape, int] = {}
        self._chapters_by_length = np.zeros(self._longest + 1, np.int64)

    def invalid(
        self, answers: Answers, pins: Ints | None = None, lengths: Ints | None = None, shapes: OwnShapes = tuple
    ) -> list[int]:
        rulebook, chapters = self._rulebook, None
        if self._of_others:
            with self._lock:
                if self._rulebook.memory > _MOST_BYTES:
                    self._start_afresh()
                rulebook, chapters = self._rulebook, self._chapters_of(lengths, shapes)
        suspects = rulebook.invalid(answers, pins, lengths, chapters)
        return self._confirmed(suspects, answers, pins, lengths, shapes) if suspects else suspects

    def _chapters_of(self, lengths: Ints | None, shapes: OwnShapes) -> Ints:
        if lengths is None or self._padding.nulls or self._padding.guards:
            return np.array([self._chapter(shape) for shape in shapes()], np.int64)
        chapters: Ints = self._chapters_by_length.take(lengths)
        if np.count_nonzero(chapters) == len(chapters):
            return chapters
        for length in set(lengths[chapters == 0].tolist()):
            self._chapters_by_length[length] = self._chapter(self._at_length(length))
        return self._chapters_by_length.take(lengths)

    def _chapter(self, shape: Shape) -> int:
        assert self._of_others
        if shape not in self._chapters:
            self._chapters[shape] = self._rulebook.add_chapter(self._families(self._of_others, shape))
        return self._chapters[shape]

    def _confirmed(
        self, suspects: list[int], answers: Answers, pins: Ints | None, lengths: Ints | None, shapes: OwnShapes
    ) -> list[int]:
        """The fullest example may have instances near the end that a shorter one lacks, so its own problem decides."""
        differs_only_in_length = lengths is not None and not (self._padding.nulls or self._padding.guards)
        own_shapes = None if differs_only_in_length else shapes()
        confirmed = []
        for example in suspects:
            row = slice(example, example + 1)
            shape = own_shapes[example] if own_shapes else self._at_length(int(lengths[example]))  # type: ignore[index]
            with self._lock:
                rulebook = self._whole_rulebooks.get(shape, lambda: self._whole(shape), lambda made: made.memory)  # noqa: B023
            own_pins = None if pins is None else pins[row]
            if rulebook.invalid(answers.view(row), own_pins, None if lengths is None else lengths[row]):
                confirmed.append(example)
        return confirmed

    @cached_property
    def _whole_rulebooks(self) -> Cache[Rulebook]:
        return Cache(_MOST_BYTES)

    def _whole(self, shape: Shape) -> Rulebook:
        return Rulebook(self._problem, self._families(self._grounder(self._hard), shape))

    def _grounder(self, rules: Sequence[RuleSpec]) -> Grounder:
        return Grounder(replace(self._model, rules=tuple(rules), factors={}))

    def _at_length(self, length: int) -> Shape:
        """The exact shape of this length that has no null cell."""
        model, padded = self._model, self._shape
        offsets = model.axes.offsets(self._padding.axis) if self._padding.axis else {}
        sizes = zip(model.axes.names, padded.axes, strict=True)
        axes = tuple(max(length + offsets[name], 0) if name in offsets else size for name, size in sizes)
        decisions = len(model.decisions)
        return Shape(axes, padded.labels[:decisions], (None,) * decisions, given=padded.given)

    def _families(self, grounder: Grounder, shape: Shape) -> list[Family]:
        """Those of an exact shape, on the padded problem's variables."""
        exact = grounder.ground(shape._replace(shared_factors=()))
        placement = among_padded(exact.layouts, self._problem.layouts)
        numbers = placement.gather_codes(np.arange(len(self._problem.sizes))[None])[0]
        return [family._replace(variables=numbers[family.variables]) for family in exact.families]


class Checkers:
    """This holds a checker for each shape that has had answers. Threads may share it."""

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        self._by_shape: Cache[Checker] = Cache(2 * _MOST_BYTES)
        # Examples that list their own yes/no labels seldom share a shape, so writing its rules out would not pay.
        self._shapes_recur = not any(spec.multi_label and spec.labels is None for spec in model.decisions.values())

    def of(self, shape: Shape, solver: Solver) -> Checker:
        with self._lock:
            return self._by_shape.get(shape, lambda: self._new(shape, solver), lambda made: shape.memory + made.memory)

    def _new(self, shape: Shape, solver: Solver) -> Checker:
        if shape.padding:
            return PaddedChecker(self._model, solver.problem, shape)
        lists_terms = self._model.terms and (any(shape.labels) or any(shape.present))
        return Checker(solver.problem, solver.seconds < _QUICK and self._shapes_recur and not lists_terms)
