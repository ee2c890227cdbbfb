"""Sequential message passing (TRW-S: Kolmogorov, 2006; for wider tables, 2015), and branch and bound on its bound.

A pass visits the variables in order. Each takes the least costs out of the tables behind it, gives its own least to
the bound, and shares what is left among the tables ahead. `first` and `stop` name the variables that are worked on,
which no table ties to others.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part
from .network import CostNetwork, Costs
from .table_kernel import labels_at, next_entry

_FREE = -1
_NODE_PASSES, _NODE_PROGRESS = 8, 0.15  # a node is worked on while a pass closes this share of its gap
_FADING = 0.9  # of a variable's blame at each node


class Work(NamedTuple):
    """What a search keeps about each variable, and its scratch space."""

    codes: Ints  # the last answer that was read off the costs
    best: Ints
    blame: Floats  # how much that answer pays above the bound, in the variable and its tables
    floors: Floats  # [label]: a bound on the total of any answer that has it, but for those that were ruled out
    least: Floats  # as long as the most labels
    sums: Floats
    digits: Ints  # as long as the most ends


@part
def _places(network: CostNetwork, end: int) -> slice:
    """Where the end's message lies."""
    return slice(network.message_starts[end], network.message_starts[end + 1])


@part
def _least_of_pair(network: CostNetwork, costs: Costs, end: int, code: int, least: Floats) -> None:
    """As `_least_by_label`, for a table of two variables. `code` is the other's label, if it is settled."""
    table = network.end_tables[end]
    is_first = end == network.end_starts[table]
    own = costs.messages[_places(network, end)]
    other = costs.messages[_places(network, end + 1 if is_first else end - 1)]
    start, labels, others = network.entry_starts[table], len(own), len(other)
    if code != _FREE:
        for label in range(labels):
            entry = label * others + code if is_first else code * labels + label
            least[label] = costs.entries[start + entry] - other[code]
    elif is_first:
        for label in range(labels):
            lowest = np.inf
            if own[label] > -np.inf:
                row = costs.entries[start + label * others : start + (label + 1) * others]
                for theirs in range(others):
                    cost = row[theirs] - other[theirs]
                    lowest = cost if cost < lowest else lowest
            least[label] = lowest
    else:
        for label in range(labels):
            least[label] = np.inf
        for theirs in range(others):
            message = other[theirs]
            if message > -np.inf:
                row = costs.entries[start + theirs * labels : start + (theirs + 1) * labels]
                for label in range(labels):
                    cost = row[label] - message
                    least[label] = cost if cost < least[label] else least[label]


@part
def _least_by_label(network: CostNetwork, costs: Costs, work: Work, end: int, settled: bool) -> None:
    """Leave in `work.least` the table's least cost for each label of one end, without that end's own message.

    If `settled`, the variables that have a code keep it.
    """
    table, least, digits = network.end_tables[end], work.least, work.digits
    first, stop = network.end_starts[table], network.end_starts[table + 1]
    if stop - first == 2:
        code = work.codes[network.end_variables[2 * first + 1 - end]] if settled else _FREE
        _least_of_pair(network, costs, end, code, least)
        return
    for label in range(labels_at(network, end)):
        least[label] = np.inf
    for at in range(stop - first):
        digits[at] = 0
    entry, more = network.entry_starts[table], True
    while more:
        cost = costs.entries[entry]
        for other in range(first, stop if cost < np.inf else first):
            if other != end:
                label = digits[other - first]
                code = work.codes[network.end_variables[other]] if settled else _FREE
                fits = (code == _FREE) | (code == label)
                cost = cost - costs.messages[network.message_starts[other] + label] if fits else np.inf
        own = digits[end - first]
        least[own] = cost if cost < least[own] else least[own]
        entry += 1
        more = next_entry(network, table, digits)


@part
def _pull(network: CostNetwork, costs: Costs, work: Work, end: int, own: Floats) -> None:
    """Move all the cost that the table can spare to the labels of one end, `own`."""
    _least_by_label(network, costs, work, end, False)
    message = costs.messages[_places(network, end)]
    for label in range(len(own)):
        is_open = (own[label] < np.inf) & (work.least[label] < np.inf)
        own[label] = own[label] + (work.least[label] - message[label]) if is_open else np.inf
        message[label] = work.least[label] if is_open else -np.inf


