"""Cycles on which relaxed pairs contradict an order or a partition, and a quick partition to fall back on."""

import numpy as np

from ...base.arrays import Floats, Ints
from ..heap import drop_least, lift
from ..jit import kernel

_SLACK = 1e-4


@kernel
def short_cycles(
    starts: Ints, arcs: Ints, heads: Ints, truth: Floats, symmetric: bool, limit: float
) -> tuple[Ints, Ints]:
    """The cycles whose length is under `limit`, as their sizes and their steps, by Dijkstra's search from each node.

    Arc 2p runs along pair p, and arc 2p + 1 against it. Step 2p claims that the pair is true and is as long as it is
    false; step 2p + 1 is the opposite. An order's steps are its arcs. A partition's all claim that their pairs are
    true, but for the last.
    """
    nodes, cycles, used = len(starts) - 1, 0, 0
    distance, via, heap, where = (
        np.empty(nodes),
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int32),
        np.full(nodes, -1),
    )
    sizes, steps = np.empty(len(heads), np.int64), np.empty(8 * len(heads) + nodes, np.int64)
    hop = 0.1 * _SLACK  # of equally short paths, one with few steps makes a stronger cut
    for source in range(nodes):
        reach = 0.0
        for at in range(starts[source], starts[source + 1]):
            arc = arcs[at]
            closing = truth[arc >> 1] if symmetric or not arc & 1 else 1 - truth[arc >> 1]
            reach = max(reach, limit - _SLACK - closing if heads[arc] > source else 0.0)
        distance[:] = reach
        distance[source], size = 0.0, 0
        size = lift(heap, where, distance, size, source) if reach > 0 else 0
        while size:
            node = heap[0]
            size = drop_least(heap, where, distance, size)
            for at in range(starts[node], starts[node + 1]):
                arc = arcs[at]
                head, length = heads[arc], truth[arc >> 1] if arc & 1 and not symmetric else 1 - truth[arc >> 1]
                # The scatter keeps the cuts from all running through the same few pairs.
                length = distance[node] + max(length, 0) + hop / nodes * (8 + (arc * 40503 + source * 9973) % 251 / 251)
                if length < distance[head] and (symmetric or head > source):
                    distance[head], via[head] = length, arc
                    size = lift(heap, where, distance, size, head)
        for at in range(starts[source], starts[source + 1]):
            arc = arcs[at]
            node, closing = heads[arc], truth[arc >> 1] if symmetric or not arc & 1 else 1 - truth[arc >> 1]
            if node > source and distance[node] < min(reach, limit - _SLACK - closing) and used + nodes < len(steps):
                first, steps[used] = used, arc | 1 if symmetric else arc ^ 1
                used += 1
                while node != source:
                    steps[used], node = via[node] & ~1 if symmetric else via[node], heads[via[node] ^ 1]
                    used += 1
                sizes[cycles], cycles = used - first, cycles + 1
    return sizes[:cycles], steps[:used]


@kernel
def greedy_groups(starts: Ints, arcs: Ints, heads: Ints, gains: Floats) -> Ints:
    """Each node moves to the group that it gains most by, until none does better."""
    nodes = len(starts) - 1
    group, pull, fresh = np.arange(nodes), np.zeros(21 * nodes), nodes
    for _ in range(20):
        moved = False
        for node in range(nodes):
            node_arcs = arcs[starts[node] : starts[node + 1]]
            for arc in node_arcs:
                pull[group[heads[arc]]] += gains[arc >> 1]
            best = group[node] if pull[group[node]] >= 0 else fresh
            for arc in node_arcs:
                best = group[heads[arc]] if pull[group[heads[arc]]] > pull[best] else best
            for arc in node_arcs:
                pull[group[heads[arc]]] = 0
            moved |= best != group[node]
            group[node], fresh = best, fresh + (best == fresh)
        if not moved:
            break
    return group
