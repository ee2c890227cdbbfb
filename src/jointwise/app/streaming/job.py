"""Decode one chunk into what is to be written, with its bad rows and a summary that adds up over a run."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ...analysis.acting.deciding import Policy, decide
from ...analysis.acting.probabilities import answer, sample
from ...analysis.acting.reconciling import reconcile
from ...analysis.diagnosis.explain import conflict
from ...base.arrays import Ints
from ...base.errors import InputError, TooLargeError, listing, printable, unknown
from ...base.ids import ids_at
from ...decoding.across.groups import grouping_column
from ...decoding.caveats import DRAW, ERROR, NAMES_SHOWN, count_impossible, given_up, names_of
from ...decoding.decoded import COMPLETE, Decoded, Ranking, by_group
from ...decoding.inputs.batch import Batch, Group, OnFault, refuse
from ...decoding.inputs.validation import validate
from ...decoding.output.columns import Columns
from ...decoding.output.fields import ADDITIONS, Fields
from ...decoding.questions import Drawing
from ...decoding.runner import Progress, Runtime
from ...decoding.weighting import Weighting
from ...decoding.withholding import ANSWERED, how_answered
from ...ground.check import broken_instances
from ...ground.problem import INFEASIBLE, STATUS_NAMES
from ..files.answers import as_lines
from ..files.chunks import BadRow, Chunk

CONFLICTS_SHOWN = 3

_ANSWERS_A_PIECE = 1 << 17
_CELLS_A_PIECE = 1 << 23


@dataclass
class Summary:
    """A summary counts what decoding did, over any number of chunks."""

    examples: int = 0
    broke: int = 0
    changed: int = 0
    unanswered: int = 0
    impossible: int = 0  # answers that hold a label of probability 0
    statuses: Counter[str] = field(default_factory=Counter)
    engines: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    answered: Counter[str] = field(default_factory=Counter)  # if labels may be withheld
    gap: float = 0  # the most that one example, or one set of tied rows, lost to a time limit
    error: float = 0  # the largest of the estimates that came within the tolerance
    given_up: int = 0  # examples that have no probabilities
    given_up_names: list[str] = field(default_factory=list)  # of the first few
    conflicts: list[str] = field(default_factory=list)  # why the first few examples have no answer

    @classmethod
    def of(
        cls, runtime: Runtime, batch: Batch, ranking: Ranking, conflicts: int = CONFLICTS_SHOWN, labelled: bool = True
    ) -> Self:
        summary = cls(batch.size)
        unanswered: dict[int, int] = {}
        is_best = np.diff(ranking.examples, prepend=-1) > 0
        for part in ranking.parts:
            best = slice(None) if len(is_best) == batch.size else is_best[part.rows].nonzero()[0]
            status = part.answers.status[best]
            summary.statuses += Counter(dict(zip(STATUS_NAMES, np.bincount(status, minlength=4).tolist(), strict=True)))
            summary.engines[part.engine] += len(status)
            if labelled:
                summary._count_changes(runtime, part, best)
            lost = status >= INFEASIBLE
            unanswered |= zip(ranking.examples[part.rows[best][lost]].tolist(), status[lost].tolist(), strict=True)
        may_withhold = any(COMPLETE in part.by_variable or part.shape.open for part in ranking.parts)
        if may_withhold and labelled and len(is_best) == batch.size:
            counts = np.bincount(how_answered(runtime.model, ranking.parts, batch.size), minlength=len(ANSWERED))
            summary.answered.update(dict(zip(ANSWERED, counts.tolist(), strict=True)))
        summary.impossible = count_impossible(ranking.parts)
        tolerance = runtime.options.tolerance
        too_hard = given_up(ranking.parts, tolerance, ranking.examples)
        summary.given_up = len(too_hard)
        summary.given_up_names = names_of(batch, too_hard)
        for errors in (part.measures[ERROR] for part in ranking.parts if ERROR in part.measures):
            summary.error = max(summary.error, float(errors[errors <= tolerance].max(initial=0)))
        if any(DRAW in part.measures for part in ranking.parts):  # those lack only probabilities, and have a warning
            unanswered = {row: status for row, status in unanswered.items() if status == INFEASIBLE}
        summary.unanswered = len(unanswered)
        summary.conflicts = [_why(runtime, batch, row, unanswered[row]) for row in sorted(unanswered)[:conflicts]]
        return summary

    def _count_changes(self, runtime: Runtime, part: Decoded, best: Ints | slice) -> None:
        answers = part.answers.view(best)
        codes, argmax = answers.codes, answers.argmax
        broken = broken_instances(runtime.planner.problem(part.shape), argmax)
        differs = (codes != argmax) & (codes >= 0)
        if "moved" in part.measures:  # a row that a rule across rows moved counts as breaking it
            broken = np.column_stack([broken, part.measures["moved"][best]])
        if answers.status.any():
            gaps = answers.gaps()
            self.gap = max(self.gap, float(gaps[np.isfinite(gaps)].max(initial=0)))
        self.broke += _rows_with_any(broken)
        self.changed += _rows_with_any(differs)
        self.changes.update({name: np.count_nonzero(differs[:, at.cells]) for name, at in part.layouts.items()})

    def add(self, other: "Summary") -> None:
        self.examples += other.examples
        self.broke += other.broke
        self.changed += other.changed
        self.unanswered += other.unanswered
        self.impossible += other.impossible
        self.gap = max(self.gap, other.gap)
        self.error = max(self.error, other.error)
        self.given_up += other.given_up
        self.given_up_names = (self.given_up_names + other.given_up_names)[:NAMES_SHOWN]
        self.statuses.update(other.statuses)
        self.engines.update(other.engines)
        self.changes.update(other.changes)
        self.answered.update(other.answered)
        self.conflicts = (self.conflicts + other.conflicts)[:CONFLICTS_SHOWN]

    def text(self, weighting: Weighting) -> str:
        if not self.examples:
            return "0 examples"
        engines = _counted(self.engines) if len(self.engines) > 1 else next(iter(self.engines))
        statuses = Counter({name: self.statuses[name] for name in STATUS_NAMES if self.statuses[name]})
        lines = [f"{self.examples:,} example{'s' * (self.examples != 1)}: {_counted(statuses)}"]
        if self.answered:
            lines.append(f"answered: {_counted(self.answered)}")
        if self.changes:
            lines += [
                f"{self.broke:,} ({self.broke / self.examples:.1%}) broke a rule before decoding; "
                f"{self.changed:,} changed",
                f"labels changed: {_counted(self.changes)}",
            ]
        lines.append(f"engine: {engines}; weighting: {weighting.name}")
        if "accuracy" in weighting.name:
            lines[-1] += f" ({', '.join(f'{name} {share:.1%}' for name, share in weighting.accuracy.items())})"
        if self.error:
            lines.append(f"some probabilities are estimates, to within {self.error:.2g}")
        if self.gap:
            lines.append(f"gap: at most {self.gap:.4g} for any example or set of tied rows")
        lines += self.conflicts
        if self.unanswered > len(self.conflicts):
            lines.append(f"and for {self.unanswered - len(self.conflicts):,} more; `jointwise explain` says why")
        return "\n".join(map(printable, lines))


def _rows_with_any(marks: np.ndarray) -> int:
    """NumPy reduces many short rows slowly, so go by columns."""
    return int(np.count_nonzero(np.logical_or.reduce(np.asfortranarray(marks), axis=1)))


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _why(runtime: Runtime, batch: Batch, row: int, status: int) -> str:
    assert batch.ids is not None
    rules = conflict(runtime, batch, row) if status == INFEASIBLE else None
    why = "the time limit came first" if rules is None else f"ruled out by {listing(rules) or 'pins or scores of -inf'}"
    pins = ", given its pins" * bool(rules and any(labels[row] is not None for labels in batch.pins.values()))
    return f"no valid answer for {batch.ids[row]!r}: {why}{pins}"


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
    if request.as_lines:
        return as_lines(fields.records())
    return fields.long_columns() if request.long else fields.columns()
