"""Decode each partition of a Dask DataFrame."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, TypeAlias

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from ...api.decoder import Decoder
from ...base.errors import InputError, first_repeat, listing, unknown
from ...decoding.across.groups import shared_facts
from ...decoding.inputs.batch import as_scores, refuse
from ...decoding.inputs.extras import by_name, in_column_order
from ...decoding.inputs.facts import fact_column
from ...decoding.inputs.headers import ScoreColumns, decision_table, wide_table
from ...decoding.inputs.labels import complaint_of_name, without_scores
from ...decoding.output.columns import Coded
from ...decoding.runner import Runtime
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from ..files.chunks import ArrayChunk
from ..streaming.job import Request
from .cluster import packed, unpacked

Table: TypeAlias = dd.DataFrame | str | PathLike[str]


def decode(
    decoder: Decoder,
    scores: Table | Mapping[str, Table],
    *,
    factors: Mapping[str, Any] | None = None,
    add: Sequence[str] = (),
    id_column: str = "id",
) -> dd.DataFrame:
    """The answers as a lazy DataFrame, with the columns of the command's output.

    scores: one wide table, whose rows, index and partitions the answers keep; or by decision, a table with a column a
        label, joined by id, and under "given" a table of facts. A wide table's facts are its own columns.
        A table is a Dask DataFrame or the path of a Parquet data set.
    factors: by name, the one table of scores that all examples share, in the order of the schema's labels.
    add: any of "changed", "broken", "margin", "probability", "marginals" and "error".
    id_column: the column or index of ids. A wide table need not have one.

    Rules across rows shuffle the rows by the facts that they all group by, or put them in one partition.
    """
    return _answers(_checked(decoder)._runtime, scores, factors, Request(_names(add)), id_column)


def decide(
    decoder: Decoder,
    scores: Table | Mapping[str, Table],
    threshold: float | None = None,
    costs: Mapping[str, Any] | None = None,
    *,
    factors: Mapping[str, Any] | None = None,
    add: Sequence[str] = (),
    id_column: str = "id",
) -> dd.DataFrame:
    """As `decode`, with the labels of `Decoder.decide` and a column `answered`."""
    request = Request(_names(add), policy=_checked(decoder)._policy(threshold, costs))
    return _answers(decoder._runtime, scores, factors, request, id_column)


def _checked(decoder: Decoder) -> Decoder:
    if not isinstance(decoder, Decoder):
        raise TypeError(f"expected a Decoder, not {type(decoder).__name__}")
    return decoder


def _names(add: Sequence[str]) -> tuple[str, ...]:
    return (add,) if isinstance(add, str) else tuple(add)


def _answers(
    runtime: Runtime,
    scores: Table | Mapping[str, Table],
    factors: Mapping[str, Any] | None,
    request: Request,
    id_column: str,
) -> dd.DataFrame:
    model = runtime.model
    facts = sorted({*model.facts, *model.across_facts})
    if isinstance(scores, Mapping):
        frame, columns = _joined(model, scores, id_column, facts)
    else:
        frame = _opened(scores)
        if id_column not in ("id", frame.index.name, *frame.columns):
            raise InputError(unknown("column", id_column, frame.columns))
        columns = wide_table(model, [name for name in frame.columns if name != id_column], _holds_numbers(frame))
        frame = frame[
            [
                name
                for name in frame.columns
                if name in (id_column, *facts) or any(name in score_columns.names for score_columns in columns.values())
            ]
        ]
    if lacking := without_scores(model, columns):
        raise InputError(
            f"there are no scores for {listing(lacking)}; a wide table's columns are like {lacking[0]}.LABEL"
        )
    for name in (name for name in facts if name not in frame.columns):
        raise InputError(f"there is no column for the fact {name!r}")
    if model.across:
        by = shared_facts(model)
        frame = frame.shuffle(list(by)) if by else frame.repartition(npartitions=1)
    labels = {name: score_columns.labels for name, score_columns in columns.items() if score_columns.labels}
    shared = {
        name: in_column_order(model, name, as_scores(table, name), labels)
        for name, table in by_name(factors, "factors", "factor", model.factors).items()
    }
    job = _Job(columns, shared, request, id_column, isinstance(scores, Mapping), facts)
    # One made-up example shows the columns, and finds idle rules and bad options before any work is sent out.
    sample = frame._meta_nonempty.iloc[:1].assign(
        **{
            name: even
            for decision, score_columns in columns.items()
            for name, even in _even(model.sources[decision], score_columns)
        }
    )
    if facts:  # made-up ones could be at fault, and no column depends on them
        plain = replace(model, rules=tuple(rule for rule in model.rules if not rule.usage.facts), across=())
        runtime_for_columns = Runtime(plain, runtime.weighting, runtime.options)
    meta = job.answers(runtime_for_columns if facts else runtime, sample, partial=False).iloc[:0]
    answers: dd.DataFrame = frame.map_partitions(
        _partition, dask.delayed(packed(runtime), pure=True), job, dask.delayed(meta), meta=meta
    )
    return answers


def _even(spec: DecisionSpec, columns: ScoreColumns) -> Iterable[tuple[str, object]]:
    """For each column, a probability that adds up with the others; or a vote."""
    if spec.votes:
        return [(columns.names[0], next(iter(spec.codes), "a label"))]
    siblings = dict(zip(spec.codes, spec.siblings or (), strict=False))
    groups = [siblings.get(label) for label in spec.spelt(columns.labels)]
    sizes = Counter(groups)
    return zip(columns.names, (1 / sizes[group] for group in groups), strict=True)


def _opened(table: Table) -> Any:
    if isinstance(table, str | PathLike):
        table = dd.read_parquet(table)
    if not isinstance(table, dd.DataFrame):
        raise InputError(f"expected a Dask DataFrame or the path of a Parquet data set, not {type(table).__name__}")
    return table if all(isinstance(name, str) for name in table.columns) else table.rename(columns=str)


def _holds_numbers(frame: Any) -> Any:
    return lambda column, _: frame.dtypes[column].kind in "fiu"


def _joined(
    model: Model, tables: Mapping[str, Table], id_column: str, facts: list[str]
) -> tuple[Any, dict[str, ScoreColumns]]:
    """An outer join, so that an id which some table lacks is an error instead of a lost row."""
    joined, columns = None, {}
    for number, (name, table) in enumerate(tables.items()):
        if name not in model.sources and name != "given":
            raise InputError(complaint_of_name(model, name))
        frame = _opened(table)
        frame = frame.reset_index() if frame.index.name == id_column and id_column not in frame.columns else frame
        if id_column not in frame.columns:
            raise InputError(f"the table of {name} has no column {id_column!r}; name its ids with `id_column`")
        if name == "given":
            frame = frame[[id_column, *(each for each in facts if each in frame.columns and each != id_column)]]
        else:
            score_columns = decision_table(model.sources[name], list(frame.columns), id_column, _holds_numbers(frame))
            columns[name] = score_columns._replace(names=tuple(f"{number}:{column}" for column in score_columns.names))
            frame = frame[[id_column, *score_columns.names]].rename(
                columns=dict(zip(score_columns.names, columns[name].names, strict=True))
            )
        joined = frame if joined is None else joined.merge(frame, on=id_column, how="outer")
    return joined, columns


@dataclass(frozen=True)
class _Job:
    """A job is all that a worker needs to decode a partition."""

    columns: dict[str, ScoreColumns]
    factors: dict[str, Any]
    request: Request
    id_column: str
    joined: bool
    facts: list[str]

    def answers(self, runtime: Runtime, frame: pd.DataFrame, partial: bool = True) -> pd.DataFrame:
        ids = (frame[self.id_column] if self.id_column in frame.columns else frame.index).tolist()
        if self.joined:
            self._check_join(runtime.model, frame, ids)
        chunk = ArrayChunk(
            ids=ids,
            scores={name: _values(name, frame, score_columns) for name, score_columns in self.columns.items()},
            origins=dict.fromkeys(self.columns, ("a partition", np.arange(len(frame)))),
            labels={name: score_columns.labels for name, score_columns in self.columns.items()},
            shared=self.factors,
            given={name: fact_column(frame[name], name, len(frame)).tolist() for name in self.facts},
        )
        batch = replace(chunk.batch(runtime.model, runtime.keys, refuse), partial=partial)
        ranking = self.request.answer(runtime, batch)
        if partial:  # no one sees all the partitions, so each warns for itself
            runtime.warn_of_given_up(replace(batch, partial=False), ranking.parts)
        fields = self.request.fields(runtime, batch, ranking)
        columns = {self.id_column: frame[self.id_column].array} if self.id_column in frame.columns else {}
        columns |= {name: _series(column.values) for name, column in fields.columns().items() if name != "id"}
        return pd.DataFrame(columns, frame.index)

    def _check_join(self, model: Model, frame: pd.DataFrame, ids: list[Any]) -> None:
        if frame[self.id_column].isna().any():
            raise InputError("a row of a table has no id")
        repeated = first_repeat(ids)
        if repeated is not None:
            raise InputError(f"the id {repeated!r} is on more than one row of a table")
        for name, columns in self.columns.items():
            if model.sources[name].decision:  # one of several models may be null
                continue
            for row in np.flatnonzero(frame[list(columns.names)].isna().all(axis=1))[:1]:
                raise InputError(f"the table of {name} has no scores for the id {ids[row]!r}")


def _partition(frame: pd.DataFrame, package: bytes, job: _Job, empty: pd.DataFrame) -> pd.DataFrame:
    return job.answers(unpacked(package), frame) if len(frame) else empty


def _values(decision: str, frame: pd.DataFrame, columns: ScoreColumns) -> Any:
    if not columns.labels:  # votes
        return frame[columns.names[0]].to_numpy(object)
    frame = frame[list(columns.names)]
    single = all(str(dtype).lower().startswith(("float32", "float[")) for dtype in frame.dtypes)
    try:
        return np.ascontiguousarray(frame.to_numpy(np.float32 if single else np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"the scores of {decision} must be numbers: {error}") from None


def _series(values: Any) -> Any:
    if isinstance(values, Coded) or values.dtype.kind == "O":
        return pd.array(values.texts() if isinstance(values, Coded) else values, "string")
    return pd.arrays.IntegerArray(values, values < 0) if values.dtype.kind == "i" else values.astype(np.float64)
