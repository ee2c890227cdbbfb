"""The terms of a multi-label hierarchy that have no variable. Each is yes exactly when a term below it is."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints
from ..engines.interface import Solver
from ..engines.run import Run
from ..engines.sampling import shares_allowed
from ..engines.scores import pinned
from ..ground.hierarchy import scored_below, scored_terms, terms_of
from ..ground.problem import Layout
from ..schema.taxonomy.graph import Sparse, Taxonomy

IMPLIED = ""  # the key of their marginals, which no decision can have
_SCORES_AT_ONCE = 1 << 22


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
