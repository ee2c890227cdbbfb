"""Read the SCORES arguments of the command line: a folder, tables named singly, or JSON Lines."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..errors import InputError, JointwiseWarning, listing, unknown
from ..inputs.arrays import Extras, read_arrays
from ..inputs.batch import Batch
from ..inputs.frames import join_order, refuse_repeats
from ..inputs.known import known_from_columns
from ..inputs.labels import LabelKeys, match_columns
from ..inputs.records import read_records
from ..language.vocabulary import DecisionSpec
from ..schema.model import Model
from ..tabular import SUFFIXES, open_sheet
from . import jsonl
from .spreadsheet import unguarded


def read_scores(
    model: Model, keys: LabelKeys, arguments: Sequence[str], with_gold: bool = False
) -> tuple[Batch, list[Path]]:
    """The batch, and the files that were read or could have been."""
    paths = [Path(argument) for argument in arguments]
    lines = [path.suffix.lower() in jsonl.SUFFIXES for path in paths]
    if any(lines) and not all(lines):
        raise InputError("give the scores either as JSON Lines or as tables, not both")
    if not any(lines):
        tables = _find_tables(model, arguments)
        return _read_tables(model, keys, tables, with_gold), list(tables.values())
    records, ids, places = jsonl.read(paths)
    batch = read_records(model, keys, records, lambda _, row: f"{places[row]} (id {ids[row]!r})")
    return batch, paths


def read_known(model: Model, path: Path, ids: list[str], strict: bool) -> dict[str, list[Any]]:
    """Gold or pins, from a table with the columns of the output. An example that has no row has no labels."""
    with open_sheet(path, "id") as sheet:
        columns = dict(zip(sheet.columns, sheet.text(sheet.columns), strict=True))
    columns = {unguarded(name): [unguarded(cell) for cell in cells] for name, cells in columns.items()}
    refuse_repeats(columns["id"], str(path))
    rows = {each: row for row, each in enumerate(columns.pop("id"))}
    strangers = rows.keys() - set(ids)
    if strangers and (strict or len(strangers) == len(rows)):
        stranger = min(strangers, key=rows.__getitem__)
        raise InputError(f"{path}, row {rows[stranger] + 1}: the scores have no id {stranger!r}")
    if strangers and set(ids) - rows.keys():
        _warn(f"{path}: the scores have no id {listing(sorted(strangers))}, and some of their ids have no gold")
    try:
        known = known_from_columns(model, columns, strict)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if unused := [column for column in columns if column.partition("[")[0] not in known and column not in known]:
        for name in model.decisions.keys() - known.keys() if not strict else ():
            _warn(f"{path} has no column for {name}; it does not use {listing(unused)}")
    return {name: [entries[rows[each]] if each in rows else None for each in ids] for name, entries in known.items()}


def _warn(message: str) -> None:
    warnings.warn(message, JointwiseWarning, 3)


def _find_tables(model: Model, arguments: Sequence[str]) -> dict[str, Path]:
    """Each table's path. A file that is named singly takes the place of a folder's."""
    names = [*model.decisions, *model.factors, "gold"]
    in_folders: dict[str, list[Path]] = {}
    singly: dict[str, list[Path]] = {}
    for argument in arguments:
        path = Path(argument)
        if path.is_dir():
            for entry in sorted(path.iterdir()):
                if entry.suffix.lower() in SUFFIXES and entry.stem in names:
                    in_folders.setdefault(entry.stem, []).append(entry)
            continue
        name, named, file = argument.partition("=")
        if path.exists():
            name, file = path.stem, argument
        elif not named:
            raise InputError(f"{argument}: no such file or folder")
        if name not in names:
            raise InputError(f"{argument}: {unknown('decision', name, names)} (name a file's decision as NAME=FILE)")
        singly.setdefault(name, []).append(Path(file).expanduser())
    found = in_folders | singly
    for name in names:
        if len(found.get(name, ())) > 1:
            raise InputError(f"both {found[name][0]} and {found[name][1]} hold {name}; choose one with {name}=FILE")
        if name not in found and name != "gold":
            raise InputError(f"{' '.join(arguments)}: there is no table for {name} ({name}.csv, .tsv or .parquet)")
    return {name: paths[0] for name, paths in found.items()}


def _read_tables(model: Model, keys: LabelKeys, paths: dict[str, Path], with_gold: bool) -> Batch:
    scores: dict[str, Floats] = {}
    labels: dict[str, tuple[str, ...]] = {}
    orders: dict[str, Ints | None] = {}
    ids: list[str] = []
    first = next(iter(model.decisions))
    for name, spec in model.decisions.items():
        own_ids, labels[name], values = _read_table(spec, paths[name])
        if name == first:
            ids = own_ids
            refuse_repeats(ids, str(paths[name]))
        orders[name] = join_order(own_ids, str(paths[name]), ids, str(paths[first]))
        scores[name] = values if orders[name] is None else values[orders[name]]
    scores |= {name: _read_factor(model, name, paths[name], labels) for name in model.factors}

    def locate(decision: str, row: int) -> str:
        order = orders[decision or first]
        return f"{paths[decision or first]}, row {(row if order is None else order[row]) + 1} (id {ids[row]!r})"

    batch = read_arrays(model, keys, scores, Extras(labels=labels), locate)
    if with_gold and "gold" in paths:
        batch.gold = read_known(model, paths["gold"], ids, strict=False)
    batch.ids = ids
    return batch


def _read_table(spec: DecisionSpec, path: Path) -> tuple[list[str], tuple[str, ...], Floats]:
    if spec.axes:
        raise InputError(f"{spec.name} repeats over {', '.join(spec.axes)}, so its scores must come as JSON Lines")
    with open_sheet(path, "id") as sheet:
        labels = tuple(name for name in sheet.columns if name != "id")
        try:
            if not labels:
                raise InputError("there is no column beside `id`")
            if spec.labels is not None:
                match_columns(spec, labels)
        except InputError as error:
            raise InputError(f"{path}, header: {error}") from None
        (ids,) = sheet.text(["id"])
        if "" in ids:
            raise InputError(f"{path}, row {ids.index('') + 1}: the id is empty")
        return ids, labels, sheet.numbers(labels)


def _read_factor(model: Model, name: str, path: Path, labels: dict[str, tuple[str, ...]]) -> Floats:
    """A factor on two one-of decisions, as a matrix whose `id` column holds the first one's labels."""
    specs = [model.decisions[cell.decision] for cell in model.factors[name].cells]
    if len(specs) != 2 or any(spec.multi_label for spec in specs):
        raise InputError(f"{path}: only a factor on two one-of decisions can be a table; use JSON Lines")
    down, across = (labels[spec.name] for spec in specs)
    rows, columns, values = _read_table(DecisionSpec(specs[1].name, across), path)
    order = join_order(rows, str(path), list(down), f"the labels of {specs[0].name}")
    return (values if order is None else values[order])[:, np.array([columns.index(label) for label in across])]
