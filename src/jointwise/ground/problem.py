"""The ground problem, which is all that the engines see of a schema."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints, components, offsets
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from .formula import Constraint

Derived = TypeVar("Derived")
# For each cell that is there, its own labels in the order of their codes. None stands at a code that it does not use.
Shortlists: TypeAlias = tuple[tuple[str | None, ...], ...]
# The label of each code of a decision, as [cell, code]; or as [1, code], if its cells have the same labels.
LabelLists: TypeAlias = Sequence[Sequence[str | None]]

OPTIMAL, FEASIBLE, INFEASIBLE, UNKNOWN = range(4)
STATUS_NAMES = ("optimal", "feasible", "infeasible", "unknown")


# In a padded problem: the decision whose cells are the conditions on facts, and a rule's loop over the lengths.
GUARDS, LENGTH = "given", "the length"


@dataclass(frozen=True)
class Facts:
    """Equal where the rules cannot tell them apart."""

    readings: tuple[bool | str, ...] | str = ()  # see `FactReader`; the text itself, if they cannot be read
    text: str = field(default="", compare=False)  # of one example that has those readings, as JSON


class Padding(NamedTuple):
    """What of an example is an input of a padded shape's solver."""

    axis: str | None  # the length along this
    nulls: bool
    guards: bool  # the truth of each condition on facts

    def takes_nulls(self, spec: DecisionSpec) -> bool:
        return self.nulls and bool(spec.axes or not spec.multi_label)

    def spare(self, model: Model, decision: str) -> int:
        """How many labels its cells have after their own: one for null, and then one for beyond the end."""
        spec = model.decisions[decision]
        return self.takes_nulls(spec) + bool(self.axis and spec.axes and spec.axes[0] in model.axes.offsets(self.axis))


class Shape(NamedTuple):
    """All that grounding depends on. Examples of one shape share a problem, and so a plan."""

    axes: tuple[int, ...]  # in the order of the schema's axes
    labels: tuple[tuple[str, ...] | None, ...]  # for each decision; None for its declared ones
    present: tuple[bytes | None, ...]  # for each decision, a flag a cell; None if all are there
    shared_factors: tuple[bool, ...] = ()  # for each factor, whether one table of scores serves all instances
    given: Facts = Facts()
    padding: Padding | None = None  # if it stands for many exact shapes
    shortlists: tuple[tuple[str, Shortlists], ...] = ()  # for each decision whose cells have their own labels
    open: frozenset[str] = frozenset()  # the decisions whose cells may be *something else*
    takes_numbers: bool = False  # if so, it stands for any facts, whose numbers are inputs of its solver

    @property
    def memory(self) -> int:
        """About how many bytes it holds."""
        labels = sum(len(names) for names in self.labels if names)
        labels += sum(len(names) for _, by_cell in self.shortlists for names in by_cell)
        return 2 * len(self.given.text) + 64 * labels + sum(len(flags) for flags in self.present if flags)


def cell_name(decision: str, index: Sequence[object]) -> str:
    """As in the columns of the output: `level1`, `relation[0,2]`, `topic[sport]`."""
    return f"{decision}[{','.join(map(str, index))}]" if index else decision


class Layout(NamedTuple):
    """Where one decision's cells are among the variables."""

    labels: tuple[str, ...]
    grid: tuple[int, ...]  # the axes' sizes, and then the number of labels if the decision is multi-label
    present: Ints | None  # the flat positions in the grid of the cells that are there; None if all are
    variables: range
    multi_label: bool
    spec: DecisionSpec | None = None  # for the decisions of a hierarchy
    spare: int = 0  # see `Padding`; in an answer, their codes count back from -1
    shortlists: Shortlists | None = None  # if each cell has its own labels; `labels` then only names their places
    open: bool = False  # whether each cell has one more, hidden label: *something else*
    decision: str = ""  # its name. A problem of tied rows may have several layouts of one decision, under other keys.

    @property
    def other(self) -> int:
        """The code of *something else*, if the decision is open."""
        return len(self.labels)

    @property
    def label_lists(self) -> LabelLists:
        return [self.labels] if self.shortlists is None else self.shortlists

    @property
    def all_labels(self) -> tuple[str, ...]:
        """Every label that some cell has."""
        if self.shortlists is None:
            return self.labels
        return tuple(dict.fromkeys(label for labels in self.shortlists for label in labels if label is not None))

    @property
    def cells(self) -> slice:
        """The decision's columns in an array by variable."""
        return slice(self.variables.start, self.variables.stop)

    def indices(self, lists: LabelLists) -> list[tuple[Any, ...]]:
        """The index of each cell that is there. A multi-label decision's ends in one of its labels."""
        axes: list[Sequence[Any]] = list(map(range, self.grid))
        cells = list(product(*axes[:-1], lists[0]) if self.multi_label else product(*axes))
        return cells if self.present is None else [cells[at] for at in self.present.tolist()]

    def options(self, lists: LabelLists) -> list[Sequence[Any]]:
        """For each cell that is there, what each of its codes stands for. That is None for something else."""
        if self.multi_label:
            return [(False, True)] * len(self.variables)
        options: list[Sequence[Any]] = [(*labels, *[None] * self.open) for labels in lists]
        return options * len(self.variables) if self.shortlists is None else options

    def positions(self) -> Ints:
        """The flat position in the grid of each cell that is there."""
        return np.arange(len(self.variables)) if self.present is None else self.present

    def cell_labels(self) -> Ints:
        """For a multi-label decision, the label of each cell that is there."""
        return self.positions() % max(len(self.labels), 1)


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
    bindings: Sequence[tuple[object, ...]] = field(default_factory=lambda: [()])
    instances: int = 1  # the bindings that missing decisions did not drop


