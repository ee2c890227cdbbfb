"""An evaluation's figures as tables of text, for the terminal and the page alike."""

import heapq
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...analysis.evaluation.comparison import BASELINE
from ...analysis.evaluation.metrics import CHANGED, MISSED_AFTER, MISSED_BEFORE, WRONG_AFTER, WRONG_BEFORE, NodeCounts

_NODES_SHOWN = 60
_INDENT = "\u2003"  # a space that HTML keeps


class TextTable(NamedTuple):
    """This is a table whose cells are ready to print."""

    header: list[str]
    rows: list[list[str]]


LEGEND = (
    "Figures are percentages. The gain is in set correctness, over the baseline, with its 95% paired bootstrap "
    "interval; * marks an interval that leaves out 0."
)
_OF_SPANS = {"span_precision": "span P", "span_recall": "span R", "span_f1": "span F1"}
DECISION_LEGEND = "C counts changed labels. +C is the percentage of them that became right, and -C that became wrong."
PROBABILITY_LEGEND = (
    "Log loss and Brier score are means over labels. Under each precision is the percentage of gold labels that are "
    "given and right at the best threshold for these rows; `decide --precision` proves one, which gives somewhat fewer."
)
_PRECISIONS = (0.8, 0.9, 0.95, 0.99)


def percent(share: float, sign: str = "") -> str:
    return "-" if math.isnan(share) else f"{100 * share:{sign}.1f}"


def overall(figures: Mapping[str, Any]) -> TextTable:
    rows = []
    for name, method in figures["methods"].items():
        gain = ""
        if name != BASELINE:
            found = method["against_baseline"]["set_correctness"]
            gain = f"{percent(found['gain'], '+')} [{percent(found['low'])}, {percent(found['high'])}]"
            gain += "*" if found["low"] > 0 or found["high"] < 0 else " "
        shares = (percent(method[key]) for key in ("accuracy", "f1", "satisfaction"))
        rows.append([name, percent(method["set_correctness"]), gain, *shares])
    return TextTable(["method", "set right", "gain", "acc", "F1", "satisfied"], rows)


def of_decision(figures: Mapping[str, Any], decision: str) -> TextTable:
    rows = []
    for name, method in figures["methods"].items():
        results = method["decisions"][decision]
        changes = [
            percent(results[key] / results["changes"] if results["changes"] else math.nan)
            for key in ("fixed", "broken")
        ]
        measures = _OF_SPANS if "span_f1" in results else {"f1": "F1", "macro_f1": "macro F1"}
        rows.append(
            [name, *(percent(results[key]) for key in ("accuracy", *measures)), f"{results['changes']:,}", *changes]
        )
    return TextTable([decision, "acc", *measures.values(), "C", "+C", "-C"], rows)


def models(figures: Mapping[str, Any]) -> TextTable:
    rows = [[name, percent(each["accuracy"]), percent(each["answered"])] for name, each in figures["models"].items()]
    return TextTable(["each model alone", "acc", "answered"], rows)


def rankings(figures: Mapping[str, Any]) -> TextTable:
    rows = [
        [
            name,
            *(f"{measures[key]:.4f}" for key in ("average_precision", "f_max")),
            f"{measures['f_max_threshold']:.2f}",
        ]
        for name, measures in figures["rankings"].items()
    ]
    return TextTable(["scores", "micro AP", "F-max", "at"], rows)


def probabilities(figures: Mapping[str, Any]) -> TextTable:
    rows = []
    for name, measures in figures["probabilities"].items():
        given = ([each["labels_given"] for each in measures["curve"] if each["precision"] >= p] for p in _PRECISIONS)
        losses = (f"{measures[key]:.4f}" for key in ("log_loss", "brier"))
        rows.append([name, *losses, *(percent(max(each, default=0)) for each in given)])
    return TextTable(["probabilities", "log loss", "Brier", *(f"at {p:.0%}" for p in _PRECISIONS)], rows)


def _verdict(promise: Mapping[str, Any]) -> str:
    if not promise["answered"]:
        return f"A precision of {percent(promise['promised'])}% was promised, and no example was answered."
    if promise["held"]:
        outcome = "The promise held."
    elif promise["by_chance"]:
        outcome = "That falls short, but by no more than chance explains."
    else:
        outcome = "The promise did not hold: these rows may differ from those of the calibration."
    return (
        f"A precision of {percent(promise['promised'])}% was promised. {percent(promise['answered'])}% of the examples "
        f"were answered, and {percent(promise['precision'])}% of those have no wrong label. {outcome}"
    )


def notes(figures: Mapping[str, Any]) -> list[str]:
    """What a reader should know about the gold, about examples with no answer, and about a promised precision."""
    gold = figures["gold"]
    counted = [
        (gold["missing"], f"of {gold['cells']:,} decisions have no gold, and are not judged"),
        (gold["outside_labels"], "gold labels are not among their example's labels, so no method can get them right"),
        (gold["examples_against_rules"], "examples have gold that breaks a hard rule; `jointwise check` says which"),
        (
            max(method.get("unanswered", 0) for method in figures["methods"].values()),
            "examples got no answer, and count as wrong",
        ),
    ]
    verdicts = [_verdict(figures["promise"])] if "promise" in figures else []
    return [f"{count:,} {what}." for count, what in counted if count] + verdicts


def tree_table(found: NodeCounts) -> TextTable:
    """The branches are opened where there is most to see at or below them."""
    taxonomy, counts = found.taxonomy, found.counts
    interest = counts[:, [MISSED_AFTER, WRONG_AFTER, CHANGED]].sum(axis=1).tolist()
    for node in taxonomy.depths.argsort()[::-1].tolist():
        for parent in taxonomy.parents[node]:
            interest[parent] = max(interest[parent], interest[node])
    waiting = sorted((-interest[node], node, -1) for node, parents in enumerate(taxonomy.parents) if not parents)
    below: dict[int, list[int]] = {-1: []}
    while waiting and waiting[0][0] and len(below) <= _NODES_SHOWN:
        _, node, parent = heapq.heappop(waiting)
        if node not in below:
            below[parent].append(node)
            below[node] = []
            for child in taxonomy.children[node]:
                heapq.heappush(waiting, (-interest[child], child, node))

    def rows(node: int, depth: int) -> list[list[str]]:
        node_counts = counts[node].tolist()
        errors = [
            f"{node_counts[a]:,} \u2192 {node_counts[b]:,}"
            for a, b in ((MISSED_BEFORE, MISSED_AFTER), (WRONG_BEFORE, WRONG_AFTER))
        ]
        first = [_INDENT * depth + taxonomy.names[node], f"{node_counts[0]:,}", *errors, f"{node_counts[CHANGED]:,}"]
        return [first, *(row for child in below[node] for row in rows(child, depth + 1))]

    return TextTable(
        ["node", "in gold", "missed", "wrongly given", "changed"], [r for top in below[-1] for r in rows(top, 0)]
    )
