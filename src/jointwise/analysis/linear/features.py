"""Read features, dense or sparse: find the examples' shapes, and which cell each row of a matrix belongs to."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, offsets, ranges
from ...base.errors import InputError, listing
from ...base.frames import Frame, as_frame, index_of, is_frame, matrix_of
from ...decoding.inputs.batch import Batch, as_array, as_scores
from ...decoding.inputs.extras import Extras, by_name
from ...decoding.inputs.frames import join_frames
from ...decoding.runner import Runtime
from ...ground.placement import Placement
from ...ground.problem import Layout, Problem
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from ..learning.variants import table_shapes

Matrix: TypeAlias = Any  # a NumPy array, or a SciPy array in CSR form

_LARGEST = 1e100  # its square, summed over a long training, is still finite

_UNKNOWN = -1


class FeatureRows(NamedTuple):
    """Some rows of a matrix. If it is sparse, they keep only the columns that they use."""

    values: Matrix
    columns: Ints | slice


def as_matrix(given: Any, what: str) -> Matrix:
    if hasattr(given, "tocsr"):
        from scipy.sparse import csr_array

        if given.ndim != 2 or given.dtype.kind not in "fiub":
            raise InputError(f"{what} is sparse, so it must be a matrix of real numbers, with two dimensions")
        return csr_array(given, dtype=np.float64)
    if isinstance(given, list | tuple) and _needs_stacking(given):
        raise InputError(f"{what} is a list of matrices or rows; stack them into one matrix, and give any `lengths`")
    return as_scores(given, what)


def _needs_stacking(entries: Any) -> bool:
    sizes = {len(entry) for entry in entries if isinstance(entry, list | tuple | np.ndarray)}
    return len(sizes) > 1 or any(hasattr(entry, "tocsr") for entry in entries)


def require_finite(matrix: Matrix, what: str) -> None:
    dense = isinstance(matrix, np.ndarray)
    values: Floats = matrix if dense else matrix.data
    if float(values.min(initial=0)) > -_LARGEST and float(values.max(initial=0)) < _LARGEST:
        return
    first = np.argwhere(~(np.abs(values, dtype=np.float64) < _LARGEST))[0]
    row = first[0] if dense else np.searchsorted(matrix.indptr, first[0], side="right") - 1
    raise InputError(f"{what} has {values[tuple(first)]} in row {row}; a feature is a number within ±{_LARGEST:g}")


def take_rows(matrix: Matrix, rows: Ints) -> FeatureRows:
    if isinstance(matrix, np.ndarray):
        return FeatureRows(matrix[rows], slice(None))
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    entries = ranges(starts, counts)
    columns, indices = np.unique(matrix.indices[entries], return_inverse=True)
    return FeatureRows(
        type(matrix)((matrix.data[entries], indices, offsets(counts)), (len(rows), len(columns))), columns
    )


class Features(NamedTuple):
    """One decision's features."""

    matrix: Matrix  # a row for each cell that is there, in the order of `there`
    there: Bools  # [example, *axes], padded
    names: list[Any] | None  # of the columns, if it came as a data frame


def read_features(runtime: Runtime, features: Any, extras: Extras) -> tuple[Batch, dict[str, Features]]:
    """The examples grouped by shape, with scores of 0, and each decision's features."""
    model = runtime.model
    given = _by_decision(model, features)
    distinct = {id(each): name for name, each in given.items() if is_frame(each)}
    read_once = {key: as_frame(given[name], _what(name)) for key, name in distinct.items()}
    frames = {name: read_once[id(each)] for name, each in given.items() if id(each) in read_once}
    given |= frames
    by_example = {name: frame for name, frame in frames.items() if not model.decisions[name].axes}
    by_cell = {name: frame for name, frame in frames.items() if name not in by_example}
    for name in (name for name, frame in by_cell.items() if _has_ids(frame)):
        raise InputError(
            f"{_what(name)} has an `id` column, but its rows are cells, which go by position; "
            "put them in the order of the examples, and drop that column"
        )
    orders, ids = join_frames(by_example, {name: _has_ids(frame) for name, frame in by_example.items()})
    converted: dict[int, tuple[Matrix, list[Any] | None]] = {}  # a matrix that decisions share stays one
    for name, each in given.items():
        if id(each) not in converted:
            converted[id(each)] = _matrix_and_names(name, each, orders.get(name))
    matrices = {name: converted[id(each)][0] for name, each in given.items()}
    lengths, skip = (by_name(extras.get(key), key, "axis", model.axes.names) for key in ("lengths", "skip"))
    masks = {axis: as_array(mask, f"the skip mask of {axis}") for axis, mask in skip.items()}
    widths = {axis: np.full(len(mask), mask.shape[1]) for axis, mask in masks.items() if mask.ndim == 2}
    size, axes = _measure(model, matrices, {**lengths, **widths})

    grids = {name: (size, *(axes[axis] for axis in spec.axes)) for name, spec in model.decisions.items()}
    shapes = {name: (*grid, len(model.decisions[name].codes)) for name, grid in grids.items()} | table_shapes(model)
    batch = runtime.read_form(shapes, extras)
    batch.ids = ids
    batch.index = index_of(next(iter(by_example.values()), None))

    read = {}
    for name, spec in model.decisions.items():
        there = _cells_there(model, spec, batch, grids[name])
        there = batch.skips.opened(name, there) if batch.skips else there
        read[name] = Features(_stacked(spec, matrices[name], there), there, converted[id(given[name])][1])
    _require_same_cells(model, by_cell, read)
    return batch, read


