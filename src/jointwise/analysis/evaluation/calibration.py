"""Whether labels are right as often as their probabilities say."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats

_BINS = 10


class Reliability(NamedTuple):
    """For each tenth of confidence that holds any label."""

    confidence: Floats
    accuracy: Floats
    share: Floats

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.share @ np.abs(self.accuracy - self.confidence))


def binned(confidence: Floats, right: Bools) -> Floats:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return np.array([np.bincount(bins, values, _BINS) for values in (None, confidence, right)], float)


def reliability(sums: Floats) -> Reliability:
    sizes, confidence, right = sums[:, sums[0] > 0]
    return Reliability(confidence / sizes, right / sizes, sizes / sizes.sum())
