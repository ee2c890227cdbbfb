"""Facts from the columns of a table, by id."""

import json
import marshal
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from ...base.errors import InputError
from ...base.tabular.sheet import Sheet
from ...schema.language.fact_uses import facts_compared_with_text, facts_read_as_labels
from ...schema.language.numbers import has_decimal_comma
from ...schema.model import Model
from .answers import unguarded
from .id_store import IdStore

_ROWS_AT_A_TIME = 1 << 16
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]\d+)?")
_WORDS = {"nan": None, "true": True, "false": False}


class FactTable:
    def __init__(
        self, model: Model, sheet: Sheet, key: str, columns: Mapping[str, str], store: IdStore, has_scores: bool
    ) -> None:
        """`columns` has each fact's. If the table also `has_scores`, their reader reports its faulty rows."""
        self._sheet, self._store, self._has_scores = sheet, store, has_scores
        self._names, self._columns = list(columns), [key, *columns.values()]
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
        rows, self._in_step = self._rows() if self._in_step else iter(()), None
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
