"""A whole ground problem as one sparse program, any part of which can be cut out and solved."""

import math
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, components, offsets, ranges
from ...base.errors import TooLargeError
from ...ground.problem import Problem
from .cuts import Connection, Cycles
from .encoding import Encoding, columns_of, encode_rule
from .rewriting import tightened

MOST_NONZEROS = 20_000_000
MOST_NONZEROS_A_SOLVE = 4_000_000  # HiGHS takes some hundreds of bytes for each
NO_SCORE = -1


class Tactics(NamedTuple):
    """Where one way to write or search a program gives way to another. All of them are exact."""

    small: int = 4000  # coefficients; components under this are solved whole, larger ones from their broken rules out
    most_branches: int = 40  # on the LP, before HiGHS's MIP solver is started
    long_table: int = 64  # rows, from which a table may be written as a diagram


class ProgramColumns(NamedTuple):
    """These are arrays with an entry for each column of a program."""

    unit: Ints
    upper: Floats
    integer: Bools
    flow: Bools
    penalty: Floats
    score_on: Ints  # the place in the score vector that counts when the column is 1
    score_off: Ints  # and when it is 0


class ProgramRows(NamedTuple):
    """These are arrays with an entry for each row of a program."""

    unit: Ints
    lengths: Ints
    lower: Floats
    upper: Floats
    flow: Bools


class Submatrix(NamedTuple):
    """Some of a program's rows, over its columns `columns`, which they number from 0."""

    columns: Ints
    starts: Ints
    indices: Ints
    values: Floats
    lower: Floats
    upper: Floats
    connections: list[Connection | Cycles]


class Reduction(NamedTuple):
    """What is left of a program for one example, once the columns whose values are settled are taken out."""

    columns: Bools
    rows: Bools
    settled: Floats  # [row]: what those columns add to it


