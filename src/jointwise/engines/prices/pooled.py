"""Prices for the sums of a pool. At any prices each unit is solved alone, and only those near a tie meet again."""

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.formula import Formula, Graded, Is, abstract, count, raw_count
from ...ground.problem import INFEASIBLE, OPTIMAL, Family, GroundRule, Problem, Template
from ..parts import end_to_end
from ..pools import Pool, PoolAnswer, Sums
from ..ranking import ONE_EXAMPLE, losses_of, with_margins
from ..scores import only_bans
from .search import PriceSearch, Relaxation, paid_back, spread_of

_MOST_STEPS = 150
_A_PLACE = 1e-6  # seconds, over all the steps
_RULE = GroundRule("a sum across rows", "a rule across rows")


class PoolPrices:
    """The engine that takes any pool."""

    name = "prices"

    def bid(self, pool: Pool, sums: Sums) -> float:
        return _A_PLACE * (int(pool.starts[-1]) + len(sums.places))

    def best(self, pool: Pool, sums: Sums) -> PoolAnswer:
        return PriceSearch(PoolRelaxation(pool, sums)).best(_MOST_STEPS)


class PoolRelaxation(Relaxation):
    """Prices only bound the total, so they may round. What an answer has to keep is exact."""

    def __init__(self, pool: Pool, sums: Sums) -> None:
        self._pool, self._exact, self.sums = pool, sums, sums.rounded()
        self.spread, self.deadline = spread_of(pool.vectors), pool.deadline
        self.width = int(pool.starts[-1])
        self._counted = pool.flags(sums.places)  # the labels of each variable that a sum reads
        for (problem, _), flags in zip(pool.units, pool.by_units(self._counted), strict=True):
            labels = flags[:, : problem.sizes.sum()]
            if labels.size:
                by_variable = np.logical_or.reduceat(labels, problem.starts[: len(problem.sizes)], axis=1)
                labels[:] = by_variable.repeat(problem.sizes, axis=1)

    def _charged(self, costs: Floats, vectors: Sequence[Floats]) -> list[Floats]:
        return [scores - unit_costs for scores, unit_costs in zip(vectors, self._pool.by_units(costs), strict=True)]

    def at_costs(self, costs: Floats) -> PoolAnswer:
        return self._pool.alone(self._charged(costs, self._pool.vectors))

    def chosen(self, codes: Sequence[Ints]) -> Bools:
        return self._pool.chosen(codes)

    def worth(self, codes: Sequence[Ints]) -> float:
        return self._pool.worth(codes) - self._exact.charge(self._pool.totals(self._exact, codes))

    def cannot_keep(self, prices: Floats) -> bool:
        """Whether even the valid answers that are cheapest at these prices cost more than the sums allow."""
        if not prices.any():
            return False
        pool, least = self._pool, 0.0
        for (problem, _), costs in zip(
            pool.units, self._charged(self.costs(prices), list(map(only_bans, pool.vectors))), strict=True
        ):
            cheapest = pool.chooser.for_use(problem.hard_part(), len(costs)).best(costs, pool.left())
            if cheapest.status.any():
                return False
            least -= float(cheapest.objective.sum())
        allowed = paid_back(self.sums, prices)
        return least - allowed > 1e-9 * (abs(least) + abs(allowed))

    def losses(self, prices: Floats) -> Floats:
        """Only for the variables that the sums read, since `among` leaves the others of a unit free."""
        pool = self._pool
        losses = np.zeros(pool.starts[-1])
        priced = self._charged(self.costs(prices), pool.vectors)
        for solver, scores, lost in zip(pool.solvers, priced, pool.by_units(losses), strict=True):
            found = losses_of(solver, scores, pool.left())
            if found is None:
                found = with_margins(pool.chooser, solver, scores, pool.left())[1][:, None]
            lost[:, : solver.problem.sizes.sum()] = np.fmax(found, 0)
        losses[~self._counted] = np.inf
        return losses

    def among(self, codes: Sequence[Ints], doubts: Ints) -> PoolAnswer:
        """The units that have a doubtful label become one problem, under what the others leave of the sums."""
        pool = self._pool
        chosen, doubtful = pool.chosen(codes), pool.flags(doubts)
        closed = self._counted & ~chosen & ~doubtful
        variable_at, label_at = np.full((2, pool.starts[-1]), -1)  # in that problem, for each place that is in it
        by_unit = (pool.by_units(flat) for flat in (doubtful, closed, variable_at, label_at))
        pieces, open_units, first = [], [], 0
        for (problem, vectors), in_doubt, banned, variables, labels in zip(pool.units, *by_unit, strict=True):
            members = np.flatnonzero(in_doubt.any(axis=1))
            owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)
            numbers = first + len(problem.sizes) * np.arange(len(members))[:, None] + owners
            variables[members, : len(owners)] = numbers
            labels[members, : len(owners)] = np.arange(len(owners)) - problem.starts[owners]
            pieces.append((problem, np.where(banned[members], -np.inf, vectors[members])))
            open_units.append(members)
            first += len(members) * len(problem.sizes)
        variable_at[closed] = -1

        problem, scores = end_to_end(pieces)
        families = self._sums_left(problem, chosen, variable_at, label_at)
        if families is None:
            return PoolAnswer(INFEASIBLE)
        if not first:
            return PoolAnswer(OPTIMAL, codes)
        solver = pool.chooser.for_use(problem.with_families(problem.families + families), ONE_EXAMPLE)
        found = solver.best(scores, pool.left())
        answers, first = [unit_codes.copy() for unit_codes in codes], 0
        for answer, members in zip(answers, open_units, strict=True):
            stop = first + answer[members].size
            answer[members] = found.codes[0, first:stop].reshape(answer[members].shape)
            first = stop
        return PoolAnswer(int(found.status[0]), answers)

    def _sums_left(self, problem: Problem, chosen: Bools, variable_at: Ints, label_at: Ints) -> list[Family] | None:
        """The sums as rules on the places that may change. None if the others already break a hard one."""
        sums = self._exact
        moving = variable_at[sums.places] >= 0
        settled = sums.totals(chosen[sums.places] & ~moving)
        places = sums.places[moving]
        entries = sums.sums[moving], sums.weights[moving], variable_at[places], label_at[places]
        terms: list[list[tuple[int, Formula]]] = [[] for _ in sums.low]
        for number, weight, variable, label in zip(*(column.tolist() for column in entries), strict=True):
            terms[number].append((int(weight), Is(variable, frozenset((label,)))))

        families = []
        for own, low, high, slope in zip(terms, sums.low - settled, sums.high - settled, sums.slopes, strict=True):
            rule, is_hard = count(own, low, high), slope == np.inf
            if rule is False and is_hard:
                return None
            if rule is not True and own:
                local, scope = abstract(rule if is_hard else Graded(True, raw_count(own, low, high)))
                template = Template(local, tuple(problem.sizes[scope].tolist()))
                penalties = None if is_hard else np.array([slope])
                families.append(Family(_RULE, template, np.array([scope]), np.zeros(1, int), penalties))
        return families
