"""The checks of gold that all learners share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Bools, Ints
from ...base.errors import InputError, listing, unknown
from ...base.frames import is_frame
from ...decoding.inputs.arrays import read_known_labels
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.known import code_known
from ...decoding.inputs.spelling import UNLABELLED
from ...decoding.naming import broken_at, variable_names
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Solver
from ...engines.scores import pinned
from ...ground.check import broken_instances
from ...ground.problem import INFEASIBLE, Layout
from ...schema.model import Model
from ..diagnosis.blame import Subsets


class TrainingGold:
    """Labels to train on. One that is misspelt or out of line is an error, as it would be dropped or learned wrong."""

    def __init__(self, model: Model, batch: Batch, given: Any) -> None:
        self._batch, self._from_frame = batch, is_frame(given)
        self.labels = read_known_labels(model, given, "gold", batch)

    def codes(self, task: Task) -> Ints:
        """As [example, variable], with UNLABELLED where there is no label."""
        batch = self._batch
        strangers: dict[str, int] = {}
        codes = code_known(task.problem, task.group, self.labels, batch.locate, strangers, batch.grids, training=True)
        for member, variable in np.argwhere(codes < UNLABELLED)[:1]:
            cells, options = variable_names(task.problem.layouts, task.label_names(member))
            label = list(strangers)[UNLABELLED - 1 - codes[member, variable]]
            complaint = unknown(f"{cells[variable]} label", label, options[variable])
            raise InputError(f"the gold for {batch.locate('', int(task.group.rows[member]))}: {complaint}")
        if not self._from_frame:  # which leaves out the columns that it has no gold for
            require_whole_lists(batch, task, self.labels)
        return task.completed(codes)


def require_valid(runtime: Runtime, solver: Solver, rows: Ints, gold: Ints, advice: str = "") -> None:
    """Raise, naming the rules, if no answer within the hard ones agrees with the gold of one of these examples."""
    hard = solver.problem.hard_part()
    for member in np.flatnonzero(broken_instances(hard, gold).any(axis=1))[:1]:
        codes = gold[member]
        labelled = [family.only((codes[family.variables] >= 0).all(axis=1)) for family in hard.families]
        instance = broken_at(hard.with_families(labelled), np.maximum(codes, 0))[0]
        at = ", ".join(f"{name}={value}" for name, value in instance["at"].items())
        where = f" at {at}" if at else ""
        raise InputError(f"the gold for row {rows[member]} breaks the hard rule {instance['rule']!r}{where}{advice}")
    # Partial gold may break no instance by itself, and still leave no way to fill in the rest.
    if not hard.families or not len(partial := np.flatnonzero((gold < 0).any(axis=1) & (gold >= 0).any(axis=1))):
        return
    agreeing = pinned(hard, np.zeros((len(partial), hard.width)), gold[partial])
    agreeing[:, : len(hard.spare)][hard.spare & (gold[partial] < 0).repeat(hard.sizes, axis=1)] = -np.inf
    with runtime.run() as run:
        for at_fault in np.flatnonzero(solver.best(agreeing, run).status == INFEASIBLE)[:1]:
            rules = Subsets(runtime.planner, solver, run).conflict(agreeing[at_fault, None])
            raise InputError(
                f"the gold for row {rows[partial[at_fault]]} breaks the hard rule{'s' * (len(rules) > 1)} "
                f"{listing(rules)}, however its unlabelled decisions are filled in{advice}"
            )


def require_whole_lists(batch: Batch, task: Task, labels: Mapping[str, Sequence[Any]]) -> None:
    """A short list is likelier to be misaligned, or to name the labels that are on, than to leave its end unlabelled.

    Records may stop short along an axis, as in JSON Lines.
    """
    for name, entries in labels.items():
        layout = task.problem.layouts[name]
        exempt_axes = len(layout.grid) - layout.multi_label if batch.grids is None else 0
        if exempt_axes == len(layout.grid) or (layout.spec and layout.spec.terms):
            continue
        there = _cells_there(layout)
        for row in task.group.rows.tolist():
            if _is_short(entries[row], there, exempt_axes):
                each = "true or false for each label, and " * layout.multi_label
                raise InputError(
                    f"the gold for {batch.locate('', row)} has too few labels for {name}, whose cells are "
                    f"{list(layout.grid)}; write {each}None for a label that is not known"
                )


def _cells_there(layout: Layout) -> Bools:
    there = np.zeros(layout.grid, bool)
    there.flat[slice(None) if layout.present is None else layout.present] = True
    return there


def _is_short(entry: Any, there: Bools, exempt_axes: int) -> bool:
    if not isinstance(entry, list | tuple | np.ndarray):
        return False
    if exempt_axes <= 0 and len(entry) < len(there) and there[len(entry) :].any():
        return True
    return there.ndim > 1 and any(_is_short(*inner, exempt_axes - 1) for inner in zip(entry, there, strict=False))
