"""The typed expressions of a rule over a model's fields, each with its text in the rule language."""

import ast
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import NamedTuple

from ...base.errors import SchemaError, unknown
from ...schema.language.syntax import quote
from .form import NONE, AnySlot, ListSlot, ValueKind, ValueSlot, kind_of, label_of

MOMENTS = (ValueKind.DATE, ValueKind.DATETIME)
_EMPTY_LABELS = {ValueKind.TEXT: [""], ValueKind.NUMBER: ["0"], ValueKind.DURATION: ["0"], ValueKind.LIST: ["0"]}


class Term(NamedTuple):
    """A translated expression."""

    text: str  # in the rule language; for a boolean, a condition
    kind: ValueKind
    slot: AnySlot | None = None  # if it is a field
    position: str = "0"  # of that field on its slot's axis
    needs: tuple[str, ...] = ()  # conditions without which it has no value, such as that a field is not None
    divisors: tuple[str, ...] = ()  # conditions that nothing is divided by zero
    constant: tuple[object, ...] = ()  # its value, if it is written out
    is_plain: bool = False  # whether it reads no field
    has_total: bool = False  # whether it holds a sum()

    @property
    def cell(self) -> str:
        assert self.slot
        return f"{self.slot.decision}[{self.position}]" if self.slot.within else self.slot.decision


def made_of(text: str, kind: ValueKind, *parts: Term) -> Term:
    return Term(
        text,
        kind,
        needs=tuple(dict.fromkeys(need for part in parts for need in part.needs)),
        divisors=tuple(dict.fromkeys(each for part in parts for each in part.divisors)),
        is_plain=all(part.is_plain for part in parts),
        has_total=any(part.has_total for part in parts),
    )


def of_field(slot: AnySlot, position: str) -> Term:
    if not isinstance(slot, ValueSlot):
        return Term("", ValueKind.LIST if isinstance(slot, ListSlot) else ValueKind.OBJECT, slot, position)
    term = Term("", slot.kind, slot, position)
    if slot.kind is ValueKind.BOOLEAN:
        return term._replace(text=f"({term.cell} == 'true')")
    return read_label(term, "str({})", "''") if slot.kind is ValueKind.TEXT else read_label(term, "float({})", "0")


def read_label(term: Term, reading: str, stand_in: str) -> Term:
    """A field's label as a value. Where it is None, any value will do, as the term then lacks what it needs."""
    text = reading.format(term.cell)
    if term.slot and term.slot.may_be_none:
        is_there = f"{term.cell} != {NONE!r}"
        return term._replace(text=f"({text} if {is_there} else {stand_in})", needs=(is_there,))
    return term._replace(text=text)


def of_constant(value: object) -> Term:
    kind = ValueKind.NONE if value is None else kind_of(type(value))
    text = repr(value) if kind in (ValueKind.TEXT, ValueKind.BOOLEAN, ValueKind.NONE) else f"({label_of(value)})"
    return Term(text, kind, constant=(value,), is_plain=True)


def where_defined(condition: str, wanted: bool, *parts: Term) -> Term:
    """A comparison that None leaves open is given the `wanted` truth. One that divides by zero gets the other."""
    term = made_of(f"({condition})", ValueKind.BOOLEAN, *parts)
    text = term.text
    for conditions, truth in (term.divisors, not wanted), (term.needs, wanted):
        if conditions:
            holds = " and ".join(conditions)
            text = f"(not ({holds}) or {text})" if truth else f"({holds} and {text})"
    return Term(text, ValueKind.BOOLEAN, is_plain=term.is_plain)


def positions_of(items: Term) -> str:
    assert isinstance(items.slot, ListSlot)
    return f"given.{items.slot.fact}[{items.position}]"


def truth_of(term: Term) -> str:
    """As in Python, None, 0, empty text and an empty list are false."""
    if term.kind in (ValueKind.BOOLEAN, ValueKind.FACT) or term.constant:
        return term.text
    if term.kind is ValueKind.OBJECT and term.slot and not term.slot.may_be_none:
        return "True"
    empty = _EMPTY_LABELS.get(term.kind, [])
    if term.slot:
        return f"({term.cell} not in {[NONE, *empty]})"
    is_not_empty = "True" if not empty else f"{term.text} != {'0' if empty[0] else repr('')}"
    return where_defined(is_not_empty, False, term).text


def either(test: str, when_true: Term, when_false: Term, node: ast.expr) -> Term:
    when_true, when_false = comparable(when_true, when_false, quote(node))

    def under_the_test(if_true: tuple[str, ...], if_false: tuple[str, ...]) -> tuple[str, ...]:
        return (*(f"(not {test} or {each})" for each in if_true), *(f"({test} or {each})" for each in if_false))

    return Term(
        f"({when_true.text} if {test} else {when_false.text})",
        when_false.kind if when_true.kind is ValueKind.FACT else when_true.kind,
        needs=under_the_test(when_true.needs, when_false.needs),
        divisors=under_the_test(when_true.divisors, when_false.divisors),
    )


def first_true(operands: Sequence[Term], node: ast.expr) -> Term:
    """`a or b` as a value."""
    *earlier, chosen = operands
    for operand in reversed(earlier):
        if operand.slot and operand.kind is ValueKind.NUMBER and chosen.constant == (0,):
            chosen = made_of(operand.text, ValueKind.NUMBER, operand._replace(needs=()))  # None already reads as 0
        else:
            chosen = either(truth_of(operand), operand._replace(needs=()), chosen, node)
    return chosen


