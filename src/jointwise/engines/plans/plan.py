"""A plan is a problem's sums written out as flat index arrays, which a kernel on any device can run.

With max it gives the best answer, and with log-sum-exp the partition function. Run backwards, it gives marginals.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints

# The columns of `Plan.steps`.
SLOTS, STARTS_AT, INDEXES_AT, WIDTH, TERMS_AT, BASE = range(6)

# What the kernels of a CPU and their callers agree on.
SLOT_BYTES = 64  # one value for each example of a tile

# The columns of the kernel's table of sources, which has a row for each block of scores.
ADDRESS, STRIDE = range(2)
GIVEN, BLOCKS = range(2, 4)  # how many cells the array has, and how many the problem: the rest are padding
LABELS, SIZE = range(4, 6)  # how many columns a cell has, and how many slots: the rest are spare labels
MODE, REPEATS, BIASED = range(6, 9)
LENGTH = 1  # follows ADDRESS in the rows before the sources, which say where the `Tables` are

UNSHIFTED = -1  # the mode of a padded problem's factor, whose spare tuples have to stay at 0

# The columns of the table of when blocks wake. A step runs if a tile has an example that is longer than its own entry;
# if only its reader does, its slots take the values that they have in padding. A block that nothing reads is left out.
ITSELF, READER = range(2)

# What the kernel flags about an example.
SUSPECT = 1  # its input may be invalid
IMPRECISE = 2  # the rules cost it so much score that float32 may have lost the rest
EXCLUDED = 4  # it has no valid answer

_ALWAYS, _NEVER = -2, 1 << 40


class Plan(NamedTuple):
    """A plan is a list of steps over numbered slots, each of which holds one number for an example.

    The slots hold the problem's vector of scores, then the constants, then what the steps write, in order. A step
    writes SLOTS slots from BASE on. Its slot i is the max, or the log-sum-exp, of its rows from `starts[STARTS_AT + i]`
    up to `starts[STARTS_AT + i + 1]`. Its row r is the sum, over t below WIDTH, of the slots

        terms[TERMS_AT + t, 0] + indexes[INDEXES_AT + r * WIDTH + t]

    The total is the sum of the roots' slots. Each valid answer is one choice of rows under the roots, and no more than
    one. Steps of the same structure share their starts and indexes, so a long chain costs a few numbers a link.
    """

    steps: Ints  # [step, column]
    # [term, (base, block)]. The block says whose slots the term reads: a variable's, a step's (numbered after the
    # variables), or -1 for a factor's or the constants. One term reads each variable and each step but the roots.
    terms: Ints
    starts: Ints
    indexes: Ints
    constants: Floats  # what soft rules charge, negated
    charged: Ints  # [constant]: the family whose penalties it is
    roots: Ints  # the steps that have one slot, which is the total of an independent component
    columns: Ints  # 0, 1, ... for each slot that holds a score
    decisions: int  # how many variables the problem has
    slots: int
    work: int  # how many terms it sums for one example
    feasible: bool  # false if no answer keeps the hard rules, whatever the scores


class Tables(NamedTuple):
    """These are the arrays that a CPU's kernel reads for blocks of one form. The first six are the plan's."""

    steps: Ints
    terms: Ints  # flattened
    starts: Ints
    indexes: Ints
    constants: Floats
    roots: Ints
    scales: Floats  # [source]
    biases: Floats  # [slot of a score], if any source has them
    columns: Ints  # the slot of each column of the sources
    # The rest are empty unless the problem is padded.
    positions: Ints  # [variable], along the padded axis
    variable_wakes: Ints  # [variable]: the length above which it is read
    step_wakes: Ints  # [step, (ITSELF, READER)]
    idle: Floats  # [slot]: its value in padding


def waking(plan: Plan, positions: Ints) -> Ints:
    """For each block of a padded plan, and for its reader, the length above which it reads a cell that is there."""
    wakes = np.full((plan.decisions + len(plan.steps), 2), _ALWAYS)
    # One early, as the first cell of padding may switch on a factor for the end.
    of_blocks = (positions - 1).tolist()
    blocks = plan.terms[:, 1].tolist()
    for first, width in plan.steps[:, [TERMS_AT, WIDTH]].tolist():
        read = [block for block in blocks[first : first + width] if block >= 0]
        of_blocks.append(min([of_blocks[block] for block in read], default=_NEVER))
        for block in read:
            wakes[block, READER] = of_blocks[-1]
    wakes[:, ITSELF] = of_blocks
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
