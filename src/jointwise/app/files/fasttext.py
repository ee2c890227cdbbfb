"""Read the lines of fastText's `predict-prob`, as a long table whose ids are the line numbers from 0."""

import csv
from pathlib import Path

from ...base.errors import InputError
from ...base.text_input import Encodings, format_of, open_text
from ...decoding.inputs.ranked import fasttext_entries
from .jsonl import LONGEST_LINE

SUFFIX = ".txt"


def is_fasttext(path: Path, encodings: Encodings) -> bool:
    if format_of(path) != SUFFIX or not path.is_file():
        return False
    with open_text(path, encodings) as file:
        return file.read(64).lstrip("\ufeff \n").startswith("__label__")


def write_long_table(path: Path, encodings: Encodings, copy: Path) -> None:
    with open_text(path, encodings) as file, copy.open("w", encoding="utf-8", newline="") as out:
        table = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["id", "label", "score"])
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), "")):
            try:
                table.writerows((number, name, score) for name, score, *_ in fasttext_entries(line.lstrip("\ufeff")))
            except InputError as error:
                raise InputError(f"{path}, line {number + 1}: {error}") from None
