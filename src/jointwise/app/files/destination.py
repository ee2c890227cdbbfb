"""Where an output goes, and whether it may."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...base.errors import InputError
from ...base.tabular import opening
from ...base.text_input import STANDARD_INPUT, format_of, is_gzipped
from . import jsonl

SUFFIXES = (*opening.SUFFIXES, *jsonl.SUFFIXES)


def check_destination(path: Path, inputs: Sequence[Path], suffixes: Sequence[str]) -> None:
    compressible = format_of(path) in (".csv", ".tsv", *jsonl.SUFFIXES)
    if format_of(path) not in suffixes or (is_gzipped(path) and not compressible):
        raise InputError(f"{path}: the extension chooses the format, and must be one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    for source in inputs:
        with suppress(OSError):  # one of the two is not there
            if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
                raise InputError(f"{path} would lie inside the input {source}; write somewhere else")
            if os.path.samestat(path.stat(), os.fstat(0) if source == STANDARD_INPUT else source.stat()):
                raise InputError(f"{path} is one of the inputs; write somewhere else")


class Destination(NamedTuple):
    path: Path | None  # None for standard output
    format: str
    same_columns: bool = True  # in every piece; otherwise a table cannot start until the last piece is known

    @property
    def takes_lines(self) -> bool:
        return self.format in jsonl.SUFFIXES
