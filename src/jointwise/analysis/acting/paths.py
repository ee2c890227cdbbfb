"""The nearest mixture of valid answers, where those are few enough to list, as the paths of a hierarchy are.

It is a sparse least-squares problem over the paths' weights. The proximal point method solves it, each step by Newton's
method on its dual (Li, Sun and Toh, 2018). For a tree, Newton's system factorises in about linear time.
"""

from typing import Any

import numpy as np

from ...base.arrays import Bools, Floats, Ints, ranges, row_keys
from ...engines.run import Run
from ...ground.check import charges
from ...ground.formula import Among
from ...ground.problem import Problem

_PATHS_A_LABEL = 8  # the most that are listed
_PULLS = (1.0, 0.03, 1e-3, *[1e-4] * 12)  # of each proximal step towards the weights before it
_NEWTON_STEPS, _HALVINGS = 50, 40
_TOLERANCE = 1e-10


class Paths:
    """All the valid answers of a problem, as the place of each one's labels [path, variable]."""

    def __init__(self, places: Ints, labels: int) -> None:
        self._places, self._labels = places, labels

    def nearest(self, targets: Floats, counted: Bools, bans: Floats, run: Run) -> tuple[Floats, Bools]:
        """The points, which are NaN where there is no valid answer, and which of them did not settle.

        `targets` are [example, label], and only the `counted` labels make the distance.
        """
        from scipy.sparse import csc_array, vstack

        paths, variables = self._places.shape
        entries = np.ones(self._places.size), self._places.ravel(), np.arange(paths + 1) * variables
        uses = csc_array(entries, shape=(self._labels, paths)).tocsr()
        # Eliminating the labels on the fewest paths first, as from a tree's leaves up, fills in little.
        order = np.argsort(np.diff(uses.indptr), kind="stable")
        order = order[counted[order]]
        sums = vstack([uses[order], csc_array(np.ones((1, paths)))], format="csc")

        points, unsettled = np.full(targets.shape, np.nan), np.zeros(len(targets), bool)
        for row in range(len(targets)):
            allowed = np.flatnonzero((bans[row, self._places] > -np.inf).all(axis=1))
            if len(allowed) and not run.cancelled():
                weights = np.zeros(paths)
                weights[allowed], settled = _weights(sums[:, allowed], np.append(targets[row, order], 1))
                points[row], unsettled[row] = uses @ weights, not settled
        return points, unsettled


def paths_of(problem: Problem) -> Paths | None:
    """None unless the hard rules' tables, joined in turn, reach every variable and leave few answers."""
    hard, labels = problem.hard_part(), int(problem.sizes.sum())
    if any(layout.multi_label or len(layout.variables) > 1 for layout in problem.layouts.values()):
        return None
    columns: dict[int, Ints] = {}
    for family in hard.families:
        table = family.template.constraint
        if isinstance(table, Among) and table.positive and len(family.variables) == 1:
            variables = family.variables[0, list(table.variables)].tolist()
            columns = _joined(columns, variables, table.rows, _PATHS_A_LABEL * labels) or columns
    if not columns or len(columns) < len(problem.sizes):
        return None
    codes = np.column_stack([columns[variable] for variable in range(len(columns))])
    _, invalid = charges(hard, codes)
    return Paths(codes[~invalid] + problem.starts[: len(columns)], labels) if not invalid.all() else None


def _joined(columns: dict[int, Ints], variables: list[int], table: Ints, most_rows: int) -> dict[int, Ints] | None:
    """The columns by variable, extended by a table's rows that agree; None if nothing links them, or too many do."""
    if not columns:
        return dict(zip(variables, table.T, strict=True))
    shared = [at for at, variable in enumerate(variables) if variable in columns]
    if not shared:
        return None
    known = np.column_stack([columns[variables[at]] for at in shared])
    ours, theirs = np.split(row_keys(np.vstack([known, table[:, shared]])), [len(known)])
    order = np.argsort(theirs, kind="stable")
    firsts = np.searchsorted(theirs[order], ours)
    matches = np.searchsorted(theirs[order], ours, "right") - firsts
    if matches.sum() > most_rows:
        return None
    added = table[order[ranges(firsts, matches)]]
    repeated = {variable: codes.repeat(matches) for variable, codes in columns.items()}
    return repeated | dict(zip(variables, added.T, strict=True))


def _weights(sums: Any, wanted: Floats) -> tuple[Floats, bool]:
    """The weights, none negative, whose `sums` are nearest to those wanted, with the last sum exact.

    Also whether they settled: then no path leads any nearer.
    """
    weights: Floats = np.full(sums.shape[1], 1 / sums.shape[1])
    prices: Floats = np.zeros(len(wanted))
    for pull in _PULLS:
        weights, prices = _proximal_step(sums, wanted, weights, prices, pull)
        shortfall = wanted - sums @ weights
        slopes = shortfall @ sums
        if abs(shortfall[-1]) <= _TOLERANCE and slopes.max() - slopes[weights > 0].min() <= _TOLERANCE:
            return weights, True
    return weights, False


def _proximal_step(sums: Any, wanted: Floats, before: Floats, prices: Floats, pull: float) -> tuple[Floats, Floats]:
    """The weights that are best if moving from `before` costs `pull`, and the price of each sum, which is its dual."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    give = np.append(np.ones(len(wanted) - 1), 0)  # the last sum may not fall short
    on_diagonal = diags_array(give + 1e-12, format="csc")  # so that it can be solved even when no path has weight
    free = before + prices @ sums / pull  # the weights, but for their bound
    for _ in range(_NEWTON_STEPS):
        is_used = free > 0
        gradient = give * prices - wanted + sums @ np.maximum(free, 0)
        used = sums[:, is_used]
        curvature = (on_diagonal + used @ used.T / pull).tocsc()
        direction = -splu(curvature, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1).solve(gradient)
        change = direction @ sums / pull
        if np.array_equal(free + change > 0, is_used):  # the dual is quadratic all the way, so this is its minimum
            return np.maximum(free + change, 0), prices + direction

        # Go as far as the dual falls. Its slope rises along the way, so bisect on that.
        constant, rise = direction @ (give * prices - wanted), direction @ (give * direction)
        near, far = 0.0, 1.0
        for _ in range(_HALVINGS):
            step = (near + far) / 2
            slope = constant + step * rise + pull * change @ np.maximum(free + step * change, 0)
            near, far = (step, far) if slope < 0 else (near, step)
            if far - near < 0.01 * far:
                break
        prices, free = prices + far * direction, free + far * change
        if np.abs(change).max() < _TOLERANCE / 100:
            break
    return np.maximum(free, 0), prices
