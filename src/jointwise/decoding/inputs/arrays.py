"""Read a batch given as arrays, tensors or data frames, with the batch axis first."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, equal_groups, row_keys
from ...base.errors import InputError
from ...base.frames import is_frame
from ...engines.scores import Block
from ...ground.numbers import takes_numbers
from ...ground.problem import Shape
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import (
    Batch,
    Group,
    Locate,
    OnFault,
    Ragged,
    as_scores,
    factor_tables,
    locate_row,
    refuse,
)
from .extras import Extras, by_name, one_an_example, read_known_labels, read_lengths, read_missing, read_skips
from .facts import ByFacts, fact_columns, facts_of, readings_of
from .frames import read_frames, require_same_index
from .labels import ColumnOrder, ExampleLabels, Keyed, LabelKeys, check_names, label_names, match_columns, shortlists_of
from .panels import PanelReader, null_cells
from .shortlists import OwnLabels, has_an_empty_list, open_decisions, own_labels
from .unscored import fill_arrays, fill_masks, unscored_zeros


def read_arrays(
    model: Model,
    keys: LabelKeys,
    scores: Mapping[str, Any],
    extras: Extras,
    locate: Locate = locate_row,
    on_fault: OnFault = refuse,
) -> Batch:
    """If `on_fault` returns, a vote that is no label counts as null."""
    check_names(model, scores)
    return _ArrayReader(model, keys, scores, extras, locate, on_fault).batch()


class _ArrayReader:
    """This reads one call's arrays, and sorts its examples into groups."""

    def __init__(
        self,
        model: Model,
        keys: LabelKeys,
        scores: Mapping[str, Any],
        extras: Extras,
        locate: Locate,
        on_fault: OnFault,
    ) -> None:
        self._model, self._locate, self._extras = model, locate, extras
        labels = dict(by_name(extras.get("labels"), "labels", "decision", model.decisions | model.sources))
        frames, self._ids = read_frames(model, scores)
        self._index = next(iter(frames.values())).row_index if frames else None
        self._library = next(iter(frames.values())).library if frames else None
        self._values: dict[str, Floats] = {}
        self._columns: dict[str, ColumnOrder] = {}
        self.size = -1
        labels = {name: frame.labels for name, frame in frames.items()} | labels
        values, panels = {}, PanelReader(scores, frames, extras, locate, on_fault) if model.panels else None
        for name, spec in model.scored.items():
            if panels and name in model.panels:
                labels[name], values[name], _ = panels.read(spec)
            else:
                values[name] = frames[name].values if name in frames else as_scores(scores[name], name)
        self._as_given, self._terms = {name: each.shape for name, each in values.items()}, model.terms
        if model.without_model:
            values |= unscored_zeros(model, self._as_given)
        if model.hierarchy:
            model = self._model = fill_arrays(model, values, labels)
        for name, spec in model.decisions.items():
            self._add(spec, values[name], labels.get(name))
        self._factors = {name: as_scores(scores[name], name) for name in model.factors}
        # For each thing that can differ between examples, a number an example that tells them apart.
        self._differences: list[Array] = []
        self._padded = model.axes.fit(
            (axis, size, name)
            for name, spec in model.decisions.items()
            for axis, size in zip(spec.axes, self._values[name].shape[1:], strict=False)
        )
        self._lengths = read_lengths(extras, self.size, self._padded, locate)
        self._skips = read_skips(model, extras, self.size, self._padded, self._lengths)
        if self._skips:
            self._values = {name: self._skips.closed(name, array) for name, array in self._values.items()}
            self._lengths |= self._skips.lengths
        self._differences += self._lengths.values()
        self._missing = self._read_missing()
        per_cell = [spec for spec in model.decisions.values() if spec.per_cell]
        self._own = {spec.name: self._read_own_labels(spec, labels[spec.name]) for spec in per_cell}
        self._keyed_labels = self._read_keyed_labels(keys, labels)
        self._given = self._read_given()

    def _add(self, spec: DecisionSpec, values: Floats, labels: object) -> None:
        if values.ndim != len(spec.axes) + 2:
            axes = ", ".join(["batch", *spec.axes, "label"])
            raise InputError(f"{spec.name} must be shaped [{axes}], not {list(values.shape)}")
        if self.size not in (-1, len(values)):
            raise InputError(f"{spec.name} has {len(values)} examples, but {next(iter(self._values))} has {self.size}")
        self.size, self._values[spec.name] = len(values), values
        if spec.labels is None:
            if labels is None:
                raise InputError(f'{spec.name} has per-example labels; pass them as labels={{"{spec.name}": ...}}')
            return
        names = spec.labels if labels is None else label_names(labels, spec.name)
        self._columns[spec.name] = match_columns(spec, names)
        if values.shape[-1] != len(names):
            raise InputError(f"{spec.name} has {len(names)} labels, but its scores have {values.shape[-1]} columns")

    def _read_missing(self) -> dict[str, Bools]:
        model = self._model
        given = by_name(self._extras.get("missing"), "missing", "decision", model.decisions | model.sources)
        masks = {name: self._mask(name, mask) for name, mask in given.items() if name in model.decisions}
        for name, spec in model.panels.items():
            is_null = null_cells(spec, self._values[name])
            if is_null.any():
                masks[name] = masks[name] | is_null if name in masks else is_null
        for mask in masks.values():
            if mask.strides[0]:
                self._distinguish(row.tobytes() for row in mask)
        if masks:
            fill_masks(model, masks)
        return masks

    def _mask(self, name: str, given: object) -> Bools:
        """By cell, and for a multi-label decision by label too."""
        mask = read_missing(self._model.decisions[name], given, self._values[name].shape)
        closed: Bools = self._skips.closed(name, mask) if self._skips else mask
        return closed

    def _read_own_labels(self, spec: DecisionSpec, labels: Any) -> list[OwnLabels]:
        """Of each example, for a `per-cell` decision."""
        name, values = spec.name, self._values[spec.name]
        try:
            names = np.broadcast_to(np.array(labels, object), values.shape)
        except ValueError:
            raise InputError(f"the labels of {name} must be shaped like its scores, with None for padding") from None
        if self._skips:
            names = self._skips.closed(name, names)
        by_example = []
        for row in range(self.size):
            axes = self._axes(row)
            grid = [axes[axis] for axis in spec.axes]
            inside: tuple[Any, ...] = (row, *map(slice, grid))
            numbers, listed = (
                each[inside].reshape(math.prod(grid), values.shape[-1]).tolist() for each in (values, names)
            )
            is_null = np.ravel(self._missing[name][inside]) if name in self._missing else [False] * len(numbers)
            cells = {at: cell for at, cell in enumerate(numbers) if not is_null[at]}
            try:
                by_example.append(own_labels(self._model, spec, grid, cells, listed))
            except InputError as error:
                raise InputError(f"{self._locate(name, row)}: {error}") from None
        return by_example

    def _read_keyed_labels(self, keys: LabelKeys, labels: Mapping[str, Any]) -> list[dict[str, Keyed]]:
        decisions = [name for name in self._values if name not in self._columns and name not in self._own]
        if not decisions and not self._own:
            return []
        lists = []
        for name in decisions:
            given = labels[name].tolist() if hasattr(labels[name], "tolist") else labels[name]
            nested = isinstance(given, Sequence) and all(
                isinstance(entry, list | tuple | np.ndarray) for entry in given[:1]
            )
            lists.append(one_an_example(given, f"labels of {name}", self.size) if nested else [given] * self.size)
        known: dict[tuple[int, ...], dict[str, Keyed]] = {}
        by_example = []
        for row in range(self.size):
            entries = [by_row[row] for by_row in lists]
            shortlists = {name: by_row[row].shortlists for name, by_row in self._own.items()}
            if (identity := tuple(map(id, [*entries, *shortlists.values()]))) not in known:
                names = {name: label_names(entry, name) for name, entry in zip(decisions, entries, strict=True)}
                for name, texts in names.items():
                    if not 0 < len(texts) <= (columns := self._values[name].shape[-1]):
                        raise InputError(f"row {row}: {name} has {len(texts)} labels, but {columns} columns of scores")
                known[identity] = keys.of(names, shortlists)
            by_example.append(known[identity])
        for name in [*decisions, *self._own]:
            self._distinguish((keyed[name].labels, keyed[name].shortlists) for keyed in by_example)
        return by_example

    def _read_given(self) -> dict[str, Array]:
        model = self._model
        any_axes = not model.across_facts and not self._skips
        columns = fact_columns(self._extras.get("given"), model.facts + model.across_facts, self.size, any_axes)
        if self._skips:
            columns = self._skips.closed_facts(model, columns)
        self._across = {name: columns[name] for name in model.across_facts if name in columns}
        return {name: columns[name] for name in model.facts if name in columns}

    def _distinguish_facts(self) -> None:
        rows = zip(*(column.tolist() for column in self._given.values()), strict=True)
        self._distinguish(readings_of(self._model, dict(zip(self._given, row, strict=True))) for row in rows)

    def _split_by_facts(self) -> list[Group]:
        self._distinguish_facts()
        return self._groups()

    def _distinguish(self, keys: Iterable[object]) -> None:
        numbers: dict[object, int] = {}
        self._differences.append(np.array([numbers.setdefault(key, len(numbers)) for key in keys], int))

    def batch(self) -> Batch:
        groups: Sequence[Group]
        has_numbers = bool(self._given) and takes_numbers(self._model)
        if self._given and not has_numbers:
            self._distinguish_facts()
        if has_numbers:
            groups = ByFacts(self._groups(with_facts=False), self._given, self._split_by_facts)
        elif (
            self.size
            and len(self._differences) == 1
            and not self._keyed_labels
            and list(self._lengths) == list(self._model.axes.free) != []
        ):
            groups = self._ragged()
        else:
            groups = self._groups()
        grids = {
            name: values.shape[1 : None if self._model.decisions[name].multi_label else -1]
            for name, values in self._values.items()
        }
        batch = Batch(self.size, groups, self._locate, grids, self._ids)
        batch.index, batch.facts, batch.library, batch.skips = self._index, self._across, self._library, self._skips
        for name in self._model.facts + self._model.across_facts:
            if (given := self._extras.get("given")) is not None and name in (self._across | self._given):
                require_same_index(given if is_frame(given) else given[name], "given", batch)
        batch.shapes = {name: self._as_given.get(name, array.shape) for name, array in self._values.items()}
        batch.columns = {name: codes for name, (_, codes) in self._columns.items() if codes is not None}
        if self._model.hierarchy:
            self._as_the_columns_were_given(batch, grids)
        if (pins := self._extras.get("pins")) is not None:
            batch.pins = read_known_labels(self._model, pins, "pins", batch)
        return batch

    def _as_the_columns_were_given(self, batch: Batch, grids: dict[str, tuple[int, ...]]) -> None:
        """Marginals have only the columns that the scores had. Labels have every term, as any may be implied."""
        columns = dict(batch.columns)
        for name, shape in self._as_given.items():
            if name in self._columns and shape[-1] < self._values[name].shape[-1]:
                columns[name] = columns.get(name, np.arange(shape[-1]))[: shape[-1]]
        if (terms := self._terms) and terms.name not in self._columns:
            grids[terms.name] = (len(terms.codes),)
            names = self._keyed_labels[0][terms.name].labels if self._keyed_labels else ()
            columns[terms.name] = np.array([terms.codes[name] for name in names], int)
        batch.columns = columns

    def _ragged(self) -> Ragged:
        whole = self._group(np.arange(self.size), whole=True)
        return Ragged(whole, self._differences[0], self._groups, self._ragged_copies)

    def _ragged_copies(self) -> Ragged:
        reader = copy(self)
        reader._values = {name: values.copy("K") for name, values in self._values.items()}
        reader._factors = {name: tables.copy("K") for name, tables in self._factors.items()}
        return reader._ragged()

    def _groups(self, with_facts: bool = True) -> list[Group]:
        parts = [np.arange(self.size)] if self.size else []
        if self._differences:
            parts = equal_groups(row_keys(np.stack(self._differences, axis=1)))
        return [self._group(rows, with_facts=with_facts) for rows in parts]

    def _axes(self, row: int) -> dict[str, int]:
        if not self._lengths:
            return self._padded
        seen = [(axis, int(sizes[row]), "`lengths`") for axis, sizes in self._lengths.items()]
        try:
            return self._model.axes.fit(seen, self._padded)
        except InputError as error:
            raise InputError(f"{self._locate('', row)}: {error}") from None

    def _group(self, rows: Ints, whole: bool = False, with_facts: bool = True) -> Group:
        """If `whole`, with its padding."""
        model, first = self._model, int(rows[0])
        picked = slice(None) if len(rows) == self.size else rows  # the usual whole batch is not copied
        axes = self._padded if whole else self._axes(first)
        blocks, example_labels, shape_labels, present, sizes = {}, {}, [], [], {}
        for name, spec in model.decisions.items():
            labels, codes = self._columns.get(name) or (self._keyed_labels[first][name].labels, None)
            sizes[name] = len(labels or spec.labels or ())
            if spec.labels is None:
                example_labels[name] = [self._keyed_labels[row][name].real for row in rows.tolist()]
            if spec.labels and not (spec.axes or spec.multi_label or self._missing):  # one cell, as it was given
                blocks[name], there = Block(self._values[name][picked, None], codes), None
            elif spec.per_cell:
                blocks[name] = Block(np.array([self._own[name][row].values for row in rows.tolist()]))
                inside: tuple[Any, ...] = (first, *(slice(axes[axis]) for axis in spec.axes))
                is_null = np.ravel(self._missing[name][inside]) if name in self._missing else np.zeros(0, bool)
                there = (~is_null).tobytes() if is_null.any() else None
            else:
                cells = tuple([slice(axes[axis]) for axis in spec.axes])
                blocks[name], there = self._cells(
                    spec, (picked, *cells, slice(sizes[name])), first, example_labels.get(name, [])
                )
            shape_labels.append(labels)
            present.append(there)
        factors = {name: self._factor(name, picked, sizes) for name in model.factors}
        shared = tuple([self._factors[name].ndim == len(spec.cells) for name, spec in model.factors.items()])
        given = facts_of(model, {name: values[first] for name, values in self._given.items() if with_facts})
        shortlists = shortlists_of(self._keyed_labels[first]) if self._own else ()
        emptied = [name for name, cells in shortlists if has_an_empty_list(cells)]
        nulls = [name for name, flags in zip(model.decisions, present, strict=True) if flags is not None]
        shape = Shape(
            tuple(axes.values()),
            tuple(shape_labels),
            tuple(present),
            shared,
            given,
            shortlists=shortlists,
            open=open_decisions(model, emptied, nulls),
        )
        return Group(shape, rows, blocks, factors, example_labels)

    def _cells(
        self, spec: DecisionSpec, index: tuple[Any, ...], first: int, example_labels: list[ExampleLabels]
    ) -> tuple[Block, bytes | None]:
        """The indexed scores without the missing cells, and the flags of those that are there."""
        values = _in_code_order(self._values[spec.name][index], example_labels)
        mask = self._missing[spec.name][(first, *index[1:-1])] if spec.name in self._missing else None
        codes = self._columns[spec.name].codes if spec.labels else None
        if spec.multi_label:
            order = index[-1] if codes is None else np.argsort(codes)
            values, mask, codes = values[..., order, None], None if mask is None else mask[..., order], None
        values = values.reshape(len(values), -1, values.shape[-1])
        if mask is None or not mask.any():
            return Block(values, codes), None
        there = ~np.ravel(mask)
        return Block(values[:, there], codes), there.tobytes()

    @cached_property
    def _are_as_declared(self) -> bool:
        """Whether every decision's columns are its declared labels, in order."""
        in_order = [name for name, columns in self._columns.items() if columns.codes is None]
        return len(in_order) == len(self._model.decisions)

    def _factor(self, name: str, picked: Ints | slice, sizes: Mapping[str, int]) -> Floats:
        tables, cells = self._factors[name], self._model.factors[name].cells
        if tables.ndim == len(cells):
            tables = tables[None, None]
        elif tables.ndim == len(cells) + 2 and len(tables) == self.size:
            tables = tables[picked]
        else:
            labels = ", ".join(f"{cell.decision} label" for cell in cells)
            raise InputError(
                f"{name} must be shaped [{labels}] or [batch, instance, {labels}], not {list(tables.shape)}"
            )
        if self._are_as_declared:
            return factor_tables(self._model, name, tables, {}, sizes)
        unpadded = [slice(None if cell.decision in self._columns else sizes[cell.decision]) for cell in cells]
        orders = {cell.decision: self._columns[cell.decision].codes for cell in cells if cell.decision in self._columns}
        return factor_tables(self._model, name, tables[(..., *unpadded)], orders, sizes)


def _in_code_order(values: Floats, labels: list[ExampleLabels]) -> Floats:
    if all(example.columns is None for example in labels):
        return values
    columns = np.array([example.columns or range(values.shape[-1]) for example in labels])
    return np.take_along_axis(values, columns.reshape(len(labels), *[1] * (values.ndim - 2), -1), -1)
