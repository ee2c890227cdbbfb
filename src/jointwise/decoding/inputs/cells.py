"""Read the cells of one decision in one record, in whichever form each has."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError
from ...ground.frame import MOST_TERMS
from ...ground.problem import Shortlists
from ...schema.language.vocabulary import UNSCORED, DecisionSpec
from ...schema.model import Model
from . import ranked
from .batch import (
    as_array,
)
from .labels import label_names, match_columns, narrowed
from .panels import ModelScores, lists_together, null_cells, together
from .replies import Step
from .shortlists import (
    OwnLabels,
    has_an_empty_list,
    label_probabilities,
    own_labels,
    reply_in,
    value_probabilities,
)
from .spelling import is_blank
from .validation import cell_at
from .votes import vote_probabilities, voted_labels

Read = TypeVar("Read")


class Cells(NamedTuple):
    """These are the cells of one decision in one record."""

    names: tuple[str, ...]  # of the columns
    values: Floats  # [cell, column]
    present: Any  # [cell], or [cell, column] for a multi-label decision
    shortlists: Shortlists | None = (
        None  # of a `per-cell` decision, whose `values` are only of the cells that are there
    )
    is_open: bool = False  # whether these scores, whatever the schema says, leave room for something else


class _Given(NamedTuple):
    """This is what a record has for one model."""

    source: DecisionSpec
    cells: list[Any]
    listed: Any  # the labels of its plain lists, if the record names them


def measure(spec: DecisionSpec, nested: Any, seen: list[tuple[str, int, str]]) -> Any:
    """Note the size of each axis in `seen`, and return the scores as nested lists."""
    if hasattr(nested, "tolist"):
        nested = as_array(nested, spec.name).tolist()
    level = [nested]
    for axis in spec.axes:
        level = [entry for entry in level if entry is not None]
        if not all(isinstance(entry, list | tuple | np.ndarray) for entry in level):
            raise InputError(f"the scores of {spec.name} must be a list along the axis {axis!r}")
        seen += [(axis, size, spec.name) for size in dict.fromkeys(map(len, level))]
        level = list(chain.from_iterable(level))
    return nested


def _flat(nested: Any, grid: Sequence[int]) -> list[Any]:
    cells = [nested]
    for size in grid:
        cells = list(chain.from_iterable([None] * size if entry is None else entry for entry in cells))
    return cells


def read_cells(
    model: Model, spec: DecisionSpec, nested: Mapping[str, Any], axes: Mapping[str, int], listed: Mapping[str, Any]
) -> Cells:
    """`nested` are the record's scores as `measure` gives them, and `listed` its "labels"."""
    grid = [axes[axis] for axis in spec.axes]
    if math.prod(grid) > MOST_TERMS:
        raise InputError(f"{spec.name} has more than {MOST_TERMS:,} cells")
    if spec.input == UNSCORED and not spec.nodes:
        zeros = np.zeros((math.prod(grid), len(spec.codes)))
        return Cells(spec.labels or (), zeros, np.ones(zeros.shape if spec.multi_label else len(zeros), bool))
    by_source = [
        _Given(source, _flat(nested.get(source.name), grid), listed.get(source.name, listed.get(spec.name)))
        for source in spec.sources
    ]
    if spec.per_cell:
        return _with_own_labels(model, spec, grid, by_source)
    if spec.models or spec.votes:
        return _of_a_panel(model, spec, grid, by_source)
    return _of_one_model(model, grid, *by_source[0])


def _with_own_labels(model: Model, spec: DecisionSpec, grid: list[int], by_source: list[_Given]) -> Cells:
    lists: dict[str, tuple[list[int], OwnLabels]] = {}
    for source, cells, listed in by_source:
        if listed is not None and not source.votes:
            seen: list[tuple[str, int, str]] = []
            listed = _flat(measure(source, listed, seen), grid)
            if any(size != grid[spec.axes.index(axis)] for axis, size, _ in seen):
                raise InputError(f"the labels of {source.name} must be nested as its scores are")
        is_null = is_blank if source.votes else _is_none
        there = {at: cell for at, cell in enumerate(cells) if not is_null(cell)}
        lists[source.name] = list(there), own_labels(model, source, grid, there, None if source.votes else listed)
    there_in_some, own = lists_together(spec, lists) if spec.models else lists[spec.name]
    present = np.zeros(math.prod(grid), bool)
    present[there_in_some] = True
    return Cells((), own.values, present, own.shortlists, has_an_empty_list(own.shortlists))


