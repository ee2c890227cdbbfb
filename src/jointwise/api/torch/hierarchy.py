"""What a hierarchy's tensors may leave out, and softmaxes over groups of siblings."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...decoding.inputs.extras import Extras, by_name
from ...decoding.inputs.unscored import absent_columns
from ...ground.problem import Problem
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .arrangement import Arrangement


def with_absent_columns(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras]:
    """They go after those that were given."""
    for name, spec in model.scored.items():
        if spec.partial and name in scores and (values := scores[name]).ndim == 2:
            labels = by_name(extras.get("labels"), "labels", "decision", model.decisions)
            names, absent = absent_columns(spec, labels.get(name), values.shape[1])
            if absent:
                scores = {**scores, name: torch.cat([values, values.new_tensor(absent).expand(len(values), -1)], dim=1)}
                extras = {**extras, "labels": {**labels, name: names}}
    return scores, extras


def as_drawn(model: Model, problem: Problem) -> Problem:
    """With only the rules that no scores can break: those that fill in a level with no model, or pick a group."""
    null = [name for name, layout in problem.layouts.items() if not layout.variables]
    kept = {
        link.name
        for link in (model.hierarchy.links(null) if model.hierarchy else ())
        if model.decisions[link.decisions[-1]].siblings or model.scored.keys().isdisjoint(link.decisions[:-1])
    }
    return problem.with_families([family for family in problem.families if family.rule.name in kept])


def sibling_log_softmax(arrangement: Arrangement, spec: DecisionSpec, logits: Tensor) -> Tensor:
    codes = arrangement.batch.columns.get(spec.name, np.arange(logits.shape[1]))
    numbers = np.unique(np.array([*(spec.siblings or ()), -1])[codes], return_inverse=True)[1]
    groups = torch.as_tensor(numbers, device=logits.device).expand_as(logits)
    highest = torch.full_like(logits, -math.inf).scatter_reduce(1, groups, logits.detach(), "amax")
    shifted = logits - highest.nan_to_num(neginf=0).gather(1, groups)
    # A sum is at least 1, unless the whole group is forbidden.
    totals = torch.zeros_like(logits).scatter_add(1, groups, shifted.exp()).gather(1, groups)
    return shifted - torch.where(totals > 0, totals, 1).log()
