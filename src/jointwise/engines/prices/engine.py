"""The prices engine splits a problem into a base that another engine solves quickly, and the rest of its rules.

An example whose best answer under the base keeps the rest anyway is done. The others get prices for the rest.
"""

import heapq
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import charges, score
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Family, Problem
from ..interface import Declined, Engine, Query, Solver
from ..pools import PoolAnswer, Sums
from ..ranking import ONE_EXAMPLE, BoundingSolver, branches_on, losses_of, runners_up_by_losses
from ..run import Run
from ..scores import Scores, as_inputs, as_vectors
from ..specialist import Specialists
from .reading import local_sums, sums_of
from .search import PriceSearch, Relaxation, paid_back, spread_of

_WIDE = 8  # variables; a rule on more is worth a price, where the others make a problem that some engine suits
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 8, 20, 60
_A_STEP = 1.5e-4  # seconds, beside the base's own
_A_LABEL = 5e-7  # seconds, for the share of examples that need a search
_A_BRANCH = 1e-5  # seconds, beside the base's own; less than it takes, since a general engine may take far longer
_FEWEST_BRANCHES, _BRANCHES_AT_ONCE = 1000, 32
_MOST_SCORES = 10_000_000  # over all the branches that are solved
_ROUNDING = 1e-13  # as a share of a total
_TAME = 1e15  # prices would be lost in larger scores

Prepare = Callable[[Problem, Query], Solver]


class Split(NamedTuple):
    """A problem as a base and the rest of its rules, with the seconds that an example is likely to take."""

    base: Problem
    rest: list[Family]
    seconds: float


class Prices:
    """`bases` may take a base, and `quick` chooses among them. `general` takes what the prices leave open."""

    name = "prices"

    def __init__(self, specialists: Specialists, bases: Sequence[Engine], quick: Prepare, general: Prepare) -> None:
        self._specialists, self._bases, self._quick, self._general = specialists, bases, quick, general
        self._last: tuple[Problem, Query, Split | None] | None = None

    def _split(self, part: Problem, query: Query) -> Split | None:
        if self._last is None or self._last[:2] != (part, query):
            self._last = part, query, self._beside_a_structure(part) or self._beside_wide_sums(part, query)
        return self._last[2]

    def _beside_a_structure(self, part: Problem) -> Split | None:
        reading = self._specialists.reading(part)
        if reading is None or not reading.rest:
            return None
        left_out = {(family.rule, family.template) for family in reading.rest}
        # The compiled engine bids as if its plan were small, and finding that it is not is dear.
        seconds = reading.seconds + _A_LABEL * part.labels_read if reading.compiles else 0.0
        return _apart(part, lambda family: (family.rule, family.template) in left_out, seconds)

    def _beside_wide_sums(self, part: Problem, query: Query) -> Split | None:
        reading = self._specialists.reading(part)
        if reading is not None:
            return None
        split = _apart(part, lambda family: family.variables.shape[1] > _WIDE and bool(local_sums(family.template)), 0)
        if split is None:
            return None
        bids = [engine.bid(split.base, _for_steps(query)) for engine in self._bases]
        lowest = min((bid for bid in bids if bid is not None), default=None)
        if lowest is None:
            return None
        return split._replace(seconds=lowest and _USUAL_STEPS * (lowest + _A_STEP))

    def bid(self, part: Problem, query: Query) -> float | None:
        split = None if query.marginals else self._split(part, query)
        return split.seconds if split else None

    def prepare(self, part: Problem, query: Query) -> Solver:
        split = self._split(part, query)
        if split is None:
            raise Declined("no quick engine takes enough of the rules")
        base = self._quick(split.base, _for_steps(query))
        # Where no plan is small even for the base, one for the whole is not worth a long try.
        for_whole = query if split.seconds else query._replace(examples=ONE_EXAMPLE)
        return PricedSolver(part, base, split.rest, lambda: self._general(part, for_whole))


def _for_steps(query: Query) -> Query:
    """A base is solved several times for each example."""
    return query._replace(examples=max(query.examples, _USUAL_STEPS))


def _apart(problem: Problem, is_rest: Callable[[Family], bool], seconds: float) -> Split | None:
    kept = [family for family in problem.families if not is_rest(family)]
    rest = [family for family in problem.families if is_rest(family)]
    return Split(problem.with_families(kept), rest, seconds) if rest and (kept or problem.factors) else None


