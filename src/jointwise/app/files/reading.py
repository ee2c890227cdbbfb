"""The options that settle files which could be read in more than one way."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...base.errors import InputError
from ...base.files import scratch_folder
from ...base.tabular.delimited import Headers
from ...base.tabular.opening import open_sheet
from ...base.tabular.sheet import Sheet
from ...base.text_input import UTF8, Encodings
from . import cafa, fasttext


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
        if fasttext.is_fasttext(path, self.encodings):
            return _rewritten(path, partial(fasttext.write_long_table, path, self.encodings), stack), "id"
        # --columns may say that the fields are in another order, or that there are more to read.
        may_be_cafa = self.of_terms and all(tuple(names) in cafa.LAYOUTS for _, names in self.headers)
        if may_be_cafa and (columns := cafa.cafa_columns(path, self.encodings, self.id_keys)):
            return _rewritten(path, partial(cafa.write_long_table, path, self.encodings, columns), stack), "id"
        sheet = stack.enter_context(open_sheet(path, self.id_keys, self.encodings, self.headers))
        if not self.by_position and not self.without_ids:
            return sheet, sheet.id_column(self.id_keys)
        if (id_column := sheet.find(self.id_keys)) is not None and not self.by_position:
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
