"""Rules and factors as *gates*, for a search that changes one label at a time.

A gate adds up weights, for the labels that are chosen and for the gates below it that hold, and holds itself if its
value is within bounds. So a move costs only as much as the gates that it touches.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints, offsets
from ..base.errors import TooLargeError
from ..ground.check import breach_table, label_mask
from ..ground.distinct import Distinct
from ..ground.formula import Accepts, Among, Constraint, Count, Formula, Graded, Is, Junction, conjuncts, negate, reach
from ..ground.intervals import Disjoint
from ..ground.problem import Problem, Template, per_template

SUM, TABLE, AUTOMATON = range(3)  # a gate's value: its total, what a table has there, or the symbols that are amiss
NO_PARENT = -1

_SMALL_TABLE, _LARGEST_TABLE = 4096, 1 << 20  # entries: of a whole rule, and of a rule that is a table already
_LONGEST_AUTOMATON = 2000  # symbols, all of which each move reads again
_MOST_ENTRIES = 20_000_000


class Gates(NamedTuple):
    """These are arrays with an entry for each gate. One with no parent is a *root*, and stands for a rule or factor."""

    kind: Ints
    parent: Ints
    weight: (
        Floats  # in its parent's total; for a root, the cost of each unit by which it misses, infinite if it is hard
    )
    low: Floats
    high: Floats
    source: Ints  # where its table starts, or its automaton's words
    reads: Ints  # for a root, how many entries it and its gates have. Those of each root are consecutive.


class Entries(NamedTuple):
    """Each entry adds a weight to a gate when a label is chosen. For an automaton, that is a position and a symbol."""

    variables: Ints
    labels: Ints
    gates: Ints
    weights: Floats


class Circuit(NamedTuple):
    """A circuit is the gates of one template, or of a whole problem.

    The words of an automaton are its length, its number of symbols, where its moves start among the tables, and then a
    place for each symbol that it reads. A move is twice the next state, plus 1 if the symbol is amiss.
    """

    gates: Gates
    entries: Entries
    tables: Floats
    words: Ints


class _NoGate(Exception):
    """The rule has a structure, such as a tree, that changing one label at a time would seldom mend."""


class _CircuitWriter:
    """The writer turns one template into gates, whose roots cost 1 for each time that the rule is broken."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._gates: list[list[float]] = []
        self._entries: list[tuple[int, int, int, float]] = []
        self._tables: list[float] = []
        self._words: list[int] = []

    def write(self, constraint: Constraint, is_hard: bool) -> None:
        if isinstance(constraint, Graded):
            self._unless(constraint.bound, [negate(constraint.condition)])
        elif not is_hard:
            self._root([(1, constraint)], 1, 1)
        else:
            for part in conjuncts(constraint):
                self._require(part)

    def _require(self, formula: Formula) -> None:
        """A hard rule is as many roots as it can be, each of which tells how far it is from holding."""
        options = formula.parts if isinstance(formula, Junction) else (formula,)
        counts = [each for each in options if isinstance(each, Count) and each.positive]
        if isinstance(formula, Distinct | Disjoint) and formula.positive:
            self.write(formula.decomposed, is_hard=True)
        elif len(counts) == 1:
            self._unless(counts[0], [each for each in options if each is not counts[0]])
        elif isinstance(formula, Accepts):
            first = len(self._entries)
            self._close(self._automaton(formula, NO_PARENT, 1), first)
        else:
            self._root([(1, each) for each in options], 1, math.inf)

    def _unless(self, bound: Count, escapes: Sequence[Formula]) -> None:
        least, most = reach(bound.terms)
        if bound.low > least:
            self._root([*bound.terms, *((bound.low - least, each) for each in escapes)], bound.low, math.inf)
        if bound.high < most:
            self._root([*bound.terms, *((bound.high - most, each) for each in escapes)], -math.inf, bound.high)

    def _root(self, terms: Iterable[tuple[int, Formula]], low: float, high: float) -> None:
        first = len(self._entries)
        self._close(self._sum(terms, low, high, NO_PARENT, 1), first)

    def _close(self, root: int, first_entry: int) -> None:
        self._gates[root][-1] = len(self._entries) - first_entry

    def _gate(self, kind: int, parent: int, weight: float, low: float, high: float, source: int = 0) -> int:
        self._gates.append([kind, parent, weight, low, high, source, 0])
        return len(self._gates) - 1

    def _sum(self, terms: Iterable[tuple[int, Formula]], low: float, high: float, parent: int, weight: int) -> int:
        gate = self._gate(SUM, parent, weight, low, high)
        for term_weight, term in terms:
            self._add(term, gate, term_weight)
        return gate

    def _add(self, formula: Formula, gate: int, weight: int) -> None:
        """Add the weight to the gate's total wherever the formula holds."""
        if isinstance(formula, bool):
            self._sum([], 0 if formula else 1, 1, gate, weight)
        elif isinstance(formula, Is):
            labels: Iterable[int] = formula.labels
            if not formula.positive:
                labels = np.flatnonzero(label_mask(formula, self._sizes[formula.variable])).tolist()
            self._entries += [(formula.variable, label, gate, weight) for label in labels]
        elif isinstance(formula, Junction):
            least = len(formula.parts) if formula.conjunction else 1
            self._sum([(1, part) for part in formula.parts], least, math.inf, gate, weight)
        elif isinstance(formula, Count) and formula.positive:
            self._sum(formula.terms, formula.low, formula.high, gate, weight)
        elif isinstance(formula, Count):
            self._sum([(1, negate(formula))], 0, 0, gate, weight)
        elif isinstance(formula, Among):
            self._among(formula, gate, weight)
        elif isinstance(formula, Accepts):
            self._automaton(formula, gate, weight)
        elif isinstance(formula, Distinct | Disjoint):
            self._add(formula.decomposed, gate, weight)
        else:
            raise _NoGate

    def _among(self, formula: Among, parent: int, weight: int) -> None:
        sizes = [self._sizes[variable] for variable in formula.variables]
        if math.prod(sizes) > _LARGEST_TABLE:
            raise _NoGate
        is_broken = np.full(sizes, formula.positive)
        is_broken[tuple(formula.rows.T)] = not formula.positive
        self.table(formula.variables, is_broken, parent, weight)

    def table(self, variables: Sequence[int], values: Array, parent: int = NO_PARENT, weight: int = 1) -> None:
        """The gate's total is the place of the chosen labels in the table."""
        gate, first = self._gate(TABLE, parent, weight, 0, 0, len(self._tables)), len(self._entries)
        self._tables += values.ravel().tolist()
        for at, variable in enumerate(variables):
            stride = math.prod(values.shape[at + 1 :])
            self._entries += [(variable, label, gate, label * stride) for label in range(1, values.shape[at])]
        if parent == NO_PARENT:
            self._close(gate, first)

    def _automaton(self, formula: Accepts, parent: int, weight: int) -> int:
        if len(formula.variables) > _LONGEST_AUTOMATON:
            raise _NoGate
        low, high = (0, 0) if formula.positive else (1, math.inf)
        gate, symbols = self._gate(AUTOMATON, parent, weight, low, high, len(self._words)), formula.machine.symbols
        self._words += [len(formula.variables), symbols, len(self._tables), *[0] * len(formula.variables)]
        self._tables += _forgiving_moves(formula.machine.moves, formula.machine.accepting).ravel().tolist()
        for at, (variable, by_label) in enumerate(zip(formula.variables, formula.symbols, strict=True)):
            self._entries += [(variable, label, gate, at * symbols + each) for label, each in enumerate(by_label)]
        return gate

    def finish(self) -> Circuit:
        kind, parent, weight, low, high, source, reads = np.array(self._gates, float).reshape(-1, 7).T
        variables, labels, gates, weights = np.array(self._entries, float).reshape(-1, 4).T
        return Circuit(
            Gates(kind.astype(int), parent.astype(int), weight, low, high, source.astype(int), reads.astype(int)),
            Entries(variables.astype(int), labels.astype(int), gates.astype(int), weights),
            np.array(self._tables, float),
            np.array(self._words, int),
        )


