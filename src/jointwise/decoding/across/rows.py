"""The scores and answers of all the rows of a batch in flat arrays, and the problems and sums over several."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints, equal_groups, offsets, ranges
from ...engines.parts import copied
from ...engines.pools import Fines, Sums
from ...ground.check import label_mask
from ...ground.formula import WIDE, YES, Formula, Is, abstract, junction, negate
from ...ground.placement import Placement
from ...ground.problem import Family, GroundRule, Problem, Template
from .ties import Tie

_HELPER = GroundRule("a term of a sum across rows", "a rule across rows")


class Joint(NamedTuple):
    """Sets of rows that have the same problem."""

    problem: Problem
    rows: Ints  # [set, position]
    placement: Placement  # of each set, in the flat codes and scores


def with_helpers(problem: Problem, formulas: Iterable[Formula]) -> Problem:
    """With one more variable for each formula, which is on exactly where that holds."""
    sizes, families = problem.sizes.tolist(), list(problem.families)
    for formula in formulas:
        on = Is(len(sizes), YES)
        sizes.append(2)
        for clause in ([negate(on), formula], [on, negate(formula)]):
            local, variables = abstract(junction(clause, False))
            template = Template(local, tuple(sizes[variable] for variable in variables))
            families.append(Family(_HELPER, template, np.array([variables]), np.zeros(1, int), None))
    return replace(problem, sizes=np.array(sizes, int), families=families)


class FlatRows:
    """Rows of one kind have one problem, and lie together."""

    def __init__(self, problems: Sequence[Problem], members: Sequence[Ints], vectors: Sequence[Floats]) -> None:
        self.problems, self.members, size = problems, members, sum(map(len, members))
        self.scores = vectors[0].ravel() if len(vectors) == 1 else np.concatenate(vectors, axis=None)
        self._counts = np.array([len(problem.sizes) for problem in problems])
        widths, rows = np.array([problem.width for problem in problems]), np.array(list(map(len, members)))
        self._variables_at, self._places_at = offsets(rows * self._counts), offsets(rows * widths)
        self.kinds, self.first_variable, self.first_place = np.empty((3, size), int)
        for kind, kind_rows in enumerate(members):
            self.kinds[kind_rows] = kind
            self.first_variable[kind_rows] = self._variables_at[kind] + np.arange(len(kind_rows)) * self._counts[kind]
            self.first_place[kind_rows] = self._places_at[kind] + np.arange(len(kind_rows)) * widths[kind]

    def new_codes(self) -> Ints:
        return np.zeros(self._variables_at[-1], np.int32)

    def codes_of(self, codes: Ints, kind: int) -> Ints:
        """A view, as [row, variable]."""
        flat = codes[self._variables_at[kind] : self._variables_at[kind + 1]]
        return flat.reshape(len(self.members[kind]), self._counts[kind])

    def scores_of(self, kind: int) -> Floats:
        flat = self.scores[self._places_at[kind] : self._places_at[kind + 1]]
        return flat.reshape(len(self.members[kind]), self.problems[kind].width)

    def joint(self, rows: Ints, ties: Sequence[tuple[Tie, Array]]) -> Joint:
        """The problem of the first of these sets [set, position], with those small groups of each tie that are on."""
        first, kinds = rows[0], self.kinds[rows[0]]
        firsts = offsets(self._counts[kinds])
        sizes, label_starts = np.empty((2, firsts[-1]), int)
        families, factors, tables = [], [], []
        for same in equal_groups(kinds):
            problem, shifts = self.problems[kinds[same[0]]], firsts[same]
            row_variables = shifts[:, None] + np.arange(len(problem.sizes))
            sizes[row_variables], label_starts[row_variables] = problem.sizes, problem.starts[: len(problem.sizes)]
            families += [copied(family, family.variables + shifts[:, None, None]) for family in problem.families]
            for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
                variables = (factor.variables + shifts[:, None, None]).reshape(-1, len(factor.sizes))
                factors.append(factor._replace(variables=variables, positions=np.arange(len(variables)), shared=False))
                places = ranges(problem.starts[blocks], np.diff(problem.starts)[blocks])
                tables.append((same.repeat(len(places)), np.tile(places, len(same))))
        for tie, on in ties:
            families += [family for each in tie.instances(first, firsts, on) for family in each.families()]
        families = merged(families)
        problem = Problem(sizes, {}, list(dict.fromkeys(family.rule for family in families)), families, factors)
        owners = np.repeat(np.arange(len(first)), np.diff(firsts))
        holders, places = map(
            np.concatenate, zip((owners.repeat(sizes), ranges(label_starts, sizes)), *tables, strict=True)
        )
        variables = self.first_variable[rows].take(owners, axis=1) + (np.arange(len(owners)) - firsts[owners])
        everywhere = self.first_place[rows].take(holders, axis=1)
        everywhere += places
        return Joint(problem, rows, Placement(variables, everywhere))


def merged(families: list[Family]) -> list[Family]:
    alike: dict[object, list[Family]] = defaultdict(list)
    for family in families:
        alike[family.rule.origin, family.template, family.penalties is None].append(family)
    return [
        same[0]._replace(
            variables=np.concatenate([each.variables for each in same]),
            bindings=np.concatenate([each.bindings for each in same]),
            penalties=None if same[0].penalties is None else np.concatenate([each.penalties for each in same]),
        )
        for same in alike.values()
    ]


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


def sums_of(tie: Tie, group: int, rows: FlatRows, helpers: Sequence[dict[Formula, int]]) -> GroupSums:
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
