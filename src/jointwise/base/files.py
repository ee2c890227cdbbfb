"""Write files safely: whole or not at all, and in temporary folders that the next run clears if this one is killed."""

import functools
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import InputError

_PREFIX, _LOCK = "jointwise-scratch-", "lock"


@contextmanager
def naming_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with the same extension, that takes its place if the block succeeds."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{secrets.token_hex(6)}.partial{path.suffix.lower()}")
    with naming_failure(path):
        try:
            scratch.touch(exist_ok=False)
            yield scratch
            with scratch.open("rb+") as file:  # or a power cut could leave the new name on an empty file
                os.fsync(file.fileno())
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def nameless(path: Path) -> IO[bytes]:
    """A file for a long run to write to, on the disk of `path`. Even a kill leaves nothing of it behind."""
    with naming_failure(path):
        return tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent)


def copy_to(scratch: Path, file: IO[bytes]) -> None:
    file.seek(0)
    with scratch.open("wb") as copy:
        shutil.copyfileobj(file, copy, 1 << 20)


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
