"""A pool is many independent units, each with its own problem, and a few sums over all their labels.

Quotas and budgets across rows are pools, and so is a matching of records. An engine bids for a pool as for a problem.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints, offsets, ranges
from ..ground.check import charges, score
from ..ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Problem
from .dispatch import in_chunks
from .interface import Declined, Solver
from .parts import part_of
from .ranking import Chooser
from .run import Run
from .scores import pinned

_SOLVES_A_UNIT = 30  # about how often a unit of a pool is solved


class Sums(NamedTuple):
    """Bounds on weighted counts of labels, as a sparse matrix with an entry for each label that a sum reads.

    Weights and bounds are whole: floats, or Python's own integers where floats would round their totals.
    """

    sums: Ints  # [entry]
    places: Ints  # [entry]
    weights: Array  # [entry]
    low: Array  # [sum]
    high: Array  # [sum]
    slopes: Floats  # [sum]: what each unit outside the bounds costs, which is infinite for a hard one

    def totals(self, counted: Bools) -> Array:
        """Each sum's exact total, over the entries that are counted."""
        entries = np.flatnonzero(counted)
        if self.weights.dtype != object:
            return np.bincount(self.sums[entries], self.weights[entries], len(self.low)).astype(float)
        totals = np.zeros(len(self.low), object)
        np.add.at(totals, self.sums[entries], self.weights[entries])
        return totals

    def rounded(self) -> "Sums":
        """The sums in floats, which will do for prices."""
        weights, low, high = (each.astype(float, copy=False) for each in (self.weights, self.low, self.high))
        return self._replace(weights=weights, low=low, high=high)

    def misses(self, totals: Array) -> Floats:
        """How far each total is outside its bounds."""
        distance: Floats = np.maximum(self.low - totals, 0) + np.maximum(totals - self.high, 0)
        return distance.astype(float, copy=False)

    def charge(self, totals: Array) -> float:
        """What the misses cost in all."""
        misses = self.misses(totals)
        return float(misses[misses > 0] @ self.slopes[misses > 0])

    def only(self, kept: Bools) -> "Sums":
        """With the other sums left empty and unbounded."""
        if kept.all():
            return self
        entries = kept[self.sums]
        low, high = np.where(kept, self.low, -np.inf), np.where(kept, self.high, np.inf)
        return Sums(self.sums[entries], self.places[entries], self.weights[entries], low, high, self.slopes)


class Fines(NamedTuple):
    """The instances of rules that sums belong to. A soft instance that does not pay by the unit is fined as a whole."""

    instances: Ints  # [sum]
    fines: Floats  # [instance]: what breaking any of its sums costs; infinite if it may not, or pays by the unit

    def costs(self, sums: Sums, totals: Array) -> Floats:
        """What each instance charges; infinity where a hard one is broken."""
        misses = sums.misses(totals)
        charged = np.bincount(self.instances, np.where(misses > 0, sums.slopes, 0) * misses, len(self.fines))
        return np.where((charged > 0) & (self.fines < np.inf), self.fines, charged)


class Units(NamedTuple):
    """Some units of a pool that have the same problem."""

    problem: Problem
    vectors: Floats  # [unit, place]


class PoolAnswer(NamedTuple):
    """The labels of all the units of a pool, which share a status."""

    status: int
    codes: Sequence[Ints] = ()  # for each of the `Units`
    total: float = -np.inf
    bound: float = np.inf  # on the best total


