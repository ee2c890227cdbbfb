"""Parse the fields of rules and factors, those of rules across rows too."""

import ast
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from keyword import iskeyword
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..base.errors import SchemaError
from .document import choice, line_of, place, text, within
from .fields import Factor, Rule
from .language import numbers, tree
from .language.parser import Parser
from .language.syntax import parse_expression, quote
from .language.tree import descendants
from .language.vocabulary import Usage, Vocabulary

Parsed = TypeVar("Parsed")

ROWS = "rows"
_PLAIN_CELL = re.compile(r"\w+(?:\[[0-9, ]+\])?")
_PLAIN_CELLS = re.compile(f"{_PLAIN_CELL.pattern}(?:, *{_PLAIN_CELL.pattern})*")


@dataclass(frozen=True, eq=False)
class RuleSpec:
    """This is one rule, parsed."""

    name: str
    origin: str  # how a message names the rule
    loops: tuple[tree.Loop, ...]
    condition: tree.Node | None
    parts: tuple[tree.Node, ...]  # of `then`, split at its top-level `and`
    missing: str
    penalty: tree.Node | None
    per_unit: bool
    usage: Usage


@dataclass(frozen=True, eq=False)
class FactorSpec:
    """This is one factor, parsed."""

    name: str
    origin: str
    loops: tuple[tree.Loop, ...]
    cells: tuple[tree.Cell, ...]
    usage: Usage
    input: str | None = None  # None is additive too, but has not been said


def parse_rule(name: str, rule: Rule, vocabulary: Vocabulary, path: Path | None) -> RuleSpec:
    parser = Parser(vocabulary)
    loops = _loops(parser, rule)
    condition = None if rule.if_ is None else _field("if", rule.if_, parser.guard).node
    parts = _field("then", rule.then, lambda then: tuple(parser.guard(part).node for part in _and_parts(then)))
    penalty = None if rule.penalty is None else _field("penalty", rule.penalty, lambda cost: _penalty(parser, cost))
    per_unit = choice(rule.per, "per", ("instance", "unit")) == "unit"
    if per_unit and (penalty is None or len(parts) > 1 or not bounds_of(parts[0])):
        raise SchemaError("`per: unit` needs a `penalty`, and a `then` that bounds a count, as in sum(...) <= 2")
    missing = choice(rule.missing, "missing", ("skip", "fail", "error"))
    origin = f"{place(path, line_of(rule.then))}rule {name!r}"
    return RuleSpec(name, origin, loops, condition, parts, missing, penalty, per_unit, parser.scope.usage)


class FactorParser:
    """This parses a schema's factors. There may be thousands that just list their cells, each of which is read once."""

    def __init__(self, vocabulary: Vocabulary, path: Path | None) -> None:
        self._vocabulary, self._path = vocabulary, path
        self._known = {
            name: tree.Cell(name, ())
            for name, spec in vocabulary.decisions.items()
            if not (spec.axes or spec.multi_label) and name.isidentifier() and not iskeyword(name)
        }

    def parse(self, name: str, factor: Factor) -> FactorSpec:
        entries = factor.between if isinstance(factor.between, list | tuple) else [factor.between]
        written = _plain_cells(entries) if factor.for_ is None and factor.where is None else []
        if written and all(each in self._known for each in written):
            loops: tuple[tree.Loop, ...] = ()
            cells = tuple([self._known[each] for each in written])
            usage = Usage({cell.decision for cell in cells})
        else:
            parser = Parser(self._vocabulary)
            loops, usage = _loops(parser, factor), parser.scope.usage
            cells = tuple(cell for entry in entries for cell in _field("between", entry, partial(_cells, parser)))
            self._known.update(zip(written, cells, strict=False))
        if not cells:
            raise SchemaError("`between` names no decision")
        kind = None if factor.input is None else choice(factor.input, "input", ("scores", "probabilities"))
        origin = f"{place(self._path, line_of(factor.between))}factor {name!r}"
        return FactorSpec(name, origin, loops, cells, usage, kind)


def _plain_cells(entries: Sequence[object]) -> list[str]:
    """The text of each cell, if all are as plain as `a` or `x[2, 5]`."""
    if not all(isinstance(entry, str) and _PLAIN_CELLS.fullmatch(entry) for entry in entries):
        return []
    return [cell for entry in entries for cell in _PLAIN_CELL.findall(str(entry))]


