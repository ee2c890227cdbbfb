"""Copy a text table as UTF-8 with one kind of line end. DuckDB knows few encodings, and misreads mixed line ends."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, TooLargeError
from ..text_input import Encodings, open_text, wrong_encoding
from .sheet import refuse_width

LONGEST_LINE = 2_000_000
# A quoted cell, and its closing quote unless the text ends first. A quote in the middle of a cell opens nothing.
_QUOTED = re.compile(r"""("(?<![^,;\t|\r\n\ufeff]")[^"]*(?:""[^"]*)*)("?)""")


class Copied(NamedTuple):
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
            if "\0" in (block := block + text.readline(LONGEST_LINE)):
                raise wrong_encoding(path, text.encoding)
            block, inside = _with_plain_line_ends(block, inside)
            between_quotes = block.split('"')
            ends, rows = block.count("\n"), "".join(between_quotes[quotes % 2 :: 2]).count("\n")
            quotes, has_quoted_lines = quotes + len(between_quotes) - 1, has_quoted_lines or rows < ends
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
