"""Answer one call of the layer on its scores' device, with one wait.

The kernel only flags what looks wrong. Each method here then gives None, and the call takes the layer's usual route,
which names the fault or deals with the rare case.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ....base.arrays import Bools
from ....base.errors import JointwiseWarning
from ....engines.interface import Solver
from ....ground.problem import INFEASIBLE, OPTIMAL, Answers
from ..arrangement import Arrangement, build_table, decision_cells, looks_wrong, take_along
from ..gold import read_gold
from ..gradients import refuse_second_derivatives
from .arguments import KernelRequest, Mode, Results, ScoreTensors, Trouble, moved
from .parts import DeviceSolver, DeviceTask, gold_on_device

_LEAST_TRITON = (3, 7)

# A layer keeps its last arrangement, so a training loop over one shape copies nothing to the device.
_tasks: WeakKeyDictionary[Arrangement, dict[torch.device, list[DeviceTask]]] = WeakKeyDictionary()
_solvers: WeakKeyDictionary[Solver, dict[torch.device, DeviceSolver]] = WeakKeyDictionary()


class _SolverRun(NamedTuple):
    """A run is one request to one task's solver."""

    task: DeviceTask
    solver: Solver
    request: KernelRequest


def has_kernel(device: torch.device) -> bool:
    return device.type == "cuda"


def fused_call(arrangement: Arrangement, scores: Mapping[str, Tensor], mode: Mode) -> "FusedCall | None":
    """None unless the scores are all on a device that has the kernel, and the solvers have what it needs."""
    devices = {each.device for each in scores.values()}
    if len(devices) != 1 or not has_kernel(*devices) or not arrangement.size or not arrangement.width:
        return None
    if not all(DeviceSolver.takes(solver, mode) for solver in arrangement.solvers):
        return None
    return FusedCall(arrangement, scores, mode)


def require_triton() -> None:
    """A machine with no GPU may load a layer that was trained on one, and needs no Triton for that."""
    if not torch.cuda.is_available():
        return
    try:
        found = metadata.version("triton")
    except metadata.PackageNotFoundError:
        found = "0"
    if tuple(map(int, found.split(".")[:2])) < _LEAST_TRITON:
        least = ".".join(map(str, _LEAST_TRITON))
        raise ImportError(f"fused=True needs Triton {least} or later, which a recent CUDA build of PyTorch brings")


