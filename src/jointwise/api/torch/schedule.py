"""Merge the plans of a batch into waves: all the steps, of any example, that have one depth and one structure.

The examples' slots lie end to end in one buffer. So a batch of chains takes as many waves as its longest has links,
whatever their lengths, and the independent steps of a wide plan go together.
"""

import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Ints, offsets, ranges, row_keys, runs
from ...engines.plans.plan import BASE, TERMS_AT, Plan
from .arrangement import Placed

# The fields of a step of one example.
_DEPTH, _KIND, _FIRST_TERM, _OUTPUT, _EXAMPLE = range(5)


class Structure:
    """What steps share: the rows of each slot, and where each row's terms lie within the blocks that it reads."""

    def __init__(self, starts: Ints, indexes: Ints) -> None:
        self.slots, self.width = len(starts) - 1, indexes.shape[1]
        self._arrays = indexes.T[:, None].copy(), np.repeat(np.arange(self.slots), np.diff(starts))
        self._tensors: dict[torch.device, tuple[Tensor, ...]] = {}

    def on(self, device: torch.device) -> tuple[Tensor, ...]:
        """The indexes as [term, 1, row], and the slot of each row."""
        if device not in self._tensors:
            self._tensors[device] = tuple(torch.tensor(a, dtype=torch.int64, device=device) for a in self._arrays)
        return self._tensors[device]


class Wave(NamedTuple):
    bases: Tensor  # [term, step, 1]: where the blocks that each step reads start
    indexes: Tensor  # [term, 1, row]
    slot_of_row: Tensor  # [row]
    outputs: Tensor  # [step, slot]

    def terms(self) -> Tensor:
        """The slot of each term, as [term, step, row]. It is large, so it is not kept."""
        return self.bases + self.indexes


class _Outline(NamedTuple):
    depths: Ints  # [step]
    kinds: Ints  # [step], into the structures
    structures: list[Structure]


# Both forget a plan when the planner does.
_outlines: dict[int, _Outline] = {}
_structures: weakref.WeakValueDictionary[tuple[bytes, bytes], Structure] = weakref.WeakValueDictionary()


def _outline(plan: Plan) -> _Outline:
    if (key := id(plan.steps)) in _outlines:
        return _outlines[key]
    blocks = (plan.terms[:, 1] - plan.decisions).tolist()
    numbers: dict[int, int] = {}
    depths: list[int] = []
    structures: list[Structure] = []
    for slots, starts_at, indexes_at, width, terms_at, _ in plan.steps.tolist():
        depths.append(max((depths[step] + 1 for step in blocks[terms_at : terms_at + width] if step >= 0), default=0))
        if starts_at not in numbers:
            numbers[starts_at] = len(structures)
            starts = plan.starts[starts_at : starts_at + slots + 1]
            indexes = plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
            structures.append(_structures.setdefault((starts.tobytes(), indexes.tobytes()), Structure(starts, indexes)))
    kinds = [numbers[starts_at] for _, starts_at, *_ in plan.steps.tolist()]
    _outlines[key] = _Outline(np.array(depths, int), np.array(kinds, int), structures)
    weakref.finalize(plan.steps, _outlines.pop, key, None)
    return _outlines[key]


class Schedule:
    """For parts that have feasible plans, in a table of the given shape."""

    def __init__(self, parts: Sequence[Placed], shape: Sequence[int], device: torch.device) -> None:
        self._device, cells = device, shape[0] * shape[1]
        kinds: dict[Structure, int] = {}
        none = np.zeros(0, int)
        sources, roots, bases, steps = [none], [none], [none], [none.reshape(5, 0)]
        self.constants = [0.0]
        slots = terms = 0
        for part in parts:
            plan, rows = part.solver.plan, part.rows
            assert plan is not None
            outline, scores, members = _outline(plan), len(plan.columns), np.arange(len(rows))[:, None]
            slot_sources = np.full((len(rows), plan.slots), cells)
            slot_sources[:, :scores] = part.positions(shape[1])
            slot_sources[:, scores:][:, : len(plan.constants)] += len(self.constants) + np.arange(len(plan.constants))
            self.constants += plan.constants.tolist()
            firsts = slots + plan.slots * members
            fields = np.empty((5, len(rows), len(plan.steps)), int)
            fields[_DEPTH], fields[_EXAMPLE] = outline.depths, rows[:, None]
            fields[_KIND] = np.array([kinds.setdefault(each, len(kinds)) for each in outline.structures])[outline.kinds]
            fields[_FIRST_TERM] = terms + len(plan.terms) * members + plan.steps[:, TERMS_AT]
            fields[_OUTPUT] = firsts + plan.steps[:, BASE]
            steps.append(fields.reshape(5, -1))
            sources.append(slot_sources.ravel())
            roots.append(fields[_OUTPUT][:, plan.roots].ravel())
            bases.append((firsts + plan.terms[:, 0]).ravel())
            slots, terms = slots + slot_sources.size, terms + bases[-1].size
        # What each slot starts as: an element of the flat table or, past its end, one of the constants.
        self.sources = self._moved(np.concatenate(sources))
        self.roots = self._moved(np.concatenate(roots))
        fields = np.concatenate(steps, axis=1)
        order, starts = runs(row_keys(fields[[_DEPTH, _KIND]].T))
        self.examples: Ints = fields[_EXAMPLE, order]  # of each step, in the order of the waves
        self.waves = list(self._waves(fields[:, order], starts, list(kinds), np.concatenate(bases)))

    def _waves(self, steps: Ints, starts: Ints, structures: Sequence[Structure], bases: Ints) -> Iterator[Wave]:
        """Each run of steps as views of two arrays, since every copy to a device has a fixed cost."""
        widths = np.array([each.width for each in structures], int)[steps[_KIND]]
        slots = np.array([each.slots for each in structures], int)[steps[_KIND]]
        read = self._moved(bases[ranges(steps[_FIRST_TERM], widths)]).tensor_split(offsets(widths)[starts[1:]].tolist())
        written = self._moved(ranges(steps[_OUTPUT], slots)).tensor_split(offsets(slots)[starts[1:]].tolist())
        for number, kind in enumerate(steps[_KIND, starts[:-1]].tolist()):
            structure = structures[kind]
            indexes, slot_of_row = structure.on(self._device)
            by_term = read[number].view(-1, structure.width).T[:, :, None].contiguous()
            yield Wave(by_term, indexes, slot_of_row, written[number].view(-1, structure.slots))

    def _moved(self, indexes: Ints) -> Tensor:
        return torch.as_tensor(indexes, device=self._device)
