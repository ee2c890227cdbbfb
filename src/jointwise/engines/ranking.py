"""The k best answers of each example, in order."""

import heapq
import itertools
import time
from collections.abc import Callable

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.formula import Is, junction
from ..ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Answers, Family, GroundRule, Problem, Template
from .interface import Solver
from .planner import ONE_EXAMPLE, Planner
from .run import Run
from .scores import Scores, as_vectors, pinned


def ranked(
    planner: Planner, solver: Solver, scores: Floats, k: int, run: Run, best: Answers | None = None
) -> list[Answers]:
    """For each rank, an answer an example; `infeasible` once an example's answers have run out."""
    if solver.has_max_marginals:
        first = best or solver.best(scores, run)
        return [first, *(_rest_by_splitting(solver, scores, first, k - 1, run) if k > 1 else ())]
    ranks: list[Answers] = []
    for row in range(len(scores)):
        vector, started = scores[row : row + 1], time.monotonic()
        # The best answer gets most of the time, and each later one what is left.
        first = best.view(slice(row, row + 1)) if best else solver.best(vector, run.after((run.time_limit or 0) / 4))
        later = (
            _by_branching(solver, vector, first) if solver.branches else _by_exclusion(planner, solver, vector, first)
        )
        found = first
        for rank in range(k):
            if rank:
                left = run.after(time.monotonic() - started)
                earlier, found = found, _unknown(first) if left.time_limit == 0 or run.cancelled() else later(left)
                # A rank is proven only if those before it are.
                found.status[:] = np.maximum(found.status, earlier.status)
            if rank == len(ranks):
                ranks.append(Answers.none(np.zeros((len(scores), len(solver.problem.sizes)), np.int32)))
            ranks[rank].put(slice(row, row + 1), found)
            if found.status[0] >= INFEASIBLE:
                break
    return ranks


def _unknown(like: Answers) -> Answers:
    return Answers.none(like.argmax)._replace(status=np.full(1, UNKNOWN, np.int8))


def with_margins(planner: Planner, solver: Solver, scores: Scores, run: Run) -> tuple[Answers, Floats]:
    """The best answers, and how far the next best falls short of each; infinitely, if it is the only valid one."""
    started = time.monotonic()
    best, margins = solver.best_with_margins(scores, run)
    if margins is None:
        left = run.after((time.monotonic() - started) / len(best.status))
        ranks = ranked(planner, solver, as_vectors(solver.problem, scores), 2, left, best)
        second = ranks[1] if ranks[1:] else Answers.none(best.argmax)
        margins = np.where(second.status == INFEASIBLE, np.inf, np.maximum(best.objective - second.objective, 0))
    margins[best.status >= INFEASIBLE] = np.nan
    return best, margins


def _runner_up(problem: Problem, max_marginals: Floats, codes: Ints) -> tuple[Floats, Ints]:
    """How far the next best answer falls short, and the place of a label in which it differs. It overwrites."""
    labels = max_marginals[:, : problem.starts[len(problem.sizes)]]
    if not labels.size:
        return np.full(len(codes), -np.inf), np.zeros(len(codes), int)
    examples = np.arange(len(codes))
    labels[examples[:, None], codes + problem.starts[: len(problem.sizes)]] = -np.inf
    place = labels.argmax(axis=1)
    return labels[examples, place], place


def _rest_by_splitting(solver: Solver, scores: Floats, first: Answers, count: int, run: Run) -> list[Answers]:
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


def _by_branching(solver: Solver, scores: Floats, first: Answers) -> Callable[[Run], Answers]:
    """Lawler's method: the other answers of a part are split by the first variable in which they differ."""
    problem, variables = solver.problem, np.arange(len(solver.problem.sizes))
    waiting: list[tuple[float, int, int, tuple[Floats, Ints], Answers]] = []
    last, start, turn, proven = (scores, first.codes[0]), 0, itertools.count(), True

    def branches(part: Floats, codes: Ints, splits: Ints) -> Floats:
        narrower = pinned(problem, part.repeat(len(splits), axis=0), np.where(variables < splits[:, None], codes, -1))
        narrower[np.arange(len(splits)), problem.starts[splits] + codes[splits]] = -np.inf
        return narrower

    def following(left: Run) -> Answers:
        nonlocal last, start, proven
        parts = branches(*last, variables[start:])
        found = solver.best(parts, left)
        proven = proven and bool(np.isin(found.status, (OPTIMAL, INFEASIBLE)).all())
        for at in np.flatnonzero(found.status < INFEASIBLE).tolist():
            heapq.heappush(waiting, (-found.objective[at], next(turn), start + at, last, found.view(np.array([at]))))
        if not waiting:
            return Answers.none(first.argmax) if proven else _unknown(first)
        _, _, start, parent, answer = heapq.heappop(waiting)
        last = branches(*parent, variables[start : start + 1]), answer.codes[0]
        answer.status[:] = OPTIMAL if proven else FEASIBLE
        return answer._replace(argmax=first.argmax)

    return following


def _by_exclusion(planner: Planner, solver: Solver, scores: Floats, first: Answers) -> Callable[[Run], Answers]:
    """Solve again, with a rule against each answer that is already out."""
    problem, last, exclusions = solver.problem, first, list[Family]()
    rule, variables = GroundRule("differs", "an earlier answer"), np.arange(len(problem.sizes))[None]

    def following(left: Run) -> Answers:
        nonlocal last
        differs = junction([Is(at, frozenset({code}), False) for at, code in enumerate(last.codes[0].tolist())], False)
        template = Template(differs, tuple(problem.sizes.tolist()))
        exclusions.append(Family(rule, template, variables, np.zeros(1, int), None))
        narrower = planner.for_use(problem.with_families(problem.families + exclusions), ONE_EXAMPLE)
        last = narrower.best(scores, left)._replace(argmax=first.argmax)
        return last

    return following
