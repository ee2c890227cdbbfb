"""Gold, pins and facts, from tables that are read by id."""

import difflib
import json
import marshal
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from ...base.errors import InputError, JointwiseWarning, first_repeat, listing
from ...base.ids import id_key
from ...base.names import folded
from ...base.tabular.sheet import POSITION, Sheet
from ...decoding.inputs.known import is_added_to_output, known_from_columns, respelt_column
from ...decoding.inputs.terms import term_column
from ...schema.language.fact_uses import facts_compared_with_text, facts_read_as_labels
from ...schema.language.numbers import has_decimal_comma
from ...schema.model import Model
from .answers import unguarded
from .chunks import rows_a_chunk
from .spool import IdStore

_ROWS_AT_A_TIME = 1 << 16
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]\d+)?")
_WORDS = {"nan": None, "true": True, "false": False}


class KnownTable:
    """This is a table of gold or pins. An example that has no row has no labels."""

    def __init__(self, model: Model, sheet: Sheet, key: str, store: IdStore, strict: bool) -> None:
        """Pins are `strict`: a misspelt decision, or an id that matches nothing, is an error."""
        self._model, self._path, self._store, self._strict = model, sheet.path, store, strict
        self._found = self._lacking = 0
        self._by_position = key == POSITION
        self._has_warned = False
        self._nameless = False  # whether some bad row had no id
        spelt = {column: respelt_column(model, unguarded(column)) for column in sheet.columns if column != key}
        listing_terms = term_column(model.terms, spelt.values()) if model.terms else None
        if model.terms and listing_terms and listing_terms not in model.decisions:
            spelt = {column: model.terms.name if name == listing_terms else name for column, name in spelt.items()}
        if repeated := first_repeat(spelt.values()):
            raise InputError(f"{sheet.path}: the column {repeated!r} is there twice")
        for column in [column for column, name in spelt.items() if strict and _is_a_note(model, name)]:
            _warn(f"{sheet.path}: ignoring the column {column!r}, which names no decision")
            del spelt[column]
        try:
            known = known_from_columns(model, dict.fromkeys(spelt.values(), ()), strict)
        except InputError as error:
            raise InputError(f"{sheet.path}: {error}") from None
        used = {column: name for column, name in spelt.items() if name in known or name.partition("[")[0] in known}
        unused = [column for column in spelt if column not in used]
        if unused and not strict:
            for name in (name for name in model.decisions if name not in known):
                _warn(f"{sheet.path} has no column for {name}; it does not use {listing(unused)}")
        self._columns = list(used.values())
        if model.terms and model.terms.name in self._columns:
            self._load_long(sheet, [key, *used], 1 + self._columns.index(model.terms.name))
        else:
            self._load(sheet, [key, *used])

    def _load(self, sheet: Sheet, columns: list[str]) -> None:
        done = 0
        for texts in sheet.texts(columns, rows_a_chunk(16 * len(columns))):
            ids, *cells = ([unguarded(cell) for cell in column] for column in texts)
            rows = list(zip(range(done + 1, done + len(ids) + 1), *cells, strict=True))
            done += len(ids)
            if self._store.add(zip(ids, map(marshal.dumps, rows), strict=True)) < len(ids):
                for name, (row, *_) in zip(ids, rows, strict=True):
                    first = marshal.loads(self._store.get(name))[0]
                    if first != row:
                        raise InputError(f"{self._path}: the id {name!r} is in both row {first} and row {row}")

    def _load_long(self, sheet: Sheet, columns: list[str], term: int) -> None:
        """An id has a row for each term, anywhere in the table. Its other labels may be on any of them."""
        done = 0
        for texts in sheet.texts(columns, rows_a_chunk(16 * len(columns))):
            names, *cells = ([unguarded(cell) for cell in column] for column in texts)
            rows = list(zip(map(id_key, names), *cells, strict=True))
            ids = list(dict.fromkeys(row[0] for row in rows))
            merged = {
                name: marshal.loads(stored) for name, stored in zip(ids, self._store.pop(ids), strict=True) if stored
            }
            for number, row in enumerate(rows, done + 1):
                labels = merged.get(row[0])
                if labels is None:
                    labels = merged[row[0]] = [number, *row[1:term], [], *row[term + 1 :]]
                for at, cell in enumerate(row):
                    if at == term:
                        labels[at].append(cell)
                    elif at and cell and cell != labels[at]:
                        if labels[at]:
                            raise InputError(
                                f"{self._path}, row {number}: the id {row[0]!r} has a second {columns[at]}"
                            )
                        labels[at] = cell
            self._store.add((name, marshal.dumps(labels)) for name, labels in merged.items())
            done += len(rows)

    def unscored(self, most: int) -> list[str]:
        """Some of the ids that are left, unless none has matched, which is likelier to be a mistake."""
        ids = self._store.some_left(most) if self._found and not self._nameless else []
        if ids and not self._has_warned:
            self._has_warned = True
            _warn(f"{self._path}: ids that have no scores, such as {listing(ids[:3])}, count as having no term")
        return ids

    def of(self, ids: Sequence[Any]) -> tuple[dict[str, list[Any]], list[bool]]:
        """By decision, these examples' labels; and whether each has a row."""
        stored = self._store.pop(list(map(str, ids)))
        lacking = stored.count(None)
        blank = ("",) * (len(self._columns) + 1)
        self._found += len(ids) - lacking
        self._lacking += lacking
        rows = [blank if row is None else marshal.loads(row) for row in stored]
        columns = {name: [row[at] for row in rows] for at, name in enumerate(self._columns, 1)}
        return known_from_columns(self._model, columns, self._strict), [row is not None for row in stored]

    def excuse(self, name: Any) -> None:
        """The example was a bad row, so it is no surprise that its labels go unused."""
        if name is None:
            self._nameless = True
        else:
            self._found += self._store.pop([str(name)]) != [None]

    def finish(self) -> None:
        """Once all the scores have been seen, complain of ids that were not among them."""
        unmatched = self._store.some_left()
        if self._by_position and (unmatched or self._lacking) and not self._nameless:
            raise InputError(
                f"{self._path} goes by position, but has {'more' if unmatched else 'fewer'} rows than the scores"
            )
        if unmatched and (self._strict or not self._found) and not self._nameless:
            row, name = min((marshal.loads(self._store.get(name))[0], name) for name in unmatched)
            raise InputError(f"{self._path}, row {row}: the scores have no id {name!r}")
        if unmatched and (self._lacking or self._strict):
            doubt = "unless they were bad rows" if self._nameless else "and some of their ids have no gold"
            _warn(f"{self._path}: the scores have no id {listing(unmatched)}, {doubt}")


