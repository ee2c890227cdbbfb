"""Write a problem as a factor graph of three kinds: dense tables, bounded sums, and edges that must have no cycle.

Whatever else a rule says takes helper variables. The decisions determine every helper, so no answer counts twice.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, offsets
from ...base.errors import TooLargeError
from ...ground import diagrams
from ...ground.check import breach_table, breach_test, label_mask, shortfall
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
    abstract,
    count,
    junction,
    negate,
    reach,
    rename,
    scope,
)
from ...ground.problem import Family, Problem

MOST_LABELS = 500_000
_MOST_CELLS = 20_000_000
_A_TABLE = 100  # cells that take as long to handle as one more table does
_NARROW = {1: math.inf, 2: 1 << 24, 3: 1 << 18}  # by its number of variables, the most cells of a rule that is tabled
_FEW_CELLS = 512  # the same, for more variables
_LARGEST_TOTAL = 1 << 60
_FEW_TOTALS, _MOST_TOTALS = 256, 5000  # for which a count has a helper with a label a total; and if it needs one
_NO_FAMILY = -1


class StridedTable(NamedTuple):
    """A table whose cell for some labels is the number at `base`, plus each variable's label times its stride."""

    base: int
    variables: tuple[int, ...]
    strides: tuple[int, ...]


class BoundedSums(NamedTuple):
    """Hard bounds on sums. A term of a sum is one variable, with a whole gain for each of its labels."""

    low: Ints
    high: Ints
    owners: Ints  # [term]: its sum. The terms of one sum are consecutive.
    variables: Ints  # [term]
    starts: Ints  # [term]: where its gains start, and then how many there are
    gains: Ints


class SwitchedEdges(NamedTuple):
    """Edges that labels switch on. They must form no cycle; or, if there is a `witness`, do so just when it is 1."""

    nodes: int
    edges: Ints  # [edge, (variable, label, one end, other end)]
    witness: int | None


