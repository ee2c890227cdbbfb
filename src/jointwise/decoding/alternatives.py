"""What lies beyond the best answer: marginals, probabilities, margins and the next best answers."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, offsets, ranges
from ..errors import InputError
from ..ground.problem import INFEASIBLE, Answers
from ..ilp.engine import Session
from ..inputs.batch import Batch
from .ranking import ranked, runner_up
from .runtime import Decoded, Job, Progress, Runtime
from .task import Task

MOST_RANKS = 10_000
_RANKED_ROWS = 4096  # examples times ranks that are worked on at once
_MARGIN_ROWS = 512  # few enough that their shares stay in the cache


def _shares(task: Task, rows: int) -> Floats:
    assert task.plan is not None
    return np.empty((rows, len(task.plan.columns) + len(task.plan.constants)), task.share_type())


def distributions(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """Each group's marginals and log partition function, with no answers."""

    def start(task: Task) -> tuple[Decoded, Job]:
        part, shares = Decoded.start(task), _shares(task, task.size)
        part.marginals = {name: task.problem.block_of(shares, layout) for name, layout in part.layouts.items()}
        totals = part.measures["log_partition"] = np.empty(task.size)

        def job(rows: slice, _: Session) -> None:
            totals[rows] = task.spread(rows, True, shares[rows])

        return part, job

    return runtime.run(batch, start, prepare=runtime.planner.for_marginals)


class Ranking(NamedTuple):
    """A batch of answers in which each example has a run of rows, best first."""

    parts: list[Decoded]
    examples: Ints  # the example of each row


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted."""
    if "margin" in wanted and k is not None:
        raise InputError("the margin is that of the best answer; with the top k, compare their objectives")
    # First, so that a problem too large for marginals is refused before it is decoded.
    spreads = distributions(runtime, batch) if "probability" in wanted or "marginals" in wanted else []
    if k is None:
        parts, examples = runtime.decode(batch, progress), np.arange(batch.size)
    else:
        parts, examples = _top_k(runtime, batch, k, progress)
    for part, spread in zip(parts, spreads, strict=False):
        own = spread if k is None else spread.take(np.searchsorted(spread.rows, examples[part.rows]), part.rows)
        part.measures["probability"] = np.exp(np.minimum(part.answers.objective - own.measures["log_partition"], 0))
        part.marginals = own.marginals if "marginals" in wanted else {}
    if "margin" in wanted:
        _add_margins(runtime, batch, parts)
    return Ranking(parts, examples)


def _top_k(runtime: Runtime, batch: Batch, k: int, progress: Progress) -> Ranking:
    """An example with no answer keeps one row, which says so."""
    if not isinstance(k, Integral) or not 1 <= k <= MOST_RANKS:
        raise InputError(f"k must be a whole number from 1 to {MOST_RANKS:,}, not {k!r}")
    if runtime.options.sequential:
        raise InputError("sequential decoding gives one answer, so it has no top k")

    def start(task: Task) -> tuple[tuple[Decoded, dict[int, tuple[Ints, Answers]]], Job]:
        chunks: dict[int, tuple[Ints, Answers]] = {}

        def job(rows: slice, session: Session) -> None:
            ranks = ranked(task.prepared, task.scores(rows), k, session)
            codes, _, objective, status = (np.stack(column, axis=1) for column in zip(*ranks, strict=True))
            example, rank = np.nonzero((status != INFEASIBLE) | (np.arange(len(ranks)) == 0))
            found = Answers(
                codes[example, rank], task.own(rows)[example], objective[example, rank], status[example, rank]
            )
            chunks[rows.start] = example + rows.start, found

        return (Decoded.start(task), chunks), job

    groups = runtime.run(batch, start, progress, most_rows=max(_RANKED_ROWS // k, 1))
    members = [np.concatenate([chunks[first][0] for first in sorted(chunks)]) for _, chunks in groups]
    counts = np.zeros(batch.size, int)
    for (part, _), own in zip(groups, members, strict=True):
        counts[part.rows] = np.bincount(own)
    starts, parts = offsets(counts), []
    for (part, chunks), own in zip(groups, members, strict=True):
        answers = Answers(*map(np.concatenate, zip(*(chunks[first][1] for first in sorted(chunks)), strict=True)))
        parts.append(part.take(own, ranges(starts[part.rows], counts[part.rows]), answers))
    return Ranking(parts, np.repeat(np.arange(batch.size), counts))


def _add_margins(runtime: Runtime, batch: Batch, parts: Sequence[Decoded]) -> None:
    """How much better each answer is than the next best; infinite if it is the only valid one."""
    if runtime.options.sequential:
        raise InputError("sequential decoding does not find the best answer, so it has no margin")
    remaining = iter(parts)

    def start(task: Task) -> tuple[None, Job]:
        part = next(remaining)
        margins = part.measures["margin"] = np.empty(task.size)

        def job(rows: slice, session: Session) -> None:
            best = part.answers.view(rows)
            if task.plan is None:
                second = ranked(task.prepared, task.scores(rows), 2, session, best)[-1]
                gaps = np.where(second.status == INFEASIBLE, np.inf, best.objective - second.objective)
            else:
                shares = _shares(task, len(best.codes))
                task.spread(rows, False, shares)
                gaps = -runner_up(task.problem, shares, best.codes)[0]
            margins[rows] = np.where(best.status < INFEASIBLE, np.abs(np.maximum(gaps, 0)), np.nan)

        return None, job

    runtime.run(batch, start, most_rows=_MARGIN_ROWS)
