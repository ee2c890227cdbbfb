"""The parts of a schema as users write them in Python. Each mirrors the keys of the file format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, TypeAlias

# A CSV, TSV or Parquet file; rows as mappings; or columns by name, as a mapping or a data frame.
TableSource: TypeAlias = str | PathLike[str] | Sequence[Mapping[str, object]] | Mapping[str, Iterable[object]] | Any
Models: TypeAlias = Sequence[str] | Mapping[str, Mapping[str, str] | None]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A decision is what a model decides, or several models together.

    labels: a list, `{"column": "table.column"}`, `"per-example"` or `"per-cell"`.
    over: the axes along which the decision repeats within an example.
    kind: `"multi-label"` makes every label its own yes/no decision.
    input: what the model's numbers are. It is never guessed. With `"votes"` it gives a label in place of numbers,
        and with `"none"` there is no model.
    models: the names of its models, if it has several; or a mapping of each name to its own `input` and `tokens`.
        Their scores are called `NAME.model`.
    tokens: a language model's alternative token counts for the labels that it begins or, with `"whole"`, only for
        one that it completes.
    other: the least probability that the truth is something else than the labels that were listed. By default it is
        0.01 for per-cell labels, and else 0. With `"none"`, the lists are complete.
    """

    labels: Iterable[object] | Mapping[str, str] | Literal["per-example", "per-cell"]
    over: Sequence[str] = ()
    kind: Literal["one-of", "multi-label"] = "one-of"
    input: Literal["probabilities", "logits", "scores", "votes", "none"] = "probabilities"
    models: Models | None = None
    tokens: Literal["prefix", "whole"] = "prefix"
    other: float | Literal["none"] | None = None


@dataclass(frozen=True, kw_only=True)
class Hierarchy:
    """A hierarchy has labels in a tree or a graph, with their rules. Give one of `tree`, `paths`, `edges` and `file`.

    tree: a nested mapping, with lists or None at its leaves.
    paths: a list such as `["animal > cat", "plant > oak"]`, cut at each `separator`.
    edges: a table with the columns `parent`, `child` and optionally `level`.
    file: a published taxonomy: lines of paths, a table, OBO or JSON. `columns` names a table's roles.
    output: whether a node's label is its "id" (the default, where it has one), its "name" or its "path".
    kind: "one-of" chooses a path. "multi-label" is one yes/no decision over all terms, each implying its ancestors.
    scored: what has a model: all "levels", a list of some, the "leaves" as one flat decision, or "siblings".
    name: that of the flat or multi-label decision (default: label).
    levels: the decisions' names, from the top (default: level1, level2, ...).
    stop: whether the none label may come under any label, or only under a childless one.
    none: the text of the none label.
    input: what the numbers of every level are.
    models: by level, as for `Decision`; or one list of names for every level that is scored.
    tokens, other: as for `Decision`.
    """

    edges: TableSource | None = None
    tree: Mapping[Any, Any] | None = None
    paths: Sequence[str | Sequence[str]] | None = None
    file: str | PathLike[str] | None = None
    separator: str = ">"
    columns: Mapping[str, str | Sequence[str]] | None = None
    output: Literal["id", "name", "path"] | None = None
    kind: Literal["one-of", "multi-label"] = "one-of"
    scored: Literal["levels", "leaves", "siblings"] | Sequence[str] = "levels"
    name: str | None = None
    levels: Sequence[str] | None = None
    stop: Literal["leaf", "anywhere"] = "leaf"
    none: str = "None"
    input: Literal["probabilities", "logits", "scores", "votes"] = "probabilities"
    models: Mapping[str, Models] | Sequence[str] | None = None
    tokens: Literal["prefix", "whole"] = "prefix"
    other: float | Literal["none"] | None = None


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule says that, for each binding of `for_` that passes `where`, if `if_` holds, `then` must.

    missing: what a part of `then` counts as when it names a missing decision.
    penalty: makes the rule soft, at this cost (a number or an expression) for each broken instance.
    per: `"unit"` charges the penalty for each unit by which a count misses its bound.
    across: `"all"`, a fact such as `"given.listing"`, or a list of facts. The rule then holds in each group of examples
        that share those, with `rows` as the first index of every decision and fact.
    """

    then: str
    name: str | None = None
    if_: str | None = None
    for_: str | None = None
    where: str | None = None
    missing: Literal["skip", "fail", "error"] = "skip"
    penalty: float | str | None = None
    per: Literal["instance", "unit"] = "instance"
    across: str | Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Factor:
    """A factor gives scores to tuples of labels, such as the transitions `between="y[t], y[t + 1]"`.

    input: the scores are additive; or, as `"probabilities"`, their logs are added and their zeros forbid.
    """

    between: str | Sequence[str]
    for_: str | None = None
    where: str | None = None
    input: Literal["scores", "probabilities"] | None = None
