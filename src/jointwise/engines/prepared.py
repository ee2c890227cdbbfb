"""A problem with its engine, ready for any vectors of additive scores."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from ..base.arrays import Floats, Ints
from ..ground.problem import Answers, Problem
from .compiled import engine as compiled
from .compiled.plan import Plan
from .compiled.sources import Source
from .ilp import engine as ilp
from .ilp.program import Program


@dataclass(eq=False)
class Prepared:
    problem: Problem
    plan: Plan | None  # None where the integer program is the engine
    reason: str = ""  # for the choice of engine

    @cached_property
    def program(self) -> Program:
        """Many shapes never need it, as their examples break no rule."""
        return Program(self.problem)

    def best(self, scores: Floats, session: ilp.Session, margins: Floats = compiled.NOTHING) -> Answers:
        """The best answer for each vector, and from a plan its margin. Without a plan, call it on a worker thread."""
        if self.plan is None:
            return ilp.solve(self.problem, lambda: self.program, scores, self.problem.first_best(scores), session)
        if not self.plan.feasible:
            return Answers.none(self.problem.first_best(scores))
        answers = Answers.empty(len(scores), len(self.problem.sizes))
        compiled.best(self.plan, self._sources(scores), answers, margins)
        return answers

    def spread(self, scores: Floats, summing: bool) -> tuple[Floats, Floats]:
        """Each vector's total (NaN if it has no answer) and shares, as `compiled.spread` gives them."""
        assert self.plan is not None
        shares = np.empty((len(scores), len(self.plan.columns) + len(self.plan.constants)), scores.dtype)
        if not self.plan.feasible:
            return np.full(len(scores), np.nan), shares
        answers = Answers.empty(len(scores), len(self.problem.sizes))
        imprecise = compiled.spread(self.plan, self._sources(scores), summing, answers, shares, rough=True).imprecise
        if len(imprecise):  # which only float32 can be
            answers.objective[imprecise], shares[imprecise] = self.spread(scores[imprecise].astype(np.float64), summing)
        return answers.objective, shares

    def _sources(self, scores: Floats) -> list[Source]:
        return [
            Source(scores[:, span].reshape(len(scores), blocks, labels), repeats=repeats)
            for span, blocks, labels, repeats in self._spans
        ]

    @cached_property
    def _spans(self) -> list[tuple[slice, int, int, int]]:
        """For each decision and factor: its part of a vector, its blocks, their size, and how often each counts."""
        layouts, factors = self.problem.layouts.values(), self.problem.factors
        runs = [(len(each.variables), 2 if each.multi_label else len(each.labels), 1) for each in layouts]
        runs += [(each.blocks, math.prod(each.sizes), each.repeats) for each in factors if each.blocks]
        ends = accumulate(blocks * labels for blocks, labels, _ in runs)
        return [(slice(end - run[0] * run[1], end), *run) for end, run in zip(ends, runs, strict=True)]


def pinned(problem: Problem, scores: Floats, pins: Ints) -> Floats:
    """The scores with every other label of each pinned variable at -inf. A negative pin leaves its variable free."""
    wanted = np.repeat(pins, problem.sizes, axis=1)
    labels = np.arange(wanted.shape[1]) - np.repeat(problem.starts[: len(problem.sizes)], problem.sizes)
    masked = scores.copy()
    masked[:, : len(labels)][(wanted >= 0) & (wanted != labels)] = -np.inf
    return masked


def only_bans(scores: Floats) -> Floats:
    """Scores that forbid what these do, and prefer nothing."""
    return np.where(scores > -np.inf, 0.0, -np.inf)
