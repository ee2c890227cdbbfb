"""Find the answers that cannot go out as they are, or not without a warning.

An answer may hold a label of probability 0, its scores may overflow, or its probabilities may be out of reach.

"""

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
from .inputs.batch import Batch
from .task import Task

ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1
_FEW_SCORES, _FEW_EXAMPLES = 4000, 32
_HUGE = 1e300

ERROR = "error"  # a measure, which only the parts of a solver that estimates have
DRAW = "draw"  # a measure, which marks answers as drawn and numbers them from 1
NAMES_SHOWN = 5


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


def keep_errors(part: Decoded, task: Task, errors: Floats | None) -> None:
    """Note the errors of the sums behind a part, if a solver that estimates gave any, and name that solver."""
    if errors is None:
        return
    part.measures[ERROR] = np.where(part.answers.status == INFEASIBLE, 0, errors) if part.has_labels else errors
    part.engine = "+".join(dict.fromkeys([*part.engine.split("+"), *task.solver(summing=True).name.split("+")]))


def errors_of(part: Decoded) -> Floats:
    return part.measures[ERROR] if ERROR in part.measures else np.zeros(len(part.rows))


def given_up(parts: Sequence[Decoded], tolerance: float, examples: Ints | None = None) -> list[int]:
    """The examples whose probabilities did not come within the tolerance. `examples` gives that of each row."""
    rows: list[int] = []
    for part in parts:
        if ERROR in part.measures:
            rows += part.rows[part.measures[ERROR] > tolerance].tolist()
    return sorted(set(rows if examples is None else examples[rows].tolist()))


def names_of(batch: Batch, examples: Sequence[int]) -> list[str]:
    """Those of the first few."""
    first = examples[:NAMES_SHOWN]
    return [f"row {row}" for row in first] if batch.ids is None else [repr(batch.ids[row]) for row in first]


def warn_of_given_up(names: Sequence[str], count: int, tolerance: float) -> None:
    if not count:
        return
    named = ", ".join(names[:NAMES_SHOWN]) + f" and {count - NAMES_SHOWN:,} more" * (count > NAMES_SHOWN)
    outcome = f"could not be brought within {tolerance:g}" if tolerance else "could not be worked out exactly"
    message = (
        f"the probabilities of {named} {outcome}, so they are NaN and `decide` withholds the labels; "
        "a larger `tolerance`, pins or fewer rules may help"
    )
    warnings.warn(message, JointwiseWarning, 4)
