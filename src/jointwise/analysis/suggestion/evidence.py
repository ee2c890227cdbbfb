"""What the counts of two columns' labels show: that one lies under the other, or that some pairs are ruled out.

Everything is measured against what chance would give if the columns were independent.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, pdtrc

from ...base.arrays import Bools, Floats, Ints
from .gold import GoldColumn

LEVEL = 0.01  # the chance, over all that is tried, of a rule where there is none
MOST_BROKEN = 0.1  # a rule is broken at most this share as often as chance would break it
_LEAST_EXPECTED = 1.5  # rows in each half that chance would put in a pair, for it to be ruled out by name
_MOST_PARENTS = 1.3  # of a row's label, on average
_MOST_NOISE = 0.05
_ROWS_FOR_HARD = math.log(LEVEL) / math.log(1 - _MOST_NOISE)  # fewer may have no exception by luck
_NONE_LIKE = {"none", "null", "na", "n/a", "nan", "nil", "-", "o", "other", "unknown"}


class Support(NamedTuple):
    """This is what the gold says for a rule and against it."""

    rows: int  # that the rule speaks of
    exceptions: int
    expected: float  # exceptions, by chance
    share: float = 1.0  # of its log odds that other rules do not already account for

    def log_odds(self, exceptions: float | None = None) -> float:
        """Of keeping the rule, less those by chance."""
        exceptions = self.exceptions if exceptions is None else exceptions
        kept = (self.rows - exceptions + 1) / (self.rows - self.expected + 1)
        return math.log(kept * (self.expected + 1) / (exceptions + 1))

    @property
    def penalty(self) -> float | None:
        """None for a hard rule. A rule is chosen for having few exceptions, so this allows for as many as may be."""
        if not self.exceptions and self.rows >= _ROWS_FOR_HARD:
            return None
        most = self.rows * float(betaincinv(self.exceptions + 1, max(self.rows - self.exceptions, 1), 1 - LEVEL))
        return max(round(self.share * self.log_odds(most), 1), 0.1)

    def chance(self) -> float:
        return float(bdtr(self.exceptions, self.rows, min(self.expected / max(self.rows, 1), 1)))


def counted(first: GoldColumn, second: GoldColumn, halves: Ints) -> Ints:
    """Rows as [half, first's label, second's label]."""
    shape = 2, len(first.labels) + 1, len(second.labels) + 1
    cells = (halves * shape[1] + first.codes + 1) * shape[2] + second.codes + 1
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)[:, 1:, 1:]


def by_chance(counts: Ints) -> Floats:
    expected: Floats = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return expected


def information(counts: Ints) -> float:
    """Mutual information, in nats a row."""
    seen = counts > 0
    return float(counts[seen] @ np.log(counts[seen] / by_chance(counts)[seen]) / max(counts.sum(), 1))


def none_code(column: GoldColumn) -> int | None:
    """The commonest of the labels whose text says that there is no label."""
    codes = [code for code, label in enumerate(column.labels) if label.casefold() in _NONE_LIKE]
    return max(codes, key=lambda code: np.count_nonzero(column.codes == code), default=None)


class Link(NamedTuple):
    """Each label of `child` lies under one of `parent`, or under a few."""

    parent: GoldColumn
    child: GoldColumn
    edges: Bools  # [parent label, child label], without the none labels. A label with no gold is under every one
    none: int | None  # the child's
    stops_early: bool  # whether the none label comes under labels that have children
    allowed: Bools
    support: Support
    parents: float  # that a row's label has, on average


def link_of(parent: GoldColumn, child: GoldColumn, counts: Ints, tried: int) -> Link | None:
    """Each row is judged by the edges that the other rows give."""
    none = none_code(child)
    if none is not None and child.labels[none] != "None":
        # Under one parent alone, it is a label like any other.
        none = none if counts[:, none].max() < (1 - MOST_BROKEN) * counts[:, none].sum() else None
    real = counts * (np.arange(counts.shape[1]) != none)
    sizes, expected = real.sum(axis=0), by_chance(counts)
    if np.count_nonzero(sizes) < 2 or np.count_nonzero(counts.sum(axis=1)) < 2:
        return None
    # What a rate of 1 of wrong labels would put in each pair, be they drawn evenly or by frequency.
    stray = counts.sum(axis=1)[:, None] / counts.shape[1] + counts.sum(axis=0) / counts.shape[0] + expected
    first = (np.arange(len(real))[:, None] == real.argmax(axis=0)) & (sizes > 0)
    edges = first
    for _ in range(3):
        noise = min((real[~edges].sum() + 1) / real.sum(), _MOST_NOISE)
        edges = first | (
            (real > 1) & (real > 2 * noise * stray) & (pdtrc(real - 1.0, noise * stray) < LEVEL / real.size)
        )
    parents = float(edges.sum(axis=0) @ sizes / sizes.sum())

    testable = real * (sizes > 1)
    runner_up = np.where(first, 0, real).max(axis=0)
    foreseen = edges & (~first | (real - 1 > runner_up) | (edges.sum(axis=0) > 1))
    shares = counts.sum(axis=1) / counts.sum()
    held_out = Support(
        int(testable.sum()), int(testable[~foreseen].sum()), float(testable.sum(axis=0) @ (shares @ ~edges))
    )
    if (
        parents > _MOST_PARENTS
        or held_out.exceptions > MOST_BROKEN * held_out.expected
        or held_out.chance() > LEVEL / tried
    ):
        return None

    has_children = edges.any(axis=1)
    edges = edges | (counts.sum(axis=0) == 0)
    allowed = edges | (counts.sum(axis=1) == 0)[:, None]
    stops_early = False
    if none is not None:
        stops = int(counts[has_children, none].sum())
        strays = real[~edges].sum() / real.sum() * stray[has_children, none]
        stops_early = stops > 2 * strays.sum() and pdtrc(stops - 1, strays.sum()) < LEVEL
        edges[:, none], allowed[:, none] = False, stops_early | ~has_children
        if child.labels[none] in parent.labels:
            above_none = parent.labels.index(child.labels[none])
            allowed[above_none] = edges[above_none] = edges[above_none] & (sizes > 0)
            allowed[above_none, none] = True
    # A parent whose rows never say what lies under it could have anything there.
    allowed[~allowed.any(axis=1)] = True
    support = Support(int(counts.sum()), int(counts[~allowed].sum()), float(expected[~allowed].sum()))
    return Link(parent, child, edges, none, bool(stops_early), allowed, support, parents)


class Ban(NamedTuple):
    """A ban says that where `first` has the label, `second` has none of the banned ones."""

    first: GoldColumn
    label: int
    second: GoldColumn
    banned: Bools
    support: Support


class Trial(NamedTuple):
    """A trial is a ban that half of the rows suggested, as judged on the other half."""

    ban: Ban
    chance: float  # of as few exceptions in the half that did not suggest it, if there were no rule


def trials(first: GoldColumn, second: GoldColumn, halves: Ints) -> Iterator[Trial]:
    """The bans that either half of the rows suggests, tried on the other. `halves` is as from `counted`."""
    counts = halves.sum(axis=0)
    expected = [by_chance(each) for each in (*halves, halves.sum(axis=0))]
    stays_rare = counts <= 1.5 * MOST_BROKEN * expected[2]
    for half, other in ((0, 1), (1, 0)):
        seen, chance = halves[half], expected[half]
        rare = (seen <= MOST_BROKEN * chance) & (chance >= _LEAST_EXPECTED) & stays_rare
        # If one label all but always follows, even those too rare to be missed singly are ruled out.
        rest = (np.arange(counts.shape[1]) != seen.argmax(axis=1)[:, None]) & (counts.sum(axis=0) > 0)
        missed = (chance * rest).sum(axis=1)
        implies = ((seen * rest).sum(axis=1) <= MOST_BROKEN * missed) & (missed >= _LEAST_EXPECTED)
        implies &= ~(rest & (counts > 2) & (counts > expected[2] / 2)).any(axis=1)
        for label in np.flatnonzero(implies | rare.any(axis=1)).tolist():
            banned = rest[label] if implies[label] else rare[label]
            held_out, whole = (
                Support(int(rows[label].sum()), int(rows[label, banned].sum()), float(by[label, banned].sum()))
                for rows, by in ((halves[other], expected[other]), (counts, expected[2]))
            )
            holds = whole.exceptions <= MOST_BROKEN * whole.expected
            yield Trial(Ban(first, label, second, banned, whole), held_out.chance() if holds else 1.0)
