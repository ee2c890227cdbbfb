"""Open a table by the command's options. The files of fastText and CAFA are first rewritten as long tables."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from ...base.errors import InputError
from ...base.files import UTF8, Encodings, format_of, open_text, scratch_folder
from ...base.names import folded
from ...base.tabular.delimited import Headers
from ...base.tabular.opening import open_sheet
from ...base.tabular.sheet import Sheet
from ...decoding.inputs.ranked import fasttext_entries
from .jsonl import LONGEST_LINE

_CAFA_LAYOUTS = _GOLD, _PREDICTIONS = ("id", "term"), ("id", "term", "score")
_CAFA_SUFFIXES = (".tsv", ".txt", "")
_KEYWORDS = ("AUTHOR", "MODEL", "KEYWORDS", "ACCURACY", "END")  # that start a submission's other lines
_MOST_KEYWORD_LINES = 20
_TERM = re.compile(r"[A-Za-z_]+:\w+")
_SCORE = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")


def cafa_columns(path: Path, encodings: Encodings, id_keys: Sequence[str]) -> Sequence[str] | None:
    """The names of its columns, if the file is one of CAFA's: lines of a target, a term and perhaps a score.

    Those have no header, so the first line that is no keyword's tells.
    """
    if format_of(path) not in _CAFA_SUFFIXES or not path.is_file():
        return None
    rows = (
        fields for fields in islice(_cafa_rows(path, encodings), _MOST_KEYWORD_LINES) if not _is_keyword_line(fields)
    )
    target, term, third = [*next(rows, []), "", "", ""][:3]
    prefix = term.partition(":")[0] + ":"
    # A wide table's header has terms too.
    is_header = folded(target) in map(folded, id_keys) or target.startswith(prefix) or _TERM.fullmatch(third)
    if is_header or not _TERM.fullmatch(term):
        return None
    return _PREDICTIONS if _SCORE.fullmatch(third) else _GOLD


def rewrite_cafa(path: Path, encodings: Encodings, columns: Sequence[str], copy: Path) -> None:
    """Copy a CAFA file as a long table. Further fields, such as a gold term's aspect, are ignored, as in cafaeval."""
    with copy.open("w", encoding="utf-8", newline="") as out:
        table = csv.writer(out)
        table.writerow(columns)
        table.writerows(
            fields[: len(columns)] for fields in _cafa_rows(path, encodings) if not _is_keyword_line(fields)
        )


def _cafa_rows(path: Path, encodings: Encodings) -> Iterator[list[str]]:
    """The fields of each line that is not blank. Tabs part them where a line has any, and otherwise spaces do."""
    with open_text(path, encodings) as file:
        while line := file.readline(LONGEST_LINE):
            line = line.lstrip("\ufeff")
            if line.strip():
                yield [field.strip() for field in line.split("\t")] if "\t" in line else line.split()


def _is_keyword_line(fields: list[str]) -> bool:
    """A target may have a keyword for its name, but then a term follows."""
    return fields[0].partition(" ")[0] in _KEYWORDS and not any(map(_TERM.fullmatch, fields[1:2]))


def is_fasttext(path: Path, encodings: Encodings) -> bool:
    if format_of(path) != ".txt" or not path.is_file():
        return False
    with open_text(path, encodings) as file:
        return file.read(64).lstrip("\ufeff \n").startswith("__label__")


def rewrite_fasttext(path: Path, encodings: Encodings, copy: Path) -> None:
    """Copy the lines of fastText's `predict-prob` as a long table, whose ids are the line numbers from 0."""
    with open_text(path, encodings) as file, copy.open("w", encoding="utf-8", newline="") as out:
        table = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["id", "label", "score"])
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), "")):
            try:
                table.writerows((number, name, score) for name, score, *_ in fasttext_entries(line.lstrip("\ufeff")))
            except InputError as error:
                raise InputError(f"{path}, line {number + 1}: {error}") from None


@dataclass(frozen=True)
class FileOptions:
    """These options settle files that could be read in more than one way."""

    encodings: Encodings = UTF8
    id_column: str | None = None
    headers: Headers = ()
    by_position: bool = False  # whatever ids the tables have
    without_ids: Path | None = None  # a file that can only go by position, so that the others must too
    of_terms: bool = False  # whether the schema has a multi-label hierarchy, whose files may be CAFA's

    @property
    def id_keys(self) -> list[str]:
        return ["id"] if self.id_column is None else [self.id_column, "id"]

    def open(self, path: Path, stack: ExitStack) -> tuple[Sheet, str]:
        """The table, and its column of ids."""
        if is_fasttext(path, self.encodings):
            return _rewritten(path, partial(rewrite_fasttext, path, self.encodings), stack), "id"
        # --columns may say that the fields are in another order, or that there are more to read.
        may_be_cafa = self.of_terms and all(tuple(names) in _CAFA_LAYOUTS for _, names in self.headers)
        columns = cafa_columns(path, self.encodings, self.id_keys) if may_be_cafa else None
        if columns:
            return _rewritten(path, partial(rewrite_cafa, path, self.encodings, columns), stack), "id"
        sheet = stack.enter_context(open_sheet(path, self.id_keys, self.encodings, self.headers))
        if not self.by_position and not self.without_ids:
            return sheet, sheet.id_column(self.id_keys)
        id_column = sheet.find(self.id_keys)
        if id_column is not None and not self.by_position:
            raise InputError(f"{path} has ids, but {self.without_ids} has none; to match their rows, use --by-position")
        return sheet, sheet.number_rows(id_column)

    def by_id(self) -> "FileOptions":
        """For a table whose first column says what each row is for, whatever the scores do."""
        return replace(self, by_position=False, without_ids=None)


def _rewritten(path: Path, write: Callable[[Path], None], stack: ExitStack) -> Sheet:
    """The table that `write` makes of another tool's file, under that file's name."""
    copy = stack.enter_context(scratch_folder()) / "long.csv"
    write(copy)
    sheet = stack.enter_context(open_sheet(copy, ["id"]))
    sheet.path = path
    return sheet
