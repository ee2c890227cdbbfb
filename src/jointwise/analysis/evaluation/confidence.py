"""How good the probabilities are, and how many labels they give at each precision: alone, and through the rules."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...decoding.caveats import errors_of, keep_errors, names_of, warn_of_given_up
from ...decoding.decoded import Decoded
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.runner import Question, Runtime
from ...decoding.task import Task
from ...decoding.weights_file import Promise
from ...decoding.withholding import FORCED, claims
from ...engines.run import Run
from ...engines.scores import PROBABILITY_FLOOR
from ...ground.problem import Problem
from ...schema.model import Model
from ..acting.deciding import choose_labels, gold_rows, risks_of
from ..acting.guarantee import as_used
from ..acting.probabilities import label_chances
from ..acting.reconciling import Reconciler
from .truth import GroupTruth, Truth

_BINS = 10

ALONE, JOINTLY = "alone", "jointly"
_THRESHOLDS = np.array([*np.arange(0, 90, 5) / 100, *np.arange(90, 100) / 100, 0.995, 0.998, 0.999, 0.9999])


class Reliability(NamedTuple):
    """These are the figures of one tenth of confidence, among those that hold any label."""

    confidence: Floats
    accuracy: Floats
    share: Floats

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.share @ np.abs(self.accuracy - self.confidence))


def binned(confidence: Floats, right: Bools) -> Floats:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return np.array([np.bincount(bins, values, _BINS) for values in (None, confidence, right)], float)


def reliability(sums: Floats) -> Reliability:
    sizes, confidence, right = sums[:, sums[0] > 0]
    return Reliability(confidence / sizes, right / sizes, sizes / sizes.sum())


class _ProbabilityTally:
    """This adds up how good one kind of probability is, at each threshold."""

    def __init__(self, model: Model, thresholds: Floats) -> None:
        self._model, self._thresholds = model, thresholds
        self._counts = np.zeros((3, len(thresholds)), np.int64)  # examples answered, wrong ones, and right labels
        self._examples = self._gold_labels = self._cells = 0
        self._losses = np.zeros(2)
        self.bins = binned(np.zeros(0), np.zeros(0, bool))

    def add(
        self, problem: Problem, chances: Floats, codes: Ints, gold: Ints, judged: Bools, forced: Bools, scored: Bools
    ) -> None:
        """`judged` marks the examples that have a row of gold, and `forced` the labels that had no rival.

        Only the examples that are `scored` count in the losses.
        """
        model = self._model
        starts = problem.starts[: len(problem.sizes)]
        chances = np.nan_to_num(chances.astype(np.float64))
        flat = model.hierarchy and model.hierarchy.flat
        # A decision with no model has no probability of its own to compare, and a flat one repeats its levels.
        counted = np.ones(len(starts), bool)
        for name in [flat] if flat else model.decisions.keys() - model.scored.keys():
            counted[problem.layouts[name].cells] = False
        confidence = np.take_along_axis(chances, starts + np.maximum(codes, 0), axis=1)
        said = claims(model, problem.layouts, codes, forced)
        risks = risks_of(said[judged], codes[judged], confidence[judged], gold[judged])
        wanted = (claims(model, problem.layouts, gold, forced) | (gold < UNLABELLED)) & judged[:, None] & counted
        given = np.sort(confidence[wanted & (codes == gold)])
        self._counts += [*risks.counts(self._thresholds), len(given) - np.searchsorted(given, self._thresholds)]
        self._examples += int(judged.sum())
        self._gold_labels += int(wanted.sum())

        labelled = (gold != UNLABELLED) & counted & scored[:, None]
        if labelled.any():
            truths = problem.with_others(gold)
            of_gold = (np.take_along_axis(chances, starts + np.maximum(truths, 0), axis=1) * (truths >= 0))[labelled]
            squares = np.add.reduceat(chances**2, starts, axis=1)[labelled]
            self._losses += -np.log(np.maximum(of_gold, PROBABILITY_FLOOR)).sum(), (squares - 2 * of_gold + 1).sum()
            self._cells += len(of_gold)
            self.bins += binned(confidence[labelled], (codes == truths)[labelled])

    def points(self) -> list[dict[str, float]]:
        return [
            {
                "threshold": threshold,
                "answered": answered / max(self._examples, 1),
                "precision": 1 - wrong / answered if answered else np.nan,
                "labels_given": right / self._gold_labels if self._gold_labels else np.nan,
            }
            for threshold, answered, wrong, right in zip(self._thresholds.tolist(), *self._counts.tolist(), strict=True)
        ]

    def figures(self) -> dict[str, Any]:
        # Rounded, as the last digits depend on how the rows were chunked.
        log_loss, brier = (self._losses / self._cells).round(9).tolist() if self._cells else (np.nan, np.nan)
        return {"log_loss": log_loss, "brier": brier, "curve": self.points()[: len(_THRESHOLDS)]}

    def verdict(self, promise: Promise) -> dict[str, Any]:
        """At the last threshold. A shortfall is `by_chance` if the promised precision gives it 1 time in 20."""
        from scipy.special import bdtr

        (answered, wrong, _), found = self._counts[:, -1].tolist(), self.points()[-1]
        assert promise.precision
        held = not found["precision"] < promise.precision
        by_chance = not held and bool(bdtr(answered - wrong, answered, promise.precision) > 0.05)
        return {**found, **promise.document(), "promised": promise.precision, "precision": found["precision"]} | {
            "held": held,
            "by_chance": by_chance,
        }


def _decided_jointly(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    """The labels that `decide` would choose, with the probabilities of all, that of something else too."""
    chances = label_chances(runtime, task, rows, run)
    answers, _, forced = choose_labels(task, rows, chances, {}, run)
    part = Decoded.of(task, rows, task.solver().name, answers)
    part.by_variable = {FORCED: forced}
    layouts = task.problem.layouts.items()
    part.marginals = {key: task.problem.block_of(chances.values, layout, with_other=True) for key, layout in layouts}
    keep_errors(part, task, chances.errors)
    return part


class Confidence:
    """This judges the probabilities of the models alone, and those through the rules."""

    def __init__(self, runtime: Runtime, promise: Promise | None) -> None:
        """`runtime` has the weighting for the joint figures. A promise under costs cannot be judged without them."""
        self._runtime = runtime
        self._promise = promise if promise and promise.precision and not promise.costs else None
        thresholds = np.append(_THRESHOLDS, [self._promise.threshold] if self._promise else [])
        self._tallies = {name: _ProbabilityTally(runtime.model, thresholds) for name in (ALONE, JOINTLY)}
        self._given_up = 0
        self._given_up_names: list[str] = []  # of those that no warning has named yet

    def add(self, truth: Truth) -> None:
        if as_used(self._promise, truth.batch) is not self._promise:
            self._promise = None
        batch = replace(truth.batch, partial=True)  # `figures` warns once of all that have no probabilities
        question = Question(partial(_decided_jointly, self._runtime), takes_any_problem=False)
        for group, part in zip(truth.groups, self._runtime.ask(batch, question), strict=True):
            with self._runtime.run() as run:
                self._add_group(group, self._runtime.task(truth.batch, group.task.group), part, run)

    def _add_group(self, group: GroupTruth, task: Task, joint: Decoded, run: Run) -> None:
        """An example that has no joint probabilities is unanswered, and is in neither side's losses."""
        lacks = errors_of(joint) > run.tolerance
        self._given_up += int(lacks.sum())
        self._given_up_names += names_of(task.batch, task.binding.rows[lacks].tolist())

        judged = gold_rows(task.batch, task, group.gold)
        forced = joint.by_variable[FORCED]
        alone = Reconciler(self._runtime, task, run).alone(slice(None))
        chances = np.concatenate([joint.marginals[name].reshape(task.size, -1) for name in joint.layouts], axis=1)
        codes = np.where(lacks[:, None], -1, joint.answers.codes)
        self._tallies[ALONE].add(task.problem, alone, group.argmax, group.gold, judged, forced, ~lacks)
        self._tallies[JOINTLY].add(task.problem, chances, codes, group.gold, judged, forced, ~lacks)

    def reliability(self) -> dict[str, Reliability]:
        return {name: reliability(tally.bins) for name, tally in self._tallies.items() if tally.bins[0].any()}

    def figures(self) -> dict[str, Any]:
        if self._given_up_names:
            warn_of_given_up(self._given_up_names, self._given_up, self._runtime.options.tolerance)
            self._given_up_names = []
        found: dict[str, Any] = {"probabilities": {name: tally.figures() for name, tally in self._tallies.items()}}
        return found | {"promise": self._tallies[JOINTLY].verdict(self._promise)} if self._promise else found
