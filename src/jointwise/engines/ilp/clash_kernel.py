"""Branch and bound over labels that clash, for the answers of least cost.

Each clash has a price, which its labels pay and which is refunded once. An answer has at most one of them, so the
priced costs of any labels that are left bound it from below. A label that is struck out costs infinity.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part

_PRICE_ROUNDS = 100
_DEEPENING = 1.15  # how much more than the last search's answers those of the next may lose
_ROUNDING = 1e-13  # as a share of the costs in play
_NONE = -1


class ClashGraph(NamedTuple):
    """A clash is a set of labels of which an answer has at most one. Labels are numbered as in the problem's vector."""

    label_starts: Ints  # [variable + 1]
    member_starts: Ints  # [clash + 1], into `members`
    members: Ints  # the labels of each clash in turn
    owners: Ints  # [label]: its variable
    link_starts: Ints  # [label + 1], into `links`
    links: Ints  # the clashes of each label in turn


class _Node(NamedTuple):
    """This is what a look at the labels that are left shows about each variable."""

    cheapest: Ints  # its label of least cost
    regrets: Floats  # what its second label costs more
    uncharged: Floats  # the part of its regret that no clash has been charged with
    does_clash: Bools  # whether its cheapest label clashes with another's
    holders: Ints  # [clash]: a variable whose cheapest label it has


@part
def _set_prices(clashes: ClashGraph, priced: Floats, prices: Floats, usual: float) -> None:
    """Give each clash in turn a price between what its keenest two labels would pay."""
    for clash in range(len(prices)):
        members = clashes.members[clashes.member_starts[clash] : clashes.member_starts[clash + 1]]
        keenest = second = 0.0
        for label in members:
            owner, rival = clashes.owners[label], np.inf
            for other in range(clashes.label_starts[owner], clashes.label_starts[owner + 1]):
                rival = priced[other] if other != label and priced[other] < rival else rival
            if priced[label] < np.inf:
                bid = rival - priced[label] + prices[clash]
                keenest, second = max(keenest, bid), max(second, min(keenest, bid))
        price = second + min((keenest - second) / 2, usual) if second < np.inf else prices[clash]
        for label in members:
            priced[label] += price - prices[clash]
        prices[clash] = price


@part
def _look(clashes: ClashGraph, left: Floats, node: _Node) -> float:
    """Fill in the cheapest labels and the regrets, and return what those labels cost."""
    total = 0.0
    for variable in range(len(node.cheapest)):
        least = second = np.inf
        cheapest = clashes.label_starts[variable]
        for label in range(clashes.label_starts[variable], clashes.label_starts[variable + 1]):
            cost = left[label]
            cheapest = label if cost < least else cheapest
            least, second = min(least, cost), min(second, max(least, cost))
        node.cheapest[variable], node.regrets[variable] = cheapest, second - least
        total += least
    return total


@part
def _take(clashes: ClashGraph, left: Floats, label: int) -> bool:
    """Strike out the variable's other labels, and all that clash with this one. Return whether any such was left."""
    cost, owner, struck = left[label], clashes.owners[label], False
    for other in range(clashes.label_starts[owner], clashes.label_starts[owner + 1]):
        left[other] = np.inf
    for clash in clashes.links[clashes.link_starts[label] : clashes.link_starts[label + 1]]:
        for other in clashes.members[clashes.member_starts[clash] : clashes.member_starts[clash + 1]]:
            struck |= left[other] < np.inf
            left[other] = np.inf
    left[label] = cost
    return struck


@part
def _owed(clashes: ClashGraph, node: _Node) -> float:
    """Where two of the cheapest labels clash, one has to go. Return the least that all such changes can cost."""
    owed, uncharged = 0.0, node.uncharged
    for variable, label in enumerate(node.cheapest):
        uncharged[variable], node.does_clash[variable] = node.regrets[variable], False
        for clash in clashes.links[clashes.link_starts[label] : clashes.link_starts[label + 1]]:
            holder = node.holders[clash]
            if holder in (_NONE, variable):
                node.holders[clash] = variable
                continue
            node.does_clash[variable] = node.does_clash[holder] = True
            charge = min(uncharged[variable], uncharged[holder])
            uncharged[variable] -= charge
            uncharged[holder] -= charge
            owed += charge
            if uncharged[variable] > uncharged[holder]:
                node.holders[clash] = variable
    for label in node.cheapest:
        for clash in clashes.links[clashes.link_starts[label] : clashes.link_starts[label + 1]]:
            node.holders[clash] = _NONE
    return owed


