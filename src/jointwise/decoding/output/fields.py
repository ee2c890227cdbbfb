"""What is written about each answer: as records, or as the columns of a table."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from ...base.arrays import Array
from ...base.ids import ids_at
from ...ground.check import broken_instances
from ...ground.problem import INFEASIBLE, STATUS_NAMES, cell_name
from ...schema.model import Model
from ..caveats import DRAW, ERROR, errors_of
from ..decoded import Decoded, Ranking
from ..inputs.batch import Batch
from ..inputs.known import OUTPUT_PREFIX
from ..naming import (
    BrokenRule,
    as_matrix,
    broken_rules,
    cell_codes,
    cell_labels,
    cell_marginals,
    nested_labels,
    own_lists,
    padded,
    term_marginals,
    terms_that_hold,
    variable_names,
)
from ..runner import Runtime
from ..withholding import ANSWERED, how_answered
from .columns import Coded, Column, Columns

# The names of the columns, for each example; and marks [example, column].
Marks: TypeAlias = tuple[Callable[[int], Sequence[str]], Array]

ADDITIONS = ("changed", "broken", "margin", "probability", "marginals", ERROR)


def has_fixed_columns(model: Model, wanted: Collection[str]) -> bool:
    """Whether a table's columns are known before any example is."""
    varying = any(spec.axes or (spec.multi_label and spec.labels is None) for spec in model.decisions.values())
    return not varying and "marginals" not in wanted


def _at(by_name: Mapping[str, Any], row: int) -> dict[str, Any]:
    return {name: by_row[row] for name, by_row in by_name.items()}


