"""Decision diagrams: automata with a layer for each variable, in which states with the same future are one."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Array, Bools, Ints, row_keys
from .formula import Accepts, Among

# Two states of every layer are verdicts, which no later label changes. After the last layer there are no others.
FALSE, TRUE = VERDICTS = (0, 1)

# Is told of each array's cells before it is made, and raises if they are too many.
Spend: TypeAlias = Callable[[int], None]


class Diagram(NamedTuple):
    """A diagram reads one variable in each layer, and accepts the valid answers."""

    start: int
    layers: tuple[Ints, ...]  # the next state, as [state, label]; layers that repeat are one array

    @property
    def edges(self) -> int:
        """Those that do not lead to FALSE."""
        return sum(int(np.count_nonzero(layer)) for layer in self.layers)

    def negated(self) -> "Diagram":
        def swapped(states: Array) -> Array:
            return np.where(states <= TRUE, TRUE - states, states)

        made = {id(layer): layer for layer in self.layers}
        made = {key: swapped(layer[swapped(np.arange(len(layer)))]) for key, layer in made.items()}
        return Diagram(int(swapped(np.array(self.start))), tuple(made[id(layer)] for layer in self.layers))


class ReachableEdges(NamedTuple):
    """The edges of a diagram that can be reached, with each layer's states numbered from 0."""

    edges: list[Ints]  # for each layer, [edge, (state, label, next state)]
    states: list[Ints]  # after each layer, what those states are in the diagram


def paths(diagram: Diagram, banned: int | None) -> ReachableEdges:
    """Without the edges into the `banned` verdict."""
    found, states = ReachableEdges([], []), np.array([diagram.start], np.int32)
    known: dict[Hashable, tuple[Ints, Ints]] = {}
    for layer in diagram.layers:
        if (key := (id(layer), states.tobytes())) not in known:
            moves = layer[states]
            before, labels = np.nonzero(moves != banned)
            reached, after = np.unique(moves[before, labels], return_inverse=True)
            known[key] = np.column_stack([before, labels, after]).astype(np.int32), reached
        edges, states = known[key]
        found.edges.append(edges)
        found.states.append(states)
    return found


def layer_of(moves: Array) -> Ints:
    """A layer, from the moves of the states that are not verdicts."""
    layer = np.empty((len(moves) + 2, moves.shape[1]), np.int32)
    layer[FALSE], layer[TRUE], layer[2:] = FALSE, TRUE, moves
    return layer


def row_bytes(rows: Array) -> list[bytes]:
    if not rows.size:
        return [b""] * len(rows)
    keys: list[bytes] = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return keys


def minimal(layers: Sequence[Ints], outcomes: Array | Sequence[int]) -> Diagram:
    """Merge equivalent states, from the last layer back (Bryant, 1986).

    The first layer starts in its state 2. `outcomes` is what becomes of the states that the last leaves undecided.
    """
    classes = np.concatenate([VERDICTS, outcomes]).astype(np.int32)
    known: dict[Hashable, tuple[Ints, Ints]] = {}
    merged = []
    for layer in reversed(layers):
        if (key := (id(layer), classes.tobytes())) not in known:
            numbers: dict[bytes, int] = {}
            earlier = [numbers.setdefault(row, len(numbers)) for row in row_bytes(classes[layer])]
            distinct = np.frombuffer(b"".join(numbers), np.int32).reshape(len(numbers), -1)
            known[key] = distinct, np.array(earlier, np.int32)
        distinct, classes = known[key]
        merged.append(distinct)
    return Diagram(int(classes[2]), tuple(reversed(merged)))


