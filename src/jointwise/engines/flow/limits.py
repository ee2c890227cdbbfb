"""The columns of a bin's limits. Outside the soft ones, each unit costs UNDER or OVER."""

import math

LOW, HIGH, SOFT_LOW, SOFT_HIGH, UNDER, OVER = range(6)
NO_LIMITS = (0, math.inf, 0, math.inf, 0, 0)
