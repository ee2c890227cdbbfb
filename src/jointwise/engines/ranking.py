"""The k best answers of each example, in order."""

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.formula import Is, junction
from ..ground.problem import INFEASIBLE, Answers, Family, GroundRule, Problem, Template
from .interface import Solver
from .planner import ONE_EXAMPLE, Planner
from .run import Run
from .scores import Scores, as_vectors, pinned


def ranked(
    planner: Planner, solver: Solver, scores: Floats, k: int, run: Run, best: Answers | None = None
) -> list[Answers]:
    """For each rank, an answer an example; `infeasible` once an example's answers have run out."""
    ranks = [best or solver.best(scores, run)]
    if not solver.has_max_marginals:
        while len(ranks) < k and (ranks[-1].status < INFEASIBLE).any():
            ranks.append(_next_by_exclusion(planner, solver.problem, scores, ranks, run))
    elif k > 1:
        ranks += _rest_by_splitting(solver, scores, ranks[0], k - 1, run)
    return ranks


def with_margins(planner: Planner, solver: Solver, scores: Scores, run: Run) -> tuple[Answers, Floats]:
    """The best answers, and how far the next best falls short of each; infinitely, if it is the only valid one."""
    best, margins = solver.best_with_margins(scores, run)
    if margins is None:
        ranks = ranked(planner, solver, as_vectors(solver.problem, scores), 2, run, best)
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
        totals, max_marginals, _ = solver.max_marginals(part, run)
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


def _next_by_exclusion(planner: Planner, problem: Problem, scores: Floats, ranks: list[Answers], run: Run) -> Answers:
    """Solve again, with a rule against each answer that is already out."""
    rule, variables = GroundRule("differs", "an earlier answer"), np.arange(len(problem.sizes))[None]
    answers = Answers.none(ranks[0].argmax)
    for row in np.flatnonzero(ranks[-1].status < INFEASIBLE).tolist():
        exclusions = []
        for earlier in ranks:
            differs = junction(
                [Is(at, frozenset({code}), False) for at, code in enumerate(earlier.codes[row].tolist())], False
            )
            exclusions.append(
                Family(rule, Template(differs, tuple(problem.sizes.tolist())), variables, np.zeros(1, int), None)
            )
        found = planner.for_use(problem.with_families(problem.families + exclusions), ONE_EXAMPLE).best(
            scores[row : row + 1], run
        )
        # A rank is proven only if those before it are.
        found.status[:] = np.maximum(found.status, ranks[-1].status[row])
        answers.put(slice(row, row + 1), found._replace(argmax=ranks[0].argmax[row : row + 1]))
    return answers
