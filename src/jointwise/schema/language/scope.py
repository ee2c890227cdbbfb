"""Resolve the names in an expression: decisions, axes, tables, facts and loop variables."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...base.errors import SchemaError, unknown
from ...base.names import respelt
from . import tree
from .syntax import name_of, quote
from .tree import Kind
from .typed import Computed, LabelCheck, Typed, all_plain, constant, typed
from .vocabulary import DecisionSpec, Usage, Vocabulary

Read = Callable[[ast.expr], Typed]


class Scope:
    """A scope holds the names that an expression may use at one point of a rule."""

    def __init__(self, vocabulary: Vocabulary, read_value: Read, read_key: Read) -> None:
        self.vocabulary = vocabulary
        self.usage = Usage()
        self.labels = LabelCheck(vocabulary, self.usage)
        self.computed = Computed(vocabulary, self.usage)
        self._read_value = read_value
        self._read_key = read_key  # a value too, but it may read a decision
        self._bound: dict[str, str | None] = {}  # each loop variable, with the table whose rows it takes

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer = dict(self._bound)
        yield
        self._bound = outer

    def bind(self, loop: ast.comprehension) -> tuple[str, ...]:
        targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
        table = self.table_named(loop.iter)
        names = []
        for target in targets:
            if not isinstance(target, ast.Name):
                raise SchemaError(f"{quote(target)} cannot be a loop variable")
            name = name_of(target.id)
            words = self.vocabulary
            if name in (*self._bound, *words.decisions, *words.axes, *words.tables, "given"):
                raise SchemaError(f"the name {name!r} is taken; call the loop variable something else")
            self._bound[name] = table
            names.append(name)
        if table and len(names) > 1:
            raise SchemaError(f"loop over a table with one variable, as in `r in {table}`, and read `r.column`")
        return tuple(names)

    def table_named(self, node: ast.expr) -> str | None:
        name = name_of(node.id) if isinstance(node, ast.Name) else None
        return name if name in self.vocabulary.tables else None

    def decision_named(self, node: ast.expr) -> DecisionSpec | None:
        return self.vocabulary.decisions.get(name_of(node.id)) if isinstance(node, ast.Name) else None

    def name(self, node: ast.Name) -> Typed:
        name = name_of(node.id)
        words = self.vocabulary
        if name in self._bound:
            return Typed(tree.Variable(name), Kind.VALUE, (), frozenset({name}))
        if name in words.decisions:
            return self.cell(words.decisions[name], [])
        if name in words.axes:
            self.usage.reads_axes = True
            return Typed(tree.Axis(name), Kind.VALUE)
        if name in words.tables:
            self.usage.tables.add(name)
            return constant(words.tables[name].rows)
        if name == "given":
            raise SchemaError("name a fact of the example, as in `given.country`")
        if any(name in spec.codes for spec in words.decisions.values()):
            raise SchemaError(f'unknown name {name!r}; put a label in quotes: "{name}"')
        raise SchemaError(unknown("name", name, [*words.decisions, *self._bound, *words.axes, *words.tables]))

    def subscript(self, node: ast.Subscript) -> Typed:
        indices: list[ast.expr] = []
        base: ast.expr = node
        while isinstance(base, ast.Subscript):
            indices[:0] = base.slice.elts if isinstance(base.slice, ast.Tuple) else [base.slice]
            base = base.value
        spec = self.decision_named(base)
        keys = [(self._read_value if spec else self._read_key)(index) for index in indices]
        for key in keys:
            if isinstance(key.node, tree.Constant) and isinstance(key.node.value, int) and key.node.value < 0:
                raise SchemaError(f"{quote(node)}: indices never wrap; count from the end with len(axis) - 1")
        if spec:
            return self.cell(spec, keys)
        if not keys:
            raise SchemaError(f"{quote(node)} has no index")
        if len(indices) == 2 and isinstance(node.value, ast.Subscript):
            return self.field(node.value, keys[1])
        found = self.field(base, keys[0])
        for key in keys[1:]:
            found = self._item(found, key)
        return found

    def _item(self, container: Typed, key: Typed) -> Typed:
        if all_plain(container, key):
            return typed(tree.Item(container.node, key.node), Kind.VALUE, container, key)
        return self.computed.applied("item", container, key)

    def _looked_up(self, base: ast.expr, key: Typed, text: str | None) -> Typed | None:
        """For `table[label]`, `table.column[label]` and `table[label].column`."""
        if not all_plain(key):
            inner, column = (base.value, name_of(base.attr)) if isinstance(base, ast.Attribute) else (base, None)
            table = self.table_named(inner)
            return self.computed.looked_up(table, key, column) if table else None
        if text is not None and isinstance(base, ast.Subscript) and (table := self.table_named(base.value)):
            label = self._read_key(base.slice)
            return None if all_plain(label) else self.computed.looked_up(table, label, text)
        return None

    def field(self, base: ast.expr, key: Typed) -> Typed:
        """`base.key` or `base[key]`, where `base` is not a decision."""
        name = name_of(base.id) if isinstance(base, ast.Name) else ""
        text = key.node.value if isinstance(key.node, tree.Constant) and isinstance(key.node.value, str) else None
        if name == "given":
            if text is None:
                raise SchemaError("name a fact of the example, as in `given.country`")
            self.usage.facts.add(text)
            return Typed(tree.Fact(text), Kind.VALUE)
        if found := self._looked_up(base, key, text):
            return found
        table = self._bound.get(name) or self.table_named(base)
        if table and text is not None:
            columns, rows = self.vocabulary.tables[table]
            (text,) = respelt([text], columns)
            key = constant(text)
            if text not in columns:
                raise SchemaError(unknown(f"{table} column", text, columns))
            if name == table:
                self.usage.tables.add(table)
                return constant(tuple(row[text] for row in rows))
        container = self._read_key(base)
        return self._item(self._read_value(base) if container.kind is Kind.LABEL else container, key)

    def cell(self, spec: DecisionSpec, keys: list[Typed]) -> Typed:
        wanted = [*spec.axes, *(['"label"'] if spec.multi_label else [])]
        if len(keys) != len(wanted):
            form = f"{spec.name}[{', '.join(wanted)}]" if wanted else spec.name
            raise SchemaError(f"{spec.name} takes {len(wanted)} indices, not {len(keys)}: write {form}")
        for axis, key in zip(spec.axes, keys, strict=False):
            if isinstance(key.node, tree.Constant) and type(key.node.value) is not int:
                raise SchemaError(f"the {axis} index of {spec.name} must be a whole number, not {key.node.value!r}")
        if spec.multi_label and isinstance(keys[-1].node, tree.Constant):
            self.labels.declared(spec.name, keys[-1].node.value)
        self.usage.decisions.add(spec.name)
        node = tree.Cell(spec.name, tuple(key.node for key in keys))
        return typed(node, Kind.CONDITION if spec.multi_label else Kind.LABEL, *keys)

    def labels_of(self, spec: DecisionSpec) -> Typed:
        if spec.labels is not None:
            return constant(spec.labels)
        self.usage.lists_labels = True
        return Typed(tree.Labels(spec.name), Kind.VALUE)

    def all_cells(self, spec: DecisionSpec) -> Typed:
        """A decision's bare name, as a generator over its axes (and labels, if it is multi-label)."""
        sources: list[tree.Node] = [tree.Axis(axis) for axis in spec.axes]
        if spec.multi_label:
            sources.append(self.labels_of(spec).node)
        names = [f"{spec.name} {at}" for at in range(len(sources))]
        element = self.cell(spec, [Typed(tree.Variable(name), Kind.VALUE) for name in names])
        loops = tuple(tree.Loop((name,), source) for name, source in zip(names, sources, strict=True))
        return Typed(tree.Generator(element.node, loops), Kind.GROUP, (element,))

    def tuples_of(self, table: str, element: Typed) -> Typed:
        """A table's rows as tuples for `element in table`: by the decisions' names if it has them, else in order."""
        columns, rows = self.vocabulary.tables[table]
        cells = element.items or (element,)
        names = [cell.node.decision if isinstance(cell.node, tree.Cell) else "" for cell in cells]
        names = respelt(names, columns)
        if len(set(names)) < len(names) or not set(names) <= set(columns):
            if len(columns) != len(cells):
                raise SchemaError(f"{table} needs a column named after each decision, or exactly {len(cells)} columns")
            names = list(columns)
        self.usage.tables.add(table)
        tuples = Counter(tuple(row[name] for name in names) for row in rows)
        if element.items and rows and (len(tuples) < len(rows) or ("id" in columns and "id" not in names)):
            self.usage.samples[table] = sum(times == 1 for times in tuples.values()) / len(rows)  # Good and Turing's
        filled = [labels for labels in tuples if all(labels)]  # gold rows may be partly unlabelled
        return constant(tuple(filled if element.items else (labels[0] for labels in filled)))
