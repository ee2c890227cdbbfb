"""Formulas for comparisons of labels: `==` and `in` on cells, text and tuples of them."""

from collections.abc import Callable, Sequence
from typing import Any

from ..base.errors import SchemaError
from .formula import Formula, Is, among, junction, packed
from .frame import Frame, Ref
from .plain import FUNCTIONS, collection


def equal(frame: Frame, left: Any, right: Any) -> Formula:
    if isinstance(right, Ref) and not isinstance(left, Ref):
        left, right = right, left
    if isinstance(left, Ref):
        if isinstance(right, Ref):
            return among((left.variable, right.variable), _same_text(frame, left, right))
        code = frame.code_of(left, right)
        return code is not None and Is(left.variable, frozenset((code,)))
    if isinstance(left, tuple | list) or isinstance(right, tuple | list):
        _check_width(left, right)
        return junction([equal(frame, *pair) for pair in zip(left, right, strict=True)], True)
    return bool(FUNCTIONS["=="](left, right))


def member(frame: Frame, element: Any, options: Any, memo_key: object | None) -> Formula:
    """`element in options`. Options that are the same for every instance are coded once, under `memo_key`."""
    cells = element if isinstance(element, tuple) else (element,)
    if not all(isinstance(cell, Ref) for cell in cells) or (memo_key is None and _holds_cells(options)):
        frame.spend(len(collection(options)))
        return junction([equal(frame, element, option) for option in options], False)
    key = memo_key, *(cell.vocabulary for cell in cells)
    build = frame.memo.get(key)
    if build is None:
        rows = collection(options) if isinstance(element, tuple) else [(option,) for option in collection(options)]
        frame.spend(0, len(rows))
        build = _membership(frame, cells, rows)
        if memo_key is not None:
            frame.memo[key] = build
    return build([cell.variable for cell in cells])


def _membership(frame: Frame, cells: Sequence[Ref], rows: Any) -> Callable[[list[int]], Formula]:
    coded: dict[tuple[Any, ...], None] = {}
    for row in rows:
        _check_width(cells, row)
        codes = tuple(map(frame.code_of, cells, row))
        if None not in codes:
            coded[codes] = None
    if len(cells) == 1:
        labels = frozenset(code for (code,) in coded)
        return lambda variables: bool(labels) and Is(variables[0], labels)
    data = packed(list(coded))
    return lambda variables: among(variables, data)


def _same_text(frame: Frame, left: Ref, right: Ref) -> bytes:
    key = left.vocabulary, right.vocabulary
    if key not in frame.memo:
        others = frame.codes_of(right)
        shared = [(code, others[label]) for label, code in frame.codes_of(left).items() if label in others]
        frame.memo[key] = packed(shared)
    pairs: bytes = frame.memo[key]
    return pairs


def _holds_cells(value: object) -> bool:
    return isinstance(value, Ref) or (isinstance(value, tuple | list) and any(map(_holds_cells, value)))


def _check_width(left: object, right: object) -> None:
    if not isinstance(left, tuple | list) or not isinstance(right, tuple | list) or len(left) != len(right):
        raise SchemaError("a tuple can only be compared with another of the same length")
