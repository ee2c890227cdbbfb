"""Ground formulas over numbered variables. They are immutable, compare by value, and fold constants as built."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from ..base.arrays import Array, Bools, Ints
from ..schema.language.machines import Machine

WIDE = 10**15  # below it, whole numbers add up exactly in both float64 and int64


class Is(NamedTuple):
    """The variable takes one of these label codes (or, if not positive, none of them)."""

    variable: int
    labels: frozenset[int]
    positive: bool = True


class Among(NamedTuple):
    """Distinct variables take one of these rows of codes. The rows are bytes so that hashing them is cached."""

    variables: tuple[int, ...]
    data: bytes
    positive: bool = True

    @property
    def rows(self) -> Ints:
        return np.frombuffer(self.data, np.int32).reshape(-1, len(self.variables))


class Junction(NamedTuple):
    """All of the parts hold if it is a conjunction, and else at least one does."""

    parts: tuple["Formula", ...]
    conjunction: bool


class Count(NamedTuple):
    """The weights of the true terms add up to something from `low` to `high`."""

    terms: tuple[tuple[int, "Formula"], ...]
    low: int
    high: int
    positive: bool = True

    @property
    def is_wide(self) -> bool:
        """Whether its totals need Python's whole numbers, as those of unrounded floats do."""
        return sum(abs(weight) for weight, _ in self.terms) >= WIDE


class Tree(NamedTuple):
    """The true edges form a spanning tree; if directed, one whose edges all lead away from node 0."""

    nodes: int
    ends: tuple[tuple[int, int], ...]
    edges: tuple["Formula", ...]
    directed: bool
    positive: bool = True


class Accepts(NamedTuple):
    """The automaton accepts the labels of the variables, read in this order. A variable may be read again."""

    variables: tuple[int, ...]
    symbols: tuple[tuple[int, ...], ...]  # for each variable, what the automaton reads for each of its labels
    machine: Machine
    positive: bool = True


@dataclass(frozen=True)
class Structure(ABC):
    """A built-in that keeps its name, so that a specialist can take it whole. Other engines take `decomposed`."""

    positive: bool = field(default=True, kw_only=True)

    @abstractmethod
    def renamed(self, new: Callable[[int], int]) -> "Structure": ...

    @abstractmethod
    def test(self, sizes: Sequence[int]) -> Callable[[Ints], Bools]:
        """Whether its positive form holds, for each row of label codes [row, variable]."""

    @abstractmethod
    def decomposition(self) -> "Formula":
        """Its positive form in plainer formulas."""

    @cached_property
    def decomposed(self) -> "Formula":
        return self.decomposition() if self.positive else negate(self.decomposition())


Formula: TypeAlias = bool | Is | Among | Junction | Count | Tree | Accepts | Structure


class Graded(NamedTuple):
    """A soft bound that, where `condition` holds, is broken once for each unit by which the count misses it."""

    condition: Formula
    bound: Count


Constraint: TypeAlias = Formula | Graded

YES = frozenset({1})
_KINDS = frozenset(get_args(Formula))


def is_formula(value: object) -> bool:
    return type(value) in _KINDS or isinstance(value, Structure)


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Is):
        return Is(formula.variable, formula.labels, not formula.positive)
    if isinstance(formula, bool):
        return not formula
    if isinstance(formula, Junction):
        return Junction(tuple(map(negate, formula.parts)), not formula.conjunction)
    if isinstance(formula, Structure):
        return replace(formula, positive=not formula.positive)
    return formula._replace(positive=not formula.positive)


def junction(parts: Iterable[Formula], conjunction: bool) -> Formula:
    kept: list[Formula] = []
    for part in parts:
        if isinstance(part, bool):
            if part != conjunction:
                return part
        elif isinstance(part, Junction) and part.conjunction == conjunction:
            kept += part.parts
        else:
            kept.append(part)
    if len(kept) > 1:
        return Junction(tuple(kept), conjunction)
    return kept[0] if kept else conjunction


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Junction) and formula.conjunction else (formula,)


