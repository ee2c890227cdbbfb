"""A batch's gold beside the models' own labels, and counts of how any other labels or terms fare against them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, row_keys, runs
from ...base.errors import InputError
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.inputs.terms import is_unlabelled, term_labels
from ...decoding.levels import with_implied
from ...decoding.runner import Runtime
from ...decoding.spans import Tags, on_axis, tagged
from ...decoding.task import Task
from ...ground.hierarchy import scored_terms
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from ...schema.taxonomy.graph import Sparse

# CAFA's own, so that figures compare. Some are just over their hundredth, and so above a score rounded to it.
THRESHOLDS = np.arange(0.01, 1, 0.01)

# What is counted for each example and decision. "Positive" is any label but the none label.
LABELLED, RIGHT, GOLD_POSITIVE, CHOSEN_POSITIVE, RIGHT_POSITIVE, CHANGES, FIXED, BROKEN = range(8)
GOLD_SPANS, CHOSEN_SPANS, RIGHT_SPANS = SPANS = range(8, 11)  # only if some decision has tags


class ChosenTerms(NamedTuple):
    """These are the terms that a method's answers hold."""

    keys: Ints  # of the terms that are yes
    answered: Bools  # [example]


class TermTruth:
    """This is a batch's gold for a multi-label hierarchy, which is kept sparse.

    An example's term is known by a key: the example times the number of terms, plus the term.
    """

    def __init__(self, spec: DecisionSpec, batch: Batch, tasks: Sequence[Task], argmax: Sequence[Ints]) -> None:
        assert spec.terms
        self.spec = spec
        self.taxonomy = spec.terms
        self.width = len(spec.terms)
        self._tasks = tasks
        self.labelled: Bools = np.zeros(batch.size, bool)
        yes, blank = list[int](), list[int]()
        for row, entry in enumerate(batch.gold.get(spec.name, ())):
            given = None if is_unlabelled(entry) else term_labels(spec, entry, set())
            if given and not given.says_nothing:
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
        answered = np.ones(len(self.labelled), bool)
        values = [np.zeros(0, int)]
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
    """This adds up, over the chunks of a run, how well scores rank the terms. A term with no score comes last."""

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
        precision = self._precisions / np.maximum(self._predicting, 1)
        recall = self._recalls / max(self._examples, 1)
        f = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
        best = (f.max(), THRESHOLDS[f.argmax()]) if self._examples else (np.nan, np.nan)
        return {
            "average_precision": float(average),
            "f_max": float(best[0]),
            "f_max_threshold": round(float(best[1]), 2),
        }


class GroupTruth(NamedTuple):
    """This is the gold of one group, beside its models' own labels."""

    task: Task
    gold: Ints  # [example, variable]: a code, UNLABELLED, or less for a label that the example does not offer
    argmax: Ints
    none: Ints  # [example, variable]: the code of the none label, as in `gold`


class ModelCounts(NamedTuple):
    """These are counts of a decision's cells that have gold, for one of its several models."""

    labelled: int
    answered: int
    right: int


def count_kinds(model: Model) -> int:
    return SPANS.stop if tagged(model) else SPANS.start


def _span_counts(tags: Tags, gold: Ints, chosen: Ints) -> Ints:
    """As [example, (gold, chosen, right)]. A span that is chosen over a cell with no gold is not judged."""
    wanted, found = tags.spans(gold), tags.spans(chosen)
    blanks = np.pad(np.cumsum(gold == UNLABELLED, axis=1), [(0, 0), (1, 0)])
    judged = blanks[found.examples, found.ends] == blanks[found.examples, found.starts]
    keys = row_keys(np.hstack([wanted, found]).T)
    right = np.isin(keys[len(wanted.examples) :], keys[: len(wanted.examples)])
    counted = wanted.examples, found.examples[judged], found.examples[right]
    return np.column_stack([np.bincount(examples, minlength=len(gold)) for examples in counted])


class GoldLabels:
    """Which decisions have gold among their labels, and which have gold outside them."""

    def __init__(self) -> None:
        self.inside: set[str] = set()
        self.outside: set[str] = set()

    def require_some_known(self) -> None:
        for name in sorted(self.outside - self.inside):
            raise InputError(f"none of the gold of {name} is among its labels; give labels, not their codes")


