"""Read a batch given as records, each shaped like a line of JSON Lines."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import InputError
from ...engines.scores import Block
from ...ground.frame import MOST_TERMS
from ...ground.problem import Shape, Shortlists
from ...schema.language.vocabulary import UNSCORED, DecisionSpec
from ...schema.model import Model
from . import ranked
from .batch import (
    Batch,
    Group,
    Locate,
    OnFault,
    as_array,
    as_scores,
    check_names,
    factor_tables,
    refuse,
)
from .extras import Extras, by_name, read_known_labels
from .facts import facts_of, plain_fact
from .known import named_truths
from .labels import ExampleLabels, LabelKeys, label_names, match_columns, narrowed, shortlists_of
from .replies import Step
from .shortlists import (
    has_an_empty_list,
    label_probabilities,
    open_decisions,
    own_labels,
    reply_in,
    value_probabilities,
)
from .skips import Skips, closed_fact, closed_record
from .sparse import as_records
from .unscored import fill_record, with_listed_terms
from .validation import cell_at

Read = TypeVar("Read")
_PLAIN_KEYS = {"id", "scores"}


class _Example(NamedTuple):
    shape: Shape
    values: dict[str, Floats]  # [cell that is there, label in the order of the codes]
    factors: dict[str, Floats]
    labels: dict[str, ExampleLabels]
    skip: dict[str, Bools]


class _Cells(NamedTuple):
    """One decision of one record."""

    names: tuple[str, ...]  # of the columns
    values: Floats  # [cell, column]
    present: Any  # [cell], or [cell, column] for a multi-label decision
    shortlists: Shortlists | None = (
        None  # of a `per-cell` decision, whose `values` are only of the cells that are there
    )
    is_open: bool = False  # whether these scores, whatever the schema says, leave room for something else


def read_records(
    model: Model,
    keys: LabelKeys,
    records: Sequence[Any],
    locate: Locate | None = None,
    on_fault: OnFault = refuse,
    other_pins: Mapping[str, Sequence[Any]] | None = None,
) -> Batch:
    """If `on_fault` returns, the bad record is in no group. The caller will give the batch the `other_pins`."""
    ids = [record.get("id") if isinstance(record, Mapping) else None for record in records]
    locate = locate or partial(locate_record, ids)
    groups: dict[tuple[object, ...], list[tuple[int, _Example]]] = defaultdict(list)
    extras: dict[str, dict[str, list[Any]]] = {"pins": {}, "gold": {}}
    facts = {name: np.full(len(records), None) for name in model.across_facts}
    has_gold_row = np.zeros(len(records), bool)
    for row, record in enumerate(records):
        try:
            example = _read(model, keys, record, {name: by_row[row] for name, by_row in (other_pins or {}).items()})
            pins = by_name(record.get("pins"), "pins", "decision", model.decisions)
            for name, column in facts.items():
                if name not in (given := by_name(record.get("given"), "given", "fact", None)):
                    raise InputError(f"a rule across rows needs the fact {name!r}, which is missing from `given`")
                column[row] = closed_fact(model, name, plain_fact(given[name]), example.skip)
        except InputError as error:
            on_fault(row, f"{locate('', row)}: {error}")
            continue
        groups[example.shape, *(tables.shape for tables in example.factors.values())].append((row, example))
        has_gold_row[row] = isinstance(record.get("gold"), Mapping) and len(record["gold"]) > 0
        for key, labels in (("pins", pins), ("gold", record.get("gold"))):
            for name in model.decisions.keys() & labels.keys() if isinstance(labels, Mapping) else ():
                if name not in extras[key]:
                    extras[key][name] = [None] * len(records)
                spec, order = model.decisions[name], (record.get("labels") or {}).get(name)
                by_order = spec.multi_label and order is not None
                extras[key][name][row] = (
                    named_truths(labels[name], len(spec.axes), label_names(order, name)) if by_order else labels[name]
                )
    stacked, skips = [_stack(members) for members in groups.values()], None
    if masks := {row: member.skip for members in groups.values() for row, member in members if member.skip}:
        sizes = np.zeros((len(records), len(model.axes.names)), int)
        for group in stacked:
            sizes[group.rows] = group.shape.axes
        skips = Skips.of_records(model, masks, sizes)
    return Batch(
        len(records),
        stacked,
        locate,
        None,
        ids if None not in ids else None,
        pins=skips.closed_labels(extras["pins"]) if skips else extras["pins"],
        gold=skips.closed_labels(extras["gold"]) if skips else extras["gold"],
        has_gold_row=has_gold_row,
        facts=facts,
        skips=skips,
    )


def locate_record(ids: Sequence[Any], decision: str, row: int) -> str:
    return f"record {row}" + ("" if ids[row] is None else f" (id {ids[row]!r})")


def as_arrays(model: Model, records: object) -> dict[str, Floats] | None:
    """One record as a batch of arrays, if it holds only an id and a number for each declared label, in their order."""
    if type(records) is not list or len(records) != 1 or type(records[0]) is not dict or model.terms:
        return None
    scores = records[0].get("scores")
    if type(scores) is not dict or not records[0].keys() <= _PLAIN_KEYS:
        return None
    arrays = {}
    for name, nested in scores.items():
        spec = model.decisions.get(name)
        values = _plain_numbers(nested if spec is None else _in_declared_order(spec, nested, len(spec.axes)))
        if values is None or (spec and (spec.labels is None or values.shape[-1] != len(spec.labels))):
            return None
        is_shared = name in model.factors and values.ndim == len(model.factors[name].cells)
        arrays[name] = values if is_shared else values[None]
    return arrays


def _in_declared_order(spec: DecisionSpec, nested: Any, depth: int) -> Any:
    """With lists in place of the {label: score} objects that are plainly those, and not tokens' log probabilities."""
    if depth and type(nested) is list and nested and (depth > 1 or type(nested[0]) is dict):
        return [_in_declared_order(spec, inner, depth - 1) for inner in nested]
    if type(nested) is not dict or tuple(nested) != spec.labels:
        return nested
    numbers = list(nested.values())
    is_plain = spec.input != "probabilities" or any(type(number) is float and number > 0 for number in numbers)
    return numbers if is_plain else nested