class PricedSolver(BoundingSolver):
    """A priced solver solves the base for all examples at once, and searches for prices one example at a time."""

    leeway = 8

    def __init__(self, problem: Problem, base: Solver, rest: list[Family], general: Callable[[], Solver]) -> None:
        super().__init__(problem, base.seconds + _A_LABEL * problem.labels_read)
        self.name = f"{base.name}+{Prices.name}"
        self.base, self.rest, self._make_general = base, problem.with_families(rest), general

    @cached_property
    def general(self) -> Solver:
        return self._make_general()

    @cached_property
    def sums(self) -> Sums:
        return sums_of(self.problem, self.rest.families)

    @cached_property
    def _steps(self) -> int:
        """As many as take about the general engine's time, or none if that is only a few."""
        steps = min(int(self.general.seconds / (self.base.seconds + _A_STEP)), _MOST_STEPS)
        if self.general.seconds > _USUAL_STEPS * _A_STEP:
            steps = max(steps, _USUAL_STEPS)
        return steps if steps >= _FEWEST_STEPS and len(self.sums.low) else 0

    def best(self, scores: Scores, run: Run) -> Answers:
        started = time.monotonic()
        answers = self.base.best(scores, run)
        penalties, invalid = charges(self.rest, np.maximum(answers.codes, 0))
        binding = np.flatnonzero((invalid | (penalties > 0)) & (answers.status < INFEASIBLE))
        if not len(binding):
            return answers

        bounds = answers.objective + answers.gaps()
        answers = answers if answers.gap is not None else answers._replace(gap=np.zeros(len(bounds)))
        left = run.after((time.monotonic() - started) / len(answers.status))
        vectors = as_vectors(self.problem, as_inputs(self.problem, scores).take(binding)).astype(np.float64, copy=False)
        priced = (np.where(vectors > -np.inf, np.abs(vectors), 0).max(axis=1) < _TAME) & bool(self._steps)
        if not priced.all():
            found = self.general.best(vectors[~priced], left)
            answers.put(binding[~priced], found._replace(argmax=answers.argmax[binding[~priced]]))
        for row, vector in zip(binding[priced], vectors[priced], strict=True):
            relaxation = ExampleRelaxation(self, vector, left)
            search, answer = PriceSearch(relaxation), answers.view(slice(row, row + 1))
            status, codes, total, bound = search.best(self._steps)
            if status in (FEASIBLE, UNKNOWN):
                start = (codes or (search.lowest.codes if search.lowest else [answer.codes]))[0][0]
                self.local_search.improve(answer, vector, start, min(bounds[row], bound + relaxation.offset), left)
                continue
            answer.status[:] = status
            answer.codes[:] = codes[0] if status == OPTIMAL else -1
            answer.objective[:] = total + relaxation.offset if status == OPTIMAL else np.nan
        return answers

    def losses(self, vectors: Floats, run: Run) -> Floats | None:
        """What a label loses against the bound at the best prices, less what the best answer does."""
        losses = np.zeros((len(vectors), self.problem.sizes.sum()))
        for row, vector in enumerate(vectors):
            relaxation = ExampleRelaxation(self, vector, run)
            search = PriceSearch(relaxation)
            found = search.best(max(self._steps, 1))
            if found.status == OPTIMAL and search.lowest:
                against_bound = relaxation.losses(search.lowest.prices)[: losses.shape[1]]
                losses[row] = np.maximum(against_bound - (search.lowest.bound - found.total), 0)
        return losses

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        return runners_up_by_losses(self, self.general, vector, best, count, run)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        problem, rest = self.problem.with_penalties(scales), self.rest.with_penalties(scales).families
        return PricedSolver(
            problem, self.base.with_penalties(scales), rest, lambda: self.general.with_penalties(scales)
        )

    def dimensions(self) -> dict[str, int]:
        return self.base.dimensions() | {"priced sums": len(self.sums.low)}


