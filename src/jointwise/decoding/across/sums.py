"""The sums over large groups, as a sparse matrix on the flat scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Ints, ranges
from ...engines.pools import Fines, Sums
from ...ground.check import label_mask
from ...ground.formula import WIDE, YES, Formula, Is
from .rows import Rows
from .ties import Tie


class GroupSums(NamedTuple):
    """The sums of a rule's instances in one large group, over the flat scores of all the rows."""

    sums: Sums
    fines: Fines
    at: list[dict[str, Any]]  # the loop variables of each instance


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


def sums_of(tie: Tie, group: int, rows: Rows, helpers: Sequence[dict[Formula, int]]) -> GroupSums:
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
    sums = Sums(*by_term, low, high, slopes[owners])
    return GroupSums(sums, Fines(owners, fines), [instance[0].at for instance in instances])


def _in_whole_numbers(sums: Sums) -> Sums:
    weights = np.array(list(map(int, sums.weights)), object)
    return sums._replace(weights=weights)


def side_by_side(groups: Sequence[GroupSums]) -> tuple[Sums, Fines]:
    """The sums of several groups as one set."""
    if len(groups) == 1:
        return groups[0].sums, groups[0].fines
    needs_whole_numbers = any(group.sums.weights.dtype == object for group in groups)
    all_sums, all_fines = [], []
    first_sum = first_instance = 0
    for sums, fines, _ in groups:
        sums = _in_whole_numbers(sums) if needs_whole_numbers else sums
        all_sums.append(sums._replace(sums=sums.sums + first_sum))
        all_fines.append(fines._replace(instances=fines.instances + first_instance))
        first_sum += len(sums.low)
        first_instance += len(fines.fines)
    joined_sums, joined_fines = (map(np.concatenate, zip(*each, strict=True)) for each in (all_sums, all_fines))
    return Sums(*joined_sums), Fines(*joined_fines)
