"""Scores by decision that are not arrays: one wide data frame, or what a pipeline returns for a list of texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ...base.arrays import Bools
from ...base.errors import InputError, listing
from ...base.frames import as_frame, is_frame
from ...base.ids import id_key
from ...ground.frame import MOST_TERMS
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Locate, OnFault, as_mask, as_scores, locate_row, refuse
from .extras import Extras, by_name, one_an_example, read_known_labels, read_lengths
from .facts import fact_columns
from .frames import read_frames
from .headers import wide_table
from .labels import LabelKeys, check_names, without_scores
from .ranked import are_fasttext_labels
from .records import read_records
from .replies import is_sdk_object
from .shortlists import is_empty_list
from .terms import as_records, is_sparse


def from_wide_frame(model: Model, given: object, extras: Extras) -> tuple[dict[str, Any], Extras]:
    """A frame for each decision, with the labels of its columns. Facts come from the columns that are named so."""
    frame = as_frame(given, "the data frame of scores")
    spelt = {str(name): name for name in frame.columns}
    kinds = frame.collect_schema()
    found = wide_table(model, [name for name in spelt if name != "id"], lambda name, _: kinds[spelt[name]].is_numeric())
    if lacking := without_scores(model, found):
        raise InputError(f"the data frame has no scores for {listing(lacking)}, in columns such as {lacking[0]}.LABEL")
    if model.factors or extras.get("labels"):
        raise InputError("one wide data frame cannot go with factors or `labels`; pass a mapping by decision")
    scores = {}
    for name, (labels, columns) in found.items():
        kept = ["id"] * ("id" in spelt and "id" not in labels) + [spelt[column] for column in columns]
        scores[name] = frame[:, [frame.columns.index(column) for column in kept]].to_native()
    facts: Any = {
        name: frame.get_column(spelt[name]).to_native() for name in model.facts + model.across_facts if name in spelt
    }
    given_facts = extras.get("given")
    facts = given_facts if is_frame(given_facts) else facts | dict(by_name(given_facts, "given", "fact", None))
    labels_of_columns = {name: matched.labels for name, matched in found.items() if matched.labels}
    return scores, {**extras, "labels": labels_of_columns, "given": facts}


def is_listed(values: object, if_empty: bool = True) -> bool:
    """Whether the cells name their own labels, as objects, pairs or fastText's text do. Empty lists cannot show it."""
    if not isinstance(values, list | tuple):
        return False
    while isinstance(values, list | tuple):
        is_pair = len(values) == 2 and isinstance(values[1], Real)
        first = next((each for each in values if each is not None and not is_empty_list(each)), None)
        if first is None:
            return if_empty and any(map(is_empty_list, values))
        values = first
    if is_sdk_object(values):
        return True
    return isinstance(values, Mapping) or (isinstance(values, str) and (values.startswith("__label__") or is_pair))


def read_listed(
    model: Model,
    keys: LabelKeys,
    scores: Mapping[str, Any],
    extras: Extras,
    locate: Locate = locate_row,
    on_fault: OnFault = refuse,
) -> Batch:
    """As records, a row an example. Each decision has its own form: such a list, an array or a data frame."""
    check_names(model, scores)
    sparse = model.terms if model.terms and is_sparse(model.terms, scores[model.terms.name]) else None
    frames, ids = read_frames(model, {**scores, sparse.name: None} if sparse else scores)
    if sparse:
        scores = {**scores, sparse.name: _terms_by_example(model, sparse.name, scores, extras, ids)}
    given_scores = {name: frames[name].values if name in frames else scores.get(name) for name in model.sources}
    columns = {
        name: _by_example(source, given_scores[name])
        for name, source in model.sources.items()
        if source.decision is None or given_scores[name] is not None
    }
    size = len(next(iter(columns.values()), ()))
    columns = {name: one_an_example(values, f"the scores of {name}", size) for name, values in columns.items()}
    for name, mask in by_name(extras.get("missing"), "missing", "decision", model.scored | model.sources).items():
        for source in (model.scored | model.sources)[name].sources:
            if source.name in columns:
                marks = as_mask(mask, f"the mask of {name}")
                columns[source.name] = _with_nulls(source, columns[source.name], marks)
    columns |= {name: _tables_by_example(model, name, scores[name], size) for name in model.factors}

    specs = model.decisions | model.sources
    named = {name: frame.labels for name, frame in frames.items() if frame.labels is not None}
    named |= by_name(extras.get("labels"), "labels", "decision", specs)
    named.pop(sparse.name if sparse else "", None)
    labels = {name: _labels_by_example(specs[name], names, size) for name, names in named.items()}
    given = fact_columns(extras.get("given"), model.facts + model.across_facts, size)
    skip = by_name(extras.get("skip"), "skip", "axis", model.axes.names)
    by_key = {
        "scores": columns,
        "labels": labels,
        "given": {name: column.tolist() for name, column in given.items()},
        "skip": {axis: one_an_example(values, f"the skip mask of {axis}", size) for axis, values in skip.items()},
    }
    records = [
        {key: {name: by_row[row] for name, by_row in given_by_name.items()} for key, given_by_name in by_key.items()}
        for row in range(size)
    ]
    lengths = read_lengths(extras, size, dict.fromkeys(model.axes.names, MOST_TERMS), locate_row)
    for row, record in enumerate(records if lengths else ()):
        _cut_padding(model, record, {axis: int(sizes[row]) for axis, sizes in lengths.items()}, row)

    outline = Batch(size, [], locate_row, None, ids)
    if frames:
        outline.index = next(iter(frames.values())).row_index
        outline.library = next(iter(frames.values())).library
    pins = {} if extras.get("pins") is None else read_known_labels(model, extras["pins"], "pins", outline)
    batch = read_records(model, keys, records, locate, on_fault, pins)
    closed_pins = batch.skips.closed_labels(pins) if batch.skips else pins
    return replace(batch, pins=closed_pins, ids=ids, index=outline.index, library=outline.library)


