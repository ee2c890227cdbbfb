"""Array types and small array idioms that several layers share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Bools: TypeAlias = NDArray[np.bool_]

_LARGEST_KEY = 2**62
_FEW_CELLS = 4096  # for which NumPy's calls take longer than its arithmetic


def offsets(sizes: Array) -> Ints:
    """Where each of consecutive runs starts, and then the total."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, 0, np.int64, starts[1:])  # np.cumsum has more overhead
    return starts


def ranges(starts: Array, counts: Array) -> Ints:
    """The ranges from each start, one after another."""
    bounds = offsets(counts)
    joined: Ints = np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(counts)
    return joined


def row_keys(rows: Array) -> Ints:
    """One integer a row of non-negative integers, ordered and equal as the rows are."""
    width = rows.shape[1]
    if rows.size <= _FEW_CELLS:
        base = int(rows.max(initial=0)) + 1
        if base**width <= _LARGEST_KEY:
            place_values = np.array([base**power for power in range(width)[::-1]], np.int64)
            in_one_base: Ints = rows.astype(np.int64) @ place_values
            return in_one_base
    keys = np.zeros(len(rows), np.int64)
    span = 1
    for column in rows.T:
        size = int(column.max(initial=0)) + 1
        if span * size > _LARGEST_KEY:
            keys = np.unique(keys, return_inverse=True)[1]
            span = len(rows)
        keys = keys * size + column
        span *= size
    return keys


def runs(keys: Array) -> tuple[Ints, Ints]:
    """The stable order that sorts `keys`, and where each run of equal keys starts in it (then the total)."""
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    edges = np.ones(len(keys) + 1, bool)
    edges[1:-1] = ordered[1:] != ordered[:-1]
    return order, edges.nonzero()[0]


def equal_groups(keys: Array) -> list[Ints]:
    """The positions of each distinct key."""
    order, starts = runs(keys)
    return [order[start:stop] for start, stop in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)]


def components(nodes: int, left: Ints, right: Ints) -> Ints:
    """Label each node with the least node that it is linked to, by hooking and pointer jumping."""
    label = np.arange(nodes)
    while len(left):
        np.minimum.at(label, np.maximum(left, right), np.minimum(left, right))
        while ((jumped := label[label]) != label).any():
            label = jumped
        left, right = label[left], label[right]
        apart = left != right
        left, right = left[apart], right[apart]
    return label


def picked(values: Array, places: Ints) -> Array:
    """As `np.take_along_axis` on the last axis, for places from 0 up, in half its time."""
    if not values.flags.c_contiguous or values.shape[:-1] != places.shape[:-1] or not values.size:
        return np.take_along_axis(values, places, axis=-1)
    return values.take(np.arange(0, values.size, values.shape[-1]).reshape(*places.shape[:-1], 1) + places)
