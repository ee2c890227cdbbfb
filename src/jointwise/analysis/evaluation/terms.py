"""Gold and counts for a multi-label hierarchy. They are kept sparse, as nearly all terms are no in both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Ints
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.terms import is_unlabelled, term_labels
from ...decoding.task import Task
from ...decoding.terms import with_implied
from ...ground.hierarchy import scored_terms
from ...schema.language.vocabulary import DecisionSpec
from ...schema.taxonomy.graph import Sparse


class Chosen(NamedTuple):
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

    def chosen(self, codes: Sequence[Ints]) -> Chosen:
        """From each group's codes [example, variable]."""
        answered, values = np.ones(len(self.labelled), bool), [np.zeros(0, int)]
        for task, group_codes in zip(self._tasks, codes, strict=True):
            values.append(group_codes[:, task.problem.layouts[self.spec.name].cells].ravel())
            if group_codes.size:
                answered[task.group.rows] = group_codes[:, 0] >= 0
        yes = with_implied(self.taxonomy, Sparse(*self.split(self.scored), np.concatenate(values)))
        return Chosen(self.keys(yes), answered)

    def is_judged(self, keys: Ints) -> Bools:
        judged: Bools = self.labelled[keys // self.width] & ~np.isin(keys, self.blank)
        return judged

    def count(self, chosen: Chosen) -> Ints:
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
