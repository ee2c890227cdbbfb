"""The presolve folds whatever reads one variable, a rule or a factor, into that variable's scores.

Engines then see only what ties variables together, so such a rule or factor never takes a specialist's problem away.
It also joins many small factors into a few large ones, since an engine's work in Python goes by their number.
A compiled plan needs no presolve, as its tables do the same without a copy of the scores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from ..base.arrays import Floats, Ints, ranges
from ..ground.check import breach_table
from ..ground.problem import Answers, Family, GroundFactor, Problem
from .interface import Draws, Engine, Marginals, Query, Solver
from .ranking import BoundingSolver, losses_of, runners_up
from .run import Run
from .scores import Scores, argmax, as_inputs, as_vectors

_FEW_FACTORS = 16
_LARGEST = float(np.finfo(float).max)


class Folding:
    """A problem without its rules and factors on one variable, and the maps to that and back."""

    def __init__(self, whole: Problem) -> None:
        self._families = [at for at, family in enumerate(whole.families) if family.variables.shape[1] != 1]
        groups = _alike_factors(whole)
        factors = [_joined([whole.factors[at] for at in group]) for group in groups]
        self.problem = replace(whole, families=[whole.families[at] for at in self._families], factors=factors)
        self.labels = whole.labels
        self._width, self._family_count = whole.width, len(whole.families)

        self._charges = {
            at: _charges(whole, family) for at, family in enumerate(whole.families) if family.variables.shape[1] == 1
        }
        self._costs = np.zeros(self.labels)
        for places, costs in self._charges.values():
            np.add.at(self._costs, places, costs)

        # Each instance of a factor on one variable adds its table to that variable's labels.
        singles = [at for at, factor in enumerate(whole.factors) if len(factor.sizes) == 1]
        nothing = np.zeros(0, int)
        variables = np.concatenate([nothing, *(whole.factors[at].variables[:, 0] for at in singles)])
        blocks = _blocks_of_instances(whole, singles)
        self._sources = ranges(whole.starts[blocks], whole.sizes[variables])
        self._targets = ranges(whole.starts[variables], whole.sizes[variables])

        # The places that the smaller problem keeps, in its own order; None if that is all of them as they are.
        numbers, bounds = np.array(list(chain.from_iterable(groups)), int), whole.starts[whole.first_blocks]
        kept = np.append(np.arange(self.labels), ranges(bounds[numbers], np.diff(bounds)[numbers]))
        self._kept = None if np.array_equal(kept, np.arange(whole.width)) else kept

    def vectors(self, whole: Floats) -> Floats:
        """The scores of the smaller problem, as [example, place]."""
        folded = np.array(whole if self._kept is None else whole.take(self._kept, axis=1), np.float64)
        labels = folded[:, : self.labels]
        with np.errstate(over="ignore", invalid="ignore"):
            if len(self._sources):
                np.add.at(labels.T, self._targets, whole.T[self._sources])
                np.nan_to_num(labels, copy=False, nan=-np.inf, posinf=_LARGEST, neginf=-np.inf)
            if self._charges:
                labels -= self._costs
        return folded

    def restored(self, found: Marginals, out: Floats) -> Marginals:
        """The whole problem's marginals, from those of the smaller one."""
        out[:, slice(None) if self._kept is None else self._kept] = found.values
        out[:, self._sources] = 0
        np.add.at(out.T, self._sources, found.values.T[self._targets])
        penalties = np.zeros((len(out), self._family_count))
        if found.penalties is not None:
            penalties[:, self._families] = found.penalties
        for at, (places, costs) in self._charges.items():
            penalties[:, at] = found.values[:, places] @ np.where(costs < np.inf, costs, 0)
        return found._replace(values=out, penalties=penalties, argmax=None)

    def forbids_nothing(self) -> bool:
        """Whether no folded rule forbids a label, so that both problems have the same valid answers."""
        return bool(np.isfinite(self._costs).all())


def _alike_factors(problem: Problem) -> list[list[int]]:
    """The factors that tie variables, by number. Among many, those that have a table an instance go by their sizes."""
    groups: dict[object, list[int]] = {}
    are_many = len(problem.factors) > _FEW_FACTORS
    for at, factor in enumerate(problem.factors):
        if len(factor.sizes) > 1 and len(factor.variables):
            groups.setdefault(factor.sizes if are_many and factor.repeats == 1 else at, []).append(at)
    return list(groups.values())


