"""A CSV or TSV file, read so that no row can go missing in silence."""

import re
import secrets
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..arrays import Floats
from ..errors import InputError, TooLargeError
from ..names import folded
from ..text_input import Encodings, open_text, wrong_encoding
from .sheet import SPACES, Sheet, as_numpy, literal, quoted, refuse_width

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

LONGEST_LINE = 2_000_000

# Left to the sniffer, labels that start with ' or # would be read as quotes or comments. With padding, DuckDB neither
# skips the rows above a ragged one nor collapses the file to one column.
_DIALECT = (
    "all_varchar=true, header=false, quote='\"', escape='\"', comment='', null_padding=true, "
    f"max_line_size={LONGEST_LINE}, buffer_size={2 * LONGEST_LINE}"
)
_VECTOR_ROWS = 2048
_TOP_ROWS = 50
_SPARE_FIELDS = 32  # room to count the fields of a row that has too many


class DelimitedSheet(Sheet):
    def __init__(
        self, connection: "duckdb.DuckDBPyConnection", path: Path, keys: Sequence[str], encodings: Encodings, copy: Path
    ) -> None:
        lines, sparsest = _copy_as_utf8(path, encodings, copy)
        self._delimiter, widest = _sniffed(connection, path, copy)
        refuse_width(path, widest)
        # DuckDB drops all that follows an unclosed quote without a word. A last row of our own shows if it did.
        self._last_row = secrets.token_hex(8)
        with copy.open("a", newline="") as file:
            file.write(f"\n{self._last_row}\n")
        cells = [f"c{at}" for at in range(widest + min(widest + 2, _SPARE_FIELDS))]
        # DuckDB keeps what it has read up to its limit, so allow it little more than one vector of rows needs.
        held = 4 * LONGEST_LINE * (_VECTOR_ROWS // sparsest + 6) + len(cells) * _VECTOR_ROWS * 128
        connection.execute(f"SET temp_directory = ''; SET memory_limit = '{held}B'")
        columns = ", ".join(f"'{cell}': 'VARCHAR'" for cell in cells)
        # With a null string that no cell is, a missing field differs from an empty one.
        filled = (
            f"FROM read_csv({literal(copy)}, {_DIALECT}, auto_detect=false, hive_partitioning=false, parallel=false, "
            f"nullstr='\x01', delim={quoted(self._delimiter)}, columns={{{columns}}}) "
            f"WHERE CASE WHEN {_any_filled(cells[:1])} THEN true ELSE {_any_filled(cells)} END"
        )
        top = connection.sql(f"{filled} LIMIT {_TOP_ROWS}").fetchall()
        rows = [[cell.strip() for cell in row if cell is not None] for row in top if row[0] != self._last_row]
        if not rows:
            raise InputError(f"{path}: the file is empty") if top else _unclosed(path, "header")
        above = _header_row(rows, [folded(key) for key in keys])
        self._top, width = rows[above + 1 :], _reach(rows[above])
        fields = f"list_count([{', '.join(cells)}])::INTEGER"
        self.ragged = (
            f"CASE WHEN c{width - 1} IS NULL THEN {fields} WHEN c{width} IS NULL THEN 0 "
            f"WHEN {_any_filled(cells[width:])} THEN {fields} ELSE 0 END"
        )
        super().__init__(connection, path, f"({filled} OFFSET {above + 1})", rows[above][:width], lines)

    def holds_numbers(self, column: str) -> bool:
        at = self._position[column]
        cells = ("".join(row[at : at + 1]) for row in self._top)
        return not self._top or any(re.fullmatch(r"[-+\d.,eE]*\d[%.]?", cell) for cell in cells)

    def as_numbers(self, columns: Sequence[str]) -> list[str]:
        # As one list, since DuckDB is slow to plan an expression for each of thousands of columns.
        cells = ", ".join(f"c{self._position[name]}" for name in columns)
        return [f"[coalesce(TRY_CAST(cell AS DOUBLE), {self._as_formatted('cell')}, 'nan') FOR cell IN [{cells}]]"]

    def as_matrix(self, values: Sequence["pa.Array"]) -> Floats:
        (lists,) = values
        start, stop = as_numpy(lists.offsets)[[0, -1]]
        return as_numpy(lists.values)[start:stop].reshape(len(lists), -1)

    def _as_formatted(self, cell: str) -> str:
        """A number with a decimal comma or a percent sign."""
        number = f"TRY_CAST(replace(replace({cell}, ',', '.'), '%', 'e-2') AS DOUBLE)"
        if self._delimiter != ",":
            return number
        # In a file of commas, "1,234" may as well be over a thousand.
        return rf"CASE WHEN NOT regexp_full_match({cell}, '\s*-?[1-9]\d?\d?,\d\d\d\s*') THEN {number} END"

    def stream(self, expressions: Sequence[str], rows: int) -> Iterator["pa.RecordBatch"]:
        done, ended, last = 0, False, len(expressions)
        for batch in super().stream([*expressions, f"c0 = '{self._last_row}'"], rows):
            ended = batch.column(last)[-1].as_py() is True
            done += len(batch)
            if len(batch) > ended:
                yield batch.slice(0, len(batch) - ended).remove_column(last)
        if not ended:
            raise _unclosed(self.path, f"row {done + 1}")


def _copy_as_utf8(path: Path, encodings: Encodings, copy: Path) -> tuple[int, int]:
    """DuckDB knows few encodings, and misreads a file that mixes line ends.

    Returns the number of lines, and about the fewest rows in any stretch as long as a line may be.
    """
    lines, sparsest, quotes = 1, LONGEST_LINE, 0
    with open_text(path, encodings) as text, copy.open("w", encoding="utf-8", newline="") as file:
        while block := text.read(LONGEST_LINE):
            if "\0" in block:
                raise wrong_encoding(path, text.encoding)
            if len(block) == LONGEST_LINE:
                if "\n" not in block:
                    raise TooLargeError(f"{path}: a line is longer than {LONGEST_LINE:,} bytes")
                between_quotes = block.split('"')
                sparsest = min(sparsest, "".join(between_quotes[quotes % 2 :: 2]).count("\n") + 1)
                quotes += len(between_quotes) - 1
            if lines == 1:  # before the sniffer takes memory for each column
                refuse_width(path, 1 + max(line.count(mark) for line in block.split("\n", 9)[:9] for mark in ",;\t|"))
            lines += block.count("\n")
            file.write(block)
    if not copy.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    return lines, sparsest


def _sniffed(connection: "duckdb.DuckDBPyConnection", path: Path, copy: Path) -> tuple[str, int]:
    """The delimiter, and the most fields in any of the first rows."""
    import duckdb

    query = f"SELECT Delimiter, len(Columns) FROM sniff_csv({literal(copy)}, {_DIALECT}, sample_size=200)"
    try:
        delimiter, widest = connection.sql(query).fetchall()[0]
    except duckdb.InvalidInputException as error:
        if "sniffing" not in str(error):
            raise
        raise InputError(f'{path}: a quote (") is opened and never closed, or has text right after its end') from None
    return delimiter, widest


def _any_filled(cells: Sequence[str]) -> str:
    return f"trim(concat({', '.join(cells)}), {SPACES}) <> ''"


def _unclosed(path: Path, place: str) -> InputError:
    return InputError(f'{path}, {place}: a quote (") is opened and never closed')


def _reach(row: Sequence[str]) -> int:
    """How many fields there are, up to the last one that is filled."""
    return max(at for at, cell in enumerate(row, 1) if cell or at == 1)


def _header_row(rows: Sequence[Sequence[str]], keys: Sequence[str]) -> int:
    """The first row that has a key, or else that is as wide as most rows are; a title is narrower."""
    usual = min(statistics.multimode(map(_reach, rows)), key=lambda width: (width == 1, width))
    wide = [at for at, row in enumerate(rows) if _reach(row) >= usual]
    keyed = [at for at, row in enumerate(rows) if any(cell and folded(cell) in keys for cell in row)]
    return keyed[0] if keyed and keyed[0] <= wide[0] + 5 else wide[0]
