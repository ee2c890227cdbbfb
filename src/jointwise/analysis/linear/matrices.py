"""Feature matrices, dense or sparse, and the few rows of one that a step of training reads."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Floats, Ints, offsets, ranges
from ...base.errors import InputError
from ...decoding.inputs.batch import as_scores

Matrix: TypeAlias = Any  # a NumPy array, or a SciPy array in CSR form

_LARGEST = 1e100  # its square, summed over a long training, is still finite


class Rows(NamedTuple):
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


def take_rows(matrix: Matrix, rows: Ints) -> Rows:
    if isinstance(matrix, np.ndarray):
        return Rows(matrix[rows], slice(None))
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    entries = ranges(starts, counts)
    columns, indices = np.unique(matrix.indices[entries], return_inverse=True)
    return Rows(type(matrix)((matrix.data[entries], indices, offsets(counts)), (len(rows), len(columns))), columns)
