"""The metrics of the paper's appendix B, and a few more."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Floats, Ints, row_keys, runs
from ..ground.check import broken_instances
from ..inputs.known import UNLABELLED
from .truth import BROKEN, CHANGES, CHOSEN_POSITIVE, FIXED, GOLD_POSITIVE, LABELLED, RIGHT, RIGHT_POSITIVE, Truth

HEADLINES = ("set_correctness", "accuracy", "f1")
RESAMPLES = 2000


def _ratio(part: Any, whole: Any) -> Floats:
    """NaN where there is nothing to measure."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.asarray(whole) > 0)  # type: ignore[no-any-return]


def _f1(totals: Array) -> Floats:
    return _ratio(2 * totals[..., RIGHT_POSITIVE], totals[..., GOLD_POSITIVE] + totals[..., CHOSEN_POSITIVE])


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
    }


def headlines(counts: Ints) -> dict[str, float]:
    return {name: float(value) for name, value in _headlines(_summable(counts).sum(axis=0)).items()}


def gains(counts: Ints, baseline: Ints) -> dict[str, dict[str, float]]:
    """Each headline's gain over the baseline, with a 95% interval from resampling the examples of both together."""
    paired = np.stack([_summable(counts), _summable(baseline)], axis=1)[..., : RIGHT_POSITIVE + 1]
    # Examples with equal counts are interchangeable, so the cost is in the distinct ones.
    order, starts = runs(row_keys(paired.reshape(len(paired), -1)))
    kinds, shares = paired[order[starts[:-1]]].astype(np.float64), np.diff(starts) / len(paired)
    rng = np.random.default_rng(0)
    draws = (rng.multinomial(len(paired), shares, 100) for _ in range(RESAMPLES // 100))
    resampled = _headlines(np.concatenate([np.tensordot(draw, kinds, 1) for draw in draws]))
    found = {}
    for name, (ours, theirs) in _headlines(paired.sum(axis=0)).items():
        differences = resampled[name][:, 0] - resampled[name][:, 1]
        differences = differences[~np.isnan(differences)]
        low, high = np.quantile(differences, [0.025, 0.975]) if len(differences) else (np.nan, np.nan)
        found[name] = {"gain": float(ours - theirs), "low": float(low), "high": float(high)}
    return found


def by_decision(truth: Truth, codes: Sequence[Ints], counts: Ints) -> dict[str, dict[str, float]]:
    return {
        name: {
            "accuracy": float(_ratio(totals[RIGHT], totals[LABELLED])),
            "f1": float(_f1(totals)),
            "macro_f1": _macro_f1(truth, codes, name),
            "changes": int(totals[CHANGES]),
            "fixed": int(totals[FIXED]),
            "broken": int(totals[BROKEN]),
        }
        for name, totals in zip(truth.model.decisions, counts.sum(axis=0), strict=True)
    }


def _macro_f1(truth: Truth, codes: Sequence[Ints], name: str) -> float:
    """The mean F1 of the labels, other than none, that are in the gold or the answers."""
    numbers = dict(truth.strangers)
    golds: list[Ints] = []
    choices: list[Ints] = []
    for (task, gold, _, none), chosen in zip(truth.groups, codes, strict=True):
        layout = task.problem.layouts[name]
        lists = [own.names for own in task.group.labels.get(name, ())] or [layout.labels]
        ids = np.array([[numbers.setdefault(label, len(numbers)) for label in labels] + [-1] for labels in lists])
        labelled = gold[:, layout.cells] != UNLABELLED
        for into, cells in ((golds, gold[:, layout.cells]), (choices, chosen[:, layout.cells])):
            if layout.multi_label:
                found = np.where(cells > 0, ids[:, layout.cell_labels()], -1)
            else:
                found = np.where(cells < -1, -2 - cells, np.take_along_axis(ids, np.maximum(cells, -1), axis=1))
                found[cells == none[:, layout.cells]] = -1
            into.append(found[labelled])
    gold_ids, chosen_ids = np.concatenate(golds), np.concatenate(choices)
    in_gold, in_answers, right = (
        np.bincount(ids[ids >= 0], minlength=len(numbers))
        for ids in (gold_ids, chosen_ids, gold_ids[gold_ids == chosen_ids])
    )
    seen = in_gold + in_answers > 0
    return float(np.mean(2 * right[seen] / (in_gold + in_answers)[seen])) if seen.any() else np.nan


def hierarchical(truth: Truth, counts: Ints) -> dict[str, float]:
    """Precision and recall over the labels on an example's path, summed over all examples and levels."""
    levels = [spec.none is not None for spec in truth.model.decisions.values()]
    totals = counts[:, levels].sum(axis=(0, 1))
    return (
        {
            "hierarchical_precision": float(_ratio(totals[RIGHT_POSITIVE], totals[CHOSEN_POSITIVE])),
            "hierarchical_recall": float(_ratio(totals[RIGHT_POSITIVE], totals[GOLD_POSITIVE])),
        }
        if any(levels)
        else {}
    )


class Satisfaction(NamedTuple):
    instances: float  # the share of rule instances that hold
    examples: float  # the share of examples in which all do
    broken: dict[str, int]  # instances by rule


def satisfaction(truth: Truth, codes: Sequence[Ints]) -> Satisfaction:
    """An example with no answer satisfies nothing."""
    instances = held = consistent = 0
    broken: dict[str, int] = {}
    for group, chosen in zip(truth.groups, codes, strict=True):
        problem, answered = group.task.problem, chosen[(chosen >= 0).all(axis=1)]
        times = broken_instances(problem, answered)
        each = sum(rule.instances for rule in problem.rules)
        instances, held = instances + each * len(chosen), held + each * len(answered) - int(times.sum())
        consistent += int((~times.any(axis=1)).sum())
        for rule, total in zip(problem.rules, times.sum(axis=0).tolist(), strict=True):
            broken[rule.name] = broken.get(rule.name, 0) + total
    return Satisfaction(held / instances if instances else 1.0, consistent / truth.size, broken)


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
