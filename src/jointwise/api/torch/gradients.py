"""Hand to autograd what was worked out without it."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...base.errors import JointwiseWarning, listing
from .arrangement import Placed
from .covariances import change_of_marginals
from .totals import Totals, sum_of_answers
from .waves import Sweep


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
