"""A promised precision: the lowest threshold that proves it, and when a stored one no longer holds.

The method is Learn-then-Test (Angelopoulos and others, 2021).

Each threshold of a fixed grid is a hypothesis, "the precision is too low here", with an exact binomial test. They are
tried from strict to lax in a fallback procedure: a rejection hands its share of the risk on, and a failure loses it.
That bounds the chance of any false rejection, whether or not the precision falls with the threshold. The shares start
where enough examples are answered for a test to pass, as judged on a few rows that are used for nothing else.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import JointwiseError, JointwiseWarning
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime
from ...decoding.spans import with_outside_tag
from ...decoding.weights_file import MEANING, Promise
from ...ground.problem import Shape
from ...schema.model import Model
from .forced import without_choice
from .reconciling import without_penalties

THRESHOLDS = np.append(1 / (1 + np.exp(np.linspace(-16, 7, 461))), 0)
_SCOUTS = 16  # one row in this many
# Where the risk starts: a share of the examples that can be answered, and a share of the risk.
_STARTS = ((1 / 20, 0.1), (1 / 8, 0.5), (1 / 4, 0.25), (1 / 2, 0.15))

_SHORTLISTS = "probabilities now count what a shortlist leaves out"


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


def as_opened(runtime: Runtime, promise: Promise | None) -> Promise | None:
    """The promise of a weights file or a pickle; or only its threshold, if it no longer stands for this schema."""
    if promise is None or not _is_old(promise):
        return promise
    change = _what_changed(runtime)
    return _withdrawn(promise, change) if change else promise


def as_used(promise: Promise | None, batch: Batch) -> Promise | None:
    """The same for one batch, since a schema does not say whether its scores will be a language model's tokens."""
    if promise is None or not _is_old(promise) or not any(group.shape.open for group in batch.groups):
        return promise
    return _withdrawn(promise, _SHORTLISTS)


def _is_old(promise: Promise) -> bool:
    return promise.precision is not None and promise.meaning < MEANING


def _withdrawn(promise: Promise, change: str) -> Promise:
    message = (
        f"the stored threshold was calibrated by an earlier release, and {change}; the threshold is kept, but its "
        f"precision of {promise.precision:g} is no longer promised, so calibrate again"
    )
    warnings.warn(message, JointwiseWarning, 4)
    return Promise(promise.threshold)


def _what_changed(runtime: Runtime) -> str | None:
    model = runtime.model
    specs = model.decisions.values()
    if any(spec.per_cell for spec in specs):
        return _SHORTLISTS
    if model.terms:
        return "the scores of a multi-label hierarchy are now read otherwise"
    if with_outside_tag(model):
        return "the tag O no longer counts as an answer"
    hard_rules = [rule for rule in model.rules if rule.penalty is None]
    under_rules = [model.decisions[name] for rule in hard_rules for name in rule.usage.decisions]
    if any(spec.multi_label and not spec.axes for spec in under_rules):
        return "multi-label decisions under hard rules are now decided by their marginals"
    if any(len(spec.codes) == 1 and not spec.multi_label for spec in specs) or (hard_rules and _may_force(runtime)):
        return "a label that the rules force no longer counts as an answer"
    if _may_lack_a_plan(runtime):
        return "rules that do not compile are now decided by their marginals"
    return None


def _only_shape(model: Model) -> Shape | None:
    """The shape of every example that has no null cell; None if examples may differ."""
    if model.axes.free or model.facts or any(spec.labels is None for spec in model.decisions.values()):
        return None
    declared = (None,) * len(model.decisions)
    return Shape(tuple(model.axes.fit([]).values()), declared, declared, (True,) * len(model.factors))


def _may_lack_a_plan(runtime: Runtime) -> bool:
    """Earlier releases decided by reconciled probabilities there. Factors along one axis are taken to have a plan."""
    model, shape = runtime.model, _only_shape(runtime.model)
    if shape is None:
        return bool(model.rules) or (bool(model.factors) and not runtime.planner.axis)
    try:
        return runtime.planner.solver(shape, marginals=True).estimates
    except JointwiseError:
        return True


def _may_force(runtime: Runtime) -> bool:
    """Whether the hard rules leave some cell no choice. Where that depends on the example, they may."""
    shape = _only_shape(runtime.model)
    if shape is None:
        return True
    try:
        solver = without_penalties(runtime.planner.solver(shape))
    except JointwiseError:
        return True
    no_pins = np.full((1, len(solver.problem.sizes)), -1)
    with runtime.run() as run:
        return bool(without_choice(solver, no_pins, np.ones(no_pins.shape, bool), run).any())
