"""Draw answers from a plan: sum it forwards, and then choose a row for each step from the roots down."""

import math

import numpy as np

from ...base.arrays import Floats, Ints
from ..jit import kernel, part
from .plan import BASE, INDEXES_AT, SLOTS, STARTS_AT, TERMS_AT, WIDTH


@part
def _row_weight(step: Ints, row: int, terms: Ints, indexes: Ints, slots: Floats) -> float:
    weight = 0.0
    for term in range(step[WIDTH]):
        weight += slots[terms[step[TERMS_AT] + term, 0] + indexes[step[INDEXES_AT] + row * step[WIDTH] + term]]
    return weight


@kernel
def draw_from_plan(
    steps: Ints, terms: Ints, starts: Ints, indexes: Ints, slots: Floats, uniforms: Floats, codes: Ints
) -> None:
    """`slots` start with one example's scores and the constants. `uniforms` are [draw, step]."""
    for step in steps:
        for slot in range(step[SLOTS]):
            rows = range(starts[step[STARTS_AT] + slot], starts[step[STARTS_AT] + slot + 1])
            top, total = -np.inf, 0.0
            for row in rows:
                top = max(top, _row_weight(step, row, terms, indexes, slots))
            for row in rows:
                total += math.exp(_row_weight(step, row, terms, indexes, slots) - top)
            slots[step[BASE] + slot] = top + math.log(total) if top > -np.inf else top

    variables = codes.shape[1]
    wanted = np.zeros(len(steps), np.int64)  # the slot of each step that its reader chose; a root has only one
    for draw in range(len(codes)):
        for number in range(len(steps) - 1, -1, -1):
            step, slot = steps[number], wanted[number]
            left, chosen = uniforms[draw, number], 0
            for row in range(starts[step[STARTS_AT] + slot], starts[step[STARTS_AT] + slot + 1]):
                chance = math.exp(_row_weight(step, row, terms, indexes, slots) - slots[step[BASE] + slot])
                chosen = row if chance > 0 else chosen
                left -= chance
                if left < 0:
                    break
            for term in range(step[WIDTH]):
                block = terms[step[TERMS_AT] + term, 1]
                index = indexes[step[INDEXES_AT] + chosen * step[WIDTH] + term]
                if block >= variables:
                    wanted[block - variables] = index
                elif block >= 0:
                    codes[draw, block] = index
