"""Solve a problem whose penalties, weights and bounds come with each example, as numbers from its facts.

An open penalty is a factor whose tables are made for each example, so that any engine takes it. Open sums that
stand apart are knapsacks, and others are searched with prices. An example whose numbers do not fit this goes to the
solver of its own problem.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..ground.check import breach_table, score
from ..ground.frame import Frame
from ..ground.labels import LARGEST_WEIGHT
from ..ground.numbers import ONE, NotOpen, Slots, ground_sums, penalty_slots
from ..ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Answers, GroundFactor, Problem
from ..schema.model import Model
from .interface import Declined, Solver
from .presolve import Folding
from .run import Run
from .scores import Block, Inputs, Scores, argmax, as_vectors

_LARGEST_TABLE = 1024  # entries, of a rule with an open penalty
_MOST_DECIMALS = 6  # numbers with no more are scaled to whole ones, which add up exactly
_LARGEST_WHOLE = 1e15
_ROUNDING = 1e-12  # of other sums, as a share of all their weights


class SumSolver(Protocol):
    """A sum solver finds the best labels under sums, whatever their weights and bounds."""

    name: str
    seconds: float

    def solve(self, vectors: Floats, weights: Floats, bounds: Floats) -> tuple[Ints, Ints]: ...


class SumEngines(NamedTuple):
    """These make sum solvers. The first kind takes its weights by label, and the other by entry."""

    apart: Callable[[Ints, Ints, Floats], SumSolver]  # from each variable's labels, its one sum and its largest weight
    together: Callable[[Problem, Ints, Ints], SumSolver]  # from the other rules, and each entry's sum and place


class Limits(NamedTuple):
    """Each example's open sums, in floats. A total within `slack` of a bound may be on either side of it."""

    weights: Floats  # [example, entry]
    bounds: Floats  # [example, sum, (low, high)]
    slack: Floats  # [example, sum]; NaN if the example's numbers cannot be used


