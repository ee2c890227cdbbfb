"""Run plans with tensor operations alone, on any device, in waves: all the steps of one depth and one structure.

The examples' slots lie end to end in one buffer. So a batch of chains takes as many waves as its longest has links,
whatever their lengths, and the independent steps of a wide plan go together.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Floats, Ints, offsets, ranges, row_keys, runs
from ...engines.plans.plan import BASE, TERMS_AT, Plan
from .arrangement import Placed

# The fields of a step of one example.
_DEPTH, _KIND, _FIRST_TERM, _OUTPUT, _EXAMPLE = range(5)


class StepStructure:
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
    """A wave is the steps of one depth and one structure, which run together."""

    bases: Tensor  # [term, step, 1]: where the blocks that each step reads start
    indexes: Tensor  # [term, 1, row]
    slot_of_row: Tensor  # [row]
    outputs: Tensor  # [step, slot]

    def terms(self) -> Tensor:
        """The slot of each term, as [term, step, row]. It is large, so it is not kept."""
        return self.bases + self.indexes


class _Outline(NamedTuple):
    """This gives the depth and the structure of each step of a plan."""

    depths: Ints  # [step]
    kinds: Ints  # [step], into the structures
    structures: list[StepStructure]


# Both forget a plan when the planner does.
_outlines: dict[int, _Outline] = {}
_structures: weakref.WeakValueDictionary[tuple[bytes, bytes], StepStructure] = weakref.WeakValueDictionary()


def _outline(plan: Plan) -> _Outline:
    key = id(plan.steps)
    if key in _outlines:
        return _outlines[key]
    blocks = (plan.terms[:, 1] - plan.decisions).tolist()
    numbers: dict[int, int] = {}
    depths: list[int] = []
    structures: list[StepStructure] = []
    for slots, starts_at, indexes_at, width, terms_at, _ in plan.steps.tolist():
        depths.append(max((depths[step] + 1 for step in blocks[terms_at : terms_at + width] if step >= 0), default=0))
        if starts_at not in numbers:
            numbers[starts_at] = len(structures)
            starts = plan.starts[starts_at : starts_at + slots + 1]
            indexes = plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
            structures.append(
                _structures.setdefault((starts.tobytes(), indexes.tobytes()), StepStructure(starts, indexes))
            )
    kinds = [numbers[starts_at] for _, starts_at, *_ in plan.steps.tolist()]
    _outlines[key] = _Outline(np.array(depths, int), np.array(kinds, int), structures)
    weakref.finalize(plan.steps, _outlines.pop, key, None)
    return _outlines[key]


class Schedule:
    """A schedule orders into waves the steps of parts that have feasible plans, in a table of the given shape."""

    def __init__(self, parts: Sequence[Placed], shape: Sequence[int], device: torch.device) -> None:
        self._device, cells = device, shape[0] * shape[1]
        kinds: dict[StepStructure, int] = {}
        none = np.zeros(0, int)
        sources = [none]
        roots = [none]
        bases = [none]
        steps = [none.reshape(5, 0)]
        self.constants = [0.0]
        slots = terms = 0
        for part in parts:
            plan, rows = part.solver.plan, part.rows
            assert plan is not None
            outline = _outline(plan)
            scores = len(plan.columns)
            members = np.arange(len(rows))[:, None]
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
            slots = slots + slot_sources.size
            terms = terms + bases[-1].size
        # What each slot starts as: an element of the flat table or, past its end, one of the constants.
        self.sources = self._moved(np.concatenate(sources))
        self.roots = self._moved(np.concatenate(roots))
        fields = np.concatenate(steps, axis=1)
        order, starts = runs(row_keys(fields[[_DEPTH, _KIND]].T))
        self.examples: Ints = fields[_EXAMPLE, order]  # of each step, in the order of the waves
        self.waves = list(self._waves(fields[:, order], starts, list(kinds), np.concatenate(bases)))

    def _waves(self, steps: Ints, starts: Ints, structures: Sequence[StepStructure], bases: Ints) -> Iterator[Wave]:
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


class Sweep:
    """A sweep is one pass up the parts' plans, with log-sum-exp if `summing` and else with max."""

    def __init__(self, table: Tensor, parts: Sequence[Placed], summing: bool) -> None:
        self._table = table
        self._bans, feasible = np.zeros(len(table)), []  # -inf where the rules alone leave no answer
        for part in parts:
            if part.solver.plan and part.solver.plan.feasible:
                feasible.append(part)
            else:
                self._bans[part.rows] = -np.inf
        self._schedule = schedule = Schedule(feasible, table.shape, table.device)
        # For each wave, as [step, row]: each row's part in its slot.
        self._weights: list[Tensor] = []
        work = self._to_slots(table, table.new_tensor(schedule.constants))
        peaks = [table.new_zeros(0)]
        for wave in schedule.waves:
            values, weights = (_log_sum_exp if summing else _maximum)(wave, _row_sums(work, wave))
            # An answer takes just one slot of each step, so their best can be set aside. That keeps float32 precise
            # along a chain, and leaves each root at 0.
            peaks.append(values.amax(dim=1))
            work[wave.outputs] = values - peaks[-1].nan_to_num(neginf=0)[:, None]
            self._weights.append(weights)
        self._peaks = torch.cat(peaks)

    def totals(self) -> Floats:
        """Each example's log partition function, or its best objective; -inf if it has no valid answer."""
        return self._bans + np.bincount(self._schedule.examples, self._peaks.cpu().numpy(), len(self._bans))

    def marginals(self) -> Tensor:
        """The gradient of each example's total in its row of the table: marginals, or the best answer's counts."""
        return self._to_table(self._slot_marginals())

    def change_of_marginals(self, direction: Tensor) -> Tensor:
        """The derivative of summed marginals as the table moves in a direction.

        They are a gradient, so their Jacobian is symmetric, and this is also their backward pass.
        """
        waves = self._schedule.waves
        marginals = self._slot_marginals()
        moves = self._to_slots(direction, direction.new_zeros(len(self._schedule.constants)))
        for wave, weights in zip(waves, self._weights, strict=True):
            moves[wave.outputs] = _slot_sums(wave, weights * _row_sums(moves, wave))
        changes = torch.zeros_like(marginals)
        for wave, weights in zip(waves[::-1], self._weights[::-1], strict=True):
            lead = _row_sums(moves, wave) - _of_slot(moves, wave)
            _add_to_terms(changes, wave, weights * (_of_slot(changes, wave) + _of_slot(marginals, wave) * lead))
        return self._to_table(changes)

    def _slot_marginals(self) -> Tensor:
        marginals = self._table.new_zeros(len(self._schedule.sources)).index_fill_(0, self._schedule.roots, 1)
        for wave, weights in zip(self._schedule.waves[::-1], self._weights[::-1], strict=True):
            _add_to_terms(marginals, wave, weights * _of_slot(marginals, wave))
        return marginals

    def _to_slots(self, table: Tensor, constants: Tensor) -> Tensor:
        return torch.cat([table.reshape(-1), constants]).index_select(0, self._schedule.sources)

    def _to_table(self, slots: Tensor) -> Tensor:
        cells = self._table.numel()
        flat = slots.new_zeros(cells + len(self._schedule.constants)).index_add_(0, self._schedule.sources, slots)
        return flat[:cells].view(self._table.shape)


