"""A CSV or TSV file, read so that no row can go missing in silence.

No single call of a reader can replace this. Those of pandas, polars, pyarrow and DuckDB each misread, with no error,
some file that a spreadsheet saves: a padded title becomes the header, semicolons or tabs make one column, and DuckDB
skips the rows above a ragged one and all those after an unclosed quote. None can hand over a ragged row and go on, with
its id and its place, as `--bad-rows` needs.
"""

import re
import secrets
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ..arrays import Floats
from ..errors import InputError, TooLargeError
from ..files import Encodings, open_text, wrong_encoding
from ..names import folded
from .sheet import Sheet, as_numpy, literal, quoted, refuse_width

LONGEST_LINE = 2_000_000
# A quoted cell, and its closing quote unless the text ends first. A quote in the middle of a cell opens nothing.
_QUOTED = re.compile(r"""("(?<![^,;\t|\r\n\ufeff]")[^"]*(?:""[^"]*)*)("?)""")

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

# Left to the sniffer, labels that start with ' or # would be read as quotes or comments.
_DIALECT = (
    "all_varchar=true, header=false, quote='\"', escape='\"', comment='', new_line='\\n', "
    f"max_line_size={LONGEST_LINE}, buffer_size={2 * LONGEST_LINE}"
)
_BLANKS = "' \t\xa0'"  # all that a blank row holds; each further character would slow the trimming of every row
_VECTOR_ROWS = 2048
_NUMBER = re.compile(r"[-+\d.,e]*\d(\.|\s?%)?|[-+]?(inf|infinity|nan)", re.IGNORECASE)
_TOP_ROWS = 50
_MOST_TITLE_ROWS = 5  # that are as wide as the table
_SPARE_FIELDS = 32  # room to count the fields of a row that has too many

# The columns of tables that have no header, each with its file's path or name, or "" for any that they fit.
Headers: TypeAlias = Sequence[tuple[str, Sequence[str]]]


class Copied(NamedTuple):
    """This is what copying a text table as UTF-8 showed about its lines."""

    lines: int
    sparsest: int  # about the fewest rows in any stretch as long as a line may be
    has_quoted_lines: bool


def _with_plain_line_ends(block: str, inside: bool) -> tuple[str, bool]:
    """Whole lines, with those line ends that are not in a quoted cell as \\n; and whether they end `inside` one."""
    if not inside and '"' not in block:
        return block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block, False
    pieces = _QUOTED.split('"' * inside + block)
    if "\r" in block:
        pieces[::3] = "\0".join(pieces[::3]).replace("\r\n", "\n").replace("\r", "\n").split("\0")
        block = "".join(pieces)[inside:]
    return block, len(pieces) > 1 and not pieces[-2]


def copy_as_utf8(path: Path, encodings: Encodings, copy: Path) -> Copied:
    lines, sparsest, quotes, has_quoted_lines = 1, LONGEST_LINE, 0, False
    inside = False
    with open_text(path, encodings, newline="") as text, copy.open("w", encoding="utf-8", newline="") as file:
        while block := text.read(LONGEST_LINE):
            is_full = len(block) == LONGEST_LINE
            block += text.readline(LONGEST_LINE)
            if "\0" in block:
                raise wrong_encoding(path, text.encoding)
            block, inside = _with_plain_line_ends(block, inside)
            between_quotes = block.split('"')
            ends = block.count("\n")
            rows = "".join(between_quotes[quotes % 2 :: 2]).count("\n")
            quotes = quotes + len(between_quotes) - 1
            has_quoted_lines = has_quoted_lines or rows < ends
            if is_full:
                if "\n" not in block[:LONGEST_LINE]:
                    raise TooLargeError(f"{path}: a line is longer than {LONGEST_LINE:,} bytes")
                sparsest = min(sparsest, rows + 1)
            if lines == 1:  # before the sniffer takes memory for each column
                refuse_width(path, 1 + max(line.count(mark) for line in block.split("\n", 9)[:9] for mark in ",;\t|"))
            lines += ends
            file.write(block)
    if not copy.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    return Copied(lines, sparsest, has_quoted_lines)


