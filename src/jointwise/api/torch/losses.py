"""Each loss is one total less another: over all the answers, and over those that are wanted."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Bools, Ints
from ...ground.check import charges
from .arrangement import Arrangement, Placed
from .gold import refuse_invalid, wrong_labels
from .totals import Chosen, Totals, add_answers, sum_of_answers

Total: TypeAlias = Callable[[Tensor, Sequence[Placed]], Totals]


def against_gold(arrangement: Arrangement, table: Tensor, gold: list[Ints], total: Total, cost: float = 0) -> Totals:
    """The total over all answers, with `cost` added for each wrong label, less that over those that fit the gold."""
    complete, partial, invalid = _by_completeness(arrangement, gold)
    refuse_invalid(arrangement, gold, invalid)
    if cost or partial:
        wrong = torch.as_tensor(wrong_labels(arrangement, gold), device=table.device)
    loss = total(table.add(wrong, alpha=cost) if cost else table, arrangement.parts)
    add_answers(loss, table, complete, sign=-1)
    if partial:
        loss = loss.less(total(table.masked_fill(wrong, -math.inf), partial))
    refuse_invalid(arrangement, gold, _finish(loss))
    return loss


def _by_completeness(arrangement: Arrangement, gold: list[Ints]) -> tuple[list[Chosen], list[Placed], Bools]:
    """Complete gold is one answer, so it needs no plan. Also mark the examples where it breaks a hard rule."""
    complete, partial, invalid = [], [], np.zeros(arrangement.size, bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        # An example with no decisions has no gold to blame, even if its rules cannot hold.
        if not codes.size or codes.min() < 0:
            whole = (codes >= 0).sum(axis=1) == max(codes.shape[1], 1)
            partial.append(part.only(~whole, arrangement.width))
            part, codes = part.only(whole, arrangement.width), codes[whole]
        if len(codes):
            penalties, invalid[part.rows] = charges(part.solver.problem, codes)
            complete.append(Chosen(part, codes, penalties))
    return complete, partial, invalid


def against_hard_rules(arrangement: Arrangement, table: Tensor) -> Totals:
    """Minus the log probability that the hard rules hold, for an answer that is drawn by its scores alone.

    The arrangement's solvers are those of the problems without their rules.
    """
    pairs = zip(arrangement.parts, arrangement.hard_solvers, strict=True)
    hard = [part._replace(solver=solver) for part, solver in pairs]
    loss = sum_of_answers(table, arrangement.parts).less(sum_of_answers(table, hard))
    _finish(loss)
    return loss


def _finish(loss: Totals) -> Bools:
    """Mark the examples that have no wanted answer. Their loss is infinite, and rounding leaves no other below 0."""
    hopeless = loss.settle(math.inf)
    np.maximum(loss.values, 0, out=loss.values)
    return hopeless
