"""Read rules as sums of labels, which can be given prices. A sum need not say all that its rule does."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints, ranges
from ...ground.check import breach_table, label_mask
from ...ground.distinct import SPARE, Distinct
from ...ground.formula import Count, Formula, Graded, Is, Junction, reach
from ...ground.problem import Family, Problem, Template, per_template
from ..pools import Sums

_LARGEST_TABLE = 10_000
_MOST_ENTRIES = 5_000_000


class LocalSums(NamedTuple):
    """Sums over the labels of a template's variables, which every answer that keeps its rule keeps too."""

    sums: Ints  # [entry]
    variables: Ints
    labels: Ints
    weights: Floats
    low: Floats  # [sum]
    high: Floats
    share: float  # the share of a soft rule's penalty that each unit of a miss is sure to cost


@cache
def _true_labels(labels: frozenset[int], positive: bool, size: int) -> tuple[int, ...]:
    return tuple(np.flatnonzero(label_mask(Is(0, labels, positive), size)).tolist())


def _one_sum(
    terms: Sequence[tuple[int, Formula]], sizes: Sequence[int], low: float, high: float, share: float
) -> LocalSums | None:
    entries = []
    for weight, term in terms:
        if not isinstance(term, Is):
            return None
        is_plain = term.positive and len(term.labels) == 1
        labels = term.labels if is_plain else _true_labels(term.labels, term.positive, sizes[term.variable])
        entries += [(term.variable, label, weight) for label in labels]
    variables, codes, weights = np.array(entries, float).reshape(-1, 3).T
    least, most = reach(terms)
    lows = np.array([low if low > least else -math.inf], float)
    highs = np.array([high if high < most else math.inf], float)
    return LocalSums(np.zeros(len(codes), int), variables.astype(int), codes.astype(int), weights, lows, highs, share)


def _count(bound: Count, escapes: Sequence[Formula], sizes: Sequence[int]) -> LocalSums | None:
    """A count that has to hold unless one of `escapes` does. With any, only one of its bounds is read."""
    least, most = reach(bound.terms)
    below, above = bound.low - least, most - bound.high  # how far each bound can be missed
    share = 1 / max(below, above, 1)
    if not escapes:
        return _one_sum(bound.terms, sizes, bound.low, bound.high, share)
    if above >= below:
        return _one_sum([*bound.terms, *((-above, each) for each in escapes)], sizes, -math.inf, bound.high, share)
    return _one_sum([*bound.terms, *((below, each) for each in escapes)], sizes, bound.low, math.inf, share)


def _distinct(rule: Distinct, sizes: Sequence[int]) -> LocalSums:
    keys, widths = rule.all_keys(), np.array(sizes)[list(rule.variables)]
    counted = keys != SPARE
    variables, labels = np.repeat(rule.variables, widths)[counted], ranges(0 * widths, widths)[counted]
    ones = np.ones(keys.max() + 1)
    share = 1 / len(rule.variables)
    return LocalSums(keys[counted], variables, labels, np.ones(len(labels)), -np.inf * ones, ones, share)


def _pair(template: Template) -> LocalSums:
    """Each label of the first variable, and the labels of the second that clash with it, have at most one taker."""
    firsts, seconds = np.nonzero(breach_table(template))
    own, sums = np.unique(firsts, return_inverse=True)
    variables = np.repeat([0, 1], [len(own), len(seconds)])
    ones = np.ones(len(own))
    sums, labels = np.append(np.arange(len(own)), sums), np.append(own, seconds)
    return LocalSums(sums, variables, labels, np.ones(len(labels)), -np.inf * ones, ones, 1.0)


@per_template
def local_sums(template: Template) -> LocalSums | None:
    rule, sizes = template.constraint, template.sizes
    found = None
    if isinstance(rule, Graded):
        if rule.condition is True:
            found = _one_sum(rule.bound.terms, sizes, rule.bound.low, rule.bound.high, 1.0)
    elif isinstance(rule, Distinct) and rule.positive:
        found = _distinct(rule, sizes)
    else:
        parts = rule.parts if isinstance(rule, Junction) and not rule.conjunction else (rule,)
        literals = [part for part in parts if isinstance(part, Is)]
        others = [part for part in parts if not isinstance(part, Is)]
        if not others:
            found = _one_sum([(1, literal) for literal in literals], sizes, 1, math.inf, 1.0)
        elif len(others) == 1 and isinstance(others[0], Count) and others[0].positive:
            found = _count(others[0], literals, sizes)
    if found is None and len(sizes) == 2 and math.prod(sizes) <= _LARGEST_TABLE:
        return _pair(template)
    return found


def sums_of(problem: Problem, families: Sequence[Family]) -> Sums:
    """What can be read of these families, over the problem's places."""
    whole, real = np.zeros(0, int), np.zeros(0)
    parts = [Sums(whole, whole, real, real, real, real)]
    first = entries = 0
    for family in families:
        local, members = local_sums(family.template), len(family.variables)
        if local is None or entries + members * len(local.sums) > _MOST_ENTRIES:
            continue
        each = len(local.low)
        numbers = first + each * np.arange(members)[:, None] + local.sums
        places = problem.starts[family.variables[:, local.variables]] + local.labels
        slopes = np.full(members, np.inf) if family.penalties is None else family.penalties * local.share
        weights, low, high = (np.tile(values, members) for values in (local.weights, local.low, local.high))
        parts.append(Sums(numbers.ravel(), places.ravel(), weights, low, high, slopes.repeat(each)))
        first += members * each
        entries += numbers.size
    return Sums(*map(np.concatenate, zip(*parts, strict=True)))
