"""What lies beyond the best answer: marginals, probabilities, margins and the next best answers."""

from collections.abc import Collection
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, offsets, ranges
from ..base.errors import InputError
from ..engines.interface import Solver
from ..engines.ranking import ranked, with_margins
from ..engines.run import Run
from ..engines.scores import objective_of
from ..ground.problem import INFEASIBLE, Answers
from .decoded import Decoded, by_group
from .impossible import impossible
from .inputs.batch import Batch
from .overflow import refuse_overflow
from .padding import PaddedTask
from .runner import Job, Progress, Runtime
from .task import Task
from .terms import IMPLIED, implied_marginals, unscored_ancestors

MOST_RANKS = 10_000
_RANKED_ROWS = 4096  # examples times ranks that are worked on at once


def distributions(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """Each group's marginals and log partition function, with no answers."""
    return by_group(runtime.model, batch, padded_distributions(runtime, batch))


def padded_distributions(runtime: Runtime, batch: Batch) -> list[Decoded]:
    runtime.refuse_across()

    def start(task: Task, solver: Solver, run: Run) -> tuple[Decoded, Job]:
        task, part = task.summed, Decoded.start(task, solver)
        values = np.empty((task.size, task.problem.width), task.inputs(slice(1)).float_type())
        part.marginals = {name: task.problem.block_of(values, layout) for name, layout in part.layouts.items()}
        totals = part.measures["log_partition"] = np.empty(task.size)
        terms = runtime.model.terms
        if terms and (unscored := unscored_ancestors(part.layouts[terms.name])):
            part.marginals[IMPLIED] = np.empty((task.size, len(unscored)), values.dtype)

        def job(rows: slice) -> None:
            totals[rows] = solver.marginals(task.inputs(rows), run, values[rows]).totals
            refuse_overflow(task, rows, solver, totals[rows], run)
            if isinstance(task, PaddedTask) and np.isnan(totals[rows]).any():
                task.clear_absent(values[rows], rows)
            if terms and IMPLIED in part.marginals:
                layout, of_yes = part.layouts[terms.name], part.marginals[terms.name][rows, :, 1]
                part.marginals[IMPLIED][rows] = implied_marginals(
                    solver, layout, task.scores(rows), totals[rows], of_yes, run
                )

        return part, job

    if not runtime.planner.axis and len(batch.groups) > 1:  # the widest shape is the likeliest to be refused
        widest = max(batch.groups, key=lambda group: sum(block.values.shape[1] for block in group.blocks.values()))
        if not runtime.planner.padded(widest.shape, marginals=True):
            runtime.planner.solver(runtime.task(batch, widest).group.shape, marginals=True)
    return runtime.solve(batch, start, marginals=True, padded=True)


class Ranking(NamedTuple):
    """A batch of answers in which each example has a run of rows, best first."""

    parts: list[Decoded]
    examples: Ints  # the example of each row


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted."""
    runtime.refuse_across("margin" in wanted or k is not None)
    if "margin" in wanted and k is not None:
        raise InputError("the margin is that of the best answer; with the top k, compare their objectives")
    # First, so that a problem too large for marginals is refused before it is decoded.
    summed = distributions(runtime, batch) if "probability" in wanted or "marginals" in wanted else []
    if k is None:
        parts = _with_margins(runtime, batch, progress) if "margin" in wanted else runtime.decode(batch, progress)
        examples = np.arange(batch.size)
        for part, task in zip(parts, runtime.tasks(batch), strict=True) if runtime.model.argmax_misleads else ():
            task.mended(part.answers.argmax, slice(None))
    else:
        parts, examples = _top_k(runtime, batch, k, progress)
    for part, sums, group in zip(parts, summed, batch.groups, strict=False):
        members = np.searchsorted(sums.rows, examples[part.rows])
        matched = sums if k is None else sums.take(members, part.rows)
        add_share(part, runtime.task(batch, group) if group.shape.open else None, members, matched)
        part.marginals = matched.marginals if "marginals" in wanted else {}
    return Ranking(parts, examples)


def add_share(part: Decoded, task: Task | None, members: Ints, sums: Decoded) -> None:
    """Give each answer its share of the sum over all. `members` are its examples in the task, if that is open."""
    log_mass = part.answers.objective
    if task:  # something else counts for all the unlisted values here, and in the objective for only one
        summed = objective_of(task.problem, task.summed.inputs(members), part.complete().answers.codes)
        log_mass = np.where(np.isnan(log_mass), np.nan, summed)
    part.measures["probability"] = np.exp(np.minimum(log_mass - sums.measures["log_partition"], 0))


def _top_k(runtime: Runtime, batch: Batch, k: int, progress: Progress) -> Ranking:
    """An example with no answer keeps one row, which says so."""
    if not isinstance(k, Integral) or not 1 <= k <= MOST_RANKS:
        raise InputError(f"k must be a whole number from 1 to {MOST_RANKS:,}, not {k!r}")
    if runtime.options.sequential:
        raise InputError("sequential decoding gives one answer, so it has no top k")

    def start(task: Task, solver: Solver, run: Run) -> tuple[tuple[Decoded, dict[int, tuple[Ints, Answers]]], Job]:
        chunks: dict[int, tuple[Ints, Answers]] = {}

        def job(rows: slice) -> None:
            ranks = ranked(runtime.planner, solver, task.scores(rows), k, run)
            refuse_overflow(task, rows, solver, ranks[0].objective, run)
            codes, _, objective, status = (np.stack(column, axis=1) for column in zip(*ranks, strict=True))
            example, rank = np.nonzero((status != INFEASIBLE) | (np.arange(len(ranks)) == 0))
            found = Answers(
                codes[example, rank], task.argmax(rows)[example], objective[example, rank], status[example, rank]
            )
            chunks[rows.start] = example + rows.start, found

        return (Decoded.start(task, solver), chunks), job

    groups = runtime.solve(batch, start, progress, most_rows=max(_RANKED_ROWS // k, 1))
    members = [np.concatenate([chunks[first][0] for first in sorted(chunks)]) for _, chunks in groups]
    counts = np.zeros(batch.size, int)
    for (part, _), ranked_members in zip(groups, members, strict=True):
        counts[part.rows] = np.bincount(ranked_members)
    starts, parts = offsets(counts), []
    for (part, chunks), ranked_members in zip(groups, members, strict=True):
        answers = Answers(*map(np.concatenate, zip(*(chunks[first][1] for first in sorted(chunks)), strict=True)))
        parts.append(part.take(ranked_members, ranges(starts[part.rows], counts[part.rows]), answers))
    return Ranking(parts, np.repeat(np.arange(batch.size), counts))


def _with_margins(runtime: Runtime, batch: Batch, progress: Progress) -> list[Decoded]:
    """The best answers, and how far the next best falls short of each; infinitely, if it is the only valid one."""
    if runtime.options.sequential:
        raise InputError("sequential decoding does not find the best answer, so it has no margin")

    def start(task: Task, solver: Solver, run: Run) -> tuple[Decoded, Job]:
        part = Decoded.start(task, solver)
        margins = part.measures["margin"] = np.empty(task.size)
        flagged = part.impossible = np.empty(task.size, bool)

        def job(rows: slice) -> None:
            best, margins[rows] = with_margins(runtime.planner, solver, inputs := task.inputs(rows), run)
            part.answers.put(rows, best)
            refuse_overflow(task, rows, solver, best.objective, run)
            flagged[rows] = impossible(inputs, best)

        return part, job

    return by_group(runtime.model, batch, runtime.solve(batch, start, progress, padded=True))
