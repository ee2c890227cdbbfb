"""The HTML report, with its charts as inline SVG. It has no script, fetches nothing, and escapes all text."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from ...analysis.diagnosis.explain import explain
from ...analysis.diagnosis.wording import describe
from ...analysis.evaluation.comparison import BASELINE, Evaluation, Judged
from ...analysis.evaluation.confidence import ALONE, JOINTLY, Confidence, Reliability
from ...analysis.evaluation.metrics import NodeCounts
from ...analysis.evaluation.truth import BROKEN, CHANGES, FIXED
from ...schema.language.syntax import shorten
from . import tables
from .tables import tree_table

_WIDTH, _ROW, _LABELS, _MARGIN = 760, 26, 250, 60

_RULES_SHOWN = 12
_EXAMPLES_OF_EACH_KIND = 4
_KINDS = {1: "Made better", -1: "Made worse", 0: "Changed, with no net gain"}  # by the sign of the net gain
_STYLE = """
:root { color-scheme: light dark; --ink: #1d2430; --faint: #667085; --rule: #dde1e8; --panel: #f5f6f9;
        --good: #1769aa; --bad: #d2601a; --unsure: #98a2b3; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --faint: #98a2b3; --rule: #39404d; --panel: #20252e; --good: #64b5f6; --bad: #f59b5b; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 800px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; } h2 { font-size: 1.2rem; margin: 2.2rem 0 .3rem; }
h3 { font-size: 1rem; margin-bottom: .3rem; } p { margin: .4rem 0; } .note { color: var(--faint); font-size: .9rem; }
.wide { overflow-x: auto; } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--rule); }
th:first-child, td:first-child { text-align: left; } summary { cursor: pointer; padding: .2rem 0; }
pre { background: var(--panel); padding: .7rem; border-radius: 6px; font-size: .82rem; white-space: pre-wrap;
      overflow-wrap: anywhere; margin: .5rem 0; }
