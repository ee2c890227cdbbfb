"""Find sets of nodes that a relaxed tree leaves cut off from its root."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from .encoding import Connection

_SLACK = 1e-6


class Cut(NamedTuple):
    """The weighted columns sum to at least 0."""

    columns: Ints
    values: Floats


def violated_cuts(connection: Connection, x: Floats) -> list[Cut]:
    """Demand an entering arc for each strongly connected group of the arcs in use that lacks one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    nodes, tails, heads, arcs, switch = connection
    cuts: list[Cut] = []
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
                cuts.append(Cut(np.append(columns, switch), np.append(times, -1.0)))
        if cuts or not ((x[arcs] > _SLACK) & (x[arcs] < 1 - _SLACK)).any():
            break
    return cuts
