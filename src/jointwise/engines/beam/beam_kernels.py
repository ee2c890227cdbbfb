"""The beam's inner loops.

Where a layer has more edges than the beam is wide, some are drawn by weight and stand in for the rest, so that totals
stay unbiased (Fearnhead and Clifford, 2003). An edge's weight includes the change in the lookahead, which cancels
along any whole path.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints
from ..jit import kernel, part
from .layers import NO_SLOT, Edges, Layers
from .table_kernels import log_add, settled

EXACT, THINNED, OVERFLOWED = range(3)
_HAS_CYCLE, _WITNESSED = 1, 2  # a forest's flags
LEAST_DUE = 0.5  # edges; a state that is due fewer may keep none. So a layer may keep twice the width.
_NEGLIGIBLE = 1e-6
_DEFENCE = 0.15  # the share of the beam that goes by the square root of the weights, in case the lookahead misleads


class _States(NamedTuple):
    """The states between two layers."""

    rows: Ints
    masses: Floats  # the log of the sum over the paths to each
    bests: Floats  # the log weight of the best of those paths


@part
def _promise(term: Any, total: int, lookahead: Floats) -> float:
    total = settled(term, total)
    return -np.inf if total < 0 else lookahead[term.after + min(total >> term.shift, term.bins - 1)]


@part
def _first_cell(plan: Layers, reading: Any, state: Ints) -> int:
    cell: int = reading.start
    for read in range(reading.first_read, reading.last_read):
        cell += state[plan.reads[read, 0]] * plan.reads[read, 1]
    return cell


@part
def _weigh_edges(
    plan: Layers, turn: int, state: Ints, cells: Floats, lookahead: Floats, weights: Floats, dead: Ints
) -> None:
    """The log weight of each label's edge out of a state."""
    for label in range(len(weights)):
        weights[label] = 0.0
        dead[label] = 0
    common, common_dead = 0.0, 0
    for at in range(plan.reading_starts[turn], plan.reading_starts[turn + 1]):
        reading = plan.readings[at]
        cell = _first_cell(plan, reading, state)
        if reading.sign < 0:
            common -= cells[cell]
        else:
            for label in range(len(weights)):
                weights[label] += cells[cell + label * reading.stride]

    # Most labels add nothing to most sums, so each label only corrects what no gain would come to.
    for at in range(plan.term_starts[turn], plan.term_starts[turn + 1]):
        term = plan.terms[at]
        total = state[term.slot]
        common -= lookahead[term.before + min(total >> term.shift, term.bins - 1)]
        idle = _promise(term, total, lookahead)
        needs_a_gain = idle == -np.inf
        idle = 0.0 if needs_a_gain else idle
        common += idle
        common_dead += needs_a_gain
        for entry in range(term.first_gain, term.last_gain):
            label = plan.gains[entry, 0]
            weights[label] += _promise(term, total + plan.gains[entry, 1], lookahead) - idle
            dead[label] -= needs_a_gain

    first_label = plan.layers[turn].first_label
    for label in range(len(weights)):
        is_dead = common_dead + dead[label] > 0
        for at in range(plan.edge_starts[first_label + label], plan.edge_starts[first_label + label + 1]):
            edge = plan.edges[at]
            is_dead |= edge.is_hard and state[edge.flags + 1 + edge.one] == state[edge.flags + 1 + edge.other]
        weights[label] = -np.inf if is_dead else weights[label] + common


