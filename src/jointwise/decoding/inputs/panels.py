"""Put the numbers of a decision's several models together, so that the rest of the road carries them as one array.

That array has a field for each model, and so the shape that one model's numbers would have. NaN is a null.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats
from ...base.errors import InputError, listing
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Locate, OnFault, as_array, as_scores
from .extras import Extras, read_missing
from .frames import Named
from .labels import declared_names, label_names, match_columns
from .shortlists import OwnLabels, side_by_side
from .unscored import absent_columns
from .votes import vote_probabilities


class ModelScores(NamedTuple):
    """This is what one model gave for a decision."""

    labels: tuple[str, ...]  # of its columns
    values: Floats  # [..., column]
    is_shortlist: bool = False  # what its labels leave is then for something else


def together(spec: DecisionSpec, by_model: Mapping[str, ModelScores]) -> ModelScores:
    """The decision's numbers, from those of its models that are there."""
    if spec.labels is not None:
        by_model = {name: said._replace(labels=declared_names(spec, said.labels)) for name, said in by_model.items()}
    labels = tuple(dict.fromkeys(chain(spec.labels or (), *(said.labels for said in by_model.values()))))
    first, (_, first_values, _) = next(iter(by_model.items()))
    values = all_null(spec, (*first_values.shape[:-1], len(labels)))
    for source in spec.models:
        said = by_model.get(source.name)
        if said is None:
            continue
        if said.values.shape[:-1] != values.shape[:-1]:
            shapes = list(said.values.shape), list(first_values.shape)
            raise InputError(f"{source.name} is shaped {shapes[0]}, but {first} is shaped {shapes[1]}")
        values[source.name] = _in_order(source, said, labels)
    is_shortlist = any(said.is_shortlist for said in by_model.values())
    return ModelScores(spec.labels if spec.labels and labels == spec.labels else labels, values, is_shortlist)


def all_null(spec: DecisionSpec, shape: tuple[int, ...], null: float = np.nan) -> Array:
    fields = np.dtype([(source.name, np.float64) for source in spec.models])
    return np.full((*shape, len(spec.models)), null).view(fields)[..., 0]


def _in_order(source: DecisionSpec, said: ModelScores, labels: tuple[str, ...]) -> Floats:
    """One model's numbers for all these labels. As in a top-k list, those that it lacks share what it leaves."""
    if said.labels == labels:
        return said.values
    if source.labels and not source.multi_label:
        match_columns(source, said.labels)  # which refuses a model that lacks a declared label
    values = np.full((*said.values.shape[:-1], len(labels)), np.nan)
    listed = set(said.labels)
    lacking = [label for label in labels if label not in listed]
    if lacking and said.labels and not source.multi_label:
        values[:] = _unlisted(source, said, lacking)
    codes = {label: code for code, label in enumerate(labels)}
    values[..., [codes[label] for label in said.labels]] = said.values
    return values


def _unlisted(source: DecisionSpec, said: ModelScores, lacking: list[str]) -> Floats:
    total = said.values.sum(axis=-1, keepdims=True)
    if source.input == "probabilities":
        left: Floats = np.maximum(1 - total, 0) * (0 if said.is_shortlist else 1 / len(lacking))
        return left
    if source.labels is None and not np.isnan(said.values).all():
        raise InputError(f"{source.name} has no score for {listing(lacking)}; only probabilities can be a top-k list")
    return np.where(np.isnan(total), np.nan, -np.inf)


