"""Read a batch given as records, each shaped like a line of JSON Lines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import InputError
from ...engines.scores import Block
from ...ground.problem import Shape
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from . import ranked
from .batch import (
    Batch,
    Group,
    Locate,
    OnFault,
    as_scores,
    factor_tables,
    refuse,
)
from .cells import measure, read_cells
from .extras import Extras, by_name, has_own_labels, read_known_labels, stacked_tables
from .facts import facts_of, plain_fact
from .known import named_truths
from .labels import ExampleLabels, LabelKeys, check_names, label_names, match_columns, shortlists_of
from .shortlists import (
    open_decisions,
)
from .skips import Skips, closed_fact, closed_record
from .terms import as_records
from .unscored import fill_record, with_listed_terms

_PLAIN_KEYS = {"id", "scores"}


class _ReadRecord(NamedTuple):
    """This is one record, read and ready to join its group."""

    shape: Shape
    values: dict[str, Floats]  # [cell that is there, label in the order of the codes]
    factors: dict[str, Floats]
    labels: dict[str, ExampleLabels]
    skip: dict[str, Bools]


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
    groups: dict[tuple[object, ...], list[tuple[int, _ReadRecord]]] = defaultdict(list)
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
    if type(records) is not list or len(records) != 1 or type(records[0]) is not dict or model.terms or model.panels:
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


def _stack(members: list[tuple[int, _ReadRecord]]) -> Group:
    rows, examples = zip(*members, strict=True)
    first = examples[0]
    return Group(
        first.shape,
        np.array(rows),
        {name: Block(np.array([example.values[name] for example in examples])) for name in first.values},
        {name: np.concatenate([example.factors[name] for example in examples]) for name in first.factors},
        {name: [example.labels[name] for example in examples] for name in first.labels},
    )


def _read(model: Model, keys: LabelKeys, record: object, pins: Mapping[str, Any]) -> _ReadRecord:
    if not isinstance(record, Mapping) or not isinstance(record.get("scores"), Mapping):
        raise InputError('a record must be an object with "scores" by decision')
    check_names(model, record["scores"])
    for name, cells in record["scores"].items():
        ranked.require_every_token(name, cells)
    record, skip = (record, {}) if record.get("skip") is None else closed_record(model, record)
    scores = record["scores"]
    listed = by_name(record.get("labels"), "labels", "decision", model.decisions | model.sources)
    if model.hierarchy:
        pins = {**pins, **by_name(record.get("pins"), "pins", "decision", model.decisions)}
        scores, listed = fill_record(model, scores, listed, pins)
        model = with_listed_terms(model) if model.terms else model
    specs = model.decisions | model.sources
    seen: list[tuple[str, int, str]] = []
    nested = {name: measure(spec, scores[name], seen) for name, spec in specs.items() if name in scores}
    axes = model.axes.fit(seen)
    cells = {name: read_cells(model, spec, nested, axes, listed) for name, spec in model.decisions.items()}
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
            if spec.models and name in listed:  # its models' columns are in order by now, but a factor's are not
                orders[name] = match_columns(spec, label_names(listed[name], name), partial=spec.multi_label).codes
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
        if has_own_labels(model, name):
            tables = stacked_tables(model, name, scores[name], sizes)
        else:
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
    return _ReadRecord(shape, values, factors, {name: keyed.real for name, keyed in keyed_labels.items()}, skip)


def _widened(columns: Any, codes: Ints, width: int) -> Any:
    wide = np.zeros((len(columns), width), columns.dtype)
    wide[:, codes] = columns
    return wide
