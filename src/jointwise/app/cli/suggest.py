"""The `suggest` command."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from ...analysis.suggestion.gold import CodedCells, GoldDecision
from ...api.schema import Schema
from ...api.suggest import (
    cells_in,
    labels_in_records,
    labels_of,
    note_models,
    note_models_in_header,
    note_models_in_records,
    open_schema,
    suggestion,
    write_schema,
)
from ...base.errors import InputError, printable
from ...base.files import format_of, stem_of
from ...base.tabular import opening
from ...decoding.inputs.batch import Batch, refuse
from ...decoding.inputs.labels import LabelKeys
from ..files import jsonl
from ..files.answers import check_destination, unguarded
from ..files.chunks import ArrayChunk, rows_a_chunk, stop_at
from ..files.reading import FileOptions
from ..files.scores import Scores, find
from . import options
from .inputs import reading
from .show import progress_bar


def suggest(
    gold: Annotated[
        Path, typer.Argument(metavar="GOLD", help="A table of gold, JSON Lines, or a folder of scores with a gold.csv.")
    ],
    scores: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SCORES...]", help="Scores, so that labels which the gold lacks stay possible."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="The .yaml file. By default it is printed.")
    ] = None,
    encoding: options.Encoding = None,
    id_column: options.IdColumn = None,
    columns: options.Columns = None,
    by_position: options.ByPosition = False,
) -> None:
    """Write a schema from gold: its decisions and labels, and the rules that it bears out."""
    how = reading(encoding, id_column, columns, by_position)
    entries = sorted(gold.iterdir()) if gold.is_dir() else []
    tables = [path for path in entries if stem_of(path).casefold() == "gold" and format_of(path) in opening.SUFFIXES]
    if len(tables) > 1:
        raise InputError(f"both {tables[0]} and {tables[1]} hold gold; name one")
    if entries and not tables and format_of(gold) != ".parquet":
        raise InputError(f"{gold}: there is no gold.csv, .tsv or .parquet")
    path = tables[0] if tables else gold
    are_lines = format_of(path) in jsonl.SUFFIXES
    if output:
        check_destination(output, [path], (".yaml", ".yml"))

    def scored_labels(decisions: Mapping[str, GoldDecision]) -> Mapping[str, Sequence[str]]:
        if are_lines and not scores:
            return labels_in_records(decisions, lambda: _records(path, how))
        return _scored_labels(decisions, scores or [str(gold)], how, required=bool(scores))

    with progress_bar("Suggesting", None):
        text, schema = suggestion(_read(path, how), scored_labels if scores or tables or are_lines else None)
    if output:
        write_schema(text, output)
        print(printable(f"wrote {output}: {_summary(schema)}"), file=sys.stderr)
    else:
        print(text, end="")


def _summary(schema: Schema) -> str:
    model = schema._model
    levels = sum(bool(spec.none) for spec in model.decisions.values())
    soft = sum(bool(r.penalty) for r in model.rules)
    counts = {"decision": len(model.decisions), "hard rule": len(model.rules) - soft, "soft rule": soft}
    parts = [f"{count:,} {what}{'s' * (count > 1)}" for what, count in counts.items() if count]
    if levels:
        parts.insert(1, f"a hierarchy of {levels} levels")
    elif not model.rules:
        parts.insert(1, "no rule")
    return ", ".join(parts)


def _records(path: Path, how: FileOptions) -> Iterator[list[Any]]:
    """The lines of JSON Lines, a chunk at a time."""
    return (chunk.records for chunk in jsonl.chunks([path], how.id_keys, how.encodings, rows_a_chunk(0), stop_at))


def _read(path: Path, how: FileOptions) -> dict[str, CodedCells]:
    if format_of(path) in jsonl.SUFFIXES:
        gold = [{"gold": record.get("gold") or {}} for records in _records(path, how) for record in records]
        if not any(record["gold"] for record in gold):
            raise InputError(f'{path}: no line has "gold"')
        return cells_in(gold)
    with opening.open_sheet(path, how.id_keys, how.encodings, how.headers) as sheet:
        key = sheet.find(how.id_keys)
        names = [name for name in sheet.columns if name == key or name != "id"]
        columns = {"id" if name == key else unguarded(name): CodedCells(unguarded) for name in names}
        for texts in sheet.texts(names, rows_a_chunk(4 * len(names))):
            for cells, chunk in zip(columns.values(), texts, strict=True):
                cells.add(chunk)
    return columns


def _scored_labels(
    decisions: Mapping[str, GoldDecision], arguments: list[str], how: FileOptions, required: bool
) -> Mapping[str, Sequence[str]]:
    _note_models(decisions, arguments, how)
    model = open_schema(decisions)._model
    found = find(model, arguments)
    if not found.unnamed:
        with_files = {model.sources[name].decision or name for name in found.named if name in model.sources}
        scored = {name: decision for name, decision in decisions.items() if name in with_files}
        if not scored and not required:
            return {}
        decisions = scored or decisions
    try:
        return labels_of(decisions, lambda schema: _batches(schema, arguments, how))
    except InputError:
        # Bare columns of a wide table, and arrays, are known only by the labels that the gold has.
        with suppress(InputError):
            list(_batches(open_schema(decisions, declared=decisions), arguments, how))
            return {name: decision.labels for name, decision in decisions.items()}
        raise


def _note_models(decisions: Mapping[str, GoldDecision], arguments: list[str], how: FileOptions) -> None:
    """From the names of files, the headers of wide tables and the keys of JSON Lines."""
    named = []
    for argument in arguments:
        path = Path(argument)
        name, _, file = argument.partition("=")
        if not path.exists():
            named += [(name, Path(file).expanduser())] if file else []
        elif path.is_dir():
            named += [
                (stem_of(entry), entry) for entry in sorted(path.iterdir()) if format_of(entry) in opening.SUFFIXES
            ]
        elif format_of(path) in jsonl.SUFFIXES:
            note_models_in_records(decisions, chain.from_iterable(_records(path, how)))
        else:
            named.append((stem_of(path), path))
    for name, path in named:
        is_of_a_model = any(name.startswith(f"{decision}.") for decision in decisions)
        may_be_wide = name not in decisions and str(path) in arguments
        if (is_of_a_model or may_be_wide) and format_of(path) in opening.SUFFIXES and path.is_file():
            with ExitStack() as stack:
                sheet, key = how.open(path, stack)
                header = [column for column in sheet.columns if column != key]
            if is_of_a_model:
                note_models(decisions, {name: len(header) == 1})
            else:
                note_models_in_header(decisions, header)


def _batches(schema: Schema, arguments: list[str], how: FileOptions) -> Iterator[Batch]:
    model = schema._model
    with Scores(model, arguments, how) as source:
        for chunk in source.chunks():
            if isinstance(chunk, ArrayChunk) and not model.panels:  # every row has the same labels
                yield chunk.part(slice(1)).batch(model, LabelKeys(model), refuse)
                return
            yield chunk.batch(model, LabelKeys(model), refuse)
