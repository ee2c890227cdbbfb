"""Local search with a price on each hard rule, which rises while the rule is broken (breakout: Morris, 1993).

A round visits the variables of the broken rules, and gives each the label that costs least at those prices. Once no
rule is broken, rounds visit all variables and the prices fall, so the search keeps returning to the edge of the valid
answers, where the best ones are.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from .jit import kernel, part
from .repair import AUTOMATON, NO_PARENT, SUM, TABLE, Circuit, Fanout

_FIRST_RISE, _FALL = 0.01, 0.8  # the first is a share of the usual cost
_QUICKENING, _HASTE = 0.003, 10.0  # how much quicker prices rise: after a round, and over all the steps allowed
_FLOOR = 3.0  # rises; no price is lower, or a move could break many rules to mend one
_HIGHEST_RISE = 1e4  # times the usual cost, at which the scores no longer count
_GOLDEN = 0.618
_MOST_IDLE = 200  # valid answers in a row that are no better


class GateState(NamedTuple):
    """This is what a search keeps for each gate."""

    totals: Floats
    misses: Floats  # how far its value is outside its bounds
    prices: Floats  # of a root, for each unit by which it is broken
    units: Floats  # of a root: 1 over what a usual label adds to it
    steps: Ints  # one number: the work so far


@part
def _symbols_amiss(circuit: Circuit, at: int) -> float:
    length, symbols, moves = circuit.words[at], circuit.words[at + 1], circuit.words[at + 2]
    state, amiss = 0, 0
    for position in range(length):
        move = int(circuit.tables[moves + state * (symbols + 1) + circuit.words[at + 3 + position]])
        state = move >> 1
        amiss += move & 1
    needed: float = circuit.tables[moves + state * (symbols + 1) + symbols]
    return amiss + needed


@part
def _add(circuit: Circuit, state: GateState, gate: int, weight: float) -> float:
    """Add to a gate's total, and pass any change on to its root. Return how much more that then costs."""
    gates = circuit.gates
    while True:
        state.totals[gate] += weight
        value = state.totals[gate]
        if gates.kind[gate] == TABLE:
            value = circuit.tables[gates.source[gate] + int(value)]
        before, miss = state.misses[gate], max(gates.low[gate] - value, value - gates.high[gate], 0.0)
        state.misses[gate] = miss
        if miss == before:
            return 0.0
        if gates.parent[gate] == NO_PARENT:
            price, penalty = state.prices[gate], gates.weight[gate]
            rate = price if penalty == np.inf else penalty
            # A factor forbids its tuples of infinite cost, as a hard rule would.
            change: float = (price if miss == np.inf else rate * miss) - (price if before == np.inf else rate * before)
            return change
        if miss > 0 and before > 0:
            return 0.0
        weight = -gates.weight[gate] if miss > 0 else gates.weight[gate]
        gate = gates.parent[gate]


@part
def _turn(circuit: Circuit, fanout: Fanout, state: GateState, place: int, sign: int) -> float:
    """Choose a label if the sign is 1, and drop it if -1. An automaton keeps its symbol until another replaces it."""
    change = 0.0
    state.steps[0] += 1 + fanout.starts[place + 1] - fanout.starts[place]
    for entry in range(fanout.starts[place], fanout.starts[place + 1]):
        gate, weight = fanout.gates[entry], sign * fanout.weights[entry]
        if circuit.gates.kind[gate] == AUTOMATON:
            at = circuit.gates.source[gate]
            position, symbol = divmod(int(fanout.weights[entry]), circuit.words[at + 1])
            if circuit.words[at + 3 + position] == symbol:
                continue
            circuit.words[at + 3 + position] = symbol
            weight = _symbols_amiss(circuit, at) - state.totals[gate]
            state.steps[0] += circuit.words[at] // 2
        change += _add(circuit, state, gate, weight)
    return change


@part
def _cheapest(circuit: Circuit, fanout: Fanout, state: GateState, first: int, stop: int, own: int) -> int:
    """Move a variable from its own place to the one that costs least, and return that."""
    best, least = own, circuit.tables[own]
    change, at = 0.0, own
    for turn in range(first, stop + 1):
        place = turn if turn < stop else best
        if place != at and (turn == stop or (place != own and circuit.tables[place] < np.inf)):
            for sign in range(-1, 2, 2):
                change += _turn(circuit, fanout, state, at if sign < 0 else place, sign)
            at = place
            if circuit.tables[place] + change < least:
                best, least = place, circuit.tables[place] + change
    return at


