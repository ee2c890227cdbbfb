"""Reduce each variable's scores to its best label for off and its best for on."""

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from .jit import kernel


@kernel
def best_of_each_side(
    vectors: Floats, starts: Ints, on: Bools, gains: Floats, labels: Ints, hopeless: Bools, pairs: bool
) -> None:
    """If `pairs`, each variable has two labels, the second of which is on."""
    for example in range(len(vectors)):
        scores = vectors[example]
        if pairs:
            gain, lost = gains[example], False
            labels[0, example], labels[1, example] = 0, 1
            for variable in range(len(gain)):
                margin = scores[2 * variable + 1] - scores[2 * variable]
                gain[variable], lost = margin if margin == margin else 0.0, lost | (margin != margin)
            hopeless[example] = lost
            continue
        for variable in range(len(starts) - 1):
            start, best_off, best_on, off_label, on_label = starts[variable], -np.inf, -np.inf, 0, 0
            for place in range(start, starts[variable + 1]):
                if on[place]:
                    on_label = place - start if scores[place] > best_on else on_label
                    best_on = max(best_on, scores[place])
                else:
                    off_label = place - start if scores[place] > best_off else off_label
                    best_off = max(best_off, scores[place])
            margin = best_on - best_off
            gains[example, variable] = margin if margin == margin else 0.0
            hopeless[example] |= margin != margin
            labels[0, example, variable], labels[1, example, variable] = off_label, on_label
