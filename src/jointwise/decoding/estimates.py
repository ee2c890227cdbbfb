"""Keep track of how far estimated probabilities may be out, and of the examples that have none."""

import warnings
from collections.abc import Sequence

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import JointwiseWarning
from ..ground.problem import INFEASIBLE
from .decoded import Decoded
from .inputs.batch import Batch
from .task import Task

ERROR = "error"  # a measure, which only the parts of a solver that estimates have
DRAW = "draw"  # a measure, which marks answers as drawn and numbers them from 1
NAMES_SHOWN = 5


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
