"""A quick look at how entangled a problem is, to spare the cost of a compilation that would fail."""

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..base.arrays import Ints, components
from ..ground.formula import within
from ..ground.problem import Problem, Template, per_template
from ..ground.transitive import Transitive

_MOST_NARROW = 3  # wider rules become chains of helpers, so they do not tie all their variables together
_FEW = 5  # tables of this many variables may be sparse enough to compile, whatever their full size
_MANY_NODES = 12
_MANY_CYCLES = 2000  # a graph that has more is seldom narrow, unless it is a band


def takes_more_than(sizes: Ints, scopes: Sequence[Ints], terms: int) -> bool:
    """Whether eliminating the variables of dense tables on these scopes would sum more than so many terms."""
    links = [(scope[:, :-1].ravel(), scope[:, 1:].ravel()) for scope in scopes]
    if not links:
        return False
    left, right = np.sort([np.concatenate(side) for side in zip(*links, strict=True)], axis=0)
    band = int((right - left).max(initial=0))
    if math.log(len(sizes) or 1) + (band + 1) * math.log(sizes.max(initial=1)) <= math.log(terms):
        return False
    left, right = np.divmod(np.unique(left * len(sizes) + right), len(sizes))
    cycles = len(left) - len(sizes) + len(np.unique(components(len(sizes), left, right)))
    if not 0 < cycles <= _MANY_CYCLES:
        return cycles > 0
    labels = sizes.tolist()
    for clique in _cliques(_neighbourhoods(len(labels), scopes)):
        terms -= math.prod(labels[each] for each in clique)
        if terms < 0:
            return True
    return False


def _neighbourhoods(variables: int, scopes: Sequence[Ints]) -> list[set[int]]:
    around: list[set[int]] = [set() for _ in range(variables)]
    for instances in scopes:
        for scope in instances.tolist():
            for variable in scope:
                around[variable].update(scope)
    return around


def looks_wider_than(problem: Problem, rows: int) -> bool:
    """Whether eliminating by least degree meets a clique of many variables with more than `rows` terms to sum."""
    rows += 12 * sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors)
    scopes = {
        variables.tobytes(): variables
        for variables in [each.variables for each in problem.families] + [each.variables for each in problem.factors]
        if 1 < variables.shape[1] <= _MOST_NARROW
    }
    sizes = problem.sizes.tolist()
    around = _neighbourhoods(len(sizes), list(scopes.values()))
    if max(map(len, around), default=0) <= _FEW:
        return False
    cliques = (clique for clique in _cliques(around) if len(clique) > _FEW)
    return any(len(clique) * math.prod(sizes[each] for each in clique) > rows for clique in cliques)


@per_template
def open_nodes(template: Template) -> int:
    """How many nodes of an order or a partition a plan would have to tell apart at once."""
    most = 0
    for pairs in (each for each in within(template.constraint) if isinstance(each, Transitive)):
        around = [{node} for node in range(pairs.nodes)]
        for one, other in pairs.ends:
            around[one].add(other)
            around[other].add(one)
        for clique in _cliques(around):
            if (most := max(most, len(clique))) > _MANY_NODES:
                return _MANY_NODES + 1
    return most


def _cliques(around: list[set[int]]) -> Iterator[set[int]]:
    """Eliminate by least degree. Each set has a variable and its neighbours."""
    queue = [(len(clique), variable) for variable, clique in enumerate(around)]
    heapq.heapify(queue)
    while queue:
        degree, variable = heapq.heappop(queue)
        clique = around[variable]
        if len(clique) != degree:
            heapq.heappush(queue, (len(clique), variable))
        else:
            yield clique
            clique.discard(variable)
            for neighbour in clique:
                around[neighbour].discard(variable)
                around[neighbour] |= clique
