"""Each example's total over its valid answers, and the losses, each of which is one total less another."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Bools, Floats, Ints
from ...engines.dispatch import in_chunks
from ...engines.interface import Marginals
from ...engines.run import Run
from ...ground.check import charges
from ...ground.problem import INFEASIBLE
from .arrangement import Arrangement, Placed
from .gold import refuse_invalid, wrong_labels
from .waves import Sweep

_FEW_TERMS = 20_000_000


class Totals(NamedTuple):
    """These are each example's total and its gradient. Both are 0 for the examples that were not asked about."""

    values: Floats  # [example], on the host: they need float64 to differ precisely, which not every device has
    marginals: Tensor  # [example, column], contiguous
    given_up: tuple[int, ...] = ()  # the examples that were too hard; their values are NaN, and have no gradient

    def less(self, other: "Totals") -> "Totals":
        """The difference, which takes over this one's arrays."""
        with np.errstate(invalid="ignore"):
            self.values[:] -= other.values
        self.marginals.sub_(other.marginals)
        return self._replace(given_up=tuple(sorted({*self.given_up, *other.given_up}))) if other.given_up else self

    def settle(self, value: float) -> Bools:
        """Give this value, and no gradient, to the examples whose total is not finite, and mark them."""
        hopeless: Bools = ~np.isfinite(self.values)
        if np.count_nonzero(hopeless):
            self.values[hopeless] = value
            self.marginals.masked_fill_(torch.as_tensor(hopeless[:, None], device=self.marginals.device), 0)
            self.values[list(self.given_up)] = np.nan
            hopeless[list(self.given_up)] = False
        return hopeless


class Chosen(NamedTuple):
    """This is one valid answer for each example of a part."""

    part: Placed
    codes: Ints
    penalties: Floats


def _on_host(table: Tensor) -> bool:
    """Whether NumPy and the decoder's own kernels can read the table."""
    return table.is_cpu


def _quicker_on_host(table: Tensor, parts: Sequence[Placed]) -> bool:
    """A device starts many small operations for each link of a plan, which takes longer than copying a small table."""
    terms = sum(len(part.rows) * part.solver.plan.work if part.solver.plan else math.inf for part in parts)
    return terms == math.inf or (not table.is_cpu and terms < _FEW_TERMS)


def sum_of_answers(table: Tensor, parts: Sequence[Placed]) -> Totals:
    """The log partition function and the marginals; -inf and 0 where there is no valid answer."""
    if _on_host(table):
        totals = _sum_with_kernel(table.numpy(), parts)
    elif _quicker_on_host(table, parts):
        totals = _sum_with_kernel(table.cpu().numpy(), parts)
        totals = totals._replace(marginals=totals.marginals.to(table))
    else:
        sweep = Sweep(table, parts, summing=True)
        totals = Totals(sweep.totals(), sweep.marginals())
    totals.settle(-np.inf)
    return totals


def _sum_with_kernel(scores: Floats, parts: Sequence[Placed]) -> Totals:
    if parts and parts[0].is_the_table:  # the table is its vectors, so nothing is copied
        found = parts[0].summed(scores, rough=True)
        return Totals(found.totals, torch.from_numpy(found.values), given_up_of(parts[0], found))
    values = np.zeros(len(scores))
    marginals = np.zeros(scores.shape, scores.dtype)
    given_up: tuple[int, ...] = ()
    for part in parts:
        found = part.summed(part.placement.gather_scores(scores), rough=True)
        values[part.rows] = found.totals
        part.placement.restore_scores(marginals, found.values)
        given_up += given_up_of(part, found)
    return Totals(values, torch.from_numpy(marginals), given_up)


def given_up_of(part: Placed, found: Marginals) -> tuple[int, ...]:
    return () if found.errors is None else tuple(part.rows[found.errors > part.tolerance].tolist())


def best_of_answers(table: Tensor, parts: Sequence[Placed], threads: int | None) -> Totals:
    """The best answer's objective, or -inf if there is none, and how many times it uses each score."""
    if _on_host(table):
        totals = Totals(np.zeros(len(table)), table.new_zeros(table.shape))
    else:
        sweep = Sweep(table, [part for part in parts if part.solver.plan], summing=False)
        totals = Totals(sweep.totals(), sweep.marginals())
        parts = [part for part in parts if not part.solver.plan]
    if parts:
        chosen, unanswered = _decode(table.cpu().numpy(), parts, threads)
        add_answers(totals, table, chosen, sign=1)
        totals.values[unanswered] = -np.inf
    return totals


def _decode(scores: Floats, parts: Sequence[Placed], threads: int | None) -> tuple[list[Chosen], Bools]:
    chosen, unanswered = [], np.zeros(len(scores), bool)
    with Run(threads) as run:

        def solve(part: Placed, members: slice) -> None:
            part = part.only(np.arange(len(part.rows))[members], scores.shape[1])
            codes, _, _, status, _ = part.solver.best(part.placement.gather_scores(scores).astype(np.float64), run)
            found = status < INFEASIBLE
            if not found.all():
                unanswered[part.rows] = ~found
                part = part.only(found, scores.shape[1])
                codes = codes[found]
            problem = part.solver.problem
            soft = problem.with_families([family for family in problem.families if family.penalties is not None])
            chosen.append(Chosen(part, codes, charges(soft, codes)[0]))

        for part in parts:
            in_chunks(run, part.solver, len(part.rows), partial(solve, part))
    return chosen, unanswered


def add_answers(totals: Totals, table: Tensor, answers: Sequence[Chosen], sign: int) -> None:
    """Add the objectives of these answers and their gradients, or with a sign of -1 take them away."""
    if not answers:
        return
    width, used = table.shape[1], []
    for part, codes, _ in answers:
        places = part.solver.problem.places(codes)
        used.append(part.positions_of(np.arange(len(codes))[:, None], places, width))
    flat = np.concatenate(used, axis=None)
    if _on_host(table):  # where NumPy has much less overhead
        terms = table.numpy().take(flat)
        np.add.at(totals.marginals.numpy().reshape(-1), flat, terms.dtype.type(sign))
    else:
        cells = torch.as_tensor(flat, device=table.device)
        terms = table.take(cells).cpu().numpy()
        totals.marginals.view(-1).index_add_(0, cells, table.new_full(cells.shape, sign))
    with np.errstate(invalid="ignore"):
        for chosen, each in zip(answers, used, strict=True):
            of_part, terms = terms[: each.size], terms[each.size :]
            total = of_part.reshape(each.shape).sum(axis=1, dtype=np.float64)
            totals.values[chosen.part.rows] += sign * (total - chosen.penalties)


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
    complete = []
    partial = []
    invalid = np.zeros(arrangement.size, bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        # An example with no decisions has no gold to blame, even if its rules cannot hold.
        if not codes.size or codes.min() < 0:
            whole = (codes >= 0).sum(axis=1) == max(codes.shape[1], 1)
            partial.append(part.only(~whole, arrangement.width))
            part = part.only(whole, arrangement.width)
            codes = codes[whole]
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
