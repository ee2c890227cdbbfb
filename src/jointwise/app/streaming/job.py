"""Decode one chunk into what is to be written, and if asked, set its bad rows aside."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...analysis.acting.deciding import Policy, decide
from ...analysis.acting.probabilities import answer, sample
from ...analysis.acting.reconciling import reconcile
from ...base.errors import InputError, TooLargeError, unknown
from ...base.ids import ids_at
from ...decoding.across.groups import grouping_column
from ...decoding.decoded import Ranking, by_group
from ...decoding.inputs.batch import Batch, Group, OnFault, refuse
from ...decoding.inputs.validation import validate
from ...decoding.output.columns import Columns
from ...decoding.output.fields import ADDITIONS, Fields
from ...decoding.questions import Drawing
from ...decoding.runner import Progress, Runtime
from ..files.answers import as_lines
from ..files.chunks import BadRow, Chunk
from .summary import CONFLICTS_SHOWN, Summary

_ANSWERS_A_PIECE = 1 << 17
_CELLS_A_PIECE = 1 << 23


def read_chunk(runtime: Runtime, chunk: Chunk, tolerant: bool, with_gold: bool = False) -> tuple[Batch, list[BadRow]]:
    if not tolerant:
        return chunk.batch(runtime.model, runtime.keys, refuse), []
    reasons: dict[int, str] = {}

    def note(row: int, reason: str) -> None:
        reasons.setdefault(row, reason)

    batch = chunk.batch(runtime.model, runtime.keys, note)
    for group in batch.groups:
        try:
            problem = runtime.planner.problem(group.shape)
        except (InputError, TooLargeError) as error:
            for row in group.rows.tolist():
                note(row, f"{batch.locate('', row)}: {error}")
            continue
        for sound in _sound_parts(runtime, batch, group, with_gold, note):
            validate(runtime.model, problem, sound, slice(None), batch.locate, note)
    for name in sorted({name for rule in runtime.model.across for name in rule.by} & batch.facts.keys()):
        grouping_column(batch, name, note)
    if not reasons:
        return batch, []
    bad = [BadRow(chunk.ids[row], reasons[row], chunk.input(row)) for row in sorted(reasons)]
    sound_rows = np.setdiff1d(np.arange(batch.size), list(reasons))
    return replace(batch.take(sound_rows), ids=ids_at(chunk.ids, sound_rows)), bad


def _sound_parts(runtime: Runtime, batch: Batch, group: Group, with_gold: bool, note: OnFault) -> list[Group]:
    """Halve the group until each example whose pins, gold or factors do not fit stands alone."""
    try:
        task = runtime.task(batch, group)
        if with_gold:
            task.gold({})
    except InputError as error:
        if len(group.rows) == 1:
            note(int(group.rows[0]), str(error))
            return []
        halves = map(group.take, np.array_split(np.arange(len(group.rows)), 2))
        return [part for half in halves for part in _sound_parts(runtime, batch, half, with_gold, note)]
    return [task.group]


@dataclass(frozen=True)
class Request:
    """A request says what a command wants for each example, and in which form."""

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


class ChunkOutcome(NamedTuple):
    """This is what became of one chunk."""

    piece: str | Columns
    summary: Summary
    bad_rows: list[BadRow]
    idle_rules: set[str]
    seconds: float


def decode_chunks(
    runtime: Runtime, chunks: Iterable[Chunk], request: Request, progress: Progress
) -> Iterator[ChunkOutcome]:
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
) -> ChunkOutcome:
    start = time.perf_counter()
    batch, bad_rows = read_chunk(runtime, chunk, request.tolerant)
    ranking = request.answer(runtime, batch, progress)
    piece = piece_of(runtime, batch, ranking, request)
    summary = Summary.of(runtime, batch, ranking, conflicts, labelled=not request.reconciles)
    return ChunkOutcome(piece, summary, bad_rows, runtime.idle_rules(batch), time.perf_counter() - start)


def piece_of(runtime: Runtime, batch: Batch, ranking: Ranking, request: Request) -> str | Columns:
    fields = request.fields(runtime, batch, ranking)
    return (
        as_lines(fields.records()) if request.as_lines else fields.long_columns() if request.long else fields.columns()
    )
