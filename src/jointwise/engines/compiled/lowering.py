"""Write one constraint as sparse tables, through helper variables that the decisions fully determine."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Ints
from ...ground.check import breach_test, label_mask, shortfall, truth_test
from ...ground.formula import (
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
    scope,
)
from ...ground.problem import Template
from .automata import Automaton, Forest, Prefixes, Readings, Total
from .relations import OverBudget, Relation, Relations

_DENSE_CELLS = {0: 1, 1: math.inf, 2: 1 << 24, 3: 1 << 18}  # by number of variables
_DENSE_CELLS_OF_ANY_WIDTH = 1 << 16
_WORTH_COMPRESSING = 4096


class Piece(NamedTuple):
    relation: Relation
    variables: tuple[int, ...]


class Signal(NamedTuple):
    """A value that is a function of one variable."""

    variable: int
    values: Array


def is_narrow(sizes: Sequence[int], any_width: bool) -> bool:
    """Whether a constraint over variables of these sizes is simply tabulated."""
    limit = max(_DENSE_CELLS.get(len(sizes), 0), _DENSE_CELLS_OF_ANY_WIDTH if any_width else 0)
    return len(sizes) <= 32 and math.prod(sizes) <= limit


def is_table(constraint: Constraint) -> bool:
    return isinstance(constraint, Among) and constraint.positive


def all_rows(sizes: Sequence[int]) -> Ints:
    return np.indices(sizes, np.int32).reshape(len(sizes), math.prod(sizes)).T


class Lowering:
    """Tables over variables 0, 1, ... of the given sizes, and then over the helpers that it adds."""

    def __init__(self, relations: Relations, sizes: Sequence[int], any_width: bool, budget: int) -> None:
        self._relations = relations
        self._any_width = any_width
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
        else:
            self._run(formula, required=True)

    def charge(self, constraint: Constraint) -> None:
        """A soft constraint: its last piece has an entry for each number of breaches."""
        if self._is_narrow(constraint):
            variables, rows, breaches = self._tabulate(constraint)
        elif isinstance(constraint, Graded):
            weights, terms = [weight for weight, _ in constraint.bound.terms], [t for _, t in constraint.bound.terms]
            read, _, readings, kinds = self._read(terms)
            last, totals = self._chain(Total(weights, readings, None), read, readings, kinds, None)
            applies = self._signal(constraint.condition)
            variables, rows = (last, applies.variable), all_rows([len(totals), len(applies.values)])
            breaches = shortfall(constraint.bound, np.array(totals)[rows[:, 0], 0]) * applies.values[rows[:, 1]]
        else:
            holds = self._signal(constraint)
            variables, rows, breaches = (holds.variable,), all_rows([len(holds.values)]), ~holds.values
        self.breaches, entries = np.unique(breaches.astype(np.int64), return_inverse=True)
        self._add(variables, rows, entries)

    def _is_narrow(self, constraint: Constraint) -> bool:
        sizes = [self.sizes[variable] for variable in scope(constraint)]
        return is_narrow(sizes, self._any_width) and (len(sizes) < 2 or math.prod(sizes) <= self._budget)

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
        if self._budget < 0:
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
            if np.count_nonzero(allowed) > _WORTH_COMPRESSING and allowed.ndim > 1:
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
        """Lower a wide formula to an automaton. If it is required, the states that fail it are left out."""
        automaton: Automaton
        if isinstance(formula, Among):
            read = list(formula.variables)
            kinds: list[Ints] = [np.arange(self.sizes[variable]) for variable in read]
            readings: Readings = [[(label,) for label in range(self.sizes[variable])] for variable in read]
            automaton = Prefixes(formula)
        elif isinstance(formula, Tree):
            read, terms_read, readings, kinds = self._read(formula.edges)
            automaton = Forest(formula, terms_read)
        else:
            if isinstance(formula, Junction):
                parts = len(formula.parts)
                formula = Count(tuple((1, part) for part in formula.parts), parts if formula.conjunction else 1, parts)
            assert isinstance(formula, Count)
            read, _, readings, kinds = self._read([term for _, term in formula.terms])
            automaton = Total([weight for weight, _ in formula.terms], readings, (formula.low, formula.high))
        last, verdicts = self._chain(automaton, read, readings, kinds, (not formula.positive) if required else None)
        return Signal(last, np.array(verdicts, bool) == formula.positive)

    def _read(self, terms: Sequence[Formula]) -> tuple[list[int], list[list[int]], Readings, list[Ints]]:
        """The variables behind the terms; and for each, its terms, the sets of them that can hold, and each label's."""
        signals: dict[int, dict[int, Array]] = {}
        for term, formula in enumerate(terms or [False]):
            variable, values = self._signal(formula)
            self._spend(len(values) // 8)
            signals.setdefault(variable, {})[term] = values
        readings, kinds = [], []
        for by_term in signals.values():
            seen: dict[tuple[int, ...], int] = {}
            patterns = np.array(list(by_term.values())).T.tolist()
            holding = (tuple(term for term, true in zip(by_term, pattern, strict=True) if true) for pattern in patterns)
            kinds.append(np.array([seen.setdefault(true_terms, len(seen)) for true_terms in holding]))
            readings.append(list(seen))
        return list(signals), [list(by_term) for by_term in signals.values()], readings, kinds

    def _chain(
        self, automaton: Automaton, read: Sequence[int], readings: Readings, kinds: Sequence[Ints], banned: bool | None
    ) -> tuple[int, list[Hashable]]:
        """Add a table (state, label, next state) for each variable read. Return the last helper and its states."""
        previous, states = self._helper(1), [automaton.start]
        for at, variable in enumerate(read):
            # A transition worked out in Python costs about as much as this many rows of a join.
            self._spend(len(states) * len(readings[at]) * (32 if isinstance(automaton, Forest) else 4))
            numbers: dict[Hashable, int] = {}
            moves = np.full((len(states), len(readings[at])), -1)
            for number, state in enumerate(states):
                for kind, true_terms in enumerate(readings[at]):
                    after = state if isinstance(state, bool) else automaton.step(at, state, true_terms)
                    if after is not banned:
                        moves[number, kind] = numbers.setdefault(after, len(numbers))
            if len(states) * len(kinds[at]) > self._budget:
                raise OverBudget
            states, following = list(numbers), self._helper(max(len(numbers), 1))
            before, labels = np.nonzero(moves[:, kinds[at]] >= 0)
            self._add(
                (previous, variable, following), np.column_stack([before, labels, moves[before, kinds[at][labels]]])
            )
            previous = following
        return previous, states


def _distributed(clause: Junction) -> list[Formula]:
    """`a or (b and c)` as `a or b` and `a or c`, if literals are all that stands beside the conjunction."""
    rest = [part for part in clause.parts if not isinstance(part, Is)]
    if len(rest) != 1 or not isinstance(rest[0], Junction):
        return []
    literals = [part for part in clause.parts if isinstance(part, Is)]
    return [junction([*literals, part], False) for part in rest[0].parts]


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