class FactorGraph:
    """The tables read one array of numbers: an example's vector of scores, and then the `constants`.

    Table v is variable v's own scores. Raises TooLargeError if the graph would not fit in memory.
    """

    def __init__(self, problem: Problem) -> None:
        if problem.sizes.sum() > MOST_LABELS:
            raise TooLargeError(f"it has more than {MOST_LABELS:,} labels")
        self.sizes: list[int] = problem.sizes.tolist()  # of the decisions, and then of the helpers
        self.positions = list(range(len(self.sizes)))  # a helper has that of the last decision that it depends on
        self.forests: list[SwitchedEdges] = []
        self.width = problem.width  # where the constants start
        self.cells = 0
        self._rules: list[StridedTable] = []
        self._own = [
            StridedTable(start, (at,), (1,)) for at, start in enumerate(problem.starts[: len(self.sizes)].tolist())
        ]
        self._bounded: list[tuple[dict[int, Ints], int, int]] = []
        self._totals: dict[Hashable, int] = {}  # by its gains, the helper that is a count's total
        self._constants: list[Floats] = [np.zeros(0)]
        self._charged: list[Ints] = [np.zeros(0, int)]
        self._next_base = problem.width

        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            for variables, base in zip(factor.variables.tolist(), problem.starts[blocks].tolist(), strict=True):
                self._add_lookup(base, variables)
        for number, family in enumerate(problem.families):
            self._add_family(number, family)

        self.tables = self._own + self._rules
        self.constants = np.concatenate(self._constants)
        self.charged = np.concatenate(self._charged)  # [constant]: the family whose penalty it is, or -1
        self.sums = _packed(self._bounded)

    def _add_family(self, number: int, family: Family) -> None:
        members, constraint = family.variables.tolist(), family.template.constraint
        penalties = [math.inf] * len(members) if family.penalties is None else family.penalties.tolist()
        charged = _NO_FAMILY if family.penalties is None else number
        if _is_narrow(family.template.sizes):
            breaches = breach_table(family.template) if family.template.sizes else _breaches_of_constant(family)
            bases = {penalty: self._keep(_cost(breaches, penalty), charged) for penalty in dict.fromkeys(penalties)}
            for variables, penalty in zip(members, penalties, strict=True):
                self._add_lookup(bases[penalty], variables)
            return
        for variables, penalty in zip(members, penalties, strict=True):
            if isinstance(constraint, Graded):
                condition, bound = (rename(each, variables.__getitem__) for each in constraint)
                assert isinstance(bound, Count)
                switch, applies = self._signal(condition)
                total, misses = self._misses(bound, by_how_much=True)
                self._add_table([switch, total], _cost(np.outer(applies, misses), penalty), number)
            elif family.penalties is None:
                self._require(rename(constraint, variables.__getitem__))
            else:
                variable, holds = self._signal(rename(constraint, variables.__getitem__))
                self._add_table([variable], _cost(~holds, penalty), number)

    def _require(self, formula: Formula) -> None:
        if isinstance(formula, Structure):
            self._require(formula.decomposed)
        elif isinstance(formula, Junction) and formula.conjunction:
            for part in formula.parts:
                self._require(part)
        elif tabled := self._tabled(formula):
            variables, holds = tabled
            self._allow(variables, holds)
        elif isinstance(formula, Junction):
            self._require(_as_count(formula))
        elif isinstance(formula, Count) and formula.positive:
            self._bound(self._gains(formula), formula.low, formula.high)
        elif isinstance(formula, Tree) and formula.positive:
            self._require(_degrees(formula))
            self._add_forest(formula, None)
        else:
            variable, holds = self._signal(formula)
            self._allow([variable], holds)

    def _signal(self, formula: Formula) -> tuple[int, Bools]:
        """A variable, which may be a new helper, and for each of its labels whether the formula is true."""
        if isinstance(formula, bool):
            return self._helper(1, []), np.array([formula])
        if isinstance(formula, Is):
            return formula.variable, label_mask(formula, self.sizes[formula.variable])
        if isinstance(formula, Structure):
            return self._signal(formula.decomposed)
        if tabled := self._tabled(formula):
            variables, holds = tabled
            if len(variables) == 1:
                return variables[0], holds
            helper = self._helper(2, variables)
            self._allow([*variables, helper], np.stack([~holds, holds], axis=-1))
            return helper, np.array([False, True])
        if isinstance(formula, Junction):
            return self._signal(_as_count(formula))
        if isinstance(formula, Count):
            variable, misses = self._misses(formula, by_how_much=False)
            return variable, (misses == 0) == formula.positive
        if isinstance(formula, Tree):
            witness = self._helper(2, scope(formula))
            self._add_forest(formula, witness)
            variable, is_tree = self._signal(junction([Is(witness, frozenset({0})), _degrees(formula)], True))
            return variable, is_tree == formula.positive
        return self._follow(formula)

    def _tabled(self, formula: Formula) -> tuple[list[int], Bools] | None:
        """Its variables, and its truth for each tuple of their labels; None if those are too many."""
        variables = scope(formula)
        sizes = [self.sizes[variable] for variable in variables]
        if not _is_narrow(sizes):
            return None
        self._spend(math.prod(sizes))
        tuples = np.indices(sizes, np.int32).reshape(len(sizes), math.prod(sizes)).T
        return variables, ~breach_test(abstract(formula)[0], sizes)(tuples).reshape(sizes)

    def _follow(self, formula: Among | Accepts) -> tuple[int, Bools]:
        """Read the variables in turn, with a helper for the state after each."""
        if isinstance(formula, Accepts):
            diagram = diagrams.unrolled(formula, self._spend)
        else:
            diagram = diagrams.of_table(formula, [self.sizes[each] for each in formula.variables], self._spend)
        found, before = diagrams.paths(diagram, None), self._helper(1, [])
        for variable, edges, states in zip(formula.variables, found.edges, found.states, strict=True):
            after = self._helper(len(states), [before, variable])
            sizes = [self.sizes[each] for each in (before, variable, after)]
            self._spend(math.prod(sizes))
            moves = np.zeros(sizes, bool)
            moves[tuple(edges.T)] = True
            self._allow([before, variable, after], moves)
            before = after
        return before, found.states[-1] == diagrams.TRUE

    def _gains(self, bound: Count) -> dict[int, Ints]:
        """By variable, what each label adds to the count."""
        if sum(abs(weight) for weight, _ in bound.terms) > _LARGEST_TOTAL:
            raise TooLargeError("a sum has too many digits")
        gains: dict[int, Ints] = {}
        for weight, term in bound.terms:
            variable, holds = self._signal(term)
            gains[variable] = gains.get(variable, 0) + weight * holds.astype(np.int64)
        return gains

    def _misses(self, bound: Count, by_how_much: bool) -> tuple[int, Array]:
        """A variable, and for each of its labels by how much the count then misses its bounds, or only whether."""
        gains = self._gains(bound)
        if len(gains) == 1:
            ((variable, by_label),) = gains.items()
            return variable, shortfall(bound, by_label)
        totals = _totals(gains, _MOST_TOTALS if by_how_much else _FEW_TOTALS)
        least, most = reach(bound.terms)
        if totals is not None:
            # One helper for the total serves every rule about it, so that a lookahead counts the sum only once.
            key = tuple((variable, gains[variable].tobytes()) for variable in sorted(gains))
            if key not in self._totals:
                self._totals[key] = self._helper(len(totals), gains)
                self._bound(gains | {self._totals[key]: -totals}, 0, 0)
            return self._totals[key], shortfall(bound, totals)
        if by_how_much:
            raise TooLargeError(f"a soft bound has more than {_MOST_TOTALS:,} totals")

        # The helper says only whether the total lies below, within or above the bounds.
        firsts = np.array(sorted({least, *(each for each in (bound.low, bound.high + 1) if least < each <= most)}))
        lasts = np.append(firsts[1:] - 1, most)
        helper = self._helper(len(firsts), gains)
        self._bound(gains | {helper: -firsts}, 0, most - least)
        self._bound(gains | {helper: -lasts}, least - most, 0)
        return helper, shortfall(bound, firsts)

    def _add_forest(self, tree: Tree, witness: int | None) -> None:
        edges = []
        for ends, term in zip(tree.ends, tree.edges, strict=True):
            if term is not False:
                variable, holds = self._signal(term)
                edges += [(variable, label, *ends) for label in np.flatnonzero(holds).tolist()]
        self.forests.append(SwitchedEdges(tree.nodes, np.array(edges, np.int64).reshape(-1, 4), witness))

    def _bound(self, gains: dict[int, Ints], low: int, high: int) -> None:
        self._spend(sum(map(len, gains.values())))
        self._bounded.append((gains, low, high))

    def _helper(self, size: int, inputs: Iterable[int]) -> int:
        self.positions.append(max((self.positions[variable] for variable in inputs), default=0))
        self._own.append(StridedTable(self._keep(np.zeros(size), _NO_FAMILY), (len(self.sizes),), (1,)))
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _allow(self, variables: Sequence[int], allowed: Bools) -> None:
        self._add_table(variables, _cost(~allowed, math.inf), _NO_FAMILY)

    def _add_table(self, variables: Sequence[int], values: Floats, family: int) -> None:
        self._add_lookup(self._keep(values, family), variables)

    def _keep(self, values: Floats, family: int) -> int:
        """Add to the constants, and return where these start."""
        self._constants.append(values.ravel())
        self._charged.append(np.full(values.size, family))
        self._next_base += values.size
        return self._next_base - values.size

    def _add_lookup(self, base: int, variables: Sequence[int]) -> None:
        """The table lies in row-major order. A variable that it reads twice runs along its diagonal."""
        strides: dict[int, int] = defaultdict(int)
        stride = 1
        for variable in reversed(variables):
            strides[variable] += stride
            stride *= self.sizes[variable]
        self._spend(stride + _A_TABLE)
        self._rules.append(StridedTable(base, tuple(strides), tuple(strides.values())))

    def _spend(self, cells: int) -> None:
        self.cells += cells
        if self.cells > _MOST_CELLS:
            raise TooLargeError(f"its rules take more than {_MOST_CELLS:,} numbers to write out")


