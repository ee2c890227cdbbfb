"""Tell whether the rules across rows only ask them to agree, which costs far less to solve than rules in general."""

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Ints
from ...ground.check import breach_table
from ...ground.formula import Among, Is
from ...ground.problem import Template, per_template
from .ties import Alike

_LARGEST_TABLE = 256  # labels


@per_template
def _is_equality(template: Template) -> bool:
    """Of two variables, or of one with itself."""
    rule, sizes = template.constraint, template.sizes
    if isinstance(rule, Is):
        return rule.positive and len(rule.labels) == sizes[0]
    if len(sizes) != 2 or sizes[0] != sizes[1]:
        return False
    if isinstance(rule, Among) and rule.positive:
        return np.array_equal(np.unique(rule.rows, axis=0), np.arange(sizes[0]).repeat(2).reshape(-1, 2))
    return sizes[0] <= _LARGEST_TABLE and np.array_equal(breach_table(template) == 0, np.eye(sizes[0], dtype=bool))


def _agreed(alike: Alike) -> frozenset[int] | None:
    """The variables of a row on which all the rows agree, if that is all that the constraints say."""
    problem, rows = alike.problem, alike.rows.shape[1]
    if not all(family.penalties is None and _is_equality(family.template) for family in problem.families):
        return None
    component = problem.components()
    tied = np.bincount(component)[component]
    if (alike.variables[component] != alike.variables).any() or ((tied > 1) & (tied < rows)).any():
        return None
    return frozenset(alike.variables[tied > 1].tolist())


def agreed_variables(rules: Sequence[Sequence[Alike]]) -> Ints | None:
    """Those of a row that all the rows of its group have in common, if the rules ask for nothing else."""
    agreed: set[int] = set()
    for groups in rules:
        found = {(_agreed(alike), alike.rows.shape[1] > 1) for alike in groups} - {(frozenset(), False)}
        if len(found) != 1 or (variables := found.pop()[0]) is None:
            return None
        agreed |= variables
    return np.array(sorted(agreed)) if agreed else None
