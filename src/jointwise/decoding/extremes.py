"""Answers at the ends of what scores can say: those with a label of probability 0, and those whose sum overflows."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..base.errors import InputError, JointwiseWarning
from ..engines.run import Run
from ..engines.scores import ADDITIVE, LOG, LOGITS, PROBABILITY_FLOOR, Inputs
from ..ground.problem import INFEASIBLE, Answers
from .decoded import Decoded
from .task import Task

ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1
_FEW_SCORES, _FEW_EXAMPLES = 4000, 32
_HUGE = 1e300


def total_of(objectives: Floats) -> float:
    """Their sum, which shows at one look whether any of them needs a closer one."""
    if len(objectives) <= _FEW_EXAMPLES:
        total: float = sum(objectives.tolist())
        return total
    with np.errstate(all="ignore"):
        return float(objectives.sum())


def impossible(inputs: Inputs, answers: Answers, total: float) -> Bools | None:
    """Mark the answers that hold a label of probability 0, unless there is plainly none.

    The floor under the logarithm lets such a label through if no other is valid. One that is pinned is the user's own
    choice.
    """
    if not any(block.mode == LOG for block in inputs.blocks):
        return None
    logs_only = adds_logs_only(inputs)
    if logs_only and total >= ON_THE_FLOOR:
        return None
    found, first = None, 0
    for block in inputs.blocks:
        if block.mode == LOG and may_hold_zero(block.values):
            found = np.zeros(inputs.size, bool) if found is None else found
            rows = np.flatnonzero(answers.objective < ON_THE_FLOOR) if logs_only else np.arange(inputs.size)
            cells = slice(first, first + block.values.shape[1])
            codes = answers.codes[rows, cells]
            changed = (codes != answers.argmax[rows, cells]) & (codes >= 0)  # a model's best label is never impossible
            free = changed if inputs.pins is None else changed & (inputs.pins[rows, cells] < 0)
            members, at = np.divmod(np.flatnonzero(free), max(free.shape[1], 1))
            columns = codes[members, at] if block.codes is None else block.codes.argsort()[codes[members, at]]
            found[rows[members[block.values[rows[members], at, columns] == 0]]] = True
        first += block.room[0] if block.room else block.values.shape[1]
    return found


def adds_logs_only(inputs: Inputs) -> bool:
    """If so, no score makes up for one on the floor."""
    return all(block.mode in (LOG, LOGITS) and block.bias is None for block in inputs.blocks)


def may_hold_zero(values: Floats) -> bool:
    """Many scores are not worth a look, as only those of changed labels matter."""
    return values.size > _FEW_SCORES or int(np.count_nonzero(values)) < values.size


def count_impossible(parts: Sequence[Decoded]) -> int:
    count = 0
    for part in parts:
        if part.impossible is not None:
            count += int(np.count_nonzero(part.impossible))
    return count


def warn_of_impossible(answers: int) -> None:
    if answers:
        message = (
            f"{answers:,} {'answer holds' if answers == 1 else 'answers hold'} a label of probability 0, as the rules "
            "left nothing likelier; check the rules, or give scores that are not rounded or cut off"
        )
        warnings.warn(message, JointwiseWarning, 3)


def refuse_overflow(task: Task, chunk: slice, objective: Floats, total: float, run: Run) -> None:
    """Of the examples with no finite objective, one with huge scores must be shown to have no answer at all.

    Alone, such scores are fine, and some people use them to forbid.
    """
    if math.isfinite(total):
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
    for row in rows[task.solver().best(inputs._replace(blocks=tame), run).status != INFEASIBLE][:1].tolist():
        raise InputError(
            f"{task.locate((chunk.start or 0) + row)}: scores beyond {_HUGE:g} overflow when they are added up; scale "
            "them down, and forbid a label with -inf"
        )
