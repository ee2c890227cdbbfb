"""The rules of a hierarchy for one shape, and what other rules read when they name a term that has no score."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Ints
from ..schema.hierarchy import Allowed, HierarchySpec
from ..schema.language.typed import label_text
from ..schema.language.vocabulary import UNSCORED, DecisionSpec
from ..schema.taxonomy.graph import Taxonomy
from .formula import YES, Among, Constraint, Formula, Is, junction, negate, packed
from .frame import Frame, Missing, UnknownLabel
from .problem import GroundRule, Layout

IMPLIES = junction([Is(0, YES, False), Is(1, YES)], conjunction=False)


def terms_of(layout: Layout) -> tuple[DecisionSpec, Taxonomy]:
    assert layout.spec
    assert layout.spec.terms
    return layout.spec, layout.spec.terms


def scored_terms(layout: Layout) -> Ints:
    """For a multi-label hierarchy, the node of each variable. An example's layout need only have the terms it lists."""
    spec, _ = terms_of(layout)
    if layout.labels is spec.labels:
        return layout.cell_labels()
    nodes = np.fromiter(map(spec.codes.__getitem__, layout.labels), np.int64, len(layout.labels))
    return nodes if layout.present is None else nodes[layout.present]


def scored_below(layout: Layout) -> dict[int, list[int]]:
    """For each unscored term that has any, the nearest variables below it. It is yes exactly when one of them is."""
    scored, found = scored_terms(layout).tolist(), dict[int, list[int]]()
    parents, is_scored = terms_of(layout)[1].parents, set(scored)
    for variable, start in zip(layout.variables, scored, strict=True):
        frontier, seen = [start], set[int]()
        for node in frontier:
            frontier += (new := [up for up in parents[node] if up not in is_scored and up not in seen])
            seen.update(new)
        for node in seen:
            found.setdefault(node, []).append(variable)
    return found


class _NamedEdges(Sequence[tuple[object, ...]]):
    """Bindings that are only named if someone asks."""

    def __init__(self, labels: Sequence[str], nodes: Ints) -> None:
        self._labels, self._nodes = labels, nodes

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, at: Any) -> Any:
        return tuple(self._labels[node] for node in self._nodes[at].tolist())


def implications(layout: Layout) -> tuple[GroundRule, Ints]:
    """The rule of a multi-label hierarchy, and the variables of each instance: a term, and one that it implies."""
    (spec, taxonomy), nodes = terms_of(layout), scored_terms(layout)
    places = np.array(taxonomy.edges_among(nodes.tolist()), np.int64).T
    name, bindings = f"{spec.name} implies its ancestors", _NamedEdges(spec.labels or (), nodes[places])
    rule = GroundRule(name, f"the hierarchy ({name})", ("child", "ancestor"), bindings, len(places))
    return rule, np.ascontiguousarray(places + layout.variables.start)


def level_constraints(
    hierarchy: HierarchySpec, layouts: Mapping[str, Layout]
) -> Iterator[tuple[str, list[Constraint]]]:
    """By the name of a rule. One that names a null level has no instance, and another spans the gap."""
    variables = {name: layouts[name].variables for name in (*hierarchy.levels, *filter(None, [hierarchy.flat]))}
    null = [name for name, cells in variables.items() if not cells]
    links = [] if hierarchy.flat in null else hierarchy.links(null)
    found: dict[str, list[Constraint]] = {link.name: [] for link in hierarchy.links()}
    for link in [*links, *_links_over_open_levels(hierarchy, layouts, null)] if links else ():
        allowed = Among(tuple(variables[name][0] for name in link.decisions), packed(link.rows))
        unlisted = [_is_other(layouts[name]) for name in link.decisions if layouts[name].open]
        constraint = junction([allowed, *unlisted], False)
        if constraint not in found.setdefault(link.name, []):
            found[link.name].append(constraint)
    for name in hierarchy.levels:
        spec = layouts[name].spec
        if spec and spec.input == UNSCORED and layouts[name].open and name not in null:
            found[f"{name} follows the levels below"] = _other_as_below(hierarchy, layouts, name)
    for name in () if links else hierarchy.levels:
        # Links exclude a none column that no path needs, but a level may stand without them.
        layout = layouts[name]
        if layout.spec and len(layout.labels) > (spare := len(layout.spec.codes)):
            found[f"{name} has a label"] = [Is(each, frozenset({spare}), False) for each in layout.variables]
    yield from found.items()


def _is_other(layout: Layout) -> Formula:
    return Is(layout.variables[0], frozenset({layout.other}))


def _links_over_open_levels(
    hierarchy: HierarchySpec, layouts: Mapping[str, Layout], null: Sequence[str]
) -> Iterator[Allowed]:
    """The hierarchy holds through levels that are something else, as it does through null ones."""
    present = [name for name in hierarchy.levels if name not in null]
    for first in range(0 if hierarchy.flat else len(present)):
        for last in range(first, len(present)):
            if not layouts[present[last]].open:
                break
            yield from hierarchy.links([*null, *present[first : last + 1]])


def _other_as_below(hierarchy: HierarchySpec, layouts: Mapping[str, Layout], level: str) -> list[Constraint]:
    """A level with no model is something else just when all the models below it are.

    If it were left free there, each of its labels would count that answer once more.
    """
    below = [hierarchy.flat] if hierarchy.flat else hierarchy.levels[hierarchy.levels.index(level) + 1 :]
    all_below = junction([_is_other(layouts[name]) for name in below if layouts[name].variables], True)
    itself = _is_other(layouts[level])
    return [junction([negate(itself), all_below], False), junction([itself, negate(all_below)], False)]


def scored_term(frame: Frame, spec: DecisionSpec, name: object) -> Is:
    if (label := _label(spec, name)) not in frame.codes(spec.name):
        raise Missing(spec.name, [label])
    return Is(frame.variable(spec, [label]), YES)


def any_term(frame: Frame, spec: DecisionSpec, name: object) -> Formula:
    """One that has no score is never missing: it is yes if one below it is."""
    try:
        return scored_term(frame, spec, name)
    except Missing:
        if (key := (spec.name, "unscored")) not in frame.memo:
            frame.memo[key] = scored_below(frame.layouts[spec.name])
        below = frame.memo[key].get(spec.codes[_label(spec, name)], ())
        return junction([Is(variable, YES) for variable in below], conjunction=False)


def _label(spec: DecisionSpec, name: object) -> str:
    (label,) = spec.spelt([label_text(name)])
    if label not in spec.codes:
        raise UnknownLabel(spec.unknown(label))
    return label
