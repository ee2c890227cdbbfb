"""Each example's total over its valid answers, with its gradient in the table. Nothing here is seen by autograd."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Floats, Ints
from ..decoding.workers import Workers, available_threads
from ..ground.check import charges
from ..ground.problem import INFEASIBLE
from ..ilp.engine import Session
from .arrangement import Part
from .waves import Sweep

KERNEL_DEVICES = ("cpu",)  # where the decoder's own kernels can read the table


class Totals(NamedTuple):
    """Both are 0 for examples that were not asked about. One with no valid answer has -inf, and shares of 0."""

    values: Tensor  # [example]; the kernels give float64, so that two large totals differ precisely
    shares: Tensor  # [example, column]

    def subtract(self, other: "Totals") -> None:
        self.values.sub_(other.values)
        self.shares.sub_(other.shares)


class Chosen(NamedTuple):
    """One valid answer for each example of a part."""

    part: Part
    codes: Ints
    penalties: Floats


def sum_of_answers(table: Tensor, parts: Sequence[Part]) -> Totals:
    """The log partition function and the marginals."""
    if table.device.type not in KERNEL_DEVICES:
        sweep = Sweep(table, parts, summing=True)
        return Totals(sweep.totals, sweep.shares())
    scores, values = table.numpy(), np.zeros(len(table))
    whole = len(parts) == 1 and parts[0].places is None
    shares = scores if whole else np.zeros_like(scores)
    for part in parts:
        vectors = part.read(scores)
        values[part.rows], own = part.prepared.spread(vectors, summing=True)
        if whole:
            shares = own[:, : vectors.shape[1]]
        else:
            part.write(shares, own[:, : vectors.shape[1]])
    if (unanswered := np.isnan(values)).any():
        values[unanswered], shares[unanswered] = -np.inf, 0
    return Totals(torch.from_numpy(values), torch.from_numpy(shares))


def best_of_answers(table: Tensor, parts: Sequence[Part], threads: int | None) -> Totals:
    """The best answer's objective, and how many times it uses each score."""
    if table.device.type in KERNEL_DEVICES:
        totals = Totals(table.new_zeros(len(table), dtype=torch.float64), torch.zeros_like(table))
    else:
        sweep = Sweep(table, [part for part in parts if part.prepared.plan], summing=False)
        totals, parts = Totals(sweep.totals, sweep.shares()), [part for part in parts if not part.prepared.plan]
    if parts:
        chosen, unanswered = _decode(table.cpu().numpy(), parts, threads or available_threads())
        add_answers(totals, table, chosen, sign=1)
        totals.values.masked_fill_(torch.as_tensor(unanswered, device=table.device), -np.inf)
    return totals


def _decode(scores: Floats, parts: Sequence[Part], threads: int) -> tuple[list[Chosen], Floats]:
    chosen, unanswered = [], np.zeros(len(scores), bool)
    with Workers(threads) as workers:
        session = Session(None, workers.cancelled)

        def solve(part: Part) -> None:
            codes, _, _, status = part.prepared.best(part.read(scores).astype(np.float64), session)
            if not (found := status < INFEASIBLE).all():
                unanswered[part.rows] = ~found
                part, codes = part.only(found, scores.shape[1]), codes[found]
            problem = part.prepared.problem
            soft = problem.with_families([family for family in problem.families if family.penalties is not None])
            chosen.append(Chosen(part, codes, charges(soft, codes)[0]))

        for part in parts:
            if part.prepared.plan:
                solve(part)
            else:
                for members in np.array_split(np.arange(len(part.rows)), min(4 * threads, len(part.rows))):
                    workers.submit(partial(solve, part.only(members, scores.shape[1])))
    return chosen, unanswered


def add_answers(totals: Totals, table: Tensor, answers: Sequence[Chosen], sign: int) -> None:
    """Add the objectives of these answers and their gradients, or with a sign of -1 take them away."""
    if not answers:
        return
    width, penalties, used = table.shape[1], np.zeros(len(table)), []
    for (prepared, rows, places), codes, own_penalties in answers:
        own = prepared.problem.places(codes)
        used.append(
            (rows[:, None] * width + own if places is None else places[np.arange(len(own))[:, None], own]).ravel()
        )
        penalties[rows] = own_penalties
    flat = np.concatenate(used)
    cells, examples = (torch.as_tensor(each, device=table.device) for each in (flat, flat // max(width, 1)))
    totals.values.index_add_(0, examples, table.take(cells).to(totals.values.dtype), alpha=sign)
    if penalties.any():
        totals.values.sub_(totals.values.new_tensor(penalties), alpha=sign)
    totals.shares.put_(cells, table.new_full(cells.shape, sign), accumulate=True)
