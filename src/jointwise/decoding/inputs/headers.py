"""Tell from a table's header which column holds which label's scores."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ...base.errors import InputError
from ...base.names import respelt
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .labels import declared_names, match_columns
from .sparse import SCORE_COLUMNS
from .unscored import absent_columns

# What pandas and R call the row numbers that they add.
_ROW_NUMBERS = ("index", "level_0", "X", "...1")
_PREFIXED = (r"{}\s*[._:/= -]\s*(.+)", r"{}\[(.+)\]", r"P\({}=(.+)\)", r"P\({}\[(.+)\]\)", r"\('{}', '(.+)'\)")

# Of a column, and given what to say if it seems empty.
HoldsNumbers: TypeAlias = Callable[[str, bool], bool]


class Columns(NamedTuple):
    """One decision's."""

    labels: tuple[str, ...]
    names: tuple[str, ...]  # in the header


def long_columns(decision: str | None) -> tuple[tuple[str, ...], ...]:
    """What a long table may call its columns of decisions, labels and scores."""
    return ("decision",), ("label", "variable", *([decision, "term"] if decision else [])), SCORE_COLUMNS


def decision_table(spec: DecisionSpec, header: Sequence[str], key: str, holds_numbers: HoldsNumbers) -> Columns:
    """Every column is a label of this decision, but for the ids, row numbers and text such as a note."""
    # Where any name could be a label, row numbers are known by their place too.
    numbering = (
        _ROW_NUMBERS if spec.labels else [name for name in header[:1] if name in _ROW_NUMBERS and key in header[1:2]]
    )
    header = [name for name in header if name != key]
    known = {*spec.codes, spec.none} if spec.none else spec.codes
    names = [
        name
        for name, label in zip(header, respelt(spec.spelt(header), known), strict=True)
        if label in known or (holds_numbers(name, not spec.labels) and name not in numbering)
    ]
    if not names:
        raise InputError(f"there is no column of scores for {spec.name} beside the ids")
    return _checked(spec, Columns(tuple(names), tuple(names)))


def wide_table(model: Model, header: Sequence[str], holds_numbers: HoldsNumbers) -> dict[str, Columns]:
    """Columns such as `level1.cat`; or just `cat`, if no other decision has that label. Others are ignored."""
    found: dict[str, dict[str, str]] = {name: {} for name in model.scored}
    left = dict.fromkeys(header)
    # The longest name first, so that `topic_fine.cat` is not the label `fine.cat` of `topic`.
    for spec in sorted(model.scored.values(), key=lambda spec: -len(spec.name)):
        labels = prefixed(spec.name, left)
        for (column, label), spelt in zip(labels.items(), spec.spelt(labels.values()), strict=True):
            if spelt in spec.codes or (holds_numbers(column, not spec.labels) and not _is_label(model, column)):
                found[spec.name][column] = label
                del left[column]
    bare = [spec for name, spec in model.scored.items() if not found[name]]
    for spec in bare:
        for column, label in zip(left, spec.spelt(left), strict=True):
            if label in spec.codes or spec.ambiguity(label):
                if any(column in found[other.name] for other in bare):
                    raise InputError(
                        f"two decisions have the label {label!r}; call the columns as in {spec.name}.{label}"
                    )
                found[spec.name][column] = label
    return {
        name: _checked(model.scored[name], Columns(tuple(labels.values()), tuple(labels)))
        for name, labels in found.items()
        if labels
    }


def prefixed(decision: str, header: Iterable[str]) -> dict[str, str]:
    """The label that follows the decision's name, in each column that starts with it."""
    pattern = re.compile("|".join(_PREFIXED).replace("{}", re.escape(decision)), re.IGNORECASE | re.DOTALL)
    return {column: match[match.lastindex or 0] for column in header if (match := pattern.fullmatch(column))}


def _is_label(model: Model, column: str) -> bool:
    return any(column in spec.codes for spec in model.scored.values())


def _checked(spec: DecisionSpec, columns: Columns) -> Columns:
    if spec.axes:
        raise InputError(f"{spec.name} repeats over {', '.join(spec.axes)}; use JSON Lines, a long table or .npy")
    if len(set(columns.labels)) < len(columns.labels):
        raise InputError(f"two columns hold the same label of {spec.name}")
    if spec.terms:
        declared_names(spec, columns.labels)
    elif spec.labels is not None:
        width = len(columns.labels)
        match_columns(spec, absent_columns(spec, columns.labels, width)[0] if spec.partial else columns.labels)
    return columns
