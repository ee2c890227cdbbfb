"""A guard protects what it guards: under `tax != "null"`, nobody asks what `float(tax)` is for the label "null".

While an expression is grounded, its frame lists the guards that it stands under. A value that cannot be worked out for
some labels is no fault if a guard rules those labels out.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .check import truth_test
from .formula import Among, Formula, Is, Junction, abstract


class Guard(NamedTuple):
    """What is being grounded only matters where the formula has this truth."""

    formula: Formula
    truth: bool


# What is being grounded only matters where each cell that it reads has a listed label, and is not something else.
ONLY_LISTED = Guard(True, True)


def rules_out(guards: Sequence[Guard], codes: Mapping[int, int], sizes: Sequence[int]) -> bool:
    """Whether some guard fails once these variables have these label codes, whatever the others have."""
    return any(_truth(guard.formula, codes, sizes) is (not guard.truth) for guard in guards)


def _truth(formula: Formula, codes: Mapping[int, int], sizes: Sequence[int]) -> bool | None:
    """The formula's truth, or None if it may depend on a variable that has no code."""
    if isinstance(formula, bool):
        return formula
    if isinstance(formula, Is):
        if formula.variable not in codes:
            return None
        return (codes[formula.variable] in formula.labels) == formula.positive
    if isinstance(formula, Junction):
        truths = {_truth(part, codes, sizes) for part in formula.parts}
        deciding = not formula.conjunction
        if deciding in truths:
            return deciding
        return None if None in truths else formula.conjunction
    if isinstance(formula, Among) and not _has_row_with(formula, codes):
        return not formula.positive

    local, variables = abstract(formula)
    if not all(variable in codes for variable in variables):
        return None
    test = truth_test(local, [sizes[variable] for variable in variables])  # type: ignore[arg-type]
    return bool(test(np.array([[codes[variable] for variable in variables]]))[0])


def _has_row_with(table: Among, codes: Mapping[int, int]) -> bool:
    rows = table.rows
    for column, variable in enumerate(table.variables):
        if variable in codes:
            rows = rows[rows[:, column] == codes[variable]]
    return len(rows) > 0
