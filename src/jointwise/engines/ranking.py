"""The k best answers of each example, in order, by the quickest method that its solver allows."""

import heapq
import itertools
import time
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.check import objectives
from ..ground.formula import Is, junction
from ..ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Family, GroundRule, Problem, Template
from .interface import Solver
from .run import Run
from .scores import Scores, as_vectors, pinned

if TYPE_CHECKING:
    from .local_search import LocalSearch

_FIRST_LABELS, _LABELS_A_RANK, _WIDENING = 24, 4, 4
ONE_EXAMPLE = 1  # as a query's examples


class Chooser(Protocol):
    """A chooser finds a solver for a problem that comes up while another is being solved."""

    def for_use(self, problem: Problem, examples: int) -> Solver:
        """By any engine, for about this many examples."""

    def for_joint(self, problem: Problem, examples: int) -> Solver:
        """By the engine that the user asked for, if any."""


class BoundingSolver(Solver):
    """A bounding solver may have no max-marginals, but what its search proves still shortens later searches."""

    @cached_property
    def local_search(self) -> "LocalSearch":
        """For the examples that a time limit stops. Few solvers ever need it, or its kernel."""
        from .local_search import LocalSearch

        return LocalSearch(self.problem)

    def losses(self, vectors: Floats, run: Run) -> Floats | None:
        """At least what the best answer loses by taking each label, as [example, label]; None if it cannot tell."""
        return None

    def runners_up(self, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
        """One example's next best answers in order, a row each; None if it has no way but to solve again for each.

        There are fewer than `count` if no more are valid. At a time limit, the last row's status is unknown.
        """
        return None


def losses_of(solver: Solver, vectors: Floats, run: Run) -> Floats | None:
    """As `BoundingSolver.losses`, for any solver."""
    if solver.has_max_marginals:
        return -solver.max_marginals(vectors, run).values[:, : solver.problem.labels]
    return solver.losses(vectors, run) if isinstance(solver, BoundingSolver) else None


def ranked(
    chooser: Chooser, solver: Solver, scores: Floats, k: int, run: Run, best: Answers | None = None
) -> list[Answers]:
    """For each rank, an answer an example; `infeasible` once an example's answers have run out."""
    if solver.has_max_marginals:
        first = best or solver.best(scores, run)
        return [first, *(_by_splitting(solver, scores, first, k - 1, run) if k > 1 else ())]
    ranks: list[Answers] = []
    for row, vector in enumerate(scores):
        deadline, one = run.deadline(), slice(row, row + 1)
        first = best.view(one) if best else solver.best(scores[one], run)
        found = [first]
        if k > 1 and first.status[0] < INFEASIBLE:
            later = runners_up(solver, vector, first.codes[0], k - 1, run.until(deadline))
            if later is None:
                later = _by_exclusion(chooser, solver.problem, vector, first.codes[0], k - 1, run.until(deadline))
            # A rank is proven only if those before it are.
            later = later._replace(gap=None)
            later.status[:] = np.maximum.accumulate(np.maximum(later.status, first.status))
            found += [later.view(slice(at, at + 1))._replace(argmax=first.argmax) for at in range(len(later.status))]
        for rank, answer in enumerate(found):
            if rank == len(ranks):
                ranks.append(Answers.none(np.zeros((len(scores), len(solver.problem.sizes)), np.int32)))
            ranks[rank].put(one, answer)
    return ranks


def with_margins(chooser: Chooser, solver: Solver, scores: Scores, run: Run) -> tuple[Answers, Floats]:
    """The best answers, and how far the next best falls short of each; infinitely, if it is the only valid one."""
    started = time.monotonic()
    best, margins = solver.best_with_margins(scores, run)
    if margins is None:
        left = run.after((time.monotonic() - started) / len(best.status))
        ranks = ranked(chooser, solver, as_vectors(solver.problem, scores), 2, left, best)
        second = ranks[1] if ranks[1:] else Answers.none(best.argmax)
        margins = np.where(second.status == INFEASIBLE, np.inf, np.maximum(best.objective - second.objective, 0))
    margins[best.status >= INFEASIBLE] = np.nan
    return best, margins


def runners_up(solver: Solver, vector: Floats, best: Ints, count: int, run: Run) -> Answers | None:
    """As `BoundingSolver.runners_up`, for any solver."""
    if solver.has_max_marginals:
        first = Answers.none(best[None])._replace(codes=best[None])
        return listed(_by_splitting(solver, vector[None], first, count, run), len(best))
    if solver.branches:
        return _by_branching(solver, vector, best, count, run)
    return solver.runners_up(vector, best, count, run) if isinstance(solver, BoundingSolver) else None


def listed(ranks: list[Answers], variables: int, stopped: bool = False) -> Answers:
    """One example's ranks as rows. If the search was `stopped`, a last row says that the next rank is unknown."""
    answers = Answers.none(np.zeros((len(ranks) + stopped, variables), np.int32))
    answers.status[:] = UNKNOWN
    for at, answer in enumerate(ranks):
        answers.put(slice(at, at + 1), answer)
    return answers


def runners_up_by_losses(
    solver: Solver, general: Solver, vector: Floats, best: Ints, count: int, run: Run
) -> Answers | None:
    """Have a general solver rank the answers among the labels that lose least, until no other label could get in."""
    deadline, problem = run.deadline(), solver.problem
    losses = None if general.has_max_marginals else losses_of(solver, vector[None], run)
    if losses is None:
        return runners_up(general, vector, best, count, run)
    lost = np.fmax(losses[0], 0)
    lost[vector[: len(lost)] == -np.inf] = np.inf
    lost[problem.starts[: len(best)] + best] = 0
    ordered = np.sort(lost[lost < np.inf])
    top = objectives(problem, vector[None], best[None])[0]
    allowed = len(best) + _FIRST_LABELS + _LABELS_A_RANK * count
    while True:
        most = ordered[min(allowed, len(ordered)) - 1]
        allowed = int(np.searchsorted(ordered, most, "right"))
        narrowed = vector.copy()
        narrowed[np.flatnonzero(lost > most)] = -np.inf
        found = runners_up(general, narrowed, best, count, run.until(deadline))
        if found is None or allowed == len(ordered):
            return found
        shortfalls = top - found.objective
        if found.status.any():
            found.status[~(shortfalls <= ordered[allowed]) & (found.status == OPTIMAL)] = FEASIBLE
            return found
        needed = int(np.searchsorted(ordered, shortfalls[-1])) if len(shortfalls) == count else len(ordered)
        if needed <= allowed:
            return found
        allowed = min(needed, len(best) + _WIDENING * max(allowed - len(best), 1))


def _runner_up(problem: Problem, max_marginals: Floats, codes: Ints) -> tuple[Floats, Ints]:
    """How far the next best answer falls short, and the place of a label in which it differs. It overwrites."""
    labels = max_marginals[:, : problem.starts[len(problem.sizes)]]
    if not labels.size:
        return np.full(len(codes), -np.inf), np.zeros(len(codes), int)
    examples = np.arange(len(codes))
    labels[examples[:, None], codes + problem.starts[: len(problem.sizes)]] = -np.inf
    place = labels.argmax(axis=1)
    return labels[examples, place], place


def _by_splitting(solver: Solver, scores: Floats, first: Answers, count: int, run: Run) -> list[Answers]:
    """Keep each example's answers split into parts, each of whose best is out and whose second best is known.

    The next answer is the best of those seconds. Its part splits in two, on a label in which it differs from the best.
    """
    problem, examples = solver.problem, np.arange(len(scores))

    def second(part: Floats, codes: Ints) -> tuple[Floats, Ints]:
        totals, max_marginals, *_ = solver.max_marginals(part, run)
        gaps, places = _runner_up(problem, max_marginals, codes)
        return np.where(np.isnan(totals), -np.inf, totals + gaps), places

    parts, bests = [scores.copy()], [first.codes]
    values, places = second(scores, first.codes)
    values, places = values[:, None], places[:, None]
    ranks: list[Answers] = []
    while len(ranks) < count and len(live := examples[values.max(axis=1) > -np.inf]):
        chosen = values[live].argmax(axis=1)
        place, within = places[live, chosen], np.arange(len(live))
        without = np.array([parts[part][row] for part, row in zip(chosen, live, strict=True)])
        variable = np.searchsorted(problem.starts, place, "right") - 1
        pins = np.full((len(live), len(problem.sizes)), -1)
        pins[within, variable] = place - problem.starts[variable]
        parts.append(np.zeros_like(scores))
        parts[-1][live] = pinned(problem, without, pins)
        without[within, place] = -np.inf
        for part, row, excluded in zip(chosen, live, place, strict=True):
            parts[part][row, excluded] = -np.inf

        ranks.append(Answers.none(first.argmax))
        ranks[-1].put(live, solver.best(parts[-1][live], run)._replace(argmax=first.argmax[live]))
        bests.append(ranks[-1].codes)
        values, places = np.pad(values, ((0, 0), (0, 1)), constant_values=-np.inf), np.pad(places, ((0, 0), (0, 1)))
        kept = np.array([bests[part][row] for part, row in zip(chosen, live, strict=True)])
        values[live, chosen], places[live, chosen] = second(without, kept)
        values[live, -1], places[live, -1] = second(parts[-1][live], bests[-1][live])
    return ranks


def branches_on(problem: Problem, vector: Floats, codes: Ints, variables: Ints) -> Floats:
    """Scores for the answers that differ from this one on these variables, split by the first on which they do."""
    pins = np.full((len(variables), len(codes)), -1)
    pins[:, variables] = np.where(np.tri(len(variables), k=-1, dtype=bool), codes[variables], -1)
    branches = pinned(problem, np.tile(vector, (len(variables), 1)), pins)
    branches[np.arange(len(variables)), problem.starts[variables] + codes[variables]] = -np.inf
    return branches


def _by_branching(solver: Solver, vector: Floats, best: Ints, count: int, run: Run) -> Answers:
    """Lawler's method: the other answers of a part are split by the first variable in which they differ."""
    problem, variables, deadline = solver.problem, np.arange(len(best)), run.deadline()

    def branches(part: Floats, codes: Ints, splits: Ints) -> Floats:
        narrower = pinned(problem, part.repeat(len(splits), axis=0), np.where(variables < splits[:, None], codes, -1))
        narrower[np.arange(len(splits)), problem.starts[splits] + codes[splits]] = -np.inf
        return narrower

    # Each waiting answer has the variable at which its branch split off, and the part and answer that it split from.
    waiting: list[tuple[float, int, int, tuple[Floats, Ints], Answers]] = []
    last, first_split, turn = (vector[None], best), 0, itertools.count()
    ranks: list[Answers] = []
    proven = True
    while len(ranks) < count:
        if run.cancelled() or time.monotonic() >= deadline:
            return listed(ranks, len(best), stopped=True)
        found = solver.best(branches(*last, variables[first_split:]), run.until(deadline))
        proven = proven and bool(np.isin(found.status, (OPTIMAL, INFEASIBLE)).all())
        for at in np.flatnonzero(found.status < INFEASIBLE).tolist():
            answer = found.view(np.array([at]))
            heapq.heappush(waiting, (-found.objective[at], next(turn), first_split + at, last, answer))
        if not waiting:
            return listed(ranks, len(best), stopped=not proven)
        _, _, first_split, parent, answer = heapq.heappop(waiting)
        last = branches(*parent, variables[first_split : first_split + 1]), answer.codes[0]
        answer.status[:] = OPTIMAL if proven else FEASIBLE
        ranks.append(answer)
    return listed(ranks, len(best))


def _by_exclusion(chooser: Chooser, problem: Problem, vector: Floats, best: Ints, count: int, run: Run) -> Answers:
    """Solve again, with a rule against each answer that is already out."""
    rule, variables = GroundRule("differs", "an earlier answer"), np.arange(len(best))[None]
    families, last, deadline = list(problem.families), best, run.deadline()
    ranks: list[Answers] = []
    while len(ranks) < count:
        if run.cancelled() or time.monotonic() >= deadline:
            return listed(ranks, len(best), stopped=True)
        differs = junction([Is(at, frozenset({code}), False) for at, code in enumerate(last.tolist())], False)
        template = Template(differs, tuple(problem.sizes.tolist()))
        families = [*families, Family(rule, template, variables, np.zeros(1, int), None)]
        found = chooser.for_use(problem.with_families(families), ONE_EXAMPLE).best(vector[None], run.until(deadline))
        if found.status[0] >= INFEASIBLE:
            return listed(ranks, len(best), stopped=found.status[0] == UNKNOWN)
        ranks.append(found)
        last = found.codes[0]
    return listed(ranks, len(best))
