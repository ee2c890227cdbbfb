"""The kernels that run a chart of `grammars.py`, and that turn a problem's scores into its leaves and back."""

import math

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints
from ..jit import kernel, part
from ..plans.lanes import add, lanes_of, load, maximum, store
from ..plans.tiles import aligned
from .grammars import COUNT, EXTRA, FIRST_LEAF, LEFT, LEFT_STEP, NEVER, RIGHT, RIGHT_STEP, TARGET


@part
def _maximise(rules: Ints, work: Array) -> None:
    for at in range(len(rules)):
        left, left_step = rules[at, LEFT], rules[at, LEFT_STEP]
        right, right_step = rules[at, RIGHT], rules[at, RIGHT_STEP]
        # Two running maxima, since each has to wait for its last.
        top = other = add(load(work, left), load(work, right))
        for k in range(rules[at, COUNT] & 1, rules[at, COUNT], 2):
            top = maximum(add(load(work, left + k * left_step), load(work, right + k * right_step)), top)
            other = maximum(
                add(load(work, left + (k + 1) * left_step), load(work, right + (k + 1) * right_step)), other
            )
        store(work, rules[at, TARGET], add(maximum(top, other), load(work, rules[at, EXTRA])))


@part
def _trace(rules: Ints, rule_of: Ints, work: Array, lane: int, waiting: Ints, used: Bools) -> None:
    """Mark the leaves of one example's best derivation."""
    lanes, count = lanes_of(work), 1
    waiting[0] = rules[-1, TARGET]
    while count:
        count -= 1
        slot = waiting[count]
        at = rule_of[slot]
        if at < 0:
            if FIRST_LEAF <= slot < FIRST_LEAF + len(used):
                used[slot - FIRST_LEAF] = True
            continue
        top, best = -np.inf, 0
        for k in range(rules[at, COUNT]):
            left, right = rules[at, LEFT] + k * rules[at, LEFT_STEP], rules[at, RIGHT] + k * rules[at, RIGHT_STEP]
            total = work[left * lanes + lane] + work[right * lanes + lane]
            best = k if total > top else best
            top = max(top, total)
        waiting[count] = rules[at, LEFT] + best * rules[at, LEFT_STEP]
        waiting[count + 1] = rules[at, RIGHT] + best * rules[at, RIGHT_STEP]
        waiting[count + 2] = rules[at, EXTRA]
        count += 3


@kernel
def best_derivations(rules: Ints, rule_of: Ints, leaves: Floats, totals: Floats, used: Bools) -> None:
    """With an example in each vector lane. `leaves` and `used` are [example, leaf]."""
    lanes = lanes_of(totals)
    work = aligned(np.zeros((len(rule_of) + 1) * lanes), len(rule_of))
    work[NEVER * lanes : (NEVER + 1) * lanes] = -np.inf
    waiting = np.empty(2 * len(rules) + 3, np.int64)
    for first in range(0, len(leaves), lanes):
        count = min(lanes, len(leaves) - first)
        for leaf in range(leaves.shape[1]):
            for lane in range(count):
                work[(FIRST_LEAF + leaf) * lanes + lane] = leaves[first + lane, leaf]
        _maximise(rules, work)
        for lane in range(count):
            totals[first + lane] = work[rules[-1, TARGET] * lanes + lane]
            if totals[first + lane] > -np.inf:
                _trace(rules, rule_of, work, lane, waiting, used[first + lane])


@kernel
def all_derivations(rules: Ints, slots: int, leaves: Floats, totals: Floats, expected: Floats) -> None:
    """The log of the sum over derivations, and the probability that one uses each leaf."""
    values, uses = np.zeros(slots), np.empty(slots)
    values[NEVER] = -np.inf
    for example in range(len(leaves)):
        values[FIRST_LEAF : FIRST_LEAF + leaves.shape[1]] = leaves[example]
        for target, left, left_step, right, right_step, count, extra in rules:
            top, total = -np.inf, 0.0
            for k in range(count):
                top = max(top, values[left + k * left_step] + values[right + k * right_step])
            for k in range(count if top > -np.inf else 0):
                total += math.exp(values[left + k * left_step] + values[right + k * right_step] - top)
            values[target] = top + math.log(total) + values[extra] if total else -np.inf

        totals[example], uses[:] = values[rules[-1, TARGET]], 0
        uses[rules[-1, TARGET]] = totals[example] > -np.inf
        for target, left, left_step, right, right_step, count, extra in rules[::-1]:
            if not uses[target]:
                continue
            uses[extra] += uses[target]
            for k in range(count):
                one, other = left + k * left_step, right + k * right_step
                share = uses[target] * math.exp(values[one] + values[other] + values[extra] - values[target])
                uses[one] += share
                uses[other] += share
        expected[example] = uses[FIRST_LEAF : FIRST_LEAF + leaves.shape[1]]


