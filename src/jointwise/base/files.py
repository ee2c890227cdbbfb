"""Open the user's text files, and write files safely: whole or not at all, and with no temporary folder left."""

import functools
import gzip
import io
import os
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TextIO

from .errors import InputError

STANDARD_INPUT = Path("-")

_PREFIX, _LOCK = "jointwise-scratch-", "lock"


def format_of(path: Path) -> str:
    """The extension that says what the file holds, in lower case and without any .gz."""
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def is_gzipped(path: Path) -> bool:
    """By its name, that is. Parquet is compressed inside, though pandas' manual calls such a file .parquet.gzip."""
    return path.suffix.lower() in (".gz", ".gzip")


def stem_of(path: Path) -> str:
    return Path(path.stem).stem if is_gzipped(path) else path.stem


@dataclass(frozen=True)
class Encodings:
    """The encoding of text files: `usual`, except for those in `by_file`, which goes by path or by file name."""

    usual: str = "utf-8"
    by_file: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (self.usual, *self.by_file.values()):
            try:
                io.TextIOWrapper(io.BytesIO(), name)
            except (LookupError, TypeError, ValueError):
                raise InputError(f"unknown encoding {name!r}; common ones are utf-8, cp1252 and utf-16") from None

    def of(self, path: Path) -> str:
        named = (
            name for file, name in self.by_file.items() if file == path.name or Path(file).resolve() == path.resolve()
        )
        return next(named, self.usual)


UTF8 = Encodings()


def wrong_encoding(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path}: the file is not {encoding.upper()} text; give its encoding, as in --encoding {path.name}=cp1252 "
        f"(Excel's CSV on Windows) or --encoding {path.name}=utf-16, or save it as UTF-8"
    )


class _NamedFile(io.TextIOWrapper):
    """This file names itself in the errors of `read` and `readline`, and is not blamed for its caller's own."""

    path = Path()

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise wrong_encoding(self.path, self.encoding) from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None

    def read(self, size: int | None = -1, /) -> str:
        with self._naming():
            return super().read(size)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        with self._naming():
            return super().readline(size)


def open_text(path: Path, encodings: Encodings, newline: str | None = None) -> TextIO:
    """By default, every kind of line end is read as \\n."""
    try:
        if path == STANDARD_INPUT:
            binary: Any = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        else:
            binary = gzip.open(path) if is_gzipped(path) else path.open("rb")  # noqa: SIM115
        file = _NamedFile(binary, encodings.of(path), newline=newline)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    file.path = path
    return file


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
        folder = Path(name, "files")
        folder.mkdir()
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
