"""The nearest point in the hull of the valid answers: by listing them, by its facets, or by Wolfe's algorithm.

Listed answers, such as a hierarchy's paths, make a sparse least-squares problem over their weights. The proximal point
method solves it, each step by Newton's method on its dual (Li, Sun and Toh, 2018). For implications and trees of
labels, the facets are a few short linear conditions. Wolfe's algorithm only asks a solver for best answers.
"""

import math
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, offsets, ranges, row_keys
from ...base.errors import JointwiseWarning
from ...engines.interface import Solver
from ...engines.run import Run
from ...ground.check import breach_test, charges
from ...ground.formula import Among
from ...ground.problem import INFEASIBLE, OPTIMAL, Problem, Template, per_template

_GAP = 1e-12
_PATIENCE = 10.0  # seconds an example
_MOST_NUMBERS = 10_000_000  # in the factorisations of the examples that are worked on at once

_PATHS_A_LABEL = 8  # the most that are listed
_PULLS = (1.0, 0.03, 1e-3, *[1e-4] * 12)  # of each proximal step towards the weights before it
_NEWTON_STEPS, _HALVINGS = 50, 40
_TOLERANCE = 1e-10

_PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


class _Corral:
    """Affinely independent answers, and the nearest point of their hull, which lies inside it."""

    def __init__(self, target: Floats, counted: Bools, first: Floats) -> None:
        self._target, self._counted = target[counted], counted
        self._answers, self._weights = first[None].astype(np.int8), np.ones(1)
        self._q, self._r = np.linalg.qr(self._column(first)[:, None])

    def _column(self, answer: Floats) -> Floats:
        return np.append(1.0, answer[self._counted] - self._target)

    @property
    def point(self) -> Floats:
        point: Floats = self._weights @ self._answers
        return point

    def add(self, answer: Floats) -> bool:
        """Return False if rounding keeps it from bringing the point nearer."""
        from scipy.linalg import qr_delete, qr_insert, solve_triangular

        if len(self._weights) == len(self._q):
            return False
        try:
            q, r = qr_insert(
                self._q, self._r, self._column(answer), len(self._weights), "col", 1e-11, check_finite=False
            )
        except np.linalg.LinAlgError:
            return False
        answers, weights = np.vstack([self._answers, answer.astype(np.int8)]), np.append(self._weights, 0)
        while True:
            affine = solve_triangular(r[: len(weights)], q[0, : len(weights)], check_finite=False)
            affine /= affine.sum()
            if affine.min() > 0:
                break
            if weights[-1] == 0 and affine[-1] <= 0:
                return False
            # Go towards the nearest point of the affine hull until an answer's weight runs out, and drop that answer.
            steps = np.divide(weights, weights - affine, out=np.full(len(weights), np.inf), where=affine <= 0)
            gone = int(np.nan_to_num(steps, nan=0, posinf=np.inf).argmin())
            weights = np.delete(np.maximum(weights + steps[gone] * (affine - weights), 1e-300), gone)
            answers, (q, r) = np.delete(answers, gone, 0), qr_delete(q, r, gone, 1, "col", check_finite=False)
        self._answers, self._weights, self._q, self._r = answers, affine, q[:, : len(affine)], r[: len(affine)]
        return True


def nearest(solver: Solver, targets: Floats, counted: Bools, bans: Floats, run: Run) -> tuple[Floats, Bools]:
    """The points, which are NaN where there is no valid answer, and which of them a time limit left short.

    `targets` are [example, label], and only the `counted` labels make the distance. `bans` are the problem's vectors.
    """
    problem, labels = solver.problem, targets.shape[1]
    if len(targets) > max(_MOST_NUMBERS // max(labels, 1) ** 2, 1):
        halves = np.array_split(np.arange(len(targets)), 2)
        found = [nearest(solver, targets[half], counted, bans[half], run) for half in halves]
        return np.concatenate([points for points, _ in found]), np.concatenate([short for _, short in found])
    points, short = np.full(targets.shape, np.nan), np.zeros(len(targets), bool)
    corrals: dict[int, _Corral] = {}
    rows, slopes = np.arange(len(targets)), targets * counted
    deadline = time.monotonic() + (run.time_limit or math.inf) * len(rows)
    patience = math.inf if run.time_limit else time.monotonic() + _PATIENCE * len(rows)
    while len(rows) and not run.cancelled():
        scores = bans[rows]
        # Solvers judge ties by absolute tolerances, and the slopes shrink towards the end.
        scores[:, :labels] += slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True, initial=0), _GAP)
        codes, _, _, status, _ = solver.best(scores, run)
        short[rows] |= (status != OPTIMAL) & (status != INFEASIBLE)
        going = []
        for row, slope, answer_codes in zip(
            *(each[status < INFEASIBLE] for each in (rows, slopes, codes)), strict=True
        ):
            answer = np.zeros(labels)
            answer[problem.starts[: len(answer_codes)] + answer_codes] = 1
            if row not in corrals:
                corrals[row] = _Corral(targets[row], counted, answer)
            elif slope @ (answer - points[row]) <= _GAP or not corrals[row].add(answer):
                del corrals[row]
                continue
            points[row] = corrals[row].point
            going.append(row)
        rows = np.array(going, int)
        if time.monotonic() > deadline:  # each point so far is a mixture of valid answers
            short[rows] = True
            break
        if len(rows) and time.monotonic() > patience:
            patience = math.inf
            message = (
                "reconciling these rules takes a search at each step, and may go on for hours; with a time limit, "
                "such as --time-limit 5, the probabilities are coherent but not the nearest"
            )
            warnings.warn(message, JointwiseWarning, 2)
        slopes = (targets[rows] - points[rows]) * counted
    return points, short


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


