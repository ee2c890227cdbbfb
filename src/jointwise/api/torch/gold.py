"""Read gold and pins, as labels or as codes, and say which hard rules the gold breaks."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...analysis.learning.gold import TrainingGold, against_the_rules, require_valid
from ...base.arrays import Array, Bools, Ints
from ...base.errors import InputError
from ...decoding.inputs.batch import as_array
from ...decoding.inputs.extras import by_name
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.naming import variable_names
from ...decoding.placing import ABSENT, given_cells, given_columns
from ...decoding.task import Task
from ...engines.scores import PROBABILITY_FLOOR, pinned
from ...ground.placement import Placement, among_padded, as_slice
from .arrangement import SPARE, Arrangement

_INTEGER = re.compile("0|-?[1-9][0-9]*")

_ADVICE = '; to leave such rows out, make the layer with invalid_gold="skip"'
ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1e-5  # with room for float32's rounding


def are_codes(given: object) -> bool:
    return isinstance(given, Tensor) or (isinstance(given, np.ndarray) and given.dtype.kind in "iu")


def split_codes(arrangement: Arrangement, known: Any, what: str) -> tuple[dict[str, Array], Any]:
    """The decisions given as codes, each as [example, cell] on the host; and those given as labels, or None."""
    if hasattr(known, "columns"):
        return {}, known
    known = by_name(known, what, "decision", arrangement.model.decisions)
    coded = {name: _on_host(arrangement, name, each, what) for name, each in known.items() if are_codes(each)}
    return coded, {name: each for name, each in known.items() if name not in coded} or None


def by_variable(
    arrangement: Arrangement, task: Task, coded: Mapping[str, Array], what: str, others: Ints | None = None
) -> Ints:
    """One task's codes as [example, variable], with those of the `others` for the remaining decisions."""
    codes = np.full((task.size, len(task.problem.sizes)), UNLABELLED) if others is None else others.astype(np.int64)
    for name, cells in coded.items():
        group_codes = _of_group(arrangement, task, name, cells)
        codes[:, task.problem.layouts[name].cells][:, : group_codes.shape[1]] = group_codes
    fixed = task.fixed if task.binding.shape.padding else None
    if fixed is not None:
        codes[fixed >= 0] = UNLABELLED
    beyond = codes >= task.problem.own_sizes
    if np.count_nonzero(beyond):
        member, variable = np.argwhere(beyond)[0]
        names, options = variable_names(task.problem.layouts, task.label_names(member))
        raise InputError(
            f"the {what} for row {task.group.rows[member]}: {names[variable]}: "
            f"the code {codes[member, variable]} is not from 0 to {len(options[variable]) - 1}"
        )
    return codes if fixed is None else np.where(fixed >= 0, fixed, codes)


def pins_as_labels(arrangement: Arrangement, pins: Mapping[str, Any]) -> dict[str, Any]:
    """The pins as the decoder takes them."""
    coded, _ = split_codes(arrangement, pins, "pins")
    labels = {name: np.full(cells.shape, None) for name, cells in coded.items()}
    for task in arrangement.tasks:
        by_variable(arrangement, task, coded, "pins")  # refuses a code that is out of range, unless it is padding
        for name, cells in coded.items():
            for rows, options in _options(task, name):
                inside = (cells[rows] >= 0) & (cells[rows] < len(options))
                labels[name][rows] = np.array([*options, None], object)[np.where(inside, cells[rows].astype(int), -1)]
    return {**pins, **{name: cells.reshape(pins[name].shape) for name, cells in labels.items()}}


def _options(task: Task, name: str) -> Iterator[tuple[Ints, Sequence[Any]]]:
    """Rows of the batch, and the labels that their codes stand for."""
    layout, rows = task.problem.layouts[name], task.group.rows
    if layout.multi_label or name not in task.group.labels:
        yield rows, (False, True) if layout.multi_label else layout.labels
    else:
        yield from (
            (rows[at : at + 1], example_labels.as_given()) for at, example_labels in enumerate(task.group.labels[name])
        )


def _on_host(arrangement: Arrangement, name: str, given: Tensor | Array, what: str) -> Array:
    multi_label = arrangement.model.decisions[name].multi_label
    shape = arrangement.batch.shapes[name]
    if isinstance(given, Tensor):
        codes = (given.float() if given.is_floating_point() else given).numpy(force=True)
    else:
        codes = as_array(given, f"the {what} of {name}")
        if not multi_label:
            _refuse_ambiguity(arrangement, name, what)
    wanted = shape if multi_label else shape[:-1]
    if codes.shape != wanted:
        raise InputError(f"the {what} of {name} must be shaped {list(wanted)}, not {list(codes.shape)}")
    if codes.dtype.kind not in "iu":
        if not multi_label:
            raise InputError(f"a tensor of {what} for {name} must hold integer codes, not {given.dtype}")
        if not ((codes == 0) | (codes == 1) | (codes < 0)).all():
            raise InputError(f"the {what} of {name} must be 0 or 1, or negative where there is no label")
        codes = np.where(codes < 0, UNLABELLED, codes).astype(np.int64)
    codes = arrangement.batch.skips.closed(name, codes) if arrangement.batch.skips else codes
    return codes.reshape(len(codes), -1 if codes.size else 0)


