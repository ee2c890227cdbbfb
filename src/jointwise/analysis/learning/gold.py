"""The checks of gold that all learners share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import InputError, listing, unknown
from ...base.frames import is_frame
from ...decoding.inputs.batch import Batch
from ...decoding.inputs.extras import Extras, read_known_labels
from ...decoding.inputs.known import code_known
from ...decoding.inputs.skips import Skips
from ...decoding.inputs.spelling import UNLABELLED, names_in
from ...decoding.inputs.terms import with_gold_ids
from ...decoding.naming import broken_at, variable_names
from ...decoding.runner import Runtime
from ...decoding.task import Task
from ...engines.interface import Solver
from ...engines.scores import pinned
from ...ground.check import breaches, broken_instances
from ...ground.problem import GUARDS, INFEASIBLE, Layout, Problem, cell_name
from ...schema.model import Model
from ..diagnosis.blame import RuleSubsets

_MOST_NAMED = 6


class TrainingGold:
    """These are labels to train on.

    One that is misspelt or out of line is an error, as it would be dropped or learned wrong.
    """

    def __init__(self, model: Model, batch: Batch, given: Any) -> None:
        self._batch, self._from_frame = batch, is_frame(given)
        self.labels = read_known_labels(model, given, "gold", batch)

    def codes(self, task: Task) -> Ints:
        """As [example, variable], with UNLABELLED where there is no label."""
        batch = self._batch
        unknown_labels: dict[str, int] = {}
        codes = code_known(
            task.problem, task.group, self.labels, batch.locate, unknown_labels, batch.grids, training=True
        )
        for member, variable in np.argwhere(codes < UNLABELLED)[:1]:
            cells, options = variable_names(task.problem.layouts, task.label_names(member))
            label = list(unknown_labels)[UNLABELLED - 1 - codes[member, variable]]
            complaint = unknown(f"{cells[variable]} label", label, options[variable])
            raise InputError(f"the gold for {batch.locate('', int(task.group.rows[member]))}: {complaint}")
        if not self._from_frame:  # which leaves out the columns that it has no gold for
            require_whole_lists(batch, task, self.labels)
        return task.completed(codes)


def against_the_rules(runtime: Runtime, solver: Solver, gold: Ints) -> Bools:
    """For each example, whether no answer within the hard rules agrees with its gold."""
    hard = solver.problem.hard_part()
    invalid: Any = broken_instances(hard, gold).any(axis=1)
    # Partial gold may break no instance by itself, and still leave no way to fill in the rest.
    partial = np.flatnonzero(~invalid & (gold < 0).any(axis=1) & (gold >= 0).any(axis=1))
    if hard.families and len(partial):
        with runtime.run() as run:
            invalid[partial] = solver.best(_agreeing(hard, gold[partial]), run).status == INFEASIBLE
    found: Bools = invalid
    return found


def _agreeing(problem: Problem, gold: Ints) -> Floats:
    scores = pinned(problem, np.zeros((len(gold), problem.width)), gold)
    scores[:, : len(problem.spare)][problem.spare & (gold < 0).repeat(problem.sizes, axis=1)] = -np.inf
    return scores


def require_valid(
    runtime: Runtime, solver: Solver, rows: Ints, gold: Ints, advice: str = "", skips: Skips | None = None
) -> None:
    """Raise, naming the rules and the cells, if some example's gold is `against_the_rules`."""
    for member in np.flatnonzero(against_the_rules(runtime, solver, gold))[:1]:
        hard = solver.problem.hard_part()
        codes = gold[member]
        start = f"the gold for row {rows[member]} breaks the hard"
        known = np.maximum(codes, 0)
        labelled = (family.only((codes[family.variables] >= 0).all(axis=1)) for family in hard.families)
        broken = [family.only(breaches(family, known[None])[0] > 0) for family in labelled]
        if broken := [family for family in broken if len(family.variables)]:
            first = min(broken, key=lambda family: (hard.rules.index(family.rule), family.variables[0].tolist()))
            (instance,) = broken_at(hard.with_families([first.only(np.arange(1))]), known)
            at = ", ".join(f"{name}={value}" for name, value in instance["at"].items())
            cells = _cells_named(hard, first.variables[0], codes, skips, int(rows[member]))
            raise InputError(f"{start} rule {instance['rule']!r}{f' at {at}' * bool(at)}{cells}{advice}")
        with runtime.run() as run:
            rules = RuleSubsets(runtime.planner, solver, run).conflict(_agreeing(hard, codes[None]))
        raise InputError(
            f"{start} rule{'s' * (len(rules) > 1)} {listing(rules)}, "
            f"however its unlabelled decisions are filled in{advice}"
        )


