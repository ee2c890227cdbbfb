"""Run a plan on arrays of scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..ground.problem import INFEASIBLE, OPTIMAL, Answers
from .plan import Plan
from .sources import EXCLUDED, IMPRECISE, ODD, Source

_SLOT_BYTES = 64
_TILE = 16
# An example that gives up more score than this to the rules is flagged, to be decoded again in float64.
_PRECISE_LOSS, _PRECISE_LOSS_A_DECISION = 1024.0, 32.0
_WORK_A_CALL = 60_000_000  # some tens of milliseconds, so that Ctrl-C and progress are prompt
_SCORES_A_CALL = 4_000_000  # bounds the copies that some inputs need


class Flagged(NamedTuple):
    """The examples that the caller has to look at again."""

    odd: Ints = np.zeros(0, int)
    imprecise: Ints = np.zeros(0, int)


def examples_a_call(plan: Plan) -> int:
    examples = min(_WORK_A_CALL // (plan.work + 1), _SCORES_A_CALL // (len(plan.columns) + 1), 1 << 15)
    return max(examples // _TILE, 1) * _TILE


def run(plan: Plan, sources: Sequence[Source], answers: Answers) -> Flagged:
    """Fill in the answers for the examples of a feasible plan, in float32 if no source is wider."""
    from .kernels import decode_tiles

    single = all(source.values.itemsize <= 4 for source in sources)
    dtype = np.float32 if single else np.float64
    arrays = [_readable(source.values, dtype) for source in sources]  # kept alive while the kernel holds addresses
    table, slots, first = [], plan.columns, 0
    for source, values in zip(sources, arrays, strict=True):
        rows, blocks, labels = values.shape
        table.append(
            (values.ctypes.data, values.strides[0] if rows > 1 else 0, blocks, labels, source.mode, source.repeats)
        )
        if source.codes is not None:
            slots = slots.copy() if slots is plan.columns else slots
            slots[first : first + blocks * labels] = (
                first + np.arange(blocks)[:, None] * labels + source.codes
            ).ravel()
        first += blocks * labels
    if first != len(slots):
        raise RuntimeError("the scores do not fill the plan's slots")

    written = plan.slots - len(slots) - len(plan.constants)
    codes, own, objective, flags = answers
    objective[:] = 0
    decode_tiles(
        np.array(table, np.int64).reshape(-1, 6),
        np.array([source.scale for source in sources], np.float64),
        slots,
        plan.steps,
        plan.terms,
        plan.starts,
        plan.indexes,
        plan.constants,
        plan.roots,
        _workspace(plan.slots + written + 2, dtype),
        written,
        -(_PRECISE_LOSS + _PRECISE_LOSS_A_DECISION * plan.decisions) if single else -np.inf,
        codes,
        own,
        objective,
        flags,
    )
    if not flags.any():  # which, as a status, is optimal
        return Flagged()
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
    memory = np.empty((slots + 1) * _SLOT_BYTES, np.uint8)
    start = -memory.ctypes.data % _SLOT_BYTES
    return memory[start : start + slots * _SLOT_BYTES].view(dtype)
