"""Evaluate a plain expression for many bindings at once. This is only a shortcut: on any fault it declines."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import repeat
from operator import itemgetter
from typing import Any

from ..schema.language import tree
from .frame import Frame, Missing
from .plain import FUNCTIONS, item

# What makes a shortcut decline. One binding at a time, the fault is then either guarded or reported with its place.
FAULTS = (Missing, LookupError, ValueError, TypeError, ArithmeticError)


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
