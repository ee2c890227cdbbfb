"""Successive shortest paths over bins. Each item starts at its best option, and moves until all the limits hold.

The last bin is outside: it has no limits and no price, and a path ends as soon as it gets there. `counted` is the load
for which a bin's price is right. A path takes an item out of a bin that has more, or brings one to a bin with less.
"""

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.problem import INFEASIBLE, UNKNOWN
from ..heap import drop_least, lift
from ..jit import kernel, part
from .limits import HIGH, LOW, OVER, SOFT_HIGH, SOFT_LOW, UNDER

# For each two bins, a pairing heap holds the options that would move an item between them.
CHILD, NEXT, BEFORE = range(3)  # the columns of `links`; BEFORE is the parent of a first child


@part
def meld(links: Ints, costs: Floats, root: int, other: int) -> int:
    if root < 0 or other < 0:
        return max(root, other)
    if costs[other] < costs[root]:
        root, other = other, root
    child = links[root, CHILD]
    links[other, NEXT], links[other, BEFORE], links[root, CHILD] = child, root, other
    if child >= 0:
        links[child, BEFORE] = other
    return root


@part
def without(links: Ints, costs: Floats, root: int, option: int) -> int:
    """The root of the heap once the option has left it."""
    child, pairs = links[option, CHILD], -1
    while child >= 0:
        second = links[child, NEXT]
        following = links[second, NEXT] if second >= 0 else -1
        pair = meld(links, costs, child, second)
        links[pair, NEXT], pairs, child = pairs, pair, following
    orphans = -1
    while pairs >= 0:
        following = links[pairs, NEXT]
        orphans, pairs = meld(links, costs, orphans, pairs), following
    if option == root:
        return orphans
    before, after = links[option, BEFORE], links[option, NEXT]
    links[before, CHILD if links[before, CHILD] == option else NEXT] = after
    if after >= 0:
        links[after, BEFORE] = before
    return meld(links, costs, root, orphans)


@part
def _one_more(limits: Floats, at: int, load: int) -> float:
    """What it costs to raise a bin's load from this."""
    if load >= limits[at, HIGH] or load < limits[at, LOW]:
        return np.inf if load >= limits[at, HIGH] else -np.inf
    cost: float = limits[at, OVER] * (load >= limits[at, SOFT_HIGH]) - limits[at, UNDER] * (load < limits[at, SOFT_LOW])
    return cost


@part
def _offer(
    starts: Ints, bins: Ints, score: Floats, item: int, chosen: int, roots: Ints, links: Ints, costs: Floats
) -> None:
    home = bins[chosen]
    for option in range(starts[item], starts[item + 1]):
        if bins[option] != home and score[option] > -np.inf:
            costs[option], links[option, CHILD] = score[chosen] - score[option], -1
            roots[home, bins[option]] = meld(links, costs, roots[home, bins[option]], option)


@part
def _withdraw(
    starts: Ints, bins: Ints, score: Floats, item: int, chosen: int, roots: Ints, links: Ints, costs: Floats
) -> None:
    home = bins[chosen]
    for option in range(starts[item], starts[item + 1]):
        if bins[option] != home and score[option] > -np.inf:
            roots[home, bins[option]] = without(links, costs, roots[home, bins[option]], option)


@part
def _join(first: Ints, after: Ints, before: Ints, item: int, at: int) -> None:
    after[item], before[item], before[first[at]], first[at] = first[at], -1, item, item


@part
def _leave(first: Ints, after: Ints, before: Ints, item: int, at: int) -> None:
    before[after[item]] = before[item]
    if before[item] < 0:
        first[at] = after[item]
    else:
        after[before[item]] = after[item]


