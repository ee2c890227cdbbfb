"""Find small sets of rules that are to blame, by solving one example under subsets of its rules."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from ...base.arrays import Floats
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...engines.scores import only_bans, pinned
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem

Member = TypeVar("Member")
Rules: TypeAlias = tuple[str, ...]  # rules of one name count as one

_TIE = 1e-12


def minimal(rules: tuple[Member, ...], holds: Callable[[tuple[Member, ...]], bool]) -> tuple[Member, ...]:
    """A subset for which `holds` is true, and false once any one member is dropped. It need not be monotone."""
    size = max(len(rules) // 2, 1)
    while True:
        before, start = len(rules), 0
        while start < len(rules):
            if holds(fewer := rules[:start] + rules[start + size :]):
                rules = fewer
            else:
                start += size
        if size == 1 and len(rules) == before:
            return rules
        size = max(size // 2, 1)


class Subsets:
    def __init__(self, planner: Planner, solver: Solver, run: Run) -> None:
        self._planner, self._problem, self._run = planner, solver.problem, run
        self.rules: Rules = tuple(dict.fromkeys(family.rule.name for family in self._problem.families))
        self._solvers = {self.rules: solver}
        self.settled = True  # until a time limit stops a solve, after which a set may not be minimal
        self._best: dict[tuple[Rules, bytes], Answers] = {}

    def best(self, rules: Rules, scores: Floats) -> Answers:
        """The best answer for one vector [1, place], under these rules alone."""
        if rules not in self._solvers:
            problem = self._problem.with_families([each for each in self._problem.families if each.rule.name in rules])
            self._solvers[rules] = self._planner.for_use(problem, ONE_EXAMPLE)
        if (key := (rules, scores.tobytes())) not in self._best:
            self._best[key] = self._solvers[rules].best(scores, self._run)
            self.settled &= bool(self._best[key].status[0] in (OPTIMAL, INFEASIBLE))
        return self._best[key]

    def conflict(self, scores: Floats) -> Rules:
        """Hard rules that no answer keeps all of, given what the scores forbid. The example must be infeasible."""
        allowed = only_bans(scores)
        hard = tuple(dict.fromkeys(family.rule.name for family in self._problem.hard_part().families))
        return minimal(hard, lambda rules: self.best(rules, allowed).status[0] == INFEASIBLE)

    def forcing(self, scores: Floats, variable: int, argmax: int, suspects: Sequence[str]) -> Rules | None:
        """Rules under which, alone, every best answer changes the variable from `argmax`. None if it is only a tie."""
        keeping = np.full((1, len(self._problem.sizes)), -1)
        keeping[0, variable] = argmax
        kept_scores = pinned(self._problem, scores, keeping)

        def forces(rules: Rules) -> bool:
            free = self.best(rules, scores)
            if free.status[0] != OPTIMAL or free.codes[0, variable] == argmax:
                return False
            kept = self.best(rules, kept_scores)
            lost = free.objective[0] - kept.objective[0]
            return bool(
                kept.status[0] == INFEASIBLE
                or (kept.status[0] == OPTIMAL and lost > _TIE * (scale + abs(free.objective[0])))
            )

        scale = _scale(self._problem, scores)
        # Most changes come from one rule, or a few, that the decision takes part in.
        near = tuple(name for name in self.rules if name in suspects)
        for rules in ((), *((name,) for name in near), near, self.rules):
            if forces(rules):
                return minimal(rules, forces)
        return None


def _scale(problem: Problem, scores: Floats) -> float:
    """The size of a typical objective, against which a difference is only rounding."""
    return float(np.abs(np.maximum.reduceat(scores[0], problem.starts[:-1])).sum())
