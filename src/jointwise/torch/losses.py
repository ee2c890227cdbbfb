"""Each loss is one total less another: over all the answers, and over those that are wanted."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints
from ..ground.check import charges
from .arrangement import Arrangement, Part
from .gold import require_valid, wrong_labels
from .totals import Chosen, Totals, add_answers, sum_of_answers

Total: TypeAlias = Callable[[Tensor, Sequence[Part]], Totals]


def against_gold(arrangement: Arrangement, table: Tensor, gold: list[Ints], total: Total, cost: float = 0) -> Totals:
    """The total over all answers, with `cost` added for each wrong label, less that over those that fit the gold."""
    complete, partial, invalid = _by_completeness(arrangement, gold)
    if invalid.any():
        require_valid(arrangement, gold, invalid)
    if cost or partial:
        wrong = torch.as_tensor(wrong_labels(arrangement, gold), device=table.device)
    loss = total(table.add(wrong, alpha=cost) if cost else table, arrangement.parts)
    add_answers(loss, table, complete, sign=-1)
    if partial:
        loss.subtract(total(table.masked_fill(wrong, -math.inf), partial))
    if not math.isfinite(loss.values.sum()):
        require_valid(arrangement, gold, _give_up(loss).cpu().numpy())
    loss.values.clamp_min_(0)  # against rounding
    return loss


def _by_completeness(arrangement: Arrangement, gold: list[Ints]) -> tuple[list[Chosen], list[Part], np.ndarray]:
    """Complete gold is one answer, so it needs no plan. Also mark the examples where it breaks a hard rule."""
    complete, partial, invalid = [], [], np.zeros(arrangement.size, bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        if codes.min(initial=0) < 0 or not codes.size:
            whole = (codes >= 0).all(axis=1) & (codes.size > 0)
            partial.append(part.only(~whole, arrangement.width))
            part, codes = part.only(whole, arrangement.width), codes[whole]
        if len(codes):
            penalties, invalid[part.rows] = charges(part.prepared.problem, codes)
            complete.append(Chosen(part, codes, penalties))
    return complete, partial, invalid


def against_hard_rules(arrangement: Arrangement, table: Tensor) -> Totals:
    """Minus the log probability that the hard rules hold, for an answer that is drawn by its scores alone."""
    planner, parts = arrangement.runtime.planner, arrangement.parts
    hard = [part._replace(prepared=planner.summable(part.prepared.problem.hard_part())) for part in parts]
    free = [part._replace(prepared=planner.summable(part.prepared.problem.with_families([]))) for part in parts]
    loss = sum_of_answers(table, free)
    loss.subtract(sum_of_answers(table, hard))
    _give_up(loss)
    loss.values.clamp_min_(0)  # against rounding
    return loss


def _give_up(loss: Totals) -> Tensor:
    """Give an example with no wanted answer an infinite loss and no gradient, and mark it."""
    hopeless = ~loss.values.isfinite()
    loss.values.masked_fill_(hopeless, math.inf)
    loss.shares.masked_fill_(hopeless[:, None], 0)
    return hopeless