class Family(NamedTuple):
    """Constraints from one rule that differ only in their variables. A hard instance may give several."""

    rule: GroundRule
    template: Template
    variables: Ints  # [member, the template's variable]
    bindings: Ints  # [member], into the rule's bindings
    penalties: Floats | None  # [member]; None for a hard rule

    def only(self, members: Array) -> "Family":
        penalties = None if self.penalties is None else self.penalties[members]
        return Family(self.rule, self.template, self.variables[members], self.bindings[members], penalties)


class GroundFactor(NamedTuple):
    """This is a factor's instances in one problem."""

    name: str
    origin: str
    sizes: tuple[int, ...]
    variables: Ints  # [instance, cell]
    positions: Ints  # [instance], among the tables of scores that the user gives
    expected: int  # how many tables that is: instances over null cells keep their place
    shared: bool

    @property
    def repeats(self) -> int:
        """How many instances each block serves."""
        return len(self.variables) if self.shared else 1

    @property
    def blocks(self) -> int:
        return min(len(self.variables), 1) if self.shared else len(self.variables)


class BlockRun(NamedTuple):
    """This is a run of equal blocks in a problem's vector."""

    places: slice
    blocks: int
    size: int  # of each block
    repeats: int  # how many times each enters the objective


@dataclass(eq=False)
class Problem:
    """An example's scores are one vector of blocks: a block a variable, and then the factors' tables."""

    sizes: Ints  # the number of labels of each variable
    layouts: dict[str, Layout]
    rules: list[GroundRule]
    families: list[Family]
    factors: list[GroundFactor]
    positions: Ints | None = None  # if it is padded: for each variable, the greatest length at which it is padding

    @functools.cached_property
    def starts(self) -> Ints:
        """Where each block starts in the vector of scores, and then its length."""
        entries = np.array([math.prod(factor.sizes) for factor in self.factors], int)
        return offsets(np.concatenate([self.sizes, entries.repeat(np.diff(self.first_blocks))]))

    @functools.cached_property
    def first_blocks(self) -> Ints:
        """The first block of each factor, and then how many blocks there are."""
        return len(self.sizes) + offsets(np.array([factor.blocks for factor in self.factors], int))

    @functools.cached_property
    def factor_blocks(self) -> list[Ints]:
        """For each factor, the block of each instance."""
        return [
            start + np.arange(len(factor.variables)) * (not factor.shared)
            for start, factor in zip(self.first_blocks, self.factors, strict=False)
        ]

    @functools.cached_property
    def width(self) -> int:
        """The length of the vector of scores."""
        return int(self.starts[-1])

    @functools.cached_property
    def labels(self) -> int:
        """How many places of the vector are the variables' labels. The factors' tables follow them."""
        return int(self.sizes.sum())

    @functools.cached_property
    def spans(self) -> list[BlockRun]:
        """The vector of scores, in runs of blocks that are alike."""
        edges = np.flatnonzero(np.diff(self.sizes, prepend=-1, append=-1)).tolist()
        runs = [(stop - start, int(self.sizes[start]), 1) for start, stop in pairwise(edges)]
        runs += [(each.blocks, math.prod(each.sizes), each.repeats) for each in self.factors if each.blocks]
        ends = accumulate(blocks * size for blocks, size, _ in runs)
        return [BlockRun(slice(end - run[0] * run[1], end), *run) for end, run in zip(ends, runs, strict=True)]

    @functools.cached_property
    def labels_read(self) -> int:
        """The labels of all variables, once more for each rule instance that reads them: a measure of size."""
        return self.width + sum(len(each.variables) * sum(each.template.sizes) for each in self.families)

    @functools.cached_property
    def memory(self) -> int:
        """About how many bytes it holds."""
        return 40 * (self.width + sum(family.variables.size + 20 for family in self.families))

    @functools.cached_property
    def own_sizes(self) -> Ints:
        """The number of labels of each variable, without the spare ones of a padded problem."""
        sizes = self.sizes.copy()
        for layout in self.layouts.values():
            sizes[layout.cells] -= layout.spare
        return sizes

    @functools.cached_property
    def spare(self) -> Bools:
        """For each label of each variable, whether it is a spare one."""
        spare = np.ones((1, self.sizes.sum()), bool)
        for layout in self.layouts.values():
            self.block_of(spare, layout, with_other=True)[:] = False
        return spare.ravel()

    def block_of(self, vectors: Array, layout: Layout, with_other: bool = False) -> Array:
        """A view of one decision's part of the vectors, as [example, cell, label]."""
        first, last = self.starts[layout.variables.start], self.starts[layout.variables.stop]
        labels = 2 if layout.multi_label else len(layout.labels)
        block = vectors[:, first:last].reshape(len(vectors), len(layout.variables), labels + layout.open + layout.spare)
        return block[:, :, : labels + (with_other and layout.open)]

    def with_others(self, known: Ints) -> Ints:
        """Known codes [example, variable], with each label that an open cell does not list made something else."""
        known = known.copy()
        for layout in (layout for layout in self.layouts.values() if layout.open):
            codes = known[:, layout.cells]
            codes[codes < -1] = layout.other
        return known

    def without_others(self, codes: Ints) -> Ints:
        """Answers [example, variable], with no label for something else."""
        for layout in (layout for layout in self.layouts.values() if layout.open):
            codes = codes.copy()
            codes[:, layout.cells][codes[:, layout.cells] == layout.other] = -1
        return codes

    def places(self, codes: Ints) -> Ints:
        """Where in the vector of scores each answer's labels and tuples lie, as [example, term]."""
        places = [codes + self.starts[: len(self.sizes)]]
        for factor, blocks in zip(self.factors, self.factor_blocks, strict=True):
            entries = np.zeros((1, 1), int)
            for variables, size in zip(factor.variables.T, factor.sizes, strict=True):
                entries = entries * size + codes.take(variables, axis=1)
            places.append(self.starts[blocks] + entries)
        return np.concatenate(places, axis=1)

    def with_families(self, families: list[Family]) -> "Problem":
        return replace(self, families=families)

    def components(self) -> Ints:
        """For each variable, the least variable that rules and factors link it to."""
        scopes = [each.variables for each in self.families] + [each.variables for each in self.factors]
        links = [(scope[:, :-1].ravel(), scope[:, 1:].ravel()) for scope in (np.zeros((0, 2), int), *scopes)]
        return components(len(self.sizes), *map(np.concatenate, zip(*links, strict=True)))

    def hard_part(self) -> "Problem":
        return self.with_families([family for family in self.families if family.penalties is None])

    def soft_part(self) -> "Problem":
        return self.with_families([family for family in self.families if family.penalties is not None])

    def with_penalties(self, scales: Mapping[str, float]) -> "Problem":
        """With the penalties of each named rule multiplied."""
        return self.with_families(
            [
                each
                if each.penalties is None
                else each._replace(penalties=each.penalties * scales.get(each.rule.name, 1))
                for each in self.families
            ]
        )


