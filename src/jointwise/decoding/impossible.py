"""Answers that hold a label of probability 0: the floor under the logarithm lets one through, if no other is valid."""

import math
import warnings

import numpy as np

from ..base.arrays import Bools, Floats
from ..base.errors import JointwiseWarning
from ..engines.scores import LOG, LOGITS, PROBABILITY_FLOOR, Inputs
from ..ground.problem import Answers

_ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1
_FEW_SCORES = 4000


def may_hold_zero(values: Floats) -> bool:
    """Many scores are not worth a look, as only those of changed labels matter."""
    return values.size > _FEW_SCORES or int(np.count_nonzero(values)) < values.size


def impossible(inputs: Inputs, answers: Answers) -> Bools:
    """By example. A label that is pinned is the user's own choice."""
    found, first = np.zeros(inputs.size, bool), 0
    logs_only = all(block.mode in (LOG, LOGITS) and block.bias is None for block in inputs.blocks)
    rows = np.flatnonzero(answers.objective < _ON_THE_FLOOR) if logs_only else np.arange(inputs.size)
    for block in inputs.blocks if len(rows) else ():
        if block.mode == LOG and may_hold_zero(block.values):
            cells = slice(first, first + block.values.shape[1])
            codes = answers.codes[rows, cells]
            changed = (codes != answers.argmax[rows, cells]) & (codes >= 0)  # a model's best label is never impossible
            free = changed if inputs.pins is None else changed & (inputs.pins[rows, cells] < 0)
            members, at = np.divmod(np.flatnonzero(free), max(free.shape[1], 1))
            columns = codes[members, at] if block.codes is None else block.codes.argsort()[codes[members, at]]
            found[rows[members[block.values[rows[members], at, columns] == 0]]] = True
        first += block.room[0] if block.room else block.values.shape[1]
    return found


def warn_of_impossible(answers: int) -> None:
    if answers:
        message = (
            f"{answers:,} {'answer holds' if answers == 1 else 'answers hold'} a label of probability 0, as the rules "
            "left nothing likelier; check the rules, or give scores that are not rounded or cut off"
        )
        warnings.warn(message, JointwiseWarning, 3)
