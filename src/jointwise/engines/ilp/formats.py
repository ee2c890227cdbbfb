"""The LP and MPS file formats, in the forms that Gurobi, CBC, GLPK and HiGHS all read alike.

They disagree on a constant in the objective, on rows with two bounds in an LP file, and on how an MPS file says that it
is a maximisation. So the constant is a fixed column, such a row is two, and an MPS file minimises the negation.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

_TERMS_A_LINE = 2  # readers limit a line to some hundreds of characters
_SENSES = {"=": "E", ">=": "G", "<=": "L"}


class Column(NamedTuple):
    name: str
    gain: float
    lower: float
    upper: float
    integer: bool


class Row(NamedTuple):
    name: str
    terms: list[tuple[int, float]]  # a column's number and its coefficient
    sense: str
    bound: float


def one_sided(lower: float, upper: float) -> list[tuple[str, float]]:
    if lower == upper:
        return [("=", lower)]
    return [(sense, bound) for sense, bound in ((">=", lower), ("<=", upper)) if math.isfinite(bound)]


def lp_lines(columns: Sequence[Column], rows: Sequence[Row], comments: Iterable[str]) -> Iterator[str]:
    def expression(terms: Iterable[tuple[int, float]]) -> Iterator[str]:
        words = [f"{'-' if value < 0 else '+'} {_number(abs(value))} {columns[at].name}" for at, value in terms]
        for start, stop in pairwise(range(0, len(words) + _TERMS_A_LINE, _TERMS_A_LINE)):
            yield "   " + " ".join(words[start:stop])

    yield from (f"\\ {comment}" for comment in comments)
    yield from ("Maximize", " objective:")
    yield from expression(enumerate(column.gain for column in columns))
    yield "Subject To"
    for row in rows:
        yield f" {row.name}:"
        yield from expression(row.terms)
        yield f"   {row.sense} {_number(row.bound)}"
    yield "Bounds"
    yield from (f" {_number(column.lower)} <= {column.name} <= {_number(column.upper)}" for column in columns)
    yield "Generals"
    yield from (f" {column.name}" for column in columns if column.integer)
    yield "End"


def mps_lines(columns: Sequence[Column], rows: Sequence[Row], comments: Iterable[str]) -> Iterator[str]:
    entries = [[("objective", -column.gain)] for column in columns]
    for row in rows:
        for at, value in row.terms:
            entries[at].append((row.name, value))
    yield "* This minimises the negation of the decoder's objective."
    yield from (f"* {comment}" for comment in comments)
    yield from ("NAME jointwise FREE", "ROWS", " N objective")
    yield from (f" {_SENSES[row.sense]} {row.name}" for row in rows)
    yield "COLUMNS"
    for integer in (True, False):
        yield from [" MARKER 'MARKER' 'INTORG'"] * integer
        for column, column_entries in zip(columns, entries, strict=True):
            if column.integer == integer:
                yield from (f" {column.name} {row} {_number(value)}" for row, value in column_entries)
        yield from [" MARKER 'MARKER' 'INTEND'"] * integer
    yield "RHS"
    yield from (f" RHS {row.name} {_number(row.bound)}" for row in rows if row.bound)
    yield "BOUNDS"
    for column in columns:
        yield f" LO BOUND {column.name} {_number(column.lower)}"
        yield f" UP BOUND {column.name} {_number(column.upper)}"
    yield "ENDATA"


def _number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")
