"""Bind the rows that rules tie together as one example each, so that any question can be put to them.

Such a set of rows is a *unit*. Units whose rows are alike, in the same order, share a task. Its problem has the
cells of each decision side by side for all the rows of one shape, so it looks like any example's with one more axis.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints, equal_groups, offsets
from ...engines.checking import Checker
from ...engines.interface import Solver
from ...engines.parts import copied
from ...engines.planner import Planner
from ...engines.scores import Block, Inputs, objective_of
from ...ground.placement import Placement
from ...ground.problem import INFEASIBLE, Family, GroundFactor, Layout, Problem, Shape
from ..caveats import ERROR, errors_of, impossible, total_of
from ..decoded import COMPLETE, CONFIDENCE, Decoded, end_to_end
from ..inputs.batch import Batch, Group
from ..naming import breaches_of
from ..task import EVERYONE, Binding, Task
from ..weighting import Weighting
from .groups import tied_sets
from .rows import merged
from .ties import Tie, ties_of, unit_marks

MOST_SCORES_A_UNIT = 50_000  # a larger one takes too long to write out and sum over


class _Members(NamedTuple):
    """These are the rows of one shape in each unit."""

    kind: int  # which of the batch's groups they are in
    task: Task
    examples: Ints  # [unit, member]: each one's place in that task
    variables: Ints  # [member, variable of a row]: its number in the unit's problem
    keys: dict[str, str]  # by decision, the key of its layout there

    def of_rows(self, by_variable: Array) -> Array:
        """From [answer, variable of the unit] to [answer and member, variable of a row]."""
        values = Placement(self.variables.ravel()).gather_codes(by_variable)
        return values.reshape(len(values) * len(self.variables), self.variables.shape[1])


class _UnitBinding(Binding):
    """This binds units to the problem that was made of their rows."""

    def __init__(self, of_rows: Binding, planner: Planner, problem: Problem, units: int) -> None:
        self.model, self.weighting, self._planner = of_rows.model, of_rows.weighting, planner
        self.problem, self.rows, self.labels, self._solvers = problem, np.arange(units), {}, {}
        self.shape = Shape((), (), (), open=frozenset(each.decision for each in problem.layouts.values() if each.open))

    def solver(self, summing: bool = False) -> Solver:
        if summing not in self._solvers:
            if not summing:
                self._solvers[summing] = self._planner.for_joint(self.problem, len(self.rows))
            else:
                self._solvers[summing] = self._planner.for_marginals(self.problem, len(self.rows))
        return self._solvers[summing]

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.problem)


class UnitTask(Task):
    """This is a task whose examples are units. It draws their numbers from the tasks of their rows."""

    def __init__(self, planner: Planner, tasks: Sequence[Task], ties: Sequence[Tie], kinds: Ints, rows: Ints) -> None:
        """`rows` is [unit, position], and `kinds` gives each row's task."""
        self.batch_rows, self.rows_an_example = rows, rows.shape[1]
        self._members: list[_Members] = []
        layouts: dict[str, Layout] = {}
        sizes: list[int] = []
        numbers: list[Any] = [None] * rows.shape[1]  # for each position, those of its variables
        for positions in equal_groups(kinds[rows[0]]):
            kind = int(kinds[rows[0, positions[0]]])
            keys, variables = _add_layouts(tasks[kind].problem, len(positions), layouts, sizes)
            examples = np.searchsorted(tasks[kind].binding.rows, rows[:, positions])
            self._members.append(_Members(kind, tasks[kind], examples, variables, keys))
            for position, own in zip(positions.tolist(), variables, strict=True):
                numbers[position] = own

        # A tie numbers the variables a row at a time.
        firsts, renumbered = offsets(np.array(list(map(len, numbers)))), np.concatenate(numbers)
        by_row = (each for tie in ties for each in tie.instances(rows[0], firsts))
        self._instances = [each._replace(variables=renumbered[each.variables]) for each in by_row]
        families = merged(list(self._families()))
        factors = [
            _side_by_side(members, at) for members in self._members for at in range(len(members.task.problem.factors))
        ]
        rules = list(dict.fromkeys(family.rule for family in families))
        problem = Problem(np.array(sizes, np.int64), layouts, rules, families, factors)
        binding = _UnitBinding(tasks[0].binding, planner, problem, len(rows))
        super().__init__(binding, tasks[0].batch, (), None, None)
        if self.batch.pins:
            self.pins = self.gathered([task.pins for task in tasks])

    def _families(self) -> Iterator[Family]:
        for members in self._members:
            for family in members.task.problem.families:
                yield copied(family, members.variables[:, family.variables])
        for instances in self._instances:
            yield from instances.families()

    def gathered(self, by_kind: Sequence[Any]) -> Array:
        """As [unit, variable], from anything [example, variable] for each of the batch's groups."""
        whole = np.empty((self.size, len(self.problem.sizes)), by_kind[self._members[0].kind].dtype)
        for members in self._members:
            values = by_kind[members.kind][members.examples].reshape(self.size, members.variables.size)
            Placement(members.variables.ravel()).restore_codes(whole, values)
        return whole

    def spread(self, by_variable: Array, by_kind: Sequence[Array]) -> None:
        """Undo `gathered`."""
        for members in self._members:
            by_kind[members.kind][members.examples.ravel()] = members.of_rows(by_variable)

    @cached_property
    def group(self) -> Group:
        return Group(self.binding.shape, self.binding.rows, {})

    def inputs(self, rows: Ints | slice = EVERYONE, weighting: Weighting | None = None) -> Inputs:
        decisions, factors, units = [], [], len(self.binding.rows[rows])
        for members in self._members:
            task = members.task.summed if self._summed else members.task
            blocks = task.inputs(members.examples[rows].ravel(), weighting).blocks
            count = len(task.problem.layouts)
            decisions += [_of_cells(block, units) for block in blocks[:count]]
            factors += [_of_tables(members, at, block, units) for at, block in enumerate(blocks[count:])]
        pins = None if self.pins is None else self.pins[rows]
        return Inputs(units, decisions + factors, partial(self._validate_among, rows), pins)

    def validate(self, rows: Ints | slice) -> None:
        for members in self._members:
            members.task.validate(members.examples[rows].ravel())

    def shares(self, key: str, summed: bool) -> Floats:
        members, name = next((each, name) for each in self._members for name, own in each.keys.items() if own == key)
        by_row = members.task.shares(name, summed)[members.examples.ravel()]
        return by_row.reshape(self.size, -1, by_row.shape[2])

    def variables_of(self, row: int) -> tuple[int, Ints]:
        """For one of its rows of the batch: that row's unit, and the numbers of its variables there."""
        return self._places[row]

    @cached_property
    def _places(self) -> dict[int, tuple[int, Ints]]:
        places: dict[int, tuple[int, Ints]] = {}
        for members in self._members:
            for unit, rows in enumerate(members.task.binding.rows[members.examples].tolist()):
                places |= {row: (unit, own) for row, own in zip(rows, members.variables, strict=True)}
        return places

    def locate(self, row: int) -> str:
        return f"the group of {self.batch.locate('', int(self.batch_rows[row, 0]))}"

    def mended(self, best_scores: Ints, rows: Ints | slice) -> Ints:
        for members in self._members if self.binding.model.argmax_misleads else ():
            own = members.task.mended(members.of_rows(best_scores), members.examples[rows].ravel())
            Placement(members.variables.ravel()).restore_codes(best_scores, own.reshape(len(best_scores), -1))
        return best_scores

    def restored(self, part: Decoded) -> Iterator[tuple[int, Decoded]]:
        """What was found for units, as parts for their rows. Each comes with the number of its group in the batch."""
        paid = self._paid(part) if part.has_labels else {}
        for members in self._members:
            task, examples = members.task, members.examples[part.rows].ravel()
            owners = np.arange(len(part.rows)).repeat(len(members.variables))
            shared = part.answers._replace(codes=part.answers.codes[:, :0], argmax=part.answers.argmax[:, :0])
            answers = shared.view(owners)._replace(
                codes=members.of_rows(part.answers.codes), argmax=members.of_rows(part.answers.argmax)
            )
            own = Decoded.of(task, examples, part.engine, answers)
            own.has_labels = part.has_labels
            own.measures = {name: values[owners] for name, values in part.measures.items()}
            own.by_variable = {name: members.of_rows(values) for name, values in part.by_variable.items()}
            for name, key in members.keys.items() if part.marginals else ():
                values = part.marginals[key]
                own.marginals[name] = values.reshape(
                    len(examples), len(task.problem.layouts[name].variables), values.shape[2]
                )
            if own.has_labels:
                _add_own_figures(own, task.inputs(examples), task.problem)
                own.measures["paid"] = np.fromiter(
                    map(paid.get, zip(owners.tolist(), own.rows.tolist(), strict=True)), object
                )
            yield members.kind, own

    def _paid(self, part: Decoded) -> dict[tuple[int, int], list[dict[str, Any]]]:
        """The instances of soft rules across rows that are broken, by the answer and the first row of their group."""
        paid = defaultdict(list)
        answered = np.flatnonzero(part.answers.status < INFEASIBLE)
        codes = part.complete_answers().codes[answered]
        for tie, problem, variables, firsts in (each for each in self._instances if each.tie.spec.penalty):
            by_group = codes[:, variables].reshape(len(codes) * len(variables), variables.shape[1])
            for at, instance in breaches_of(problem, problem.families, by_group):
                answer = int(answered[at // len(variables)])
                row = int(self.batch_rows[part.rows[answer], firsts[at % len(variables)]])
                paid[answer, row].append(tie.named(int(tie.groups.numbers[row])) | instance)
        return dict(paid)


def _add_layouts(row: Problem, count: int, layouts: dict[str, Layout], sizes: list[int]) -> tuple[dict[str, str], Ints]:
    """Lay out so many rows of one problem. Return the key of each decision, and the numbers [row, its variable]."""
    keys, numbers = {}, np.empty((count, len(row.sizes)), np.int64)
    for name, layout in row.layouts.items():
        keys[name] = f"{name} {len(layouts)}" if name in layouts else name
        variables = range(len(sizes), len(sizes) + count * len(layout.variables))
        numbers[:, layout.cells] = np.array(variables, np.int64).reshape(count, len(layout.variables))
        sizes += row.sizes[layout.cells].tolist() * count
        present = np.ravel(np.arange(count)[:, None] * math.prod(layout.grid) + layout.positions())
        layouts[keys[name]] = layout._replace(
            grid=(count, *layout.grid),
            present=None if layout.present is None else present,
            variables=variables,
            shortlists=layout.shortlists and layout.shortlists * count,
        )
    return keys, numbers


def _has_one_table(members: _Members, at: int) -> bool:
    """Whether all the rows' instances of a factor share a table, as those of arrays may."""
    problem = members.task.problem
    return problem.factors[at].shared and len(members.task.arrays[len(problem.layouts) + at]) == 1


def _side_by_side(members: _Members, at: int) -> GroundFactor:
    factor = members.task.problem.factors[at]
    variables = members.variables[:, factor.variables].reshape(-1, len(factor.sizes))
    shared = _has_one_table(members, at)
    return factor._replace(
        variables=variables, positions=np.arange(len(variables)), expected=len(variables), shared=shared
    )


def _of_cells(block: Block, units: int) -> Block:
    rows, cells, columns = block.values.shape
    members = rows // units
    bias = block.bias if block.bias is None or len(block.bias) == 1 else np.tile(block.bias, (members, 1))
    return block._replace(values=block.values.reshape(units, members * cells, columns), bias=bias)


def _of_tables(members: _Members, at: int, block: Block, units: int) -> Block:
    instances = len(members.task.problem.factors[at].variables)
    if _has_one_table(members, at):
        return block._replace(values=block.values[:1], repeats=instances * len(members.variables))
    rows, _, entries = block.values.shape
    tables: Floats = np.broadcast_to(block.values, (rows, instances, entries))
    return block._replace(values=tables.reshape(units, rows // units * instances, entries), repeats=1)


def _add_own_figures(part: Decoded, inputs: Inputs, problem: Problem) -> None:
    """A row's objective is its own, whatever its unit's is."""
    answers = part.complete_answers()
    objective = objective_of(problem, inputs, answers.codes)
    answers.objective[:] = np.where(answers.status < INFEASIBLE, objective, np.nan)
    part.measures["moved"] = (answers.codes != answers.argmax).any(axis=1)
    if COMPLETE not in part.by_variable:
        part.impossible = impossible(inputs, answers, total_of(answers.objective))


class TiedBatch:
    """This is a batch with its rows sorted into units. Those of a unit that is `too_large` are in no task."""

    def __init__(self, planner: Planner, batch: Batch, tasks: Sequence[Task]) -> None:
        """There is a task for each of the batch's groups."""
        self._batch, kinds = batch, batch.group_of
        units = tied_sets(tasks[0].binding.model, batch)
        widths = np.array([task.problem.width for task in tasks])[kinds]
        is_small = np.bincount(units.numbers, widths) <= MOST_SCORES_A_UNIT
        self.too_large = np.flatnonzero(~is_small[units.numbers])

        self.ties = ties_of(batch, tasks, written=is_small[units.numbers])
        every = [(tie, np.ones(len(tie.groups.sizes), bool)) for tie in self.ties]
        alike = units.alike(np.flatnonzero(is_small), unit_marks(kinds, every))
        self.tasks = [UnitTask(planner, tasks, self.ties, kinds, rows) for _, rows in alike]

    def complaint(self) -> str:
        return (
            f"the rows that are tied to {self._batch.locate('', int(self.too_large[0]))} have more than "
            f"{MOST_SCORES_A_UNIT:,} scores, which is too many for the top k, margins and samples"
        )

    def restored(self, parts: Sequence[Decoded], too_large: Sequence[Decoded]) -> list[Decoded]:
        """A part for each of the batch's groups, from one for each task and any for the rows that are `too_large`."""
        pieces: list[list[Decoded]] = [[] for _ in self._batch.groups]
        for task, part in zip(self.tasks, parts, strict=True):
            for kind, piece in task.restored(part):
                pieces[kind].append(piece)
        for part in too_large:
            rows = self.too_large[part.rows]
            pieces[self._batch.group_of[rows[0]]].append(replace(part, rows=rows))
        return [_in_order(same) for same in pieces]


def _in_order(pieces: list[Decoded]) -> Decoded:
    if any(ERROR in piece.measures for piece in pieces):
        for piece in pieces:
            piece.measures[ERROR] = errors_of(piece)
    whole = end_to_end(pieces)
    order = np.argsort(whole.rows, kind="stable")
    engines = sorted({name for piece in pieces for name in piece.engine.split("+")})
    return replace(whole.take(order, whole.rows[order]), engine="+".join(engines))


def without_probabilities(alone: Decoded, best: Decoded) -> Decoded:
    """For rows that are too many to sum over: their best answers, in the form of what was found for each alone."""
    answers, has_answer = best.answers, best.answers.status < INFEASIBLE
    measures: dict[str, Any] = {name: np.full(len(alone.rows), np.nan) for name in alone.measures}
    measures[ERROR] = has_answer.astype(float)
    if alone.has_labels:
        measures |= {"moved": best.measures["moved"], "paid": best.measures.get("paid", np.full(len(alone.rows), None))}
    by_variable = {name: np.zeros_like(values) for name, values in alone.by_variable.items()}
    if COMPLETE in by_variable:
        by_variable |= {COMPLETE: answers.codes, CONFIDENCE: np.full(answers.codes.shape, -1.0)}
        answers = answers._replace(codes=np.full_like(answers.codes, -1))
    marginals = {name: np.full_like(values, np.nan) for name, values in alone.marginals.items()}
    found = replace(best, answers=answers, measures=measures, marginals=marginals, by_variable=by_variable)
    return replace(found, has_labels=alone.has_labels)
