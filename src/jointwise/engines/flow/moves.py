"""For each two bins, a pairing heap of the options that would move an item between them, as parts of kernels."""

from ...base.arrays import Floats, Ints
from ..jit import part

CHILD, NEXT, BEFORE = range(3)  # the columns of `links`; BEFORE is the parent of a first child


@part
def meld(links: Ints, costs: Floats, root: int, other: int) -> int:
    if root < 0 or other < 0:
        return max(root, other)
    if costs[other] < costs[root]:
        root, other = other, root
    child = links[root, CHILD]
    links[other, NEXT], links[other, BEFORE], links[root, CHILD] = child, root, other
    if child >= 0:
        links[child, BEFORE] = other
    return root


@part
def without(links: Ints, costs: Floats, root: int, option: int) -> int:
    """The root of the heap once the option has left it."""
    child, pairs = links[option, CHILD], -1
    while child >= 0:
        second = links[child, NEXT]
        following = links[second, NEXT] if second >= 0 else -1
        pair = meld(links, costs, child, second)
        links[pair, NEXT], pairs, child = pairs, pair, following
    orphans = -1
    while pairs >= 0:
        following = links[pairs, NEXT]
        orphans, pairs = meld(links, costs, orphans, pairs), following
    if option == root:
        return orphans
    before, after = links[option, BEFORE], links[option, NEXT]
    links[before, CHILD if links[before, CHILD] == option else NEXT] = after
    if after >= 0:
        links[after, BEFORE] = before
    return meld(links, costs, root, orphans)
