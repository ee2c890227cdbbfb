"""The terms of a multi-label hierarchy, from lists, sparse matrices and long frames. A probability of 0 is no score."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Floats, equal_groups
from ...base.errors import InputError, JointwiseWarning, listing
from ...base.frames import as_frame, cells_of, is_frame
from ...base.ids import id_key
from ...ground.hierarchy import scored_terms, terms_of
from ...ground.problem import Layout
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Group
from .labels import label_names
from .spelling import UNLABELLED, Spelling, is_blank, lists_names, truth_code

SCORE_COLUMNS = ("score", "probability", "value")


class TermLabels(NamedTuple):
    """These are the terms that gold or pins name, as nodes, with nothing yet implied."""

    yes: set[int]
    no: set[int]
    blank: set[int]
    obsolete: set[str]  # ids that are no longer nodes

    @property
    def says_nothing(self) -> bool:
        return bool(self.blank or self.obsolete) and not (self.yes or self.no)


def term_labels(spec: DecisionSpec, entry: Any, strays: set[str] | None) -> TermLabels:
    """From a list of the terms that hold, truths by term, or a truth for every term in order.

    A name that is no term is an error, unless `strays` is there to collect such names.
    """
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if isinstance(entry, str):
        entry = {} if is_blank(entry) else [entry]
    if not isinstance(entry, Collection):
        raise InputError(f"{spec.name} takes a list of terms, not {entry!r}")
    if not isinstance(entry, Mapping):
        if lists_names(entry) or (len(entry) != len(spec.codes) and not any(type(each) is bool for each in entry)):
            entry = {name: True for name in entry if not is_blank(name)}
        elif len(entry) == len(spec.codes):
            entry = dict(zip(spec.codes, entry, strict=True))
        else:
            raise InputError(f"{spec.name} has {len(spec.codes):,} terms, but {len(entry):,} truths; list it by name")
    found = TermLabels(set(), set(), set(), set())
    spelling = Spelling.of(spec)
    by_truth = {1: found.yes, 0: found.no, None: found.blank}
    for name, value in entry.items():
        truth = truth_code(value)
        if truth is None and not is_blank(value):
            raise InputError(f"a label of {spec.name} is true or false, not {value!r}")
        label = spelling.spelt(name)
        if label in spec.codes:
            by_truth[truth].add(spec.codes[label])
        elif is_obsolete(spec, label):
            found.obsolete.add(label)
        elif strays is None:
            raise InputError(spec.unknown(label))
        else:
            strays.add(label)
    return found


def gold_terms(layout: Layout, entry: Any, strays: set[str] | None) -> list[int]:
    """By variable. Gold is completed upward, and any other term is no, unless it is left blank."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    given = term_labels(spec, entry, strays)
    if given.obsolete:
        warn_of_obsolete(spec, "gold")
    if given.says_nothing:
        return [UNLABELLED] * len(layout.variables)
    truths = dict.fromkeys(given.blank, UNLABELLED) | dict.fromkeys(taxonomy.above(given.yes), 1)
    return [truths.get(node, 0) for node in scored_terms(layout).tolist()]


