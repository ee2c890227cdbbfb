"""An arrangement's tasks on a device: where their scores and their gold lie, and what sums over their answers."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....base.arrays import Ints
from ....decoding.placing import ABSENT, given_cells
from ....decoding.task import Task
from ....engines.interface import Forest, Solver
from ..arrangement import Arrangement, take_along
from ..gold import ON_THE_FLOOR, read_gold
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
from .launch import launch

# The inverse's largest entry is about how much float64's rounding grows on its way to a marginal.
_MOST_INVERSE = 1e8

_NO_SUCH_CODE = 2**31 - 1


class _TreeIndexes(NamedTuple):
    """Both arrays are padded with an index that is one past the end."""

    arcs: Tensor  # [word, head, any]: the places that make that arc. Head 0 is the root, and word 0 is head 1.
    variables: Tensor  # [word, any]: those whose arcs enter it
    has_one_root: bool


class DeviceForest:
    """A device forest sums over a problem's dependency trees, by the matrix-tree theorem (Koo and others, 2007).

    The log partition function is a log determinant, and autograd gives its derivatives. A determinant subtracts, so it
    loses precision when the scores strongly favour a cycle. Such an example is reported, and left to the CPU's method.
    """

    def __init__(self, forest: Forest, device: torch.device) -> None:
        sizes = np.diff(forest.starts)
        owner = np.repeat(np.arange(len(sizes)), sizes)
        self._owner = moved(owner, device, np.int64)  # by place, its variable
        self._label = moved(np.arange(len(owner)) - forest.starts[owner], device, np.int64)
        self._is_in_no_tree = moved(forest.word == 0, device, np.bool_)
        plain = np.flatnonzero(forest.tail < 0)
        self._plain = moved(_lists(plain, owner[plain], [len(sizes)], len(owner)), device, np.int64)
        self._trees = []
        for tree, nodes in enumerate(forest.nodes.tolist()):
            variables = forest.order[forest.firsts[tree] : forest.firsts[tree + 1]]
            is_arc = np.isin(owner, variables) & (forest.tail >= 0) & (forest.tail != forest.word[owner])
            places = np.flatnonzero(is_arc)
            cells = (forest.word[owner[places]] - 1) * nodes + forest.tail[places]
            arcs = moved(_lists(places, cells, [nodes - 1, nodes], len(owner)), device, np.int64)
            by_word = moved(_lists(variables, forest.word[variables] - 1, [nodes - 1], len(sizes)), device, np.int64)
            self._trees.append(_TreeIndexes(arcs, by_word, bool(forest.one_root[tree])))

    def add(self, table: Tensor, examples: DeviceExamples, request: KernelRequest, results: Results) -> None:
        """Add one run to the results, as the kernel does for a plan. The mode cannot be BEST."""
        rows = examples.rows.long()
        cells = rows[:, None], examples.columns.long()
        scores = table[cells].double()
        _report(results, ~(scores < math.inf), Trouble.SUSPECT)
        if request.pins is not None:
            pins = request.pins[:, self._owner]
            _report(results, (pins == self._label) & (scores < ON_THE_FLOOR), Trouble.FLOORED)
            scores = scores.masked_fill((pins >= 0) & (pins != self._label), -math.inf)
        direction = None if request.direction is None else request.direction[cells].double()

        with torch.inference_mode(False), torch.enable_grad():
            scores = scores.clone().requires_grad_()
            totals, is_sound = self._log_partition(scores)
            (slopes,) = torch.autograd.grad(totals.sum(), scores, create_graph=request.mode >= Mode.CHANGE)
            if request.mode is Mode.ENTROPY:
                totals = totals - (slopes * scores.where(scores > -math.inf, 0)).sum(dim=1)
                (slopes,) = torch.autograd.grad(totals.sum(), scores)
            elif request.mode is Mode.CHANGE:
                (slopes,) = torch.autograd.grad(slopes, scores, direction)
            else:
                slopes = slopes.clamp(0, 1)
        _report(results, ~is_sound, Trouble.SUSPECT)
        results.totals[rows] += request.sign * totals.detach()
        if results.slopes.numel():
            results.slopes[cells] += request.sign * slopes.to(results.slopes.dtype)

    def _log_partition(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Also whether each example has an answer, and a total that can be trusted."""
        # An answer starts with every variable on a label that makes no arc. An arc then gains what it scores over that.
        plain_weights, plain_shifts = _weights(_with_padding(scores, -math.inf)[:, self._plain], (2,))
        mass = plain_weights.sum(dim=2)
        needs_an_arc = mass == 0
        off = mass.masked_fill(needs_an_arc, 1).log() + plain_shifts
        gains = _with_padding(scores - off[:, self._owner], -math.inf)
        needed_by_owner = _with_padding(needs_an_arc[:, self._owner].int(), 0)
        needed = _with_padding(needs_an_arc.int(), 0)

        totals = off.sum(dim=1)
        is_sound = ~(needs_an_arc & self._is_in_no_tree).any(dim=1)
        for tree in self._trees:
            # A word has one arc, so a variable that needs an arc rules out those of the word's other variables.
            needed_by_word = needed[:, tree.variables].sum(dim=2)[:, :, None, None]
            is_ruled_out = needed_by_word > needed_by_owner[:, tree.arcs]
            weights, shifts = _weights(gains[:, tree.arcs].masked_fill(is_ruled_out, -math.inf), (2, 3))
            laplacian = _laplacian(weights.sum(dim=3), tree.has_one_root)
            inverse, failures = torch.linalg.inv_ex(laplacian.detach())
            is_stable = (failures == 0) & (inverse.abs().amax(dim=(1, 2)) < _MOST_INVERSE)
            identity = torch.eye(laplacian.shape[1], dtype=laplacian.dtype, device=laplacian.device)
            totals = totals + shifts.sum(dim=1) + torch.logdet(laplacian.where(is_stable[:, None, None], identity))
            is_sound = is_sound & is_stable
        return totals, is_sound & totals.isfinite()


def _lists(members: Ints, keys: Ints, shape: Sequence[int], padding: int) -> Ints:
    """The members that have each key, as an array of this shape with one more axis."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    lists = np.full((math.prod(shape), ranks.max(initial=0) + 1), padding)
    lists[keys, ranks] = members[order]
    return lists.reshape(*shape, -1)


def _with_padding(values: Tensor, padding: float) -> Tensor:
    return torch.nn.functional.pad(values, (0, 1), value=padding)


def _weights(scores: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The exponentials of the scores, less their best over the last axes; and that best, or 0 if it is -inf."""
    shifts = scores.detach().amax(dim=axes, keepdim=True).nan_to_num(neginf=0)
    return (scores - shifts).exp(), shifts.flatten(1)


def _laplacian(weights: Tensor, has_one_root: bool) -> Tensor:
    """The matrix whose determinant is the sum over trees, for weights [example, word, head]."""
    of_root, of_words = weights[:, :, :1], weights[:, :, 1:]
    if not has_one_root:
        return torch.diag_embed(weights.sum(dim=2)) - of_words
    laplacian = torch.diag_embed(of_words.sum(dim=2)) - of_words
    return torch.cat([of_root, laplacian[:, :, 1:]], dim=2)


def _report(results: Results, is_troubled: Tensor, trouble: Trouble) -> None:
    results.trouble.bitwise_or_(is_troubled.any().int() * trouble.value)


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
