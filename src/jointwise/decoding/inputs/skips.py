"""Positions that leave an axis before rules and factors see it, such as the later subwords of a word.

Each example's skipped positions are moved behind its others, where they are padding, and its answers are moved back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...base.arrays import Array, Bools, Ints
from ...base.errors import InputError, unknown
from ...schema.language.fact_uses import fact_axes
from ...schema.model import Model

_axes_of_facts: WeakKeyDictionary[Model, dict[str, dict[int, str]]] = WeakKeyDictionary()


class _Kept(NamedTuple):
    """What one example keeps of an axis."""

    positions: list[int]
    lengths: tuple[int, ...]  # that a list in the caller's positions may have: with its padding, or without


@dataclass(frozen=True)
class Skips:
    """These say where each example's positions have gone, once the skipped ones are taken out."""

    axes: Mapping[str, tuple[str, ...]]  # by decision
    orders: Mapping[str, Ints]  # by axis, [example, place]: the caller's position that has come to that place
    lengths: Mapping[str, Ints]  # by axis, how many positions each example keeps
    widths: Mapping[str, Ints]  # by axis, how many it had

    @staticmethod
    def of(model: Model, masks: Mapping[str, Bools], lengths: Mapping[str, Ints]) -> "Skips":
        """`masks` are [example, position], and true for those that are skipped."""
        orders, kept, widths = {}, {}, {}
        for axis, mask in masks.items():
            _require_free(model, axis)
            widths[axis] = lengths.get(axis, np.full(len(mask), mask.shape[1]))
            mask = mask | (np.arange(mask.shape[1]) >= widths[axis][:, None])
            orders[axis], kept[axis] = mask.argsort(axis=1, kind="stable"), (~mask).sum(axis=1)
        return Skips({name: spec.axes for name, spec in model.decisions.items()}, orders, kept, widths)

    @staticmethod
    def of_records(model: Model, masks: Mapping[int, Mapping[str, Bools]], sizes: Ints) -> "Skips":
        """`masks` are by row, for those that have any. `sizes` is [row, axis], without the skipped positions."""
        whole, widths = {}, {}
        for axis in dict.fromkeys(axis for by_axis in masks.values() for axis in by_axis):
            given = {row: by_axis[axis] for row, by_axis in masks.items() if axis in by_axis}
            widths[axis] = sizes[:, model.axes.names.index(axis)].copy()
            widths[axis][list(given)] = list(map(len, given.values()))
            whole[axis] = np.zeros((len(sizes), widths[axis].max()), bool)
            for row, mask in given.items():
                whole[axis][row, : len(mask)] = mask
        return Skips.of(model, whole, widths)

    def take(self, examples: Ints) -> "Skips":
        fields = self.orders, self.lengths, self.widths
        return Skips(self.axes, *({axis: by_example[examples] for axis, by_example in each.items()} for each in fields))

    def closed(self, name: str, values: Any, take: Callable[..., Any] = np.take_along_axis) -> Any:
        """A decision's values [example, *axes, ...], with the gaps closed."""
        return self._moved(name, values, self.orders, take)

    def opened(self, name: str, values: Any, take: Callable[..., Any] = np.take_along_axis) -> Any:
        """Undo `closed`. The skipped positions get what the padding held."""
        return self._moved(name, values, {axis: order.argsort(axis=1) for axis, order in self.orders.items()}, take)

    def _moved(self, name: str, values: Any, orders: Mapping[str, Ints], take: Callable[..., Any]) -> Any:
        for at, axis in enumerate(self.axes.get(name, ()), 1):
            if (order := orders.get(axis)) is not None:
                shape = [size if dimension in (0, at) else 1 for dimension, size in enumerate(values.shape)]
                values = take(values, order.reshape(shape), at)
        return values

    def placed(self, name: str, values: Array, rows: Ints, fill: Array) -> Any:
        """As `opened`, for the values of these rows without their padding."""
        sizes = [self.orders[axis].shape[1] if axis in self.orders else None for axis in self.axes[name]]
        values = values[(slice(None), *map(slice, sizes))]
        shape = [size or length for size, length in zip(sizes, values.shape[1:], strict=False)]
        whole = np.full((len(values), *shape, *values.shape[1 + len(shape) :]), fill)
        whole[tuple(map(slice, values.shape))] = values
        return self.take(rows).opened(name, whole)

    def cut(self, name: str, example: int, values: Array) -> Array:
        """One example's row of what `placed` gives, without the padding that this adds."""
        sizes = [self.widths[axis][example] if axis in self.widths else None for axis in self.axes[name]]
        index: tuple[Any, ...] = *map(slice, sizes), ...
        inside: Array = values[index]
        return inside

    def each_placed(self, name: str, values: Sequence[Array], fill: Array) -> list[Array]:
        """As `opened`, for a list with each example's own values."""
        rows = np.arange(len(values))[:, None]
        return [
            self.cut(name, at, self.placed(name, array[None], rows[at], fill)[0]) for at, array in enumerate(values)
        ]

    def index(self, name: str, example: int, index: Sequence[Any]) -> tuple[Any, ...]:
        """A cell's index in the caller's positions."""
        axes = self.axes.get(name, ())
        moved = (
            int(self.orders[a][example, at]) if a in self.orders else at for a, at in zip(axes, index, strict=False)
        )
        return (*moved, *index[len(axes) :])

    def closed_labels(self, known: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """Gold or pins without the skipped positions. A list that is too short or too long stays so."""
        return {
            name: [self._closed_lists(name, *each) for each in enumerate(by_example)]
            for name, by_example in known.items()
        }

    def closed_facts(self, model: Model, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Facts by example, with the skipped positions taken out of those that are lists along an axis."""
        closed = dict(columns)
        for name, axes in _fact_axes(model).items():
            if name in columns:
                values = (_closed_fact(value, axes, self._kept(at)) for at, value in enumerate(columns[name].tolist()))
                closed[name] = np.fromiter(values, object, len(columns[name]))
        return closed

    def _kept(self, example: int) -> dict[str, _Kept]:
        kept = {}
        for axis, order in self.orders.items():
            positions = order[example, : self.lengths[axis][example]].tolist()
            kept[axis] = _Kept(positions, (order.shape[1], int(self.widths[axis][example])))
        return kept

    def _closed_lists(self, name: str, example: int, nested: Any, depth: int = 0) -> Any:
        if depth == len(self.axes[name]) or not isinstance(nested, list | tuple | np.ndarray):
            return nested
        if (axis := self.axes[name][depth]) in self.orders:
            order = self.orders[axis][example]
            kept = [nested[at] for at in order[: self.lengths[axis][example]].tolist() if at < len(nested)]
            beyond = nested[len(order) :]
            nested = [*kept, *[None] * (len(order) - len(kept)), *beyond] if len(beyond) else kept
        return [self._closed_lists(name, example, inner, depth + 1) for inner in nested]


def _require_free(model: Model, axis: str) -> None:
    if [name for name in model.axes.names if model.axes.base(name) == axis] != [axis]:
        raise InputError(f"the size of {axis} is fixed or tied to another axis, so it cannot skip; use null cells")


def closed_record(model: Model, record: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Bools]]:
    """A record without what its `skip` marks, and the masks. Gold that has only the words would be misaligned."""
    if not isinstance(record["skip"], Mapping):
        raise InputError("`skip` must be a mapping by axis")
    masks = {}
    for axis, given in record["skip"].items():
        if axis not in model.axes.names:
            raise InputError(f"`skip`: {unknown('axis', axis, model.axes.names)}")
        _require_free(model, axis)
        marks = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(marks, list | tuple) or not all(isinstance(mark, bool | np.bool_) for mark in marks):
            raise InputError(f"the skip mask of {axis} must be a list of true and false, which is true where it skips")
        masks[axis] = np.array(marks, bool)

    def closed(what: str, nested: Any, axes: Sequence[str]) -> Any:
        nested = nested.tolist() if hasattr(nested, "tolist") else nested
        if not masks.keys() & axes or not isinstance(nested, list | tuple):
            return nested
        mask = masks.get(axes[0], np.zeros(len(nested), bool))
        if len(mask) != len(nested):
            raise InputError(f"the skip mask of {axes[0]} has {len(mask)} positions, but {what} has {len(nested)}")
        return [closed(what, inner, axes[1:]) for inner in compress(nested, ~mask)]

    changed, specs = {}, model.decisions | model.sources
    for key in (key for key in ("scores", "labels", "gold") if isinstance(record.get(key), Mapping)):
        axes = {name: spec.axes for name, spec in specs.items() if key != "labels" or spec.per_cell}
        changed[key] = {
            name: closed(f"{name} in `{key}`", nested, axes.get(name, ())) for name, nested in record[key].items()
        }
    if isinstance(given := record.get("given"), Mapping):
        changed["given"] = {name: closed_fact(model, name, value, masks) for name, value in given.items()}
    return {**record, **changed}, masks


def closed_fact(model: Model, name: str, value: Any, masks: Mapping[str, Bools]) -> Any:
    """One record's fact, without the positions that the record skips."""
    if not masks or name not in _fact_axes(model):
        return value
    kept = {axis: _Kept(np.flatnonzero(~mask).tolist(), (len(mask),)) for axis, mask in masks.items()}
    return _closed_fact(value, _fact_axes(model)[name], kept)


def _closed_fact(value: Any, axes: Mapping[int, str], kept: Mapping[str, _Kept], depth: int = 0) -> Any:
    """A list of another length than the caller's is taken to have only the positions that are left."""
    if depth > max(axes) or isinstance(value, str | Mapping) or not hasattr(value, "__len__"):
        return value
    entries = list(value)
    along = kept.get(axes.get(depth, ""))
    if along and len(entries) in along.lengths:
        entries = [entries[at] for at in along.positions]
    return [_closed_fact(entry, axes, kept, depth + 1) for entry in entries]


def _fact_axes(model: Model) -> dict[str, dict[int, str]]:
    """For each fact that rules index by position, the axis at each depth of its lists."""
    if model not in _axes_of_facts:
        uses = [use for part in model.parts for use in fact_axes(part, model.decisions, across=False)]
        uses += [use for rule in model.across for use in fact_axes(rule.spec, model.decisions, across=True)]
        found: dict[str, dict[int, str]] = {}
        for name, depth, axis in uses:
            found.setdefault(name, {}).setdefault(depth, axis)
        _axes_of_facts[model] = found
    return _axes_of_facts[model]
