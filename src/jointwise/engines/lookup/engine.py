"""Every other variable is looked up from the first, so an answer is a label of that one: an argmax, or a softmax."""

from collections.abc import Mapping

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, runs
from ...ground.formula import Among
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem
from ...schema.language.vocabulary import UNSCORED
from ..interface import Declined, Marginals, Query, Solver
from ..run import Run
from ..scores import LOG, PROBABILITY_FLOOR, SUM_TOLERANCE, Block, Inputs, Scores, argmax, as_vectors

_A_LABEL = 2e-9  # seconds
_SCORES_AT_ONCE = 1 << 16  # so that each pass over them stays in the cache


class Lookup:
    """The engine for one model over a hierarchy's leaves."""

    name = "lookup"

    def bid(self, part: Problem, query: Query) -> float | None:
        return None if _table(part) is None else 0.0

    def prepare(self, part: Problem, query: Query) -> Solver:
        table = _table(part)
        if table is None:
            raise Declined("the rules are not those of one flat model")
        return LookupSolver(part, table)


def _table(problem: Problem) -> Ints | None:
    """[label of the first variable, variable]: the whole answer; if the others have no model, and no other rule."""
    layouts = list(problem.layouts.values())
    unscored = all(each.spec and each.spec.input == UNSCORED for each in layouts[1:])
    if not (unscored and 0 < len(problem.families) == len(problem.sizes) - 1 == len(layouts) - 1) or problem.factors:
        return None
    table = np.full((problem.sizes[0], len(problem.sizes)), -1, np.int32)
    table[:, 0] = np.arange(len(table))
    for family in problem.families:
        rule = family.template.constraint
        if family.penalties is not None or not isinstance(rule, Among) or not rule.positive:
            return None
        if family.variables[:, 1:].tolist() != [[0]] or not np.array_equal(rule.rows[:, 1], table[:, 0]):
            return None
        table[:, family.variables[0, 0]] = rule.rows[:, 0]
    return table if table.min() >= 0 else None


class LookupSolver(Solver):
    """A lookup solver has the whole answer for each label of the first variable."""

    name = Lookup.name
    has_marginals = has_max_marginals = True

    def __init__(self, problem: Problem, table: Ints) -> None:
        super().__init__(problem, _A_LABEL * problem.width)
        self._table, self._labels = table, len(table)
        self._places = (table + problem.starts[: table.shape[1]]).T.copy()  # [variable, label of the first]
        self._spans, self._more = _runs(self._places[1:] - self._labels, problem.width - self._labels)

    def _plain(self, scores: Scores) -> Block | None:
        """The first variable's block, if it is probabilities and nothing else has any say."""
        if not isinstance(scores, Inputs) or scores.pins is not None or scores.blocks[0].mode != LOG:
            return None
        if any(block.bias is not None for block in scores.blocks) or not _are_zero(scores):
            return None
        return scores.blocks[0]

    def _objectives(self, scores: Scores) -> Floats:
        """[example, label of the first variable]"""
        if isinstance(scores, Inputs) and scores.pins is None and _are_zero(scores):
            scores.check(slice(None))
            shifts = np.concatenate(
                [block._replace(values=block.values[:1]).additive()[0, 0] for block in scores.blocks[1:]]
            )
            objectives: Floats = scores.blocks[0].additive()[:, 0] + shifts[self._places[1:] - self._labels].sum(axis=0)
            return objectives
        vectors = as_vectors(self.problem, scores)
        totals = vectors[:, : self._labels].astype(np.float64)
        for places in self._places[1:]:
            totals += vectors[:, places]
        return totals

    def best(self, scores: Scores, run: Run) -> Answers:
        block = self._plain(scores)
        if block and isinstance(scores, Inputs):
            chosen, highest = _highest(block, scores)
            codes, objective = self._table[chosen], np.log(np.maximum(highest, PROBABILITY_FLOOR, dtype=np.float64))
            own_labels = np.zeros_like(codes)
            own_labels[:, 0] = chosen
            return Answers(codes, own_labels, objective, np.full(len(codes), OPTIMAL, np.int8))
        totals = self._objectives(scores)
        codes, objective = self._table[totals.argmax(axis=1)], totals.max(axis=1)
        hopeless = objective == -np.inf
        codes[hopeless], objective[hopeless] = -1, np.nan
        status = np.where(hopeless, INFEASIBLE, OPTIMAL).astype(np.int8)
        return Answers(codes, argmax(self.problem, scores), objective, status)

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        from .kernel import add_up

        kind = scores.float_type() if isinstance(scores, Inputs) else np.float64
        block = self._plain(scores)
        if block:
            weights, floor, shift = np.ascontiguousarray(block.by_code()[:, 0], kind), PROBABILITY_FLOOR, np.zeros(1)
        else:
            logs = self._objectives(scores)
            highest = logs.max(axis=1)
            shift = np.where(highest > -np.inf, highest, np.nan)
            weights, floor = np.ascontiguousarray(np.exp(logs - shift[:, None])), 0.0
        values = np.empty((len(weights), self.problem.width), kind) if out is None else out
        totals, negative = np.empty(len(weights)), np.empty(len(weights), bool)
        add_up(weights, floor, self._spans, self._more, values, totals, negative)
        if block and isinstance(scores, Inputs):
            _check(scores, negative, totals)
        else:
            values[negative] = totals[negative] = np.nan
        return Marginals(np.log(totals) + shift, values)

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        totals = self._objectives(scores)
        highest = totals.max(axis=1)
        best = np.where(highest > -np.inf, highest, np.nan)
        values = np.full((len(totals), self.problem.width), -np.inf)
        for places in self._places:
            order, starts = runs(places)
            values[:, places[order[starts[:-1]]]] = np.maximum.reduceat(totals[:, order], starts[:-1], axis=1)
        return Marginals(best, values - best[:, None])

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return self

    def count(self) -> int:
        return self._labels

    def dimensions(self) -> dict[str, int]:
        return {"paths": self._labels}