def _plain_numbers(nested: Any) -> Floats | None:
    if type(nested) is not list and type(nested) is not np.ndarray:
        return None
    try:
        values = np.array(nested)
    except ValueError:
        return None
    return values.astype(np.float64, copy=False) if values.dtype.kind in "fi" and values.size else None


def read_sparse(model: Model, keys: LabelKeys, scores: Mapping[str, Any], extras: Extras) -> Batch:
    """A multi-label hierarchy's scores, as a sparse matrix or a long data frame."""
    assert model.terms
    records = as_records(model, model.terms.name, scores, extras)
    ids = [record["id"] for record in records] if records and "id" in records[0] else None
    outline = Batch(len(records), [], lambda _, row: f"row {row}", None, ids)
    if (labels := (extras.get("labels") or {}).get(model.terms.name)) is not None:
        codes = match_columns(model.terms, label_names(labels, model.terms.name), partial=True).codes
        outline.columns = {} if codes is None else {model.terms.name: codes}
    pins = {} if extras.get("pins") is None else read_known_labels(model, extras["pins"], "pins", outline)
    return replace(read_records(model, keys, records, other_pins=pins), pins=pins, columns=outline.columns)


def _stack(members: list[tuple[int, _Example]]) -> Group:
    rows, examples = zip(*members, strict=True)
    first = examples[0]
    return Group(
        first.shape,
        np.array(rows),
        {name: Block(np.array([example.values[name] for example in examples])) for name in first.values},
        {name: np.concatenate([example.factors[name] for example in examples]) for name in first.factors},
        {name: [example.labels[name] for example in examples] for name in first.labels},
    )


