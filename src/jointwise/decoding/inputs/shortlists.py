"""Cells whose model lists only some values: a cell's own candidates, or a language model's tokens."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError
from ...ground.problem import Shortlists
from ...schema.language.numbers import CONVERSIONS
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from . import ranked
from .labels import label_names
from .replies import Step, steps_of
from .tokens import free_values, label_reader
from .unscored import models_below
from .validation import cell_at
from .votes import VOTED, voted_labels

MOST_SCORES = 20_000_000  # of one example's cells, each counted at the length of the longest list

# A cell's labels, with None for a place that is only padding, and their numbers.
Candidates: TypeAlias = tuple[Sequence[str | None], Sequence[float]]


class OwnLabels(NamedTuple):
    """The cells of one example's `per-cell` decision that are there."""

    shortlists: Shortlists
    values: Floats  # [cell, place in its own list]; -inf where it has no label


def is_empty_list(cell: object) -> bool:
    return isinstance(cell, list | tuple) and not cell


def reply_in(spec: DecisionSpec, cell: Any) -> list[Step] | None:
    """The tokens of a language model, if that is what the cell holds. An empty list is a reply with no tokens."""
    if spec.input == "probabilities":
        # Where each example lists its own yes/no labels, an empty list says that it has none.
        may_be_empty = spec.labels is not None or not spec.multi_label
        return [] if may_be_empty and is_empty_list(cell) else steps_of(cell)
    is_by_label = (
        isinstance(cell, Mapping) and "token" not in cell and not isinstance(next(iter(cell.values()), 0), str | list)
    )
    if not is_by_label and steps_of(cell) is not None:
        raise InputError(f"{spec.name} has `input: {spec.input}`, but a language model's tokens give probabilities")
    return None


def label_probabilities(spec: DecisionSpec, steps: list[Step], labels: tuple[str, ...]) -> list[float | None]:
    """Each label's probability by a reply. What they lack of 1 is for something else."""
    by_code = label_reader(labels, spec.tokens == "prefix").probabilities(steps)
    if spec.siblings and labels == spec.labels:
        return ranked.by_sibling_group(spec.siblings, by_code)
    if spec.multi_label:
        return [by_code.get(code) for code in range(len(labels))]
    numbers = [by_code.get(code, 0.0) for code in range(len(labels))]
    return list(_rescaled(spec, numbers))


def value_probabilities(model: Model, spec: DecisionSpec, steps: list[Step]) -> dict[str, float]:
    """The values that a reply in free text may have meant. One that the rules cannot read is something else."""
    can_read = _readable(model, spec.decision or spec.name)
    by_value = {value: number for value, number in free_values(steps).items() if can_read(value)}
    return dict(zip(by_value, _rescaled(spec, list(by_value.values())), strict=True))


def _rescaled(spec: DecisionSpec, numbers: list[float]) -> list[float]:
    """To a sum of 1, if the lists are said to be complete or rounding has taken them past it."""
    total = sum(numbers)
    if total > 1 or (total > 0 and spec.other is None):
        return [number / total for number in numbers]
    return numbers


def _readable(model: Model, decision: str) -> Callable[[str], bool]:
    """A test of whether a value is a number where rules need one, or else a label that they name, as in a guard."""
    usages = [rule.usage for rule in (*model.rules, *(each.spec for each in model.across))]
    named = {label for usage in usages for label in usage.literals}
    conversions = {CONVERSIONS[kind] for usage in usages for name, kind in usage.conversions if name == decision}

    def can_read(value: str) -> bool:
        if value in named:
            return True
        try:
            for convert in conversions:
                convert(value)
        except ValueError:
            return False
        return True

    return can_read


def open_decisions(model: Model, shortlisted: Iterable[str], nulls: Iterable[str] = ()) -> frozenset[str]:
    """Those whose cells may be something else, in an example where these decisions came as shortlists."""
    found = set(model.always_open).union(shortlisted)
    if not (found and model.hierarchy):
        return frozenset(found)
    for name in model.hierarchy.levels:
        if name not in model.scored:
            below = set(models_below(model, name)).difference(nulls)
            if below and below <= found:
                found.add(name)
            else:
                found.discard(name)
    return frozenset(found)


def own_labels(
    model: Model, spec: DecisionSpec, grid: Sequence[int], cells: Mapping[int, Any], listed: Sequence[Any] | None
) -> OwnLabels:
    """`cells` are by their flat positions in the grid. So is `listed`, which names the scores of plain lists."""
    by_cell = []
    for at, cell in cells.items():
        try:
            by_cell.append(_candidates(model, spec, cell, None if listed is None else listed[at]))
        except InputError as error:
            raise InputError(f"{cell_at(spec.name, grid, at)}: {error}") from None
    return side_by_side(spec, by_cell)


def side_by_side(spec: DecisionSpec, by_cell: Sequence[Candidates]) -> OwnLabels:
    width = max([1, *(len(names) for names, _ in by_cell)])
    if width * len(by_cell) > MOST_SCORES:
        raise InputError(f"the cells of {spec.name} times its longest list are more than {MOST_SCORES:,}")
    values = np.full((len(by_cell), width), -np.inf)
    for row, (_, numbers) in zip(values, by_cell, strict=True):
        row[: len(numbers)] = numbers
    shortlists = tuple((*names, *[None] * (width - len(names))) for names, _ in by_cell)
    return OwnLabels(shortlists, values)


def _candidates(model: Model, spec: DecisionSpec, cell: Any, listed: Any) -> Candidates:
    names: list[Any]
    if spec.votes:
        cell = dict.fromkeys(voted_labels(spec, cell), VOTED)
    elif (steps := reply_in(spec, cell)) is not None:
        cell = value_probabilities(model, spec, steps)
    entries = ranked.entries_of(cell)
    if entries is not None:
        names = [entry.name for entry in entries]
        numbers = ranked.numbers_of(spec, entries)
    elif isinstance(cell, Mapping):
        names, numbers = list(map(str, cell)), list(cell.values())
    elif all(isinstance(each, list | tuple | np.ndarray) for each in (cell, listed)) and len(listed) <= len(cell):
        names = [None if name is None else str(name) for name in listed]
        while names and names[-1] is None:
            names.pop()
        numbers = list(cell[: len(names)])
    elif is_empty_list(cell):
        names, numbers = [], []
    else:
        raise InputError("a cell's scores are a {label: score} object, a top-k list, or a list with `labels` like it")

    label_names([name for name in names if name is not None], spec.name)  # which refuses a repeated one
    for place, (name, number) in enumerate(zip(names, numbers, strict=True)):
        if name is None:
            numbers[place] = -math.inf
        elif isinstance(number, bool) or not isinstance(number, int | float | np.number):
            raise InputError(f"label {name!r}: {number!r} is not a number")
        elif number == -math.inf and spec.input == "probabilities":
            raise InputError(f"label {name!r}: -inf is not a probability")
    return names, numbers


def has_an_empty_list(shortlists: Shortlists) -> bool:
    """Such a cell is all something else, even where the lists are said to be complete."""
    return any(labels.count(None) == len(labels) for labels in shortlists)
