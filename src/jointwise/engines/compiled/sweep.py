"""Many hard constraints as one decision diagram, so that a plan's size follows their meaning and not their spelling.

Each constraint becomes a small diagram. A sweep then reads the variables in one order, and its state is a row that
holds the state of every constraint that has begun and not ended: the product construction of automata. Equal rows are
one state, and `minimal` merges those that differ but have the same future. Along a sequence the steps soon repeat, and
are then looked up.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ...base.arrays import Array, Ints, equal_groups, offsets, row_keys
from ...ground.check import label_mask, truth_test
from ...ground.diagrams import (
    FALSE,
    TRUE,
    Adder,
    Diagram,
    layer_of,
    minimal,
    of_table,
    of_truths,
    row_bytes,
    running_totals,
    unrolled,
)
from ...ground.formula import Accepts, Among, Count, Formula, Graded, Is, Junction, negate, rename, scope
from ...ground.problem import Family, Problem
from .relations import OverBudget, all_rows, is_late

Layer = TypeVar("Layer")

_CELLS_A_MOVE = 100  # copying this many cells of a state costs about as much as a row of a join
_STATES_A_LABEL = 2  # what may be added to a layer for each label read so far, as counters and durations do

# The columns of an event, which is one layer of one part.
_OFFSET, _START, _WEIGHT, _IS_LAST = range(4)


class Strand(NamedTuple):
    """A strand is one small diagram, and where in a sweep each of its copies reads."""

    diagram: Diagram
    places: Ints  # [member, layer]: where in the sweep each variable is read, ascending
    weight: int = 0  # in a count


class Swept(NamedTuple):
    """This is the diagram of a problem's hard rules, and what it leaves out."""

    diagram: Diagram
    variables: list[int]  # that its layers read
    origin: str
    rest: list[Family]  # each of the problem's families, with the members that it does not hold


def _is_swept(family: Family) -> bool:
    return family.penalties is None and family.variables.size > 0


class _OutOfOrder(Exception):
    """The formula cannot be read in the order of the sweep."""


