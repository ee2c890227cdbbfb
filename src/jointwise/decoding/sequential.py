"""Greedy decoding: in a chosen order, each decision takes its best label that still leaves a valid answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, first_repeat, unknown
from ..engines.interface import Solver
from ..engines.run import Run
from ..engines.scores import argmax, only_bans, pinned
from ..ground.check import charges, score
from ..ground.problem import FEASIBLE, INFEASIBLE, Answers
from ..schema.model import Model
from .task import Task

METHODS = ("top-down", "bottom-up", "two-stage", "stepwise")


class Turn(NamedTuple):
    """A turn is one step of sequential decoding."""

    decision: str
    only: str | None = None  # the decision is settled in this turn only where it can keep this label, its own best


def turns_of(model: Model, order: object) -> tuple[Turn, ...]:
    """The turns of a named method, or of a list of decisions, after which the others follow."""
    names = list({**model.scored, **model.decisions})  # a level with no model has nothing to choose by
    levels = [spec for spec in model.scored.values() if spec.none]
    first: Sequence[Turn] = ()
    if order in ("top-down", "bottom-up", "two-stage"):
        if not levels:
            raise InputError(
                f"{order} decoding needs a hierarchy with a model a level; use stepwise, or list the decisions in order"
            )
        first = [Turn(spec.name, spec.none) for spec in levels if order == "two-stage"]
        order = [spec.name for spec in (levels if order == "top-down" else reversed(levels))]
    elif isinstance(order, str):
        order = [] if order == "stepwise" else [name.strip() for name in order.split(",")]
    if not isinstance(order, list | tuple) or first_repeat(order):
        raise InputError(f"a sequential order is one of {', '.join(METHODS)}, or a list of different decisions")
    for name in order:
        if name not in names:
            raise InputError(unknown("sequential method or decision", name, [*METHODS, *names]))
    return (*first, *map(Turn, dict.fromkeys([*order, *names])))


def decode_in_turn(task: Task, hard: Solver, turns: Sequence[Turn], rows: slice, run: Run) -> Answers:
    """`hard` is the task's problem without its soft rules, which count in the objective but steer nothing."""
    problem, scores, input_argmax = task.problem, task.scores(rows), task.argmax(rows)
    settled = np.full_like(input_argmax, -1)
    # A valid answer that keeps what is settled. Leaning towards the favourites spares most later searches.
    favourite = argmax(problem, scores)
    leaning = only_bans(scores)
    np.add.at(leaning, (np.arange(len(input_argmax))[:, None], favourite + problem.starts[: input_argmax.shape[1]]), 1)
    answers = hard.best(leaning, run)
    codes, status = answers.codes, answers.status

    for decision, only in turns:
        layout = problem.layouts[decision]
        for variable in layout.variables:
            takes_turn = (status < INFEASIBLE) & (settled[:, variable] < 0)
            if only is not None:
                takes_turn &= favourite[:, variable] == (layout.labels.index(only) if only in layout.labels else -1)
            if len(searching := np.flatnonzero(takes_turn & (codes[:, variable] != favourite[:, variable]))):
                block = slice(*problem.starts[variable : variable + 2])
                wishes = pinned(problem, leaning[searching], settled[searching])
                wishes[:, block] += _ranks(scores[searching, block]) * (input_argmax.shape[1] + 1)
                found = hard.best(wishes, run)
                codes[searching], status[searching] = found.codes, found.status
            if only is not None:
                takes_turn &= codes[:, variable] == favourite[:, variable]
            settled[takes_turn, variable] = codes[takes_turn, variable]

    objective, valid = np.full(len(input_argmax), np.nan), status < INFEASIBLE
    objective[valid] = score(problem, scores[valid], codes[valid]) - charges(problem, codes[valid])[0]
    status[valid] = FEASIBLE
    return Answers(codes, input_argmax, objective, status)


def _ranks(scores: Floats) -> Ints:
    """Higher for a higher score, and for the earlier of equal ones."""
    return -np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
