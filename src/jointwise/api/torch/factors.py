"""The factor tables that a layer holds as parameters. Their axes follow the schema's order of labels."""

from collections.abc import Iterable, Sequence

import torch
from torch import nn

from ...analysis.learning.variants import table_shapes
from ...base.errors import InputError, unknown
from ...schema.model import Model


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