@part
def _pass(
    network: CostNetwork, costs: Costs, work: Work, first: int, stop: int, way: int, bound: float, ceiling: float
) -> float:
    """Visit each variable, forwards if `way` is 1, and rule out the labels that reach the ceiling. Return the bound."""
    behind, ahead = (network.lowest, network.highest) if way > 0 else (network.highest, network.lowest)
    for step in range(stop - first):
        variable = first + step if way > 0 else stop - 1 - step
        labels = slice(network.label_starts[variable], network.label_starts[variable + 1])
        own, floors = costs.labels[labels], work.floors[labels]
        ends = network.links[network.link_starts[variable] : network.link_starts[variable + 1]]
        tables_ahead = 0
        for end in ends:
            tables_ahead += ahead[network.end_tables[end]] != variable
            if behind[network.end_tables[end]] != variable:
                _pull(network, costs, work, end, own)

        least = np.inf
        for label in range(len(own)):
            least = own[label] if own[label] < least else least
        bound += least
        if bound >= ceiling:
            return np.inf
        for label in range(len(own)):
            own[label] -= least
            floors[label] = max(floors[label], bound + own[label])
            own[label] = own[label] if bound + own[label] < ceiling else np.inf

        share = 1 / max(tables_ahead, len(ends) - tables_ahead, 1)
        for end in ends:
            message = costs.messages[_places(network, end)]
            given = share if ahead[network.end_tables[end]] != variable else 0.0
            for label in range(len(own)):
                message[label] = message[label] - given * own[label] if own[label] < np.inf else -np.inf
        kept = max(1 - share * tables_ahead, 0.0)
        for label in range(len(own)):
            own[label] = kept * own[label] if own[label] < np.inf else np.inf
    return bound


@part
def _read_off(network: CostNetwork, costs: Costs, work: Work, first: int, stop: int) -> None:
    """After a backward pass, give each variable in turn its best label beside those that the earlier ones have."""
    for variable in range(first, stop):
        work.codes[variable] = _FREE
    for variable in range(first, stop):
        own = costs.labels[network.label_starts[variable] : network.label_starts[variable + 1]]
        for label in range(len(own)):
            work.sums[label] = own[label]
        for end in network.links[network.link_starts[variable] : network.link_starts[variable + 1]]:
            if network.lowest[network.end_tables[end]] != variable:
                _least_by_label(network, costs, work, end, True)
                message = costs.messages[_places(network, end)]
                for label in range(len(own)):
                    work.sums[label] += work.least[label] - message[label]
        best = 0
        for label in range(1, len(own)):
            if own[best] == np.inf or work.sums[label] < work.sums[best]:
                best = label
        work.codes[variable] = best


@part
def _table_cost(network: CostNetwork, costs: Costs, codes: Ints, table: int) -> float:
    entry, messages = 0, 0.0
    for end in range(network.end_starts[table], network.end_starts[table + 1]):
        code = codes[network.end_variables[end]]
        entry = entry * labels_at(network, end) + code
        messages += costs.messages[network.message_starts[end] + code]
    cost: float = costs.entries[network.entry_starts[table] + entry] - messages
    return cost


@part
def _excess(network: CostNetwork, costs: Costs, work: Work, first: int, stop: int) -> float:
    """What the last answer pays above the bound. Each variable gets the blame for its part."""
    total = 0.0
    for variable in range(first, stop):
        work.blame[variable] = costs.labels[network.label_starts[variable] + work.codes[variable]]
        total += work.blame[variable]
    for variable in range(first, stop):
        for end in network.links[network.link_starts[variable] : network.link_starts[variable + 1]]:
            table = network.end_tables[end]
            if network.lowest[table] == variable:
                cost = _table_cost(network, costs, work.codes, table)
                total += cost
                for other in range(network.end_starts[table], network.end_starts[table + 1]):
                    work.blame[network.end_variables[other]] += cost
    return total


@kernel
def improve(
    network: CostNetwork,
    costs: Costs,
    work: Work,
    first: int,
    stop: int,
    bound: float,
    upper: float,
    tolerance: float,
    most_rounds: int,
    progress: float,
) -> tuple[float, float, int]:
    """Raise the bound while a round of passes closes this share of the gap, and then read off an answer.

    Return the bound, which is infinite if nothing beats the best answer; that answer's total; and the rounds done.
    """
    rounds, gaining = 0, True
    while gaining and rounds < most_rounds:
        before = bound
        for way in range(1, -2, -2):
            if bound < np.inf:
                bound = _pass(network, costs, work, first, stop, way, bound, upper - tolerance)
        rounds += 1
        if bound == np.inf:
            return bound, upper, rounds
        gaining = bound - before > progress * (upper - before if upper < np.inf else bound)
    _read_off(network, costs, work, first, stop)
    total = bound + _excess(network, costs, work, first, stop)
    if total < upper:
        upper = total
        for variable in range(first, stop):
            work.best[variable] = work.codes[variable]
    return (np.inf if bound >= upper - tolerance else bound), upper, rounds


@part
def _narrow(network: CostNetwork, costs: Costs, variable: int, code: int, keep: bool) -> None:
    """Rule out one label of the variable or, to `keep` it, all the others."""
    start = network.label_starts[variable]
    for label in range(network.label_starts[variable + 1] - start):
        if (label == code) != keep:
            costs.labels[start + label] = np.inf
            for end in network.links[network.link_starts[variable] : network.link_starts[variable + 1]]:
                costs.messages[network.message_starts[end] + label] = -np.inf


