"""Read counts as the bins of a network whose items are the variables and whose options are their labels.

A label may be in one count. It may be in two if its variable's other labels are in none: one of the counts is then
turned round, to count those. That makes a matching, with the counts of one side turned.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, components, offsets, ranges
from ...ground.check import breach_table, label_mask
from ...ground.distinct import SPARE, Distinct
from ...ground.formula import Count, Graded, Is
from ...ground.problem import Family, Problem, Template, per_template
from ..run import Run
from ..specialist import Reading
from .limits import HIGH, LOW, NO_LIMITS, OVER, SOFT_HIGH, SOFT_LOW, UNDER

# Bits. With no more than this to remember of the counts at once, a plan is small; beside other rules, with more.
_FEW_STATES = 8
_MOST_PAIRS = 2_000_000
_AN_OPTION = 4e-8  # seconds


class Assignment(NamedTuple):
    """An assignment is each item's choice, with the prices that prove it the best."""

    choices: Ints  # [example, item]: which of its options it takes
    status: Ints
    prices: Floats  # [example, bin]: each item's choice is its best, once the price of each option's bin is taken off


class FlowNetwork:
    """A flow network has items that each choose an option, and bins that the options fill."""

    def __init__(self, starts: Ints, bins: Ints, limits: Floats) -> None:
        """An item's options are consecutive. One whose bin is negative counts against no limit."""
        self._starts, self._limits = starts, np.ascontiguousarray(limits, np.float64)
        self._bins = np.where(bins < 0, len(limits), bins).astype(np.int32)
        self._items = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        # Few bins that hold many items are searched through the cheapest move between each two.
        self._crowded = 4 * (len(limits) + 1) ** 2 <= len(bins)
        self._entering, self._entering_starts = np.zeros(0, np.int32), np.zeros(0, np.int64)
        if not self._crowded and self._limits[:, [LOW, SOFT_LOW]].any():
            self._entering = np.argsort(self._bins, kind="stable").astype(np.int32)
            self._entering_starts = offsets(np.bincount(self._bins, minlength=len(limits) + 1))
        self.seconds = _AN_OPTION * len(bins)

    def place(self, scores: Floats, run: Run) -> Assignment:
        """The choices with the highest total of `scores` [example, option], less the costs of soft limits."""
        from .kernel import best_placements

        size = len(scores)
        found = Assignment(
            np.empty((size, len(self._starts) - 1), np.int32),
            np.zeros(size, np.int8),
            np.zeros((size, len(self._limits) + 1)),
        )
        network = self._starts, self._items, self._bins, self._entering_starts, self._entering, self._limits
        run.stoppable(self.seconds, partial(best_placements, *network, self._crowded), scores, *found)
        return found

    def losses(self, scores: Floats, run: Run) -> Floats:
        """At least what the best choices lose by taking each option: how far it falls short at the final prices."""
        priced = scores - self.place(scores, run).prices[:, self._bins]
        with np.errstate(invalid="ignore"):  # where an item has no option
            losses: Floats = np.maximum.reduceat(priced, self._starts[:-1], axis=1)[:, self._items] - priced
        return losses


class Counts(NamedTuple):
    """Sets of labels, and bounds on how many of each set may be chosen."""

    variables: Ints  # [entry]
    labels: Ints
    sets: Ints
    low: float
    high: float


