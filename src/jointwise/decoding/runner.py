"""A schema with its options and caches: the decoder behind the public class and the command line."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, JointwiseWarning, unknown
from ..base.safe_write import replacing
from ..engines.dispatch import in_chunks
from ..engines.ilp.export import export
from ..engines.interface import Solver
from ..engines.planner import ENGINES, Planner
from ..engines.run import Run
from ..ground.problem import Answers, Layout, Shape
from ..schema.model import Model
from .inputs.arrays import Extras, read_arrays
from .inputs.batch import Batch, Group
from .inputs.labels import LabelKeys, OwnLabels
from .inputs.records import read_records, read_sparse
from .inputs.sparse import is_sparse
from .sequential import Turn, decode_in_turn
from .task import Task
from .weighting import Weighting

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


@dataclass
class Decoded:
    """The answers for one group, with what it takes to name them."""

    shape: Shape
    rows: Ints
    layouts: dict[str, Layout]
    labels: dict[str, list[OwnLabels]]
    engine: str
    answers: Answers
    measures: dict[str, Floats] = field(default_factory=dict)  # more about each answer, such as its probability
    marginals: dict[str, Floats] = field(default_factory=dict)  # by decision, [example, cell, label code]

    def take(self, members: Ints, rows: Ints, answers: Answers | None = None) -> "Decoded":
        """These of the group's examples, as the given rows of another batch; with other answers, if there are any."""
        return replace(
            self,
            rows=rows,
            labels={name: [own[member] for member in members.tolist()] for name, own in self.labels.items()},
            answers=answers or self.answers.view(members),
            measures={name: values[members] for name, values in self.measures.items()},
            marginals={name: values[members] for name, values in self.marginals.items()},
        )

    @staticmethod
    def start(task: Task, solver: Solver) -> "Decoded":
        group, answers = task.group, Answers.empty(task.size, len(task.problem.sizes))
        return Decoded(group.shape, group.rows, task.problem.layouts, group.labels, solver.name, answers)


class Runtime:
    """Its weighting and options never change: `but` makes another that shares its caches."""

    def __init__(self, model: Model, weighting: Weighting, options: Options, planner: Planner | None = None) -> None:
        self.model, self.weighting, self.options = model, weighting, options
        self.keys = LabelKeys(model)
        self.planner = planner or Planner(model, options.engine, _penalty_scales(weighting))
        self._idle_rules = {rule.origin for rule in model.rules}  # with neither an instance nor a warning so far

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.model, self.weighting, self.options)

    def but(self, weighting: Weighting, options: Options | None = None) -> "Runtime":
        same_problems = _penalty_scales(weighting) == _penalty_scales(self.weighting)
        return Runtime(self.model, weighting, options or self.options, self.planner if same_problems else None)

    def read(self, scores: object, extras: Extras) -> Batch:
        for name in extras.keys() - Extras.__optional_keys__:
            raise TypeError(unknown("keyword argument", name, Extras.__annotations__))
        if isinstance(scores, Mapping):
            if (terms := self.model.terms) and is_sparse(terms, scores.get(terms.name)):
                return read_sparse(self.model, self.keys, scores, extras)
            return read_arrays(self.model, self.keys, scores, extras)
        if isinstance(scores, str | bytes) or not isinstance(scores, Sequence):
            raise InputError("scores must be a mapping of arrays by decision, or a list of records")
        for name in (name for name, value in extras.items() if value is not None):
            raise InputError(f"`{name}` goes with arrays; a record carries its own labels, nulls, given and pins")
        return read_records(self.model, self.keys, scores)

    def task(self, batch: Batch, group: Group) -> Task:
        try:
            problem = self.planner.problem(group.shape)
        except InputError as error:
            raise InputError(f"{batch.locate('', int(group.rows[0]))}: {error}") from None
        return Task(self.model, self.weighting, problem, batch, group)

    def tasks(self, batch: Batch) -> Iterator[Task]:
        return (self.task(batch, group) for group in batch.groups)

    def run(self) -> Run:
        return Run(self.options.threads, self.options.time_limit)

    def solve(
        self,
        batch: Batch,
        start: Callable[[Task, Solver, Run], tuple[Outcome, Job]],
        progress: Progress = None,
        marginals: bool = False,
        most_rows: int | None = None,
    ) -> list[Outcome]:
        """For each group, `start` gives an outcome and a job that fills it in. The jobs run on chunks of rows."""
        self.weighting.require_fit(self.model.decisions)
        outcomes = []

        def chunk(job: Job, rows: slice) -> None:
            job(rows)
            if progress:
                progress(rows.stop - rows.start)

        with self.run() as run:
            for task in self.tasks(batch):
                solver = self.planner.solver(task.group.shape, marginals)
                outcome, job = start(task, solver, run)
                outcomes.append(outcome)
                in_chunks(run, solver, task.size, functools.partial(chunk, job), most_rows)
                if self._idle_rules:
                    self._idle_rules -= {rule.origin for rule in task.problem.rules if rule.instances}
        if batch.size and self._idle_rules and not batch.partial:
            idle, self._idle_rules = self._idle_rules, set()
            warn_of_idle(idle)
        return outcomes

    def idle_rules(self, batch: Batch) -> set[str]:
        """The origins of the rules that have no instance in the batch."""
        problems = (self.planner.problem(group.shape) for group in batch.groups)
        used = {rule.origin for problem in problems for rule in problem.rules if rule.instances}
        return {rule.origin for rule in self.model.rules} - used

    def decode(self, batch: Batch, progress: Progress = None) -> list[Decoded]:
        def start(task: Task, solver: Solver, run: Run) -> tuple[Decoded, Job]:
            part, turns = Decoded.start(task, solver), self.options.sequential
            if not turns:
                return part, lambda rows: part.answers.put(rows, solver.best(task.inputs(rows), run))
            hard = self.planner.for_best(task.problem.hard_part())
            return part, lambda rows: part.answers.put(rows, decode_in_turn(task, hard, turns, rows, run))

        return self.solve(batch, start, progress)

    def example(self, batch: Batch, example: int) -> tuple[Task, Ints]:
        """The task of one example of the batch, and its row there."""
        if example not in range(batch.size):
            raise InputError(f"there is no example {example!r} among {batch.size}")
        self.weighting.require_fit(self.model.decisions)
        group = next(group for group in batch.groups if example in group.rows)
        return self.task(batch, group), np.flatnonzero(group.rows == example)

    def export(self, batch: Batch, example: int, path: Path) -> None:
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
