"""A binary heap of nodes for Dijkstra's search, as parts of kernels. `where` has each node's slot, or -1."""

from ..base.arrays import Floats, Ints
from .jit import part


@part
def lift(heap: Ints, where: Ints, keys: Floats, size: int, node: int) -> int:
    """Add a node, or note that its key has fallen. Returns the new size."""
    slot = where[node]
    if slot < 0:
        slot, size = size, size + 1
    while slot and keys[heap[(slot - 1) >> 1]] > keys[node]:
        heap[slot] = heap[(slot - 1) >> 1]
        where[heap[slot]], slot = slot, (slot - 1) >> 1
    heap[slot], where[node] = node, slot
    return size


@part
def drop_least(heap: Ints, where: Ints, keys: Floats, size: int) -> int:
    """Remove `heap[0]`. Returns the new size."""
    size, slot, where[heap[0]] = size - 1, 0, -1
    node = heap[size]
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        child += child + 1 < size and keys[heap[child + 1]] < keys[heap[child]]
        if keys[heap[child]] >= keys[node]:
            break
        heap[slot] = heap[child]
        where[heap[slot]], slot = slot, child
    if size:
        heap[slot], where[node] = node, slot
    return size
