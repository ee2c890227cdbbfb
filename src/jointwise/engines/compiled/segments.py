"""A diagram along one sequence, read a run of equal labels at a time, as in semi-Markov Viterbi.

Most states of a rule on durations only count how long a run has lasted, and have one way in. Only the other states, the
*nodes*, are worked out. A *segment* starts at a node and repeats one label, so that what it has added by any later step
is a difference of that label's running sums. The segments that may end at a step lie side by side, as a *window*.
"""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, offsets, row_keys
from ...ground.diagrams import TRUE, Diagram
from ...ground.problem import Answers, Problem
from ..interface import Bound, Solver
from ..plans.plan import Plan
from ..plans.solver import PlanSolver
from ..run import Run
from ..scores import ADDITIVE, LOGITS, Block, Inputs, Scores, as_inputs

_TERMS_A_SEGMENT = 12  # the terms that a plan sums for each example, in the time that one segment or edge takes
_NO_PINS = np.zeros((0, 0), np.int32)


class Segments(NamedTuple):
    """These are a diagram's segments as flat arrays, for the kernel."""

    steps: Ints
    windows: Ints
    edges: Ints
    segments: Ints  # in the order of their starts
    by_slot: Ints  # the segment in each slot
    endings: Ints  # the segments with which an example of each length may end
    nodes: int
    labels: int  # which is also the label of a segment that never gets beyond its node

    @property
    def work(self) -> int:
        return len(self.windows) + len(self.edges) + len(self.segments)

    def best(self, block: Block, lengths: Ints | None, pins: Ints | None) -> tuple[Answers, Bools]:
        """Also which examples it leaves to the plan: those with no answer, and those whose numbers need care."""
        from .segment_kernel import best_segments

        raw = np.ascontiguousarray(block.by_code(), np.float64)
        with np.errstate(all="ignore"):  # padding may hold anything
            scores: Floats = np.ascontiguousarray(block._replace(values=raw, codes=None).additive())
        answers, left = Answers.empty(len(raw), len(self.steps) - 2), np.zeros(len(raw), bool)
        sizes = np.full(len(raw), raw.shape[1]) if lengths is None else lengths.astype(np.int64, copy=False)
        known = _NO_PINS if pins is None else np.ascontiguousarray(pins, np.int32)
        best_segments(*self, raw, scores, block.mode not in (ADDITIVE, LOGITS), sizes, known, *answers[:4], left)
        return answers, left