@part
def _label_to_split(node: _Node, is_taken: Floats) -> int:
    """The cheapest label that is dearest to give up, among those that clash if any do."""
    chosen, most = _NONE, (False, -1.0)
    for variable, label in enumerate(node.cheapest):
        urgency = node.does_clash[variable], node.regrets[variable]
        if not is_taken[variable] and urgency > most:
            chosen, most = label, urgency
    return chosen


@part
def _keep(clashes: ClashGraph, costs: Floats, labels: Ints, best: Ints, codes: Ints, totals: Floats) -> None:
    """Put an answer in its place among those so far, unless it is the best of all, which is out already."""
    total, is_best = 0.0, True
    for variable, label in enumerate(labels):
        total += costs[label]
        is_best &= label - clashes.label_starts[variable] == best[variable]
    if is_best or total >= totals[-1]:
        return
    rank = len(totals) - 1
    while rank and totals[rank - 1] > total:
        totals[rank] = totals[rank - 1]
        for variable in range(len(labels)):
            codes[rank, variable] = codes[rank - 1, variable]
        rank -= 1
    totals[rank] = total
    for variable, label in enumerate(labels):
        codes[rank, variable] = label - clashes.label_starts[variable]


@part
def _narrow(clashes: ClashGraph, state: Floats, node: _Node, ceiling: float) -> tuple[bool, float, int]:
    """Take each label whose rivals would bring the priced total to the ceiling, until no more follow.

    Return whether any answer may be left, the least total that the ceiling has ruled out, and the number of looks.
    """
    left, is_taken = state[: len(clashes.owners)], state[len(clashes.owners) :]
    ruled_out, looks, struck = np.inf, 0, True
    while struck:
        total = _look(clashes, left, node)
        looks += 1
        if total >= ceiling:
            return False, min(ruled_out, total), looks
        struck = False
        for variable, label in enumerate(node.cheapest):
            if not is_taken[variable] and total + node.regrets[variable] >= ceiling:
                ruled_out = min(ruled_out, total + node.regrets[variable])
                is_taken[variable] = True
                struck |= _take(clashes, left, label)
    total += _owed(clashes, node)
    if total >= ceiling:
        return False, min(ruled_out, total), looks
    return True, ruled_out, looks


@kernel
def list_answers(
    clashes: ClashGraph, costs: Floats, usual: float, best: Ints, steps: int, codes: Ints, found: Ints, stop: Bools
) -> None:
    """Fill `codes` with the answers of least cost but for `best`, and put how many there are in `found`.

    It searches depth first, under a limit that grows until there are enough. `found` stays as it is if it gives up.
    """
    if not len(found):
        return
    labels, variables = len(costs), len(best)
    priced, prices = costs.copy(), np.zeros(len(clashes.member_starts) - 1)
    for _ in range(_PRICE_ROUNDS):
        _set_prices(clashes, priced, prices, usual)
    refund, least = 0.0, 0.0
    for price in prices:
        refund += price
    for variable in range(variables):
        least += costs[clashes.label_starts[variable] + best[variable]]

    cheapest, holders = np.empty(variables, np.int64), np.empty(len(prices), np.int64)
    for clash in range(len(holders)):
        holders[clash] = _NONE
    node = _Node(cheapest, np.empty(variables), np.empty(variables), np.empty(variables, np.bool_), holders)
    totals = np.empty(len(codes))
    # A state has each label's cost, and then whether each variable is settled. Each split settles one more.
    stack = np.empty((variables + 1, labels + variables))
    limit = least + usual / 4
    while True:
        for rank in range(len(totals)):
            totals[rank] = np.inf
        for at in range(labels + variables):
            stack[0, at] = priced[at] if at < labels else 0
        tolerance = _ROUNDING * (limit + refund)
        depth, ruled_out = 0, np.inf
        while depth >= 0:
            if steps < 0 or stop[0]:
                return
            state = stack[depth]
            is_open, lowest, looks = _narrow(clashes, state, node, min(limit, totals[-1]) + refund - tolerance)
            ruled_out = min(ruled_out, lowest - refund)
            steps -= (looks + 1) * labels
            label = _label_to_split(node, state[labels:]) if is_open else _NONE
            if label == _NONE:
                if is_open:
                    _keep(clashes, costs, node.cheapest, best, codes, totals)
                depth -= 1
                continue
            depth += 1
            for at in range(len(state)):
                stack[depth, at] = state[at]
            state[label] = np.inf
            stack[depth, labels + clashes.owners[label]] = True
            _take(clashes, stack[depth], label)

        if totals[-1] <= limit or ruled_out == np.inf:
            found[0] = 0
            for total in totals:
                found[0] += total < np.inf
            return
        limit = min(max(least + _DEEPENING * (limit - least), ruled_out + usual / 4), totals[-1])
