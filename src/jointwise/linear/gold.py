"""Code the gold, and refuse any that training could not move towards."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Ints
from ..decoding.prepared import Prepared, pinned
from ..decoding.runtime import Runtime
from ..errors import InputError, JointwiseWarning, TooLargeError, listing, unknown
from ..ground.check import broken_instances
from ..ground.problem import INFEASIBLE, Problem
from ..inputs.arrays import read_known_labels
from ..inputs.batch import Batch, Group
from ..inputs.known import UNLABELLED, code_known

_ADVICE = "correct or blank that gold, make the rule soft, or train with constrained=False"


class Labelled(NamedTuple):
    """The examples of one shape that have some gold."""

    prepared: Prepared
    rows: Ints  # their places in the batch
    gold: Ints  # [example, variable]


def labelled_groups(runtime: Runtime, batch: Batch, given: Any, needs_marginals: bool) -> list[Labelled]:
    labels = read_known_labels(runtime.model, given, "gold", batch)
    # The widest shape is the likeliest to be refused, so it goes first.
    widest_first = sorted(batch.groups, key=lambda group: -sum(each.values.shape[1] for each in group.blocks.values()))
    groups = []
    for group in widest_first:
        problem = runtime.task(batch, group, runtime.planner.unplanned).problem
        gold = _coded(problem, batch, group, labels)
        if isinstance(given, Mapping):  # a data frame leaves out the columns that it has no gold for
            _require_whole_lists(problem, group, labels)
        if (known := (gold >= 0).any(axis=1)).any():
            rows = group.rows[known]
            prepared = _summable(runtime, group, rows) if needs_marginals else runtime.planner.prepare(group.shape)
            groups.append(Labelled(prepared, rows, gold[known]))
            _require_valid(runtime, groups[-1])
    if not groups:
        raise InputError("fit needs gold labels, and no example has any")
    if untaught := _untaught(groups):
        message = f"nothing is learned for {listing(untaught)}: it has no gold, and no rule or factor ties it to any"
        warnings.warn(message, JointwiseWarning, 3)
    return groups


def _coded(problem: Problem, batch: Batch, group: Group, labels: Mapping[str, Sequence[Any]]) -> Ints:
    strangers: dict[str, int] = {}
    gold = code_known(problem, group, labels, batch.locate, strangers, batch.grids)
    for member, variable in np.argwhere(gold < UNLABELLED)[:1].tolist():
        name, layout = next(each for each in problem.layouts.items() if variable in each[1].variables)
        label = list(strangers)[UNLABELLED - 1 - gold[member, variable]]
        raise InputError(f"the gold for row {group.rows[member]}: {unknown(f'{name} label', label, layout.labels)}")
    return gold


def _require_whole_lists(problem: Problem, group: Group, labels: Mapping[str, Sequence[Any]]) -> None:
    """A list shorter than its axis is likelier to be misaligned than to leave its end unlabelled."""
    for name, entries in labels.items():
        grid = problem.layouts[name].grid
        for row in group.rows.tolist() if grid else ():
            if _is_short(entries[row], grid):
                raise InputError(
                    f"the gold for row {row} has too few labels for {name}, whose cells are {list(grid)}; "
                    "write None for a label that is not known"
                )


def _is_short(entry: Any, grid: tuple[int, ...]) -> bool:
    if not isinstance(entry, list | tuple | np.ndarray):
        return False
    return len(entry) < grid[0] or (len(grid) > 1 and any(_is_short(inner, grid[1:]) for inner in entry[: grid[0]]))


def _untaught(groups: Sequence[Labelled]) -> list[str]:
    names = list(groups[0].prepared.problem.layouts)
    for prepared, _, gold in groups:
        components, layouts = prepared.problem.components(), prepared.problem.layouts
        reached = np.isin(components, components[(gold >= 0).any(axis=0)])
        names = [name for name in names if not reached[layouts[name].cells].any()]
    return names


def _summable(runtime: Runtime, group: Group, rows: Ints) -> Prepared:
    try:
        return runtime.planner.for_marginals(group.shape)
    except TooLargeError as error:
        advice = 'leave out examples this large, or train with loss="perceptron" or constrained=False'
        raise TooLargeError(f"row {rows[0]}: {error}, and so does the CRF; {advice}") from None


def _require_valid(runtime: Runtime, group: Labelled) -> None:
    (prepared, rows, gold), problem = group, group.prepared.problem
    for member, rule in np.argwhere(broken_instances(problem.hard_part(), gold))[:1]:
        raise InputError(f"the gold for row {rows[member]} breaks {problem.rules[rule].origin}; {_ADVICE}")
    # Partial gold may break no instance by itself, and still leave no way to fill in the rest.
    incomplete = np.flatnonzero((gold < 0).any(axis=1))
    if len(incomplete) and problem.families:
        scores = pinned(problem, np.zeros((len(incomplete), problem.starts[-1])), gold[incomplete])
        status = runtime.on_worker(partial(prepared.best, scores)).status
        for member in incomplete[status >= INFEASIBLE][:1]:
            raise InputError(
                f"no answer that keeps the hard rules agrees with the gold for row {rows[member]}; {_ADVICE}"
            )