class Sweeper:
    """A sweeper builds that diagram within a budget of moves."""

    def __init__(self, budget: int, spare_states: int, tabulated: int) -> None:
        """A formula with no more than `tabulated` cells is simply tried on every combination."""
        self._budget = budget
        self._tabulated = tabulated
        self._spare_states = spare_states
        self._diagrams: dict[Hashable, Diagram] = {}

    def sweep(self, problem: Problem) -> Swept:
        """Raise OverBudget if the states multiply."""
        hard = list(filter(_is_swept, problem.families))
        if not hard:
            raise OverBudget
        variables = min(_orders(problem, hard), key=lambda order: _total_span(problem, hard, order))
        place = _places(problem, variables)
        parts: list[Strand] = []
        rest = list(problem.families)
        for number, family in enumerate(problem.families):
            if not _is_swept(family):
                continue
            left = np.zeros(len(family.variables), bool)
            formula, places = family.template.constraint, place[family.variables]
            assert not isinstance(formula, Graded)
            orders = places.argsort(axis=1)
            for members in equal_groups(row_keys(orders)) if (orders != orders[0]).any() else [np.arange(len(orders))]:
                order = orders[members[0]]
                in_order = rename(formula, order.argsort().tolist().__getitem__)
                try:
                    diagram = self._diagram(in_order, tuple([family.template.sizes[at] for at in order]))
                    parts.append(Strand(diagram, places[members][:, order]))
                except _OutOfOrder:
                    left[members] = True
            rest[number] = family.only(left)
        if not parts:
            raise OverBudget
        origin = max(hard, key=lambda family: family.variables.size).rule.origin
        return Swept(self._conjunction(parts, problem.sizes[variables].tolist()), variables.tolist(), origin, rest)

    def _spend(self, moves: int) -> None:
        self._budget -= moves
        if is_late() or self._budget < 0:
            raise OverBudget

    def _diagram(self, formula: Formula, sizes: tuple[int, ...]) -> Diagram:
        """For a formula that reads all of the variables 0, 1, ..."""
        if (formula, sizes) not in self._diagrams:
            self._diagrams[formula, sizes] = self._build(formula, sizes)
        return self._diagrams[formula, sizes]

    def _build(self, formula: Formula, sizes: tuple[int, ...]) -> Diagram:
        if len(sizes) == 1 or (len(sizes) <= 8 and math.prod(sizes) <= self._tabulated):
            self._spend(math.prod(sizes))
            return of_truths(truth_test(formula, sizes)(all_rows(sizes)).reshape(sizes))
        if isinstance(formula, Among):
            data = formula.rows[:, np.argsort(formula.variables)].tobytes()
            return of_table(formula._replace(data=data), sizes, self._spend)
        if isinstance(formula, Accepts) and formula.variables == tuple(range(len(sizes))):
            return unrolled(formula, self._spend)
        if isinstance(formula, Junction):
            if not formula.conjunction:
                return self._diagram(negate(formula), sizes).negated()
            return self._conjunction([self._part(each, sizes) for each in formula.parts], sizes)
        if isinstance(formula, Count) and not formula.is_wide:
            return self._count(formula, sizes)
        raise _OutOfOrder

    def _part(self, formula: Formula, sizes: tuple[int, ...], weight: int = 0) -> Strand:
        variables = sorted(scope(formula))
        if not variables:
            raise _OutOfOrder
        local = rename(formula, {variable: at for at, variable in enumerate(variables)}.__getitem__)
        return Strand(self._diagram(local, tuple([sizes[each] for each in variables])), np.array([variables]), weight)

    def _conjunction(self, parts: Sequence[Strand], sizes: Sequence[int]) -> Diagram:
        def step(states: Array, columns: Ints, moved: Array, events: Ints) -> tuple[Ints, Array]:
            before, labels = np.nonzero(moved.min(axis=1, initial=TRUE) != FALSE)
            after = states[before]
            after[:, columns] = moved[before, :, labels]
            numbers, distinct = _distinct(np.delete(after, columns[events[:, _IS_LAST] > 0], axis=1))
            moves = np.full((len(states), moved.shape[2]), FALSE)
            moves[before, labels] = numbers + 2
            return layer_of(moves), distinct

        return minimal(self._product(parts, sizes, step), [TRUE])

    def _count(self, count: Count, sizes: tuple[int, ...]) -> Diagram:
        def step(states: Array, columns: Ints, moved: Array, events: Ints) -> tuple[Adder, Array]:
            # A term that has come true is paid at once and forgotten, so states differ only in what is still open.
            paid, size = moved == TRUE, moved.shape[2]
            after = states[:, None].repeat(size, axis=1)
            after[:, :, columns] = np.where(paid, FALSE, moved).transpose(0, 2, 1)
            after = np.delete(after, columns[events[:, _IS_LAST] > 0], axis=2)
            numbers, distinct = _distinct(after.reshape(len(states) * size, after.shape[2]))
            return Adder(numbers.reshape(-1, size), events[:, _WEIGHT] @ paid), distinct

        literal_gains = [np.zeros(size, np.int64) for size in sizes]
        parts = []
        for weight, term in count.terms:
            if isinstance(term, Is):
                literal_gains[term.variable] += weight * label_mask(term, sizes[term.variable])
            else:
                parts.append(self._part(term, sizes, weight))
        shared = self._product(parts, sizes, step) if parts else [Adder.plain(0 * gains) for gains in literal_gains]
        adders = [Adder(moves, gains + more) for (moves, gains), more in zip(shared, literal_gains, strict=True)]
        diagram = minimal(running_totals(adders, (count.low, count.high), self._spend)[0], [])
        return diagram if count.positive else diagram.negated()

    def _product(
        self,
        parts: Sequence[Strand],
        sizes: Sequence[int],
        step: Callable[[Array, Ints, Array, Ints], tuple[Layer, Array]],
    ) -> list[Layer]:
        """Sweep the variables, and give what `step` makes of each.

        It takes the states [state, open part], the parts that read this variable, where those go as [state, part,
        label], and their events. It returns a layer and the next states.
        """
        pools, events, owners, bounds, opened = _events(parts, sizes)
        largest = [max(map(len, part.diagram.layers)) for part in parts]
        most_states = self._spare_states + 4 * max(largest)
        states, open_parts = np.zeros((1, 0), np.min_scalar_type(max(largest))), np.zeros(0, np.int64)
        known: dict[Hashable, tuple[Layer, Array]] = {}
        interned: dict[Hashable, Array] = {}
        layers = []
        for at, size in enumerate(sizes):
            current, readers = events[bounds[at] : bounds[at + 1]], owners[bounds[at] : bounds[at + 1]]
            new = opened[at + 1] - opened[at]
            open_parts = np.concatenate([open_parts, np.arange(opened[at], opened[at + 1])])
            columns = np.searchsorted(open_parts, readers)
            most_states += _STATES_A_LABEL * size
            key = (id(states), size, columns.tobytes(), current.tobytes())
            if key not in known:
                self._spend(len(states) * size * (_CELLS_A_MOVE + len(open_parts)) // _CELLS_A_MOVE)
                starts = current[len(current) - new :, _START].astype(states.dtype)
                wider = np.hstack([states, starts[None].repeat(len(states), axis=0)])
                layer, after = step(
                    wider, columns, pools[size].take(wider[:, columns] + current[:, _OFFSET], 0), current
                )
                if len(after) > most_states:
                    raise OverBudget
                known[key] = layer, interned.setdefault((after.shape, after.tobytes()), after)
            layer, states = known[key]
            layers.append(layer)
            open_parts = np.delete(open_parts, columns[current[:, _IS_LAST] > 0])
        return layers


def _events(parts: Sequence[Strand], sizes: Sequence[int]) -> tuple[dict[int, Array], Ints, Ints, list[int], list[int]]:
    """The parts' layers, stacked by number of labels; and their events in order of place, each with its owner.

    Members are numbered in the order that they begin. For each place, the last two give its first event and member.
    """
    stacks: dict[int, list[Array]] = {size: [np.zeros((0, size), np.int32)] for size in sizes}
    heights = dict.fromkeys(sizes, 0)
    where: dict[int, int] = {}
    blocks = []
    for diagram, places, weight in parts:
        for layer in diagram.layers:
            if id(layer) not in where:
                where[id(layer)] = heights[layer.shape[1]]
                heights[layer.shape[1]] += len(layer)
                stacks[layer.shape[1]].append(layer)
        block = np.array([(where[id(layer)], diagram.start, weight, False) for layer in diagram.layers], np.int64)
        block[-1, _IS_LAST] = True
        blocks.append(block[None].repeat(len(places), axis=0).reshape(-1, 4))
    firsts = np.concatenate([part.places[:, 0] for part in parts])
    widths = np.repeat([part.places.shape[1] for part in parts], [len(part.places) for part in parts])
    owners = firsts.argsort(kind="stable").argsort().repeat(widths)
    places = np.concatenate([part.places.ravel() for part in parts])
    order = np.lexsort([owners, places])
    dtype = np.min_scalar_type(max(len(layer) for stack in stacks.values() for layer in stack))
    pools = {size: np.concatenate(stack).astype(dtype) for size, stack in stacks.items()}
    bounds, opened = (offsets(np.bincount(each, minlength=len(sizes))).tolist() for each in (places, firsts))
    return pools, np.concatenate(blocks)[order], owners[order], bounds, opened


def _distinct(rows: Array) -> tuple[Ints, Array]:
    """The number of each row among the distinct ones, and those. They are sorted, so that equal sets are equal."""
    keys = row_bytes(rows)
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    distinct = np.frombuffer(b"".join(numbers), rows.dtype).reshape(len(numbers), rows.shape[1])
    return np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys)), distinct


def _orders(problem: Problem, families: Sequence[Family]) -> Iterator[Ints]:
    """The variables that the families read, a component at a time: as declared, and with decisions interleaved."""
    read = np.unique(np.concatenate([family.variables.ravel() for family in families]))
    component = problem.components()[read]
    yield read[component.argsort(kind="stable")]
    progress = np.zeros(len(problem.sizes))
    for layout in problem.layouts.values():
        if layout.grid and layout.variables:
            cells = np.arange(len(layout.variables)) if layout.present is None else layout.present
            progress[layout.cells] = (cells // math.prod(layout.grid[1:]) + 0.5) / layout.grid[0]
    yield read[np.lexsort([progress[read], component])]


def _places(problem: Problem, order: Ints) -> Ints:
    places = np.zeros(len(problem.sizes), np.int64)
    places[order] = np.arange(len(order))
    return places


def _total_span(problem: Problem, families: Sequence[Family], order: Ints) -> int:
    """How long the constraints stay open, with the factors, which the elimination will carry along the same order."""
    places = _places(problem, order)
    scopes = [each.variables for each in families] + [each.variables for each in problem.factors]
    return sum(int(np.ptp(places[variables], axis=1).sum()) for variables in scopes)
