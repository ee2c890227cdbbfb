"""List the next best answers of a puzzle, whose rules only say that some labels clash, as in a sudoku or a colouring.

The LP of such a problem is nearly as good with one answer cut off, so its tree of branches is large and each node is
dear. A search that strikes out clashing labels has a weaker bound, but its nodes cost a thousandth as much.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...base.arrays import Floats, Ints, equal_groups, offsets
from ...ground.check import breach_table, label_mask, objectives
from ...ground.distinct import SPARE, Distinct
from ...ground.formula import Count, Is
from ...ground.problem import Answers, Problem, Template, per_template
from ..run import Run

if TYPE_CHECKING:
    from .clash_kernel import ClashGraph

FEWEST_LABELS = 200  # with fewer, the LPs are done before this search's kernel has loaded
_LARGEST_TABLE = 4096
_WIDEST_COSTS = 1e6  # how many times the usual cost the largest may be, for rounding not to hide the usual ones
# For each rank, the search may look at this many labels: for each pair of labels in the problem, and at most.
_STEPS_A_PAIR, _MOST_STEPS = 300, 2e8
_SECONDS_A_STEP = 2e-9
_MOST_STACK = 20_000_000  # numbers


@per_template
def _clashes_of(template: Template) -> list[Ints] | None:
    """Each is [member, (variable, code)]. The rule may forbid more than they do."""
    constraint, sizes = template.constraint, template.sizes
    if isinstance(constraint, Distinct):
        labels = np.array([(variable, code) for variable in constraint.variables for code in range(sizes[variable])])
        keys = constraint.all_keys()
        return [labels[same] for same in equal_groups(keys) if keys[same[0]] != SPARE]
    if len(sizes) == 2 and sizes[0] * sizes[1] <= _LARGEST_TABLE:
        return [np.array([(0, first), (1, second)]) for first, second in np.argwhere(breach_table(template))]
    if not isinstance(constraint, Count) or not constraint.positive or constraint.high != 1:
        return None
    members = []
    for weight, term in constraint.terms:
        if weight != 1 or not isinstance(term, Is):
            return None
        members += [(term.variable, code) for code in np.flatnonzero(label_mask(term, sizes[term.variable]))]
    return [np.array(members, int).reshape(-1, 2)]


def read_clashes(problem: Problem) -> "ClashGraph | None":
    """None unless the problem is large enough, has only hard rules, and each of those makes labels clash."""
    labels, variables = problem.labels, len(problem.sizes)
    if problem.factors or problem.soft_part().families or labels < FEWEST_LABELS or labels * labels > _MOST_STACK:
        return None
    members, sizes = [np.zeros(0, int)], [np.zeros(0, int)]
    for family in problem.families:
        clashes = _clashes_of(family.template)
        if clashes is None:
            return None
        for clash in clashes:
            members.append(np.ravel(problem.starts[family.variables[:, clash[:, 0]]] + clash[:, 1]))
            sizes.append(np.full(len(family.variables), len(clash)))
    all_members, all_sizes = np.concatenate(members), np.concatenate(sizes)
    clash_of = np.arange(len(all_sizes)).repeat(all_sizes)
    arrays = (
        problem.starts[: variables + 1],
        offsets(all_sizes),
        all_members,
        np.arange(variables).repeat(problem.sizes),
        offsets(np.bincount(all_members, minlength=labels)),
        clash_of[np.argsort(all_members, kind="stable")],
    )
    from .clash_kernel import ClashGraph

    return ClashGraph(*(np.ascontiguousarray(each, np.int64) for each in arrays))


def next_best(
    problem: Problem, clashes: "ClashGraph", vector: Floats, best: Ints, count: int, run: Run
) -> Answers | None:
    """As `BoundingSolver.runners_up`. None if the search is too long, or the rules forbid more than their clashes."""
    from .clash_kernel import list_answers

    costs = np.maximum.reduceat(vector, clashes.label_starts[:-1])[clashes.owners] - vector
    paid = costs[(costs > 0) & (costs < np.inf)]
    usual = float(np.median(paid)) if len(paid) else 1.0
    if paid.max(initial=0) > _WIDEST_COSTS * usual:
        return None
    steps = int(count * min(_STEPS_A_PAIR * len(costs) ** 2, _MOST_STEPS))
    codes, found = np.empty((count, len(best)), np.int64), np.full(1, -1)
    search = partial(list_answers, clashes, costs, usual, best.astype(np.int64), steps, codes)
    run.stoppable(_SECONDS_A_STEP * steps, search, found)
    if found[0] < 0:
        return None
    ranked = codes[: found[0]].astype(np.int32)
    worth = objectives(problem, np.tile(vector, (len(ranked), 1)), ranked)
    return Answers(ranked, ranked, worth, np.zeros(len(ranked), np.int8)) if np.isfinite(worth).all() else None
