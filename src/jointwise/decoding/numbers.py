"""Bind examples that differ only in the numbers of their facts to one problem, whose solver takes those as inputs."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..base.arrays import Array, Ints
from ..engines.interface import Solver
from ..engines.numbered import NumberedSolver
from ..engines.planner import Planner
from ..engines.scores import Inputs, Numbers
from ..ground.problem import INFEASIBLE, Answers
from .decoded import Decoded
from .inputs.batch import Batch, Group
from .inputs.facts import ByFacts, as_objects, facts_of
from .task import EVERYONE, Binding, Task
from .weighting import Weighting

Bind = Callable[[Batch, Group], Binding]


def numbered_tasks(planner: Planner, batch: Batch, bind: Bind) -> Iterator[Task]:
    """Examples whose shape cannot take its numbers as inputs have their own problems."""
    groups = batch.groups
    is_left = np.zeros(batch.size, bool)
    for group in groups.merged if isinstance(groups, ByFacts) else groups:
        shape = planner.numbered(group.shape)
        if shape is None:
            is_left[group.rows] = True
            continue
        if isinstance(groups, ByFacts):
            facts = {name: column[group.rows] for name, column in groups.columns.items()}
        else:
            given = json.loads(group.shape.given.text)
            facts = {name: as_objects([value]).repeat(len(group.rows)) for name, value in given.items()}
        numbered = replace(group, shape=shape)
        yield NumberedTask(Task.of(bind(batch, numbered), batch, numbered), facts, bind)
    if is_left.any():
        yield from (Task.of(bind(batch, group), batch, group) for group in groups if is_left[group.rows[0]])


def with_own_shapes(batch: Batch, parts: list[Decoded]) -> list[Decoded]:
    """The parts cut up so that each has its examples' own shape, whose problem has all the rules."""
    if not any(part.shape.takes_numbers for part in parts):
        return parts
    owners, places = np.empty((2, batch.size), int)
    for number, part in enumerate(parts):
        owners[part.rows], places[part.rows] = number, np.arange(len(part.rows))
    return [replace(parts[owners[rows[0]]].take(places[rows], rows), shape=shape) for shape, rows in batch.members()]


class NumberedTask(Task):
    """A task whose examples each have their own facts, as a column for each."""

    def __init__(self, task: Task, facts: Mapping[str, Array], bind: Bind) -> None:
        super().__init__(task.binding, task.batch, task.arrays, task.lengths, task.pins)
        solver = task.solver()
        assert isinstance(solver, NumberedSolver)
        self._solver, self._facts, self._bind = solver, facts, bind
        self._values = solver.slots.filled(facts, self.size)

    def inputs(self, rows: Ints | slice = EVERYONE, weighting: Weighting | None = None) -> Inputs:
        numbers = Numbers(self._values[rows], np.arange(self.size)[rows], self._own_solver)
        return super().inputs(rows, weighting)._replace(numbers=numbers)

    def _own_binding(self, member: int) -> Binding:
        """That of the example's own problem."""
        given = facts_of(self.binding.model, {name: column[member] for name, column in self._facts.items()})
        shape = self.binding.shape._replace(given=given, takes_numbers=False)
        return self._bind(self.batch, replace(self.group.take(np.array([member])), shape=shape))

    def _own_solver(self, member: int) -> Solver:
        return self._own_binding(member).solver()

    def invalid(self, answers: Answers, rows: Ints | slice) -> list[int]:
        invalid = set(super().invalid(answers, rows))
        members = np.arange(self.size)[rows]
        in_doubt = (answers.status < INFEASIBLE) & ~self._solver.surely_valid(self._values[rows], answers.codes)
        for at in np.flatnonzero(in_doubt).tolist():
            if self._own_binding(members[at]).checker.invalid(answers.view(slice(at, at + 1))):
                invalid.add(at)
        return sorted(invalid)
