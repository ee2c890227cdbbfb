"""Prepare a call of the layer: give each decision one tensor with all its columns, and arrange the batch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...analysis.learning.variants import table_shapes
from ...base.errors import InputError, unknown
from ...decoding.inputs.batch import as_array, refuse
from ...decoding.inputs.extras import Extras, by_name, in_column_order, read_lengths, read_missing, read_skips
from ...decoding.inputs.facts import fact_columns
from ...decoding.inputs.labels import check_names, declared_names, label_names
from ...decoding.inputs.skips import Skips
from ...decoding.inputs.terms import zero_is_unscored
from ...decoding.inputs.unscored import absent_columns, unscored_zeros
from ...decoding.inputs.votes import VOTED, vote_probabilities
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Solver
from ...ground.problem import Problem
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .arrangement import (
    Arrangement,
    additive,
    build_table,
    check_table,
    name_the_fault,
    sibling_log_softmax,
    take_along,
    unlike_probabilities,
)
from .gold import are_codes, pins_as_labels


class Means(NamedTuple):
    """These are a call's arguments with one tensor for each decision."""

    scores: Mapping[str, Tensor]
    extras: Extras
    # A multi-label decision's tensor is the score of yes less that of no. This is the score of no.
    of_no: Mapping[str, Tensor]


def _without_votes(model: Model, scores: Mapping[str, Any], extras: Extras) -> tuple[Mapping[str, Any], Extras]:
    """With probabilities in place of votes, and without the models that are None."""
    absent = [name for name, source in model.sources.items() if source.decision and scores.get(name) is None]
    scores = {name: values for name, values in scores.items() if name not in absent}
    device = next((each.device for each in scores.values() if isinstance(each, Tensor)), None)
    for name, source in model.sources.items():
        if source.votes and name in scores:
            scores[name] = _of_votes(source, _columns(source, extras), scores[name]).to(device)
            if source.decision is None:
                is_null = scores[name].isnan()
                extras = _also_missing(source, extras, is_null if source.multi_label else is_null.all(dim=-1))
    return scores, extras


def _columns(spec: DecisionSpec, extras: Extras) -> tuple[str, ...]:
    given = (extras.get("labels") or {}).get(spec.decision or spec.name)
    if given is None and spec.labels is None:
        raise InputError(f"a layer takes votes of {spec.name} only with one list of `labels` for the whole batch")
    if given is None:
        return spec.labels or ()
    names = label_names(given, spec.name)
    return declared_names(spec, names) if spec.labels else names


def _of_votes(source: DecisionSpec, labels: tuple[str, ...], votes: Any) -> Tensor:
    """The probabilities that votes stand for. Votes take the forms of gold: codes, negative for none, or labels."""
    if not are_codes(votes):
        cells, grid = list(votes), [len(votes)]
        for _ in source.axes:
            grid.append(max(map(len, cells), default=0))
            cells = [cell for inner in cells for cell in [*inner, *[None] * (grid[-1] - len(inner))]]
        return torch.as_tensor(vote_probabilities(source, labels, cells, refuse)).float().reshape(*grid, len(labels))

    codes = torch.as_tensor(votes)
    most = 1 if source.multi_label else len(labels) - 1
    if codes.is_floating_point() or (codes > most).any():
        raise InputError(f"a tensor of votes for {source.name} must hold whole numbers up to {most}")
    if source.multi_label:
        return torch.where(codes > 0, VOTED, 1 - VOTED).masked_fill(codes < 0, math.nan)
    is_voted = codes[..., None] == torch.arange(len(labels), device=codes.device)
    probabilities = torch.where(is_voted, VOTED if most else 1.0, (1 - VOTED) / max(most, 1))
    return probabilities.masked_fill(codes[..., None] < 0, math.nan)


