"""Project onto linear conditions by raising the dual one condition at a time (Hildreth's method), within bounds."""

import numpy as np

from ...base.arrays import Array
from ...engines.jit import kernel, part

_TOLERANCE = 1e-11


@part
def _excess(places: Array, free: Array, low: Array, high: Array, step: float) -> tuple[float, int]:
    """By how much the condition is broken if its price rises by `step`, and how many of its places then still move."""
    excess, moving = 0.0, 0
    for at, place in enumerate(places):
        sign = 1 if at < len(places) - 1 else -1
        if place < 0:
            excess -= 1
        else:
            value = free[place] - sign * step
            excess += sign * min(max(value, low[place]), high[place])
            moving += low[place] < value < high[place]
    return excess, moving


@part
def _best_step(places: Array, free: Array, low: Array, high: Array, least: float) -> float:
    """Where the excess, which falls with the step, is 0; but not under `least`. Newton's method within a bracket."""
    step, below, above = 0.0, -np.inf, np.inf
    for attempt in range(100):
        excess, moving = _excess(places, free, low, high, step)
        if abs(excess) <= _TOLERANCE or (excess < 0 and step <= least):
            break
        below, above = (step, above) if excess > 0 else (below, step)
        step = max(step + (excess / moving if moving else excess * 4.0**attempt), least)
        if not below < step < above:
            step = (below + above) / 2
    return step


@kernel
def ascend(
    starts: Array, places: Array, tight: Array, points: Array, low: Array, high: Array, sweeps: int, settled: Array
) -> None:
    """Move each of `points` from its target to its projection."""
    for row in range(len(points)):
        free, prices = points[row], np.zeros(len(tight))
        settled[row] = False
        for _ in range(sweeps):
            moved = False
            for at in range(len(tight)):
                facet = places[starts[at] : starts[at + 1]]
                step = _best_step(facet, free, low[row], high[row], -np.inf if tight[at] else -prices[at])
                if step:
                    prices[at] += step
                    moved = True
                    for place in facet[:-1]:
                        free[place] -= step
                    if facet[-1] >= 0:
                        free[facet[-1]] += step
            if not moved:
                settled[row] = True
                break
        for place in range(len(free)):
            free[place] = min(max(free[place], low[row, place]), high[row, place])
