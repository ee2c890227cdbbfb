"""Scores so large that their sum is no number. Alone, such scores are fine, and some people use them to forbid."""

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError
from ..engines.interface import Solver
from ..engines.run import Run
from ..engines.scores import ADDITIVE, LOGITS
from ..ground.problem import INFEASIBLE
from .task import Task

_HUGE = 1e300


def refuse_overflow(task: Task, chunk: slice, solver: Solver, objective: Floats, run: Run) -> None:
    """Of the examples with no finite objective, one with huge scores must be shown to have no answer at all."""
    if np.isfinite(objective).all():
        return
    rows: Ints = np.flatnonzero(~np.isfinite(objective))
    inputs, huge = task.inputs(chunk).take(rows), np.zeros(len(rows), bool)
    for block in (block for block in inputs.blocks if block.values.itemsize > 4):
        huge |= (np.isfinite(block.values) & (np.abs(block.values) > _HUGE)).any(axis=(1, 2))
    if not huge.any():
        return
    rows, inputs = rows[huge], inputs.take(np.flatnonzero(huge))
    tame = [
        block._replace(values=np.where(block.values == -np.inf, -np.inf, 0.0))
        if block.mode in (ADDITIVE, LOGITS)
        else block
        for block in inputs.blocks
    ]
    for row in rows[solver.best(inputs._replace(blocks=tame), run).status != INFEASIBLE][:1].tolist():
        raise InputError(
            f"{task.locate(chunk.start + row)}: scores beyond {_HUGE:g} overflow when they are added up; scale them "
            "down, and forbid a label with -inf"
        )
