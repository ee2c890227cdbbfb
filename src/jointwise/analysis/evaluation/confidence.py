"""How good the probabilities are, and how many labels they give at each precision: alone, and through the rules."""

from typing import Any

import numpy as np

from ...base.arrays import Bools, Floats, Ints, picked
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.promise import Promise
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...decoding.withholding import claims
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import PROBABILITY_FLOOR
from ...ground.problem import Problem
from ...schema.model import Model
from ..acting.deciding import gold_rows, least_cost, risks_of
from ..acting.forced import forced_labels
from ..acting.outdated import as_used
from ..acting.probabilities import Probabilities, without_penalties
from .calibration import Reliability, binned, reliability
from .truth import GroupTruth, Truth

ALONE, JOINTLY = "alone", "jointly"
_THRESHOLDS = np.array([*np.arange(0, 90, 5) / 100, *np.arange(90, 100) / 100, 0.995, 0.998, 0.999, 0.9999])
_MOST_SECONDS = 30  # of a chunk, unless there is a promise to judge


class _Tally:
    def __init__(self, model: Model, thresholds: Floats) -> None:
        self._model, self._thresholds = model, thresholds
        self._counts = np.zeros((3, len(thresholds)), np.int64)  # examples answered, wrong ones, and right labels
        self._examples = self._gold_labels = self._cells = 0
        self._losses = np.zeros(2)
        self.bins = binned(np.zeros(0), np.zeros(0, bool))

    def add(self, problem: Problem, chances: Floats, codes: Ints, gold: Ints, judged: Bools, forced: Bools) -> None:
        """`judged` marks the examples that have a row of gold, and `forced` the labels that had no rival."""
        model, starts = self._model, problem.starts[: len(problem.sizes)]
        chances, flat = np.nan_to_num(chances.astype(np.float64)), model.hierarchy and model.hierarchy.flat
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

        labelled = (gold != UNLABELLED) & counted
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


class Confidence:
    def __init__(self, runtime: Runtime, promise: Promise | None) -> None:
        """`runtime` has the weighting for the joint figures. A promise under costs cannot be judged without them."""
        self._runtime = runtime
        self._promise = promise if promise and promise.precision and not promise.costs else None
        thresholds = np.append(_THRESHOLDS, [self._promise.threshold] if self._promise else [])
        self._tallies = {name: _Tally(runtime.model, thresholds) for name in (ALONE, JOINTLY)}

    def add(self, truth: Truth) -> None:
        runtime, seconds = self._runtime, 0.0
        if as_used(self._promise, truth.batch) is not self._promise:
            self._promise = None
        for group in truth.groups:
            with runtime.run() as run:
                task = runtime.task(truth.batch, group.task.group)
                solver = runtime.planner.solver(task.group.shape)
                source = Probabilities(runtime, task, solver, run, thrifty=not self._promise)
                seconds += source.seconds() if JOINTLY in self._tallies else 0
                if seconds > _MOST_SECONDS and not self._promise:
                    self._tallies.pop(JOINTLY, None)
                self._add_group(group, gold_rows(truth.batch, task, group.gold), task, source, solver, run)

    def _add_group(
        self, group: GroupTruth, judged: Bools, task: Task, source: Probabilities, solver: Solver, run: Run
    ) -> None:
        everyone, problem, chooser = slice(None), task.problem, without_penalties(solver)
        chances, codes = source.alone(everyone), group.argmax
        answers = {ALONE: (chances, codes)}
        if JOINTLY in self._tallies:
            chances, _ = source.best_available(everyone)
            codes = least_cost(task, chooser, everyone, chances, {}, run).codes
            answers[JOINTLY] = chances, codes
        confidence = picked(chances, problem.starts[: len(problem.sizes)] + np.maximum(codes, 0))
        forced = forced_labels(self._runtime.model, task, chooser, everyone, codes, confidence, run)
        for name, (chances, codes) in answers.items():
            self._tallies[name].add(problem, chances, codes, group.gold, judged, forced)

    def reliability(self) -> dict[str, Reliability]:
        return {name: reliability(tally.bins) for name, tally in self._tallies.items() if tally.bins[0].any()}

    def figures(self) -> dict[str, Any]:
        found: dict[str, Any] = {"probabilities": {name: tally.figures() for name, tally in self._tallies.items()}}
        return found | {"promise": self._tallies[JOINTLY].verdict(self._promise)} if self._promise else found
