"""Long tables, with a row a score: id, decision, label, score. An example's rows may lie anywhere in them."""

import json
import math
import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...base.arrays import Floats, Ints, runs
from ...base.errors import InputError
from ...base.tabular.sheet import POSITION, Sheet, arrow_take, quoted
from ...decoding.inputs.headers import long_columns
from ...decoding.inputs.known import respelt_column
from ...decoding.inputs.labels import complaint_of_name
from ...ground.frame import MOST_TERMS
from ...ground.problem import cell_name
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .chunks import BadRow, RecordChunk, Reject, records_a_chunk
from .score_table import NO_ID, KeyedTable, ScoreTable, as_objects, hash_bins, id_codes, refuse_crowded
from .spool import Rows, Spool, take

ROWS_A_BIN = 1 << 17
_ALWAYS_ALLOWED, _MOST_CELLS_A_LISTED = 100_000, 1000  # of one decision of one example
_CELLS_A_CHUNK = 1 << 19
_SPANS = 1 << 18  # into which the rows are cut, to count how many belong to the examples that start in each


class LongTable(KeyedTable):
    """This is a table with a row for each score."""

    def __init__(self, sheet: Sheet, key: str, decision: str | None) -> None:
        """`decision` is the one that the whole table is for, if it has no column to say so."""
        if key == POSITION:
            raise InputError(f"{sheet.path}: a long table has several rows an example, so it cannot go by position")
        super().__init__(sheet, key)
        cell, label, score = (sheet.find(names) or "" for names in long_columns(decision))
        self._cells = [
            sheet.as_text(cell) if cell else quoted(decision or ""),
            sheet.as_text(label),
            *(sheet.as_numbers([score]) if score else ["1::DOUBLE"]),  # votes need no score
        ]

    def rows(self, rows: int) -> Iterator[Rows]:
        for keys, (cells, labels, scores) in self.keyed(self._cells, rows, False):
            yield keys | {
                "cell": cells,
                "label": labels,
                "score": self.sheet.as_matrix([scores]).ravel().astype(np.float64),
            }


