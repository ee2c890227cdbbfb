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
    most = max([1, *(count for own in rows.values() for count, _, _ in own)])
    shapes, y = [], 4.0
    for name, own in rows.items():
        shapes.append(_row_label(y + 9 * len(own), name))
        for count, kind, word in own:
            length = count / most * (_WIDTH - _LABELS - 2 * _MARGIN)
            shapes.append(f'<rect x="{_LABELS}" y="{y + 1:.1f}" width="{length:.1f}" height="16" class="{kind}"/>')
            shapes.append(_text(_LABELS + length + 6, y + 9, f"{count:,} {word}"))
            y += 18
        y += 10
    return _svg(_WIDTH, int(y), title, shapes)


def reliability(title: str, curve: Reliability, kind: str) -> str:
    """Accuracy against confidence. A dot's area is the share of labels in its bin."""
    left, top, side = 56, 34, 270
    shapes = [_text(left + side / 2, 10, f"{title}: error {100 * curve.error:.1f} points", "middle")]
    for tick in range(0, 101, 25):
        x, y = left + side * tick / 100, top + side * (1 - tick / 100)
        shapes += [_line(x, top, x, top + side, "grid"), _line(left, y, left + side, y, "grid")]
        shapes += [
            _text(x, top + side + 14, f"{tick}%", "middle", "faint"),
            _text(left - 6, y, f"{tick}%", "end", "faint"),
        ]
    shapes += [
        _line(left, top + side, left + side, top, "axis"),
        _text(left + side / 2, top + side + 34, "stated probability", "middle", "faint"),
    ]
    shapes.append(
        f'<g transform="translate(10 {top + side / 2}) rotate(-90)">{_text(0, 0, "share right", "middle", "faint")}</g>'
    )
    for confidence, accuracy, share in zip(*curve, strict=True):
        centre = f'cx="{left + side * confidence:.1f}" cy="{top + side * (1 - accuracy):.1f}"'
        shapes.append(f'<circle {centre} r="{2 + 12 * math.sqrt(share):.1f}" class="{kind}" opacity=".8"/>')
    return _svg(left + side + 30, top + side + 48, title, shapes)
