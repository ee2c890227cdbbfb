"""A short path for arrays like those of an earlier call: all that depends only on their form is bound once."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..base.arrays import Floats
from ..engines.interface import Bound, Solver
from ..engines.scores import LOG, Inputs
from ..schema.model import Model
from .decoded import Decoded
from .impossible import impossible, may_hold_zero
from .inputs.batch import Batch
from .inputs.zeros import zero_is_unscored
from .task import Task
from .weighting import Weighting

_MOST_BYTES, _BYTES_A_ROUTE = 100_000_000, 10_000

# The name, shape and type of each array in turn, and then whatever else sets a call apart.
Signature: TypeAlias = tuple[Any, ...]


def signature(scores: object, labels: Any, lengths: Any) -> Signature | None:
    """None for a call that has no short path."""
    if type(scores) is not dict:
        return None
    form: list[Hashable] = []
    for name, values in scores.items():
        if type(values) is not np.ndarray:
            return None
        form += name, values.shape, values.dtype
    if lengths is not None:
        if type(lengths) is not dict or len(lengths) != 1:
            return None
        form += lengths
    if labels is not None:
        if type(labels) is not dict:
            return None
        for name, names in labels.items():
            if not isinstance(names, list | tuple | np.ndarray) or not getattr(names, "ndim", 1):
                return None
            if len(names) and isinstance(names[0], list | tuple | np.ndarray):  # by example
                return None
            form += name, repr(names.tolist() if isinstance(names, np.ndarray) else names)
    return tuple(form)


class Route:
    """From arrays to answers, for one signature whose examples all go to one solver."""

    def __init__(
        self, model: Model, weighting: Weighting, task: Task, solver: Solver, batch: Batch, best: Bound
    ) -> None:
        self.batch = replace(batch, groups=[])
        group, self._inputs = task.group, task.inputs(slice(None))
        self._part = group.shape, group.rows, task.problem.layouts, group.labels, solver.name
        self._best, self._weighting, self._lengths = best, weighting, group.lengths
        self._arrays = [(name, (len(each), -1, each.shape[2]), each.shape[1]) for name, each in _read(task).items()]
        # The decisions whose numbers are changed before a solver reads them.
        self._weighed = [
            (at, spec, task.problem.layouts[name], group.blocks[name].codes)
            for at, (name, spec) in enumerate(model.decisions.items())
            if not np.may_share_memory(self._inputs.blocks[at].values, group.blocks[name].values)
        ]
        self._terms = model.terms.name if model.terms and zero_is_unscored(model.terms) else None
        self._may_overflow = any(each.mode != LOG and each.values.itemsize > 4 for each in self._inputs.blocks)
        self._logs = [at for at, block in enumerate(self._inputs.blocks) if block.mode == LOG]
        blocks = [block._replace(values=np.zeros(0)) for block in self._inputs.blocks]  # so as not to keep the scores
        self._inputs = Inputs(task.size, blocks, lambda _: None)
        self.bucket, self.width = range(0), 0  # the lengths that its solver takes, and that of the arrays

    def resized(self, names: Collection[str], width: int) -> "Route":
        """For arrays of these decisions that have another length in its bucket."""
        route, batch = copy(self), self.batch
        assert batch.grids
        route.batch = copy(batch)
        route.batch.grids = {name: (width, *grid[1:]) if name in names else grid for name, grid in batch.grids.items()}
        route.batch.shapes = {
            n: (dims[0], width, *dims[2:]) if n in names else dims for n, dims in batch.shapes.items()
        }
        route._arrays = [
            (name, shape, cells // self.width * width if name in names else cells)
            for name, shape, cells in self._arrays
        ]
        route.width, route._lengths = width, np.full(batch.size, width)
        return route

    def decode(self, scores: Mapping[str, Floats], lengths: Mapping[str, Any] | None) -> Decoded | None:
        """None if there is anything to look into, which the long path then does."""
        if self._terms and not scores[self._terms].all():  # a term of 0 is unscored, which is another problem
            return None
        sizes: Any = self._lengths
        if lengths is not None:
            (given,) = lengths.values()
            sizes = np.array(given) if isinstance(given, list | np.ndarray) else np.zeros(0)
            if sizes.dtype.kind != "i" or sizes.shape != (self._inputs.size,):
                return None
            if (sizes := sizes.astype(np.int64)).min() < self.bucket.start:
                return None
            if sizes.max() > min(self.width, self.bucket.stop - 1):
                return None
        arrays = [scores[name].reshape(shape)[:, :cells] for name, shape, cells in self._arrays]
        for at, spec, layout, codes in self._weighed:
            with np.errstate(all="ignore"):
                arrays[at] = self._weighting.weighted(spec, layout, arrays[at], codes).values
        if (answers := self._best(arrays, sizes)) is None:
            return None
        if self._may_overflow and not np.isfinite(answers.objective).all():
            return None
        for at in self._logs:
            if may_hold_zero(arrays[at]):
                blocks = [
                    each._replace(values=values) for each, values in zip(self._inputs.blocks, arrays, strict=True)
                ]
                return Decoded(*self._part, answers, {}, {}, impossible(self._inputs._replace(blocks=blocks), answers))
        return Decoded(*self._part, answers, {}, {})


def _read(task: Task) -> dict[str, Floats]:
    return {name: block.values for name, block in task.group.blocks.items()} | task.group.factors


def reads_in_place(model: Model, task: Task, scores: Mapping[str, Floats]) -> bool:
    """Whether the task has each array as it was given, but for its shape and for padding that a solver never reads."""
    group, read = task.group, _read(task)
    same = read.keys() == scores.keys() and all(
        np.may_share_memory(each, scores[name]) and (group.shape.padding or each.size == scores[name].size)
        for name, each in read.items()
    )
    used = all(factor.blocks == group.factors[factor.name].shape[1] for factor in task.problem.factors)
    additive = all(factor.input != "probabilities" for factor in model.factors.values())
    return same and used and additive and task.pins is None and not group.labels and not group.shape.open


class Routes(dict[Signature | None, Route | None]):
    """They keep their solvers alive, so all are dropped once those hold too much."""

    def __init__(self, model: Model, axis: str | None) -> None:
        axes = {name: spec.axes for name, spec in model.decisions.items() if spec.axes}
        self._along = set(axes) if all(decision_axes == (axis,) for decision_axes in axes.values()) else set()
        self._of_any_length: dict[Signature, list[Route]] = {}
        self._solvers: set[Solver] = set()
        self._bytes = 0

    def __missing__(self, key: Signature | None) -> Route | None:
        """Arrays of a new length take the route of another length in their bucket."""
        form, width = self._apart(key) if key and self._of_any_length else ((), 0)
        for known in (route for route in self._of_any_length.get(form, ()) if width in route.bucket and width):
            self._keep(key, route := known.resized(self._along, width), _BYTES_A_ROUTE + 8 * route.batch.size)
            return route
        return None

    def _apart(self, key: Signature) -> tuple[Signature, int]:
        """The signature without the length of its arrays, and that length; or 0, if they do not have just one."""
        form, widths = list(key), set()
        for at in range(1, len(key)):
            if type(key[at]) is tuple and key[at - 1] in self._along:
                form[at] = key[at][:1] + key[at][2:]
                widths.add(key[at][1] if len(key[at]) > 1 else 0)
        return tuple(form), widths.pop() if len(widths) == 1 else 0

    def add(self, key: Signature, route: Route, solver: Solver) -> None:
        size = _BYTES_A_ROUTE + 12 * solver.problem.width + 16 * route.batch.size
        if solver not in self._solvers:
            self._solvers.add(solver)
            size += solver.problem.memory + solver.memory()
        form, width = self._apart(key)
        if width and width in route.bucket:
            self._of_any_length.setdefault(form, []).append(route)
        self._keep(key, route, size)

    def _keep(self, key: Signature | None, route: Route, size: int) -> None:
        self[key] = route
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            self.clear()
            self._of_any_length, self._solvers, self._bytes = {}, set(), 0
