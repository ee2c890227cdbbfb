"""Keep costly results on disk, so that a run that was stopped goes on where it left off."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jointwise" / "experiments"


def fingerprint(items: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(hashlib.sha256(item.encode() if isinstance(item, str) else item).digest())
    return digest.hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Cache:
    """Stores each piece of work with the CPU time that it took, so that a resumed run still knows its whole cost."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._seconds_of_earlier_runs = 0.0
        self._started = _cpu_seconds()

    def folder(self, name: str, **key: object) -> Path:
        """The place for work that depends on `key` and on nothing else."""
        return self.root / f"{name}-{fingerprint([json.dumps(key, sort_keys=True)])}"

    def save(self, path: Path, value: object, cpu_seconds: float) -> None:
        with replacing(path) as partial:
            torch.save({"value": value, "cpu_seconds": cpu_seconds}, partial)

    def load(self, path: Path) -> tuple[Any, float]:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        self._seconds_of_earlier_runs += stored["cpu_seconds"]
        return stored["value"], stored["cpu_seconds"]

    def once(self, path: Path, compute: Callable[[], T]) -> T:
        value: T
        if path.exists():
            value, _ = self.load(path)
        else:
            started = time.process_time()
            value = compute()
            self.save(path, value, time.process_time() - started)
        return value

    def cpu_minutes(self) -> float:
        return (self._seconds_of_earlier_runs + _cpu_seconds() - self._started) / 60


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