svg { width: 100%; margin: .6rem 0; } svg text { font-size: 13px; fill: var(--ink); } svg .faint { fill: var(--faint); }
.grid { stroke: var(--rule); } .axis { stroke: var(--faint); } .good { fill: var(--good); stroke: var(--good); }
.bad { fill: var(--bad); stroke: var(--bad); } .unsure { fill: var(--unsure); stroke: var(--unsure); }
line.good, line.bad, line.unsure { stroke-width: 2.5; } svg polyline[class] { fill: none; stroke-width: 2.5; }
"""


def _svg(width: int, height: int, title: str, shapes: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width} {height}" style="max-width:{width}px"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "start", kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}" class="{kind}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{kind}"/>'


def _row_label(y: float, name: str) -> str:
    return f"<g><title>{escape(name)}</title>{_text(_LABELS - 12, y, shorten(name, 36), 'end')}</g>"


def intervals(title: str, rows: Mapping[str, tuple[float, float, float]]) -> str:
    """A point and its interval for each name, against a line at 0. Intervals that hold 0 are grey."""
    rows = {name: row for name, row in rows.items() if not math.isnan(sum(row))}
    least = min([0, *(low for _, low, _ in rows.values())])
    most = max([0.1, *(high for _, _, high in rows.values())])
    step = min(unit * 10**power for power in range(-2, 3) for unit in (1, 2, 5) if 8 * unit * 10**power >= most - least)
    first = math.floor(least / step)
    last = math.ceil(most / step)
    bottom = _ROW * len(rows) + 6

    def x(value: float) -> float:
        return float(_LABELS + (value / step - first) / (last - first) * (_WIDTH - _LABELS - _MARGIN))

    shapes = []
    for tick in range(first, last + 1):
        shapes.append(_line(x(tick * step), 0, x(tick * step), bottom, "grid" if tick else "axis"))
        shapes.append(_text(x(tick * step), bottom + 12, f"{tick * step:+g}" if tick else "0", "middle", "faint"))
    for number, (name, (value, low, high)) in enumerate(rows.items()):
        y = _ROW * (number + 0.6)
        kind = "unsure"
        if low > 0 or high < 0:
            kind = "good" if low > 0 else "bad"
        shapes += [_row_label(y, name), _line(x(low), y, x(high), y, kind)]
        shapes += [
            f'<circle cx="{x(value):.1f}" cy="{y:.1f}" r="4.5" class="{kind}"/>',
            _text(_WIDTH, y, f"{value:+.1f}", "end"),
        ]
    return _svg(_WIDTH, bottom + 26, title, shapes)


def bars(title: str, rows: Mapping[str, Sequence[tuple[int, str, str]]]) -> str:
    """For each name, bars of a count, its style and a word for it."""
    most = max([1, *(count for row_bars in rows.values() for count, _, _ in row_bars)])
    shapes, y = [], 4.0
    for name, row_bars in rows.items():
        shapes.append(_row_label(y + 9 * len(row_bars), name))
        for count, kind, word in row_bars:
            length = count / most * (_WIDTH - _LABELS - 2 * _MARGIN)
            shapes.append(f'<rect x="{_LABELS}" y="{y + 1:.1f}" width="{length:.1f}" height="16" class="{kind}"/>')
            shapes.append(_text(_LABELS + length + 6, y + 9, f"{count:,} {word}"))
            y += 18
        y += 10
    return _svg(_WIDTH, int(y), title, shapes)


_LEFT, _TOP, _SIDE = 56, 34, 270  # of a square chart


def _square(title: str, across: str, up: str, lowest: int = 0) -> list[str]:
    """A grid of percentages, whose upright axis starts at `lowest`."""
    shapes = [_text(_LEFT + _SIDE / 2, 10, title, "middle")]
    for tick in range(0, 101, 20):
        x = _LEFT + _SIDE * tick / 100
        y = _TOP + _SIDE * (1 - tick / 100)
        shapes += [_line(x, _TOP, x, _TOP + _SIDE, "grid"), _line(_LEFT, y, _LEFT + _SIDE, y, "grid")]
        shapes += [
            _text(x, _TOP + _SIDE + 14, f"{tick}%", "middle", "faint"),
            _text(_LEFT - 6, y, f"{lowest + (100 - lowest) * tick / 100:g}%", "end", "faint"),
        ]
    return [
        *shapes,
        _text(_LEFT + _SIDE / 2, _TOP + _SIDE + 34, across, "middle", "faint"),
        f'<g transform="translate(10 {_TOP + _SIDE / 2}) rotate(-90)">{_text(0, 0, up, "middle", "faint")}</g>',
    ]


def coverage(curves: Mapping[str, Sequence[Mapping[str, float]]]) -> str:
    """Precision against the share of gold labels that are given and right, as the threshold falls."""
    points = {
        name: [(each["labels_given"], each["precision"]) for each in curve if each["labels_given"] > 0]
        for name, curve in curves.items()
    }
    least = min((precision for line in points.values() for _, precision in line), default=0)
    lowest = max(each for each in (0, 0.5, 0.75, 0.9) if each <= least)
    shapes = _square("Labels given, against precision", "labels given and right", "precision", round(100 * lowest))
    for number, (name, line) in enumerate(points.items()):
        kind = ("unsure", "good")[number]
        y = _TOP + 12 + 20 * number
        path = " ".join(f"{_LEFT + _SIDE * x:.1f},{_TOP + _SIDE * (1 - p) / (1 - lowest):.1f}" for x, p in line)
        shapes.append(f'<polyline points="{path}" class="{kind}"/>')
        shapes += [_line(_LEFT + _SIDE + 16, y, _LEFT + _SIDE + 36, y, kind), _text(_LEFT + _SIDE + 42, y, name)]
    return _svg(_LEFT + _SIDE + 110, _TOP + _SIDE + 48, "labels given against precision", shapes)


def reliability(title: str, curve: Reliability, kind: str) -> str:
    """Accuracy against confidence. A dot's area is the share of labels in its bin."""
    shapes = _square(f"{title}: error {100 * curve.error:.1f} points", "stated probability", "share right")
    shapes.append(_line(_LEFT, _TOP + _SIDE, _LEFT + _SIDE, _TOP, "axis"))
    for confidence, accuracy, share in zip(*curve, strict=True):
        centre = f'cx="{_LEFT + _SIDE * confidence:.1f}" cy="{_TOP + _SIDE * (1 - accuracy):.1f}"'
        shapes.append(f'<circle {centre} r="{2 + 12 * math.sqrt(share):.1f}" class="{kind}" opacity=".8"/>')
    return _svg(_LEFT + _SIDE + 30, _TOP + _SIDE + 48, title, shapes)


