"""Rewrite rules so that their rows are tight and exact: small ones as clauses, and large coefficients by long addition.

A solver accepts a column within 1e-6 of a whole number, so under a coefficient of 1e9 it cannot tell a count that holds
from one that misses by 1,000. Written a digit a row, with whole carries between the rows, the same answers are valid
and no rounding can add up to a unit.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

from ...ground.check import breach_table
from ...ground.formula import YES, Count, Graded, Is, Junction, junction
from ...ground.problem import Template, per_template

_MOST_VARIABLES = 4
_FREE = slice(None)

LARGEST_COEFFICIENT = 1 << 14
BASE = 1 << 10

Terms = dict[int, int]  # coefficients by column


@per_template
def _as_clauses(template: Template) -> Template:
    broken = breach_table(template) > 0
    values: tuple[Any, ...] = _FREE, 0, 1
    cubes = [cube for cube in product(values, repeat=broken.ndim) if broken[cube].all()]
    # A cube of broken tuples is needed only if none of its variables can be freed.
    prime = [
        cube
        for cube in cubes
        if not any(
            value is not _FREE and (*cube[:at], _FREE, *cube[at + 1 :]) in cubes for at, value in enumerate(cube)
        )
    ]
    clauses = [[Is(at, YES, not value) for at, value in enumerate(cube) if value is not _FREE] for cube in prime]
    return Template(junction([junction(clause, False) for clause in clauses], True), template.sizes)


def tightened(template: Template) -> Template:
    rule, sizes = template.constraint, template.sizes
    if not 1 < len(sizes) <= _MOST_VARIABLES or set(sizes) != {2} or isinstance(rule, Graded) or _is_one_row(rule):
        return template
    return _as_clauses(template)


def _is_one_row(rule: object) -> bool:
    if isinstance(rule, Count):
        return rule.positive and all(isinstance(term, Is) and abs(weight) == 1 for weight, term in rule.terms)
    return isinstance(rule, Junction) and all(isinstance(part, Is) for part in rule.parts)


def small_rows(
    terms: Mapping[int, int], least: int, upper: Callable[[int], int], new_column: Callable[[int], int]
) -> Iterator[tuple[Terms, int]]:
    """Rows `sum >= bound` that some carries satisfy exactly where `terms` sum to at least `least`.

    Columns are whole numbers from 0 to `upper(column)`. `new_column(upper)` adds one for a carry.
    """
    row = {column: value for column, value in terms.items() if value}
    while row:
        row, least = _reduced(row, least, upper)
        if max(map(abs, row.values()), default=0) <= LARGEST_COEFFICIENT:
            break
        # Rounding to the nearest multiple keeps a small negative coefficient out of the higher digits.
        high = {column: (value + BASE // 2) // BASE for column, value in row.items()}
        low = {column: value - BASE * high[column] for column, value in row.items()}
        least, remainder = divmod(least, BASE)
        lowest = (sum(min(value, 0) * upper(column) for column, value in low.items()) - remainder) // BASE
        highest = (sum(max(value, 0) * upper(column) for column, value in low.items()) - remainder) // BASE
        if highest > lowest:  # the column is the carry less `lowest`
            carry = new_column(highest - lowest)
            yield low | {carry: -BASE}, remainder + BASE * lowest
            high[carry] = 1
        row, least = {column: value for column, value in high.items() if value}, least - lowest
    yield row, least


def _reduced(row: Terms, least: int, upper: Callable[[int], int]) -> tuple[Terms, int]:
    """The same inequality, with no coefficient larger than it takes to settle it, and with no common factor."""
    needed = least - sum(min(value, 0) * upper(column) for column, value in row.items())
    if needed <= 0:
        return {}, 0
    clipped = {column: max(min(value, needed), -needed) for column, value in row.items()}
    least = needed + sum(min(value, 0) * upper(column) for column, value in clipped.items())
    factor = math.gcd(*clipped.values())
    return {column: value // factor for column, value in clipped.items()}, -(-least // factor)


def digits(most: int) -> Iterator[tuple[int, int]]:
    """The worth and the largest value of each digit of a number that may be as large as `most`."""
    worth = 1
    while most > LARGEST_COEFFICIENT:
        yield worth, BASE - 1
        worth, most = worth * BASE, most // BASE
    yield worth, most
