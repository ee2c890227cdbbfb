"""Read a taxonomy as its publisher wrote it: lines of paths, OBO, or a JSON list of nodes."""

import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...base.errors import InputError, JointwiseWarning, SchemaError, TooLargeError
from ...base.tabular.opening import SUFFIXES
from ...base.text_input import format_of, open_text, wrong_encoding
from ..tables import Sources, load_table
from .entries import Entry, from_entries
from .graph import Taxonomy
from .tabular import HEADINGS, from_table
from .written import Line, from_paths, split_path

_MOST_CHARACTERS = 200_000_000
# As in "3237 - Animals > Pets" and "gid://shopify/TaxonomyCategory/ap   : Animals".
_ID_AND_PATH = re.compile(r"(\S+)(?: +[-:] +|\t+)(.+)")
_JSON_KEYS = {
    "name": ("name", "label", "title"),
    "parents": ("parent", "parent_id", "parents", "parent_ids"),
    "children": ("child_ids", "children", "children_ids"),
}


def from_file(name: str, columns: object, separator: str, sources: Sources) -> Taxonomy:
    path = sources.folder / name
    is_table = format_of(path) in SUFFIXES
    table = load_table(name, sources, HEADINGS) if is_table else None
    text = "" if is_table else _read(path, sources)
    try:
        if table is not None:
            return from_table(table, columns, separator, path.name)
        if columns is not None:
            raise SchemaError(f"`columns` is for a table, whose name ends in {', '.join(SUFFIXES)}")
        if format_of(path) == ".obo":
            return from_entries(list(_obo_terms(text)), separator)
        if format_of(path) == ".json":
            return from_entries(_json_nodes(text), separator)
        taxonomy = from_paths(_lines(text, separator), separator)
        if len(taxonomy) > 1 and not taxonomy.depths.any():
            message = (
                f"{path.name}: no line has the separator {separator!r}, so each is a top node; "
                "write each node's whole path, or set `separator`"
            )
            warnings.warn(message, JointwiseWarning, 2)
        return taxonomy
    except SchemaError as error:
        raise SchemaError(f"{path}: {error}") from None


def _read(path: Path, sources: Sources) -> str:
    sources.files.append(path)
    try:
        with open_text(path, sources.encodings) as file:
            if "\0" in (text := file.read(_MOST_CHARACTERS + 1)):
                raise wrong_encoding(path, file.encoding)
    except InputError as error:
        raise SchemaError(str(error)) from None
    if len(text) > _MOST_CHARACTERS:
        raise TooLargeError(f"{path} is longer than {_MOST_CHARACTERS:,} characters")
    return text.removeprefix("\ufeff")


def _lines(text: str, separator: str) -> Iterator[Line]:
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = {row: line for row, line in stripped if line and not line.startswith("#")}
    matches = {row: match for row, line in lines.items() if (match := _ID_AND_PATH.fullmatch(line))}
    # A name may hold a dash too, but then it does not start nearly every line with a different word.
    has_ids = 2 * len({match[1] for match in matches.values()}) > len(lines)
    for row, line in lines.items():
        if has_ids and row not in matches:
            raise SchemaError(f"row {row} has no id before its path, as the others do; add one, or start it with #")
        key, path = matches[row].groups() if has_ids else ("", line)
        yield Line(row, split_path(path, separator, row), key)


def _obo_terms(text: str) -> Iterator[Entry]:
    """Five tags are all that is needed, which does not repay a parser that brings a graph library with it."""
    row = 1
    for stanza in re.split(r"^(?=\[\w+\])", text, flags=re.MULTILINE):
        if stanza.startswith("[Term]") and not re.search(r"^is_obsolete:\s*true", stanza, re.MULTILINE):
            tags = re.findall(r"^(id|alt_id|is_a|relationship:[ \t]*part_of):?[ \t]*([^\s!]+)", stanza, re.MULTILINE)
            key = next((value for tag, value in tags if tag == "id"), "")
            name = re.search(r"^name:[ \t]*((?:\\.|[^\\\n])*?)[ \t]*(?: !.*)?$", stanza, re.MULTILINE)
            parents = [value for tag, value in tags if tag not in ("id", "alt_id")]
            former = [value for tag, value in tags if tag == "alt_id"]
            yield Entry(row, key, re.sub(r"\\(.)", r"\1", name[1]) if name else "", parents, former_ids=former)
        row += stanza.count("\n")


def _json_nodes(text: str) -> list[Entry]:
    try:
        nodes = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"it is not JSON: {error}") from None
    nodes, entries = nodes if isinstance(nodes, list) else [nodes], []
    for row, node in enumerate(nodes, 1):  # which grows by the children that are written in place
        if not isinstance(node, dict) or not isinstance(node.get("id"), str):
            raise SchemaError(f'node {row} is not an object with an "id", and its "child_ids" or its "parent"')
        name, parents, children = (_first(node, keys) for keys in _JSON_KEYS.values())
        nodes += [child for child in children if isinstance(child, dict)]
        below = [str(child.get("id") if isinstance(child, dict) else child) for child in children]
        entries.append(Entry(row, node["id"], str(name[0]) if name else "", list(map(str, parents)), below))
    return entries


def _first(node: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    value: Any = next((node[key] for key in keys if node.get(key)), [])
    return value if isinstance(value, list) else [value]
