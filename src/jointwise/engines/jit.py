"""How the kernels and their parts are compiled, and when a kernel that was saved on disk may be used again."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_CONSTANTS = (int, float, str, bytes, tuple, np.ndarray, np.generic, np.dtype)


def kernel(function: Function) -> Function:
    """A function that Python calls. It is compiled once and saved on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # there is nowhere to save it, or no source to tell when it is stale
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def part(function: Function) -> Function:
    """A function that only kernels call. It is inlined, and cannot allocate."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)(function))


def _fingerprint(function: Callable[..., Any]) -> bytes:
    """A hash of all that a kernel includes: its module, the package's modules whose code that names, and so on.

    Numba freezes a module's constants into the kernel, so their values count, wherever they were imported from.
    """
    package = function.__module__.partition(".")[0] + "."
    digest = hashlib.sha256()
    modules = [function.__module__]
    for name in modules:  # the list grows as imports are found
        module = sys.modules[name]
        digest.update(Path(inspect.getfile(module)).read_bytes())
        for key, value in vars(module).items():
            if isinstance(value, _CONSTANTS):
                if not key.startswith("__"):
                    digest.update(pickle.dumps((key, value)))
                continue
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
            if home.startswith(package) and home not in modules:
                modules.append(home)
    return digest.digest()


class _Fingerprinted(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's own check looks at the kernel's file alone. Ours is kept with the machine code, not in the index,
    because the index is written first and would vouch for the old code if the second write failed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._fingerprint = _fingerprint(function)

    def reduce(self, compiled: Any) -> tuple[bytes, Any]:
        return self._fingerprint, super().reduce(compiled)

    def rebuild(self, context: Any, saved: tuple[bytes, Any]) -> Any:
        return super().rebuild(context, saved[1]) if saved[0] == self._fingerprint else None


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache that is damaged or cannot be written costs a compilation, never the run."""

    _impl_class = _Fingerprinted

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # saving reads the index, which may still be damaged
            super().save_overload(signature, compiled)
