"""Open what a command writes, with the file of bad rows if it was asked for."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...base.errors import printable
from ..files.answers import BadRows, Destination, Output, bad_rows_destination, writing
from ..files.chunks import Reject, stop_at


@contextmanager
def outputs(
    bad: Path | None, good: Callable[[], int], *destinations: Destination
) -> Iterator[tuple[Reject, list[Output]]]:
    """What to do with a bad row, and an output for each destination. At the end, `good` counts the other rows."""
    if bad is None:
        with writing(destinations) as opened:
            yield stop_at, opened
        return
    with writing([bad_rows_destination(bad), *destinations]) as (first, *opened):
        aside = BadRows(bad, first)
        yield aside.add, opened
        aside.require_some_good(good())
        aside.flush()
    print(printable(aside.text()), file=sys.stderr)
