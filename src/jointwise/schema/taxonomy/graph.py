"""A taxonomy as a graph of nodes, and its layout in levels."""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Ints, offsets, ranges, row_keys, runs
from ...base.errors import SchemaError, TooLargeError, listing
from ...base.names import folded

MOST_LEVELS = 100
_MOST_ANCESTORS_KEPT = 100
TOP = -1  # as the parent of a node that has none

NONE = -2  # as a node: the path has ended
# Any lower number stands in for a level that a path skips. Like NONE, it has the none label.
_MOST_ROWS = 5_000_000


class Edge(NamedTuple):
    """An edge joins a node to one of its parents."""

    parent: int
    child: int
    row: int = 0  # in its file, from 1
    blank_levels: int = 0  # between the two, as where a species has no genus


class Sparse(NamedTuple):
    """These are values for some pairs of an example and a node."""

    rows: Ints
    nodes: Ints
    values: Array


class Taxonomy:
    """A taxonomy is a graph whose nodes are numbered from 0.

    `edges` keep the order in which they were written, which is that of the labels.
    """

    def __init__(
        self,
        names: Sequence[str],
        edges: Sequence[Edge],
        ids: Sequence[str] = (),
        former_ids: Mapping[str, int] | None = None,
        separator: str = ">",
        obsolete_ids: Collection[str] = (),
    ) -> None:
        self.obsolete_ids = obsolete_ids  # of terms that its file lists, but that are no longer nodes
        self.names, self.edges, self.separator = names, edges, separator
        self.ids = ids or [""] * len(names)
        self.former_ids = former_ids or {}
        self.parents: list[list[int]] = [[] for _ in names]
        self.children: list[list[int]] = [[] for _ in names]
        for parent, child in dict.fromkeys(edge[:2] for edge in edges):
            if parent != TOP:
                self.parents[child].append(parent)
                self.children[parent].append(child)
        self._known_ancestors: dict[int, tuple[int, ...]] = {}
        self.depths = self._depths()  # by the longest way from the top, from 0

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_flat(self) -> bool:
        """Whether it has several nodes, and none has a parent."""
        return len(self) > 1 and not self.depths.any()

    def _depths(self) -> Ints:
        depths = [0] * len(self)
        waiting = list(map(len, self.parents))
        order = [node for node, count in enumerate(waiting) if not count]
        for node in order:
            for child in self.children[node]:
                waiting[child] -= 1
                if not waiting[child]:
                    depths[child] = depths[node] + 1
                    order.append(child)
        if len(order) < len(self):
            self._refuse_cycle()
        if max(depths, default=0) >= MOST_LEVELS:
            raise SchemaError(f"it is more than {MOST_LEVELS} levels deep")
        return np.array(depths)

    def _refuse_cycle(self) -> None:
        try:
            graphlib.TopologicalSorter(dict(enumerate(self.parents))).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
        steps = set(pairwise(cycle))
        rows = listing(sorted({edge.row for edge in self.edges if edge[:2] in steps}))
        path = " > ".join(self.ids[node] or self.names[node] for node in cycle)
        raise SchemaError(f"{path:.300} is a cycle (rows {rows}); remove one of those edges")

    def line(self, node: int) -> list[int]:
        """From the top down to the node, through first parents."""
        nodes = [node]
        while self.parents[nodes[-1]]:
            nodes.append(self.parents[nodes[-1]][0])
        return nodes[::-1]

    def path(self, node: int, gap: str = " ") -> str:
        return f"{gap}{self.separator}{gap}".join([self.names[each] for each in self.line(node)])

    def labels(self, nodes: Sequence[int], style: str, distinct: bool) -> list[str]:
        """The text of each of these different nodes. If `distinct`, namesakes get their paths, or else their ids."""
        texts = [
            self.path(node) if style == "path" else (style == "id" and self.ids[node]) or self.names[node]
            for node in nodes
        ]
        for longer in (self.path, lambda node: f"{self.names[node]} ({self.ids[node] or node})") if distinct else ():
            counts = Counter(texts)
            texts = [longer(node) if counts[text] > 1 else text for node, text in zip(nodes, texts, strict=True)]
        return texts

    def above(self, nodes: Iterable[int]) -> set[int]:
        """The nodes and all their ancestors."""
        return _reached(nodes, self.parents)

    def below(self, nodes: Iterable[int]) -> set[int]:
        """The nodes and all their descendants."""
        return _reached(nodes, self.children)

    def edges_among(self, nodes: Sequence[int]) -> tuple[list[int], list[int]]:
        """Each of these nodes, and each nearest ancestor that is among them too, as two lists of places in `nodes`."""
        parents, listed = self.parents, set(nodes)
        nearest: dict[int, Iterable[int]] = {node: (place,) for place, node in enumerate(nodes)}

        def through(node: int) -> Iterable[int]:
            found: dict[int, None] = {}
            for parent in parents[node]:
                if parent not in nearest:
                    nearest[parent] = through(parent)
                for place in nearest[parent]:
                    found[place] = None
            return found

        lower, upper = [], []
        for place, node in enumerate(nodes):
            direct = parents[node]
            if listed.isdisjoint(direct) and listed.isdisjoint(self._ancestors(node)):
                continue
            for ancestor in nearest[direct[0]] if len(direct) == 1 and direct[0] in nearest else through(node):
                lower.append(place)
                upper.append(ancestor)
        return lower, upper

    def _ancestors(self, node: int) -> Iterable[int]:
        found = self._known_ancestors.get(node)
        if found is None:
            found = tuple(self.above(self.parents[node]))
            if len(found) <= _MOST_ANCESTORS_KEPT:
                self._known_ancestors[node] = found
        return found

    @cached_property
    def _parent_lists(self) -> tuple[Ints, Ints]:
        flat = np.array([parent for parents in self.parents for parent in parents], np.int64)
        return offsets(np.array(list(map(len, self.parents)))), flat

    def highest_below(self, given: Sparse) -> Sparse:
        """Each given node and each of its ancestors once, with the highest value at or below it, in order."""
        starts, parents = self._parent_lists
        keys = given.rows.astype(np.int64) * len(self) + given.nodes
        values = given.values
        depths = self.depths[given.nodes]
        done = [(keys[:0], values[:0])]
        while len(keys):
            now = depths == depths.max()
            order, bounds = runs(keys[now])
            settled = keys[now][order[bounds[:-1]]]
            highest = np.maximum.reduceat(values[now][order], bounds[:-1])
            done.append((settled, highest))
            nodes = settled % len(self)
            counts = starts[nodes + 1] - starts[nodes]
            upper = parents[ranges(starts[nodes], counts)]
            keys = np.concatenate([keys[~now], np.repeat(settled - nodes, counts) + upper])
            values = np.concatenate([values[~now], np.repeat(highest, counts)])
            depths = np.concatenate([depths[~now], self.depths[upper]])
        keys, values = map(np.concatenate, zip(*done, strict=True))
        order = np.argsort(keys)
        return Sparse(*np.divmod(keys[order], len(self)), values[order])


