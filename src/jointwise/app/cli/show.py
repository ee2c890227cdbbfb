"""Print tables, JSON and progress."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...base.errors import STEERING, printable
from ..report.tables import TextTable


def print_table(table: TextTable) -> None:
    """Plain columns that are never cut short, the first on the left and the rest on the right."""
    from rich.cells import cell_len

    rows = [list(map(printable, row)) for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for first, *rest in rows:
        others = (" " * (width - cell_len(cell)) + cell for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first + " " * (widths[0] - cell_len(first)), *others]).rstrip())


def print_json(data: object) -> None:
    lines = json.dumps(_without_nan(data), indent=2, ensure_ascii=False).split("\n")
    print("\n".join(STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", line) for line in lines))


def _without_nan(data: object) -> object:
    if isinstance(data, dict):
        return {key: _without_nan(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_without_nan, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """On a terminal's standard error, and gone when it is done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = [BarColumn(), TimeElapsedColumn() if total is None else TaskProgressColumn()]
    with Progress(title, *columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)
