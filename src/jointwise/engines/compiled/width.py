"""A quick look at how entangled a problem is, to spare the cost of a compilation that would fail."""

import heapq
import math

from ...ground.problem import Problem

_MOST_NARROW = 3  # wider rules become chains of helpers, so they do not tie all their variables together
_FEW = 5  # tables of this many variables may be sparse enough to compile, whatever their full size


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
    queue = [(len(clique), variable) for variable, clique in enumerate(around)]
    heapq.heapify(queue)
    while queue:
        degree, variable = heapq.heappop(queue)
        clique = around[variable]
        if len(clique) != degree:
            heapq.heappush(queue, (len(clique), variable))
        elif degree > _FEW and degree * math.prod(sizes[each] for each in clique) > rows:
            return True
        else:
            clique.discard(variable)
            for neighbour in clique:
                around[neighbour].discard(variable)
                around[neighbour] |= clique
    return False
