"""What the text of a rule shows about its facts: which are text, and which are lists along an axis."""

from collections.abc import Iterator, Mapping
from typing import Any

from . import tree
from .tree import descendants
from .vocabulary import DecisionSpec

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">=", "in"})


def _indexed(node: tree.Node) -> tuple[str | None, list[tree.Node]]:
    """For `given.name[a][b]`, the name and the indices. The name is None for anything but a fact."""
    indices: list[tree.Node] = []
    while isinstance(node, tree.Item):
        indices.insert(0, node.key)
        node = node.container
    return (node.name if isinstance(node, tree.Fact) else None), indices


def _loops(rule: Any) -> list[tree.Loop]:
    return [node for node in descendants(rule) if isinstance(node, tree.Loop)]


def facts_compared_with_text(rule: Any) -> Iterator[str]:
    """The facts that a rule or a factor compares with quoted text or with a table's cells."""
    of_tables = {name for loop in _loops(rule) if isinstance(loop.source, tree.Constant) for name in loop.names}

    def is_text(node: tree.Node) -> bool:
        match node:
            case tree.Constant(tuple() as values):
                return bool(values) and isinstance(values[0], str)
            case tree.Constant(value):
                return isinstance(value, str)
            case tree.Group(items):
                return any(map(is_text, items))
            case tree.Item(tree.Variable(name)) | tree.Variable(name):
                return name in of_tables
        return isinstance(node, tree.Labels)

    for node in descendants(rule):
        if isinstance(node, tree.Call) and node.function in _COMPARISONS and any(map(is_text, node.arguments)):
            yield from _facts_among(node.arguments)


def facts_read_as_labels(rule: Any) -> Iterator[str]:
    """The facts whose spelling matters, as they name a label or a key, or are passed to `str`."""
    for node in descendants(rule):
        match node:
            case tree.Equal(left, right) | tree.Member(left, right):
                yield from _facts_among((left, right))
            case tree.Call("str", arguments) | tree.Cell(_, arguments):
                yield from _facts_among(arguments)
            case tree.Item(_, key):
                yield from _facts_among((key,))


def _facts_among(nodes: tuple[tree.Node, ...]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, tree.Group):
            yield from _facts_among(node.items)
        elif name := _indexed(node)[0]:
            yield name


def fact_axes(rule: Any, decisions: Mapping[str, DecisionSpec], across: bool) -> Iterator[tuple[str, int, str]]:
    """Each fact that a rule indexes by positions, with the depth of that index and the axis of those positions.

    An index is a position if it reads the axis or a loop over it, or if a decision has the same index there. In a rule
    `across` rows, the first index of each decision and fact is the row, and does not count.
    """
    places: list[tuple[tree.Node, str]] = []
    for loop in _loops(rule):
        if isinstance(loop.source, tree.Axis):
            places += [(tree.Variable(name), loop.source.name) for name in loop.names]
    for node in descendants(rule):
        if isinstance(node, tree.Axis):
            places.append((node, node.name))
        elif isinstance(node, tree.Cell):
            for index, axis in zip(node.indices[across:], decisions[node.decision].axes, strict=False):
                places += [(term, axis) for term in _terms(index)]

    for node in descendants(rule):
        name, indices = _indexed(node)
        for depth, index in enumerate(indices[across:] if name else ()):
            terms = _terms(index)
            yield from ((str(name), depth, axis) for place, axis in places if place in terms)


def _terms(index: tree.Node) -> list[tree.Node]:
    """What an index is reckoned from: `t` for `t + 1`, and the axis for `len(axis) - 1`."""
    if not isinstance(index, tree.Call):
        return [index]
    return [term for each in index.arguments for term in _terms(each) if not isinstance(term, tree.Constant)]