def _is_none(cell: object) -> bool:
    return cell is None


def _of_a_panel(model: Model, spec: DecisionSpec, grid: list[int], by_source: list[_Given]) -> Cells:
    """For several models, or votes. Those come last, since a vote is spread over the labels of all."""
    said = {}
    for source, cells, listed in by_source:
        if not source.votes and not all(map(_is_none, cells)):
            own = _of_one_model(model, grid, source, cells, listed)
            is_there = own.present if spec.multi_label else own.present[:, None]
            said[source.name] = ModelScores(own.names, np.where(is_there, own.values, np.nan), own.is_open)
    voters = [each for each in by_source if each.source.votes]
    labels = spec.labels or _labels_of_all(spec, grid, said.values(), by_source)
    for source, cells, listed in voters:
        order = labels if listed is None or not spec.multi_label else label_names(listed, source.name)
        at_fault = partial(_refuse_cell, source, grid)
        said[source.name] = ModelScores(order, vote_probabilities(source, order, cells, at_fault))
    said = said or {spec.models[0].name: ModelScores(labels, np.full((math.prod(grid), len(labels)), np.nan))}
    names, values, is_open = together(spec, said) if spec.models else said[spec.name]
    return Cells(names, values, ~null_cells(spec, values), None, is_open)


def _labels_of_all(
    spec: DecisionSpec, grid: list[int], said: Iterable[ModelScores], by_source: list[_Given]
) -> tuple[str, ...]:
    """One example's labels: those of the scores, and those that the record lists, or else those that got a vote."""
    labels = [label for each in said for label in each.labels]
    for source, cells, listed in by_source:
        if listed is not None:
            labels += label_names(listed, source.name)
        elif source.votes:
            labels += chain.from_iterable(_located(voted_labels, source, grid, *each) for each in enumerate(cells))
    return tuple(dict.fromkeys(labels)) or ("",)  # a decision needs a label


def _refuse_cell(spec: DecisionSpec, grid: Sequence[int], at: int, complaint: str) -> None:
    raise InputError(f"{cell_at(spec.name, grid, at)}: {complaint}" if grid else complaint)


def _of_one_model(model: Model, grid: list[int], spec: DecisionSpec, cells: list[Any], listed: Any) -> Cells:
    replies = {}
    try:
        for at, cell in enumerate(cells):
            if (steps := reply_in(spec, cell)) is not None:
                replies[at] = steps
    except InputError as error:
        raise InputError(f"{cell_at(spec.name, grid, at)}: {error}") from None
    if replies:
        return _replied(model, spec, grid, cells, replies, listed)
    return _scored(spec, grid, cells, listed)


def _located(read: Callable[..., Read], spec: DecisionSpec, grid: Sequence[int], at: int, *arguments: Any) -> Read:
    """Read one cell, and name it in any error."""
    try:
        return read(spec, *arguments)
    except InputError as error:
        raise InputError(f"{cell_at(spec.name, grid, at)}: {error}") from None


def _replied(
    model: Model, spec: DecisionSpec, grid: Sequence[int], cells: list[Any], replies: dict[int, list[Step]], listed: Any
) -> Cells:
    """For cells of which some are a language model's tokens."""
    names = spec.labels if listed is None else label_names(listed, spec.name)
    cells = list(cells)
    if names is None:
        by_value = {
            at: _located(partial(value_probabilities, model), spec, grid, at, steps) for at, steps in replies.items()
        }
        named = (by_value[at] if at in by_value else _labels_in(cell) or () for at, cell in enumerate(cells))
        listed = names = tuple(dict.fromkeys(chain.from_iterable(named))) or ("",)  # a decision needs a label
        for at, numbers in by_value.items():
            cells[at] = [numbers.get(name, None if spec.multi_label else 0.0) for name in names]
    else:
        for at, steps in replies.items():
            cells[at] = _located(label_probabilities, spec, grid, at, steps, names)
    has_nothing = any(not any(cells[at]) for at in replies)
    is_open = not (spec.multi_label or spec.siblings) and (spec.other is not None or has_nothing)
    return _scored(spec, grid, cells, listed)._replace(is_open=is_open)


