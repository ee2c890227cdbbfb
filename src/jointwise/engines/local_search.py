"""Give a search that ran out of time a valid answer, or a better one, by local search from where it stopped.

Each hard rule has a price, which rises while the rule is broken (breakout: Morris, 1993). A round visits the
variables of the broken rules, and gives each the label that costs least at those prices. Once no rule is broken, rounds
visit all variables and the prices fall, so the search keeps returning to the edge of the valid answers, where the best
ones are.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..ground.check import objectives
from ..ground.problem import FEASIBLE, UNKNOWN, Answers, Problem
from .gates import AUTOMATON, NO_PARENT, SUM, TABLE, Circuit, Fanout, read_gates
from .jit import kernel, part
from .run import Run
from .scores import argmax, pinned

_OVERTIME = 0.2  # about how many seconds past the limit may go on finding a valid answer
_IMPROVING = 0.1  # the share of the limit that may go on making it better
_STEPS_A_SECOND = 8e7
_FINDING_SWEEPS, _IMPROVING_SWEEPS = 15, 4  # however large the problem, the work of so many rounds over all variables
_PRICE_IF_VALID = 8.0  # times the usual cost: where a search starts that should keep near a valid answer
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
def _search(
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


class LocalSearch:
    """A local search serves one problem. It keeps nothing between examples."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._reading = problem, read_gates(problem)

    def improve(self, answer: Answers, vector: Floats, start: Ints, bound: float, run: Run) -> None:
        """Give one example the best of `start` and what searches find, with its gap to the bound.

        `answer` is a view of its row. It is left unknown if none of those is valid.
        """
        problem, own_labels = self._problem, argmax(self._problem, vector[None])[0]
        is_possible = vector[problem.starts[: len(start)] + start] > -np.inf
        candidates = [np.where(is_possible, start, own_labels)]
        if not run.cancelled():
            candidates += self._searches(vector, candidates[0], own_labels, run)
        worths = objectives(problem, np.tile(vector, (len(candidates), 1)), np.array(candidates))
        best = int(worths.argmax())
        is_valid = worths[best] > -np.inf
        answer.codes[0] = candidates[best] if is_valid else -1
        answer.objective[0] = worths[best] if is_valid else np.nan
        answer.status[0] = FEASIBLE if is_valid else UNKNOWN
        answer.put(slice(None), answer.under(bound))

    def _searches(self, vector: Floats, start: Ints, own_labels: Ints, run: Run) -> list[Ints]:
        """One goes on from `start`. If that is valid, it may also be a poor place to be, so another starts afresh."""
        problem, (circuit, fanout, is_fixed) = self._problem, self._reading
        if is_fixed.all():
            return []
        is_valid = objectives(problem, vector[None], start[None])[0] > -np.inf
        starts = (
            [(start, _PRICE_IF_VALID), (np.where(is_fixed, start, own_labels), 0.0)] if is_valid else [(start, 0.0)]
        )
        losses = _losses(problem, pinned(problem, vector[None], np.where(is_fixed, start, -1)[None])[0])
        circuit = circuit._replace(tables=np.append(losses, circuit.tables))
        costs = np.append(losses, circuit.gates.weight[circuit.gates.parent == NO_PARENT])
        costs = costs[(costs > 0) & (costs < np.inf)]
        usual_cost = float(np.median(costs)) if len(costs) else 1.0

        sweep = 2 * (problem.labels + len(fanout.gates))  # the steps of a round over all variables
        improving = max(min(_IMPROVING * (run.time_limit or 0), _OVERTIME) * _STEPS_A_SECOND, _IMPROVING_SWEEPS * sweep)
        finding = max(_OVERTIME * _STEPS_A_SECOND, _FINDING_SWEEPS * sweep)
        steps = int(finding / len(starts)), int(improving / len(starts))
        found, gates = [], len(circuit.gates.kind)
        for codes, price in starts:
            prices = np.full(gates, price * usual_cost)
            state = GateState(np.zeros(gates), np.ones(gates), prices, np.empty(gates), np.zeros(1, np.int64))
            own = circuit._replace(words=circuit.words.copy())
            current, is_due, best = codes.astype(np.int64), np.zeros(len(codes), bool), codes.astype(np.int64)
            _search(own, fanout, state, problem.starts[: len(codes) + 1], usual_cost, *steps, current, is_due, best)
            found.append(best)
        return found


def _losses(problem: Problem, vector: Floats) -> Floats:
    """What each place loses against the best of its variable or table."""
    tops = np.maximum.reduceat(vector, problem.starts[:-1])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(vector > -np.inf, tops.repeat(np.diff(problem.starts)) - vector, np.inf)
