"""Find where each example's vector of scores lies in a table that has all its tensors side by side in one row.

Only shapes are needed. The decoder's own reader is given arrays that hold positions in place of scores, so padding,
null cells and the order of labels are dealt with as they are in decoding, and no score has to leave its device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ...analysis.acting.beliefs import holds_beliefs
from ...base.arrays import Array, Bools, Floats, Ints
from ...decoding.inputs.batch import Ragged
from ...decoding.inputs.extras import Extras
from ...decoding.padding import PaddedTask
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Solver

# Two more columns, for the places of a padded problem that have no score: one holds 0, and the other -inf.
SPARE, SPARE_SCORES = "", (0.0, -math.inf)
_MANY = 32  # examples

Prepare: TypeAlias = Callable[[Task], Solver]


class Part(NamedTuple):
    """Examples of one shape."""

    solver: Solver
    rows: Ints
    places: Ints | None  # [example, place of the problem's vector], in the flat table; None if those are the table
    lengths: Ints | None = None  # if its problem is padded

    def only(self, members: Array, width: int) -> "Part":
        rows = self.rows[members]
        places = rows[:, None] * width + np.arange(width) if self.places is None else self.places[members]
        return Part(self.solver, rows, places, None if self.lengths is None else self.lengths[members])

    def read(self, table: Array) -> Array:
        return table if self.places is None else table.take(self.places)

    def write(self, table: Array, vectors: Array) -> None:
        if self.places is None:
            table[:] = vectors
        else:
            table.reshape(-1)[self.places] = vectors


class Arrangement:
    """A multi-label decision takes two columns a label, for no and yes. A shared factor is repeated in every row."""

    def __init__(
        self,
        runtime: Runtime,
        shapes: Mapping[str, Sequence[int]],
        extras: Extras,
        prepare: Prepare | None,
        summing: bool = False,
    ) -> None:
        self.runtime, self.model = runtime, runtime.model
        positions = {name: self._positions(name, shape) for name, shape in shapes.items()}
        self.batch = runtime.read_form(positions, extras)
        self.size = self.batch.size
        shapes = {**self.batch.shapes, **shapes}  # with the levels that have no model
        self.width = 0
        self.columns: dict[str, slice] = {}
        for name in (*self.model.decisions, *self.model.factors):
            count = math.prod(self._of_one_example(name, shapes[name]))
            count *= 2 if name in self.model.decisions and self.model.decisions[name].multi_label else 1
            self.columns[name] = slice(self.width, self.width + count)
            self.width += count
        groups = self.batch.groups
        # A large batch of one shape repays a plan of its own, which reads the table as it is.
        uniform = not np.ptp(groups.lengths) if isinstance(groups, Ragged) else len(groups) == 1
        padded = prepare and not (uniform and summing and self.size >= _MANY)
        padded = padded and not holds_beliefs(runtime)  # only an example's own problem can be reconciled
        self.tasks = list(runtime.padded_tasks(self.batch, summing) if padded else runtime.tasks(self.batch))
        if any(isinstance(task, PaddedTask) for task in self.tasks):
            self.columns[SPARE] = slice(self.width, self.width + len(SPARE_SCORES))
            self.width += len(SPARE_SCORES)
        self.parts = [self._part(task, prepare(task)) for task in self.tasks] if prepare else []

    def is_shared(self, name: str, shape: Sequence[int]) -> bool:
        return name in self.model.factors and len(shape) == len(self.model.factors[name].cells)

    def _of_one_example(self, name: str, shape: Sequence[int]) -> Sequence[int]:
        return shape if self.is_shared(name, shape) else shape[1:]

    def _positions(self, name: str, shape: Sequence[int]) -> Floats:
        example_shape = self._of_one_example(name, shape)
        return np.broadcast_to(np.arange(math.prod(example_shape), dtype=float).reshape(example_shape), shape)

    def _part(self, task: Task, solver: Solver) -> Part:
        group = task.group
        if isinstance(task, PaddedTask):
            places = task.allowed() * (self._padded_columns(task) - (self.width - 1))  # np.where is slower
            places += group.rows[:, None] * self.width + (self.width - 1)
            return Part(solver, group.rows, places, group.lengths)
        # Only per-example labels can put the examples of a group in different orders.
        examples = task.size if group.labels else 1
        pieces = []
        for name, (positions, codes, *_) in group.blocks.items():
            positions = positions[:examples]
            if name not in self.model.scored:
                positions = positions + np.arange(positions.shape[2])
            elif self.model.decisions[name].multi_label:
                positions = 2 * positions + [0, 1]
            elif codes is not None:
                positions = positions[:, :, np.argsort(codes)]
            pieces.append(positions.reshape(examples, -1) + self.columns[name].start)
        for name, positions in group.factors.items():
            pieces.append(positions[:1].reshape(1, -1).repeat(examples, axis=0) + self.columns[name].start)
        columns = np.concatenate(pieces, axis=1).astype(np.int64)
        if task.size == self.size and columns.shape[1] == self.width and (columns == np.arange(self.width)).all():
            return Part(solver, group.rows, None)
        return Part(solver, group.rows, group.rows[:, None] * self.width + columns)

    def cells(self, name: str) -> Ints:
        """For each of a decision's cells in a padded problem's order, its place among those of the user's array."""
        shape, multi_label = self.batch.shapes[name], self.model.decisions[name].multi_label
        cells = np.arange(math.prod(shape[1 : None if multi_label else -1]))
        if multi_label and name in self.batch.columns:
            return cells.reshape(-1, shape[-1])[:, np.argsort(self.batch.columns[name])].ravel()
        return cells

    def _padded_columns(self, task: PaddedTask) -> Ints:
        problem = task.problem
        columns = np.full((1, problem.width), self.columns[SPARE].start)
        for name in self.model.decisions:
            block, codes = problem.block_of(columns, problem.layouts[name])[0], task.group.blocks[name].codes
            cells, labels = self.cells(name)[: len(block)], block.shape[1]
            order = np.arange(labels) if codes is None else np.argsort(codes)
            block[: len(cells)] = self.columns[name].start + cells[:, None] * labels + order
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            if factor.blocks:
                positions = task.group.factors[factor.name][0, 0] + self.columns[factor.name].start
                columns[0, problem.starts[blocks[0]] + task.entries(factor)] = positions
        return columns

    @cached_property
    def unread(self) -> Bools | None:
        """The table's padding and null cells, if it may have any."""
        if self.parts and self.parts[0].places is None:
            return None
        unread = np.ones((self.size, self.width), bool)
        for part in self.parts:
            part.write(unread, np.array(False))
        unread[:, self.columns.get(SPARE, slice(0))] = False
        return unread
