"""Decode a run whose rows are tied by rules across them, in any order and of any length.

The chunks are put by on disk and dealt into bins by the facts that every such rule groups by, so that a bin holds
whole groups. Each bin is decoded as one batch, and the answers are dealt back to their chunks.
"""

import json
import pickle
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Ints, equal_groups
from ...base.files import naming_failure
from ...base.ids import ids_at
from ...decoding.across.groups import group_numbers, refuse_too_many, regrouped, require_facts, scores_in, shared_facts
from ...decoding.decoded import Ranking
from ...decoding.inputs.batch import Batch, joined
from ...decoding.runner import Progress, Runtime
from ..files.chunks import Chunk, Reject
from .job import ChunkOutcome, Request, Summary, piece_of, read_chunk

SCORES_A_BIN = 1 << 22
_BYTES_IN_MEMORY = 1 << 25


class Solved(NamedTuple):
    """This is what was found for one bin."""

    ranking: Ranking
    summary: Summary
    idle_rules: set[str]


# Works like `map` of `solve_bin`, here or on a cluster.
Solve: TypeAlias = Callable[[Runtime, Request, Iterable[Batch]], Iterator[Solved]]


class _Shelf:
    """A shelf holds lists of objects by key, in one temporary file."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._starts: dict[object, list[int]] = defaultdict(list)

    def add(self, key: object, value: object) -> None:
        with naming_failure(Path("a temporary file")):
            self._starts[key].append(self.file.seek(0, 2))
            pickle.dump(value, self.file, pickle.HIGHEST_PROTOCOL)

    def read(self, key: object) -> list[Any]:
        values = []
        for start in self._starts.get(key, ()):
            self.file.seek(start)
            values.append(pickle.load(self.file))
        return values


def _by_id(ids: Sequence[Any], decision: str, row: int) -> str:
    """Stands in for a reader's `locate`, which cannot be pickled."""
    return f"the id {ids[row]!r}"


def _plain(batch: Batch, ids: Sequence[Any]) -> Batch:
    return replace(batch, groups=list(batch.groups), ids=ids, locate=partial(_by_id, ids))


