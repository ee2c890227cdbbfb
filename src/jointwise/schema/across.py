"""Rules across rows. They are parsed as if each decision had the rows of a group as its first axis."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..base.errors import SchemaError
from .document import within
from .fields import Rule
from .language import conditions, tree
from .language.parser import Parser
from .language.syntax import parse_expression
from .language.vocabulary import Vocabulary
from .language.walk import descendants
from .rules import RuleSpec, parse_rule
from .values import text

ROWS = "rows"


class AcrossRule(NamedTuple):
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
            case tree.Call("==" | "!=" | "and" | "or" | conditions.TRUTH, operands):
                tests += operands
            case tree.Not(operand) | tree.Choice(operand):
                tests.append(operand)
    for fact in (test for test in tests if isinstance(test, tree.Fact)):
        raise SchemaError(f"with `across`, a fact has a value for each row: write given.{fact.name}[r], or [0]")
