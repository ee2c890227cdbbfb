"""Eliminate a network's variables one by one, choosing the order as the real table sizes become known."""

import heapq
import math
from enum import Enum, auto
from typing import NamedTuple

from .network import MOST_STORED, NO_BLOCK, Network, NetworkTable
from .relations import OverBudget, Recipe, is_late

_HUB = 24  # fill-in is not worked out for a variable with more neighbours than this
_HOPELESS = 50  # a join is not tried if its estimate is this many times the budget
_LARGEST_JOIN = 8_000_000  # below 2**24, since kernels keep row numbers in float32
MOST_SLOTS = 4_000_000


class EliminationStep(NamedTuple):
    """A step joins some tables, and writes the best or the sum over the variables that it eliminates."""

    recipe: Recipe
    terms: list[tuple[int, int]]  # the base and block of each scored input
    base: int  # the first slot that it writes
    is_root: bool  # nothing reads its one slot: it is the best score of an independent component


class Order(Enum):
    """Which variable goes next when every one would cost fill-in."""

    # The cheapest on the front of what is eliminated. It suits sequences with counts, where min-fill would take all
    # the counters first and tie every step together.
    FRONT = auto()
    MIN_FILL = auto()  # weighted by the numbers of labels; it suits grids and trees of cliques
    # Breadth first from a far end. It is looser than FRONT, but cannot run ahead along one of many counters.
    WAVES = auto()


def _lateness(network: Network) -> list[int]:
    """Each variable's position. Starting from the far end leaves the padding in steps that can be skipped."""
    if network.positions is None:
        return [0] * len(network.sizes)
    positions: list[int] = network.positions.tolist() + [-1] * (len(network.sizes) - network.decisions)
    for table in network.tables if len(positions) > network.decisions else ():
        read = [positions[each] for each in (*table.variables, table.block) if 0 <= each < network.decisions]
        for helper in (each for each in table.variables if each >= network.decisions):
            positions[helper] = max([positions[helper], *read])
    return positions


