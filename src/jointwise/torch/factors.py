"""The factor tables that a layer holds as parameters. Their axes follow the schema's order of labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, unknown
from ..inputs.arrays import by_name
from ..inputs.labels import label_names, match_columns
from ..learning.variants import table_shapes
from ..schema.model import Model


def trainable_tables(model: Model, names: Sequence[str]) -> nn.ParameterDict:
    if not isinstance(names, Iterable):
        choices = f"such as {list(model.factors)}" if model.factors else "and the schema has none"
        raise InputError(f"`trainable` is not {names!r} but a list of factors, {choices}")
    tables, shapes = nn.ParameterDict(), table_shapes(model)
    for name in dict.fromkeys([names] if isinstance(names, str) else names):
        if name not in model.factors:
            raise InputError(f"`trainable`: {unknown('factor', name, model.factors)}")
        if hasattr(tables, name) or "." in name:
            raise InputError(f"PyTorch cannot call a parameter {name!r}; give the factor another name")
        for spec in (model.decisions[cell.decision] for cell in model.factors[name].cells):
            if spec.labels is None and not spec.multi_label:
                raise InputError(f"{name} cannot be trainable, as {spec.name} has per-example labels; pass its scores")
        tables[name] = nn.Parameter(torch.zeros(shapes[name]))
    return tables


def in_column_order(model: Model, name: str, table: Tensor, labels: Mapping[str, Any] | None) -> Tensor:
    """The table as it would come with scores whose columns have these labels."""
    labels = by_name(labels, "labels", "decision", model.decisions)
    for axis, cell in enumerate(model.factors[name].cells):
        spec = model.decisions[cell.decision]
        if labels.get(spec.name) is not None and not spec.multi_label:
            codes = match_columns(spec, label_names(labels[spec.name], spec.name)).codes
            if codes is not None:
                # A none column that no path needs is never chosen, so any row will do for it.
                table = table.index_select(axis, torch.as_tensor(codes % table.shape[axis], device=table.device))
    return table