@kernel
def best_placements(
    starts: Ints,
    items: Ints,
    bins: Ints,
    entering_starts: Ints,
    entering: Ints,
    limits: Floats,
    crowded: bool,
    scores: Floats,
    choices: Ints,
    status: Ints,
    prices: Floats,
    stop: Bools,
) -> None:
    outside, count = len(limits), len(starts) - 1
    nodes, heaped = outside + 1, len(bins) * crowded
    surplus, counted = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    first, after, before = np.empty(nodes, np.int32), np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    distance, via, previous = np.empty(nodes), np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    heap, where, seen = np.empty(nodes, np.int32), np.empty(nodes, np.int32), np.empty(nodes + 1, np.int32)
    roots, links, costs = (
        np.empty((nodes * crowded, nodes), np.int32),
        np.empty((heaped, 3), np.int32),
        np.empty(heaped),
    )
    near, near_option = np.empty(len(bins) + 1, np.int32), np.empty(len(bins) + 1, np.int32)
    near_cost = np.empty(len(bins) + 1)
    distance[:], where[:] = np.inf, -1

    for example in range(len(scores)):
        score, chosen, price, offered = scores[example], choices[example], prices[example], False
        surplus[:], first[:] = 0, -1
        for item in range(count):
            options, best, most = score[starts[item] : starts[item + 1]], 0, -np.inf
            for at in range(len(options)):
                best = at if options[at] > most else best
                most = options[at] if options[at] > most else most
            if most == -np.inf:
                status[example] = INFEASIBLE
            chosen[item] = starts[item] + best
            surplus[bins[chosen[item]]] += 1
            _join(first, after, before, item, bins[chosen[item]])
        for at in range(outside):
            load = min(max(surplus[at], limits[at, SOFT_LOW]), limits[at, SOFT_HIGH])
            counted[at] = min(max(load, limits[at, LOW]), limits[at, HIGH])
            surplus[at] -= counted[at]
            if limits[at, LOW] > limits[at, HIGH]:
                status[example] = INFEASIBLE

        for turn in range(2 * outside):
            way, source = (1, turn) if turn < outside else (-1, turn - outside)
            while way * surplus[source] > 0 and not status[example]:
                if crowded and not offered:
                    roots[:], offered = -1, True
                    for item in range(count):
                        _offer(starts, bins, score, item, chosen[item], roots, links, costs)
                shortest, end, size, reached = np.inf, -1, 0, 1
                distance[source], seen[0] = 0.0, source
                near[0], near_cost[0], near_option[0], found = source, 0.0, -1, 1
                node = source
                while True:
                    # Take in the bins that the last one reaches, each of which may end the path.
                    for at in range(found):
                        other, cost = near[at], max(near_cost[at], distance[node])
                        if cost < shortest and (cost < distance[other] or near_option[at] < 0):
                            seen[reached] = other
                            reached += distance[other] == np.inf
                            distance[other], via[other], previous[other] = cost, near_option[at], node
                            if other != outside and way * surplus[other] >= 0:
                                size = lift(heap, where, distance, size, other)
                                cost += max(
                                    way * (_one_more(limits, other, counted[other] - (way < 0)) - price[other]), 0
                                )
                            if cost < shortest:
                                shortest, end = cost, other
                    if not size or distance[heap[0]] >= shortest:
                        break
                    node, found = heap[0], 0
                    size = drop_least(heap, where, distance, size)
                    base = distance[node] - way * price[node]
                    if crowded:
                        for other in range(nodes):
                            option = roots[node, other] if way > 0 else roots[other, node]
                            if option >= 0:
                                cost = base + costs[option] + way * price[other]
                                near[found], near_cost[found], near_option[found] = other, cost, option
                                found += (cost < shortest) & (cost < distance[other])
                    elif way > 0:
                        item = first[node]
                        while item >= 0:
                            leaving_cost = base + score[chosen[item]]
                            for place in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                                to = np.uint32(bins[place])
                                cost = leaving_cost - score[place] + price[to]
                                slot = np.uint64(found)
                                near[slot], near_cost[slot], near_option[slot] = to, cost, place
                                found += (cost < shortest) & (cost < distance[to])
                            item = after[item]
                    else:
                        for at in range(entering_starts[node], entering_starts[node + 1]):
                            option = entering[at]
                            taken = chosen[items[option]]
                            other = bins[taken]
                            cost = base + score[taken] - score[option] - price[other]
                            near[found], near_cost[found], near_option[found] = other, cost, option
                            found += (cost < shortest) & (cost < distance[other])

                for at in range(reached):
                    node = seen[at]
                    if end >= 0 and distance[node] < shortest:
                        price[node] += way * (shortest - distance[node])
                    distance[node], where[node] = np.inf, -1
                if end < 0 or stop[0]:
                    status[example] = UNKNOWN if stop[0] else INFEASIBLE
                    break
                if way * surplus[end] < 0:
                    surplus[end] += way
                else:
                    counted[end] += way
                surplus[source] -= way
                while end != source:
                    option = via[end]
                    item = items[option]
                    if crowded:
                        _withdraw(starts, bins, score, item, chosen[item], roots, links, costs)
                        _offer(starts, bins, score, item, option, roots, links, costs)
                    else:
                        _leave(first, after, before, item, bins[chosen[item]])
                        _join(first, after, before, item, bins[option])
                    chosen[item], end = option, previous[end]
        for item in range(count):
            chosen[item] = chosen[item] - starts[item] if not status[example] else -1