class Pool:
    """The units of a pool, whose places are numbered end to end. All the work on them shares one time limit."""

    def __init__(self, chooser: Chooser, units: Sequence[Units], run: Run) -> None:
        self.chooser, self.units, self.run = chooser, units, run
        self.deadline = run.deadline()
        self.starts = offsets(np.array([each.vectors.size for each in units]))
        self.vectors = [each.vectors for each in units]
        self.proven = True  # until a time limit stops a unit's own solve
        self.engines: set[str] = set()  # the names of those that have worked on it

    @cached_property
    def solvers(self) -> list[Solver]:
        solvers = [self.chooser.for_joint(problem, _SOLVES_A_UNIT * len(vectors)) for problem, vectors in self.units]
        self.engines |= {solver.name for solver in solvers}
        return solvers

    def left(self) -> Run:
        return self.run.until(self.deadline)

    def by_units(self, flat: Array) -> list[Array]:
        """Views of an array by place, as [unit, place] for each of the `Units`."""
        return [
            flat[start : start + vectors.size].reshape(vectors.shape)
            for start, vectors in zip(self.starts, self.vectors, strict=False)
        ]

    def flags(self, places: Ints) -> Bools:
        flags = np.zeros(self.starts[-1], bool)
        flags[places] = True
        return flags

    def chosen(self, codes: Sequence[Ints]) -> Bools:
        """For each place, whether it is a label of this answer."""
        chosen = np.zeros(self.starts[-1], bool)
        for flags, (problem, _), unit_codes in zip(self.by_units(chosen), self.units, codes, strict=True):
            flags[np.arange(len(flags))[:, None], unit_codes + problem.starts[: unit_codes.shape[1]]] = True
        return chosen

    def totals(self, sums: Sums, codes: Sequence[Ints]) -> Array:
        return sums.totals(self.chosen(codes)[sums.places])

    def worth(self, codes: Sequence[Ints]) -> float:
        """The units' own objectives, added up."""
        return sum(
            float((score(problem, vectors, unit_codes) - charges(problem.soft_part(), unit_codes)[0]).sum())
            for (problem, vectors), unit_codes in zip(self.units, codes, strict=True)
        )

    def alone(self, vectors: Sequence[Floats]) -> PoolAnswer:
        """Each unit's best answer for these scores, with no regard for any sum."""
        answers = [solver.best(scores, self.left()) for solver, scores in zip(self.solvers, vectors, strict=True)]
        statuses = np.concatenate([each.status for each in answers])
        self.proven &= not (statuses == FEASIBLE).any()
        total = sum(float(each.objective.sum()) for each in answers)
        status = INFEASIBLE if (statuses == INFEASIBLE).any() else int(statuses.max())
        return PoolAnswer(status, [each.codes for each in answers], total, total)


class PoolEngine(Protocol):
    """An engine for pools. A pool is solved once, so there is no solver to prepare."""

    name: str

    def bid(self, pool: Pool, sums: Sums) -> float | None:
        """Seconds for the whole pool; None if it cannot."""

    def best(self, pool: Pool, sums: Sums) -> PoolAnswer:
        """May raise Declined."""


def best_under_sums(engines: Sequence[PoolEngine], pool: Pool, sums: Sums) -> PoolAnswer:
    """The pool's best answer, by the lowest bidder that does not decline. One that is stopped hands on to the next."""
    bids = [(cost, at) for at, engine in enumerate(engines) if (cost := engine.bid(pool, sums)) is not None]
    found = None
    for _, at in sorted(bids):
        try:
            found = engines[at].best(pool, sums)
        except Declined:
            continue
        pool.engines.add(engines[at].name)
        if found.status != UNKNOWN:
            break
    if found is None:
        raise Declined("no engine takes these sums")
    return found


class _FineBranch(NamedTuple):
    """The answers that keep some instances, and pay the fines of some others."""

    kept: Bools  # [instance]
    waived: Bools
    found: PoolAnswer | None  # the best under the kept ones alone, if that is known
    bound: float


