"""Run jobs on threads, a bounded number at a time, so that errors come in order and Ctrl-C is prompt."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Self


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """No thread outlives the block, so the process can be forked or pickled between calls."""

    def __init__(self, threads: int) -> None:
        self._stopping = False
        self._threads = threads
        self._pool: ThreadPoolExecutor | None = None
        self._running: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def cancelled(self) -> bool:
        """Whether running jobs should give up."""
        return self._stopping

    def submit(self, job: Callable[[], None]) -> None:
        self._pool = self._pool or ThreadPoolExecutor(self._threads, "jointwise")
        self._running.append(self._pool.submit(job))
        # With one thread the caller waits, rather than becoming a second one.
        self._wait(4 * self._threads if self._threads > 1 else 0)

    def _wait(self, most_running: int) -> None:
        while len(self._running) > most_running:
            self._running.popleft().result()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._pool is None:
            return
        try:
            if kind is None:
                self._wait(0)
        finally:
            self._stopping = True
            self._pool.shutdown(cancel_futures=True)
