"""Find the labels that the hard rules and the pins leave no choice about. Such a label answers nothing."""

import numpy as np

from ...base.arrays import Bools, Floats, Ints, equal_groups, row_keys
from ...decoding.task import Task
from ...decoding.withholding import claims
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import pinned
from ...ground.problem import INFEASIBLE, Problem
from ...schema.model import Model

_CERTAIN = 0.999  # a forced label has a probability of 1, but for rounding


def forced_labels(
    model: Model, task: Task, solver: Solver, rows: slice, codes: Ints, confidence: Floats, run: Run
) -> Bools:
    """Of the labels `codes` [example, variable], mark the claims that every valid answer has, whatever the scores.

    `confidence` is the probability of each, which rules out most with no search. The solver must charge no penalties.
    """
    is_certain: Bools = (confidence > _CERTAIN) & (codes >= 0)
    if task.pins is None and not np.count_nonzero(is_certain):
        return is_certain

    # An example with no answer says nothing about which labels are free.
    may_be_forced: Bools = is_certain | (codes < 0)
    pins = task.pins if task.lengths is None else task.fixed
    if pins is None:
        suspects = np.asarray(may_be_forced.all(axis=0, keepdims=True))
        if suspects.any():
            suspects &= claims(model, task.problem.layouts, codes).any(axis=0)
        return np.broadcast_to(without_choice(solver, np.full(suspects.shape, -1), suspects, run), codes.shape)

    # Examples with the same pins and the same padding have the same valid answers, so one speaks for them all.
    pins = pins[rows]
    forced: Bools = pins >= 0
    suspects = may_be_forced & claims(model, task.problem.layouts, codes, forced)
    doubtful = np.flatnonzero(suspects.any(axis=1))
    if len(doubtful):
        alike = [doubtful[members] for members in equal_groups(row_keys(pins[doubtful] + 1))]
        firsts = [members[0] for members in alike]
        shared = np.array([suspects[members].any(axis=0) for members in alike])
        for members, marks in zip(alike, without_choice(solver, pins[firsts], shared, run), strict=True):
            forced[members] |= marks
    return forced


def without_choice(solver: Solver, pins: Ints, suspects: Bools, run: Run) -> Bools:
    """Those of the `suspects` [case, variable] that only one label is valid for, under each case's pins.

    It takes one valid answer, and asks for others that differ from it on as many suspects as can be, until none does.
    """
    problem = solver.problem
    forced: Bools = suspects & (pins < 0)
    cases = np.flatnonzero(forced.any(axis=1))
    if not len(cases):
        return forced
    bans = _bans(problem, pins)
    witnesses = np.zeros(pins.shape, int)
    witnesses[cases] = solver.best(bans[cases], run).codes % problem.sizes
    starts = problem.starts[: len(problem.sizes)]
    while len(cases):
        scores = bans[cases]
        members, variables = np.nonzero(forced[cases])
        scores[members, starts[variables] + witnesses[cases[members], variables]] -= 1
        codes, _, _, status, _ = solver.best(scores, run)
        differs = (codes % problem.sizes != witnesses[cases]) & (status < INFEASIBLE)[:, None]
        freed = forced[cases] & differs
        forced[cases] &= ~freed
        cases = cases[freed.any(axis=1) & forced[cases].any(axis=1)]
    return forced


def _bans(problem: Problem, pins: Ints) -> Floats:
    """Vectors that keep the pins, and give a padded problem's spare labels only to the variables pinned to them."""
    bans = np.zeros((len(pins), problem.width))
    is_free = (pins < 0).repeat(problem.sizes, axis=1)
    bans[:, : len(problem.spare)][is_free & problem.spare] = -np.inf
    return pinned(problem, bans, pins)
