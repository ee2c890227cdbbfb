"""Votes and a decision's several models, as tensors: their probabilities, and the mean of their log scores."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Bools
from ...base.errors import InputError
from ...decoding.inputs.batch import as_array, as_mask, refuse
from ...decoding.inputs.extras import Extras, by_name
from ...decoding.inputs.labels import check_names, declared_names, label_names
from ...decoding.inputs.votes import VOTED, vote_probabilities
from ...decoding.runner import Runtime
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .completing import sibling_log_softmax
from .gold import are_codes
from .table import additive, unlike_probabilities


class Means(NamedTuple):
    """These are a call's arguments with one tensor for each decision."""

    scores: Mapping[str, Tensor]
    extras: Extras
    # A multi-label decision's tensor is the score of yes less that of no. This is the score of no.
    of_no: Mapping[str, Tensor]


def without_votes(model: Model, scores: Mapping[str, Any], extras: Extras) -> tuple[Mapping[str, Any], Extras]:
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
    """They take the forms of gold: codes, negative for no vote, or labels."""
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
    """The runtime is that of the schema with its several models. It judges any of their numbers that look wrong."""
    model = runtime.model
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
            logs = _logs(source, values, extras).masked_fill(is_null[..., None], 0)
            if source.input == "probabilities":
                read = logs.detach().masked_fill(is_null[..., None], -math.inf)
                is_suspect |= bool(source.siblings or unlike_probabilities(source, values.detach(), read))
            total, count = total + logs, count + ~is_null[..., None]
        mean = total / count.clamp_min(1)
        joined[name] = mean[..., 1] - mean[..., 0] if spec.multi_label else mean
        of_no |= {name: mean[..., 0]} if spec.multi_label else {}
        kept = _also_missing(spec, kept, count[..., 0] == 0)
    for task in runtime.tasks(runtime.read(scores, extras)) if is_suspect else ():
        task.validate(slice(None))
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
    return is_null | torch.as_tensor(_by_cell(source, mask, is_null.shape).copy(), device=values.device)


def _by_cell(spec: DecisionSpec, mask: Any, shape: torch.Size) -> Bools:
    marks = as_mask(mask, f"the mask of {spec.name}")
    try:
        return np.broadcast_to(marks[..., None] if spec.multi_label and marks.ndim < len(shape) else marks, shape)
    except ValueError:
        raise InputError(f"the mask of {spec.name} must broadcast to its cells") from None


def _logs(source: DecisionSpec, values: Tensor, extras: Extras) -> Tensor:
    """As [..., label], or for a multi-label decision as [..., label, (no, yes)]."""
    if source.input != "logits":
        return additive(source, values)
    if not source.siblings:
        return additive(source, values).log_softmax(dim=-1)
    codes = [source.codes.get(label, len(source.codes)) for label in _columns(source, extras)]
    return sibling_log_softmax(source, np.array(codes[: values.shape[1]]), values)


def _also_missing(spec: DecisionSpec, extras: Extras, is_null: Tensor) -> Extras:
    if not is_null.any():
        return extras
    masks, marks = extras.get("missing") or {}, as_array(is_null, "the nulls")
    if spec.name in masks:
        marks = marks | _by_cell(spec, masks[spec.name], is_null.shape)
    return {**extras, "missing": {**masks, spec.name: marks}}
