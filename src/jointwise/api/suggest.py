"""The public way from gold to a schema."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import yaml

from ..analysis.suggestion.gold import CodedCells, GoldDecision, decisions_in, with_scored_labels
from ..base.errors import InputError, JointwiseWarning
from ..base.files import replacing
from ..base.frames import as_frame, cells_of, is_frame
from ..base.names import respelt
from ..decoding.inputs.batch import Batch
from ..decoding.inputs.headers import models_in_header
from ..decoding.inputs.listed import is_listed
from ..schema.sources import VOTES
from .decoder import Decoder, Scores
from .schema import Schema

# Given the decisions of the gold, the labels that the scores have for each one that they cover; none, if
# each example has its own. It notes their several `models` in the decisions.
ScoredLabels: TypeAlias = Callable[[Mapping[str, GoldDecision]], Mapping[str, Sequence[str]]]


def suggest(gold: Any, scores: Scores | None = None, *, output: str | PathLike[str] | None = None) -> Schema:
    """A schema with the gold's decisions and labels, and the hierarchies and other rules that it bears out.

    gold: a data frame with the columns of the output, a mapping of such columns, or records that have "gold".
    scores: data frames by decision, or records. They only give labels, so that those the gold lacks stay possible.
        Records of gold that have "scores" give their own.
    output: a file to write the schema to, as YAML with each rule's support in a comment.
    """

    def given_labels(decisions: Mapping[str, GoldDecision]) -> dict[str, list[str]]:
        _note_models_of(decisions, scores)
        scored = dict(decisions)
        if isinstance(scores, Mapping):
            scored = {name: found for name, found in decisions.items() if found.models or name in scores}
            for name in scored.keys() & scores.keys():
                if hasattr(scores[name], "ndim") and not is_frame(scores[name]):
                    raise InputError(f"the scores of {name} do not name their labels; pass a data frame, or no scores")
        if not scored:
            raise InputError("the scores have none of the gold's decisions")
        return labels_of(scored, lambda schema: [Decoder(schema)._runtime.read(scores, {})])

    def own_labels(decisions: Mapping[str, GoldDecision]) -> dict[str, Sequence[str]]:
        return labels_in_records(decisions, lambda: [gold])

    has_records = isinstance(gold, Sequence)
    scored_labels: ScoredLabels | None = own_labels if has_records else None
    if scores is not None:
        scored_labels = given_labels
    text, schema = suggestion(cells_in(gold), scored_labels)
    if output is not None:
        write_schema(text, Path(output))
    return schema


def suggestion(gold: Mapping[str, CodedCells], scored_labels: ScoredLabels | None) -> tuple[str, Schema]:
    from ..analysis.suggestion.search import find_rules  # it needs SciPy, which is slow to import
    from ..analysis.suggestion.writing import schema_text

    decisions, rows = decisions_in(gold)
    if scored := scored_labels and scored_labels(decisions):
        for name in (name for name in decisions if name not in scored):
            warnings.warn(f"the column {name!r} is left out, as it has no scores", JointwiseWarning, 3)
        decisions = {
            name: with_scored_labels(name, found, scored[name])
            if scored[name]
            else GoldDecision((), [], found.sequences, models=found.models)
            for name, found in decisions.items()
            if name in scored
        }
    declared = {name: found for name, found in decisions.items() if found.labels}
    text = schema_text(decisions, find_rules(declared, rows), rows)
    return text, Schema.from_dict(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))


def write_schema(text: str, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def cells_in(gold: Any) -> dict[str, CodedCells]:
    if is_frame(gold):
        frame = as_frame(gold, "`gold`")
        columns: Iterable[tuple[Any, Any]] = ((name, cells_of(frame, name)) for name in frame.columns)
    elif isinstance(gold, Mapping):
        columns = ((name, column.tolist() if hasattr(column, "tolist") else column) for name, column in gold.items())
    elif isinstance(gold, Sequence) and all(isinstance(record, Mapping) for record in gold):
        rows = list(map(_gold_of, gold))
        columns = (
            (name, [row.get(name) for row in rows]) for name in dict.fromkeys(key for row in rows for key in row)
        )
    else:
        raise InputError("`gold` must be a data frame, a mapping of columns, or a list of records")
    found = {}
    for name, cells in columns:
        if isinstance(cells, str | Mapping) or not isinstance(cells, Iterable):
            raise InputError(f"the gold of {name} needs one entry for each example")
        found[str(name)] = CodedCells().add(list(cells))
    return found


def open_schema(decisions: Mapping[str, GoldDecision], declared: Collection[str] = ()) -> Schema:
    """One that reads scores with whatever labels they have, but for the `declared` decisions."""
    specs = {
        name: {
            "labels": found.labels if name in declared else "per-example",
            "kind": "multi-label" if found.multi_label else "one-of",
            "over": [f"{name} position"] * bool(found.sequences),
            "models": {model: {"input": kind} for model, kind in found.models.items()} or None,
        }
        for name, found in decisions.items()
    }
    return Schema.from_dict({"decisions": specs})


def note_models(decisions: Mapping[str, GoldDecision], gives_votes: Mapping[str, bool]) -> None:
    """Give each decision the models whose scores go by a name such as `NAME.model`."""
    for name, votes in gives_votes.items():
        owners = [decision for decision in decisions if name.startswith(f"{decision}.")]
        if owners and name not in decisions:
            owner = max(owners, key=len)
            model = {name.removeprefix(f"{owner}."): VOTES if votes else "probabilities"}
            decisions[owner].models = {**decisions[owner].models, **model}


def note_models_in_header(decisions: Mapping[str, GoldDecision], header: Sequence[str]) -> None:
    for name, found in decisions.items():
        found.models = {**found.models, **models_in_header(name, found.labels, header)}


def _note_models_of(decisions: Mapping[str, GoldDecision], scores: Any) -> None:
    if is_frame(scores):
        note_models_in_header(decisions, list(map(str, as_frame(scores, "`scores`").columns)))
    elif isinstance(scores, Mapping):
        note_models(decisions, {str(name): _are_votes(values) for name, values in scores.items()})
    elif isinstance(scores, Sequence):
        note_models_in_records(decisions, scores)


def note_models_in_records(decisions: Mapping[str, GoldDecision], records: Iterable[Any]) -> None:
    first: dict[str, Any] = {}
    for record in filter(_has_scores, records):
        first |= {name: cells for name, cells in record["scores"].items() if first.get(name) is None}
    note_models(decisions, {name: _are_votes([cells]) for name, cells in first.items()})


def _are_votes(values: Any) -> bool:
    """Whether one model's scores, with an entry for each example, are labels."""
    if is_frame(values):
        return len(set(as_frame(values, "the scores").columns) - {"id"}) == 1
    if is_listed(values):
        return False
    cells = np.asarray(values, object)
    return cells.ndim == 1 or any(isinstance(cell, str) for cell in cells[:1].flat)


