"""Run plans with tensor operations alone, on any device. The derivatives are written out, so no graph is kept."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...base.arrays import Floats
from .arrangement import Placed
from .schedule import Schedule, Wave


class Sweep:
    """One pass up the parts' plans, with log-sum-exp if `summing` and else with max."""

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
        work, peaks = self._to_slots(table, table.new_tensor(schedule.constants)), [table.new_zeros(0)]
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
        waves, marginals = self._schedule.waves, self._slot_marginals()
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
