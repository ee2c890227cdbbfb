"""Remember how a call was bound, so that the next call of the same form needs no reading but that of its numbers."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..base.arrays import Floats, Ints
from ..engines.interface import Bound
from ..engines.scores import LOG
from ..ground.problem import Answers, Layout, Shape
from ..schema.model import Model
from .caveats import ON_THE_FLOOR, adds_logs_only, may_hold_zero, total_of
from .decoded import Decoded, PlainCells, without_padding
from .inputs.batch import Batch, Group, Repeat, locate_row
from .inputs.extras import Extras
from .inputs.known import plain_codes
from .inputs.spelling import UNLABELLED
from .inputs.terms import has_unscored_zeros
from .task import Task

_MOST_BYTES, _BYTES_A_FORM = 100_000_000, 10_000

# The name, shape and type of each array in turn, and then whatever else sets a call apart.
Signature: TypeAlias = tuple[Any, ...]
Arrays: TypeAlias = Mapping[str, Floats]
CallNumbers: TypeAlias = tuple[list[Floats], Ints | None, Ints | None]  # a task's arrays, lengths and pins
Read: TypeAlias = Callable[[Any, Extras], Batch]


def signature(scores: object, extras: Extras) -> Signature | None:
    """None for a call whose form lies in more than the shapes of its arrays and the names of their columns."""
    if type(scores) is not dict:
        return None
    form: list[Hashable] = []
    for name, values in scores.items():
        if type(values) is not np.ndarray:
            return None
        form += name, values.shape, values.dtype
    for key, given in extras.items():
        if given is None:
            continue
        if type(given) is not dict or key not in ("lengths", "labels", "pins"):
            return None
        if key == "lengths":
            form += "the lengths", *given
        elif key == "labels":
            for name, names in given.items():
                if not _is_one_list(names):
                    return None
                form += name, repr(names.tolist() if isinstance(names, np.ndarray) else names)
    return tuple(form)


def _is_one_list(names: object) -> bool:
    if not isinstance(names, list | tuple | np.ndarray) or not getattr(names, "ndim", 1):
        return False
    return not len(names) or not isinstance(names[0], list | tuple | np.ndarray)


class Form:
    """A form is what the calls with one signature have in common. All their examples go to one binding."""

    def __init__(self, task: Task, scores: Arrays, bucket: range, width: int, is_small: bool) -> None:
        """`bucket` has the lengths that its problem takes, if that is padded along an axis of this `width`.

        `is_small` says that its best answers are found in one job, on the caller's thread.
        """
        self.binding, self.outline = task.binding, task.batch.outline()
        if self.outline.grids is None:  # it was a record
            self.outline = replace(self.outline, grids=task.batch.array_grids, ids=None, locate=locate_row)
        self.bucket, self.width, self._lengths = bucket, width, task.lengths
        ragged = task.batch.ragged
        self.own_shape = (task.batch.groups[0] if ragged is None else ragged.whole).shape  # of an example of that width
        names = [*task.binding.columns, *(factor.name for factor in task.problem.factors)]
        self._cuts = [
            (name, None if _is_as_given(values, scores[name]) else (len(values), -1, values.shape[2]), values.shape[1])
            for name, values in zip(names, task.arrays, strict=True)
        ]
        self._cells: dict[bool, PlainCells | None] = {}  # for arrays, and for a record
        self._terms = task.binding.model.terms
        inputs = task.inputs()
        solver = self.binding.solver() if is_small else None
        self._for_best = solver.bind(inputs) if solver and self.binding.reads_in_place else None
        self._for_sums: list[Bound | None] = []  # which is filled when they are first asked for
        self.kept: dict[object, Any] = {}  # what an operation has worked out for all calls of this form
        self._origin = (
            task.binding.shape,
            task.binding.rows,
            task.problem.layouts,
            task.binding.labels,
            task.solver().name,
        )
        self._has_logs = [at for at, block in enumerate(inputs.blocks) if block.mode == LOG]
        self._adds_logs_only = adds_logs_only(inputs)

    def restored(self, part: Decoded, batch: Batch) -> Decoded:
        """The part for a call of this form, with where its cells are. A record has no padding."""
        is_record = batch.grids is None
        if is_record and part.shape.padding:
            part = without_padding(self.binding.model, self.own_shape, part)
        if is_record not in self._cells:
            self._cells[is_record] = self._plain_cells(part.layouts)
        part.plain_cells = self._cells[is_record]
        return part

    def _plain_cells(self, layouts: Mapping[str, Layout]) -> PlainCells | None:
        """Where each decision's cells lie among the variables, if they are there in the caller's order."""
        grids, found = self.outline.grids or {}, {}
        for name, layout in layouts.items():
            cells, is_reordered = math.prod(grids[name]), layout.multi_label and name in self.outline.columns
            if cells > len(layout.variables) or is_reordered or (layout.spec and layout.spec.terms):
                return None
            shape = None if len(grids[name]) == 1 else (self.outline.size, *grids[name])
            found[name] = slice(layout.variables.start, layout.variables.start + cells), shape
        return found

    def best(self, arrays: list[Floats], lengths: Ints | None, pins: Ints | None) -> Decoded | None:
        """The best answers in one pass, with the road's steps bound beforehand; None if any needs a closer look."""
        answers = self._for_best and self._for_best.best(arrays, lengths, pins)
        if not answers or self.binding.checker.invalid(answers, pins, lengths):
            return None
        total = total_of(answers.objective)
        if not math.isfinite(total):
            return None
        may_be_on_the_floor = self._has_logs and not (self._adds_logs_only and total >= ON_THE_FLOOR)
        if may_be_on_the_floor and any(may_hold_zero(arrays[at]) for at in self._has_logs):
            return None
        return Decoded(*self._origin, answers, {}, {}, None, {})

    def sums(self, batch: Batch, numbers: CallNumbers, with_marginals: bool) -> tuple[Floats, Floats] | None:
        """The totals and the marginals, in the same way."""
        if not self._for_sums:
            task = Task(self.binding, batch, *numbers)
            bound = task.solver(summing=True).bind(task.inputs(), summing=True) if self._for_best else None
            self._for_sums.append(bound)
        bound = self._for_sums[0]
        found = bound and bound.sums(*numbers, with_marginals)
        return found if found and math.isfinite(total_of(found[0])) else None

    def marginals(self, batch: Batch, numbers: CallNumbers) -> Decoded | None:
        """The part that has them, with no answers."""
        sums = None if self._terms else self.sums(batch, numbers, with_marginals=True)
        if sums is None:
            return None
        problem = self.binding.problem
        marginals = {name: problem.block_of(sums[1], layout) for name, layout in problem.layouts.items()}
        unused = Answers.empty(batch.size, len(problem.sizes))
        return Decoded(*self._origin, unused, {"log_partition": sums[0]}, marginals, None, {}, False)

    def resized(self, along: set[str], width: int) -> "Form":
        """For arrays of these decisions that have another length in its bucket."""
        form, outline = copy(self), copy(self.outline)
        assert outline.grids
        outline.grids = {name: (width, *grid[1:]) if name in along else grid for name, grid in outline.grids.items()}
        outline.shapes = {
            name: (sizes[0], width, *sizes[2:]) if name in along else sizes for name, sizes in outline.shapes.items()
        }
        form._cuts = [
            (name, shape, cells // self.width * width if name in along else cells) for name, shape, cells in self._cuts
        ]
        model, padding = self.binding.model, self.binding.shape.padding
        offsets = model.axes.offsets(padding.axis) if padding and padding.axis else {}
        sizes = zip(model.axes.names, self.own_shape.axes, strict=True)
        axes = tuple(max(width + offsets[axis], 0) if axis in offsets else size for axis, size in sizes)
        form.own_shape = self.own_shape._replace(axes=axes)
        form.outline, form.width, form._lengths = outline, width, np.full(outline.size, width)
        form._cells, form.kept = {}, {}
        return form

    def batch(self, scores: Arrays, extras: Extras, read: Read) -> Batch | None:
        """None if there is anything to look into, which the full reading then does."""
        lengths, pins = self._lengths, None
        if extras:
            if extras.get("lengths") is not None:
                lengths = self._checked_lengths(extras["lengths"])
                if lengths is None:
                    return None
            if extras.get("pins"):
                pins = self._coded(extras["pins"])
                if pins is None:
                    return None
        terms = self._terms
        if terms and has_unscored_zeros(terms, scores[terms.name]):
            return None
        arrays = []
        for name, shape, cells in self._cuts:
            values = scores[name] if shape is None else scores[name].reshape(shape)
            arrays.append(values if values.shape[1] == cells else values[:, :cells])
        batch = Batch.__new__(Batch)
        batch.__dict__ = self.outline.__dict__.copy()  # as `copy` does, in a fraction of its time
        batch.groups = batch.repeat = Repeated(self, (arrays, lengths, pins), (read, scores, extras))
        if pins is not None:
            batch.pins = extras["pins"] or {}
        return batch

    def _checked_lengths(self, by_axis: Any) -> Ints | None:
        given = next(iter(by_axis.values()), None)
        if len(by_axis) != 1 or not isinstance(given, list | np.ndarray):
            return None
        lengths = np.array(given) if isinstance(given, np.ndarray) or set(map(type, given)) == {int} else np.zeros(0)
        if lengths.dtype.kind != "i" or lengths.shape != (self.outline.size,):
            return None
        fit_the_bucket = self.bucket.start <= lengths.min() and lengths.max() <= min(self.width, self.bucket.stop - 1)
        return lengths.astype(np.int64, copy=False) if fit_the_bucket else None

    def _coded(self, pins: Any) -> Ints | None:
        problem, specs, grids = self.binding.problem, self.binding.model.decisions, self.outline.grids
        assert grids
        codes = np.full((self.outline.size, len(problem.sizes)), UNLABELLED, np.int32)
        for name, entries in pins.items():
            cells = plain_codes(specs[name], entries, (len(codes), *grids[name])) if name in specs else None
            if cells is None or problem.layouts[name].labels != specs[name].labels:
                return None
            columns = codes[:, problem.layouts[name].cells][:, : cells.shape[1]]
            columns[:] = cells[:, : columns.shape[1]]
        return codes


def _is_as_given(block: Floats, array: Floats) -> bool:
    return array.ndim == 3 and array.shape[::2] == block.shape[::2]


class Repeated(Repeat):
    """This is one call of a known form."""

    def __init__(self, form: Form, numbers: CallNumbers, call: tuple[Read, Arrays, Extras]) -> None:
        """`call` says how to read it in full."""
        self.form, self.numbers, self._call = form, numbers, call

    @functools.cached_property
    def _groups(self) -> Sequence[Group]:
        read, scores, extras = self._call
        return read(scores, extras).groups

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, at: Any) -> Any:
        return self._groups[at]

    @property
    def has_lengths_or_pins(self) -> bool:
        return self.numbers[2] is not None or self._call[2].get("lengths") is not None

    def members(self) -> list[tuple[Shape, Ints]]:
        if self._call[2].get("lengths") is None:
            return [(self.form.own_shape, self.form.binding.rows)]
        return [(group.shape, group.rows) for group in self._groups]

    def outline(self) -> Batch:
        return self.form.outline

    def snapshot(self) -> Callable[[], Batch]:
        read, scores, extras = self._call
        copies = {}
        for name, values in scores.items():
            copies[name] = values.copy()
        return functools.partial(read, copies, _copied(extras) if extras else extras)


