"""Lay out a beam's work: a layer for each variable, and a row of numbers for each state between two layers.

A state holds only what later layers need: the labels that their tables read, the totals of the sums that are open, and
each forest's components. Equal states are merged, so the beam is a dynamic program for as long as it holds them all.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints, offsets, ranges
from .buckets import Buckets, strides_of
from .graph import BoundedSums
from .narrowing import DenseTable, Narrowed

_BITS_OF_BINS = 10  # a sum with more totals than 2 to this power is looked ahead on in coarser bins
NO_SLOT = -1

# One table that a layer reads. `sign` is -1 for a bound that the layer replaces, and `is_real` is false for any bound.
READING = np.dtype([(name, np.int64) for name in ("start", "stride", "sign", "is_real", "first_read", "last_read")])
# One term of a sum. `before` and `after` are where its rows of the lookahead start, and `most` is the most that the
# later terms can add. Its labels that have a gain are the entries from `first_gain` up to `last_gain`.
TERM = np.dtype(
    [
        (name, np.int64)
        for name in ("slot", "low", "high", "most", "shift", "bins", "before", "after", "first_gain", "last_gain")
    ]
)
# One edge of a forest. The slot at `flags` says whether there is a cycle, and the nodes' slots follow it.
EDGE = np.dtype([(name, np.int64) for name in ("flags", "nodes", "one", "other", "is_hard")])
LAYER = np.dtype([(name, np.int64) for name in ("variable", "labels", "slot", "first_label")])


class Layers(NamedTuple):
    """All that the beam's kernels need to know of a problem. An array of `starts` has one more entry than layers."""

    layers: Array
    reading_starts: Ints
    readings: Array
    reads: Ints  # [read, (slot, stride)]
    term_starts: Ints
    terms: Array
    gains: Ints  # [entry, (label, gain)]
    edge_starts: Ints  # by label of each layer
    edges: Array
    verdict_starts: Ints
    verdicts: Ints  # the flags of the forests that end at the layer
    clear_starts: Ints
    clears: Ints  # the slots that no later layer reads
    first_state: Ints
    label_slots: int  # how many of the first slots hold labels


class Edges(NamedTuple):
    """The edges that a beam kept, layer after layer. A layer's states are numbered from 0."""

    starts: Ints
    parents: Ints
    labels: Ints
    children: Ints
    shares: Floats  # of the child's weight that came by the edge
    leads: Floats  # by how many nats its weight passed the least that was certain to be kept


class Lookahead(NamedTuple):
    """The terms of the sums, by sum and then in the beam's order, with the rows that say how promising a total is."""

    sums: BoundedSums
    terms: Array
    size: int  # of all the rows. The first number is a 0 that stands before each sum's first term.


class _StatePlaces:
    """Hands out places in a state's row, and takes them back to be used again."""

    def __init__(self, first: int) -> None:
        self.stop = first
        self._free: list[int] = []
        self._held: dict[Hashable, int] = {}

    def of(self, holder: Hashable) -> int:
        if holder not in self._held:
            self._held[holder] = heapq.heappop(self._free) if self._free else self.stop
            self.stop = max(self.stop, self._held[holder] + 1)
        return self._held[holder]

    def release(self, holder: Hashable) -> int:
        slot = self._held.pop(holder)
        heapq.heappush(self._free, slot)
        return slot


def lookahead_of(sums: BoundedSums, turns: Ints) -> Lookahead:
    """`turns` gives each variable's layer."""
    order = np.lexsort((turns[sums.variables], sums.owners))
    counts = np.diff(sums.starts)[order]
    gains = sums.gains[ranges(sums.starts[order], counts)]
    sums = sums._replace(variables=sums.variables[order], starts=offsets(counts), gains=gains)
    terms = np.zeros(len(order), TERM)
    if not len(terms):
        return Lookahead(sums, terms, 1)

    owners = sums.owners
    most = np.maximum.reduceat(gains, sums.starts[:-1])
    reach = np.zeros(len(sums.low), np.int64)
    np.add.at(reach, owners, most)
    terms["low"], terms["high"] = sums.low[owners], sums.high[owners]
    terms["most"] = reach.cumsum()[owners] - most.cumsum()
    largest = np.where(sums.high < reach, sums.high, sums.low)[owners]  # any higher total is dead, or as good as `low`
    terms["shift"] = np.maximum(np.frexp(largest)[1] - _BITS_OF_BINS, 0)
    terms["bins"] = (largest >> terms["shift"]) + 1
    rows = offsets(terms["bins"]) + 1
    terms["after"] = rows[:-1]
    terms["before"][1:] = np.where(np.diff(owners) == 0, rows[:-2], 0)
    entries = offsets(gains > 0)[sums.starts]
    terms["first_gain"], terms["last_gain"] = entries[:-1], entries[1:]
    return Lookahead(sums, terms, int(rows[-1]))