def _refuse_ambiguity(arrangement: Arrangement, name: str, what: str) -> None:
    """NumPy's integers may be `Result.codes` or a data set's labels, which matters if the two are not the same."""
    for labels in dict.fromkeys(options for task in arrangement.tasks for _, options in _options(task, name)):
        for code, label in enumerate(labels):
            if _INTEGER.fullmatch(label) and label != str(code):
                raise InputError(
                    f"an integer array is ambiguous as the {what} of {name}, whose label {label!r} has the code "
                    f"{code}; pass torch.as_tensor(array) for codes, or array.astype(str) for labels"
                )


def _of_group(arrangement: Arrangement, task: Task, name: str, cells: Array) -> Array:
    """One decision's codes for the cells that are there."""
    if task.size < arrangement.size:
        cells = cells[task.binding.rows]
    given = given_cells(task, name)
    if len(given) > 1:
        cells = np.take_along_axis(cells, given, axis=1)
    else:  # only the end of a padded problem has no cells of the caller's
        cells = Placement(as_slice(given[given != ABSENT])).gather_codes(cells)
    if name in task.binding.labels and not arrangement.model.decisions[name].multi_label:
        cells = cells.astype(np.int64)
        for columns, row in zip(given_columns(task, name), cells, strict=True):
            inside = (row >= 0) & (row < len(columns))
            row[inside] = np.argsort(columns)[row[inside]]
    return cells


def read_gold(arrangement: Arrangement, gold: Any) -> list[Ints]:
    """For each part, codes as [example, variable], negative where there is no label."""
    coded, as_labels = split_codes(arrangement, gold, "gold")
    texts = TrainingGold(arrangement.model, arrangement.batch, as_labels) if as_labels is not None else None
    if not (coded or (texts and texts.labels)):
        raise InputError("`gold` needs the labels of at least one decision")
    by_task = []
    for task in arrangement.tasks:
        of_texts = _codes(arrangement, texts, task) if texts else None
        by_task.append(task.completed(by_variable(arrangement, task, coded, "gold", of_texts)))
    return by_task


def _codes(arrangement: Arrangement, texts: TrainingGold, task: Task) -> Ints:
    """Labels are read against each example's own cells."""
    if not task.binding.shape.padding:
        return texts.codes(task)
    codes = np.full((task.size, len(task.problem.sizes)), UNLABELLED)
    rows = task.group.rows
    for group in (group for group in arrangement.batch.groups if group.rows[0] in rows):
        unpadded = arrangement.runtime.task(arrangement.batch, group)
        own = np.full((len(group.rows), codes.shape[1]), UNLABELLED)
        among_padded(unpadded.problem.layouts, task.problem.layouts).restore_codes(own, texts.codes(unpadded))
        codes[np.searchsorted(rows, group.rows)] = own
    return codes


def wrong_labels(arrangement: Arrangement, gold: list[Ints]) -> Bools:
    """The table's columns that contradict the gold."""
    wrong = np.zeros((arrangement.size, arrangement.width), bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        problem = part.solver.problem
        part.placement.restore_scores(
            wrong, pinned(problem, np.zeros((len(codes), problem.starts[-1]), np.float32), codes) < 0
        )
    wrong[:, arrangement.columns.get(SPARE, slice(0))] = False
    return wrong


def floored_gold(arrangement: Arrangement, table: Tensor, gold: list[Ints]) -> str | None:
    """A decision in which the probability of some gold label is on the floor, where it has no gradient."""
    for name in (name for name, spec in arrangement.model.decisions.items() if spec.input == "probabilities"):
        places = []
        for part, codes in zip(arrangement.parts, gold, strict=True):
            problem = part.solver.problem
            cells = problem.layouts[name].cells
            members, variables = np.nonzero(codes[:, cells] >= 0)
            gold_places = problem.starts[cells][variables] + codes[:, cells][members, variables]
            places.append(part.positions_of(members, gold_places, arrangement.width))
        if places:
            of_gold = table.take(torch.as_tensor(np.concatenate(places), device=table.device))
            if (of_gold < ON_THE_FLOOR).any():
                return name
    return None


def refuse_invalid(arrangement: Arrangement, gold: list[Ints], suspects: Bools) -> None:
    """Raise if the hard rules are to blame for any of these examples."""
    if not np.count_nonzero(suspects):
        return
    for part, codes in zip(arrangement.parts, gold, strict=True):
        members = np.flatnonzero(suspects[part.rows] & (codes >= 0).any(axis=1))
        if len(members):
            require_valid(
                arrangement.runtime, part.solver, part.rows[members], codes[members], _ADVICE, arrangement.batch.skips
            )


def unlabel_invalid(arrangement: Arrangement, gold: list[Ints]) -> int:
    """Take the gold from the examples where it is against the hard rules, so that they teach nothing. Count them."""
    count = 0
    for task, part, codes in zip(arrangement.tasks, arrangement.parts, gold, strict=True):
        members = np.flatnonzero(against_the_rules(arrangement.runtime, part.solver, codes))
        if len(members):
            codes[members] = task.fixed[members]
            count += len(members)
    return count
