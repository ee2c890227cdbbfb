"""What a rule is evaluated against: the cells, labels, sizes and facts of one shape, and a budget."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Ints
from ..base.errors import SchemaError, TooLargeError, unknown
from ..base.names import folded
from ..schema.language.typed import label_text
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from .formula import Formula, Is
from .guards import Guard
from .problem import Layout, Problem, Shape

MOST_TERMS = 2_000_000
MOST_LOOP_STEPS = 20_000_000


class Bulk(NamedTuple):
    """The sizes past which grounding takes its shortcuts for many things at once. They never change a meaning."""

    sorted_bindings: int = 8  # are sorted into classes, of which one member is interpreted
    filtered_bindings: int = 16  # are filtered as columns
    indexed_values: int = 8  # are looked up by an equality filter
    listed_combinations: int = 10_000  # an equality with no more is a table, which suits the integer program


class Missing(Exception):
    """An expression named a decision that is not there."""


class OffTheEnd(Missing):
    """The index is outside its axis, as opposed to naming a null score."""


class UnknownLabel(SchemaError):
    """A rule computes a label that its decision does not declare."""


@dataclass(slots=True, eq=False)
class Ref:
    """A one-of cell."""

    decision: str
    variable: int
    shortlist: tuple[str | None, ...] | None = None  # its own labels, if it has any
    other: int | None = None  # the code of *something else*, if it may be that

    @property
    def vocabulary(self) -> Hashable:
        """Equal for cells whose codes mean the same labels."""
        return self.decision, self.shortlist, self.other


def lay_out(model: Model, shape: Shape) -> tuple[dict[str, Layout], list[int]]:
    """Number the cells that are there, and give each one's number of labels."""
    axes = dict(zip(model.axes.names, shape.axes, strict=True))
    shortlists = dict(shape.shortlists)
    layouts = {}
    sizes: list[int] = []
    for spec, shape_labels, flags in zip(model.decisions.values(), shape.labels, shape.present, strict=True):
        labels = shape_labels or spec.labels or ()
        grid = (*(axes[axis] for axis in spec.axes), *([len(labels)] if spec.multi_label else []))
        present = None if flags is None else np.flatnonzero(np.frombuffer(flags, bool))
        cells = math.prod(grid) if present is None else len(present)
        if len(sizes) + cells > MOST_TERMS:
            raise TooLargeError(f"{spec.name} brings an example to more than {MOST_TERMS:,} decisions")
        variables = range(len(sizes), len(sizes) + cells)
        is_open = spec.name in shape.open
        layouts[spec.name] = Layout(
            labels,
            grid,
            present,
            variables,
            spec.multi_label,
            spec if spec.nodes else None,
            shortlists=shortlists.get(spec.name),
            open=is_open,
            decision=spec.name,
        )
        sizes += [2 if spec.multi_label else len(labels) + is_open] * cells
    return layouts, sizes


def without_rules(model: Model, shape: Shape) -> Problem:
    """A problem that has only the shape's cells, and so needs no grounding."""
    layouts, sizes = lay_out(model, shape)
    return Problem(np.array(sizes, np.int64), layouts, [], [], [])