class Elimination:
    """One pass in one order."""

    def __init__(self, network: Network, order: Order, budget: int) -> None:
        self.steps: list[EliminationStep] = []
        self.work = 0  # terms summed for one example
        self.slots = network.inputs + len(network.constants)
        self.feasible = all(len(table.relation.rows) for table in network.tables)
        self.filled = False  # whether any choice cost fill-in, so that another order could do better
        self._network = network
        self._budget = budget
        self._stored = 0
        self._recipes: set[int] = set()
        self._tables: list[NetworkTable] = []
        self._touching: list[set[int]] = [set() for _ in network.sizes]
        self._neighbours: list[set[int]] = [set() for _ in network.sizes]
        self._lateness = _lateness(network)
        for table in network.tables if self.feasible else ():
            if table.variables:
                self._add(table)
            else:
                self._reduce([table], [])
        self._run(order)

    def _add(self, table: NetworkTable) -> None:
        for variable in table.variables:
            self._touching[variable].add(len(self._tables))
            self._neighbours[variable].update(table.variables)
        self._tables.append(table)

    def _cost(self, variable: int) -> tuple[float, int, float]:
        """The weighted fill-in, how early it is in a padded axis, and an estimate of the rows of the join."""
        sizes, around = self._network.sizes, self._neighbours[variable]
        early = -self._lateness[variable]
        if len(around) > _HUB or len(self._touching[variable]) > 4 * _HUB:
            return (math.inf, early, len(around)) if len(around) > 2 else (0, early, math.inf)
        fill, rows = 0, 1.0
        for neighbour in around:
            rows *= sizes[neighbour]
            for unlinked in around - self._neighbours[neighbour]:
                fill += sizes[neighbour] * sizes[unlinked]
        for table in self._touching[variable]:
            rows *= self._tables[table].relation.density
        return fill, early, rows

    def _run(self, order: Order) -> None:
        costs = {variable: self._cost(variable) for variable, tables in enumerate(self._touching) if tables}
        queue = [(cost, variable) for variable, cost in costs.items()]
        heapq.heapify(queue)
        front: set[int] = set()
        waves: list[int] = []
        while costs and self.feasible:
            while costs.get(queue[0][1]) != queue[0][0]:
                heapq.heappop(queue)
            (fill, *_), variable = queue[0]
            if fill and order is Order.FRONT and front:
                variable = min(front, key=lambda each: (self._message_size(each), costs[each], each))
            elif fill and order is Order.WAVES:
                while waves and waves[-1] not in costs:
                    waves.pop()
                waves = waves or self._outwards(self._outwards(variable)[-1])[::-1]
                variable = waves[-1]
            self.filled |= fill > 0
            gone, kept = self._eliminate(variable, costs[variable])
            for each in gone:
                del costs[each]
            if fill or variable in front or not front:
                front = set(kept)
            front.difference_update(gone)
            for each in kept:
                costs[each] = self._cost(each)
                heapq.heappush(queue, (costs[each], each))

    def _outwards(self, start: int) -> list[int]:
        """The variables that are linked to `start`, breadth first."""
        found, seen = [start], {start}
        for done, variable in enumerate(found):
            found += sorted(self._neighbours[variable] - seen, key=lambda each: (len(self._neighbours[each]), each))
            seen |= self._neighbours[variable]
            if len(found) - done > 2 * _HUB:
                raise OverBudget
        return found

    def _message_size(self, variable: int) -> float:
        sizes, around = self._network.sizes, self._neighbours[variable]
        return math.inf if len(around) > _HUB else math.prod(sizes[each] for each in around if each != variable)

    def _eliminate(self, variable: int, cost: tuple[float, int, float]) -> tuple[list[int], list[int]]:
        """Eliminate the variable, and with it those that no other table reads. Return them, and their neighbours."""
        numbers = set(self._touching[variable])
        bucket = [self._tables[number] for number in sorted(numbers)]
        joined = list(dict.fromkeys(each for table in bucket for each in table.variables))
        for each in joined:
            self._touching[each] -= numbers
        gone, kept = [v for v in joined if not self._touching[v]], [v for v in joined if self._touching[v]]
        for each in kept:
            self._neighbours[each].difference_update(gone)
        try:
            if _HOPELESS * min(self._budget, _LARGEST_JOIN) < cost[2] < math.inf:
                raise OverBudget
            self._reduce(bucket, kept)
        except OverBudget as error:
            error.origin = max(bucket, key=lambda table: len(table.variables)).origin
            raise
        return gone, kept

    def _reduce(self, bucket: list[NetworkTable], kept: list[int]) -> None:
        # A join may hold more than its share of the budget before it is filtered.
        most_rows = min(2 * (self._budget - self.work), _LARGEST_JOIN)
        columns: dict[int, int] = {}
        inputs = tuple(
            [(t.relation, tuple([columns.setdefault(v, len(columns)) for v in t.variables])) for t in bucket]
        )
        recipe = self._network.relations.eliminate(inputs, tuple([columns[each] for each in kept]), most_rows)
        self.work += recipe.indexes.size or len(recipe.indexes)
        if id(recipe) not in self._recipes:
            self._recipes.add(id(recipe))
            self._stored += recipe.indexes.size
        if is_late() or self.work > self._budget or self._stored > MOST_STORED or self.slots > MOST_SLOTS:
            raise OverBudget
        self.feasible &= len(recipe.indexes) > 0
        base, block = self.slots, NO_BLOCK
        if recipe.message.entries is not None:
            block = self._network.decisions + len(self.steps)
            terms = [(table.base, table.block) for table in bucket if table.relation.entries is not None]
            self.steps.append(EliminationStep(recipe, terms, base, not kept))
            self.slots += len(recipe.message.rows)
        if kept:
            origin = max(bucket, key=lambda table: len(table.variables)).origin
            self._add(NetworkTable(recipe.message, tuple(kept), base, block, origin))
