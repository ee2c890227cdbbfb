"""The engine for the probabilities of one `total_order` of up to twenty items."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import label_mask
from ...ground.formula import Is
from ...ground.problem import Answers, Problem
from ...ground.transitive import Transitive
from ..interface import Declined, Draws, Marginals, Query, Solver
from ..run import Run
from ..scores import Scores, as_inputs, as_vectors

_FEWEST_ITEMS, _MOST_ITEMS = 7, 20  # with fewer, a compiled plan is small and quicker
_A_STEP = 3e-8  # seconds, for each subset and item


class OrderLabels(NamedTuple):
    """What each label says about the order."""

    items: int
    # [place]: 1 + first * items + second, if the label puts the first item before the second; else 0.
    says: Ints


def _read_order(problem: Problem) -> OrderLabels | None:
    """None unless the only rule is one hard order, in which each pair of items has a variable or more."""
    if len(problem.families) != 1 or problem.factors:
        return None
    (family,) = problem.families
    order = family.template.constraint
    is_a_hard_order = isinstance(order, Transitive) and order.positive and not order.symmetric
    if not is_a_hard_order or family.penalties is not None or len(family.variables) != 1:
        return None
    assert isinstance(order, Transitive)
    items = order.nodes
    is_complete = len({frozenset(ends) for ends in order.ends}) == items * (items - 1) // 2
    if not is_complete or items > _MOST_ITEMS or len(order.terms) != family.variables.shape[1]:
        return None
    says = np.zeros(problem.width, np.int64)
    for (first, second), term in zip(order.ends, order.terms, strict=True):
        if not isinstance(term, Is):
            return None
        variable = family.variables[0, term.variable]
        holds: Bools = label_mask(term, problem.sizes[variable])
        labels = slice(*problem.starts[variable : variable + 2])
        says[labels] = 1 + np.where(holds, first * items + second, second * items + first)
    return OrderLabels(items, says)


class Subsets:
    """It bids only for marginals. Best orders are the integer program's."""

    name = "subsets"

    def __init__(self, general: Callable[[Problem, Query], Solver]) -> None:
        """`general` makes another engine's solver, for best answers."""
        self._general = general

    def bid(self, part: Problem, query: Query) -> float | None:
        # The compiled engine bids as if its plan were small, and finding that it is not is dear.
        pairs = _read_order(part) if query.marginals else None
        return 0.0 if pairs and pairs.items >= _FEWEST_ITEMS else None

    def prepare(self, part: Problem, query: Query) -> Solver:
        pairs = _read_order(part)
        if pairs is None:
            raise Declined("the rules are not one order")
        return OrderSolver(part, pairs, lambda problem: self._general(problem, Query(1)))


class _SummedOrders(NamedTuple):
    """The sums for one example."""

    total: float
    before: Floats  # [item, item]: the log weight of the first coming before the second
    of_sets: Floats  # the log of the sum over the orders of each set of items
    within_groups: Floats  # [place]: its share among its variable's labels that say the same


class OrderSolver(Solver):
    """It sums each variable's labels by what they say, and then sums over the orders."""

    name = Subsets.name
    has_marginals = has_sample = True

    def __init__(self, problem: Problem, pairs: OrderLabels, for_best: Callable[[Problem], Solver]) -> None:
        super().__init__(problem, _A_STEP * pairs.items * 2**pairs.items)
        self._pairs, self._for_best = pairs, for_best
        # A group is the labels of one variable that say the same.
        variables = np.arange(len(problem.sizes)).repeat(problem.sizes)
        groups, self._group_of = np.unique(np.column_stack([variables, pairs.says]), axis=0, return_inverse=True)
        self._group_of = self._group_of.ravel()
        self._group_says = groups[:, 1]
        self._one_sided = _one_sided(groups, pairs.items)

    @cached_property
    def _searcher(self) -> Solver:
        return self._for_best(self.problem)

    def best(self, scores: Scores, run: Run) -> Answers:
        return self._searcher.best(scores, run)

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        from .kernel import share_orders

        vectors = as_vectors(self.problem, scores)
        values = np.empty(vectors.shape, as_inputs(self.problem, scores).float_type()) if out is None else out
        totals = np.full(len(vectors), np.nan)
        values[:] = np.nan
        for row, vector in enumerate(vectors):
            summed = None if run.cancelled() else self._summed(vector)
            if summed:
                chances = np.zeros(summed.before.shape)
                share_orders(summed.before, summed.of_sets, chances)
                totals[row] = summed.total
                values[row] = summed.within_groups * np.append(1, chances)[self._pairs.says]
        return Marginals(totals, values)

    def sample(self, scores: Scores, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
        from .kernel import draw_orders

        vectors, items = as_vectors(self.problem, scores), self._pairs.items
        codes = np.full((len(vectors), count, len(self.problem.sizes)), -1, np.int32)
        totals = np.full(len(vectors), np.nan)
        for row, (vector, rng) in enumerate(zip(vectors, rngs, strict=True)):
            summed = None if run.cancelled() else self._summed(vector)
            if not summed:
                continue
            totals[row], ranks = summed.total, np.empty((count, items), np.int64)
            draw_orders(summed.before, summed.of_sets, rng.random(ranks.shape), ranks)

            # Each variable then draws among its labels that say what the order does.
            for variable, (first, stop) in enumerate(pairwise(self.problem.starts.tolist())):
                says = self._pairs.says[first:stop]
                earlier, later = np.divmod(np.maximum(says - 1, 0), items)
                agrees = (says == 0) | (ranks[:, earlier] < ranks[:, later])
                passed = (agrees * summed.within_groups[first:stop]).cumsum(axis=1)
                codes[row, :, variable] = (passed <= rng.random((count, 1)) * passed[:, -1:]).sum(axis=1)
        return Draws(codes, totals, np.zeros(len(vectors)))

    def _summed(self, vector: Floats) -> _SummedOrders | None:
        """None if there is no valid answer."""
        from .kernel import sum_orders

        items = self._pairs.items
        of_groups = np.full(len(self._group_says), -np.inf)
        np.logaddexp.at(of_groups, self._group_of, vector)
        of_sayings = np.bincount(self._group_says, of_groups, 1 + items * items).astype(float)
        of_sayings[self._one_sided] = -np.inf
        before = of_sayings[1:].reshape(items, items)
        of_sets = sum_orders(before)
        total = of_sayings[0] + of_sets[-1]
        if not np.isfinite(total):
            return None
        within_groups = np.exp(vector - np.where(of_groups > -np.inf, of_groups, 0)[self._group_of])
        return _SummedOrders(total, before, of_sets, within_groups)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return self

    def dimensions(self) -> dict[str, int]:
        return {"items": self._pairs.items}


def _one_sided(groups: Ints, items: int) -> Sequence[int]:
    """The sayings that some variable has no label for, as all its labels say the opposite."""
    is_alone = (np.bincount(groups[:, 0])[groups[:, 0]] == 1) & (groups[:, 1] > 0)
    firsts, seconds = np.divmod(groups[is_alone, 1] - 1, items)
    sayings: list[int] = (1 + seconds * items + firsts).tolist()
    return sayings
