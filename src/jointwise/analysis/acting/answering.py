"""Answers and marginals with the one probability that every operation uses.

That is each answer's share of exp(objective), which `decoding` works out; but a multi-label hierarchy holds `beliefs`.
"""

from collections.abc import Collection

import numpy as np

from ...base.arrays import Floats
from ...decoding import alternatives
from ...decoding.alternatives import Ranking
from ...decoding.decoded import Decoded
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Job, Progress, Runtime
from ...decoding.task import Task
from ...engines.interface import Solver
from ...engines.run import Run
from .beliefs import holds_beliefs
from .probabilities import Probabilities, keep_probabilities

_SUMMED = {"probability", "marginals"}


def marginals(runtime: Runtime, batch: Batch, may_pad: bool = False) -> list[Decoded]:
    """Parts that have marginals and no answers: one for each group, unless they `may_pad`."""
    if not holds_beliefs(runtime):
        return (alternatives.padded_distributions if may_pad else alternatives.distributions)(runtime, batch)
    runtime.refuse_across()

    def start(task: Task, solver: Solver, run: Run) -> tuple[tuple[Decoded, Task, Floats], Job]:
        source = Probabilities(runtime, task, solver, run)
        values = np.empty((task.size, task.problem.sizes.sum()), task.inputs(slice(1)).float_type())

        def job(rows: slice) -> None:
            values[rows] = source.of_beliefs(rows)

        return (Decoded.start(task, solver), task, values), job

    found = runtime.solve(batch, start)
    for part, task, values in found:
        keep_probabilities(runtime, part, task, values)
    return [part for part, _, _ in found]


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted."""
    if not holds_beliefs(runtime):
        return alternatives.answer(runtime, batch, wanted, k, progress)
    ranking = alternatives.answer(runtime, batch, set(wanted) - _SUMMED, k, progress)
    if "probability" in wanted:
        add_probability(runtime, batch, ranking)
    if "marginals" in wanted:
        for part, sums in zip(ranking.parts, marginals(runtime, batch), strict=True):
            members = np.searchsorted(sums.rows, ranking.examples[part.rows])
            part.marginals = sums.take(members, part.rows).marginals
    return ranking


def add_probability(runtime: Runtime, batch: Batch, ranking: Ranking) -> None:
    """Give each answer its probability, as it was before any label was withheld. There is a part for each group."""
    runtime.refuse_across()
    if not holds_beliefs(runtime):
        summed = alternatives.distributions(runtime, batch)
        for part, sums, group in zip(ranking.parts, summed, batch.groups, strict=True):
            members = np.searchsorted(sums.rows, ranking.examples[part.rows])
            task = runtime.task(batch, group) if group.shape.open else None
            alternatives.add_share(part, task, members, sums.take(members, part.rows))
        return
    with runtime.run() as run:
        for part, task in zip(ranking.parts, runtime.tasks(batch), strict=True):
            source = Probabilities(runtime, task, runtime.planner.solver(task.group.shape), run)
            members = np.searchsorted(task.group.rows, ranking.examples[part.rows])
            chances = source.of_answers(members, part.complete().answers.codes)
            part.measures["probability"] = np.where(np.isnan(part.answers.objective), np.nan, chances)