def layers_of(
    narrowed: Narrowed, order: Sequence[int], turns: Ints, bounds: Buckets, first_bound: int, lookahead: Lookahead
) -> Layers:
    """The beam takes the variables in this `order`, which is the reverse of that of the `bounds`.

    The tables that start at `first_bound` or later are bounds, and the others are real.
    """
    sizes = narrowed.sizes
    layers = np.zeros(len(order), LAYER)
    layers["variable"] = order
    layers["labels"] = [sizes[variable] for variable in order]
    layers["first_label"] = offsets(layers["labels"])[:-1]
    clears: list[list[int]] = [[] for _ in order]

    signed: list[list[tuple[DenseTable, int]]] = [[] for _ in order]
    for bucket in bounds.buckets:
        signed[turns[bucket.variable]] += [(table, 1) for table in bucket.inputs if table.variables]
        if bucket.output.variables:
            signed[turns[bucket.variable]].append((bucket.output, -1))
    last_reader = {each: turn for turn, tables in enumerate(signed) for table, _ in tables for each in table.variables}

    slots, readings, reads = _StatePlaces(0), [], list[tuple[int, int]]()
    for turn, variable in enumerate(order):
        for table, sign in signed[turn]:
            strides, first_read = strides_of(table, sizes), len(reads)
            own_stride = strides.pop(variable, 0)
            reads += [(slots.of(other), stride) for other, stride in strides.items()]
            readings.append((table.start, own_stride, sign, table.start < first_bound, first_read, len(reads)))
        layers["slot"][turn] = slots.of(variable) if last_reader.get(variable, turn) > turn else NO_SLOT
        read = {each for table, _ in signed[turn] for each in table.variables} - {variable}
        clears[turn] += [slots.release(each) for each in sorted(read) if last_reader[each] == turn]

    term_turns = turns[lookahead.sums.variables]
    term_starts = offsets(np.bincount(term_turns, minlength=len(order)))
    terms, first_forest = _placed_terms(lookahead, term_turns, slots.stop, clears)
    forests = _Forests(narrowed, turns, layers, first_forest, clears)
    gains, starts = lookahead.sums.gains, lookahead.sums.starts
    labels = np.arange(len(gains)) - starts[:-1].repeat(np.diff(starts))
    return Layers(
        layers,
        offsets(np.array(list(map(len, signed)), int)),
        np.array(readings, READING),
        np.array(reads, np.int64).reshape(-1, 2),
        term_starts,
        terms,
        np.column_stack([labels, gains])[gains > 0],
        forests.edge_starts,
        forests.edges,
        *_flat(forests.verdicts),
        *_flat(clears),
        np.array([0] * first_forest + forests.first_state, np.int64),
        slots.stop,
    )


def _placed_terms(lookahead: Lookahead, turns: Ints, first_slot: int, clears: list[list[int]]) -> tuple[Array, int]:
    """The terms by layer, with a slot for each one's sum; and the first slot after those."""
    order = np.argsort(turns, kind="stable")
    terms, owners = lookahead.terms[order], lookahead.sums.owners[order].tolist()
    by_turn = defaultdict(list)
    for turn, owner, most in zip(turns[order].tolist(), owners, terms["most"].tolist(), strict=True):
        by_turn[turn].append((owner, most))
    slots, places = _StatePlaces(first_slot), []
    for turn, members in by_turn.items():
        places += [slots.of(owner) for owner, _ in members]
        clears[turn] += [slots.release(owner) for owner, most in members if not most]
    terms["slot"] = places
    return terms, slots.stop


class _Forests:
    """The edges of all the forests, by the label that switches them on. Each node starts as its own component."""

    def __init__(
        self, narrowed: Narrowed, turns: Ints, layers: Array, first_slot: int, clears: list[list[int]]
    ) -> None:
        self.first_state: list[int] = []
        self.verdicts: list[list[int]] = [[] for _ in layers]
        switches, edges = [np.zeros(0, np.int64)], [np.zeros(0, EDGE)]
        for forest in (forest for forest in narrowed.forests if len(forest.edges)):
            flags = first_slot + len(self.first_state)
            self.first_state += [0, *range(forest.nodes)]
            variables, labels, ones, others = forest.edges.T
            switches.append(layers["first_label"][turns[variables]] + labels)
            edges.append(np.zeros(len(labels), EDGE))
            edges[-1]["flags"], edges[-1]["nodes"] = flags, forest.nodes
            edges[-1]["one"], edges[-1]["other"] = ones, others
            edges[-1]["is_hard"] = forest.witness is None
            last = turns[variables].max()
            self.verdicts[last].append(flags)
            clears[last] += range(flags, flags + forest.nodes + 1)
        switch = np.concatenate(switches)
        self.edges = np.concatenate(edges)[np.argsort(switch, kind="stable")]
        self.edge_starts = offsets(np.bincount(switch, minlength=layers["labels"].sum()))


def _flat(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    return offsets(np.array(list(map(len, lists)), int)), np.array([each for some in lists for each in some], np.int64)
