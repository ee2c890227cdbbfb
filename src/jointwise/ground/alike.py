"""Sort a rule's bindings into classes that give the same formula over different cells.

Only one binding of each class then needs the interpreter, which stays the one place that says what a rule means.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints, equal_groups, row_keys
from ..schema.language import tree
from ..schema.language.tree import mentions
from ..schema.rules import RuleSpec, checked_penalty
from .frame import MOST_TERMS, Frame, Missing
from .plain import FUNCTIONS, collection, item

# What makes a shortcut decline. One binding at a time, the fault is then either guarded or reported with its place.
FAULTS = (Missing, LookupError, ValueError, TypeError, ArithmeticError)

_MOST_INPUTS = 12
_MOST_UNROLLED = 200  # inputs, once their loops are written out


def column(node: tree.Node, frame: Frame, variables: Mapping[str, Sequence[Any]], size: int) -> list[Any]:
    """The node's value for each binding, given each loop variable's. Raises one of FAULTS if it cannot tell."""

    def values(node: tree.Node) -> Iterable[Any]:
        match node:
            case tree.Constant(value):
                return repeat(value, size)
            case tree.Variable(name):
                return variables[name] if name in variables else repeat(frame.bound[name], size)
            case tree.Axis(name):
                return repeat(range(frame.axes[name]), size)
            case tree.Fact(name):
                return repeat(frame.given[name], size)
            case tree.Item(container, tree.Constant(str() as key)):
                return map(itemgetter(key), values(container))
            case tree.Item(container, key):
                return map(item, values(container), values(key))
            case tree.Group(items) if items:
                return zip(*map(values, items), strict=True)
            case tree.Not(operand):
                return (not value for value in values(operand))
            case tree.Call("and", arguments):
                return reduce(lambda a, b: [x and y for x, y in zip(a, b, strict=True)], map(values, arguments))
            case tree.Call("or", arguments):
                return reduce(lambda a, b: [x or y for x, y in zip(a, b, strict=True)], map(values, arguments))
            case tree.Call("==", (left, tree.Constant(str() as text))):
                equal = FUNCTIONS["=="]
                return [each == text if type(each) is str else equal(each, text) for each in values(left)]
            case tree.Call(function, arguments):
                return map(FUNCTIONS[function], *map(values, arguments))
        raise LookupError

    return list(values(node))


class Classes(NamedTuple):
    """These are a rule's bindings, sorted by the formula that they give."""

    members: list[Ints]  # the bindings of each class
    cells: Ints  # [binding, cell that the rule names]: its variable, or -1 if it is missing
    penalties: Floats | None


class _Input(NamedTuple):
    """A cell or a plain value, inside some loops that are the same for every binding."""

    node: tree.Node
    loops: tuple[tree.Loop, ...]


def _inputs(node: tree.Node, loops: tuple[tree.Loop, ...] = ()) -> Iterator[_Input]:
    """The cells and the plain values through which a formula depends on its binding."""
    match node:
        case tree.Constant() | tree.Invariant():
            return
        case tree.Aggregate(_, tree.Generator(element, inner)) if all(map(_is_fixed, inner)):
            yield from _inputs(element, loops + inner)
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
            yield _Input(node, loops)
            return
    for part in parts:
        yield from _inputs(part, loops)


def _is_fixed(loop: tree.Loop) -> bool:
    return len(loop.names) == 1 and not loop.filters and not mentions(loop.source, tree.Variable | tree.Cell)


def _inner_values(loops: Sequence[tree.Loop], frame: Frame) -> list[dict[str, Any]]:
    """Each combination of the values of fixed loops."""
    sources = [loop.source.value if isinstance(loop.source, tree.Invariant) else loop.source for loop in loops]
    values = [collection(column(source, frame, {}, 1)[0]) for source in sources]
    if math.prod(map(len, values)) > _MOST_UNROLLED:
        raise LookupError
    return [{loop.names[0]: each for loop, each in zip(loops, row, strict=True)} for row in product(*values)]


class Sorter:
    """A sorter puts one rule's bindings into classes."""

    def __init__(self, spec: RuleSpec, names: tuple[str, ...]) -> None:
        nodes = [*spec.parts, *([] if spec.condition is None else [spec.condition])]
        inputs = [found for node in nodes for found in _inputs(node)]
        self._inputs = [each for at, each in enumerate(inputs) if each not in inputs[: min(at, _MOST_INPUTS)]]
        self._usable = len(self._inputs) <= _MOST_INPUTS
        self._names, self._penalty = names, spec.penalty

    def classes(self, frame: Frame, bindings: list[tuple[Any, ...]]) -> Classes | None:
        """None if the rule has to be grounded one binding at a time."""
        if not self._usable or not bindings:
            return None
        if any(layout.shortlists is not None for layout in frame.layouts.values()):
            return None  # the formula depends on each cell's own labels
        size = len(bindings)
        outer = dict(zip(self._names, zip(*bindings, strict=True), strict=True))
        cells, marks = [], [np.zeros(size, int)]
        try:
            unrolled = [(node, inner) for node, loops in self._inputs for inner in _inner_values(loops, frame)]
            is_long = len(unrolled) > _MOST_INPUTS
            if is_long and (len(unrolled) > _MOST_UNROLLED or size * len(unrolled) > MOST_TERMS):
                return None
            for node, inner in unrolled:
                variables = outer | {name: (value,) * size for name, value in inner.items()}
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
                else np.array(list(map(checked_penalty, column(self._penalty, frame, outer, size))))
            )
        except FAULTS:
            return None
        matrix = np.array(cells, np.int64).reshape(len(cells), size).T
        # A formula also depends on which of its cells are missing, and which are one and the same.
        for at, cell_variables in enumerate(cells):
            marks.append(((matrix[:, : at + 1] == cell_variables[:, None]).argmax(axis=1) + 1) * (cell_variables >= 0))
        return Classes(equal_groups(row_keys(np.array(marks).T)), matrix, costs)
