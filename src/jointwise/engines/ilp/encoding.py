"""Write one constraint as linear rows over 0/1 columns."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import TooLargeError
from ...ground.diagrams import FALSE, Diagram, of_table, paths, unrolled
from ...ground.formula import (
    Accepts,
    Among,
    Count,
    Formula,
    Graded,
    Is,
    Junction,
    Structure,
    Tree,
    count,
    junction,
    negate,
    reach,
)
from ...ground.problem import Template, per_template
from ...ground.transitive import Transitive
from .cuts import Connection, Cycles
from .rewriting import LARGEST_COEFFICIENT, digits, small_rows

Key = TypeVar("Key")
Value = TypeVar("Value")

# Coefficients by column, with the constant under ONE.
Linear: TypeAlias = dict[int, float]
ONE = -1
_TRUE: Linear = {ONE: 1}
_MOST_EDGES = 4_000_000


def columns_of(size: int) -> int:
    """A two-way decision is one column, for its second label. Any other has a column a label."""
    return 1 if size == 2 else size


class Encoding(NamedTuple):
    """Rows over some columns of the template's variables, and then over helper columns."""

    lengths: Ints
    columns: Ints
    values: Floats
    lower: Floats
    upper: Floats
    flow_rows: Bools  # rows and columns that only the MIP needs, as it cannot add cuts
    owners: Ints  # for each column of a variable: the variable
    places: Ints  # and which of its columns it is
    helper_upper: Floats
    helper_integer: Bools
    helper_charged: Floats  # how many times a unit of it costs the rule's penalty
    helper_flow: Bools
    connections: list[Connection | Cycles]
    unavoidable: float  # how many times every answer pays the penalty, beyond what the helpers charge


def _combine(*weighted: tuple[float, Linear]) -> Linear:
    total: Linear = defaultdict(int)  # whole coefficients stay exact, however long
    for weight, linear in weighted:
        for column, value in linear.items():
            total[column] += weight * value
    return total


