"""Ground one rule or factor against a frame."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints
from ..base.errors import InputError, JointwiseError, SchemaError, TooLargeError
from ..schema.language import tree
from ..schema.language.syntax import shorten
from ..schema.rules import FactorSpec, RuleSpec, bounds_of, checked_penalty
from .alike import FAULTS, Sorter, column
from .formula import Constraint, Formula, Graded, conjuncts, junction, negate
from .frame import Frame, Missing, OffTheEnd
from .guards import Guard
from .interpret import Evaluate, Interpreter, Loops, truth
from .labels import graded_bound
from .problem import GroundFactor, Layout
from .values import addend

_FIRST = np.zeros(1, int)  # the positions of a factor that has one table


class Instance(NamedTuple):
    """An instance is a rule under one binding of its loops."""

    binding: int
    constraints: list[Constraint]  # none if it holds whatever the labels are
    penalty: float | None


@contextmanager
def blaming(spec: RuleSpec | FactorSpec, frame: Frame) -> Iterator[None]:
    """Name the rule, and where its loops stood, in any error."""
    frame.bound, frame.repeats, frame.guards = {}, 1, []
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"{spec.origin} is too large to ground: {error}") from None
    except (ValueError, TypeError, ArithmeticError) as error:
        at = shorten(", ".join(f"{name} = {value!r}" for name, value in frame.bound.items()))
        kind = InputError if spec.usage.facts else type(error) if isinstance(error, JointwiseError) else SchemaError
        raise kind(f"{spec.origin}{f' at {at}' if at else ''}: {error}") from None


class RuleGrounder:
    """This grounds one rule against any frame."""

    def __init__(self, spec: RuleSpec, interpreter: Interpreter) -> None:
        self.spec = spec
        self.loops = Loops(interpreter, spec.loops)
        self.sorter = Sorter(spec, self.loops.names)
        self._condition = None if spec.condition is None else interpreter.closure(spec.condition)
        self._parts = [interpreter.closure(part) for part in spec.parts]
        self._penalty = None if spec.penalty is None else interpreter.closure(spec.penalty)
        self._bounds = [
            (bound.operator, interpreter.closure(bound.left), interpreter.closure(bound.right))
            for bound in (bounds_of(spec.parts[0]) if spec.per_unit else ())
        ]

    def bindings(self, frame: Frame) -> list[tuple[object, ...]]:
        with blaming(self.spec, frame):
            return self.loops.bindings(frame)

    def instances(self, frame: Frame, bindings: list[tuple[object, ...]]) -> Iterator[Instance]:
        """The instances that missing decisions do not drop."""
        with blaming(self.spec, frame):
            frame.repeats = len(bindings)
            for number, binding in enumerate(bindings):
                self.loops.bind(frame, binding)
                frame.guards = []
                try:
                    condition = True if self._condition is None else truth(self._condition(frame))
                    constraints = self._constraints(frame, condition) if condition is not False else []
                    penalty = checked_penalty(self._penalty(frame)) if self._penalty and constraints else None
                except Missing:
                    continue
                yield Instance(number, constraints, penalty)

    def _constraints(self, frame: Frame, condition: Formula) -> list[Constraint]:
        # The condition guards every part, and each part guards those after it.
        frame.guards.append(Guard(condition, True))
        parts = []
        for evaluate in self._parts:
            if (part := self._part(frame, evaluate)) is not None:
                parts.append(part)
                frame.guards.append(Guard(part, True))
        if not parts:
            raise Missing
        if self._bounds and parts != [True]:
            del frame.guards[1:]
            try:
                sides = [(op, addend(frame, a(frame)), addend(frame, b(frame))) for op, a, b in self._bounds]
                return [Graded(condition, graded_bound(*each)) for each in sides]
            except Missing:  # `missing: fail`, where there is no count to measure: it is broken once
                pass
        formula = junction([negate(condition), junction(parts, True)], False)
        if formula is True:
            return []
        return [formula] if self._penalty else list(conjuncts(formula))

    def _part(self, frame: Frame, evaluate: Evaluate) -> Formula | None:
        try:
            return truth(evaluate(frame))
        except Missing as missing:
            if self.spec.missing == "error":
                name, indices = missing.args
                raise InputError(f"{name}{indices} is missing, and the rule says `missing: error`") from None
            return False if self.spec.missing == "fail" else None


def _codes(layout: Layout) -> int:
    """How many labels a cell of the decision has, with its hidden one."""
    return 2 if layout.multi_label else len(layout.labels) + layout.open


class FactorGrounder:
    """This grounds one factor against any frame."""

    def __init__(self, spec: FactorSpec, interpreter: Interpreter) -> None:
        self._spec, self._interpreter = spec, interpreter

    @cached_property
    def _loops(self) -> Loops:
        return Loops(self._interpreter, self._spec.loops)

    @cached_property
    def _cells(self) -> list[Evaluate]:
        return [self._interpreter.scored_cell(cell) for cell in self._spec.cells]

    def ground(self, frame: Frame, shared: bool) -> GroundFactor:
        spec = self._spec
        sizes = tuple([_codes(frame.layouts[cell.decision]) for cell in spec.cells])
        variables = self._named_outright(frame)
        if variables:
            return GroundFactor(spec.name, spec.origin, sizes, np.array([variables]), _FIRST, 1, shared)
        with blaming(spec, frame):
            bindings = self._loops.bindings(frame)
            scopes = self._by_columns(frame, bindings) if len(bindings) >= frame.bulk.sorted_bindings else None
            if scopes is None:
                scopes = self._one_by_one(frame, bindings)
        positions = np.flatnonzero(scopes.min(axis=1, initial=0) >= 0)
        return GroundFactor(spec.name, spec.origin, sizes, scopes[positions], positions, len(scopes), shared)

    def _named_outright(self, frame: Frame) -> list[int] | None:
        """The variables of a factor that has no loops, if its indices are numbers and its cells are all there."""
        if self._spec.loops:
            return None
        variables = []
        for cell in self._spec.cells:
            spec = frame.specs[cell.decision]
            indices = [index.value for index in cell.indices if isinstance(index, tree.Constant)]
            if spec.multi_label or len(indices) < len(cell.indices):
                return None
            try:
                variables.append(frame.variable(spec, indices))
            except Missing:
                return None
        return variables

    def _one_by_one(self, frame: Frame, bindings: list[tuple[object, ...]]) -> Ints:
        """The variables of each instance that is not off the end of an axis, with -1 for a null cell."""
        scopes = []
        for binding in bindings:
            self._loops.bind(frame, binding)
            with suppress(OffTheEnd):
                scopes.append([self._variable(frame, cell) for cell in self._cells])
        return np.array(scopes, np.int64).reshape(len(scopes), len(self._cells))

    def _by_columns(self, frame: Frame, bindings: list[tuple[object, ...]]) -> Ints | None:
        """The same for all the bindings at once, if the cells are of one-of decisions and no index has a fault."""
        size, specs = len(bindings), [frame.specs[cell.decision] for cell in self._spec.cells]
        if any(spec.multi_label for spec in specs):
            return None
        variables = dict(zip(self._loops.names, zip(*bindings, strict=True), strict=True))
        is_inside, scopes = np.ones(size, bool), []
        try:
            for cell, spec in zip(self._spec.cells, specs, strict=True):
                indices = [np.array(column(index, frame, variables, size)) for index in cell.indices]
                scopes.append(frame.variables(spec, indices, size))  # type: ignore[arg-type]
                for positions, length in zip(indices, frame.layouts[spec.name].grid, strict=True):
                    is_inside &= (positions >= 0) & (positions < length)
        except FAULTS:
            return None
        inside: Ints = np.column_stack(scopes)[is_inside]
        return inside

    @staticmethod
    def _variable(frame: Frame, cell: Evaluate) -> int:
        try:
            return int(cell(frame).variable)
        except OffTheEnd:
            raise
        except Missing:
            return -1
