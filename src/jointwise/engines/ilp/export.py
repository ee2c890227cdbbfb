"""Write one example's whole integer program to a file, with names that a person can read."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ...base.arrays import Floats
from ...ground.problem import Problem
from .highs import Objective, write_model
from .program import Program

_LONGEST_NAME = 200


def export(problem: Problem, scores: Floats, labels: Mapping[str, tuple[str, ...]], path: Path) -> None:
    """The objective is the decoder's own: weighted scores and factors, less penalties. `labels` are the example's."""
    program = Program(problem)
    part, columns = program.part(np.ones(program.units, bool), flow=True), program.columns
    padded = np.append(scores, 0)
    on, off = padded[columns.score_on], padded[columns.score_off]
    can_be_on, can_be_off = on > -np.inf, off > -np.inf
    on, off = np.where(can_be_on, on, 0), np.where(can_be_off, off, 0)
    objective = Objective(on - off - columns.penalty, 1.0 - can_be_off, np.where(can_be_on, columns.upper, 0))

    units, column_names = _names(problem, labels)
    helpers = slice(len(column_names), None)
    for unit, penalty, flow in zip(columns.unit[helpers], columns.penalty[helpers], columns.flow[helpers], strict=True):
        column_names.append(f"{units[unit]}.{'broken' if penalty else 'flow' if flow else 'helper'}")
    row_names = [units[unit] + (".one_label" if unit < program.variables else "") for unit in program.rows.unit]
    write_model(path, part, objective, float(off.sum()), columns.integer, _unique(column_names), _unique(row_names))


def _names(problem: Problem, labels: Mapping[str, tuple[str, ...]]) -> tuple[list[str], list[str]]:
    """Names for all the units, and for the columns of the variables."""
    units, columns = [], []
    for name, layout in problem.layouts.items():
        for cell in layout.indices(labels[name]):
            units.append(_indexed(name, cell))
            shown = labels[name][1:] if len(labels[name]) == 2 else labels[name]
            columns += [units[-1]] if layout.multi_label else [f"{units[-1]}.{_word(label)}" for label in shown]
    for family in problem.families:
        for number in family.bindings.tolist():
            binding = family.rule.bindings[number]
            plain = all(isinstance(value, int | str) for value in binding)
            units.append(_indexed(family.rule.name, binding if plain else [number]))
    units += [_indexed(factor.name, [position]) for factor in problem.factors for position in factor.positions]
    return units, columns


def _word(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", str(text))


def _indexed(name: str, indices: Iterable[object]) -> str:
    inside = ",".join(map(_word, indices))
    # The LP format reads a name that starts like a number (7up, inf, nan, e5) as one, and has keywords of its own.
    word = _word(name)
    risky = re.match(r"(?i)\d|inf|nan|e\d|(st|end|free|bounds?|bin|gen|max|min|semi|sos|subject|such)$", word)
    return ("_" if risky else "") + word + (f"({inside})" if inside else "")


def _unique(names: list[str]) -> list[str]:
    names = [name[:_LONGEST_NAME] for name in names]
    total, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        if total[name] > 1:
            seen[name] += 1
            names[at] = f"{name}#{seen[name]}"
    return names