def labels_in_records(
    decisions: Mapping[str, GoldDecision], chunks: Callable[[], Iterable[Sequence[Any]]]
) -> dict[str, Sequence[str]]:
    """As `ScoredLabels`, from the scores that stand beside the gold. Bare numbers leave the labels to the gold."""
    note_models_in_records(decisions, chain.from_iterable(chunks()))
    scored: set[str] = set()
    named: set[str] = set()
    for record in filter(_has_scores, chain.from_iterable(chunks())):
        for name, found in decisions.items():
            if not record["scores"].keys().isdisjoint(_source_names(name, found)):
                scored.add(name)
            if _naming_labels(record, name, found):
                named.add(name)

    def read(schema: Schema) -> Iterator[Batch]:
        (name,) = schema.decisions
        runtime = Decoder(schema)._runtime
        for chunk in chunks():
            parts = (_naming_labels(record, name, decisions[name]) for record in chunk if _has_scores(record))
            yield runtime.read([part for part in parts if part], {})

    labels: dict[str, Sequence[str]] = {name: found.labels for name, found in decisions.items() if name in scored}
    for name in (name for name in decisions if name in named):
        labels |= labels_of({name: decisions[name]}, read)
    return labels


def _has_scores(record: Any) -> bool:
    return isinstance(record, Mapping) and isinstance(record.get("scores"), Mapping)


def _source_names(name: str, found: GoldDecision) -> dict[str, bool]:
    """The names that a decision's scores go by, each with whether they are votes."""
    return {f"{name}.{model}": kind == VOTES for model, kind in found.models.items()} or {name: False}


def _naming_labels(record: Any, name: str, found: GoldDecision) -> dict[str, Any] | None:
    """The record with only those scores of one decision that name their labels, if it has any."""
    listed = record.get("labels") or {}
    scores = {}
    for source, are_votes in _source_names(name, found).items():
        cells = record["scores"].get(source)
        if cells is not None and (
            are_votes or is_listed([cells], if_empty=False) or source in listed or name in listed
        ):
            scores[source] = cells
    labels = {key: listed[key] for key in (name, *scores) if key in listed}
    return {"id": record.get("id"), "scores": scores, "labels": labels} if scores else None


def labels_of(decisions: Mapping[str, GoldDecision], read: Callable[[Schema], Iterable[Batch]]) -> dict[str, list[str]]:
    """As `ScoredLabels`. Top-k lists differ between examples too, but they can be read against all their labels."""
    found: dict[str, dict[str, None]] = {}
    fewest: dict[str, int] = {}
    batches = read(open_schema(decisions))
    for name, lists in (pair for batch in batches for group in batch.groups for pair in group.labels.items()):
        for each in {id(each): each for each in lists}.values():
            found.setdefault(name, {}).update(dict.fromkeys(given := each.as_given()))
            fewest[name] = min(fewest.get(name, len(given)), len(given))
    for name in found:
        if VOTES in decisions[name].models.values():  # a label for which no model voted is still one
            voted = respelt([label for label in found[name] if label], decisions[name].labels)
            found[name] = dict.fromkeys([*decisions[name].labels, *voted])
    for name in (name for name in fewest if fewest[name] < len(found[name]) and not decisions[name].multi_label):
        trial = {**decisions, name: replace(decisions[name], labels=tuple(found[name]))}
        try:
            for _ in read(open_schema(trial, [name])):
                pass
        except InputError:
            found[name] = {}
    return {name: list(labels) for name, labels in found.items()}


def _gold_of(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A record has its labels under "gold". One with neither gold nor scores is itself a row of labels."""
    labels = record.get("gold")
    if isinstance(labels, Mapping):
        return labels
    return {} if "scores" in record else record
