"""Read the next item on a thread while the caller works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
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


def made_ahead(make: Callable[[int], Item], count: int) -> Generator[Item, None, None]:
    """The items numbered from 0, two being made at a time."""
    with ThreadPoolExecutor(2, "jointwise") as pool:
        running = deque(pool.submit(make, number) for number in range(min(count, 2)))
        for number in range(count):
            item = running.popleft().result()
            if number + 2 < count:
                running.append(pool.submit(make, number + 2))
            yield item
