"""The metrics of the paper's appendix B, a few more, and where in a hierarchy the errors fall."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array, Floats, Ints, row_keys, runs
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.spans import tagged
from ...ground.check import broken_instances
from ...schema.model import Model
from .truth import (
    BROKEN,
    CHANGES,
    CHOSEN_POSITIVE,
    CHOSEN_SPANS,
    FIXED,
    GOLD_POSITIVE,
    GOLD_SPANS,
    LABELLED,
    RIGHT,
    RIGHT_POSITIVE,
    RIGHT_SPANS,
    Truth,
    count_kinds,
)

HEADLINES = ("set_correctness", "accuracy", "f1", "span_f1")
RESAMPLES = 2000

# For each node: how many examples have it in their gold; how many of those miss it alone and jointly; how many have
# it wrongly alone and jointly; and how many gain or lose it by decoding.
GOLD, MISSED_BEFORE, MISSED_AFTER, WRONG_BEFORE, WRONG_AFTER, CHANGED = range(6)


def _ratio(part: Any, whole: Any) -> Floats:
    """NaN where there is nothing to measure."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.asarray(whole) > 0)  # type: ignore[no-any-return]


def _f1(totals: Array) -> Floats:
    return _ratio(2 * totals[..., RIGHT_POSITIVE], totals[..., GOLD_POSITIVE] + totals[..., CHOSEN_POSITIVE])


def _of_spans(totals: Array) -> dict[str, Floats]:
    gold, chosen, right = (totals[..., kind] for kind in (GOLD_SPANS, CHOSEN_SPANS, RIGHT_SPANS))
    return {
        "span_precision": _ratio(right, chosen),
        "span_recall": _ratio(right, gold),
        "span_f1": _ratio(2 * right, gold + chosen),
    }


def _summable(counts: Ints) -> Ints:
    """The counts, with one more "decision" for whether the example has gold and is wholly right."""
    whole = np.zeros((len(counts), 1, counts.shape[2]), counts.dtype)
    whole[:, 0, LABELLED] = counts[..., LABELLED].any(axis=1)
    whole[:, 0, RIGHT] = whole[:, 0, LABELLED] & (counts[..., RIGHT] == counts[..., LABELLED]).all(axis=1)
    return np.concatenate([counts, whole], axis=1)


def _headlines(totals: Array) -> dict[str, Floats]:
    """From sums [..., decision + 1, what]. Accuracy is averaged by labelled cells, and F1 by positive gold."""
    decisions, sets = totals[..., :-1, :], totals[..., -1, :]
    weights = decisions[..., GOLD_POSITIVE]
    return {
        "set_correctness": _ratio(sets[..., RIGHT], sets[..., LABELLED]),
        "accuracy": _ratio(decisions[..., RIGHT].sum(axis=-1), decisions[..., LABELLED].sum(axis=-1)),
        "f1": _ratio((np.nan_to_num(_f1(decisions)) * weights).sum(axis=-1), weights.sum(axis=-1)),
        **({"span_f1": _of_spans(decisions.sum(axis=-2))["span_f1"]} if totals.shape[-1] > GOLD_SPANS else {}),
    }


def headlines(counts: Ints) -> dict[str, float]:
    return {name: float(value) for name, value in _headlines(_summable(counts).sum(axis=0)).items()}


