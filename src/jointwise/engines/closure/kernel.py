"""Minimum cuts by push and relabel, and a short search where the cut over literals leaves variables open."""

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN
from ..jit import kernel, part

# For one example, after which a general engine takes what the first cut left open: cuts, and arcs over all of them.
_MOST_CUTS, _MOST_ARCS = 200, 2_000_000
_FIRST_WORK = 12  # arcs for each node that has a gain
_OPEN = -1


@kernel
def implications(variables: int, pairs: Ints, costs: Floats) -> tuple[Array, Array, Array, Floats, Array]:
    """Each node's arcs, as starts, heads, opposite arcs and capacities; and the arc whose cut pays for each pair."""
    plain = True
    for pair in range(len(pairs)):
        plain &= (pairs[pair, 0] ^ pairs[pair, 1]) & 1 == 1
    copies, nodes = (1, variables) if plain else (2, 2 * variables)
    arcs = 2 * copies * len(pairs)
    # Unsigned numbers need no test for a negative index.
    starts, heads = np.zeros(nodes + 2, np.uint32), np.empty(arcs, np.uint32)
    opposite, capacities = np.empty(arcs, np.uint32), np.zeros(arcs)
    own_arcs = np.empty(len(pairs), np.uint32)
    for filling in range(2):
        for pair in range(len(pairs)):
            for copy in range(copies):
                side = 1 - pairs[pair, 0] % 2 if plain else copy
                tail, head = pairs[pair, side] >> plain, (pairs[pair, 1 - side] ^ 1) >> plain
                out = starts[tail + 2 - filling]
                starts[tail + 2 - filling] += 1
                back = starts[head + 2 - filling]
                starts[head + 2 - filling] += 1
                if filling:
                    heads[out], heads[back], opposite[out], opposite[back] = head, tail, back, out
                    capacities[out], own_arcs[pair] = costs[pair], out
        for node in range(0 if filling else nodes):
            starts[node + 2] += starts[node + 1]
    return starts[:-1], heads, opposite, capacities, own_arcs


@kernel
def add_attractions(
    vector: Floats, places: Ints, ends: Ints, arcs: Ints, back: Ints, gains: Floats, capacities: Floats
) -> bool:
    """Read each table of two yes/no variables as gains, and as what it costs for either to be on without the other.

    False if some table repels, so that those costs would be negative.
    """
    for table in range(len(places)):
        at = places[table]
        neither, second, first, both = vector[at], vector[at + 1], vector[at + 2], vector[at + 3]
        first_alone, second_alone = both - first, neither - second
        # A negative cost on one side is a gain, which the other side has to make up for.
        shift = max(-first_alone, 0.0) - max(-second_alone, 0.0)
        if not (first_alone + second_alone >= 0 and neither + both > -np.inf):
            return False
        gains[ends[table, 0]] += both - neither + shift
        gains[ends[table, 1]] -= shift
        capacities[arcs[table]] = first_alone + shift
        capacities[back[arcs[table]]] = second_alone - shift
    return True


@part
def _force(starts: Ints, heads: Ints, room: Floats, excess: Floats, height: Ints, queue: Array) -> bool:
    """Take the nodes that must be chosen out of the graph. False if one of them cannot be."""
    nodes, size = len(excess), 0
    for node in range(nodes):
        height[node] = 0 if excess[node] < 0 else 1
        queue[size] = node
        size += excess[node] == np.inf
    while size:
        size -= 1
        node = queue[size]
        height[node] = nodes + 1
        for arc in range(starts[node], starts[node + 1]):
            head = heads[arc]
            if room[arc] == np.inf and excess[head] == -np.inf:
                return False
            if room[arc] > 0 and excess[head] < np.inf:
                excess[head] += room[arc]
                room[arc], queue[size] = 0, head
                size += excess[head] == np.inf
    return True


@part
def _measure(starts: Ints, heads: Ints, back: Ints, room: Floats, excess: Floats, height: Ints, queue: Array) -> None:
    """Each node's distance to one that can still absorb flow."""
    nodes, size, done = len(excess), 0, 0
    for node in range(nodes):
        height[node] = 0 if excess[node] < 0 else nodes + 1
        queue[size] = node
        size += excess[node] < 0
    while done < size:
        node = queue[done]
        done += 1
        for arc in range(starts[node], starts[node + 1]):
            tail = heads[arc]
            if height[tail] > nodes and room[back[arc]] > 0 and excess[tail] < np.inf:
                height[tail], queue[size] = height[node] + 1, tail
                size += 1


@part
def _drain(
    starts: Ints, heads: Ints, back: Ints, room: Floats, excess: Floats, height: Ints, queue: Array, stop: Bools
) -> None:
    """Push each node's gain towards the losses that it implies, until none can move."""
    nodes = len(excess)
    allowance = 0
    while not stop[0]:
        first, last, work = 0, 0, 0
        for node in range(nodes):
            queue[last] = node
            last += (excess[node] > 0) & (height[node] <= nodes)
        # Most gains drain to a neighbour or two, before exact heights would repay their cost.
        allowance = len(heads) + nodes if allowance else len(heads) // 8 + _FIRST_WORK * (last + 1)
        while first != last and work < allowance:
            node = queue[first]
            first = first + 1 if first < nodes else 0
            lowest = nodes
            for arc in range(starts[node], starts[node + 1]):
                work += 1
                if room[arc] > 0:
                    head = heads[arc]
                    if height[head] >= height[node]:
                        lowest = min(lowest, height[head])
                        continue
                    amount, idle = min(excess[node], room[arc]), excess[head] <= 0
                    room[arc] -= amount
                    room[back[arc]] += amount
                    excess[node] -= amount
                    excess[head] += amount
                    if idle and excess[head] > 0:
                        queue[last] = head
                        last = last + 1 if last < nodes else 0
                    if excess[node] == 0:
                        break
            if excess[node] > 0:
                height[node] = lowest + 1
                if lowest < nodes:
                    queue[last] = node
                    last = last + 1 if last < nodes else 0
        if first == last:
            return
        _measure(starts, heads, back, room, excess, height, queue)


