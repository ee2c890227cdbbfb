"""Decode one chunk into what is to be written."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...base.errors import InputError, unknown
from ...decoding.alternatives import Ranking, answer
from ...decoding.inputs.batch import Batch
from ...decoding.output.columns import Columns
from ...decoding.output.fields import ADDITIONS, Fields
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

    def __post_init__(self) -> None:
        for name in (name for name in self.wanted if name not in ADDITIONS):
            raise InputError(unknown("addition", name, ADDITIONS))

    @property
    def most_rows(self) -> int:
        """Of one piece, whose answers may be k times as many."""
        return max(min(_ANSWERS_A_PIECE, _CELLS_A_PIECE // self.columns) // max(self.top_k or 1, 1), 1)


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
    ranking = answer(runtime, batch, request.wanted, request.top_k, progress)
    piece = piece_of(runtime, batch, ranking, request)
    summary = Summary.of(runtime, batch, ranking, conflicts)
    return Outcome(piece, summary, bad_rows, runtime.idle_rules(batch), time.perf_counter() - start)


def piece_of(runtime: Runtime, batch: Batch, ranking: Ranking, request: Request) -> str | Columns:
    fields = Fields(runtime, batch, ranking, request.wanted, ranked=request.top_k is not None)
    return (
        as_lines(fields.records()) if request.as_lines else fields.long_columns() if request.long else fields.columns()
    )