def _is_narrow(sizes: Sequence[int]) -> bool:
    return len(sizes) <= 32 and math.prod(sizes) <= _NARROW.get(len(sizes), _FEW_CELLS)


def _breaches_of_constant(family: Family) -> Array:
    return breach_test(family.template.constraint, ())(np.zeros((1, 0), int))


def _cost(breaches: Array, penalty: float) -> Floats:
    """What it adds to the objective to break a rule so many times. A hard rule's penalty is infinite."""
    return np.where(breaches, -penalty * np.maximum(breaches, 1), 0.0)


def _totals(gains: dict[int, Ints], most: int) -> Ints | None:
    """All that the gains can add up to; None if those are more than `most`."""
    totals = np.zeros(1, np.int64)
    for by_label in gains.values():
        totals = np.unique(totals[:, None] + np.unique(by_label))
        if len(totals) > most:
            return None
    return totals


def _as_count(formula: Junction) -> Formula:
    parts = len(formula.parts)
    return count([(1, part) for part in formula.parts], parts if formula.conjunction else 1, parts)


def _degrees(tree: Tree) -> Formula:
    """What, together with having no cycle, makes the edges a tree."""
    at_node: list[list[tuple[int, Formula]]] = [[] for _ in range(tree.nodes)]
    loops = []
    for (tail, head), edge in zip(tree.ends, tree.edges, strict=True):
        if tail == head:
            loops.append(negate(edge))
        for node in {head} if tree.directed else {tail, head}:
            at_node[node].append((1, edge))
    if tree.directed:
        degrees = [count(terms, min(node, 1), min(node, 1)) for node, terms in enumerate(at_node)]
    else:
        # That each node has an edge follows from the rest, but a beam would find it out too late.
        degrees = [count(terms, min(tree.nodes - 1, 1), math.inf) for terms in at_node]
        degrees.append(count([(1, edge) for edge in tree.edges], tree.nodes - 1, tree.nodes - 1))
    return junction([*loops, *degrees], True)


def _packed(bounded: Sequence[tuple[dict[int, Ints], int, int]]) -> BoundedSums:
    def whole(numbers: Iterable[int]) -> Ints:
        return np.fromiter(numbers, np.int64)

    gains = [by_label for by_variable, _, _ in bounded for by_label in by_variable.values()]
    return BoundedSums(
        low=whole(low for _, low, _ in bounded),
        high=whole(high for _, _, high in bounded),
        owners=np.arange(len(bounded)).repeat(whole(len(by_variable) for by_variable, _, _ in bounded)),
        variables=whole(variable for by_variable, _, _ in bounded for variable in by_variable),
        starts=offsets(whole(map(len, gains))),
        gains=np.concatenate([np.zeros(0, np.int64), *gains]),
    )
