"""Put a batch's tensors side by side as additive scores, and take them apart again."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ...decoding.inputs.extras import Extras
from ...decoding.inputs.validation import ABOVE_ONE
from ...engines.scores import PROBABILITY_FLOOR, SUM_TOLERANCE
from ...schema.language.vocabulary import DecisionSpec
from .arrangement import SPARE, SPARE_SCORES, Arrangement
from .completing import sibling_log_softmax


def build_table(arrangement: Arrangement, scores: Mapping[str, Tensor]) -> Tensor:
    """The scores as [example, column], with -inf where nothing is read. It is float32 unless an input is wider.

    Logits are left as they are, since a shift of all a cell's labels changes nothing but the partition function.
    """
    dtype = torch.float64 if any(each.dtype == torch.float64 for each in scores.values()) else torch.float32
    pieces = []
    for name, columns in arrangement.columns.items():
        shape = arrangement.size, columns.stop - columns.start
        if name in scores:
            values = scores[name]
        else:
            values = next(iter(scores.values())).new_tensor(SPARE_SCORES if name == SPARE else 0).expand(shape)
        if values.dtype != dtype:
            values = values.to(dtype)
        if spec := arrangement.model.decisions.get(name):
            if spec.siblings and spec.input == "logits":
                values = sibling_log_softmax(spec, arrangement.batch.columns.get(name), values)
            else:
                values = additive(spec, values)
        elif name != SPARE and arrangement.model.factors[name].input == "probabilities":
            values = _logs(values)
        if arrangement.is_shared(name, values.shape):
            values = values.reshape(-1).expand(shape)
        pieces.append(values if values.shape == shape else values.reshape(shape))
    table = torch.cat(pieces, dim=1)
    if arrangement.unread is None:
        return table
    return table.masked_fill(
        torch.from_numpy(arrangement.unread).to(table.device, non_blocking=table.is_cuda), -math.inf
    )


def additive(spec: DecisionSpec, values: Tensor) -> Tensor:
    probabilities = spec.input == "probabilities"
    if spec.multi_label:
        values = torch.stack([1 - values if probabilities else torch.zeros_like(values), values], dim=-1)
    # The clamp passes no gradient to NaN, so padding may hold anything.
    return values.clamp_min(PROBABILITY_FLOOR).log() if probabilities else values


def _logs(table: Tensor) -> Tensor:
    """Of a factor's probabilities. A zero forbids, and what is no probability is NaN, for `check_table` to find."""
    inside = (table > 0) & (table <= 1 + ABOVE_ONE)
    return table.where(inside, 1).log().masked_fill(~inside, math.nan).masked_fill(table == 0, -math.inf)


def decision_cells(arrangement: Arrangement, table: Tensor, name: str) -> Tensor:
    """One decision's columns in the shape of its scores, with a last axis for no and yes if it is multi-label."""
    shape = arrangement.batch.shapes[name]
    return table[:, arrangement.columns[name]].reshape(*shape, *[2] * arrangement.model.decisions[name].multi_label)


def check_table(arrangement: Arrangement, table: Tensor, scores: Mapping[str, Tensor], extras: Extras) -> None:
    """Screen the scores on their device, and have the decoder judge them if they look wrong."""
    if table.numel() and looks_wrong(arrangement, table, scores):
        runtime = arrangement.runtime
        for task in runtime.tasks(runtime.read(scores, extras)):
            task.validate(slice(None))


def looks_wrong(arrangement: Arrangement, table: Tensor, scores: Mapping[str, Tensor]) -> Tensor:
    """One truth value, on the device, for a table that is not empty."""
    table = table.detach()
    worst = table.amax()
    for name, spec in arrangement.model.decisions.items():
        if spec.input == "probabilities":
            suspect = unlike_probabilities(spec, scores[name].detach(), decision_cells(arrangement, table, name))
            worst = worst.masked_fill(suspect | bool(spec.siblings), math.inf)
    return worst.lt(math.inf).logical_not_()


def unlike_probabilities(spec: DecisionSpec, values: Tensor, logs: Tensor) -> Tensor:
    """The floor hides what is out of range from the `logs`, which are -inf only where nothing is read."""
    totals = logs.exp().sum(dim=-1)
    read = (logs[..., 1] if spec.multi_label else logs) > -math.inf
    outside = ((values < 0) | (values > 1)) & read
    return outside.any() | (((totals - 1).abs() > SUM_TOLERANCE) & (totals > 0)).any()


def with_log_softmax(arrangement: Arrangement, table: Tensor) -> Tensor:
    """The table with its logits made log probabilities."""
    pieces = []
    for name, columns in arrangement.columns.items():
        piece, spec = table[:, columns], arrangement.model.decisions.get(name)
        if spec and spec.input == "logits" and not spec.siblings:
            cells = decision_cells(arrangement, table, name)
            empty = cells.isneginf().all(dim=-1, keepdim=True)
            piece = cells.masked_fill(empty, 0).log_softmax(dim=-1).masked_fill(empty, -math.inf).reshape(piece.shape)
        pieces.append(piece)
    return torch.cat(pieces, dim=1)