def _reached(nodes: Iterable[int], following: Sequence[Sequence[int]]) -> set[int]:
    frontier = set(nodes)
    reached = set(frontier)
    while frontier:
        frontier = {other for node in frontier for other in following[node]} - reached
        reached |= frontier
    return reached


class Nodes:
    """The nodes behind one decision's labels. A user may give a node by its name, its id or its whole path."""

    def __init__(self, taxonomy: Taxonomy, labels: Mapping[int, str]) -> None:
        self.taxonomy, self.labels = taxonomy, labels

    @cached_property
    def meanings(self) -> dict[str, dict[str, int]]:
        """By a folded name, id or path: the labels that it may stand for, each with a node."""
        taxonomy = self.taxonomy
        meanings: dict[str, dict[str, int]] = defaultdict(dict)
        forms = [(former, node) for former, node in taxonomy.former_ids.items() if node in self.labels]
        for node in self.labels:
            forms += [(taxonomy.names[node], node), (taxonomy.path(node), node), (taxonomy.path(node, ""), node)]
        for form, node in forms:
            meanings[folded(form)][self.labels[node]] = node
        # An id is never ambiguous, even if it is some other node's name.
        return meanings | {
            folded(key): {label: node} for node, label in self.labels.items() if (key := taxonomy.ids[node])
        }