def _joined(factors: Sequence[GroundFactor]) -> GroundFactor:
    if len(factors) == 1:
        return factors[0]
    variables = np.concatenate([factor.variables for factor in factors])
    positions = np.arange(len(variables))
    return factors[0]._replace(variables=variables, positions=positions, expected=len(positions), shared=False)


def _blocks_of_instances(problem: Problem, numbers: list[int]) -> Ints:
    """The block of each instance of these factors in turn."""
    factors = [problem.factors[at] for at in numbers]
    blocks, repeats = np.array([(each.blocks, each.repeats) for each in factors], int).reshape(-1, 2).T
    return ranges(problem.first_blocks[numbers], blocks).repeat(repeats.repeat(blocks))


def _charges(problem: Problem, family: Family) -> tuple[Ints, Floats]:
    """The places that a family of rules on one variable reads, and what it charges for each."""
    times = breach_table(family.template)
    places = problem.starts[family.variables] + np.arange(len(times))
    if family.penalties is None:
        return places.ravel(), np.tile(np.where(times, np.inf, 0), len(places))
    return places.ravel(), np.outer(family.penalties, times).ravel()


_foldings: WeakKeyDictionary[Problem, Folding | None] = WeakKeyDictionary()


def _folding(problem: Problem) -> Folding | None:
    """None if there is nothing to fold. All the engines that bid for a problem share it."""
    if problem not in _foldings:
        has_singles = any(each.variables.shape[1] == 1 for each in problem.families)
        has_singles |= any(len(each.sizes) == 1 or not len(each.variables) for each in problem.factors)
        _foldings[problem] = Folding(problem) if has_singles or len(problem.factors) > _FEW_FACTORS else None
    return _foldings[problem]


class Presolved:
    """An engine that is only ever shown problems after the presolve."""

    def __init__(self, engine: Engine) -> None:
        self.name, self._engine = engine.name, engine

    def bid(self, part: Problem, query: Query) -> float | None:
        folding = _folding(part)
        return self._engine.bid(folding.problem if folding else part, query)

    def prepare(self, part: Problem, query: Query) -> Solver:
        folding = _folding(part)
        if folding is None:
            return self._engine.prepare(part, query)
        return FoldedSolver(part, folding, self._engine.prepare(folding.problem, query))


class FoldedSolver(BoundingSolver):
    """A folded solver answers for a whole problem by a solver of the presolved one."""

    def __init__(self, problem: Problem, folding: Folding, inner: Solver) -> None:
        super().__init__(problem, inner.seconds)
        self._folding, self._inner = folding, inner
        self.name, self.leeway, self.branches = inner.name, inner.leeway, inner.branches
        self.has_marginals, self.has_max_marginals = inner.has_marginals, inner.has_max_marginals
        self.has_sample, self.lanes = inner.has_sample, inner.lanes

    def _vectors(self, scores: Scores) -> Floats:
        return self._folding.vectors(as_vectors(self.problem, scores))

    def best(self, scores: Scores, run: Run) -> Answers:
        answers = self._inner.best(self._vectors(scores), run)
        return answers._replace(argmax=argmax(self.problem, scores))

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        return runners_up(self._inner, self._vectors(vector[None])[0], best, count, run)

    def losses(self, vectors: Floats, run: Run) -> Floats | None:
        return losses_of(self._inner, self._vectors(vectors), run)

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        found = self._inner.marginals(self._vectors(scores), run, None, rough)
        if out is None:
            out = np.empty((len(found.totals), self.problem.width), as_inputs(self.problem, scores).float_type())
        return self._folding.restored(found, out)

    def sample(self, scores: Scores, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
        return self._inner.sample(self._vectors(scores), count, rngs, run)

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        found = self._inner.max_marginals(self._vectors(scores), run)
        labels = slice(self._folding.labels)
        values = np.zeros((len(found.totals), self.problem.width))
        values[:, labels] = found.values[:, labels]
        return Marginals(found.totals, values)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        problem = self.problem.with_penalties(scales)
        return FoldedSolver(problem, Folding(problem), self._inner.with_penalties(scales))

    def count(self) -> int | None:
        return self._inner.count() if self._folding.forbids_nothing() else None

    def dimensions(self) -> dict[str, int]:
        return self._inner.dimensions()

    def memory(self) -> int:
        return self._inner.memory() + 16 * self.problem.width
