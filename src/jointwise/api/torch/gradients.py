"""Hand to autograd what was worked out without it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .arrangement import Placed
from .totals import Totals, sum_of_answers
from .waves import Sweep


def attached(table: Tensor, totals: Totals, weight: float | None = None) -> Tensor:
    """The totals as a function of the table; with a weight, their sum times that."""
    values: Tensor = _Attached.apply(table, totals, weight)  # type: ignore[no-untyped-call]
    return values


def marginals(table: Tensor, parts: Sequence[Placed]) -> Tensor:
    probabilities: Tensor = _Marginals.apply(table, parts)  # type: ignore[no-untyped-call]
    return probabilities


def refuse_second_derivatives() -> None:
    """Autograd would take the gradient for a constant, and silently leave terms out."""
    if torch.is_grad_enabled():
        raise NotImplementedError("JointLayer has first derivatives only, so it cannot go with create_graph=True")


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, totals: Totals, weight: float | None) -> Tensor:
        ctx.save_for_backward(totals.marginals)
        ctx.weight = weight
        if weight is None:
            return table.new_tensor(totals.values)
        return table.new_full((), float(totals.values.sum()) * weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        refuse_second_derivatives()
        (gradient,) = ctx.saved_tensors
        return gradient * (upstream[:, None] if ctx.weight is None else upstream * ctx.weight), None, None


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, parts: Sequence[Placed]) -> Tensor:
        probabilities = sum_of_answers(table.detach(), parts).marginals
        ctx.save_for_backward(table, probabilities == 0)
        ctx.parts = parts
        return probabilities

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        table, impossible = ctx.saved_tensors
        # A marginal of 0 cannot move, and a further loss, such as its log, may have no finite slope there.
        direction = upstream.masked_fill(impossible, 0)
        if all(part.solver.plan for part in ctx.parts):
            return Sweep(table, ctx.parts, summing=True).change_of_marginals(direction), None
        return _central_difference(table, ctx.parts, direction), None


def _central_difference(table: Tensor, parts: Sequence[Placed], direction: Tensor) -> Tensor:
    """How the marginals change in a direction, for solvers with no plan. In float64, it is good to about 1e-10."""
    scores, along = table.detach().cpu().double(), direction.cpu().double()
    step = 1e-5 / along.abs().amax(dim=1, keepdim=True).clamp_min(1e-300)
    ahead, behind = (sum_of_answers(scores + side * step * along, parts).marginals for side in (1, -1))
    return ((ahead - behind) / (2 * step)).to(table.dtype).to(table.device)