def _cells(parser: Parser, node: ast.expr) -> list[tree.Cell]:
    found = []
    for item in node.elts if isinstance(node, ast.Tuple | ast.List) else [node]:
        cell = parser.expression(item).node
        if not isinstance(cell, tree.Cell):
            raise SchemaError(f"{quote(item)} is not a decision")
        found.append(cell)
    return found


def bounds_of(part: tree.Node) -> tuple[tree.Comparison, ...]:
    """The links of a comparison of counts, such as `1 <= sum(...) <= 3`; nothing for any other condition."""
    links = part.operands if isinstance(part, tree.Connective) and part.conjunction else (part,)
    bounds = tuple(link for link in links if isinstance(link, tree.Comparison) and link.operator != "!=")
    return bounds if len(bounds) == len(links) else ()


def _field(key: str, value: object, read: Callable[[ast.expr], Parsed]) -> Parsed:
    with within(f"`{key}`", value):
        try:
            return read(parse_expression(text(value, "the expression")))
        except RecursionError:
            raise SchemaError("the expression is nested too deeply") from None


def _loops(parser: Parser, part: Rule | Factor) -> tuple[tree.Loop, ...]:
    """The `for` field, with `where` as the filter of a last loop that runs once."""
    loops: tuple[tree.Loop, ...] = ()
    entries = [] if part.for_ is None else part.for_
    for entry in entries if isinstance(entries, list) else [entries]:
        with within("`for`", entry):
            loops += parser.loops(text(entry, "the loop"))
    if part.where is None:
        return loops
    where = _field("where", part.where, parser.test).node
    last = loops[-1] if loops else tree.Loop((), tree.Constant(((),)))
    return (*loops[:-1], tree.Loop(last.names, last.source, (*last.filters, where)))


def _and_parts(node: ast.expr) -> list[ast.expr]:
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) else [node]


def _penalty(parser: Parser, node: ast.expr) -> tree.Node:
    penalty = parser.value(node).node
    if isinstance(penalty, tree.Constant):
        checked_penalty(penalty.value)
    return penalty


def checked_penalty(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1e300 or math.isnan(value):
        hint = "; convert a table's text with float(...)" if isinstance(value, str) else ""
        raise SchemaError(f"a penalty is a finite number from 0 up, not {value!r}{hint}")
    return float(value)


class AcrossRule(NamedTuple):
    """This is one rule across rows, with the facts that it groups them by."""

    by: tuple[str, ...]  # the facts that a group's rows share; none, for all the rows
    spec: RuleSpec


def parse_across(name: str, rule: Rule, vocabulary: Vocabulary, path: Path | None) -> AcrossRule:
    if ROWS in (*vocabulary.decisions, *vocabulary.axes, *vocabulary.tables):
        raise SchemaError(f"in a rule with `across`, {ROWS!r} is the rows of a group; rename the schema's own {ROWS!r}")
    with within("`across`", rule.across):
        by = _facts(rule.across, vocabulary)
    decisions = {key: replace(spec, axes=(ROWS, *spec.axes)) for key, spec in vocabulary.decisions.items()}
    spec = parse_rule(name, rule, replace(vocabulary, decisions=decisions, axes=(*vocabulary.axes, ROWS)), path)
    _require_rows_of_facts(spec)
    return AcrossRule(by, spec)


def _facts(across: object, vocabulary: Vocabulary) -> tuple[str, ...]:
    if across == "all":
        return ()
    names = []
    for entry in across if isinstance(across, list | tuple) and across else [across]:
        written = text(entry, "it") if isinstance(entry, str) else ""
        node = Parser(vocabulary).value(parse_expression(written)).node if written.startswith("given") else None
        if not isinstance(node, tree.Fact):
            raise SchemaError(f"it is `all`, a fact such as `given.listing`, or a list of facts, not {entry!r}")
        names.append(node.name)
    return tuple(dict.fromkeys(names))


def _require_rows_of_facts(spec: RuleSpec) -> None:
    """A fact is a list here, so a test of the whole would be quietly true, or false, for any row."""
    tests = [spec.condition, *spec.parts]
    for node in descendants(spec):
        match node:
            case tree.Loop(filters=operands) | tree.Connective(_, operands):
                tests += operands
            case tree.Call("==" | "!=" | "and" | "or" | numbers.TRUTH, operands):
                tests += operands
            case tree.Not(operand) | tree.Choice(operand):
                tests.append(operand)
    for fact in (test for test in tests if isinstance(test, tree.Fact)):
        raise SchemaError(f"with `across`, a fact has a value for each row: write given.{fact.name}[r], or [0]")
