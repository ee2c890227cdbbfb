"""The terms with the most gain of which no two clash. A gain of +inf must be taken."""

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..heap import drop_least, lift
from ..jit import kernel


@kernel
def best_intervals(clear: Ints, gains: Floats, chosen: Bools, hopeless: Bools) -> None:
    """The terms are in the order of their starts, and `clear` has the first that may follow each."""
    terms = len(clear)
    best, taken = np.zeros(terms + 1), np.zeros(terms, np.bool_)
    for example in range(len(gains)):
        forced = terms
        for term in range(terms - 1, -1, -1):
            gain = gains[example, term]
            if gain == np.inf:
                hopeless[example] |= clear[term] > forced
                best[term], taken[term], forced = 0.0, True, term
            else:
                total = gain + best[clear[term]] if clear[term] <= forced else -np.inf
                best[term], taken[term] = max(total, best[term + 1]), total > best[term + 1]
        term = 0
        while term < terms:
            chosen[example, term] = taken[term]
            term = clear[term] if taken[term] else term + 1


@kernel
def elimination_order(starts: Ints, rivals: Ints) -> Ints:
    """By maximum cardinality search. If the graph is chordal, each term's later rivals all clash with each other."""
    terms, size = len(starts) - 1, 0
    heap, where, keys, order = np.empty(terms, np.int32), np.full(terms, -1), np.zeros(terms), np.empty(terms, np.int64)
    for term in range(terms):
        size = lift(heap, where, keys, size, term)
    while size:
        term = order[size - 1] = heap[0]
        size = drop_least(heap, where, keys, size)
        for rival in rivals[starts[term] : starts[term + 1]]:
            if where[rival] >= 0:
                keys[rival] -= 1
                lift(heap, where, keys, size, rival)
    return order


@kernel
def best_in_chordal(starts: Ints, later: Ints, gains: Floats, chosen: Bools, hopeless: Bools) -> None:
    """Frank's algorithm: each term that still gains charges its later rivals, and the last are taken first."""
    terms = len(starts) - 1
    for example in range(len(gains)):
        gain, taken = gains[example], chosen[example]
        for term in range(terms):
            taken[term] = gain[term] == np.inf
        for term in range(terms):
            if gain[term] > 0:
                for rival in later[starts[term] : starts[term + 1]]:
                    if taken[rival]:
                        hopeless[example] |= taken[term]
                        gain[term] = 0
            if gain[term] > 0:
                for rival in later[starts[term] : starts[term + 1]]:
                    gain[rival] -= gain[term]
        for term in range(terms - 1, -1, -1):
            taken[term] = gain[term] > 0
            if taken[term]:
                for rival in later[starts[term] : starts[term + 1]]:
                    taken[term] &= not taken[rival]
