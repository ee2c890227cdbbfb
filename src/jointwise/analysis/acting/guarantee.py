"""The lowest threshold at which a precision can be proved, by Learn-then-Test (Angelopoulos and others, 2021).

Each threshold of a fixed grid is a hypothesis, "the precision is too low here", with an exact binomial test. They are
tried from strict to lax in a fallback procedure: a rejection hands its share of the risk on, and a failure loses it.
That bounds the chance of any false rejection, whether or not the precision falls with the threshold. The shares start
where enough examples are answered for a test to pass, as judged on a few rows that are used for nothing else.
"""

import math
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints

THRESHOLDS = np.append(1 / (1 + np.exp(np.linspace(-16, 7, 461))), 0)
_SCOUTS = 16  # one row in this many
# Where the risk starts: a share of the examples that can be answered, and a share of the risk.
_STARTS = ((1 / 20, 0.1), (1 / 8, 0.5), (1 / 4, 0.25), (1 / 2, 0.15))


class Risks(NamedTuple):
    """For each example, the highest threshold at which it is answered, and at which it is wrong; else -1."""

    answered: Floats
    wrong: Floats

    def counts(self, thresholds: Floats) -> tuple[Ints, Ints]:
        answered, wrong = (len(each) - np.searchsorted(np.sort(each), thresholds) for each in self)
        return answered, wrong


def fewest_rows(precision: float, confidence: float) -> int:
    """That can prove the precision, if all are answered and right."""
    answered = math.ceil(math.log(1 - confidence) / math.log(precision))
    return answered + -(-answered // (_SCOUTS - 1))


def rows_to_prove(precision: float, confidence: float, risks: Risks) -> int | None:
    """About how many rows like these would prove the precision at some threshold; None if it seems out of reach."""
    from scipy.special import rel_entr

    answered, wrong = risks.counts(THRESHOLDS)
    right = 1 - wrong / np.maximum(answered, 1)
    evidence = answered * (right > precision) * (rel_entr(right, precision) + rel_entr(1 - right, 1 - precision))
    if not evidence.max() > 0:
        return None
    rows = len(risks.answered) * -math.log((1 - confidence) * _STARTS[1][1]) / evidence.max() * _SCOUTS / (_SCOUTS - 1)
    return max(math.ceil(rows), 2 * len(risks.answered), fewest_rows(precision, confidence))


def lowest_threshold(risks: Risks, precision: float, confidence: float) -> float:
    """Infinite if there is none."""
    from scipy.special import bdtr

    scouts = np.random.default_rng(0).permutation(len(risks.answered)) % _SCOUTS == 0
    shares = _shares(Risks(*(each[scouts] for each in risks)), 1.5 * fewest_rows(precision, confidence) / _SCOUTS)
    answered, wrong = Risks(*(each[~scouts] for each in risks)).counts(THRESHOLDS)
    lowest, risk = math.inf, 0.0
    for threshold, share, chance in zip(THRESHOLDS, shares, bdtr(wrong, answered, 1 - precision), strict=True):
        risk += share * (1 - confidence)
        if risk and chance <= risk:
            lowest = float(threshold)
        else:
            risk = 0
    return lowest


def _shares(scouts: Risks, fewest: float) -> Floats:
    answered, shares = scouts.counts(THRESHOLDS)[0], np.zeros(len(THRESHOLDS))
    for rows, risk in _STARTS:
        shares[min(np.searchsorted(answered, max(rows * answered[-1], fewest)), len(shares) - 1)] += risk
    return shares
