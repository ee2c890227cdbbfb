"""What a schema declares, and so what its rules may name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...base.names import spellings


@dataclass(frozen=True)
class DecisionSpec:
    name: str
    labels: tuple[str, ...] | None  # None where each example brings its own
    axes: tuple[str, ...] = ()
    multi_label: bool = False
    input: str = "probabilities"
    none: str | None = None  # a hierarchy level's none label, whether or not a path needs it
    tokens: str = "whole"  # or "prefix": how a language model's tokens are matched to labels

    @cached_property
    def codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels or ())}

    @cached_property
    def spellings(self) -> dict[str, str]:
        return spellings(self.codes)


class Table(NamedTuple):
    columns: tuple[str, ...]
    rows: tuple[dict[str, str], ...]


@dataclass(frozen=True)
class Vocabulary:
    decisions: Mapping[str, DecisionSpec]
    axes: tuple[str, ...]
    tables: Mapping[str, Table]


@dataclass
class Usage:
    """What the text of one rule or factor reads. It decides which examples can share a ground problem."""

    decisions: set[str] = field(default_factory=set)
    facts: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    literals: set[str] = field(default_factory=set)  # labels that the text spells out
    computes_labels: bool = False  # a decision meets a label that comes from a table, a fact or a loop
    compares_decisions: bool = False  # two different decisions are compared by label text
    lists_labels: bool = False  # `labels(...)` of a decision whose labels differ by example
    aggregates: bool = False  # some term can be left out while the instance stays
    reads_axes: bool = False
