"""Expressions with their kinds, and the checks on how kinds combine."""

from typing import NamedTuple

from ...base.errors import SchemaError, unknown
from . import tree
from .tree import Kind, Node
from .vocabulary import Usage, Vocabulary


class Typed(NamedTuple):
    node: Node
    kind: Kind
    items: tuple["Typed", ...] = ()  # of a tuple or list; for a generator, its one element
    loop_variables: frozenset[str] = frozenset()


def typed(node: Node, kind: Kind, *parts: Typed, items: tuple[Typed, ...] = ()) -> Typed:
    """An expression that reads whatever loop variables its parts read."""
    return Typed(node, kind, items, frozenset().union(*(part.loop_variables for part in parts)))


def constant(value: object) -> Typed:
    return Typed(tree.Constant(value), Kind.VALUE)


def label_text(value: object) -> str:
    """Labels are text, so `digit == 7` means the label "7"."""
    return value if type(value) is str else str(value)


def all_plain(*parts: Typed) -> bool:
    return all(part.kind is Kind.VALUE for part in parts)


def negation(operand: Typed) -> Typed:
    return typed(tree.Not(operand.node), operand.kind, operand)


def connective(conjunction: bool, operands: list[Typed]) -> Typed:
    if len(operands) == 1:
        return operands[0]
    if all_plain(*operands):
        return plain_call("and" if conjunction else "or", *operands)
    return typed(tree.Connective(conjunction, tuple(part.node for part in operands)), Kind.CONDITION, *operands)


def plain_call(function: str, *arguments: Typed) -> Typed:
    return typed(tree.Call(function, tuple(argument.node for argument in arguments)), Kind.VALUE, *arguments)


class LabelCheck:
    """Checks each comparison of labels against the declared ones, and notes what it depends on."""

    def __init__(self, vocabulary: Vocabulary, usage: Usage) -> None:
        self._vocabulary = vocabulary
        self._usage = usage

    def equal(self, left: Typed, right: Typed) -> None:
        if all_plain(left, right):
            return
        if left.kind is Kind.VALUE:
            left, right = right, left
        if isinstance(left.node, tree.Cell) and left.kind is Kind.LABEL:
            self._cell_against(left.node.decision, right)
        elif not isinstance(left.node, tree.Group) or right.kind not in (Kind.VALUE, Kind.GROUP):
            raise SchemaError(f"cannot compare {left.kind.value} with {right.kind.value} as labels")
        elif isinstance(right.node, tree.Group) and len(left.items) == len(right.items):
            for pair in zip(left.items, right.items, strict=True):
                self.equal(*pair)
        elif isinstance(right.node, tree.Group | tree.Constant) or right.kind is Kind.GROUP:
            raise SchemaError(f"a tuple of {len(left.items)} can only be compared with another of {len(left.items)}")
        else:
            for item in left.items:
                self.equal(item, right)

    def member(self, element: Typed, collection: Typed) -> None:
        if isinstance(collection.node, tree.Constant) and not isinstance(collection.node.value, tuple):
            raise SchemaError(f"`in` needs a list of labels, such as [{collection.node.value!r}]")
        if collection.kind not in (Kind.VALUE, Kind.GROUP):
            raise SchemaError(f"`in` needs a list, not {collection.kind.value}")
        listed = isinstance(collection.node, tree.Group) or collection.items
        for item in collection.items if listed else [Typed(tree.Variable(""), Kind.VALUE)]:
            self.equal(element, item)

    def declared(self, decision: str, label: object) -> None:
        spec = self._vocabulary.decisions[decision]
        text = label_text(label)
        if spec.labels is not None and text not in spec.codes and text != spec.none:
            raise SchemaError(unknown(f"{decision} label", text, spec.labels))
        self._usage.literals.add(text)

    def _cell_against(self, decision: str, other: Typed) -> None:
        if isinstance(other.node, tree.Cell) and other.kind is Kind.LABEL:
            self._usage.compares_decisions |= other.node.decision != decision
        elif other.kind is not Kind.VALUE or isinstance(other.node, tree.Group):
            found = "a list; use `in`" if isinstance(other.node, tree.Group) else other.kind.value
            raise SchemaError(f"cannot compare the decision {decision} with {found}")
        elif isinstance(other.node, tree.Constant) and not isinstance(other.node.value, tuple):
            self.declared(decision, other.node.value)
        else:
            self._usage.computes_labels = True
