"""What a hierarchy's tensors may leave out, and softmaxes over groups of siblings."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Bools, Ints
from ...decoding.inputs.batch import as_array
from ...decoding.inputs.extras import Extras, by_name
from ...decoding.inputs.unscored import absent_columns
from ...decoding.inputs.zeros import zero_is_unscored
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