def _has_ids(frame: Frame) -> bool:
    return "id" in frame.columns


def _matrix_and_names(name: str, given: Any, order: Ints | None) -> tuple[Matrix, list[Any] | None]:
    if not is_frame(given):
        return as_matrix(given, _what(name)), None
    if _has_ids(given):
        given = given.drop("id")
    matrix = as_matrix(matrix_of(given), _what(name))
    return matrix if order is None else matrix[order], list(given.columns)


def _require_same_cells(model: Model, frames: Mapping[str, Frame], read: Mapping[str, Features]) -> None:
    """Frames with a row for each of the same cells go by position, so their indexes must not say otherwise."""
    for one, other in combinations([name for name, frame in frames.items() if index_of(frame) is not None], 2):
        same_axes = model.decisions[one].axes == model.decisions[other].axes
        same_cells = same_axes and np.array_equal(read[one].there, read[other].there)
        if same_cells and not index_of(frames[one]).equals(index_of(frames[other])):
            raise InputError(
                f"the index of {_what(other)} is not that of {one}; align them with .loc, "
                "or match by position with .to_numpy()"
            )


def _what(name: str) -> str:
    return f"the feature matrix of {name}"


def _by_decision(model: Model, features: Any) -> dict[str, Any]:
    if not isinstance(features, Mapping) or hasattr(features, "tocsr"):  # SciPy's DOK matrix is a dict
        return dict.fromkeys(model.decisions, features)
    by_name(features, "features", "decision", model.decisions)
    if lacking := [name for name in model.decisions if name not in features]:
        raise InputError(f"there are no features for {listing(lacking)}")
    return {name: features[name] for name in model.decisions}


def _measure(model: Model, matrices: Mapping[str, Matrix], lengths: Mapping[str, Any]) -> tuple[int, dict[str, int]]:
    """The number of examples, and each axis's padded size."""
    counts: dict[str, int] = {}
    padded: list[tuple[str, int, str]] = []
    for name, spec in model.decisions.items():
        shape = matrices[name].shape
        if len(shape) == len(spec.axes) + 2:
            counts[_what(name)] = shape[0]
            padded += [(axis, size, _what(name)) for axis, size in zip(spec.axes, shape[1:], strict=False)]
        elif len(shape) != 2:
            forms = f"[{', '.join(['batch', *spec.axes, 'feature'])}]" + " or [cell, feature]" * bool(spec.axes)
            raise InputError(f"{_what(name)} must be shaped {forms}, not {list(shape)}")
    longest = []
    for axis, given in lengths.items():
        sizes = as_array(given, f"the lengths of {axis}")
        if sizes.ndim != 1 or (sizes.size and sizes.dtype.kind not in "iu"):
            raise InputError(f"the lengths of {axis} must be whole numbers, one an example")
        counts[f"`lengths` of {axis}"] = len(sizes)
        longest.append((axis, int(sizes.max(initial=0)), "`lengths`"))
    axes = model.axes.fit(padded, model.axes.fit(longest, dict.fromkeys(model.axes.names, _UNKNOWN)))
    used = dict.fromkeys(axis for spec in model.decisions.values() for axis in spec.axes)
    if lacking := [axis for axis in used if axes[axis] == _UNKNOWN or not counts]:
        raise InputError(f"a matrix with a row for each cell needs `lengths` for {listing(lacking)}")
    (first, size), *others = counts.items()
    for other, count in others:
        if count != size:
            raise InputError(f"{other} has {count} examples, but {first} has {size}")
    return size, axes


