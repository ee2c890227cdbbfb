"""One call's threads and time limit. Jobs run a bounded number at a time, so errors come in order."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self, TypeVar

Outcome = TypeVar("Outcome")


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Run:
    """No thread outlives the block, so the process can be forked or pickled between calls."""

    def __init__(self, threads: int | None = 1, time_limit: float | None = None) -> None:
        self.threads, self.time_limit = threads or available_threads(), time_limit
        self._stopping = False
        self._pool: ThreadPoolExecutor | None = None
        self._running: deque[Future[Any]] = deque()
        self._kept: dict[int, dict[object, Any]] = {}  # by worker thread

    def __enter__(self) -> Self:
        return self

    def cancelled(self) -> bool:
        """Whether running jobs should give up."""
        return self._stopping

    def submit(self, job: Callable[[], object]) -> None:
        self._running.append(self._start(job))
        self._wait(4 * self.threads)

    def on_worker(self, work: Callable[[], Outcome]) -> Outcome:
        """Do work during which Python cannot see Ctrl-C, while the caller's thread waits and can."""
        return work() if threading.get_ident() in self._kept else self._start(work).result()

    def kept(self, make: Callable[["Run"], Outcome]) -> Outcome:
        """On a worker thread: that thread's own object, made once a run."""
        objects = self._kept[threading.get_ident()]
        if make not in objects:
            objects[make] = make(self)
        found: Outcome = objects[make]
        return found

    def _start(self, job: Callable[[], Outcome]) -> Future[Outcome]:
        self._pool = self._pool or ThreadPoolExecutor(self.threads, "jointwise", self._enlist)
        return self._pool.submit(job)

    def _enlist(self) -> None:
        self._kept[threading.get_ident()] = {}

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
            self._kept.clear()