class DelimitedSheet(Sheet):
    """This is a CSV or TSV file."""

    def __init__(
        self,
        connection: "duckdb.DuckDBPyConnection",
        path: Path,
        keys: Sequence[str],
        encodings: Encodings,
        copy: Path,
        headers: Headers = (),
    ) -> None:
        try:
            copied = copy_as_utf8(path, encodings, copy)
        except OSError as error:  # a failure to read is an InputError already
            raise InputError(
                f"{path}: cannot write a temporary copy in {tempfile.gettempdir()}: {error.strerror}; "
                "make room there, or name another folder in TMPDIR"
            ) from None
        self._delimiter, widest = _sniffed(connection, path, copy)
        refuse_width(path, widest)
        # DuckDB drops all that follows an unclosed quote without a word. A last row of our own shows if it did.
        self._last_row = secrets.token_hex(8)
        with copy.open("a", newline="") as file:
            file.write(f"\n{self._last_row}\n")
        cells = [f"c{at}" for at in range(widest + min(widest + 2, _SPARE_FIELDS))]
        # DuckDB keeps what it has read up to its limit, so allow it little more than one vector of rows needs.
        held = 4 * LONGEST_LINE * (_VECTOR_ROWS // copied.sparsest + 6) + len(cells) * _VECTOR_ROWS * 128
        connection.execute(f"SET temp_directory = ''; SET memory_limit = '{held}B'")
        columns = ", ".join(f"'{cell}': 'VARCHAR'" for cell in cells)
        # With padding, DuckDB neither skips the rows above a ragged one nor collapses the file to one column. With a
        # null string that no cell is, a missing field differs from an empty one.
        filled = (
            f"FROM read_csv({literal(copy)}, {_DIALECT}, auto_detect=false, hive_partitioning=false, parallel=false, "
            f"null_padding=true, nullstr='\x01', delim={quoted(self._delimiter)}, columns={{{columns}}}) "
            f"WHERE CASE WHEN {_any_filled(cells[:1])} THEN true ELSE {_any_filled(cells)} END"
        )
        top = connection.sql(f"{filled} LIMIT {_TOP_ROWS}").fetchall()
        rows = [[cell.strip() for cell in row if cell is not None] for row in top if row[0] != self._last_row]
        if not rows:
            raise InputError(f"{path}: the file is empty") if top else _unclosed(path, "header")
        above = _header_row(rows, [folded(key) for key in keys])
        header = rows[above]
        if given := _given_header(path, rows, keys, headers):
            above, header = -1, given
        self._top = rows[above + 1 :]
        if self._delimiter == "\t" and set(map(_reach, self._top)) == {len(header) + 1}:
            # R's write.table gives its row names no heading.
            header = ["", *header]
        last = _reach(rows[above - 1]) if above > 0 else 0
        if _reach(header) < last <= len(header):
            header[last - 1] = rows[above - 1][last - 1]  # a heading that spans both rows
        width = _reach(header)
        if self._delimiter == "\t" and copied.has_quoted_lines:
            _refuse_swallowed_rows(connection, path, filled, cells[:width])
        fields = f"list_count([{', '.join(cells)}])::INTEGER"
        self.ragged = (
            f"CASE WHEN c{width - 1} IS NULL THEN {fields} WHEN c{width} IS NULL THEN 0 "
            f"WHEN {_any_filled(cells[width:])} THEN {fields} ELSE 0 END"
        )
        super().__init__(connection, path, f"({filled} OFFSET {above + 1})", header[:width], copied.lines)

    def holds_numbers(self, column: str, if_empty: bool) -> bool:
        at = self._position[column]
        cells = [row[at] for row in self._top if any(row[at : at + 1])]
        return any(map(_NUMBER.fullmatch, cells)) if cells else if_empty or not self._top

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
        number = f"TRY_CAST(regexp_replace(replace({cell}, ',', '.'), '[ \xa0\u202f]?%', 'e-2') AS DOUBLE)"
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


def _sniffed(connection: "duckdb.DuckDBPyConnection", path: Path, copy: Path) -> tuple[str, int]:
    """The delimiter, and the most fields in any of the first rows."""
    import duckdb

    def sniff(options: str) -> tuple[str, int]:
        query = (
            f"SELECT Delimiter, len(Columns) FROM sniff_csv({literal(copy)}, {_DIALECT}, {options}, sample_size=200)"
        )
        return connection.sql(query).fetchall()[0]

    # Even rows are the surer sign. With padding it goes for wide ones, which one cell full of commas can win.
    with suppress(duckdb.InvalidInputException):
        even = sniff("skip=0")
        if even[1] > 1:
            return even
    try:
        return sniff("null_padding=true")
    except duckdb.InvalidInputException as error:
        if "sniffing" not in str(error):
            raise
        raise InputError(f'{path}: a quote (") is opened and never closed, or has text right after its end') from None


def _refuse_swallowed_rows(connection: "duckdb.DuckDBPyConnection", path: Path, rows: str, cells: list[str]) -> None:
    """TSV is often written with no quoting, and then two stray quotes make one cell of all the rows between them."""
    breaks, tabs = (f"(len(string_split(cell, chr({code}))) - 1)" for code in (10, 9))
    whole_rows = f"[cell FOR cell IN [{', '.join(cells)}] IF {breaks} > 0 AND {tabs} = {breaks} * {len(cells) - 1}]"
    for (cell,) in connection.sql(
        f"SELECT cell FROM (SELECT {whole_rows}[1] AS cell {rows}) WHERE cell NOT NULL LIMIT 1"
    ).fetchall():
        raise InputError(
            f"{path}: the quoted cell {cell[:30]!r}... could be one cell, or whole rows between two stray quotes; "
            "save the file as CSV or Parquet"
        )


def _any_filled(cells: Sequence[str]) -> str:
    return f"trim(concat({', '.join(cells)}), {_BLANKS}) <> ''"


def _unclosed(path: Path, place: str) -> InputError:
    return InputError(f'{path}, {place}: a quote (") is opened and never closed')


def _reach(row: Sequence[str]) -> int:
    """How many fields there are, up to the last one that is filled."""
    return max(at for at, cell in enumerate(row, 1) if cell or at == 1)


def _given_header(path: Path, rows: Sequence[Sequence[str]], keys: Sequence[str], headers: Headers) -> list[str] | None:
    for file, names in headers:
        if file and (file == path.name or Path(file).resolve() == path.resolve()):
            if len(names) != len(rows[0]):
                raise InputError(f"{path}: --columns names {len(names)}, but its first row has {len(rows[0])} fields")
            return list(names)
    for file, names in headers:
        has_header = any(folded(cell) in map(folded, (*keys, *names)) for cell in rows[0])
        if not file and len(names) == len(rows[0]) and not has_header:
            return list(names)
    return None


def _header_row(rows: Sequence[Sequence[str]], keys: Sequence[str]) -> int:
    """The first row that has a key, or else that is as wide as most rows are; a title is narrower."""
    usual = min(statistics.multimode(map(_reach, rows)), key=lambda width: (width == 1, width))
    wide = [at for at, row in enumerate(rows) if _reach(row) >= usual]
    keyed = [at for at, row in enumerate(rows) if any(cell and folded(cell) in keys for cell in row)]
    if keyed and keyed[0] <= wide[0] + _MOST_TITLE_ROWS:
        return keyed[0]
    return 0 if "" in keys and 1 < len(rows[0]) == usual - 1 else wide[0]  # as R heads a table of named rows
