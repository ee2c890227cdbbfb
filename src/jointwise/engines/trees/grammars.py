"""Charts for bracketings (CKY) and for projective trees (Eisner), written out as tables that one kernel runs.

A chart has numbered slots. Slot 0 holds 0, slot 1 holds -inf, and then come the leaves, whose values the caller gives.
Every other slot starts at 0, and at most one rule writes it: the best, or the log-sum-exp, over k below COUNT of

    slot[LEFT + k * LEFT_STEP] + slot[RIGHT + k * RIGHT_STEP] + slot[EXTRA]

The last rule gives the total. A chart for sums has one derivation for each answer.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...base.arrays import Ints

TARGET, LEFT, LEFT_STEP, RIGHT, RIGHT_STEP, COUNT, EXTRA = range(7)
NOTHING, NEVER, FIRST_LEAF = range(3)


class Chart(NamedTuple):
    """A chart is its rules, in an order in which they can run."""

    rules: Ints  # [rule, column]
    rule_of: Ints  # [slot]: the rule that writes it, or -1
    work: int  # how many sums it takes for one example


def _chart(rules: list[Ints], slots: int) -> Chart:
    table = np.ascontiguousarray(np.concatenate(rules), np.int64)
    rule_of = np.full(slots, -1, np.int64)
    rule_of[table[:, TARGET]] = np.arange(len(table))
    return Chart(table, rule_of, int(table[:, COUNT].sum()))


def _splits(*columns: Ints | int) -> Ints:
    """Rules from their columns, which broadcast."""
    return np.stack(np.broadcast_arrays(*map(np.atleast_1d, columns)), axis=1)


def _sums(target: Ints, left: Ints, extra: Ints) -> Ints:
    """Rules with no choice."""
    return _splits(target, left, 0, NOTHING, 0, 1, extra)


def _squares(first: int, points: int, count: int) -> Ints:
    """Slots for so many kinds of item, as [kind, start, end]."""
    return first + np.arange(count * points**2).reshape(count, points, points)


def best_brackets(points: int, starts: Ints, ends: Ints) -> Chart:
    """Its leaves are what each of these different spans gains, which is at least 0. Some binary tree holds the best."""
    gain = np.full((points, points), NOTHING)
    gain[starts, ends] = FIRST_LEAF + np.arange(len(starts))
    (within,) = _squares(FIRST_LEAF + len(starts), points, 1)
    i = np.arange(points - 1)
    rules = [_sums(within[i, i + 1], np.full(len(i), NOTHING), gain[i, i + 1])]
    for width in range(2, points):
        i = np.arange(points - width)
        j = i + width
        rules.append(_splits(within[i, j], within[i, i + 1], 1, within[i + 1, j], points, width - 1, gain[i, j]))
    return _chart(rules, int(within.max()) + 1)


def all_brackets(points: int, starts: Ints, ends: Ints) -> Chart:
    """Its leaves are the weight of each of these different spans being there, and then of its being there or not.

    The spans strictly inside (i, j) are split after the longest one that starts at i, or after one step if none does.
    """
    there, either = np.full((points, points), NEVER), np.full((points, points), NOTHING)
    there[starts, ends], either[starts, ends] = FIRST_LEAF + np.arange(2 * len(starts)).reshape(2, -1)
    inside, first, within = _squares(FIRST_LEAF + 2 * len(starts), points, 3)
    rules = []
    for width in range(1, points):
        i = np.arange(points - width)
        j = i + width
        if width > 1:
            rules.append(_splits(inside[i, j], first[i, i + 1], 1, within[i + 1, j], points, width - 1, NOTHING))
        rules.append(_sums(first[i, j], inside[i, j], (there if width > 1 else either)[i, j]))
        rules.append(_sums(within[i, j], inside[i, j], either[i, j]))
    return _chart(rules, int(within.max()) + 1)


@functools.lru_cache(maxsize=64)
def projective_trees(nodes: int, has_one_root: bool) -> Chart:
    """Its leaves are the arcs, as [head, word]. Node 0 is the root.

    A span is `closed` once its head has all its descendants there, and `linked` if an arc joins its two ends.
    """
    arcs, facing, linked_right, linked_left, closed_right, closed_left = _squares(FIRST_LEAF, nodes, 6)
    first, last, total = int(has_one_root), nodes - 1, int(closed_left.max()) + 1
    rules = []
    for width in range(1, nodes - first):
        i = np.arange(first, nodes - width)
        j = i + width
        rules += [
            _splits(facing[i, j], closed_right[i, i], 1, closed_left[i + 1, j], nodes, width, NOTHING),
            _sums(linked_right[i, j], facing[i, j], arcs[i, j]),
            _sums(linked_left[i, j], facing[i, j], arcs[j, i]),
            _splits(closed_left[i, j], closed_left[i, i], 1, linked_left[i, j], nodes, width, NOTHING),
            _splits(closed_right[i, j], linked_right[i, i + 1], 1, closed_right[i + 1, j], nodes, width, NOTHING),
        ]
    if has_one_root:
        rules.append(_sums(linked_right[0, 1:], closed_left[1, 1:], arcs[0, 1:]))
        rules.append(_splits(total, linked_right[0, 1], 1, closed_right[1, last], nodes, last, NOTHING))
    else:
        rules.append(_splits(total, closed_right[0, last], 0, NOTHING, 0, 1, NOTHING))
    return _chart(rules, total + 1)
