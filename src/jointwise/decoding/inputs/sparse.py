"""A multi-label hierarchy's scores or gold as a sparse matrix, or as a data frame with a row a term."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...base.errors import InputError, listing
from ...base.frames import as_frame, cells_of, is_frame
from ...base.ids import id_key
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .labels import label_names
from .spelling import is_blank
from .terms import keep_highest

SCORE_COLUMNS = ("score", "probability", "value")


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
    terms, values, starts = [names[at] for at in matrix.indices.tolist()], matrix.data.tolist(), matrix.indptr.tolist()
    return [dict(zip(terms[a:b], values[a:b], strict=True)) for a, b in pairwise(starts)]


def as_records(model: Model, name: str, scores: Mapping[str, Any], extras: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Records that hold only the sparse scores of `name`."""
    spec, labels = model.decisions[name], extras.get("labels") or {}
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
    frame, gold_frame = as_frame(listed, "the data frame of scores"), as_frame(known, "`gold`")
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
