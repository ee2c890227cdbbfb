"""Expand a hierarchy into decisions, and the labels that they may have together."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints
from ..base.errors import JointwiseWarning, SchemaError, listing, unknown
from .document import choice, distinct_names, least_other, listed, text
from .fields import Hierarchy
from .language.vocabulary import UNSCORED, DecisionSpec, Table
from .sources import INPUTS, TOKENS, with_input, with_models
from .tables import Sources, load_table
from .taxonomy.graph import NONE, TOP, Layer, Nodes, Taxonomy, allowed_rows, distinct, layers_of, level_edges
from .taxonomy.published import from_file
from .taxonomy.written import Line, from_edges, from_paths, from_tree, split_path

_SOURCES = ("tree", "paths", "edges", "file")


class Allowed(NamedTuple):
    """The rows of label codes that some decisions may have together. They are listed from the top down."""

    decisions: tuple[str, ...]
    rows: Ints

    @property
    def name(self) -> str:
        return f"{self.decisions[-1]} lies under {self.decisions[-2]}"


@dataclass(frozen=True, eq=False)
class HierarchySpec:
    """Either `levels`, with a `flat` decision if one model scores whole paths; or `terms`."""

    taxonomy: Taxonomy
    levels: tuple[str, ...] = ()  # the decisions, from the top
    flat: str | None = None
    terms: str | None = None  # the multi-label decision, whose label codes are the taxonomy's nodes
    layers: Sequence[Layer] = ()
    codes: Sequence[Ints] = ()  # by level, the label code of each of its layer's nodes
    paths: Ints | None = None  # [code of the flat decision, level]: that level's label code
    _links: dict[tuple[int, ...], list[Allowed]] = field(default_factory=dict)

    def pairs(self, level: int) -> Ints:
        """The parent relation: [edge, 2] of a label code on the level above, and one on this level."""
        steps = self.layers[level].steps
        return distinct(np.column_stack([self.codes[level - 1][steps[:, 0]], self.codes[level][steps[:, 1]]]))

    def links(self, null: Collection[str] = ()) -> list[Allowed]:
        """What holds between the levels, through those that are `null`."""
        present = tuple(at for at, name in enumerate(self.levels) if name not in null)
        if present not in self._links:
            if len(self._links) > 100:
                self._links.clear()
            return self._links.setdefault(present, self._between(present))
        return self._links.get(present) or self._between(present)

    def _between(self, present: tuple[int, ...]) -> list[Allowed]:
        names = tuple(self.levels[at] for at in present)
        if self.flat and self.paths is not None:
            ends = np.arange(len(self.paths), dtype=np.int32)
            columns = (np.column_stack([self.paths[:, at], ends]) for at in present)
            return [Allowed((name, self.flat), rows) for name, rows in zip(names, columns, strict=True)]
        allowed = allowed_rows(self.layers, self.codes, present) if present else ()
        return [Allowed(names[end - rows.shape[1] : end], rows) for end, rows in enumerate(allowed, 2)]


def expand(
    hierarchy: Hierarchy, tables: Mapping[str, Table], sources: Sources
) -> tuple[list[DecisionSpec], HierarchySpec]:
    multi_label = choice(hierarchy.kind, "kind", ("one-of", "multi-label")) == "multi-label"
    taxonomy = _taxonomy(hierarchy, multi_label, tables, sources)
    if not len(taxonomy):
        raise SchemaError("it has no labels")
    style = choice(hierarchy.output or "id", "output", ("id", "name", "path"))
    if hierarchy.output == "id" and not any(taxonomy.ids):
        raise SchemaError("it has no ids, so its `output` is `name` or `path`")
    common = DecisionSpec(
        text(hierarchy.name or "label", "`name`"),
        None,
        tokens=choice(hierarchy.tokens, "tokens", TOKENS),
        other=least_other(hierarchy.other, 0.0),
    )
    if common.other and (multi_label or hierarchy.scored == "siblings"):
        raise SchemaError("`other` is for models that choose one label of a whole level, or one leaf")
    kind = choice(hierarchy.input, "input", INPUTS)
    if not multi_label:
        specs, levels = _Levels(hierarchy, taxonomy, style, common).expanded()
        return _with_sources(specs, kind, hierarchy.models), levels
    if hierarchy.models is not None:
        raise SchemaError("`models` is for levels or leaves; a multi-label hierarchy has one score for each term")
    if hierarchy.levels or hierarchy.scored != "levels":
        raise SchemaError("a multi-label hierarchy is one decision, with any terms scored; drop `levels` and `scored`")
    spec = _over(common, taxonomy, range(len(taxonomy)), style)
    terms = with_input(replace(spec, multi_label=True, terms=taxonomy), kind)
    return [terms], HierarchySpec(taxonomy, terms=spec.name)


def _with_sources(specs: list[DecisionSpec], kind: str, models: object) -> list[DecisionSpec]:
    """The levels with their `input`, and with their `models`: a mapping by level, or one list for them all."""
    scored = [spec.name for spec in specs if spec.input != UNSCORED]
    by_level = models if isinstance(models, Mapping) else dict.fromkeys(scored, models)
    for name in by_level:
        if name not in scored:
            raise SchemaError(f"`models` goes by level: {unknown('scored level', name, scored)}")
    return [
        with_models(with_input(spec, kind), by_level.get(spec.name)) if spec.name in scored else spec for spec in specs
    ]


def _taxonomy(hierarchy: Hierarchy, multi_label: bool, tables: Mapping[str, Table], sources: Sources) -> Taxonomy:
    if sum(getattr(hierarchy, key) is not None for key in _SOURCES) != 1:
        raise SchemaError("give one of `tree`, `paths`, `edges` and `file`")
    separator = text(hierarchy.separator, "`separator`")
    if hierarchy.file is not None:
        return from_file(text(hierarchy.file, "`file`"), hierarchy.columns, separator, sources)
    if hierarchy.columns is not None:
        raise SchemaError("`columns` goes with `file`")
    if hierarchy.tree is not None:
        return from_tree(hierarchy.tree, multi_label, separator)
    if hierarchy.paths is not None:
        paths = enumerate(listed(hierarchy.paths, "`paths`"), 1)
        return from_paths((Line(row, split_path(path, separator, row)) for row, path in paths), separator)
    named = tables.get(hierarchy.edges) if isinstance(hierarchy.edges, str) else None
    return from_edges(named or load_table(hierarchy.edges, sources, ["child"]), separator)


def _over(spec: DecisionSpec, taxonomy: Taxonomy, nodes: Sequence[int], style: str, apart: bool = True) -> DecisionSpec:
    """The decision with a label for each node; unless they are kept `apart`, namesakes share one."""
    labels = taxonomy.labels(nodes, style, apart)
    return replace(
        spec, labels=tuple(dict.fromkeys(labels)), nodes=Nodes(taxonomy, dict(zip(nodes, labels, strict=True)))
    )


class _Levels:
    """This lays a taxonomy out as a decision for each level."""

    def __init__(self, hierarchy: Hierarchy, taxonomy: Taxonomy, style: str, common: DecisionSpec) -> None:
        self._taxonomy, self._style, self._common = taxonomy, style, common
        self._none = text(hierarchy.none, "none")
        self._anywhere = choice(hierarchy.stop, "stop", ("leaf", "anywhere")) == "anywhere"
        self._edges = level_edges(taxonomy.edges)
        # The parent of each stand-in for a skipped level, and of each node below one.
        self._across_blanks = {child: parent for parent, child in self._edges if min(parent, child) < NONE}
        depth = int(taxonomy.depths.max()) + 1
        if self._across_blanks:
            depth = max(len(self._line(node)) for node in range(len(taxonomy)))
        names = distinct_names(hierarchy.levels, "levels") or tuple(f"level{level + 1}" for level in range(depth))
        if isinstance(hierarchy.scored, str):
            self._form = choice(hierarchy.scored, "scored", ("levels", "leaves", "siblings"))
            self._scored = () if self._form == "leaves" else names
        else:
            self._scored = distinct_names(hierarchy.scored, "`scored`")
            for name in sorted(set(self._scored) - set(names)) if self._scored else [""]:
                raise SchemaError(f"`scored`: {unknown('level', name, names)}")
            self._form = "levels" if len(self._scored) == depth else "some"
        if len(names) > depth or (len(names) < depth and self._form != "some"):
            raise SchemaError(f"`levels` names {len(names)} decisions, but the labels are {depth} levels deep")
        if hierarchy.name is not None and self._form != "leaves":
            raise SchemaError("`name` goes with `scored: leaves` or `kind: multi-label`; levels are named by `levels`")
        # Nothing could choose among the labels below the last level that has a model.
        self._names = names[: max(map(names.index, self._scored), default=depth) + 1]

    def expanded(self) -> tuple[list[DecisionSpec], HierarchySpec]:
        layers = layers_of(self._edges, self._anywhere)[: len(self._names)]
        if self._form == "siblings":
            self._require_sibling_groups()
        elif self._names[0] not in self._scored:
            layers = self._with_one_way_up(layers)
        specs, codes = zip(*map(self._level, self._names, layers), strict=True)
        spec = HierarchySpec(self._taxonomy, self._names, layers=layers, codes=codes)
        if self._form != "leaves":
            return list(specs), spec
        taxonomy = self._taxonomy
        ends = [node for node in range(len(taxonomy)) if self._anywhere or not taxonomy.children[node]]
        flat = replace(_over(self._common, taxonomy, ends, self._style), partial=True)
        by_node = [
            dict(zip(layer.nodes, level_codes.tolist(), strict=True))
            for layer, level_codes in zip(layers, codes, strict=True)
        ]
        lines = (self._line(node) + [NONE] * len(layers) for node in ends)
        paths = np.array(
            [[code_of[node] for code_of, node in zip(by_node, line, strict=False)] for line in lines], np.int32
        )
        return [flat, *specs], replace(spec, flat=flat.name, paths=paths)

    def _first_parent(self, node: int) -> int:
        if node in self._across_blanks:
            return self._across_blanks[node]
        return next(iter(self._taxonomy.parents[node]), TOP)

    def _line(self, node: int) -> list[int]:
        """From the top down to the node, through first parents, with a stand-in for each level that is skipped."""
        nodes = [node]
        while (parent := self._first_parent(nodes[-1])) != TOP:
            nodes.append(parent)
        return nodes[::-1]

    def _level(self, name: str, layer: Layer) -> tuple[DecisionSpec, Ints]:
        nodes = [node for node in layer.nodes if node >= 0]
        none = self._none
        spec = _over(self._common, self._taxonomy, nodes, self._style, apart=self._form != "levels")
        labels = spec.nodes.labels if spec.nodes else {}
        if none in spec.codes:
            raise SchemaError(f"{none!r} is added where a path needs it; drop it, or rename that label with `none:`")
        spec = replace(spec, name=name, labels=(*spec.codes, *[none] * (len(nodes) < len(layer.nodes))), none=none)
        codes = np.array([spec.codes[labels.get(node, none)] for node in layer.nodes], np.int32)
        if self._form == "siblings":
            parents = {child: parent for parent, child in layer.steps.tolist()}
            groups = tuple(-1 if node == NONE else parents[at] for at, node in enumerate(layer.nodes))
            spec = replace(spec, siblings=groups, partial=True)
        return spec if name in self._scored else replace(spec, input=UNSCORED), codes

    def _with_several_parents(self, edges: Sequence[tuple[int, int]]) -> list[str]:
        counts = Counter(child for _, child in edges)
        return [self._taxonomy.names[node] for node, count in counts.items() if count > 1]

    def _require_sibling_groups(self) -> None:
        if self._anywhere:
            raise SchemaError(
                "with `scored: siblings`, each group needs a probability of its own for stopping; in place of "
                "`stop: anywhere`, give those parents a child such as `other`"
            )
        if below_blanks := [self._taxonomy.names[node] for node in self._across_blanks if node >= 0]:
            raise SchemaError(
                f"with `scored: siblings`, {listing(below_blanks)} cannot be conditional on a blank level; "
                "give that level a name such as `other`"
            )
        if shared := self._with_several_parents(self._edges):
            raise SchemaError(
                f"{listing(shared)} cannot be conditional on several parents; write `paths`, so that each is a node"
            )

    def _with_one_way_up(self, layers: list[Layer]) -> list[Layer]:
        """Above the first level that has a model, nothing could choose among a node's parents."""
        if self._form == "leaves":
            shared = self._with_several_parents(self._edges)
            firsts = [(up, down) for up, down in self._edges if up == self._first_parent(down)]
            layers = layers_of(firsts, self._anywhere) if shared else layers
            self._names = self._names[: len(layers)]
        else:
            shared = []
            for level in range(1, min(map(self._names.index, self._scored)) + 1):
                nodes, steps = layers[level]
                ends = steps[:, 1] == (nodes.index(NONE) if NONE in nodes else -1)
                shared += self._with_several_parents([(up, nodes[down]) for up, down in steps[~ends].tolist()])
                ends[np.unique(steps[:, 1], return_index=True)[1]] = True
                layers[level] = Layer(nodes, steps[ends])
        if shared:
            warnings.warn(
                f"{len(shared):,} nodes have several parents ({listing(shared)}), so the levels without a model "
                "follow the first; with `kind: multi-label`, a node implies them all",
                JointwiseWarning,
                2,
            )
        return layers
