"""Find the files that the SCORES arguments name, and open them as a stream of chunks with their gold and pins."""

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError, JointwiseWarning, unknown
from ...base.files import STANDARD_INPUT, Encodings, format_of, scratch_folder, stem_of
from ...base.names import folded, respelt
from ...base.tabular import opening
from ...base.tabular.parquet import parts_of
from ...base.tabular.sheet import Sheet
from ...decoding.inputs.frames import join_order
from ...decoding.inputs.headers import decision_table, long_columns, wide_table
from ...decoding.inputs.labels import refuse_unknown_model, without_scores
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from . import jsonl, numpy_files
from .chunks import BadRow, Chunk, RecordChunk, Reject, declared_a_chunk, records_a_chunk, stop_at
from .joining import TableJoin
from .known_table import FactTable, KnownTable
from .long_tables import LongTable, Pivot
from .reading import FileOptions, is_fasttext
from .score_table import ScoreTable
from .spool import IdStore, concatenate


@dataclass
class ScoreFiles:
    """These are the files that the arguments name, by what each is for."""

    asked: str  # the arguments, for messages
    named: dict[str, Path] = field(default_factory=dict)  # by decision, factor or array, "gold" and "given"
    unnamed: list[Path] = field(default_factory=list)  # JSON Lines, .npz files, and wide or long tables

    @property
    def lines(self) -> list[Path]:
        return [path for path in self.unnamed if path == STANDARD_INPUT or format_of(path) in jsonl.SUFFIXES]

    @property
    def files(self) -> list[Path]:
        return [*self.named.values(), *self.unnamed]


def find(model: Model, arguments: Sequence[str]) -> ScoreFiles:
    """A file that is named singly takes the place of a folder's."""
    names = [*model.sources, *model.factors, "gold", "given"]
    in_folders: dict[str, list[Path]] = {}
    singly: dict[str, list[Path]] = {}
    unnamed = []
    for argument in arguments:
        path = Path(argument)
        name, equals, file = argument.partition("=")
        if path == STANDARD_INPUT or (path.exists() and format_of(path) in (*jsonl.SUFFIXES, ".npz")):
            unnamed.append(path)
        elif not path.exists():
            if not equals:
                raise InputError(f"{argument}: no such file or folder")
            singly.setdefault(_name(model, name, names, argument), []).append(Path(file).expanduser())
        elif path.is_dir() and (entries := _entries(model, path, names)):
            for entry, name in entries.items():
                in_folders.setdefault(name, []).append(entry)
        elif path.is_dir() and not parts_of(path):
            continue
        elif (role := _role(model, path, names)) or format_of(path) == ".npy":
            singly.setdefault(role or _name(model, stem_of(path), names, argument), []).append(path)
        else:
            unnamed.append(path)
    found = in_folders | singly
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(f"both {paths[0]} and {paths[1]} hold {name}; choose one with {name}=FILE")
    return ScoreFiles(" ".join(arguments), {name: paths[0] for name, paths in found.items()}, unnamed)


def _name(model: Model, name: str, names: list[str], argument: str) -> str:
    (name,) = respelt([name], known := [*names, *numpy_files.array_names(model)])
    if name not in known:
        refuse_unknown_model(model, name)
        raise InputError(f"{argument}: {unknown('decision', name, names)} (name a file's decision as NAME=FILE)")
    return name


def _role(model: Model, path: Path, names: list[str]) -> str | None:
    known = [*names, *numpy_files.array_names(model)] if format_of(path) == ".npy" else names
    (name,) = respelt([stem_of(path)], known)
    if name not in known and _is_readable(path):
        refuse_unknown_model(model, name)
    return name if name in known else None


def _entries(model: Model, folder: Path, names: list[str]) -> dict[Path, str]:
    return {
        entry: name
        for entry in sorted(folder.iterdir())
        if (name := _role(model, entry, names)) and (bool(parts_of(entry)) if entry.is_dir() else _is_readable(entry))
    }


def _is_readable(file: Path) -> bool:
    # A .txt file beside the tables may be anything, such as a note.
    return format_of(file) in (*opening.SUFFIXES, ".npy") or is_fasttext(file, Encodings("latin-1"))


