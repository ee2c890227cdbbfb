"""Rules on the intervals of true terms: `no_overlap` keeps them apart, and `no_crossing` lets them nest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..base.arrays import Bools, Ints
from ..base.errors import SchemaError, TooLargeError
from .check import side_by_side
from .formula import Formula, Structure, count, junction, negate, rename
from .frame import MOST_TERMS
from .plain import number

Interval: TypeAlias = tuple[Formula, Any, Any]  # a term, its start and its end


@dataclass(frozen=True)
class Disjoint(Structure):
    """The terms are in the order of their starts. Bounds are ranks from 0, and each end is after its start."""

    terms: tuple[Formula, ...]
    starts: tuple[int, ...]
    ends: tuple[int, ...]

    def renamed(self, new: Callable[[int], int]) -> "Disjoint":
        return replace(self, terms=tuple([rename(term, new) for term in self.terms]))

    def test(self, sizes: Sequence[int]) -> Callable[[Ints], Bools]:
        terms, starts, ends = side_by_side(self.terms, sizes), np.array(self.starts), np.array(self.ends)

        def holds(codes: Ints) -> Bools:
            chosen = terms(codes).T
            reached = np.maximum.accumulate(chosen * ends, axis=1)
            apart: Bools = ~np.any(chosen[:, 1:] & (starts[1:] < reached[:, :-1]), axis=1)
            return apart

        return holds

    def decomposition(self) -> Formula:
        """At most one in each largest set of intervals that share a point."""
        cliques, covering, size = [], list[int](), 0
        for at, following in enumerate([*self.starts[1:], max(self.ends)]):
            covering.append(at)
            if following > self.starts[at] and any(self.ends[each] <= following for each in covering):
                if (size := size + len(covering)) > MOST_TERMS:
                    raise TooLargeError(
                        f"no_overlap() with over {MOST_TERMS:,} overlaps can only stand alone, and hard"
                    )
                cliques.append(count([(1, self.terms[each]) for each in covering], 0, 1))
                covering = [each for each in covering if self.ends[each] > following]
        return junction(cliques, True)


@dataclass(frozen=True)
class Nested(Structure):
    """Any two true intervals are disjoint or nested. The terms go by their starts, and then the longest first."""

    terms: tuple[Formula, ...]
    starts: tuple[int, ...]
    ends: tuple[int, ...]

    def renamed(self, new: Callable[[int], int]) -> "Nested":
        return replace(self, terms=tuple([rename(term, new) for term in self.terms]))

    def test(self, sizes: Sequence[int]) -> Callable[[Ints], Bools]:
        terms, starts, ends = side_by_side(self.terms, sizes), np.array(self.starts), np.array(self.ends)

        def holds(codes: Ints) -> Bools:
            """As with brackets, each interval must close at the depth at which it opened."""
            rows, chosen = np.nonzero(terms(codes).T)
            numbers = np.arange(len(rows))
            opens, closes = (rows * (ends.max() + 1) + bounds[chosen] for bounds in (starts, ends))
            closing = np.lexsort((-numbers, closes))
            depth_before = numbers - np.searchsorted(closes[closing], opens, "right")
            depth_after = np.searchsorted(opens, closes[closing]) - numbers - 1
            crossed = rows[closing][depth_before[closing] != depth_after]
            nests: Bools = np.bincount(crossed, minlength=len(codes)) == 0
            return nests

        return holds

    def decomposition(self) -> Formula:
        """Not both, for each two that cross."""
        starts, ends = np.array(self.starts), np.array(self.ends)
        clauses = []
        for term, start, end in zip(self.terms, self.starts, self.ends, strict=True):
            crossing = np.flatnonzero((start < starts) & (starts < end) & (end < ends))
            clauses += [junction([negate(term), negate(self.terms[other])], False) for other in crossing.tolist()]
            if len(clauses) > MOST_TERMS:
                raise TooLargeError(f"no_crossing() with over {MOST_TERMS:,} crossings can only stand alone, and hard")
        return junction(clauses, True)


def _possible(function: str, spans: Sequence[Interval | None]) -> list[Interval]:
    """Those that may be true and are not empty, since an empty interval meets nothing."""
    kept: list[Interval] = []
    for term, start, end in filter(None, spans):
        if not number(start) <= number(end):
            raise SchemaError(f"an interval of {function}() cannot run from {start!r} to {end!r}")
        if start < end and term is not False:
            kept.append((term, start, end))
    return kept


def no_crossing(spans: Sequence[Interval | None]) -> Formula:
    kept = sorted(_possible("no_crossing", spans), key=lambda span: (span[1], -span[2]))
    if len(kept) < 2:
        return True
    terms, starts, ends = zip(*kept, strict=True)
    rank = {bound: at for at, bound in enumerate(sorted({*starts, *ends}))}.__getitem__
    rule = Nested(terms, tuple(map(rank, starts)), tuple(map(rank, ends)))
    return rule.decomposition() if all(term is True for term in terms) else rule


def no_overlap(spans: Sequence[Interval | None]) -> Formula:
    kept = _possible("no_overlap", spans)
    if len(kept) < 2:
        return True
    terms, starts, ends = zip(*sorted(kept, key=lambda span: span[1]), strict=True)
    if all(term is True for term in terms):
        return all(end <= start for end, start in zip(ends, starts[1:], strict=False))
    rank = {bound: at for at, bound in enumerate(sorted({*starts, *ends}))}.__getitem__
    return Disjoint(terms, tuple(map(rank, starts)), tuple(map(rank, ends)))
