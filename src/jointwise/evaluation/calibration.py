"""Whether labels are right as often as their probabilities say, before and after joint decoding."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats
from ..inputs.batch import Batch
from ..inputs.known import UNLABELLED
from ..weighting import LOG
from .comparison import Comparison

_BINS = 10
_HEADROOM = 2_000_000


class Reliability(NamedTuple):
    """For each tenth of confidence that holds any label."""

    confidence: Floats
    accuracy: Floats
    share: Floats

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.share @ np.abs(self.accuracy - self.confidence))


class Calibration(NamedTuple):
    before: Reliability  # of each model's own label, by its own probability
    after: Reliability  # of the decoded label, by its marginal
    examples: int  # those that have an answer and a plan small enough for marginals


def calibration(comparison: Comparison, batch: Batch) -> Calibration | None:
    runtime = comparison.runtime
    alone = runtime.but(LOG)
    before, after = [], []
    examples = 0
    for truth, part in zip(comparison.truth.groups, comparison.parts, strict=True):
        prepared = runtime.planner.within(runtime.planner.problem(part.shape), _HEADROOM)
        rows = np.flatnonzero((part.answers.codes >= 0).all(axis=1))
        if prepared.plan is None or not len(rows) or not truth.gold.size:
            continue
        problem, group = prepared.problem, truth.task.group
        starts, within = problem.starts[: len(problem.sizes)], np.arange(len(rows))[:, None]
        logs = alone.task(batch, group, alone.planner.unplanned).scores(rows, with_pins=False)
        logs = logs[:, : problem.starts[len(starts)]]
        marginals = prepared.spread(runtime.task(batch, group, runtime.planner.unplanned).scores(rows), True)[1]
        gold, own, codes = truth.gold[rows], truth.own[rows], part.answers.codes[rows]
        labelled = gold != UNLABELLED
        own_confidence = np.exp(logs[within, starts + own] - np.logaddexp.reduceat(logs, starts, axis=1))
        before.append((own_confidence[labelled], (own == gold)[labelled]))
        after.append((marginals[within, starts + codes][labelled], (codes == gold)[labelled]))
        examples += len(rows)
    if not any(len(right) for _, right in before):
        return None
    curves = [reliability(*map(np.concatenate, zip(*pairs, strict=True))) for pairs in (before, after)]
    return Calibration(curves[0], curves[1], examples)


def reliability(confidence: Floats, right: Bools) -> Reliability:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    sizes = np.bincount(bins)
    used = sizes > 0
    means = (np.bincount(bins, values)[used] / sizes[used] for values in (confidence, right))
    return Reliability(next(means), next(means), sizes[used] / len(right))