def _unpivoted(table: ScoreTable) -> Iterator[Rows]:
    import pyarrow as pa

    for rows in table.rows(max(ROWS_A_BIN // table.width, 1)):
        for name, labels in table.labels.items():
            example, column = np.divmod(np.arange(rows[name,].size), len(labels) or 1)
            keys = take({key: rows[key] for key in ("id", "hash", "row", "fault")}, example)
            keys["cell"] = pa.array([name]).take(0 * column)
            if labels:
                yield keys | {"label": pa.array(labels).take(column), "score": rows[name,].ravel().astype(np.float64)}
            else:
                yield keys | {"label": pa.array(rows[name,], pa.string()), "score": np.ones(len(example))}


class Pivot:
    """A pivot makes a record of each id's rows, in the order in which the ids first appear."""

    def __init__(
        self, model: Model, tables: Sequence[LongTable | ScoreTable], shared: Mapping[str, Floats], reject: Reject
    ) -> None:
        self._model, self._tables, self._shared, self._reject = model, tables, shared, reject
        self._cell = cache(partial(_parse_cell, model))
        self._step = records_a_chunk(model)
        self._voters = {name: source for name, source in model.sources.items() if source.votes}

    def chunks(self) -> Generator[RecordChunk, None, None]:
        for rows in self._by_example():
            _, starts = runs(rows["first"])
            ids = arrow_take(rows["id"], starts[:-1]).to_pylist()
            columns = [_as_list(rows[name]) for name in ("table", "row", "fault", "cell", "label", "score")]
            self._cell.cache_clear()
            held: list[tuple[Any, Any, str]] = []
            cells = 0
            for name, start, stop in zip(ids, starts.tolist(), starts[1:].tolist(), strict=False):
                tables, numbers, faults, *entries = (column[start:stop] for column in columns)
                try:
                    scores, size = self._scores(tables, numbers, faults, *entries)
                except InputError as error:
                    as_given = json.dumps(list(zip(*entries, strict=True)), ensure_ascii=False)
                    self._reject(BadRow(name or None, str(error), as_given))
                    continue
                place = f"{self._tables[tables[0]].path}, from row {numbers[0] + 1}"
                held.append((name, {"scores": scores | dict(self._shared)}, place))
                # Cells that have no row take room too, so a few rows can fill a chunk.
                cells += size
                if cells >= _CELLS_A_CHUNK or len(held) >= self._step:
                    yield _chunk(held)
                    held, cells = [], 0
            if held:
                yield _chunk(held)

    def _by_example(self) -> Iterator[Rows]:
        most = sum(table.sheet.most_rows * getattr(table, "width", 1) for table in self._tables)
        bins, span = most // ROWS_A_BIN + 1, most // _SPANS + 1
        with Spool(bins, ROWS_A_BIN) as by_hash, Spool(bins, ROWS_A_BIN) as by_position:
            done = 0
            for number, table in enumerate(self._tables):
                for rows in table.rows(ROWS_A_BIN) if isinstance(table, LongTable) else _unpivoted(table):
                    size = len(rows["row"])
                    rows |= {"table": np.full(size, number, np.int32), "place": np.arange(done, done + size)}
                    done += size
                    by_hash.add(rows, hash_bins(rows, bins))
            refuse_crowded(by_hash, 8 * ROWS_A_BIN, self._tables[0].path)
            counts = np.zeros(_SPANS, int)
            for number in range(bins):
                if rows := by_hash.read(number, last_time=False):
                    counts += np.bincount(_first_places(rows) // span, minlength=_SPANS)
            bin_of_span = (np.cumsum(counts) - counts) // ROWS_A_BIN
            for number in range(bins):
                if rows := by_hash.read(number):
                    rows["first"] = _first_places(rows)
                    by_position.add(rows, bin_of_span[rows["first"] // span])
            for number in range(bins):
                if rows := by_position.read(number):
                    yield take(rows, np.argsort(rows["first"], kind="stable"))

    def _scores(
        self,
        tables: list[int],
        rows: list[int],
        faults: list[int],
        cells: list[str],
        labels: list[str],
        scores: list[float],
    ) -> tuple[dict[str, Any], int]:
        """One example's scores, and how many cells they have."""
        if fault := next(filter(None, faults), 0):
            at = faults.index(fault)
            raise InputError(self._tables[tables[at]].complaint(rows[at], fault))
        terms = self._model.terms
        if terms and set(cells) == {terms.name}:
            by_term = dict(zip(labels, scores, strict=True))
            if len(by_term) == len(labels):  # or else the reader of lists settles the repeats
                return {terms.name: by_term}, len(labels)
        entries: dict[str, list[tuple[str, float]]] = {}
        for cell, label, score in zip(cells, labels, scores, strict=True):
            entries.setdefault(cell, []).append((label, score))
        by_index: dict[str, dict[tuple[int, ...], Any]] = {}
        for cell, label_scores in entries.items():
            try:
                name, index = self._cell(cell)
            except InputError as error:
                at = cells.index(cell)
                raise InputError(f"{self._tables[tables[at]].path}, row {rows[at] + 1}: {error}") from None
            by_index.setdefault(name, {}).setdefault(index, []).extend(label_scores)
        for name in by_index.keys() & self._voters.keys():
            by_index[name] = {index: _vote(self._voters[name], listed) for index, listed in by_index[name].items()}
        try:
            grids = {name: _grid(name, by_cell) for name, by_cell in by_index.items()}
        except InputError as error:
            raise InputError(f"{self._tables[tables[0]].path}, from row {rows[0] + 1}: {error}") from None
        nested = {
            name: by_cell[()] if () in by_cell else _nested(grids[name], by_cell) for name, by_cell in by_index.items()
        }
        if self._model.terms:
            nested.setdefault(self._model.terms.name, None)
        return nested, sum(map(math.prod, grids.values()))


def _vote(source: DecisionSpec, entries: list[tuple[str, float]]) -> str | list[str]:
    """The label of a cell's one row, or those of its several. A row with a score of 0 is no vote."""
    labels = [label for label, score in entries if score != 0]
    if len(labels) == 1:
        return labels[0]
    return labels if labels or source.multi_label else ""


def _as_list(column: Any) -> list[Any]:
    values: list[Any] = (column if isinstance(column, np.ndarray) else as_objects(column)).tolist()
    return values


def _chunk(held: Sequence[tuple[Any, Any, str]]) -> RecordChunk:
    ids, records, places = map(list, zip(*held, strict=True))
    return RecordChunk(ids=ids, records=records, places=places)


def _first_places(rows: Rows) -> Ints:
    """For each row, the place of the first one with its id. A row with no id stands alone."""
    (codes,), distinct = id_codes([rows["id"]])
    first = np.full(distinct, rows["place"].max())
    np.minimum.at(first, codes, rows["place"])
    return np.where(rows["fault"] == NO_ID, rows["place"], first[codes])


def _parse_cell(model: Model, text: str) -> tuple[str, tuple[int, ...]]:
    specs = model.decisions | model.sources
    text = text if text in specs else respelt_column(model, text)
    name, _, inside = (text, "", "") if text in specs else text.removesuffix("]").partition("[")
    if name not in specs:
        raise InputError(complaint_of_name(model, name))
    axes = specs[name].axes
    index = inside.split(",") if inside else []
    if len(index) != len(axes) or not all(re.fullmatch(r"\s*[0-9]{1,7}\s*", at) for at in index):
        raise InputError(f"the decision {text!r} should be written {cell_name(name, axes)}")
    return name, tuple(map(int, index))


def _grid(name: str, listed: Collection[tuple[int, ...]]) -> list[int]:
    grid = [max(indices) + 1 for indices in zip(*listed, strict=True)]
    cells = math.prod(grid)
    if cells > MOST_TERMS:
        raise InputError(f"{name} has more than {MOST_TERMS:,} cells")
    if cells > max(_ALWAYS_ALLOWED, _MOST_CELLS_A_LISTED * len(listed)):
        raise InputError(
            f"the indices of {name} make {cells:,} cells, but only {len(listed):,} have scores; "
            "an index is a position within the example, so number them from 0"
        )
    return grid


def _nested(grid: Sequence[int], by_index: Mapping[tuple[int, ...], list[tuple[str, float]]]) -> Any:
    """Cells that have no row are null."""
    cells = np.full(grid, None, object)
    for index, entries in by_index.items():
        cells[index] = entries
    return cells.tolist()
