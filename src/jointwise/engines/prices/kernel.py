"""The small quadratic program that gives the bundle method its next prices."""

import numpy as np

from ...base.arrays import Floats
from ..jit import kernel

_MOST_EXCHANGES = 400
_CLOSE_ENOUGH = 1e-3  # as a share of what the step is expected to gain


@kernel
def proximal_point(
    heights: Floats, slopes: Floats, centre: Floats, caps: Floats, reach: float, shares: Floats, point: Floats
) -> float:
    """Minimise the highest plane plus |point - centre|^2 / (2 reach), from 0 to `caps`. Return that plane's value.

    A plane has a height at the centre, of at most 0, and `slopes` [plane, price]. The point follows from a mix of the
    planes, `shares`, which is improved by giving the highest plane some of the share of the lowest that has any.
    """
    planes, prices = slopes.shape
    unclipped = centre.copy()
    for plane in range(planes):
        for at in range(prices):
            unclipped[at] -= reach * shares[plane] * slopes[plane, at]
    top = 0.0
    for exchange in range(_MOST_EXCHANGES + 1):
        for at in range(prices):
            point[at] = min(max(unclipped[at], 0.0), caps[at])
        highest, lowest, top, bottom = 0, 0, -np.inf, np.inf
        for plane in range(planes):
            value = heights[plane]
            for at in range(prices):
                value += slopes[plane, at] * (point[at] - centre[at])
            if value > top:
                highest, top = plane, value
            if value < bottom and shares[plane] > 0:
                lowest, bottom = plane, value
        if top - bottom <= _CLOSE_ENOUGH * abs(top) or exchange == _MOST_EXCHANGES:
            break
        curvature = 0.0
        for at in range(prices):
            difference = slopes[highest, at] - slopes[lowest, at]
            stays_clipped = (unclipped[at] <= 0 and difference >= 0) or (unclipped[at] >= caps[at] and difference <= 0)
            if not stays_clipped:
                curvature += reach * difference * difference
        moved = shares[lowest] if curvature == 0 else min(shares[lowest], (top - bottom) / curvature)
        shares[highest] += moved
        shares[lowest] -= moved
        for at in range(prices):
            unclipped[at] -= reach * moved * (slopes[highest, at] - slopes[lowest, at])
    return top
