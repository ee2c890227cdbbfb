"""A batch's answers as spans, each with its probability."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import TooLargeError
from ..engines.sampling import shares_allowed
from ..ground.problem import Layout
from .across.units import TiedBatch
from .caveats import names_of, warn_of_given_up
from .decoded import COMPLETE, Decoded, by_group
from .inputs.batch import Batch
from .naming import cell_codes, cell_marginals, withheld_cells
from .questions import distributions
from .runner import Runtime
from .spans import Span, SpanArrays, Tags, tags_of
from .task import Task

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
    sums: list[Decoded] = []
    tied = None
    with suppress(TooLargeError):
        if runtime.model.across:
            tied = TiedBatch(runtime.planner, batch, list(runtime.tasks(batch))) if batch.size else None
        elif is_plain:
            sums = by_group(runtime.model, batch, distributions(runtime, batch))
    spans: list[list[Span]] = [[] for _ in examples]
    lacking: set[int] = set()  # the examples that have no probabilities
    for part in parts:
        codes, rows, owner = cell_codes(part.complete(), name), examples[part.rows], owners[examples[part.rows[0]]]
        found = tags.spans(codes)
        if COMPLETE in part.by_variable:  # a span needs all its tags, and the next one, which says that it ends
            before = np.pad(withheld_cells(part, name), [(0, 0), (1, 1)]).cumsum(axis=1)
            whole = before[found.examples, found.ends + 1] == before[found.examples, found.starts]
            found = SpanArrays(*(each[whole] for each in found))
        if not len(found.starts):
            continue
        chances = np.full(len(found.starts), np.nan)
        if sums:
            chances = tags.chances(found, codes, cell_marginals(sums[owner], name, None)[members[rows]])
        else:
            for spans_there, task, places in _where_to_pin(runtime, batch, tied, rows[found.examples], name):
                some = SpanArrays(*(each[spans_there] for each in found))
                with suppress(TooLargeError):
                    chances[spans_there] = _by_pinning(runtime, task, places, part.layouts[name], tags, some, codes)
            lacking.update(rows[found.examples[np.isnan(chances)]].tolist())
        starts, lasts = found.starts, found.ends - 1
        if batch.skips and axis in batch.skips.orders:
            starts, lasts = (batch.skips.orders[axis][rows[found.examples], each] for each in (starts, lasts))
        columns = part.rows[found.examples], starts, lasts + 1, found.types
        known = [None if math.isnan(chance) else chance for chance in chances.tolist()]
        for row, start, end, kind, chance in zip(*(each.tolist() for each in columns), known, strict=True):
            spans[row].append(Span(start, end, tags.type_names[kind], chance))
    warn_of_given_up(names_of(batch, sorted(lacking)), len(lacking), runtime.options.tolerance)
    return spans


def _where_to_pin(
    runtime: Runtime, batch: Batch, tied: TiedBatch | None, rows: Ints, name: str
) -> Iterator[tuple[Ints, Task, Ints]]:
    """For spans in these rows of one group: some of them, a task, and for each its example there and its first tag."""
    group = batch.groups[batch.group_of[rows[0]]]
    task = runtime.task(batch, group)
    first = task.problem.layouts[name].variables.start
    if not runtime.model.across:
        yield (
            np.arange(len(rows)),
            task,
            np.column_stack([np.searchsorted(group.rows, rows), np.full(len(rows), first)]),
        )
    for units in tied.tasks if tied else ():
        spans = np.flatnonzero(np.isin(rows, units.batch_rows))
        if len(spans):
            places = map(units.variables_of, rows[spans].tolist())
            yield spans, units, np.array([(unit, variables[first]) for unit, variables in places])


def _by_pinning(
    runtime: Runtime, task: Task, places: Ints, layout: Layout, tags: Tags, found: SpanArrays, codes: Ints
) -> Floats:
    """For each span, the sum over the answers that have it, as a share of the sum over all."""
    task, problem = task.summed, task.problem
    solver, step = task.solver(summing=True), max(_SCORES_AT_ONCE // problem.width, 1)
    cells = np.full(codes.shape[1] + 1, -1)  # the last entry stands for either end
    cells[slice(-1) if layout.present is None else layout.present] = np.arange(len(layout.variables))
    ways = [
        (number, way)
        for number, (member, start, end) in enumerate(zip(*(each.tolist() for each in found[:3]), strict=True))
        for way in tags.ways(codes[member], start, end)
        if all(cells[position] >= 0 or allowed[-1] for position, allowed in way.items())
    ]
    chances = np.zeros(len(found.starts))
    with runtime.run() as run:
        for first in range(0, len(ways), step):
            numbers, some = zip(*ways[first : first + step], strict=True)
            examples, first_tags = places[list(numbers)].T
            distinct, owners = np.unique(examples, return_inverse=True)
            free = task.scores(distinct)
            scores = free[owners]
            for vector, first_tag, way in zip(scores, first_tags, some, strict=True):
                for position in (position for position in way if cells[position] >= 0):
                    start, stop = problem.starts[first_tag + cells[position] :][:2]
                    # Something else is in a span no more than a missing cell is.
                    vector[start:stop][~way[position][: stop - start]] = -np.inf
            np.add.at(chances, list(numbers), shares_allowed(solver, free, owners, scores, run))
    return np.minimum(chances, 1)
