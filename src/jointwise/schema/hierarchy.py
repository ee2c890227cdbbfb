"""Expand a hierarchy into one decision a level, and the pairs of labels that adjacent levels allow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints
from ..base.errors import SchemaError, unknown
from ..base.names import respelt
from .fields import Hierarchy
from .language.vocabulary import DecisionSpec, Table
from .tables import Sources, load_table
from .values import choice, distinct_names, is_null, text

INPUTS = ("probabilities", "logits", "scores")
TOKENS = ("whole", "prefix")
_MOST_LEVELS = 100


class Link(NamedTuple):
    """The allowed pairs of label codes on two adjacent levels."""

    upper: str
    lower: str
    pairs: Ints

    @property
    def name(self) -> str:
        return f"{self.lower} lies under {self.upper}"


class _Edge(NamedTuple):
    level: int  # of the child, from 0
    parent: str
    child: str


def expand(
    hierarchy: Hierarchy, tables: Mapping[str, Table], sources: Sources
) -> tuple[list[DecisionSpec], list[Link]]:
    if (hierarchy.edges is None) == (hierarchy.tree is None):
        raise SchemaError("give either `edges` or `tree`")
    if hierarchy.tree is not None:
        edges = list(_tree_edges(hierarchy.tree, "", 0))
    else:
        named = tables.get(hierarchy.edges) if isinstance(hierarchy.edges, str) else None
        edges = _table_edges(named or load_table(hierarchy.edges, sources, ["child"]))
    if not edges:
        raise SchemaError("it has no labels")
    none = text(hierarchy.none, "none")
    anywhere = choice(hierarchy.stop, "stop", ("leaf", "anywhere")) == "anywhere"
    input_kind = choice(hierarchy.input, "input", INPUTS)
    tokens = choice(hierarchy.tokens, "tokens", TOKENS)
    depth = max(edge.level for edge in edges) + 1
    names = distinct_names(hierarchy.levels, "levels") or tuple(f"level{level + 1}" for level in range(depth))
    if len(names) != depth:
        raise SchemaError(f"`levels` names {len(names)} decisions, but the labels are {depth} levels deep")

    by_level: list[dict[tuple[str, str], None]] = [{} for _ in names]
    for level, parent, child in edges:
        if child == none:
            raise SchemaError(f"{none!r} is added where a path needs it; drop it, or rename that label with `none:`")
        by_level[level][parent, child] = None

    specs: list[DecisionSpec] = []
    links = []
    for name, level_edges in zip(names, by_level, strict=True):
        pairs = list(level_edges)
        if specs:
            parents = {parent for parent, _ in pairs}
            for parent in sorted(parents - specs[-1].codes.keys()):
                raise SchemaError(unknown(f"{specs[-1].name} parent", parent, specs[-1].codes))
            pairs += [(label, none) for label in specs[-1].codes if anywhere or label not in parents]
        labels = tuple(dict.fromkeys(child for _, child in pairs))
        specs.append(DecisionSpec(name, labels, input=input_kind, none=none, tokens=tokens))
        if len(specs) > 1:
            above, below = specs[-2].codes, specs[-1].codes
            coded = np.array([(above[parent], below[child]) for parent, child in pairs], np.int32)
            links.append(Link(specs[-2].name, name, coded))
    return specs, links


def _tree_edges(branch: object, parent: str, level: int) -> Iterator[_Edge]:
    if level > _MOST_LEVELS:
        raise SchemaError(f"it is more than {_MOST_LEVELS} levels deep")
    if isinstance(branch, Mapping):
        for label, below in branch.items():
            yield _Edge(level, parent, text(label, "a label"))
            if not is_null(below):
                yield from _tree_edges(below, str(label), level + 1)
    elif isinstance(branch, list | tuple):
        for entry in branch:
            yield from _tree_edges(entry, parent, level)
    else:
        yield _Edge(level, parent, text(branch, "a label"))


def _table_edges(table: Table) -> list[_Edge]:
    columns = {name.casefold(): name for name in table.columns}
    for needed in ("parent", "child"):
        if needed not in columns:
            raise SchemaError(f"`edges` has no {needed!r} column")
    parents, children = ([row[columns[name]] for row in table.rows] for name in ("parent", "child"))
    if "" in parents:  # every label has a row of its own, so a parent in another letter case cannot be a new one
        parents = respelt(parents, {"", *children})
    pairs = list(zip(parents, children, strict=True))
    for number, (_, child) in enumerate(pairs, 1):
        if not child:
            raise SchemaError(f"row {number} of `edges` has no child")
    if "level" not in columns:
        return _levelled(pairs)
    edges = []
    for number, (row, (parent, child)) in enumerate(zip(table.rows, pairs, strict=True), 1):
        level = row[columns["level"]].removesuffix(".0")
        if not level.isdecimal() or not 1 <= int(level[:9]) <= _MOST_LEVELS or (int(level) == 1) != (not parent):
            raise SchemaError(
                f"row {number} of `edges` puts {child!r} at level {level!r}; a label with no parent is at level 1, "
                "its children at 2, and so on"
            )
        edges.append(_Edge(int(level) - 1, parent, child))
    if all(edge.level for edge in edges):
        edges[:0] = [_Edge(0, "", edge.parent) for edge in edges if edge.level == 1]
    return edges


def _levelled(pairs: list[tuple[str, str]]) -> list[_Edge]:
    """Place each edge one level below its parent. Where no row marks a top label, those that have no parent are."""
    children = dict.fromkeys(child for _, child in pairs)
    if all(parent for parent, _ in pairs):
        pairs = [("", parent) for parent, _ in pairs if parent not in children] + pairs
    rows_under = defaultdict(list)
    for row, (parent, _) in enumerate(pairs):
        rows_under[parent].append(row)
    edges = []
    unreached = dict.fromkeys(rows_under)
    parents = {""}
    for level in range(_MOST_LEVELS):
        rows = sorted(row for parent in parents for row in rows_under.get(parent, ()))
        edges += [_Edge(level, *pairs[row]) for row in rows]
        for parent in parents:
            unreached.pop(parent, None)
        parents = {pairs[row][1] for row in rows}
    for parent in unreached:
        if parent not in children:
            raise SchemaError(unknown("parent", parent, children))
    if looping := parents or unreached:
        raise SchemaError(f"the edges above {min(looping)!r} form a cycle, or more than {_MOST_LEVELS} levels")
    return edges