def _is_a_note(model: Model, column: str) -> bool:
    """Whether a column is neither one of the output's nor a decision misspelt."""
    if is_added_to_output(column) or column in model.decisions:
        return False
    return not difflib.get_close_matches(folded(column.partition("[")[0]), list(map(folded, model.decisions)))


def _warn(message: str) -> None:
    warnings.warn(message, JointwiseWarning, 3)


class FactTable:
    """This is a table whose columns are facts."""

    def __init__(
        self, model: Model, sheet: Sheet, key: str, columns: Mapping[str, str], store: IdStore, has_scores: bool
    ) -> None:
        """`columns` has each fact's. If the table also `has_scores`, their reader reports its faulty rows."""
        self._sheet, self._store, self._has_scores = sheet, store, has_scores
        self._names = list(columns)
        self._columns = [key, *columns.values()]
        self._read = {*model.facts, *(fact for rule in model.across for fact in rule.spec.usage.facts)}
        self._labels = {label for spec in model.decisions.values() for label in spec.codes}
        rules = [*model.parts, *(rule.spec for rule in model.across)]
        self._texts = {fact for rule in rules for fact in facts_compared_with_text(rule)}
        self._spelt = {fact for rule in rules for fact in facts_read_as_labels(rule)}
        self._in_step: Iterator[tuple[Any, ...]] | None = self._rows()

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        sheet = self._sheet
        if self._has_scores:
            batches = sheet.stream(list(map(sheet.as_text, self._columns)), _ROWS_AT_A_TIME)
            pieces: Iterator[list[list[str]]] = ([each.to_pylist() for each in batch.columns] for batch in batches)
        else:
            pieces = sheet.texts(self._columns, _ROWS_AT_A_TIME)
        return chain.from_iterable(zip(map(unguarded, ids), *cells, strict=True) for ids, *cells in pieces)

    def of(self, ids: Sequence[Any]) -> dict[str, list[Any]]:
        """While the table has the scores' order, it is only read beside them."""
        names = [str(name).strip() for name in ids]
        rows = list(islice(self._in_step or (), len(names)))
        if [row[0] for row in rows] != names:
            self._load()
            stored = self._store.pop(names)
            if None in stored:
                raise InputError(f"{self._sheet.path} has no facts for the id {names[stored.index(None)]!r}")
            rows = [marshal.loads(row) for row in stored if row]
        return {name: self._values(name, [row[at] for row in rows]) for at, name in enumerate(self._names, 1)}

    def finish(self) -> None:
        if self._in_step and next(self._in_step, None):
            self._load()  # the rest may repeat an id

    def _load(self) -> None:
        rows = self._rows() if self._in_step else iter(())
        self._in_step = None
        while some := list(islice(rows, _ROWS_AT_A_TIME)):
            if self._store.add((row[0], marshal.dumps(row)) for row in some) < len(some) and not self._has_scores:
                for row in (row for row in some if marshal.loads(self._store.get(row[0])) != row):
                    raise InputError(f"{self._sheet.path}: the id {row[0]!r} is on two rows, with different facts")

    def _values(self, name: str, cells: list[str]) -> list[Any]:
        """A fact that only groups the rows stays text, so that 1.10 is not 1.1."""
        if name not in self._read:
            return [cell or None for cell in cells]
        return list(map({cell: self._value(name, unguarded(cell)) for cell in set(cells)}.__getitem__, cells))

    def _value(self, name: str, text: str) -> object:
        """How the rules use a fact settles whether `10` is text or a number, which one cell cannot show."""
        if text[:1] in ("[", "{"):
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
                return text if text in self._labels and str(value) != text else value
        if name in self._texts or not text:
            return text or None
        if text.lower() in _WORDS and text not in self._labels:
            return _WORDS[text.lower()]
        if _NUMBER.fullmatch(text):
            with suppress(ValueError):  # Python refuses a whole number of thousands of digits
                value = json.loads(text)
                return text if text in self._labels and str(value) != text else value
        if has_decimal_comma(text) and name not in self._spelt:
            return float(text.replace(",", "."))
        return text
