"""How arrays of scores reach the kernel, which weighs them while they are in the cache."""

from typing import NamedTuple

from ...base.arrays import Floats, Ints

# What the kernel does with a block of numbers x to get additive scores.
ADDITIVE = 0  # x
LOG = 1  # ln max(x, floor)
LOGITS = 2  # x - ln sum(e^x)
LINEAR = 3  # x * scale
ENTROPY = 4  # x * scale / max(H(x), floor)

SLOT_BYTES = 64  # one value for each example of a tile
PROBABILITY_FLOOR = 1e-12
ENTROPY_FLOOR = 1e-6
SUM_TOLERANCE = 0.01  # probabilities that sum further from 1 are flagged, for the caller to judge

# The columns of the kernel's table of sources.
ADDRESS, STRIDE, BLOCKS, LABELS, MODE, REPEATS, TILTED = range(7)

# What the kernel flags about an example.
ODD = 1  # its input may be invalid
IMPRECISE = 2  # the rules cost it so much score that float32 may have lost the rest
EXCLUDED = 4  # it has no valid answer


class Source(NamedTuple):
    """Consecutive blocks of the score vector."""

    values: Floats  # [example, block, label]; one row may stand for all examples
    mode: int = ADDITIVE
    scale: float = 1.0
    codes: Ints | None = None  # the label of each column, if they are not in order
    repeats: int = 1  # how many times each block enters the objective
    bias: Floats | None = None  # [block or 1, label code]; with one, a log score is multiplied by `scale`, plus this
