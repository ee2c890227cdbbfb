"""Write the first release's checked schema, with its parsed rules and factors, back as the keys of the file format."""

import keyword
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from ...base.names import respelt

_INFIX = ("==", "!=", "<", "<=", ">", ">=", "in", "*", "/", "//", "%", "and", "or")


def _kind(node: object) -> str:
    return type(node).__name__


def _name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _signed_sum(terms: Iterable[tuple[bool, str]]) -> str:
    return "(" + " ".join(f"{'-' if minus else '+'} {term}" for minus, term in terms).removeprefix("+ ") + ")"


class RuleWriter:
    """This writes the text of one rule or factor, from its attributes. Every compound expression comes in brackets."""

    def __init__(self, model: dict[str, Any], part: dict[str, Any]) -> None:
        self._part, self._decisions = part, model["decisions"]
        self._tables: dict[str, Any] = {name: model["tables"][name] for name in sorted(part["usage"].tables)}

    def rule(self) -> dict[str, Any]:
        rule = self._part
        optional = {"if": rule["condition"], "penalty": rule["penalty"]}
        return {
            "name": rule["name"],
            **self._for_and_where(),
            **{key: self._text(node) for key, node in optional.items() if node},
            "then": self._then(rule["parts"]),
            "missing": rule["missing"],
            "per": "unit" if rule["per_unit"] else "instance",
        }

    def factor(self) -> dict[str, Any]:
        return {**self._for_and_where(), "between": list(map(self._text, self._part["cells"]))}

    def _for_and_where(self) -> dict[str, str]:
        loops = self._part["loops"]
        if not loops:
            return {}
        *outer, last = loops
        keys = {"for": " for ".join([*map(self._loop, outer), self._head(last)])} if last.names else {}
        return keys | ({"where": " and ".join(map(self._text, last.filters))} if last.filters else {})

    def _head(self, loop: Any) -> str:
        return f"{', '.join(map(_name, loop.names))} in {self._text(loop.source)}"

    def _loop(self, loop: Any) -> str:
        return " if ".join([self._head(loop), *map(self._text, loop.filters)])

    def _then(self, parts: Sequence[Any]) -> str:
        """`then` is split at a top-level `and`, so a chain such as `1 <= x <= 3` must not be written as one."""
        only = parts[0]
        if parts[1:] or not (getattr(only, "conjunction", False) or getattr(only, "function", "") == "and"):
            return " and ".join(map(self._text, parts))
        links = [self._link(link) for link in getattr(only, "operands", None) or only.arguments]
        if all(map(all, links)) and all(before[2] == after[0] for before, after in pairwise(links)):
            return links[0][0] + "".join(f" {operator} {right}" for _, operator, right in links)
        return f"not not {self._text(only)}"

    def _link(self, node: Any) -> tuple[str, str, str]:
        """The sides and the operator of a comparison; nothing for any other node."""
        negated = _kind(node) == "Not"
        node = node.operand if negated else node
        if _kind(node) == "Equal":
            return self._text(node.left), "!=" if negated else "==", self._text(node.right)
        if _kind(node) == "Comparison" and not negated:
            return self._text(node.left), node.operator, self._text(node.right)
        return "", "", ""

    def _list(self, nodes: Iterable[Any]) -> str:
        return ", ".join(map(self._text, nodes))

    def _text(self, node: Any) -> str:
        match _kind(node):
            case "Constant":
                return self._constant(node.value)
            case "Variable" | "Axis":
                return _name(node.name)
            case "Fact":
                return f"given[{node.name!r}]"
            case "Labels":
                return f"labels({_name(node.decision)})"
            case "Item":
                return f"({self._text(node.container)})[{self._text(node.key)}]"
            case "Call":
                return self._call(node.function, node.arguments)
            case "Choice":
                return f"({self._text(node.when_true)} if {self._text(node.test)} else {self._text(node.when_false)})"
            case "Cell":
                return _name(node.decision) + (f"[{self._list(node.indices)}]" if node.indices else "")
            case "Group":
                return f"[{self._list(node.items)}]"
            case "Generator":
                if _kind(node.element) == "Cell" and node.loops[0].names == (f"{node.element.decision} 0",):
                    return _name(node.element.decision)  # the bare name stood for all its cells
                return f"({' for '.join([self._text(node.element), *map(self._loop, node.loops)])})"
            case "Invariant":
                return self._text(node.value)
            case "Not":
                return f"(not {self._text(node.operand)})"
            case "Connective":
                return self._call("and" if node.conjunction else "or", node.operands) if node.operands else "False"
            case "Equal":
                return self._call("==", (node.left, node.right))
            case "Member":
                return self._call("in", (node.element, node.collection))
            case "Comparison":
                return self._call(node.operator, (node.left, node.right))
            case "WeightedSum":
                if len(node.terms) == 1:
                    return self._call("*", node.terms[0])
                return _signed_sum((sign.value < 0, self._text(term)) for sign, term in node.terms)
            case "Aggregate":
                return self._call(node.function, (node.terms,))
        options = (f"{name}={self._text(value)}" for name, value in node.options if vars(value) != {"value": ()})
        return f"{node.function}({', '.join([self._text(node.terms), *options])})"

    def _call(self, function: str, arguments: Sequence[Any]) -> str:
        if function == "+":
            negated = [getattr(term, "function", "") == "-" for term in arguments]
            terms = zip(negated, arguments, strict=True)
            return _signed_sum((minus, self._text(term.arguments[0] if minus else term)) for minus, term in terms)
        if function == "in" and (table := self._table_of_tuples(*arguments)):
            return f"({self._text(arguments[0])} in {_name(table)})"
        if function in _INFIX:
            return "(" + f" {function} ".join(map(self._text, arguments)) + ")"
        return f"{function}({self._list(arguments)})"

    def _constant(self, value: object) -> str:
        if isinstance(value, int | float):
            number = repr(value).replace(repr(math.inf), "1e999")
            return f"({number})" if number.startswith("-") else number
        if not isinstance(value, tuple) or not value:
            return repr(value)
        # The parser put tables, their columns and declared labels in place of their names.
        for name, (columns, rows) in self._tables.items():
            if value == rows:
                return _name(name)
            for column in columns:
                if value == tuple(row[column] for row in rows):
                    return f"{_name(name)}[{column!r}]"
        named = (f"labels({_name(name)})" for name, spec in self._decisions.items() if spec.labels == value)
        return next(named, repr(value))

    def _table_of_tuples(self, element: Any, collection: Any) -> str | None:
        """The table whose rows became this collection, in `element in table`."""
        collection = collection.value if _kind(collection) == "Invariant" else collection
        items = element.items if _kind(element) == "Group" else ()
        decisions = [cell.decision if _kind(cell) == "Cell" else "" for cell in items or (element,)]
        for table, (columns, rows) in self._tables.items() if _kind(collection) == "Constant" else ():
            names = respelt(decisions, columns)
            if len(set(names)) < len(names) or not set(names) <= set(columns):
                names = list(columns)
            filled = filter(all, dict.fromkeys(tuple(row[name] for name in names) for row in rows))
            tuples = tuple(labels if items else labels[0] for labels in filled)
            if len(names) == len(decisions) and tuples == collection.value:
                return table
        return None