class SegmentSolver(PlanSolver):
    """A plan's solver that finds best answers by segments, where that is quicker or `always` asks for it."""

    def __init__(self, problem: Problem, plan: Plan, diagram: Diagram, always: bool) -> None:
        super().__init__(problem, plan)
        self._diagram = diagram
        self._most_work = sys.maxsize if always else plan.work // _TERMS_A_SEGMENT

    @cached_property
    def _segments(self) -> Segments | None:
        found = segments_of(self._diagram, self.problem.positions is not None, self._most_work // 3)
        return found if found and found.work <= self._most_work else None

    def _segments_for(self, inputs: Inputs) -> Segments | None:
        segments = self._segments
        examples, _, labels = inputs.blocks[0].values.shape
        return segments if segments and (examples, labels) == (inputs.size, segments.labels) else None

    def best(self, scores: Scores, run: Run) -> Answers:
        inputs = as_inputs(self.problem, scores)
        segments = self._segments_for(inputs)
        if segments is None:
            return super().best(inputs, run)
        answers, left = segments.best(inputs.blocks[0], inputs.lengths, inputs.pins)
        again = np.flatnonzero(left)
        if len(again):
            answers.put(again, super().best(inputs.take(again), run))
        return answers

    def bind(self, inputs: Inputs, summing: bool = False) -> Bound | None:
        return None if not summing and self._segments_for(inputs) else super().bind(inputs, summing)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return self  # all its rules are hard


def is_one_sequence(problem: Problem) -> bool:
    """With only hard rules, and no spare label but for padding."""
    layouts, positions = list(problem.layouts.values()), problem.positions
    if len(layouts) != 1 or problem.factors or any(family.penalties is not None for family in problem.families):
        return False
    if len(set(problem.sizes.tolist())) != 1:
        return False
    return positions is None or (layouts[0].spare == 1 and np.array_equal(positions, np.arange(len(positions))))


def segments_of(diagram: Diagram, padded: bool, most_nodes: int) -> Segments | None:
    labels = diagram.layers[0].shape[1] - padded
    last = np.zeros((2, labels + padded), np.int32)
    may_end = [np.arange(2) == TRUE]
    for layer in reversed(diagram.layers):
        may_end.append(may_end[-1][layer[:, labels]] if padded else np.zeros(len(layer), bool))

    # For each state that can be reached: its node or -1, and else its segment and the label of that.
    states, node, segment, label = (np.array([each]) for each in (diagram.start, 0, -1, -1))
    nodes, made, segments, edges, endings = 1, 0, [], [], []
    for step, layer in enumerate([*diagram.layers, last]):
        moves = layer[states, :labels]
        source, read = np.nonzero(moves)
        target = moves[source, read]
        ways_in = np.bincount(target)
        goes_on = (ways_in[target] == 1) & ((node[source] >= 0) | (label[source] == read))
        begins = np.flatnonzero(goes_on & (node[source] >= 0))
        carried = segment[source]
        carried[begins] = segment[source[begins]] = made + np.arange(len(begins))
        idle = np.flatnonzero(segment < 0)
        segment[idle] = made + len(begins) + np.arange(len(idle))
        made += len(begins) + len(idle)
        origins = np.concatenate([source[begins], idle])
        segments.append(
            (np.append(read[begins], np.full(len(idle), labels)), node[origins], np.full(len(origins), step))
        )
        endings.append(segment[may_end.pop()[states]])

        onward, ending = np.flatnonzero(goes_on), np.flatnonzero(~goes_on)
        ways_in[target[onward]] = 0
        joined, numbers = np.flatnonzero(ways_in), nodes - 1 + np.cumsum(ways_in > 0)
        edges.append((numbers[target[ending]], read[ending], segment[source[ending]]))
        states, none = np.concatenate([joined, target[onward]]), np.full(len(joined), -1)
        node = np.concatenate([numbers[joined], np.full(len(onward), -1)])
        segment, label = np.concatenate([none, carried[onward]]), np.concatenate([none, read[onward]])
        nodes = nodes + len(joined)
        if nodes > most_nodes:
            return None
    return _in_windows(segments, edges, endings, nodes, labels)


def _in_windows(
    by_step: list[tuple[Ints, Ints, Ints]],
    edges: list[tuple[Ints, Ints, Ints]],
    endings: list[Ints],
    nodes: int,
    labels: int,
) -> Segments | None:
    label, origin, start = map(np.concatenate, zip(*by_step, strict=True))
    node, read, segment = map(np.concatenate, zip(*edges, strict=True))
    if not len(node):
        return None
    step = np.repeat(np.arange(len(edges)), [len(each[0]) for each in edges])
    # Segments of one label that start together go on separate tracks, and a track's slots are in the order of time.
    keys = label * len(edges) + start
    order = np.argsort(keys, kind="stable")
    track = np.empty(len(keys), int)
    track[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    by_slot = np.lexsort([start, track, label])
    slot_of = np.argsort(by_slot)

    order = np.argsort(row_keys(np.column_stack([node, read, slot_of[segment]])), kind="stable")
    node, read, segment, step = node[order], read[order], segment[order], step[order]
    slot, segment_label = slot_of[segment], label[segment]
    together = (np.diff(node) == 0) & (np.diff(read) == 0) & (np.diff(segment_label) == 0) & (np.diff(slot) == 1)
    firsts = np.flatnonzero(np.append(True, ~together))
    node, read, step, segment_label, low = node[firsts], read[firsts], step[firsts], segment_label[firsts], slot[firsts]
    high, span = low + np.diff(firsts, append=len(slot)), len(label) + 1
    if len(edges) * span**2 >= 2**62:
        return None
    keys, kept, window = np.unique((step * span + high) * span + low, return_index=True, return_inverse=True)
    wanted = keys - span * span - span
    earlier = np.searchsorted(keys, wanted, "right") - 1
    earlier[keys[earlier] // span != wanted // span] = -1

    bounds = np.arange(len(edges) + 1)
    steps = [np.searchsorted(each, bounds) for each in (step[kept], step, start)]
    tables = (
        [*steps, offsets(np.array(list(map(len, endings))))],
        [segment_label[kept], low[kept], high[kept], earlier],
        [read, window, node],
        [label, slot_of, origin, start],
    )
    steps_, windows, edges_, segments = (np.stack(columns, axis=1).astype(np.int32) for columns in tables)
    return Segments(steps_, windows, edges_, segments, by_slot, np.concatenate(endings), nodes, labels)
