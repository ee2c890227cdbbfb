"""Gather examples that differ only in what a solver takes as inputs: lengths, null cells, and facts."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..base.arrays import Array, Floats, Ints, equal_groups
from ..engines.interface import Solver
from ..engines.numbered import NumberedSolver
from ..engines.planner import Planner
from ..engines.scores import Inputs, Numbers
from ..ground.frame import without_rules
from ..ground.placement import among_padded
from ..ground.problem import GUARDS, INFEASIBLE, Answers, Problem, Shape
from ..schema.model import Model
from .decoded import Decoded
from .inputs.batch import Batch, Group, Ragged
from .inputs.facts import ByFacts, as_objects, facts_of
from .inputs.known import code_known
from .inputs.spelling import UNLABELLED
from .task import EVERYONE, Binding, Task
from .weighting import Weighting

Bind = Callable[[Batch, Group], Binding]


def gathered(model: Model, planner: Planner, batch: Batch, marginals: bool) -> Iterator[Group]:
    """The batch in groups of padded shapes, and of exact ones for the examples that no padded shape takes."""
    ragged = batch.ragged
    cut = _cut(planner, ragged, marginals) if ragged is not None and not batch.pins else []
    if cut:
        yield from cut
        return
    members: dict[Shape, list[Group]] = defaultdict(list)
    for group in batch.groups:
        if shape := planner.padded(group.shape, marginals):
            members[shape].append(group)
        else:
            yield group
    for shape, groups in members.items():
        yield _stacked(model, planner, batch, shape, groups)


def _cut(planner: Planner, ragged: Ragged, marginals: bool) -> list[Group]:
    """The arrays as they were given, by bucket. No group at all, if some bucket has no padded shape."""
    whole, lengths = ragged.whole, ragged.lengths
    ends = [planner.padded(whole.shape, marginals, int(length)) for length in (lengths.min(), lengths.max())]
    shapes, members = ends[:1], [whole.rows]
    if ends[0] != ends[1]:
        distinct, places = np.unique(lengths, return_inverse=True)
        by_length = [planner.padded(whole.shape, marginals, length) for length in distinct.tolist()]
        shapes = list(dict.fromkeys(by_length))
        numbers = np.array(list(map(shapes.index, by_length)))[places]
        members = sorted(equal_groups(numbers), key=lambda rows: numbers[rows[0]])
    groups = []
    for shape, rows in zip(shapes, members, strict=True):
        if shape is None or (shape.padding and shape.padding.guards):
            return []
        layouts = planner.problem(shape).layouts
        blocks = {
            name: block._replace(values=block.values[:, : len(layouts[name].variables)])
            for name, block in whole.blocks.items()
        }
        group = Group(shape, whole.rows, blocks, whole.factors, lengths=lengths)
        groups.append(group if len(shapes) == 1 else group.take(rows))
    return groups


def _stacked(model: Model, planner: Planner, batch: Batch, shape: Shape, groups: Sequence[Group]) -> Group:
    problem, padding = planner.problem(shape), shape.padding
    assert padding
    counts = [len(group.rows) for group in groups]
    stack = Group(shape, np.concatenate([group.rows for group in groups]), groups[0].blocks, groups[0].factors)
    if padding.axis:
        axis = model.axes.names.index(padding.axis)
        stack.lengths = np.array([group.shape.axes[axis] for group in groups]).repeat(counts)
    if padding.nulls or padding.guards or batch.pins:
        stack.pins = np.concatenate([_pins(model, problem, batch, group) for group in groups])
    if len(groups) > 1 or padding.nulls:
        stack.blocks = {
            name: block._replace(values=_stacked_values(groups, at, name, len(problem.layouts[name].variables)))
            for at, (name, block) in enumerate(stack.blocks.items())
        }
    if len(groups) > 1 and batch.grids is None:  # records bring their own tables
        stack.factors = {name: np.concatenate([group.factors[name] for group in groups]) for name in stack.factors}
    # One part that has all the examples has them in order.
    return stack if len(groups) == 1 else stack.take(np.argsort(stack.rows))


def _stacked_values(groups: Sequence[Group], decision: int, name: str, cells: int) -> Floats:
    arrays = [group.blocks[name].values for group in groups]
    values, first = np.zeros((sum(map(len, arrays)), cells, arrays[0].shape[2]), arrays[0].dtype), 0
    for group, array in zip(groups, arrays, strict=True):
        flags = group.shape.present[decision]
        there = slice(array.shape[1]) if flags is None else np.frombuffer(flags, bool).nonzero()[0]
        values[first : first + len(array), there] = array
        first += len(array)
    return values


def _pins(model: Model, problem: Problem, batch: Batch, group: Group) -> Ints:
    """The user's, and those that say which cells are null and which conditions on facts hold."""
    pins = np.full((len(group.rows), len(problem.sizes)), UNLABELLED, np.int32)
    for layout, flags in zip(problem.layouts.values(), group.shape.present, strict=False):
        if flags is not None:
            null = layout.variables.start + np.flatnonzero(~np.frombuffer(flags, bool))
            pins[:, null] = problem.sizes[null] - layout.spare
    if GUARDS in problem.layouts:
        pins[:, problem.layouts[GUARDS].cells] = group.shape.given.readings
    if batch.pins:
        exact = without_rules(model, group.shape)
        known = code_known(exact, group, batch.pins, batch.locate, None, batch.grids)
        among_padded(exact.layouts, problem.layouts).restore_codes(pins, known)
    return pins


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
