"""What a rule is evaluated against: the cells, labels, sizes and facts of one shape, and a budget."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import SchemaError, TooLargeError, unknown
from ..language.typed import label_text
from ..language.vocabulary import DecisionSpec
from ..schema.model import Model
from .problem import Layout, Shape

MOST_TERMS = 2_000_000
MOST_LOOP_STEPS = 20_000_000


class Missing(Exception):
    """An expression named a decision that is not there."""


class OffTheEnd(Missing):
    """The index is outside its axis, as opposed to naming a null score."""


class UnknownLabel(SchemaError):
    """A rule computes a label that its decision does not declare."""


class Ref:
    """A one-of cell."""

    __slots__ = ("decision", "variable")

    def __init__(self, decision: str, variable: int) -> None:
        self.decision = decision
        self.variable = variable


def lay_out(model: Model, shape: Shape) -> tuple[dict[str, Layout], list[int]]:
    """Number the cells that are there, and give each one's number of labels."""
    axes = dict(zip(model.axes.names, shape.axes, strict=True))
    layouts = {}
    sizes: list[int] = []
    for spec, own_labels, flags in zip(model.decisions.values(), shape.labels, shape.present, strict=True):
        labels = own_labels or spec.labels or ()
        grid = (*(axes[axis] for axis in spec.axes), *([len(labels)] if spec.multi_label else []))
        present = None if flags is None else np.flatnonzero(np.frombuffer(flags, bool))
        cells = math.prod(grid) if present is None else len(present)
        if len(sizes) + cells > MOST_TERMS:
            raise TooLargeError(f"{spec.name} brings an example to more than {MOST_TERMS:,} decisions")
        layouts[spec.name] = Layout(labels, grid, present, range(len(sizes), len(sizes) + cells), spec.multi_label)
        sizes += [2 if spec.multi_label else len(labels)] * cells
    return layouts, sizes


class Frame:
    def __init__(self, model: Model, shape: Shape, layouts: Mapping[str, Layout], sizes: list[int]) -> None:
        self.specs = model.decisions
        self.layouts = layouts
        self.sizes = sizes
        self.axes = dict(zip(model.axes.names, shape.axes, strict=True))
        self.given: dict[str, object] = json.loads(shape.given) if shape.given else {}
        self.bound: dict[str, Any] = {}  # the loop variables
        self.instance = 0  # the number of the rule's binding
        self.memo: dict[object, Any] = {}  # what serves many instances
        self.repeats = 1  # how many times the enclosing loops evaluate the current expression
        self._terms = 0
        self._steps = 0
        self._codes: dict[str, Mapping[str, int]] = {}
        self._variables: dict[str, Sequence[int]] = {}

    def spend(self, terms: int, steps: int = 0, repeats: int = 1) -> None:
        """Count work. It is refused as soon as the enclosing loops are seen to multiply it past a limit."""
        self._terms += terms
        self._steps += steps
        if max(self._terms, terms * self.repeats) > MOST_TERMS:
            raise TooLargeError(f"it takes one example past {MOST_TERMS:,} rule instances and terms")
        if max(self._steps, steps * repeats * self.repeats) > MOST_LOOP_STEPS:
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
        if code is None and spec.labels is not None and label != spec.none:
            raise UnknownLabel(unknown(f"{decision} label", label_text(label), spec.labels))
        return code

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
        if spec.name not in self._variables:
            numbered = np.full(math.prod(layout.grid), -1)
            numbered[layout.present] = layout.variables
            self._variables[spec.name] = numbered.tolist()
        if (variable := self._variables[spec.name][flat]) < 0:
            raise Missing(spec.name, indices)
        return variable


class OpenFrame(Frame):
    """A frame in which every label of a multi-label decision exists, numbered when it is first named."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, Shape((0,) * len(model.axes.names), (), ()), {}, [])
        self.numbers: dict[str, dict[str, int]] = {name: {} for name in model.decisions}
        self.named: list[tuple[int, int]] = []  # each cell that is named, with the instance that names it

    def variable(self, spec: DecisionSpec, indices: list[Any]) -> int:
        variable = self.numbers[spec.name].setdefault(label_text(indices[0]), len(self.sizes))
        if variable == len(self.sizes):
            self.sizes.append(2)
        self.named.append((variable, self.instance))
        return variable


def whole_number(value: object, what: str) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    hint = "; convert text with int(...)" if isinstance(value, str) else ""
    raise SchemaError(f"{what} must be a whole number, not {value!r}{hint}")
