"""Send a decoder to workers, where it is rebuilt once a process and keeps what it compiles."""

import functools
import pickle
import threading
from dataclasses import replace

from ...decoding.runner import Runtime

_LOCK = threading.Lock()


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