def _terms_by_example(
    model: Model, name: str, scores: Mapping[str, Any], extras: Extras, ids: list[Any] | None
) -> list[Any]:
    """A multi-label hierarchy's scores, from a sparse matrix or from a long data frame, in the order of the ids."""
    records = as_records(model, name, scores, extras)
    if hasattr(scores[name], "tocsr") or (ids is None and len(model.scored) == 1):
        return [record["scores"][name] for record in records]
    if ids is None:
        raise InputError(f"beside the long data frame of {name}, the other scores must be data frames with an `id`")
    by_id = {id_key(record["id"]): record["scores"][name] for record in records}
    for stray in sorted(by_id.keys() - set(map(id_key, ids))):
        raise InputError(f"the id {stray!r} of the data frame of {name} has no other scores")
    return [by_id.get(id_key(each), {}) for each in ids]


def _by_example(source: DecisionSpec, values: Any) -> Sequence[Any]:
    name = source.name
    if source.decision and not source.votes and isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return list(_with_nulls(source, values.tolist(), np.asarray(np.isnan(values).all(axis=-1))))
    if isinstance(values, Mapping) or not hasattr(values, "__len__"):
        raise InputError(f"the scores of {name} must be a list, an array or a data frame, with a row an example")
    # fastText's `predict` gives a list of texts all their labels, and then all their numbers.
    if isinstance(values, tuple) and len(values) == 2 and len(values[0]) and all(map(are_fasttext_labels, values[0])):
        return list(zip(*values, strict=True))
    return values if isinstance(values, list | tuple) else one_an_example(values, f"the scores of {name}", len(values))


def _tables_by_example(model: Model, name: str, given: Any, size: int) -> Sequence[Any]:
    tables = as_scores(given, name)
    is_shared = tables.ndim == len(model.factors[name].cells)
    return [tables] * size if is_shared else one_an_example(list(tables), f"the tables of {name}", size)


def _labels_by_example(spec: DecisionSpec, names: Any, size: int) -> Sequence[Any]:
    names = names.tolist() if hasattr(names, "tolist") else names
    is_nested = isinstance(names, Sequence) and all(isinstance(each, list | tuple | np.ndarray) for each in names[:1])
    if spec.labels is None and is_nested:
        return one_an_example(names, f"labels of {spec.name}", size)
    return [names] * size


def _with_nulls(spec: DecisionSpec, nested: Any, mask: Bools) -> Any:
    """With None for each cell that the mask marks. It lines up with the last axes, as in broadcasting."""
    depth = len(spec.axes) + 1
    depth += spec.multi_label and mask.ndim > depth

    def masked(entry: Any, marks: Any) -> Any:
        if entry is None or not marks.ndim:
            return None if marks.any() else entry
        if not isinstance(entry, list | tuple) or (len(marks) != 1 and len(marks) < len(entry)):
            raise InputError(f"the mask of {spec.name} must broadcast to its cells")
        return [masked(inner, marks[at % len(marks)]) for at, inner in enumerate(entry)]

    return masked(nested, mask.reshape((1,) * (depth - mask.ndim) + mask.shape))


def _cut_padding(model: Model, record: dict[str, dict[str, Any]], lengths: Mapping[str, int], row: int) -> None:
    sizes = model.axes.fit((axis, length, "`lengths`") for axis, length in lengths.items())
    bases = {model.axes.base(axis) for axis in lengths}
    sizes = {axis: size for axis, size in sizes.items() if model.axes.base(axis) in bases}

    def cut(nested: Any, axes: Sequence[str]) -> Any:
        if not axes or not isinstance(nested, list | tuple):
            return nested
        size = sizes.get(axes[0], len(nested))
        if size > len(nested):
            raise InputError(f"row {row}: the length {size} of {axes[0]} is not from 0 to {len(nested)}")
        return [cut(inner, axes[1:]) for inner in nested[:size]]

    for name, spec in (model.scored | model.sources).items():
        if name in record["scores"]:
            record["scores"][name] = cut(record["scores"][name], spec.axes)
        if spec.per_cell and name in record["labels"]:
            record["labels"][name] = cut(record["labels"][name], spec.axes)
    record["skip"] = {axis: cut(mask, [axis]) for axis, mask in record["skip"].items()}
