"""The rows that are too many to write out: for sets cut off from a tree's root, and for contradictory cycles."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets

_SLACK = 1e-6


class Connection(NamedTuple):
    """Where column `switch` is 1, the arcs lead from node 0 to every node. The LP learns this by cuts."""

    nodes: int
    tails: Ints
    heads: Ints
    arcs: Ints  # the column of each arc
    switch: int


class Cycles(NamedTuple):
    """Where column `switch` is 1, the pairs agree with an order, or a partition. Only cuts say so, even to the MIP."""

    nodes: int
    ends: Ints  # [pair, 2]
    arcs: Ints  # the column of each pair, all different
    opposite: Bools  # whether that column is 1 where the pair is false
    switch: int
    symmetric: bool

    def graph(self) -> tuple[Ints, Ints, Ints]:
        tails = self.ends.ravel()
        return offsets(np.bincount(tails, minlength=self.nodes)), np.argsort(tails), self.ends[:, ::-1].ravel()

    def consistent(self, preference: Floats) -> Bools:
        """Values of the columns that keep the rule, found greedily from how much each would like to be 1."""
        from .cycle_kernel import greedy_groups

        gains, (first, second) = np.where(self.opposite, -preference, preference), self.ends.T
        if self.symmetric:
            group = greedy_groups(*self.graph(), gains)
            true = group[first] == group[second]
        else:
            wins = np.bincount(first, gains, self.nodes) - np.bincount(second, gains, self.nodes)
            place = np.argsort(np.argsort(-wins))
            true = place[first] < place[second]
        values: Bools = true != self.opposite
        return values


class Cuts(NamedTuple):
    """Rows of one structure, each of whose weighted columns sum to at least its `lower`."""

    lengths: Ints
    columns: Ints
    values: Floats
    lower: Floats


def violated_cuts(structures: list[Connection | Cycles], x: Floats) -> list[Cuts]:
    return [
        cuts for each in structures for cuts in (_cycles(each, x) if isinstance(each, Cycles) else _starved(each, x))
    ]


def _cycles(pairs: Cycles, x: Floats) -> list[Cuts]:
    """Demand that one of the claims round each short cycle fails."""
    from .cycle_kernel import short_cycles

    truth = np.where(pairs.opposite, 1 - x[pairs.arcs], x[pairs.arcs])
    sizes, steps = short_cycles(*pairs.graph(), truth, pairs.symmetric, float(x[pairs.switch]))
    if not len(sizes):
        return []
    negated, bounds = (steps & 1) == pairs.opposite[steps >> 1], offsets(sizes)
    columns = np.insert(pairs.arcs[steps >> 1], bounds[1:], pairs.switch)
    values = np.insert(1 - 2.0 * negated, bounds[1:], -1)
    return [Cuts(sizes + 1, columns, values, -np.add.reduceat(negated, bounds[:-1], dtype=float))]


def _starved(connection: Connection, x: Floats) -> list[Cuts]:
    """Demand an entering arc for each strongly connected group of the arcs in use that lacks one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    nodes, tails, heads, arcs, switch = connection
    cuts: list[Cuts] = []
    for threshold in (_SLACK, 0.3, 0.6):  # dropping weak arcs splits groups that only fractions hold together
        used = np.flatnonzero(x[arcs] > threshold)
        used = used[np.argsort(tails[used], kind="stable")]
        starts = np.searchsorted(tails[used], np.arange(nodes + 1))
        graph = csr_array((np.ones(len(used)), heads[used], starts), shape=(nodes, nodes))
        graph.sum_duplicates()
        groups, group = connected_components(graph, connection="strong")
        crossing = group[tails] != group[heads]
        inflow = np.bincount(group[heads[crossing]], x[arcs[crossing]], groups)
        for starved in np.flatnonzero(inflow < x[switch] - _SLACK):
            if starved != group[0]:
                columns, times = np.unique(arcs[crossing & (group[heads] == starved)], return_counts=True)
                row = np.append(columns, switch), np.append(times, -1.0)
                cuts.append(Cuts(np.array([len(columns) + 1]), *row, np.zeros(1)))
        if cuts or not ((x[arcs] > _SLACK) & (x[arcs] < 1 - _SLACK)).any():
            break
    return cuts