class Facets(NamedTuple):
    """Condition r: its places but the last add up to at most the last, or to just that if it is `tight`.

    The place -1 stands for the number 1.
    """

    starts: Ints
    places: Ints
    tight: Bools


@per_template
def _implying(template: Template) -> int:
    """Of two yes/no variables, the one that implies the other; else -1."""
    if template.sizes != (2, 2):
        return -1
    broken = breach_test(template.constraint, template.sizes)(_PAIRS).astype(bool).tolist()
    return 0 if broken == [False, False, True, False] else 1 if broken == [False, True, False, False] else -1


def yes_or_no(problem: Problem) -> Bools:
    """The variables of multi-label decisions."""
    marks = np.zeros(len(problem.sizes), bool)
    for layout in problem.layouts.values():
        marks[layout.cells] = layout.multi_label
    return marks


def facets_of(problem: Problem) -> Facets | None:
    """None unless the hard rules are all of those two kinds."""
    binary, starts = yes_or_no(problem), problem.starts
    implications, links = [np.zeros((0, 2), int)], []
    for _, template, variables, _, _ in problem.hard_part().families:
        if binary[variables].all() and (first := _implying(template)) >= 0:
            implications.append(starts[variables[:, :: 1 - 2 * first]] + 1)
        elif isinstance(table := template.constraint, Among) and table.positive and variables.shape[1] == 2:
            links += [(pair[list(table.variables)], table.rows) for pair in variables]
        else:
            return None
    ends = np.array([pair for pair, _ in links], int).reshape(-1, 2)
    trees = len(np.unique(components(len(binary), ends[:, 0], ends[:, 1])))
    if binary[ends].any() or trees + len(links) != len(binary):  # only without cycles is agreeing in pairs enough
        return None
    rows = [([*range(starts[each], starts[each + 1]), -1], True) for each in np.flatnonzero(~binary).tolist()]
    for linked, pairs in links:
        either_way = (_under(problem, linked[::way], pairs[:, ::way]) for way in (1, -1))
        if (found := next(filter(None, either_way), None)) is None:
            return None
        rows += found
    edges = np.concatenate(implications)
    return Facets(
        offsets(np.array([*(len(places) for places, _ in rows), *[2] * len(edges)], int)),
        np.concatenate([*(places for places, _ in rows), edges.ravel()]),
        np.array([*(tight for _, tight in rows), *[False] * len(edges)], bool),
    )


def _under(problem: Problem, variables: Ints, pairs: Ints) -> list[tuple[list[int], bool]] | None:
    """Each label has one parent, but for one, such as a level's none, that takes whatever its parents have left."""
    (upper, lower), sizes = problem.starts[variables].tolist(), problem.sizes[variables].tolist()
    parents = np.bincount(pairs[:, 1], minlength=sizes[1])
    if np.count_nonzero(parents > 1) > 1 or not parents.all():
        return None
    children: list[list[int]] = [[] for _ in range(sizes[0])]
    tight = [True] * sizes[0]
    for parent, child in pairs.tolist():
        if parents[child] == 1:
            children[parent].append(lower + child)
        else:
            tight[parent] = False
    return [([*child_places, upper + parent], tight[parent]) for parent, child_places in enumerate(children)]


def project(facets: Facets, targets: Floats, low: Floats, high: Floats, sweeps: int) -> tuple[Floats, Bools]:
    """The nearest points within the facets and the bounds, and which of them did not settle in so many sweeps."""
    from .facets_kernel import ascend

    points, settled = targets.copy(), np.empty(len(targets), bool)
    ascend(*facets, points, low, high, sweeps, settled)
    return points, ~settled