@part
def _mark(circuit: Circuit, state: GateState, root: int, first: int, codes: Ints, is_due: Bools) -> None:
    """Mark the variables that may mend a root: of its own sum, those that have too much weight in it or too little."""
    entries, is_over = circuit.entries, state.totals[root] > circuit.gates.high[root]
    is_sum = circuit.gates.kind[root] == SUM
    for entry in range(first, first + circuit.gates.reads[root]):
        variable = entries.variables[entry]
        is_chosen = codes[variable] == entries.labels[entry]
        does_harm = is_chosen == (is_over == (entries.weights[entry] > 0))
        is_due[variable] |= does_harm | (not is_sum) | (entries.gates[entry] != root)
    state.steps[0] += circuit.gates.reads[root] // 4


@part
def _review(circuit: Circuit, state: GateState, rise: float, codes: Ints, is_due: Bools) -> float:
    """Raise the price of each broken rule, and mark its variables. Return what the rest cost, or infinity."""
    cost, first = 0.0, 0
    for gate in range(len(state.prices)):
        reads, miss = circuit.gates.reads[gate], state.misses[gate]
        state.prices[gate] = max(state.prices[gate], _FLOOR * rise * state.units[gate])
        if miss > 0 and circuit.gates.parent[gate] == NO_PARENT:
            own_cost = miss * circuit.gates.weight[gate]
            cost += own_cost
            if own_cost == np.inf:
                state.prices[gate] += rise * state.units[gate]
                _mark(circuit, state, gate, first, codes, is_due)
        first += reads
    state.steps[0] += len(state.prices) // 4
    return cost


@part
def _begin(circuit: Circuit, fanout: Fanout, state: GateState, starts: Ints, codes: Ints) -> None:
    """Every gate starts as if it did not hold, and learns its value as the labels are chosen."""
    gates, first = circuit.gates, 0
    for gate in range(len(gates.kind)):
        is_automaton = gates.kind[gate] == AUTOMATON
        _add(circuit, state, gate, _symbols_amiss(circuit, gates.source[gate]) if is_automaton else 0.0)
        weights = 0.0
        for entry in range(first, first + gates.reads[gate]):
            weights += abs(circuit.entries.weights[entry])
        state.units[gate] = gates.reads[gate] / weights if gates.kind[gate] == SUM and weights else 1.0
        first += gates.reads[gate]
    for variable in range(len(codes)):
        _turn(circuit, fanout, state, starts[variable] + codes[variable], 1)


@kernel
def local_search(
    circuit: Circuit,
    fanout: Fanout,
    state: GateState,
    starts: Ints,
    usual_cost: float,
    finding_steps: int,
    improving_steps: int,
    codes: Ints,
    is_due: Bools,
    best: Ints,
) -> None:
    """Move `codes`, and keep the cheapest valid answer in `best`. The labels' costs are the first table."""
    _begin(circuit, fanout, state, starts, codes)
    variables, most_steps = len(codes), finding_steps
    least, rise = np.inf, _FIRST_RISE * usual_cost
    idle, moves, first = 0, 1, 0
    state.steps[0] = 0
    while True:
        cost, before = _review(circuit, state, rise, codes, is_due), state.steps[0]
        if cost < np.inf:
            for variable in range(variables):
                cost += circuit.tables[starts[variable] + codes[variable]]
                is_due[variable] = True
            most_steps = most_steps if least < np.inf else before + improving_steps
            idle = 0 if cost < least else idle + 1
            for variable in range(variables if cost < least else 0):
                best[variable] = codes[variable]
            least = min(least, cost)
            for gate in range(0 if moves else len(state.prices)):
                state.prices[gate] *= _FALL
            rise = max(rise * _FALL, _FIRST_RISE * usual_cost)
        if before > most_steps or idle > _MOST_IDLE:
            return

        # Each round starts somewhere else, or the first variables would make all the moves.
        moves, first = 0, (first + int(_GOLDEN * variables) + 1) % variables
        state.steps[0] += 1 + variables // 4
        for turn in range(first, first + variables):
            variable = turn if turn < variables else turn - variables
            if is_due[variable]:
                start, own = starts[variable], codes[variable]
                codes[variable] = _cheapest(circuit, fanout, state, start, starts[variable + 1], start + own) - start
                moves += codes[variable] != own
                is_due[variable] = False
        haste = _HASTE * (state.steps[0] - before) / finding_steps if least == np.inf else 0.0
        rise = min(rise * (1 + max(_QUICKENING, haste)), _HIGHEST_RISE * usual_cost)
