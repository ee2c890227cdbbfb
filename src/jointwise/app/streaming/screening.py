"""Turn a chunk into a batch, and if asked, set its bad rows aside instead of stopping at the first."""

from dataclasses import replace

import numpy as np

from ...base.errors import InputError, TooLargeError
from ...base.ids import ids_at
from ...decoding.across.facts import grouping_column
from ...decoding.inputs.batch import Batch, Group, OnFault, refuse
from ...decoding.inputs.validation import validate
from ...decoding.runner import Runtime
from ..files.chunks import BadRow, Chunk


def read_chunk(runtime: Runtime, chunk: Chunk, tolerant: bool, with_gold: bool = False) -> tuple[Batch, list[BadRow]]:
    if not tolerant:
        return chunk.batch(runtime.model, runtime.keys, refuse), []
    reasons: dict[int, str] = {}

    def note(row: int, reason: str) -> None:
        reasons.setdefault(row, reason)

    batch = chunk.batch(runtime.model, runtime.keys, note)
    for group in batch.groups:
        try:
            problem = runtime.planner.problem(group.shape)
        except (InputError, TooLargeError) as error:
            for row in group.rows.tolist():
                note(row, f"{batch.locate('', row)}: {error}")
            continue
        for sound in _sound_parts(runtime, batch, group, with_gold, note):
            validate(runtime.model, problem, sound, slice(None), batch.locate, note)
    for name in sorted({name for rule in runtime.model.across for name in rule.by} & batch.facts.keys()):
        grouping_column(batch, name, note)
    if not reasons:
        return batch, []
    bad = [BadRow(chunk.ids[row], reasons[row], chunk.input(row)) for row in sorted(reasons)]
    sound_rows = np.setdiff1d(np.arange(batch.size), list(reasons))
    return replace(batch.take(sound_rows), ids=ids_at(chunk.ids, sound_rows)), bad


def _sound_parts(runtime: Runtime, batch: Batch, group: Group, with_gold: bool, note: OnFault) -> list[Group]:
    """Halve the group until each example whose pins, gold or factors do not fit stands alone."""
    try:
        task = runtime.task(batch, group)
        if with_gold:
            task.gold({})
    except InputError as error:
        if len(group.rows) == 1:
            note(int(group.rows[0]), str(error))
            return []
        halves = map(group.take, np.array_split(np.arange(len(group.rows)), 2))
        return [part for half in halves for part in _sound_parts(runtime, batch, half, with_gold, note)]
    return [task.group]
