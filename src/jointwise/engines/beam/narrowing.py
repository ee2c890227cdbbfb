"""Narrow a factor graph to what one example leaves open, after its pins, its impossible labels and what they imply."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets, ranges
from .graph import BoundedSums, FactorGraph, SwitchedEdges


class DenseTable(NamedTuple):
    """A table whose cells lie in row-major order from `start` on, in an array that holds many tables."""

    start: int
    variables: tuple[int, ...]


class Narrowed(NamedTuple):
    """A graph over the labels that are left, which are numbered anew. A variable with one label left is in no table."""

    sizes: list[int]
    positions: list[int]  # as in the graph
    labels: list[Ints]  # for each variable, the codes that are left
    tables: list[DenseTable]
    sources: Ints  # for each cell of those tables, its place among the graph's numbers
    sums: BoundedSums  # whose terms each have a least gain of 0
    forests: list[SwitchedEdges]

    @property
    def entangled(self) -> set[int]:
        """The variables that a sum or a forest reads."""
        variables = set(self.sums.variables.tolist())
        for forest in self.forests:
            variables.update(forest.edges[:, 0].tolist())
        return variables


class Narrower:
    """It propagates the hard rules of one graph, to arc consistency for tables and to bounds for sums."""

    def __init__(self, graph: FactorGraph) -> None:
        self._graph = graph
        self._label_starts = offsets(np.array(graph.sizes, int))
        self._bases = np.array([table.base for table in graph.tables], np.int64)
        self._scope_starts = offsets(np.array([len(table.variables) for table in graph.tables], int))
        self._variables = np.fromiter(chain.from_iterable(table.variables for table in graph.tables), np.int64)
        self._strides = np.fromiter(chain.from_iterable(table.strides for table in graph.tables), np.int64)

    def possible(self, numbers: Floats) -> Bools | None:
        """For each label of each variable, whether it is left; None if no answer is."""
        from .table_kernels import propagate

        left = np.ones(self._label_starts[-1], bool)
        tables = self._bases, self._scope_starts, self._variables, self._strides
        return left if propagate(numbers, *tables, self._graph.sums, self._label_starts, left) else None

    def narrowed(self, left: Bools) -> Narrowed:
        graph = self._graph
        by_variable = np.split(left, self._label_starts[1:-1]) if graph.sizes else []
        labels = [np.flatnonzero(marks) for marks in by_variable]
        sizes = list(map(len, labels))
        tables, sources, start = [], [np.zeros(0, np.int64)], 0
        for number, (base, variables, strides) in enumerate(graph.tables):
            places = np.array([base])
            for variable, stride in zip(variables, strides, strict=True):
                places = (places[:, None] + labels[variable] * stride).ravel()
            is_a_rule = number >= len(sizes) and base >= graph.width
            if is_a_rule and not graph.constants[places - graph.width].any():
                continue  # it can no longer be broken
            tables.append(DenseTable(start, tuple(variable for variable in variables if sizes[variable] > 1)))
            sources.append(places)
            start += len(places)
        forests = [self._narrowed_forest(forest, left) for forest in graph.forests]
        sums = self._narrowed_sums(left)
        return Narrowed(sizes, graph.positions, labels, tables, np.concatenate(sources), sums, forests)

    def _narrowed_sums(self, left: Bools) -> BoundedSums:
        """Without the terms that are settled, and the sums that hold whatever the others do."""
        low, high, owners, variables, starts, gains = sums = self._graph.sums
        if not len(owners):
            return sums._replace(low=low[:0], high=high[:0])
        is_left = left[ranges(self._label_starts[variables], np.diff(starts))]
        gains = gains[is_left]
        counts = np.add.reduceat(is_left, starts[:-1], dtype=np.int64)
        firsts = offsets(counts)[:-1]
        least = np.minimum.reduceat(gains, firsts)
        spread = np.maximum.reduceat(gains, firsts) - least
        settled, reach = np.zeros((2, len(low)), np.int64)
        np.add.at(settled, owners, least)
        np.add.at(reach, owners, spread)
        low, high = np.maximum(low - settled, 0), np.minimum(high - settled, reach)
        binds = (low > 0) | (high < reach)
        kept = binds[owners] & (spread > 0)
        return BoundedSums(
            low=low[binds],
            high=high[binds],
            owners=(binds.cumsum() - 1)[owners[kept]],
            variables=variables[kept],
            starts=offsets(counts[kept]),
            gains=(gains - least.repeat(counts))[kept.repeat(counts)],
        )

    def _narrowed_forest(self, forest: SwitchedEdges, left: Bools) -> SwitchedEdges:
        """The witness's label 1 becomes an edge with no ends, which is how the beam learns of it."""
        edges = forest.edges
        if forest.witness is not None:
            edges = np.vstack([edges, [forest.witness, 1, -1, -1]])
        firsts = self._label_starts[edges[:, 0]]
        before = offsets(left)
        renumbered = edges.copy()
        renumbered[:, 1] = before[firsts + edges[:, 1]] - before[firsts]
        return forest._replace(edges=renumbered[left[firsts + edges[:, 1]]])