@part
def _most_blamed(
    network: CostNetwork, costs: Costs, work: Work, history: Floats, first: int, stop: int, gap: float
) -> int:
    """The variable to branch on: one with a choice left, and much to do with the gap here and at recent nodes."""
    chosen, most = -1, -1.0
    for variable in range(first, stop):
        labels = 0
        for place in range(network.label_starts[variable], network.label_starts[variable + 1]):
            labels += costs.labels[place] < np.inf
        blame = min(max(work.blame[variable], 0.0) / gap, 1.0) if work.blame[variable] < np.inf else 1.0
        history[variable] = _FADING * history[variable] + blame
        degree = network.link_starts[variable + 1] - network.link_starts[variable]
        urgency = (history[variable] + 1e-9) * degree / max(labels, 1)
        if labels > 1 and urgency > most:
            chosen, most = variable, urgency
    return chosen


@part
def _copy(source: Floats, target: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@kernel
def search(
    network: CostNetwork,
    costs: Costs,
    work: Work,
    variable_starts: Ints,
    table_starts: Ints,
    most_rounds: Ints,
    tolerance: float,
    stack: Floats,
    uppers: Floats,
    bounds: Floats,
    stop: Bools,
) -> None:
    """Search each component depth first for a total below its entry of `uppers`, and lower that to the best found.

    Its entry of `bounds` becomes a bound on the answers that were not searched, and so infinite if none is left.
    """
    history = np.zeros(len(work.codes))
    for component in range(len(uppers)):
        first, last = variable_starts[component], variable_starts[component + 1]
        labels = costs.labels[network.label_starts[first] : network.label_starts[last]]
        ends = network.end_starts[table_starts[component]], network.end_starts[table_starts[component + 1]]
        messages = costs.messages[network.message_starts[ends[0]] : network.message_starts[ends[1]]]
        # A waiting branch holds its bound, its variable and the label that it rules out, and then the costs.
        width = 3 + len(labels) + len(messages)
        bound, upper, waiting, rounds = 0.0, uppers[component], 0, 0
        while rounds < most_rounds[component] and not stop[0]:
            passes, progress = (_NODE_PASSES, _NODE_PROGRESS) if rounds else (8 * _NODE_PASSES, _NODE_PROGRESS / 8)
            bound, upper, done = improve(network, costs, work, first, last, bound, upper, tolerance, passes, progress)
            rounds += done + 1
            gap = upper - bound if upper < np.inf else bound + 1.0
            variable = _most_blamed(network, costs, work, history, first, last, gap) if bound < np.inf else -1
            if variable >= 0:
                if (waiting + 1) * width > len(stack):
                    break
                branch = stack[waiting * width : (waiting + 1) * width]
                branch[0], branch[1], branch[2] = bound, variable, work.codes[variable]
                _copy(labels, branch[3:])
                _copy(messages, branch[3 + len(labels) :])
                waiting += 1
                _narrow(network, costs, variable, work.codes[variable], True)
                continue
            bound = np.inf
            if not waiting:
                break
            waiting -= 1
            branch = stack[waiting * width : (waiting + 1) * width]
            _copy(branch[3 : 3 + len(labels)], labels)
            _copy(branch[3 + len(labels) :], messages)
            bound = branch[0]
            _narrow(network, costs, int(branch[1]), int(branch[2]), False)
        for at in range(waiting):
            bound = min(bound, stack[at * width])
        uppers[component], bounds[component] = upper, bound


@kernel
def mark_paying(
    network: CostNetwork, costs: Costs, codes: Ints, inside: Bools, tolerance: float, marked: Bools
) -> float:
    """Mark the variables of what the answer pays for outside a region, and return all that it pays."""
    total = 0.0
    for variable in range(len(codes)):
        cost = costs.labels[network.label_starts[variable] + codes[variable]]
        total += cost
        marked[variable] |= (cost > tolerance) & (not inside[variable])
    for table in range(len(network.lowest)):
        cost = _table_cost(network, costs, codes, table)
        total += cost
        if cost > tolerance:
            variables = network.end_variables[network.end_starts[table] : network.end_starts[table + 1]]
            leaves_region = False
            for variable in variables:
                leaves_region |= not inside[variable]
            for variable in variables:
                marked[variable] |= leaves_region
    return total


@kernel
def pull_ends(network: CostNetwork, costs: Costs, work: Work, ends: Ints) -> None:
    for end in ends:
        variable = network.end_variables[end]
        own = costs.labels[network.label_starts[variable] : network.label_starts[variable + 1]]
        _pull(network, costs, work, end, own)
