"""Sum over all orders of some items, through the set of those that come first (Held and Karp, 1962)."""

import math

import numpy as np

from ...base.arrays import Floats, Ints
from ..jit import kernel, part


@part
def _leading(before: Floats, item: int, rest: int) -> float:
    """The log weight of putting an item before each of the set `rest`."""
    weight = 0.0
    for other in range(len(before)):
        weight += before[item, other] if rest >> other & 1 else 0.0
    return weight


@part
def _weigh_leaders(before: Floats, totals: Floats, members: int, odds: Floats) -> tuple[float, float]:
    """Give each member its odds of being first, against the likeliest. Return that one's weight, and their sum."""
    top, total = -np.inf, 0.0
    for item in range(len(before)):
        rest = members & ~(1 << item)
        odds[item] = _leading(before, item, rest) + totals[rest] if rest != members else -np.inf
        top = max(top, odds[item])
    for item in range(len(before)):
        odds[item] = math.exp(odds[item] - top) if odds[item] > -np.inf else 0.0
        total += odds[item]
    return top, total


@kernel
def sum_orders(before: Floats) -> Floats:
    """For each set of items, the log of the sum over its orders. `before` has the log weight of one before another."""
    totals, odds = np.zeros(1 << len(before)), np.empty(len(before))
    for members in range(1, len(totals)):
        top, total = _weigh_leaders(before, totals, members, odds)
        totals[members] = top + math.log(total) if total else -np.inf
    return totals


@kernel
def share_orders(before: Floats, totals: Floats, chances: Floats) -> None:
    """Add the probability of each item coming before each other."""
    items, odds = len(before), np.empty(len(before))
    is_last = np.zeros(1 << items)  # the probability that a set is just the last so many
    is_last[-1] = 1.0
    for members in range((1 << items) - 1, 0, -1):
        if not is_last[members]:
            continue
        _, total = _weigh_leaders(before, totals, members, odds)
        for item in range(items):
            if odds[item]:
                rest, chance = members & ~(1 << item), is_last[members] * odds[item] / total
                is_last[rest] += chance
                for other in range(items):
                    chances[item, other] += chance if rest >> other & 1 else 0.0


@kernel
def draw_orders(before: Floats, totals: Floats, uniforms: Floats, ranks: Ints) -> None:
    """Fill `ranks` [draw, item], from the first place to the last."""
    items, odds = len(before), np.empty(len(before))
    for draw in range(len(ranks)):
        members = (1 << items) - 1
        for rank in range(items):
            left = uniforms[draw, rank] * _weigh_leaders(before, totals, members, odds)[1]
            leader = 0
            for item in range(items):
                leader = item if odds[item] and left >= 0 else leader
                left -= odds[item]
            ranks[draw, leader] = rank
            members &= ~(1 << leader)