@part
def _move(plan: Layers, turn: int, state: Ints, label: int, child: Ints) -> bool:
    """Write the state that a label leads to. False if it turns out to break a forest's rule."""
    layer = plan.layers[turn]
    for slot in range(len(state)):
        child[slot] = state[slot]
    if layer.slot != NO_SLOT:
        child[layer.slot] = label
    for at in range(plan.term_starts[turn], plan.term_starts[turn + 1]):
        term = plan.terms[at]
        total = state[term.slot]
        for entry in range(term.first_gain, term.last_gain):
            total += plan.gains[entry, 1] if plan.gains[entry, 0] == label else 0
        child[term.slot] = settled(term, total)

    for at in range(plan.edge_starts[layer.first_label + label], plan.edge_starts[layer.first_label + label + 1]):
        edge = plan.edges[at]
        if edge.one < 0:
            child[edge.flags] |= _WITNESSED
            continue
        one, other = child[edge.flags + 1 + edge.one], child[edge.flags + 1 + edge.other]
        if one == other:
            child[edge.flags] |= _HAS_CYCLE
        kept, gone = min(one, other), max(one, other)
        for slot in range(edge.flags + 1, edge.flags + 1 + edge.nodes):
            child[slot] = kept if child[slot] == gone else child[slot]
    for at in range(plan.verdict_starts[turn], plan.verdict_starts[turn + 1]):
        if child[plan.verdicts[at]] == _HAS_CYCLE or child[plan.verdicts[at]] == _WITNESSED:
            return False

    for at in range(plan.clear_starts[turn], plan.clear_starts[turn + 1]):
        child[plan.clears[at]] = 0
    return True


@part
def _number_of(states: Ints, new: int, index: Ints, salts: Array) -> int:
    """The number of the state that equals state `new`, which is entered in the hash table if there is no other."""
    code, mask = np.uint64(0), len(index) - 1
    for slot in range(states.shape[1]):
        code += np.uint64(states[new, slot]) * salts[slot]
    place = np.int64(_scrambled(code) >> np.uint64(1)) & mask
    while index[place] >= 0:
        slot = 0
        while slot < states.shape[1] and states[index[place], slot] == states[new, slot]:
            slot += 1
        if slot == states.shape[1]:
            return index[place]  # type: ignore[no-any-return]
        place = (place + 1) & mask
    index[place] = new
    return new


@part
def _scrambled(number: Any) -> Any:
    """The output function of SplitMix64."""
    number *= np.uint64(0x9E3779B97F4A7C15)
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@part
def _expected_picks(weights: Floats, top: float, width: int, picks: Floats) -> float:
    """How likely each edge is to be kept, so that at most `width` are expected. 1 or more means for certain.

    Return the log weight from which an edge is certain.
    """
    # A kept edge is divided by its chance, so a rough exponential will do. This one is quick, and errs upwards.
    for at in range(len(weights)):
        root = 1 / (1 + (top - weights[at]) / 256)
        for _ in range(7):
            root *= root
        picks[at] = root
    total, total_of_roots = 0.0, 0.0
    for root in picks:
        total += root * root
        total_of_roots += root
    of_square, of_root = (1 - _DEFENCE) / total, _DEFENCE / total_of_roots
    for at in range(len(weights)):
        picks[at] *= picks[at] * of_square + of_root

    # An edge that is certain needs only one place in the beam, and leaves the rest of its share to the others.
    scale = float(width)
    for _ in range(12):
        certain, rest = 0, 0.0
        for at in range(len(weights)):
            is_certain = picks[at] * scale >= 1
            certain += is_certain
            rest += 0.0 if is_certain else picks[at]
        if rest < 1e-290 or certain + rest * scale > 0.9 * width:
            break
        scale = (width - certain) / rest
    for at in range(len(weights)):
        picks[at] *= scale
    certain_root = 2 / scale / (of_root + math.sqrt(of_root**2 + 4 * of_square / scale))
    return top + 2 * math.log(certain_root)


