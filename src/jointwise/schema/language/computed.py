"""Expressions that use a label as a value: `int(x)`, `str(x)`, and lookups by label."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...base.errors import SchemaError, first_repeat, unknown
from ...base.names import respelt
from . import tree
from .numbers import CONVERSIONS
from .tree import Kind
from .typed import Typed, constant, typed
from .vocabulary import Usage, Vocabulary
from .walk import descendants


class Computed:
    """Builds such expressions, and checks at once what declared labels let it."""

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
            if isinstance(cell := arguments[0].node, tree.Cell):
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
