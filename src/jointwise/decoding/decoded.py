"""What a question found for some examples, and how that is joined, cut and put back in the caller's places."""

import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints, equal_groups, offsets, ranges
from ..base.errors import JointwiseWarning
from ..ground.frame import lay_out
from ..ground.placement import Placement, among_padded, as_slice
from ..ground.problem import INFEASIBLE, UNKNOWN, Answers, Layout, Shape
from ..schema.model import Model
from .inputs.batch import Batch
from .inputs.labels import ExampleLabels
from .task import EVERYONE, Task

PlainCells: TypeAlias = dict[str, tuple[slice, tuple[int, ...] | None]]

# Of an answer in which labels may be withheld: its codes before that, and the probability of each.
COMPLETE, CONFIDENCE = "complete", "confidence"


@dataclass(slots=True)
class Decoded:
    """These are the answers for some examples of one problem, with what it takes to name them."""

    shape: Shape
    rows: Ints
    layouts: dict[str, Layout]
    labels: dict[str, list[ExampleLabels]]
    engine: str
    answers: Answers
    measures: dict[str, Floats] = field(default_factory=dict)  # more about each answer, such as its probability
    marginals: dict[str, Floats] = field(default_factory=dict)  # by decision, [example, cell, label code]
    impossible: Bools | None = None  # the answers that hold a label of probability 0, where that was looked for
    by_variable: dict[str, Array] = field(default_factory=dict)  # more about each label, as [example, variable]
    has_labels: bool = True  # or it has only marginals, and its answers mean nothing
    # If it is known that the caller's cells are runs of the variables: by decision, those and their shape.
    plain_cells: PlainCells | None = field(default=None, init=False)

    def take(self, members: Ints, rows: Ints, answers: Answers | None = None) -> "Decoded":
        """These of the group's examples, as the given rows of another batch; with other answers, if there are any."""
        return replace(
            self,
            rows=rows,
            labels={
                name: [by_example[member] for member in members.tolist()] for name, by_example in self.labels.items()
            },
            answers=answers or self.answers.view(members),
            measures={name: values[members] for name, values in self.measures.items()},
            marginals={name: values[members] for name, values in self.marginals.items()},
            impossible=None if self.impossible is None else self.impossible[members],
            by_variable={name: values[members] for name, values in self.by_variable.items()},
        )

    def complete(self) -> "Decoded":
        """With no label withheld."""
        if COMPLETE not in self.by_variable:
            return self
        return replace(self, answers=self.complete_answers(), by_variable={})

    def complete_answers(self) -> Answers:
        if COMPLETE not in self.by_variable:
            return self.answers
        return Answers(self.by_variable[COMPLETE], *self.answers[1:])

    @staticmethod
    def of(task: Task, rows: Ints | slice, engine: str, answers: Answers | None) -> "Decoded":
        """For these of a task's examples. With no answers, it is to hold marginals."""
        binding = task.binding
        labels, batch_rows = binding.labels, binding.rows
        if rows is not EVERYONE:
            members = np.arange(task.size)[rows].tolist() if labels else []
            labels = {name: [by_example[member] for member in members] for name, by_example in labels.items()}
            batch_rows = batch_rows[rows]
        if answers is not None:
            return Decoded(binding.shape, batch_rows, task.problem.layouts, labels, engine, answers, {}, {}, None, {})
        unused = Answers.empty(len(batch_rows), len(task.problem.sizes))
        return Decoded(binding.shape, batch_rows, task.problem.layouts, labels, engine, unused, has_labels=False)


class Ranking(NamedTuple):
    """A ranking is a batch of answers in which each example has a run of rows, best first."""

    parts: list[Decoded]
    examples: Ints  # the example of each row

    @staticmethod
    def of_runs(parts: Sequence[Decoded], size: int) -> "Ranking":
        """From parts whose rows name an example once for each of its answers, and are in order."""
        counts = np.zeros(size, int)
        for part in parts:
            np.add.at(counts, part.rows, 1)
        starts, numbered = offsets(counts), []
        for part in parts:
            examples = np.unique(part.rows)
            numbered.append(replace(part, rows=ranges(starts[examples], counts[examples])))
        return Ranking(numbered, np.repeat(np.arange(size), counts))

    def by_example(self) -> dict[int, list[Decoded]]:
        """Each example's answers as a batch of their own. One that has no valid answer has no part."""
        found = {}
        for part in self.parts:
            for members in equal_groups(self.examples[part.rows]):
                valid = members[part.answers.status[members] != INFEASIBLE]
                example = int(self.examples[part.rows[members[0]]])
                found[example] = [part.take(valid, np.arange(len(valid)))] if len(valid) else []
        return found


