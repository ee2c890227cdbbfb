"""Read rules as sums of labels, which can be given prices. A sum need not say all that its rule does."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints, ranges
from ...ground.check import breach_table, charges, label_mask
from ...ground.distinct import SPARE, Distinct
from ...ground.formula import Count, Formula, Graded, Is, Junction, reach
from ...ground.problem import INFEASIBLE, OPTIMAL, UNKNOWN, Family, Problem, Template, per_template
from ..interface import Declined
from ..pools import Sums

_LARGEST_TABLE = 10_000
_MOST_ENTRIES = 5_000_000
_MOST_WEIGHTS = 50_000  # labels times sums, of a problem that is searched in one kernel
_A_WEIGHT = 3e-7  # seconds
_TAME = 1e15  # prices would be lost in larger scores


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


class SmallSums:
    """This searches a small problem that is all sums, some of whose weights and bounds come with each example."""

    name = "prices"

    def __init__(self, problem: Problem, sums: Ints, places: Ints) -> None:
        """`sums` and `places` are those of each weight that an example brings. The problem's rules are more sums."""
        if problem.factors or problem.soft_part().families:
            raise Declined("only hard rules are searched as sums")
        if not all(local_sums(family.template) for family in problem.families):
            raise Declined("a rule cannot be read as sums")
        self._problem, fixed, first = problem, sums_of(problem, problem.families), int(sums.max()) + 1
        self._count = first + len(fixed.low)
        if self._count * problem.labels > _MOST_WEIGHTS:
            raise Declined("there are too many sums and labels")
        entries, which = np.unique(fixed.sums * problem.labels + fixed.places, return_inverse=True)
        self._weights = np.bincount(which, fixed.weights, len(entries))
        self._sums = np.append(sums, first + entries // problem.labels)
        self._places = np.append(places, entries % problem.labels)
        self._bounds = np.column_stack([fixed.low, fixed.high])
        self.seconds = _A_WEIGHT * self._count * problem.labels

    def solve(self, vectors: Floats, weights: Floats, bounds: Floats) -> tuple[Ints, Ints]:
        """Codes and statuses, which are unknown for the examples that need their own problem."""
        from .kernel import BranchWork, best_under_sums

        problem, size, variables = self._problem, len(vectors), len(self._problem.sizes)
        tops = np.maximum.reduceat(vectors, problem.starts[:-1], axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            costs = tops.repeat(problem.sizes, axis=1) - vectors
        status = np.where((tops == -np.inf).any(axis=1), INFEASIBLE, OPTIMAL).astype(np.int8)
        status[((costs > _TAME) & (vectors > -np.inf)).any(axis=1)] = UNKNOWN

        units, prices, trial = np.zeros((3, self._count))
        totals, least, most = np.zeros((3, variables + 1, self._count))
        order, chosen = np.zeros((2, variables), np.int64)
        by_label, losses, paid = (
            np.zeros((problem.labels, self._count)),
            np.zeros(problem.labels),
            np.zeros(variables + 1),
        )
        work = BranchWork(by_label, units, prices, trial, losses, totals, least, most, paid, order, chosen)
        weights = np.hstack([weights, np.tile(self._weights, (size, 1))])
        bounds = np.concatenate([bounds, np.tile(self._bounds, (size, 1, 1))], axis=1)
        codes = np.zeros((size, variables), np.int32)
        layout = problem.starts, self._places, self._sums, work
        best_under_sums(*layout, costs, _usual(costs), weights, bounds, codes, status)
        status[charges(problem, codes)[1] & (status == OPTIMAL)] = UNKNOWN  # a sum need not say all that its rule does
        return codes, status


def _usual(costs: Floats) -> Floats:
    """Each example's lower quartile of the costs that are neither 0 nor infinite, which masks such as -1e9 leave be."""
    counts = (costs > 0) & (costs < np.inf)
    ordered = np.sort(np.where(counts, costs, np.inf), axis=1)
    quartiles = ordered[np.arange(len(costs)), counts.sum(axis=1) // 4]
    return np.where(quartiles < np.inf, quartiles, 1.0)