def pinned_terms(layout: Layout, entry: Any) -> list[int]:
    """By variable. A term that has no score is held to no through those below it."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    nodes = scored_terms(layout).tolist()
    yes, no, _, obsolete = term_labels(spec, entry, None)
    if obsolete:
        raise InputError(f"{min(obsolete)!r} is obsolete, so it cannot be pinned")
    no |= taxonomy.below(no - set(nodes))
    for node in sorted(yes - taxonomy.above(yes.intersection(nodes))):
        raise InputError(f"{spec.label(node)!r} has no score, and no pinned term below it has; give it one")
    for node in sorted(yes & no):
        raise InputError(f"{spec.label(node)!r} is pinned to yes, and an ancestor of it to no")
    truths = dict.fromkeys(no, 0) | dict.fromkeys(yes, 1)
    return [truths.get(node, UNLABELLED) for node in nodes]


def is_obsolete(spec: DecisionSpec, name: str) -> bool:
    return spec.terms is not None and name in spec.terms.obsolete_ids


def warn_of_obsolete(spec: DecisionSpec, what: str) -> None:
    """The text names no term, so that a run shows it once."""
    warnings.warn(
        f"terms that the ontology marks obsolete are left out of the {what} of {spec.name}", JointwiseWarning, 2
    )


def keep_highest(by_term: dict[Any, Any], term: Any, score: Any) -> None:
    """A term that is listed again has the highest of its scores. One that is no number stays, to be refused."""
    earlier = by_term.get(term)
    if earlier is None:
        by_term[term] = score
    elif _is_number(earlier) and score is not None:
        by_term[term] = max(earlier, score) if _is_number(score) else score


def _is_number(score: object) -> bool:
    return isinstance(score, Real) and not is_blank(score)


def is_unlabelled(entry: Any) -> bool:
    return (isinstance(entry, str) or not isinstance(entry, Collection)) and is_blank(entry)


def zero_is_unscored(spec: DecisionSpec) -> bool:
    """A logit or an additive score of 0 is a number like any other."""
    return spec.terms is not None and spec.input == "probabilities"


def has_unscored_zeros(spec: DecisionSpec, values: Floats) -> bool:
    return zero_is_unscored(spec) and not values.all()


def without_zero_terms(model: Model, batch: Batch) -> Batch:
    """A batch of arrays, regrouped so that each example has a variable only for the terms that it scores."""
    spec = model.terms
    if not spec or not any(has_unscored_zeros(spec, group.blocks[spec.name].values) for group in batch.groups):
        return batch
    place = list(model.decisions).index(spec.name)
    pins = batch.pins.get(spec.name)
    return replace(batch, groups=[part for group in batch.groups for part in _split(spec, place, group, pins)])


def _split(spec: DecisionSpec, place: int, group: Group, pins: Any) -> Iterator[Group]:
    """The group's examples by which of their terms are 0. `place` is that of the terms among the decisions."""
    shape, block = group.shape, group.blocks[spec.name]
    labels = shape.labels[place] or spec.labels or ()
    flags = shape.present[place]
    present = np.ones(len(labels), bool) if flags is None else np.frombuffer(flags, bool)
    cells = np.flatnonzero(present)
    if pins is not None:
        nodes = np.array([spec.codes[label] for label in labels])[cells]
        pinned = np.array([np.isin(nodes, _pinned_to_yes(spec, pins[row])) for row in group.rows.tolist()])
        # As in a record, a pinned term with no score gets one that adds nothing to the objective.
        block = block._replace(values=np.where(pinned[..., None] & (block.values == 0), 1, block.values))
        group = replace(group, blocks={**group.blocks, spec.name: block})
    scored = block.values[..., 0] != 0
    numbers: dict[bytes, int] = {}
    patterns = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in np.packbits(scored, axis=1)])
    for members in equal_groups(patterns):
        part, kept = group.take(members), scored[members[0]]
        there = present.copy()
        there[cells] = kept
        all_flags = list(shape.present)
        all_flags[place] = None if there.all() else there.tobytes()
        part.shape = shape._replace(present=tuple(all_flags))
        part.blocks[spec.name] = block._replace(values=part.blocks[spec.name].values[:, kept])
        yield part


def _pinned_to_yes(spec: DecisionSpec, entry: Any) -> list[int]:
    with suppress(InputError):  # a faulty pin is reported with its example's place, when the pins are coded
        return [] if entry is None else list(term_labels(spec, entry, None).yes)
    return []


@dataclass(frozen=True)
class LongScores:
    """A data frame with a row a term, and the ids of further examples, which have no score and so no row."""

    frame: Any
    unlisted: Sequence[Any]


def term_column(spec: DecisionSpec, columns: Iterable[Any]) -> str | None:
    """The column that names a term in each row, if the table has one."""
    names = set(columns)
    if any(str(name).startswith(f"{spec.name}[") for name in names):
        return None
    return next((name for name in (spec.name, "label", "term") if name in names and name not in spec.codes), None)


def is_sparse(spec: DecisionSpec, given: object) -> bool:
    if hasattr(given, "tocsr") or isinstance(given, LongScores):
        return True
    return is_frame(given) and term_column(spec, as_frame(given, f"the data frame of {spec.name}").columns) is not None


