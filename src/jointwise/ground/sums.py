"""Weighted sums of conditions, and the bounds that comparisons put on them."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import starmap
from typing import Any

from ..base.errors import SchemaError
from ..schema.language import numbers
from .formula import WIDE, Count, Formula, count, is_formula, negate, raw_count
from .frame import whole_number
from .plain import number

LARGEST_WEIGHT = 10**9
_MOST_DIGITS = 100  # of a sum, from its largest value to its finest decimal place
_LARGEST_BOUND = 10 ** (_MOST_DIGITS + 20)  # beyond the reach of such a sum, over any number of rows


class Sum:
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
