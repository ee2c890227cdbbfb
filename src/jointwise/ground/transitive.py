"""`total_order` and `equivalence`, over any graph of pairs: both say that no cycle contradicts itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..base.arrays import Bools, Ints, components, equal_groups
from ..base.errors import TooLargeError
from .check import side_by_side
from .formula import Formula, Structure, junction, negate, rename
from .frame import MOST_TERMS


@dataclass(frozen=True)
class Transitive(Structure):
    """Some order has a pair's first node before its second exactly where the pair's term is true.

    If `symmetric`, some partition has the two together exactly there. No pair is a node with itself.
    """

    nodes: int
    ends: tuple[tuple[int, int], ...]
    terms: tuple[Formula, ...]
    symmetric: bool

    def renamed(self, new: Callable[[int], int]) -> "Transitive":
        return replace(self, terms=tuple([rename(term, new) for term in self.terms]))

    def test(self, sizes: Sequence[int]) -> Callable[[Ints], Bools]:
        terms, ends = side_by_side(self.terms, sizes), np.array(self.ends).T

        def holds(codes: Ints) -> Bools:
            from scipy.sparse import csr_array
            from scipy.sparse.csgraph import connected_components

            # All the rows at once, as one graph with a copy of the nodes for each.
            true, nodes = terms(codes).T, self.nodes * len(codes)
            first, second = ends[:, None] + self.nodes * np.arange(len(codes))[:, None]
            if self.symmetric:
                group = components(nodes, first[true], second[true])
                wrong = (group[first] == group[second]) & ~true
            else:
                arcs = np.where(true, first, second).ravel(), np.where(true, second, first).ravel()
                group = connected_components(csr_array((np.ones(true.size), arcs), (nodes, nodes)), True, "strong")[1]
                wrong = group[first] == group[second]
            consistent: Bools = ~np.any(wrong, axis=1)
            return consistent

        return holds

    def decomposition(self) -> Formula:
        """Terms of the same pair agree, and each cycle that has no chord is consistent. The other cycles follow."""
        term: dict[tuple[int, int], Formula] = {}
        around: list[set[int]] = [set() for _ in range(self.nodes)]
        clauses: list[list[Formula]] = []
        for (a, b), pair_term in zip(self.ends, self.terms, strict=True):
            if (a, b) in term:
                clauses += [[pair_term, negate(term[a, b])], [negate(pair_term), term[a, b]]]
            else:
                term[a, b], term[b, a] = pair_term, pair_term if self.symmetric else negate(pair_term)
                around[a].add(b)
                around[b].add(a)
        for cycle in _chordless_cycles(around):
            terms = [term[pair] for pair in pairwise([*cycle, cycle[0]])]
            negated = list(map(negate, terms))
            if self.symmetric:
                clauses += [[*negated[:at], terms[at], *negated[at + 1 :]] for at in range(len(terms))]
            else:
                clauses += [terms, negated]
        return junction([junction(clause, False) for clause in clauses], True)


def _chordless_cycles(around: list[set[int]]) -> Iterator[list[int]]:
    """Each once, from its least node towards the lesser of that node's two neighbours."""
    paths, steps = [[a, b] for a, others in enumerate(around) for b in others if a < b], 0
    while paths:
        path = paths.pop()
        for node in around[path[-1]]:
            if (steps := steps + len(path)) > MOST_TERMS:
                raise TooLargeError(
                    "the pairs of a total_order() or equivalence() have too many cycles to write out, which it takes "
                    "to negate, count or export one; it can be decoded as a hard or soft rule, or under `if`"
                )
            if node > path[0] and node not in path and around[node].isdisjoint(path[1:-1]):
                if path[0] not in around[node]:
                    paths.append([*path, node])
                elif node > path[1]:
                    yield [*path, node]


def transitive(ends: Sequence[Any], terms: Sequence[Formula | None], symmetric: bool) -> Formula:
    """A structure for each connected set of pairs that has a cycle."""
    parts: list[Formula] = []
    numbers: dict[object, int] = {}
    pairs, kept = [], []
    for (a, b), term in zip(ends, terms, strict=True):
        if term is not None and a == b:  # a node is with itself, and not before itself
            parts.append(term if symmetric else negate(term))
        elif term is not None:
            pairs.append((numbers.setdefault(a, len(numbers)), numbers.setdefault(b, len(numbers))))
            kept.append(term)
    linked = np.array(pairs, int).reshape(-1, 2)
    for members in equal_groups(components(len(numbers), *linked.T)[linked[:, 0]]):
        nodes, renumbered = np.unique(linked[members], return_inverse=True)
        if len(members) >= len(nodes):
            part_ends, part_terms = tuple(map(tuple, renumbered.tolist())), tuple(kept[at] for at in members.tolist())
            part = Transitive(len(nodes), part_ends, part_terms, symmetric)
            known = all(isinstance(term, bool) for term in part_terms)
            parts.append(bool(part.test([])(np.zeros((1, 0), int))[0]) if known else part)
    return junction(parts, True)
