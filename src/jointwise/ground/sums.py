"""Integer-weighted sums of conditions, and the bounds that comparisons put on them."""

import math
from collections.abc import Iterable
from typing import Any

from ..base.errors import SchemaError
from .formula import Among, Count, Formula, Is, Junction, Structure, Tree, count, negate, raw_count
from .frame import whole_number
from .plain import number

LARGEST_WEIGHT = 10**9
_LARGEST_BOUND = 10**15


class Sum:
    __slots__ = ("constant", "terms")

    def __init__(self, weighted: Iterable[tuple[Any, Any]]) -> None:
        """Add up pairs of a weight and a condition, a number or another sum."""
        self.terms: list[tuple[int, Formula]] = []
        self.constant: float = 0
        for weight, value in weighted:
            if isinstance(value, Sum):
                self.terms += [(_weight(number(weight) * inner), term) for inner, term in value.terms]
                self.constant += number(weight) * value.constant
            elif isinstance(value, Is | Among | Junction | Count | Tree | Structure):
                self.terms.append((weight if weight == 1 and type(weight) is int else _weight(weight), value))
            else:
                self.constant += number(weight) * number(value)


def _weight(value: object) -> int:
    weight = whole_number(value, "the weight of a term")
    if abs(weight) > LARGEST_WEIGHT:
        raise SchemaError(f"the weight of a term is at most {LARGEST_WEIGHT:,}, not {weight:,}")
    return weight


def _bounds(operator: str, left: object, right: object) -> tuple[list[tuple[int, Formula]], float, float]:
    difference = Sum([(1, left), (-1, right)])
    limit = min(max(-difference.constant, -_LARGEST_BOUND), _LARGEST_BOUND)
    low = {">": math.floor(limit) + 1, "<": -math.inf, "<=": -math.inf}.get(operator, math.ceil(limit))
    high = {"<": math.ceil(limit) - 1, ">": math.inf, ">=": math.inf}.get(operator, math.floor(limit))
    return difference.terms, low, high


def compare(operator: str, left: object, right: object) -> Formula:
    bound = count(*_bounds(operator, left, right))
    return negate(bound) if operator == "!=" else bound


def graded_bound(operator: str, left: object, right: object) -> Count:
    """The comparison as a count that stays one even if it can never hold, since its distance matters."""
    return raw_count(*_bounds(operator, left, right))
