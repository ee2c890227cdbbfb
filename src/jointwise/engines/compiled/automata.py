"""A tree constraint as an automaton that reads one variable at a time."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...ground.diagrams import FALSE, TRUE, Diagram, Spend, layer_of, minimal
from ...ground.formula import Tree

# For each variable that is read: for each of its labels, the terms that it makes true.
Readings = Sequence[Sequence[tuple[int, ...]]]

_ROWS_A_STEP = 32  # a step in Python costs about as much as this many rows of a join


def tree_diagram(tree: Tree, terms_read: Sequence[Sequence[int]], readings: Readings, spend: Spend) -> Diagram:
    forest = TreeStates(tree, terms_read)
    states, layers = [forest.start], []
    for at, by_label in enumerate(readings):
        kinds = {true_terms: kind for kind, true_terms in enumerate(dict.fromkeys(by_label))}
        spend(len(states) * (len(kinds) * _ROWS_A_STEP + len(by_label)))
        numbers: dict[Hashable, int] = {False: FALSE, True: TRUE}
        moves = [numbers.setdefault(forest.step(at, state, kind), len(numbers)) for state in states for kind in kinds]
        layers.append(layer_of(np.reshape(moves, (len(states), len(kinds)))[:, [kinds[each] for each in by_label]]))
        states = list(numbers)[2:]
    diagram = minimal(layers, [])
    return diagram if tree.positive else diagram.negated()


class TreeStates:
    """Tracks which nodes are joined and which have a head, forgetting each node after its last edge.

    A step ends in True or False once nothing later can change the verdict, as the last step always does.
    """

    def __init__(self, tree: Tree, terms_read: Sequence[Sequence[int]]) -> None:
        self._tree = tree
        self._last_edge = dict.fromkeys(range(tree.nodes), 0)
        self._last_arc = dict.fromkeys(range(1, tree.nodes), 0)
        for at, edges in enumerate(terms_read):
            for edge in edges:
                head, word = tree.ends[edge]
                self._last_edge[head] = self._last_edge[word] = self._last_arc[word] = at
        self._final = len(terms_read) - 1
        self.start: Any = (tuple(range(tree.nodes)), frozenset())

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
