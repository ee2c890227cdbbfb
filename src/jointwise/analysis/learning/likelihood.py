"""The negative log-likelihood of dev gold under the rules, with its gradient in the parameters.

Unlabelled decisions are summed out. An example whose gold no valid answer agrees with is left out.

A multi-label hierarchy is taken a term at a time, as a logistic regression. A term's model has learned from closed
gold, so a likelihood through the rules would count the hierarchy twice. It would also need a plan for each example.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...engines.interface import Marginals
from ...engines.run import Run
from ...engines.scores import pinned
from .parameters import DevGroup

Loss: TypeAlias = Callable[[Floats], tuple[float, Floats]]


class Touch(NamedTuple):
    """The sums over some examples' answers at one value of the parameters."""

    values: Floats
    rows: Ints
    everything: Marginals  # of those rows
    agreeing: Marginals  # over only the answers that agree with the gold
    losses: Floats  # for each of the group's examples


class Exact:
    """This is the likelihood of a group whose solver sums over all answers quickly."""

    def __init__(self, group: DevGroup, start: Floats, run: Run) -> None:
        self._group, self._start, self._run = group, start, run
        scores = group.scores(start, np.arange(len(group.rows)))
        self._of_gold = group.at(start).marginals(pinned(group.problem, scores, group.gold), run)
        self.usable: Bools = ~np.isnan(self._of_gold.totals) & (group.gold >= 0).any(axis=1)

    def loss(self, among: Bools) -> Loss:
        group, run = self._group, self._run
        rows = np.flatnonzero(among & self.usable)
        complete = (group.gold[rows] >= 0).all(axis=1)
        partial = rows[~complete]
        # Complete gold is one answer, so its score is linear in the parameters.
        gold = group.expected_features(self._of_gold.take(rows[complete]), rows[complete], self._start)

        def evaluate(values: Floats) -> tuple[float, Floats]:
            solver = group.at(values)
            scores = group.scores(values, rows)
            everything = solver.marginals(scores, run)
            loss = everything.totals.sum() - gold @ values
            slope = group.expected_features(everything, rows, values) - gold
            if len(partial):
                agreeing = solver.marginals(pinned(group.problem, scores[~complete], group.gold[partial]), run)
                loss -= agreeing.totals.sum()
                slope -= group.expected_features(agreeing, partial, values)
            return float(loss), slope

        return evaluate


class Independent:
    """This is the likelihood of a group that has no factors, as if it had no rules either.

    Each variable is a softmax of its own.
    """

    def __init__(self, group: DevGroup) -> None:
        self._group = group
        self.usable: Bools = group.gold.max(axis=1, initial=-1) >= 0

    def loss(self, among: Bools) -> Loss:
        group = self._group
        problem = self._group.problem
        rows = np.flatnonzero(among & self.usable)
        starts = problem.starts[: len(problem.sizes)]
        gold = group.gold[rows]

        def evaluate(values: Floats) -> tuple[float, Floats]:
            scores = group.scores(values, rows)
            of_gold = np.take_along_axis(scores, starts + np.maximum(gold, 0), axis=1)
            counted = (gold >= 0) & (of_gold > -np.inf)
            highest = np.where(counted, np.maximum.reduceat(scores, starts, axis=1), np.inf)
            chances = np.exp(scores - highest.repeat(problem.sizes, axis=1))
            totals = np.where(counted, np.add.reduceat(chances, starts, axis=1), 1)
            chances /= totals.repeat(problem.sizes, axis=1)
            members, variables = np.nonzero(counted)
            chances[members, starts[variables] + gold[counted]] -= 1
            loss = (highest[counted] + np.log(totals[counted]) - of_gold[counted]).sum()
            return float(loss), group.expected_features(Marginals(totals, chances), rows, values)

        return evaluate


