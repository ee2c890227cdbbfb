"""Read hard `dependency_tree` and `spanning_tree` rules whose edges are each a condition on one variable."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets
from ...ground.check import label_mask
from ...ground.formula import Count, Formula, Is, Tree
from ...ground.problem import INFEASIBLE, Family, Problem, Template, per_template
from ..interface import MOST_SUMMED_NODES, Forest
from ..run import Run
from ..specialist import Reading
from ..switches import Literals, Switches, literals_of

_AN_ARC, _AN_EDGE = 1e-8, 1e-7  # seconds
_MOST_NODES = 4000  # where a matrix of all the pairs is kept
_FEW = 4  # nodes; a plan for so few is small, and beside other rules one for a few more pays


def places_of_terms(terms: list[Formula], sizes: tuple[int, ...]) -> tuple[Ints, Ints, Ints] | None:
    """The term, variable and label of each way to make a term true."""
    entries = []
    for at, term in enumerate(terms):
        if not isinstance(term, Is):
            return None
        labels = term.labels if term.positive else np.flatnonzero(label_mask(term, sizes[term.variable])).tolist()
        entries += [(at, term.variable, label) for label in labels]
    term_numbers, variables, labels = np.array(entries, int).reshape(-1, 3).T
    return term_numbers, variables, labels


class Arcs(NamedTuple):
    """These are the labels of a template that make an arc, with the ends of each."""

    variables: Ints
    labels: Ints
    tails: Ints
    heads: Ints


@per_template
def _arcs(template: Template) -> Arcs | None:
    """None unless all of a variable's arcs enter one word, and each of its labels makes at most one of them."""
    tree = template.constraint
    if not isinstance(tree, Tree) or not (tree.positive and tree.directed) or tree.nodes > _MOST_NODES:
        return None
    found = places_of_terms(list(tree.edges), template.sizes)
    if not found:
        return None
    edges, variables, labels = found
    tails, heads = np.array(tree.ends)[edges].T
    word = np.zeros(len(template.sizes), int)
    word[variables] = heads
    places = offsets(np.array(template.sizes))[variables] + labels
    if (word[variables] != heads).any() or np.bincount(places, minlength=1).max() > 1:
        return None
    return Arcs(variables, labels, tails, heads)


def _exactly_one(family: Family, starts: Ints) -> list[frozenset[int]]:
    """For a hard rule that one of some conditions holds, the places that make one true, for each member."""
    rule = family.template.constraint
    if family.penalties is not None or not isinstance(rule, Count) or not rule.positive:
        return []
    if rule.low > 1 or rule.high != 1 or any(weight != 1 for weight, _ in rule.terms):
        return []  # a tree has a root, so at most one will do
    found = places_of_terms([term for _, term in rule.terms], family.template.sizes)
    if not found:
        return []
    sets = [frozenset(places) for places in (starts[family.variables[:, found[1]]] + found[2]).tolist()]
    return sets if len(sets[0]) == len(found[1]) else []


def read_dependencies(problem: Problem) -> Reading | None:
    sizes, families = problem.sizes, problem.families
    if not any(_arcs(family.template) for family in families):
        return None
    starts, others = offsets(sizes), []
    node, tail = np.zeros(len(sizes), np.int32), np.full(starts[-1], -1, np.int32)
    trees: dict[frozenset[int], int] = {}  # by the places that make a root
    tree_of, nodes = np.full(len(sizes), -1), list[int]()
    for family in families:
        arcs, variables = _arcs(family.template), family.variables
        if (
            not arcs
            or family.penalties is not None
            or node[variables].any()
            or np.bincount(variables.ravel()).max() > 1
        ):
            others.append(family)
            continue
        for arc_variables in variables[:, arcs.variables]:
            places = starts[arc_variables] + arcs.labels
            node[arc_variables], tail[places], tree_of[arc_variables] = arcs.heads, arcs.tails, len(nodes)
            trees[frozenset(places[arcs.tails == 0].tolist())] = len(nodes)
            nodes.append(family.template.constraint.nodes)  # type: ignore[union-attr]
    one_root, rest = np.zeros(len(nodes), bool), []
    for family in others:
        counted = [trees.get(places, -1) for places in _exactly_one(family, starts)]
        if counted and min(counted) >= 0:
            one_root[counted] = True
        else:
            rest.append(family)
    return Dependencies(starts, node, tail, tree_of, np.array(nodes), one_root, rest) if nodes else None


