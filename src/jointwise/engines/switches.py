"""Variables that some rules read only as on or off, whatever their labels. The first label is always off."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.arrays import Bools, Floats, Ints, offsets
from ..ground.check import breach_table, label_mask
from ..ground.formula import Count, Formula, Is, Junction
from ..ground.problem import Family, Template, per_template

_LARGEST_TABLE = 1 << 16
_MOST_PAIRS = 100_000  # that one instance of a rule is written out as


class Literals(NamedTuple):
    """Conditions on the variables of a template. A literal is twice its variable, plus 1 if it says `on`."""

    masks: tuple[bytes, ...]  # by variable, a flag for each label that is on
    literals: Ints

    def of(self, variables: Ints) -> Ints:
        """The problem's own literals, for each member of a family."""
        literals: Ints = 2 * variables.take(self.literals >> 1, axis=1) + (self.literals & 1)
        return literals


def literals_of(terms: Sequence[Formula], sizes: Sequence[int]) -> Literals | None:
    """None unless each term reads one variable, and the terms of a variable agree on which labels go together."""
    masks: dict[int, bytes] = {}
    known: dict[tuple[object, ...], tuple[bytes, bool]] = {}
    literals = []
    for term in terms:
        if not isinstance(term, Is):
            return None
        key = (term.labels, term.positive, sizes[term.variable])
        if key not in known:
            true = label_mask(term, sizes[term.variable])
            known[key] = (true != true[0]).tobytes(), not true[0]
        mask, on = known[key]
        if masks.setdefault(term.variable, mask) != mask:
            return None
        literals.append(2 * term.variable + on)
    return Literals(tuple(masks[variable] for variable in range(len(sizes))), np.array(literals, int))


class Clashes(NamedTuple):
    """Pairs of literals, as [pair, 2], that break a rule if both are true. The two may be one and the same."""

    pairs: Literals
    times: Floats  # [pair]: how many times it is then broken


@per_template
def _pairs_of_two(template: Template) -> Clashes | None:
    if len(template.sizes) != 2 or math.prod(template.sizes) > _LARGEST_TABLE:
        return None
    times = breach_table(template)
    first, second = (times != times[0]).any(axis=1), (times[:, 0] != times.T).any(axis=1)
    small = times[np.ix_([0, first.argmax()], [0, second.argmax()])]
    if (small[np.ix_(first.astype(int), second.astype(int))] != times).any():
        return None
    masks = Literals((first.tobytes(), second.tobytes()), np.argwhere(small) + np.array([0, 2]))
    return Clashes(masks, small[small > 0].astype(float))


@per_template
def _pairs_of_many(template: Template) -> Clashes | None:
    """For a hard rule such as `if any(...) then all(...)`, or at most one of some conditions."""
    rule = template.constraint
    if isinstance(rule, Junction) and not rule.conjunction and len(rule.parts) == 2:
        left, right = (part.parts if isinstance(part, Junction) else (part,) for part in rule.parts)
        found = len(left) * len(right) <= _MOST_PAIRS and literals_of([*left, *right], template.sizes)
        if not found:
            return None
        grid = np.meshgrid(found.literals[: len(left)] ^ 1, found.literals[len(left) :] ^ 1)
        pairs = np.stack(grid, axis=2).reshape(-1, 2)
    elif is_at_most_one(rule) and isinstance(rule, Count) and len(rule.terms) ** 2 <= 2 * _MOST_PAIRS:
        found = literals_of([term for _, term in rule.terms], template.sizes)
        if not found:
            return None
        pairs = found.literals[np.column_stack(np.triu_indices(len(rule.terms), 1))]
    else:
        return None
    return Clashes(found._replace(literals=pairs), np.ones(len(pairs)))


def is_at_most_one(rule: object) -> bool:
    return isinstance(rule, Count) and rule[1:] == (0, 1, True) and all(weight == 1 for weight, _ in rule.terms)


def pairs_of(family: Family) -> Clashes | None:
    if len(family.template.sizes) == 2:
        return _pairs_of_two(family.template)
    return _pairs_of_many(family.template) if family.penalties is None else None


class Switches:
    """The first rule that reads a variable says which of its labels are on."""

    def __init__(self, sizes: Ints) -> None:
        self._sizes, self._starts = sizes, offsets(sizes)
        self._on = np.ones(self._starts[-1], bool)
        self._on[self._starts[:-1]] = False
        # Two labels are always told apart, so a rule that reads neither cannot use the variable.
        self._kinds, self._kind = {b"\0\1": 0}, (sizes == 2) - 1
        self._pairs = not np.count_nonzero(self._kind)

    def take(self, family: Family, masks: Sequence[bytes], rest: list[Family]) -> Family:
        """The members that read their variables as earlier ones did. The others are added to `rest`."""
        if all(mask == b"\0\1" for mask in masks):
            return family
        kinds = np.array([self._kinds.setdefault(mask, len(self._kinds)) for mask in masks])
        variables, kind = family.variables, self._kind
        found = kind.take(variables)
        new = found < 0
        if np.count_nonzero(new):
            kind[variables[new]] = kinds.take(new.nonzero()[1])
            found = kind.take(variables)
            for mask in set(masks):
                with_mask = variables[found == self._kinds[mask]]
                self._on[self._starts[with_mask][:, None] + np.arange(len(mask))] = np.frombuffer(mask, bool)
        agreeing = (found == kinds).all(axis=1)
        count = np.count_nonzero(agreeing)
        if count == len(agreeing):
            return family
        rest.append(family.only(~agreeing) if count else family)
        return family.only(agreeing)

    @cached_property
    def _literals(self) -> Ints:
        """That of each place. It is asked for only once all the rules are taken."""
        literals: Ints = 2 * np.repeat(np.arange(len(self._sizes)), self._sizes) + self._on
        return literals

    @cached_property
    def _sides(self) -> tuple[Ints, Ints]:
        """The places in the order of their literals, and where each literal's start."""
        counts = np.bincount(self._literals, minlength=2 * len(self._sizes))
        return np.argsort(self._literals, kind="stable"), offsets(counts)

    def gains(self, vectors: Floats) -> tuple[Floats, Ints, Bools]:
        """What each variable gains by being on; its best label for off and for on; and if the example has no answer."""
        from .scanning import best_of_each_side

        gains = np.empty((len(vectors), len(self._sizes)))
        labels, hopeless = np.empty((2, *gains.shape), np.int32), np.zeros(len(vectors), bool)
        best_of_each_side(vectors, *self._sides, self._starts, gains, labels, hopeless, self._pairs)
        return gains, labels, hopeless

    def sums(self, vectors: Floats, add: np.ufunc = np.logaddexp) -> tuple[Floats, Ints]:
        """The scores of each literal's labels added up, as [example, literal], and the literal of each place."""
        totals = np.full((len(vectors), 2 * len(self._sizes)), -np.inf)
        add.at(totals.T, self._literals, vectors.T)
        return totals, self._literals