class Answers(NamedTuple):
    """What an engine gives for examples of one problem."""

    codes: Ints  # [example, variable]; -1 where there is no answer
    argmax: Ints  # [example, variable]: each model's own best label
    objective: Floats  # NaN where there is no answer
    status: Ints
    gap: Floats | None = None  # where the status is FEASIBLE: at most how much better the best is, or 0 if unknown

    @staticmethod
    def empty(examples: int, variables: int) -> "Answers":
        codes, argmax = np.empty((examples, variables), np.int32), np.empty((examples, variables), np.int32)
        return Answers(codes, argmax, np.empty(examples), np.empty(examples, np.int8), np.zeros(examples))

    @staticmethod
    def none(argmax: Ints) -> "Answers":
        size = len(argmax)
        status = np.full(size, INFEASIBLE, np.int8)
        return Answers(np.full_like(argmax, -1), argmax, np.full(size, np.nan), status, np.zeros(size))

    @staticmethod
    def joined(runs: Sequence["Answers"]) -> "Answers":
        columns = ((*run[:4], run._known_gaps()) for run in runs)
        return Answers(*map(np.concatenate, zip(*columns, strict=True)))

    def view(self, rows: Ints | slice) -> "Answers":
        gap = None if self.gap is None else self.gap[rows]
        return Answers(self.codes[rows], self.argmax[rows], self.objective[rows], self.status[rows], gap)

    def put(self, rows: Ints | slice, answers: "Answers") -> None:
        for whole, part in zip(self[:4], answers[:4], strict=True):
            whole[rows] = part
        if self.gap is not None:
            self.gap[rows] = 0 if answers.gap is None else answers.gap

    def _known_gaps(self) -> Floats:
        return np.zeros(len(self.status)) if self.gap is None else self.gap

    def gaps(self) -> Floats:
        """At most how much better the best answer is: 0 if this is proven, and NaN with no answer."""
        known = self._known_gaps()
        unproven = np.where(known > 0, known, np.inf)
        return np.select([self.status == OPTIMAL, self.status == FEASIBLE], [0.0, unproven], np.nan)

    def under(self, bounds: Floats | float) -> "Answers":
        """With the gaps that follow from bounds on the best objectives."""
        with np.errstate(invalid="ignore"):
            return self._replace(gap=np.fmax(bounds - self.objective, np.finfo(float).tiny))
