"""Bucket elimination on dense tables of log weights (Dechter, 1999), and the orders in which to do it.

A bucket that would be too large may be split. The total is then an upper bound, by Hölder's inequality: these are
weighted mini-buckets (Liu and Ihler, 2011).
"""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from .narrowing import DenseTable

_HUB = 40  # fill-in is not worked out for a variable with more neighbours than this
_HOPELESS = 2.0**44  # cells of one table; once it is met, the rest are only put in a plausible order

NO_VARIABLE = -1
_LARGE = 4096  # cells of a bucket, from which it pays to multiply its small tables together first


class Ordering(NamedTuple):
    """Variables in the order of their elimination."""

    variables: list[int]
    work: float  # the cells that are summed
    stored: float  # the cells of the tables that those sums make


class Links:
    """Which variables share a table. Each order works on a copy."""

    def __init__(self, sizes: Sequence[int], variables: Iterable[int], scopes: Iterable[Sequence[int]]) -> None:
        self._sizes = sizes
        self._neighbours: dict[int, set[int]] = {variable: set() for variable in variables}
        for scope in scopes:
            for variable in scope:
                self._neighbours[variable].update(scope)
        for variable, neighbours in self._neighbours.items():
            neighbours.discard(variable)

    def cheap_first(self, staying: Collection[int], most_cells: int) -> list[int]:
        """Variables whose elimination makes only small tables. Those that are `staying` are not among them."""
        around = self._copy()
        queue = [(self._cells(around[variable]), variable) for variable in around if variable not in staying]
        heapq.heapify(queue)
        order = []
        while queue and queue[0][0] <= most_cells:
            cells, variable = heapq.heappop(queue)
            if variable not in around or cells != self._cells(around[variable]):
                continue
            if len(around[variable]) > 2 and self._fill(around, variable):
                continue  # it would tie together what a better order keeps apart
            order.append(variable)
            for neighbour in _remove(around, variable):
                if neighbour not in staying:
                    heapq.heappush(queue, (self._cells(around[neighbour]), neighbour))
        return order

    def by_least_fill(self, seed: int) -> Ordering:
        """Next is always the variable that adds the fewest links. The seeds 0 and 1 break ties by position."""
        around, rng = self._copy(), random.Random(seed)
        ties = {variable: rng.random() if seed > 1 else variable if seed else -variable for variable in around}

        def cost(variable: int) -> tuple[float, float, float]:
            return self._fill(around, variable), self._cells(around[variable]), ties[variable]

        costs = {variable: cost(variable) for variable in around}
        queue = [(each, variable) for variable, each in costs.items()]
        heapq.heapify(queue)
        order: list[int] = []
        work, stored = 0.0, 0.0
        while around:
            (fill, cells, _), variable = entry = heapq.heappop(queue)
            if variable not in around or costs[variable] != entry[0]:
                continue
            if cells > _HOPELESS:
                return Ordering(order + _breadth_first(around), math.inf, math.inf)
            order.append(variable)
            work += cells * self._sizes[variable]
            stored += cells
            clique = _remove(around, variable)
            nearby = {other for each in clique for other in around[each]} if fill else set()
            for each in clique | {other for other in nearby if len(around[other] & clique) > 1}:
                costs[each] = cost(each)
                heapq.heappush(queue, (costs[each], each))
        return Ordering(order, work, stored)

    def in_waves(self) -> list[Ordering]:
        """Breadth first from a far end, and the reverse. On a large grid these beat the least fill."""
        return self.both_ways(_breadth_first(self._neighbours))

    def both_ways(self, order: list[int]) -> list[Ordering]:
        return [self._priced(order), self._priced(order[::-1])]

    def _priced(self, order: list[int]) -> Ordering:
        around, work, stored = self._copy(), 0.0, 0.0
        for variable in order:
            cells = self._cells(around[variable])
            if cells > _HOPELESS:
                return Ordering(order, math.inf, math.inf)
            work += cells * self._sizes[variable]
            stored += cells
            _remove(around, variable)
        return Ordering(order, work, stored)

    def _copy(self) -> dict[int, set[int]]:
        return {variable: set(neighbours) for variable, neighbours in self._neighbours.items()}

    def _cells(self, variables: Collection[int]) -> float:
        return math.inf if len(variables) > 2 * _HUB else math.prod([float(self._sizes[each]) for each in variables])

    @staticmethod
    def _fill(around: dict[int, set[int]], variable: int) -> float:
        neighbours = around[variable]
        if len(neighbours) > _HUB:
            return math.inf
        return sum([len(neighbours - around[each]) for each in neighbours]) - len(neighbours)


