"""Number the rows of a batch by their facts."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...base.arrays import Array, Ints, row_keys
from ...base.errors import InputError
from ..inputs.batch import Batch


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
    texts = (json.dumps(value, default=lambda each: each.tolist()) for value in values)
    return np.array([numbers.setdefault(text, len(numbers) - 2) for text in texts])


def require_facts(batch: Batch, names: Sequence[str]) -> None:
    for name in (name for name in names if name not in batch.facts):
        raise InputError(f"a rule across rows needs the fact {name!r}, which is missing from `given`")


def group_numbers(batch: Batch, by: Sequence[str]) -> Ints:
    columns = [numbered(batch.facts[name]) for name in by]
    for name, column in zip(by, columns, strict=True):
        if column.min() < 0:
            raise InputError(
                f"{batch.locate('', int(column.argmin()))}: the fact {name!r} is empty, but it groups the rows; "
                "give a row that stands alone a value of its own"
            )
    if len(columns) > 1:
        return numbered(row_keys(np.column_stack(columns)))
    return columns[0] if columns else np.zeros(batch.size, np.int32)


def group_name(batch: Batch, by: Sequence[str], row: int) -> dict[str, object]:
    return {name: batch.facts[name][row : row + 1].tolist()[0] for name in by}
