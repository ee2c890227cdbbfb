"""Runs of examples as they come out of files: small enough to hold, and plain enough to send to another process."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ...base.arrays import Array, Floats, Ints
from ...base.errors import InputError
from ...decoding.inputs.arrays import read_arrays
from ...decoding.inputs.batch import Batch, OnFault
from ...decoding.inputs.extras import Extras
from ...decoding.inputs.labels import LabelKeys
from ...decoding.inputs.listed import read_listed
from ...decoding.inputs.panels import need_records
from ...decoding.inputs.pinned import with_pinned_values
from ...decoding.inputs.records import read_records
from ...decoding.inputs.terms import without_zero_terms
from ...schema.model import Model

SCORES_A_CHUNK = 1 << 21
_TERMS_A_RECORD = 2048  # with the ancestors that they imply
Known: TypeAlias = Mapping[str, Sequence[Any]]


class BadRow(NamedTuple):
    """A bad row is an example that could not be read, with the reason."""

    id: Any  # None if it has none
    reason: str
    input: str  # the line as it was, or the example's scores as JSON


Reject: TypeAlias = Callable[[BadRow], None]


def stop_at(row: BadRow) -> None:
    raise InputError(row.reason) from None


def rows_a_chunk(scores_a_row: int) -> int:
    return max(SCORES_A_CHUNK // max(scores_a_row, 16), 1)


def declared_a_chunk(model: Model) -> int:
    """A short top-k list, or a table with only some of a hierarchy's labels, stands for a score for every one."""
    return rows_a_chunk(sum(len(spec.codes) * len(spec.sources) for spec in model.decisions.values()))


def records_a_chunk(model: Model) -> int:
    """A multi-label hierarchy stays as short as its lists, which a reader bounds by their text or their rows."""
    return rows_a_chunk(
        sum(_TERMS_A_RECORD if spec.terms else len(spec.codes) * len(spec.sources) for spec in model.decisions.values())
    )


@dataclass(kw_only=True)
class Chunk(ABC):
    """A chunk is a run of examples, with whatever other tables say about them."""

    ids: Sequence[Any]
    gold: Known = field(default_factory=dict)  # from tables of their own
    has_gold_row: Sequence[bool] = ()
    pins: Known = field(default_factory=dict)
    given: Known = field(default_factory=dict)  # by fact

    def part(self, rows: slice) -> Self:
        gold, pins, given = (_sliced(known, rows) for known in (self.gold, self.pins, self.given))
        return replace(
            self, ids=self.ids[rows], gold=gold, has_gold_row=self.has_gold_row[rows], pins=pins, given=given
        )

    def batch(self, model: Model, keys: LabelKeys, on_fault: OnFault) -> Batch:
        batch = self._read(model, keys, on_fault)
        if (batch.pins and self.pins) or (batch.gold and self.gold):
            what = "pins" if batch.pins and self.pins else "gold"
            raise InputError(f'give {what} either as a table or in the records\' "{what}", not both')
        gold, pins = (batch.skips.closed_labels(each) if batch.skips else each for each in (self.gold, self.pins))
        batch = replace(batch, ids=self.ids, gold=batch.gold or gold, pins=batch.pins or pins, partial=True)
        if self.gold:
            batch.has_gold_row = np.array(self.has_gold_row, bool)
        return without_zero_terms(model, with_pinned_values(model, batch))

    @abstractmethod
    def _read(self, model: Model, keys: LabelKeys, on_fault: OnFault) -> Batch:
        """The scores, with whatever gold and pins came inside them."""

    @abstractmethod
    def input(self, row: int) -> str:
        """What goes with a bad row, so that it can be mended."""


@dataclass(kw_only=True)
class ArrayChunk(Chunk):
    """This is a chunk whose scores are arrays."""

    scores: dict[str, Array]  # numbers, or votes
    origins: dict[str, tuple[str, Ints]]  # by decision: the file, and each example's row in it
    labels: Mapping[str, tuple[str, ...]]
    example_labels: Known = field(default_factory=dict)  # where they differ by example
    shared: Mapping[str, Floats] = field(default_factory=dict)  # the factors that all examples share
    lengths: Mapping[str, Ints] = field(default_factory=dict)
    skip: Mapping[str, Array] = field(default_factory=dict)

    def part(self, rows: slice) -> Self:
        return replace(
            super().part(rows),
            scores=_sliced(self.scores, rows),
            origins={name: (file, numbers[rows]) for name, (file, numbers) in self.origins.items()},
            example_labels=_sliced(self.example_labels, rows),
            lengths=_sliced(self.lengths, rows),
            skip=_sliced(self.skip, rows),
        )

    def _read(self, model: Model, keys: LabelKeys, on_fault: OnFault) -> Batch:
        def locate(decision: str, row: int) -> str:
            file, numbers = self.origins.get(decision) or next(iter(self.origins.values()))
            return f"{file}, row {numbers[row] + 1} (id {self.ids[row]!r})"

        labels = {name: names for name, names in self.labels.items() if names} | dict(self.example_labels)
        extras = Extras(labels=labels, lengths=self.lengths, skip=self.skip, given=self.given)
        read = read_listed if need_records(model) else read_arrays
        return read(model, keys, {**self.scores, **self.shared}, extras, locate, on_fault)

    def input(self, row: int) -> str:
        return as_json({name: np.asarray(values[row]) for name, values in self.scores.items()}, self.labels)


@dataclass(kw_only=True)
class RecordChunk(Chunk):
    """This is a chunk whose examples are records."""

    records: list[Any]
    places: list[str]
    lines: list[str] = field(default_factory=list)  # if that is what the records were

    def part(self, rows: slice) -> Self:
        return replace(super().part(rows), records=self.records[rows], places=self.places[rows], lines=self.lines[rows])

    def _read(self, model: Model, keys: LabelKeys, on_fault: OnFault) -> Batch:
        records = [self._with_facts(row) for row in range(len(self.records))] if self.given else self.records
        return read_records(
            model, keys, records, lambda _, row: f"{self.places[row]} (id {self.ids[row]!r})", on_fault, self.pins
        )

    def _with_facts(self, row: int) -> Any:
        record = self.records[row]
        facts = (record.get("given") or {}) if isinstance(record, dict) else None
        if not isinstance(facts, dict):
            return record  # its reader says what is wrong
        for name in facts.keys() & self.given.keys():
            raise InputError(f"{self.places[row]}: give the fact {name!r} either in a table or in the record, not both")
        return record | {"given": facts | {name: values[row] for name, values in self.given.items()}}

    def input(self, row: int) -> str:
        if self.lines:
            return self.lines[row]
        return json.dumps(self.records[row]["scores"], default=np.ndarray.tolist, ensure_ascii=False)


def as_json(scores: Mapping[str, Floats], labels: Mapping[str, tuple[str, ...]]) -> str:
    """One example's scores, by label where a decision has just one cell."""
    named = {
        name: dict(zip(labels[name], values.tolist(), strict=True))
        if values.ndim == 1 and labels.get(name)
        else values.tolist()
        for name, values in scores.items()
    }
    return json.dumps(named, ensure_ascii=False)


def _sliced(by_name: Mapping[str, Any], rows: slice) -> dict[str, Any]:
    return {name: values[rows] for name, values in by_name.items()}
