"""Judge the terms of a multi-label hierarchy: counts, which are kept sparse, and how well scores rank them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, runs
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.terms import is_unlabelled, term_labels
from ...decoding.levels import with_implied
from ...decoding.task import Task
from ...ground.hierarchy import scored_terms
from ...schema.language.vocabulary import DecisionSpec
from ...schema.taxonomy.graph import Sparse

# CAFA's own, so that figures compare. Some are just over their hundredth, and so above a score rounded to it.
THRESHOLDS = np.arange(0.01, 1, 0.01)


class ChosenTerms(NamedTuple):
    """These are the terms that a method's answers hold."""

    keys: Ints  # of the terms that are yes
    answered: Bools  # [example]


class TermTruth:
    """An example's term is known by a key: the example times the number of terms, plus the term."""

    def __init__(self, spec: DecisionSpec, batch: Batch, tasks: Sequence[Task], argmax: Sequence[Ints]) -> None:
        assert spec.terms
        self.spec, self.taxonomy, self.width, self._tasks = spec, spec.terms, len(spec.terms), tasks
        self.labelled: Bools = np.zeros(batch.size, bool)
        yes, blank = list[int](), list[int]()
        for row, entry in enumerate(batch.gold.get(spec.name, ())):
            if not is_unlabelled(entry) and not (given := term_labels(spec, entry, set())).says_nothing:
                self.labelled[row] = True
                yes += [row * self.width + node for node in given.yes]
                blank += [row * self.width + node for node in given.blank]
        self.gold = self.keys(self.taxonomy.highest_below(Sparse(*self.split(np.array(yes, int)), np.ones(len(yes)))))
        self.blank = np.setdiff1d(np.array(blank, int), self.gold)
        keys = [task.group.rows[:, None] * self.width + scored_terms(task.problem.layouts[spec.name]) for task in tasks]
        self.scored = np.concatenate([np.zeros(0, int), *(each.ravel() for each in keys)])
        self.argmax = self.chosen(argmax)

    def keys(self, entries: Sparse) -> Ints:
        keys: Ints = entries.rows * self.width + entries.nodes
        return keys

    def split(self, keys: Ints) -> tuple[Ints, Ints]:
        return keys // self.width, keys % self.width

    def chosen(self, codes: Sequence[Ints]) -> ChosenTerms:
        """From each group's codes [example, variable]."""
        answered, values = np.ones(len(self.labelled), bool), [np.zeros(0, int)]
        for task, group_codes in zip(self._tasks, codes, strict=True):
            values.append(group_codes[:, task.problem.layouts[self.spec.name].cells].ravel())
            if group_codes.size:
                answered[task.group.rows] = group_codes[:, 0] >= 0
        yes = with_implied(self.taxonomy, Sparse(*self.split(self.scored), np.concatenate(values)))
        return ChosenTerms(self.keys(yes), answered)

    def is_judged(self, keys: Ints) -> Bools:
        judged: Bools = self.labelled[keys // self.width] & ~np.isin(keys, self.blank)
        return judged

    def count(self, chosen: ChosenTerms) -> Ints:
        """As [example, what], in the order of `Truth.count`."""

        def by_example(keys: Ints) -> Ints:
            return np.bincount(keys // self.width, minlength=len(self.labelled))

        yes = chosen.keys[self.is_judged(chosen.keys)]
        wrong = np.setxor1d(yes, self.gold, assume_unique=True)
        changed = np.setxor1d(chosen.keys, self.argmax.keys, assume_unique=True)
        changed = changed[chosen.answered[changed // self.width]]
        judged = changed[self.is_judged(changed)]
        broken = np.isin(judged, wrong)
        cells = self.labelled * self.width - by_example(self.blank)
        right = (cells - by_example(wrong)) * chosen.answered
        sets = (
            self.gold,
            yes,
            np.intersect1d(yes, self.gold, assume_unique=True),
            changed,
            judged[~broken],
            judged[broken],
        )
        return np.column_stack([cells, right, *map(by_example, sets)])


class TermRanking:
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
