"""The entities that sequences of tags spell out. One that is ill formed is no entity, as in seqeval's strict mode."""

import functools
from typing import NamedTuple

import numpy as np

from ..base.arrays import Bools, Floats, Ints, offsets, ranges
from ..base.errors import InputError, unknown
from ..ground.problem import Layout
from ..schema.language import tree
from ..schema.language.structures import SCHEMES, scheme_of, split_tag, unreadable
from ..schema.language.tree import descendants
from ..schema.model import Model
from ..schema.rules import RuleSpec


class Span(NamedTuple):
    """An entity: the positions from `start` up to but not including `end`, and its type.

    `probability` is that of just this span with this type, over all valid answers. It is None if the example is
    too hard for probabilities within the decoder's `tolerance`.
    """

    start: int
    end: int
    type: str
    probability: float | None


class SpanArrays(NamedTuple):
    """Spans in order of example and start."""

    examples: Ints
    starts: Ints
    ends: Ints
    types: Ints


class Tags:
    """A decision's labels as roles and types. Each table has a last entry for the code -1, which is outside."""

    def __init__(self, scheme: str, labels: tuple[str, ...], is_plain: bool) -> None:
        self.scheme = scheme
        self.is_plain = is_plain  # whether the scheme is a hard rule, and nothing else ties the tags
        never = unreadable(labels)
        roles, kinds = zip(*(("O", "") if each in never else split_tag("bioes", each) for each in labels), strict=True)
        self.type_names = list(dict.fromkeys(kinds))
        self._roles = np.array([*roles, "O"])
        self._types = np.array([*map(self.type_names.index, kinds), 0])
        self._is_open = np.isin(self._roles, ["B", "I"])
        self._goes_on = np.isin(self._roles, ["I", "E"])

    def continuing(self, before: Ints) -> Bools:
        """For each of these codes, the labels that would go on with its entity."""
        marks: Bools = (
            (self._types[:-1] == self._types[before, None]) & self._goes_on[:-1] & self._is_open[before, None]
        )
        return marks

    def ways(self, codes: Ints, start: int, end: int) -> list[dict[int, Bools]]:
        """The ways for an answer to have the span that these codes do. They exclude each other.

        Each gives, by position, the labels that may be there, and last whether no cell at all may be.
        """
        roles, of_its_type = self._roles, self._types == self._types[codes[start]]
        way = {position: of_its_type & (roles == roles[codes[position]]) for position in range(start, end)}
        if self.scheme != "bioes":
            way[end] = ~(of_its_type & self._goes_on)
        if self.scheme != "iob1":
            return [way]
        touching = of_its_type & self._is_open
        return [way | {start - 1: touching == (role == "B"), start: of_its_type & (roles == role)} for role in "BI"]

    def spans(self, codes: Ints) -> SpanArrays:
        """`codes` are [example, position], negative where there is no tag."""
        width = codes.shape[1] + 1
        flat = np.full((len(codes), width), -1)
        flat[:, :-1] = np.maximum(codes, -1)
        flat = flat.ravel()
        types, inside = self._types[flat], (self._roles != "O")[flat]
        joined = self._goes_on[flat] & np.roll(self._is_open[flat], 1) & (types == np.roll(types, 1))
        starts, lasts = np.flatnonzero(inside & ~joined), np.flatnonzero(inside & ~np.roll(joined, -1))
        first, last = self._roles[flat[starts]], self._roles[flat[lasts]]
        if self.scheme == "iob1":
            whole = (first == "I") | (self._is_open[flat[starts - 1]] & (types[starts - 1] == types[starts]))
        else:
            whole = (first == "S") | ((first == "B") & ((last == "E") | (self.scheme == "bio")))
        starts, lasts = starts[whole], lasts[whole]
        return SpanArrays(starts // width, starts % width, lasts % width + 1, types[starts])

    def chances(self, found: SpanArrays, codes: Ints, marginals: Floats) -> Floats:
        """Each span's probability from the marginals [example, position, label], if the tags are `is_plain`.

        An entity's open tags all have the same future, and only they lead to a tag that goes on with it. So the chance
        of going on, given that it is open, is a ratio of two marginals.
        """
        lengths = found.ends - found.starts
        examples, positions = found.examples.repeat(lengths), ranges(found.starts, lengths)
        firsts, lasts = offsets(lengths)[:-1], offsets(lengths)[1:] - 1
        tags, here = codes[examples, positions], marginals[examples, positions].astype(np.float64)
        still_open = (here * ((self._types[:-1] == self._types[tags, None]) & self._is_open[:-1])).sum(axis=1)
        steps = here[np.arange(len(tags)), tags]
        before = np.roll(still_open, 1)
        before[firsts] = 1
        steps /= np.maximum(before, 1e-300)
        if self.scheme == "bio":
            inside = found.ends < codes.shape[1]
            after = marginals[found.examples, np.where(inside, found.ends, 0)] * inside[:, None]
            going_on = (after * self.continuing(tags[lasts])).sum(axis=1)
            steps[lasts] *= 1 - going_on / np.maximum(still_open[lasts], 1e-300)
        chances: Floats = np.multiply.reduceat(np.clip(steps, 0, 1), firsts) if len(firsts) else np.zeros(0)
        return chances


def on_axis(layout: Layout, values: Ints) -> Ints:
    """A decision's values [example, variable] as [example, position], with -1 at its null cells."""
    by_position = np.full((len(values), layout.grid[0]), -1)
    by_position[:, slice(None) if layout.present is None else layout.present] = values[:, layout.cells]
    return by_position


@functools.lru_cache(maxsize=16)
def tagged(model: Model) -> dict[str, Tags]:
    """The decisions whose labels are tags along one axis."""
    found = {}
    for name, spec in model.decisions.items():
        if len(spec.axes) != 1 or spec.multi_label or not spec.labels:
            continue
        parts = [part for part in model.parts if name in part.usage.decisions]
        structures = [
            node
            for part in parts
            for node in (part.parts if isinstance(part, RuleSpec) else ())
            if isinstance(node, tree.Structure) and node.function in SCHEMES and _reads_all(node.terms, name)
        ]
        if scheme := structures[0].function if structures else scheme_of(spec.labels):
            rule = parts[0] if len(parts) == len(structures) == 1 else None
            is_plain = isinstance(rule, RuleSpec) and len(rule.parts) == 1 and not (rule.penalty or rule.condition)
            found[name] = Tags(scheme, spec.labels, is_plain and scheme != "iob1")
    return found


@functools.lru_cache(maxsize=16)
def with_outside_tag(model: Model) -> frozenset[str]:
    """The decisions whose label O says that there is no entity, as they are under a scheme or have its labels."""
    names = set()
    for name, spec in model.decisions.items():
        labels = spec.labels or ()
        never = unreadable(labels)
        if "O" in labels and scheme_of([label for label in labels if label not in never]):
            names.add(name)
    for rule in model.rules:
        for node in descendants(tuple(rule.parts)):
            if isinstance(node, tree.Structure) and node.function in SCHEMES:
                names |= {cell.decision for cell in descendants(node.terms) if isinstance(cell, tree.Cell)}
    return frozenset(names)


def _reads_all(terms: tree.Node, name: str) -> bool:
    match terms:
        case tree.Generator(tree.Cell(decision, (tree.Variable(index),)), (tree.Loop(names, tree.Axis(), ()),)):
            return decision == name and names == (index,)
    return False


def tags_of(model: Model, name: str) -> Tags:
    if name not in model.decisions:
        raise InputError(unknown("decision", name, model.decisions))
    if name not in tagged(model):
        raise InputError(f"{name} has no spans, which need one axis, and declared labels such as O, B-PER and I-PER")
    return tagged(model)[name]
