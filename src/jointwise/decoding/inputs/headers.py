"""Tell from a table's header which column holds which label's scores."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ...base.errors import InputError
from ...base.names import folded, respelt
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from ...schema.sources import VOTES
from .labels import declared_names, match_columns, refuse_unknown_model
from .terms import SCORE_COLUMNS
from .unscored import absent_columns

# What pandas and R call the row numbers that they add.
_ROW_NUMBERS = ("index", "level_0", "X", "...1")
_PREFIXED = (r"{}\s*[._:/= -]\s*(.+)", r"{}\[(.+)\]", r"P\({}=(.+)\)", r"P\({}\[(.+)\]\)", r"\('{}', '(.+)'\)")

# Of a column, and given what to say if it seems empty.
HoldsNumbers: TypeAlias = Callable[[str, bool], bool]


class ScoreColumns(NamedTuple):
    """These are the columns of a table that hold one model's scores."""

    labels: tuple[str, ...]  # none, for a column of votes
    names: tuple[str, ...]  # in the header


def long_columns(decision: str | None) -> tuple[tuple[str, ...], ...]:
    """What a long table may call its columns of decisions, labels and scores."""
    return ("decision",), ("label", "variable", *([decision, "term"] if decision else [])), SCORE_COLUMNS


def decision_table(spec: DecisionSpec, header: Sequence[str], key: str, holds_numbers: HoldsNumbers) -> ScoreColumns:
    """Every column is a label of this decision, but for the ids, row numbers and text such as a note."""
    if spec.votes:
        return _checked(spec, _column_of_votes(spec, [name for name in header if name not in (key, *_ROW_NUMBERS)]))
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
    return _checked(spec, ScoreColumns(tuple(names), tuple(names)))


def _column_of_votes(spec: DecisionSpec, header: Sequence[str]) -> ScoreColumns:
    called = {folded(name) for name in (spec.name, spec.model_name, spec.decision or "", "vote", "label")}
    found = header if len(header) == 1 else [name for name in header if folded(name) in called]
    if len(found) != 1:
        raise InputError(f"the votes of {spec.name} must be the only column beside the ids, or the one called `vote`")
    return ScoreColumns((), (found[0],))


def wide_table(model: Model, header: Sequence[str], holds_numbers: HoldsNumbers) -> dict[str, ScoreColumns]:
    """Columns such as `level1.cat`; or just `cat`, if no other decision has that label. Others are ignored."""
    votes = _columns_of_votes(model, header)
    with_numbers = [spec for spec in model.sources.values() if not spec.votes]
    found: dict[str, dict[str, str]] = {spec.name: {} for spec in with_numbers}
    left = dict.fromkeys(column for column in header if column not in votes.values())
    # The longest name first, so that `topic_fine.cat` is not the label `fine.cat` of `topic`.
    for spec in sorted(with_numbers, key=lambda spec: -len(spec.name)):
        labels = prefixed(spec.name, left)
        for (column, label), spelt in zip(labels.items(), spec.spelt(labels.values()), strict=True):
            if spelt in spec.codes or (holds_numbers(column, not spec.labels) and not _is_label(model, column)):
                found[spec.name][column] = label
                del left[column]
    for column in left:
        refuse_unknown_model(model, column)
    bare = [spec for spec in with_numbers if not found[spec.name] and spec.decision is None]
    for spec in bare:
        for column, label in zip(left, spec.spelt(left), strict=True):
            if label in spec.codes or spec.ambiguity(label):
                if any(column in found[other.name] for other in bare):
                    raise InputError(
                        f"two decisions have the label {label!r}; call the columns as in {spec.name}.{label}"
                    )
                found[spec.name][column] = label
    columns = {name: ScoreColumns(tuple(labels.values()), tuple(labels)) for name, labels in found.items() if labels}
    columns |= {name: ScoreColumns((), (column,)) for name, column in votes.items()}
    return {name: _checked(spec, columns[name]) for name, spec in model.sources.items() if name in columns}


def _columns_of_votes(model: Model, header: Sequence[str]) -> dict[str, str]:
    """For each model that votes: the column called `NAME.model`, or just `model` if no other decision has that one."""
    voters = [spec for spec in model.sources.values() if spec.votes]
    namesakes = Counter(folded(spec.model_name) for spec in voters)
    found = {}
    for spec in voters:
        after_the_decision = prefixed(spec.decision, header) if spec.decision else {}
        name = folded(spec.model_name)
        columns = [column for column, rest in after_the_decision.items() if folded(rest) == name]
        if not columns and namesakes[name] == 1:
            columns = [column for column in header if folded(column) == name]
        if len(columns) > 1:
            raise InputError(f"both {columns[0]!r} and {columns[1]!r} hold the votes of {spec.name}")
        if columns:
            found[spec.name] = columns[0]
    return found


def prefixed(decision: str, header: Iterable[str]) -> dict[str, str]:
    """The label that follows the decision's name, in each column that starts with it."""
    pattern = re.compile("|".join(_PREFIXED).replace("{}", re.escape(decision)), re.IGNORECASE | re.DOTALL)
    return {column: match[match.lastindex or 0] for column in header if (match := pattern.fullmatch(column))}


def models_in_header(decision: str, labels: Iterable[str], header: Sequence[str]) -> dict[str, str]:
    """For a decision that no schema describes, the `input` of each model: `NAME.a.LABEL` has scores, `NAME.a` votes."""
    known = set(map(folded, labels))
    rests = [column.removeprefix(f"{decision}.") for column in header if column.startswith(f"{decision}.")]
    if not known or any(folded(rest) in known for rest in rests):
        return {}
    models: dict[str, str] = {}
    for rest in rests:
        dots = (at for at, character in enumerate(rest) if character == ".")
        models |= {rest[:at]: "probabilities" for at in dots if at and folded(rest[at + 1 :]) in known}
    voters = [rest for rest in rests if rest and not any(rest.startswith(f"{model}.") for model in models)]
    return models | dict.fromkeys(voters, VOTES)


def _is_label(model: Model, column: str) -> bool:
    return any(column in spec.codes for spec in model.scored.values())


def _checked(spec: DecisionSpec, columns: ScoreColumns) -> ScoreColumns:
    if spec.axes:
        raise InputError(f"{spec.name} repeats over {', '.join(spec.axes)}; use JSON Lines, a long table or .npy")
    if spec.votes:
        return columns
    if len(set(columns.labels)) < len(columns.labels):
        raise InputError(f"two columns hold the same label of {spec.name}")
    if spec.terms:
        declared_names(spec, columns.labels)
    elif spec.labels is not None:
        width = len(columns.labels)
        match_columns(spec, absent_columns(spec, columns.labels, width)[0] if spec.partial else columns.labels)
    return columns
