"""Sort a rule's bindings into classes that give the same formula over different cells.

Only one binding of each class then needs the interpreter, which stays the one place that says what a rule means.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints, equal_groups, row_keys
from ..schema.language import tree
from ..schema.rules import RuleSpec, checked_penalty
from .columns import FAULTS, column
from .frame import Frame

_MOST_INPUTS = 12


class Classes(NamedTuple):
    members: list[Ints]  # the bindings of each class
    cells: Ints  # [binding, cell that the rule names]: its variable, or -1 if it is missing
    penalties: Floats | None


def _inputs(node: tree.Node) -> Iterator[tree.Node]:
    """The cells and the plain values through which a formula depends on its binding."""
    match node:
        case tree.Constant() | tree.Invariant():
            return
        case tree.Not(operand) | tree.There(operand) | tree.Unsure(operand):
            parts: Sequence[tree.Node] = [operand]
        case tree.Connective(_, parts) | tree.Group(parts) | tree.Applied(_, parts):
            pass
        case tree.Equal(left, right) | tree.Member(left, right) | tree.Comparison(_, left, right):
            parts = [left, right]
        case tree.Conditional(test, when_true, when_false):
            parts = [test, when_true, when_false]
        case tree.WeightedSum(terms):
            parts = [side for term in terms for side in term]
        case _:
            yield node
            return
    for part in parts:
        yield from _inputs(part)


class Sorter:
    def __init__(self, spec: RuleSpec, names: tuple[str, ...]) -> None:
        nodes = [*spec.parts, *([] if spec.condition is None else [spec.condition])]
        self._inputs = [] if spec.usage.aggregates else [found for node in nodes for found in _inputs(node)]
        self._inputs = [
            node for at, node in enumerate(self._inputs) if node not in self._inputs[: min(at, _MOST_INPUTS)]
        ]
        self._usable = not spec.usage.aggregates and len(self._inputs) <= _MOST_INPUTS
        self._names, self._penalty = names, spec.penalty

    def classes(self, frame: Frame, bindings: list[tuple[Any, ...]]) -> Classes | None:
        """None if the rule has to be grounded one binding at a time."""
        if not self._usable or not bindings:
            return None
        if any(layout.shortlists is not None for layout in frame.layouts.values()):
            return None  # the formula depends on each cell's own labels
        size = len(bindings)
        variables = dict(zip(self._names, zip(*bindings, strict=True), strict=True))
        cells, marks = [], [np.zeros(size, int)]
        try:
            for node in self._inputs:
                if isinstance(node, tree.Cell):
                    spec = frame.specs[node.decision]
                    if spec.terms and len(frame.layouts[spec.name].variables) < len(spec.terms):
                        return None  # an unscored term stands for all those below it
                    indices = [column(index, frame, variables, size) for index in node.indices]
                    cells.append(frame.variables(spec, indices, size))
                else:
                    seen: dict[object, int] = {}
                    values = column(node, frame, variables, size)
                    marks.append(np.array([seen.setdefault(repr(value), len(seen)) for value in values]))
            costs = (
                None
                if self._penalty is None
                else np.array(list(map(checked_penalty, column(self._penalty, frame, variables, size))))
            )
        except FAULTS:
            return None
        matrix = np.array(cells, np.int64).reshape(len(cells), size).T
        # A formula also depends on which of its cells are missing, and which are one and the same.
        for at, cell_variables in enumerate(cells):
            marks.append(((matrix[:, : at + 1] == cell_variables[:, None]).argmax(axis=1) + 1) * (cell_variables >= 0))
        return Classes(equal_groups(row_keys(np.array(marks).T)), matrix, costs)