@kernel
def leaf_losses(rules: Ints, leaves: Floats, values: Floats, lost: Floats) -> None:
    """How far the best derivation that uses each slot falls short of the best of all, for one example.

    `values` comes as zeros and `lost` as infinities.
    """
    values[NEVER] = -np.inf
    for leaf in range(len(leaves)):
        values[FIRST_LEAF + leaf] = leaves[leaf]
    for target, left, left_step, right, right_step, count, extra in rules:
        top = -np.inf
        for k in range(count):
            top = max(top, values[left + k * left_step] + values[right + k * right_step])
        values[target] = top + values[extra]

    lost[rules[-1, TARGET]] = 0
    for target, left, left_step, right, right_step, count, extra in rules[::-1]:
        lost[extra] = min(lost[extra], lost[target])
        for k in range(count if values[target] > -np.inf else 0):
            one, other = left + k * left_step, right + k * right_step
            loss = lost[target] + values[target] - (values[one] + values[other] + values[extra])
            lost[one], lost[other] = min(lost[one], loss), min(lost[other], loss)


@kernel
def give_way(starts: Ints, ends: Ints, points: int, gains: Floats, hopeless: Bools) -> None:
    """Forbid each span that crosses one which has to be there, as a gain of +inf says."""
    for example in range(len(gains)):
        farthest, earliest = np.zeros(points, np.int64), np.full(points, points)
        for bound in np.flatnonzero(gains[example] == np.inf):
            farthest[starts[bound]] = max(farthest[starts[bound]], ends[bound])
            earliest[ends[bound]] = min(earliest[ends[bound]], starts[bound])
        for term in range(len(starts)):
            start, end = starts[term], ends[term]
            if end - start > 1 and (farthest[start + 1 : end].max() > end or earliest[start + 1 : end].min() < start):
                hopeless[example] |= gains[example, term] == np.inf
                gains[example, term] = -np.inf


@part
def _either(one: float, other: float, summing: bool) -> float:
    top, low = max(one, other), min(one, other)
    return top + math.log1p(math.exp(low - top)) if summing and low > -np.inf else top


@kernel
def arc_leaves(
    starts: Ints, word: Ints, tail: Ints, variables: Ints, vectors: Floats, summing: bool, leaves: Floats, sources: Ints
) -> None:
    """Fill the leaves [example, head, word] with what each arc gains, and `sources` with the place that gains most.

    A gain is over the variable's labels that make no arc. One that has none has to make its word's arc, so no other
    may.
    """
    bound = np.empty(leaves.shape[1], np.int64)  # for each word, how many of its variables have to make an arc
    rests = np.empty(len(word))
    for example in range(len(vectors)):
        scores, own_leaves, own_sources = vectors[example], leaves[example], sources[example]
        bound[:], own_leaves[:] = 0, -np.inf
        for variable in variables:
            rest = -np.inf
            for place in range(starts[variable], starts[variable + 1]):
                if tail[place] < 0:
                    rest = _either(rest, scores[place], summing)
            rests[variable] = rest
            bound[word[variable]] += rest == -np.inf
        for variable in variables:
            rest, own = rests[variable], word[variable]
            if bound[own] > (rest == -np.inf):
                continue
            for place in range(starts[variable], starts[variable + 1]):
                head, gain = tail[place], scores[place] - (rest if rest > -np.inf else 0)
                if head >= 0:
                    if gain > own_leaves[head, own]:
                        own_sources[head, own] = place
                    own_leaves[head, own] = _either(own_leaves[head, own], gain, summing)


@kernel
def best_without_arcs(starts: Ints, tail: Ints, vectors: Floats, codes: Ints, hopeless: Bools) -> None:
    """Each variable's best label that makes no arc. An example is hopeless if one has no label at all."""
    for example in range(len(vectors)):
        scores = vectors[example]
        for variable in range(len(starts) - 1):
            top, best, has_a_label = -np.inf, 0, False
            for place in range(starts[variable], starts[variable + 1]):
                has_a_label |= scores[place] > -np.inf
                if tail[place] < 0 and scores[place] > top:
                    top, best = scores[place], place - starts[variable]
            codes[example, variable] = best
            hopeless[example] |= not has_a_label