class Frame:
    """A frame is what grounding knows of one shape: its cells, its labels and its facts."""

    def __init__(
        self, model: Model, shape: Shape, layouts: Mapping[str, Layout], sizes: list[int], bulk: Bulk | None = None
    ) -> None:
        self.bulk = bulk or Bulk()
        self.specs = model.decisions
        self.layouts = layouts
        self.sizes = sizes
        self.axes = dict(zip(model.axes.names, shape.axes, strict=True))
        self.given: dict[str, object] = json.loads(shape.given.text) if shape.given.text else {}
        self.listed: dict[int, tuple[int, ...]] = {}  # by variable, the codes that are labels, where not all are
        self.guards: list[Guard] = []  # that the current expression stands under
        self.unlisted: list[Formula] = []  # for each open cell that has been read, that it is something else
        self.bound: dict[str, Any] = {}  # the loop variables
        self.memo: dict[object, Any] = {}  # what serves many instances
        self.repeats = 1  # how many times the enclosing loops evaluate the current expression
        self._terms = 0
        self._steps = 0
        self._codes: dict[str, Mapping[str, int]] = {}
        self._numbered: dict[str, Ints] = {}

    def spend(self, terms: int, steps: int = 0, repeats: int = 1, projected: bool = True) -> None:
        """Count work. If `projected`, it is refused as soon as the enclosing loops would multiply it past a limit."""
        self._terms += terms
        self._steps += steps
        outer = self.repeats if projected else 0
        if max(self._terms, terms * outer) > MOST_TERMS:
            raise TooLargeError(f"it takes one example past {MOST_TERMS:,} rule instances and terms")
        if max(self._steps, steps * repeats * outer) > MOST_LOOP_STEPS:
            raise TooLargeError(f"its loops take more than {MOST_LOOP_STEPS:,} steps for one example")

    def codes(self, decision: str) -> Mapping[str, int]:
        if decision not in self._codes:
            spec, labels = self.specs[decision], self.layouts[decision].labels
            self._codes[decision] = spec.codes if labels is spec.labels else {t: c for c, t in enumerate(labels)}
        return self._codes[decision]

    def code(self, decision: str, label: object) -> int | None:
        """The label's code; None if this example lacks it. A label that no example can have is an error."""
        if isinstance(label, tuple | list | dict | range):
            raise SchemaError(f"{decision} is compared with a list or a table row; use `in`, or name a column")
        code = self.codes(decision).get(label_text(label))
        spec = self.specs[decision]
        if code is not None or spec.labels is None or label == spec.none:
            return code
        if (spelt := spec.spellings.get(folded(label_text(label)))) is None:
            raise UnknownLabel(unknown(f"{decision} label", label_text(label), spec.labels))
        return self.codes(decision)[spelt]

    def ref(self, decision: str, layout: Layout, variable: int, first: int = 0) -> Ref:
        """Read a one-of cell. Its layout counts variables from `first`."""
        if layout.shortlists is None and not layout.open:
            return Ref(decision, first + variable)
        shortlist = None if layout.shortlists is None else layout.shortlists[variable - layout.variables.start]
        ref = Ref(decision, first + variable, shortlist, layout.other if layout.open else None)
        if ref.variable not in self.listed:
            self.listed[ref.variable] = tuple(self.codes_of(ref).values())
        if layout.open:
            self.unlisted.append(Is(ref.variable, frozenset({layout.other})))
        return ref

    def codes_of(self, ref: Ref) -> Mapping[str, int]:
        """The cell's labels, with their codes."""
        if ref.shortlist is None:
            return self.codes(ref.decision)
        return {label: code for code, label in enumerate(ref.shortlist) if label is not None}

    def code_of(self, ref: Ref, label: object) -> int | None:
        """As `code`, among the cell's own labels."""
        code = self.code(ref.decision, label)  # which refuses what is no label at all
        return code if ref.shortlist is None else self.codes_of(ref).get(label_text(label))

    def variable(self, spec: DecisionSpec, indices: list[Any]) -> int:
        layout = self.layouts[spec.name]
        if spec.multi_label and (label := self.code(spec.name, indices[-1])) is not None:
            indices[-1] = label
        elif spec.multi_label:
            raise Missing(spec.name, indices)
        flat = 0
        for index, size in zip(indices, layout.grid, strict=True):
            position = index if type(index) is int else whole_number(index, f"an index of {spec.name}")
            if not 0 <= position < size:
                raise OffTheEnd(spec.name, indices)
            flat = flat * size + position
        if layout.present is None:
            return layout.variables[flat]
        if (variable := int(self._numbering(spec.name)[flat])) < 0:
            raise Missing(spec.name, indices)
        return variable

    def variables(self, spec: DecisionSpec, indices: Sequence[Sequence[Any]], size: int) -> Ints:
        """As `variable`, for a column of each index, with -1 for each cell that is missing."""
        columns = list(indices)
        if spec.multi_label:
            labels, known = columns[-1], self.codes(spec.name)
            columns[-1] = list(map(known.get, labels)) if set(map(type, labels)) == {str} else [None]
            if None in columns[-1]:
                columns[-1] = [-1 if (code := self.code(spec.name, label)) is None else code for label in labels]
        flat, inside = np.zeros(size, int), np.ones(size, bool)
        for values, length in zip(columns, self.layouts[spec.name].grid, strict=True):
            positions = np.array(values).astype(int, casting="safe").reshape(size)
            inside &= (positions >= 0) & (positions < length)
            flat = flat * length + positions
        found: Ints = self._numbering(spec.name)[np.where(inside, flat, -1)]
        return found

    def _numbering(self, decision: str) -> Ints:
        """The variable at each flat position of the decision's grid, and then -1."""
        if decision not in self._numbered:
            layout = self.layouts[decision]
            numbered = self._numbered[decision] = np.full(math.prod(layout.grid) + 1, -1)
            numbered[slice(-1) if layout.present is None else layout.present] = np.arange(
                layout.cells.start, layout.cells.stop
            )
        return self._numbered[decision]


class OpenFrame(Frame):
    """A frame in which every label of a multi-label decision exists, numbered when it is first named."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, Shape((0,) * len(model.axes.names), (), ()), {}, [])
        self.numbers: dict[str, dict[str, int]] = {name: {} for name in model.decisions}

    def variable(self, spec: DecisionSpec, indices: list[Any]) -> int:
        return self.numbers[spec.name][label_text(indices[0])]

    def variables(self, spec: DecisionSpec, indices: Sequence[Sequence[Any]], size: int) -> Ints:
        numbers, labels = self.numbers[spec.name], list(map(str, indices[0]))
        new = [label for label in dict.fromkeys(labels) if label not in numbers]
        numbers.update(zip(new, count(len(self.sizes))))
        self.sizes += [2] * len(new)
        return np.fromiter(map(numbers.__getitem__, labels), int)


def whole_number(value: object, what: str) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    hint = "; convert text with int(...)" if isinstance(value, str) else ""
    raise SchemaError(f"{what} must be a whole number, not {value!r}{hint}")