def means(runtime: Runtime, scores: Mapping[str, Tensor], extras: Extras) -> Means:
    """Take the mean of each decision's several models. The runtime knows those, and judges numbers that look wrong."""
    model = runtime.model
    if not model.panels:
        return Means(scores, extras, {})
    check_names(model, scores)
    masks = by_name(extras.get("missing"), "missing", "decision", model.decisions | model.sources)
    joined = {name: values for name, values in scores.items() if name not in model.sources or name in model.decisions}
    kept: Extras = {**extras, "missing": {name: mask for name, mask in masks.items() if name in model.decisions}}
    of_no: dict[str, Tensor] = {}
    is_suspect = False
    for name, spec in model.panels.items():
        sources = [source for source in spec.models if source.name in scores]
        total, count = torch.zeros(()), torch.zeros(())
        for source in sources:
            values = _checked_shape(source, scores[source.name], scores[sources[0].name])
            is_null = _nulls(source, values, masks.get(source.name))
            values = values.masked_fill(is_null if spec.multi_label else is_null[..., None], 0.5)
            logs = _log_scores(source, values, extras).masked_fill(is_null[..., None], 0)
            if source.input == "probabilities":
                read = logs.detach().masked_fill(is_null[..., None], -math.inf)
                is_suspect |= bool(source.siblings or unlike_probabilities(source, values.detach(), read))
            total = total + logs
            count = count + ~is_null[..., None]
        mean = total / count.clamp_min(1)
        if spec.multi_label:
            of_no[name] = mean[..., 0]
            joined[name] = mean[..., 1] - mean[..., 0]
        else:
            joined[name] = mean
        kept = _also_missing(spec, kept, count[..., 0] == 0)
    if is_suspect:
        name_the_fault(runtime, scores, extras)
    return Means(joined, kept, of_no)


def _checked_shape(source: DecisionSpec, values: Tensor, first: Tensor) -> Tensor:
    if values.ndim != len(source.axes) + 2 or values.shape != first.shape:
        axes = ", ".join(["batch", *source.axes, "label"])
        raise InputError(f"every model of {source.decision} must be shaped [{axes}] alike, not {list(values.shape)}")
    return values if values.dtype == torch.float64 else values.float()


def _nulls(source: DecisionSpec, values: Tensor, mask: Any) -> Tensor:
    """By cell, and for a multi-label decision by label too."""
    is_null = values.isnan() if source.multi_label else values.isnan().all(dim=-1)
    if mask is None:
        return is_null
    return is_null | torch.as_tensor(read_missing(source, mask, values.shape).copy(), device=values.device)


def _log_scores(source: DecisionSpec, values: Tensor, extras: Extras) -> Tensor:
    """As [..., label], or for a multi-label decision as [..., label, (no, yes)]."""
    if source.input != "logits":
        return additive(source, values)
    if not source.siblings:
        return additive(source, values).log_softmax(dim=-1)
    codes = [source.codes.get(label, len(source.codes)) for label in _columns(source, extras)]
    return sibling_log_softmax(source, np.array(codes[: values.shape[1]]), values)


def _also_missing(spec: DecisionSpec, extras: Extras, is_null: Tensor) -> Extras:
    """With these cells missing too, or for a multi-label decision these labels."""
    if not is_null.any():
        return extras
    masks = by_name(extras.get("missing"), "missing", "decision", None)
    marks = as_array(is_null, "the nulls")
    if spec.name in masks:
        shape = marks.shape if spec.multi_label else (*marks.shape, len(spec.codes))
        marks = marks | read_missing(spec, masks[spec.name], shape)
    return {**extras, "missing": {**masks, spec.name: marks}}


def _with_absent_columns(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras]:
    """The columns that a decision may leave out go after those that were given. A term of probability 0 is missing."""
    for name, spec in model.scored.items():
        if spec.partial and name in scores and scores[name].ndim == 2:
            values = scores[name]
            labels = by_name(extras.get("labels"), "labels", "decision", model.decisions)
            names, absent = absent_columns(spec, labels.get(name), values.shape[1])
            if absent:
                scores = {**scores, name: torch.cat([values, values.new_tensor(absent).expand(len(values), -1)], dim=1)}
                extras = {**extras, "labels": {**labels, name: names}}
        if zero_is_unscored(spec) and name in scores and not scores[name].all():
            extras = _also_missing(spec, extras, scores[name] == 0)
    return scores, extras


