"""Write one constraint as sparse tables, through helper variables that the decisions fully determine."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Ints
from ...ground.check import breach_test, label_mask, shortfall, truth_test
from ...ground.diagrams import (
    FALSE,
    TRUE,
    Adder,
    Diagram,
    Spend,
    layer_of,
    minimal,
    of_table,
    or_labels,
    paths,
    running_totals,
    unrolled,
)
from ...ground.formula import (
    Accepts,
    Among,
    Constraint,
    Count,
    Formula,
    Graded,
    Is,
    Junction,
    Structure,
    Tree,
    abstract,
    junction,
    rename,
    scope,
)
from ...ground.problem import Template
from .relations import OverBudget, Relation, Relations, all_rows, is_late

# For each variable that is read: for each of its labels, the terms that it makes true.
Readings = Sequence[Sequence[tuple[int, ...]]]

_ROWS_A_STEP = 32  # a step in Python costs about as much as this many rows of a join


def tree_diagram(tree: Tree, terms_read: Sequence[Sequence[int]], readings: Readings, spend: Spend) -> Diagram:
    forest = TreeStates(tree, terms_read)
    states, layers = [forest.start], []
    for at, by_label in enumerate(readings):
        kinds = {true_terms: kind for kind, true_terms in enumerate(dict.fromkeys(by_label))}
        spend(len(states) * (len(kinds) * _ROWS_A_STEP + len(by_label)))
        numbers: dict[Hashable, int] = {False: FALSE, True: TRUE}
        moves = [numbers.setdefault(forest.step(at, state, kind), len(numbers)) for state in states for kind in kinds]
        layers.append(layer_of(np.reshape(moves, (len(states), len(kinds)))[:, [kinds[each] for each in by_label]]))
        states = list(numbers)[2:]
    diagram = minimal(layers, [])
    return diagram if tree.positive else diagram.negated()


class TreeStates:
    """Tracks which nodes are joined and which have a head, forgetting each node after its last edge.

    A step ends in True or False once nothing later can change the verdict, as the last step always does.
    """

    def __init__(self, tree: Tree, terms_read: Sequence[Sequence[int]]) -> None:
        self._tree = tree
        self._last_edge = dict.fromkeys(range(tree.nodes), 0)
        self._last_arc = dict.fromkeys(range(1, tree.nodes), 0)
        for at, edges in enumerate(terms_read):
            for edge in edges:
                head, word = tree.ends[edge]
                self._last_edge[head] = self._last_edge[word] = self._last_arc[word] = at
        self._final = len(terms_read) - 1
        self.start: Any = (tuple(range(tree.nodes)), frozenset())

    def step(self, at: int, state: tuple[tuple[int, ...], frozenset[int]], true_terms: tuple[int, ...]) -> Hashable:
        parts, headed = state
        for edge in true_terms:
            head, word = self._tree.ends[edge]
            if parts[head] == parts[word] or word in headed:
                return False
            merged, into = parts[word], parts[head]
            parts = tuple(into if part == merged else part for part in parts)
            headed |= {word} if self._tree.directed else set()
        if self._tree.directed:
            settled = {word for word, last in self._last_arc.items() if last == at}
            if not settled <= headed:
                return False
            headed -= settled
        if at == self._final:
            return len(set(parts) - {-1}) == 1
        names = {-1: -1}
        live = tuple(
            -1 if self._last_edge[node] <= at else names.setdefault(part, len(names)) for node, part in enumerate(parts)
        )
        # A part whose nodes are all forgotten can no longer join the rest.
        return set(parts) <= names.keys() and (live, headed)


class Tabling(NamedTuple):
    """Up to how many cells a constraint is simply tried on every combination of labels."""

    of_two: int = 1 << 24  # variables
    of_three: int = 1 << 18
    of_any: int = 0
    in_a_sweep: int = 256
    uncompressed: int = 4096  # in a table that allows more, the labels that it treats alike are merged

    def is_narrow(self, sizes: Sequence[int]) -> bool:
        limit = max({2: self.of_two, 3: self.of_three}.get(len(sizes), 0), self.of_any)
        return len(sizes) < 2 or (len(sizes) <= 32 and math.prod(sizes) <= limit)


class Piece(NamedTuple):
    """A piece is one sparse table of a lowered rule, with its variables."""

    relation: Relation
    variables: tuple[int, ...]


class Signal(NamedTuple):
    """A value that is a function of one variable."""

    variable: int
    values: Array


def is_table(constraint: Constraint) -> bool:
    return isinstance(constraint, Among) and constraint.positive


class Lowering:
    """Tables over variables 0, 1, ... of the given sizes, and then over the helpers that it adds."""

    def __init__(self, relations: Relations, sizes: Sequence[int], tabling: Tabling, budget: int) -> None:
        self._relations = relations
        self._tabling = tabling
        self._budget = budget
        self.sizes = list(sizes)
        self.pieces: list[Piece] = []
        self.breaches: Ints = np.zeros(0, int)  # for a soft constraint, what each entry of the last piece stands for

    def require_together(self, members: Sequence[tuple[Template, tuple[int, ...]]]) -> None:
        """Hard constraints that each cover all the variables, in the given order, as one table."""
        variables = tuple(range(len(self.sizes)))
        for template, order in members:
            if isinstance(template.constraint, Among) and template.constraint.positive:
                rows = template.constraint.rows[:, np.argsort(order)]
                for other, columns in members:
                    if (other, columns) != (template, order):
                        rows = rows[~breach_test(other.constraint, other.sizes)(rows[:, columns])]
                self._add(variables, rows)
                return
        allowed = np.ones(self.sizes, bool)
        for template, order in members:
            _forbid(allowed.transpose(order), template)
        self._add_dense(variables, allowed)

    def require(self, formula: Formula) -> None:
        if isinstance(formula, Among) and formula.positive:
            self._add(formula.variables, formula.rows)
        elif isinstance(formula, Structure):
            self.require(formula.decomposed)
        elif self._is_narrow(formula):
            variables, rows, broken = self._tabulate(formula)
            self._add(variables, rows[~broken])
        elif isinstance(formula, Junction) and formula.conjunction:
            for part in formula.parts:
                self.require(part)
        elif isinstance(formula, Junction) and (clauses := _distributed(formula)):
            for clause in clauses:
                self.require(clause)
        elif isinstance(formula, Junction) and (bound := _only_sum(formula)):
            self._require_unless(bound, [part for part in formula.parts if isinstance(part, Is)])
        else:
            self._run(formula, required=True)

    def _require_unless(self, bound: Count, literals: Sequence[Is]) -> None:
        """A sum that a label of one of its own variables can lift, as something else does, is still one diagram."""
        # A literal is read together with the terms that read its variable, so that no layer waits for a later one.
        scopes = {variable: frozenset(scope(term)) for _, term in bound.terms for variable in scope(term)}
        by_scope: dict[frozenset[int], list[Formula]] = defaultdict(list)
        for literal in literals:
            by_scope[scopes.get(literal.variable, frozenset([literal.variable]))].append(literal)
        lifting = [junction(each, False) for each in by_scope.values()]
        signals = self._read([*(term for _, term in bound.terms), *lifting])
        adders = _adders_of([*(weight for weight, _ in bound.terms), *[0] * len(lifting)], signals)
        lifted = _adders_of([0] * len(bound.terms) + [1] * len(lifting), signals)
        diagram = minimal(running_totals(adders, (bound.low, bound.high), self._spend)[0], [])
        diagram = or_labels(diagram if bound.positive else diagram.negated(), [each.gains[0] > 0 for each in lifted])
        self.chain(diagram, list(signals), FALSE)

    def charge(self, constraint: Constraint) -> None:
        """A soft constraint: its last piece has an entry for each number of breaches."""
        if self._is_narrow(constraint):
            variables, rows, breaches = self._tabulate(constraint)
        elif isinstance(constraint, Graded):
            read, adders = self._adders(constraint.bound)
            layers, totals = running_totals(adders, None, self._spend)
            last, states = self.chain(Diagram(2, tuple(layers)), read, None)
            totals = totals[states - 2]
            applies = self._signal(constraint.condition)
            variables, rows = (last, applies.variable), all_rows([len(totals), len(applies.values)])
            breaches = shortfall(constraint.bound, totals[rows[:, 0]]) * applies.values[rows[:, 1]]
        else:
            holds = self._signal(constraint)
            variables, rows, breaches = (holds.variable,), all_rows([len(holds.values)]), ~holds.values
        self.breaches, entries = np.unique(breaches.astype(np.int64), return_inverse=True)
        self._add(variables, rows, entries)

    def _is_narrow(self, constraint: Constraint) -> bool:
        sizes = [self.sizes[variable] for variable in scope(constraint)]
        return self._tabling.is_narrow(sizes) and (len(sizes) < 2 or math.prod(sizes) <= self._budget)

    def _tabulate(self, constraint: Constraint) -> tuple[tuple[int, ...], Ints, Array]:
        local, variables = abstract(constraint)
        sizes = [self.sizes[variable] for variable in variables]
        rows = all_rows(sizes)
        return tuple(variables), rows, breach_test(local, sizes)(rows)

    def _helper(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _spend(self, rows: int) -> None:
        self._budget -= rows
        if is_late() or self._budget < 0:
            raise OverBudget

    def _add(self, variables: Sequence[int], rows: Array, entries: Array | None = None) -> None:
        self._spend(len(rows))
        # A variable with one value constrains nothing, and would only tie tables together.
        kept = [at for at, variable in enumerate(variables) if self.sizes[variable] > 1]
        sizes = [self.sizes[variables[at]] for at in kept]
        if entries is not None or len(rows) < math.prod(sizes):
            relation = self._relations.intern(rows[:, kept], sizes, entries)
            self.pieces.append(Piece(relation, tuple(variables[at] for at in kept)))

    def _add_dense(self, variables: Sequence[int], allowed: Bools) -> None:
        """Add a mask. Labels that it treats alike are first merged into classes, where that shrinks it much."""
        classes = list(variables)
        for axis, variable in enumerate(variables):
            if np.count_nonzero(allowed) > self._tabling.uncompressed and allowed.ndim > 1:
                slices = np.packbits(np.moveaxis(allowed, axis, 0).reshape(allowed.shape[axis], -1), axis=1)
                seen: dict[bytes, int] = {}
                kinds = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in slices])
                if 4 * len(seen) <= len(kinds):
                    classes[axis] = self._helper(len(seen))
                    self._add((variable, classes[axis]), np.column_stack([np.arange(len(kinds)), kinds]))
                    allowed = allowed.take(np.unique(kinds, return_index=True)[1], axis)
        if np.count_nonzero(allowed) > self._budget:
            raise OverBudget
        self._add(classes, np.argwhere(allowed))

    def _signal(self, formula: Formula) -> Signal:
        """The formula's truth as a function of one variable, which may be a new helper."""
        if isinstance(formula, bool):
            return Signal(self._helper(1), np.array([formula]))
        if isinstance(formula, Is):
            return Signal(formula.variable, label_mask(formula, self.sizes[formula.variable]))
        if not self._is_narrow(formula):
            return self._signal(formula.decomposed) if isinstance(formula, Structure) else self._run(formula, False)
        variables, rows, broken = self._tabulate(formula)
        if len(variables) == 1:
            return Signal(variables[0], ~broken)
        helper = self._helper(2)
        self._add((*variables, helper), np.column_stack([rows, broken]))
        return Signal(helper, np.array([True, False]))

    def _run(self, formula: Formula, required: bool) -> Signal:
        """Lower a wide formula to a diagram. If it is required, the states that fail it are left out."""
        if isinstance(formula, Junction):
            parts = len(formula.parts)
            formula = Count(tuple((1, part) for part in formula.parts), parts if formula.conjunction else 1, parts)
        read: Sequence[int]
        if isinstance(formula, Among):
            read = formula.variables
            diagram = of_table(formula, [self.sizes[variable] for variable in read], self._spend)
        elif isinstance(formula, Accepts):
            read, diagram = formula.variables, unrolled(formula, self._spend)
        elif isinstance(formula, Tree):
            signals = self._read(formula.edges)
            readings = [
                [tuple(compress(by_term, truths)) for truths in np.array(list(by_term.values())).T.tolist()]
                for by_term in signals.values()
            ]
            read, terms_read = list(signals), [list(by_term) for by_term in signals.values()]
            diagram = tree_diagram(formula, terms_read, readings, self._spend)
        else:
            assert isinstance(formula, Count)
            read, adders = self._adders(formula)
            diagram = minimal(running_totals(adders, (formula.low, formula.high), self._spend)[0], [])
            diagram = diagram if formula.positive else diagram.negated()
        last, verdicts = self.chain(diagram, read, FALSE if required else None)
        return Signal(last, np.resize(verdicts == TRUE, self.sizes[last]))

    def _read(self, terms: Sequence[Formula]) -> dict[int, dict[int, Array]]:
        """The variables behind the terms; and for each, by term, the labels that make it true."""
        signals: dict[int, dict[int, Array]] = {}
        shared = self._shared_signals(terms)
        for term, formula in enumerate(terms or [False]):
            variable, values = shared.get(term) or self._signal(formula)
            self._spend(len(values) // 8)
            signals.setdefault(variable, {})[term] = values
        return signals

    def _shared_signals(self, terms: Sequence[Formula]) -> dict[int, Signal]:
        """By term. Several on the same few variables, as the values of a product are, share one helper."""
        by_scope: dict[frozenset[int], list[int]] = defaultdict(list)
        for term, formula in enumerate(terms):
            if not isinstance(formula, bool | Is) and self._is_narrow(formula):
                by_scope[frozenset(scope(formula))].append(term)
        signals: dict[int, Signal] = {}
        for variables, members in ((sorted(each), members) for each, members in by_scope.items()):
            if len(variables) > 1 and len(members) > 1:
                sizes = [self.sizes[variable] for variable in variables]
                self._spend(math.prod(sizes) * len(members) // 8)
                rows = all_rows(sizes)
                truths = np.array([truth_test(rename(terms[each], variables.index), sizes)(rows) for each in members])
                patterns, kinds = np.unique(truths, axis=1, return_inverse=True)
                helper = self._helper(patterns.shape[1])
                self._add((*variables, helper), np.column_stack([rows, kinds.ravel()]))
                signals |= {term: Signal(helper, values) for term, values in zip(members, patterns, strict=True)}
        return signals

    def _adders(self, bound: Count) -> tuple[list[int], list[Adder]]:
        if bound.is_wide:
            raise OverBudget
        signals = self._read([term for _, term in bound.terms])
        return list(signals), _adders_of([weight for weight, _ in bound.terms] or [0], signals)

    def chain(self, diagram: Diagram, read: Sequence[int], banned: int | None) -> tuple[int, Ints]:
        """Add a table (state, label, next state) for each variable read. Return the last helper and its states."""
        previous, found = self._helper(1), paths(diagram, banned)
        for variable, edges, states in zip(read, *found, strict=True):
            following = self._helper(max(len(states), 1))
            self._add((previous, variable, following), edges)
            previous = following
        return previous, found.states[-1]


def _adders_of(weights: Sequence[int], signals: dict[int, dict[int, Array]]) -> list[Adder]:
    """For each variable, what its labels add when the terms have these weights."""
    by_term = np.array(weights, np.int64)
    return [Adder.plain(by_term[list(truths)] @ np.array(list(truths.values()))) for truths in signals.values()]


def _distributed(clause: Junction) -> list[Formula]:
    """`a or (b and c)` as `a or b` and `a or c`, if literals are all that stands beside the conjunction."""
    rest = [part for part in clause.parts if not isinstance(part, Is)]
    if len(rest) != 1 or not isinstance(rest[0], Junction):
        return []
    literals = [part for part in clause.parts if isinstance(part, Is)]
    return [junction([*literals, part], False) for part in rest[0].parts]


def _only_sum(clause: Junction) -> Count | None:
    """The one count of a clause whose other parts are literals on at least the variables that it counts."""
    rest = [part for part in clause.parts if not isinstance(part, Is)]
    if len(rest) != 1 or not isinstance(rest[0], Count) or rest[0].is_wide:
        return None
    lifting = {part.variable for part in clause.parts if isinstance(part, Is)}
    return rest[0] if lifting.issuperset(scope(rest[0])) else None


def _forbid(allowed: Bools, template: Template) -> None:
    """Clear the cells that break the constraint, looking only where its top-level literals are all false."""
    formula = template.constraint
    assert not isinstance(formula, Graded)
    suspects = [np.ones(size, bool) for size in template.sizes]
    for part in formula.parts if isinstance(formula, Junction) and not formula.conjunction else ():
        if isinstance(part, Is):
            suspects[part.variable] &= ~label_mask(part, template.sizes[part.variable])
    labels = [np.flatnonzero(mask).astype(np.int32) for mask in suspects]
    box = np.ix_(*labels)
    rows = np.empty((len(labels), *map(len, labels)), np.int32)
    for column, codes in zip(rows, box, strict=True):
        column[...] = codes
    holds = truth_test(formula, template.sizes)(rows.reshape(len(labels), math.prod(rows.shape[1:])).T)
    allowed[box] &= holds.reshape(rows.shape[1:])
