"""Number the rows of a batch by their facts."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...base.arrays import Array, Ints, row_keys
from ...base.errors import InputError
from ..inputs.batch import Batch, OnFault, refuse


def numbered(values: Array) -> Ints:
    """A number from 0 for each distinct value; -1 for None and NaN."""
    if (
        values.dtype.kind == "i"
        and values.ndim == 1
        and len(values)
        and 0 <= values.min() <= values.max() < len(values)
    ):
        seen = np.zeros(values.max() + 1, bool)
        seen[values] = True
        ranks: Ints = (np.cumsum(seen, dtype=np.int32) - 1).take(values)
        return ranks
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError):
        found: Ints = pa.array(values, from_pandas=True).dictionary_encode().indices.fill_null(-1).to_numpy()
        return found
    numbers = {"null": -1, "NaN": -1}
    plain = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    texts = (json.dumps(value, default=lambda each: each.tolist()) for value in plain)
    return np.array([numbers.setdefault(text, len(numbers) - 2) for text in texts])


def require_facts(batch: Batch, names: Sequence[str]) -> None:
    for name in (name for name in names if name not in batch.facts):
        raise InputError(f"a rule across rows needs the fact {name!r}, which is missing from `given`")


def grouping_column(batch: Batch, name: str, on_fault: OnFault = refuse) -> Ints:
    column = numbered(batch.facts[name])
    for row in np.flatnonzero(column < 0).tolist():
        advice = "give a row that stands alone a value of its own"
        on_fault(row, f"{batch.locate('', row)}: the fact {name!r} is empty, but it groups the rows; {advice}")
    return column


def group_numbers(batch: Batch, by: Sequence[str]) -> Ints:
    columns = [grouping_column(batch, name) for name in by]
    if len(columns) > 1:
        return numbered(row_keys(np.column_stack(columns)))
    return columns[0] if columns else np.zeros(batch.size, np.int32)


def group_name(batch: Batch, by: Sequence[str], row: int) -> dict[str, object]:
    return {name: batch.facts[name][row : row + 1].tolist()[0] for name in by}
