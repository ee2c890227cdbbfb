"""Charts as inline SVG. All text is escaped here."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from ...analysis.evaluation.calibration import Reliability
from ...schema.language.syntax import shorten

_WIDTH, _ROW, _LABELS, _MARGIN = 760, 26, 250, 60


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
    least, most = min([0, *(low for _, low, _ in rows.values())]), max([0.1, *(high for _, _, high in rows.values())])
    step = min(unit * 10**power for power in range(-2, 3) for unit in (1, 2, 5) if 8 * unit * 10**power >= most - least)
    first, last, bottom = math.floor(least / step), math.ceil(most / step), _ROW * len(rows) + 6

    def x(value: float) -> float:
        return float(_LABELS + (value / step - first) / (last - first) * (_WIDTH - _LABELS - _MARGIN))

    shapes = []
    for tick in range(first, last + 1):
        shapes.append(_line(x(tick * step), 0, x(tick * step), bottom, "grid" if tick else "axis"))
        shapes.append(_text(x(tick * step), bottom + 12, f"{tick * step:+g}" if tick else "0", "middle", "faint"))
    for number, (name, (value, low, high)) in enumerate(rows.items()):
        y, kind = _ROW * (number + 0.6), "good" if low > 0 else "bad" if high < 0 else "unsure"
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
        x, y = _LEFT + _SIDE * tick / 100, _TOP + _SIDE * (1 - tick / 100)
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
        kind, y = ("unsure", "good")[number], _TOP + 12 + 20 * number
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
