"""Read a hierarchy that is written in the schema, or for it: a tree, paths, edges, or entries with ids."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...base.errors import SchemaError, unknown
from ...base.names import respelt
from ..document import is_null, text
from ..language.vocabulary import Table
from .graph import MOST_LEVELS, TOP, Edge, Taxonomy

_NO_PARENT = ("", "0", "-1", "NULL", "null", "NA", "NaN", "nan", "None", "\\N")  # as databases mark a top node


class Line(NamedTuple):
    """A line is one path of a taxonomy, as it was written."""

    row: int
    names: Sequence[str]  # from the top; "" for a level that the path skips
    id: str = ""  # of the last


def split_path(path: object, separator: str, row: int) -> list[str]:
    names = [str(name).strip() for name in (path if isinstance(path, list | tuple) else str(path).split(separator))]
    if not names or not all(names):
        raise SchemaError(f"the path {path!r:.200} (row {row}) has an empty name; mend it, or set `separator`")
    return names


def from_paths(lines: Iterable[Line], separator: str = ">") -> Taxonomy:
    """A node is a path, so namesakes stay apart. One that has no line of its own comes with the first below it."""
    nodes: dict[tuple[int, int, str], int] = {}
    edges: list[Edge] = []
    by_id: dict[str, tuple[int, int]] = {}
    for row, names, key in lines:
        node, blank_levels = TOP, 0
        for name in names:
            if not name:
                blank_levels += 1
                continue
            place = node, blank_levels, name
            if place not in nodes:
                nodes[place] = len(nodes)
                edges.append(Edge(node, len(edges), row, blank_levels))
            node, blank_levels = nodes[place], 0
        if key and by_id.setdefault(key, (node, row))[0] != node:
            raise SchemaError(f"rows {by_id[key][1]} and {row} give two paths the id {key!r}; give each its own")
    ids = {node: key for key, (node, _) in reversed(by_id.items())}
    former = {key: node for key, (node, _) in by_id.items() if ids[node] != key}
    return Taxonomy(
        [name for *_, name in nodes], edges, [ids.get(at, "") for at in range(len(nodes))], former, separator
    )


def from_tree(tree: object, across_levels: bool, separator: str) -> Taxonomy:
    """A repeated name whose children are written only once is one node; on one level, unless `across_levels`."""
    written = from_paths(Line(0, path) for path in _tree_paths(tree, ()))
    namesakes = defaultdict(list)
    for node, name in enumerate(written.names):
        namesakes[name, across_levels or written.depths[node]].append(node)
    same = list(range(len(written)))
    for nodes in namesakes.values():
        with_children = [node for node in nodes if written.children[node]]
        if len(with_children) == 1:
            for node in nodes:
                if with_children[0] not in written.line(node):
                    same[node] = with_children[0]
    number = {node: at for at, node in enumerate(dict.fromkeys(same))} | {TOP: TOP}
    edges = [Edge(number[edge.parent], number[same[edge.child]]) for edge in written.edges]
    return Taxonomy([written.names[node] for node in number if node != TOP], edges, separator=separator)


def _tree_paths(branch: object, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if len(above) > MOST_LEVELS:
        raise SchemaError(f"it is more than {MOST_LEVELS} levels deep")
    if isinstance(branch, Mapping):
        for label, below in branch.items():
            path = (*above, text(label, "a label"))
            yield path
            if not is_null(below):
                yield from _tree_paths(below, path)
    elif isinstance(branch, list | tuple):
        for entry in branch:
            yield from _tree_paths(entry, above)
    else:
        yield (*above, text(branch, "a label"))


def from_edges(table: Table, separator: str) -> Taxonomy:
    """A name is a node; with a column `level`, a name on a level is."""
    columns = {name.casefold(): name for name in table.columns}
    for needed in ("parent", "child"):
        if needed not in columns:
            raise SchemaError(f"`edges` has no {needed!r} column; for a table of another form, use `file`")
    parents, children = ([row[columns[name]] for row in table.rows] for name in ("parent", "child"))
    if "" in parents:  # every label has a row of its own, so a parent in another letter case cannot be a new one
        labels = {"", *children}
        parents = [as_listed(parent, labels) for parent in respelt(parents, labels)]
    if "" in children:
        raise SchemaError(f"row {children.index('') + 1} of `edges` has no child")
    step = int("level" in columns)
    levels = _levels([row[columns["level"]] for row in table.rows], parents, children) if step else [0] * len(parents)
    pairs = [
        ((level - step, parent), (level, child)) for level, parent, child in zip(levels, parents, children, strict=True)
    ]
    known = {child for _, child in pairs}
    # Where no row marks a top label, those that have no parent are.
    tops = [] if "" in parents else [parent for parent, _ in pairs if parent not in known and parent[0] == step]
    nodes = {key: at for at, key in enumerate(dict.fromkeys([*tops, *(child for _, child in pairs)]))}
    edges = [Edge(TOP, nodes[top]) for top in dict.fromkeys(tops)]
    for row, (parent, child) in enumerate(pairs, 1):
        if parent[1] and parent not in nodes:
            raise orphan(row, parent[1], (name for level, name in nodes if level == parent[0]))
        edges.append(Edge(nodes.get(parent, TOP), nodes[child], row))
    return Taxonomy([name for _, name in nodes], edges, separator=separator)


def as_listed(key: str, known: Container[str]) -> str:
    """The known id that is meant. pandas saves a column of whole numbers that has gaps as 1.0, 2.0 and so on."""
    whole = key.removesuffix(".0")
    if key in known or not whole.lstrip("-").isdecimal():
        return key
    return next((form for form in (whole, f"{whole}.0") if form in known), key)


def orphan(row: int, parent: str, known: Iterable[str]) -> SchemaError:
    complaint = unknown("parent", parent, known)
    return SchemaError(f"row {row}: {complaint} (give it a row of its own, or leave a top node's parent empty)")


def _levels(cells: Sequence[str], parents: Sequence[str], children: Sequence[str]) -> list[int]:
    levels = [cell.removesuffix(".0") for cell in cells]
    for row, (level, parent, child) in enumerate(zip(levels, parents, children, strict=True), 1):
        if not level.isdecimal() or not 1 <= int(level[:9]) <= MOST_LEVELS or (int(level) == 1) != (not parent):
            raise SchemaError(
                f"row {row} of `edges` puts {child!r} at level {level!r}; a label with no parent is at level 1, "
                "its children at 2, and so on"
            )
    return list(map(int, levels))


class NodeEntry(NamedTuple):
    """A node may have several, one for each parent."""

    row: int
    id: str
    name: str
    parents: Sequence[str]
    children: Sequence[str] = ()
    former_ids: Sequence[str] = ()


def from_entries(entries: Sequence[NodeEntry], separator: str, obsolete_ids: Collection[str] = ()) -> Taxonomy:
    first: dict[str, NodeEntry] = {}
    for entry in entries:
        if not entry.id:
            raise SchemaError(f"row {entry.row} has no id")
        earlier = first.setdefault(entry.id, entry)
        if earlier.name != entry.name:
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
