"""The reconciled probabilities of a multi-label hierarchy's terms, with their gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...analysis.acting.probabilities import Beliefs
from ...analysis.acting.reconciling import Reconciler
from ...base.arrays import Floats
from ...base.errors import InputError
from ...engines.scores import only_bans
from .arrangement import Arrangement, as_doubles, decision_cells
from .gradients import refuse_second_derivatives

_STEP = 1e-6  # of a probability
_TRAIN_AS_SCORES = "give the hierarchy `input: scores`, in the layer and wherever the model's outputs are decoded"


def no_joint_probability(name: str, what: str) -> InputError:
    return InputError(
        f"{what} would count the hierarchy twice, as the probability or logit of a term of {name} already includes "
        f"its children. To train through the hierarchy, {_TRAIN_AS_SCORES}; or train each term by binary cross-entropy"
    )


def reconciled_terms(arrangement: Arrangement, table: Tensor, name: str) -> Tensor:
    """As [example, term, (no, yes)], in the order of the scores' columns. The arrangement must not be padded."""
    for task in arrangement.tasks:
        beliefs = Beliefs(task.problem, name)
        if beliefs.are_weighed or (beliefs.tied != beliefs.terms).any():
            raise InputError(
                f"the marginals of {name} are reconciled, which has no gradient through a soft rule, a factor or "
                f"another decision; use Decoder.marginals, or {_TRAIN_AS_SCORES}"
            )
    cells = decision_cells(arrangement, table, name)
    unread = cells.isneginf().all(dim=-1, keepdim=True)
    own = cells.masked_fill(unread, 0).softmax(dim=-1)[..., 1]
    projection = _Projection(arrangement, name, only_bans(as_doubles(table)))
    of_yes: Tensor = _Reconciled.apply(own, projection)  # type: ignore[no-untyped-call]
    if unread.any():
        of_yes = _with_unscored(arrangement, name, of_yes, unread[..., 0])
    return torch.stack([1 - of_yes, of_yes], dim=-1)


def _with_unscored(arrangement: Arrangement, name: str, of_yes: Tensor, unscored: Tensor) -> Tensor:
    """A term with no score takes the highest probability below it, as it does in a decoder."""
    taxonomy = arrangement.model.decisions[name].terms
    assert taxonomy
    nodes = arrangement.batch.columns.get(name, np.arange(of_yes.shape[1])).tolist()
    columns = {node: column for column, node in enumerate(nodes)}
    pairs = [(columns[up], columns[node]) for node in nodes for up in taxonomy.above({node}) if up in columns]
    above, below = torch.tensor(pairs, device=of_yes.device).T
    highest = torch.zeros_like(of_yes).scatter_reduce(1, above.expand(len(of_yes), -1), of_yes[:, below], "amax")
    return torch.where(unscored, highest, of_yes)


class _Projection:
    """This takes the terms' probabilities [example, term] to the nearest coherent ones, or to 0 with no answer."""

    def __init__(self, arrangement: Arrangement, name: str, bans: Floats) -> None:
        self._arrangement, self._name, self._bans = arrangement, name, bans

    def __call__(self, own: Floats) -> Floats:
        arrangement, runtime = self._arrangement, self._arrangement.runtime
        columns = arrangement.columns[self._name]
        yeses = slice(columns.start + 1, columns.stop, 2)
        targets = np.zeros(self._bans.shape)
        found = np.zeros(self._bans.shape)
        targets[:, columns] = 1 - own.repeat(2, axis=1)
        targets[:, yeses] = own
        with runtime.run() as run:
            for task, part in zip(arrangement.tasks, arrangement.parts, strict=True):
                source = Reconciler(runtime, task, run)
                vectors = part.placement.gather_scores(targets).copy()
                labels = task.problem.sizes.sum()
                terms = Beliefs(task.problem, self._name).terms
                vectors[:, :labels] = source.nearest(
                    vectors[:, :labels], part.placement.gather_scores(self._bans), terms
                )
                part.placement.restore_scores(found, np.nan_to_num(vectors))
        return found[:, yeses]


class _Reconciled(torch.autograd.Function):
    """This gives autograd the reconciled probabilities and their gradient."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, projection: _Projection) -> Tensor:
        ctx.save_for_backward(own)
        ctx.projection = projection
        return own.new_tensor(projection(as_doubles(own)))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        """A projection is linear in pieces and its Jacobian is symmetric, so one difference gives the gradient."""
        refuse_second_derivatives()
        own = as_doubles(ctx.saved_tensors[0])
        direction = as_doubles(upstream)
        # Where a probability is 0, a further loss, such as its log, may have no finite slope.
        direction = np.where(np.isfinite(direction), direction, 0)
        step = _STEP / np.abs(direction).max(axis=1, keepdims=True, initial=1e-300)
        ahead, behind = (ctx.projection(own + side * step * direction) for side in (1, -1))
        return upstream.new_tensor((ahead - behind) / (2 * step)), None