class FusedCall:
    """A fused call is a batch on a device, with the solvers of its arrangement. `mode` is BEST or SUM."""

    def __init__(self, arrangement: Arrangement, scores: Mapping[str, Tensor], mode: Mode) -> None:
        self._arrangement, self._scores, self._mode = arrangement, scores, mode
        self._device = next(iter(scores.values())).device
        self._dtype = torch.float64 if any(each.dtype == torch.float64 for each in scores.values()) else torch.float32
        by_device = _tasks.setdefault(arrangement, {})
        if self._device not in by_device:
            by_device[self._device] = [DeviceTask(arrangement, task, self._device) for task in arrangement.tasks]
        self._tasks = by_device[self._device]
        self._looks_wrong: Tensor | None = None

    def against_gold(self, gold: Any, has_cost: bool, watches_floor: bool) -> Tensor | None:
        """The total over all answers, less that over those that are pinned to the gold."""
        runs = []
        by_task = gold_on_device(self._arrangement, self._tasks, gold, has_cost)
        for task, solver, codes in zip(self._tasks, self._arrangement.solvers, by_task, strict=True):
            runs.append(
                _SolverRun(task, solver, KernelRequest(self._mode, pins=task.fixed, gold=codes if has_cost else None))
            )
            runs.append(_SolverRun(task, solver, KernelRequest(self._mode, sign=-1, pins=codes)))
        refused = Trouble.EXCLUDED | Trouble.FLOORED if watches_floor else Trouble.EXCLUDED
        return self._totals(self._sources(runs), runs, refused, least=0)

    def against_hard_rules(self) -> Tensor | None:
        """The total by the arrangement's solvers, which have no rules, less that under the hard rules."""
        hard = self._arrangement.hard_solvers
        if not all(DeviceSolver.takes(solver, Mode.SUM) for solver in hard):
            return None
        runs = self._runs(Mode.SUM)
        for task, solver in zip(self._tasks, hard, strict=True):
            runs.append(_SolverRun(task, solver, KernelRequest(Mode.SUM, sign=-1, pins=task.fixed)))
        return self._totals(self._sources(runs), runs, Trouble.EXCLUDED, least=0)

    def log_partition(self, table: Tensor) -> Tensor | None:
        """`table` is what `table()` gave, with its logits made log probabilities."""
        return self._totals(_as_sources(table), self._runs(Mode.SUM))

    def entropy(self) -> Tensor | None:
        runs = self._runs(Mode.ENTROPY)
        return self._totals(self._sources(runs), runs, least=0)

    def marginals(self) -> Tensor | None:
        """As a table [example, column]."""
        runs = self._runs(Mode.SUM)
        sources = self._sources(runs)
        found = self._checked(sources, runs, wants_slopes=True)
        if found is None:
            return None
        results, dtype = found

        def change(direction: Tensor) -> Tensor:
            """Marginals are a gradient, so their Jacobian is symmetric, and this is also their backward pass."""
            runs = self._runs(Mode.CHANGE, direction.contiguous())
            return self._results(sources, runs, dtype, wants_slopes=True).slopes

        marginals: Tensor = _FusedMarginals.apply(results.slopes, change, sources, *sources.tensors)  # type: ignore[no-untyped-call]
        return marginals

    def best(self) -> dict[str, Tensor] | None:
        """By decision, each cell's code, or -1."""
        arrangement, runs = self._arrangement, self._runs(Mode.BEST)
        with torch.no_grad():
            found = self._checked(self._sources(runs), runs, wants_slopes=True)
        if found is None:
            return None
        by_decision = {}
        for name, spec in arrangement.model.decisions.items():
            cells = decision_cells(arrangement, found[0].slopes, name)
            if not cells.shape[-1]:
                return None
            uses, codes = cells.max(dim=-1)
            of_column = None if spec.multi_label else arrangement.batch.columns.get(name)
            if of_column is not None:
                codes = moved(of_column, self._device, np.int64)[codes]
            codes.masked_fill_(uses == 0, -1)
            skips = arrangement.batch.skips
            by_decision[name] = skips.opened(name, codes, take_along) if skips else codes
        has_answer = (found[0].totals > -math.inf).numpy(force=True)
        return by_decision if self._keep_the_rules(by_decision, has_answer) else None

    def _keep_the_rules(self, by_decision: Mapping[str, Tensor], has_answer: Bools) -> bool:
        """Put the kernel's answers to the check that every answer gets, on the host. Warn if any fails it."""
        arrangement = self._arrangement
        for task, codes in zip(arrangement.tasks, read_gold(arrangement, by_decision), strict=True):
            # A solver counts the spare labels of padding and null cells back from -1.
            codes = np.where(task.absent(slice(None)), codes - task.problem.sizes, codes)
            status = np.where(has_answer[task.binding.rows], OPTIMAL, INFEASIBLE)
            if task.invalid(Answers(codes, codes, np.zeros(task.size), status), slice(None)):
                message = (
                    "the fused kernel gave an answer that breaks a hard rule, so the batch was decoded without it; "
                    "this is a fault in jointwise"
                )
                warnings.warn(message, JointwiseWarning, 5)
                return False
        return True

    def table(self) -> Tensor:
        """The scores side by side, for those that the kernel cannot read in place."""
        table = build_table(self._arrangement, self._scores)
        self._looks_wrong = looks_wrong(self._arrangement, table, self._scores)
        return table

    def _runs(self, mode: Mode, direction: Tensor | None = None) -> list[_SolverRun]:
        pairs = zip(self._tasks, self._arrangement.solvers, strict=True)
        return [
            _SolverRun(task, solver, KernelRequest(mode, pins=task.fixed, direction=direction))
            for task, solver in pairs
        ]

    def _sources(self, runs: Sequence[_SolverRun]) -> ScoreTensors:
        """The caller's own tensors, if they are additive scores as they stand and every run has a plan."""
        arrangement, model = self._arrangement, self._arrangement.model
        inputs = [spec.input for spec in model.decisions.values()] + [spec.input for spec in model.factors.values()]
        has_siblings = any(spec.siblings for spec in model.decisions.values())
        if "probabilities" in inputs or has_siblings or not all(run.solver.plan for run in runs):
            return _as_sources(self.table())

        fields = []
        for name, values in self._scores.items():
            columns = arrangement.columns[name]
            if arrangement.is_shared(name, values.shape):
                rows = values.reshape(-1).contiguous().expand(arrangement.size, -1)
            else:
                rows = values.reshape(arrangement.size, values[0].numel())
                rows = rows if rows.stride(1) == 1 else rows.contiguous()
            paired = name in model.decisions and model.decisions[name].multi_label
            fields.append((rows, rows.stride(0), columns.start, columns.stop, int(paired)))
        return ScoreTensors(*zip(*fields, strict=True))

    def _totals(
        self,
        sources: ScoreTensors,
        runs: Sequence[_SolverRun],
        refused: Trouble = Trouble.SUSPECT,
        least: float = -math.inf,
    ) -> Tensor | None:
        """The runs' totals as a function of the sources. Rounding must leave none below the least."""
        wants_slopes = torch.is_grad_enabled() and any(each.requires_grad for each in sources.tensors)
        found = self._checked(sources, runs, wants_slopes, refused)
        if found is None:
            return None
        totals, slopes, _ = found[0]
        totals = totals.clamp_min(least).to(self._dtype)
        attached: Tensor = _FusedTotals.apply(totals, slopes, sources, *sources.tensors)  # type: ignore[no-untyped-call]
        return attached

    def _checked(
        self, sources: ScoreTensors, runs: Sequence[_SolverRun], wants_slopes: bool, refused: Trouble = Trouble.SUSPECT
    ) -> tuple[Results, torch.dtype] | None:
        """The results, and the type that was precise enough for them. This is where the host waits for the device."""
        results = self._results(sources, runs, self._dtype, wants_slopes)
        if self._looks_wrong is not None:
            results.trouble.bitwise_or_(self._looks_wrong.int() * Trouble.SUSPECT.value)
        trouble = Trouble(int(results.trouble.item()))
        if trouble & (refused | Trouble.SUSPECT):
            return None
        if Trouble.IMPRECISE in trouble and self._dtype != torch.float64:
            return self._results(sources, runs, torch.float64, wants_slopes), torch.float64
        return results, self._dtype

    def _results(
        self, sources: ScoreTensors, runs: Sequence[_SolverRun], dtype: torch.dtype, wants_slopes: bool
    ) -> Results:
        size, device = self._arrangement.size, self._device
        results = Results(
            totals=torch.zeros(size, dtype=torch.float64, device=device),
            slopes=torch.zeros(size, self._arrangement.width if wants_slopes else 0, dtype=self._dtype, device=device),
            trouble=torch.zeros(1, dtype=torch.int32, device=device),
        )
        sources = sources._replace(tensors=tuple(each.detach() for each in sources.tensors))
        for task, solver, request in runs:
            _device_solver(solver, device).add(sources, task.examples, request, results, dtype)
        return results


