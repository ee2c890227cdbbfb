"""Close the gaps that `skip` leaves in tensors, on their own device."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Ints
from ...base.errors import InputError
from ...decoding.inputs.batch import as_mask
from ...decoding.inputs.extras import Extras, by_name, read_lengths, read_skips
from ...decoding.inputs.facts import fact_columns
from ...decoding.inputs.skips import Skips
from ...decoding.inputs.sources import check_names
from ...schema.model import Model


def take_along(values: Tensor, order: Ints, dimension: int) -> Tensor:
    return values.take_along_dim(torch.from_numpy(order).to(values.device, non_blocking=values.is_cuda), dimension)


def without_skipped(
    model: Model, scores: Mapping[str, Tensor], extras: Extras
) -> tuple[Mapping[str, Tensor], Extras, Skips | None]:
    """The scores and their arguments, with lengths in place of the masks."""
    if not extras.get("skip"):
        return scores, extras, None
    check_names(model, scores)
    size, seen = len(scores[next(iter(model.scored))]), []
    for name, spec in model.scored.items():
        if scores[name].ndim != len(spec.axes) + 2 or len(scores[name]) != size:
            axes = ", ".join([str(size), *spec.axes, "label"])
            raise InputError(f"{name} must be shaped [{axes}], not {list(scores[name].shape)}")
        seen += [(axis, length, name) for axis, length in zip(spec.axes, scores[name].shape[1:], strict=False)]
    padded = model.axes.fit(seen)
    lengths = read_lengths(extras, size, padded, lambda _, row: f"row {row}")
    skips = read_skips(model, extras, size, padded, lengths)
    assert skips
    missing = {}
    for name, given in by_name(extras.get("missing"), "missing", "decision", model.scored).items():
        mask, shape = as_mask(given, f"the mask of {name}"), scores[name].shape
        try:
            missing[name] = skips.closed(name, np.broadcast_to(mask, shape[: None if mask.ndim == len(shape) else -1]))
        except ValueError:
            raise InputError(f"the mask of {name} must broadcast to its cells, {list(shape[:-1])}") from None
    closed = {name: skips.closed(name, values, take_along) for name, values in scores.items()}
    facts = skips.closed_facts(model, fact_columns(extras.get("given"), model.facts, size))
    changed: Extras = {"skip": None, "lengths": {**lengths, **skips.lengths}, "missing": missing, "given": facts}
    return closed, {**extras, **changed}, skips