class Program:
    """Each row and column belongs to a unit: a variable, a member of a family, or an instance of a factor, in order."""

    def __init__(self, problem: Problem, tactics: Tactics, whole: bool = False) -> None:
        """If `whole`, it leaves nothing to cuts, so that another solver can take it."""
        self.problem, self.tactics = problem, tactics
        self.variables = self.units = len(problem.sizes)
        self._columns: list[ProgramColumns] = []
        self._rows: list[ProgramRows] = []
        self._entries: list[tuple[Ints, Floats]] = []
        self._touches: list[tuple[Ints, Ints]] = [(np.zeros(0, int), np.zeros(0, int))]
        self._connections: list[tuple[int, Connection | Cycles]] = []
        self._origins: list[tuple[str, slice]] = []
        self.unavoidable = 0.0  # the penalties that every answer pays, which no column charges
        self._add_variables()
        for rule, template, variables, _, penalties in problem.families:
            encoding = encode_rule(tightened(template), penalties is not None, whole, tactics.long_table)
            self._add(encoding, variables, rule.origin, penalties, None)
        self.first_factor_unit, self.first_tuple = self.units, self._width  # the columns of factors come last
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            self._add(_encode_factor(factor.sizes), factor.variables, factor.origin, None, problem.starts[blocks])

        self.columns = ProgramColumns(*map(np.concatenate, zip(*self._columns, strict=True)))
        self.rows = ProgramRows(*map(np.concatenate, zip(*self._rows, strict=True)))
        self._indices, self._values = map(np.concatenate, zip(*self._entries, strict=True))
        self._touching, self._touched = map(np.concatenate, zip(*self._touches, strict=True))
        self._row_starts = offsets(self.rows.lengths)[:-1]
        del self._columns, self._rows, self._entries, self._touches
        self.component = components(self.units, self._touching, self._touched)
        # What passes for a whole number must not add up to a unit, even under the largest coefficient.
        self.tolerance = min(max(0.01 / float(np.abs(self._values).max(initial=1)), 1e-10), 1e-6)

    def _add_variables(self) -> None:
        sizes, starts = self.problem.sizes, self.problem.starts[: self.variables]
        two_way = sizes == 2
        widths = sizes - two_way
        self.first_column = offsets(widths)
        self._width = total = int(self.first_column[-1])
        unit = np.repeat(np.arange(self.variables), widths)
        score_on = ranges(starts + two_way, widths)
        score_off = np.where(two_way[unit], score_on - 1, NO_SCORE)
        yes = np.ones(total, bool)
        self._columns.append(ProgramColumns(unit, np.ones(total), yes, ~yes, np.zeros(total), score_on, score_off))
        one_hot = np.flatnonzero(~two_way)
        self._rows.append(
            ProgramRows(one_hot, sizes[one_hot], np.ones(len(one_hot)), np.ones(len(one_hot)), ~yes[: len(one_hot)])
        )
        members = np.flatnonzero(score_off == NO_SCORE)
        self._entries.append((members, np.ones(len(members))))
        self._nonzeros = len(members)

    def _add(
        self, encoding: Encoding, variables: Ints, origin: str, penalties: Floats | None, scores: Ints | None
    ) -> None:
        members, helpers = len(variables), len(encoding.helper_upper)
        self._nonzeros += members * (len(encoding.columns) + len(encoding.owners))
        if self._nonzeros > MOST_NONZEROS:
            raise TooLargeError(f"{origin} takes the integer program past {MOST_NONZEROS:,} coefficients")
        if penalties is not None:
            self.unavoidable += encoding.unavoidable * float(penalties.sum())
        units = np.arange(self.units, self.units + members)
        self._origins.append((origin, slice(self.units, self.units + members)))

        def each(values: Array) -> Array:
            return values[None].repeat(members, axis=0).ravel()

        columns = self.first_column[variables[:, encoding.owners]] + encoding.places
        if helpers:
            added = np.arange(self._width, self._width + members * helpers)
            columns = np.hstack([columns, added.reshape(members, helpers)])
            none = np.full(len(added), NO_SCORE)
            self._columns.append(
                ProgramColumns(
                    units.repeat(helpers),
                    each(encoding.helper_upper),
                    each(encoding.helper_integer),
                    each(encoding.helper_flow),
                    np.zeros(len(added)) if penalties is None else np.outer(penalties, encoding.helper_charged).ravel(),
                    none if scores is None else (scores[:, None] + np.arange(helpers)).ravel(),
                    none,
                )
            )
        self._rows.append(
            ProgramRows(
                units.repeat(len(encoding.lengths)),
                *map(each, (encoding.lengths, encoding.lower, encoding.upper, encoding.flow_rows)),
            )
        )
        self._entries.append((columns[:, encoding.columns].ravel(), each(encoding.values)))
        self._touches.append((units.repeat(variables.shape[1]), variables.ravel()))
        for connection in encoding.connections:
            self._connections += [
                (int(unit), _renumbered(connection, unit_columns))
                for unit, unit_columns in zip(units, columns, strict=True)
            ]
        self.units += members
        self._width += members * helpers

    def with_variables(self, units: Bools) -> Bools:
        """The units, and the variables that they read."""
        closed = units.copy()
        closed[self._touched[units[self._touching]]] = True
        return closed

    def whole_components(self, units: Bools) -> Bools:
        marked = np.zeros(self.units, bool)
        marked[self.component[units]] = True
        whole: Bools = marked[self.component]
        return whole

    def dimensions(self) -> dict[str, int]:
        return {"columns": len(self.columns.unit), "rows": len(self.rows.unit), "coefficients": len(self._values)}

    def size(self, units: Bools) -> int:
        return int(self.rows.lengths[units[self.rows.unit] & ~self.rows.flow].sum())

    def reduced(self, zeros: Bools, ones: Bools) -> Reduction:
        """Take out the columns that are 0 or 1, the helpers that those force to 0, and the rows that must hold."""
        zeros, ones = zeros & ~self._in_cuts[0], ones & ~self._in_cuts[1]
        rows, count = np.repeat(np.arange(len(self.rows.unit)), self.rows.lengths), len(self.rows.unit)
        settled = np.bincount(rows, self._values * ones[self._indices], count).astype(float)
        is_free = ~(zeros | ones)[self._indices]
        rows, columns, values = rows[is_free], self._indices[is_free], self._values[is_free]
        reach = values * self.columns.upper[columns]
        most = settled + np.bincount(rows, np.maximum(reach, 0), count)
        least = settled + np.bincount(rows, np.minimum(reach, 0), count)
        is_forced = np.where(values < 0, (most == self.rows.lower)[rows], (least == self.rows.upper)[rows])
        forced = np.zeros(len(zeros), bool)
        forced[columns[is_forced]] = True
        forced &= (self.columns.unit >= self.variables) & ~self._in_cuts[0]
        reach[forced[columns]] = 0
        most = settled + np.bincount(rows, np.maximum(reach, 0), count)
        least = settled + np.bincount(rows, np.minimum(reach, 0), count)
        return Reduction(~(zeros | ones | forced), (least < self.rows.lower) | (most > self.rows.upper), settled)

    def part(self, units: Bools, flow: bool, reduction: Reduction | None = None) -> Submatrix:
        """The rows and columns of these units."""
        kept = units[self.columns.unit] & (flow | ~self.columns.flow)
        rows = np.flatnonzero(
            units[self.rows.unit] & (flow | ~self.rows.flow) & (reduction.rows if reduction else True)
        )
        lengths = self.rows.lengths[rows]
        entries, starts = ranges(self._row_starts[rows], lengths), offsets(lengths)
        settled = reduction.settled[rows] if reduction else 0
        if reduction:
            kept &= reduction.columns
            is_kept = kept[self._indices[entries]]
            starts, entries = offsets(is_kept)[starts], entries[is_kept]
        if len(entries) > MOST_NONZEROS_A_SOLVE:
            by_unit = np.bincount(self.rows.unit[rows], lengths, self.units)
            origin, _ = max(self._origins, key=lambda each: by_unit[each[1]].sum(), default=("the example", None))
            raise TooLargeError(
                f"{origin} takes the integer program past {MOST_NONZEROS_A_SOLVE:,} coefficients in use"
            )
        numbers = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1)
        return Submatrix(
            np.flatnonzero(kept),
            starts,
            numbers[self._indices[entries]],
            self._values[entries],
            self.rows.lower[rows] - settled,
            self.rows.upper[rows] - settled,
            [_renumbered(connection, numbers) for unit, connection in self._connections if units[unit]],
        )

    @cached_property
    def _in_cuts(self) -> Bools:
        """The columns that cuts need even at 0, and those that they need even at 1."""
        flags = np.zeros((2, len(self.columns.unit)), bool)
        for _, connection in self._connections:
            flags[0, connection.arcs] |= isinstance(connection, Cycles)
            flags[1, connection.arcs] = flags[:, connection.switch] = True
        return flags

    def touching(self, variables: Bools) -> Bools:
        """These variables, and the units that read any of them."""
        units = np.zeros(self.units, bool)
        units[: self.variables] = variables
        units[self._touching[variables[self._touched]]] = True
        return units

    def decoded(self, columns: Ints, x: Floats, codes: Ints) -> Ints:
        """Write the labels that whole values of some columns stand for into the codes."""
        unit = self.columns.unit[columns]
        codes[unit[unit < self.variables]] = 0
        chosen = np.flatnonzero((unit < self.variables) & (x > 0))
        codes[unit[chosen]] = self.columns.score_on[columns[chosen]] - self.problem.starts[unit[chosen]]
        return codes


