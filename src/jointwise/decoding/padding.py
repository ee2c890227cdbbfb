"""Gather examples that differ only in length, null cells and the truth of facts, which a solver takes as inputs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..base.arrays import Bools, Floats, Ints, equal_groups
from ..engines.planner import Planner
from ..engines.scores import Block, Inputs
from ..ground.frame import lay_out
from ..ground.problem import GUARDS, GroundFactor, Problem, Shape
from ..schema.model import Model
from .inputs.batch import Batch, Group, Ragged
from .inputs.known import code_known
from .inputs.spelling import UNLABELLED
from .inputs.validation import validate
from .task import Task
from .weighting import Weighting


class PaddedTask(Task):
    """Its blocks may have fewer cells than its problem. Their padding and their null cells may hold anything."""

    def __init__(self, model: Model, weighting: Weighting, problem: Problem, batch: Batch, group: Group) -> None:
        self._model, self._weighting, self._batch = model, weighting, batch
        self.problem, self.group, self.size, self.pins = problem, group, len(group.rows), group.pins

    def inputs(self, rows: Ints | slice, weighting: Weighting | None = None) -> Inputs:
        blocks, group = [], self.group
        for name, layout in self.problem.layouts.items():
            if name == GUARDS:
                block = Block(np.zeros((1, len(layout.variables), 2), np.float32))
            else:
                spec, (values, codes, *_) = self._model.decisions[name], group.blocks[name]
                with np.errstate(all="ignore"):
                    block = (weighting or self._weighting).weighted(spec, layout, values[rows], codes)
            blocks.append(block._replace(room=(len(layout.variables), block.values.shape[2] + layout.spare)))
        for factor in self.problem.factors:
            tables = group.factors[factor.name][:, : factor.blocks]
            blocks.append(
                Block(
                    self._additive(factor, tables, rows),
                    self.entries(factor),
                    repeats=factor.repeats,
                    room=(factor.blocks, math.prod(factor.sizes)),
                )
            )

        def check(examples: Ints | slice) -> None:
            self.validate(np.arange(self.size)[rows][examples])

        pins, lengths = (None if each is None else each[rows] for each in (self.pins, group.lengths))
        return Inputs(len(blocks[0].values), blocks, check, pins, lengths)

    @cached_property
    def fixed(self) -> Ints:
        """[example, variable]: the spare label or the pin that it has, or negative."""
        problem, lengths = self.problem, self.group.lengths
        pins = np.full((self.size, len(problem.sizes)), UNLABELLED) if self.pins is None else self.pins
        if lengths is None or problem.positions is None:
            return pins
        return np.where(lengths[:, None] > problem.positions, pins, problem.sizes - 1)

    def clear_absent(self, marginals: Floats, rows: slice) -> None:
        """Padding and null cells have marginals of 0, even where there is no answer."""
        problem, fixed = self.problem, self.fixed[rows]
        absent = (fixed >= 0) & problem.spare[problem.starts[: len(problem.sizes)] + fixed]
        marginals[:, : len(problem.spare)][absent.repeat(problem.sizes, axis=1)] = 0

    def allowed(self) -> Bools:
        """[example, place]: whether an answer may use it."""
        problem, allowed = self.problem, np.ones((self.size, self.problem.width), bool)
        if self.pins is None and (lengths := self.group.lengths) is not None and problem.positions is not None:
            inside = (lengths[:, None] > problem.positions).repeat(problem.sizes, axis=1)
            np.not_equal(inside, problem.spare, out=allowed[:, : len(problem.spare)])
            return allowed
        allowed[:, : len(problem.spare)] = ~problem.spare & (self.fixed < 0).repeat(problem.sizes, axis=1)
        members, variables = np.nonzero(self.fixed >= 0)
        allowed[members, problem.starts[variables] + self.fixed[members, variables]] = True
        return allowed

    def entries(self, factor: GroundFactor) -> Ints:
        """Where the user's table lies in the problem's. A cell that the user's lacks is the first of the padding."""
        layouts = [self.problem.layouts[cell.decision] for cell in self._model.factors[factor.name].cells]
        index: list[Any] = [slice(size - layout.spare) for size, layout in zip(factor.sizes, layouts, strict=False)]
        entries = np.arange(math.prod(factor.sizes)).reshape(factor.sizes)
        return np.ravel(entries[(*index, *[-1] * (len(factor.sizes) - len(index)))])

    def validate(self, rows: Ints | slice) -> None:
        some = self._batch.take(np.sort(self.group.rows[rows]))
        for group in some.groups:
            validate(self._model, _cells_of(self._model, group.shape), group, slice(None), some.locate)


def _cells_of(model: Model, shape: Shape) -> Problem:
    """A problem with no rules, which needs no grounding."""
    layouts, sizes = lay_out(model, shape)
    return Problem(np.array(sizes, np.int64), layouts, [], [], [])


def gathered(model: Model, planner: Planner, batch: Batch, marginals: bool) -> Iterator[Group]:
    """The batch in groups of padded shapes, and of exact ones for the examples that no padded shape takes."""
    if isinstance(batch.groups, Ragged) and not batch.pins and (cut := _cut(planner, batch.groups, marginals)):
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
        exact = _cells_of(model, group.shape)
        known = code_known(exact, group, batch.pins, batch.locate, None, batch.grids)
        pins[:, np.concatenate([layout.among(problem.layouts[name]) for name, layout in exact.layouts.items()])] = known
    return pins
