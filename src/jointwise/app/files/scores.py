"""Open scores in any of their forms, as a stream of chunks with their gold and pins."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Self

from ...base.errors import InputError
from ...base.scratch import scratch_folder
from ...base.text_input import format_of
from ...decoding.inputs.sources import without_scores
from ...schema.model import Model
from . import fasttext, jsonl, numpy_files
from .chunks import BadRow, Chunk, RecordChunk, Reject, declared_a_chunk, records_a_chunk, stop_at
from .fact_table import FactTable
from .finding import find
from .id_store import IdStore
from .joining import Join
from .known_table import KnownTable
from .long_tables import Pivot
from .reading import Reading
from .score_table import ScoreTable
from .table_forms import TableForms


class Scores:
    """Making one finds the files, entering it reads their headers, and `chunks` reads the rest."""

    def __init__(
        self,
        model: Model,
        arguments: Sequence[str],
        reading: Reading,
        with_gold: bool = False,
        pins: Path | None = None,
    ) -> None:
        self._model, self._found = model, find(model, arguments)
        without_ids = (path for path in self._found.files if fasttext.is_fasttext(path, reading.encodings))
        self._reading = replace(reading, without_ids=next(without_ids, None), of_terms=model.terms is not None)
        self.files = [*self._found.files, *([pins] if pins else [])]
        self.as_lines = bool(self._found.lines)
        self.most_rows: int | None = None  # a bound on the number of examples, where there is a close one
        gold = self._found.named.pop("gold", None)
        self._given = self._found.named.pop("given", None)
        self._wide: list[ScoreTable] = []
        self.may_have_gold = self.as_lines or gold is not None
        self._known_paths = {"gold": gold if with_gold else None, "pins": pins}
        self._reject: Reject = stop_at
        self._may_list_nothing = False  # whether an example with no score has no row either

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._source = stack.enter_context(closing(self._open_source(stack)))
            self._known = {
                what: KnownTable(
                    self._model,
                    *(self._reading.by_id() if what == "pins" else self._reading).open(path, stack),
                    stack.enter_context(IdStore()),
                    what == "pins",
                )
                for what, path in self._known_paths.items()
                if path
            }
            self._facts = self._fact_tables(stack)
            self._stack = stack.pop_all()
        return self

    def _fact_tables(self, stack: ExitStack) -> list[FactTable]:
        """Each fact that a rule names comes from the table `given`, or else from a wide table's column."""
        wanted, tables = sorted({*self._model.facts, *self._model.across_facts}), []
        for path in [*filter(None, [self._given]), *(table.path for table in self._wide)]:
            if wanted:
                sheet, key = self._reading.open(path, stack)
                if columns := {name: column for name in wanted if (column := sheet.find([name])) is not None}:
                    store = stack.enter_context(IdStore())
                    tables.append(FactTable(self._model, sheet, key, columns, store, path != self._given))
                wanted = [name for name in wanted if name not in columns]
        if wanted and self._given and not self.as_lines:
            raise InputError(f"{self._given} has no column for the fact {wanted[0]!r}")
        return tables

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def chunks(self, reject: Reject = stop_at) -> Iterator[Chunk]:
        """There is always one at least, though it may be empty."""
        self._reject = reject
        chunk: Chunk | None = next(self._source, None) or RecordChunk(ids=[], records=[], places=[])
        while chunk:
            known = {what: table.of(chunk.ids) for what, table in self._known.items()}
            # Looking ahead lets a short run complain of its gold or pins before anything is written.
            following = next(self._source, None) if known else None
            following = following or self._only_in_gold()
            for table in () if following else self._known.values():
                table.finish()
            given = {name: values for table in self._facts for name, values in table.of(chunk.ids).items()}
            gold, has_gold_row = known.get("gold", ({}, []))
            pins, _ = known.get("pins", ({}, []))
            yield replace(chunk, gold=gold, has_gold_row=has_gold_row, pins=pins, given=given)
            chunk = following if known else next(self._source, None)
        for facts in self._facts:
            facts.finish()

    def _only_in_gold(self) -> Chunk | None:
        """Examples for which a predictor listed no term still count against it."""
        gold = self._known.get("gold") if self._may_list_nothing else None
        if not gold or not (ids := gold.unscored(records_a_chunk(self._model))):
            return None
        empty = {"scores": dict.fromkeys(self._model.decisions)}
        return RecordChunk(ids=ids, records=[empty] * len(ids), places=["the gold"] * len(ids))

    def _rejected(self, row: BadRow) -> None:
        self._reject(row)
        for table in self._known.values():
            table.excuse(row.id)

    def _rejected_repeat(self, row: BadRow) -> None:
        """For sources in which the first row with an id stands, and so keeps its gold and pins."""
        (self._rejected if row.id is None else self._reject)(row)

    def _open_source(self, stack: ExitStack) -> Generator[Chunk, None, None]:
        model, found, reading = self._model, self._found, self._reading
        if self.as_lines:
            if len(found.lines) < len(found.files):
                raise InputError("give the scores either as JSON Lines or as tables, not both")
            return jsonl.chunks(
                found.lines, reading.id_keys, reading.encodings, records_a_chunk(model), self._rejected_repeat
            )
        forms = TableForms(model, found, reading, stack)
        if any(format_of(path) in numpy_files.SUFFIXES for path in found.files):
            arrays = numpy_files.Arrays(model, self._stored_arrays(stack), self._rejected_repeat)
            arrays.shared |= {name: forms.factor(name, arrays.labels) for name in model.factors if not arrays.has(name)}
            self.most_rows = arrays.size
            return arrays.chunks()
        tables = forms.decisions()
        by_row = [table for table in tables if isinstance(table, ScoreTable)]
        self._wide = [table for table in by_row if table.path in found.unnamed]
        if len(by_row) < len(tables):
            self._may_list_nothing = model.terms is not None and len(model.decisions) == 1 and not model.factors
            return Pivot(
                model, tables, {name: forms.factor(name, {}) for name in model.factors}, self._rejected
            ).chunks()
        self.most_rows = by_row[0].sheet.most_rows
        labels = {name: names for table in by_row for name, names in table.labels.items()}
        shared = {name: forms.factor(name, labels) for name in model.factors}
        return Join(by_row, shared, self._rejected, declared_a_chunk(model)).chunks()

    def _stored_arrays(self, stack: ExitStack) -> dict[str, numpy_files.Stored]:
        model, found = self._model, self._found
        for path in (*found.unnamed, *(path for name, path in found.named.items() if name not in model.factors)):
            if format_of(path) not in numpy_files.SUFFIXES:
                raise InputError(f"{path}: arrays go by position and tables by id, so they cannot be mixed")
        stored: dict[str, numpy_files.Stored] = {}
        for archive in found.unnamed:
            scratch = stack.enter_context(scratch_folder())
            for name, array in numpy_files.unpacked(model, archive, scratch).items():
                if stored.setdefault(name, array) is not array:
                    raise InputError(f"both {stored[name].origin} and {array.origin} hold {name}")
        stored |= {name: numpy_files.Stored(p, str(p)) for name, p in found.named.items() if format_of(p) == ".npy"}
        for name in without_scores(model, stored):
            raise InputError(f"{found.asked}: there is no array called {name}")
        return stored