class Dependencies(Reading):
    """This reads dependency trees, for Chu-Liu-Edmonds and the matrix-tree theorem."""

    name = "tree"

    def __init__(
        self, starts: Ints, word: Ints, tail: Ints, tree_of: Ints, nodes: Ints, one_root: Bools, rest: list[Family]
    ) -> None:
        """`word` is the node that each variable's arcs enter, and `tail` where each place's arc comes from, or -1."""
        order = np.argsort(tree_of, kind="stable")  # those in no tree come first
        firsts = np.searchsorted(tree_of[order], np.arange(len(nodes) + 1))
        self.forest: Forest = Forest(starts, word, tail, order, firsts, nodes, one_root)
        self.rest = rest
        self.seconds, self.compiles = (
            _AN_ARC * (starts[-1] + int((nodes**2).sum())),
            nodes.max() <= _FEW + 3 * bool(rest),
        )
        self.has_marginals = bool(nodes.max() - 1 <= MOST_SUMMED_NODES)  # the root is a node of our own

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        return self._best(vectors, np.empty((0, 0)))

    def losses(self, vectors: Floats, run: Run) -> Floats:
        losses = np.zeros(vectors.shape)
        self._best(vectors, losses)
        return losses

    def _best(self, vectors: Floats, losses: Floats) -> tuple[Ints, Ints]:
        from .kernels import best_trees

        codes, status = np.empty((len(vectors), len(self.forest.word)), np.int32), np.zeros(len(vectors), np.int8)
        best_trees(*self.forest, vectors, codes, status, losses)
        return codes, status

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        from .matrix_tree import dependency_marginals

        totals, marginals = np.zeros(len(vectors)), np.zeros(vectors.shape)
        dependency_marginals(*self.forest, vectors, totals, marginals)
        return totals, marginals


@per_template
def _edges(template: Template) -> Literals | None:
    tree = template.constraint
    if not isinstance(tree, Tree) or tree.directed or not tree.positive or len(tree.edges) != len(template.sizes):
        return None
    return literals_of(tree.edges, template.sizes)


def read_spanning(problem: Problem) -> Reading | None:
    sizes, families = problem.sizes, problem.families
    if not any(_edges(family.template) for family in families):
        return None
    switches, rest, used = Switches(sizes), [], np.zeros(len(sizes), bool)
    trees: list[tuple[int, Ints, Ints]] = []
    for family in families:
        edges, tree, variables = _edges(family.template), family.template.constraint, family.variables.ravel()
        if not edges or family.penalties is not None or used[variables].any() or np.bincount(variables).max() > 1:
            rest.append(family)
            continue
        assert isinstance(tree, Tree)
        taken, ends = switches.take(family, edges.masks, rest).variables, np.array(tree.ends)
        trees += [(tree.nodes, ends, literals) for literals in edges.of(taken)]
        used[taken] = True
    return Spanning(switches, trees, rest) if trees else None


class Spanning(Reading):
    """This reads undirected spanning trees, for Kruskal's algorithm and the matrix-tree theorem."""

    name = "tree"

    def __init__(self, switches: Switches, trees: list[tuple[int, Ints, Ints]], rest: list[Family]) -> None:
        """Each tree has its number of nodes, and the ends and literal of each edge."""
        self._switches, self._trees, self.rest = switches, trees, rest
        most = max(nodes for nodes, _, _ in trees)
        self.seconds = _AN_EDGE * sum(len(ends) for _, ends, _ in trees)
        self.compiles, self.has_marginals = most <= _FEW, most <= MOST_SUMMED_NODES

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        from .kernels import best_spanning

        gains, labels, hopeless = self._switches.gains(vectors)
        on = gains > 0
        for nodes, ends, literals in self._trees:
            edge_gains = gains.take(literals >> 1, axis=1) * (2.0 * (literals & 1) - 1)
            chosen = np.zeros(edge_gains.shape, bool)
            best_spanning(nodes, ends, edge_gains, np.argsort(-edge_gains, axis=1), chosen, hopeless)
            on[:, literals >> 1] = chosen == (literals & 1)
        return np.where(on, labels[1], labels[0]), hopeless * np.int8(INFEASIBLE)

    def marginals(self, vectors: Floats) -> tuple[Floats, Floats]:
        from .kernels import spanning_marginals

        sums, literal = self._switches.sums(vectors)
        each = np.logaddexp(sums[:, ::2], sums[:, 1::2])
        with np.errstate(invalid="ignore"):
            chances, totals = np.exp(sums - each.repeat(2, axis=1)), np.zeros(len(vectors))
            for nodes, ends, literals in self._trees:
                true, false = sums.take(literals, axis=1), sums.take(literals ^ 1, axis=1)
                edge_marginals = np.zeros(true.shape)
                spanning_marginals(nodes, ends, true - false, totals, edge_marginals)
                each[:, literals >> 1] = np.where(false > -np.inf, false, true)
                chances[:, literals], chances[:, literals ^ 1] = edge_marginals, 1 - edge_marginals
            within = np.where(vectors > -np.inf, np.exp(vectors - sums[:, literal]), 0)
        return totals + each.sum(axis=1), within * chances[:, literal]
