"""Temporary folders. Those that a killed run leaves behind are removed by the next."""

import functools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK = "jointwise-scratch-", "lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """The folder holds a locked file, which shows that its process lives: the system unlocks it however that ends."""
    if sys.platform == "win32":
        with tempfile.TemporaryDirectory(prefix=_PREFIX) as name:
            yield Path(name)
        return
    import fcntl

    _remove_abandoned(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, open(f"{name}/not yet locked", "w") as lock:
        with suppress(OSError):  # on a file system without locks, the folder is never taken for abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(Path(name, _LOCK))
        (folder := Path(name, "files")).mkdir()
        try:
            yield folder
        finally:
            Path(name, _LOCK).unlink(missing_ok=True)


@functools.cache  # once a process
def _remove_abandoned(root: str) -> None:
    import fcntl

    for folder in Path(root).glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:  # it is in use, or another user's
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
