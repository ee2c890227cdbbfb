"""A schema with its options and caches: the decoder behind the public class and the command line."""

import functools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, JointwiseWarning, unknown
from ..base.frames import is_frame
from ..base.safe_write import replacing
from ..engines.dispatch import in_chunks, is_one_job
from ..engines.ilp.export import export
from ..engines.interface import Solver
from ..engines.planner import ENGINES, Planner
from ..engines.run import Run
from ..schema.model import Model
from .across.batches import refuse_too_many, scores_in
from .across.table import Table
from .decoded import Decoded, by_group
from .impossible import impossible
from .inputs.arrays import read_arrays
from .inputs.batch import Batch, Group, Ragged
from .inputs.extras import Extras
from .inputs.labels import LabelKeys
from .inputs.listed import from_wide_frame, is_listed, read_listed
from .inputs.pinned import with_pinned_values
from .inputs.records import read_records, read_sparse
from .inputs.sparse import is_long, is_sparse
from .inputs.zeros import without_zero_terms
from .overflow import refuse_overflow
from .padding import PaddedTask, gathered
from .repeats import Route, Routes, Signature, reads_in_place
from .sequential import Turn, decode_in_turn
from .task import Task
from .weighting import Weighting

_GROUNDED_TWICE = 256  # the longest axis

Outcome = TypeVar("Outcome")
Job: TypeAlias = Callable[[slice], object]
Progress: TypeAlias = Callable[[int], object] | None


@dataclass(frozen=True)
class Options:
    engine: str = "auto"
    threads: int | None = None
    time_limit: float | None = None
    sequential: tuple[Turn, ...] = ()  # if any, decoding is greedy

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(unknown("engine", self.engine, ENGINES))
        if self.threads is not None and (not isinstance(self.threads, Integral) or self.threads < 1):
            raise InputError(f"threads must be a whole number from 1 up, not {self.threads!r}")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and 0 < self.time_limit <= math.inf):
            raise InputError(f"the time limit must be a positive number of seconds, not {self.time_limit!r}")


