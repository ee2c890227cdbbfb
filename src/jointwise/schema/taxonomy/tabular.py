"""Read a published table: of id, parent and name; of codes; with a column a level; or with a column of paths."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ...base.errors import JointwiseWarning, SchemaError, listing, unknown
from ...base.names import folded, respelt
from ..document import distinct_names, known_keys, text
from ..language.vocabulary import Table
from .graph import Taxonomy
from .written import Line, NodeEntry, from_edges, from_entries, from_paths, split_path

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)")

HEADINGS = ("id", "parent", "child", "name", "path")  # that tell the header from a title above it
_ROLES = {
    "id": r"(?!parent)(\w+[ _])?(id|code)",
    "parent": r"parent([ _]?\w+)?",
    "name": r"(?!parent)(\w+[ _])?(name|label|title)",
    "path": r"(\w+[ _])?(path|breadcrumbs?)",
    "levels": r"(tier|level|lvl|l|category|cat)[ _]?\d+",
}
_CODES = "{code: CODE, name: NAME} if a code's parent is the longest code that begins it"
_EXAMPLES = f"{{id: ID, parent: PARENT, name: NAME}}, {{levels: [TOP, MIDDLE, LEAF]}}, {{path: PATH}}, or {_CODES}"


class _Range(NamedTuple):
    """A code such as `31-33` or `A00-A09`, which stands for every code that starts with one in between."""

    low: str
    high: str

    def covers(self, other: "_Range") -> bool:
        width = len(self.low)
        is_inside = self.low <= other.low[:width] and other.high[:width] <= self.high
        return is_inside and len(other.low) >= width


def parents_of(codes: Collection[str]) -> dict[str, str]:
    """Each code's parent, or "" for a top one."""
    known = set(codes)
    ranges = _ranges(codes)
    plain = known - ranges.keys()
    whole_numbers = _has_whole_numbers(plain)
    parents = {}
    for code in codes:
        starts = [] if code in ranges else _starts(code, plain)
        starts = [start for start in starts if not (whole_numbers and _splits_a_number(start, code))]
        parents[code] = starts[0] if starts else _narrowest_range(code, ranges)
    return parents


def _starts(code: str, known: Collection[str]) -> list[str]:
    """The known codes that begin this one, the longest first."""
    return [code[:length] for length in range(len(code) - 1, 0, -1) if code[:length] in known]


def _splits_a_number(start: str, code: str) -> bool:
    return start[-1].isdigit() and code[len(start)].isdigit()


def _has_whole_numbers(codes: Collection[str]) -> bool:
    """Whether numbers count siblings, so that IAB10 follows IAB9. Otherwise each digit is a level, as in A00.01.

    They do if hyphens part them, if a code goes on both with a mark and with a digit, or if they count up from 1.
    """
    pairs = [(start, code) for code in codes for start in _starts(code, codes)]
    marks = [(start, code[len(start)]) for start, code in pairs if not code[len(start)].isalnum()]
    if any(mark == "-" for _, mark in marks):
        return True
    extended = {start for start, code in pairs if _splits_a_number(start, code)}
    if any(start in extended for start, _ in marks):
        return True
    numbered = filter(None, map(_LAST_NUMBER.fullmatch, codes))
    return all(match[2] == "1" or f"{match[1]}{int(match[2]) - 1}" in codes for match in numbered)


def _ranges(codes: Collection[str]) -> dict[str, _Range]:
    """The codes with a hyphen, if every one of them reads as a range."""
    ranges = {code: _Range(*code.split("-", 1)) for code in codes if "-" in code}
    are_ranges = all(len(low) == len(high) > 1 and low <= high for low, high in ranges.values())
    return ranges if are_ranges else {}


def _narrowest_range(code: str, ranges: dict[str, _Range]) -> str:
    own = ranges.get(code, _Range(code, code))
    narrowest = ""
    for other, span in ranges.items():
        if other != code and span.covers(own) and (not narrowest or ranges[narrowest].covers(span)):
            narrowest = other
    return narrowest