def _grouped(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _is_small(linear: Linear) -> bool:
    return all(abs(value) <= LARGEST_COEFFICIENT for column, value in linear.items() if column != ONE)


def _ones(columns: Iterable[int]) -> Linear:
    return dict.fromkeys(columns, 1)


class _Encoder:
    """`imply(z, formula)` makes the formula hold where z is 1. z is a whole-valued sum that is at most 1."""

    def __init__(self, sizes: Sequence[int], whole: bool = False, long_table: int = 0) -> None:
        self._sizes, self._whole, self._long_table = sizes, whole, long_table
        self._first = list(accumulate(map(columns_of, sizes), initial=0))
        self._rows: list[tuple[Linear, float, float, bool]] = []
        self._helpers: list[tuple[float, bool, float, bool]] = []
        self._connections: list[Connection | Cycles] = []
        self._values: dict[Formula, Linear] = {}
        self._unavoidable = 0.0

    def helper(self, upper: float = 1, integer: bool = True, charged: float = 0, flow: bool = False) -> int:
        self._helpers.append((upper, integer, charged, flow))
        return self._first[-1] + len(self._helpers) - 1

    def row(self, linear: Linear, lower: float = 0, upper: float = math.inf, flow: bool = False) -> None:
        constant = linear.get(ONE, 0)
        terms = {column: value for column, value in linear.items() if value and column != ONE}
        self._rows.append((terms, lower - constant, upper - constant, flow))

    def takes(self, variable: int, labels: Iterable[int]) -> Linear:
        first = self._first[variable]
        if self._sizes[variable] != 2:
            return _ones(first + label for label in labels)
        by_label: tuple[Linear, Linear] = {ONE: 1, first: -1}, {first: 1}
        return _combine(*((1, by_label[label]) for label in labels))

    def value(self, formula: Formula) -> Linear:
        """A sum that is 1 where the formula holds and 0 elsewhere."""
        if isinstance(formula, bool):
            return {ONE: formula}
        if isinstance(formula, Is):
            inside = self.takes(formula.variable, sorted(formula.labels))
            return inside if formula.positive else _combine((1, _TRUE), (-1, inside))
        if formula not in self._values:
            helper = self.helper()
            self.imply({helper: 1}, formula)
            self.imply({ONE: 1, helper: -1}, negate(formula))
            self._values[formula] = {helper: 1}
            self._values[negate(formula)] = {ONE: 1, helper: -1}
        return self._values[formula]

    def imply(self, z: Linear, formula: Formula) -> None:
        if isinstance(formula, bool | Is):
            self.row(_combine((1, self.value(formula)), (-1, z)))
        elif isinstance(formula, Junction) and formula.conjunction:
            for part in formula.parts:
                self.imply(z, part)
        elif isinstance(formula, Junction):
            self._any(z, formula.parts)
        elif isinstance(formula, Count) and formula.positive:
            self._bound(z, formula)
        elif isinstance(formula, Count):
            below, above = (
                count(formula.terms, -math.inf, formula.low - 1),
                count(formula.terms, formula.high + 1, math.inf),
            )
            self.imply(z, junction([below, above], False))
        elif isinstance(formula, Transitive) and formula.positive and not self._whole:
            self._cycles(z, formula)
        elif isinstance(formula, Structure):
            self.imply(z, formula.decomposed)
        elif isinstance(formula, Accepts):
            self._follow(z, formula.variables, unrolled(formula, _check_edges))
        elif isinstance(formula, Among) and (diagram := self._merged(formula)):
            self._follow(z, formula.variables, diagram)
        elif isinstance(formula, Among):
            (self._allow if formula.positive else self._forbid)(z, formula)
        else:
            (self._tree if formula.positive else self._not_tree)(z, formula)

    def _any(self, z: Linear, parts: Sequence[Formula]) -> None:
        *others, last = sorted(parts, key=lambda part: not isinstance(part, Is))
        escapes = []
        for part in others:
            if isinstance(part, Is):
                escapes.append(self.value(part))
            else:
                escapes.append({self.helper(): 1})
                self.imply(escapes[-1], part)
        self.imply(_combine((1, z), *((-1, escape) for escape in escapes)), last)

    def _bound(self, z: Linear, bound: Count) -> None:
        """Where z is 1, the count is within its bounds."""
        factor = math.gcd(*(weight for weight, _ in bound.terms))
        terms = [(weight // factor, term) for weight, term in bound.terms]
        low, high = -(-bound.low // factor), bound.high // factor
        total = _combine(*((weight, self.value(term)) for weight, term in terms))
        least, most = reach(terms)
        if z == _TRUE and low <= high and _is_small(total):
            self.row(total, low if low > least else -math.inf, high if high < most else math.inf)
            return
        if low > least:
            self._at_least(_combine((1, total), (least - low, z)), least)
        if high < most:
            self._at_least(_combine((-1, total), (high - most, z)), -most)

    def charge(self, graded: Graded) -> None:
        """Where the condition holds, helpers pay for each unit by which the count misses."""
        applies, bound = self.value(graded.condition), graded.bound
        for sign, low in ((1, bound.low), (-1, -bound.high)):
            terms = [(sign * weight, term) for weight, term in bound.terms]
            least, most = reach(terms)
            if low > most and graded.condition is True:
                self._unavoidable += low - most
            elif low > most:
                self.row(_combine((1, {self.helper(charged=low - most): 1}), (-1, applies)))
            gap = min(low, most) - least
            if gap > 0:
                slack: Linear = {self.helper(top, charged=worth): worth for worth, top in digits(gap)}
                total = _combine(*((weight, self.value(term)) for weight, term in terms))
                self._at_least(_combine((1, total), (1, slack), (-gap, applies)), least)

    def _at_least(self, linear: Linear, least: int) -> None:
        """A row of whole coefficients, of any size, over whole-valued columns."""
        if _is_small(linear):
            self.row(linear, least)
            return

        def upper(column: int) -> int:
            return 1 if column < self._first[-1] else int(self._helpers[column - self._first[-1]][0])

        terms = {column: int(value) for column, value in linear.items() if column != ONE}
        for row, bound in small_rows(terms, least - int(linear.get(ONE, 0)), upper, self.helper):
            # Whole sums gain nothing by the slack. Without it, a chain of tight rows can look infeasible to the LP.
            self.row(dict(row), bound - 0.25)

    def _merged(self, table: Among) -> Diagram | None:
        """The table as a diagram, if that has fewer edges than it has rows."""
        sizes, rows = [self._sizes[variable] for variable in table.variables], len(table.rows)
        if len(sizes) < 3 or rows < self._long_table or rows * max(sizes) > 10 * _MOST_EDGES:
            return None
        diagram = of_table(table, sizes, lambda _: None)
        return diagram if diagram.edges < rows else None

    def _follow(self, z: Linear, variables: Sequence[int], diagram: Diagram) -> None:
        """A flow of z runs through the diagram on the edges of the chosen labels. Alone, its LP is exact."""
        _check_edges(diagram.edges)
        entering: dict[int, Linear] = {0: z}
        for variable, edges in zip(variables, paths(diagram, FALSE).edges, strict=True):
            columns = [self.helper(integer=False) for _ in edges]
            leaving, labelled, arriving = (_grouped(zip(ends, columns, strict=True)) for ends in edges.T.tolist())
            for state, flow in entering.items():
                self.row(_combine((1, _ones(leaving.get(state, ()))), (-1, flow)))
            for label, label_columns in labelled.items():
                self.row(_combine((1, self.takes(variable, [label])), (-1, _ones(label_columns))))
            entering = {state: _ones(state_columns) for state, state_columns in arriving.items()}

    def _allow(self, z: Linear, table: Among) -> None:
        rows = table.rows.tolist()
        if len(table.variables) > 2:
            chosen = [self.helper(integer=False) for _ in rows]
            self.row(_combine((1, _ones(chosen)), (-1, z)))
            for variable, labels in zip(table.variables, table.rows.T.tolist(), strict=True):
                for label, columns in _grouped(zip(labels, chosen, strict=True)).items():
                    self.row(_combine((1, self.takes(variable, [label])), (-1, _ones(columns))))
            return
        # Labels with the same partners share a row, which makes the LP of a tree-shaped hierarchy exact.
        for side in (0, 1):
            variable, other = table.variables[side], table.variables[1 - side]
            partners = _grouped((row[side], row[1 - side]) for row in rows)
            alike = _grouped((tuple(partners.get(label, ())), label) for label in range(self._sizes[variable]))
            # Where the rule may be broken, each row has its own slack. One for them all would be a weak relaxation.
            slacks = [] if z == _TRUE or len(alike) < 3 else [self.helper(integer=False) for _ in alike]
            for at, (theirs, ours) in enumerate(alike.items()):
                slack: Linear = {slacks[at]: 1} if slacks else _combine((1, _TRUE), (-1, z))
                self.row(_combine((1, self.takes(other, theirs)), (-1, self.takes(variable, ours)), (1, slack)))
            if slacks:
                self.row(_combine((-1, _ones(slacks)), (-1, z)), -1)

    def _forbid(self, z: Linear, table: Among) -> None:
        *leading, last = table.variables
        for prefix, labels in _grouped((tuple(row[:-1]), row[-1]) for row in table.rows.tolist()).items():
            matched = [self.takes(variable, [label]) for variable, label in zip(leading, prefix, strict=True)]
            total = _combine((1, z), (1, self.takes(last, labels)), *((1, linear) for linear in matched))
            self.row(total, -math.inf, len(table.variables))

    def _tree(self, z: Linear, tree: Tree) -> None:
        for degree in _degrees(tree):
            self.imply(z, degree)
        switch = self.helper(integer=False)
        self.row(_combine((1, {switch: 1}), (-1, z)))
        arcs: list[tuple[int, int, int]] = []
        for (tail, head), edge in zip(tree.ends, tree.edges, strict=True):
            chosen = self.value(edge)
            if tree.directed and len(chosen) == 1 and ONE not in chosen:
                arcs.append((tail, head, min(chosen)))
                continue
            # An undirected edge is given a direction, as cuts on arcs are tighter than cuts on edges.
            ways = [
                (a, b, self.helper(integer=False)) for a, b in [(tail, head), (head, tail)][: 2 - tree.directed] if b
            ]
            self.row(_combine((1, chosen), (-1, _ones(column for _, _, column in ways))))
            arcs += [way for way in ways if tail != head]
        flows = [self.helper(tree.nodes, integer=False, flow=True) for _ in arcs]
        entering: list[Linear] = [{switch: -1} for _ in range(tree.nodes)]
        balance: list[Linear] = [{switch: -1} for _ in range(tree.nodes)]
        for (tail, head, column), flow in zip(arcs, flows, strict=True):
            self.row({column: tree.nodes - 1, flow: -1}, flow=True)
            entering[head][column] = entering[head].get(column, 0) + 1
            balance[head][flow], balance[tail][flow] = 1, -1
        for node in range(1, tree.nodes):
            self.row(balance[node], flow=True)
            if not tree.directed:
                self.row(entering[node])
        tails, heads, columns = np.array(arcs, int).reshape(-1, 3).T
        self._connections.append(Connection(tree.nodes, tails, heads, columns, switch))

    def _cycles(self, z: Linear, pairs: Transitive) -> None:
        switch, opposite = self.helper(), []
        self.row(_combine((1, {switch: 1}), (-1, z)))
        columns: dict[int, None] = {}
        for term in pairs.terms:
            if isinstance(term, Is) and self._sizes[term.variable] == 2 and len(term.labels) == 1:
                column, against = self._first[term.variable], (1 in term.labels) != term.positive
            else:
                column = ONE
            if column == ONE or column in columns:
                column, against = self.helper(), False
                self.row(_combine((1, {column: 1}), (-1, self.value(term))), 0, 0)
            columns[column] = None
            opposite.append(against)
        ends, arcs = np.array(pairs.ends), np.array(list(columns))
        self._connections.append(Cycles(pairs.nodes, ends, arcs, np.array(opposite), switch, pairs.symmetric))

    def _not_tree(self, z: Linear, tree: Tree) -> None:
        """Either a degree is wrong, or no edge enters some set of nodes that lacks node 0."""
        cut_off: list[Linear] = [{}, *({self.helper(): 1.0} for _ in range(1, tree.nodes))]
        for (tail, head), edge in zip(tree.ends, tree.edges, strict=True):
            for a, b in [(tail, head), (head, tail)][: 2 - tree.directed]:
                self.row(_combine((1, cut_off[b]), (-1, cut_off[a]), (1, self.value(edge))), -math.inf, 1)
        self.imply(_combine((1, z), *((-1, node) for node in cut_off)), negate(junction(_degrees(tree), True)))

    def finish(self) -> Encoding:
        linears, lower, upper, flow = zip(*self._rows, strict=True) if self._rows else ((), (), (), ())
        helpers = np.array(self._helpers, float).reshape(-1, 4).T
        # Of the variables' columns, only those in use are kept: a count over many labels reads one of each.
        first, columns = np.array(self._first), np.fromiter(chain.from_iterable(linears), int)
        cut = [each.arcs for each in self._connections]
        used = np.unique(np.concatenate([columns, *cut, first[-1] + np.arange(len(self._helpers))]))
        label_columns = used[used < first[-1]]
        owners = np.searchsorted(first, label_columns, "right") - 1
        return Encoding(
            np.array([len(linear) for linear in linears], int),
            np.searchsorted(used, columns),
            np.fromiter(chain.from_iterable(linear.values() for linear in linears), float),
            np.array(lower, float),
            np.array(upper, float),
            np.array(flow, bool),
            owners,
            label_columns - first[owners],
            helpers[0],
            helpers[1] > 0,
            helpers[2],
            helpers[3] > 0,
            [
                each._replace(arcs=np.searchsorted(used, each.arcs), switch=int(np.searchsorted(used, each.switch)))
                for each in self._connections
            ],
            self._unavoidable,
        )


def _check_edges(edges: int) -> None:
    if edges > _MOST_EDGES:
        raise TooLargeError(f"a rule's automaton has more than {_MOST_EDGES:,} moves over this example's cells")


def _degrees(tree: Tree) -> list[Formula]:
    """With these counts right, connected edges are a tree."""
    if not tree.directed:
        return [count([(1, edge) for edge in tree.edges], tree.nodes - 1, tree.nodes - 1)]
    entering = _grouped((head, (1, edge)) for (_, head), edge in zip(tree.ends, tree.edges, strict=True))
    return [count(entering.get(node, []), 1, 1) for node in range(1, tree.nodes)]


@per_template
def _encodings(template: Template) -> dict[tuple[bool, bool, int], Encoding]:
    return {}


def encode_rule(template: Template, soft: bool, whole: bool, long_table: int) -> Encoding:
    known, constraint = _encodings(template), template.constraint
    key = (soft, whole, long_table)
    if key not in known:
        encoder = _Encoder(template.sizes, whole, long_table)
        if isinstance(constraint, Graded):
            encoder.charge(constraint)
        else:
            encoder.imply({ONE: 1, encoder.helper(charged=1): -1} if soft else _TRUE, constraint)
        known[key] = encoder.finish()
    return known[key]