class NumberedSolver(Solver):
    """Its problem has no open sum, and 1 for each open penalty. It only takes inputs that have their `numbers`."""

    def __init__(
        self,
        model: Model,
        problem: Problem,
        frame: Frame,
        choose: Callable[[Problem], Solver],
        for_sums: SumEngines,
    ) -> None:
        """Raises NotOpen unless this is likely to be quicker than a problem for each set of numbers."""
        self.slots = Slots(frame)
        self._penalties = penalty_slots(model, problem, self.slots)
        self._sums = ground_sums(model, problem, frame, self.slots)
        self.slots.close()
        self._lifted = _with_factors(problem, self._penalties)
        if not self._sums.bounds:
            self._inner = choose(self._lifted)
            self.name, self.lanes, seconds = self._inner.name, self._inner.lanes, self._inner.seconds
        else:
            self._folding = Folding(self._lifted)
            self._sum_solver = self._read_sums(problem, for_sums)
            self.name, seconds = self._sum_solver.name, self._sum_solver.seconds
        super().__init__(problem, seconds)

    def _read_sums(self, problem: Problem, engines: SumEngines) -> SumSolver:
        """Lay out the weights as *entries*, each of which is one label in one sum."""
        sums, rest = self._sums, self._folding.problem
        owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)
        sum_of, spans = np.full(len(problem.sizes), -1), np.zeros(len(problem.sizes))
        sum_of[owners[sums.places]] = sums.sums
        np.maximum.at(spans, owners[sums.places], np.abs(sums.coefficients))
        # A plain count has few bounds that it could be given, and a plan for each is quicker than a search.
        if (sums.slots == ONE).all() and spans.max() <= 1:
            raise NotOpen

        if (sum_of[owners[sums.places]] == sums.sums).all() and not (rest.families or rest.factors):
            self._entry_of, self._entry_sums, places = sums.places, sum_of[owners], np.arange(problem.labels)
            solver = engines.apart(problem.sizes, sum_of, spans)
        else:
            keys, self._entry_of = np.unique(sums.sums * problem.labels + sums.places, return_inverse=True)
            self._entry_sums, places = np.divmod(keys, problem.labels)
            try:
                solver = engines.together(rest, self._entry_sums, places)
            except Declined:
                raise NotOpen from None
        self._entry_variables = owners[places]
        self._entry_codes = places - problem.starts[self._entry_variables]
        return solver

    def best(self, scores: Scores, run: Run) -> Answers:
        assert isinstance(scores, Inputs)
        assert scores.numbers
        values, examples, own_solver = scores.numbers
        inputs, are_penalties = self._with_tables(scores._replace(numbers=None), values)
        if self._sums.bounds:
            answers = self._under_sums(inputs, values)
            left = (answers.status == UNKNOWN) | ~are_penalties
        else:
            answers, left = self._inner.best(inputs, run), ~are_penalties
        for row in np.flatnonzero(left).tolist():
            one = slice(row, row + 1)
            answers.put(one, own_solver(examples[row]).best(scores.take(one)._replace(numbers=None), run))
        return answers

    def _with_tables(self, inputs: Inputs, values: Floats) -> tuple[Inputs, Bools]:
        """The inputs with a block for each open penalty, and which examples' numbers are penalties at all."""
        blocks, are_penalties = list(inputs.blocks), np.ones(inputs.size, bool)
        for at, slots in self._penalties.items():
            family, penalties = self.problem.families[at], values.take(slots, axis=1)
            is_penalty = (penalties >= 0) & (penalties < _LARGEST_WHOLE)
            are_penalties &= is_penalty.all(axis=1)
            costs = np.where(is_penalty, penalties, 0) * family.penalties
            blocks.append(Block(costs[:, :, None] * -breach_table(family.template).ravel().astype(float)))
        return inputs._replace(blocks=blocks), are_penalties

    def _under_sums(self, inputs: Inputs, values: Floats) -> Answers:
        vectors = self._folding.vectors(as_vectors(self._lifted, inputs))
        limits = self._limits(values)
        loose = limits.bounds + np.nan_to_num(limits.slack)[:, :, None] * np.array([-1, 1])
        codes, status = self._sum_solver.solve(vectors, limits.weights, loose)
        status[(status == OPTIMAL) & ~self._surely_within(limits, codes)] = UNKNOWN
        status[np.isnan(limits.slack).any(axis=1)] = UNKNOWN
        objective = score(self._folding.problem, vectors, np.maximum(codes, 0))
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        return Answers(codes, argmax(self.problem, inputs), objective, status, np.zeros(len(status)))

    def _limits(self, values: Floats) -> Limits:
        sums = self._sums
        used = np.unique(np.concatenate([sums.slots, *(np.array(bound.slots, int) for bound in sums.bounds)]))
        numbers = _scaled(values[:, used])
        entries = numbers[:, np.searchsorted(used, sums.slots)] * sums.coefficients
        weights = np.zeros((len(values), len(self._entry_sums)))
        np.add.at(weights.T, self._entry_of, entries.T)

        # These are [example, sum]. One sum of whole numbers is exact, whatever the others are made of.
        firsts = np.flatnonzero(np.diff(sums.sums, prepend=-1))
        magnitude = np.add.reduceat(np.abs(entries), firsts, axis=1)
        are_whole = np.logical_and.reduceat(_is_whole(numbers)[:, np.searchsorted(used, sums.slots)], firsts, axis=1)
        for number, _, slots, _ in sums.bounds:
            are_whole[:, number] &= _is_whole(numbers[:, np.searchsorted(used, slots)]).all(axis=1)

        bounds = np.tile([-np.inf, np.inf], (*magnitude.shape, 1))
        for number, operator, slots, coefficients in sums.bounds:
            terms = numbers[:, np.searchsorted(used, slots)] * coefficients
            constant, step = terms.sum(axis=1), are_whole[:, number] * (operator in ("<", ">"))
            magnitude[:, number] += np.abs(terms).sum(axis=1)
            if operator in (">", ">=", "=="):
                bounds[:, number, 0] = np.maximum(bounds[:, number, 0], constant + step)
            if operator in ("<", "<=", "=="):
                bounds[:, number, 1] = np.minimum(bounds[:, number, 1], constant - step)
        slack = np.where(are_whole & (magnitude < _LARGEST_WHOLE), 0, _ROUNDING * magnitude)
        are_weights = np.abs(values[:, sums.slots] * sums.coefficients) <= LARGEST_WEIGHT
        is_usable = np.isfinite(magnitude).all(axis=1) & are_weights.all(axis=1)
        weights[~is_usable], bounds[~is_usable], slack[~is_usable] = 0, (-np.inf, np.inf), np.nan
        return Limits(weights, bounds, slack)

    def _surely_within(self, limits: Limits, codes: Ints) -> Bools:
        chosen = limits.weights * (codes.take(self._entry_variables, axis=1) == self._entry_codes)
        totals = np.zeros((len(codes), limits.bounds.shape[1] + 1))  # the last is for the variables in no sum
        np.add.at(totals.T, self._entry_sums, chosen.T)
        margins = np.minimum(totals[:, :-1] - limits.bounds[..., 0], limits.bounds[..., 1] - totals[:, :-1])
        within: Bools = np.all(margins >= limits.slack, axis=1)
        return within

    def surely_valid(self, values: Floats, codes: Ints) -> Bools:
        """Which answers are sure to keep the open sums. Only an example's own problem can tell of the others."""
        return self._surely_within(self._limits(values), codes) if self._sums.bounds else np.ones(len(codes), bool)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        raise NotImplementedError("a fit has each example's own problem")

    def dimensions(self) -> dict[str, int]:
        return {"variables": len(self.problem.sizes), "numbers": self.slots.count - 1}


def _with_factors(problem: Problem, open_families: Mapping[int, Ints]) -> Problem:
    """The problem with a factor in place of each of these families."""
    factors = list(problem.factors)
    for at in open_families:
        rule, template, variables, _, _ = problem.families[at]
        if not template.sizes or math.prod(template.sizes) > _LARGEST_TABLE:
            raise NotOpen
        positions = np.arange(len(variables))
        factors.append(
            GroundFactor(rule.name, rule.origin, template.sizes, variables, positions, len(positions), False)
        )
    families = [family for at, family in enumerate(problem.families) if at not in open_families]
    return replace(problem, families=families, factors=factors)


def _is_whole(values: Floats) -> Bools:
    whole: Bools = values == values.round()
    return whole


def _scaled(values: Floats) -> Floats:
    """Each example's numbers times the least power of ten that makes them all whole, if there is one."""
    scaled, are_whole = values.copy(), np.all(_is_whole(values), axis=1)
    for decimals in range(1, _MOST_DECIMALS + 1):
        rows = np.flatnonzero(~are_whole)
        if not len(rows):
            break
        whole = (values[rows] * 10**decimals).round()
        fits = (whole / 10**decimals == values[rows]).all(axis=1)
        scaled[rows[fits]], are_whole[rows[fits]] = whole[fits], True
    return scaled