@per_template
def _counts(template: Template) -> Counts | None:
    rule, sizes = template.constraint, template.sizes
    if isinstance(rule, Distinct):
        if not rule.positive or len(set(rule.variables)) < len(rule.variables):
            return None
        keys, widths = rule.all_keys(), np.array(sizes)[list(rule.variables)]
        counted = keys != SPARE
        return Counts(
            np.repeat(rule.variables, widths)[counted], ranges(0 * widths, widths)[counted], keys[counted], 0, 1
        )
    bound = rule.bound if isinstance(rule, Graded) and rule.condition is True else rule
    if not isinstance(bound, Count) or not bound.positive or not bound.terms:
        return None
    sign, unit = (1, bound.terms[0][0]) if bound.terms[0][0] > 0 else (-1, -bound.terms[0][0])
    low, high = (bound.low, bound.high) if sign > 0 else (-bound.high, -bound.low)
    if unit > 1 and bound is not rule:
        return None
    variables, labels = [], []
    for weight, term in bound.terms:
        if abs(weight) != unit or not isinstance(term, Is):
            return None
        if sign * weight < 0:  # which is 1 for its opposite, less 1
            low, high = low + unit, high + unit
        plain = term.positive and sign * weight > 0
        term_labels = (
            list(term.labels)
            if plain
            else np.flatnonzero(label_mask(term, sizes[term.variable]) == (sign * weight > 0))
        )
        variables += [term.variable] * len(term_labels)
        labels += list(term_labels)
    if len(set(zip(variables, labels, strict=True))) < len(labels) or not labels:
        return None
    return Counts(np.array(variables), np.array(labels), np.zeros(len(labels), int), -(-low // unit), high // unit)


class BinEntries(NamedTuple):
    """These are the places that some counts read, each with its bin, and the limits of those bins."""

    places: Ints  # [entry]
    bins: Ints
    limits: Floats  # [bin, column]


def _bins_of(family: Family, starts: Ints) -> BinEntries | None:
    counts = _counts(family.template)
    graded = isinstance(family.template.constraint, Graded)
    if counts is None or (family.penalties is not None and not graded) or (graded and counts.low > counts.high):
        return None
    members, sets = len(family.variables), int(counts.sets.max()) + 1
    limits = np.tile(np.array(NO_LIMITS), (members * sets, 1))
    if family.penalties is None:
        limits[:, [LOW, HIGH]] = max(counts.low, 0), counts.high
    else:
        limits[:, [SOFT_LOW, SOFT_HIGH]], limits[:, [UNDER, OVER]] = (
            (counts.low, counts.high),
            family.penalties[:, None],
        )
    places = starts[family.variables[:, counts.variables]] + counts.labels
    return BinEntries(places.ravel(), (sets * np.arange(members)[:, None] + counts.sets).ravel(), limits)


@per_template
def _clashes(template: Template) -> Ints | None:
    """The pairs of labels that a rule such as `x != y` forbids, if each label is in at most one."""
    if len(template.sizes) != 2 or not 4 < math.prod(template.sizes) <= _MOST_PAIRS:
        return None
    table = breach_table(template)
    return np.argwhere(table) if max(table.sum(axis=0).max(), table.sum(axis=1).max()) == 1 else None


def _cliques(families: list[Family], starts: Ints) -> BinEntries | None:
    """Where labels clash in pairs, and all that are linked clash, at most one of them may be chosen."""
    tables = [(each.variables, table) for each in families if (table := _clashes(each.template)) is not None]
    if sum(len(variables) * len(table) for variables, table in tables) > _MOST_PAIRS:
        return None
    pairs = [(starts[variables][:, None] + table).reshape(-1, 2) for variables, table in tables]
    left, right = np.sort(np.concatenate(pairs), axis=1).T
    keys = np.sort(left * starts[-1] + right)
    left, right = np.divmod(keys[np.diff(keys, prepend=-1) > 0], starts[-1])
    group = components(int(starts[-1]), left, right)
    sizes = np.bincount(group, minlength=len(group))
    if (np.bincount(group[left], minlength=len(group)) != sizes * (sizes - 1) // 2).any():
        return None
    places = np.flatnonzero(sizes[group] > 1)
    found, bins = np.unique(group[places], return_inverse=True)
    return BinEntries(places, bins, np.tile(np.array([0, 1, *NO_LIMITS[2:]]), (len(found), 1)))


def _together(parts: list[BinEntries]) -> BinEntries | None:
    """Bins with the same labels become one. None if two of those both have soft limits."""
    if len(parts) == 1 and np.bincount(parts[0].places).max() == 1:
        return parts[0]
    firsts = offsets(np.array([len(part.limits) for part in parts]))
    places, limits = np.concatenate([part.places for part in parts]), np.concatenate([part.limits for part in parts])
    bins = np.concatenate([part.bins + first for part, first in zip(parts, firsts, strict=False)])
    marks = np.zeros(len(limits), np.uint64)
    np.add.at(marks, bins, np.random.default_rng(0).integers(2**64, size=places.max() + 1, dtype=np.uint64)[places])
    _, kept, merged = np.unique(marks, return_index=True, return_inverse=True)
    sizes = np.bincount(bins, minlength=len(limits))
    limits[limits[:, SOFT_LOW] <= 0, UNDER] = limits[limits[:, SOFT_HIGH] >= sizes, OVER] = 0
    limits[limits[:, UNDER] == 0, SOFT_LOW], limits[limits[:, OVER] == 0, SOFT_HIGH] = 0, np.inf
    joint = np.tile(np.array(NO_LIMITS), (len(kept), 1))
    for column, join in enumerate((np.maximum, np.minimum, np.maximum, np.minimum, np.add, np.add)):
        join.at(joint[:, column], merged, limits[:, column])
    if any(np.bincount(merged, limits[:, side] > 0).max() > 1 for side in (UNDER, OVER)):
        return None
    if (joint[:, SOFT_LOW] > joint[:, SOFT_HIGH]).any():
        return None
    in_kept_bin = kept[merged[bins]] == bins
    return BinEntries(places[in_kept_bin], merged[bins[in_kept_bin]], joint)


def _turned(bins: BinEntries, owners: Ints) -> Bools | None:
    """Which bins to turn round, so that no two that share a label face the same way."""
    order = np.argsort(bins.places, kind="stable")
    shared = np.flatnonzero(np.diff(bins.places[order]) == 0)
    one, other, count = bins.bins[order[shared]], bins.bins[order[shared + 1]], len(bins.limits)
    side = components(2 * count, np.append(2 * one, 2 * one + 1), np.append(2 * other + 1, 2 * other))
    if (side[::2] == side[1::2]).any():
        return None
    # Turning a bin takes all the other labels of its variables, so the side whose variables are in fewer bins turns.
    pairs = np.unique(owners[bins.places] * count + bins.bins)
    crowding = np.bincount(side[2 * (pairs % count)], np.bincount(pairs // count)[pairs // count] > 2, 2 * count)
    keys = crowding[side] * 2 * count - side
    linked = np.bincount(np.append(one, other), minlength=count) > 0
    turned: Bools = linked & (keys[::2] < keys[1::2])
    return turned


def network_of(parts: list[BinEntries], starts: Ints) -> tuple[Ints, Floats] | None:
    """The bin of each place, and the bins' limits."""
    found = _together(parts)
    if found is None:
        return None
    places, bins, limits = found
    sizes, bin_of = np.diff(starts), np.full(starts[-1], -1)
    if np.bincount(places).max() > 1:
        owners = np.repeat(np.arange(len(sizes)), sizes)
        turned = _turned(found, owners)
        if turned is None:
            return None
        turning = turned[bins]
        variables, theirs = np.divmod(np.unique(owners[places[turning]] * len(limits) + bins[turning]), len(limits))
        if (np.diff(variables) == 0).any():
            return None
        bin_of[ranges(starts[variables], sizes[variables])] = np.repeat(theirs, sizes[variables])
        bin_of[places[turning]] = -1
        totals, old = np.bincount(theirs, minlength=len(limits))[turned, None], limits[turned]
        opposite = totals - old[:, [HIGH, LOW, SOFT_HIGH, SOFT_LOW]]
        opposite[:, [LOW, SOFT_LOW]] = np.maximum(opposite[:, [LOW, SOFT_LOW]], 0)
        limits[turned] = np.hstack([opposite, old[:, [OVER, UNDER]]])
        places, bins = places[~turning], bins[~turning]
        if (bin_of[places] >= 0).any():
            return None
    bin_of[places] = bins
    return bin_of, limits


def read_flow(problem: Problem) -> Reading | None:
    sizes, families = problem.sizes, problem.families
    starts, rest, clashing = offsets(sizes), [], []
    by_rule: dict[object, list[tuple[list[Family], BinEntries]]] = {}
    for family in families:
        bins = _bins_of(family, starts)
        if bins:
            by_rule.setdefault(family.rule, []).append(([family], bins))
        elif family.penalties is None and _clashes(family.template) is not None:
            clashing.append(family)
        else:
            rest.append(family)
    bins = _cliques(clashing, starts) if clashing else None
    if bins:
        by_rule[None] = [(clashing, bins)]
    else:
        rest += clashing
    groups = sorted(by_rule.values(), key=lambda group: -sum(len(bins.places) for _, bins in group))
    if not groups:
        return None
    network = network_of([bins for group in groups for _, bins in group], starts)
    if network:
        return Flow(starts, *network, rest)
    taken: list[BinEntries] = []
    for group in groups if len(groups) > 1 else ():
        parts = [*taken, *(bins for _, bins in group)]
        wider = network_of(parts, starts)
        if wider:
            network, taken = wider, parts
        else:
            rest += [family for sources, _ in group for family in sources]
    return Flow(starts, *network, rest) if network else None


class Flow(Reading):
    """This reads counts of labels as a minimum-cost flow."""

    name = "flow"

    def __init__(self, starts: Ints, bins: Ints, limits: Floats, rest: list[Family]) -> None:
        self._network, self.rest = FlowNetwork(starts, bins, limits), rest
        self.seconds = self._network.seconds
        self.compiles = len(limits) == 1 or _bits_at_once(starts, bins, limits) <= _FEW_STATES + 3 * bool(rest)

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        return self._network.place(vectors, run)[:2]

    def losses(self, vectors: Floats, run: Run) -> Floats:
        return self._network.losses(vectors, run)


def _bits_at_once(starts: Ints, bin_of: Ints, limits: Floats) -> float:
    """The most that a sweep through each component's variables, in order, has to remember of the loads."""
    variables, places = len(starts) - 1, np.flatnonzero(bin_of >= 0)
    owners, bins = np.searchsorted(starts, places, "right") - 1, bin_of[places]
    component = components(variables + len(limits), owners, variables + bins)[:variables]
    turn = np.argsort(np.argsort(component, kind="stable"))[owners]
    first, last = np.full(len(limits), variables), np.zeros(len(limits), int)
    np.minimum.at(first, bins, turn)
    np.maximum.at(last, bins, turn)
    loads = np.minimum(limits[:, HIGH], np.bincount(bins, minlength=len(limits))) - limits[:, LOW]
    bits = np.log2(np.maximum(loads, 1) + 1) * (first < last)
    return float(np.cumsum(np.bincount(first, bits, variables + 1) - np.bincount(last, bits, variables + 1)).max())
