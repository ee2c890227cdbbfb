"""Keep memory in hand: a cache that is bounded in bytes, and a pause for the cycle collector."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Value = TypeVar("Value")

_BYTES_AN_ENTRY = 8000  # the small objects around a value, which its own measure leaves out


class Cache(Generic[Value]):
    """A cache drops the least recently used entries, though never the last one. It is not safe between threads."""

    def __init__(self, most_bytes: int) -> None:
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._most_bytes, self._bytes = most_bytes, 0

    def get(self, key: Hashable, make: Callable[[], Value], measure: Callable[[Value], int]) -> Value:
        """`measure` gives the bytes of a new value together with its key."""
        entry = self._entries.get(key)
        if entry is not None:
            self._entries.move_to_end(key)
            return entry[0]
        value = make()
        self._entries[key] = entry = value, measure(value) + _BYTES_AN_ENTRY
        self._bytes += entry[1]
        while self._bytes > self._most_bytes and len(self._entries) > 1:
            self._bytes -= self._entries.popitem(last=False)[1][1]
        return value


@contextmanager
def collector_paused() -> Iterator[None]:
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()
