"""Read the next item on a thread while the caller works on this one."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The first item, which may take long, is made on the caller's thread, where Ctrl-C can stop it."""
    item = next(items, None)
    with ThreadPoolExecutor(1, "jointwise") as pool:
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()