def _remove(around: dict[int, set[int]], variable: int) -> set[int]:
    """Take a variable out, link its neighbours to each other, and return them."""
    clique = around.pop(variable)
    for neighbour in clique:
        around[neighbour] |= clique
        around[neighbour] -= {variable, neighbour}
    return clique


def _breadth_first(around: dict[int, set[int]]) -> list[int]:
    def outwards(start: int) -> list[int]:
        found, seen = [start], {start}
        for variable in found:  # the list grows as neighbours are found
            found += sorted(around[variable] - seen, key=lambda each: (len(around[each]), each))
            seen |= around[variable]
        return found

    order: dict[int, None] = {}
    for variable in around:
        if variable not in order:
            order |= dict.fromkeys(outwards(outwards(variable)[-1]))
    return list(order)


class Bucket(NamedTuple):
    """One sum over a variable, of the product of some tables. With NO_VARIABLE it is only their product."""

    variable: int
    inputs: list[DenseTable]
    output: DenseTable
    siblings: int  # how many buckets share its variable, itself among them
    shift: DenseTable | None  # one more input, on the variable alone, that tunes a bound


class BucketArrays(NamedTuple):
    """Buckets as flat arrays, for the kernels."""

    # [bucket, (variable, labels, inputs, axes, output's start, siblings, where its details start)]
    buckets: Ints
    # For each bucket: its inputs' starts; their strides along the variable; and for each axis of the output, its
    # variable, its size and each input's stride.
    details: Ints