class Page:
    """A page gathers, chunk by chunk, what the report shows beyond the figures."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._nodes: NodeCounts | None = None
        self._shown: dict[str, list[str]] = {kind: [] for kind in _KINDS.values()}

    def add(self, judged: Judged) -> None:
        codes = [part.answers.codes for part in judged.parts]
        if judged.runtime.model.hierarchy:
            self._nodes = self._nodes or NodeCounts(judged.runtime.model)
            self._nodes.add(judged.truth, codes)
        counts = judged.truth.count(codes).sum(axis=1)
        for sign, kind in _KINDS.items():
            rows = np.flatnonzero((np.sign(counts[:, FIXED] - counts[:, BROKEN]) == sign) & (counts[:, CHANGES] > 0))
            self._counts[kind] += len(rows)
            first = rows[: _EXAMPLES_OF_EACH_KIND - len(self._shown[kind])].tolist()
            self._shown[kind] += [describe(explain(judged.runtime, judged.batch, row)) for row in first]

    def html(self, figures: Mapping[str, Any], comparison: Evaluation, title: str) -> str:
        featured = comparison.featured
        sections = [
            *_methods(figures, featured),
            *_decisions(figures, featured),
            *_tree(self._nodes, featured),
            *_rules(figures),
        ]
        sections += [*_probabilities(comparison.confidence, figures, featured), *_examples(self._counts, self._shown)]
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
            f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body><h1>{escape(title)}</h1>\n"
            + "\n".join(sections)
            + "\n</body></html>\n"
        )


def _paragraph(text: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def _table(table: tables.TextTable) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = row(table.header, "th") + "".join(row(cells, "td") for cells in table.rows)
    return f'<div class="wide"><table>{rows}</table></div>'


def _methods(figures: Mapping[str, Any], featured: str) -> Iterator[str]:
    methods = figures["methods"]
    before, after = (tables.percent(methods[name]["set_correctness"]) for name in (BASELINE, featured))
    yield _paragraph(
        f"On {figures['examples']:,} examples, the models alone break a rule in "
        f"{tables.percent(1 - methods[BASELINE]['consistent'])}% and get every decision right in {before}%. "
        f"Decoded jointly with {featured}, they get every decision right in {after}%.",
        "lead",
    )
    yield from map(_paragraph, tables.notes(figures))
    yield "<h2>Methods compared</h2>"
    for key, name in (("set_correctness", "set correctness"), ("accuracy", "accuracy over decisions")):
        gains = {
            method: measures["against_baseline"][key] for method, measures in methods.items() if method != BASELINE
        }
        yield _paragraph(f"Gain in {name} over the baseline, in points, with 95% intervals. Grey ones may be noise.")
        yield intervals(name, {m: (100 * g["gain"], 100 * g["low"], 100 * g["high"]) for m, g in gains.items()})
    yield _table(tables.overall(figures)) + _paragraph(tables.LEGEND)
    if "models" in figures:
        yield "<h2>Each model alone</h2>" + _table(tables.models(figures))
    if "rankings" in figures:
        yield "<h2>Ranking of terms</h2>" + _table(tables.rankings(figures))


def _tree(nodes: NodeCounts | None, featured: str) -> Iterator[str]:
    if nodes and (table := tree_table(nodes)).rows:
        yield "<h2>Where in the hierarchy</h2>"
        yield _paragraph(f"The nodes with most errors and changes, in examples: the models alone \u2192 {featured}.")
        yield _table(table)


def _decisions(figures: Mapping[str, Any], featured: str) -> Iterator[str]:
    decisions = figures["methods"][featured]["decisions"]
    yield "<h2>Fixed and broken</h2>" + _paragraph(f"Labels that {featured} made right, and made wrong.")
    counts = {
        name: [(measures["fixed"], "good", "fixed"), (measures["broken"], "bad", "broken")]
        for name, measures in decisions.items()
    }
    yield bars("fixed and broken", counts)
    for name in decisions:
        table = _table(tables.of_decision(figures, name)) + _paragraph(tables.DECISION_LEGEND)
        yield f"<details><summary>{escape(name)}, by every method</summary>{table}</details>"


def _rules(figures: Mapping[str, Any]) -> Iterator[str]:
    broken = figures["methods"][BASELINE]["broken_rules"]
    worst = sorted((name for name in broken if broken[name]), key=broken.get, reverse=True)[:_RULES_SHOWN]
    yield "<h2>Most-broken rules</h2>"
    yield _paragraph("Instances that the models' own labels break." if worst else "The models break no rule.")
    yield bars("most-broken rules", {name: [(broken[name], "bad", "")] for name in worst})


def _probabilities(confidence: Confidence | None, figures: Mapping[str, Any], featured: str) -> Iterator[str]:
    if not confidence:
        return
    yield "<h2>What can be accepted</h2>"
    yield _paragraph("Precision is the share of answered examples that have no wrong label.")
    yield coverage({name: measures["curve"] for name, measures in figures["probabilities"].items()})
    yield _table(tables.probabilities(figures)) + _paragraph(tables.PROBABILITY_LEGEND)
    yield "<h2>Calibration</h2>"
    yield _paragraph("On the diagonal, labels are right as often as their probability says.")
    styles = {ALONE: ("Alone", "unsure"), JOINTLY: (f"With {featured}", "good")}
    yield "".join(reliability(styles[n][0], curve, styles[n][1]) for n, curve in confidence.reliability().items())


def _examples(counts: Mapping[str, int], shown: Mapping[str, list[str]]) -> Iterator[str]:
    yield "<h2>Example changes</h2>"
    yield _paragraph(
        "The first examples of each kind, and why they changed." if any(shown.values()) else "Nothing changed."
    )
    for kind, texts in shown.items():
        if texts:
            yield f"<h3>{kind} ({counts[kind]:,})</h3>"
        yield from (f"<pre>{escape(text)}</pre>" for text in texts)
