"""Read votes, which are labels in place of scores, as probabilities."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError, unknown
from ...schema.language.vocabulary import DecisionSpec
from .spelling import Spelling, is_blank, names_in, truth_code

# The probability of the label that a model votes for. Any figure above a half makes the mean of votes a majority, and
# `fit` learns the true one.
VOTED = 0.8


def vote_probabilities(
    spec: DecisionSpec, labels: Sequence[str], cells: Sequence[Any], on_fault: Callable[[int, str], None]
) -> Floats:
    """As [cell, label], with NaN where there is no vote. `on_fault` is told of each cell that names no label."""
    codes = {label: code for code, label in enumerate(labels)}
    spelling = Spelling(codes, spec if spec.labels else None)
    distinct, places = _distinct(cells)
    table = np.full((len(distinct), len(labels)), np.nan)
    complaints = {}
    for at, cell in enumerate(distinct):
        try:
            if not is_blank(cell):
                table[at] = (
                    _for_each_label(spec, spelling, cell) if spec.multi_label else _for_one(spec, spelling, cell)
                )
        except InputError as error:
            complaints[at] = str(error)
    for cell in np.flatnonzero(np.isin(places, list(complaints))).tolist():
        on_fault(cell, complaints[places[cell]])
    probabilities: Floats = table[places]
    return probabilities


def voted_labels(spec: DecisionSpec, cell: Any) -> list[str]:
    """Those that a cell names, for a decision whose labels the schema does not list."""
    if is_blank(cell):
        return []
    if not spec.multi_label:
        return [str(_single(spec, cell))]
    return list(map(str, cell if isinstance(cell, Mapping) else names_in(cell, (), 0) or ()))


def _distinct(cells: Sequence[Any]) -> tuple[Sequence[Any], Any]:
    """The different cells, so that each is spelt out once, and the place of every cell among them."""
    with suppress(TypeError):  # lists of labels are not worth comparing
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        return list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return cells, np.arange(len(cells))


def _single(spec: DecisionSpec, cell: Any) -> Any:
    if isinstance(cell, Mapping | list | tuple | set | np.ndarray):
        raise InputError(f"{spec.name} has `input: votes`, so it takes one label or null, not {cell!r:.80}")
    return cell


def _code(spec: DecisionSpec, spelling: Spelling, vote: Any) -> int:
    label = spelling.spelt(vote)
    if label not in spelling.codes:
        raise InputError(f"the vote of {spec.name} is no label: {unknown('label', label, spelling.codes)}")
    return spelling.codes[label]


def _for_one(spec: DecisionSpec, spelling: Spelling, cell: Any) -> Floats:
    others = len(spelling.codes) - 1
    row = np.full(others + 1, (1 - VOTED) / max(others, 1))
    row[_code(spec, spelling, _single(spec, cell))] = VOTED if others else 1.0
    return row


def _for_each_label(spec: DecisionSpec, spelling: Spelling, cell: Any) -> Floats:
    """From the labels that hold, a truth for each label in turn, or a mapping of some labels to their truths."""
    size = len(spelling.codes)
    names = names_in(cell, spelling.codes, size)
    if names is not None:
        row = np.full(size, 1 - VOTED)
        row[[_code(spec, spelling, name) for name in names]] = VOTED
        return row
    if isinstance(cell, Mapping):
        truths = {_code(spec, spelling, name): truth for name, truth in cell.items()}
    elif isinstance(cell, list | tuple | np.ndarray) and len(cell) == size:
        truths = dict(enumerate(cell))
    else:
        raise InputError(f"a vote of {spec.name} is a list of its labels, or a truth for each; not {cell!r:.80}")
    row = np.full(size, np.nan)
    for code, truth in truths.items():
        if not is_blank(truth):
            if truth_code(truth) is None:
                raise InputError(f"a vote of {spec.name} on a label is true or false, not {truth!r:.80}")
            row[code] = VOTED if truth_code(truth) else 1 - VOTED
    return row
