"""Expressions with their kinds: how kinds combine, and what it takes to use a label as a value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...base.errors import SchemaError, first_repeat, unknown
from ...base.names import respelt
from . import tree
from .numbers import CONVERSIONS
from .tree import Kind, Node, descendants
from .vocabulary import Usage, Vocabulary


class Typed(NamedTuple):
    """This is an expression with its kind."""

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
    """This checks each comparison of labels against the declared ones, and notes what it depends on."""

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


class Computed:
    """This builds the expressions that read a label as a value, and checks at once what declared labels let it."""

    def __init__(self, vocabulary: Vocabulary, usage: Usage) -> None:
        self._vocabulary = vocabulary
        self._usage = usage
        self._guarded: set[str] = set()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """The guards that are added inside this block end with it."""
        outer = set(self._guarded)
        yield
        self._guarded = outer

    def add_guard(self, condition: Typed) -> None:
        """The condition may rule out labels of the decisions that it reads, so only grounding can check those."""
        self._guarded |= {node.decision for node in descendants(condition.node) if isinstance(node, tree.Cell)}

    def applied(self, function: str, *arguments: Typed, kind: Kind = Kind.COMPUTED) -> Typed:
        self._usage.computes_labels = True
        for argument in arguments:
            if argument.kind is Kind.GROUP:
                raise SchemaError(
                    f"{function}() cannot take a list of decisions; bound each, with all(...) or any(...)"
                )
        if function in CONVERSIONS:
            cell = arguments[0].node
            if isinstance(cell, tree.Cell):
                self._usage.conversions.add((cell.decision, function))
            for label, text in self._texts(arguments[0].node).items():
                try:
                    CONVERSIONS[function](text)
                except SchemaError as error:
                    whose = "" if label == text else f" for the label {label!r}"
                    raise SchemaError(f"{function}() needs a number{whose}, but {error}") from None
        return typed(tree.Applied(function, tuple(each.node for each in arguments)), kind, *arguments)

    def conditional(self, test: Typed, when_true: Typed, when_false: Typed) -> Typed:
        """`when_true if test else when_false`, where the test reads a decision."""
        parts = test, when_true, when_false
        return self.applied("+", typed(tree.Conditional(*(part.node for part in parts)), Kind.COMPUTED, *parts))

    def _texts(self, node: tree.Node) -> dict[str, str]:
        """What the node is for each declared label, if it is an unguarded decision or a table's cell for one."""
        match node:
            case tree.Cell(decision) if decision in self._guarded:
                self._usage.guards_values = True
            case tree.Cell(decision) if not self._vocabulary.decisions[decision].multi_label:
                return {label: label for label in self._vocabulary.decisions[decision].labels or ()}
            case tree.Applied("item", (tree.Constant(dict() as cells), key)):
                return {label: cells[text] for label, text in self._texts(key).items()}
        return {}

    def looked_up(self, table: str, key: Typed, column: str | None) -> Typed:
        """`table[key].column`. The key's column is the one named after its decision, or else the first."""
        columns, rows = self._vocabulary.tables[table]
        (name,) = respelt([key.node.decision if isinstance(key.node, tree.Cell) else ""], columns)
        by = name if name in columns else next(iter(columns), "")
        column = _value_column(table, columns, by, column)
        pairs = dict.fromkeys((row[by], row[column]) for row in rows if row[by])
        if repeated := first_repeat(label for label, _ in pairs):
            raise SchemaError(f"{table} has more than one {column} for {repeated!r}")
        cells = dict(list(pairs))
        for text in self._texts(key.node).values():
            if text not in cells:
                raise SchemaError(f"{table} has no row whose {by} is {text!r}")
        self._usage.tables.add(table)
        return self.applied("item", constant(cells), key)


def _value_column(table: str, columns: Sequence[str], by: str, column: str | None) -> str:
    if column is None:
        if len(columns) != 2:
            raise SchemaError(f"{table} has {len(columns)} columns, so name the one to read: {table}[label].column")
        return next(name for name in columns if name != by)
    (column,) = respelt([column], columns)
    if column not in columns:
        raise SchemaError(unknown(f"{table} column", column, columns))
    return column