class Bins:
    """These hold a run's chunks on disk, and deal them out again in whole groups."""

    def __init__(self, runtime: Runtime, with_gold: bool = False) -> None:
        self._runtime = runtime
        self._with_gold = with_gold
        self.shelf = _Shelf()
        self._by = shared_facts(runtime.model)
        self.chunks = 0
        self._scores = 0

    def __enter__(self) -> "Bins":
        return self

    def __exit__(self, *_: object) -> None:
        self.shelf.file.close()

    def add(self, chunk: Chunk, reject: Reject | None) -> None:
        """Faults are found now, while their places in the files are known."""
        batch, bad_rows = read_chunk(self._runtime, chunk, reject is not None, self._with_gold)
        if reject:
            for row in bad_rows:
                reject(row)
        for task in self._runtime.tasks(batch):
            task.validate(slice(None))
        self._scores += scores_in(batch)
        if not self._by:
            refuse_too_many(self._scores)
        self.shelf.add(("chunk", self.chunks), (_plain(batch, batch.ids or []), self._hashes(batch)))
        self.chunks += 1

    def _hashes(self, batch: Batch) -> Ints:
        if not batch.size:
            return np.zeros(0, int)
        require_facts(batch, self._runtime.model.across_facts)
        for rule in self._runtime.model.across:
            group_numbers(batch, rule.by)
        _, firsts, groups = np.unique(group_numbers(batch, self._by), return_index=True, return_inverse=True)
        keys = zip(firsts * 0, *(batch.facts[name][firsts].tolist() for name in self._by), strict=True)
        return np.array([zlib.crc32(repr([_spelt(value) for value in key[1:]]).encode()) for key in keys])[groups]

    def batch(self, chunk: int) -> Batch:
        found: Batch = self.shelf.read(("chunk", chunk))[0][0]
        return found

    def whole_groups(self, least: int = 1) -> Iterator[tuple[Batch, list[tuple[int, Ints]]]]:
        """Each bin, with the chunk and the rows that each run of it came from."""
        count = max(self._scores // SCORES_A_BIN + 1, least) if self._by else 1
        for chunk in range(self.chunks):
            ((batch, hashes),) = self.shelf.read(("chunk", chunk))
            for rows in equal_groups(hashes % count):
                piece = batch if count == 1 else _plain(batch.take(rows), ids_at(batch.ids, rows))
                self.shelf.add(int(hashes[rows[0]] % count), (piece, (chunk, rows)))
        for number in range(count):
            if pieces := self.shelf.read(number):
                batch = regrouped(joined([piece for piece, _ in pieces]))
                yield replace(_plain(batch, batch.ids or []), partial=True), [origin for _, origin in pieces]


def whole_groups(
    runtime: Runtime, chunks: Iterable[Chunk], reject: Reject | None = None, with_gold: bool = False
) -> Iterator[Batch]:
    """The examples of the chunks in other batches, none of which splits a group."""
    with Bins(runtime, with_gold) as bins:
        for chunk in chunks:
            bins.add(chunk, reject)
        yield from (batch for batch, _ in bins.whole_groups())


def _spelt(value: object) -> object:
    """Alike for values that are equal."""
    if isinstance(value, float | bool) and value % 1 == 0:
        return int(value)
    return value if isinstance(value, str | int) else json.dumps(value, default=lambda each: each.tolist())


def solve_bin(runtime: Runtime, request: Request, batch: Batch) -> Solved:
    ranking = request.answer(runtime, batch)
    return Solved(ranking, Summary.of(runtime, batch, ranking), runtime.idle_rules(batch))


def _here(runtime: Runtime, request: Request, batches: Iterable[Batch]) -> Iterator[Solved]:
    return (solve_bin(runtime, request, batch) for batch in batches)


def decode_tied(
    runtime: Runtime,
    chunks: Iterable[Chunk],
    request: Request,
    progress: Progress,
    solve: Solve = _here,
    least_bins: int = 1,
) -> Iterator[ChunkOutcome]:
    bad_rows: list[Any] = []
    origins: list[list[tuple[int, Ints]]] = []
    summary = Summary()
    idle = {rule.origin for rule in runtime.model.rules}
    started = time.perf_counter()
    with Bins(runtime) as bins:
        for chunk in chunks:
            for start in range(0, max(len(chunk.ids), 1), request.most_rows):
                bins.add(
                    chunk.part(slice(start, start + request.most_rows)), bad_rows.append if request.tolerant else None
                )
                bins.shelf.add(("bad", bins.chunks - 1), bad_rows)
                bad_rows.clear()

        def batches() -> Iterator[Batch]:
            for batch, origin in bins.whole_groups(least_bins):
                origins.append(origin)
                yield batch

        for solved in solve(runtime, request, batches()):
            origin = origins.pop(0)
            sources = np.repeat([chunk for chunk, _ in origin], [len(rows) for _, rows in origin])
            rows = np.concatenate([rows for _, rows in origin])
            for part in solved.ranking.parts:
                examples = solved.ranking.examples[part.rows]
                for members in equal_groups(sources[examples]):
                    members = members[np.argsort(rows[examples[members]], kind="stable")]
                    piece_of_part = part.take(members, rows[examples[members]])
                    bins.shelf.add(("answers", int(sources[examples[members[0]]])), piece_of_part)
            summary.add(solved.summary)
            idle &= solved.idle_rules
            if progress:
                progress(len(rows))
        for number in range(bins.chunks):
            batch = bins.batch(number)
            ranking = Ranking.of_runs(bins.shelf.read(("answers", number)), batch.size)
            piece, (bad,) = piece_of(runtime, batch, ranking, request), bins.shelf.read(("bad", number))
            yield ChunkOutcome(piece, summary if number == 0 else Summary(), bad, idle, time.perf_counter() - started)
