"""Code the labels that are known for a group's examples: gold, or pins."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, JointwiseWarning, unknown
from ...base.names import respelt
from ...ground.problem import Layout, Problem, Shortlists
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Group, Locate
from .spelling import UNLABELLED, Spelling, declared, is_blank, lists_names, names_in, truth_code
from .terms import gold_terms, pinned_terms

OUTPUT_COLUMNS = (
    "id",
    "status",
    "answered",
    "objective",
    "changed",
    "broken",
    "broken_before",
    "margin",
    "probability",
    "error",
)
OUTPUT_PREFIX = "jointwise_"  # for those of them whose names a decision has taken
_MOST_BLANKS = 20_000_000  # that the index of one column may put before its labels


def code_known(
    problem: Problem,
    group: Group,
    known: Mapping[str, Sequence[Any]],
    locate: Locate,
    unknown_labels: dict[str, int] | None,
    grids: Mapping[str, tuple[int, ...]] | None = None,
    training: bool = False,
) -> Ints:
    """Codes as [example, variable]. A label that an example lacks is an error, unless `unknown_labels` is there to
    number such labels; the code of the n-th is -2 - n.

    A name that a multi-label decision does not declare has no cell to be numbered in. In gold it gets a warning, or if
    the gold is for `training`, an error.
    """
    codes = np.full((len(group.rows), len(problem.sizes)), UNLABELLED, np.int32)
    rows = group.rows.tolist()
    for name, entries in known.items():
        layout = problem.layouts[name]
        spec, is_terms = layout.spec, bool(layout.spec and layout.spec.terms)
        per_example = name in group.labels and not is_terms
        lookup = {label: code for code, label in enumerate(layout.labels)}
        refuses_strays = unknown_labels is None or (training and not per_example)
        strays: set[str] | None = None if refuses_strays else set()
        members: Iterable[int] = range(len(group.rows))
        if not layout.grid and layout.variables and name not in group.labels:  # one cell, and usually plain text
            plain = [lookup.get(e, UNLABELLED) if type(e := entries[row]) is str else UNLABELLED for row in rows]
            codes[:, layout.variables[0]] = plain
            members = [at for at, code in enumerate(plain) if code < 0 and entries[rows[at]] is not None]
        for member in members:
            row, entry = rows[member], entries[rows[member]]
            if per_example:
                lookup = {label: code for code, label in enumerate(group.labels[name][member].names)}
            try:
                if is_terms:
                    cells = pinned_terms(layout, entry) if unknown_labels is None else gold_terms(layout, entry, strays)
                elif layout.shortlists is not None:
                    _check_lengths(name, entry, layout.grid if grids is None else grids[name], False)
                    cells = _own_codes(name, layout, entry, group.labels[name][member].cells or (), unknown_labels)
                else:
                    _check_lengths(name, entry, layout.grid if grids is None else grids[name], layout.multi_label)
                    spelling = Spelling(lookup, None if per_example else spec or declared(name, layout.labels))
                    cells = _cells(name, layout, entry, spelling, unknown_labels, strays)
            except InputError as error:
                raise InputError(
                    f"the {'pins' if unknown_labels is None else 'gold'} for {locate('', row)}: {error}"
                ) from None
            has_null_cells = layout.present is not None and not is_terms and layout.shortlists is None
            codes[member, layout.cells] = np.array(cells)[layout.present] if has_null_cells else cells
        for stray in sorted(strays) if strays and not per_example else ():
            # Looking for the nearest of an ontology's names would take longer than all the rest.
            complaint = unknown(f"{name} label", stray, () if is_terms else lookup)
            warnings.warn(f"some gold is ignored: {complaint}", JointwiseWarning, 2)
    return codes


def plain_codes(spec: DecisionSpec, entries: object, shape: tuple[int, ...]) -> Ints | None:
    """The codes [example, cell] of nested lists of just this shape that hold only None and declared labels, as spelt.

    It gives None for anything else, which `code_known` reads or refuses.
    """
    if spec.multi_label or not spec.labels:
        return None
    cells = [entries]
    for size in shape:
        if not all(type(entry) is list and len(entry) == size for entry in cells):
            return None
        cells = list(chain.from_iterable(cells))  # type: ignore[arg-type]
    codes = spec.codes
    try:
        flat = [UNLABELLED if cell is None else codes[cell] for cell in cells]  # type: ignore[index]
    except (KeyError, TypeError):
        return None
    return np.array(flat, np.int32).reshape(shape[0], -1)


def named_truths(nested: Any, depth: int, names: Sequence[str]) -> Any:
    """A multi-label decision's labels, with each innermost list in the order of `names` made a mapping."""
    if not isinstance(nested, list | tuple | np.ndarray):
        return nested
    if depth:
        return [named_truths(inner, depth - 1, names) for inner in nested]
    return dict(zip(names, nested, strict=True)) if len(nested) == len(names) and not lists_names(nested) else nested


