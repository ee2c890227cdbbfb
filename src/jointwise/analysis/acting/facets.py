"""For implications and for trees of labels, the hull of the valid answers is a few short linear conditions."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, offsets
from ...ground.check import breach_test
from ...ground.formula import Among
from ...ground.problem import Problem, Template, per_template

_PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


class Facets(NamedTuple):
    """Condition r: its places but the last add up to at most the last, or to just that if it is `tight`.

    The place -1 stands for the number 1.
    """

    starts: Ints
    places: Ints
    tight: Bools


@per_template
def _implying(template: Template) -> int:
    """Of two yes/no variables, the one that implies the other; else -1."""
    if template.sizes != (2, 2):
        return -1
    broken = breach_test(template.constraint, template.sizes)(_PAIRS).astype(bool).tolist()
    return 0 if broken == [False, False, True, False] else 1 if broken == [False, True, False, False] else -1


def yes_or_no(problem: Problem) -> Bools:
    """The variables of multi-label decisions."""
    marks = np.zeros(len(problem.sizes), bool)
    for layout in problem.layouts.values():
        marks[layout.cells] = layout.multi_label
    return marks


def facets_of(problem: Problem) -> Facets | None:
    """None unless the hard rules are all of those two kinds."""
    binary, starts = yes_or_no(problem), problem.starts
    implications, links = [np.zeros((0, 2), int)], []
    for _, template, variables, _, _ in problem.hard_part().families:
        if binary[variables].all() and (first := _implying(template)) >= 0:
            implications.append(starts[variables[:, :: 1 - 2 * first]] + 1)
        elif isinstance(table := template.constraint, Among) and table.positive and variables.shape[1] == 2:
            links += [(pair[list(table.variables)], table.rows) for pair in variables]
        else:
            return None
    ends = np.array([pair for pair, _ in links], int).reshape(-1, 2)
    trees = len(np.unique(components(len(binary), ends[:, 0], ends[:, 1])))
    if binary[ends].any() or trees + len(links) != len(binary):  # only without cycles is agreeing in pairs enough
        return None
    rows = [([*range(starts[each], starts[each + 1]), -1], True) for each in np.flatnonzero(~binary).tolist()]
    for linked, pairs in links:
        either_way = (_under(problem, linked[::way], pairs[:, ::way]) for way in (1, -1))
        if (found := next(filter(None, either_way), None)) is None:
            return None
        rows += found
    edges = np.concatenate(implications)
    return Facets(
        offsets(np.array([*(len(places) for places, _ in rows), *[2] * len(edges)], int)),
        np.concatenate([*(places for places, _ in rows), edges.ravel()]),
        np.array([*(tight for _, tight in rows), *[False] * len(edges)], bool),
    )


def _under(problem: Problem, variables: Ints, pairs: Ints) -> list[tuple[list[int], bool]] | None:
    """Each label has one parent, but for one, such as a level's none, that takes whatever its parents have left."""
    (upper, lower), sizes = problem.starts[variables].tolist(), problem.sizes[variables].tolist()
    parents = np.bincount(pairs[:, 1], minlength=sizes[1])
    if np.count_nonzero(parents > 1) > 1 or not parents.all():
        return None
    children: list[list[int]] = [[] for _ in range(sizes[0])]
    tight = [True] * sizes[0]
    for parent, child in pairs.tolist():
        if parents[child] == 1:
            children[parent].append(lower + child)
        else:
            tight[parent] = False
    return [([*child_places, upper + parent], tight[parent]) for parent, child_places in enumerate(children)]


def project(facets: Facets, targets: Floats, low: Floats, high: Floats, sweeps: int) -> tuple[Floats, Bools]:
    """The nearest points within the facets and the bounds, and which of them did not settle in so many sweeps."""
    from .facets_kernel import ascend

    points, settled = targets.copy(), np.empty(len(targets), bool)
    ascend(*facets, points, low, high, sweeps, settled)
    return points, ~settled
