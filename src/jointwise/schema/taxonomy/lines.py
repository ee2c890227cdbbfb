"""Read lines of paths, with or without an id in front of each."""

import re
from collections.abc import Iterator

from ...base.errors import SchemaError
from .written import Line, split_path

# As in "3237 - Animals > Pets" and "gid://shopify/TaxonomyCategory/ap   : Animals".
_ID_AND_PATH = re.compile(r"(\S+)(?: +[-:] +|\t+)(.+)")
_COMMENT = re.compile(r"#+(\s|$)")
_NOTE = re.compile(r"#+[^\W\d]")  # as in "#version: 3", which is a comment only above the paths


def path_lines(text: str, separator: str) -> Iterator[Line]:
    lines = _without_comments(text, separator)
    matches = {row: match for row, line in lines.items() if (match := _ID_AND_PATH.fullmatch(line))}
    # A name may hold a dash too, but then it does not start nearly every line with a different word.
    has_ids = 2 * len({match[1] for match in matches.values()}) > len(lines)
    for row, line in lines.items():
        if has_ids and row not in matches:
            raise SchemaError(f"row {row} has no id before its path, as the others do; add one, or start it with '# '")
        key, path = matches[row].groups() if has_ids else ("", line)
        yield Line(row, split_path(path, separator, row), key)


def _without_comments(text: str, separator: str) -> dict[int, str]:
    """The lines that hold paths, by row."""
    lines: dict[int, str] = {}
    for row, line in enumerate(map(str.strip, text.split("\n")), 1):
        is_heading = not lines and _NOTE.match(line) and separator not in line
        if not line or _COMMENT.match(line) or is_heading:
            continue
        if line.startswith("#"):
            raise SchemaError(
                f"row {row}, {line!r:.80}, could be a path or a comment; put a space after the # of a comment, or "
                "for such names, give the paths in a table with the column `path`"
            )
        lines[row] = line
    return lines
