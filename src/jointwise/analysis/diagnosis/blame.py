"""Find small sets of rules that are to blame for an answer, within one example or across rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...decoding.across.table import TiedAnswers
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...engines.scores import only_bans, pinned
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, Answers, Problem
from .wording import group_text

Member = TypeVar("Member")
Rules: TypeAlias = tuple[str, ...]  # rules of one name count as one

_TIE = 1e-12

_MOST_GROUPS = 300  # among which a conflict is narrowed down


def minimal(rules: tuple[Member, ...], holds: Callable[[tuple[Member, ...]], bool]) -> tuple[Member, ...]:
    """A subset for which `holds` is true, and false once any one member is dropped. It need not be monotone."""
    size = max(len(rules) // 2, 1)
    while True:
        before, start = len(rules), 0
        while start < len(rules):
            fewer = rules[:start] + rules[start + size :]
            if holds(fewer):
                rules = fewer
            else:
                start += size
        if size == 1 and len(rules) == before:
            return rules
        size = max(size // 2, 1)


class RuleSubsets:
    """This solves one example under subsets of its rules, to find the few that are to blame."""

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
        key = (rules, scores.tobytes())
        if key not in self._best:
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


class Tied:
    """One example, with the rows that are tied to it."""

    def __init__(self, runtime: Runtime, batch: Batch, row: int, run: Run) -> None:
        self._table = table = runtime.table_of(batch)
        self._row = row
        self._run = run
        self._kind = int(table.rows.kinds[row])
        member = int(np.searchsorted(table.rows.members[self._kind], row))
        self._member = slice(member, member + 1)
        self.alone = table.alone[self._kind].answers.view(slice(member, member + 1))
        self._found = table.solve(run, table.everything())
        self._rows = self._found.tied == self._found.tied[row]
        self._on = [self._rows[tie.groups.rows[tie.groups.starts[:-1]]] for tie in table.ties]
        self.best, self._total = self._answer_and_total(self._found)

    def _answer_and_total(self, found: TiedAnswers) -> tuple[Answers, float]:
        """This row's answer, and the total of all those that are tied to it."""
        table = self._table
        status = found.status[self._row : self._row + 1]
        if status[0] >= INFEASIBLE:
            return Answers.none(self.alone.argmax)._replace(status=status), -np.inf
        codes = table.rows.codes_of(found.codes, self._kind)[self._member, : self.alone.codes.shape[1]]
        objectives = table.objectives(found.codes)
        paid = sum(each["cost"] for row, each in table.broken(found.codes, soft=True) if self._rows[row])
        answer = Answers(codes, self.alone.argmax, objectives[self._row : self._row + 1], status)
        return answer, float(objectives[self._rows].sum() - paid)

    def _pinned(self, pins: Ints) -> Floats:
        rows = self._table.rows
        problem = rows.problems[self._kind]
        scores = rows.scores.copy()
        first = rows.first_place[self._row]
        row_scores = scores[None, first : first + problem.width]
        row_scores[:] = pinned(
            problem, row_scores, np.pad(pins, ((0, 0), (0, len(problem.sizes) - pins.shape[1])), constant_values=-1)
        )
        return scores

    def insisting(self, pins: Ints) -> tuple[Answers, float]:
        """The row's best answer with these labels, and what all the rows together lose by it."""
        answer, total = self._answer_and_total(self._table.solve(self._run, self._on, self._pinned(pins)))
        return answer, max(self._total - total, 0.0) if total > -np.inf else np.inf

    def describe(self) -> dict[str, Any]:
        table, status = self._table, self.best.status[0]
        found: dict[str, Any] = {"rows": int(self._rows.sum()), "displaced_by": [], "loss": None, "price": None}
        found["gap"] = float(self._found.gap[self._row]) if status <= FEASIBLE else None
        if status <= FEASIBLE and (self.best.codes != self.alone.codes).any():
            undone = self._found.codes.copy()
            table.set_codes(undone, self._kind, self._member, self.alone.codes)
            before = [each for _, each in table.broken(self._found.codes, False, self._row)]
            found["displaced_by"] = [each for _, each in table.broken(undone, False, self._row) if each not in before]
            found["loss"] = max(float(self.alone.objective[0] - self.best.objective[0]), 0.0)
            lost = self.insisting(self.alone.codes)[1]
            if lost < np.inf:
                found["price"] = lost + found["loss"]
        return found

    def conflict(self, pins: Ints | None = None) -> list[str]:
        """Hard rules across rows, each with its group, that cannot all be kept. The example must be infeasible."""
        table = self._table
        scores = None if pins is None else self._pinned(pins)
        lost = np.flatnonzero(self._rows & (table.alone_status == INFEASIBLE))
        if len(lost):
            return [f"the own rules of {table.batch.locate('', int(lost[0]))}, to which it is tied"]

        def fails(on: list[Bools]) -> bool:
            return bool((table.solve(self._run, on, scores).status[self._rows] == INFEASIBLE).any())

        def of_rules(rules: tuple[int, ...]) -> list[Bools]:
            return [tied_groups & (at in rules) for at, tied_groups in enumerate(self._on)]

        def of_groups(groups: tuple[tuple[int, int], ...]) -> list[Bools]:
            on = of_rules(())
            for at, group in groups:
                on[at][group] = True
            return on

        hard = tuple(at for at, tie in enumerate(table.ties) if not tie.spec.penalty)
        rules = minimal(hard, lambda some: fails(of_rules(some)))
        groups = tuple((at, group) for at in rules for group in np.flatnonzero(self._on[at]).tolist())
        while len(groups) > _MOST_GROUPS:
            halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
            half = next((each for each in halves if fails(of_groups(each))), None)
            if half is None:
                return [f"{table.ties[at].rule.name} (in {int(self._on[at].sum()):,} groups)" for at in rules]
            groups = half
        named = (table.ties[at].named(group) for at, group in minimal(groups, lambda some: fails(of_groups(some))))
        return [f"{each['rule']} ({group_text(each['group'])})" for each in named]
