"""Work out where a task's cells and scores lie in the caller's own arrays, from their shapes alone.

Lengths, null cells, the order of columns and per-example labels all say one thing: that a cell or a label of the
caller's is a certain variable or place of the problem's, or is absent. This is for callers whose numbers do not go
through the reader, as tensors do not.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array, Ints
from ..ground.problem import GroundFactor
from .inputs.batch import factor_tables
from .task import Task

ABSENT = -1


def given_cells(task: Task, name: str) -> Ints:
    """[example or 1, variable of the decision]: its cell among those of one example's array, or ABSENT."""
    layout, shape = task.problem.layouts[name], task.batch.shapes[name]
    grid = shape[1:] if layout.multi_label else shape[1:-1]
    if not layout.grid or not layout.variables:
        return np.zeros((1, len(layout.variables)), np.int64)
    index = [along[None] for along in np.unravel_index(layout.positions(), layout.grid)]
    if layout.multi_label:
        index[-1] = given_columns(task, name)[:, index[-1][0]]
    cells = np.zeros((1, 1), np.int64)
    for along, size in zip(index, grid, strict=True):
        cells = cells * size + along
    # A padded problem may be longer than the arrays are.
    return np.where(index[0] < grid[0], cells, ABSENT)


def given_columns(task: Task, name: str) -> Ints:
    """[example or 1, label code]: the column of each of a decision's labels."""
    in_order = range(len(task.problem.layouts[name].labels))
    if name in task.binding.labels:
        return np.array([labels.columns or in_order for labels in task.binding.labels[name]], np.int64)
    is_multi_label = task.problem.layouts[name].multi_label
    codes = task.batch.columns.get(name) if is_multi_label else task.binding.columns[name]
    return np.array([in_order if codes is None else np.argsort(codes)], np.int64)


def given_places(task: Task, starts: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> Ints:
    """[example or 1, place of the problem's vector]: its column in a row that holds all an example's arrays.

    The arrays begin at `starts`, and have these `shapes`. A multi-label decision takes two columns a label, for no and
    yes. The places that have no score, as spare labels do not, are ABSENT.
    """
    problem = task.problem
    places = np.full((task.size if task.binding.labels else 1, problem.width), ABSENT)
    for name in task.binding.model.decisions:
        layout, cells = problem.layouts[name], given_cells(task, name)[:, :, None]
        if layout.multi_label:
            columns = 2 * cells + np.arange(2)
        else:
            columns = cells * task.batch.shapes[name][-1] + given_columns(task, name)[:, None]
        problem.block_of(places, layout)[:] = np.where(cells == ABSENT, ABSENT, starts[name] + columns)
    for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
        if factor.blocks:
            tables = problem.starts[blocks[: factor.blocks], None] + task.binding.entries(factor)
            places[:, tables] = starts[factor.name] + _given_entries(task, factor, shapes[factor.name])
    return places


def _given_entries(task: Task, factor: GroundFactor, shape: Sequence[int]) -> Ints:
    """[table that the problem uses, tuple of label codes]: its place among one example's tables."""
    model = task.binding.model
    decisions = [cell.decision for cell in model.factors[factor.name].cells]
    shape = (1, *shape) if factor.shared else shape[1:]
    sizes = {name: len(task.problem.layouts[name].labels) for name in decisions}
    # An example may have fewer labels of its own than the arrays have room for.
    own: tuple[Any, ...] = ..., *(slice(2 if model.decisions[name].multi_label else sizes[name]) for name in decisions)
    entries: Array = np.arange(math.prod(shape)).reshape(1, *shape)[own]
    tables: Array = factor_tables(model, factor.name, entries, task.binding.columns, sizes)[0]
    return tables[:1] if factor.shared else tables[factor.positions]
