"""Labels that follow from those of a hierarchy's other levels: in gold, and among the models' own."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from ..base.arrays import Floats, Ints, equal_groups, row_keys, runs
from ..engines.scores import Block
from ..ground.problem import Layout
from ..schema.model import Model
from .inputs.spelling import UNLABELLED


def complete_upward(model: Model, variables: Mapping[str, int], gold: Ints) -> None:
    """Fill in each blank that the labels below it settle. `variables` are the columns of the decisions not null.

    A flat decision and its levels say the same thing, so either settles the other.
    """
    hierarchy = model.hierarchy
    if not hierarchy or not hierarchy.levels or not (gold == UNLABELLED).any():
        return
    if hierarchy.flat is None:
        for names, rows in reversed(hierarchy.links([name for name in hierarchy.levels if name not in variables])):
            lowest = model.decisions[names[-1]]
            going_on = rows[rows[:, -1] != lowest.codes.get(lowest.none or "", -1)]
            _fill(gold, [variables[name] for name in names], going_on, only_upward=True)
    elif hierarchy.paths is not None and hierarchy.flat in variables:
        rows = np.column_stack([hierarchy.paths, np.arange(len(hierarchy.paths))])
        _fill(gold, [variables[name] for name in (*hierarchy.levels, hierarchy.flat)], rows, only_upward=False)


def _fill(gold: Ints, variables: list[int], rows: Ints, only_upward: bool) -> None:
    """Fill a blank where all the `rows` that agree with an example's known labels agree on it."""
    given = gold[:, variables]
    for members in equal_groups(row_keys(given >= 0)):
        known = np.flatnonzero(given[members[0]] >= 0)
        if len(known) in (0, len(variables)):
            continue
        keys = row_keys(np.concatenate([rows[:, known], given[members][:, known]]))
        order, starts = runs(keys[: len(rows)])
        distinct, wanted = keys[order[starts[:-1]]], keys[len(rows) :]
        run = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
        least, most = (each.reduceat(rows[order], starts[:-1])[run] for each in (np.minimum, np.maximum))
        settled = (least == most) & (distinct[run] == wanted)[:, None] & (given[members] == UNLABELLED)
        settled[:, known[-1] if only_upward else len(variables) :] = False
        gold[members[:, None], variables] = np.where(settled, least, given[members])


def single_variables(layouts: Mapping[str, Layout]) -> dict[str, int]:
    return {name: layout.variables[0] for name, layout in layouts.items() if layout.variables}


def mend_argmax(model: Model, layouts: Mapping[str, Layout], blocks: Mapping[str, Block], argmax: Ints) -> None:
    """Make `argmax` the labels that a user would take from the models alone, where a level's best score is not that.

    Sibling groups are walked from the top. A level with no model takes the parent of the label below it.
    """
    variables = single_variables(layouts)
    # A model that listed nothing has no label to hand on, so any will do for the levels above it.
    unlisted = {
        variable: (np.flatnonzero(argmax[:, variable] == layouts[name].other), layouts[name].other)
        for name, variable in variables.items()
        if layouts[name].open and name in model.scored
    }
    for variable, (rows, _) in unlisted.items():
        argmax[rows, variable] = 0
    _mend_levels(model, layouts, blocks, argmax)
    for variable, (rows, other) in unlisted.items():
        argmax[rows, variable] = other


def _mend_levels(model: Model, layouts: Mapping[str, Layout], blocks: Mapping[str, Block], argmax: Ints) -> None:
    hierarchy, variables = model.hierarchy, single_variables(layouts)
    assert hierarchy
    levels = [name for name in hierarchy.levels if name in variables]
    if hierarchy.flat and hierarchy.paths is not None:
        for name in levels:
            argmax[:, variables[name]] = hierarchy.paths[
                argmax[:, variables[hierarchy.flat]], hierarchy.levels.index(name)
            ]
        return

    def allowed(upper: str, lower: str, known: str) -> Floats:
        """[example, label of the other level]: 1 where it can go with the example's label on the `known` one."""
        (link,) = hierarchy.links(set(hierarchy.levels) - {upper, lower})
        mine, others = link.rows.T[:: 1 if known == upper else -1]
        labels, places = np.unique(argmax[:, variables[known]], return_inverse=True)
        marks = np.zeros((len(labels), len(layouts[lower if known == upper else upper].labels)), np.float32)
        used = np.isin(mine, labels)
        marks[np.searchsorted(labels, mine[used]), others[used]] = 1
        return marks[places]

    for upper, name in pairwise(levels):
        if model.decisions[name].siblings:
            scores = np.nan_to_num(blocks[name].by_code()[:, 0])
            argmax[:, variables[name]] = np.where(allowed(upper, name, upper), scores, -np.inf).argmax(axis=1)
    for at in reversed(range(len(levels) - 1)):
        if (name := levels[at]) not in model.scored:
            fits = 2 * allowed(name, levels[at + 1], levels[at + 1])
            for upper in [each for each in levels[:at] if each in model.scored][-1:]:
                fits += allowed(upper, name, upper)
            argmax[:, variables[name]] = fits.argmax(axis=1)


def sibling_log_softmax(groups: Ints, logits: Floats) -> Floats:
    """Along the last axis, whose labels are in these groups."""
    order, starts = runs(groups)
    with np.errstate(invalid="ignore"):
        totals = np.logaddexp.reduceat(logits[..., order].astype(np.float64), starts[:-1], axis=-1)
        logs: Floats = np.where(
            logits == -np.inf, logits, logits - totals[..., np.unique(groups, return_inverse=True)[1]]
        )
    return logs
