"""Read gold as codes for each part, and say which hard rules it breaks."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...analysis.learning.gold import TrainingGold, against_the_rules, require_valid
from ...base.arrays import Bools, Ints
from ...base.errors import InputError
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.task import Task
from ...engines.scores import PROBABILITY_FLOOR, pinned
from ...ground.placement import among_padded
from .arrangement import SPARE, Arrangement
from .codes import by_variable, split_codes

_ADVICE = '; to leave such rows out, make the layer with invalid_gold="skip"'
ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1e-5  # with room for float32's rounding


def read_gold(arrangement: Arrangement, gold: Any) -> list[Ints]:
    """For each part, codes as [example, variable], negative where there is no label."""
    coded, as_labels = split_codes(arrangement, gold, "gold")
    texts = TrainingGold(arrangement.model, arrangement.batch, as_labels) if as_labels is not None else None
    if not (coded or (texts and texts.labels)):
        raise InputError("`gold` needs the labels of at least one decision")
    return [
        task.completed(
            by_variable(arrangement, task, coded, "gold", _codes(arrangement, texts, task) if texts else None)
        )
        for task in arrangement.tasks
    ]


def _codes(arrangement: Arrangement, texts: TrainingGold, task: Task) -> Ints:
    """Labels are read against each example's own cells."""
    if not task.binding.shape.padding:
        return texts.codes(task)
    codes, rows = np.full((task.size, len(task.problem.sizes)), UNLABELLED), task.group.rows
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
            if part.is_the_table:
                places.append(members * arrangement.width + gold_places)
            else:
                places.append(part.positions(arrangement.width)[members, gold_places])
        if places and (table.take(torch.as_tensor(np.concatenate(places), device=table.device)) < ON_THE_FLOOR).any():
            return name
    return None


def refuse_invalid(arrangement: Arrangement, gold: list[Ints], suspects: Bools) -> None:
    """Raise if the hard rules are to blame for any of these examples."""
    for part, codes in zip(arrangement.parts, gold, strict=True) if np.count_nonzero(suspects) else ():
        if len(members := np.flatnonzero(suspects[part.rows] & (codes >= 0).any(axis=1))):
            require_valid(
                arrangement.runtime, part.solver, part.rows[members], codes[members], _ADVICE, arrangement.batch.skips
            )


def unlabel_invalid(arrangement: Arrangement, gold: list[Ints]) -> int:
    """Take the gold from the examples where it is against the hard rules, so that they teach nothing. Count them."""
    count = 0
    for task, part, codes in zip(arrangement.tasks, arrangement.parts, gold, strict=True):
        if len(members := np.flatnonzero(against_the_rules(arrangement.runtime, part.solver, codes))):
            codes[members] = task.fixed[members]
            count += len(members)
    return count
