"""Equality filters as indexed joins: a loop takes only the values that its filters' equalities could let pass.

This is only a shortcut. The filters still judge those values, and on any fault it declines, so that the loop runs in
full and reports the fault with its place.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from ..schema.language import tree
from .alike import FAULTS
from .frame import Frame, Missing

Evaluate: TypeAlias = Callable[[Frame], Any]
Sides: TypeAlias = tuple[tree.Node, tree.Node]  # what reads the loop's own variables, and what reads earlier ones

_MOST_WAYS = 8


def _variables(node: object) -> set[str]:
    """The loop variables that a node reads."""
    if isinstance(node, tree.Variable):
        return {node.name}
    if isinstance(node, tuple):
        return set().union(*map(_variables, node))
    if isinstance(node, tree.Constant) or not dataclasses.is_dataclass(node):
        return set()
    read = _variables(tuple(getattr(node, field.name) for field in dataclasses.fields(node)))
    return read - {name for loop in getattr(node, "loops", ()) for name in loop.names}


def _ways(test: tree.Node, usable: Callable[[tree.Node, tree.Node], bool]) -> list[list[Sides]]:
    """Sets of equalities, of which all of some set hold wherever the test does. An empty set says nothing."""
    match test:
        case tree.Call("==", (left, right)):
            return [[sides for sides in ((left, right), (right, left)) if usable(*sides)]]
        case tree.Call("in", (element, tree.Group(items))):
            return _ways(tree.Call("or", tuple(tree.Call("==", (element, item)) for item in items)), usable)
        case tree.Call("or", operands):
            ways = [way for operand in operands for way in _ways(operand, usable)]
            return ways if all(ways) and 0 < len(ways) <= _MOST_WAYS else [[]]
        case tree.Call("and", operands):
            parts = [_ways(operand, usable) for operand in operands]
            always = [sides for ways in parts if len(ways) == 1 for sides in ways[0]]
            return [always] if always else max(parts, key=len, default=[[]])
    return [[]]


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


class _Index:
    """This finds a loop's values by the key that an equality asks for."""

    def __init__(self) -> None:
        self.positions: dict[Hashable, list[int]] = {}
        self.text: set[tuple[bool, ...]] = set()  # which parts of the keys are text
        self.size = 0
        self.failed = False


class Join:
    """For the first of some loops: the equalities, in any of their filters, between its values and earlier ones."""

    def __init__(self, loops: Sequence[tree.Loop], closure: Callable[[tree.Node], Evaluate]) -> None:
        self._names, source = loops[0].names, loops[0].source
        unbound = {name for loop in loops for name in loop.names}
        # A range may differ from one binding to the next. It is indexed from 0 as far as any has reached.
        steady = not _variables(source) or (isinstance(source, tree.Call) and source.function == "range")

        def usable(key: tree.Node, other: tree.Node) -> bool:
            earlier = _variables(other)
            return steady and set() < _variables(key) <= set(self._names) and bool(earlier) and not earlier & unbound

        ways = _ways(tree.Call("and", tuple(test for loop in loops for test in loop.filters)), usable)
        self._keys = [
            ([closure(key) for key, _ in way], [closure(other) for _, other in way]) for way in ways if all(ways)
        ]

    def candidates(self, frame: Frame, values: Any) -> list[Any] | None:
        """The values that could pass, in order; None if all must be tried."""
        if not self._keys or len(values) < frame.bulk.indexed_values or isinstance(values, dict):
            return None
        if isinstance(values, range) and not (values.step == 1 and 0 <= values.start <= 64 * len(values)):
            return None
        whole, first = (range(values.stop), values.start) if isinstance(values, range) else (values, 0)
        places: set[int] = set()
        for number, (keys, others) in enumerate(self._keys):
            index = frame.memo.get((self, number)) or frame.memo.setdefault((self, number), _Index())
            try:
                self._extend(index, keys, frame, whole)
                key = tuple([_hashable(other(frame)) for other in others])
                found = index.positions.get(key, [])
            except FAULTS:
                return None
            # Comparing text with a number is an error, which only the filter reports.
            if index.failed or index.text - {tuple([isinstance(part, str) for part in key])}:
                return None
            places.update(found[bisect_left(found, first) : bisect_left(found, len(whole))])
        return [whole[at] for at in sorted(places)]

    def _extend(self, index: _Index, parts: Sequence[Evaluate], frame: Frame, values: Sequence[Any]) -> None:
        if index.failed or index.size >= len(values):
            return
        index.failed = True
        frame.spend(0, len(values) - index.size, projected=False)
        for at in range(index.size, len(values)):
            frame.bound.update(zip(self._names, [values[at]] if len(self._names) == 1 else values[at], strict=True))
            try:
                key = tuple([_hashable(part(frame)) for part in parts])
            except Missing:  # so the equality does not hold
                continue
            index.positions.setdefault(key, []).append(at)
            index.text.add(tuple([isinstance(part, str) for part in key]))
        index.size, index.failed = len(values), False