def best_under_fines(engines: Sequence[PoolEngine], pool: Pool, sums: Sums, fines: Fines) -> PoolAnswer:
    """An instance that is fined as a whole is first left out. If it is then broken, it is kept or paid for."""
    alone = pool.alone(pool.vectors)
    if alone.status >= INFEASIBLE:
        return alone
    totals_alone = pool.totals(sums, alone.codes)
    if not sums.misses(totals_alone).any():
        return alone._replace(bound=alone.total if pool.proven else np.inf)

    def keeping(kept: Bools) -> PoolAnswer:
        some = sums.only(kept[fines.instances])
        if not some.misses(totals_alone).any():
            return alone
        is_too_late = time.monotonic() > pool.deadline and best.codes  # it is never too late for a first valid answer
        return PoolAnswer(UNKNOWN) if is_too_late else best_under_sums(engines, pool, some)

    best = PoolAnswer(INFEASIBLE)
    unexplored = -np.inf  # a bound on the branches that the time limit stopped
    always = fines.fines == np.inf
    branches = [_FineBranch(always, np.zeros_like(always), None, alone.total)]
    while branches:
        kept, waived, found, bound = branches.pop()
        if bound <= best.total:
            continue
        found = found or keeping(kept)
        if found.status == INFEASIBLE:
            continue
        bound = min(bound, found.bound - fines.fines[waived].sum())
        if found.status != OPTIMAL:
            unexplored = max(unexplored, bound)
        if found.status == UNKNOWN or bound <= best.total:
            continue
        costs = fines.costs(sums, pool.totals(sums, found.codes))
        total = pool.worth(found.codes) - costs.sum()
        if total > best.total:
            best = PoolAnswer(OPTIMAL, found.codes, total, total)
        elif total == -np.inf:  # whatever a solver says, an answer that breaks a hard rule never goes out
            unexplored = max(unexplored, bound)
        undecided = np.where(kept | waived, 0, costs)
        if undecided.any():
            dearest = np.arange(len(kept)) == undecided.argmax()
            branches += [
                _FineBranch(kept, waived | dearest, found, bound),
                _FineBranch(kept | dearest, waived, None, bound),
            ]

    if not best.codes and unexplored > -np.inf:
        total = alone.total - fines.costs(sums, totals_alone).sum()
        if total == -np.inf:
            return PoolAnswer(UNKNOWN)
        best = PoolAnswer(FEASIBLE, alone.codes, total)
    if best.codes and (unexplored > best.total or not pool.proven):
        return best._replace(status=FEASIBLE, bound=unexplored if pool.proven else np.inf)
    return best


class Agreed(NamedTuple):
    """Some variables of each row, with their codes and the row's status. The others keep their answers alone."""

    variables: Ints | slice
    codes: Ints
    status: Ints


def best_agreeing(
    rows: Units, variables: Ints, groups: Ints, solver_for: Callable[[Problem, int], Solver], run: Run
) -> Agreed | None:
    """Rows that only have to agree on some variables add up their scores, so the size of a group costs nothing.

    `groups` numbers each row's group. None if the rows' own rules do not allow it.
    """
    from scipy.sparse import csc_array

    row, scores = rows
    members = csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    component = row.components()
    if np.isin(component, component[variables]).sum() == len(variables):
        part = part_of(row, variables)
        # A soft rule's penalty would be paid once for each row, and so differ between the groups.
        if not part.problem.soft_part().families:
            totals = members @ (scores if part.problem.width == row.width else part.placement.gather_scores(scores))
            found = _best(solver_for(part.problem, len(totals)), len(totals), totals.__getitem__, run)
            return Agreed(variables, found.codes.take(groups, axis=0), found.status.take(groups))

    # With the rest of a row to choose as well, what it adds for a label is its best answer that has that label.
    solver, sizes = solver_for(row, len(scores)), row.sizes[variables]
    if len(set(component[variables])) < len(variables) or not solver.has_max_marginals:
        return None
    places = ranges(row.starts[variables], sizes)
    worth = np.empty((len(scores), len(places)))

    def measure(some: slice) -> None:
        worth[some] = solver.max_marginals(scores[some], run).values[:, places]

    in_chunks(run, solver, len(scores), measure)
    run.wait()
    pins = np.full((members.shape[0], len(row.sizes)), -1, np.int32)
    by_variable = np.split(members @ worth, sizes.cumsum()[:-1], axis=1)
    pins[:, variables] = np.column_stack([each.argmax(axis=1) for each in by_variable])
    found = _best(solver, len(scores), lambda some: pinned(row, scores[some], pins[groups[some]]), run)
    worst = np.zeros(len(pins), np.int8)
    np.maximum.at(worst, groups, found.status)
    return Agreed(slice(None), found.codes, worst[groups])


def _best(solver: Solver, size: int, scores: Callable[[slice], Floats], run: Run) -> Answers:
    answers = Answers.empty(size, len(solver.problem.sizes))
    in_chunks(run, solver, size, lambda rows: answers.put(rows, solver.best(scores(rows), run)))
    run.wait()
    return answers