def _renumbered(connection: Connection | Cycles, numbers: Ints) -> Connection | Cycles:
    """An arc whose column has no number is left out."""
    arcs, switch = numbers[connection.arcs], int(numbers[connection.switch])
    if isinstance(connection, Cycles):
        return connection._replace(arcs=arcs, switch=switch)
    there = arcs >= 0
    return Connection(connection.nodes, connection.tails[there], connection.heads[there], arcs[there], switch)


@lru_cache(64)
def _encode_factor(sizes: tuple[int, ...]) -> Encoding:
    """A helper for each tuple of labels, in the order of the factor's scores, that is 1 for the chosen tuple."""
    tuples = np.arange(math.prod(sizes)).reshape(sizes)
    firsts = list(accumulate(map(columns_of, sizes), initial=0))
    columns, values, totals = [], [], []
    for variable, size in enumerate(sizes):
        # A row for each label says that its tuples add up to it. The first of two labels is 1 less their column.
        by_label = np.moveaxis(tuples, variable, 0).reshape(size, -1)
        own = firsts[variable] + np.arange(size) * (size != 2)
        is_negated = (np.arange(size) == 0) & (size == 2)
        columns.append(np.column_stack([firsts[-1] + by_label, own]))
        values.append(np.column_stack([np.ones(by_label.shape), np.where(is_negated, 1, -1)]))
        totals.append(is_negated.astype(float))
    bounds, no = np.concatenate(totals), np.zeros(tuples.size, bool)
    owners = np.repeat(np.arange(len(sizes)), np.diff(firsts))
    return Encoding(
        np.repeat([each.shape[1] for each in columns], sizes),
        np.concatenate(columns, axis=None),
        np.concatenate(values, axis=None),
        bounds,
        bounds,
        np.zeros(len(bounds), bool),
        owners,
        np.arange(firsts[-1]) - np.array(firsts)[owners],
        np.ones(tuples.size),
        no,
        np.zeros(tuples.size),
        no,
        [],
        0.0,
    )