def is_long(spec: DecisionSpec, frame: object) -> bool:
    """A wide frame may name a term in each row too, as its gold."""
    columns = as_frame(frame, "the data frame of scores").columns
    return term_column(spec, columns) is not None and any(name in columns for name in SCORE_COLUMNS)


def by_row(spec: DecisionSpec, matrix: Any, labels: object) -> list[dict[str, Any]]:
    """The stored entries of each row, by the labels of their columns."""
    names = spec.labels or () if labels is None else label_names(labels, spec.name)
    if matrix.shape[1:] != (len(names),):
        raise InputError(f"{spec.name} has {len(names)} labels, but its matrix is shaped {list(matrix.shape)}")
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    terms = [names[at] for at in matrix.indices.tolist()]
    values = matrix.data.tolist()
    starts = matrix.indptr.tolist()
    return [dict(zip(terms[a:b], values[a:b], strict=True)) for a, b in pairwise(starts)]


def as_records(model: Model, name: str, scores: Mapping[str, Any], extras: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Records that hold only the sparse scores of `name`."""
    spec = model.decisions[name]
    labels = extras.get("labels") or {}
    given = scores[name]
    if hasattr(given, "tocsr"):
        return [{"scores": {name: listed}} for listed in by_row(spec, given, labels.get(name))]
    long = given if isinstance(given, LongScores) else LongScores(given, ())
    frame = as_frame(long.frame, f"the data frame of {name}")
    number = next((column for column in SCORE_COLUMNS if column in frame.columns), None)
    if "id" not in frame.columns or number is None:
        raise InputError(f"a long data frame has the columns id, label and score, not {listing(frame.columns)}")
    records: dict[Any, dict[str, Any]] = {}

    def scores_of(key: Any) -> Any:
        return records.setdefault(id_key(key), {"id": key, "scores": {name: {}}})["scores"][name]

    columns = (cells_of(frame, column) for column in ("id", term_column(spec, frame.columns), number))
    for row, (key, term, score) in enumerate(zip(*columns, strict=True)):
        if is_blank(key) or is_blank(score):
            raise InputError(f"row {row} of the data frame of {name} lacks an id or a score")
        keep_highest(scores_of(key), term, score)
    for key in long.unlisted:
        scores_of(key)
    return list(records.values())


def with_gold_ids(model: Model, scores: Any, gold: Any) -> Any:
    """A long data frame of scores, with an example for each id that only the gold has, as it predicts nothing there.

    Any other scores come back as they are. So do those that share no id with the gold, which is likelier a mistake.
    """
    spec = model.terms
    if not spec or len(model.decisions) > 1 or model.factors:
        return scores
    listed, known = (each.get(spec.name) if isinstance(each, Mapping) else each for each in (scores, gold))
    if not (is_frame(listed) and is_frame(known)) or (isinstance(scores, Mapping) and len(scores) > 1):
        return scores
    frame = as_frame(listed, "the data frame of scores")
    gold_frame = as_frame(known, "`gold`")
    if not is_long(spec, frame.to_native()) or "id" not in frame.columns or "id" not in gold_frame.columns:
        return scores
    scored = set(map(id_key, cells_of(frame, "id")))
    ids = [key for key in cells_of(gold_frame, "id") if not is_blank(key)]
    if scored.isdisjoint(map(id_key, ids)):
        return scores
    return {spec.name: LongScores(frame.to_native(), [key for key in ids if id_key(key) not in scored])}


def terms_by_id(frame: Any, column: str, what: str, ids: Sequence[Any]) -> list[list[Any] | None]:
    """Each example's terms from rows of an id and a term."""
    if "id" not in frame.columns:
        raise InputError(f"`{what}` has a row a term, so it needs a column `id`")
    by_id: dict[Any, list[Any]] = {}
    for key, term in zip(cells_of(frame, "id"), cells_of(frame, column), strict=True):
        by_id.setdefault(id_key(key), []).extend(term if isinstance(term, list) else [term])
    found = [by_id.pop(id_key(key), None) for key in ids]
    if by_id:
        raise InputError(f"`{what}` has the id {listing(by_id)}, which the scores do not")
    return found