def among(variables: Sequence[int], data: bytes) -> Formula:
    """Membership in rows of codes, where a variable may be repeated."""
    distinct = tuple(dict.fromkeys(variables))
    if data and len(distinct) == len(variables) > 1:
        return Among(distinct, data)
    rows = Among(tuple(variables), data).rows
    rows = rows[(rows == rows[:, [variables.index(variable) for variable in variables]]).all(axis=1)]
    rows = rows[:, [variables.index(variable) for variable in distinct]]
    if not len(rows):
        return False
    return Is(distinct[0], frozenset(rows[:, 0].tolist())) if len(distinct) == 1 else Among(distinct, packed(rows))


def packed(rows: Array | Sequence[Sequence[int]]) -> bytes:
    return np.asarray(rows, np.int32).tobytes()


def reach(terms: Iterable[tuple[int, Formula]]) -> tuple[int, int]:
    """Bounds on what the terms can add up to."""
    weights = [weight for weight, _ in terms]
    return sum(weight for weight in weights if weight < 0), sum(weight for weight in weights if weight > 0)


def raw_count(terms: Iterable[tuple[int, Formula]], low: float, high: float) -> Count:
    """A count with constant terms moved into the bounds. A bound that nothing can cross is brought in to the reach."""
    weights: dict[Formula, int] = {}
    for weight, term in terms:
        weights[term] = weights.get(term, 0) + weight
    fixed = weights.pop(True, 0)
    kept = tuple((weight, term) for term, weight in weights.items() if weight and term is not False)
    least, most = reach(kept)
    return Count(
        kept,
        math.ceil(max(low - fixed, min(least, high - fixed))),
        math.floor(min(high - fixed, max(most, low - fixed))),
    )


def count(terms: Iterable[tuple[int, Formula]], low: float, high: float) -> Formula:
    bound = raw_count(terms, low, high)
    least, most = reach(bound.terms)
    if bound.low > min(bound.high, most) or bound.high < least:
        return False
    return True if bound.low <= least and bound.high >= most else bound


def rename(formula: Formula, new: Callable[[int], int]) -> Formula:
    if isinstance(formula, Is):
        return Is(new(formula.variable), formula.labels, formula.positive)
    if isinstance(formula, Junction):
        return Junction(tuple([rename(part, new) for part in formula.parts]), formula.conjunction)
    if isinstance(formula, Among):
        return Among(tuple(map(new, formula.variables)), formula.data, formula.positive)
    if isinstance(formula, Accepts):
        return formula._replace(variables=tuple(map(new, formula.variables)))
    if isinstance(formula, Count):
        return _rename_count(formula, new)
    if isinstance(formula, Tree):
        return formula._replace(edges=tuple([rename(edge, new) for edge in formula.edges]))
    return formula.renamed(new) if isinstance(formula, Structure) else formula


def _rename_count(bound: Count, new: Callable[[int], int]) -> Count:
    return Count(tuple([(weight, rename(term, new)) for weight, term in bound.terms]), *bound[1:])


def abstract(constraint: Constraint) -> tuple[Constraint, list[int]]:
    """The constraint over variables 0, 1, ... in order of appearance, and the variables that those stand for."""
    local: dict[int, int] = {}

    def new(variable: int) -> int:
        return local.setdefault(variable, len(local))

    if isinstance(constraint, Graded):
        return Graded(rename(constraint.condition, new), _rename_count(constraint.bound, new)), list(local)
    return rename(constraint, new), list(local)


def within(constraint: Constraint) -> Iterator[Constraint]:
    """The constraint, and all that its junctions and counts are made of but for literals."""
    yield constraint
    parts: Iterable[Formula] = ()
    if isinstance(constraint, Junction):
        parts = constraint.parts
    elif isinstance(constraint, Count):
        parts = (term for _, term in constraint.terms)
    elif isinstance(constraint, Graded):
        parts = constraint
    for part in parts:
        if not isinstance(part, Is):
            yield from within(part)


def scope(constraint: Constraint) -> list[int]:
    return [constraint.variable] if isinstance(constraint, Is) else abstract(constraint)[1]
