"""The ground problem, which is all that the engines see of a schema."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Floats, Ints, offsets
from .formula import Constraint

Derived = TypeVar("Derived")

OPTIMAL, FEASIBLE, INFEASIBLE, UNKNOWN = range(4)
STATUS_NAMES = ("optimal", "feasible", "infeasible", "unknown")


class Shape(NamedTuple):
    """All that grounding depends on. Examples of one shape share a problem, and so a plan."""

    axes: tuple[int, ...]  # in the order of the schema's axes
    labels: tuple[tuple[str, ...] | None, ...]  # for each decision; None for its declared ones
    present: tuple[bytes | None, ...]  # for each decision, a flag a cell; None if all are there
    shared_factors: tuple[bool, ...] = ()  # for each factor, whether one table of scores serves all instances
    given: str = ""  # the facts that rules read, as JSON


class Layout(NamedTuple):
    """Where one decision's cells are among the variables."""

    labels: tuple[str, ...]
    grid: tuple[int, ...]  # the axes' sizes, and then the number of labels if the decision is multi-label
    present: Ints | None  # the flat positions in the grid of the cells that are there; None if all are
    variables: range
    multi_label: bool

    @property
    def cells(self) -> slice:
        """The decision's columns in an array by variable."""
        return slice(self.variables.start, self.variables.stop)


@dataclass(eq=False)
class Template:
    """A constraint over variables 0, 1, ... with these numbers of labels. Equal ones are the same object."""

    constraint: Constraint
    sizes: tuple[int, ...]


def per_template(derive: Callable[[Template], Derived]) -> Callable[[Template], Derived]:
    """Remember what is derived from a template for as long as the template lives."""
    known: WeakKeyDictionary[Template, Derived] = WeakKeyDictionary()

    @functools.wraps(derive)
    def remembered(template: Template) -> Derived:
        if template not in known:
            known[template] = derive(template)
        return known[template]

    return remembered


@dataclass(eq=False)
class GroundRule:
    """What became of one rule."""

    name: str
    origin: str
    loop_names: tuple[str, ...] = ()
    bindings: list[tuple[object, ...]] = field(default_factory=lambda: [()])
    instances: int = 1  # the bindings that missing decisions did not drop


class Family(NamedTuple):
    """Constraints from one rule that differ only in their variables. A hard instance may give several."""

    rule: GroundRule
    template: Template
    variables: Ints  # [member, the template's variable]
    bindings: Ints  # [member], into the rule's bindings
    penalties: Floats | None  # [member]; None for a hard rule


class GroundFactor(NamedTuple):
    name: str
    origin: str
    sizes: tuple[int, ...]
    variables: Ints  # [instance, cell]
    positions: Ints  # [instance], among the tables of scores that the user gives
    expected: int  # how many tables that is: instances over null cells keep their place
    shared: bool

    @property
    def blocks(self) -> int:
        return min(len(self.variables), 1) if self.shared else len(self.variables)


@dataclass(eq=False)
class Problem:
    """An example's scores are one vector of blocks: a block a variable, and then the factors' tables."""

    sizes: Ints  # the number of labels of each variable
    layouts: dict[str, Layout]
    rules: list[GroundRule]
    families: list[Family]
    factors: list[GroundFactor]

    @functools.cached_property
    def starts(self) -> Ints:
        """Where each block starts in the vector of scores, and then its length."""
        tables = [np.full(factor.blocks, math.prod(factor.sizes)) for factor in self.factors]
        return offsets(np.concatenate([self.sizes, *tables]))

    @functools.cached_property
    def factor_blocks(self) -> list[Ints]:
        """For each factor, the block of each instance."""
        first = len(self.sizes) + offsets(np.array([factor.blocks for factor in self.factors], int))
        return [
            start + np.arange(len(factor.variables)) * (not factor.shared)
            for start, factor in zip(first, self.factors, strict=False)
        ]

    @functools.cached_property
    def structure(self) -> Hashable:
        """Equal for problems that any engine treats alike, as when different facts select the same instances."""
        return (
            self.sizes.tobytes(),
            tuple(
                (f.template, len(f.variables), f.variables.tobytes(), f.penalties is not None and f.penalties.tobytes())
                for f in self.families
            ),
            tuple((factor.sizes, factor.variables.tobytes(), factor.shared) for factor in self.factors),
        )


class Answers(NamedTuple):
    """What an engine gives for examples of one problem."""

    codes: Ints  # [example, variable]; -1 where there is no answer
    own: Ints  # [example, variable]: each model's own best label
    objective: Floats  # NaN where there is no answer
    status: Ints

    @staticmethod
    def empty(examples: int, variables: int) -> "Answers":
        codes, own = np.empty((examples, variables), np.int32), np.empty((examples, variables), np.int32)
        return Answers(codes, own, np.empty(examples), np.empty(examples, np.int8))

    def view(self, rows: slice) -> "Answers":
        return Answers(self.codes[rows], self.own[rows], self.objective[rows], self.status[rows])

    def put(self, rows: Ints | slice, answers: "Answers") -> None:
        for whole, part in zip(self, answers, strict=True):
            whole[rows] = part
