"""The paper's claims, each as differences that it implies, and the verdict that the runs give on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .published import FAVOURITE
from .summary import METHODS, PAPER_WEIGHTINGS, Interval, Summary

HELD, FAILED, UNDECIDED = "held", "did not hold", "not distinguishable"
NEGLIGIBLE = 0.005
METRIC_NAMES = {"set_correctness": "set correctness", "level2": "level 2"}
REFINEMENTS = [name for name in PAPER_WEIGHTINGS if name != "raw"]

Evidence = dict[str, Interval]


@dataclass(frozen=True)
class Finding:
    task: str | None
    claim: str
    evidence: Evidence
    verdict: str


def all_positive(differences: Sequence[Interval]) -> str:
    if any(difference.high < 0 for difference in differences):
        return FAILED
    return HELD if all(difference.low > 0 for difference in differences) else UNDECIDED


def all_negligible(differences: Sequence[Interval]) -> str:
    if any(difference.low > NEGLIGIBLE or difference.high < -NEGLIGIBLE for difference in differences):
        return FAILED
    return HELD if all(max(-low, high) <= NEGLIGIBLE for _, low, high in differences) else UNDECIDED


def findings(runs: Mapping[str, Summary]) -> list[Finding]:
    found = []
    for task, run in runs.items():
        found.append(_satisfaction(task, run))
        for claim, metric, pairs in _orderings(task):
            evidence = _gains(run, metric, pairs)
            found.append(Finding(task, claim, evidence, all_positive(list(evidence.values()))))
        if task == "news20":
            evidence = _gains(run, "average", [("accuracy", "raw"), ("prior", "raw")])
            claim = "Accuracy or the prior alone makes no substantial difference"
            found.append(Finding(task, claim, evidence, all_negligible(list(evidence.values()))))
    return [*found, _inconsistency_pays(runs)]


def _orderings(task: str) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """A claim, its metric, and pairs of methods of which it says that the first scores higher."""
    favourite = FAVOURITE[task]
    name = METHODS[favourite]
    over_the_rest = [(favourite, other) for other in PAPER_WEIGHTINGS if other != favourite]

    yield "Basic ILP favours the decision with the fewest labels", "tilt", [("raw", "baseline")]
    yield "The prior lessens that tilt", "tilt", [("raw", "prior")]
    yield f"{name} gets more whole sets right than the baseline", "set_correctness", [(favourite, "baseline")]
    if task == "flickr":
        yield "Top-down decoding harms level 2", "level2", [("baseline", "sequential")]
        yield "Basic ILP is worse than the baseline", "average", [("baseline", "raw")]
        yield "Accuracy favours the dominant model, which does harm", "average", [("baseline", "accuracy")]
        yield "The prior improves on basic ILP", "average", [("prior", "raw")]
        yield f"{name} beats the baseline", "average", [(favourite, "baseline")]
    if task == "news20":
        yield f"{name} is the best weighting", "average", over_the_rest
    if task in ("okvqa", "propara"):
        yield (
            f"{name} gets more whole sets right than sequential decoding",
            "set_correctness",
            [(favourite, "sequential")],
        )
        yield f"{name} beats sequential decoding", "average", [(favourite, "sequential")]
        yield f"The inconsistent baseline still scores higher than {name}", "average", [("baseline", favourite)]
    if task == "okvqa":
        yield "Basic ILP is worse than sequential decoding", "average", [("sequential", "raw")]
        yield "Every proposed factor improves on basic ILP", "average", [(other, "raw") for other in REFINEMENTS]
        yield f"{name} is the best weighting", "average", over_the_rest
    if task == "propara":
        yield "Accuracy too favours the actions", "tilt", [("accuracy", "baseline")]
        yield "The prior improves on basic ILP", "average", [("prior", "raw")]


def _gains(run: Summary, metric: str, pairs: Sequence[tuple[str, str]]) -> Evidence:
    return {
        f"{METRIC_NAMES.get(metric, metric)}, {METHODS[method]} - {METHODS[over]}": run.gain(metric, method, over)
        for method, over in pairs
    }


def _satisfaction(task: str, run: Summary) -> Finding:
    satisfied = {method: figures["satisfaction"] for method, figures in run.methods.items()}
    held = satisfied.pop("baseline") < 1 and min(satisfied.values()) == 1
    return Finding(task, "The baseline breaks rules, and every decoder satisfies all", {}, HELD if held else FAILED)


def _inconsistency_pays(runs: Mapping[str, Summary]) -> Finding:
    """The two tasks' test sets are independent, so the half-widths of their intervals add in quadrature."""
    least, *_, most = sorted(runs, key=lambda task: runs[task].methods["baseline"]["consistent"])
    first, second = (runs[task].gain("set_correctness", FAVOURITE[task], "baseline") for task in (least, most))
    gap, reach = first.estimate - second.estimate, math.hypot(first.high - first.low, second.high - second.low) / 2
    difference = Interval(gap, gap - reach, gap + reach)
    name = f"gain on {runs[least].run['data']} (least consistent) - gain on {runs[most].run['data']} (most)"
    claim = "Set correctness gains more where the baseline is less consistent"
    return Finding(None, claim, {name: difference}, all_positive([difference]))