def _device_solver(solver: Solver, device: torch.device) -> DeviceSolver:
    by_device = _solvers.setdefault(solver, {})
    if device not in by_device:
        with torch.inference_mode(False):  # what is made in that mode could not serve a later training step
            by_device[device] = DeviceSolver(solver, device)
    return by_device[device]


def _as_sources(table: Tensor) -> ScoreTensors:
    return ScoreTensors((table,), (table.stride(0),), (0,), (table.shape[1],), (0,))


def _columns_of(sources: ScoreTensors) -> list[slice]:
    """Where each source's scores lie in the table."""
    fields = zip(sources.firsts, sources.ends, sources.paired, strict=True)
    return [slice(first + paired, end, 1 + paired) for first, end, paired in fields]


class _FusedTotals(torch.autograd.Function):
    """This gives autograd the kernel's totals and their gradient."""

    @staticmethod
    def forward(ctx: Any, totals: Tensor, slopes: Tensor, sources: ScoreTensors, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(slopes)
        ctx.columns = _columns_of(sources)
        return totals.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        (slopes,) = ctx.saved_tensors
        return None, None, None, *(slopes[:, columns] * upstream[:, None] for columns in ctx.columns)


class _FusedMarginals(torch.autograd.Function):
    """This gives autograd the kernel's marginals and their gradient."""

    @staticmethod
    def forward(
        ctx: Any, marginals: Tensor, change: Callable[[Tensor], Tensor], sources: ScoreTensors, *tensors: Tensor
    ) -> Tensor:
        ctx.save_for_backward(marginals, *tensors)
        ctx.change, ctx.columns = change, _columns_of(sources)
        return marginals.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        # `change` reads the scores again. Autograd refuses to hand them back if they were changed in place since.
        marginals, *_ = ctx.saved_tensors
        # A marginal of 0 cannot move, and a further loss, such as its log, may have no finite slope there.
        changes = ctx.change(upstream.masked_fill(marginals == 0, 0))
        return None, None, None, *(changes[:, columns] for columns in ctx.columns)
