"""Formulas for comparisons: of labels, and of weighted sums of conditions."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import starmap
from typing import Any

from ..base.errors import SchemaError
from ..schema.language import numbers
from .formula import WIDE, Count, Formula, Is, among, count, is_formula, junction, negate, packed, raw_count
from .frame import Frame, Ref, whole_number
from .plain import FUNCTIONS, collection, number

LARGEST_WEIGHT = 10**9
_MOST_DIGITS = 100  # of a sum, from its largest value to its finest decimal place
_LARGEST_BOUND = 10 ** (_MOST_DIGITS + 20)  # beyond the reach of such a sum, over any number of rows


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


class Sum:
    """This is a weighted sum of conditions."""

    __slots__ = ("constant", "exact", "terms")

    def __init__(self, weighted: Iterable[tuple[Any, Any]], exact: bool = False) -> None:
        """Add up pairs of a weight and a condition, a number or another sum.

        A sum of labels' values, or one with a weight that is not whole, is `exact`: its numbers are fractions.
        """
        pairs = list(weighted)
        self.exact: bool = exact or any(starmap(_needs_fractions, pairs))
        self.terms: list[tuple[Any, Formula]] = []
        self.constant: Any = 0
        plain, checked = (_exact, _exact) if self.exact else (number, _weight)
        for weight, value in pairs:
            if isinstance(value, Sum):
                self.terms += [(checked(plain(weight) * inner), term) for inner, term in value.terms]
                self.constant += plain(weight) * plain(value.constant)
            elif is_formula(value) and not isinstance(value, bool):
                self.terms.append((weight if weight == 1 and type(weight) is int else checked(weight), value))
            else:
                self.constant += plain(weight) * plain(value)

    def scale(self) -> int:
        """The least factor that makes every weight whole."""
        return math.lcm(*(weight.denominator for weight, _ in self.terms)) if self.exact else 1


def _needs_fractions(weight: object, value: object) -> bool:
    if isinstance(value, Sum) and value.exact:
        return True
    return type(weight) is float and weight % 1 > 0 and (isinstance(value, Sum) or is_formula(value))


def _exact(value: object) -> Any:
    return value if isinstance(value, Fraction) else numbers.exact(number(value))


def _weight(value: object) -> int:
    weight = whole_number(value, "the weight of a term")
    if abs(weight) > LARGEST_WEIGHT:
        raise SchemaError(f"the weight of a term is at most {LARGEST_WEIGHT:,}, not {weight:,}")
    return weight


def bounded(operator: str, left: object, right: object) -> tuple[list[tuple[int, Formula]], float, float]:
    difference = Sum([(1, left), (-1, right)])
    terms, scale = difference.terms, difference.scale()
    if difference.exact:
        terms = [(int(weight * scale), term) for weight, term in terms]
        if sum(abs(weight) for weight, _ in terms) >= 10**_MOST_DIGITS:
            raise SchemaError(
                f"the values of a sum need more than {_MOST_DIGITS} digits; "
                "round its weights, or order long numbers by str(...)"
            )
    limit = min(max(-difference.constant * scale, -_LARGEST_BOUND), _LARGEST_BOUND)
    low = {">": math.floor(limit) + 1, "<": -math.inf, "<=": -math.inf}.get(operator, math.ceil(limit))
    high = {"<": math.ceil(limit) - 1, ">": math.inf, ">=": math.inf}.get(operator, math.floor(limit))
    return terms, low, high


def compare(operator: str, left: object, right: object) -> Formula:
    bound = count(*bounded(operator, left, right))
    return negate(bound) if operator == "!=" else bound


def graded_bound(operator: str, left: object, right: object) -> Count:
    """The comparison as a count that stays one even if it can never hold, since its distance matters."""
    if Sum([(1, left), (-1, right)]).scale() > 1:
        raise SchemaError("`per: unit` counts whole units, so multiply both sides until the values are whole")
    terms, low, high = bounded(operator, left, right)
    bound = raw_count(terms, min(low, WIDE), max(high, -WIDE))
    if bound.is_wide:
        raise SchemaError("with `per: unit`, the values of a sum have at most 15 digits")
    return bound
