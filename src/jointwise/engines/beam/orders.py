"""Orders in which to eliminate variables, and what each would cost with dense tables."""

import heapq
import math
import random
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_HUB = 40  # fill-in is not worked out for a variable with more neighbours than this
_HOPELESS = 2.0**44  # cells of one table; once it is met, the rest are only put in a plausible order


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