def _as_drawn(model: Model, problem: Problem) -> Problem:
    """With only the rules that no scores can break: those that fill in a level with no model, or pick a group."""
    null = [name for name, layout in problem.layouts.items() if not layout.variables]
    kept = {
        link.name
        for link in (model.hierarchy.links(null) if model.hierarchy else ())
        if model.decisions[link.decisions[-1]].siblings or model.scored.keys().isdisjoint(link.decisions[:-1])
    }
    return problem.with_families([family for family in problem.families if family.rule.name in kept])


def _without_skipped(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras, Skips | None]:
    """The scores and their arguments, with lengths in place of the masks."""
    if not extras.get("skip"):
        return scores, extras, None
    check_names(model, scores)
    size = len(scores[next(iter(model.scored))])
    seen = []
    for name, spec in model.scored.items():
        if scores[name].ndim != len(spec.axes) + 2 or len(scores[name]) != size:
            axes = ", ".join([str(size), *spec.axes, "label"])
            raise InputError(f"{name} must be shaped [{axes}], not {list(scores[name].shape)}")
        seen += [(axis, length, name) for axis, length in zip(spec.axes, scores[name].shape[1:], strict=False)]
    padded = model.axes.fit(seen)
    lengths = read_lengths(extras, size, padded, lambda _, row: f"row {row}")
    skips = read_skips(model, extras, size, padded, lengths)
    assert skips
    missing = {}
    for name, given in by_name(extras.get("missing"), "missing", "decision", model.scored).items():
        missing[name] = skips.closed(name, read_missing(model.scored[name], given, scores[name].shape))
    closed = {name: skips.closed(name, values, take_along) for name, values in scores.items()}
    facts = skips.closed_facts(model, fact_columns(extras.get("given"), model.facts, size))
    changed: Extras = {"skip": None, "lengths": {**lengths, **skips.lengths}, "missing": missing, "given": facts}
    return closed, {**extras, **changed}, skips


def trainable_tables(model: Model, names: Sequence[str]) -> nn.ParameterDict:
    if not isinstance(names, Iterable):
        choices = f"such as {list(model.factors)}" if model.factors else "and the schema has none"
        raise InputError(f"`trainable` is not {names!r} but a list of factors, {choices}")
    tables, shapes = nn.ParameterDict(), table_shapes(model)
    for name in dict.fromkeys([names] if isinstance(names, str) else names):
        if name not in model.factors:
            raise InputError(f"`trainable`: {unknown('factor', name, model.factors)}")
        if hasattr(tables, name) or "." in name:
            raise InputError(f"PyTorch cannot call a parameter {name!r}; give the factor another name")
        for spec in (model.decisions[cell.decision] for cell in model.factors[name].cells):
            if spec.labels is None and not spec.multi_label:
                raise InputError(f"{name} cannot be trainable, as {spec.name} has per-example labels; pass its scores")
        tables[name] = nn.Parameter(torch.zeros(shapes[name]))
    return tables


class Purpose(Enum):
    """A purpose is what a call needs its solvers for."""

    BEST = auto()
    SUMS = auto()
    SUMS_WITHOUT_RULES = auto()


class ArrangedCall(NamedTuple):
    """These are a call's arguments as its arrangement reads them: with every column, and no gaps from skips."""

    arrangement: Arrangement
    scores: Mapping[str, Tensor]
    extras: Extras
    means: Means  # in the caller's own shapes

    def table(self) -> Tensor:
        """The scores side by side, once they have been checked."""
        table = build_table(self.arrangement, self.scores)
        check_table(self.arrangement, table, self.scores, self.extras)
        return table