class Tangent:
    """This is the likelihood of a group whose sums are too dear to take at every step of an optimiser.

    It stands in for the likelihood near the parameters where the sums were last taken, and there it has the same value
    and gradient. Further off, it lets each variable move by itself from its marginals. Rules make variables move
    together, and `stiffness` makes up for that.
    """

    def __init__(self, group: DevGroup, start: Floats, run: Run) -> None:
        self._group, self._run = group, run
        self.stiffness = 1.0
        self.usable: Bools = group.gold.max(axis=1, initial=-1) >= 0
        self.touch = self.touching(start)
        self.usable &= ~np.isnan(self.touch.losses)

    def touching(self, values: Floats, among: Bools | None = None) -> Touch:
        """Take the sums at these parameters. Examples that are not asked about, or are too hard, have NaN."""
        group, run = self._group, self._run
        rows = np.flatnonzero(self.usable if among is None else self.usable & among)
        solver = group.at(values)
        scores = group.scores(values, rows)
        everything = solver.marginals(scores, run)
        agreeing = solver.marginals(pinned(group.problem, scores, group.gold[rows]), run)
        losses = np.full(len(self.usable), np.nan)
        losses[rows] = everything.totals - agreeing.totals
        return Touch(values, rows, everything, agreeing, losses)

    def loss(self, among: Bools) -> Loss:
        group, problem, touch, stiffness = self._group, self._group.problem, self.touch, self.stiffness
        members = np.flatnonzero(among[touch.rows] & ~np.isnan(touch.losses[touch.rows]))
        rows = touch.rows[members]
        everything = touch.everything.take(members)
        gold = group.expected_features(touch.agreeing.take(members), rows, touch.values)
        starts = problem.starts[: len(problem.sizes)]
        labels = slice(problem.labels)
        with np.errstate(divide="ignore"):
            log_chances = np.log(np.maximum(everything.values[:, labels], 0))
        paid = np.zeros((len(rows), len(problem.families))) if everything.penalties is None else everything.penalties

        def evaluate(values: Floats) -> tuple[float, Floats]:
            logs = log_chances + stiffness * group.change_of_scores(values - touch.values, rows)[:, labels]
            highest = np.maximum.reduceat(logs, starts, axis=1)
            odds = np.exp(logs - highest.repeat(problem.sizes, axis=1))
            sums = np.add.reduceat(odds, starts, axis=1)
            chances = np.zeros(everything.values.shape)
            chances[:, labels] = odds / sums.repeat(problem.sizes, axis=1)
            rise = (highest + np.log(sums)).sum() / stiffness

            # Breaches of a soft rule are taken to fall in proportion to a power of its penalty.
            ratios = group.penalty_scales(values) / group.penalty_scales(touch.values)
            rise += paid.sum(axis=0) @ (ratios**-stiffness - 1) / stiffness
            moved = Marginals(everything.totals, chances, paid * ratios**-stiffness)
            loss = touch.losses[rows].sum() + rise - gold @ (values - touch.values)
            return float(loss), group.expected_features(moved, rows, values) - gold

        return evaluate


class Termwise:
    """This is the likelihood of a multi-label hierarchy's gold, a term at a time."""

    def __init__(self, groups: Sequence[DevGroup], examples: int, parameters: int) -> None:
        self._size = parameters
        self.usable = np.zeros(examples, bool)
        cases = []
        for group in groups:
            members, variables = np.nonzero(group.gold >= 0)
            rows = group.rows[members]
            signs = 2 * group.gold[members, variables] - 1
            self.usable[rows] = True
            cases.append((rows, signs, *group.log_odds(members, variables)))
        self._cases = [np.concatenate(column) for column in zip(*cases, strict=True)]

    def loss(self, among: Bools) -> Loss:
        from scipy.special import expit

        rows, *columns = self._cases
        signs, odds, scale, bias, shared = (column[among[rows] & np.isfinite(columns[1])] for column in columns)

        def evaluate(values: Floats) -> tuple[float, Floats]:
            margins = signs * (odds * values[scale] + values[bias] + values[shared])
            slopes = -signs * expit(-margins)
            pairs = (scale, slopes * odds), (bias, slopes), (shared, slopes)
            gradient = np.sum([np.bincount(at, amounts, self._size) for at, amounts in pairs], axis=0)
            return float(np.logaddexp(0, -margins).sum()), gradient

        return evaluate
