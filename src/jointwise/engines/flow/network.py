"""Items that each choose an option, where every option leads to a bin and a bin's load has limits."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints, offsets
from ..run import Run

# The columns of a bin's limits. Outside the soft ones, each unit costs UNDER or OVER.
LOW, HIGH, SOFT_LOW, SOFT_HIGH, UNDER, OVER = range(6)
NO_LIMITS = (0, math.inf, 0, math.inf, 0, 0)

_AN_OPTION = 4e-8  # seconds


class Assignment(NamedTuple):
    """An assignment is each item's choice, with the prices that prove it the best."""

    choices: Ints  # [example, item]: which of its options it takes
    status: Ints
    prices: Floats  # [example, bin]: each item's choice is its best, once the price of each option's bin is taken off


class FlowNetwork:
    """A flow network has items that each choose an option, and bins that the options fill."""

    def __init__(self, starts: Ints, bins: Ints, limits: Floats) -> None:
        """An item's options are consecutive. One whose bin is negative counts against no limit."""
        self._starts, self._limits = starts, np.ascontiguousarray(limits, np.float64)
        self._bins = np.where(bins < 0, len(limits), bins).astype(np.int32)
        self._items = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        # Few bins that hold many items are searched through the cheapest move between each two.
        self._crowded = 4 * (len(limits) + 1) ** 2 <= len(bins)
        self._entering, self._entering_starts = np.zeros(0, np.int32), np.zeros(0, np.int64)
        if not self._crowded and self._limits[:, [LOW, SOFT_LOW]].any():
            self._entering = np.argsort(self._bins, kind="stable").astype(np.int32)
            self._entering_starts = offsets(np.bincount(self._bins, minlength=len(limits) + 1))
        self.seconds = _AN_OPTION * len(bins)

    def place(self, scores: Floats, run: Run) -> Assignment:
        """The choices with the highest total of `scores` [example, option], less the costs of soft limits."""
        from .kernel import best_placements

        size = len(scores)
        found = Assignment(
            np.empty((size, len(self._starts) - 1), np.int32),
            np.zeros(size, np.int8),
            np.zeros((size, len(self._limits) + 1)),
        )
        network = self._starts, self._items, self._bins, self._entering_starts, self._entering, self._limits
        run.stoppable(self.seconds, partial(best_placements, *network, self._crowded), scores, *found)
        return found

    def losses(self, scores: Floats, run: Run) -> Floats:
        """At least what the best choices lose by taking each option: how far it falls short at the final prices."""
        priced = scores - self.place(scores, run).prices[:, self._bins]
        with np.errstate(invalid="ignore"):  # where an item has no option
            losses: Floats = np.maximum.reduceat(priced, self._starts[:-1], axis=1)[:, self._items] - priced
        return losses
