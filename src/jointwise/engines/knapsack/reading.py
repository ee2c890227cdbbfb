"""Read hard bounds on weighted sums of labels, no two of which share a variable, as knapsacks."""

import math

import numpy as np

from ...base.arrays import Floats, Ints, offsets
from ...ground.check import label_mask
from ...ground.formula import Count, Is, reach
from ...ground.problem import UNKNOWN, Family, Problem, Template, per_template
from ..run import Run
from ..specialist import Reading

_A_LABEL = 3e-7  # seconds
_SMALL_PLAN = 20_000  # labels times totals


class Knapsacks:
    """The variables of each sum. The weights and bounds come with the scores, and may be each example's own."""

    name = "knapsack"

    def __init__(self, sizes: Ints, sum_of: Ints, spans: Floats) -> None:
        """`sum_of` is -1 for a variable in no sum. Those whose weights span most go first, to leave fewest totals."""
        self._starts, self._variables = offsets(sizes), np.lexsort((-spans, sum_of))
        self._sum_starts = offsets(np.bincount(sum_of + 1))
        self.seconds = _A_LABEL * int(sizes.sum())

    def solve(self, vectors: Floats, weights: Floats, bounds: Floats) -> tuple[Ints, Ints]:
        """Codes and statuses, from `weights` [example or 1, label] and `bounds` [example or 1, sum, (low, high)]."""
        from .kernel import best_knapsacks

        unbounded = np.tile([-np.inf, np.inf], (len(bounds), 1, 1))  # for the variables in no sum
        codes, status = np.zeros((len(vectors), len(self._variables)), np.int32), np.zeros(len(vectors), np.int8)
        status[np.where(vectors > -np.inf, np.abs(vectors), 0).max(axis=1, initial=0) > 1e50] = UNKNOWN
        layout = self._starts, self._variables, self._sum_starts
        best_knapsacks(*layout, vectors, weights, np.concatenate([unbounded, bounds], axis=1), codes, status)
        codes[status == UNKNOWN] = -1
        return codes, status


@per_template
def _weights(template: Template) -> Floats | None:
    """What each label of each variable in turn adds, for a sum that is more than a count."""
    rule, starts = template.constraint, offsets(np.array(template.sizes))
    if not isinstance(rule, Count) or not rule.positive or rule.is_wide:
        return None
    if len({abs(weight) for weight, _ in rule.terms}) < 2:
        return None
    weights = np.zeros(starts[-1])
    for weight, term in rule.terms:
        if not isinstance(term, Is):
            return None
        weights[starts[term.variable] : starts[term.variable + 1]] += weight * label_mask(
            term, template.sizes[term.variable]
        )
    return weights


def read_knapsacks(problem: Problem) -> Reading | None:
    if not any(_weights(family.template) is not None for family in problem.families):
        return None
    sum_of, weights = np.full(len(problem.sizes), -1), np.zeros(problem.labels)
    bounds: list[tuple[float, float]] = []
    rest, plan = [], 0
    for family in problem.families:
        own, rule, variables = _weights(family.template), family.template.constraint, family.variables
        is_apart = (sum_of[variables] < 0).all() and np.bincount(variables.ravel()).max(initial=0) == 1
        if own is None or family.penalties is not None or not is_apart:
            rest.append(family)
            continue
        assert isinstance(rule, Count)
        sum_of[variables] = len(bounds) + np.arange(len(variables))[:, None]
        owners = np.repeat(np.arange(variables.shape[1]), family.template.sizes)
        labels = np.arange(len(own)) - offsets(np.array(family.template.sizes))[owners]
        weights[problem.starts[variables[:, owners]] + labels] = own
        least, most = reach(rule.terms)
        bounds += [(rule.low if rule.low > least else -math.inf, rule.high if rule.high < most else math.inf)] * len(
            variables
        )
        plan = max(plan, len(own) * min(rule.high - least, most - rule.low))
    return FixedKnapsacks(problem, sum_of, weights, np.array(bounds, float), rest, plan) if bounds else None


class FixedKnapsacks(Reading):
    """Knapsacks whose weights and bounds are the problem's."""

    name = Knapsacks.name

    def __init__(
        self, problem: Problem, sum_of: Ints, weights: Floats, bounds: Floats, rest: list[Family], plan: int
    ) -> None:
        starts = problem.starts[: len(sum_of)]
        spans = np.maximum.reduceat(weights, starts) - np.minimum.reduceat(weights, starts)
        self._knapsacks, self._weights, self._bounds = (
            Knapsacks(problem.sizes, sum_of, spans),
            weights[None],
            bounds[None],
        )
        self.rest, self.seconds = rest, self._knapsacks.seconds
        self.compiles = plan <= _SMALL_PLAN or bool(rest)

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        return self._knapsacks.solve(vectors, self._weights, self._bounds)
