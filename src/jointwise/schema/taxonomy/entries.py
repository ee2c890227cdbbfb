"""A taxonomy whose nodes have ids, and name their parents or their children by those."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...base.errors import SchemaError, unknown
from .graph import TOP, Edge, Taxonomy
from .written import as_listed, orphan

_NO_PARENT = ("", "0", "-1", "NULL", "null", "NA", "NaN", "nan", "None", "\\N")  # as databases mark a top node


class Entry(NamedTuple):
    """A node may have several, one for each parent."""

    row: int
    id: str
    name: str
    parents: Sequence[str]
    children: Sequence[str] = ()
    former_ids: Sequence[str] = ()


def from_entries(entries: Sequence[Entry], separator: str, obsolete_ids: Collection[str] = ()) -> Taxonomy:
    first: dict[str, Entry] = {}
    for entry in entries:
        if not entry.id:
            raise SchemaError(f"row {entry.row} has no id")
        if (earlier := first.setdefault(entry.id, entry)).name != entry.name:
            raise SchemaError(
                f"rows {earlier.row} and {entry.row} call the id {entry.id!r} both {earlier.name!r} and "
                f"{entry.name!r}; give each node its own id"
            )
    nodes = {key: node for node, key in enumerate(first)}
    former = {key: nodes[entry.id] for entry in entries for key in entry.former_ids}
    known, edges = former | nodes, []
    for entry in entries:
        node = nodes[entry.id]
        for written in entry.parents:
            parent = as_listed(written, known)
            if parent not in known and parent.removesuffix(".0") not in _NO_PARENT:
                raise orphan(entry.row, parent, nodes)
            if known.get(parent, node) != node:  # a top node may be marked as its own parent
                edges.append(Edge(known[parent], node, entry.row))
        for child in entry.children:
            if child not in known:
                raise SchemaError(
                    f"row {entry.row}: {unknown('child', child, nodes)} (add that node, or remove it here)"
                )
            edges.append(Edge(node, known[child], entry.row))
    lower = {edge.child for edge in edges}
    tops = [Edge(TOP, node) for node in nodes.values() if node not in lower]
    names = [entry.name or key for key, entry in first.items()]
    return Taxonomy(names, tops + edges, list(first), former, separator, obsolete_ids)
