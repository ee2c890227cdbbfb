"""Read gold as codes for each part, and say which hard rules it breaks."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...analysis.diagnosis.blame import Subsets
from ...analysis.learning.gold import TrainingGold
from ...base.arrays import Bools, Ints
from ...base.errors import InputError, listing
from ...decoding.naming import broken_at
from ...engines.scores import PROBABILITY_FLOOR, pinned
from ...ground.problem import INFEASIBLE
from .arrangement import Arrangement
from .codes import by_variable, split_codes

_ON_THE_FLOOR = math.log(PROBABILITY_FLOOR) + 1e-5  # with room for float32's rounding


def read_gold(arrangement: Arrangement, gold: Any) -> list[Ints]:
    """For each part, codes as [example, variable], negative where there is no label."""
    coded, as_labels = split_codes(arrangement, gold, "gold")
    texts = TrainingGold(arrangement.model, arrangement.batch, as_labels) if as_labels is not None else None
    if not (coded or (texts and texts.labels)):
        raise InputError("`gold` needs the labels of at least one decision")
    return [
        by_variable(arrangement, task, coded, "gold", texts.codes(task) if texts else None)
        for task in arrangement.tasks
    ]


def wrong_labels(arrangement: Arrangement, gold: list[Ints]) -> Bools:
    """The table's columns that contradict the gold."""
    wrong = np.zeros((arrangement.size, arrangement.width), bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        problem = part.solver.problem
        part.write(wrong, pinned(problem, np.zeros((len(codes), problem.starts[-1]), np.float32), codes) < 0)
    return wrong


def floored_gold(arrangement: Arrangement, table: Tensor, gold: list[Ints]) -> str | None:
    """A decision in which the probability of some gold label is on the floor, where it has no gradient."""
    for name in (name for name, spec in arrangement.model.decisions.items() if spec.input == "probabilities"):
        places = []
        for part, codes in zip(arrangement.parts, gold, strict=True):
            problem = part.solver.problem
            cells = problem.layouts[name].cells
            members, variables = np.nonzero(codes[:, cells] >= 0)
            own = problem.starts[cells][variables] + codes[:, cells][members, variables]
            places.append(members * arrangement.width + own if part.places is None else part.places[members, own])
        if places and (table.take(torch.as_tensor(np.concatenate(places), device=table.device)) < _ON_THE_FLOOR).any():
            return name
    return None


def require_valid(arrangement: Arrangement, gold: list[Ints], suspects: Bools) -> None:
    """Raise for the first of these examples whose gold no answer within the hard rules agrees with."""
    if not np.count_nonzero(suspects):
        return
    found = [
        (int(part.rows[member]), part.solver, codes[member])
        for part, codes in zip(arrangement.parts, gold, strict=True)
        for member in np.flatnonzero(suspects[part.rows] & (codes >= 0).any(axis=1))
    ]
    with arrangement.runtime.run() as run:
        for row, solver, codes in sorted(found, key=lambda each: each[0]):
            hard = solver.problem.hard_part()
            labelled = [family.only((codes[family.variables] >= 0).all(axis=1)) for family in hard.families]
            for instance in broken_at(hard.with_families(labelled), np.maximum(codes, 0)):
                at = ", ".join(f"{name}={value}" for name, value in instance["at"].items())
                where = f" at {at}" if at else ""
                raise InputError(f"the gold for row {row} breaks the hard rule {instance['rule']!r}{where}")
            agreeing = pinned(hard, np.zeros((1, hard.starts[-1])), codes[None])
            if solver.best(agreeing, run).status[0] == INFEASIBLE:
                rules = Subsets(arrangement.runtime.planner, solver, run).conflict(agreeing)
                raise InputError(
                    f"the gold for row {row} breaks the hard rule{'s' * (len(rules) > 1)} {listing(rules)}, "
                    "however its unlabelled decisions are filled in"
                )