@part
def _weigh_layer(
    plan: Layers, turn: int, states: _States, cells: Floats, lookahead: Floats, weights: Floats, dead: Ints, most: int
) -> tuple[int, float]:
    """Weigh the paths through each edge. Return how many are possible, stopping past `most`, and the top weight."""
    labels, possible, top = len(dead), 0, -np.inf
    for parent in range(len(weights) // labels):
        own = weights[parent * labels : (parent + 1) * labels]
        _weigh_edges(plan, turn, states.rows[parent], cells, lookahead, own, dead)
        for label in range(labels):
            own[label] += states.masses[parent]
            possible += own[label] > -np.inf
            top = max(top, own[label])
        if possible > most:
            break
    return possible, top


@part
def _uniform(seed: Any) -> float:
    return (_scrambled(seed) >> np.uint64(11)) * 2.0**-53  # type: ignore[no-any-return]


@part
def _thin(picks: Floats, labels: int, seed: Any) -> None:
    """Turn each edge's chance of being kept into what its weight is multiplied by, which is 0 if it is not.

    Of the edges that are not certain, a state keeps about as many as it is due. One that is due nearly one keeps just
    one. Leaving that to chance would end lines of descent needlessly, until few were left of the first layers.
    """
    owed = _uniform(seed)  # the states that are due little take turns to keep an edge
    for first in range(0, len(picks), labels):
        due = 0.0
        for at in range(first, first + labels):
            due += picks[at] if picks[at] < 1 else 0.0
        kept = max(int(due + 0.5), 1)
        boost = due / kept
        if due < LEAST_DUE:
            owed += due
            kept, boost = int(owed), 1.0
            owed -= kept

        # The edges lie end to end, and evenly spaced points fall on them.
        spacing = due / max(kept, 1)
        ahead = _uniform(seed + np.uint64(first + 1)) * spacing if kept else np.inf
        for at in range(first, first + labels):
            if picks[at] >= 1:
                picks[at] = 1.0
                continue
            hits = 0
            while ahead < picks[at] and hits < kept:
                ahead += spacing
                hits += 1
            ahead -= picks[at]
            kept -= hits
            picks[at] = hits * boost / picks[at] if hits else 0.0


@part
def _follow_edges(
    plan: Layers,
    turn: int,
    states: _States,
    weights: Floats,
    boosts: Floats,
    cutoff: float,
    children: _States,
    index: Ints,
    salts: Array,
    edges: Edges,
) -> int:
    """Keep the edges that have a boost, or all if there are no `boosts`. Return how many children; -1 if too many."""
    labels, born, stored = plan.layers[turn].labels, 0, edges.starts[turn]
    for at in range(len(weights)):
        boost = boosts[at] if len(boosts) else 1.0
        if not boost or weights[at] == -np.inf:
            continue
        if born == len(children.rows):
            return -1
        parent, label = divmod(at, labels)
        if not _move(plan, turn, states.rows[parent], label, children.rows[born]):
            continue
        child = _number_of(children.rows, born, index, salts)
        if child == born:
            children.masses[child] = children.bests[child] = -np.inf
            born += 1
        weight = weights[at] if boost == 1 else weights[at] + math.log(boost)
        children.masses[child] = log_add(children.masses[child], weight)
        children.bests[child] = max(children.bests[child], states.bests[parent] + weights[at] - states.masses[parent])
        edges.parents[stored] = parent
        edges.labels[stored] = label
        edges.children[stored] = child
        edges.shares[stored] = weight
        edges.leads[stored] = weight - cutoff
        stored += 1
    edges.starts[turn + 1] = stored
    for edge in range(edges.starts[turn], stored):
        shortfall = edges.shares[edge] - children.masses[edges.children[edge]]
        edges.shares[edge] = math.exp(shortfall) if shortfall else 1.0
    return born


@kernel
def run_beam(
    plan: Layers, cells: Floats, lookahead: Floats, width: int, most_states: int, seed: int, edges: Edges
) -> tuple[int, float, float]:
    """Return how it went, the log of the total weight, and the log weight of the best path that it kept.

    With a negative `seed` it gives up rather than thin a layer.
    """
    slots = len(plan.first_state)
    states = _States(np.empty((most_states, slots), np.int64), np.empty(most_states), np.empty(most_states))
    children = _States(np.empty((most_states, slots), np.int64), np.empty(most_states), np.empty(most_states))
    states.masses[0] = states.bests[0] = 0.0
    salts = np.empty(slots, np.uint64)
    for slot in range(slots):
        states.rows[0, slot] = plan.first_state[slot]
        salts[slot] = _scrambled(np.uint64(slot + 1))

    outcome, count = EXACT, 1
    for turn in range(len(plan.layers)):
        labels = plan.layers[turn].labels
        weights, dead = np.empty(count * labels), np.empty(labels, np.int64)
        most = min(width, len(edges.parents) - edges.starts[turn]) if seed < 0 else len(weights)
        possible, top = _weigh_layer(plan, turn, states, cells, lookahead, weights, dead, most)
        if possible > most:
            return OVERFLOWED, np.nan, np.nan
        boosts = np.empty(len(weights) if possible > width else 0)
        cutoff = -np.inf
        if possible > width:
            outcome = THINNED
            cutoff = _expected_picks(weights, top, width, boosts)
            _thin(boosts, labels, _scrambled(np.uint64(seed * len(plan.layers) + turn + 1)))

        places = 4
        while places < 2 * min(possible, most_states):
            places *= 2
        index = np.full(places, -1, np.int32)
        count = _follow_edges(plan, turn, states, weights, boosts, cutoff, children, index, salts, edges)
        if count <= 0:
            return OVERFLOWED if count else outcome, -np.inf, -np.inf
        states, children = children, states
    return outcome, states.masses[0], states.bests[0]


@part
def _add_to_tables(
    plan: Layers, turn: int, edges: Edges, of_edges: Floats, states: Ints, children: Ints, chances: Floats
) -> None:
    """The states were not kept, so their labels are worked out again along the edges."""
    for edge in range(edges.starts[turn], edges.starts[turn + 1]):
        if not of_edges[edge]:
            continue
        state, label, child = states[edges.parents[edge]], edges.labels[edge], children[edges.children[edge]]
        for at in range(plan.reading_starts[turn], plan.reading_starts[turn + 1]):
            reading = plan.readings[at]
            if reading.is_real:
                chances[_first_cell(plan, reading, state) + label * reading.stride] += of_edges[edge]
        for slot in range(len(state)):
            child[slot] = state[slot]
        if plan.layers[turn].slot != NO_SLOT:
            child[plan.layers[turn].slot] = label


@kernel
def share_out(plan: Layers, edges: Edges, chances: Floats) -> float:
    """Add each edge's probability to the cells of the real tables that it reads, and return the run's resolution.

    That is the probability that an edge at a layer's cutoff would have, if the lookahead rated it as poorly as it did
    those that turned out to matter. What is less probable may have been lost.
    """
    widest = 1
    for turn in range(len(plan.layers)):
        widest = max(widest, edges.starts[turn + 1] - edges.starts[turn])
    of_edges, resolution = np.empty(edges.starts[-1]), 0.0
    of_children, of_parents = np.ones(widest), np.empty(widest)
    for turn in range(len(plan.layers) - 1, -1, -1):
        for parent in range(edges.starts[turn] - edges.starts[turn - 1] if turn else 1):
            of_parents[parent] = 0.0
        at_cutoff = 0.0
        for edge in range(edges.starts[turn], edges.starts[turn + 1]):
            of_edges[edge] = of_children[edges.children[edge]] * edges.shares[edge]
            of_parents[edges.parents[edge]] += of_edges[edge]
            if of_edges[edge] > _NEGLIGIBLE:
                at_cutoff += of_edges[edge] ** 2 * math.exp(-max(edges.leads[edge], 0))
        resolution = max(resolution, at_cutoff)
        of_children, of_parents = of_parents, of_children

    states, children = np.zeros((widest, plan.label_slots), np.int64), np.zeros((widest, plan.label_slots), np.int64)
    for turn in range(len(plan.layers)):
        _add_to_tables(plan, turn, edges, of_edges, states, children, chances)
        states, children = children, states
    return resolution
