"""The message-passing engine's bid, and its solver, which takes one example at a time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import FEASIBLE, OPTIMAL, Answers, Problem
from ..interface import Declined, Query, Solver
from ..ranking import BoundingSolver, runners_up_by_losses
from ..run import Run
from ..scores import Scores, argmax, as_vectors
from ..width import takes_more_than
from .network import Costs, in_pairs, is_local, read_network, repeats_a_variable

if TYPE_CHECKING:
    from .search import RegionSearch

_AN_EXAMPLE, _AN_ENTRY, _A_PROBLEM = 2e-4, 4e-8, 3e-4  # seconds; the second is over all the rounds
_MOST_ENTRIES = 100_000_000
_SMALL_PLAN, _TERMS_AN_ENTRY = 100_000, 20  # a plan with more terms than these allow is no quicker
_ROUNDING = 1e-13  # as a share of the largest cost
_RESOLVED = 1e-4  # an answer that pays less than this share of the largest cost is sought again without such costs
_TAME = 1e150


def _entries(problem: Problem) -> int:
    of_rules = sum(len(family.variables) * math.prod(family.template.sizes) for family in problem.families)
    return of_rules + sum(len(factor.variables) * math.prod(factor.sizes) for factor in problem.factors)


class Messages:
    """The engine for rules and factors that each read a few variables. `exact` prepares a solver for what it leaves."""

    name = "messages"

    def __init__(self, exact: Callable[[Problem], Solver]) -> None:
        self._exact = exact

    def bid(self, part: Problem, query: Query) -> float | None:
        """It bids nothing where no plan can be small, as the compiled engine bids as if its own were."""
        if query.marginals or not is_local(part):
            return None
        part = in_pairs(part)
        entries = _entries(part)
        # Hard rules may leave a plan few rows to sum, however many variables they tie. Soft ones and factors do not.
        dense = [each.variables for each in part.soft_part().families] + [each.variables for each in part.factors]
        wide = [family for family in part.hard_part().families if len(family.template.sizes) > 2]
        if 2 * _entries(replace(part, families=wide, factors=[])) > entries:
            return None  # where hard rules tie three variables, messages stall far below the LP's bound
        if takes_more_than(part.sizes, dense, _SMALL_PLAN + _TERMS_AN_ENTRY * entries):
            return 0.0
        return _A_PROBLEM / query.examples + _AN_EXAMPLE + _AN_ENTRY * entries

    def prepare(self, part: Problem, query: Query) -> Solver:
        if repeats_a_variable(part):
            raise Declined("a factor names one cell twice")
        return MessageSolver(part, self._exact)


class MessageSolver(BoundingSolver):
    """A message solver fills its network with the costs of one example at a time, and searches that."""

    name = Messages.name

    def __init__(self, problem: Problem, exact: Callable[[Problem], Solver]) -> None:
        self._network, self._terms, self._own_tables = read_network(in_pairs(problem))
        entries = self._network.entries
        super().__init__(problem, _AN_EXAMPLE + _AN_ENTRY * int(entries.sum()))
        self._exact, self._stored = exact, int(entries[self._own_tables].sum())
        if self._stored > _MOST_ENTRIES:
            raise Declined(f"the tables of the rules and factors have more than {_MOST_ENTRIES:,} entries")

    @cached_property
    def _general(self) -> Solver:
        return self._exact(self.problem)

    def _exactly(self, problem: Problem | None, vector: Floats, run: Run) -> Answers:
        return (self._general if problem is None else self._exact(problem)).best(vector[None], run)

    def _start(self, vector: Floats, ceiling: float, run: Run) -> tuple["RegionSearch", float]:
        """A search in which every cost from the ceiling up is infinite, and the largest of the others."""
        from .search import RegionSearch
        from .table_kernel import fill_costs

        network = self._network
        costs = Costs(np.empty(self._stored), np.empty(network.label_starts[-1]), np.zeros(network.message_starts[-1]))
        digits = np.zeros(self._terms.strides.shape[1], np.int64)
        largest = fill_costs(network, self._terms, self._own_tables, vector, ceiling, digits, costs)
        return RegionSearch(network, costs, _ROUNDING * largest, run), largest

    def best(self, scores: Scores, run: Run) -> Answers:
        vectors = np.ascontiguousarray(as_vectors(self.problem, scores), np.float64)
        answers = Answers.none(argmax(self.problem, scores))
        for row, vector in enumerate(vectors):
            self._solve(vector, answers.view(slice(row, row + 1)), run)
        return answers

    def _solve(self, vector: Floats, answer: Answers, run: Run) -> None:
        from .table_kernel import objective

        deadline, ceiling = run.deadline(), np.inf
        while True:
            search, largest = self._start(vector, ceiling, run.until(deadline))
            if largest > _TAME:
                answer.put(slice(None), self._general.best(vector[None], run)._replace(argmax=answer.argmax))
                return
            search.start_from(answer.argmax[0])
            search.pass_messages()
            search.close_gap(self._exactly, vector)
            if search.upper == np.inf and ceiling < np.inf:
                answer.status[:] = FEASIBLE
                answer.put(slice(None), answer.under(answer.objective + ceiling))
                return
            if search.upper == np.inf:
                if not search.is_done:
                    self.local_search.improve(
                        answer, vector, search.work.codes, self._best_total(vector) - search.bound, run
                    )
                return
            answer.codes[0], answer.status[:] = search.best, OPTIMAL
            answer.objective[:] = objective(self._network, self._terms, vector, search.best)
            if not search.is_done:
                bound = float(answer.objective[0]) + search.upper - search.bound
                self.local_search.improve(answer, vector, search.best, bound, run)
                return
            paid = search.paid_in_full()
            if not 0 < paid < _RESOLVED * largest:
                return
            ceiling = 2 * paid

    def _best_total(self, vector: Floats) -> float:
        """The best score of each variable and of each factor, added up. No answer that costs nothing scores more."""
        problem = self.problem
        tops = np.maximum.reduceat(vector, problem.starts[:-1])
        return float(tops[np.concatenate([np.arange(len(problem.sizes)), *problem.factor_blocks])].sum())

    def losses(self, vectors: Floats, run: Run) -> Floats:
        losses = np.zeros((len(vectors), self.problem.sizes.sum()))
        for row, vector in enumerate(np.ascontiguousarray(vectors, np.float64)):
            best, largest = self._start(vector, np.inf, run)
            if largest < _TAME:
                best.pass_messages()
                best.close_gap(self._exactly, vector)
                bounds, _ = self._start(vector, np.inf, run)
                bounds.pass_messages(prunes=False)
                if best.upper < np.inf:
                    losses[row] = np.maximum(bounds.work.floors - best.upper - 1e3 * _ROUNDING * largest, 0)
        return losses

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        return runners_up_by_losses(self, self._general, vector, best, count, run)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return MessageSolver(self.problem.with_penalties(scales), self._exact)

    def dimensions(self) -> dict[str, int]:
        return {"variables": len(self.problem.sizes), "tables": len(self._network.lowest), "entries": self._stored}

    def memory(self) -> int:
        return sum(array.nbytes for array in (*self._network, *self._terms))
