"""Withdraw a stored promise that was proved when answers, or their probabilities, meant something else."""

import warnings

import numpy as np

from ...base.errors import JointwiseError, JointwiseWarning
from ...decoding.inputs.batch import Batch
from ...decoding.promise import MEANING, Promise
from ...decoding.runner import Runtime
from ...decoding.spans import with_outside_tag
from ...ground.problem import Shape
from ...schema.model import Model
from .forced import without_choice
from .reconciling import without_penalties

_SHORTLISTS = "probabilities now count what a shortlist leaves out"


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
