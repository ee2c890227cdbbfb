"""Hand to autograd what was worked out without it: totals, marginals and entropies, with their gradients.

The gradient of an entropy, or of marginals that have no plan, is a covariance. Exact marginals are differenced for it,
which in float64 is good to about 1e-10. Estimates are too rough for that, so their covariances are taken over draws.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Floats, Ints
from ...base.errors import JointwiseWarning, listing
from ...engines.interface import Marginals
from ...engines.run import Run
from ...engines.sampling import draws_for_averages
from ...ground.check import charges
from .arrangement import Placed, as_doubles
from .totals import Totals, given_up_of, sum_of_answers
from .waves import Sweep

_STEP = 1e-5
_DRAWS_AT_ONCE = 4096


def attached(table: Tensor, totals: Totals, weight: float | None = None) -> Tensor:
    """The totals as a function of the table; with a weight, their sum times that.

    A sum leaves out the examples that were given up, so that they do not spoil the others'.
    """
    _warn_of(totals)
    values: Tensor = _Attached.apply(table, totals, weight)  # type: ignore[no-untyped-call]
    return values


def marginals(table: Tensor, parts: Sequence[Placed]) -> Tensor:
    probabilities: Tensor = _MarginalsFunction.apply(table, parts)  # type: ignore[no-untyped-call]
    return probabilities


def _warn_of(totals: Totals) -> None:
    if totals.given_up:
        rows = listing([f"row {row}" for row in sorted(totals.given_up)])
        message = (
            f"the probabilities of {rows} could not be brought within the layer's `tolerance`, so they are NaN, have "
            "no gradient, and are left out of a mean or a sum"
        )
        warnings.warn(message, JointwiseWarning, 4)


def refuse_second_derivatives() -> None:
    """Autograd would take the gradient for a constant, and silently leave terms out."""
    if torch.is_grad_enabled():
        raise NotImplementedError("JointLayer has first derivatives only, so it cannot go with create_graph=True")


class _Attached(torch.autograd.Function):
    """This gives autograd totals whose gradient is known already."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, totals: Totals, weight: float | None) -> Tensor:
        ctx.save_for_backward(totals.marginals)
        ctx.weight = weight
        if weight is None:
            return table.new_tensor(totals.values)
        counted = np.delete(totals.values, totals.given_up) if totals.given_up else totals.values
        return table.new_full((), float(counted.sum()) * weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        refuse_second_derivatives()
        (gradient,) = ctx.saved_tensors
        return gradient * (upstream[:, None] if ctx.weight is None else upstream * ctx.weight), None, None


class _MarginalsFunction(torch.autograd.Function):
    """This gives autograd the marginals and their gradient."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, parts: Sequence[Placed]) -> Tensor:
        totals = sum_of_answers(table.detach(), parts)
        probabilities = totals.marginals
        ctx.save_for_backward(table, probabilities == 0)
        ctx.parts = parts
        if totals.given_up:
            _warn_of(totals)
            probabilities[list(totals.given_up)] = math.nan
        return probabilities

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        table, impossible = ctx.saved_tensors
        # A marginal of 0 cannot move, and a further loss, such as its log, may have no finite slope there.
        direction = upstream.masked_fill(impossible, 0)
        if all(part.solver.plan for part in ctx.parts):
            return Sweep(table, ctx.parts, summing=True).change_of_marginals(direction), None
        return change_of_marginals(table, ctx.parts, direction), None


def change_of_marginals(table: Tensor, parts: Sequence[Placed], direction: Tensor) -> Tensor:
    """How the marginals change as the table moves in a direction."""
    scores, along = as_doubles(table), as_doubles(direction)
    changes = np.zeros(scores.shape)
    for part in parts:
        vectors = part.placement.gather_scores(scores)
        moves = part.placement.gather_scores(along)
        longest = np.abs(moves).max(axis=1, keepdims=True, initial=1e-300)
        found = part.summed(vectors) if part.solver.estimates else None
        part.placement.restore_scores(changes, longest * _change(part, vectors, found, moves / longest, False))
    return torch.from_numpy(changes).to(table)


def entropies(table: Tensor, parts: Sequence[Placed], with_gradient: bool) -> Totals:
    """Each example's log partition function less its expected objective; 0 if it has no valid answer."""
    scores = as_doubles(table)
    values = np.zeros(len(scores))
    slopes = np.zeros(scores.shape)
    given_up: tuple[int, ...] = ()
    for part in parts:
        vectors = part.placement.gather_scores(scores)
        found = part.summed(vectors)
        finite = np.where(vectors > -np.inf, vectors, 0)
        paid = 0 if found.penalties is None else found.penalties.sum(axis=1)
        values[part.rows] = np.maximum(found.totals - (found.values * finite).sum(axis=1) + paid, 0)
        given_up += given_up_of(part, found)
        if with_gradient:
            # The slope is minus each score's covariance with the objective: how its marginal moves as all are scaled.
            part.placement.restore_scores(slopes, -_change(part, vectors, found, finite, True))
    totals = Totals(values, torch.from_numpy(slopes).to(table), given_up)
    totals.settle(0)
    return totals


def _change(part: Placed, vectors: Floats, found: Marginals | None, moves: Floats, scales_penalties: bool) -> Floats:
    """The slope of the marginals along `moves`. `found` are those at the vectors, if they may be estimates."""
    errors = np.zeros(len(vectors)) if found is None or found.errors is None else found.errors
    exact = np.flatnonzero(errors == 0)
    soft = {family.rule.name for family in part.solver.problem.families if family.penalties is not None}

    def moved(step: float) -> Floats:
        scales = dict.fromkeys(soft, 1 + step) if scales_penalties else {}
        solver = part.solver.with_penalties(scales) if scales else part.solver
        some = part._replace(solver=solver, lengths=None if part.lengths is None else part.lengths[exact])
        return some.summed(vectors[exact] + step * moves[exact]).values

    changes = np.zeros(vectors.shape)
    if len(exact):
        changes[exact] = np.nan_to_num((moved(_STEP) - moved(-_STEP)) / (2 * _STEP))
    with Run(tolerance=part.tolerance) as run:
        for row in np.flatnonzero((errors > 0) & (errors <= part.tolerance)).tolist():
            codes = draws_for_averages(part.solver, vectors[row], run)
            if codes is not None:
                changes[row] = _covariance(part, codes, moves[row], scales_penalties)
    return changes


def _covariance(part: Placed, codes: Ints, moves: Floats, scales_penalties: bool) -> Floats:
    """Over the drawn answers, that of each place's use with what the answer gains by the moves."""
    problem = part.solver.problem
    uses = np.zeros(problem.width)
    weighted = np.zeros(problem.width)
    gained = 0.0
    for first in range(0, len(codes), _DRAWS_AT_ONCE):
        some = codes[first : first + _DRAWS_AT_ONCE]
        places = problem.places(some)
        gains = moves[places].sum(axis=1) - (charges(problem, some)[0] if scales_penalties else 0)
        uses += np.bincount(places.ravel(), minlength=problem.width)
        weighted += np.bincount(places.ravel(), gains.repeat(places.shape[1]), problem.width)
        gained += gains.sum()
    return (weighted - uses * gained / len(codes)) / len(codes)
