"""Read what comes beside the scores, in whichever form those are: lengths, skips, gold, pins and factors' tables."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import InputError, JointwiseWarning, first_repeat, listing, unknown
from ...base.frames import as_frame, is_frame
from ...ground.problem import GroundFactor, Layout
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Group, Locate, as_array, as_mask, as_scores
from .frames import frame_columns, require_same_index
from .known import OUTPUT_COLUMNS, known_from_columns, named_truths, respelt_column
from .labels import label_names, match_columns
from .skips import Skips
from .terms import by_row, term_column, terms_by_id


class Extras(TypedDict, total=False):
    """What may come with arrays; `Decoder.decode` describes each."""

    labels: Mapping[str, Any] | None
    lengths: Mapping[str, Any] | None
    skip: Mapping[str, Any] | None
    missing: Mapping[str, Any] | None
    given: Mapping[str, Any] | None
    pins: Mapping[str, Any] | None


def by_name(given: object, what: str, kind: str, known: Iterable[str] | None) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"`{what}` must be a mapping by {kind}")
    for name in given:
        if known is not None and name not in known:
            raise InputError(f"`{what}`: {unknown(kind, name, known)}")
    return given


def one_an_example(values: Any, what: str, size: int) -> Sequence[Any]:
    if hasattr(values, "tolist") or hasattr(values, "to_numpy"):
        values = as_array(values, what).tolist()
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != size:
        raise InputError(f"{what} needs one entry for each of the {size} examples")
    return values


def read_known_labels(model: Model, given: Any, what: str, batch: Batch) -> dict[str, Sequence[Any]]:
    """Gold or pins: a mapping by decision, or a data frame with the columns of the output."""
    if is_frame(given):
        frame, terms = as_frame(given, f"`{what}`"), model.terms
        if terms and len(model.decisions) == 1 and (column := term_column(terms, frame.columns)):
            return {terms.name: terms_by_id(frame, column, what, batch.ids or range(batch.size))}
        return dict(_one_each(_known_from_frame(model, given, what, batch), what, batch))
    known = dict(by_name(given, what, "decision", model.decisions))
    for name, labels in known.items():
        spec = model.decisions[name]
        if spec.terms and hasattr(labels, "tocsr"):
            order = [spec.label(code) for code in batch.columns[name]] if name in batch.columns else None
            known[name] = by_row(spec, labels, order if order and len(order) == labels.shape[1] else None)
            continue
        if spec.terms and is_frame(labels) and (column := term_column(spec, as_frame(labels, what).columns)):
            known[name] = terms_by_id(as_frame(labels, what), column, what, batch.ids or range(batch.size))
            continue
        if spec.multi_label and is_frame(labels):
            columns = frame_columns(labels, what, batch, id_is_label="id" in spec.codes)
            known[name] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            continue
        require_same_index(labels, what, batch)
        if spec.multi_label and spec.labels and name in batch.columns:
            names = [spec.labels[code] for code in batch.columns[name]]
            known[name] = named_truths(
                one_an_example(labels, f"the {what} of {name}", batch.size), len(spec.axes) + 1, names
            )
    return dict(_one_each(known, what, batch))


def _known_from_frame(model: Model, frame: Any, what: str, batch: Batch) -> dict[str, list[Any]]:
    columns = frame_columns(frame, what, batch, id_is_label="id" in model.decisions)
    # A column that is spelt exactly wins, so `status` can stand beside a decision called `Status`.
    names = [column if (spelt := respelt_column(model, column)) in columns else spelt for column in columns]
    if repeated := first_repeat(names):
        raise InputError(f"`{what}` has the column {repeated!r} twice")
    known = known_from_columns(model, dict(zip(names, columns.values(), strict=True)), strict=what == "pins")
    expected = {*known, *OUTPUT_COLUMNS}
    if unused := [name for name in names if name not in expected and name.partition("[")[0] not in known]:
        for name in (name for name in model.decisions if name not in known):
            warnings.warn(f"`{what}` has no column for {name}; it does not use {listing(unused)}", JointwiseWarning, 4)
    return known


def _one_each(known: Mapping[str, Any], what: str, batch: Batch) -> Iterable[tuple[str, Sequence[Any]]]:
    each = {name: one_an_example(labels, f"the {what} of {name}", batch.size) for name, labels in known.items()}
    return (batch.skips.closed_labels(each) if batch.skips else each).items()


def read_lengths(extras: Extras, size: int, padded: Mapping[str, int], locate: Locate) -> dict[str, Ints]:
    lengths = {}
    for axis, given in by_name(extras.get("lengths"), "lengths", "axis", padded).items():
        sizes = as_array(given, f"the lengths of {axis}")
        if sizes.shape != (size,) or (sizes.size and sizes.dtype.kind not in "iu"):
            raise InputError(f"the lengths of {axis} must be {size} whole numbers, one an example")
        for row in np.flatnonzero((sizes < 0) | (sizes > padded[axis]))[:1]:
            raise InputError(f"{locate('', row)}: the length {sizes[row]} of {axis} is not from 0 to {padded[axis]}")
        lengths[axis] = sizes.astype(np.int64)
    return lengths


def read_missing(spec: DecisionSpec, given: object, shape: Sequence[int]) -> Bools:
    """The mask `missing` for scores of this shape: by cell, and for a multi-label decision by label too."""
    mask = as_mask(given, f"the mask of {spec.name}")
    cells = shape[:-1]
    # A mask speaks of single labels only if it cannot be one of cells.
    if _broadcasts(mask.shape, cells):
        return np.broadcast_to(mask[..., None], shape) if spec.multi_label else np.broadcast_to(mask, cells)
    if spec.multi_label and _broadcasts(mask.shape, shape):
        return np.broadcast_to(mask, shape)
    by_label = f", or to {list(shape)} to mask single labels" if spec.multi_label else ""
    raise InputError(f"the mask of {spec.name} must broadcast to its cells, {list(cells)}{by_label}")


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(size in (1, full) for size, full in zip(shape[::-1], to[::-1], strict=False))


def read_skips(
    model: Model, extras: Extras, size: int, padded: Mapping[str, int], lengths: Mapping[str, Ints]
) -> Skips | None:
    masks = {}
    for axis, given in by_name(extras.get("skip"), "skip", "axis", padded).items():
        mask, wanted = as_mask(given, f"the skip mask of {axis}"), (size, padded[axis])
        if mask.shape not in (wanted, wanted[1:]):
            raise InputError(f"the skip mask of {axis} must be shaped {list(wanted)}, and be true where it skips")
        masks[axis] = np.broadcast_to(mask, wanted)
    return Skips.of(model, masks, lengths) if masks else None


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
