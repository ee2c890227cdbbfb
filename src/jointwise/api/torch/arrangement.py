"""Lay a batch's tensors side by side in a table of additive scores, and bind its rows to their problems.

The table has a row an example. Binding needs only shapes, so no score has to leave its device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...analysis.acting.probabilities import holds_beliefs
from ...base.arrays import Array, Bools, Floats, Ints
from ...decoding.inputs.extras import Extras
from ...decoding.inputs.validation import ABOVE_ONE
from ...decoding.placing import ABSENT, given_places
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Marginals, Solver
from ...engines.run import TOLERANCE, Run
from ...engines.scores import PROBABILITY_FLOOR, SUM_TOLERANCE, Scores, as_inputs
from ...ground.placement import Placement
from ...schema.language.vocabulary import DecisionSpec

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

    def positions_of(self, members: Ints, places: Ints, width: int) -> Ints:
        """Where these places of these examples' vectors lie in the flattened table. The two are broadcast."""
        if self.is_the_table:
            found: Ints = self.rows[members] * width + places
        else:
            positions = self.positions(width)
            found = positions.take(members * positions.shape[1] + places)
        return found

    def only(self, members: Array, width: int) -> "Placed":
        rows = self.rows[members]
        lengths = None if self.lengths is None else self.lengths[members]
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
        """Each task, placed in the table. That may take a position a score, so the fused route does without."""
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
        rows = task.binding.rows
        tolerance = self.runtime.options.tolerance
        columns = self.given_columns(task)
        if task.binding.shape.padding:
            forbidden = self.width - 1
            columns[columns == ABSENT] = self.columns[SPARE].start
            positions = task.allowed() * (columns - forbidden)  # np.where is slower
            positions += rows[:, None] * self.width + forbidden
            return Placed(solver, rows, Placement(places=positions), task.lengths, tolerance)
        is_as_large = task.size == self.size and columns.shape[1] == self.width
        if is_as_large and (columns == np.arange(self.width)).all():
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


def build_table(arrangement: Arrangement, scores: Mapping[str, Tensor]) -> Tensor:
    """The scores as [example, column], with -inf where nothing is read. It is float32 unless an input is wider.

    Logits are left as they are, since a shift of all a cell's labels changes nothing but the partition function.
    """
    dtype = torch.float64 if any(each.dtype == torch.float64 for each in scores.values()) else torch.float32
    pieces = []
    for name, columns in arrangement.columns.items():
        shape = arrangement.size, columns.stop - columns.start
        if name in scores:
            values = scores[name]
        else:
            values = next(iter(scores.values())).new_tensor(SPARE_SCORES if name == SPARE else 0).expand(shape)
        if values.dtype != dtype:
            values = values.to(dtype)
        if spec := arrangement.model.decisions.get(name):
            if spec.siblings and spec.input == "logits":
                values = sibling_log_softmax(spec, arrangement.batch.columns.get(name), values)
            else:
                values = additive(spec, values)
        elif name != SPARE and arrangement.model.factors[name].input == "probabilities":
            values = _logs(values)
        if arrangement.is_shared(name, values.shape):
            values = values.reshape(-1).expand(shape)
        pieces.append(values if values.shape == shape else values.reshape(shape))
    table = torch.cat(pieces, dim=1)
    if arrangement.unread is None:
        return table
    return table.masked_fill(
        torch.from_numpy(arrangement.unread).to(table.device, non_blocking=table.is_cuda), -math.inf
    )


def additive(spec: DecisionSpec, values: Tensor) -> Tensor:
    probabilities = spec.input == "probabilities"
    if spec.multi_label:
        values = torch.stack([1 - values if probabilities else torch.zeros_like(values), values], dim=-1)
    # The clamp passes no gradient to NaN, so padding may hold anything.
    return values.clamp_min(PROBABILITY_FLOOR).log() if probabilities else values