def _forgiving_moves(moves: Ints, accepting: Bools) -> Ints:
    """A symbol after which nothing is accepted is amiss, and is read as the one that leads soonest to acceptance.

    A last column says how many more symbols each state needs.
    """
    distance = np.where(accepting, 0, len(moves))
    while True:
        nearer = np.minimum(distance, distance[moves].min(axis=1) + 1)
        if np.array_equal(nearer, distance):
            break
        distance = nearer
    soonest = np.take_along_axis(moves, distance[moves].argmin(axis=1)[:, None], axis=1)
    return np.column_stack([np.where(distance[moves] < len(moves), 2 * moves, 2 * soonest + 1), distance])


def _table_circuit(values: Array) -> Circuit:
    writer = _CircuitWriter(values.shape)
    writer.table(range(values.ndim), values)
    return writer.finish()


@per_template
def _circuits(template: Template) -> dict[bool, Circuit | None]:
    return {}


def _circuit(template: Template, is_hard: bool) -> Circuit | None:
    known, sizes = _circuits(template), template.sizes
    if is_hard not in known and sizes and math.prod(sizes) <= _SMALL_TABLE and len(sizes) <= 3:
        known[is_hard] = _table_circuit(breach_table(template))
    elif is_hard not in known:
        writer = _CircuitWriter(sizes)
        try:
            writer.write(template.constraint, is_hard)
            known[is_hard] = writer.finish()
        except (_NoGate, TooLargeError):
            known[is_hard] = None
    return known[is_hard]


