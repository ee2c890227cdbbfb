"""Whether labels are right as often as their probabilities say, before and after joint decoding."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.weighting import LOG
from .comparison import Judged

_BINS = 10
_WORTH = 10_000  # of marginals, in examples decoded
_MOST_LISTS_OF_TERMS = 200  # each example of a multi-label hierarchy may need a plan of its own


class Reliability(NamedTuple):
    """For each tenth of confidence that holds any label."""

    confidence: Floats
    accuracy: Floats
    share: Floats

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.share @ np.abs(self.accuracy - self.confidence))


class Calibration:
    """Of each model's own label by its own probability, and of the decoded label by its marginal."""

    def __init__(self) -> None:
        self.examples = 0  # those that have an answer and a plan small enough for marginals
        self._groups = 0
        self._sums = np.zeros((2, 3, _BINS))  # before and after; of labels, their confidence and the right ones

    def add(self, judged: Judged) -> None:
        runtime, batch = judged.runtime, judged.batch
        alone = runtime.but(LOG)
        for truth, part in zip(judged.truth.groups, judged.parts, strict=True):
            self._groups += 1
            if runtime.model.terms and self._groups > _MOST_LISTS_OF_TERMS:
                return
            solver = runtime.planner.for_use(runtime.planner.problem(part.shape), _WORTH, marginals=True)
            rows = np.flatnonzero((part.answers.codes >= 0).all(axis=1))
            if not solver.has_marginals or not len(rows) or not truth.gold.size:
                continue
            problem, group = solver.problem, truth.task.group
            starts, within = problem.starts[: len(problem.sizes)], np.arange(len(rows))[:, None]
            logs = alone.task(batch, group).scores(rows, with_pins=False)
            logs = logs[:, : problem.starts[len(starts)]]
            with runtime.run() as run:
                marginals = solver.marginals(runtime.task(batch, group).inputs(rows), run).values
            gold, own, codes = truth.gold[rows], truth.argmax[rows], part.answers.codes[rows]
            labelled = gold != UNLABELLED
            for name in runtime.model.decisions.keys() - runtime.model.scored.keys():
                labelled[:, problem.layouts[name].cells] = False  # it has no probability of its own to compare
            own_confidence = np.exp(logs[within, starts + own] - np.logaddexp.reduceat(logs, starts, axis=1))
            self._sums[0] += binned(own_confidence[labelled], (own == gold)[labelled])
            self._sums[1] += binned(marginals[within, starts + codes][labelled], (codes == gold)[labelled])
            self.examples += len(rows)

    def curves(self) -> list[Reliability]:
        """Before and after; or none, if no label was judged."""
        return [reliability(sums) for sums in self._sums if sums[0].any()]


def binned(confidence: Floats, right: Bools) -> Floats:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return np.array([np.bincount(bins, values, _BINS) for values in (None, confidence, right)], float)


def reliability(sums: Floats) -> Reliability:
    sizes, confidence, right = sums[:, sums[0] > 0]
    return Reliability(confidence / sizes, right / sizes, sizes / sizes.sum())