class Chunks:
    """This gathers the answers of a task that is asked a chunk at a time, perhaps by several threads."""

    def __init__(self, task: Task, answer: Callable[[slice], Decoded]) -> None:
        self._task, self._answer, self._lock = task, answer, threading.Lock()
        self._whole: Decoded | None = None
        self._runs: dict[int, Decoded] = {}

    def add(self, rows: slice) -> None:
        """For a question with one answer an example, which goes straight to its place."""
        chunk = self._answer(rows)
        with self._lock:
            whole = self._whole = self._whole or self._room_for(chunk)
            for own, theirs in zip(_by_name(whole), _by_name(chunk), strict=True):
                for name in theirs.keys() - own.keys():
                    own[name] = np.zeros((self._task.size, *theirs[name].shape[1:]), theirs[name].dtype)
        whole.answers.put(rows, chunk.answers)
        for own, theirs in zip(_by_name(whole), _by_name(chunk), strict=True):
            for name, values in theirs.items():
                own[name][rows] = values  # NumPy copies nothing if they are there already
        if chunk.impossible is not None and whole.impossible is not None:
            whole.impossible[rows] = chunk.impossible

    def _room_for(self, chunk: Decoded) -> Decoded:
        task = self._task
        whole = Decoded.of(task, EVERYONE, chunk.engine, Answers.empty(task.size, chunk.answers.codes.shape[1]))
        whole.has_labels, whole.impossible = chunk.has_labels, np.zeros(task.size, bool)
        if task.all_marginals is not None:
            layouts = task.problem.layouts.items()
            whole.marginals = {name: task.problem.block_of(task.all_marginals, layout) for name, layout in layouts}
        return whole

    def add_run(self, rows: slice) -> None:
        """For a question that gives each example a run of answers."""
        self._runs[rows.start] = self._answer(rows)

    def joined(self) -> Decoded:
        return self._whole or end_to_end([self._runs[first] for first in sorted(self._runs)])


def withdraw(part: Decoded, invalid: list[int]) -> None:
    """An answer that breaks a hard rule shows a fault of ours. It does not go out, nor does it fail the others."""
    if not invalid:
        return
    for codes in part.answers.codes, part.complete_answers().codes:
        codes[invalid] = -1
    part.answers.objective[invalid] = np.nan
    part.answers.status[invalid] = UNKNOWN
    message = (
        f"the engine {part.engine!r} gave {len(invalid):,} of the examples an answer that breaks a hard rule, so their "
        "status is 'unknown'; this is a fault in jointwise, and another `engine` may avoid it"
    )
    warnings.warn(message, JointwiseWarning, 2)


def _by_name(part: Decoded) -> tuple[dict[str, Array], ...]:
    return part.measures, part.marginals, part.by_variable


def _marks(part: Decoded) -> Bools:
    return np.zeros(len(part.rows), bool) if part.impossible is None else part.impossible


def end_to_end(parts: Sequence[Decoded]) -> Decoded:
    """Parts of one shape, as one."""
    first = parts[0]

    def joined(mappings: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        return {name: np.concatenate([each[name] for each in mappings]) for name in mappings[0]}

    measures, marginals, by_variable = map(joined, zip(*map(_by_name, parts), strict=True))
    return replace(
        first,
        rows=np.concatenate([part.rows for part in parts]),
        labels={name: [example for part in parts for example in part.labels[name]] for name in first.labels},
        answers=Answers.joined([part.answers for part in parts]),
        measures=measures,
        marginals=marginals,
        impossible=np.concatenate([_marks(part) for part in parts]),
        by_variable=by_variable,
    )


def by_group(model: Model, batch: Batch, parts: list[Decoded]) -> list[Decoded]:
    """A part for each of the batch's groups, in their order, with any padding cut away."""
    if not any(part.shape.padding for part in parts):
        return parts
    members = batch.members()
    if len(members) == 1:
        return [without_padding(model, members[0][0], parts[0])]
    owners, places = np.empty((2, batch.size), int)
    for number, part in enumerate(parts):
        owners[part.rows], places[part.rows] = number, np.arange(len(part.rows))
    exact = []
    for shape, rows in members:
        part = parts[owners[rows[0]]]
        exact.append(without_padding(model, shape, part.take(places[rows], rows)) if part.shape.padding else part)
    return exact


def without_padding(model: Model, shape: Shape, part: Decoded) -> Decoded:
    layouts, placement, cells = _own_cells(model, shape, tuple([each.variables for each in part.layouts.values()]))
    codes, argmax, objective, status, gap = part.answers
    answers = Answers(placement.gather_codes(codes), placement.gather_codes(argmax), objective, status, gap)
    marginals, by_variable = {}, {}
    for name, values in part.marginals.items():
        if name in cells:
            marginals[name] = cells[name].gather_codes(values)
    for name, values in part.by_variable.items():
        by_variable[name] = placement.gather_codes(values)
    fields = part.engine, answers, part.measures, marginals, part.impossible, by_variable, part.has_labels
    return Decoded(shape, part.rows, layouts, part.labels, *fields)


@functools.lru_cache(maxsize=256)
def _own_cells(
    model: Model, shape: Shape, padded: tuple[range, ...]
) -> tuple[dict[str, Layout], Placement, dict[str, Placement]]:
    """A shape's layouts; where they lie among these variables by decision; and where each lies among its own."""
    layouts, _ = lay_out(model, shape)
    wider = {
        name: layout._replace(variables=each) for (name, layout), each in zip(layouts.items(), padded, strict=False)
    }
    cells = {name: Placement(as_slice(layout.positions())) for name, layout in layouts.items()}
    return layouts, among_padded(layouts, wider), cells
