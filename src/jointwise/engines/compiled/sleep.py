"""Find the steps of a padded problem's plan that an example need not run, as they read only its padding."""

import numpy as np

from ...base.arrays import Array, Floats, Ints
from .plan import TERMS_AT, WIDTH, Plan
from .sources import ITSELF, READERS

_ALWAYS, _NEVER = -2, 1 << 40


def waking(plan: Plan, positions: Ints) -> Ints:
    """For each step and for its reader, the length above which it reads a cell that is there."""
    wakes = np.full((len(plan.steps), 2), _ALWAYS)
    # One early, as the first cell of padding may switch on a factor for the end.
    of_blocks, blocks = (positions - 1).tolist(), plan.terms[:, 1].tolist()
    for first, width in plan.steps[:, [TERMS_AT, WIDTH]].tolist():
        read = [block for block in blocks[first : first + width] if block >= 0]
        of_blocks.append(min([of_blocks[block] for block in read], default=_NEVER))
        for block in read:
            if block >= plan.decisions:
                wakes[block - plan.decisions, READERS] = of_blocks[-1]
    wakes[:, ITSELF] = of_blocks[plan.decisions :]
    return wakes


def idle_values(plan: Plan, sizes: Ints, summing: bool) -> Floats:
    """Each slot's value when every cell has its last label, which along the padded axis is the padding."""
    slots = np.zeros(plan.slots)
    slots[: sizes.sum()] = -np.inf
    slots[sizes.cumsum() - 1] = 0
    slots[len(plan.columns) : len(plan.columns) + len(plan.constants)] = plan.constants
    evaluate(plan, slots, np.add, np.logaddexp if summing else np.maximum)
    return slots


def evaluate(plan: Plan, slots: Array, join: np.ufunc, choose: np.ufunc) -> None:
    """Run the plan for one example, with any pair of operations and in any type of number."""
    for count, starts_at, indexes_at, width, terms_at, base in plan.steps.tolist():
        starts = plan.starts[starts_at : starts_at + count + 1]
        indexes = plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
        rows = join.reduce(slots[indexes + plan.terms[terms_at : terms_at + width, 0]], axis=1)
        slots[base : base + count] = choose.reduceat(rows, starts[:-1])
