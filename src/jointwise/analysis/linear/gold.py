"""Code the gold, and refuse any that training could not move towards."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, JointwiseWarning, listing
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime
from ...engines.interface import Solver
from ..learning.gold import TrainingGold, require_valid

_ADVICE = "; correct or blank that gold, make the rule soft, or train with constrained=False"


class Labelled(NamedTuple):
    """The examples of one shape that have some gold."""

    solver: Solver
    rows: Ints  # their places in the batch
    gold: Ints  # [example, variable]


def labelled_groups(runtime: Runtime, batch: Batch, given: Any, needs_marginals: bool) -> list[Labelled]:
    labels = TrainingGold(runtime.model, batch, given)
    # The order of the groups decides that of the mini-batches, and so what a seed learns.
    widest_first = sorted(batch.groups, key=lambda group: -sum(each.values.shape[1] for each in group.blocks.values()))
    groups = []
    for task in (runtime.task(batch, group) for group in widest_first):
        gold = labels.codes(task)
        if (known := (gold >= 0).any(axis=1)).any():
            groups.append(Labelled(task.solver(needs_marginals), task.binding.rows[known], gold[known]))
            require_valid(runtime, *groups[-1], _ADVICE)
    if not groups:
        raise InputError("fit needs gold labels, and no example has any")
    if untaught := _untaught(groups):
        message = f"nothing is learned for {listing(untaught)}: it has no gold, and no rule or factor ties it to any"
        warnings.warn(message, JointwiseWarning, 3)
    return groups


def _untaught(groups: Sequence[Labelled]) -> list[str]:
    names = list(groups[0].solver.problem.layouts)
    for solver, _, gold in groups:
        components, layouts = solver.problem.components(), solver.problem.layouts
        reached = np.isin(components, components[(gold >= 0).any(axis=0)])
        names = [name for name in names if not reached[layouts[name].cells].any()]
    return names