def _runs(places: Ints, width: int) -> tuple[Array, Array]:
    """For `add_up`, from the place [level, label] that each label adds to. Unsigned indices need no check."""
    level, first = np.nonzero(np.diff(places, axis=1, prepend=-1))
    found = np.column_stack([first, np.diff(places, axis=1, append=-1).nonzero()[1] + 1, places[level, first]])
    order, starts = runs(found[:, 2])
    rank = np.arange(len(found)) - np.repeat(starts[:-1], np.diff(starts))
    spans = np.zeros((width, 2), np.uint32)
    spans[found[order[rank == 0], 2]] = found[order[rank == 0], :2]
    # By rank, so that neighbours seldom wait for the same place.
    return spans, found[order[rank.argsort(kind="stable")][len(starts) - 1 :]].astype(np.uint32)


def _are_zero(inputs: Inputs) -> bool:
    """Whether all blocks but the first are. They are usually one zero, broadcast."""
    return not any((block.values if block.values.strides[0] else block.values[:1]).any() for block in inputs.blocks[1:])


def _highest(block: Block, inputs: Inputs) -> tuple[Ints, Floats]:
    """Each example's best label and its probability, checked. The first of equal labels wins."""
    values = block.values[:, 0]
    chosen, (highest, least, totals) = np.empty(len(values), int), np.empty((3, len(values)))
    order = None if block.codes is None else block.codes.argsort()
    step = max(_SCORES_AT_ONCE // values.shape[1], 1)
    for first in range(0, len(values), step):
        rows = slice(first, first + step)
        some = values[rows] if order is None else values[rows].take(order, axis=1)
        chosen[rows], least[rows] = some.argmax(axis=1), some.min()
        highest[rows], totals[rows] = some[np.arange(len(some)), chosen[rows]], np.einsum("ij->i", some)
    _check(inputs, least < 0, totals)
    return chosen, highest


def _check(inputs: Inputs, negative: Bools, totals: Floats) -> None:
    suspects = np.flatnonzero(negative | ~(np.abs(totals - 1) <= 0.99 * SUM_TOLERANCE))
    if len(suspects):
        inputs.check(suspects)
