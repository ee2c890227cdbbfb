"""The likelihood of gold in a multi-label hierarchy, a term at a time: a logistic regression on the listed scores.

A term's model has learned from closed gold, so a likelihood through the rules would count the hierarchy twice. It would
also need a plan for each example, as each lists its own terms.
"""

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Bools, Floats
from .likelihood import Loss
from .parameters import DevGroup


class Termwise:
    def __init__(self, groups: Sequence[DevGroup], examples: int, parameters: int) -> None:
        self._size, self.usable, cases = parameters, np.zeros(examples, bool), []
        for group in groups:
            members, variables = np.nonzero(group.gold >= 0)
            rows, signs = group.rows[members], 2 * group.gold[members, variables] - 1
            self.usable[rows] = True
            cases.append((rows, signs, *group.log_odds(members, variables)))
        self._cases = [np.concatenate(column) for column in zip(*cases, strict=True)]

    def loss(self, among: Bools) -> Loss:
        from scipy.special import expit

        rows, *columns = self._cases
        signs, odds, scale, bias, shared = (column[among[rows] & np.isfinite(columns[1])] for column in columns)

        def evaluate(values: Floats) -> tuple[float, Floats]:
            margins = signs * (odds * values[scale] + values[bias] + values[shared])
            slopes = -signs * expit(-margins)
            pairs = (scale, slopes * odds), (bias, slopes), (shared, slopes)
            gradient = np.sum([np.bincount(at, amounts, self._size) for at, amounts in pairs], axis=0)
            return float(np.logaddexp(0, -margins).sum()), gradient

        return evaluate
