"""Read a factor's tables where their axes do not simply follow the schema's labels."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Bools, Floats
from ...base.errors import InputError
from ...ground.problem import GroundFactor, Layout
from ...schema.model import Model
from .batch import Group, as_scores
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


def has_own_labels(model: Model, name: str) -> bool:
    """Whether a factor is on a `per-cell` decision, so that each of its tables follows its own cells' labels."""
    return any(model.decisions[cell.decision].per_cell for cell in model.factors[name].cells)


def stacked_tables(model: Model, name: str, tables: Any, sizes: Mapping[str, int]) -> Floats:
    """A record's tables of such a factor, which may differ in shape, as one array. NaN stands where one is short."""
    specs = [model.decisions[cell.decision] for cell in model.factors[name].cells]
    widest = [2 if spec.multi_label else sizes[spec.name] for spec in specs]
    if not isinstance(tables, list | tuple | np.ndarray):
        raise InputError(f"the factor {name} needs a list with a table for each instance")
    stacked = np.full((len(tables), *widest), np.nan)
    for at, given in enumerate(tables):
        table = np.zeros(0) if given is None else as_scores(given, f"table {at} of {name}")
        if not table.size:
            continue
        if table.ndim != len(widest) or any(size > most for size, most in zip(table.shape, widest, strict=True)):
            raise InputError(
                f"the factor {name} needs a table for each instance, with an axis for each cell's own labels; "
                f"table {at} has the shape {list(table.shape)}"
            )
        stacked[at][tuple(map(slice, table.shape))] = table
    return stacked


def listed_entries(factor: GroundFactor, layouts: Sequence[Layout]) -> list[Bools]:
    """For each cell of a factor, the places along its axis that hold a label, shaped to mask [instance, *labels]."""
    masks = []
    for axis, (layout, size) in enumerate(zip(layouts, factor.sizes, strict=True)):
        is_listed = np.ones((1, size - layout.open), bool)
        if layout.shortlists is not None:
            by_cell = np.array([[label is not None for label in labels] for labels in layout.shortlists], bool)
            is_listed = by_cell.reshape(-1, size - layout.open)[factor.variables[:, axis] - layout.variables.start]
        masks.append(np.expand_dims(is_listed, [at + 1 for at in range(len(layouts)) if at != axis]))
    return masks


def average_label(tables: Floats, is_listed: Bools, axis: int) -> Floats:
    """What a value that is not listed scores along one axis of additive tables [example, instance, *labels]."""
    labels = is_listed.sum(axis=axis - 1, keepdims=True)
    total = np.logaddexp.reduce(np.where(is_listed, tables, -np.inf), axis=axis, keepdims=True)
    return np.where(labels, total - np.log(np.maximum(labels, 1)), 0).astype(tables.dtype)


def by_own_labels(
    model: Model, group: Group, factor: GroundFactor, layouts: Sequence[Layout], tables: Floats
) -> Floats:
    """Tables [example, instance, entry] with 0 beyond each cell's own labels, where they may have held anything.

    A pinned value that they were not given for scores as something else does.
    """
    if factor.shared:
        raise InputError(f"{factor.name} is on cells that have their own labels, so it needs a table for each instance")
    if not tables.size:
        return tables
    as_given = [each._replace(shortlists=group.given_lists.get(each.decision, each.shortlists)) for each in layouts]
    given = listed_entries(factor, as_given)
    is_read = functools.reduce(np.logical_and, given)
    kept = np.where(is_read, tables.reshape(*tables.shape[:2], *is_read.shape[1:]), 0)
    for instance in np.argwhere(np.isnan(kept))[:1, 1].tolist():
        raise InputError(
            f"table {factor.positions[instance]} of {factor.name} lacks a score for some of its cells' own labels"
        )
    are_probabilities = model.factors[factor.name].input == "probabilities"
    for axis, (before, now) in enumerate(zip(given, listed_entries(factor, layouts), strict=True), 2):
        if group.given_lists:
            with np.errstate(divide="ignore", invalid="ignore"):
                average = average_label(np.log(kept) if are_probabilities else kept, before, axis)
            kept = np.where(now & ~before, np.exp(average) if are_probabilities else average, kept)
    return kept.reshape(tables.shape)