class Runtime:
    """Its weighting and options never change: `with_weighting` makes another that shares its caches."""

    def __init__(self, model: Model, weighting: Weighting, options: Options, planner: Planner | None = None) -> None:
        self.model, self.weighting, self.options = model, weighting, options
        self.keys = LabelKeys(model)
        self.planner = planner or Planner(
            model, options.engine, _penalty_scales(weighting), time_limit=options.time_limit
        )
        self.routes = Routes(model, self.planner.axis)
        self._idle_rules = {rule.origin for rule in model.rules}  # with neither an instance nor a warning so far

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.model, self.weighting, self.options)

    def with_weighting(self, weighting: Weighting, options: Options | None = None) -> "Runtime":
        same_problems = _penalty_scales(weighting) == _penalty_scales(self.weighting)
        return Runtime(self.model, weighting, options or self.options, self.planner if same_problems else None)

    def read(self, scores: object, extras: Extras) -> Batch:
        return without_zero_terms(self.model, self.read_form(scores, extras))

    def read_form(self, scores: object, extras: Extras) -> Batch:
        """For numbers that only stand in for scores, so that a 0 among them means nothing."""
        return with_pinned_values(self.model, self._read(scores, extras))

    def _read(self, scores: object, extras: Extras) -> Batch:
        for name in extras.keys() - Extras.__optional_keys__:
            raise TypeError(unknown("keyword argument", name, Extras.__annotations__))
        if type(scores) is not dict and is_frame(scores):
            if (terms := self.model.terms) and len(self.model.scored) == 1 and is_long(terms, scores):
                scores = {terms.name: scores}
            else:
                scores, extras = from_wide_frame(self.model, scores, extras)
        if isinstance(scores, Mapping):
            if any(map(is_listed, scores.values())):
                return read_listed(self.model, self.keys, scores, extras)
            if (terms := self.model.terms) and is_sparse(terms, scores.get(terms.name)):
                return read_sparse(self.model, self.keys, scores, extras)
            return read_arrays(self.model, self.keys, scores, extras)
        if isinstance(scores, str | bytes) or not isinstance(scores, Sequence):
            raise InputError(
                "scores must be a mapping of arrays by decision, one wide data frame, or a list of records"
            )
        for name in (name for name, value in extras.items() if value is not None):
            raise InputError(f"`{name}` goes with arrays; a record carries its own labels, nulls, given and pins")
        return read_records(self.model, self.keys, scores)

    def task(self, batch: Batch, group: Group) -> Task:
        try:
            problem = self.planner.problem(group.shape)
        except InputError as error:
            raise InputError(f"{batch.locate('', int(group.rows[0]))}: {error}") from None
        return (PaddedTask if group.shape.padding else Task)(self.model, self.weighting, problem, batch, group)

    def tasks(self, batch: Batch) -> Iterator[Task]:
        return (self.task(batch, group) for group in batch.groups)

    def padded_tasks(self, batch: Batch, marginals: bool = False) -> Iterator[Task]:
        """As few as there can be. They serve solvers only: their problems are not the examples' own."""
        return (self.task(batch, group) for group in gathered(self.model, self.planner, batch, marginals))

    def run(self) -> Run:
        return Run(self.options.threads, self.options.time_limit)

    def solve(
        self,
        batch: Batch,
        start: Callable[[Task, Solver, Run], tuple[Outcome, Job]],
        progress: Progress = None,
        marginals: bool = False,
        most_rows: int | None = None,
        padded: bool = False,
    ) -> list[Outcome]:
        """For each group, `start` gives an outcome and a job that fills it in. The jobs run on chunks of rows."""
        self.weighting.require_fit(self.model.decisions)
        outcomes = []

        def chunk(job: Job, rows: slice) -> None:
            job(rows)
            if progress:
                progress(rows.stop - rows.start)

        with self.run() as run:
            for task in self.padded_tasks(batch, marginals) if padded else self.tasks(batch):
                started, solver = time.monotonic(), self.planner.solver(task.group.shape, marginals)
                preparing = min((time.monotonic() - started) / task.size, (run.time_limit or 0) / 2)
                outcome, job = start(task, solver, run.after(preparing))
                outcomes.append(outcome)
                in_chunks(run, solver, task.size, functools.partial(chunk, job), most_rows)
        if batch.size and self._idle_rules:
            self._idle_rules = self.idle_rules(batch)
            if not batch.partial:
                idle, self._idle_rules = self._idle_rules, set()
                warn_of_idle(idle)
        return outcomes

    def idle_rules(self, batch: Batch) -> set[str]:
        """The origins of the rules that have had no instance, in this batch or before."""
        idle = set(self._idle_rules)
        for group in batch.groups if idle else ():
            # Only an example's own problem can tell, but a long example is too dear to ground twice.
            long = max(group.shape.axes, default=0) > _GROUNDED_TWICE
            problem = self.planner.problem((long and self.planner.padded(group.shape)) or group.shape)
            if not (idle := idle - {rule.origin for rule in problem.rules if rule.instances}):
                break
        return idle

    def decode(self, batch: Batch, progress: Progress = None) -> list[Decoded]:
        """A part for each of the batch's groups."""
        return by_group(self.model, batch, self.decode_padded(batch, progress))

    def decode_padded(self, batch: Batch, progress: Progress = None) -> list[Decoded]:
        if not self.model.across or not batch.size:
            return self.decode_alone(batch, progress)
        self.refuse_across(self.options.sequential)
        table = self.table(batch)
        with self.run() as run:
            parts = table.decoded(table.solve(run, table.everything()))
        for part, task in zip(parts, self.tasks(batch), strict=True):
            part.impossible = impossible(task.inputs(slice(None)), part.answers)
        warn_of_idle(tie.rule.origin for tie in table.ties if tie.is_idle and not batch.partial)
        return parts

    def table(self, batch: Batch) -> Table:
        """The batch under its rules across rows."""
        refuse_too_many(scores_in(batch))
        alone = by_group(self.model, batch, self.decode_alone(batch))
        return Table(self.model, self.planner, batch, list(self.tasks(batch)), alone)

    def refuse_across(self, wanted: object = True) -> None:
        if self.model.across and wanted:
            raise InputError(
                "rules across rows allow the best answers, `explain` and `evaluate`, but no probabilities, margins, "
                "top k, `decide`, `reconcile`, export or sequential decoding"
            )

    def decode_alone(self, batch: Batch, progress: Progress = None) -> list[Decoded]:
        """Each example under its own rules."""

        def start(task: Task, solver: Solver, run: Run) -> tuple[Decoded, Job]:
            part, turns = Decoded.start(task, solver), self.options.sequential
            if turns:
                hard = self.planner.for_best(task.problem.hard_part())
                return part, lambda rows: part.answers.put(rows, decode_in_turn(task, hard, turns, rows, run))
            flagged = part.impossible = np.empty(task.size, bool)

            def job(rows: slice) -> None:
                part.answers.put(rows, answers := solver.best(inputs := task.inputs(rows), run))
                flagged[rows] = impossible(inputs, answers)
                refuse_overflow(task, rows, solver, answers.objective, run)

            return part, job

        return self.solve(batch, start, progress, padded=not self.options.sequential)

    def add_route(self, key: Signature, scores: Mapping[str, Floats], batch: Batch) -> None:
        """After these arrays have been decoded: give the next call with their signature a short path, if it can be."""
        if self.options.sequential or self._idle_rules or not batch.size or self.model.argmax_misleads:
            return
        if self.model.across:
            return
        task, *others = self.padded_tasks(batch)
        solver, shape = self.planner.solver(task.group.shape), task.group.shape
        if others or not reads_in_place(self.model, task, scores) or not is_one_job(self.run(), solver, task.size):
            return
        if best := solver.bind(task.inputs(slice(None))):
            route = Route(self.model, self.weighting, task, solver, batch, best)
            if shape.padding and shape.padding.axis:
                whole = (batch.groups.whole if isinstance(batch.groups, Ragged) else batch.groups[0]).shape
                route.bucket = self.planner.lengths_of(whole, shape)
                route.width = whole.axes[self.model.axes.names.index(shape.padding.axis)]
            self.routes.add(key, route, solver)

    def example(self, batch: Batch, example: int) -> tuple[Task, Ints]:
        """The task of one example of the batch, and its row there."""
        if example not in range(batch.size):
            raise InputError(f"there is no example {example!r} among {batch.size}")
        self.weighting.require_fit(self.model.decisions)
        group = next(group for group in batch.groups if example in group.rows)
        return self.task(batch, group), np.flatnonzero(group.rows == example)

    def export(self, batch: Batch, example: int, path: Path) -> None:
        self.refuse_across()
        if path.suffix.lower() not in (".lp", ".mps"):
            raise InputError(f"{path}: an integer program is written to an .lp or .mps file")
        task, rows = self.example(batch, example)
        scores = task.scores(rows)[0]
        with replacing(path) as scratch:
            export(task.problem, scores, task.label_names(int(rows[0])), scratch)


def warn_of_idle(origins: Iterable[str]) -> None:
    for origin in sorted(origins):
        warnings.warn(f"{origin} had no instance in any example, so it did nothing", JointwiseWarning, 5)


def _penalty_scales(weighting: Weighting) -> Mapping[str, float]:
    return weighting.learned.penalty_scales if weighting.learned else {}
