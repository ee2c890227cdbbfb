"""Where a rule is not asked: under a guard that fails, and of a value that a model did not list.

A guard protects what it guards: under `tax != "null"`, nobody asks what `float(tax)` is for the label "null". While an
expression is grounded, its frame lists the guards that it stands under. A value that cannot be worked out for some
labels is no fault if a guard rules those labels out.

Nothing is known of an unlisted value, *something else*, so no comparison, count or structure that reads it can be held
against an answer. Each is given whichever truth keeps the rule. The other parts of an `and` or an `all` are thus still
enforced, as they would be if they were rules of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..schema.language import tree
from ..schema.language.structures import SCHEMES
from ..schema.language.tree import Node, mentions
from ..schema.rules import RuleSpec
from .check import truth_test
from .formula import Among, Formula, Is, Junction, abstract

# These say something of each pair of cells, and leave out by themselves the pairs that have something else.
_PAIRWISE = ("all_different", *SCHEMES)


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


def lenient(spec: RuleSpec) -> RuleSpec:
    """The rule, kept wherever breaking it would take knowing an unlisted value."""
    conditions = [] if spec.condition is None else [_lenient(spec.condition, wanted=False)]
    parts = spec.parts
    if spec.per_unit:
        # The count has to stay one, so that its miss can be measured.
        conditions.append(_reads_only_listed(parts[0]))
    else:
        parts = tuple(_lenient(part, wanted=True) for part in parts)
    condition = tree.Connective(True, tuple(conditions)) if conditions else None
    return replace(spec, condition=condition, parts=parts)


def _lenient(node: Node, wanted: bool) -> Node:
    """The condition, which has the `wanted` truth wherever an unlisted value might give it that."""
    if not mentions(node, tree.Cell):
        return node
    match node:
        case tree.Not(operand):
            return tree.Not(_lenient(operand, not wanted))
        case tree.Connective(conjunction, operands):
            return tree.Connective(conjunction, tuple(_lenient(operand, wanted) for operand in operands))
        case tree.Aggregate("all" | "any" as function, tree.Generator(element, loops)):
            return tree.Aggregate(function, tree.Generator(_lenient(element, wanted), loops))
        case tree.Aggregate("all" | "any" as function, tree.Group(items)):
            return tree.Aggregate(function, tree.Group(tuple(_lenient(item, wanted) for item in items)))
        case tree.Structure(function) if wanted and function in _PAIRWISE:
            return node
    return tree.Unsure(node, wanted)


def _reads_only_listed(node: Node) -> Node:
    """True unless a cell that the node reads is something else. It is never missing, since `all` sees to that."""
    reading = tree.Connective(False, (node, tree.Constant(True)))
    return tree.Unsure(tree.Aggregate("all", tree.Group((reading,))), False)