class Truth:
    """This is a batch's gold, against which any labels can be counted."""

    def __init__(
        self, runtime: Runtime, batch: Batch, none_labels: Sequence[str] | None = None, run: GoldLabels | None = None
    ) -> None:
        """If the batch is one chunk of a `run`, its gold is noted there, to be judged at the end."""
        self.model, self.batch, self.size = runtime.model, batch, batch.size
        self.unknown_labels: dict[str, int] = {}
        self.none_labels = none_labels or ("None",)
        self.tags = tagged(self.model)
        self.groups = []
        for task in runtime.tasks(batch):
            task.validate(slice(None))
            gold = task.gold(self.unknown_labels)
            self.groups.append(GroupTruth(task, gold, task.argmax(slice(None)), self._is_none(task)))
        tasks = [group.task for group in self.groups]
        argmaxes = [group.argmax for group in self.groups]
        self.terms = TermTruth(self.model.terms, batch, tasks, argmaxes) if self.model.terms else None
        seen = run or GoldLabels()
        golds = self.by_decision([group.gold for group in self.groups])
        seen.inside |= {name for name, gold in golds.items() if (gold >= 0).any()}
        seen.outside |= {name for name, gold in golds.items() if (gold < UNLABELLED).any()}
        if run is None:
            seen.require_some_known()

    def _is_none(self, task: Task) -> Ints:
        codes = np.zeros((task.size, len(task.problem.sizes)), np.int32)
        for name, layout in task.problem.layouts.items():
            if not layout.multi_label:
                spec = self.model.decisions[name]
                nones = [spec.none] if spec.none else self.none_labels
                found = [[self._none_code(labels, nones) for labels in lists] for lists in task.label_lists(name)]
                codes[:, layout.cells] = np.array(found).reshape(len(found), -1)
        return codes

    def _none_code(self, labels: Sequence[str | None], nones: Sequence[str]) -> int:
        offered = (labels.index(none) for none in nones if none in labels)
        return next(offered, -2 - self.unknown_labels.setdefault(nones[0], len(self.unknown_labels)))

    def by_decision(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """Each group's values [example, variable], as one flat array a decision."""
        pairs = list(zip(self.groups, arrays, strict=True))
        return {
            name: np.concatenate(
                [values[:, g.task.problem.layouts[name].cells].ravel() for g, values in pairs] or [np.zeros(0)]
            )
            for name in self.model.decisions
        }

    def count(self, codes: Sequence[Ints]) -> Ints:
        """Counts as [example, decision, what], for each group's codes. A code of -1, for no answer, is wrong."""
        counts = np.zeros((self.size, len(self.model.decisions), count_kinds(self.model)), np.int32)
        by_cells = not self.terms or len(self.model.decisions) > 1
        for (task, gold, argmax, none), chosen in zip(self.groups, codes, strict=True) if by_cells else ():
            chosen = task.problem.without_others(chosen)
            labelled, answered = gold != UNLABELLED, chosen >= 0
            right = (chosen == gold) & answered
            changed = (chosen != argmax) & answered
            positive = chosen != none
            cells = np.stack(
                [
                    labelled,
                    right,
                    labelled & (gold != none),
                    labelled & answered & positive,
                    right & positive,
                    changed,
                    changed & right,
                    changed & (argmax == gold),
                ],
                axis=2,
            )
            for number, (name, layout) in enumerate(task.problem.layouts.items()):
                counts[task.group.rows, number, :GOLD_SPANS] = cells[:, layout.cells].sum(axis=1)
                if name in self.tags:
                    span_counts = _span_counts(self.tags[name], on_axis(layout, gold), on_axis(layout, chosen))
                    counts[task.group.rows, number, GOLD_SPANS:] = span_counts
        if terms := self.terms:
            counts[:, list(self.model.decisions).index(terms.spec.name), :GOLD_SPANS] = terms.count(terms.chosen(codes))
        return counts

    def argmax_accuracy(self) -> Mapping[str, float]:
        """The share of the labelled cells that each model gets right alone."""
        totals = self.count([group.argmax for group in self.groups]).sum(axis=0)
        by_source = {
            name: (counts[RIGHT], counts[LABELLED])
            for name, counts in zip(self.model.decisions, totals.tolist(), strict=True)
            if name in self.model.sources
        }
        by_source |= {name: (counts.right, counts.answered) for name, counts in self.of_each_model().items()}
        return {name: right / judged for name, (right, judged) in by_source.items() if judged}

    def of_each_model(self) -> dict[str, ModelCounts]:
        """How each of a decision's several models fares alone."""
        totals = {name: np.zeros(3, int) for name, source in self.model.sources.items() if source.decision}
        for task, gold, _, _ in self.groups:
            for name, counts in totals.items():
                source = self.model.sources[name]
                wanted = gold[:, task.problem.layouts[source.decision or name].cells]
                own, is_there = task.said_by(source, slice(None))[:2]
                labelled = wanted != UNLABELLED
                counts += labelled.sum(), (labelled & is_there).sum(), ((own == wanted) & is_there & labelled).sum()
        return {name: ModelCounts(*counts.tolist()) for name, counts in totals.items()}
