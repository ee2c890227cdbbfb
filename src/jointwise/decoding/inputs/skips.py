"""Positions that leave an axis before rules and factors see it, such as the later subwords of a word.

Each example's skipped positions are moved behind its others, where they are padding, and its answers are moved back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.arrays import Array, Bools, Ints
from ...base.errors import InputError
from ...schema.model import Model


@dataclass(frozen=True)
class Skips:
    axes: Mapping[str, tuple[str, ...]]  # by decision
    orders: Mapping[str, Ints]  # by axis, [example, place]: the caller's position that has come to that place
    lengths: Mapping[str, Ints]  # by axis, how many positions each example keeps

    @staticmethod
    def of(model: Model, masks: Mapping[str, Bools], lengths: Mapping[str, Ints]) -> "Skips":
        """`masks` are [example, position], and true for those that are skipped."""
        orders, kept = {}, {}
        for axis, mask in masks.items():
            if [name for name in model.axes.names if model.axes.base(name) == axis] != [axis]:
                raise InputError(
                    f"the size of {axis} is fixed or tied to another axis, so it cannot skip; use `missing`"
                )
            if axis in lengths:
                mask = mask | (np.arange(mask.shape[1]) >= lengths[axis][:, None])
            orders[axis], kept[axis] = mask.argsort(axis=1, kind="stable"), (~mask).sum(axis=1)
        return Skips({name: spec.axes for name, spec in model.decisions.items()}, orders, kept)

    def take(self, examples: Ints) -> "Skips":
        orders, lengths = ({axis: own[examples] for axis, own in each.items()} for each in (self.orders, self.lengths))
        return Skips(self.axes, orders, lengths)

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
        shape = [size or own for size, own in zip(sizes, values.shape[1:], strict=False)]
        whole = np.full((len(values), *shape, *values.shape[1 + len(shape) :]), fill)
        whole[tuple(map(slice, values.shape))] = values
        return self.take(rows).opened(name, whole)

    def index(self, name: str, example: int, index: Sequence[Any]) -> tuple[Any, ...]:
        """A cell's index in the caller's positions."""
        axes = self.axes.get(name, ())
        moved = (
            int(self.orders[a][example, at]) if a in self.orders else at for a, at in zip(axes, index, strict=False)
        )
        return (*moved, *index[len(axes) :])

    def closed_labels(self, known: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """Gold or pins without the skipped positions. A list that is too short or too long stays so."""
        return {name: [self._closed_lists(name, *each) for each in enumerate(own)] for name, own in known.items()}

    def _closed_lists(self, name: str, example: int, nested: Any, depth: int = 0) -> Any:
        if depth == len(self.axes[name]) or not isinstance(nested, list | tuple | np.ndarray):
            return nested
        if (axis := self.axes[name][depth]) in self.orders:
            order = self.orders[axis][example]
            kept = [nested[at] for at in order[: self.lengths[axis][example]].tolist() if at < len(nested)]
            beyond = nested[len(order) :]
            nested = [*kept, *[None] * (len(order) - len(kept)), *beyond] if len(beyond) else kept
        return [self._closed_lists(name, example, inner, depth + 1) for inner in nested]