def _scored(spec: DecisionSpec, grid: Sequence[int], cells: list[Any], listed: Any) -> Cells:
    """For cells that share their labels."""
    objects = (labels for cell in cells if (labels := _labels_in(cell)) is not None)
    if listed is not None:
        names = label_names(listed, spec.name)
    elif spec.labels is None:
        names = label_names(dict.fromkeys(chain.from_iterable(objects)), spec.name)
    else:
        spare = spec.none and spec.none not in spec.codes and spec.none in next(objects, ())
        names = (*spec.labels, str(spec.none)) if spare else spec.labels

    rows = []
    gap = [None if spec.multi_label else 0.0] * len(names)
    for at, cell in enumerate(cells):
        try:
            in_order = names and type(cell) is dict and tuple(cell) == names
            rows.append(gap if cell is None else [*cell.values()] if in_order else _in_order(spec, cell, names))
        except InputError as error:
            raise InputError(f"{cell_at(spec.name, grid, at)}: {error}" if grid else str(error)) from None
    present = np.array([cell is not None for cell in cells], bool)
    values = _numbers(rows)
    if values is not None and values.shape == (len(cells), len(names)):
        return Cells(names, values, np.ones(values.shape, bool) if spec.multi_label else present)

    for at, row in enumerate(rows):
        for name, value in zip(names, row, strict=True):
            if (value is not None or not spec.multi_label) and _numbers([[value]]) is None:
                raise InputError(f"{cell_at(spec.name, grid, at)}, label {name!r}: {value!r} is not a number")
    shape = len(cells), len(names)
    if spec.multi_label:
        present = np.array([[value is not None for value in row] for row in rows], bool).reshape(shape)
    return Cells(names, np.array(rows, np.float64).reshape(shape), present)


def _labels_in(cell: Any) -> Collection[str] | None:
    """The labels that a cell names, if it names any."""
    if (entries := ranked.entries_of(cell)) is None:
        return cell if isinstance(cell, Mapping) else None
    return [entry.name for entry in entries]


def _in_order(spec: DecisionSpec, cell: Any, names: tuple[str, ...]) -> Any:
    """One cell's numbers in the order of `names`."""
    if (entries := ranked.entries_of(cell)) is not None:
        return ranked.in_order(spec, entries, names)
    if isinstance(cell, Mapping):
        texts = label_names(cell.keys(), spec.name)
        if not spec.multi_label and not texts:
            raise InputError(f"{spec.name} has no labels; write null for a decision that is not there")
        codes = match_columns(narrowed(spec, names), texts, partial=spec.multi_label).codes
        by_code = dict(zip(range(len(names)) if codes is None else codes.tolist(), cell.values(), strict=True))
        return [by_code.get(code) for code in range(len(names))]
    if hasattr(cell, "tolist"):
        cell = as_array(cell, spec.name).tolist()
    if not isinstance(cell, list | tuple):
        raise InputError(
            f"the scores of {spec.name} must end in a {{label: score}} object, a list or null, not {cell!r}"
        )
    if not names and (cell or not spec.multi_label):
        raise InputError(f'{spec.name} has per-example labels, so a list of scores needs the record\'s "labels"')
    if len(cell) != len(names):
        raise InputError(f"{spec.name} has {len(names)} labels, but {len(cell)} scores")
    return cell


def _numbers(rows: list[Any]) -> Floats | None:
    try:
        values = np.array(rows)
    except ValueError:
        return None
    return values.astype(np.float64, copy=False) if values.dtype.kind in "fiu" and values.ndim == 2 else None
