"""Wide constraints as automata that read one variable at a time. Their states become helper variables."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, Protocol

from ...ground.formula import Among, Tree

# For each variable that is read: for each kind of label, the terms that it makes true.
Readings = Sequence[Sequence[tuple[int, ...]]]


class Automaton(Protocol):
    """The states True and False are verdicts, which nothing later changes. The last step must reach one."""

    start: Hashable

    def step(self, at: int, state: Any, true_terms: tuple[int, ...]) -> Hashable: ...


class Total:
    """Adds up weights. With bounds, it stops as soon as the verdict is certain; without, it ends on (total,)."""

    start: Hashable = (0,)

    def __init__(self, weights: Sequence[int], readings: Readings, bounds: tuple[int, int] | None) -> None:
        self._weights = weights
        self._bounds = bounds
        gains = [[sum(weights[term] for term in terms) for terms in kinds] for kinds in reversed(readings)]
        self._least = list(accumulate(map(min, gains), initial=0))[::-1]
        self._most = list(accumulate(map(max, gains), initial=0))[::-1]

    def step(self, at: int, state: tuple[int], true_terms: tuple[int, ...]) -> Hashable:
        total = state[0] + sum(self._weights[term] for term in true_terms)
        if self._bounds:
            low, high = self._bounds
            least, most = total + self._least[at + 1], total + self._most[at + 1]
            if least > high or most < low:
                return False
            if least >= low and most <= high:
                return True
        return (total,)


class Prefixes:
    """Follows the rows of a table. Each variable's one true term is its label."""

    start: Hashable = ()

    def __init__(self, table: Among) -> None:
        self._width = len(table.variables)
        self._prefixes = {tuple(row[:end]) for row in table.rows.tolist() for end in range(1, self._width + 1)}

    def step(self, at: int, state: tuple[int, ...], true_terms: tuple[int, ...]) -> Hashable:
        prefix = state + true_terms
        return prefix in self._prefixes and (at == self._width - 1 or prefix)


class Forest:
    """Tracks which nodes are joined and which have a head, forgetting each node after its last edge."""

    def __init__(self, tree: Tree, terms_read: Sequence[Sequence[int]]) -> None:
        self._tree = tree
        self._last_edge = dict.fromkeys(range(tree.nodes), 0)
        self._last_arc = dict.fromkeys(range(1, tree.nodes), 0)
        for at, edges in enumerate(terms_read):
            for edge in edges:
                head, word = tree.ends[edge]
                self._last_edge[head] = self._last_edge[word] = self._last_arc[word] = at
        self._final = len(terms_read) - 1
        self.start: Hashable = (tuple(range(tree.nodes)), frozenset())

    def step(self, at: int, state: tuple[tuple[int, ...], frozenset[int]], true_terms: tuple[int, ...]) -> Hashable:
        parts, headed = state
        for edge in true_terms:
            head, word = self._tree.ends[edge]
            if parts[head] == parts[word] or word in headed:
                return False
            merged, into = parts[word], parts[head]
            parts = tuple(into if part == merged else part for part in parts)
            headed |= {word} if self._tree.directed else set()
        if self._tree.directed:
            settled = {word for word, last in self._last_arc.items() if last == at}
            if not settled <= headed:
                return False
            headed -= settled
        if at == self._final:
            return len(set(parts) - {-1}) == 1
        names = {-1: -1}
        live = tuple(
            -1 if self._last_edge[node] <= at else names.setdefault(part, len(names)) for node, part in enumerate(parts)
        )
        # A part whose nodes are all forgotten can no longer join the rest.
        return set(parts) <= names.keys() and (live, headed)
