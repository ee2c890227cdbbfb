"""Bring a call's tensors into the form of the table: absent columns, skips, and the layer's own factors."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...analysis.learning.variants import table_shapes
from ...base.arrays import Bools, Ints
from ...base.errors import InputError, unknown
from ...decoding.inputs.batch import as_array, as_mask
from ...decoding.inputs.extras import Extras, by_name, read_lengths, read_skips
from ...decoding.inputs.facts import fact_columns
from ...decoding.inputs.labels import check_names
from ...decoding.inputs.skips import Skips
from ...decoding.inputs.terms import zero_is_unscored
from ...decoding.inputs.unscored import absent_columns
from ...ground.problem import Problem
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model


def with_absent_columns(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras]:
    """The columns that a decision may leave out go after those that were given. A term of probability 0 is missing."""
    for name, spec in model.scored.items():
        if spec.partial and name in scores and (values := scores[name]).ndim == 2:
            labels = by_name(extras.get("labels"), "labels", "decision", model.decisions)
            names, absent = absent_columns(spec, labels.get(name), values.shape[1])
            if absent:
                scores = {**scores, name: torch.cat([values, values.new_tensor(absent).expand(len(values), -1)], dim=1)}
                extras = {**extras, "labels": {**labels, name: names}}
        if zero_is_unscored(spec) and name in scores and not scores[name].all():
            extras = _with_missing(model, extras, name, (scores[name] == 0).cpu().numpy())
    return scores, extras


def _with_missing(model: Model, extras: Extras, name: str, terms: Bools) -> Extras:
    """With these terms [example, term] missing too."""
    masks = by_name(extras.get("missing"), "missing", "decision", model.decisions)
    if name in masks:
        given = as_array(masks[name], f"the mask of {name}").astype(bool)
        is_by_example = given.shape == terms.shape[:1]
        try:
            terms = terms | np.broadcast_to(given[:, None] if is_by_example else given, terms.shape)
        except ValueError:  # the reader says what is wrong with the mask
            return extras
    return {**extras, "missing": {**masks, name: terms}}


def as_drawn(model: Model, problem: Problem) -> Problem:
    """With only the rules that no scores can break: those that fill in a level with no model, or pick a group."""
    null = [name for name, layout in problem.layouts.items() if not layout.variables]
    kept = {
        link.name
        for link in (model.hierarchy.links(null) if model.hierarchy else ())
        if model.decisions[link.decisions[-1]].siblings or model.scored.keys().isdisjoint(link.decisions[:-1])
    }
    return problem.with_families([family for family in problem.families if family.rule.name in kept])


def sibling_log_softmax(spec: DecisionSpec, codes: Ints | None, logits: Tensor) -> Tensor:
    """`codes` are the labels of the columns, if those are not in order."""
    codes = np.arange(logits.shape[1]) if codes is None else codes
    numbers = np.unique(np.array([*(spec.siblings or ()), -1])[codes], return_inverse=True)[1]
    groups = torch.as_tensor(numbers, device=logits.device).expand_as(logits)
    highest = torch.full_like(logits, -math.inf).scatter_reduce(1, groups, logits.detach(), "amax")
    shifted = logits - highest.nan_to_num(neginf=0).gather(1, groups)
    # A sum is at least 1, unless the whole group is forbidden.
    totals = torch.zeros_like(logits).scatter_add(1, groups, shifted.exp()).gather(1, groups)
    return shifted - torch.where(totals > 0, totals, 1).log()


def take_along(values: Tensor, order: Ints, dimension: int) -> Tensor:
    return values.take_along_dim(torch.from_numpy(order).to(values.device, non_blocking=values.is_cuda), dimension)


def without_skipped(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras, Skips | None]:
    """The scores and their arguments, with lengths in place of the masks."""
    if not extras.get("skip"):
        return scores, extras, None
    check_names(model, scores)
    size, seen = len(scores[next(iter(model.scored))]), []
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
        mask, shape = as_mask(given, f"the mask of {name}"), scores[name].shape
        try:
            missing[name] = skips.closed(name, np.broadcast_to(mask, shape[: None if mask.ndim == len(shape) else -1]))
        except ValueError:
            raise InputError(f"the mask of {name} must broadcast to its cells, {list(shape[:-1])}") from None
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