def _row_sums(work: Tensor, wave: Wave) -> Tensor:
    terms = wave.terms()
    return work.index_select(0, terms.reshape(-1)).view(terms.shape).sum(dim=0)


def _add_to_terms(work: Tensor, wave: Wave, rows: Tensor) -> None:
    terms = wave.terms()
    work.scatter_add_(0, terms.reshape(-1), rows.expand(terms.shape).reshape(-1))


def _by_row(wave: Wave, slots: Tensor) -> Tensor:
    return slots.index_select(1, wave.slot_of_row)


def _of_slot(work: Tensor, wave: Wave) -> Tensor:
    return _by_row(wave, work.take(wave.outputs))


def _slot_sums(wave: Wave, rows: Tensor) -> Tensor:
    return rows.new_zeros(wave.outputs.shape).scatter_add_(1, wave.slot_of_row.expand_as(rows), rows)


def _slot_maxima(wave: Wave, rows: Tensor, least: float) -> Tensor:
    return rows.new_full(wave.outputs.shape, least).scatter_reduce_(1, wave.slot_of_row.expand_as(rows), rows, "amax")


def _log_sum_exp(wave: Wave, rows: Tensor) -> tuple[Tensor, Tensor]:
    # With a finite floor, a slot that nothing can reach comes out as -inf with weights of 0, and not as NaN.
    top = _slot_maxima(wave, rows, torch.finfo(rows.dtype).min)
    weights = rows.sub_(_by_row(wave, top)).exp_()
    sums = _slot_sums(wave, weights)
    return sums.log() + top, weights.div_(_by_row(wave, sums.clamp_min(1)))


def _maximum(wave: Wave, rows: Tensor) -> tuple[Tensor, Tensor]:
    top = _slot_maxima(wave, rows, -math.inf)
    # Of equal rows, the first wins.
    precedence = torch.arange(rows.shape[1], 0, -1, device=rows.device) * (rows == _by_row(wave, top))
    return top, precedence == _by_row(wave, _slot_maxima(wave, precedence, 0))
