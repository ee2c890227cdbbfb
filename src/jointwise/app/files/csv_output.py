"""Columns as CSV or TSV text, in which nothing is a formula."""

import csv
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...decoding.output.columns import Coded, Columns
from .spreadsheet import guarded


def as_csv(columns: Columns, delimiter: str, with_header: bool) -> str:
    lines = _Lines()
    writer = csv.writer(lines, delimiter=delimiter)
    if with_header:
        writer.writerow(map(guarded, columns))
    writer.writerows(zip(*(_cells(column.values) for column in columns.values()), strict=True))
    # The writer quotes a cell that holds "\r" only if that is in its line end, so the line end is changed afterwards.
    return "".join([line[:-2] + "\n" for line in lines])


class _Lines(list[str]):
    write = list.append


def _cells(values: Any) -> Sequence[Any]:
    if isinstance(values, Coded):
        return np.array([*map(guarded, values.names), None], object)[values.codes].tolist()  # type: ignore[no-any-return]
    kind = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if kind == "f":
        return [None if math.isnan(value) else value for value in values.tolist()]
    if kind == "i":
        return [None if value < 0 else value for value in values.tolist()]
    return [guarded(value) if type(value) is str else value for value in values]
