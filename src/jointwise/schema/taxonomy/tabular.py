"""Read a published table: of id, parent and name; of codes; with a column a level; or with a column of paths."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ...base.errors import JointwiseWarning, SchemaError, listing, unknown
from ...base.names import folded, respelt
from ..language.vocabulary import Table
from ..values import distinct_names, known_keys, text
from .codes import parents_of
from .entries import Entry, from_entries
from .graph import Taxonomy
from .written import Line, from_edges, from_paths, split_path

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
        Entry(row, cells[key], cells[roles.get("name", key)], [cells[roles["parent"]]])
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
    taxonomy = from_entries([Entry(row, code, name, [parents[code]]) for row, (code, name) in rows], separator)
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
    taxonomy: Taxonomy, entries: list[Entry], lines: list[Line], roles: Mapping[str, Any], source: str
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
