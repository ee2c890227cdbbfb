"""An arrangement's tasks on a device: where their scores and their gold lie, and what sums over their answers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....decoding.placing import ABSENT, given_cells
from ....decoding.task import Task
from ....engines.interface import Solver
from ..arrangement import Arrangement
from ..completing import take_along
from ..gold import read_gold
from .arguments import (
    DeviceExamples,
    KernelRequest,
    Mode,
    Results,
    ScoreTensors,
    Trouble,
    blocks_of,
    device_plan,
    moved,
)
from .forests import DeviceForest
from .launch import launch

_NO_SUCH_CODE = 2**31 - 1


class DeviceTask:
    """A device task holds, on a device, all that the form of a task's input decides."""

    def __init__(self, arrangement: Arrangement, task: Task, device: torch.device) -> None:
        self.task, self.device = task, device
        columns = arrangement.given_columns(task)
        stride = columns.shape[1] if len(columns) > 1 else 0
        self.examples = DeviceExamples(moved(task.binding.rows, device), moved(columns, device), stride, task.size)
        self.has_every_row = np.array_equal(task.binding.rows, np.arange(arrangement.size))
        # [example, variable]: the label that padding, a null cell or a condition on facts has to take, or negative
        self.fixed = moved(task.fixed, device, np.int64) if task.binding.shape.padding else None

    @cached_property
    def _own_sizes(self) -> Tensor:
        return moved(self.task.problem.own_sizes, self.device)

    @cached_property
    def _given_cells(self) -> dict[str, Tensor | slice]:
        """By decision, the cell of each of its variables. Those that the caller has no cell for are fixed anyway."""
        given: dict[str, Tensor | slice] = {}
        for name in self.task.binding.model.decisions:
            (cells,) = given_cells(self.task, name)
            is_in_order = np.array_equal(cells, np.arange(len(cells)))
            cells = np.where(cells == ABSENT, 0, cells)
            given[name] = slice(len(cells)) if is_in_order else moved(cells, self.device, np.int64)
        return given

    def gold_of(self, by_cell: Mapping[str, Tensor]) -> Tensor:
        """Codes [example, variable], from each decision's [row, cell]. No answer has a code that is out of range."""
        problem = self.task.problem
        codes = torch.full((self.task.size, len(problem.sizes)), -1, device=self.device)
        for name, cells in by_cell.items():
            if cells.numel():
                own_rows = cells if self.has_every_row else cells.index_select(0, self.examples.rows)
                codes[:, problem.layouts[name].cells] = own_rows[:, self._given_cells[name]]
        if self.fixed is None:
            return codes
        codes.masked_fill_(codes >= self._own_sizes, _NO_SUCH_CODE)  # or it would pass for a spare label
        return self.fixed.where(self.fixed >= 0, codes)


class DeviceSolver:
    """A device solver sums over a task's answers, or finds the best, by the plan or the trees of a solver."""

    def __init__(self, solver: Solver, device: torch.device) -> None:
        self._plan = solver.plan
        if solver.plan:
            self._arrays = device_plan(solver.plan, device), blocks_of(solver.problem, solver.plan, device)
        else:
            assert solver.forest
            self._forest = DeviceForest(solver.forest, device)

    @staticmethod
    def takes(solver: Solver, mode: Mode) -> bool:
        return bool(solver.plan or (solver.forest and mode is not Mode.BEST))

    def add(
        self,
        sources: ScoreTensors,
        examples: DeviceExamples,
        request: KernelRequest,
        results: Results,
        dtype: torch.dtype,
    ) -> None:
        """For trees, the one source has to be the table."""
        if self._plan is None:
            self._forest.add(sources.tensors[0], examples, request, results)
        elif self._plan.feasible:
            launch(*self._arrays, sources, examples, request, results, dtype)
        else:  # with no steps to run, nothing would check the scores
            results.trouble.bitwise_or_(Trouble.SUSPECT.value)


def gold_on_device(arrangement: Arrangement, tasks: Sequence[DeviceTask], gold: Any, has_cost: bool) -> list[Tensor]:
    """For each task, codes [example, variable], negative where there is no label. Plain tensors stay on the device."""
    model, device = arrangement.model, tasks[0].device
    # The labels that follow from others need no filling in where the rules force them, unless they count for a cost.
    needs_completing = model.terms or (has_cost and model.hierarchy)
    has_own_labels = any(each.task.binding.labels for each in tasks)
    if needs_completing or has_own_labels or not _is_plain(arrangement, gold):
        return [moved(codes, device, np.int64) for codes in read_gold(arrangement, gold)]

    by_cell = {}
    for name, codes in gold.items():
        codes = codes.detach().to(device, non_blocking=True)
        if codes.is_floating_point():
            is_no_or_yes = (codes == 0) | (codes == 1)
            codes = codes.where(is_no_or_yes, torch.where(codes < 0, -1, 2))
        if arrangement.batch.skips:
            codes = arrangement.batch.skips.closed(name, codes, take_along)
        by_cell[name] = codes.long().reshape(len(codes), codes[0].numel())
    return [each.gold_of(by_cell) for each in tasks]


def _is_plain(arrangement: Arrangement, gold: Any) -> bool:
    """Whether the gold is tensors of the right shapes and types. If not, the host reads it, or says what is wrong."""
    if not isinstance(gold, Mapping) or not gold:
        return False
    for name, codes in gold.items():
        spec = arrangement.model.decisions.get(name)
        if spec is None or not isinstance(codes, Tensor):
            return False
        shape = tuple(arrangement.batch.shapes[name])
        holds_integers = not codes.is_floating_point() and codes.dtype != torch.bool
        if codes.shape != (shape if spec.multi_label else shape[:-1]) or not (holds_integers or spec.multi_label):
            return False
    return True