def _copied(extras: Any) -> Any:
    """The arguments of a repeated call are mappings of arrays, and of lists that are at most two deep."""

    def copied(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return values.copy()
        return [list(each) if type(each) is list else each for each in values]

    return {key: {name: copied(values) for name, values in given.items()} for key, given in extras.items() if given}


class Forms(dict[Signature | None, Form | None]):
    """The forms that a decoder has met, by signature. They keep solvers alive, so all go once those hold too much."""

    def __init__(self, model: Model, axis: str | None) -> None:
        axes = {name: spec.axes for name, spec in model.decisions.items() if spec.axes}
        self._along = set(axes) if all(decision_axes == (axis,) for decision_axes in axes.values()) else set()
        self._of_any_length: dict[Signature, list[Form]] = {}
        self._shapes: set[Shape] = set()
        self._bytes = 0

    def __missing__(self, key: Signature | None) -> Form | None:
        """Arrays of a new length take the form of another length in their bucket."""
        rest, width = self._apart(key) if key and self._of_any_length else ((), 0)
        for known in self._of_any_length.get(rest, ()):
            if width and width in known.bucket:
                form = known.resized(self._along, width)
                self._keep(key, form, _BYTES_A_FORM + 8 * form.outline.size)
                return form
        return None

    def _apart(self, key: Signature) -> tuple[Signature, int]:
        """The signature without the length of its arrays, and that length; or 0, if they do not have just one."""
        rest, widths = list(key), set()
        for at in range(1, len(key)):
            if type(key[at]) is tuple and key[at - 1] in self._along:
                rest[at] = key[at][:1] + key[at][2:]
                widths.add(key[at][1] if len(key[at]) > 1 else 0)
        return tuple(rest), widths.pop() if len(widths) == 1 else 0

    def add(self, key: Signature, form: Form) -> None:
        binding = form.binding
        size = _BYTES_A_FORM + 12 * binding.problem.width + 16 * form.outline.size
        if binding.shape not in self._shapes:
            self._shapes.add(binding.shape)
            size += binding.problem.memory + binding.memory()
        rest, width = self._apart(key)
        if width and width in form.bucket:
            self._of_any_length.setdefault(rest, []).append(form)
        self._keep(key, form, size)

    def _keep(self, key: Signature | None, form: Form, size: int) -> None:
        self[key] = form
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            self.clear()
            self._of_any_length, self._shapes, self._bytes = {}, set(), 0


def reads_in_place(task: Task, scores: Arrays) -> bool:
    """Whether the task has each array as it was given, but for its shape and for padding that a solver never reads."""
    binding, group = task.binding, task.group
    if binding.labels or binding.hides_faults or len(task.arrays) != len(scores):
        return False
    for name, values in ({name: block.values for name, block in group.blocks.items()} | group.factors).items():
        is_whole = name in scores and (binding.shape.padding or values.size == scores[name].size)
        if not is_whole or not np.may_share_memory(values, scores[name]):
            return False
    return True