class _Copies:
    """This gathers a problem's circuit from a copy of a template's for each member. Its scores are the first tables."""

    def __init__(self, problem: Problem) -> None:
        self._parts = [_CircuitWriter(()).finish()]
        self._gates, self._tables, self._words = 0, problem.width, 0
        self.entries = 0

    def add(self, circuit: Circuit, variables: Ints, costs: Floats, own_tables: Ints | None = None) -> None:
        """For each member there are its variables, the cost of breaking it and, for a factor, its table's start."""
        gates, entries, tables, words = circuit
        members = np.arange(len(variables))[:, None]
        first_gates = self._gates + len(gates.kind) * members
        is_root, is_automaton = gates.parent == NO_PARENT, gates.kind == AUTOMATON
        table_starts = self._tables if own_tables is None else own_tables[:, None]
        words = words.copy()
        words[gates.source[is_automaton] + 2] += self._tables
        copied = gates._replace(
            parent=np.where(is_root, NO_PARENT, first_gates + gates.parent),
            weight=np.where(is_root, costs[:, None], gates.weight),
            source=gates.source + np.where(is_automaton, self._words + len(words) * members, table_starts),
        )
        placed = entries._replace(variables=variables[:, entries.variables], gates=first_gates + entries.gates)
        self._parts.append(
            Circuit(
                Gates(*_for_each(len(members), copied)),
                Entries(*_for_each(len(members), placed)),
                tables,
                np.tile(words, len(members)),
            )
        )
        self._gates += len(members) * len(gates.kind)
        self._tables += len(tables)
        self._words += len(members) * len(words)
        self.entries += len(members) * len(entries.gates)

    def joined(self) -> Circuit:
        gates, entries, tables, words = zip(*self._parts, strict=True)
        return Circuit(
            Gates(*map(np.concatenate, zip(*gates, strict=True))),
            Entries(*map(np.concatenate, zip(*entries, strict=True))),
            np.concatenate(tables),
            np.concatenate(words),
        )


def _for_each(members: int, arrays: Iterable[Array]) -> list[Array]:
    return [np.broadcast_to(each, (members, each.shape[-1])).ravel() for each in arrays]


class Fanout(NamedTuple):
    """These are a circuit's entries again, in the order of their labels' places."""

    starts: Ints  # [place + 1]
    gates: Ints
    weights: Floats


def read_gates(problem: Problem) -> tuple[Circuit, Fanout, Bools]:
    """A whole problem's gates, and the variables that stay as they are since a hard rule with no gates reads them."""
    copies = _Copies(problem)
    is_fixed = np.zeros(len(problem.sizes), bool)
    for _, template, variables, _, penalties in problem.families:
        circuit = _circuit(template, penalties is None)
        if circuit and copies.entries + len(variables) * len(circuit.entries.gates) <= _MOST_ENTRIES:
            copies.add(circuit, variables, np.full(len(variables), np.inf) if penalties is None else penalties)
        elif penalties is None:
            is_fixed[variables] = True
    by_sizes = {sizes: _table_circuit(np.zeros(sizes)) for sizes in {factor.sizes for factor in problem.factors}}
    for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
        circuit = by_sizes[factor.sizes]._replace(tables=np.zeros(0))
        copies.add(circuit, factor.variables, np.ones(len(blocks)), problem.starts[blocks])

    circuit = copies.joined()
    entries = circuit.entries
    places = problem.starts[entries.variables] + entries.labels
    order, starts = np.argsort(places, kind="stable"), offsets(np.bincount(places, minlength=problem.labels))
    return circuit, Fanout(starts, entries.gates[order], entries.weights[order]), is_fixed
