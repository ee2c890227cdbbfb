"""Passes over scores that several engines share, such as the one that finds each model's own label."""

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..ground.problem import Problem
from .jit import kernel, part
from .scores import ADDITIVE, LOGITS, SUM_TOLERANCE, Inputs, Scores, as_vectors, no_check

_LARGE = 1e200


def read(problem: Problem, scores: Scores) -> tuple[Floats, Ints, float]:
    """The checked vectors in float64, each variable's own best label, and a bound on their finite magnitudes."""
    size = scores.size if isinstance(scores, Inputs) else len(scores)
    own_labels, suspects = np.empty((size, len(problem.sizes)), np.int32), np.zeros(size, bool)
    if not isinstance(scores, Inputs):
        vectors = np.ascontiguousarray(scores, np.float64)
        largest = _scan(vectors, problem.starts[: len(problem.sizes) + 1], 0, own_labels, suspects)
        return vectors, own_labels, max(largest, _magnitude(vectors.ravel())) if problem.factors else largest
    first, largest = 0, 0.0
    for block in scores.blocks:
        _, cells, labels = block.values.shape
        if cells and first < len(problem.sizes):
            values = np.ascontiguousarray(block.by_code(), scores.float_type()).reshape(size, -1)
            starts, additive = problem.starts[first : first + cells + 1], block.mode in (ADDITIVE, LOGITS)
            block_argmax = own_labels if cells == len(problem.sizes) else np.empty((size, cells), np.int32)
            found = (_scan_pairs if labels == 2 else _scan)(values, starts, int(not additive), block_argmax, suspects)
            largest, own_labels[:, first : first + cells] = max(largest, found * max(block.scale, 1)), block_argmax
        elif cells:
            magnitude = _magnitude(np.ascontiguousarray(block.values, scores.float_type()).ravel())
            largest = max(largest, magnitude)
            suspects |= magnitude == np.inf
        first += cells
    if np.count_nonzero(suspects):
        scores.check(np.flatnonzero(suspects))
    return np.ascontiguousarray(as_vectors(problem, scores._replace(check=no_check))), own_labels, largest


@kernel
def _magnitude(values: Floats) -> float:
    """A bound on the finite magnitudes of a factor's scores. It is infinite if any is huge, or no score at all."""
    huge = 0
    for at in range(len(values)):
        huge += int((not abs(values[at]) <= _LARGE) & (values[at] != -np.inf))
    return np.inf if huge else _LARGE


@kernel
def _scan(values: Floats, starts: Ints, probabilities: int, own_labels: Ints, suspects: Bools) -> float:
    largest = 0.0
    for example in range(len(values)):
        row, suspect = values[example], False
        for cell in range(len(starts) - 1):
            # Unsigned places need no test for a negative index.
            first, stop = np.uint64(starts[cell] - starts[0]), np.uint64(starts[cell + 1] - starts[0])
            most, least, total, best = -np.inf, np.inf, 0.0, first
            for place in range(first, stop):
                value = row[place]
                best = max(best, np.uint64(place) * np.uint64(value > most))  # a branch would often be mispredicted
                most = value if value > most else most
                least = value if value < least else least
                total += value
            own_labels[example, cell] = best - first
            if probabilities:
                suspect |= not (least >= 0 and abs(total - 1) <= 0.99 * SUM_TOLERANCE)
                continue
            suspect |= not total < np.inf
            if least == -np.inf:
                least = 0.0
                for place in range(first, stop):
                    least = row[place] if -np.inf < row[place] < least else least
            largest = max(largest, most, -least)
        suspects[example] |= suspect
    return largest


@kernel
def _scan_pairs(values: Floats, starts: Ints, probabilities: int, own_labels: Ints, suspects: Bools) -> float:
    """The same for cells of two labels, in a loop that can use vector instructions."""
    huge = 0
    for example in range(len(values)):
        row, best, suspect = values[example], own_labels[example], False
        for cell in range(len(starts) - 1):
            no, yes = np.float64(row[2 * cell]), np.float64(row[2 * cell + 1])
            best[cell] = yes > no
            sound = (no >= 0) & (yes >= 0) & (abs(no + yes - 1) <= 0.99 * SUM_TOLERANCE)
            suspect |= not (sound if probabilities else no + yes < np.inf)
            huge += int(((abs(no) > _LARGE) & (no > -np.inf)) | ((abs(yes) > _LARGE) & (yes > -np.inf)))
        suspects[example] |= suspect
    return np.inf if huge else _LARGE


@part
def _best_among(scores: Floats, places: Ints, first: int, stop: int) -> tuple[float, int]:
    """The best score at `places[first:stop]`, and where in that list it first is. Like `_scan`, it never branches."""
    most, best = -np.inf, np.uint64(first)
    for at in range(np.uint64(first), np.uint64(stop)):
        score = scores[np.uint64(places[at])]
        best = max(best, np.uint64(at) * np.uint64(score > most))
        most = score if score > most else most
    return most, int(best)


@kernel
def best_of_each_side(
    vectors: Floats, places: Ints, bounds: Ints, starts: Ints, gains: Floats, labels: Ints, hopeless: Bools, pairs: bool
) -> None:
    """Reduce each variable to its best label for off and for on. If `pairs`, it has just those two, in that order.

    `places` lists each variable's places for off and then for on, and `bounds` says where each such side starts.
    """
    for example in range(len(vectors)):
        scores, gain, lost = vectors[example], gains[example], False
        off_labels, on_labels = labels[0, example], labels[1, example]
        if pairs:
            for variable in range(len(gain)):
                off_labels[variable], on_labels[variable] = 0, 1
                margin = scores[2 * variable + 1] - scores[2 * variable]
                gain[variable], lost = margin if margin == margin else 0.0, lost | (margin != margin)
            hopeless[example] = lost
            continue
        for variable in range(len(gain)):
            best_off, off_at = _best_among(scores, places, bounds[2 * variable], bounds[2 * variable + 1])
            best_on, on_at = _best_among(scores, places, bounds[2 * variable + 1], bounds[2 * variable + 2])
            margin = best_on - best_off
            gain[variable], lost = margin if margin == margin else 0.0, lost | (margin != margin)
            off_labels[variable] = places[off_at] - starts[variable] if best_off > -np.inf else 0
            on_labels[variable] = places[on_at] - starts[variable] if best_on > -np.inf else 0
        hopeless[example] = lost
