"""Write a file whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .errors import InputError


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