def sibling_log_softmax(spec: DecisionSpec, codes: Ints | None, logits: Tensor) -> Tensor:
    """`codes` are the labels of the columns, if those are not in order."""
    codes = np.arange(logits.shape[1]) if codes is None else codes
    numbers = np.unique(np.array([*(spec.siblings or ()), -1])[codes], return_inverse=True)[1]
    groups = torch.as_tensor(numbers, device=logits.device).expand_as(logits)
    highest = torch.full_like(logits, -math.inf).scatter_reduce(1, groups, logits.detach(), "amax")
    shifted = logits - highest.nan_to_num(neginf=0).gather(1, groups)
    # A sum is at least 1, unless the whole group is forbidden.
    totals = torch.zeros_like(logits).scatter_add(1, groups, shifted.exp()).gather(1, groups)
    return shifted - torch.where(totals > 0, totals, 1).log()


def _logs(table: Tensor) -> Tensor:
    """Of a factor's probabilities. A zero forbids, and what is no probability is NaN, for `check_table` to find."""
    inside = (table > 0) & (table <= 1 + ABOVE_ONE)
    return table.where(inside, 1).log().masked_fill(~inside, math.nan).masked_fill(table == 0, -math.inf)


def decision_cells(arrangement: Arrangement, table: Tensor, name: str) -> Tensor:
    """One decision's columns in the shape of its scores, with a last axis for no and yes if it is multi-label."""
    shape = arrangement.batch.shapes[name]
    return table[:, arrangement.columns[name]].reshape(*shape, *[2] * arrangement.model.decisions[name].multi_label)


def check_table(arrangement: Arrangement, table: Tensor, scores: Mapping[str, Tensor], extras: Extras) -> None:
    """Screen the scores on their device, and have the decoder judge them if they look wrong."""
    if table.numel() and looks_wrong(arrangement, table, scores):
        name_the_fault(arrangement.runtime, scores, extras)


def name_the_fault(runtime: Runtime, scores: Mapping[str, Tensor], extras: Extras) -> None:
    """Read the scores on the host, as a decoder does. That raises an error if they do have a fault."""
    for task in runtime.tasks(runtime.read(scores, extras)):
        task.validate(slice(None))


def looks_wrong(arrangement: Arrangement, table: Tensor, scores: Mapping[str, Tensor]) -> Tensor:
    """One truth value, on the device, for a table that is not empty."""
    table = table.detach()
    worst = table.amax()
    for name, spec in arrangement.model.decisions.items():
        if spec.input == "probabilities":
            suspect = unlike_probabilities(spec, scores[name].detach(), decision_cells(arrangement, table, name))
            worst = worst.masked_fill(suspect | bool(spec.siblings), math.inf)
    return worst.lt(math.inf).logical_not_()


def unlike_probabilities(spec: DecisionSpec, values: Tensor, logs: Tensor) -> Tensor:
    """The floor hides what is out of range from the `logs`, which are -inf only where nothing is read."""
    totals = logs.exp().sum(dim=-1)
    read = (logs[..., 1] if spec.multi_label else logs) > -math.inf
    outside = ((values < 0) | (values > 1)) & read
    return outside.any() | (((totals - 1).abs() > SUM_TOLERANCE) & (totals > 0)).any()


def with_log_softmax(arrangement: Arrangement, table: Tensor) -> Tensor:
    """The table with its logits made log probabilities."""
    pieces = []
    for name, columns in arrangement.columns.items():
        piece = table[:, columns]
        spec = arrangement.model.decisions.get(name)
        if spec and spec.input == "logits" and not spec.siblings:
            cells = decision_cells(arrangement, table, name)
            empty = cells.isneginf().all(dim=-1, keepdim=True)
            piece = cells.masked_fill(empty, 0).log_softmax(dim=-1).masked_fill(empty, -math.inf).reshape(piece.shape)
        pieces.append(piece)
    return torch.cat(pieces, dim=1)


def take_along(values: Tensor, order: Ints, dimension: int) -> Tensor:
    return values.take_along_dim(torch.from_numpy(order).to(values.device, non_blocking=values.is_cuda), dimension)


def as_doubles(values: Tensor) -> Floats:
    """On the host, for the kernels."""
    return values.detach().cpu().double().numpy()