def lists_together(
    spec: DecisionSpec, by_model: Mapping[str, tuple[list[int], OwnLabels]]
) -> tuple[list[int], OwnLabels]:
    """For `per-cell` labels: from the cells that each model has, with its lists for them, the same for the decision.

    A cell has the labels of all its models. -inf is one that a model does not list.
    """
    by_cell: dict[int, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for model, (cells, own) in by_model.items():
        for cell, names, numbers in zip(cells, own.shortlists, own.values.tolist(), strict=True):
            by_label = by_cell[cell]
            for name, number in zip(names, numbers, strict=True):
                if name is not None:
                    by_label[name][model] = number
    cells = sorted(by_cell)
    shortlists, outline = side_by_side(spec, [(list(by_cell[cell]), [0.0] * len(by_cell[cell])) for cell in cells])
    values = all_null(spec, outline.shape, -np.inf)
    for row, cell in enumerate(cells):
        for place, numbers in enumerate(by_cell[cell].values()):
            for model, number in numbers.items():
                values[model][row, place] = number
    return cells, OwnLabels(shortlists, values)


def null_cells(spec: DecisionSpec, values: Array) -> Bools:
    """Where none of the decision's models says anything: by cell, or for a multi-label decision by label too."""
    by_model = [np.isnan(values[source.name]) for source in spec.models] or [np.isnan(values)]
    is_null: Bools = np.logical_and.reduce(by_model)
    return is_null if spec.multi_label else np.asarray(is_null.all(axis=-1))


def need_records(model: Model) -> bool:
    """Whether votes, or the labels of several models, can differ in number from one example to the next."""
    has_own_labels = any(spec.labels is None for spec in model.panels.values())
    return has_own_labels or any(source.votes and source.axes for source in model.sources.values())


def has_null_cells(model: Model, scores: Mapping[str, Any]) -> bool:
    """Whether one of several models has None among its lists of numbers, which no array can hold."""

    def holds_none(nested: Any) -> bool:
        return isinstance(nested, list | tuple) and any(each is None or holds_none(each) for each in nested)

    sources = (source for spec in model.panels.values() for source in spec.models if not source.votes)
    return any(holds_none(scores.get(source.name)) for source in sources)


class PanelReader:
    """A panel reader makes one array of each decision's votes or models, in a batch that comes as arrays and frames."""

    def __init__(
        self, scores: Mapping[str, Any], frames: Mapping[str, Named], extras: Extras, locate: Locate, on_fault: OnFault
    ) -> None:
        self._given = {name: frames[name].values if name in frames else each for name, each in scores.items()}
        self._labels = {name: frame.labels for name, frame in frames.items()} | dict(extras.get("labels") or {})
        self._missing = extras.get("missing") or {}
        self._locate, self._on_fault = locate, on_fault

    def read(self, spec: DecisionSpec) -> ModelScores:
        if not spec.models:
            return self._said(spec, spec)
        there = [source for source in spec.models if self._given.get(source.name) is not None]
        if not there:
            raise InputError(f"every model of {spec.name} is None; mark cells that are not there with `missing`")
        return together(spec, {source.name: self._masked(source, self._said(spec, source)) for source in there})

    def _said(self, spec: DecisionSpec, source: DecisionSpec) -> ModelScores:
        assert spec.labels
        given = self._given[source.name]
        names = self._labels.get(source.name, self._labels.get(spec.name))
        if source.votes:
            has_columns = spec.multi_label and names is not None and np.ndim(given[:1]) == 2
            labels = declared_names(spec, label_names(names, spec.name)) if has_columns else spec.labels
            return ModelScores(labels, self._of_votes(source, labels, given))

        values = as_scores(given, source.name)
        if values.ndim != len(spec.axes) + 2:
            axes = ", ".join(["batch", *spec.axes, "label"])
            raise InputError(f"{source.name} must be shaped [{axes}], not {list(values.shape)}")
        labels = spec.labels if names is None else label_names(names, source.name)
        if source.partial:
            labels, absent = absent_columns(source, names, values.shape[-1])
            added = np.where(np.isnan(values).all(axis=-1, keepdims=True), np.nan, absent)
            values = np.concatenate([values, added], axis=-1)
        if values.shape[-1] != len(labels):
            raise InputError(f"{source.name} has {len(labels)} labels, but its scores have {values.shape[-1]} columns")
        return ModelScores(labels, values)

    def _of_votes(self, source: DecisionSpec, labels: tuple[str, ...], given: Any) -> Floats:
        cells = given if isinstance(given, list | tuple) else as_array(given, source.name).tolist()
        if isinstance(cells, str) or not isinstance(cells, Sequence):
            raise InputError(f"the votes of {source.name} must be a list, with one for each example")

        def at_fault(row: int, complaint: str) -> None:
            self._on_fault(row, f"{self._locate(source.name, row)}: {complaint}")

        return vote_probabilities(source, labels, cells, at_fault)

    def _masked(self, source: DecisionSpec, said: ModelScores) -> ModelScores:
        if source.name not in self._missing:
            return said
        mask = read_missing(source, self._missing[source.name], said.values.shape)
        by_label = mask if source.multi_label else mask[..., None]
        return said._replace(values=np.where(by_label, np.nan, said.values))
