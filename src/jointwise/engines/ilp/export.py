"""Write one example's whole integer program to a file, with names that a person can read.

The LP and MPS formats are written in the forms that Gurobi, CBC, GLPK and HiGHS all read alike. Those disagree on a
constant in the objective, on rows with two bounds in an LP file, and on how an MPS file says that it is a maximisation.
So the constant is a fixed column, such a row is two, and an MPS file minimises the negation.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError
from ...ground.problem import LabelLists, Problem, cell_name
from .program import Program, Tactics

_TERMS_A_LINE = 2  # readers limit a line to some hundreds of characters
_SENSES = {"=": "E", ">=": "G", "<=": "L"}
_LONGEST_NAME = 90  # CBC takes 100 characters
_LONGEST_COMMENT = 160
_INFINITE = 1e20  # to a solver
# The LP format reads a name that starts like a number (7up, inf, nan, e5) as one, and has keywords of its own.
_RISKY = re.compile(
    r"(?i)\d|inf|nan|e\d|(st|end|free|bounds?|bin(ary|aries)?|gen(erals?)?|int(egers?)?|(max|min)(imi[sz]e|imum)?"
    r"|semis?|sos|subject|such|objective|constant|marker|rhs|name|rows|columns|ranges|endata|objsense)$"
)


class WrittenColumn(NamedTuple):
    """This is a column as a file has it."""

    name: str
    gain: float
    lower: float
    upper: float
    integer: bool


class WrittenRow(NamedTuple):
    """This is a row as a file has it, with one bound."""

    name: str
    terms: list[tuple[int, float]]  # a column's number and its coefficient
    sense: str
    bound: float


def export(problem: Problem, scores: Floats, labels: Mapping[str, LabelLists], path: Path) -> None:
    """The objective is the decoder's own: weighted scores and factors, less penalties. `labels` are the example's."""
    program = Program(problem, Tactics(), whole=True)
    part, columns = program.part(np.ones(program.units, bool), flow=True), program.columns
    padded = np.append(scores, 0)
    on, off = padded[columns.score_on], padded[columns.score_off]
    can_be_on, can_be_off = on > -np.inf, off > -np.inf
    on, off = np.where(can_be_on, on, 0), np.where(can_be_off, off, 0)
    if max(np.abs(on).max(initial=0), np.abs(off).max(initial=0)) >= _INFINITE:
        raise InputError(f"solvers read a score of {_INFINITE:g} or more as infinite; forbid a label with -inf")

    units, names, meanings = _names(problem, labels)
    helpers = slice(len(names), None)
    for unit, penalty, flow in zip(columns.unit[helpers], columns.penalty[helpers], columns.flow[helpers], strict=True):
        names.append(f"{units[unit]}.{'broken' if penalty else 'flow' if flow else 'helper'}")
    names = _unique(names)
    upper = np.where(can_be_on | ~can_be_off, columns.upper, 0)
    written = list(map(WrittenColumn, names, on - off - columns.penalty, 1.0 - can_be_off, upper, columns.integer))
    constant = len(written)
    written.append(WrittenColumn("constant", float(off.sum()) - program.unavoidable, 1, 1, False))

    # Readers refuse bounds that cross and a file with no row, so a row says whether every cell has a label left.
    rows = [WrittenRow("constant.one", [(constant, 1)], "=", float((can_be_on | can_be_off).all()))]
    entries = list(zip(part.indices.tolist(), part.values.tolist(), strict=True))
    spans = pairwise(part.starts.tolist())
    for unit, (start, stop), low, high in zip(program.rows.unit, spans, part.lower, part.upper, strict=True):
        name = units[unit] + (".one_label" if unit < program.variables else "")
        rows += [WrittenRow(name, entries[start:stop] or [(constant, 0)], *side) for side in one_sided(low, high)]
    rows = [row._replace(name=name) for row, name in zip(rows, _unique([row.name for row in rows]), strict=True)]

    lines = lp_lines if path.suffix.lower() == ".lp" else mps_lines
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in lines(written, rows, _legend(names, meanings)))


def _names(problem: Problem, labels: Mapping[str, LabelLists]) -> tuple[list[str], list[str], list[str]]:
    """Names for all the units and for the columns of the variables, and what those columns mean in the user's words."""
    units, columns, meanings = [], [], []
    for name, layout in problem.layouts.items():
        for cell, options in zip(layout.indices(labels[name]), layout.options(labels[name]), strict=True):
            units.append(_indexed(name, cell))
            if layout.multi_label:
                columns.append(units[-1])
                meanings.append(cell_name(name, cell))
                continue
            texts = ["no label" if label is None else label for label in options]
            if layout.open:
                texts[-1] = "something else"
            for label in texts[1:] if len(texts) == 2 else texts:
                columns.append(f"{units[-1]}.{_word(label)}")
                meanings.append(f"{cell_name(name, cell)} = {label}")
    for family in problem.families:
        for number in family.bindings.tolist():
            binding = family.rule.bindings[number]
            plain = all(isinstance(value, int | str) for value in binding)
            units.append(_indexed(family.rule.name, binding if plain else [number]))
    units += [_indexed(factor.name, [position]) for factor in problem.factors for position in factor.positions]
    return units, columns, meanings


def _legend(names: list[str], meanings: list[str]) -> Iterator[str]:
    """A comment for each column whose name has lost some of the user's text."""
    for name, meaning in zip(names, meanings, strict=False):
        if name != meaning.replace(" = ", ".").replace("[", "(").replace("]", ")"):
            text = meaning[:_LONGEST_COMMENT]
            yield f"{name} is {json.dumps(text, ensure_ascii=not text.isprintable())}"


def _word(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", str(text))


def _indexed(name: str, indices: Iterable[object]) -> str:
    inside, word = ",".join(map(_word, indices)), _word(name)
    return ("_" if _RISKY.match(word) else "") + word + (f"({inside})" if inside else "")


def _unique(names: list[str]) -> list[str]:
    names = [name[:_LONGEST_NAME] for name in names]
    total, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        if total[name] > 1:
            seen[name] += 1
            names[at] = f"{name}#{seen[name]}"
    return names


def one_sided(lower: float, upper: float) -> list[tuple[str, float]]:
    if lower == upper:
        return [("=", lower)]
    return [(sense, bound) for sense, bound in ((">=", lower), ("<=", upper)) if math.isfinite(bound)]


def lp_lines(columns: Sequence[WrittenColumn], rows: Sequence[WrittenRow], comments: Iterable[str]) -> Iterator[str]:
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


def mps_lines(columns: Sequence[WrittenColumn], rows: Sequence[WrittenRow], comments: Iterable[str]) -> Iterator[str]:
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