def from_table(table: Table, columns: object, separator: str, source: str) -> Taxonomy:
    if columns is None and {"parent", "child"} <= set(map(folded, table.columns)):
        return from_edges(table, separator)
    roles = _guessed(table) if columns is None else _named(table, columns)
    if "code" in roles:
        return _from_codes(table, roles, separator)
    lines = list(_lines(table, roles, separator)) if roles.keys() & {"levels", "path"} else None
    key = roles.get("id") or roles.get("name")
    if "parent" not in roles or not key:
        if lines is None:
            raise SchemaError(f"say what its columns {listing(table.columns)} are, with `columns`: {_EXAMPLES}")
        taxonomy = from_paths(lines, separator)
        if taxonomy.is_flat and "levels" not in roles:
            raise SchemaError(
                f"no cell of {roles['path']!r} has the separator {separator!r}, so no node has a parent; set "
                f"`separator`, or give `columns` as {_CODES}"
            )
        return taxonomy
    entries = [
        NodeEntry(row, cells[key], cells[roles.get("name", key)], [cells[roles["parent"]]])
        for row, cells in enumerate(table.rows, 1)
    ]
    if lines and "name" not in roles:
        entries = [entry._replace(name=line.names[-1]) for entry, line in zip(entries, lines, strict=True)]
    taxonomy = from_entries(entries, separator)
    if lines:
        _warn_of_disagreement(taxonomy, entries, lines, roles, source)
    return taxonomy


def _from_codes(table: Table, roles: Mapping[str, Any], separator: str) -> Taxonomy:
    if others := sorted(roles.keys() - {"code", "name"}):
        raise SchemaError(f"in `columns`, `code` gives the ids and the parents, so drop {listing(others)}")
    codes = [cells[roles["code"]] for cells in table.rows]
    names = [cells[roles.get("name", roles["code"])] for cells in table.rows]
    parents = parents_of(codes)
    rows = enumerate(zip(codes, names, strict=True), 1)
    taxonomy = from_entries([NodeEntry(row, code, name, [parents[code]]) for row, (code, name) in rows], separator)
    if taxonomy.is_flat:
        raise SchemaError(f"no code in {roles['code']!r} begins another, so no node has a parent; list the parents too")
    return taxonomy


def _guessed(table: Table) -> dict[str, Any]:
    roles: dict[str, Any] = {}
    for role, pattern in _ROLES.items():
        found = [column for column in table.columns if re.fullmatch(pattern, folded(column))]
        found = [column for column in found if folded(column) in (role, f"{role}_id", f"{role} id")] or found
        if role == "levels" and found:
            roles[role] = sorted(found, key=lambda column: int(re.sub(r"\D", "", column)))
        elif len(found) > 1:
            raise SchemaError(f"any of {listing(found)} could be the {role}; choose with `columns`: {_EXAMPLES}")
        elif found:
            roles[role] = found[0]
    return roles


def _named(table: Table, columns: object) -> dict[str, Any]:
    def spelt(name: object) -> str:
        (column,) = respelt([text(name, "a column")], table.columns)
        if column not in table.columns:
            raise SchemaError(unknown("column", column, table.columns))
        return column

    given = known_keys({"levels": columns} if isinstance(columns, list) else columns, "`columns`", [*_ROLES, "code"])
    return {
        role: list(map(spelt, distinct_names(value, "`levels`"))) if role == "levels" else spelt(value)
        for role, value in given.items()
    }


def _lines(table: Table, roles: Mapping[str, Any], separator: str) -> Iterator[Line]:
    for row, cells in enumerate(table.rows, 1):
        if "levels" in roles:
            names = [cells[column] for column in roles["levels"]]
            while names and not names[-1]:
                names.pop()
            if not names or not names[0]:
                raise SchemaError(
                    f"row {row} leaves a level empty above its first name; write each row's whole path, from the top"
                )
        else:
            names = split_path(cells[roles["path"]], separator, row)
        yield Line(row, names, cells[roles["id"]] if "id" in roles else "")


def _warn_of_disagreement(
    taxonomy: Taxonomy, entries: list[NodeEntry], lines: list[Line], roles: Mapping[str, Any], source: str
) -> None:
    nodes = {key: node for node, key in enumerate(taxonomy.ids)}

    def is_written(node: int, names: list[str]) -> bool:
        parents = taxonomy.parents[node]
        if names[-1] != taxonomy.names[node] or len(names) == 1:
            return names == [taxonomy.names[node]] and not parents
        return names[-2] in (taxonomy.names[parent] for parent in parents)

    pairs = zip(entries, lines, strict=True)
    if differing := [
        (nodes[entry.id], line) for entry, line in pairs if not is_written(nodes[entry.id], [*filter(None, line.names)])
    ]:
        node, line = differing[0]
        other = {role: roles[role] for role in ("id", "levels", "path") if role in roles}
        warnings.warn(
            f"{source}: the parents and the paths disagree in rows {listing(line.row for _, line in differing)}, as in "
            f"{taxonomy.path(node)!r} against {' > '.join(line.names)!r}. The parents are used; for the paths, write "
            f"`columns: {other}`",
            JointwiseWarning,
            2,
        )
