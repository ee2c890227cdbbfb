"""Solve a problem whose penalties, weights and bounds come with each example, as numbers from its facts.

An open penalty is a factor whose tables are made for each example, so that any engine takes it. Open sums are
knapsacks. An example whose numbers do not fit this goes to the solver of its own problem.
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
from ..ground.numbers import ONE, NotOpen, OpenSums, Slots, ground_sums, penalty_slots
from ..ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Answers, GroundFactor, Problem
from ..schema.model import Model
from .interface import Solver
from .presolve import Folding
from .run import Run
from .scores import Block, Inputs, Scores, argmax, as_vectors

_LARGEST_TABLE = 1024  # entries, of a rule with an open penalty
_MOST_DECIMALS = 6  # numbers with no more are scaled to whole ones, which add up exactly
_LARGEST_WHOLE = 1e15
_ROUNDING = 1e-12  # of other sums, as a share of all their weights


class SumSolver(Protocol):
    """A sum solver finds the best labels under sums that share no variable, whatever their weights and bounds."""

    name: str
    seconds: float

    def solve(self, vectors: Floats, weights: Floats, bounds: Floats) -> tuple[Ints, Ints]: ...


class Limits(NamedTuple):
    """Each example's open sums, in floats. A total within `slack` of a bound may be on either side of it."""

    weights: Floats  # [example, label]
    bounds: Floats  # [example, sum, (low, high)]
    slack: Floats  # [example]; NaN if its numbers cannot be used


class NumberedSolver(Solver):
    """Its problem has no open sum, and 1 for each open penalty. It only takes inputs that have their `numbers`."""

    def __init__(
        self,
        model: Model,
        problem: Problem,
        frame: Frame,
        choose: Callable[[Problem], Solver],
        for_sums: Callable[[Ints, Ints, Floats], SumSolver],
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
            self._sum_of, spans = _sum_of_each(problem, self._sums)
            if self._folding.problem.families or self._folding.problem.factors:
                raise NotOpen
            self._knapsacks = for_sums(problem.sizes, self._sum_of, spans)
            self.name, seconds = self._knapsacks.name, self._knapsacks.seconds
        super().__init__(problem, seconds)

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
        loose = limits.bounds + np.nan_to_num(limits.slack)[:, None, None] * np.array([-1, 1])
        codes, status = self._knapsacks.solve(vectors, limits.weights, loose)
        status[(status == OPTIMAL) & ~self._surely_within(limits, codes)] = UNKNOWN
        status[np.isnan(limits.slack)] = UNKNOWN
        objective = score(self._folding.problem, vectors, np.maximum(codes, 0))
        codes[status >= INFEASIBLE], objective[status >= INFEASIBLE] = -1, np.nan
        return Answers(codes, argmax(self.problem, inputs), objective, status, np.zeros(len(status)))

    def _limits(self, values: Floats) -> Limits:
        sums = self._sums
        used = np.unique(np.concatenate([sums.slots, *(np.array(bound.slots, int) for bound in sums.bounds)]))
        numbers, are_whole = _scaled(values[:, used])
        entries = numbers[:, np.searchsorted(used, sums.slots)] * sums.coefficients
        weights = np.zeros((len(values), self.problem.labels))
        np.add.at(weights.T, sums.places, entries.T)
        magnitude = np.abs(entries).sum(axis=1)
        bounds = np.tile([-np.inf, np.inf], (len(values), int(sums.sums.max()) + 1, 1))
        for number, operator, slots, coefficients in sums.bounds:
            terms = numbers[:, np.searchsorted(used, slots)] * coefficients
            constant, step = terms.sum(axis=1), are_whole * (operator in ("<", ">"))
            magnitude += np.abs(terms).sum(axis=1)
            if operator in (">", ">=", "=="):
                bounds[:, number, 0] = np.maximum(bounds[:, number, 0], constant + step)
            if operator in ("<", "<=", "=="):
                bounds[:, number, 1] = np.minimum(bounds[:, number, 1], constant - step)
        slack = np.where(are_whole & (magnitude < _LARGEST_WHOLE), 0, _ROUNDING * magnitude)
        is_usable = np.isfinite(magnitude) & (np.abs(values[:, sums.slots] * sums.coefficients) <= LARGEST_WEIGHT).all(
            axis=1
        )
        weights[~is_usable], bounds[~is_usable], slack[~is_usable] = 0, (-np.inf, np.inf), np.nan
        return Limits(weights, bounds, slack)

    def _surely_within(self, limits: Limits, codes: Ints) -> Bools:
        chosen = np.take_along_axis(
            limits.weights, self.problem.starts[: codes.shape[1]] + np.maximum(codes, 0), axis=1
        )
        totals = np.zeros((len(codes), limits.bounds.shape[1] + 1))  # the last is for the variables in no sum
        np.add.at(totals.T, self._sum_of, chosen.T)
        margins = np.minimum(totals[:, :-1] - limits.bounds[..., 0], limits.bounds[..., 1] - totals[:, :-1])
        within: Bools = margins.min(axis=1) >= limits.slack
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


def _sum_of_each(problem: Problem, sums: OpenSums) -> tuple[Ints, Floats]:
    """The sum that each variable is in, or -1, and its largest coefficient there."""
    owners = np.searchsorted(problem.starts, sums.places, "right") - 1
    sum_of, spans = np.full(len(problem.sizes), -1), np.zeros(len(problem.sizes))
    sum_of[owners] = sums.sums
    np.maximum.at(spans, owners, np.abs(sums.coefficients))
    # A plain count has few bounds that it could be given, and a plan for each is quicker than a knapsack.
    only_counts = (sums.slots == ONE).all() and spans.max() <= 1
    if only_counts or (sum_of[owners] != sums.sums).any():
        raise NotOpen
    return sum_of, spans


def _scaled(values: Floats) -> tuple[Floats, Bools]:
    """Each example's numbers times the least power of ten that makes them all whole, and whether there is one."""
    scaled, are_whole = values.copy(), (values == values.round()).all(axis=1)
    for decimals in range(1, _MOST_DECIMALS + 1):
        rows = np.flatnonzero(~are_whole)
        if not len(rows):
            break
        whole = (values[rows] * 10**decimals).round()
        fits = (whole / 10**decimals == values[rows]).all(axis=1)
        scaled[rows[fits]], are_whole[rows[fits]] = whole[fits], True
    return scaled, are_whole