class Fields:
    """These are a batch's answers, ready to be written as records or as columns."""

    def __init__(
        self,
        runtime: Runtime,
        batch: Batch,
        ranking: Ranking,
        wanted: Collection[str],
        ranked: bool,
        labelled: bool = True,
    ) -> None:
        """Unless the answers are `labelled`, they are only probabilities."""
        self._labelled = labelled
        self._runtime, self._parts, self._wanted = runtime, ranking.parts, wanted
        self._skips = batch.skips and batch.skips.take(ranking.examples)
        self._grids = batch.grids
        self._size = len(ranking.examples)
        ids = range(batch.size) if batch.ids is None else batch.ids
        self._ids = ids_at(ids, ranking.examples) if ranked else ids
        self._ranks = {}
        if ranked:
            name = DRAW if any(DRAW in part.measures for part in self._parts) else "rank"
            self._ranks[name] = np.arange(1, self._size + 1) - np.searchsorted(ranking.examples, ranking.examples)

    def records(self) -> Iterator[dict[str, Any]]:
        return self._label_records() if self._labelled else self._probability_records()

    def _probability_records(self) -> Iterator[dict[str, Any]]:
        found = {name: self._nested_marginals(name) for name in self._runtime.model.decisions}
        for row, (example, status) in enumerate(zip(self._ids, self._states()["status"].codes, strict=True)):
            probabilities = _at(found, row)
            yield {"id": example, "probabilities": probabilities if status < INFEASIBLE else None}

    def _label_records(self) -> Iterator[dict[str, Any]]:
        names = self._runtime.model.decisions
        states = {name: cell_variables.texts() for name, cell_variables in self._states().items()}
        labels = {name: nested_labels(self._parts, name, self._size, self._skips) for name in names}
        numbers = {name: values.tolist() for name, values in self._numbers().items()}
        lists = self._lists()
        if "broken" in self._wanted:
            lists["broken"] = [[asdict(each) for each in broken] for broken in self._broken()]
        marginals = {name: self._nested_marginals(name) for name in names if "marginals" in self._wanted}
        is_given_up = (self._errors() > self._runtime.options.tolerance).tolist() if marginals else []
        for row, example in enumerate(self._ids):
            answered = not math.isnan(numbers["objective"][row])
            record: dict[str, Any] = {"id": example}
            record |= {name: int(ranks[row]) for name, ranks in self._ranks.items()}
            record["decisions"] = _at(labels, row) if answered else None
            record |= _at(states, row)
            record |= {name: values[row] if math.isfinite(values[row]) else None for name, values in numbers.items()}
            record |= _at(lists, row)
            if marginals:
                record["marginals"] = _at(marginals, row) if answered and not is_given_up[row] else None
            yield record

    def long_columns(self) -> Columns:
        """A row for each term of the multi-label hierarchy that holds, or has a probability; else one with no term."""
        spec = self._runtime.model.terms
        assert spec
        yes = (terms_that_hold if self._labelled else term_marginals)(self._parts, spec)
        bare = np.flatnonzero(np.bincount(yes.rows, minlength=self._size) == 0)
        rows = np.concatenate([yes.rows, bare])
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        nodes = np.concatenate([yes.nodes, np.full(len(bare), -1)])[order].astype(np.int32)
        columns = {name: column.take(rows) for name, column in self.columns(omit=spec.name).items()}
        columns[spec.name] = Column(
            Coded(nodes, spec.labels or ()), (1, list(self._runtime.model.decisions).index(spec.name))
        )
        if "marginals" in self._wanted:
            matrix = as_matrix(term_marginals(self._parts, spec), self._size, spec)
            probabilities = np.where(nodes < 0, np.nan, matrix[rows, nodes]) if len(rows) else np.zeros(0)
            columns[f"P({spec.name})"] = Column(probabilities, (3,))
        return dict(sorted(columns.items(), key=lambda entry: entry[1].place))

    def columns(self, omit: str | None = None) -> Columns:
        if not self._labelled:
            return {"id": Column(self._ids), **self.marginal_columns(omit)}
        names, lists = self._runtime.model.decisions, self._lists()
        if "broken" in self._wanted:
            lists["broken"] = [list(dict.fromkeys(each.rule for each in broken)) for broken in self._broken()]
        added = {**self._states(), **self._numbers()}
        added |= {name: np.array(["; ".join(entries) for entries in values], object) for name, values in lists.items()}

        def apart(by_name: dict[str, Any]) -> dict[str, Any]:
            return {OUTPUT_PREFIX * (name in names) + name: values for name, values in by_name.items()}

        added = apart(added)
        columns = {name: Column(values) for name, values in {"id": self._ids, **apart(self._ranks)}.items()}
        for number, name in enumerate(names):
            if name != omit:
                columns |= self._label_columns(name, (1, number))
        columns |= {name: Column(values, (2,)) for name, values in added.items()}
        return columns | self.marginal_columns(omit) if "marginals" in self._wanted else columns

    def marginal_columns(self, omit: str | None = None) -> Columns:
        decisions = [(at, name) for at, name in enumerate(self._runtime.model.decisions) if name != omit]
        return {key: column for at, name in decisions for key, column in self._marginal_columns(name, (3, at)).items()}

    def _states(self) -> dict[str, Coded]:
        statuses = padded(self._parts, lambda part: part.answers.status, (self._size,), np.array(INFEASIBLE))
        states = {"status": Coded(statuses, STATUS_NAMES)}
        if "answered" in self._wanted:
            states["answered"] = Coded(how_answered(self._runtime.model, self._parts, self._size), ANSWERED)
        return states

    def _broken(self) -> list[list[BrokenRule]]:
        return broken_rules(self._parts, self._size, self._runtime.planner.problem)

    def _numbers(self) -> dict[str, Array]:
        def of(name: str) -> Array:
            return padded(
                self._parts,
                lambda part: part.measures.get(name, part.answers.objective),
                (self._size,),
                np.array(np.nan),
            )

        numbers: dict[str, Array] = {
            name: of(name) for name in ("objective", "margin", "probability") if name in ("objective", *self._wanted)
        }
        if ERROR in self._wanted:
            numbers[ERROR] = self._errors()
        return numbers

    def _errors(self) -> Array:
        return padded(self._parts, errors_of, (self._size,), np.array(np.nan))

    def _placed(self, name: str, values: Array, rows: Array, blank: Array) -> Array:
        """Values [row, *axes, ...] in the caller's positions, and no wider than the scores were."""
        values = values[(slice(None), *map(slice, self._grids[name]))] if self._grids else values
        return self._skips.placed(name, values, rows, blank) if self._skips else values

    def _lists(self) -> dict[str, list[list[Any]]]:
        makers = {"changed": ("changed", self._changed), "broken": ("broken_before", self._broken_before)}
        return {field: self._marked(make) for name, (field, make) in makers.items() if name in self._wanted}

    def _marked(self, make: Callable[[Decoded], Marks]) -> list[list[Any]]:
        """For each row, the names that are marked in it."""
        found: list[list[Any]] = [[] for _ in range(self._size)]
        for part in self._parts:
            names, marks = make(part)
            for member, at in np.argwhere(marks).tolist():
                name = names(member)[at]
                if name not in found[part.rows[member]]:
                    found[part.rows[member]].append(name)
        return found

    def _changed(self, part: Decoded) -> Marks:
        labels = {name: layout.label_lists for name, layout in part.layouts.items()}
        by_row = cache(lambda row: variable_names(part.layouts, labels, self._skips, row)[0])

        def names(member: int) -> Sequence[str]:
            return by_row(int(part.rows[member]) if self._skips else 0)

        return names, (part.answers.codes != self._argmax(part)) & (part.answers.codes >= 0)

    def _broken_before(self, part: Decoded) -> Marks:
        problem = self._runtime.planner.problem(part.shape)
        names = [rule.name for rule in problem.rules]
        return lambda _: names, broken_instances(problem, self._argmax(part))

    def _argmax(self, part: Decoded) -> Array:
        """Each model's own. A decision with no model has the answer's."""
        argmax = part.answers.argmax.copy()
        for cells in (at.cells for name, at in part.layouts.items() if name in self._runtime.model.without_model):
            argmax[:, cells] = part.complete().answers.codes[:, cells]
        return argmax

    def _label_columns(self, name: str, place: tuple[int, ...]) -> Columns:
        """A column for each cell that any example has: `level1`, `tag[3]`, `relation[0,2]` or `topic[sport]`."""
        spec = self._runtime.model.decisions[name]
        if spec.labels and not spec.axes and not spec.multi_label:
            codes = padded(self._parts, lambda part: cell_codes(part, name), (self._size,), np.array(-1, np.int32))
            return {name: Column(Coded(codes, spec.labels), place)}
        if spec.terms:
            shape = self._size, len(spec.terms)
            codes = padded(
                self._parts, lambda part: cell_codes(part, name).astype(np.int8), shape, np.array(-1, np.int8)
            )
            return {
                cell_name(name, [term]): Column(term_codes, place)
                for term, term_codes in zip(spec.codes, codes.T.copy(), strict=True)
            }
        blank = np.array(-1, np.int8) if spec.multi_label else np.array(None)
        cells: dict[tuple[Any, ...], Array] = {}
        if not spec.axes:  # these columns are there even if no example is
            known = [(label,) for label in spec.labels or ()] if spec.multi_label else [()]
            cells = {index: np.full(self._size, blank) for index in known}
        for part in self._parts:
            values = self._placed(name, (cell_codes if spec.multi_label else cell_labels)(part, name), part.rows, blank)
            self._fill(cells, blank, part.rows, values, part.layouts[name].labels if spec.multi_label else None)
        return {
            cell_name(name, index): Column(cells[index], (*place, *index[: len(spec.axes)]))
            for index in sorted(cells, key=lambda index: index[: len(spec.axes)])
        }

    def _marginal_columns(self, name: str, place: tuple[int, ...]) -> Columns:
        """`P(level1=cat)`, `P(tag[3]=B)`, or for a multi-label decision `P(topic[sport])`."""
        spec = self._runtime.model.decisions[name]
        cells: dict[tuple[Any, ...], Array] = defaultdict(lambda: np.full(self._size, np.nan))
        if spec.per_cell:
            for row, by_cell in self._own_marginals(name):
                for index, by_label in np.ndenumerate(by_cell):
                    for label, probability in by_label.items():
                        cells[*index, label][row] = probability
        else:
            for rows, values, labels in self._marginals(name):
                self._fill(cells, np.array(np.nan), rows, values, labels)
        columns = {}
        for index in sorted(cells, key=lambda index: index[:-1]):
            event = cell_name(name, index) if spec.multi_label else f"{cell_name(name, index[:-1])}={index[-1]}"
            columns[f"P({event})"] = Column(cells[index], (*place, *index[:-1]))
        return columns

    def _fill(
        self,
        cells: dict[tuple[Any, ...], Array],
        blank: Array,
        rows: Array,
        values: Array,
        labels: Sequence[str] | None,
    ) -> None:
        """Put values [row, *axes], with a last axis of labels if those are given, in the columns of their indices."""
        axes: list[Sequence[Any]] = [range(length) for length in values.shape[1:]]
        indices = product(*axes) if labels is None else product(*axes[:-1], labels)
        for index, column in zip(indices, values.reshape(len(rows), -1).T, strict=True):
            if index not in cells:
                cells[index] = np.full(self._size, blank)
            cells[index][rows] = column

    def _marginals(self, name: str) -> Iterator[tuple[Array, Array, Sequence[str]]]:
        """Rows, their marginals [row, *axes, label], and the labels that those rows share."""
        spec = self._runtime.model.decisions[name]
        if spec.terms and self._size:
            matrix = as_matrix(term_marginals(self._parts, spec), self._size, spec)
            yield np.arange(self._size), matrix.toarray(), spec.labels or ()
            return
        for part in self._parts:
            values = cell_marginals(part, name, None)
            values = self._skips.placed(name, values, part.rows, np.array(0.0)) if self._skips else values
            if name not in part.labels:
                yield part.rows, values, part.layouts[name].labels
            for member, example_labels in enumerate(part.labels.get(name, ())):
                yield part.rows[member : member + 1], values[member : member + 1], example_labels.as_given()

    def _own_marginals(self, name: str) -> Iterator[tuple[int, Array]]:
        """For a `per-cell` decision: each row, with a mapping from labels to probabilities in each cell."""
        for part in self._parts:
            lists = own_lists(part, name)
            values = cell_marginals(part, name, None)
            mappings = np.empty(lists.shape[:-1], object)
            for index in np.ndindex(mappings.shape):
                pairs = zip(lists[index], values[index].tolist(), strict=True)
                mappings[index] = {label: p for label, p in pairs if label is not None and not math.isnan(p)}
            if self._skips:
                mappings = self._skips.placed(name, mappings, part.rows, np.array({}))
            for member, row in enumerate(part.rows.tolist()):
                by_cell = mappings[member, ...]
                yield row, self._skips.cut(name, row, by_cell) if self._skips else by_cell

    def _nested_marginals(self, name: str) -> dict[int, Any]:
        def by_label(nested: Array, labels: Sequence[str]) -> object:
            if nested.ndim > 1:
                return [by_label(inner, labels) for inner in nested]
            return {label: p for label, p in zip(labels, nested.tolist(), strict=True) if not math.isnan(p)}

        spec = self._runtime.model.decisions[name]
        if spec.terms:
            by_term: dict[int, Any] = {row: {} for row in range(self._size)}
            for row, node, marginal in zip(*(each.tolist() for each in term_marginals(self._parts, spec)), strict=True):
                by_term[row][spec.label(node)] = marginal
            return by_term
        if spec.per_cell:
            return {row: by_cell.tolist() for row, by_cell in self._own_marginals(name)}
        found = self._marginals(name)
        return {
            row: by_label(self._skips.cut(name, row, marginals) if self._skips else marginals, labels)
            for rows, values, labels in found
            for row, marginals in zip(rows.tolist(), values, strict=True)
        }
