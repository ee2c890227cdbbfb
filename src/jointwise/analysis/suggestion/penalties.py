"""Fit the soft rules' penalties together, so that rules which tell the same thing do not each charge for all of it.

Calibrated models already know how common each label is. The penalties are to supply the rest, so they are those with
which the labels' own shares, times exp(-penalties), best predict each column of the gold from the others (Besag's
pseudo-likelihood).
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from ...base.arrays import Bools, Floats
from .evidence import Support
from .gold import Column

_MOST_SCORES = 1 << 22  # rows times labels, over all the rules
_FEWEST_ROWS = 2000
_MOST_PAIRS = 1 << 18  # a larger table keeps the penalty that it would have alone


class Soft(NamedTuple):
    first: Column
    second: Column
    broken: Bools  # [first's label, second's label]
    support: Support


def shares_of(rules: Sequence[Soft]) -> Floats:
    """For each rule, the share of its own log odds that is left to it beside the others."""
    shares, fitted = np.ones(len(rules)), [at for at, rule in enumerate(rules) if rule.broken.size <= _MOST_PAIRS]
    if not fitted:
        return shares
    rules, size = [rules[at] for at in fitted], len(rules[0].first.codes)
    most = max(_MOST_SCORES // sum(sum(rule.broken.shape) for rule in rules), _FEWEST_ROWS)
    rows = np.random.default_rng(0).permutation(size)[:most]
    sides: dict[Column, list[tuple[int, Column, Bools]]] = defaultdict(list)
    for at, (first, second, broken, _) in enumerate(rules):
        sides[first].append((at, second, broken.T))
        sides[second].append((at, first, broken))
    marks, priors = {}, {}  # a blank marks no label
    for column in sides:
        (known,), labels = np.nonzero(column.codes[rows] >= 0), len(column.labels)
        marks[column] = csr_array((np.ones(len(known)), (known, column.codes[rows[known]])), (len(rows), labels))
        priors[column] = np.log(np.bincount(column.codes + 1, minlength=labels + 1)[1:] + 0.5)

    def loss(penalties: Floats) -> tuple[float, Floats]:
        total, slopes = 0.0, np.zeros(len(rules))
        for column, column_rules in sides.items():
            paid = sum(marks[other] @ (penalties[at] * broken) for at, other, broken in column_rules)
            logs, gold = log_softmax(priors[column] - paid, axis=1), marks[column].toarray()
            total -= float((logs * gold).sum())
            surprise = gold - np.exp(logs) * gold.sum(axis=1, keepdims=True)
            for at, other, broken in column_rules:
                slopes[at] += (marks[other].T @ surprise)[broken].sum()
        return total, slopes

    alone = np.array([max(rule.support.log_odds(), 0.1) for rule in rules])
    found = minimize(loss, alone, jac=True, bounds=[(0, each) for each in alone], options={"maxiter": 40, "ftol": 1e-6})
    shares[fitted] = found.x / alone
    return shares
