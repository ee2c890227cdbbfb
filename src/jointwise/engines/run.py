"""One call's threads and time limit. Jobs run a bounded number at a time, so errors come in order."""

import copy
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from ..base.arrays import Array

Outcome = TypeVar("Outcome")

TOLERANCE = 0.01  # how far an estimated probability may be out, by default

_LONG = 0.005  # seconds; a kernel that should take less is not watched
_POLL = 0.05


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Run:
    """No thread outlives the block, so the process can be forked or pickled between calls."""

    _stopping = False
    _pool: ThreadPoolExecutor | None = None
    _parent: "Run | None" = None  # which has the threads, if this is the same run with less time

    def __init__(self, threads: int | None = 1, time_limit: float | None = None, tolerance: float = TOLERANCE) -> None:
        self.tolerance = tolerance
        self._threads, self.time_limit = threads, time_limit
        self._running: deque[Future[Any]] = deque()
        self._kept: dict[int, dict[object, Any]] = {}  # by worker thread

    @property
    def threads(self) -> int:
        self._threads = self._threads or available_threads()
        return self._threads

    @property
    def _whole(self) -> "Run":
        return self._parent or self

    def __enter__(self) -> Self:
        return self

    def cancelled(self) -> bool:
        """Whether running jobs should give up."""
        return self._whole._stopping

    def deadline(self) -> float:
        """For an example whose work starts now, on the monotonic clock."""
        return math.inf if self.time_limit is None else time.monotonic() + self.time_limit

    def after(self, seconds: float) -> "Run":
        """The same run, for examples that have each used this much of their time."""
        if self.time_limit is None:
            return self
        shorter = copy.copy(self)
        shorter._parent = self._whole
        shorter.time_limit = max(self.time_limit - seconds, 0.0)
        return shorter

    def until(self, deadline: float) -> "Run":
        """The same run, with the time that is left before a deadline of its own."""
        return self.after(self.deadline() - deadline) if deadline < math.inf else self

    def stoppable(self, seconds: float, kernel: Callable[..., None], *arrays: Array) -> None:
        """Call a kernel on arrays by example, and on a flag that is raised when it has to give up."""
        stop = np.zeros(1, bool)
        if seconds < _LONG:
            return kernel(*arrays, stop)
        kernel(*(array[:0] for array in arrays), stop)  # loading its code is no example's work
        deadline = self.deadline()
        with ThreadPoolExecutor(1, "jointwise") as pool:
            running = pool.submit(kernel, *arrays, stop)
            try:
                while wait([running], _POLL).not_done and not self.cancelled() and time.monotonic() < deadline:
                    pass
            finally:
                stop[0] = True
        return running.result()

    def submit(self, job: Callable[[], object]) -> None:
        self._running.append(self._start(job))
        self._wait(4 * self.threads)

    def wait(self) -> None:
        """For all the jobs so far."""
        self._wait(0)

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
        whole = self._whole
        whole._pool = whole._pool or ThreadPoolExecutor(self.threads, "jointwise", self._enlist)
        return whole._pool.submit(job)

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
