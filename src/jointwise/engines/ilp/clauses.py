"""A rule on a few yes/no decisions as clauses, whose rows need no helpers and are as tight however it was spelt."""

from itertools import product
from typing import Any

from ...ground.check import breach_table
from ...ground.formula import YES, Count, Graded, Is, Junction, junction
from ...ground.problem import Template, per_template

_MOST_VARIABLES = 4
_FREE = slice(None)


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