def _cells(
    name: str,
    layout: Layout,
    entry: Any,
    labels: Spelling,
    unknown_labels: dict[str, int] | None,
    strays: set[str] | None,
) -> list[int]:
    cells = _flat(name, layout, entry)
    if layout.multi_label:
        return [code for cell in cells for code in _truths(name, cell, labels, strays, unknown_labels is not None)]
    return [_code(name, cell, labels, unknown_labels) for cell in cells]


def _flat(name: str, layout: Layout, entry: Any) -> list[Any]:
    """What is known of each cell of the grid, in order."""
    cells = [entry]
    for size in layout.grid[: -1 if layout.multi_label else None]:
        cells = list(chain.from_iterable(_padded(name, cell, size) for cell in cells))
    return cells


def known_cells(name: str, layout: Layout, entry: Any) -> list[Any]:
    """What is known of each cell that is there, for a one-of decision."""
    cells = _flat(name, layout, entry)
    return cells if layout.present is None else [cells[at] for at in layout.present.tolist()]


def _own_codes(
    name: str, layout: Layout, entry: Any, shortlists: Shortlists, unknown_labels: dict[str, int] | None
) -> list[int]:
    """For each cell that is there, the place of its known label in its own list."""
    codes = []
    for cell, labels in zip(known_cells(name, layout, entry), shortlists, strict=True):
        places = {label: place for place, label in enumerate(labels) if label is not None}
        codes.append(_code(name, cell, Spelling(places, None), unknown_labels))
    return codes


def _code(name: str, cell: Any, labels: Spelling, unknown_labels: dict[str, int] | None) -> int:
    if isinstance(cell, list | tuple | dict):
        raise InputError(f"{name} takes one label here, not {cell!r}")
    if is_blank(cell):
        return UNLABELLED
    if (text := labels.spelt(cell)) in labels.codes:
        return labels.codes[text]
    if unknown_labels is None:
        raise InputError(unknown(f"{name} label", cell, labels.codes))
    return -2 - unknown_labels.setdefault(str(cell), len(unknown_labels))


def _check_lengths(name: str, entry: Any, grid: tuple[int, ...], multi_label: bool) -> None:
    """More labels than the scores have cells, padding included, means that the two do not line up."""
    if (
        grid
        and isinstance(entry, list | tuple | np.ndarray)
        and not (multi_label and not grid[1:] and lists_names(entry))
    ):
        if not all(map(is_blank, entry[grid[0] :])):
            raise InputError(f"{name} has {len(entry)} labels along an axis where its scores have {grid[0]}")
        for inner in entry if grid[1:] else ():
            _check_lengths(name, inner, grid[1:], multi_label)


def _padded(name: str, cell: Any, size: int) -> list[Any]:
    """The first `size` entries: arrays are padded past an example's end, and a short list leaves the rest unknown."""
    if cell is not None and not isinstance(cell, list | tuple | np.ndarray):
        raise InputError(f"{name} takes a list here, not {cell!r}")
    entries = [] if cell is None else list(cell[:size])
    return entries + [None] * (size - len(entries))


