"""The best trees: by Chu-Liu-Edmonds for dependencies, and by Kruskal's algorithm for spanning trees."""

import math

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.problem import INFEASIBLE
from ..jit import kernel, part
from .matrix_tree import arc_marginals

# The columns of the table of groups. The first groups are the nodes, and each cycle that is contracted makes another.
_PARENT, _DISPLACED, _ENTRY = range(3)
_NEW, _ON_PATH, _DONE, _MERGED = range(4)


@part
def _contract(nodes: int, one_root: bool, weights: Floats, arcs: Ints, groups: Ints, work: Ints, taken: Floats) -> int:
    """Leave in `groups` the arc that enters each node, and in `taken` the weight that each group's first arc had.

    Return how many groups there are, or 0 if there is no tree. `weights` and `arcs` are [word, head]. With one root,
    an arc from the root is a last resort, which gives the best of the trees that have fewest.
    """
    state, group_at, path, made = work[0], work[1], work[2], nodes
    for node in range(nodes):
        state[node], group_at[node], groups[node, _PARENT] = _NEW if node else _DONE, node, -1
    for start in range(1, nodes):
        length, slot = 0, start
        while state[slot] == _NEW:
            state[slot], path[length], length = _ON_PATH, slot, length + 1
            row = weights[slot]
            head, most = 0, -np.inf if one_root else row[0]
            for other in range(1, nodes):
                head = other if row[other] > most else head
                most = row[other] if row[other] > most else most
            if row[head] == -np.inf:
                return 0
            taken[group_at[slot]], groups[group_at[slot], _ENTRY] = row[head], arcs[slot, head]
            if state[head] == _ON_PATH:
                # The cycle from `head` to `slot` becomes one group, in the slot of `head`.
                into, into_arcs, entry_weight = weights[head], arcs[head], taken[group_at[head]]
                for other in range(nodes):
                    into[other] -= entry_weight
                while True:
                    length -= 1
                    member = path[length]
                    groups[group_at[member], _PARENT] = made
                    if member == head:
                        break
                    state[member], entry_weight = _MERGED, taken[group_at[member]]
                    for other in range(nodes):
                        better = weights[member, other] - entry_weight > into[other]
                        into_arcs[other] = arcs[member, other] if better else into_arcs[other]
                        into[other] = weights[member, other] - entry_weight if better else into[other]
                    for other in range(1, nodes):
                        better = weights[other, member] > weights[other, head]
                        arcs[other, head] = arcs[other, member] if better else arcs[other, head]
                        weights[other, head] = weights[other, member] if better else weights[other, head]
                        weights[other, member] = -np.inf
                into[head], state[head], group_at[head], groups[made, _PARENT] = -np.inf, _NEW, made, -1
                made += 1
            slot = head
        for at in range(length):
            state[path[at]] = _DONE
    # An arc that enters a group displaces the arcs of all the groups inside it that hold its word.
    groups[:made, _DISPLACED] = 0
    roots = 0
    for group in range(made - 1, 0, -1):
        if not groups[group, _DISPLACED]:
            arc = groups[group, _ENTRY]
            inner = arc >> 16
            roots += arc & 0xFFFF == 0
            groups[inner, _ENTRY] = arc
            while inner != group:
                groups[inner, _DISPLACED], inner = 1, groups[inner, _PARENT]
    return made if roots == 1 or not one_root else 0


@part
def _dues(made: int, groups: Ints, taken: Floats, word: int, dues: Floats) -> None:
    """For each head, what the groups that its arc to the word would enter have taken (Edmonds' dual values).

    A tree that has the arc loses at least as much as the arc's weight falls short of that.
    """
    dues[:made] = np.nan
    total, group = 0.0, word
    while group >= 0:
        dues[group] = total
        total += taken[group]
        group = groups[group, _PARENT]
    for group in range(made - 1, -1, -1):
        if np.isnan(dues[group]):
            dues[group] = total if groups[group, _PARENT] < 0 else dues[groups[group, _PARENT]]


@kernel
def best_trees(
    starts: Ints,
    word: Ints,
    tail: Ints,
    order: Ints,
    firsts: Ints,
    sizes: Ints,
    one_root: Bools,
    vectors: Floats,
    codes: Ints,
    status: Ints,
    losses: Floats,
) -> None:
    """If `losses` has rows, it gets at least what the best tree loses by taking each place."""
    most = 0
    for nodes in sizes:
        most = max(most, nodes)
    weights, arcs, places = np.empty((most, most)), np.empty((most, most), np.int32), np.empty((most, most), np.int32)
    groups, work, taken = np.empty((2 * most, 3), np.int32), np.empty((3, most), np.int32), np.empty(2 * most)
    dues = np.empty(2 * most)
    off, forced, holder = np.empty(len(word)), np.empty(most, np.int64), np.empty(len(tail), np.int32)
    plain = np.zeros(len(word), np.bool_)  # whether any of its labels makes no arc
    for variable in range(len(word)):
        for place in range(starts[variable], starts[variable + 1]):
            holder[place] = variable
            plain[variable] |= tail[place] < 0
    for example in range(len(vectors)):
        score, valid = vectors[example], True
        for variable in range(len(word)):
            off[variable], codes[example, variable] = -np.inf, 0
            for place in range(starts[variable], starts[variable + 1] if plain[variable] else 0):
                if tail[place] < 0 and score[place] > off[variable]:
                    off[variable], codes[example, variable] = score[place], place - starts[variable]
            valid &= word[variable] > 0 or off[variable] > -np.inf
        for tree in range(len(sizes)):
            nodes, variables = sizes[tree], order[firsts[tree] : firsts[tree + 1]]
            for node in range(nodes):
                forced[node] = -1
                for other in range(nodes):
                    weights[node, other], arcs[node, other] = -np.inf, node << 16 | other
            for variable in variables:  # one that cannot be off must make its word's arc
                if off[variable] == -np.inf:
                    valid &= forced[word[variable]] < 0
                    forced[word[variable]] = variable
            for variable in variables:
                node = word[variable]
                if forced[node] < 0 or forced[node] == variable:
                    lost, row, theirs = off[variable] if forced[node] < 0 else 0.0, weights[node], places[node]
                    for at in range(np.uint64(starts[variable]), np.uint64(starts[variable + 1])):
                        head = np.uint32(tail[at])
                        if tail[at] >= 0 and score[at] - lost > row[head]:
                            row[head], theirs[head] = score[at] - lost, at
            made = _contract(nodes, one_root[tree], weights, arcs, groups, work, taken) if valid else 0
            valid = made > 0
            for node in range(1, nodes if valid else 0):
                place = places[node, groups[node, _ENTRY] & 0xFFFF]
                codes[example, holder[place]] = place - starts[holder[place]]
            node = 0
            for variable in variables[: len(variables) if valid and len(losses) else 0]:
                if word[variable] != node:
                    node = word[variable]
                    _dues(made, groups, taken, node, dues)
                lost = off[variable] if forced[node] < 0 else 0.0 if forced[node] == variable else np.inf
                for place in range(starts[variable], starts[variable + 1]):
                    if tail[place] >= 0:
                        losses[example, place] = dues[tail[place]] - (score[place] - lost)
        for place in range(len(tail) if len(losses) else 0):
            if tail[place] < 0:
                losses[example, place] = off[holder[place]] - score[place] if score[place] > -np.inf else np.inf
        status[example] = 0 if valid else INFEASIBLE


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
