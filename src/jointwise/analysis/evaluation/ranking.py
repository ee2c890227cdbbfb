"""How well scores rank the terms of a multi-label hierarchy: micro average precision, and CAFA's F-max."""

import numpy as np

from ...base.arrays import Floats, runs
from ...schema.taxonomy.graph import Sparse
from .terms import TermTruth

# CAFA's own, so that figures compare. Some are just over their hundredth, and so above a score rounded to it.
THRESHOLDS = np.arange(0.01, 1, 0.01)


class Ranking:
    """Added up over the chunks of a run. A term with no score has the lowest."""

    def __init__(self) -> None:
        self._by_score = np.zeros((0, 3))  # each distinct score, how many terms have it, and how many of those hold
        self._unscored = np.zeros(2)
        self._precisions, self._recalls, self._predicting = np.zeros((3, len(THRESHOLDS)))
        self._examples = 0

    def add(self, truth: TermTruth, probabilities: Sparse) -> None:
        keys = truth.keys(probabilities)
        judged = truth.is_judged(keys)
        scores = Sparse(*(each[judged] for each in probabilities))
        holds = np.isin(keys[judged], truth.gold)
        self._add_to_curve(truth, scores, holds)
        self._add_by_example(truth, scores, holds)

    def _add_to_curve(self, truth: TermTruth, scores: Sparse, holds: np.ndarray) -> None:
        """The top terms are left out, as is usual: they hold for nearly every example."""
        counted = truth.taxonomy.depths > 0
        listed = counted[scores.nodes] & (scores.values > 0)
        new = np.column_stack([scores.values[listed], np.ones(listed.sum()), holds[listed]])
        both = np.concatenate([self._by_score, new])
        order, starts = runs(-both[:, 0])
        if len(both):
            sums = np.add.reduceat(both[order, 1:], starts[:-1])
            self._by_score = np.column_stack([both[order[starts[:-1]], 0], sums])
        cells = truth.labelled.sum() * counted.sum() - counted[truth.blank % truth.width].sum()
        self._unscored += np.array([cells, counted[truth.gold % truth.width].sum()]) - new[:, 1:].sum(axis=0)

    def _add_by_example(self, truth: TermTruth, scores: Sparse, holds: np.ndarray) -> None:
        """Precision is averaged over the examples that have a term at the threshold, and recall over all with gold."""
        size, bins = len(truth.labelled), len(THRESHOLDS) + 1
        gold = np.bincount(truth.gold // truth.width, minlength=size)
        places = scores.rows * bins + np.searchsorted(THRESHOLDS, scores.values, "right")

        def reaching(weights: np.ndarray | None) -> Floats:
            counts = np.bincount(places, weights, size * bins).reshape(size, bins)[gold > 0]
            return counts[:, :0:-1].cumsum(axis=1, dtype=float)[:, ::-1]

        predicted, right = reaching(None), reaching(holds)
        self._precisions += (right / np.maximum(predicted, 1)).sum(axis=0)
        self._predicting += (predicted > 0).sum(axis=0)
        self._recalls += (right / gold[gold > 0, None]).sum(axis=0)
        self._examples += int(np.count_nonzero(gold))

    def figures(self) -> dict[str, float]:
        terms, holding = np.concatenate([self._by_score[:, 1:], self._unscored[None]]).T
        average = (
            holding @ (holding.cumsum() / np.maximum(terms.cumsum(), 1)) / holding.sum() if holding.any() else np.nan
        )
        precision, recall = self._precisions / np.maximum(self._predicting, 1), self._recalls / max(self._examples, 1)
        f = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
        best = (f.max(), THRESHOLDS[f.argmax()]) if self._examples else (np.nan, np.nan)
        return {
            "average_precision": float(average),
            "f_max": float(best[0]),
            "f_max_threshold": round(float(best[1]), 2),
        }
