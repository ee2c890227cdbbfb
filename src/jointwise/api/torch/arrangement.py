"""Bind a batch of tensors to its problems. The tensors lie side by side in a table, with a row an example.

Only shapes are needed, so no score has to leave its device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ...analysis.acting.probabilities import holds_beliefs
from ...base.arrays import Array, Bools, Floats, Ints
from ...decoding.inputs.extras import Extras
from ...decoding.placing import ABSENT, given_places
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Marginals, Solver
from ...engines.run import TOLERANCE, Run
from ...engines.scores import Scores, as_inputs
from ...ground.placement import Placement

# Two more columns, for the places of a padded problem that have no score: one holds 0, and the other -inf.
SPARE, SPARE_SCORES = "", (0.0, -math.inf)
_MANY = 32  # examples
_THE_WHOLE_TABLE = Placement(places=slice(None))

Prepare: TypeAlias = Callable[[Task], Solver]


class Placed(NamedTuple):
    """These are some rows of the table, with their solver and where their vectors of scores lie."""

    solver: Solver
    rows: Ints
    placement: Placement
    lengths: Ints | None = None  # if its problem is padded
    tolerance: float = TOLERANCE

    @property
    def is_the_table(self) -> bool:
        """Whether its vectors are the table's rows, as they are."""
        return self.placement is _THE_WHOLE_TABLE

    def positions(self, width: int) -> Ints:
        """[example, place of the problem's vector], in the flattened table."""
        places = self.placement.places
        return self.rows[:, None] * width + np.arange(width) if isinstance(places, slice) else places

    def only(self, members: Array, width: int) -> "Placed":
        rows, lengths = self.rows[members], None if self.lengths is None else self.lengths[members]
        if self.is_the_table:
            placement = Placement(places=rows[:, None] * width + np.arange(width))
        else:
            placement = self.placement.take(members)
        return Placed(self.solver, rows, placement, lengths, self.tolerance)

    def summed(self, vectors: Floats, rough: bool = False) -> Marginals:
        """The solver's marginals, for its rows' vectors."""
        scores: Scores = vectors
        if self.solver.skips_padding:
            scores = as_inputs(self.solver.problem, vectors)._replace(lengths=self.lengths)
        with Run(tolerance=self.tolerance) as run:
            return self.solver.marginals(scores, run, rough=rough)


class Arrangement:
    """An arrangement says which columns of the table each tensor takes, and which problem each row has.

    A multi-label decision takes two columns a label, for no and yes. A shared factor is repeated in every row.
    """

    def __init__(
        self,
        runtime: Runtime,
        shapes: Mapping[str, Sequence[int]],
        extras: Extras,
        prepare: Prepare | None,
        summing: bool = False,
    ) -> None:
        self.runtime, self.model = runtime, runtime.model
        self.batch = runtime.read_form(shapes, extras)
        self.size = self.batch.size
        self._shapes = {**self.batch.shapes, **shapes}  # with the levels that have no model
        self.width = 0
        self.columns: dict[str, slice] = {}
        for name in (*self.model.decisions, *self.model.factors):
            shape = self._shapes[name]
            count = math.prod(shape if self.is_shared(name, shape) else shape[1:])
            is_multi_label = name in self.model.decisions and self.model.decisions[name].multi_label
            self._add_columns(name, 2 * count if is_multi_label else count)

        ragged = self.batch.ragged
        is_uniform = len(self.batch.groups) == 1 if ragged is None else not np.ptp(ragged.lengths)
        # A large batch of one shape repays a plan of its own, which reads the table as it is. And only an example's own
        # problem can be reconciled.
        needs_own_problems = not prepare or (is_uniform and summing and self.size >= _MANY) or holds_beliefs(runtime)
        self.tasks = list(runtime.tasks(self.batch) if needs_own_problems else runtime.bind(self.batch, summing))
        if any(task.binding.shape.padding for task in self.tasks):
            self._add_columns(SPARE, len(SPARE_SCORES))
        self.solvers = [prepare(task) for task in self.tasks] if prepare else []

    @cached_property
    def parts(self) -> list[Placed]:
        """They may hold a position for every score, so the fused route does without them."""
        return [self._placed(task, solver) for task, solver in zip(self.tasks, self.solvers, strict=False)]

    @cached_property
    def hard_solvers(self) -> list[Solver]:
        """For each task, the solver that sums over its answers under the hard rules alone."""
        return [self.runtime.planner.for_marginals(task.problem.hard_part()) for task in self.tasks]

    def _add_columns(self, name: str, count: int) -> None:
        self.columns[name] = slice(self.width, self.width + count)
        self.width += count

    def is_shared(self, name: str, shape: Sequence[int]) -> bool:
        return name in self.model.factors and len(shape) == len(self.model.factors[name].cells)

    def given_columns(self, task: Task) -> Ints:
        """[example or 1, place of the task's vector]: its column of the table, or ABSENT."""
        return given_places(task, {name: each.start for name, each in self.columns.items()}, self._shapes)

    def _placed(self, task: Task, solver: Solver) -> Placed:
        rows, tolerance = task.binding.rows, self.runtime.options.tolerance
        columns = self.given_columns(task)
        if task.binding.shape.padding:
            forbidden = self.width - 1
            columns[columns == ABSENT] = self.columns[SPARE].start
            positions = task.allowed() * (columns - forbidden)  # np.where is slower
            positions += rows[:, None] * self.width + forbidden
            return Placed(solver, rows, Placement(places=positions), task.lengths, tolerance)
        if task.size == self.size and columns.shape[1] == self.width and (columns == np.arange(self.width)).all():
            return Placed(solver, rows, _THE_WHOLE_TABLE, None, tolerance)
        return Placed(solver, rows, Placement(places=rows[:, None] * self.width + columns), None, tolerance)

    @cached_property
    def unread(self) -> Bools | None:
        """The table's padding and null cells, if it may have any."""
        if self.parts and self.parts[0].is_the_table:
            return None
        unread = np.ones((self.size, self.width), bool)
        for part in self.parts:
            part.placement.restore_scores(unread, np.array(False))
        unread[:, self.columns.get(SPARE, slice(0))] = False
        return unread