class TableForms:
    """This opens each table in the form that its header shows: one decision's, wide, long, or a factor's."""

    def __init__(self, model: Model, found: ScoreFiles, reading: FileOptions, stack: ExitStack) -> None:
        self._model, self._found, self._reading, self._stack = model, found, reading, stack

    def decisions(self) -> list[ScoreTable | LongTable]:
        """With the first decision's table first."""
        model, named = self._model, self._found.named
        dedicated = [self._dedicated(named[name], spec) for name, spec in model.sources.items() if name in named]
        shared = [self._shared(path) for path in self._found.unnamed]
        wanted = self._reading.id_column
        if wanted is not None and all(table.sheet.find([wanted]) is None for table in (*dedicated, *shared)):
            warnings.warn(
                f"{self._found.asked}: no table has the column {wanted!r}, so ids are `id`", JointwiseWarning, 2
            )
        holders: dict[str, ScoreTable | LongTable] = {}
        for table in (*dedicated, *shared):
            for name in table.labels if isinstance(table, ScoreTable) else ():
                if holders.setdefault(name, table) is not table:
                    raise InputError(f"both {holders[name].path} and {table.path} hold {name}")
        if not any(isinstance(table, LongTable) for table in shared):
            for name in without_scores(model, {*holders, *named}):
                column = name if model.sources[name].votes else f"{name}.LABEL"
                raise self._lacking(name, f", and no columns such as {column}" * bool(shared))
        return sorted([*dedicated, *shared], key=lambda table: table is not holders.get(next(iter(model.sources))))

    def _lacking(self, name: str, more: str = "") -> InputError:
        return InputError(f"{self._found.asked}: there is no table for {name} ({name}.csv, .tsv or .parquet){more}")

    def _dedicated(self, path: Path, spec: DecisionSpec) -> ScoreTable | LongTable:
        sheet, key = self._reading.open(path, self._stack)
        # A full table may also have columns called `label` and `score`, for its gold or its best label.
        long = [sheet.find(names) for names in long_columns(spec.name)[1:]]
        others = [folded(name) for name in sheet.columns if name not in (key, *long)]
        if all(long) and not any(name in spec.spellings for name in others) and not spec.codes.keys() & long:
            return LongTable(sheet, key, spec.name)
        return _one_decision(sheet, key, spec)

    def _shared(self, path: Path) -> ScoreTable | LongTable:
        sheet, key = self._reading.open(path, self._stack)
        only = next(iter(self._model.sources)) if len(self._model.sources) == 1 else None
        try:
            columns = wide_table(self._model, [name for name in sheet.columns if name != key], sheet.holds_numbers)
        except InputError as error:
            raise InputError(f"{path}, header: {error}") from None
        needed = long_columns(only)[only is not None :]
        if all(source.votes for source in self._model.sources.values()):
            needed = needed[:-1]  # a vote has no score
        if not columns and all(map(sheet.find, needed)):
            return LongTable(sheet, key, only)
        if columns := {name: score_columns for name, score_columns in columns.items() if name not in self._found.named}:
            return ScoreTable(sheet, key, columns)
        raise InputError(
            f"{path}: it has no columns such as DECISION.LABEL for a decision that needs them, and is not a long "
            f"table of id, decision, label and score; if it is one decision's, name that as NAME={path}"
        )

    def factor(self, name: str, labels: Mapping[str, tuple[str, ...]]) -> Floats:
        """A factor on two one-of decisions, as a matrix whose `id` column holds the first one's labels."""
        path = self._found.named.get(name)
        if path is None:
            raise self._lacking(name)
        specs = [self._model.decisions[cell.decision] for cell in self._model.factors[name].cells]
        orders = [spec.spelt(labels.get(spec.name) or spec.codes) for spec in specs]
        if len(specs) != 2 or any(spec.multi_label for spec in specs) or not all(orders):
            raise InputError(f"{path}: only a factor on two one-of decisions can be a table; use JSON Lines")
        (down, across), second = orders, specs[1].name
        table = _one_decision(*self._reading.by_id().open(path, self._stack), DecisionSpec(second, tuple(across)))
        rows = concatenate(list(table.rows(len(down))))
        for at in np.flatnonzero(rows.get("fault", ()))[:1]:
            raise InputError(table.complaint(at, rows["fault"][at]))
        ids = respelt(rows["id"].to_pylist() if rows else (), down)
        order = join_order(ids, str(path), down, f"the labels of {specs[0].name}")
        columns = respelt(table.labels[second], across)
        values: Floats = rows[second,][slice(None) if order is None else order]
        return values[:, [columns.index(label) for label in across]]


def _one_decision(sheet: Sheet, key: str, spec: DecisionSpec) -> ScoreTable:
    try:
        columns = decision_table(spec, sheet.columns, key, sheet.holds_numbers)
    except InputError as error:
        raise InputError(f"{sheet.path}, header: {error}") from None
    return ScoreTable(sheet, key, {spec.name: columns})


class Scores:
    """These are the scores that a command's arguments name.

    Making them finds the files, entering them reads the headers, and `chunks` reads the rest.
    """

    def __init__(
        self,
        model: Model,
        arguments: Sequence[str],
        reading: FileOptions,
        with_gold: bool = False,
        pins: Path | None = None,
    ) -> None:
        self._model, self._found = model, find(model, arguments)
        without_ids = (path for path in self._found.files if is_fasttext(path, reading.encodings))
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
                what: self._known_table(what == "pins", path, stack) for what, path in self._known_paths.items() if path
            }
            self._facts = self._fact_tables(stack)
            self._stack = stack.pop_all()
        return self

    def _known_table(self, are_pins: bool, path: Path, stack: ExitStack) -> KnownTable:
        reading = self._reading.by_id() if are_pins else self._reading
        sheet, key = reading.open(path, stack)
        return KnownTable(self._model, sheet, key, stack.enter_context(IdStore()), are_pins)

    def _fact_tables(self, stack: ExitStack) -> list[FactTable]:
        """Each fact that a rule names comes from the table `given`, or else from a wide table's column."""
        wanted = sorted({*self._model.facts, *self._model.across_facts})
        tables = []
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
            if not following:
                for table in self._known.values():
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
        ids = gold.unscored(records_a_chunk(self._model)) if gold else None
        if not ids:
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
        return TableJoin(by_row, shared, self._rejected, declared_a_chunk(model)).chunks()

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
