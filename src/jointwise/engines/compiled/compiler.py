"""Compile a ground problem to a plan, by eliminating variables from tables or by sweeping the rules into a diagram."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...ground.diagrams import Diagram
from ...ground.formula import Accepts, Among, within
from ...ground.problem import Problem, Template, per_template
from ..plans.plan import Plan
from ..width import looks_wider_than, open_nodes
from .elimination import Elimination, Order
from .lowering import Tabling
from .network import Network
from .relations import OverBudget, Relations
from .segments import is_one_sequence
from .sweep import Sweeper, Swept

_MOST_WORK = 2_000_000_000
_MOST_REMEMBERED = 30_000_000
_LOOK_FIRST = 100_000  # with less headroom than this, failing is common enough to be worth foreseeing
_WORTH_A_SWEEP = 1_000  # headroom
_LEAN = 32  # terms for each score; no sweep is tried on a plan with fewer
_MOST_SPARE_STATES = 20_000
_MANY_STATES = 64  # terms for each score; a sequence with more may be quicker to read a run at a time
_FEW_NODES = 6  # of an order or a partition
_FEW_ANSWERS = 1 << 16


class Compilation(NamedTuple):
    """A problem's plan, with the diagram of all its rules if they were swept whole and in the variables' order."""

    plan: Plan
    diagram: Diagram | None = None

    @property
    def work(self) -> int:
        return self.plan.work


class Compiler:
    """Compiles the shapes of one schema, reusing the joins that they have in common."""

    def __init__(self, tabling: Tabling, prefers_sweep: bool) -> None:
        self._relations, self._tabling, self._prefers_sweep = Relations(), tabling, prefers_sweep

    def compile(self, problem: Problem, headroom: int) -> Compilation:
        """Raise OverBudget if the plan is more than `headroom` larger than its tables warrant."""
        plan, diagram = self._smallest(problem, headroom)
        has_many_states = plan.work >= _MANY_STATES * problem.width
        if not is_one_sequence(problem) or not (has_many_states or self._prefers_sweep):
            return Compilation(plan)
        if diagram is None and _moves(problem):
            with suppress(OverBudget):
                diagram = _whole(problem, self._sweep(problem, headroom, plan.work))
        return Compilation(plan, diagram)

    def _smallest(self, problem: Problem, headroom: int) -> Compilation:
        """Try the likelier of the two methods, and then the other if its plan failed or is not lean."""
        if self._relations.cells > _MOST_REMEMBERED:
            self._relations = Relations()
        _refuse_tangles(problem, headroom)
        entangled = looks_wider_than(problem, min(headroom, _LOOK_FIRST))
        little_headroom = headroom < _LOOK_FIRST
        # A problem that few examples share cannot repay a sweep that is likely to fail, or to gain little.
        rare = little_headroom and not self._prefers_sweep
        if rare and entangled and _on_two_axes(problem):
            raise OverBudget
        if self._prefers_sweep or entangled or _overlapping(problem):
            return self._sweep_first(problem, headroom, tables_may_fit=not (entangled and little_headroom))

        try:
            plan = self._by_tables(problem, headroom, _MOST_WORK)
        except OverBudget:
            swept = self._by_sweep(problem, headroom, _MOST_WORK)
            if swept is None:
                raise
            return swept
        is_lean = plan.work <= _LEAN * problem.width + 2 * _moves(problem)
        is_sequence = problem.positions is not None or is_one_sequence(problem)
        if is_lean or (rare and not is_sequence):
            return Compilation(plan)
        return self._by_sweep(problem, headroom, plan.work // 2) or Compilation(plan)

    def _sweep_first(self, problem: Problem, headroom: int, tables_may_fit: bool) -> Compilation:
        swept = self._by_sweep(problem, headroom, _MOST_WORK)
        if swept is None:
            if not tables_may_fit:
                raise OverBudget
            return Compilation(self._by_tables(problem, headroom, _MOST_WORK))
        is_lean = swept.work <= max(problem.labels_read, _LEAN * problem.width)
        is_lean |= swept.diagram is not None and _along_one_axis(
            problem
        )  # tables would only spell its states out again
        if not (self._prefers_sweep or is_lean or headroom < _LOOK_FIRST):
            with suppress(OverBudget):
                return Compilation(self._by_tables(problem, headroom, swept.work))
        return swept

    def _by_sweep(self, problem: Problem, headroom: int, most_work: int) -> Compilation | None:
        """With all the hard rules as one diagram."""
        with suppress(OverBudget):
            if headroom >= _WORTH_A_SWEEP:
                swept = self._sweep(problem, headroom, most_work)
                plan = self._compile(problem, headroom, most_work, self._tabling, swept)
                return Compilation(plan, _whole(problem, swept))
        return None

    def _sweep(self, problem: Problem, headroom: int, most_work: int) -> Swept:
        budget = min(most_work, 4 * headroom + 8 * problem.labels_read + _moves(problem))
        return Sweeper(budget, min(headroom // 20, _MOST_SPARE_STATES), self._tabling.in_a_sweep).sweep(problem)

    def _by_tables(self, problem: Problem, headroom: int, most_work: int) -> Plan:
        sizes, whole = problem.sizes.tolist(), self._tabling._replace(of_any=_FEW_ANSWERS)
        if not whole.is_narrow(sizes) or all(len(each.template.sizes) <= 3 for each in problem.families):
            return self._compile(problem, headroom, most_work, self._tabling)
        # With so few answers in all, helpers are only worth having while they beat tabulating each rule whole.
        try:
            return self._compile(problem, min(headroom, 4 * math.prod(sizes)), most_work, self._tabling)
        except OverBudget:
            return self._compile(problem, headroom, most_work, whole)

    def _compile(
        self, problem: Problem, headroom: int, most_work: int, tabling: Tabling, swept: Swept | None = None
    ) -> Plan:
        scopes = [family.variables for family in problem.families] + [factor.variables for factor in problem.factors]
        cells = int(problem.sizes.sum()) + sum(int(problem.sizes[variables].sum()) for variables in scopes)
        # A factor's tuples and an automaton's moves are work for either engine, and far less of it for this one.
        tuples = sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors) + _moves(problem)
        tuples += swept.diagram.edges if swept else 0
        most_rows = min(most_work, headroom + 64 * cells + 3 * tuples)
        network = Network(problem, self._relations, tabling, most_rows, swept)
        budget = min(most_work, headroom + 12 * network.rows)
        best: Elimination | None = None
        failure: OverBudget | None = None
        for order in Order:
            if best and (order is Order.WAVES or not best.filled or best.work <= 4 * network.rows):
                break
            try:
                best = Elimination(network, order, best.work - 1 if best else budget)
            except OverBudget as error:
                failure = failure or error.with_traceback(None)
        if best is None:
            raise failure or OverBudget()
        return _flatten(network, best)


def _refuse_tangles(problem: Problem, rows: int) -> None:
    """A plan tells apart the orders of the nodes that are open at once. Writing out the cycles to find that is dear."""
    for family in problem.families:
        nodes = open_nodes(family.template)
        if nodes > _FEW_NODES and math.factorial(nodes) > rows:
            error = OverBudget()
            error.origin = family.rule.origin
            raise error


def _whole(problem: Problem, swept: Swept) -> Diagram | None:
    in_order = swept.variables == list(range(len(problem.sizes)))
    return swept.diagram if in_order and not any(len(family.variables) for family in swept.rest) else None


def _on_two_axes(problem: Problem) -> bool:
    """Such cells have no order in which few rules are open at once."""
    return any(len(layout.grid) - layout.multi_label > 1 for layout in problem.layouts.values())


def _along_one_axis(problem: Problem) -> bool:
    return [len(layout.grid) - layout.multi_label for layout in problem.layouts.values()] == [1]


def _overlapping(problem: Problem) -> bool:
    """Whether there is a long, wide table, or wide rules lie several deep, as windows along a sequence do."""
    wide = [each for each in problem.families if each.penalties is None and len(each.template.sizes) > 3]
    if any(isinstance(table := each.template.constraint, Among) and len(table.rows) > 1000 for each in wide):
        return True
    return sum(each.variables.size for each in wide) > 4 * len(problem.sizes)


def _moves(problem: Problem) -> int:
    """The most edges that the automata of the rules can have between them."""
    return sum(len(family.variables) * _template_moves(family.template) for family in problem.families)


@per_template
def _template_moves(template: Template) -> int:
    automata = (each for each in within(template.constraint) if isinstance(each, Accepts))
    return sum(len(each.machine.accepting) * sum(map(len, each.symbols)) for each in automata)


def _flatten(network: Network, elimination: Elimination) -> Plan:
    places: dict[int, tuple[int, int]] = {}
    starts, indexes = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    starts_at = indexes_at = 0
    steps = []
    terms: list[tuple[int, int]] = []
    for recipe, inputs, base, _ in elimination.steps:
        if id(recipe) not in places:
            places[id(recipe)] = starts_at, indexes_at
            starts.append(recipe.starts)
            indexes.append(recipe.indexes.ravel())
            starts_at, indexes_at = starts_at + recipe.starts.size, indexes_at + recipe.indexes.size
        steps.append((len(recipe.starts) - 1, *places[id(recipe)], len(inputs), len(terms), base))
        terms += inputs
    return Plan(
        steps=np.array(steps, np.int64).reshape(-1, 6),
        terms=np.array(terms, np.int64).reshape(-1, 2),
        starts=np.concatenate(starts),
        indexes=np.concatenate(indexes),
        constants=np.array(network.constants, np.float64),
        charged=np.array(network.charged, int),
        roots=np.array([at for at, step in enumerate(elimination.steps) if step.is_root], np.int64),
        columns=np.arange(network.inputs, dtype=np.int32),
        decisions=network.decisions,
        slots=elimination.slots,
        work=elimination.work,
        feasible=elimination.feasible,
    )
