"""Decode a batch whose rows are tied by rules across them.

Small groups join their rows into units, each of which is one example of a larger problem. Alike units are solved as a
batch. The sums over large groups then tie units together, which makes them a pool.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints, equal_groups, offsets
from ...engines.choice import POOL_ENGINES
from ...engines.dispatch import in_chunks
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.pools import Pool, Units, best_agreeing, best_under_fines
from ...engines.run import Run
from ...engines.scores import as_vectors, no_check
from ...ground.check import charges, score, truth_test
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, Answers, Problem
from ...schema.model import Model
from ..caveats import impossible, total_of
from ..decoded import Decoded, withdraw
from ..inputs.batch import Batch
from ..naming import breaches_of
from ..task import EVERYONE, Task
from .groups import Sets, linked
from .rows import FlatRows, Joint, compound_terms, side_by_side, sums_of, with_helpers
from .ties import Alike, Tie, agreed_variables, ties_of, unit_marks

_WORTH_A_BATCH = 16  # alike units; rarer ones are solved several at a time, as one example
_ROWS_AT_A_TIME = 500


class TiedAnswers(NamedTuple):
    """These are the answers of all the rows of a batch, under its rules across rows."""

    codes: Ints  # flat
    status: Ints  # [row]
    gap: Floats  # [row]
    tied: Ints  # [row]: equal for rows that share a status
    engines: set[str]


class TiedTable:
    """This is a batch whose rows are tied, as the search for its best answers sees it."""

    def __init__(
        self, model: Model, planner: Planner, batch: Batch, tasks: Sequence[Task], alone: Sequence[Decoded]
    ) -> None:
        """`alone` has the answers of each task under its rows' own rules, for which their scores were checked."""
        self._planner, self.alone, self.batch, self.size = planner, alone, batch, batch.size
        kinds, self.alone_status = batch.group_of, np.empty(batch.size, np.int8)
        for part in alone:
            self.alone_status[part.rows] = part.answers.status
        self.ties = ties_of(batch, tasks)
        helpers, problems, vectors = compound_terms(self.ties, kinds, len(tasks)), [], []
        for task, formulas in zip(tasks, helpers, strict=True):
            scores = as_vectors(task.problem, task.inputs(slice(None))._replace(check=no_check))
            labels = int(task.problem.sizes.sum())
            vectors.append(np.insert(scores, [labels] * 2 * len(formulas), 0, axis=1) if formulas else scores)
            problems.append(with_helpers(task.problem, formulas) if formulas else task.problem)
        self._tasks, self._helpers = tasks, helpers
        self.rows = FlatRows(problems, [task.group.rows for task in tasks], vectors)
        self._sums = {
            (tie, group): sums_of(tie, group, self.rows, helpers) for tie in self.ties for group in tie.tallied
        }

    def everything(self) -> list[Bools]:
        """For each tie, all its groups."""
        return [np.ones(len(tie.groups.sizes), bool) for tie in self.ties]

    def best(self, run: Run) -> list[Decoded]:
        """The best answers, checked, as a part for each task."""
        found = self.solve(run, self.everything())
        parts, is_wrong = self.decoded(found), self._against_the_rules(found)
        for part, task in zip(parts, self._tasks, strict=True):
            is_wrong[part.rows[task.invalid(part.answers, EVERYONE)]] = True
        if is_wrong.any():
            is_wrong = np.isin(found.tied, found.tied[is_wrong])
            for part in parts:
                withdraw(part, np.flatnonzero(is_wrong[part.rows]).tolist())
        for part, task in zip(parts, self._tasks, strict=True):
            part.impossible = impossible(task.inputs(), part.answers, total_of(part.answers.objective))
            task.mended(part.answers.argmax, EVERYONE)
        return parts

    def solve(self, run: Run, on: Sequence[Bools], scores: Floats | None = None) -> TiedAnswers:
        """Under the groups of each tie that are on, and with other flat scores if there are any."""
        ties, as_alone = list(zip(self.ties, on, strict=True)), scores is None
        scores = self.rows.scores if scores is None else scores
        small = _distinct([(tie.groups, np.flatnonzero(active & ~tie.large)) for tie, active in ties])
        large = _distinct([(tie.groups, np.flatnonzero(active & tie.large)) for tie, active in ties])
        units = Sets(linked(self.size, small))
        tied = linked(self.size, small + large) if large else units.numbers
        found = TiedAnswers(self.alone_codes(), self.alone_status.copy(), np.zeros(self.size), tied, set())
        if as_alone and len(small) == 1 and not large and self._by_agreement(ties, found, run):
            return self._with_gaps(found)
        marks, waiting = unit_marks(self.rows.kinds, ties), np.zeros(len(units.sizes), bool)
        if as_alone:
            waiting[units.numbers[self._unsettled(ties, found.codes)]] = True
        for sets, chosen in () if as_alone else small:
            waiting[units.numbers[sets.rows[sets.starts[chosen]]]] = True
        priced: dict[int, list[tuple[Tie, int]]] = {}
        for tie, active in ties:
            for group in np.flatnonzero(active & tie.large).tolist():
                priced.setdefault(int(tied[tie.groups.of(group)[0]]), []).append((tie, group))
        sets, where = Sets(tied) if priced else units, np.empty(len(scores) if priced else 0, int)
        for number, groups in priced.items():
            rows = sets.of(number)
            priced_units = units.numbers[rows[units.rows[units.starts[units.numbers[rows]]] == rows]]
            waiting[priced_units] = False
            joints = [self.rows.joint(alike, ties) for _, alike in units.alike(priced_units, marks)]
            self._under_sums(joints, groups, rows, scores, where, found, run)
        rare = [np.zeros(0, int)]
        for same, rows in units.alike(np.flatnonzero(waiting), marks):
            if len(same) < _WORTH_A_BATCH:
                rare.append(same)
            else:
                self._as_a_batch(self.rows.joint(rows, ties), scores, found, run)
        left = np.concatenate(rare)
        runs = offsets(units.sizes[left])[1:] // _ROWS_AT_A_TIME
        several = [left[same] for same in equal_groups(runs)]
        while several:
            some = several.pop()
            joint = self.rows.joint(units.members(some)[None], ties)
            self._as_a_batch(joint, scores, found, run)
            # One unit with no answer, or one that the time limit stops, is no reason to fail the others.
            if len(some) > 1 and found.status[joint.rows[0, 0]] != OPTIMAL:
                several += np.array_split(some, 2)
        run.wait()
        return self._with_gaps(found)

    def _by_agreement(self, ties: Sequence[tuple[Tie, Bools]], found: TiedAnswers, run: Run) -> bool:
        """Solve groups whose rows are alike and only have to agree, if all of them are such."""
        ties = [(tie, active) for tie, active in ties if active.any()]
        if len(self.alone) > 1 or found.status.any() or not all(active.all() for _, active in ties):
            return False
        if (variables := agreed_variables([tie.alike for tie, _ in ties])) is None:
            return False
        rows, groups = Units(self.rows.problems[0], self.rows.scores_of(0)), ties[0][0].groups.numbers
        best = best_agreeing(rows, variables, groups, partial(self._solver, found=found), run)
        if best is None:
            return False
        self.rows.codes_of(found.codes, 0)[:, best.variables] = best.codes
        found.status[:] = best.status
        return True

    def _unsettled(self, ties: Sequence[tuple[Tie, Bools]], codes: Ints) -> Ints:
        """A row of each small group for which the rows' answers alone will not do."""
        rows, unproven = [np.zeros(0, int)], np.flatnonzero(self.alone_status)
        for tie, on in ties:
            rows.append(unproven[(on & ~tie.large)[tie.groups.numbers[unproven]]])
            for alike in tie.alike:
                penalties, invalid = charges(alike.problem, self._codes_of(alike, alike.rows, codes))
                rows.append(alike.rows[on[alike.groups] & (invalid | (penalties > 0)), 0])
        return np.concatenate(rows)

    def _codes_of(self, alike: Alike, rows: Ints, codes: Ints) -> Ints:
        """As [group, variable of its constraints]."""
        read: Ints = np.maximum(
            codes[self.rows.first_variable[rows].take(alike.positions, axis=1) + alike.variables], 0
        )
        return read

    def _solver(self, problem: Problem, examples: int, found: TiedAnswers) -> Solver:
        solver = self._planner.for_joint(problem, examples)
        found.engines.add(solver.name)
        return solver

    def _as_a_batch(self, joint: Joint, scores: Floats, found: TiedAnswers, run: Run) -> None:
        solver = self._solver(joint.problem, len(joint.rows), found)

        def job(units: slice) -> None:
            placement = joint.placement.take(units)
            answers = solver.best(placement.gather_scores(scores), run)
            placement.restore_codes(found.codes, answers.codes)
            found.status[joint.rows[units]] = answers.status[:, None]

        in_chunks(run, solver, len(joint.rows), job)
        if len(joint.rows) == 1:
            run.wait()

    def _under_sums(
        self,
        joints: Sequence[Joint],
        groups: Sequence[tuple[Tie, int]],
        rows: Ints,
        scores: Floats,
        where: Ints,
        found: TiedAnswers,
        run: Run,
    ) -> None:
        places = np.concatenate([joint.placement.places for joint in joints], axis=None)
        where[places] = np.arange(len(places))
        sums, fines = side_by_side([self._sums[key] for key in groups])
        sums = sums._replace(places=where[sums.places])
        pool = Pool(
            self._planner, [Units(joint.problem, joint.placement.gather_scores(scores)) for joint in joints], run
        )
        status, codes, total, bound = best_under_fines(POOL_ENGINES, pool, sums, fines)
        found.engines.update(pool.engines)
        found.status[rows], found.gap[rows] = status, bound - total if status == FEASIBLE else 0
        for joint, joint_codes in zip(joints, codes, strict=False):
            joint.placement.restore_codes(found.codes, joint_codes)

    def _with_gaps(self, found: TiedAnswers) -> TiedAnswers:
        """Where nothing better is known, the rows' answers alone bound their total."""
        if not (found.status == FEASIBLE).any():
            return found
        best = np.empty(self.size)
        for part in self.alone:
            best[part.rows] = np.where(part.answers.status == OPTIMAL, part.answers.objective, np.inf)
        lost = np.bincount(found.tied, np.nan_to_num(best - self.objectives(found.codes), posinf=np.inf))
        for row, instance in self.broken(found.codes, soft=True):
            lost[found.tied[row]] += instance["cost"]
        unknown = (found.status == FEASIBLE) & (found.gap == 0)
        found.gap[unknown] = np.maximum(lost[found.tied[unknown]], 0)
        return found

    def alone_codes(self) -> Ints:
        codes = self.rows.new_codes()
        for kind, part in enumerate(self.alone):
            self.set_codes(codes, kind, slice(None), np.maximum(part.answers.codes, 0))
        return codes

    def set_codes(self, codes: Ints, kind: int, members: slice, member_codes: Ints) -> None:
        """Also of the variables that stand for terms."""
        view, sizes = self.rows.codes_of(codes, kind)[members], self._tasks[kind].problem.sizes.tolist()
        view[:, : len(sizes)] = member_codes
        for at, formula in enumerate(self._helpers[kind], len(sizes)):
            view[:, at] = truth_test(formula, sizes)(member_codes)

    def objectives(self, codes: Ints) -> Floats:
        """Each row's own."""
        objectives = np.empty(self.size)
        for kind, (problem, members) in enumerate(zip(self.rows.problems, self.rows.members, strict=True)):
            kind_codes = np.maximum(self.rows.codes_of(codes, kind), 0)
            soft = problem.with_families([family for family in problem.families if family.penalties is not None])
            objectives[members] = score(problem, self.rows.scores_of(kind), kind_codes) - charges(soft, kind_codes)[0]
        return objectives

    def broken(self, codes: Ints, soft: bool, row: int | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """The instances that are broken, each with the first row of its group; with `row`, only in its own groups."""
        chosen = None
        for tie in (tie for tie in self.ties if tie.spec.penalty or not soft):
            group = None if row is None else int(tie.groups.numbers[row])
            for alike in tie.alike:
                groups = alike.groups if group is None else alike.groups[alike.groups == group]
                rows = alike.rows[tie.place[1, groups]]
                group_codes = self._codes_of(alike, rows, codes)
                for at, instance in breaches_of(alike.problem, alike.problem.families, group_codes):
                    yield int(rows[at, 0]), tie.named(groups[at]) | instance
            for large in (each for each in tie.tallied if group in (None, each)):
                chosen = self._chosen(codes) if chosen is None else chosen
                sums, fines, bindings = self._sums[tie, large]
                totals = sums.totals(chosen[sums.places])
                costs = fines.costs(sums, totals)
                for at in np.unique(fines.instances[sums.misses(totals) > 0]).tolist():
                    cost = float(costs[at]) if tie.spec.penalty else None
                    yield int(tie.groups.of(large)[0]), tie.named(large) | {"at": bindings[at], "cost": cost}

    def _against_the_rules(self, found: TiedAnswers) -> Bools:
        """Mark a row of each group that claims an answer, and breaks a hard rule across rows."""
        wrong = np.zeros(self.size, bool)
        for tie in (tie for tie in self.ties if not tie.spec.penalty):
            for alike in tie.alike:
                _, invalid = charges(alike.problem, self._codes_of(alike, alike.rows, found.codes))
                wrong[alike.rows[invalid, 0]] = True
            for large in tie.tallied:
                sums, *_ = self._sums[tie, large]
                wrong[tie.groups.of(large)[0]] |= sums.misses(sums.totals(self._chosen(found.codes)[sums.places])).any()
        wrong &= found.status < INFEASIBLE
        return wrong

    def _chosen(self, codes: Ints) -> Bools:
        chosen = np.zeros(len(self.rows.scores), bool)
        for kind, (problem, members) in enumerate(zip(self.rows.problems, self.rows.members, strict=True)):
            kind_codes = np.maximum(self.rows.codes_of(codes, kind), 0)
            chosen[self.rows.first_place[members, None] + problem.starts[: kind_codes.shape[1]] + kind_codes] = True
        return chosen

    def decoded(self, found: TiedAnswers) -> list[Decoded]:
        objectives, paid, parts = self.objectives(found.codes), None, []
        lost = found.status >= INFEASIBLE
        objectives[lost] = np.nan
        gaps = np.maximum(found.gap, np.finfo(float).tiny)  # 0 would say that no bound is known
        for row, instance in self.broken(found.codes, soft=True):
            paid = np.full(self.size, None) if paid is None else paid
            paid[row] = None if lost[row] else [*(paid[row] or ()), instance]
        for kind, part in enumerate(self.alone):
            rows = slice(None) if len(self.alone) == 1 else part.rows
            codes = np.ascontiguousarray(self.rows.codes_of(found.codes, kind)[:, : part.answers.codes.shape[1]])
            codes[lost[rows]] = -1
            answers = Answers(codes, part.answers.argmax, objectives[rows], found.status[rows], gaps[rows])
            measures: dict[str, Any] = {} if paid is None else {"paid": paid[rows]}
            measures["moved"] = (codes != part.answers.codes) @ np.ones(codes.shape[1], bool)
            engine = "+".join(sorted({name for each in (part.engine, *found.engines) for name in each.split("+")}))
            parts.append(replace(part, answers=answers, measures=measures, engine=engine, impossible=None))
        return parts


def _distinct(partitions: list[tuple[Sets, Ints]]) -> list[tuple[Sets, Ints]]:
    """Rules that group the rows alike need to be followed only once."""
    kept = {(sets, chosen.tobytes()): (sets, chosen) for sets, chosen in partitions if len(chosen)}
    return list(kept.values())