@part
def _choose(starts: Ints, heads: Ints, room: Floats, excess: Floats, chosen: Bools, queue: Array) -> None:
    """The nodes that the remaining gains reach: the smallest of the best sets."""
    size = 0
    for node in range(len(excess)):
        chosen[node], queue[size] = excess[node] > 0, node
        size += excess[node] > 0
    while size:
        size -= 1
        node = queue[size]
        for arc in range(starts[node], starts[node + 1]):
            if room[arc] > 0 and not chosen[heads[arc]]:
                chosen[heads[arc]], queue[size] = True, heads[arc]
                size += 1


@part
def _loss(pairs: Ints, costs: Floats, gains: Floats, chosen: Bools) -> float:
    """Twice what a set of literals gives up. If it has one literal of each variable, that is an answer's own."""
    total = 0.0
    for variable in range(len(gains)):
        lacking = 1 + chosen[2 * variable] - chosen[2 * variable + 1]
        times = lacking if gains[variable] > 0 else 2 - lacking
        total += times * abs(gains[variable]) if times else 0.0
    for pair in range(len(pairs)):
        for side in range(2):
            if chosen[pairs[pair, side]] and not chosen[pairs[pair, 1 - side] ^ 1]:
                total += costs[pair]
    return total


@kernel
def best_closures(
    starts: Ints,
    heads: Ints,
    back: Ints,
    capacities: Floats,
    pairs: Ints,
    costs: Floats,
    gains: Floats,
    on_labels: Ints,
    codes: Ints,
    status: Ints,
    stop: Bools,
) -> None:
    """`codes` comes with each variable's label for off."""
    nodes, variables = len(starts) - 1, gains.shape[1]
    plain, most_cuts = nodes == variables, min(_MOST_CUTS, _MOST_ARCS // (len(heads) + 1) + 1)
    room, excess, chosen = np.empty(len(heads)), np.empty(nodes), np.empty(nodes, np.bool_)
    height, queue = np.empty(nodes, np.int32), np.empty(nodes + 1, np.uint32)
    # The branches to come, each with a value for its settled variables; then the best answer, and the first cut's.
    branches = np.empty((_MOST_CUTS + 3, 0 if plain else variables), np.int8)
    best, certain = branches[-1], branches[-2]
    for example in range(len(gains)):
        gain, least, waiting, cuts = gains[example], np.inf, int(status[example] == OPTIMAL), 0
        branches[0], certain[:] = _OPEN, _OPEN
        while waiting and cuts < most_cuts and not stop[0]:
            waiting, cuts = waiting - 1, cuts + 1
            settled = branches[waiting]
            for arc in range(len(room)):
                room[arc] = capacities[arc]
            for variable in range(variables):
                if plain:
                    excess[variable] = gain[variable]
                else:
                    net = gain[variable] if settled[variable] == _OPEN else np.inf if settled[variable] else -np.inf
                    excess[2 * variable], excess[2 * variable + 1] = -net, net
            if not _force(starts, heads, room, excess, height, queue):
                continue
            _drain(starts, heads, back, room, excess, height, queue, stop)
            _choose(starts, heads, room, excess, chosen, queue)
            if plain:
                least = 0.0
                break
            loss, split = _loss(pairs, costs, gain, chosen), -1
            if loss >= least:
                continue
            for variable in range(variables):
                if chosen[2 * variable] != chosen[2 * variable + 1]:
                    settled[variable] = chosen[2 * variable + 1]
                elif split < 0 or abs(gain[variable]) > abs(gain[split]):
                    split = variable
                certain[variable] = settled[variable] if cuts == 1 else certain[variable]
            for variable in range(variables):  # the open ones are off, which settles ties at no cost
                chosen[2 * variable], chosen[2 * variable + 1] = settled[variable] != 1, settled[variable] == 1
            rounded = loss if split < 0 else _loss(pairs, costs, gain, chosen)
            if rounded < least:
                least = rounded
                for variable in range(variables):
                    best[variable] = settled[variable]
            if rounded > loss:
                for variable in range(variables):
                    branches[waiting + 1, variable] = settled[variable]
                settled[split], branches[waiting + 1, split] = gain[split] <= 0, gain[split] > 0
                waiting += 2
        if waiting or stop[0]:
            status[example] = UNKNOWN
        elif least == np.inf:
            status[example] = INFEASIBLE
        for variable in range(variables):
            if status[example] == UNKNOWN:
                value = _OPEN if stop[0] else certain[variable]
            else:
                value = chosen[variable] if plain else best[variable] == 1
            if value:
                codes[example, variable] = on_labels[example, variable] if value > 0 else -1
