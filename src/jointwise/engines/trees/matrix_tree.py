"""Sums over all trees, by the matrix-tree theorem.

The determinant is taken by eliminating one word at a time, with each pivot a sum of the weights that are left. Nothing
is subtracted, so it stays precise however peaked the scores are. The marginals undo the steps in reverse.
"""

import math

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part

_LEAST_TOTAL = -500.0  # below this, products may have underflowed, and the sums are taken again in logarithms


@part
def _log_add(a: float, b: float) -> float:
    return a if b == -np.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@part
def _eliminate(weights: Floats, one_root: bool, logs: bool, order: Ints, pivots: Floats) -> float:
    """The log of the sum. Each word's row is left as shares of its pivot, and `order` says where each word moved."""
    nodes, total, nothing = len(weights), 0.0, -np.inf if logs else 0.0
    for node in range(nodes):
        order[node] = node
    for last in range(nodes - 1, 0, -1):
        # With one root, the root's weights count as vanishingly small beside any others.
        first, pivot, found = 1 if one_root and last > 1 else 0, nothing, last + 1
        while pivot == nothing and found > 1:
            found -= 1
            for head in range(first, last + 1):
                pivot = _log_add(pivot, weights[found, head]) if logs else pivot + weights[found, head]
        if pivot == nothing or (not logs and total < _LEAST_TOTAL):
            return -np.inf
        if found != last:
            order[found], order[last] = order[last], order[found]
            for other in range(nodes):
                weights[found, other], weights[last, other] = weights[last, other], weights[found, other]
            for other in range(nodes):
                weights[other, found], weights[other, last] = weights[other, last], weights[other, found]
        total, pivots[last], shares = total + (pivot if logs else math.log(pivot)), pivot, weights[last]
        for head in range(last):
            shares[head] = shares[head] - pivot if logs else shares[head] / pivot
        for word in range(1, last):
            row, through = weights[word], weights[word, last]
            if logs:
                for head in range(last):
                    row[head] = _log_add(row[head], through + shares[head])
            else:
                for head in range(last):
                    row[head] += through * shares[head]
            row[word] = nothing
    return total if logs or total >= _LEAST_TOTAL else -np.inf


@part
def _restore(weights: Floats, one_root: bool, logs: bool, pivots: Floats, slopes: Floats, passed: Floats) -> None:
    """The slope of the log of the sum in each weight, which is an arc's probability over its weight."""
    nothing = -np.inf if logs else 0.0
    slopes[:] = nothing
    for last in range(1, len(weights)):
        shares, used = weights[last], 0.0
        passed[:] = 0
        for word in range(1, last):
            through, slope, chance = weights[word, last], slopes[word], 0.0
            for head in range(last):
                both = math.exp(slope[head] + through + shares[head]) if logs else slope[head] * through * shares[head]
                passed[head] += both
                chance += both
            if chance > 0:
                slope[last] = math.log(chance) - through if logs else chance / through
            used += chance
        for head in range(last):
            chance = passed[head]
            if head or not one_root or last == 1:
                chance += (1 - used) * (math.exp(shares[head]) if logs else shares[head])
            if chance > 0 and logs:
                slopes[last, head] = math.log(chance) - shares[head] - pivots[last]
            elif chance > 0:
                slopes[last, head] = chance / shares[head] / pivots[last]


@kernel
def arc_marginals(scores: Floats, one_root: bool, chances: Floats) -> float:
    """The log of the sum over trees, for log weights [word, head] with node 0 as the root; and each arc's share."""
    nodes = len(scores)
    weights, slopes, order = np.empty((nodes, nodes)), np.empty((nodes, nodes)), np.empty(nodes, np.int64)
    pivots, passed, shifts, total = np.empty(nodes), np.empty(nodes), np.zeros(nodes), -np.inf
    for word in range(1, nodes):
        most, mass = -np.inf, 0.0
        for head in range(nodes):
            most = max(most, scores[word, head])
        if most == -np.inf:
            return -np.inf
        for head in range(nodes):
            chances[word, head] = math.exp(scores[word, head] - most)
            mass += chances[word, head]
        for head in range(nodes):
            chances[word, head] /= mass
        shifts[word] = most + math.log(mass)
    for attempt in range(2):
        logs = attempt > 0
        for word in range(nodes):
            for head in range(nodes):
                weights[word, head] = scores[word, head] - shifts[word] if logs else chances[word, head]
        total = _eliminate(weights, one_root, logs, order, pivots)
        if total > -np.inf:
            _restore(weights, one_root, logs, pivots, slopes, passed)
            for at in range(1, nodes):
                word = order[at]
                for other in range(nodes):
                    head, slope = order[other], slopes[at, other]
                    marginal = (
                        math.exp(slope + (scores[word, head] - shifts[word])) if logs else slope * chances[word, head]
                    )
                    chances[word, head] = min(marginal, 1.0)
            for word in range(1, nodes):
                total += shifts[word]
            break
    return total


@kernel
def dependency_marginals(
    starts: Ints,
    word: Ints,
    tail: Ints,
    order: Ints,
    firsts: Ints,
    sizes: Ints,
    one_root: Bools,
    vectors: Floats,
    totals: Floats,
    marginals: Floats,
) -> None:
    off, on, gains = np.empty(len(word)), np.empty(len(word)), np.empty(len(tail))
    for example in range(len(vectors)):
        score, marginal, total = vectors[example], marginals[example], 0.0
        off[:], on[:] = -np.inf, 0
        for variable in range(len(word)):
            for place in range(starts[variable], starts[variable + 1]):
                if tail[place] < 0:
                    off[variable] = _log_add(off[variable], score[place])
            total += off[variable] if off[variable] > -np.inf or not word[variable] else 0.0
        for tree in range(len(sizes)):
            nodes, variables = sizes[tree], order[firsts[tree] : firsts[tree + 1]]
            weights, chances, forced = np.empty((nodes, nodes)), np.zeros((nodes, nodes)), np.empty(nodes, np.int64)
            weights[:], forced[:] = -np.inf, -1
            for variable in variables:  # one that cannot be off must make its word's arc
                if off[variable] == -np.inf:
                    total = total if forced[word[variable]] < 0 else -np.inf
                    forced[word[variable]] = variable
            for variable in variables:
                node = word[variable]
                lost = off[variable] if forced[node] < 0 else 0.0 if forced[node] == variable else np.inf
                for place in range(starts[variable], starts[variable + 1]):
                    if tail[place] >= 0:
                        gains[place] = score[place] - lost
                        weights[node, tail[place]] = _log_add(gains[place], weights[node, tail[place]])
            total += arc_marginals(weights, one_root[tree], chances)
            for variable in variables:
                node = word[variable]
                for place in range(starts[variable], starts[variable + 1]):
                    if tail[place] >= 0 and gains[place] > -np.inf:
                        rest = gains[place] - weights[node, tail[place]]
                        marginal[place] = chances[node, tail[place]] * (math.exp(rest) if rest else 1.0)
                        on[variable] += marginal[place]
        for variable in range(len(word)):
            for place in range(starts[variable], starts[variable + 1]):
                if tail[place] < 0 and score[place] > -np.inf:
                    marginal[place] = max(1 - on[variable], 0) * math.exp(score[place] - off[variable])
        totals[example] = total
