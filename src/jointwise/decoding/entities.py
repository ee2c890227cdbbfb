"""A batch's answers as spans, each with its probability."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import TooLargeError
from ..engines.sampling import shares_allowed
from .decoded import COMPLETE, Decoded, by_group
from .estimates import names_of, warn_of_given_up
from .inputs.batch import Batch, Group
from .naming import cell_codes, cell_marginals, withheld_cells
from .questions import distributions
from .runner import Runtime
from .spans import Found, Span, Tags, tags_of

_SCORES_AT_ONCE = 1 << 22


def spans_of(
    runtime: Runtime, batch: Batch, parts: Sequence[Decoded], examples: Ints | None, name: str
) -> list[list[Span]]:
    """`examples` gives the example of each row of the answers, unless those are the batch's own."""
    tags, (axis,) = tags_of(runtime.model, name), runtime.model.decisions[name].axes
    if examples is None:
        examples, parts = np.arange(batch.size), by_group(runtime.model, batch, list(parts))
    owners, members = np.empty((2, batch.size), int)
    for number, group in enumerate(batch.groups):
        owners[group.rows], members[group.rows] = number, np.arange(len(group.rows))
    is_plain = tags.is_plain and not any(name in group.shape.open for group in batch.groups)
    sums: list[Decoded] | None = None
    with suppress(TooLargeError):
        if not runtime.model.across:
            sums = by_group(runtime.model, batch, distributions(runtime, batch)) if is_plain else []
    spans: list[list[Span]] = [[] for _ in examples]
    lacking: set[int] = set()  # the examples that have no probabilities
    for part in parts:
        codes, rows, owner = cell_codes(part.complete(), name), examples[part.rows], owners[examples[part.rows[0]]]
        found = tags.spans(codes)
        if COMPLETE in part.by_variable:  # a span needs all its tags, and the next one, which says that it ends
            before = np.pad(withheld_cells(part, name), [(0, 0), (1, 1)]).cumsum(axis=1)
            whole = before[found.examples, found.ends + 1] == before[found.examples, found.starts]
            found = Found(*(each[whole] for each in found))
        if not len(found.starts):
            continue
        group, chances = batch.groups[owner].take(members[rows]), None
        if sums:
            chances = tags.chances(found, codes, cell_marginals(sums[owner], name, None)[members[rows]])
        elif sums is not None:
            with suppress(TooLargeError):
                chances = _by_pinning(runtime, batch, group, name, tags, found, codes)
        starts, lasts = found.starts, found.ends - 1
        if batch.skips and axis in batch.skips.orders:
            starts, lasts = (batch.skips.orders[axis][rows[found.examples], each] for each in (starts, lasts))
        columns = part.rows[found.examples], starts, lasts + 1, found.types
        known = [None] * len(starts) if chances is None else [None if math.isnan(p) else p for p in chances.tolist()]
        lacking.update(rows[found.examples[np.isnan(chances)]].tolist() if chances is not None and not sums else ())
        for row, start, end, kind, chance in zip(*(each.tolist() for each in columns), known, strict=True):
            spans[row].append(Span(start, end, tags.type_names[kind], chance))
    warn_of_given_up(names_of(batch, sorted(lacking)), len(lacking), runtime.options.tolerance)
    return spans


def _by_pinning(
    runtime: Runtime, batch: Batch, group: Group, name: str, tags: Tags, found: Found, codes: Ints
) -> Floats:
    """For each span, the sum over the answers that have it, as a share of the sum over all."""
    task = runtime.task(batch, group).summed
    solver = task.solver(summing=True)
    layout, step = task.problem.layouts[name], max(_SCORES_AT_ONCE // task.problem.width, 1)
    cells = np.full(codes.shape[1] + 1, -1)  # the last entry stands for either end
    cells[slice(-1) if layout.present is None else layout.present] = np.arange(len(layout.variables))
    ways = [
        (number, member, way)
        for number, (member, start, end) in enumerate(zip(*(each.tolist() for each in found[:3]), strict=True))
        for way in tags.ways(codes[member], start, end)
        if all(cells[position] >= 0 or allowed[-1] for position, allowed in way.items())
    ]
    chances = np.zeros(len(found.starts))
    with runtime.run() as run:
        for first in range(0, len(ways), step):
            numbers, members, some = zip(*ways[first : first + step], strict=True)
            distinct, owners = np.unique(members, return_inverse=True)
            free = task.scores(distinct)
            scores = free[owners]
            for block, way in zip(task.problem.block_of(scores, layout, with_other=True), some, strict=True):
                for position in (position for position in way if cells[position] >= 0):
                    # Something else is in a span no more than a missing cell is.
                    block[cells[position], ~way[position][: block.shape[1]]] = -np.inf
            np.add.at(chances, list(numbers), shares_allowed(solver, free, owners, scores, run))
    return np.minimum(chances, 1)