class ExampleRelaxation(Relaxation):
    """One example under a solver's base. Its scores are measured from each variable's best, which adds `offset`."""

    def __init__(self, solver: PricedSolver, vector: Floats, run: Run) -> None:
        problem = solver.problem
        self._solver, self._problem, self._run = solver, problem, run
        self._starts, self._labels = problem.starts[: len(problem.sizes)], int(problem.sizes.sum())
        tops = np.maximum.reduceat(vector[: self._labels], self._starts)
        tops[tops == -np.inf] = 0
        self._vector, self.offset = vector.copy(), float(tops.sum())
        self._vector[: self._labels] -= tops.repeat(problem.sizes)
        self.sums, self.spread, self.deadline = solver.sums, spread_of([self._vector]), run.deadline()
        self.width = len(vector)

    def _left(self) -> Run:
        return self._run.until(self.deadline)

    def at_costs(self, costs: Floats) -> PoolAnswer:
        found = self._solver.base.best((self._vector - costs)[None], self._left())
        return PoolAnswer(int(found.status[0]), [found.codes], float(found.objective[0]))

    def chosen(self, codes: Sequence[Ints]) -> Bools:
        chosen = np.zeros(len(self._vector), bool)
        chosen[self._starts + codes[0][0]] = True
        return chosen

    def worth(self, codes: Sequence[Ints]) -> float:
        """Every answer that it is given keeps the base's rules."""
        penalties, invalid = charges(self._solver.rest, codes[0])
        if invalid[0]:
            return -np.inf
        penalties += charges(self._solver.base.problem.soft_part(), codes[0])[0]
        return float(score(self._problem, self._vector[None], codes[0])[0] - penalties[0])

    def losses(self, prices: Floats) -> Floats:
        found = losses_of(self._solver.base, (self._vector - self.costs(prices))[None], self._left())
        losses = np.full(len(self._vector), np.inf)
        losses[: self._labels] = 0 if found is None else np.fmax(found[0], 0)
        losses[self._vector == -np.inf] = np.inf
        return losses

    def by_branching(self, prices: Floats, best: PoolAnswer) -> PoolAnswer:
        """Branch and bound on the base at fixed prices, for as many solves as would take the general engine's time.

        A branch is the priced scores with some labels ruled out. Those with the highest bounds are solved together.
        """
        solver, problem = self._solver, self._problem
        solves = min(int(solver.general.seconds / (solver.base.seconds + _A_BRANCH)), _MOST_SCORES // problem.width)
        if solves < _FEWEST_BRANCHES:
            return best
        refund, turns = paid_back(self.sums, prices), itertools.count()
        refund -= _ROUNDING * (abs(refund) + self.spread * len(problem.sizes))  # so that a tie is not searched
        waiting = [(-np.inf, next(turns), self._vector - self.costs(prices))]  # by their parents' bounds, negated
        while waiting and -waiting[0][0] > best.total:
            if self._run.cancelled() or time.monotonic() > self.deadline:
                return best
            vectors = np.array([heapq.heappop(waiting)[2] for _ in range(min(len(waiting), _BRANCHES_AT_ONCE))])
            found = solver.base.best(vectors, self._left())
            if np.isin(found.status, (FEASIBLE, UNKNOWN)).any():
                return best
            bounds = found.objective + refund
            for row in np.flatnonzero(bounds > best.total):
                codes = [found.codes[row, None]]
                variables = self._of_a_broken_sum(codes)
                if variables is None:
                    variables, total = np.arange(len(problem.sizes)), self.worth(codes)
                    best = PoolAnswer(FEASIBLE, codes, total) if total > best.total else best
                if bounds[row] <= best.total:
                    continue
                solves -= len(variables)
                if solves < 0:
                    return best
                for branch in branches_on(problem, vectors[row], found.codes[row], variables):
                    heapq.heappush(waiting, (-bounds[row], next(turns), branch))
        return best._replace(status=OPTIMAL if best.codes else INFEASIBLE)

    def _of_a_broken_sum(self, codes: Sequence[Ints]) -> Ints | None:
        """Variables of which at least one has to change to mend some hard sum, as few as can be. None if all hold."""
        sums, is_chosen = self.sums, self.chosen(codes)[self.sums.places]
        totals = sums.totals(is_chosen)
        excess = np.where(sums.slopes == np.inf, totals - totals.clip(sums.low, sums.high), 0)
        excess[np.abs(excess) <= _ROUNDING * np.abs(sums.weights).sum()] = 0  # floats round the widest sums
        if not excess.any():
            return None
        harm = excess[sums.sums] * sums.weights
        may_mend = np.where(is_chosen, harm > 0, harm < 0)
        counts = np.bincount(sums.sums[may_mend], minlength=len(excess))
        narrowest = np.where(excess != 0, counts, len(harm) + 1).argmin()
        return np.unique(np.searchsorted(self._starts, sums.places[may_mend & (sums.sums == narrowest)], "right") - 1)

    def among(self, codes: Sequence[Ints], doubts: Ints) -> PoolAnswer:
        is_open = self.chosen(codes)
        is_open[doubts] = is_open[self._labels :] = True
        found = self._solver.general.best(np.where(is_open, self._vector, -np.inf)[None], self._left())
        bound = np.nan_to_num(found.objective + found.gaps(), nan=np.inf, posinf=np.inf)
        return PoolAnswer(int(found.status[0]), [found.codes], bound=float(bound[0]))
