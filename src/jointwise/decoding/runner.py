"""The road that every operation takes: bind a batch to its problems, ask their solvers, and restore the answers."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Ints
from ..base.errors import InputError, JointwiseWarning, TooLargeError, unknown
from ..engines.checking import Checkers
from ..engines.dispatch import in_chunks, is_one_job
from ..engines.planner import ENGINES, Planner
from ..engines.run import TOLERANCE, Run
from ..schema.model import Model
from .across.groups import refuse_too_many, scores_in
from .across.table import TiedTable
from .across.units import TiedBatch, without_probabilities
from .caveats import ERROR, given_up, impossible, names_of, refuse_overflow, total_of, warn_of_given_up
from .decoded import Chunks, Decoded, by_group, withdraw
from .inputs.batch import Batch, Group
from .padding import gathered, numbered_tasks
from .reading import CallReader
from .repeats import Form, Repeated, reads_in_place
from .sequential import Turn
from .spans import tagged
from .task import EVERYONE, Binding, Task
from .weighting import Weighting

_GROUNDED_TWICE = 256  # the longest axis
_RANKED_ROWS = 4096  # examples times ranks that are worked on at once

Progress: TypeAlias = Callable[[int], object] | None


class Question(NamedTuple):
    """A question is what an operation wants to know about each example."""

    answer: Callable[[Task, slice, Run], Decoded]  # for some of a task's examples
    summing: bool = False  # whether it is put to the solver that sums over all answers
    takes_any_problem: bool = True  # or it reads an example's own, with no padding, as to name or to extend its rules
    goes_out: bool = True  # or its answers only start a search, whose own are checked
    takes_numbers: bool = False  # whether a solver that has the facts' numbers as inputs will do
    ranks: int | None = None  # if each example has a run of answers, the most that it may have
    needs_the_whole_group: bool = False  # whether tied rows that are too many to write out are refused, or only get NaN


def _best(task: Task, rows: slice, run: Run) -> Decoded:
    solver, inputs = task.solver(), task.inputs(rows)
    answers = solver.best(inputs, run)
    part = Decoded.of(task, rows, solver.name, answers)
    total = total_of(answers.objective)
    refuse_overflow(task, rows, answers.objective, total, run)
    part.impossible = impossible(inputs, answers, total)
    return part


BEST = Question(_best)


@dataclass(frozen=True)
class Options:
    """These are a decoder's options, checked."""

    engine: str = "auto"
    threads: int | None = None
    time_limit: float | None = None
    sequential: tuple[Turn, ...] = ()  # if any, decoding is greedy
    tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(unknown("engine", self.engine, ENGINES))
        if self.threads is not None and (not isinstance(self.threads, Integral) or self.threads < 1):
            raise InputError(f"threads must be a whole number from 1 up, not {self.threads!r}")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and 0 < self.time_limit <= math.inf):
            raise InputError(f"the time limit must be a positive number of seconds, not {self.time_limit!r}")
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < 1):
            raise InputError(f"the tolerance must be a probability from 0 up to but not 1, not {self.tolerance!r}")


