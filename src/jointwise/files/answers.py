"""Write answers as a table or as JSON Lines."""

import csv
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from ..arrays import Array
from ..errors import InputError
from ..safe_write import replacing
from ..tabular import SUFFIXES, write_parquet
from . import jsonl
from .fields import Fields
from .spreadsheet import guarded


def check_destination(
    path: Path, inputs: Sequence[Path], suffixes: Sequence[str] = (*SUFFIXES, *jsonl.SUFFIXES)
) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the extension chooses the format, and must be one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(map(path.samefile, inputs)):
        raise InputError(f"{path} is one of the inputs; write somewhere else")


def write_answers(fields: Fields, path: Path | None) -> None:
    """Write to the file in the format of its extension, or else to standard output as JSON Lines or CSV."""
    if path is None:
        _write_text(fields, sys.stdout, ".jsonl" if fields.came_as_records else ".csv")
        return
    with replacing(path) as scratch:
        if scratch.suffix == ".parquet":
            write_parquet(scratch, fields.columns())
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            _write_text(fields, file, scratch.suffix)


def _write_text(fields: Fields, file: TextIO, suffix: str) -> None:
    if suffix in jsonl.SUFFIXES:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in fields.records())
        return
    columns = fields.columns()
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
