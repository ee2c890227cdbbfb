"""Labels that follow from others in a hierarchy: those of other levels, and the terms that have no variable."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints, equal_groups, row_keys, runs
from ..engines.interface import Solver
from ..engines.run import Run
from ..engines.sampling import shares_allowed
from ..engines.scores import Block, pinned
from ..ground.hierarchy import scored_below, scored_terms, terms_of
from ..ground.problem import Layout
from ..schema.model import Model
from ..schema.taxonomy.graph import Sparse, Taxonomy
from .inputs.spelling import UNLABELLED

IMPLIED = ""  # the key of their marginals, which no decision can have
_SCORES_AT_ONCE = 1 << 22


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


class Scored(NamedTuple):
    """One group's values for the terms that it scores."""

    rows: Ints
    layout: Layout
    values: Ints | Floats  # [example, the decision's variable]


def gathered(groups: Iterable[Scored]) -> Sparse:
    parts = [
        (rows.repeat(len(layout.variables)), np.tile(scored_terms(layout), len(rows)), values.ravel())
        for rows, layout, values in groups
    ]
    return Sparse(*map(np.concatenate, zip(*parts, strict=True))) if parts else Sparse(*np.zeros((3, 0), int))


def with_implied(taxonomy: Taxonomy, codes: Sparse) -> Sparse:
    """The terms that are yes, in order: those that `codes` say are, and their ancestors that have no code."""
    yes, no = codes.values > 0, codes.values == 0
    implied = taxonomy.highest_below(Sparse(*(each[yes] for each in codes)))
    width = len(taxonomy)
    kept = ~np.isin(implied.rows * width + implied.nodes, codes.rows[no] * width + codes.nodes[no], assume_unique=True)
    return Sparse(*(each[kept] for each in implied))


def complete_terms(taxonomy: Taxonomy, nodes: Ints, truths: Ints) -> None:
    """In `truths` [example, place in `nodes`], make yes every ancestor of a yes."""
    rows, columns = np.nonzero(truths > 0)
    yes = taxonomy.highest_below(Sparse(rows, nodes[columns], columns))
    places = np.full(len(taxonomy), -1)
    places[nodes] = np.arange(len(nodes))
    kept = places[yes.nodes] >= 0
    truths[yes.rows[kept], places[yes.nodes[kept]]] = 1


def unscored_ancestors(layout: Layout) -> list[int]:
    scored = scored_terms(layout).tolist()
    return sorted(terms_of(layout)[1].above(scored).difference(scored))


def implied_marginals(solver: Solver, layout: Layout, scores: Floats, of_yes: Floats, run: Run) -> Floats:
    """[example, `unscored_ancestors`]: 1 less the share of the answers in which all the terms below it are no."""
    belows = [tuple(variables) for _, variables in sorted(scored_below(layout).items())]
    found: dict[tuple[int, ...], Floats] = {
        below: of_yes[:, below[0] - layout.variables.start] for below in belows if len(below) == 1
    }
    several = list(dict.fromkeys(below for below in belows if below not in found))
    step = max(_SCORES_AT_ONCE // max(scores.size, 1), 1)
    for start in range(0, len(several), step):
        some = several[start : start + step]
        pins = np.full((len(some), len(solver.problem.sizes)), -1)
        for row, below in zip(pins, some, strict=True):
            row[list(below)] = 0
        without = pinned(solver.problem, np.tile(scores, (len(some), 1)), pins.repeat(len(scores), axis=0))
        owners = np.tile(np.arange(len(scores)), len(some))
        all_no = shares_allowed(solver, scores, owners, without, run).reshape(len(some), -1)
        found.update(zip(some, 1 - all_no, strict=True))
    return np.array([found[below] for below in belows]).reshape(len(belows), len(scores)).T
