"""The options that settle files which could be read in more than one way."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ...base.tabular.opening import open_sheet
from ...base.tabular.sheet import Sheet
from ...base.text_input import UTF8, Encodings


@dataclass(frozen=True)
class Reading:
    encodings: Encodings = UTF8
    id_column: str | None = None

    @property
    def id_keys(self) -> list[str]:
        return ["id"] if self.id_column is None else [self.id_column, "id"]

    def open(self, path: Path, stack: ExitStack) -> tuple[Sheet, str]:
        """The table, and its column of ids."""
        sheet = stack.enter_context(open_sheet(path, self.id_keys, self.encodings))
        return sheet, sheet.id_column(self.id_keys)
