"""A quick look at how entangled a problem is, to spare the cost of a compilation that would fail."""

import heapq
import math
from collections.abc import Iterator

from ...ground.formula import within
from ...ground.problem import Problem, Template, per_template
from ...ground.transitive import Transitive
from .relations import OverBudget

_MOST_NARROW = 3  # wider rules become chains of helpers, so they do not tie all their variables together
_FEW = 5  # tables of this many variables may be sparse enough to compile, whatever their full size
_FEW_NODES, _MANY_NODES = 6, 12


def looks_wider_than(problem: Problem, rows: int) -> bool:
    """Whether eliminating by least degree meets a clique of many variables with more than `rows` terms to sum."""
    rows += 12 * sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors)
    scopes = {
        variables.tobytes(): variables
        for variables in [each.variables for each in problem.families] + [each.variables for each in problem.factors]
        if 1 < variables.shape[1] <= _MOST_NARROW
    }
    sizes = problem.sizes.tolist()
    around: list[set[int]] = [set() for _ in sizes]
    for variables in scopes.values():
        for scope in variables.tolist():
            for variable in scope:
                around[variable].update(scope)
    if max(map(len, around), default=0) <= _FEW:
        return False
    cliques = (clique for clique in _cliques(around) if len(clique) > _FEW)
    return any(len(clique) * math.prod(sizes[each] for each in clique) > rows for clique in cliques)


def refuse_tangles(problem: Problem, rows: int) -> None:
    """A plan tells apart the orders of the nodes that are open at once. Writing out the cycles to find that is dear."""
    for family in problem.families:
        if (nodes := _open_nodes(family.template)) > _FEW_NODES and math.factorial(nodes) > rows:
            error = OverBudget()
            error.origin = family.rule.origin
            raise error


@per_template
def _open_nodes(template: Template) -> int:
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