def _read(model: Model, keys: LabelKeys, record: object, pins: Mapping[str, Any]) -> _Example:
    if not isinstance(record, Mapping) or not isinstance(record.get("scores"), Mapping):
        raise InputError('a record must be an object with "scores" by decision')
    check_names(model, record["scores"])
    for name, cells in record["scores"].items():
        ranked.require_every_token(name, cells)
    record, skip = (record, {}) if record.get("skip") is None else closed_record(model, record)
    scores = record["scores"]
    listed = by_name(record.get("labels"), "labels", "decision", model.decisions)
    if model.hierarchy:
        pins = {**pins, **by_name(record.get("pins"), "pins", "decision", model.decisions)}
        scores, listed = fill_record(model, scores, listed, pins)
        model = with_listed_terms(model) if model.terms else model
    seen: list[tuple[str, int, str]] = []
    nested = {name: _measure(spec, scores[name], seen) for name, spec in model.decisions.items() if name in scores}
    axes = model.axes.fit(seen)
    cells = {
        name: _cells(model, spec, nested.get(name), axes, listed.get(name)) for name, spec in model.decisions.items()
    }
    shortlists = {name: each.shortlists for name, each in cells.items() if each.shortlists is not None}
    per_example = [name for name, spec in model.decisions.items() if spec.labels is None and not spec.per_cell]
    keyed_labels = keys.of({name: cells[name].names for name in per_example}, shortlists)

    values, shape_labels, present, sizes = {}, [], [], {}
    orders: dict[str, Ints | None] = {}
    for name, spec in model.decisions.items():
        names, numbers, there, _, _ = cells[name]
        if spec.labels is None:
            labels: tuple[str, ...] | None = keyed_labels[name].labels
            columns = keyed_labels[name].real.columns
            numbers = numbers if columns is None else numbers[:, columns]
        else:
            labels, codes = match_columns(spec, names, partial=spec.multi_label)
            orders[name] = codes if name in listed else None
            if codes is not None:
                numbers = _widened(numbers, codes, len(labels or spec.labels))
                there = _widened(there, codes, len(spec.labels)) if spec.multi_label else there
        sizes[name] = numbers.shape[1]
        numbers, there = (numbers.reshape(-1, 1), there.ravel()) if spec.multi_label else (numbers, there)
        complete = np.count_nonzero(there) == there.size
        values[name] = numbers if complete or spec.per_cell else numbers[there]
        shape_labels.append(labels)
        present.append(None if complete else there.tobytes())

    factors: dict[str, Floats] = {}
    shared = []
    for name, factor in model.factors.items():
        tables = as_scores(scores[name], name).astype(np.float64)
        shared.append(tables.ndim == len(factor.cells) and tables.size > 0)
        if tables.shape == (0,):  # an example too short for any instance
            factors[name] = np.zeros((1, 0, 1))
        else:
            factors[name] = factor_tables(
                model, name, tables[None, None] if shared[-1] else tables[None], orders, sizes
            )
    given = by_name(record.get("given"), "given", "fact", None) if model.facts else {}
    facts = facts_of(model, {name: given[name] for name in model.facts if name in given})
    shortlisted = [name for name, each in cells.items() if each.is_open]
    nulls = [name for name, flags in zip(cells, present, strict=True) if flags is not None]
    shape = Shape(
        tuple(axes.values()),
        tuple(shape_labels),
        tuple(present),
        tuple(shared),
        facts,
        shortlists=shortlists_of(keyed_labels),
        open=open_decisions(model, shortlisted, nulls),
    )
    return _Example(shape, values, factors, {name: keyed.real for name, keyed in keyed_labels.items()}, skip)


def _widened(columns: Any, codes: Ints, width: int) -> Any:
    wide = np.zeros((len(columns), width), columns.dtype)
    wide[:, codes] = columns
    return wide


def _measure(spec: DecisionSpec, nested: Any, seen: list[tuple[str, int, str]]) -> Any:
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


def _cells(model: Model, spec: DecisionSpec, nested: Any, axes: Mapping[str, int], listed: Any) -> _Cells:
    grid = [axes[axis] for axis in spec.axes]
    if math.prod(grid) > MOST_TERMS:
        raise InputError(f"{spec.name} has more than {MOST_TERMS:,} cells")
    if spec.input == UNSCORED and not spec.nodes:
        zeros = np.zeros((math.prod(grid), len(spec.codes)))
        return _Cells(spec.labels or (), zeros, np.ones(zeros.shape if spec.multi_label else len(zeros), bool))
    cells = _flat(nested, grid)
    if spec.per_cell:
        if listed is not None:
            seen: list[tuple[str, int, str]] = []
            listed = _flat(_measure(spec, listed, seen), grid)
            if any(size != axes[axis] for axis, size, _ in seen):
                raise InputError(f"the labels of {spec.name} must be nested as its scores are")
        own = own_labels(model, spec, grid, {at: cell for at, cell in enumerate(cells) if cell is not None}, listed)
        present = np.array([cell is not None for cell in cells], bool)
        return _Cells((), own.values, present, own.shortlists, has_an_empty_list(own.shortlists))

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
) -> _Cells:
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


def _scored(spec: DecisionSpec, grid: Sequence[int], cells: list[Any], listed: Any) -> _Cells:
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
        return _Cells(names, values, np.ones(values.shape, bool) if spec.multi_label else present)

    for at, row in enumerate(rows):
        for name, value in zip(names, row, strict=True):
            if (value is not None or not spec.multi_label) and _numbers([[value]]) is None:
                raise InputError(f"{cell_at(spec.name, grid, at)}, label {name!r}: {value!r} is not a number")
    shape = len(cells), len(names)
    if spec.multi_label:
        present = np.array([[value is not None for value in row] for row in rows], bool).reshape(shape)
    return _Cells(names, np.array(rows, np.float64).reshape(shape), present)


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