def _cells_there(model: Model, spec: DecisionSpec, batch: Batch, grid: tuple[int, ...]) -> Bools:
    """Which cells are neither padding nor missing. A multi-label cell is there if any of its labels is."""
    there = np.zeros(grid, bool)
    number = list(model.decisions).index(spec.name)
    for group in batch.groups:
        sizes = [group.shape.axes[model.axes.names.index(axis)] for axis in spec.axes]
        flags = group.shape.present[number]
        index: tuple[Any, ...] = group.rows, *map(slice, sizes)
        there[index] = flags is None or np.frombuffer(flags, bool).reshape(*sizes, -1).any(axis=-1)
    return there


def _stacked(spec: DecisionSpec, matrix: Matrix, there: Bools) -> Matrix:
    if matrix.ndim == there.ndim + 1:
        matrix = matrix.reshape(there.size, matrix.shape[-1]) if spec.axes else matrix
        matrix = matrix if there.all() else matrix[np.flatnonzero(there)]
    elif matrix.shape[0] != (cells := np.count_nonzero(there)):
        raise InputError(
            f"{_what(spec.name)} has {matrix.shape[0]} rows, but by `lengths` the examples have {cells} cells over "
            f"[{', '.join(spec.axes)}]; it needs a row for each, and none for a cell that is `missing`"
        )
    require_finite(matrix, _what(spec.name))
    return matrix


class Constants:
    """The weights that no feature multiplies, as one vector: each decision's biases, and each factor's table."""

    def __init__(self, model: Model) -> None:
        self._shapes = {name: (len(spec.codes),) for name, spec in model.decisions.items()} | table_shapes(model)
        *starts, self.size = offsets(np.array([math.prod(shape) for shape in self._shapes.values()])).tolist()
        self.starts = dict(zip(self._shapes, starts, strict=True))

    def part(self, vector: Floats, name: str) -> Floats:
        shape = self._shapes[name]
        return vector[self.starts[name] :][: math.prod(shape)].reshape(shape)


class Wire(NamedTuple):
    """A wire leads from one decision's features to its scores.

    An example's *products* are its rows of features times the weights, flattened.
    """

    rows: Ints  # [example, cell], into the decision's feature matrix
    placement: Placement  # of its scores among the products: all, unless some labels of a multi-label cell are missing
    places: slice  # of its scores in the problem's vector


class Wiring:
    """A wiring leads from the weights to the scores of one shape's examples.

    `first_rows` has, by decision, where each example's features start.
    """

    def __init__(self, problem: Problem, first_rows: Mapping[str, Ints], constants: Constants) -> None:
        self.width = int(problem.starts[-1])
        self.wires = {name: _wire(problem, layout, first_rows[name]) for name, layout in problem.layouts.items()}
        sources = np.full(self.width, -1)  # a multi-label decision's "no" has no constant, and stays at 0
        for name, layout in problem.layouts.items():
            wire = self.wires[name]
            labels = np.arange(len(layout.labels))
            by_product = np.tile(labels, (1, wire.rows.shape[1]))
            sources[wire.places] = constants.starts[name] + wire.placement.gather_scores(by_product)[0]
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            if factor.blocks:
                tuples = np.arange(math.prod(factor.sizes))
                sources[problem.starts[blocks[0]] + tuples] = constants.starts[factor.name] + tuples
        self.constant_places = np.flatnonzero(sources >= 0)
        self.constants: Array = sources[self.constant_places]


def _wire(problem: Problem, layout: Layout, first_rows: Ints) -> Wire:
    start, stop = problem.starts[[layout.variables.start, layout.variables.stop]].tolist()
    if not layout.multi_label:
        rows = first_rows[:, None] + np.arange(len(layout.variables))
        return Wire(rows, Placement(places=slice(None)), slice(start, stop))
    cells, ranks = np.unique(layout.positions() // len(layout.labels), return_inverse=True)
    products = ranks * len(layout.labels) + layout.cell_labels()
    return Wire(first_rows[:, None] + np.arange(len(cells)), Placement(places=products), slice(start + 1, stop, 2))
