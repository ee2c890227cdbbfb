"""Read `no_overlap`, or the same exclusions in plain rules, as a choice of terms that do not clash."""

from abc import abstractmethod

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets
from ...ground.intervals import Disjoint
from ...ground.problem import INFEASIBLE, Family, Problem, Template, per_template
from ..run import Run
from ..specialist import Reading
from ..switches import Literals, Switches, literals_of, pairs_of

_A_TERM, _A_CLASH = 3e-8, 1e-9  # seconds
_FEW = 16  # terms; a plan for so few is small
_MOST_CLASHES = 2_000_000


@per_template
def _terms(template: Template) -> Literals | None:
    rule = template.constraint
    if not isinstance(rule, Disjoint) or not rule.positive or len(rule.terms) != len(template.sizes):
        return None
    return literals_of(rule.terms, template.sizes)


class Packing(Reading):
    """A packing chooses the terms that gain most and do not clash."""

    name = "packing"

    def __init__(self, switches: Switches, literals: Ints, clashes: int, rest: list[Family]) -> None:
        self._switches, self.rest = switches, rest
        self._variables, self._signs = literals >> 1, 2.0 * (literals & 1) - 1
        self.seconds, self.compiles = _A_TERM * len(literals) + _A_CLASH * clashes, len(literals) <= _FEW

    @abstractmethod
    def _pack(self, gains: Floats, chosen: Bools, hopeless: Bools) -> None: ...

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        gains, labels, hopeless = self._switches.gains(vectors)
        on, chosen = gains > 0, np.zeros((len(gains), len(self._variables)), bool)
        self._pack(gains.take(self._variables, axis=1) * self._signs, chosen, hopeless)
        on[:, self._variables] = chosen == (self._signs > 0)
        return np.where(on, labels[1], labels[0]), hopeless * np.int8(INFEASIBLE)


class _Intervals(Packing):
    """This packing is of intervals, in the order of their starts."""

    def __init__(self, switches: Switches, literals: Ints, starts: Ints, ends: Ints, rest: list[Family]) -> None:
        super().__init__(switches, literals, 0, rest)
        self._clear = np.searchsorted(starts, ends)  # the first term that starts once each has ended

    def _pack(self, gains: Floats, chosen: Bools, hopeless: Bools) -> None:
        from .kernel import best_intervals

        best_intervals(self._clear, gains, chosen, hopeless)


class _Chordal(Packing):
    """This packing is of terms whose clashes make a chordal graph, in an order of elimination."""

    def __init__(self, switches: Switches, literals: Ints, starts: Ints, later: Ints, rest: list[Family]) -> None:
        super().__init__(switches, literals, len(later), rest)
        self._starts, self._later = starts, later

    def _pack(self, gains: Floats, chosen: Bools, hopeless: Bools) -> None:
        from .kernel import best_in_chordal

        best_in_chordal(self._starts, self._later, gains, chosen, hopeless)


def read_intervals(problem: Problem) -> Reading | None:
    """Instances over separate variables are laid end to end."""
    sizes, families = problem.sizes, problem.families
    if not any(_terms(family.template) for family in families):
        return None
    switches, rest, used, clock = Switches(sizes), [], np.zeros(len(sizes), bool), 0
    parts: list[tuple[Ints, Ints, Ints]] = []
    for family in families:
        terms, rule, variables = _terms(family.template), family.template.constraint, family.variables.ravel()
        if not terms or family.penalties is not None or used[variables].any() or np.bincount(variables).max() > 1:
            rest.append(family)
            continue
        assert isinstance(rule, Disjoint)
        taken = switches.take(family, terms.masks, rest).variables
        shifts = clock + max(rule.ends) * np.arange(len(taken))[:, None]
        parts.append((terms.of(taken).ravel(), (shifts + rule.starts).ravel(), (shifts + rule.ends).ravel()))
        used[taken], clock = True, clock + max(rule.ends) * len(taken)
    if not parts:
        return None
    literals, starts, ends = map(np.concatenate, zip(*parts, strict=True))
    return _Intervals(switches, literals, starts, ends, rest)


def read_exclusions(problem: Problem) -> Reading | None:
    """Overlaps make a chordal graph: every longer cycle of clashes has a short cut."""
    sizes, families = problem.sizes, problem.families
    usable = [(f, pairs) for f in families if f.penalties is None and (pairs := pairs_of(f))]
    usable = [(f, pairs) for f, pairs in usable if len(pairs.times) == 1 or len(f.template.sizes) > 2]
    if any(len(pairs.times) == 1 and pairs.pairs.literals.sum() % 2 for _, pairs in usable):
        return None  # implications are a closure
    if not 0 < sum(len(family.variables) * len(pairs.times) for family, pairs in usable) <= _MOST_CLASHES:
        return None
    switches, taken = Switches(sizes), {id(family) for family, _ in usable}
    rest = [family for family in families if id(family) not in taken]
    clashes = np.concatenate(
        [found.pairs.of(switches.take(f, found.pairs.masks, rest).variables).reshape(-1, 2) for f, found in usable]
    )
    used = np.zeros((len(sizes), 2), bool)
    used.ravel()[clashes] = True
    if not len(clashes) or (used[:, 0] & used[:, 1]).any() or (clashes[:, 0] == clashes[:, 1]).any():
        return None
    from .kernel import elimination_order

    literals = np.flatnonzero(used)
    count, ends = len(literals), np.searchsorted(literals, clashes)
    one, other = np.divmod(np.unique(np.append(ends @ [count, 1], ends @ [1, count])), count)
    order = elimination_order(offsets(np.bincount(one)), other)
    turn = np.argsort(order)
    keys = np.sort((turn[one] * count + turn[other])[turn[one] < turn[other]])
    one, other = np.divmod(keys, count)
    starts = offsets(np.bincount(one, minlength=count))
    following = other[starts[one]]  # the first of a term's later rivals must clash with all the others
    if not np.isin((following * count + other)[following != other], keys).all():
        return None
    return _Chordal(switches, literals[order], starts, other, rest)
