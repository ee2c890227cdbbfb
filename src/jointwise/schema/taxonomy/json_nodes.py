"""Read a taxonomy in JSON: nodes that name or hold their relatives, or a plain tree of names."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ...base.errors import SchemaError, listing
from .entries import Entry, from_entries
from .graph import Taxonomy
from .written import Line, from_paths, from_tree

# Keys are compared in lower case and without underscores. Open Images has `LabelName` and `Subcategory`.
_ID = ("id", "labelname")
_NAME = ("name", "label", "title")
_PARENTS = ("parent", "parentid", "parents", "parentids")
_CHILDREN = ("childids", "children", "childrenids", "subcategory", "subcategories")
# Open Images lists classes here that are seen without their whole, so they are nodes but do not imply it.
_PARTS = ("part",)


def from_json(text: str, separator: str) -> Taxonomy:
    try:
        document = json.loads(text, parse_int=str, parse_float=str)
        if isinstance(document, dict) and _is_tree_of_names(document):
            return from_tree(document, False, separator)
        nodes = document if isinstance(document, list) else [document]
        if nodes and _is_nested_by_name(nodes[0]):
            return from_paths(_paths(nodes, ()), separator)
    except (json.JSONDecodeError, RecursionError) as error:
        raise SchemaError(f"it is not JSON: {error}") from None
    return from_entries(_entries(nodes), separator)


def _key(key: str) -> str:
    return key.lower().replace("_", "")


def _values(node: dict[str, Any], keys: Sequence[str]) -> list[Any]:
    """The value of the first of these keys that has one, as a list."""
    fields = {_key(key): value for key, value in node.items()}
    value: Any = next((fields[key] for key in keys if fields.get(key)), [])
    return value if isinstance(value, list) else [value]


def _id_of(node: object) -> str:
    ids = _values(node, _ID) if isinstance(node, dict) else [node]
    return ids[0] if ids and isinstance(ids[0], str) else ""


def _is_tree_of_names(branch: object) -> bool:
    """Whether it is written as the key `tree` is. A key whose value is text describes a node instead."""
    if isinstance(branch, dict):
        return all(map(_is_tree_of_names, branch.values()))
    if isinstance(branch, list):
        return all(isinstance(entry, str) or _is_tree_of_names(entry) for entry in branch)
    return branch is None


def _is_nested_by_name(node: object) -> bool:
    return isinstance(node, dict) and not _id_of(node) and any(_key(key) in _CHILDREN for key in node)


def _paths(nodes: Sequence[Any], above: tuple[str, ...]) -> Iterator[Line]:
    for node in nodes:
        names = _values(node, _NAME) if isinstance(node, dict) else [node]
        if not names or not isinstance(names[0], str):
            raise SchemaError(f'a node under {" > ".join(above) or "the top"} has neither an "id" nor a "name"')
        path = (*above, names[0])
        yield Line(0, path)
        if isinstance(node, dict):
            yield from _paths(_values(node, _CHILDREN), path)


def _entries(listed: Sequence[Any]) -> list[Entry]:
    nodes, entries = list(listed), []
    for row, node in enumerate(nodes, 1):  # which grows by the nodes that are written in place
        if not isinstance(node, dict) or not _id_of(node):
            raise SchemaError(f'node {row} is not an object with an "id", and its "child_ids" or its "parent"')
        names, children = _values(node, _NAME), _values(node, _CHILDREN)
        nodes += [inner for inner in (*children, *_values(node, _PARTS)) if isinstance(inner, dict)]
        name = str(names[0]) if names else ""
        parents = list(map(_id_of, _values(node, _PARENTS)))
        entries.append(Entry(row, _id_of(node), name, parents, list(map(_id_of, children))))
    keys = dict.fromkeys(key for node in nodes for key in node)
    if entries and not any(_key(key) in (*_PARENTS, *_CHILDREN) for key in keys):
        raise SchemaError(f'no node has a "parent", "child_ids" or "children"; their keys are {listing(keys)}')
    return entries