class Buckets:
    """The elimination of some variables in a given order. New tables take the cells from `first_cell` on."""

    def __init__(
        self,
        sizes: Sequence[int],
        tables: Sequence[DenseTable],
        order: Sequence[int],
        first_cell: int,
        most_cells: float | None = None,
    ) -> None:
        """With `most_cells`, larger buckets are split, and every bucket has a shift."""
        self._sizes = [*sizes, 1]  # the last is that of NO_VARIABLE
        self._turns = {variable: turn for turn, variable in enumerate(order)}
        self._waiting: list[list[DenseTable]] = [[] for _ in order]
        self.cells = first_cell  # that the array needs
        self.work = 0  # the cells that one pass reads
        self.buckets: list[Bucket] = []
        self.left: list[DenseTable] = []  # the tables, given or made, that read none of the variables
        for table in tables:
            self._place(table)
        for variable, inputs in zip(order, self._waiting, strict=True):
            if most_cells is None:
                cells = self._size({each for table in inputs for each in table.variables})
                self._place(self._add(variable, self._joined(inputs, cells / 64) if cells > _LARGE else inputs))
                continue
            groups = self._split(inputs, most_cells)
            for group in groups:
                self._place(self._add(variable, group, len(groups), self._new_table((variable,))))
        if most_cells is None:  # so that a beam has fewer to read
            constants = [table for table in self.left if not table.variables]
            self.left = constants + self._without_nested([table for table in self.left if table.variables])
        self.schedule = self._flattened()

    def _add(
        self, variable: int, inputs: list[DenseTable], siblings: int = 1, shift: DenseTable | None = None
    ) -> DenseTable:
        output = self._new_table(self._others(inputs, variable))
        self.buckets.append(Bucket(variable, inputs, output, siblings, shift))
        self.work += self._size(output.variables) * self._sizes[variable] * (len(inputs) + 1)
        return output

    def _product(self, tables: list[DenseTable]) -> DenseTable:
        return tables[0] if len(tables) == 1 else self._add(NO_VARIABLE, tables)

    def _joined(self, tables: list[DenseTable], most_cells: float) -> list[DenseTable]:
        """Fewer tables with the same product, of which the new ones have at most so many cells."""
        large = [table for table in tables if self._size(table.variables) > most_cells]
        small = [table for table in tables if self._size(table.variables) <= most_cells]
        return large + [self._product(group) for group in self._split(small, most_cells) if group]

    def _without_nested(self, tables: list[DenseTable]) -> list[DenseTable]:
        """Multiply each table into one that has all its variables, if there is one."""
        groups: list[list[DenseTable]] = []
        having: dict[int, set[int]] = defaultdict(set)  # by variable, the groups that read it
        for table in sorted(tables, key=lambda each: -len(each.variables)):
            wider = set.intersection(*(having[each] for each in table.variables))
            if wider:
                groups[min(wider)].append(table)
                continue
            for each in table.variables:
                having[each].add(len(groups))
            groups.append([table])
        return [self._product(group) for group in groups]

    def _turn(self, variable: int) -> int:
        return self._turns.get(variable, len(self._turns))

    def _size(self, variables: Sequence[int] | set[int]) -> int:
        return math.prod([self._sizes[each] for each in variables])

    def _place(self, table: DenseTable) -> None:
        turn = min(map(self._turn, table.variables), default=len(self._turns))
        (self._waiting[turn] if turn < len(self._turns) else self.left).append(table)

    def _new_table(self, variables: tuple[int, ...]) -> DenseTable:
        table = DenseTable(self.cells, variables)
        self.cells += self._size(variables)
        return table

    def _others(self, tables: Sequence[DenseTable], variable: int) -> tuple[int, ...]:
        """The next to be eliminated comes last, so that its sum reads neighbouring cells."""
        others = {each for table in tables for each in table.variables} - {variable}
        return tuple(sorted(others, key=lambda each: (-self._turn(each), each)))

    def _split(self, tables: Sequence[DenseTable], most_cells: float) -> list[list[DenseTable]]:
        """The widest tables go first, each to the group that it enlarges least."""
        groups: list[list[DenseTable]] = []
        scopes: list[set[int]] = []
        for table in sorted(tables, key=lambda each: -len(each.variables)):
            growth = [self._size(set(table.variables) - scope) for scope in scopes]
            fitting = [at for at, by in enumerate(growth) if by == 1 or by * self._size(scopes[at]) <= most_cells]
            if fitting:
                at = min(fitting, key=growth.__getitem__)
                groups[at].append(table)
                scopes[at].update(table.variables)
            else:
                groups.append([table])
                scopes.append(set(table.variables))
        return groups or [[]]

    def _flattened(self) -> BucketArrays:
        rows, details = [], list[int]()
        for variable, tables, output, siblings, shift in self.buckets:
            inputs = tables if shift is None else [*tables, shift]
            strides = [strides_of(table, self._sizes) for table in inputs]
            axes = output.variables
            rows.append((variable, self._sizes[variable], len(inputs), len(axes), output.start, siblings, len(details)))
            details += [table.start for table in inputs]
            details += [each.get(variable, 0) for each in strides]
            for axis in axes:
                details += [axis, self._sizes[axis], *[each.get(axis, 0) for each in strides]]
        return BucketArrays(np.array(rows, np.int64).reshape(-1, 7), np.array(details, np.int64))

    def sum_up(self, cells: Floats) -> None:
        """Fill in the tables that the buckets make."""
        from .table_kernels import through_buckets

        through_buckets(*self.schedule, cells, cells[:0])

    def pass_down(self, cells: Floats, chances: Floats) -> None:
        """From the `chances` of the cells of the tables that are `left`, add those of all the cells under them."""
        from .table_kernels import through_buckets

        through_buckets(*self.schedule, cells, chances)

    def draw(self, cells: Floats, codes: Ints, rng: np.random.Generator) -> None:
        """In `codes` [draw, variable], draw the eliminated variables given the others. No bucket may be split."""
        from .table_kernels import draw_from_buckets

        draw_from_buckets(*self.schedule, cells, rng.random((len(codes), len(self.buckets))), codes)


def strides_of(table: DenseTable, sizes: Sequence[int]) -> dict[int, int]:
    strides, stride = {}, 1
    for variable in reversed(table.variables):
        strides[variable] = stride
        stride *= sizes[variable]
    return strides
