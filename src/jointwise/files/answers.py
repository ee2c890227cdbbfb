"""Write answers as a table or as JSON Lines."""

import csv
import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from ..api.result import Result
from ..arrays import Array
from ..decoding.naming import cell_codes, cell_labels, nested_labels
from ..decoding.runtime import Decoded
from ..errors import InputError
from ..safe_write import replacing
from ..schema.model import Model
from ..tabular import SUFFIXES, write_parquet
from . import jsonl
from .spreadsheet import guarded


class Report(NamedTuple):
    model: Model
    ids: list[Any]
    parts: Sequence[Decoded]
    result: Result
    with_broken: bool


def check_destination(
    path: Path, inputs: Sequence[Path], suffixes: Sequence[str] = (*SUFFIXES, *jsonl.SUFFIXES)
) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the extension chooses the format, and must be one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(map(path.samefile, inputs)):
        raise InputError(f"{path} is one of the inputs; write the answers somewhere else")


def write_answers(report: Report, path: Path | None, as_records: bool) -> None:
    """Write to the file in the format of its extension, or else to standard output as JSON Lines or CSV."""
    if path is None:
        _write_text(report, sys.stdout, ".jsonl" if as_records else ".csv")
        return
    with replacing(path) as scratch:
        if scratch.suffix == ".parquet":
            write_parquet(scratch, _columns(report))
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            _write_text(report, file, scratch.suffix)


def _write_text(report: Report, file: TextIO, suffix: str) -> None:
    if suffix in jsonl.SUFFIXES:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in _records(report))
        return
    columns = _columns(report)
    writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    writer.writerow(map(guarded, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _cells(column: Array) -> list[Any]:
    values = column.tolist()
    if column.dtype.kind == "f":
        return [None if math.isnan(value) else value for value in values]
    if column.dtype.kind == "i":
        return [None if value < 0 else value for value in values]
    safe = {text: text and guarded(text) for text in set(values)}
    return [safe[text] for text in values]


def _records(report: Report) -> Iterator[dict[str, Any]]:
    result = report.result
    labels = {name: nested_labels(report.parts, name, len(result)) for name in report.model.decisions}
    for row, objective in enumerate(result.objective.tolist()):
        answered = not math.isnan(objective)
        record = {
            "id": report.ids[row],
            "decisions": {name: own[row] for name, own in labels.items()} if answered else None,
            "status": result.status[row],
            "objective": objective if answered else None,
        }
        yield record | {"broken": [asdict(each) for each in result.broken[row]]} if report.with_broken else record


def _columns(report: Report) -> dict[str, Array]:
    result = report.result
    columns = {"id": np.array([str(each) for each in report.ids], object)}
    for name in report.model.decisions:
        columns |= _decision_columns(report, name)
    columns |= {"status": result.status, "objective": result.objective}
    if report.with_broken:
        if "broken" in columns:
            raise InputError("the column `broken` is taken by a decision; write JSON Lines instead")
        names = ("; ".join(dict.fromkeys(each.rule for each in broken)) for broken in result.broken)
        columns["broken"] = np.array(list(names), object)
    return columns


def _decision_columns(report: Report, name: str) -> dict[str, Array]:
    """A column for each cell that any example has: `level1`, `tag[3]`, `relation[0,2]` or `topic[sport]`."""
    spec, size = report.model.decisions[name], len(report.ids)
    blank = np.array(-1, np.int8) if spec.multi_label else np.array(None)
    known = [] if spec.axes else [(label,) for label in spec.labels or ()] if spec.multi_label else [()]
    cells: dict[tuple[Any, ...], Array] = {index: np.full(size, blank) for index in known}
    for part in report.parts:
        layout = part.layouts[name]
        values = (cell_codes if spec.multi_label else cell_labels)(part, name).reshape(len(part.rows), -1)
        indices: list[Sequence[Any]] = [range(length) for length in layout.grid[: len(spec.axes)]]
        for index, column in zip(product(*indices, *[layout.labels] * spec.multi_label), values.T, strict=True):
            if index not in cells:
                cells[index] = np.full(size, blank)
            cells[index][part.rows] = column
    ordered = sorted(cells, key=lambda index: index[: len(spec.axes)])
    return {f"{name}[{','.join(map(str, index))}]" if index else name: cells[index] for index in ordered}
