"""A quick look at how entangled a problem is, to spare the cost of a compilation that would fail."""

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..base.arrays import Ints, components
from ..ground.distinct import Distinct
from ..ground.formula import Tree, within
from ..ground.problem import Problem, Template, per_template
from ..ground.transitive import Transitive

_MOST_NARROW = 3  # wider rules become chains of helpers, so they do not tie all their variables together
_FEW = 5  # tables of this many variables may be sparse enough to compile, whatever their full size
_MANY_NODES = 12
# The least that no plan has room for. A tree's nodes include its root.
_LARGE_MATCHING, _LARGE_TREE, _LARGE_ORDER = 13, 13, 10
_SMALL_MATCHING = 7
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
    orders = [each for each in within(template.constraint) if isinstance(each, Transitive)]
    return max((_largest_clique(each.nodes, each.ends) for each in orders), default=0)


def is_beyond_plans(problem: Problem) -> bool:
    """Whether a hard matching, tree or order is so large that compiling would take seconds only to fail."""
    hard = [family for family in problem.families if family.penalties is None and len(family.variables)]
    if any(_is_a_large_graph(family.template) for family in hard):
        return True
    matchings = [family for family in hard if _matched(family.template) >= _SMALL_MATCHING]
    if not matchings:
        return False
    cells = np.concatenate([family.variables.ravel() for family in matchings])
    depth = len(cells) / len(np.unique(cells))  # as in a Latin square, whose rows and columns cross
    return depth * max(_matched(family.template) for family in matchings) >= _LARGE_MATCHING


@per_template
def _matched(template: Template) -> int:
    """For an `all_different`, how many cells can have labels of their own at once."""
    rule = template.constraint
    if not isinstance(rule, Distinct) or not rule.positive:
        return 0
    return min(len(rule.variables), int(rule.all_keys().max()) + 1)


@per_template
def _is_a_large_graph(template: Template) -> bool:
    rule = template.constraint
    if isinstance(rule, Tree) and rule.positive:
        return _largest_clique(rule.nodes, rule.ends) >= _LARGE_TREE
    return isinstance(rule, Transitive) and not rule.symmetric and open_nodes(template) >= _LARGE_ORDER


def _largest_clique(nodes: int, ends: Sequence[tuple[int, int]]) -> int:
    """That eliminating a graph's nodes meets. It stops counting once they are many."""
    around = [{node} for node in range(nodes)]
    for one, other in ends:
        around[one].add(other)
        around[other].add(one)
    most = 0
    for clique in _cliques(around):
        most = max(most, len(clique))
        if most > _MANY_NODES:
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
