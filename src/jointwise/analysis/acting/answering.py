"""Answers and marginals with the one probability that every operation uses.

That is each answer's share of exp(objective), which `decoding` works out; but a multi-label hierarchy holds `beliefs`.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from ...decoding import questions
from ...decoding.decoded import Decoded, Ranking
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import Task
from ...engines.run import Run
from .beliefs import holds_beliefs
from .probabilities import Probabilities, keep_probabilities

_SUMMED = {"probability", "marginals"}


def marginals(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """Parts that have marginals and no answers."""
    if not holds_beliefs(runtime):
        return questions.distributions(runtime, batch)
    runtime.refuse_across()
    return runtime.ask(batch, Question(partial(_of_beliefs, runtime), takes_any_problem=False))


def _of_beliefs(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    solver = task.solver()
    values = Probabilities(runtime, task, solver, run).of_beliefs(rows)
    part = Decoded.of(task, rows, solver.name, None)
    keep_probabilities(runtime, part, task, values.astype(task.inputs(slice(1)).float_type()))
    return part


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted."""
    if not holds_beliefs(runtime):
        return questions.answer(runtime, batch, wanted, k, progress)
    runtime.refuse_across(_SUMMED.intersection(wanted))
    ranking = questions.answer(runtime, batch, set(wanted) - _SUMMED, k, progress)
    if "probability" in wanted:
        with runtime.run() as run:
            for part, task in zip(ranking.parts, runtime.tasks(batch), strict=True):
                members = np.searchsorted(task.group.rows, ranking.examples[part.rows])
                Probabilities(runtime, task, task.solver(), run).add_probability(part, members)
    if "marginals" in wanted:
        for part, sums in zip(ranking.parts, marginals(runtime, batch), strict=True):
            members = np.searchsorted(sums.rows, ranking.examples[part.rows])
            part.marginals = sums.take(members, part.rows).marginals
    return ranking