def _truths(name: str, cell: Any, labels: Spelling, strays: set[str] | None, is_gold: bool) -> list[int]:
    """A name that is no label is an error, unless `strays` is there to collect such names."""
    lookup, names = labels.codes, names_in(cell, labels.codes, len(labels.codes) if is_gold else 0)
    if names is not None:  # in gold, the others are no
        cell = dict.fromkeys(lookup if is_gold else (), False) | dict.fromkeys(map(labels.spelt, names), True)
    if isinstance(cell, Mapping):
        by_label = {labels.spelt(label): value for label, value in cell.items()}
        for label in sorted(by_label.keys() - lookup.keys()):
            if strays is None:
                raise InputError(unknown(f"{name} label", label, lookup))
            strays.add(label)
        values = [by_label.get(label) for label in lookup]
    else:
        values = _padded(name, cell, len(lookup))
    for value in values:
        if not is_blank(value) and truth_code(value) is None:
            raise InputError(f"a label of {name} is true or false, not {value!r}")
    return [UNLABELLED if is_blank(value) else truth_code(value) or 0 for value in values]


def is_added_to_output(column: str) -> bool:
    """Whether a table of answers has this column beside its labels."""
    return column.removeprefix(OUTPUT_PREFIX) in OUTPUT_COLUMNS or column.startswith("P(")


def respelt_column(model: Model, column: str) -> str:
    """The column of a table like the output, with its decision spelt as in the schema."""
    if (whole := respelt([column], model.decisions)[0]) in model.decisions:
        return whole
    name, bracket, rest = column.strip().partition("[")
    return respelt([name.strip()], model.decisions)[0] + bracket + rest


def known_from_columns(model: Model, columns: Mapping[str, Sequence[Any]], strict: bool) -> dict[str, list[Any]]:
    """Nest the columns of a table like the output. Only if `strict` is a column that names no decision an error."""
    known: dict[str, list[Any]] = {}
    for column, cells in columns.items():
        name, _, inside = column.removesuffix("]").partition("[") if column not in model.decisions else (column, "", "")
        if name not in model.decisions:
            if strict and not is_added_to_output(column):
                raise InputError(unknown("decision", name, model.decisions))
            continue
        spec = model.decisions[name]
        if spec.multi_label and not inside and not spec.axes:  # lists of names
            known[name] = list(cells) if spec.terms else [None if is_blank(cell) else cell for cell in cells]
            continue
        parts = inside.split(",", len(spec.axes) - (not spec.multi_label)) if inside else []
        positions = [part.strip() for part in parts[: len(spec.axes)]]
        if len(parts) != len(spec.axes) + spec.multi_label or not all(re.fullmatch(r"\d{1,6}", at) for at in positions):
            form = ",".join([*spec.axes, *["label"] * spec.multi_label])
            raise InputError(f"the column {column!r} should be of the form {f'{name}[{form}]' if form else name}")
        path: list[int | str] = [*map(int, positions), *parts[len(spec.axes) :]]
        if not path:
            known[name] = [(cell or None) if type(cell) is str else None if is_blank(cell) else cell for cell in cells]
            continue
        if (blanks := sum(map(int, positions)) - len(columns)) > 0 and blanks * _filled(cells) > _MOST_BLANKS:
            raise InputError(f"the column {column!r} has too large an index for a table with {len(columns):,} columns")
        entries = known.get(name) or [None] * len(cells)
        known[name] = [
            # In a hierarchy a term that is left out is no, so a blank has to be kept.
            entry if is_blank(cell) and not spec.terms else _put(entry, path, cell)
            for entry, cell in zip(entries, cells, strict=True)
        ]
    return known


def _filled(cells: Sequence[Any]) -> int:
    return len(cells) - sum(map(is_blank, cells))


def _put(nested: Any, path: Sequence[int | str], value: object) -> object:
    if not path:
        return value
    if isinstance(path[0], str):
        nested = nested or {}
        nested[path[0]] = value
        return nested
    nested = nested or []
    nested += [None] * (path[0] + 1 - len(nested))
    nested[path[0]] = _put(nested[path[0]], path[1:], value)
    return nested