def keys_of(checked: object) -> dict[str, Any]:
    model = vars(checked)
    keys: dict[str, Any] = {}
    for name, spec in model["decisions"].items():  # their order is that of the two keys
        if spec.none is None:
            keys.setdefault("decisions", {})[name] = decision_keys(spec)
        elif "hierarchy" not in keys:
            keys["hierarchy"] = _hierarchy(model)
    axes = vars(model["axes"])
    return keys | {
        "axes": {name: _size(*size[:2]) for name, size in axes["_sizes"].items() if name not in axes["free"]},
        "tables": {
            name: {column: [row[column] for row in rows] for column in columns}
            for name, (columns, rows) in model["tables"].items()
        },
        "rules": [RuleWriter(model, vars(rule)).rule() for rule in model["rules"]],
        "factors": {name: RuleWriter(model, vars(factor)).factor() for name, factor in model["factors"].items()},
    }


def decision_keys(spec: Any) -> dict[str, Any]:
    return {
        "labels": list(spec.labels) if spec.labels else "per-example",
        "over": list(spec.axes),
        "kind": "multi-label" if spec.multi_label else "one-of",
        "input": spec.input,
    }


def _size(base: str | None, offset: int) -> str:
    if base is None:
        return str(max(offset, 0))
    return f"{base} {'-' if offset < 0 else '+'} {abs(offset)}"


def _hierarchy(model: dict[str, Any]) -> dict[str, Any]:
    levels = {name: spec for name, spec in model["decisions"].items() if spec.none is not None}
    top = next(iter(levels.values()))
    edges = [{"parent": "", "child": label, "level": "1"} for label in top.labels]
    anywhere = False
    for level, (upper, lower, pairs, *_) in enumerate(model["links"], 2):
        named = [(levels[upper].labels[parent], levels[lower].labels[child]) for parent, child in pairs.tolist()]
        edges += [{"parent": up, "child": down, "level": str(level)} for up, down in named if down != top.none]
        parents = {parent for parent, child in named if child != top.none}
        anywhere |= any(parent in parents for parent, child in named if child == top.none)
    stop = "anywhere" if anywhere else "leaf"
    return {"edges": edges, "levels": list(levels), "stop": stop, "none": top.none, "input": top.input}
