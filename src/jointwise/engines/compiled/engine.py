"""Run a plan on arrays of scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers
from .plan import Plan
from .sources import EXCLUDED, IMPRECISE, ODD, SLOT_BYTES, Source

_TILE = 16
# An example that gives up more score than this to the rules is flagged, to be decoded again in float64.
_PRECISE_LOSS, _PRECISE_LOSS_A_DECISION = 1024.0, 32.0
_PRECISE_SPREAD = 128.0  # lower, since a rounded sum shows in a marginal and not only in a near tie
NOTHING = np.zeros(0)
_WORK_A_CALL = 60_000_000  # some tens of milliseconds, so that Ctrl-C and progress are prompt
_SCORES_A_CALL = 4_000_000  # bounds the copies that some inputs need


class Flagged(NamedTuple):
    """The examples that the caller has to look at again."""

    odd: Ints = np.zeros(0, int)
    imprecise: Ints = np.zeros(0, int)


_NONE_FLAGGED = Flagged()


def examples_a_call(plan: Plan) -> int:
    examples = min(_WORK_A_CALL // (plan.work + 1), _SCORES_A_CALL // (len(plan.columns) + 1), 1 << 15)
    return max(examples // _TILE, 1) * _TILE


def best(plan: Plan, sources: Sequence[Source], answers: Answers, margins: Floats = NOTHING) -> Flagged:
    """Fill in the best answers for the examples of a feasible plan, in float32 if no source is wider.

    If `margins` is given, fill it with how far the next best answer falls short.
    """
    from .best_kernel import best_tiles

    margins.fill(np.inf)
    written = plan.slots - len(plan.columns) - len(plan.constants)
    precise_loss = _PRECISE_LOSS + _PRECISE_LOSS_A_DECISION * plan.decisions
    return _run(best_tiles, plan, sources, precise_loss, answers, written, (written, answers.codes, margins))


def float_type(sources: Sequence[Source]) -> type[np.floating]:
    return np.float32 if all(source.values.itemsize <= 4 for source in sources) else np.float64


def spread(
    plan: Plan, sources: Sequence[Source], summing: bool, answers: Answers, shares: Floats, rough: bool = False
) -> Flagged:
    """Fill in the share of each score and constant, as [example, slot] in the sources' float type.

    Summing, the shares are marginals and the objective is the log partition function. Otherwise a share is how far the
    best answer that uses the slot falls short of the best of all. Of the answers, the codes are left alone.

    If `rough`, an example is flagged as imprecise only once float32 would spoil a gradient, at about 1e-4.
    """
    from .spread_kernel import spread_tiles

    precise_loss = _PRECISE_LOSS if rough else _PRECISE_SPREAD
    return _run(spread_tiles, plan, sources, precise_loss, answers, plan.slots, (plan.slots, summing, shares))


def _run(
    kernel: Callable[..., None],
    plan: Plan,
    sources: Sequence[Source],
    precise_loss: float,
    answers: Answers,
    extra_slots: int,
    arguments: tuple[object, ...],
) -> Flagged:
    dtype = float_type(sources)
    arrays = [_readable(source.values, dtype) for source in sources]  # kept alive while the kernel holds addresses
    table, slots, biases, first = [], plan.columns, NOTHING, 0
    for (_, mode, _, codes, repeats, bias), values in zip(sources, arrays, strict=True):
        rows, blocks, labels = values.shape
        stride, own = values.strides[0] if rows > 1 else 0, slice(first, first + blocks * labels)
        table.append((values.ctypes.data, stride, blocks, labels, mode, repeats, bias is not None))
        if codes is not None:
            slots = slots.copy() if slots is plan.columns else slots
            slots[own] = (first + np.arange(blocks)[:, None] * labels + codes).ravel()
        if bias is not None:
            biases = biases if len(biases) else np.zeros(len(slots))
            biases[own].reshape(blocks, labels)[:] = bias
        first = own.stop
    if first != len(slots):
        raise RuntimeError("the scores do not fill the plan's slots")

    codes, own_codes, objective, flags = answers
    objective[:] = 0
    kernel(
        np.array(table, np.int64).reshape(-1, 7),
        np.array([source.scale for source in sources], np.float64),
        biases,
        slots,
        plan.steps,
        plan.terms,
        plan.starts,
        plan.indexes,
        plan.constants,
        plan.roots,
        _workspace(plan.slots + extra_slots + 2, dtype),
        -precise_loss if dtype is np.float32 else -np.inf,
        own_codes,
        objective,
        flags,
        *arguments,
    )
    if not np.count_nonzero(flags):  # which, as a status, is optimal
        return _NONE_FLAGGED
    flagged, excluded = Flagged((flags & ODD).nonzero()[0], (flags & IMPRECISE).nonzero()[0]), (flags & EXCLUDED) > 0
    codes[excluded], objective[excluded], flags[:] = -1, np.nan, np.where(excluded, INFEASIBLE, OPTIMAL)
    return flagged


def _readable(values: Floats, dtype: type[np.floating]) -> Floats:
    """The array itself if each example's numbers lie side by side, else a copy in which they do."""
    if values.dtype == dtype and (values.flags.c_contiguous or values[:1].flags.c_contiguous):
        return values
    return np.ascontiguousarray(values, dtype)


def _workspace(slots: int, dtype: type[np.floating]) -> Floats:
    """Slots aligned to cache lines."""
    memory = np.empty((slots + 1) * SLOT_BYTES, np.uint8)
    start = -memory.ctypes.data % SLOT_BYTES
    return memory[start : start + slots * SLOT_BYTES].view(dtype)
