"""Any sums can be given prices, under which each unit is decoded alone. That bounds the total, and shows which units
are near enough to a tie to be worth an integer program."""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...base.arrays import Floats, Ints
from ...engines.planner import ONE_EXAMPLE
from ...engines.ranking import with_margins
from ...engines.scores import only_bans
from ...ground.formula import Formula, Graded, Is, abstract, count, raw_count
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Family, GroundRule, Problem, Template
from .pool import Found, Pool
from .rows import Rows
from .sums import Sums

_FIRST_DOUBTS, _DOUBTS_A_SUM = 32, 4  # labels that the first integer program may switch to
_MOST_PRICINGS = 150
_ROUNDING = 1e-12  # as a share of the total
_RULE = GroundRule("a sum across rows", "a rule across rows")


class Pricing:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def _priced(self, sums: Sums, prices: Floats, vectors: Sequence[Floats]) -> list[Floats]:
        costs = np.bincount(sums.places, sums.weights * prices[sums.sums], self._pool.starts[-1])
        return [scores - unit_costs for scores, unit_costs in zip(vectors, self._pool.by_units(costs), strict=True)]

    def _prices(self, sums: Sums) -> Floats:
        """For each sum. Any give a bound; with many units, the bound is smooth enough to minimise by its slopes."""
        from scipy.optimize import Bounds, minimize

        vectors, size = [each.vectors for each in self._pool.units], len(sums.low)
        sides = np.concatenate([np.flatnonzero(sums.high < np.inf), np.flatnonzero(sums.low > -np.inf)])
        signs = np.where(np.arange(len(sides)) < np.count_nonzero(sums.high < np.inf), 1.0, -1.0)
        limits = np.where(signs > 0, sums.high[sides], sums.low[sides])
        finite = np.concatenate([scores[np.abs(scores) < 1e15][:100_000] for scores in vectors])
        deviation, units = (float(finite.std()) if len(finite) else 0.0) or 1.0, sum(map(len, vectors))
        squares = np.bincount(sums.sums, sums.weights**2, size) / np.maximum(np.bincount(sums.sums, minlength=size), 1)
        steps = deviation / np.sqrt(np.maximum(squares, 1))[sides]
        best, ends = (np.inf, np.zeros(size)), time.monotonic() + (self._pool.deadline - time.monotonic()) / 3

        def bound(position: Floats) -> tuple[float, Floats]:
            nonlocal best
            prices = np.bincount(sides, signs * steps * position, size).astype(float)
            found = self._pool.decoded(self._priced(sums, prices, vectors))
            if found.status >= INFEASIBLE or (time.monotonic() > ends and best[0] < np.inf):
                raise TimeoutError
            value = found.total + float(signs * limits @ (steps * position))
            best = min(best, (value, prices), key=lambda each: each[0])
            return value / units / deviation, signs * steps * (
                limits - self._pool.totals(found.codes)[sides].astype(float)
            ) / units / deviation

        box = Bounds(0, np.minimum(sums.slopes[sides] / steps, 1e4))
        options = {"maxfun": _MOST_PRICINGS, "ftol": 1e-13, "gtol": 0.1 / units, "maxls": 12}
        with suppress(TimeoutError):
            minimize(bound, np.zeros(len(sides)), jac=True, method="L-BFGS-B", bounds=box, options=options)
        return best[1]

    def _paid_back(self, sums: Sums, prices: Floats) -> float:
        return float(prices @ np.where(prices > 0, sums.high, np.where(prices < 0, sums.low, 0)))

    def _cannot_keep(self, sums: Sums, prices: Floats) -> bool:
        """Whether even the valid answers that are cheapest at these prices cost more than the sums allow."""
        if not prices.any():
            return False
        solvers = [
            self._pool.planner.for_use(solver.problem.hard_part(), len(scores)) for solver, scores in self._pool.units
        ]
        costs = self._priced(sums, prices, [only_bans(each.vectors) for each in self._pool.units])
        answers = [solver.best(priced, self._pool.left()) for solver, priced in zip(solvers, costs, strict=True)]
        least, allowed = -sum(float(each.objective.sum()) for each in answers), self._paid_back(sums, prices)
        return not any(each.status.any() for each in answers) and least - allowed > 1e-9 * (abs(least) + abs(allowed))

    def best(self, exact: Sums) -> Found:
        """Prices only bound the total, so they may round. What an answer has to keep is exact."""
        sums = exact.rounded()
        prices, vectors = self._prices(sums), [each.vectors for each in self._pool.units]
        if self._cannot_keep(sums, np.where(sums.slopes == np.inf, prices, 0)):
            return Found(INFEASIBLE)
        priced = self._priced(sums, prices, vectors)
        if (relaxed := self._pool.decoded(priced)).status >= INFEASIBLE:
            return Found(UNKNOWN)
        bound, losses = relaxed.total + self._paid_back(sums, prices), self._losses(priced, relaxed.codes)
        slack = _ROUNDING * (abs(relaxed.total) + abs(bound) + 1)
        doubts = np.flatnonzero(losses < np.inf)
        doubts = doubts[np.argsort(losses[doubts], kind="stable")]
        ordered, best, tried = losses[doubts], Found(UNKNOWN, bound=bound), 0
        # An answer that takes a label loses at least that label's loss against the bound.
        needed = len(doubts)
        while not tried or (needed := int(np.searchsorted(ordered, bound - best.total - slack))) > tried:
            tried = min(4 * tried, needed) if tried else _FIRST_DOUBTS + _DOUBTS_A_SUM * len(sums.low)
            status, codes = self._among(exact, relaxed.codes, doubts[:tried])
            if status < INFEASIBLE and (total := self._pool.charged(exact, codes)) > best.total:
                best = Found(FEASIBLE, codes, total, bound)
            if status in (FEASIBLE, UNKNOWN):
                return best
        return best._replace(status=OPTIMAL, bound=best.total) if best.codes else Found(INFEASIBLE)

    def _losses(self, priced: Sequence[Floats], codes: Sequence[Ints]) -> Floats:
        """For each other label of a variable that the sums read, at least what its unit loses by taking it."""
        losses, chosen = np.full(self._pool.starts[-1], np.inf), self._pool.chosen(codes)
        for (solver, _), scores, read, lost in zip(
            self._pool.units, priced, *map(self._pool.by_units, (self._pool.read, losses)), strict=True
        ):
            sizes, labels = solver.problem.sizes, int(solver.problem.sizes.sum())
            if not labels:
                continue
            counted = np.logical_or.reduceat(read[:, :labels], solver.problem.starts[: len(sizes)], axis=1)
            if solver.has_max_marginals:
                margins = -solver.max_marginals(scores, self._pool.run).values[:, :labels]
            else:
                margins = with_margins(self._pool.planner, solver, scores, self._pool.left())[1][:, None]
            lost[:, :labels] = np.where(counted.repeat(sizes, axis=1), np.fmax(margins, 0), np.inf)
        losses[chosen] = np.inf
        return losses

    def _among(self, sums: Sums, codes: Sequence[Ints], doubts: Ints) -> tuple[int, Sequence[Ints]]:
        """The best answers in which the variables that the sums read either stay, or take a doubtful label."""
        chosen, doubtful = self._pool.chosen(codes), np.zeros(self._pool.starts[-1], bool)
        doubtful[doubts] = True
        variable_at, label_at = np.full((2, self._pool.starts[-1]), -1)
        pieces, views = [], map(self._pool.by_units, (chosen, doubtful, self._pool.read, variable_at, label_at))
        first = 0
        for (solver, vectors), taken, open_, read, variables, labels in zip(self._pool.units, *views, strict=True):
            problem, members = solver.problem, np.flatnonzero(open_.any(axis=1))
            owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)
            member_scores, width = vectors[members], len(owners)
            if len(members):
                counted = np.logical_or.reduceat(read[members, :width], problem.starts[: len(problem.sizes)], axis=1)
                closed = counted[:, owners] & ~(taken | open_)[members, :width]
                member_scores[:, :width][closed] = -np.inf
                numbers = first + len(problem.sizes) * np.arange(len(members))[:, None] + owners
                variables[members, :width] = np.where(closed, -1, numbers)
                labels[members, :width] = np.arange(width) - problem.starts[owners]
            pieces.append((problem, members, member_scores))
            first += len(members) * len(problem.sizes)
        problem, scores = end_to_end([(problem, piece_scores) for problem, _, piece_scores in pieces])
        moving = variable_at[sums.places] >= 0
        settled = sums.totals(chosen[sums.places] & ~moving)
        terms: list[list[tuple[int, Formula]]] = [[] for _ in sums.low]
        columns = (
            sums.sums[moving],
            sums.weights[moving],
            variable_at[sums.places[moving]],
            label_at[sums.places[moving]],
        )
        for number, weight, variable, label in zip(*(column.tolist() for column in columns), strict=True):
            terms[number].append((int(weight), Is(variable, frozenset((label,)))))
        families = list(problem.families)
        for sum_terms, low, high, slope in zip(
            terms, sums.low - settled, sums.high - settled, sums.slopes, strict=True
        ):
            rule = count(sum_terms, low, high)
            if rule is False and slope == np.inf:
                return INFEASIBLE, ()
            if rule is not True and sum_terms:
                local, scope = abstract(rule if slope == np.inf else Graded(True, raw_count(sum_terms, low, high)))
                template = Template(local, tuple(problem.sizes[scope].tolist()))
                penalty = None if slope == np.inf else np.array([slope])
                families.append(Family(_RULE, template, np.array([scope]), np.zeros(1, int), penalty))
        if not first:
            return OPTIMAL, codes
        found = self._pool.planner.for_use(problem.with_families(families), ONE_EXAMPLE).best(scores, self._pool.left())
        answers, first = [unit_codes.copy() for unit_codes in codes], 0
        for answer, (_, members, _) in zip(answers, pieces, strict=True):
            size = answer[members].size
            answer[members], first = found.codes[0, first : first + size].reshape(answer[members].shape), first + size
        return int(found.status[0]), answers


def end_to_end(pieces: Sequence[tuple[Problem, Floats]]) -> tuple[Problem, Floats]:
    """One problem of copies of these, a copy for each of their vectors, and its one vector."""
    sizes = [len(vectors) for _, vectors in pieces]
    rows = Rows(
        [problem for problem, _ in pieces],
        np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]),
        [each for _, each in pieces],
    )
    joint = rows.joint(np.arange(sum(sizes))[None], [])
    return joint.problem, rows.scores[joint.places]
