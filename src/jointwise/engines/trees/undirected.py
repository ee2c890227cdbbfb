"""Spanning trees: the best by Kruskal's algorithm, and sums over all. An edge whose gain is +inf must be taken."""

import math

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part
from .matrix_tree import arc_marginals


@part
def _find(leader: Ints, node: int) -> int:
    while leader[node] != node:
        leader[node] = leader[leader[node]]
        node = leader[node]
    return node


@kernel
def best_spanning(nodes: int, ends: Ints, gains: Floats, orders: Ints, chosen: Bools, hopeless: Bools) -> None:
    """`orders` has each example's edges from the highest gain down."""
    for example in range(len(gains)):
        leader, apart = np.arange(nodes), nodes
        for edge in orders[example]:
            gain = gains[example, edge]
            if gain == -np.inf or (apart == 1 and gain < np.inf):
                break
            one, other = _find(leader, ends[edge, 0]), _find(leader, ends[edge, 1])
            hopeless[example] |= one == other and gain == np.inf
            if one != other:
                leader[one], chosen[example, edge], apart = other, True, apart - 1
        hopeless[example] |= apart > 1


@kernel
def spanning_marginals(nodes: int, ends: Ints, gains: Floats, totals: Floats, marginals: Floats) -> None:
    """Add to `totals`. Once the forced edges are contracted, a tree is one whose edges lead away from any one node."""
    for example in range(len(gains)):
        gain, leader, number, groups = gains[example], np.arange(nodes), np.empty(nodes, np.int64), 0
        for edge in range(len(ends)):
            if gain[edge] == np.inf:
                one, other = _find(leader, ends[edge, 0]), _find(leader, ends[edge, 1])
                leader[one], marginals[example, edge] = other, 1
                totals[example] -= np.inf if one == other else 0.0
        for node in range(nodes):
            number[node] = groups
            groups += leader[node] == node
        weights, chances = np.empty((groups, groups)), np.zeros((groups, groups))
        weights[:] = -np.inf
        for summed in range(2):
            for edge in range(len(ends)):
                one, other = number[_find(leader, ends[edge, 0])], number[_find(leader, ends[edge, 1])]
                if one != other and gain[edge] > -np.inf and summed:
                    both = chances[one, other] + chances[other, one]
                    marginals[example, edge] = min(both * math.exp(gain[edge] - weights[one, other]), 1.0)
                elif one != other and gain[edge] > -np.inf:
                    weights[one, other] = weights[other, one] = np.logaddexp(weights[one, other], gain[edge])
            if not summed:
                totals[example] += arc_marginals(weights, False, chances)
