"""Decisions whose cells each have their own labels.

An example's labels are those of all its cells, in the order of their text. In a cell, the others have the score -inf.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError
from ...schema.language.vocabulary import DecisionSpec
from . import ranked
from .labels import label_names
from .validation import cell_at

MOST_SCORES = 20_000_000  # of one example's cells, for all its labels


class Pooled(NamedTuple):
    names: tuple[str, ...]
    values: Floats  # [cell, label]
    places: Ints  # [*grid, a cell's own label]: its place among `names`, or -1


def pooled(spec: DecisionSpec, grid: Sequence[int], cells: Sequence[Any], listed: Sequence[Any] | None) -> Pooled:
    """`cells` are flat, with None for each missing one. So is `listed`, which names the scores of plain lists."""
    scored = []
    for at, cell in enumerate(cells):
        try:
            scored.append({} if cell is None else _candidates(spec, cell, None if listed is None else listed[at]))
        except InputError as error:
            raise InputError(f"{cell_at(spec.name, grid, at)}: {error}") from None
    names = tuple(sorted({name for cell in scored for name in cell})) or ("",)
    if len(names) * len(scored) > MOST_SCORES:
        raise InputError(f"the cells of {spec.name} times their distinct labels are more than {MOST_SCORES:,}")
    codes = {name: code for code, name in enumerate(names)}
    values, places = (
        np.full((len(scored), len(names)), -np.inf),
        np.full((len(scored), max([1, *map(len, scored)])), -1),
    )
    for at, cell in enumerate(scored):
        places[at, : len(cell)] = columns = [codes[name] for name in cell]
        values[at, columns] = list(cell.values())
    return Pooled(names, values, places.reshape(*grid, places.shape[1]))


def _candidates(spec: DecisionSpec, cell: Any, listed: Any) -> dict[str, float]:
    if (entries := ranked.entries_of(cell)) is not None:
        names, numbers = [entry.name for entry in entries], ranked.numbers_of(spec, entries)
    elif isinstance(cell, Mapping):
        names, numbers = list(cell), list(cell.values())
    elif all(isinstance(each, list | tuple | np.ndarray) for each in (cell, listed)) and len(listed) <= len(cell):
        pairs = [(name, number) for name, number in zip(listed, cell, strict=False) if name is not None]
        names, numbers = [name for name, _ in pairs], [number for _, number in pairs]
    else:
        raise InputError("a cell's scores are a {label: score} object, a top-k list, or a list with `labels` like it")
    if not names:
        raise InputError("it has no labels; a cell that is not there is null, or in `missing`")
    for name, number in zip(names, numbers, strict=True):
        if isinstance(number, bool) or not isinstance(number, int | float | np.number):
            raise InputError(f"label {name!r}: {number!r} is not a number")
        if number == -math.inf and spec.input == "probabilities":
            raise InputError(f"label {name!r}: -inf is not a probability")
    return dict(zip(label_names(names, spec.name), numbers, strict=True))


def as_places(codes: Ints, places: Ints) -> Ints:
    """Codes [*grid] among an example's labels, as places in each cell's own."""
    found = (places[tuple(map(slice, codes.shape))] == codes[..., None]) & (codes[..., None] >= 0)
    return np.where(found.any(axis=-1), found.argmax(axis=-1), -1)


def by_place(values: Floats, places: Ints) -> Floats:
    """Values [*grid, an example's label] as [*grid, a cell's own label], with 0 past the end of a cell's."""
    codes = places[tuple(map(slice, values.shape[:-1]))]
    return np.where(codes >= 0, np.take_along_axis(values, codes, axis=-1), 0)
