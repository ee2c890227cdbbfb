"""Read tables of costs, as [true label, chosen label]."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError, first_repeat, unknown
from ...base.frames import as_frame, is_frame
from ...decoding.inputs.batch import as_scores
from ...decoding.inputs.extras import by_name
from ...decoding.inputs.labels import label_names
from ...decoding.inputs.spelling import Spelling, truth_code
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model

_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


class _Whole(dict[Any, dict[str, Any]]):
    """A frame's or a file's costs. Unlike a mapping, it may leave out no label."""


def read_costs(model: Model, costs: object, labels: Mapping[str, Any] | None = None) -> dict[str, Floats]:
    """In the order of the labels' codes. An array follows `labels`, as the columns of the scores do."""
    tables = {}
    for name, given in by_name(costs, "costs", "decision", model.decisions).items():
        spec, what = model.decisions[name], f"the costs of {name}"
        if spec.labels is None and not spec.multi_label:
            raise InputError(f"{what}: it has per-example labels, so no one table fits it")
        size = 2 if spec.multi_label else len(spec.codes)
        if is_frame(given):
            given = _by_label(given, what)
        elif not isinstance(given, Mapping):
            if (array := as_scores(given, what)).shape != (size, size):
                raise InputError(f"{what} must be shaped [{size}, {size}] for [true, chosen], not {list(array.shape)}")
            order = (labels or {}).get(name)
            names = ("no", "yes") if spec.multi_label else spec.labels if order is None else label_names(order, name)
            given = {true: dict(zip(names, row, strict=True)) for true, row in zip(names, array, strict=True)}  # type: ignore[arg-type]
        tables[name] = _table(spec, size, given, what)
    return tables


def _by_label(given: Any, what: str) -> dict[Any, dict[str, Any]]:
    """The true labels are a first column of text, or else the index."""
    columns = as_frame(given, what).to_dict(as_series=False)
    first = next(iter(columns), None)
    if hasattr(given, "index") and not (first is not None and isinstance(next(iter(columns[first]), None), str)):
        rows = list(given.index)
    else:
        rows = [] if first is None else columns.pop(first)
    return by_rows(rows, columns, what)


def by_rows(rows: Sequence[Any], columns: Mapping[str, Sequence[Any]], what: str) -> dict[Any, dict[str, Any]]:
    if (repeated := first_repeat(rows)) is not None:
        raise InputError(f"{what}: the true label {repeated!r} has two rows")
    return _Whole({true: {chosen: cells[at] for chosen, cells in columns.items()} for at, true in enumerate(rows)})


def _table(spec: DecisionSpec, size: int, given: Mapping[Any, Any], what: str) -> Floats:
    """What a mapping leaves out costs 1 if it is wrong, and else 0."""

    def code(label: object) -> int:
        if spec.multi_label:
            if str(label).lower() not in ("no", "yes", "false", "true", "0", "1"):
                raise InputError(f"{what}: {unknown('label', label, ('no', 'yes'))}")
            return truth_code(label) or 0
        if (text := Spelling.of(spec).spelt(label)) not in spec.codes:
            raise InputError(f"{what}: {spec.unknown(text)}")
        return spec.codes[text]

    table, filled = 1 - np.eye(size), np.zeros((size, size), bool)
    has_decimal_commas = _has_decimal_commas(given)
    for true, row in given.items():
        if not isinstance(row, Mapping):
            raise InputError(f"{what} must map each true label to the cost of each chosen one")
        for chosen, cost in row.items():
            at = code(true), code(chosen)
            if filled[at]:
                raise InputError(f"{what}: choosing {chosen!r} for {true!r} has two costs")
            filled[at] = True
            has_comma = isinstance(cost, str) and _DECIMAL_COMMA.fullmatch(cost)
            if has_comma and not has_decimal_commas:
                raise InputError(
                    f"{what}: choosing {chosen!r} for {true!r} costs {cost}, whose comma could mark decimals or "
                    "thousands; write it with a point, or with no mark"
                )
            try:
                table[at] = float(cost.replace(",", ".") if has_comma else cost)
            except (TypeError, ValueError):
                table[at] = np.nan
            if not abs(table[at]) < 1e30:
                raise InputError(f"{what}: choosing {chosen!r} for {true!r} must cost a finite number, not {cost}")
    if isinstance(given, _Whole) and not filled.all():
        names = ("no", "yes") if spec.multi_label else list(spec.codes)
        true, chosen = (names[at] for at in np.argwhere(~filled)[0])
        raise InputError(f"{what} need a row and a column for each label; choosing {chosen!r} for {true!r} has none")
    return table


def _has_decimal_commas(given: Mapping[Any, Any]) -> bool:
    """Whether some cost, such as 0,5, has a comma that cannot mark thousands."""
    rows = (row for row in given.values() if isinstance(row, Mapping))
    texts = (cost for row in rows for cost in row.values() if isinstance(cost, str))
    return any(_DECIMAL_COMMA.fullmatch(text) and not _THOUSANDS.fullmatch(text) for text in texts)


def digest(costs: Mapping[str, Floats]) -> str:
    parts = [name.encode(errors="replace") + costs[name].tobytes() for name in sorted(costs)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12] if parts else ""