class Runtime:
    """A runtime is a schema with its weighting, options and caches: the decoder behind the public class and command.

    Its weighting and options never change. `with_weighting` makes another that shares its caches.
    """

    def __init__(self, model: Model, weighting: Weighting, options: Options, planner: Planner | None = None) -> None:
        self.model, self.weighting, self.options = model, weighting, options
        self.planner = planner or Planner(
            model, options.engine, _penalty_scales(weighting), time_limit=options.time_limit
        )
        self._reader, self._checkers = CallReader(model, self.planner.axis), Checkers(model)
        self.keys, self.read, self.read_form = self._reader.keys, self._reader.read, self._reader.read_form
        self.has_spans = bool(model.axes.names and tagged(model))
        self._idle_rules = {rule.origin for rule in model.rules}  # with neither an instance nor a warning so far

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.model, self.weighting, self.options)

    def with_weighting(self, weighting: Weighting, options: Options | None = None) -> "Runtime":
        same_problems = _penalty_scales(weighting) == _penalty_scales(self.weighting)
        runtime = Runtime(self.model, weighting, options or self.options, self.planner if same_problems else None)
        runtime._checkers = self._checkers
        return runtime

    def run(self) -> Run:
        return Run(self.options.threads, self.options.time_limit, self.options.tolerance)

    def task(self, batch: Batch, group: Group) -> Task:
        return Task.of(self._binding(batch, group), batch, group)

    def _binding(self, batch: Batch, group: Group) -> Binding:
        try:
            return Binding(self.model, self.weighting, self.planner, self._checkers, group)
        except InputError as error:
            raise InputError(f"{batch.locate('', int(group.rows[0]))}: {error}") from None

    def tasks(self, batch: Batch) -> Iterator[Task]:
        """One for each of the batch's groups, with the examples' own problem."""
        return (self.task(batch, group) for group in batch.groups)

    def repeated(self, batch: Batch) -> Repeated | None:
        """If the batch is a call of a known form, whose binding is for this weighting."""
        repeat = batch.repeat
        return repeat if type(repeat) is Repeated and repeat.form.binding.weighting is self.weighting else None

    def bind(self, batch: Batch, summing: bool = False) -> Iterable[Task]:
        """As few tasks as there can be. They are for solvers, as their problems may not be the examples' own."""
        repeat = self.repeated(batch)
        if repeat is not None:
            return (Task(repeat.form.binding, batch, *repeat.numbers),)
        self.weighting.require_fit(self.model.decisions)
        return (self.task(batch, group) for group in gathered(self.model, self.planner, batch, summing))

    def best_at_once(self, batch: Batch) -> list[Decoded] | None:
        """For a small call of a known form, what `ask` would give for the best answers, if they are ordinary."""
        repeat = self.repeated(batch)
        if repeat is None:
            return None
        part = repeat.form.best(*repeat.numbers)
        return None if part is None else [repeat.form.restored(part, batch)]

    def ask(self, batch: Batch, question: Question, progress: Progress = None) -> list[Decoded]:
        """Put a question to every example, or set of tied rows. Any labels in the answers have been checked."""
        if self.model.across and batch.size:
            parts = self._ask_units(batch, question, progress)
        else:
            parts = self.ask_rows(batch, question, progress)
        for part in parts:
            if ERROR in part.measures:
                self.warn_of_given_up(batch, parts)
                break
        return parts

    def _ask_units(self, batch: Batch, question: Question, progress: Progress) -> list[Decoded]:
        self.weighting.require_fit(self.model.decisions)
        tied = TiedBatch(self.planner, batch, list(self.tasks(batch)))
        if len(tied.too_large) and (question.ranks or question.needs_the_whole_group):
            raise TooLargeError(tied.complaint())
        found = self.ask_each(tied.tasks, question, progress)
        unsummed = []
        if len(tied.too_large):
            large = batch.take(tied.too_large)
            alone = by_group(self.model, large, self.ask_rows(replace(large, partial=True), question))
            unsummed = list(map(without_probabilities, alone, self.best_of_table(large)))
        warn_of_idle(tie.rule.origin for tie in tied.ties if tie.is_idle and not batch.partial and not unsummed)
        if self._idle_rules:
            self._note_idle_rules(batch)
        return tied.restored(found, unsummed)

    def table_of(self, batch: Batch) -> TiedTable:
        """The batch under its rules across rows, for their best answers."""
        refuse_too_many(scores_in(batch))
        alone = by_group(self.model, batch, self.ask_rows(batch, BEST._replace(goes_out=False)))
        return TiedTable(self.model, self.planner, batch, list(self.tasks(batch)), alone)

    def best_of_table(self, batch: Batch) -> list[Decoded]:
        """The best answers under rules across rows, by group. This way scales to groups that cannot be written out."""
        table = self.table_of(batch)
        with self.run() as run:
            parts = table.best(run)
        warn_of_idle(tie.rule.origin for tie in table.ties if tie.is_idle and not batch.partial)
        return parts

    def ask_rows(self, batch: Batch, question: Question, progress: Progress = None) -> list[Decoded]:
        """Put a question to every example under its own rules alone."""
        repeat = self.repeated(batch)
        if repeat is not None and question.takes_any_problem and not self.planner.takes_numbers:
            (part,) = self.ask_each(self.bind(batch), question, progress)
            return [repeat.form.restored(part, batch)]
        if question.takes_numbers and self.planner.takes_numbers:
            self.weighting.require_fit(self.model.decisions)
            tasks: Iterable[Task] = numbered_tasks(self.planner, batch, self._binding)
        elif question.takes_any_problem:
            tasks = self.bind(batch, question.summing)
        else:
            self.weighting.require_fit(self.model.decisions)
            tasks = self.tasks(batch)
        parts = self.ask_each(tasks, question, progress)
        if self._idle_rules and batch.size:
            self._note_idle_rules(batch)
        if batch.call and question.takes_any_problem and len(parts) == 1:
            self._remember(batch, question)
        # Padding lies where the caller's arrays have it, but records have none.
        return parts if batch.grids is not None else by_group(self.model, batch, parts)

    def ask_each(self, tasks: Iterable[Task], question: Question, progress: Progress = None) -> list[Decoded]:
        """A part for each task. Large tasks go in chunks, and those to several threads."""
        asked: list[Decoded | Chunks] = []
        with self.run() as run:
            for task in tasks:
                left = _after_preparing(run, task, question) if run.time_limit else run
                solver = task.binding.solver(question.summing)
                most_rows = question.ranks and max(_RANKED_ROWS // question.ranks, 1)
                if is_one_job(run, solver, task.size, most_rows):
                    asked.append(_checked_answer(question, task, EVERYONE, left, progress))
                    continue
                chunks = Chunks(task, partial(_checked_answer, question, task, run=left, progress=progress))
                in_chunks(run, solver, task.size, chunks.add_run if question.ranks else chunks.add, most_rows)
                asked.append(chunks)
        return [each if type(each) is Decoded else each.joined() for each in asked]  # type: ignore[union-attr]

    def warn_of_given_up(self, batch: Batch, parts: list[Decoded], examples: Ints | None = None) -> None:
        """A batch that is one chunk of a run leaves that to the run, which warns once."""
        if not batch.partial:
            rows = given_up(parts, self.options.tolerance, examples)
            warn_of_given_up(names_of(batch, rows), len(rows), self.options.tolerance)

    def _remember(self, batch: Batch, question: Question) -> None:
        """Let the next call with this one's signature use its binding, if that can be."""
        assert batch.call
        key, scores = batch.call
        # If only sums are padded, no one binding serves every question.
        if self._idle_rules or not batch.size or self.model.across or not self.planner.pads_for_best:
            return
        (task,) = self.bind(batch, question.summing)
        if not reads_in_place(task, scores):
            return
        is_small = is_one_job(self.run(), task.solver(), task.size)
        shape, bucket, width = task.binding.shape, range(0), 0
        if shape.padding and shape.padding.axis:
            whole = batch.groups[0] if batch.ragged is None else batch.ragged.whole
            bucket = self.planner.lengths_of(whole.shape, shape)
            width = whole.shape.axes[self.model.axes.names.index(shape.padding.axis)]
        self._reader.forms.add(key, Form(task, scores, bucket, width, is_small))  # type: ignore[arg-type]

    def _note_idle_rules(self, batch: Batch) -> None:
        self._idle_rules = self.idle_rules(batch)
        if not batch.partial:
            idle, self._idle_rules = self._idle_rules, set()
            warn_of_idle(idle)

    def idle_rules(self, batch: Batch) -> set[str]:
        """The origins of the rules that have had no instance, in this batch or before."""
        idle = set(self._idle_rules)
        for group in batch.groups if idle else ():
            # Only an example's own problem can tell, but a long example is too dear to ground twice.
            is_long = max(group.shape.axes, default=0) > _GROUNDED_TWICE
            problem = self.planner.problem((is_long and self.planner.padded(group.shape)) or group.shape)
            idle -= {rule.origin for rule in problem.rules if rule.instances}
            if not idle:
                break
        return idle

    def refuse_across(self, what: str) -> None:
        if self.model.across:
            raise InputError(f"rules across rows do not go with {what}")

    def example(self, batch: Batch, example: int) -> tuple[Task, Ints]:
        """The task of one example of the batch, and its row there."""
        if example not in range(batch.size):
            raise InputError(f"there is no example {example!r} among {batch.size}")
        self.weighting.require_fit(self.model.decisions)
        group = batch.groups[batch.group_of[example]]
        return self.task(batch, group), np.flatnonzero(group.rows == example)


def _after_preparing(run: Run, task: Task, question: Question) -> Run:
    """The examples share the time that their solver takes to prepare, up to half their limit."""
    started = time.monotonic()
    task.solver(question.summing)
    return run.after(min((time.monotonic() - started) / task.size, (run.time_limit or 0) / 2))


def _checked_answer(question: Question, task: Task, rows: slice, run: Run, progress: Progress) -> Decoded:
    part = question.answer(task, rows, run)
    if part.has_labels and question.goes_out:
        members = np.searchsorted(task.binding.rows, part.rows) if question.ranks else rows
        withdraw(part, task.invalid(part.complete_answers(), members))
    if progress:
        progress(len(task.binding.rows[rows]) * task.rows_an_example)
    return part


def warn_of_idle(origins: Iterable[str]) -> None:
    for origin in sorted(origins):
        warnings.warn(f"{origin} had no instance in any example, so it did nothing", JointwiseWarning, 5)


def _penalty_scales(weighting: Weighting) -> Mapping[str, float]:
    return weighting.learned.penalty_scales if weighting.learned else {}