class Layer(NamedTuple):
    """A layer is one level of a taxonomy, with the edges that lead down to it."""

    nodes: list[int]  # in order of first appearance, and then NONE if some path needs it
    steps: Ints  # [edge, 2]: a place among the nodes of the layer above, and a place among these


def level_edges(edges: Iterable[Edge]) -> list[tuple[int, int]]:
    """Each edge once, as steps of one level. Those that skip a level go through a stand-in below their parent."""
    stand_ins: dict[int, int] = {}
    steps = []
    for parent, child, _, blank_levels in edges:
        for _ in range(blank_levels):
            stand_in = stand_ins.setdefault(parent, NONE - 1 - len(stand_ins))
            steps.append((parent, stand_in))
            parent = stand_in
        steps.append((parent, child))
    return list(dict.fromkeys(steps))


def layers_of(edges: Sequence[tuple[int, int]], anywhere: bool) -> list[Layer]:
    """A node with several parents is one level below each of them."""
    under = defaultdict(list)
    for row, (parent, _) in enumerate(edges):
        under[parent].append(row)
    layers: list[Layer] = []
    above = {TOP: 0}
    while rows := sorted(row for parent in above for row in under.get(parent, ())):
        pairs = [edges[row] for row in rows]
        pairs += [(node, NONE) for node in above if layers and (anywhere or node not in under)]
        places = {node: at for at, node in enumerate(dict.fromkeys(child for _, child in pairs))}
        layers.append(Layer(list(places), np.array([(above[up], places[down]) for up, down in pairs], np.int32)))
        above = places
    return layers


def allowed_rows(layers: Sequence[Layer], codes: Sequence[Ints], present: Sequence[int]) -> Iterator[Ints]:
    """For each of the `present` levels but the first, the label codes that it may have with the last ones before it.

    That is usually pairs. Namesakes share a label, so rows reach back as far as it takes to tell them apart. `codes`
    are by level, for each of its nodes.
    """
    places = np.arange(len(layers[present[0]].nodes))
    table = np.column_stack([codes[present[0]], places])  # recent labels, and the node that they lead to
    for level in range(present[0] + 1, present[-1] + 1):
        steps = layers[level].steps
        step, row = _matches(steps[:, 0], table[:, -1])
        recent, places = table[row, :-1], steps[step, 1]
        if level not in present:
            table = distinct(np.column_stack([recent, places]))
            continue
        table = distinct(np.column_stack([recent, codes[level][places], places]))
        rows = distinct(table[:, :-1])
        pairs = distinct(table[:, -3:-1])
        yield pairs if np.bincount(pairs[:, 0])[distinct(recent)[:, -1]].sum() == len(rows) else rows
        while table.shape[1] > 2 and len(shorter := distinct(table[:, 1:])) == len(distinct(table[:, 1:-1])):
            table = shorter


def _matches(keys: Ints, others: Ints) -> tuple[Ints, Ints]:
    """Each pair of places at which the two are equal, in the order of `keys`."""
    order = np.argsort(others, kind="stable")
    first, last = (np.searchsorted(others[order], keys, side) for side in ("left", "right"))
    if (last - first).sum() > _MOST_ROWS:
        raise TooLargeError(f"the hierarchy has more than {_MOST_ROWS:,} paths; consider `kind: multi-label`")
    return np.repeat(np.arange(len(keys)), last - first), order[ranges(first, last - first)]


def distinct(rows: Ints) -> Ints:
    """In order of first appearance."""
    return rows[np.sort(np.unique(row_keys(rows), return_index=True)[1])].astype(np.int32)
