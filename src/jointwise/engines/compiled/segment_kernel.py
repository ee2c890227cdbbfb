"""The kernel that finds the best answer a run at a time."""

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ..jit import kernel, part
from ..scores import SUM_TOLERANCE

# The columns of the tables in `segments.Segments`.
STEP_WINDOWS, STEP_EDGES, STEP_SEGMENTS, STEP_ENDINGS = range(4)  # where each step's rows start
LABEL, LOW, HIGH, EARLIER = range(4)  # of a window: its slots, and one of the step before that has all but the last
WINDOW, NODE = 1, 2  # of an edge, which reads its LABEL after a window's best segment
SLOT, START = 1, 3  # of a segment, beside its LABEL and NODE

_LEAST_SUM = -1e7  # differences of running sums that go lower would lose more than 1e-9
_A_TIE = -1e-8


@part
def _shift(raw: Floats, scores: Floats, probabilities: bool, length: int, argmax: Ints, shifted: Floats) -> bool:
    """Each step's scores less their best, and the model's own labels. False if any number needs a closer look."""
    sound = True
    for step in range(length):
        best, most, least, total, top = 0, -np.inf, np.inf, 0.0, -np.inf
        for label in range(raw.shape[1]):
            value = raw[step, label]
            best = label if value > most else best
            most, least, total = max(most, value), min(least, value), total + value
            top = max(top, scores[step, label])
        for label in range(raw.shape[1]):
            shifted[step, label] = scores[step, label] - top
        argmax[step] = best
        sound &= (least >= 0) & (abs(total - 1) <= 0.9 * SUM_TOLERANCE) if probabilities else total < np.inf
        sound &= abs(top) < np.inf
    return sound


@kernel
def best_segments(
    steps: Ints,
    windows: Ints,
    edges: Ints,
    segments: Ints,
    by_slot: Ints,
    endings: Ints,
    nodes: int,
    labels: int,
    raw: Floats,
    scores: Floats,
    probabilities: bool,
    lengths: Ints,
    pins: Ints,
    codes: Ints,
    argmax: Ints,
    objective: Floats,
    status: Ints,
    left: Bools,
) -> None:
    index = np.uint32  # which spares the check for a negative one
    # A slot holds the worth of its segment's node, less the running sum of its label up to there.
    slots, worth, way_in = np.empty(len(segments)), np.empty(nodes), np.empty(nodes, np.int32)
    leader, lead = np.empty(len(windows), np.int32), np.empty(len(windows))
    shifted, sums, cut = np.empty((raw.shape[1], labels)), np.empty(labels + 1), np.empty(labels, np.int64)
    for example in range(len(raw)):
        length, answer = lengths[example], codes[example]
        answer[:], argmax[example], status[example], left[example] = -1, -1, 0, True
        if not _shift(raw[example], scores[example], probabilities, length, argmax[example], shifted):
            continue
        for step in range(length if len(pins) else 0):
            for label in range(labels if pins[example, step] >= 0 else 0):
                shifted[step, label] = shifted[step, label] if label == pins[example, step] else -np.inf
        sums[:], cut[:], worth[:] = 0, 0, -np.inf
        worth[0] = 0
        for step in range(length + 1):
            begun = steps[step + 1, STEP_SEGMENTS]
            for at in range(index(steps[step, STEP_SEGMENTS]), index(begun)):
                score = worth[index(segments[at, NODE])] - sums[index(segments[at, LABEL])]
                slots[index(segments[at, SLOT])] = score
            if step == length:
                break
            for at in range(index(steps[step, STEP_WINDOWS]), index(steps[step + 1, STEP_WINDOWS])):
                low, best, earlier = index(windows[at, LOW]), index(windows[at, HIGH] - 1), windows[at, EARLIER]
                if earlier >= 0 and leader[index(earlier)] >= low:
                    before = index(leader[index(earlier)])
                    best = before if slots[before] > slots[best] else best
                else:
                    most = slots[best]
                    for slot in range(low, best):
                        best, most = index(slot) if slots[slot] > most else best, max(most, slots[slot])
                leader[at], lead[at] = best, slots[best] + sums[index(windows[at, LABEL])]
            for at in range(index(steps[step, STEP_EDGES]), index(steps[step + 1, STEP_EDGES])):
                node, score = index(edges[at, NODE]), lead[index(edges[at, WINDOW])]
                score += shifted[step, index(edges[at, LABEL])]
                before, better = way_in[node], score > worth[node]
                way_in[node], worth[node] = before + (np.int32(at) - before) * better, max(score, worth[node])
            for label in range(labels):
                if shifted[step, label] > -np.inf:
                    sums[label] += shifted[step, label]
                    continue
                for at in range(cut[label], begun):  # no run of a forbidden label goes on
                    if segments[at, LABEL] == label:
                        slots[segments[at, SLOT]] = -np.inf
                cut[label] = begun

        segment, most = -1, -np.inf
        for ending in endings[steps[length, STEP_ENDINGS] : steps[length + 1, STEP_ENDINGS]]:
            score = slots[segments[ending, SLOT]] + sums[segments[ending, LABEL]]
            segment, most = ending if score > most else segment, max(most, score)
        if segment < 0 or sums.min() < _LEAST_SUM or most < _LEAST_SUM:
            continue
        end, total, changed = length, 0.0, False
        while True:
            start = segments[segment, START]
            answer[start:end] = segments[segment, LABEL]
            if not start:
                break
            edge, end = way_in[segments[segment, NODE]], start - 1
            answer[end], segment = edges[edge, LABEL], by_slot[leader[edges[edge, WINDOW]]]
        for step in range(length):
            total += scores[example, step, answer[step]]
            changed |= answer[step] != argmax[example, step]
        # The models' own labels have to stand if they tie with the best, which rounded sums cannot see to.
        objective[example], left[example] = total, not abs(total) < np.inf or (changed and most > _A_TIE)
