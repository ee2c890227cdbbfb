"""`no_overlap`: the intervals of the true terms do not meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.arrays import Bools, Ints
from ..base.errors import SchemaError, TooLargeError
from .check import side_by_side
from .formula import Formula, Structure, count, junction, rename
from .frame import MOST_TERMS
from .plain import number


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


def no_overlap(spans: Sequence[tuple[Formula, Any, Any] | None]) -> Formula:
    kept = []
    for term, start, end in filter(None, spans):
        if not number(start) <= number(end):
            raise SchemaError(f"an interval of no_overlap() cannot run from {start!r} to {end!r}")
        if start < end and term is not False:  # an empty interval meets nothing
            kept.append((term, start, end))
    if len(kept) < 2:
        return True
    terms, starts, ends = zip(*sorted(kept, key=lambda span: span[1]), strict=True)
    if all(term is True for term in terms):
        return all(end <= start for end, start in zip(ends, starts[1:], strict=False))
    rank = {bound: at for at, bound in enumerate(sorted({*starts, *ends}))}.__getitem__
    return Disjoint(terms, tuple(map(rank, starts)), tuple(map(rank, ends)))