def alike(left: Term, right: Term) -> tuple[Term, Term]:
    """With text that is written out beside a date or a time read as one."""
    return _read_as(left, right.kind), _read_as(right, left.kind)


def _read_as(term: Term, kind: ValueKind) -> Term:
    if not (term.constant and term.kind is ValueKind.TEXT and kind in (*MOMENTS, ValueKind.TIME)):
        return term
    try:
        return of_constant((time if kind is ValueKind.TIME else datetime).fromisoformat(str(term.constant[0])))
    except ValueError:
        example = "09:30" if kind is ValueKind.TIME else "2026-03-31"
        raise SchemaError(f"{term.text} is not {kind.value} such as {example!r}") from None


def comparable(left: Term, right: Term, where: str) -> tuple[Term, Term]:
    left, right = alike(left, right)
    kinds = {left.kind, right.kind} - {ValueKind.FACT}
    are_alike = len(kinds) < 2 or kinds in ({*MOMENTS}, {ValueKind.NUMBER, ValueKind.BOOLEAN})
    if not are_alike or kinds & {ValueKind.LIST, ValueKind.OBJECT, ValueKind.NONE}:
        hint = "; count days with `(end - start).days`" * (ValueKind.DURATION in kinds)
        raise SchemaError(f"{where}: {left.kind.value} cannot be compared with {right.kind.value}{hint}")
    return left, right


def kind_of_result(symbol: str, left: ValueKind, right: ValueKind) -> ValueKind | None:
    if {left, right} <= {ValueKind.NUMBER, ValueKind.BOOLEAN, ValueKind.FACT}:
        return ValueKind.NUMBER
    if symbol == "-" and ({left, right} <= {*MOMENTS, ValueKind.FACT} or left is right is ValueKind.TIME):
        return ValueKind.DURATION
    if symbol in "+-" and right is ValueKind.DURATION and left in (*MOMENTS, ValueKind.TIME, ValueKind.DURATION):
        return left
    return ValueKind.TEXT if symbol == "+" and left is right is ValueKind.TEXT else None


def label_for(field: Term, constant: Term, where: str) -> str:
    """The label that a field has when it equals a value that is written out."""
    slot = field.slot
    assert slot
    if constant.kind is ValueKind.NONE:
        if not slot.may_be_none:
            raise SchemaError(f"{where}: {slot.path} is not optional, so it is never None")
        return NONE
    is_option = isinstance(slot, ValueSlot) and label_of(constant.constant[0]) in slot.options
    if not is_option:
        _, constant = comparable(field, constant, where)
    value = constant.constant[0]
    label = label_of(bool(value) if field.kind is ValueKind.BOOLEAN and value in (0, 1) else value)
    if isinstance(slot, ValueSlot) and slot.options and label not in slot.options:
        raise SchemaError(unknown(f"{slot.path} value", label, slot.options))
    return label


def equality(left: Term, right: Term, wanted: bool, where: str) -> Term:
    """Fields are compared by their labels, which is quick, and makes None equal to None alone."""
    if left.constant or (right.slot and not left.slot):
        left, right = right, left
    if left.slot and right.constant:
        return Term(f"({left.cell} == {label_for(left, right, where)!r})", ValueKind.BOOLEAN)
    if left.kind is ValueKind.FACT and right.kind is ValueKind.NONE:
        return made_of(f"({left.text} == None)", ValueKind.BOOLEAN, left)
    left, right = comparable(left, right, where)
    if left.slot and right.slot and left.kind is right.kind:
        return Term(f"({left.cell} == {right.cell})", ValueKind.BOOLEAN)
    if left.slot and left.needs:  # a field that is None equals no value
        equal = where_defined(f"{left.text} == {right.text}", False, left)
        return where_defined(equal.text, wanted, right._replace(is_plain=False))
    return where_defined(f"{left.text} == {right.text}", wanted, left, right)


def among(columns: Sequence[Term], rows: Sequence[Sequence[Term]], wanted: bool, where: str) -> Term:
    """The condition that some values equal those of one of the rows."""
    if not rows or any(len(row) != len(columns) for row in rows):
        raise SchemaError(f"{where}: each option must have {len(columns)} values")
    if all(column.slot for column in columns) and all(each.constant for row in rows for each in row):
        cells = ", ".join(column.cell for column in columns)
        table = [tuple(label_for(*pair, where) for pair in zip(columns, row, strict=True)) for row in rows]
        return Term(f"(({cells}) in {table if len(columns) > 1 else [row[0] for row in table]})", ValueKind.BOOLEAN)
    cases = [[equality(*pair, wanted, where).text for pair in zip(columns, row, strict=True)] for row in rows]
    return Term("(" + " or ".join(" and ".join(case) for case in cases) + ")", ValueKind.BOOLEAN)


def as_fact(value: object) -> object:
    """A value of `given`, in the form that translated rules compare with fields."""
    if isinstance(value, Mapping):
        return {label_of(key): as_fact(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(as_fact, value))
    value = getattr(value, "value", value)  # of an enum
    if isinstance(value, Decimal) or kind_of(type(value)) in (*MOMENTS, ValueKind.TIME, ValueKind.DURATION):
        label = label_of(value)
        return int(label) if label.lstrip("-").isdigit() else float(label)
    return value