class PairedCounts:
    """Each example's counts beside the baseline's. Equal pairs are interchangeable, so only their number is kept."""

    def __init__(self) -> None:
        self._kinds: Ints = np.zeros(0, np.int32)
        self._of_kind: Ints = np.zeros(0, np.int64)

    def add(self, counts: Ints, baseline: Ints) -> None:
        paired = np.stack([_summable(counts), _summable(baseline)], axis=1)
        paired[..., CHANGES : BROKEN + 1] = 0  # which no headline reads
        kinds = np.concatenate([self._kinds.reshape(-1, *paired.shape[1:]), paired])
        of_kind = np.concatenate([self._of_kind, np.ones(len(paired), int)])
        order, starts = runs(row_keys(kinds.reshape(len(kinds), -1)))
        self._kinds = kinds[order[starts[:-1]]]
        self._of_kind = np.add.reduceat(of_kind[order], starts[:-1])

    def gains(self) -> dict[str, dict[str, float]]:
        """Each headline's gain over the baseline, with a 95% interval from resampling the examples of both together."""
        kinds = self._kinds.astype(np.float64)
        examples = self._of_kind.sum()
        rng = np.random.default_rng(0)
        draws = (rng.multinomial(examples, self._of_kind / examples, 100) for _ in range(RESAMPLES // 100))
        resampled = _headlines(np.concatenate([np.tensordot(draw, kinds, 1) for draw in draws]))
        found = {}
        for name, (ours, theirs) in _headlines(np.tensordot(self._of_kind, kinds, 1)).items():
            differences = resampled[name][:, 0] - resampled[name][:, 1]
            differences = differences[~np.isnan(differences)]
            low, high = np.quantile(differences, [0.025, 0.975]) if len(differences) else (np.nan, np.nan)
            found[name] = {"gain": float(ours - theirs), "low": float(low), "high": float(high)}
        return found


class Tally:
    """One method's counts, added up over the chunks of a run."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._totals = np.zeros((len(model.decisions) + 1, count_kinds(model)), np.int64)
        self.against_baseline = PairedCounts()
        self._by_label: dict[str, tuple[Counter[str], Counter[str]]] = {
            n: (Counter(), Counter()) for n in model.decisions
        }
        self._broken = Counter[str]()
        self._examples = self._instances = self._held = self._consistent = 0

    @property
    def labelled(self) -> bool:
        return bool(self._totals[:, LABELLED].any())

    def add(self, truth: Truth, codes: Sequence[Ints], counts: Ints, baseline: Ints) -> None:
        """`codes` are the method's answers for each group; `counts` and `baseline` are from `Truth.count`."""
        self._examples += truth.size
        self._totals += _summable(counts).sum(axis=0)
        self.against_baseline.add(counts, baseline)
        self._add_satisfaction(truth, codes)
        for name in self._model.decisions:
            self._add_labels(truth, codes, name)

    def _add_satisfaction(self, truth: Truth, codes: Sequence[Ints]) -> None:
        """An example with no answer satisfies nothing."""
        for group, chosen in zip(truth.groups, codes, strict=True):
            problem = group.task.problem
            answered = chosen[(chosen >= 0).all(axis=1)]
            times = broken_instances(problem, answered)
            each = sum(rule.instances for rule in problem.rules)
            self._instances += each * len(chosen)
            self._held += each * len(answered) - int(times.sum())
            self._consistent += int((~times.any(axis=1)).sum())
            for rule, total in zip(problem.rules, times.sum(axis=0).tolist(), strict=True):
                self._broken[rule.name] += total

    def _add_labels(self, truth: Truth, codes: Sequence[Ints], name: str) -> None:
        """For each label other than none: how often it is in the gold or the answers, and how often in both."""
        terms = truth.terms
        if terms and name == terms.spec.name:
            keys = terms.chosen(codes).keys
            seen = np.concatenate([terms.gold, keys[terms.is_judged(keys)]])
            right = np.intersect1d(terms.gold, keys)
            self._add_times(name, list(terms.spec.codes), seen % terms.width, right % terms.width)
            return
        numbers = dict(truth.unknown_labels)
        golds: list[Ints] = [np.zeros(0, int)]
        choices: list[Ints] = [np.zeros(0, int)]
        for (task, gold, _, none), chosen in zip(truth.groups, codes, strict=True):
            layout = task.problem.layouts[name]
            chosen = task.problem.without_others(chosen)
            if not layout.variables:
                continue
            # As [example or 1, cell or 1, code], with a last entry for no label.
            ids = np.array(
                [
                    [[*(numbers.setdefault(label or "", len(numbers)) for label in labels), -1] for labels in lists]
                    for lists in task.label_lists(name)
                ]
            )
            labelled = gold[:, layout.cells] != UNLABELLED
            for into, cells in ((golds, gold[:, layout.cells]), (choices, chosen[:, layout.cells])):
                if layout.multi_label:
                    found = np.where(cells > 0, ids[:, 0, layout.cell_labels()], -1)
                else:
                    listed = np.take_along_axis(ids, np.maximum(cells, -1)[..., None], axis=2)[..., 0]
                    found = np.where(cells < -1, -2 - cells, listed)
                    found[cells == none[:, layout.cells]] = -1
                into.append(found[labelled])
        gold_ids = np.concatenate(golds)
        chosen_ids = np.concatenate(choices)
        labels = list(numbers)
        self._add_times(name, labels, np.concatenate([gold_ids, chosen_ids]), gold_ids[gold_ids == chosen_ids])

    def _add_times(self, name: str, labels: Sequence[str], *counted: Ints) -> None:
        for counter, ids in zip(self._by_label[name], counted, strict=True):
            times = np.bincount(ids[ids >= 0])
            counter.update({labels[at]: int(times[at]) for at in np.flatnonzero(times).tolist()})

    def figures(self) -> dict[str, Any]:
        return {
            **{name: float(value) for name, value in _headlines(self._totals).items()},
            "satisfaction": self._held / self._instances if self._instances else 1.0,
            "consistent": self._consistent / self._examples,
            **self._hierarchical(),
            "decisions": {
                name: self._of_decision(name, self._totals[at]) for at, name in enumerate(self._model.decisions)
            },
            "broken_rules": dict(self._broken),
        }

    def _of_decision(self, name: str, totals: Ints) -> dict[str, float]:
        seen, right = self._by_label[name]
        return {
            "accuracy": float(_ratio(totals[RIGHT], totals[LABELLED])),
            "f1": float(_f1(totals)),
            "macro_f1": math.fsum(2 * right[label] / times for label, times in seen.items()) / len(seen)
            if seen
            else np.nan,
            **{key: float(value) for key, value in (_of_spans(totals) if name in tagged(self._model) else {}).items()},
            "changes": int(totals[CHANGES]),
            "fixed": int(totals[FIXED]),
            "broken": int(totals[BROKEN]),
        }

    def _hierarchical(self) -> dict[str, float]:
        """Precision and recall over the labels on an example's path, summed over all examples and levels."""
        levels = [spec.none is not None or spec.terms is not None for spec in self._model.decisions.values()]
        if not any(levels):
            return {}
        totals = self._totals[:-1][levels].sum(axis=0)
        return {
            "hierarchical_precision": float(_ratio(totals[RIGHT_POSITIVE], totals[CHOSEN_POSITIVE])),
            "hierarchical_recall": float(_ratio(totals[RIGHT_POSITIVE], totals[GOLD_POSITIVE])),
        }


def gold_summary(truth: Truth) -> dict[str, int]:
    """Counts of the gold that is missing, outside an example's labels, or against a hard rule."""
    golds = [group.gold for group in truth.groups]
    against = sum(int(broken_instances(g.task.problem.hard_part(), g.gold).any(axis=1).sum()) for g in truth.groups)
    return {
        "cells": sum(gold.size for gold in golds),
        "missing": sum(int((gold == UNLABELLED).sum()) for gold in golds),
        "outside_labels": sum(int((gold < UNLABELLED).sum()) for gold in golds),
        "examples_against_rules": against,
    }


class NodeCounts:
    """These count the errors and the changes at each node of a hierarchy."""

    def __init__(self, model: Model) -> None:
        assert model.hierarchy
        self._model, self._hierarchy, self.taxonomy = model, model.hierarchy, model.hierarchy.taxonomy
        self.counts = np.zeros((len(self.taxonomy), 6), np.int64)

    def add(self, truth: Truth, codes: Sequence[Ints]) -> None:
        if terms := truth.terms:
            chosen = terms.argmax.keys, terms.chosen(codes).keys
            gold, (before, after) = terms.gold, (keys[terms.is_judged(keys)] for keys in chosen)
        else:
            golds = [group.gold for group in truth.groups]
            argmaxes = [group.argmax for group in truth.groups]
            gold, before, after = (self._keys(truth, each) for each in (golds, argmaxes, codes))
        missed = [np.setdiff1d(gold, predicted) for predicted in (before, after)]
        wrong = [np.setdiff1d(predicted, gold) for predicted in (before, after)]
        for column, keys in enumerate([gold, *missed, *wrong, np.setxor1d(before, after)]):
            self.counts[:, column] += np.bincount(keys % len(self.taxonomy), minlength=len(self.taxonomy))

    def _keys(self, truth: Truth, codes: Sequence[Ints]) -> Ints:
        """The example times the number of nodes, plus the node, on each level that has gold."""
        hierarchy, keys = self._hierarchy, [np.zeros(0, int)]
        for name, layer, level_codes in zip(hierarchy.levels, hierarchy.layers, hierarchy.codes, strict=True):
            # Namesakes that share a label count as the first of them. Two spare entries are for codes that name none.
            nodes = np.full(len(self._model.decisions[name].codes) + 2, -1)
            nodes[level_codes[::-1]] = layer.nodes[::-1]
            for group, chosen in zip(truth.groups, codes, strict=True):
                for variable in group.task.problem.layouts[name].variables:
                    found = nodes[np.maximum(chosen[:, variable], -1)]
                    kept = (found >= 0) & (group.gold[:, variable] != -1)
                    keys.append(group.task.group.rows[kept] * len(self.taxonomy) + found[kept])
        return np.concatenate(keys)
