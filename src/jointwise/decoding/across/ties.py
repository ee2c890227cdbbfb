"""One rule across rows, grounded for every group of a batch. Groups that are alike are grounded once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Ints, row_keys
from ...base.errors import InputError, TooLargeError
from ...ground.frame import Frame
from ...ground.groups import GroupFrame, GroupGrounder
from ...ground.problem import GroundRule, Problem
from ...ground.shortlists import lenient
from ...ground.tallies import Tally, TallyGrounder, is_tally
from ...schema.across import AcrossRule
from ...schema.model import Model
from ..inputs.batch import Batch
from .facts import group_name, numbered
from .sets import Sets

LARGE = 200  # rows; the sums over a larger group are not written out, but priced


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
    instances: list[list[Tally]]


class Tie:
    def __init__(
        self, model: Model, rule: AcrossRule, batch: Batch, groups: Sets, frames: Sequence[Frame], kinds: Ints
    ) -> None:
        """`kinds` says which of the frames is each row's."""
        self.by, self.spec, self.groups = rule.by, rule.spec, groups
        self.rule = GroundRule(rule.spec.name, rule.spec.origin)
        self._model, self._batch, self._frames, self._kinds = model, batch, frames, kinds
        columns = [numbered(batch.facts[name]) + 1 for name in sorted(rule.spec.usage.facts)]
        columns += [kinds] * (len(frames) > 1)
        self.marks = numbered(row_keys(np.column_stack(columns))) if columns else None  # equal for rows that are alike
        self.large = (groups.sizes > LARGE) & is_tally(rule.spec)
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
        counter = TallyGrounder(model, rule.spec) if self.large.any() else None
        for group in np.flatnonzero(self.large).tolist():
            assert counter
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

    def named(self, group: int) -> dict[str, Any]:
        return {"rule": self.rule.name, "group": group_name(self._batch, self.by, int(self.groups.of(group)[0]))}