def unrolled(formula: Accepts, spend: Spend) -> Diagram:
    """A layer for each variable that the automaton reads."""
    moves, states = formula.machine.moves, np.zeros(1, np.int32)
    known: dict[Hashable, tuple[Ints, Ints]] = {}
    layers = []
    for symbols in formula.symbols:
        if (key := (states.tobytes(), symbols)) not in known:
            spend(len(states) * len(symbols))
            reached, numbers = np.unique(moves[states][:, symbols], return_inverse=True)
            known[key] = layer_of(numbers.reshape(len(states), -1) + 2), reached
        layer, states = known[key]
        layers.append(layer)
    return minimal(layers, formula.machine.accepting[states] == formula.positive)


def of_table(table: Among, sizes: Sequence[int], spend: Spend) -> Diagram:
    """A layer for each column, with these numbers of labels."""
    rows = table.rows
    prefixes, count, layers = np.zeros(len(rows), np.int64), 1, []
    for labels, size in zip(rows.T, sizes, strict=True):
        spend(count * size)
        distinct, longer = np.unique(row_keys(np.column_stack([prefixes, labels])), return_inverse=True)
        moves = np.full((count, size), FALSE)
        moves[prefixes, labels] = longer + 2
        layers.append(layer_of(moves))
        prefixes, count = longer, len(distinct)
    diagram = minimal(layers, np.full(count, TRUE))
    return diagram if table.positive else diagram.negated()


def of_truths(truths: Array) -> Diagram:
    """A layer for each axis of a dense table."""
    counts = accumulate(truths.shape, int.__mul__)
    layers = [layer_of(np.arange(2, 2 + n).reshape(-1, size)) for n, size in zip(counts, truths.shape, strict=True)]
    return minimal(layers, truths.ravel())


def or_labels(diagram: Diagram, enough: Sequence[Bools]) -> Diagram:
    """True where the diagram is, or where the variable of some layer has one of the labels that are `enough` there."""

    def renumbered(states: Array) -> Array:
        """To have failed so far is no longer a verdict, but the first of the other states."""
        return np.where(states == FALSE, 2, states + (states > TRUE))

    layers = []
    for at, (layer, labels) in enumerate(zip(diagram.layers, enough, strict=True)):
        moves = np.delete(layer, TRUE, axis=0)
        is_last = at == len(enough) - 1
        layers.append(layer_of(np.where(labels, TRUE, moves if is_last else renumbered(moves))))
    return Diagram(int(renumbered(np.array(diagram.start))), tuple(layers))


class Adder(NamedTuple):
    """One layer of a sum whose terms may read several variables: the next state and the gain, as [state, label]."""

    moves: Ints
    gains: Ints

    @staticmethod
    def plain(gains: Ints) -> "Adder":
        return Adder(np.zeros((1, len(gains)), np.int64), gains[None])


def running_totals(adders: Sequence[Adder], bounds: tuple[int, int] | None, spend: Spend) -> tuple[list[Ints], Ints]:
    """Layers that add up the gains, and the total in each state after them. With bounds, they end in verdicts."""
    least, most = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
    for moves, gains in reversed(adders[1:] if bounds else ()):
        least.append((gains + least[-1][moves]).min(axis=1))
        most.append((gains + most[-1][moves]).max(axis=1))
    states = totals = np.zeros(1, np.int64)
    layers = []
    for moves, gains in adders:
        spend(len(states) * moves.shape[1])
        states, totals = moves[states], totals[:, None] + gains[states]
        after, undecided = np.zeros(states.shape, np.int32), np.ones(states.shape, bool)
        if bounds:
            low, high = totals + least.pop()[states], totals + most.pop()[states]
            holds = (low >= bounds[0]) & (high <= bounds[1])
            after[holds], undecided = TRUE, ~holds & (low <= bounds[1]) & (high >= bounds[0])
        width = int(moves.max()) + 1
        distinct, ranks = np.unique(totals[undecided], return_inverse=True)
        keys, numbers = np.arange(len(distinct)), ranks
        if width > 1:
            keys, numbers = np.unique(ranks * width + states[undecided], return_inverse=True)
        after[undecided] = numbers + 2
        totals, states = distinct[keys // width], keys % width
        layers.append(layer_of(after))
    return layers, totals
