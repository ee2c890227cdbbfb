"""Put a factor's table, whose axes follow the schema's labels, in the order of the scores' columns."""

from collections.abc import Mapping
from typing import Any

from ...base.errors import InputError
from ...schema.model import Model
from .extras import by_name
from .labels import label_names, match_columns


def in_column_order(model: Model, name: str, table: Any, labels: Mapping[str, Any] | None) -> Any:
    """The array or tensor as it would come with scores whose columns have these labels."""
    labels = by_name(labels, "labels", "decision", model.decisions)
    for axis, cell in enumerate(model.factors[name].cells):
        spec = model.decisions[cell.decision]
        if spec.labels and labels.get(spec.name) is not None and not spec.multi_label:
            if tuple(table.shape[axis : axis + 1]) != (len(spec.labels),):
                raise InputError(f"axis {axis} of the factor {name} needs the {len(spec.labels)} labels of {spec.name}")
            codes = match_columns(spec, label_names(labels[spec.name], spec.name)).codes
            if codes is not None:
                # A none column that no path needs is never chosen, so any row will do for it.
                table = table[(*[slice(None)] * axis, codes % len(spec.labels))]
    return table
