"""The sums over large groups, as a sparse matrix on the flat scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, ranges
from ...ground.check import label_mask
from ...ground.formula import WIDE, YES, Formula, Is
from .rows import Rows
from .ties import Tie


class Sums(NamedTuple):
    """Weights and bounds are whole: floats, or Python's own integers where floats would round their totals."""

    sums: Ints  # [entry]
    places: Ints
    weights: Array
    low: Array  # [sum]
    high: Array
    slopes: Floats  # what each unit outside the bounds costs: infinite, unless the rule says `per: unit`
    instances: Ints  # [sum]: into the two below
    fines: Floats  # [instance]: what breaking any of its sums costs; infinite if it may not, or pays by the unit
    at: list[dict[str, Any]]

    def totals(self, counted: Bools) -> Array:
        """Each sum's exact total, over the entries that are counted."""
        entries = np.flatnonzero(counted)
        if self.weights.dtype != object:
            return np.bincount(self.sums[entries], self.weights[entries], len(self.low)).astype(float)
        totals = np.zeros(len(self.low), object)
        np.add.at(totals, self.sums[entries], self.weights[entries])
        return totals

    def rounded(self) -> "Sums":
        """The sums in floats, which will do for prices."""
        weights, low, high = (each.astype(float, copy=False) for each in (self.weights, self.low, self.high))
        return self._replace(weights=weights, low=low, high=high)

    def misses(self, totals: Array) -> Floats:
        distance: Floats = np.maximum(self.low - totals, 0) + np.maximum(totals - self.high, 0)
        return distance.astype(float, copy=False)

    def costs(self, totals: Array) -> Floats:
        """What each instance charges; infinity where a hard one is broken."""
        misses = self.misses(totals)
        charged = np.bincount(self.instances, np.where(misses > 0, self.slopes, 0) * misses, len(self.fines))
        return np.where(charged == np.inf, self.fines, charged)


def compound_terms(ties: Sequence[Tie], kinds: Ints, count: int) -> list[dict[Formula, int]]:
    """For each kind of row, the terms that read more than one variable, which get a variable of their own."""
    found: list[dict[Formula, int]] = [{} for _ in range(count)]
    for tie in ties:
        for group, (alike, instances) in tie.tallied.items():
            kind_of = kinds[tie.groups.of(group)[alike.rows[alike.starts[:-1]]]].tolist()
            for like, term in (key for tallies in instances for tally in tallies for key in tally.terms):
                if not isinstance(term, Is):
                    found[kind_of[like]].setdefault(term, len(found[kind_of[like]]))
    return found


def sums_of(tie: Tie, group: int, rows: Rows, helpers: Sequence[dict[Formula, int]]) -> Sums:
    (alike, instances), members = tie.tallied[group], tie.groups.of(group)
    kind_of, entries = rows.kinds[members[alike.rows[alike.starts[:-1]]]].tolist(), []
    tallies = [tally for instance in instances for tally in instance]
    for number, tally in enumerate(tallies):
        weights: dict[tuple[int, int], int] = {}
        for (like, term), weight in tally.terms.items():
            problem, numbered = rows.problems[kind_of[like]], helpers[kind_of[like]]
            literal = term if isinstance(term, Is) else Is(len(problem.sizes) - len(numbered) + numbered[term], YES)
            size, start = problem.sizes[literal.variable], int(problem.starts[literal.variable])
            for label in literal.labels if literal.positive else np.flatnonzero(label_mask(literal, size)).tolist():
                weights[like, start + label] = weights.get((like, start + label), 0) + weight
        entries += [(number, *key, weight) for key, weight in weights.items() if weight]
    numbers, likes, places = np.array([entry[:3] for entry in entries], int).reshape(-1, 3).T
    amounts, times = np.array([entry[3] for entry in entries], object), alike.sizes[likes]
    whole: type = object if np.abs(amounts) @ times.astype(object) >= WIDE else float
    everywhere = rows.first_place[members[alike.rows]][ranges(alike.starts[likes], times)] + places.repeat(times)
    penalties = np.array([np.inf if instance[0].penalty is None else instance[0].penalty for instance in instances])
    owners, never = np.repeat(np.arange(len(instances)), list(map(len, instances))), np.full(len(instances), np.inf)
    slopes, fines = (penalties, never) if tie.spec.per_unit else (never, penalties)
    bounds: Array = np.array([(tally.low, tally.high) for tally in tallies], whole)
    low, high = bounds.reshape(-1, 2).T
    by_term: tuple[Ints, Ints, Array] = numbers.repeat(times), everywhere, amounts.astype(whole).repeat(times)
    return Sums(*by_term, low, high, slopes[owners], owners, fines, [instance[0].at for instance in instances])


def _in_whole_numbers(sums: Sums) -> Sums:
    weights = np.array(list(map(int, sums.weights)), object)
    return sums._replace(weights=weights)


def side_by_side(parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    if any(part.weights.dtype == object for part in parts):
        parts = list(map(_in_whole_numbers, parts))
    shifted, sums, instances = [], 0, 0
    for part in parts:
        shifted.append(part._replace(sums=part.sums + sums, instances=part.instances + instances)[:-1])
        sums, instances = sums + len(part.low), instances + len(part.fines)
    columns: list[Array] = list(map(np.concatenate, zip(*shifted, strict=True)))
    return Sums._make([*columns, [at for part in parts for at in part.at]])
