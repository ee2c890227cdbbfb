"""What a schema declares, and so what its rules may name."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...base.errors import listing, unknown
from ...base.names import TOOL_PREFIX, as_tools_write, folded, spellings
from ..taxonomy.graph import Nodes, Taxonomy

UNSCORED = "none"  # the `input` of a decision that has no model
POOLED = "models"  # the `input` of a decision that has several, each with an input of its own


@dataclass(frozen=True)
class DecisionSpec:
    """This is one decision of a schema, checked."""

    name: str
    labels: tuple[str, ...] | None  # None where each example brings its own
    axes: tuple[str, ...] = ()
    multi_label: bool = False
    input: str = "probabilities"
    none: str | None = None  # a hierarchy level's none label, whether or not a path needs it
    tokens: str = "prefix"  # or "whole": how a language model's tokens are matched to labels
    nodes: Nodes | None = None  # for the decisions of a hierarchy
    terms: Taxonomy | None = None  # of a multi-label hierarchy: its nodes are the label codes
    siblings: tuple[int, ...] | None = None  # each label's group, if the probabilities add up within each
    partial: bool = False  # its scores may leave out the labels of `when_absent`
    per_cell: bool = False  # each cell brings its own labels
    other: float | None = 0.0  # the least probability of *something else*; None if the lists are complete
    votes: bool = False  # a label comes in place of scores, and is read as probabilities
    models: tuple["DecisionSpec", ...] = ()  # if it has several: each as if it were a decision called NAME.model
    decision: str | None = None  # of one of those: the decision that it is a model of

    @property
    def sources(self) -> tuple["DecisionSpec", ...]:
        """The decision's models, or itself if it has only one. The caller's scores go by their names."""
        return self.models or (self,)

    @property
    def model_name(self) -> str:
        """What follows the decision's name, in that of one of its several models."""
        return self.name.removeprefix(f"{self.decision}.")

    @property
    def written_input(self) -> str:
        """The key `input`, as a schema has it."""
        return "votes" if self.votes else self.input

    @cached_property
    def codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels or ())}

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The labels by their folded forms; in a hierarchy, also by their nodes' names, ids and paths."""
        meanings = self.nodes.meanings if self.nodes else {}
        return {form: next(iter(meant)) for form, meant in meanings.items() if len(meant) == 1} | spellings(self.codes)

    def spelt(self, names: Iterable[str]) -> list[str]:
        """Each name as the label that it stands for, or else as it is."""
        return [
            name if name in self.codes else self.spellings.get(folded(name)) or self._written(name) for name in names
        ]

    def _written(self, name: str) -> str:
        bare = TOOL_PREFIX.sub("", name)
        if bare in self.codes or self.ambiguity(name):
            return bare
        return self.spellings.get(folded(bare)) or self._tool_spellings.get(folded(bare), name)

    @cached_property
    def _tool_spellings(self) -> dict[str, str]:
        return spellings(self.codes, as_tools_write)

    def label(self, code: int) -> str:
        return (self.labels or ())[code]

    def ambiguity(self, name: str) -> str | None:
        """The complaint, if several nodes have this name."""
        labels = self.nodes.meanings.get(folded(name), ()) if self.nodes else ()
        if len(labels) < 2:
            return None
        return f"the {self.name} label {name!r} is ambiguous; write {listing(labels)}, or the whole path"

    def unknown(self, name: str, likely: Iterable[str] = ()) -> str:
        return self.ambiguity(name) or unknown(f"{self.name} label", name, list(likely) or self.codes)

    @cached_property
    def when_absent(self) -> dict[str, float]:
        """An only child is certain, given its parent. A flat model never chooses a class that it lacks."""
        if self.siblings is None:
            return dict.fromkeys(self.codes, 0.0 if self.input == "probabilities" else -math.inf)
        sizes = Counter(self.siblings)
        certain = float(self.input == "probabilities")
        return {label: certain for label, group in zip(self.codes, self.siblings, strict=True) if sizes[group] == 1}


class Table(NamedTuple):
    """This is one of a schema's tables, with every cell as text."""

    columns: tuple[str, ...]
    rows: tuple[dict[str, str], ...]


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary is all the names that a schema's rules may use."""

    decisions: Mapping[str, DecisionSpec]
    axes: tuple[str, ...]
    tables: Mapping[str, Table]


@dataclass
class Usage:
    """What the text of one rule or factor reads. It decides which examples can share a ground problem."""

    decisions: set[str] = field(default_factory=set)
    facts: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    # For tables of allowed rows that look like a sample: about how often a new row would not be among them.
    samples: dict[str, float] = field(default_factory=dict)
    literals: set[str] = field(default_factory=set)  # labels that the text spells out
    computes_labels: bool = False  # a decision meets a label that comes from a table, a fact or a loop
    conversions: set[tuple[str, str]] = field(default_factory=set)  # each decision that `int` or `float` reads, with it
    guards_values: bool = False  # a label is read as a value under a condition on its decision
    compares_decisions: bool = False  # two different decisions are compared by label text
    lists_labels: bool = False  # `labels(...)` of a decision whose labels differ by example
    aggregates: bool = False  # some term can be left out while the instance stays
    reads_axes: bool = False
