"""Rows that only have to agree add up their scores, so that a row costs the same in a group of any size."""

from collections.abc import Callable, Sequence

import numpy as np

from ...base.arrays import Floats, Ints, ranges
from ...engines.dispatch import in_chunks
from ...engines.interface import Solver
from ...engines.parts import part_of
from ...engines.run import Run
from ...engines.scores import pinned
from ...ground.check import breach_table
from ...ground.formula import Among, Is
from ...ground.problem import Answers, Problem, Template, per_template
from .sets import Sets
from .ties import Alike

_LARGEST_TABLE = 256  # labels


@per_template
def _is_equality(template: Template) -> bool:
    """Of two variables, or of one with itself."""
    rule, sizes = template.constraint, template.sizes
    if isinstance(rule, Is):
        return rule.positive and len(rule.labels) == sizes[0]
    if len(sizes) != 2 or sizes[0] != sizes[1]:
        return False
    if isinstance(rule, Among) and rule.positive:
        return np.array_equal(np.unique(rule.rows, axis=0), np.arange(sizes[0]).repeat(2).reshape(-1, 2))
    return sizes[0] <= _LARGEST_TABLE and np.array_equal(breach_table(template) == 0, np.eye(sizes[0], dtype=bool))


def _agreed(alike: Alike) -> frozenset[int] | None:
    """The variables of a row on which all the rows agree, if that is all that the constraints say."""
    problem, rows = alike.problem, alike.rows.shape[1]
    if not all(family.penalties is None and _is_equality(family.template) for family in problem.families):
        return None
    component = problem.components()
    tied = np.bincount(component)[component]
    if (alike.variables[component] != alike.variables).any() or ((tied > 1) & (tied < rows)).any():
        return None
    return frozenset(alike.variables[tied > 1].tolist())


def agreed_variables(rules: Sequence[Sequence[Alike]]) -> Ints | None:
    """Those of a row that all the rows of its group have in common, if the rules ask for nothing else."""
    agreed: set[int] = set()
    for groups in rules:
        found = {(_agreed(alike), alike.rows.shape[1] > 1) for alike in groups} - {(frozenset(), False)}
        if len(found) != 1 or (variables := found.pop()[0]) is None:
            return None
        agreed |= variables
    return np.array(sorted(agreed)) if agreed else None


def best_agreeing(
    row: Problem, scores: Floats, variables: Ints, groups: Sets, solver_for: Callable[[Problem, int], Solver], run: Run
) -> tuple[Ints | slice, Ints, Ints] | None:
    """Some variables, with each row's codes for them and its status. The others keep their answers alone."""
    component = row.components()
    if np.isin(component, component[variables]).sum() == len(variables):
        part = part_of(row, variables)
        # A soft rule's penalty would be paid once for each row, and so differ between the groups.
        if all(family.penalties is None for family in part.problem.families):
            totals = _summed(scores if len(part.places) == row.width else scores.take(part.places, axis=1), groups)
            found = _best(solver_for(part.problem, len(totals)), len(totals), totals.__getitem__, run)
            return variables, found.codes.take(groups.numbers, axis=0), found.status.take(groups.numbers)

    # With the rest of a row to choose as well, what it adds for a label is its best answer that has that label.
    solver, sizes = solver_for(row, len(scores)), row.sizes[variables]
    if len(set(component[variables])) < len(variables) or not solver.has_max_marginals:
        return None
    places, worth = ranges(row.starts[variables], sizes), np.empty((len(scores), sizes.sum()))

    def measure(rows: slice) -> None:
        worth[rows] = solver.max_marginals(scores[rows], run).values[:, places]

    in_chunks(run, solver, len(scores), measure)
    run.wait()
    pins = np.full((len(groups.sizes), len(row.sizes)), -1, np.int32)
    by_variable = np.split(_summed(worth, groups), sizes.cumsum()[:-1], axis=1)
    pins[:, variables] = np.column_stack([each.argmax(axis=1) for each in by_variable])
    found = _best(solver, len(scores), lambda rows: pinned(row, scores[rows], pins[groups.numbers[rows]]), run)
    return slice(None), found.codes, np.maximum.reduceat(found.status[groups.rows], groups.starts[:-1])[groups.numbers]


def _best(solver: Solver, size: int, scores: Callable[[slice], Floats], run: Run) -> Answers:
    answers = Answers.empty(size, len(solver.problem.sizes))
    in_chunks(run, solver, size, lambda rows: answers.put(rows, solver.best(scores(rows), run)))
    run.wait()
    return answers


def _summed(scores: Floats, groups: Sets) -> Floats:
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(groups.rows)), groups.rows, groups.starts), (len(groups.sizes), len(scores)))
    totals: Floats = members @ scores
    return totals
