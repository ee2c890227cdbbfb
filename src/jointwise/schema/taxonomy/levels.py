"""Lay a taxonomy out in levels, and say which labels any of them may have together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Ints, ranges, row_keys
from ...base.errors import TooLargeError
from .graph import TOP, Edge

NONE = -2  # as a node: the path has ended
# Any lower number stands in for a level that a path skips. Like NONE, it has the none label.
_MOST_ROWS = 5_000_000


class Layer(NamedTuple):
    nodes: list[int]  # in order of first appearance, and then NONE if some path needs it
    steps: Ints  # [edge, 2]: a place among the nodes of the layer above, and a place among these


def level_edges(edges: Iterable[Edge]) -> list[tuple[int, int]]:
    """Each edge once, as steps of one level. Those that skip a level go through a stand-in below their parent."""
    stand_ins: dict[int, int] = {}
    steps = []
    for parent, child, _, blank_levels in edges:
        for _ in range(blank_levels):
            stand_in = stand_ins.setdefault(parent, NONE - 1 - len(stand_ins))
            steps.append((parent, stand_in))
            parent = stand_in
        steps.append((parent, child))
    return list(dict.fromkeys(steps))


def layers_of(edges: Sequence[tuple[int, int]], anywhere: bool) -> list[Layer]:
    """A node with several parents is one level below each of them."""
    under = defaultdict(list)
    for row, (parent, _) in enumerate(edges):
        under[parent].append(row)
    layers: list[Layer] = []
    above = {TOP: 0}
    while rows := sorted(row for parent in above for row in under.get(parent, ())):
        pairs = [edges[row] for row in rows]
        pairs += [(node, NONE) for node in above if layers and (anywhere or node not in under)]
        places = {node: at for at, node in enumerate(dict.fromkeys(child for _, child in pairs))}
        layers.append(Layer(list(places), np.array([(above[up], places[down]) for up, down in pairs], np.int32)))
        above = places
    return layers


def allowed_rows(layers: Sequence[Layer], codes: Sequence[Ints], present: Sequence[int]) -> Iterator[Ints]:
    """For each of the `present` levels but the first, the label codes that it may have with the last ones before it.

    That is usually pairs. Namesakes share a label, so rows reach back as far as it takes to tell them apart. `codes`
    are by level, for each of its nodes.
    """
    places = np.arange(len(layers[present[0]].nodes))
    table = np.column_stack([codes[present[0]], places])  # recent labels, and the node that they lead to
    for level in range(present[0] + 1, present[-1] + 1):
        steps = layers[level].steps
        step, row = _matches(steps[:, 0], table[:, -1])
        recent, places = table[row, :-1], steps[step, 1]
        if level not in present:
            table = distinct(np.column_stack([recent, places]))
            continue
        table = distinct(np.column_stack([recent, codes[level][places], places]))
        rows, pairs = distinct(table[:, :-1]), distinct(table[:, -3:-1])
        yield pairs if np.bincount(pairs[:, 0])[distinct(recent)[:, -1]].sum() == len(rows) else rows
        while table.shape[1] > 2 and len(shorter := distinct(table[:, 1:])) == len(distinct(table[:, 1:-1])):
            table = shorter


def _matches(keys: Ints, others: Ints) -> tuple[Ints, Ints]:
    """Each pair of places at which the two are equal, in the order of `keys`."""
    order = np.argsort(others, kind="stable")
    first, last = (np.searchsorted(others[order], keys, side) for side in ("left", "right"))
    if (last - first).sum() > _MOST_ROWS:
        raise TooLargeError(f"the hierarchy has more than {_MOST_ROWS:,} paths; consider `kind: multi-label`")
    return np.repeat(np.arange(len(keys)), last - first), order[ranges(first, last - first)]


def distinct(rows: Ints) -> Ints:
    """In order of first appearance."""
    return rows[np.sort(np.unique(row_keys(rows), return_index=True)[1])].astype(np.int32)
