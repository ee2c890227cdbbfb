"""One rule across rows, grounded for every group of a batch. Groups that are alike are grounded once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Ints, equal_groups, row_keys
from ...base.errors import InputError, TooLargeError
from ...engines.parts import copied
from ...ground.check import breach_table
from ...ground.formula import Among, Is
from ...ground.frame import Frame
from ...ground.groups import GroupFrame, GroupGrounder, SumBound, TallyGrounder, is_tally
from ...ground.guards import lenient
from ...ground.problem import Family, GroundRule, Problem, Template, per_template
from ...schema.model import Model
from ...schema.rules import AcrossRule
from ..inputs.batch import Batch
from ..task import Task
from .groups import Sets, group_name, group_numbers, linked, numbered, require_facts

LARGE = 200  # rows; the sums over a larger group are not written out, but priced

_LARGEST_TABLE = 256  # labels


class Alike(NamedTuple):
    """Small groups with the same constraints."""

    groups: Ints
    rows: Ints  # [group, position]
    problem: Problem  # of the constraints alone
    positions: Ints  # the row of each of its variables
    variables: Ints  # and which of that row's it is


class Tallied(NamedTuple):
    """A large group."""

    kinds: Sets  # of the positions in the group, by which rows add the same terms
    instances: list[list[SumBound]]


class Tie:
    """A tie is one rule across rows, with its constraints on each group."""

    def __init__(
        self,
        model: Model,
        rule: AcrossRule,
        batch: Batch,
        groups: Sets,
        frames: Sequence[Frame],
        kinds: Ints,
        written: Bools | None,
    ) -> None:
        """`kinds` says which of the frames is each row's.

        With `written`, the groups of the rows that it marks are written out, however large, and the others left out.
        """
        self.by, self.spec, self.groups = rule.by, rule.spec, groups
        self.rule = GroundRule(rule.spec.name, rule.spec.origin)
        self._model, self._batch, self._frames, self._kinds = model, batch, frames, kinds
        columns = [numbered(batch.facts[name]) + 1 for name in sorted(rule.spec.usage.facts)]
        columns += [kinds] * (len(frames) > 1)
        self.marks = numbered(row_keys(np.column_stack(columns))) if columns else None  # equal for rows that are alike
        self.large = (groups.sizes > LARGE) & is_tally(rule.spec)
        if written is not None:
            self.large = ~written[groups.rows[groups.starts[:-1]]]
        self.alike: list[Alike] = []
        self.tallied: dict[int, Tallied] = {}
        self.place = np.zeros((2, len(groups.sizes)), int)  # of a small group: among `alike`, and then within that
        # A bound on a sum over the rows stays in force, or one withheld label would lift a quota from all the others.
        some_open = any(layout.open for frame in frames for layout in frame.layouts.values())
        is_lenient = some_open and not is_tally(rule.spec)
        grounder = GroupGrounder(model, lenient(rule.spec) if is_lenient else rule.spec)
        for same, rows in groups.alike(np.flatnonzero(~self.large), self.marks):
            frame = self._frame(rows[0])
            with self._naming(rows[0]):
                ground, families = grounder.ground_group(frame)
            positions = np.repeat(np.arange(rows.shape[1]), np.diff(frame.firsts))
            problem = Problem(np.array(frame.sizes, int), {}, [ground], families, [])
            self.place[0, same], self.place[1, same] = len(self.alike), np.arange(len(same))
            self.alike.append(
                Alike(same, rows, problem, positions, np.arange(len(positions)) - frame.firsts[positions])
            )
        if written is not None or not self.large.any():
            return
        counter = TallyGrounder(model, rule.spec)
        for group in np.flatnonzero(self.large).tolist():
            rows = groups.of(group)
            classes = Sets(np.zeros(len(rows), int) if self.marks is None else numbered(self.marks[rows]))
            with self._naming(rows):
                instances = list(counter.instances(self._frame(rows), classes.rows[classes.starts[:-1]], classes.sizes))
            self.tallied[group] = Tallied(classes, instances)

    @property
    def is_idle(self) -> bool:
        written = any(each.problem.rules[0].instances for each in self.alike)
        return not written and not any(each.instances for each in self.tallied.values())

    def _frame(self, rows: Ints) -> GroupFrame:
        facts = {name: self._batch.facts[name][rows].tolist() for name in self.spec.usage.facts}
        return GroupFrame(self._model, self._frames, self._kinds[rows], facts)

    @contextmanager
    def _naming(self, rows: Ints) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"the group of {self._batch.locate('', int(rows[0]))}: {error}") from None
        except TooLargeError as error:
            advice = "over so many rows, a rule has to bound sums whose terms each read one row"
            raise TooLargeError(f"{error}, in a group of {len(rows):,}; {advice}") from None

    def instances(self, rows: Ints, firsts: Ints, on: Bools | None = None) -> Iterator["Instances"]:
        """Its written groups among some rows, whose variables are numbered from `firsts`; with `on`, only those."""
        order, groups = np.argsort(rows), np.unique(self.groups.numbers[rows])
        groups = groups[~self.large[groups] & (True if on is None else on[groups])]
        for same in equal_groups(self.place[0, groups]):
            alike = self.alike[self.place[0, groups[same[0]]]]
            positions = order[np.searchsorted(rows, alike.rows[self.place[1, groups[same]]], sorter=order)]
            yield Instances(
                self, alike.problem, firsts[positions[:, alike.positions]] + alike.variables, positions[:, 0]
            )

    def named(self, group: int) -> dict[str, Any]:
        return {"rule": self.rule.name, "group": group_name(self._batch, self.by, int(self.groups.of(group)[0]))}


class Instances(NamedTuple):
    """These are some groups of one rule that have the same constraints, within a problem of several rows."""

    tie: Tie
    problem: Problem  # of one group
    variables: Ints  # [group, variable of that problem]: its number in the larger one
    firsts: Ints  # [group]: where its first row stands among the rows

    def families(self) -> list[Family]:
        families = (family._replace(rule=self.tie.rule) for family in self.problem.families)
        return [copied(family, self.variables[:, family.variables]) for family in families]


def ties_of(batch: Batch, tasks: Sequence[Task], written: Bools | None = None) -> list[Tie]:
    """There is a task for each of the batch's groups."""
    model = tasks[0].binding.model
    require_facts(batch, model.across_facts)
    frames = [Frame(model, task.binding.shape, task.problem.layouts, task.problem.sizes.tolist()) for task in tasks]
    groups = {by: Sets(group_numbers(batch, by)) for by in {rule.by for rule in model.across}}
    return [Tie(model, rule, batch, groups[rule.by], frames, batch.group_of, written) for rule in model.across]


def unit_marks(kinds: Ints, ties: Sequence[tuple[Tie, Bools]]) -> Ints | None:
    """Units whose rows have the same marks, in order, have the same problem. None if all the rows are alike.

    Each tie comes with the groups that are on.
    """
    size, columns = len(kinds), [kinds] if kinds.any() else []
    written = [(tie, active & ~tie.large) for tie, active in ties if (active & ~tie.large).any()]
    columns += [tie.marks for tie, _ in written if tie.marks is not None]
    if len({tie.groups for tie, _ in written}) > 1 or not all(active.all() for _, active in written):
        units = Sets(linked(size, [(tie.groups, np.flatnonzero(active)) for tie, active in written]))
        position = np.empty(size, int)
        position[units.rows] = np.arange(size) - units.starts[:-1].repeat(units.sizes)
        for tie, active in written:
            groups = tie.groups
            columns.append(np.where(active, 1 + position[groups.rows[groups.starts[:-1]]], 0)[groups.numbers])
    return numbered(row_keys(np.column_stack(columns))) if columns else None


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