def _cells_named(problem: Problem, variables: Ints, codes: Ints, skips: Skips | None, row: int) -> str:
    """The few cells that a broken constraint reads, with their gold. Padding is left out."""
    if len(variables) > _MOST_NAMED:
        return ""
    named = []
    for variable in sorted(variables.tolist()):
        name, layout = next(each for each in problem.layouts.items() if variable in each[1].variables)
        options: Sequence[Any] = (False, True) if layout.multi_label else layout.labels
        if name != GUARDS and codes[variable] < len(options):
            index = layout.indices(layout.label_lists)[variable - layout.variables.start]
            cell = cell_name(name, skips.index(name, row, index) if skips else index)
            label = options[codes[variable]]
            named.append(cell if str(label).startswith("\0") else f"{cell} = {label}")
    return f", with {', '.join(named)}" if named else ""


def read_with_gold(
    runtime: Runtime,
    scores: Any,
    gold: Mapping[str, Any] | None,
    extras: Extras,
    method: str,
    is_optional: bool = False,
) -> Batch:
    """The batch of a call to `method`, with the gold that was given beside its scores or in its records."""
    batch = runtime.read(with_gold_ids(runtime.model, scores, gold), extras)
    if gold is not None:
        batch.gold = read_known_labels(runtime.model, gold, "gold", batch)
        # Only a hierarchy's terms come by id, and may leave an example out.
        batch.has_gold_row = None if runtime.model.terms else np.ones(batch.size, bool)
    if not batch.gold and is_optional:
        return batch
    if not batch.gold:
        raise InputError(f"{method} needs gold labels")
    if not is_frame(gold):  # a data frame leaves out the columns that it has no gold for
        for task in runtime.tasks(batch):
            require_whole_lists(batch, task, batch.gold)
    return batch


def require_whole_lists(batch: Batch, task: Task, labels: Mapping[str, Sequence[Any]]) -> None:
    """A short list is likelier to be misaligned than to leave its end unlabelled.

    Records may stop short along an axis, as in JSON Lines.
    """
    for name, entries in labels.items():
        layout = task.problem.layouts[name]
        exempt_axes = len(layout.grid) - layout.multi_label if batch.grids is None and not batch.skips else 0
        if exempt_axes == len(layout.grid) or (layout.spec and layout.spec.terms):
            continue
        there = _cells_there(layout)
        for row in task.group.rows.tolist():
            if _is_short(entries[row], there, exempt_axes, layout.labels if layout.multi_label else None):
                each = "true or false for each label, and " * layout.multi_label
                raise InputError(
                    f"the gold for {batch.locate('', row)} has too few labels for {name}, whose cells are "
                    f"{list(layout.grid)}; write {each}None for a label that is not known"
                )


def _cells_there(layout: Layout) -> Bools:
    there = np.zeros(layout.grid, bool)
    there.flat[slice(None) if layout.present is None else layout.present] = True
    return there


def _is_short(entry: Any, there: Bools, exempt_axes: int, names: Sequence[str] | None) -> bool:
    if not isinstance(entry, list | tuple | np.ndarray):
        return False
    if names is not None and there.ndim == 1 and names_in(entry, names, len(names)) is not None:
        return False
    if exempt_axes <= 0 and len(entry) < len(there) and there[len(entry) :].any():
        return True
    return there.ndim > 1 and any(
        _is_short(*inner, exempt_axes - 1, names) for inner in zip(entry, there, strict=False)
    )