class Preparer:
    """A preparer takes a layer's calls from the caller's tensors to an arrangement: first `completed`, then `arranged`.

    `written` is the schema as the user wrote it. The runtime `of_models` reads each of a decision's several models, and
    `of_means` reads only their mean.
    """

    def __init__(self, written: Model, of_models: Runtime, of_means: Runtime) -> None:
        self._written, self._of_models, self._of_means = written, of_models, of_means
        self._last: tuple[object, Arrangement] | None = None

    def completed(
        self, scores: Mapping[str, Tensor], extras: Extras, factors: nn.ParameterDict
    ) -> tuple[Mapping[str, Tensor], Extras]:
        """With a tensor for each vote, each of the layer's own `factors`, and each decision that has no model."""
        if not isinstance(scores, Mapping):
            raise InputError("scores must be a mapping of tensors by decision")
        if self._written.panels:
            scores, extras = _without_votes(self._written, scores, extras)
        for name, values in scores.items():
            if not isinstance(values, Tensor):
                raise InputError(f"the scores of {name} must be a tensor, not {type(values).__name__}")
        if torch._C._are_functorch_transforms_active():
            raise NotImplementedError(
                "JointLayer cannot run under torch.func (grad, vmap, jacrev), as it reads the scores' values; "
                'use backward() or torch.autograd.grad, with reduction="none" for a loss an example'
            )
        learned = {}
        for name, table in factors.items():
            if name in scores:
                raise InputError(f"the layer holds the table of {name}, so the scores cannot have one too")
            learned[name] = in_column_order(self._of_means.model, name, table, extras.get("labels"))
        return {**scores, **learned, **self._zeros(scores, learned)}, extras

    def _zeros(self, scores: Mapping[str, Tensor], learned: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The scores of the decisions that have no model."""
        model = self._written
        if not model.without_model:
            return {}
        check_names(model, {**scores, **learned})
        shapes = {model.sources[name].decision or name: scores[name].shape for name in model.sources if name in scores}
        first = next(iter(scores.values()))
        return {name: first.new_zeros(each.shape) for name, each in unscored_zeros(model, shapes).items()}

    def arranged(self, scores: Mapping[str, Tensor], extras: Extras, purpose: Purpose) -> ArrangedCall:
        model = self._of_means.model
        averaged = means(self._of_models, scores, extras)
        scores, extras = averaged.scores, averaged.extras
        if model.hierarchy:
            scores, extras = _with_absent_columns(model, scores, extras)
        scores, extras, skips = _without_skipped(model, scores, extras)
        arrangement = self.arrangement({name: each.shape for name, each in scores.items()}, extras, purpose)
        arrangement.batch.skips = skips
        return ArrangedCall(arrangement, scores, extras, averaged)

    def arrangement(self, shapes: Mapping[str, torch.Size], extras: Extras, purpose: Purpose) -> Arrangement:
        """Shapes alone seldom change from one batch to the next, so the last arrangement of such a call is kept."""
        has_only_shapes = all(each is None for each in extras.values())
        last = self._last
        if has_only_shapes and last and last[0] == (shapes, purpose):
            return last[1]
        solver_of = partial(self._solver, purpose)
        arrangement = Arrangement(self._of_means, shapes, extras, solver_of, summing=purpose is not Purpose.BEST)
        if has_only_shapes:
            self._last = (shapes, purpose), arrangement
        return arrangement

    def _solver(self, purpose: Purpose, task: Task) -> Solver:
        if purpose is Purpose.SUMS_WITHOUT_RULES:
            return self._of_means.planner.for_marginals(_as_drawn(self._of_means.model, task.problem))
        return task.solver(summing=purpose is Purpose.SUMS)

    def with_labelled_pins(self, scores: Mapping[str, Tensor], extras: Extras) -> Extras:
        """With labels in place of the pins that are codes, as a decoder takes only labels."""
        pins = extras.get("pins")
        if not (isinstance(pins, Mapping) and any(map(are_codes, pins.values()))):
            return extras
        averaged = means(self._of_models, scores, {**extras, "pins": None})
        shapes = {name: each.shape for name, each in averaged.scores.items()}
        arrangement = Arrangement(self._of_means, shapes, {**averaged.extras, "skip": None}, None)
        return {**extras, "pins": pins_as_labels(arrangement, pins)}
