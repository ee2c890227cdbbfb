"""Find one example's best answer: pass messages, and then search only where the answer still pays above the bound.

No cost is negative, so the tables within any region of variables bound the total from below. If the region's best
labels leave every cost outside it at 0, they are the best of all. If not, the region grows (Haller et al., 2018).
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, equal_groups, offsets, ranges, row_keys
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, GroundFactor, Problem
from ..run import Run
from . import kernel
from .network import CostNetwork, Costs
from .table_kernel import copy_tables

_SECONDS_AN_ENTRY = 3e-9  # for a round of two passes
_AN_END = 12  # entries that take as long as visiting one end
_ROUNDS_AT_ONCE, _MOST_ROUNDS = 4, 3000
# The share of the gap that a round has to close: where few variables still pay, and where too many do for a search.
_PROGRESS, _SLOW_PROGRESS = 0.02, 1e-4
_FEW_PAYING, _FEW_PAYING_SHARE = 60, 0.015
# Entries that a component's search may visit before the integer program takes over: at least, and for each of its own.
_LEAST_EFFORT, _EFFORT_AN_ENTRY, _MOST_EFFORT = 3e6, 20_000, 1e10
_WIDER_TABLES = 0.01  # the share of that if some tie more than two variables, whose bound is weaker
_USUAL_ROUNDS = 1000  # of a search, by which it is judged whether to watch it
_LARGE_COMPONENT = 400  # variables
_GROWTHS = (1.05, 1.25, 1.5, 2.0)  # of what its parts paid, as the ceilings that are tried first
_MOST_STACK = 20_000_000  # numbers

# It takes a problem, or None for the example's own, with its scores as one vector.
Exact = Callable[[Problem | None, Floats, Run], Answers]


def new_work(network: CostNetwork) -> kernel.Work:
    variables, most_labels = len(network.label_starts) - 1, int(network.sizes.max())
    codes, best = np.zeros((2, variables), np.int64)
    least, sums = np.empty((2, most_labels))
    digits = np.zeros(int(np.diff(network.end_starts).max(initial=0)), np.int64)
    return kernel.Work(codes, best, np.zeros(variables), np.zeros(network.label_starts[-1]), least, sums, digits)


class Region(NamedTuple):
    """Some components of a region as a network of their own, with only the labels that are left."""

    network: CostNetwork
    costs: Costs
    variables: Ints  # in the whole network
    codes: Ints  # [label], in the whole network
    variable_starts: Ints  # [component + 1]
    table_starts: Ints

    def problem(self, component: int) -> tuple[Problem, Floats]:
        """One component with each table as a factor, and its vector of scores."""
        network, (first, stop) = self.network, self.variable_starts[component : component + 2]
        tables = np.arange(*self.table_starts[component : component + 2])
        sizes, arities = network.sizes, np.diff(network.end_starts)[tables]
        scores = [self.costs.labels[network.label_starts[first] : network.label_starts[stop]]]
        factors = []
        for same_arity in equal_groups(arities):
            ends = network.end_starts[tables[same_arity], None] + np.arange(arities[same_arity[0]])
            scopes = network.end_variables[ends]
            for same in equal_groups(row_keys(sizes[scopes])):
                shape, count = sizes[scopes[same[0]]], len(same)
                variables, positions = scopes[same] - first, np.arange(count)
                factors.append(
                    GroundFactor("table", "a factor", tuple(shape.tolist()), variables, positions, count, False)
                )
                entries = network.entry_starts[tables[same_arity[same]], None] + np.arange(shape.prod())
                scores.append(self.costs.entries[entries.ravel()])
        return Problem(sizes[first:stop], {}, [], [], factors), -np.concatenate(scores)


class RegionSearch:
    """The best answer so far is `best`, which costs `upper`. No answer costs less than both that and `bound`."""

    def __init__(self, network: CostNetwork, costs: Costs, tolerance: float, run: Run) -> None:
        self._network, self._costs, self._tolerance, self._run = network, costs, tolerance, run
        self._deadline = run.deadline()
        self._first_labels, self.work = costs.labels.copy(), new_work(network)
        self.best, self.bound, self.upper = self.work.best, 0.0, np.inf

    @property
    def is_done(self) -> bool:
        return self.bound >= self.upper - self._tolerance

    def _is_late(self) -> bool:
        return self._run.cancelled() or time.monotonic() > self._deadline

    def _left(self) -> Run:
        return self._run.until(self._deadline)

    def pass_messages(self, prunes: bool = True) -> None:
        """Until the gap stops closing. If it `prunes`, labels that cannot beat the best answer are ruled out."""
        whole = self._network, self._costs, self.work, 0, len(self.best)
        for _ in range(0 if self.is_done or self._is_late() else _MOST_ROUNDS // _ROUNDS_AT_ONCE):
            before = self.bound
            upper, tolerance = (self.upper, self._tolerance) if prunes else (np.inf, -np.inf)
            self.bound, upper, _ = kernel.improve(*whole, self.bound, upper, tolerance, _ROUNDS_AT_ONCE, 0.0)
            self.upper = min(self.upper, upper)
            gap = self.upper - before if self.upper < np.inf else self.bound
            paying = np.count_nonzero(self.work.blame > self._tolerance)
            progress = _PROGRESS if paying <= max(_FEW_PAYING, _FEW_PAYING_SHARE * len(self.best)) else _SLOW_PROGRESS
            if self.is_done or self.bound - before <= _ROUNDS_AT_ONCE * progress * gap or self._is_late():
                return

    def close_gap(self, exact: Exact, vector: Floats) -> None:
        """Search a growing region, until the best answer is proven or the time is up."""
        codes, passed = self.work.codes, self.bound
        inside = np.zeros(len(codes), bool)
        paid = np.zeros(len(codes))  # by each component of the region, at its first variable
        proven, turn = True, 0
        while not self.is_done:
            marked = self._offer(codes, passed, inside)
            if not proven or self._is_late():
                return
            if not marked.any():
                self.bound = np.inf
                return
            for _ in range(turn // 2):  # a region that keeps growing does so faster
                marked = self._with_neighbours(marked)
            if 2 * np.count_nonzero(inside | marked) > len(codes):
                marked[:] = True
            inside |= marked
            region = self._region(inside, marked)
            paid_before = np.add.reduceat(paid[region.variables], region.variable_starts[:-1])
            paid[region.variables] = 0
            ceiling = self.upper - passed - paid.sum()
            uppers, bounds = self._search_by_degrees(region, ceiling, paid_before)
            unfinished = np.flatnonzero(bounds < uppers - self._tolerance)
            if len(unfinished) and not self._is_late():
                if len(region.variables) == len(codes):
                    self.bound = max(self.bound, passed + np.minimum(uppers, bounds).sum())
                    self._solve_whole(exact, vector, passed)
                    return
                self._solve_components(exact, region, unfinished, uppers, bounds)
            proven = bool((bounds >= uppers - self._tolerance).all())
            paid[region.variables[region.variable_starts[:-1]]] = lows = np.minimum(uppers, bounds)
            self.bound = np.inf if (lows >= ceiling).any() else max(self.bound, passed + paid.sum())
            turn += 1

    def _offer(self, codes: Ints, passed: float, inside: Bools) -> Bools:
        """Keep the answer if it is the best so far. Mark the variables of what it pays for outside the region."""
        marked = np.zeros(len(codes), bool)
        total = passed + kernel.mark_paying(self._network, self._costs, codes, inside, self._tolerance, marked)
        if total < self.upper:
            self.upper, self.best[:] = total, codes
        return marked

    def start_from(self, codes: Ints) -> None:
        """Before any message is passed: take this answer as the best so far, so that it stands in a tie."""
        self._offer(codes.astype(np.int64), 0.0, np.ones(len(codes), bool))

    def paid_in_full(self) -> float:
        """What the best answer costs, added up without the messages, whose rounding can hide small costs."""
        unpassed = Costs(self._costs.entries, self._first_labels, np.zeros(len(self._costs.messages)))
        nowhere = np.zeros(len(self.best), bool)
        return kernel.mark_paying(self._network, unpassed, self.best, nowhere, np.inf, nowhere)

    def _with_neighbours(self, marked: Bools) -> Bools:
        network = self._network
        touched = np.logical_or.reduceat(marked[network.end_variables], network.end_starts[:-1])
        wider = marked.copy()
        wider[network.end_variables[touched[network.end_tables]]] = True
        return wider

    def _region(self, inside: Bools, marked: Bools) -> Region:
        """The components of the region that have a marked variable."""
        network, costs = self._network, self._costs
        is_inner = np.logical_and.reduceat(inside[network.end_variables], network.end_starts[:-1])
        inner_ends = np.flatnonzero(is_inner[network.end_tables])
        hubs = network.lowest[network.end_tables[inner_ends]]
        component = components(len(inside), network.end_variables[inner_ends], hubs)
        is_wanted = np.zeros(len(inside), bool)
        is_wanted[component[marked]] = True
        is_wanted = is_wanted[component]
        # What the tables on its edge can spare is counted inside, so that fewer of them are left to pay.
        edge_ends = np.flatnonzero(is_wanted[network.end_variables] & ~is_inner[network.end_tables])
        kernel.pull_ends(network, costs, self.work, edge_ends)

        variables, tables = np.flatnonzero(is_wanted), np.flatnonzero(is_inner & is_wanted[network.lowest])
        variables = variables[np.argsort(component[variables], kind="stable")]
        tables = tables[np.argsort(component[network.lowest[tables]], kind="stable")]
        bounds = np.append(np.unique(component[variables]), len(inside))
        sizes = network.sizes[variables]
        places = ranges(network.label_starts[variables], sizes)
        codes = places - network.label_starts[variables].repeat(sizes)
        is_kept = (costs.labels[places] < np.inf) | (codes == self.work.codes[variables].repeat(sizes))
        sizes = np.add.reduceat(is_kept, offsets(sizes)[:-1], dtype=np.int64)

        numbers = np.zeros(len(inside), np.int64)
        numbers[variables] = np.arange(len(variables))
        arities = np.diff(network.end_starts)[tables]
        ends = numbers[network.end_variables[ranges(network.end_starts[tables], arities)]]
        smaller = CostNetwork.of(sizes, arities, ends, tables)
        entry_starts = offsets(smaller.entries)
        smaller = smaller._replace(entry_starts=entry_starts[:-1])
        entries, codes = np.empty(entry_starts[-1]), codes[is_kept]
        copy_tables(network, costs, tables, smaller, codes, 0 * self.work.digits, entries)
        own_costs = Costs(entries, np.maximum(costs.labels[places[is_kept]], 0), np.zeros(smaller.message_starts[-1]))
        variable_starts = np.searchsorted(component[variables], bounds)
        table_starts = np.searchsorted(component[network.lowest[tables]], bounds)
        return Region(smaller, own_costs, variables, codes, variable_starts, table_starts)

    def _search_by_degrees(self, region: Region, ceiling: float, paid_before: Floats) -> tuple[Floats, Floats]:
        """A search is several times shorter under a close ceiling, and a grown component seldom pays much more."""
        uppers, bounds = np.full(len(paid_before), ceiling), np.zeros(len(paid_before))
        is_large = (np.diff(region.variable_starts) >= _LARGE_COMPONENT) & (paid_before > 0)
        is_left = np.ones(len(paid_before), bool)
        for growth in (*_GROWTHS, np.inf):
            ceilings = np.full(len(paid_before), ceiling)
            ceilings[is_large] = np.minimum(growth * paid_before[is_large], ceiling)
            ceilings[~is_left] = -np.inf
            own_uppers, own_bounds = self._search(region, ceilings)
            has_answer = own_uppers < ceilings
            uppers[has_answer] = own_uppers[has_answer]
            bounds[is_left] = np.where(has_answer, own_bounds, np.minimum(own_bounds, ceilings))[is_left]
            was_finished = own_bounds == np.inf
            is_left &= was_finished & ~has_answer & (ceilings < ceiling)
            if not is_left.any() or self._is_late():
                break
        return uppers, bounds

    def _search(self, region: Region, ceilings: Floats) -> tuple[Floats, Floats]:
        """Give each component the best labels that a short search finds. Return their costs, and bounds on the rest."""
        network, work = region.network, new_work(region.network)
        efforts = np.diff(offsets(network.entries + _AN_END * np.diff(network.end_starts))[region.table_starts]) + 1
        share = _WIDER_TABLES if len(network.links) > 2 * len(network.lowest) else 1
        allowed = np.minimum(_LEAST_EFFORT + share * _EFFORT_AN_ENTRY * efforts, _MOST_EFFORT)
        depth = int(np.diff(region.variable_starts).max())
        stack = np.empty(min(depth * (3 + len(work.floors) + len(region.costs.messages)), _MOST_STACK))
        uppers, bounds = ceilings.copy(), np.zeros(len(efforts))
        costs = region.costs._replace(labels=region.costs.labels.copy(), messages=region.costs.messages.copy())
        parts = region.variable_starts, region.table_starts, (allowed // efforts + 1).astype(np.int64)
        run_kernel = partial(kernel.search, network, costs, work, *parts, self._tolerance, stack)
        self._left().stoppable(_SECONDS_AN_ENTRY * _USUAL_ROUNDS * float(efforts.sum()), run_kernel, uppers, bounds)

        has_answer = (uppers < ceilings).repeat(np.diff(region.variable_starts))
        found = region.codes[network.label_starts[:-1] + work.best]
        self.work.codes[region.variables[has_answer]] = found[has_answer]
        return uppers, bounds

    def _solve_components(self, exact: Exact, region: Region, components: Ints, uppers: Floats, bounds: Floats) -> None:
        """Hand the components that the search left unfinished to a general engine."""
        for component in components.tolist():
            if self._is_late():
                return
            found = exact(*region.problem(component), self._left())
            own = slice(*region.variable_starts[component : component + 2])
            if found.status[0] < INFEASIBLE and -found.objective[0] < uppers[component]:
                uppers[component] = -found.objective[0]
                self.work.codes[region.variables[own]] = region.codes[region.network.label_starts[own] + found.codes[0]]
            if found.status[0] in (OPTIMAL, INFEASIBLE):
                bounds[component] = np.inf

    def _solve_whole(self, exact: Exact, vector: Floats, passed: float) -> None:
        """Hand the whole example to a general engine, with its rules as they were written and the labels left."""
        everywhere = np.ones(len(self.best), bool)
        self._offer(self.work.codes, passed, everywhere)
        narrowed = vector.copy()
        narrowed[np.flatnonzero(self._costs.labels == np.inf)] = -np.inf
        found = exact(None, narrowed, self._left())
        if found.status[0] < INFEASIBLE:
            self._offer(found.codes[0].astype(np.int64), passed, everywhere)
        if found.status[0] in (OPTIMAL, INFEASIBLE):
            self.bound = np.inf
