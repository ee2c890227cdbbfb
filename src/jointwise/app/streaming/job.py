"""Decode one chunk into what is to be written."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...analysis.acting.deciding import Policy, decide
from ...analysis.acting.probabilities import answer, sample
from ...analysis.acting.reconciling import reconcile
from ...base.errors import InputError, unknown
from ...decoding.decoded import Ranking, by_group
from ...decoding.inputs.batch import Batch
from ...decoding.output.columns import Columns
from ...decoding.output.fields import ADDITIONS, Fields
from ...decoding.questions import Drawing
from ...decoding.runner import Progress, Runtime
from ..files.answers import as_lines
from ..files.chunks import BadRow, Chunk
from .screening import read_chunk
from .summary import CONFLICTS_SHOWN, Summary

_ANSWERS_A_PIECE = 1 << 17
_CELLS_A_PIECE = 1 << 23


@dataclass(frozen=True)
class Request:
    wanted: tuple[str, ...] = ()
    top_k: int | None = None
    as_lines: bool = False
    tolerant: bool = False  # bad rows are set aside
    long: bool = False  # a row a term
    columns: int = 1  # about how many an answer takes
    policy: Policy | None = None  # for `decide`
    reconciles: bool = False
    drawing: Drawing | None = None

    def __post_init__(self) -> None:
        for name in (name for name in self.wanted if name not in ADDITIONS):
            raise InputError(unknown("addition", name, ADDITIONS))
        if (self.policy or self.drawing) and "margin" in self.wanted:
            raise InputError("the margin is that of the best answer, which a plain `decode` gives")
        if self.drawing and self.top_k is not None:
            raise InputError("give --top-k or --sample, not both")

    @property
    def answers_each(self) -> int | None:
        """If each example has a run of answers, the most that it may have."""
        return self.drawing.draws if self.drawing else self.top_k

    @property
    def most_rows(self) -> int:
        """Of one piece, whose answers may be k times as many."""
        return max(min(_ANSWERS_A_PIECE, _CELLS_A_PIECE // self.columns) // max(self.answers_each or 1, 1), 1)

    def answer(self, runtime: Runtime, batch: Batch, progress: Progress = None) -> Ranking:
        if self.reconciles:
            return Ranking(reconcile(runtime, batch, progress), np.arange(batch.size))
        if self.policy:
            parts = decide(runtime, batch, self.policy, self.wanted, progress)
            return Ranking(by_group(runtime.model, batch, parts), np.arange(batch.size))
        if self.drawing:
            return sample(runtime, batch, self.drawing, self.wanted, progress)
        ranking = answer(runtime, batch, self.wanted, self.top_k, progress)
        return ranking._replace(parts=by_group(runtime.model, batch, ranking.parts))

    def fields(self, runtime: Runtime, batch: Batch, ranking: Ranking) -> Fields:
        wanted = (*self.wanted, "answered") if self.policy else self.wanted
        return Fields(runtime, batch, ranking, wanted, self.answers_each is not None, labelled=not self.reconciles)


class Outcome(NamedTuple):
    piece: str | Columns
    summary: Summary
    bad_rows: list[BadRow]
    idle_rules: set[str]
    seconds: float


def decode_chunks(runtime: Runtime, chunks: Iterable[Chunk], request: Request, progress: Progress) -> Iterator[Outcome]:
    conflicts = CONFLICTS_SHOWN
    for chunk in chunks:
        # An empty chunk has an outcome too, as a table with no rows still has a header.
        for start in range(0, max(len(chunk.ids), 1), request.most_rows):
            outcome = decode_chunk(
                runtime, chunk.part(slice(start, start + request.most_rows)), request, conflicts, progress
            )
            conflicts -= len(outcome.summary.conflicts)
            yield outcome


def decode_chunk(
    runtime: Runtime, chunk: Chunk, request: Request, conflicts: int, progress: Progress = None
) -> Outcome:
    start = time.perf_counter()
    batch, bad_rows = read_chunk(runtime, chunk, request.tolerant)
    ranking = request.answer(runtime, batch, progress)
    piece = piece_of(runtime, batch, ranking, request)
    summary = Summary.of(runtime, batch, ranking, conflicts, labelled=not request.reconciles)
    return Outcome(piece, summary, bad_rows, runtime.idle_rules(batch), time.perf_counter() - start)


def piece_of(runtime: Runtime, batch: Batch, ranking: Ranking, request: Request) -> str | Columns:
    fields = request.fields(runtime, batch, ranking)
    return (
        as_lines(fields.records()) if request.as_lines else fields.long_columns() if request.long else fields.columns()
    )
