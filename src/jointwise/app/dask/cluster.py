"""Send a decoder to a running cluster's workers, decode a stream of chunks there, and give the outcomes in order."""

import functools
import logging
import pickle
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from distributed import Client, KilledWorker

from ...base.errors import InputError, JointwiseError
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Progress, Runtime
from ..files.chunks import Chunk
from ..streaming.job import CONFLICTS_SHOWN, ChunkOutcome, Request, decode_chunk
from ..streaming.tied import Solved, decode_tied, solve_bin

_LOCK = threading.Lock()

_SECONDS_TO_CONNECT = 10
_SECONDS_A_TASK = 0.3  # enough to dwarf the scheduler's cost, and little enough to share out evenly
_FIRST_ROWS = 4
_TASKS_A_THREAD = 3


def packed(runtime: Runtime) -> bytes:
    """Dask already runs a task a thread, so by default a task starts no more."""
    return pickle.dumps(
        runtime.with_weighting(runtime.weighting, replace(runtime.options, threads=runtime.options.threads or 1))
    )


def unpacked(package: bytes) -> Runtime:
    with _LOCK:
        return _rebuilt(package)


@functools.lru_cache(maxsize=8)
def _rebuilt(package: bytes) -> Runtime:
    runtime: Runtime = pickle.loads(package)
    return runtime


def connect(address: str) -> Client:
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _work(package: bytes, chunk: Chunk, request: Request, conflicts: int) -> ChunkOutcome:
    return decode_chunk(unpacked(package), chunk, request, conflicts)


def decode_chunks(
    client: Any, runtime: Runtime, chunks: Iterable[Chunk], request: Request, progress: Progress
) -> Iterator[ChunkOutcome]:
    """A task carries its own examples, so the scheduler can run it again if its worker is lost."""
    package = client.submit(bytes, packed(runtime))
    running: deque[tuple[Any, int]] = deque()
    rows = _FIRST_ROWS
    conflicts = CONFLICTS_SHOWN
    threads = _threads(client)

    def oldest() -> ChunkOutcome:
        nonlocal rows, conflicts, threads
        future, size = running.popleft()
        outcome: ChunkOutcome = _result(future)
        fitting = int(size * _SECONDS_A_TASK / max(outcome.seconds, 1e-4))
        rows = max(min(fitting, 4 * rows, request.most_rows), 1)
        conflicts = max(conflicts - outcome.summary.unanswered, 0)
        threads = _threads(client)
        if progress:
            progress(size)
        return outcome

    for chunk in chunks:
        start = 0
        while start < max(len(chunk.ids), 1):
            part = chunk.part(slice(start, start + rows))
            start = start + rows
            running.append((client.submit(_work, package, part, request, conflicts, pure=False), len(part.ids)))
            while len(running) >= _TASKS_A_THREAD * threads:
                yield oldest()
    while running:
        yield oldest()


def _solve_bin(package: bytes, request: Request, batch: Batch) -> Solved:
    return solve_bin(unpacked(package), request, batch)


def decode_groups(
    client: Any, runtime: Runtime, chunks: Iterable[Chunk], request: Request, progress: Progress
) -> Iterator[ChunkOutcome]:
    """For rules across rows, a task is a bin of whole groups."""
    package = client.submit(bytes, packed(runtime))
    tasks = _TASKS_A_THREAD * _threads(client)

    def solve(_: Runtime, request: Request, batches: Iterable[Batch]) -> Iterator[Solved]:
        running: deque[Any] = deque()
        for batch in batches:
            running.append(client.submit(_solve_bin, package, request, batch, pure=False))
            if len(running) >= tasks:
                yield _result(running.popleft())
        yield from map(_result, running)

    return decode_tied(runtime, chunks, request, progress, solve, tasks)


def _threads(client: Any) -> int:
    return max(sum(client.nthreads().values()), 1)


def _result(future: Any) -> Any:
    try:
        return future.result()
    except KilledWorker:
        raise JointwiseError(
            "the same examples were on several workers when they died; is there enough memory?"
        ) from None
    except CancelledError as error:
        raise JointwiseError(f"the cluster gave up the work: {error}") from None
