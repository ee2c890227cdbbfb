"""Scores by decision that are not arrays: one wide data frame, or what a pipeline returns for a list of texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from ...base.errors import InputError, listing
from ...base.frames import as_frame, is_frame
from ...schema.model import Model
from .batch import Batch, check_names
from .extras import Extras, by_name, one_an_example, read_known_labels
from .facts import fact_columns
from .headers import wide_table
from .labels import LabelKeys
from .ranked import are_fasttext_labels
from .records import read_records
from .replies import is_sdk_object


def from_wide_frame(model: Model, given: object, extras: Extras) -> tuple[dict[str, Any], Extras]:
    """A frame for each decision, with the labels of its columns. Facts come from the columns that are named so."""
    frame = as_frame(given, "the data frame of scores")
    spelt = {str(name): name for name in frame.columns}
    kinds = frame.collect_schema()
    found = wide_table(model, [name for name in spelt if name != "id"], lambda name, _: kinds[spelt[name]].is_numeric())
    if lacking := [name for name in model.scored if name not in found]:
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
    return scores, {**extras, "labels": {name: matched.labels for name, matched in found.items()}, "given": facts}


def is_listed(values: object) -> bool:
    """Whether the cells name their own labels, as objects, pairs or fastText's text do."""
    if not isinstance(values, list | tuple):
        return False
    while isinstance(values, list | tuple):
        is_pair = len(values) == 2 and isinstance(values[1], Real)
        values = next((each for each in values if each is not None and not (isinstance(each, list) and not each)), None)
    if is_sdk_object(values):
        return True
    return isinstance(values, Mapping) or (isinstance(values, str) and (values.startswith("__label__") or is_pair))


def read_listed(model: Model, keys: LabelKeys, scores: Mapping[str, Any], extras: Extras) -> Batch:
    """As records, a row an example."""
    check_names(model, scores)
    for key in (key for key in ("lengths", "missing") if extras.get(key)):
        raise InputError(f"`{key}` goes with arrays; lists of labelled scores have their own lengths and nulls")
    columns = {name: _by_example(name, values) for name, values in scores.items() if name not in model.factors}
    size = len(next(iter(columns.values())))
    columns = {name: one_an_example(values, f"the scores of {name}", size) for name, values in columns.items()}
    given = fact_columns(extras.get("given"), model.facts + model.across_facts, size)
    facts = {name: column.tolist() for name, column in given.items()}
    skip = by_name(extras.get("skip"), "skip", "axis", model.axes.names)
    masks = {axis: one_an_example(values, f"the skip mask of {axis}", size) for axis, values in skip.items()}
    shared = {name: scores[name] for name in model.factors if name in scores}
    records = [
        {
            "scores": {name: values[row] for name, values in columns.items()} | shared,
            "labels": extras.get("labels"),
            "skip": {axis: values[row] for axis, values in masks.items()},
            "given": {name: values[row] for name, values in facts.items()},
        }
        for row in range(size)
    ]
    outline = Batch(size, [], lambda _, row: f"row {row}", None)
    pins = {} if extras.get("pins") is None else read_known_labels(model, extras["pins"], "pins", outline)
    batch = read_records(model, keys, records, outline.locate, other_pins=pins)
    return replace(batch, pins=batch.skips.closed_labels(pins) if batch.skips else pins)


def _by_example(name: str, values: Any) -> Sequence[Any]:
    if is_frame(values) or isinstance(values, Mapping):
        raise InputError(
            f"beside a pipeline's lists, the scores of {name} must be a list or an array, a row an example"
        )
    # fastText's `predict` gives a list of texts all their labels, and then all their numbers.
    if isinstance(values, tuple) and len(values) == 2 and len(values[0]) and all(map(are_fasttext_labels, values[0])):
        return list(zip(*values, strict=True))
    return values if isinstance(values, list | tuple) else one_an_example(values, f"the scores of {name}", len(values))
