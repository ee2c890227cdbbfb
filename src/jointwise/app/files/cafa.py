"""Read CAFA's files, which have no header: lines of a target and a term, and in a prediction a score."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ...base.names import folded
from ...base.text_input import Encodings, format_of, open_text
from .jsonl import LONGEST_LINE

LAYOUTS = _GOLD, _PREDICTIONS = ("id", "term"), ("id", "term", "score")
_SUFFIXES = (".tsv", ".txt", "")
_KEYWORDS = ("AUTHOR", "MODEL", "KEYWORDS", "ACCURACY", "END")  # that start a submission's other lines
_MOST_KEYWORD_LINES = 20
_TERM = re.compile(r"[A-Za-z_]+:\w+")
_SCORE = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")


def cafa_columns(path: Path, encodings: Encodings, id_keys: Sequence[str]) -> Sequence[str] | None:
    """The names of its columns, if the file is one of CAFA's. The first line that is no keyword's tells."""
    if format_of(path) not in _SUFFIXES or not path.is_file():
        return None
    rows = (fields for fields in islice(_rows(path, encodings), _MOST_KEYWORD_LINES) if not _is_keyword_line(fields))
    target, term, third = [*next(rows, []), "", "", ""][:3]
    prefix = term.partition(":")[0] + ":"
    # A wide table's header has terms too.
    is_header = folded(target) in map(folded, id_keys) or target.startswith(prefix) or _TERM.fullmatch(third)
    if is_header or not _TERM.fullmatch(term):
        return None
    return _PREDICTIONS if _SCORE.fullmatch(third) else _GOLD


def write_long_table(path: Path, encodings: Encodings, columns: Sequence[str], copy: Path) -> None:
    """As cafaeval does, it ignores any further fields, such as the aspect of a gold term."""
    with copy.open("w", encoding="utf-8", newline="") as out:
        table = csv.writer(out)
        table.writerow(columns)
        table.writerows(fields[: len(columns)] for fields in _rows(path, encodings) if not _is_keyword_line(fields))


def _rows(path: Path, encodings: Encodings) -> Iterator[list[str]]:
    """The fields of each line that is not blank. Tabs part them where a line has any, and otherwise spaces do."""
    with open_text(path, encodings) as file:
        while line := file.readline(LONGEST_LINE):
            line = line.lstrip("\ufeff")
            if line.strip():
                yield [field.strip() for field in line.split("\t")] if "\t" in line else line.split()


def _is_keyword_line(fields: list[str]) -> bool:
    """A target may have a keyword for its name, but then a term follows."""
    return fields[0].partition(" ")[0] in _KEYWORDS and not any(map(_TERM.fullmatch, fields[1:2]))
