"""Merge the plans of a batch into waves: all the steps, of any example, that have one depth and one structure.

The examples' slots lie end to end in one buffer. So a batch of chains takes as many waves as its longest has links,
whatever their lengths, and the independent steps of a wide plan go together.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints, offsets, ranges, row_keys, runs
from ..compiled.plan import BASE, TERMS_AT, Plan
from .arrangement import Part


class Structure:
    """What steps share: the rows of each slot, and where each row's terms lie within the blocks that it reads."""

    def __init__(self, starts: Ints, indexes: Ints) -> None:
        self.slots, self.width = len(starts) - 1, indexes.shape[1]
        self._arrays = indexes.T[:, None].copy(), np.repeat(np.arange(self.slots), np.diff(starts))
        self._tensors: dict[torch.device, tuple[Tensor, ...]] = {}

    def on(self, device: torch.device) -> tuple[Tensor, ...]:
        """The indexes as [term, 1, row], and the slot of each row."""
        if device not in self._tensors:
            with torch.inference_mode(False):  # they outlive the call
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
    structures = []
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

    def __init__(self, parts: Sequence[Part], shape: Sequence[int], device: torch.device) -> None:
        cells = shape[0] * shape[1]
        numbers: dict[Structure, int] = {}
        none = np.zeros(0, int)
        constants, sources, roots, bases, steps = [np.zeros(1)], [none], [none], [none], [np.zeros((0, 5), int)]
        slots = terms = 0
        next_constant = cells + 1
        for prepared, rows, places in parts:
            plan = prepared.plan
            assert plan is not None
            outline, scores, firsts = _outline(plan), len(plan.columns), slots + plan.slots * np.arange(len(rows))
            own = np.full((len(rows), plan.slots), cells)
            own[:, :scores] = np.arange(cells).reshape(shape) if places is None else places
            own[:, scores : scores + len(plan.constants)] = next_constant + np.arange(len(plan.constants))
            sources.append(own.ravel())
            constants.append(plan.constants)
            roots.append((firsts[:, None] + plan.steps[plan.roots, BASE]).ravel())
            bases.append((firsts[:, None] + plan.terms[:, 0]).ravel())
            kinds = np.array([numbers.setdefault(each, len(numbers)) for each in outline.structures], int)
            first_terms = terms + len(plan.terms) * np.arange(len(rows))[:, None] + plan.steps[:, TERMS_AT]
            outputs = firsts[:, None] + plan.steps[:, BASE]
            fields = np.broadcast_arrays(outline.depths, kinds[outline.kinds], first_terms, outputs, rows[:, None])
            steps.append(np.stack(fields, axis=2).reshape(-1, 5))
            slots, terms, next_constant = slots + own.size, terms + bases[-1].size, next_constant + len(plan.constants)

        joined = np.concatenate(steps)
        order, starts = runs(row_keys(joined[:, :2]))
        _, kind_of_step, first_terms, outputs, examples = joined[order].T
        structures = list(numbers)
        widths = np.array([each.width for each in structures], int)[kind_of_step]
        counts = np.array([each.slots for each in structures], int)[kind_of_step]

        def moved(indexes: Ints) -> Tensor:
            return torch.as_tensor(np.ascontiguousarray(indexes), device=device)

        # Each slot starts as an element of the flat table, followed by these constants.
        self.sources, self.constants = moved(np.concatenate(sources)), np.concatenate(constants)
        self.roots = moved(np.concatenate(roots))
        self.examples = moved(examples)  # of each step, in the order of the waves
        read = moved(np.concatenate(bases)[ranges(first_terms, widths)]).split(
            np.diff(offsets(widths)[starts]).tolist()
        )
        written = moved(ranges(outputs, counts)).split(np.diff(offsets(counts)[starts]).tolist())
        self.waves = []
        for kind, own_bases, own_outputs in zip(kind_of_step[starts[:-1]].tolist(), read, written, strict=True):
            structure = structures[kind]
            by_term = own_bases.view(-1, structure.width).T[:, :, None]
            self.waves.append(Wave(by_term, *structure.on(device), own_outputs.view(-1, structure.slots)))
