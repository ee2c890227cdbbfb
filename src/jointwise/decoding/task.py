"""Examples bound to the problem that they share: their scores checked, weighted, and in the form that solvers take."""

import math
import warnings
from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..base.errors import InputError, JointwiseWarning
from ..engines.checking import Checker, Checkers
from ..engines.interface import Solver
from ..engines.planner import Planner
from ..engines.scores import Block, Inputs, argmax, as_vectors
from ..ground.frame import without_rules
from ..ground.hierarchy import scored_terms
from ..ground.problem import GUARDS, Answers, GroundFactor, LabelLists, Shape
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from .inputs.batch import Batch, Group
from .inputs.extras import average_label, by_own_labels, has_own_labels, listed_entries
from .inputs.known import code_known
from .inputs.spelling import UNLABELLED
from .inputs.validation import ABOVE_ONE, numbers_of, validate
from .levels import complete_terms, complete_upward, mend_argmax, single_variables
from .weighting import LOG, Weighting

EVERYONE = slice(None)  # of a task's examples


class Binding:
    """A binding is all that a group's form decides: its problem, its solvers, and how each block of scores is read.

    It holds none of the group's numbers, so a later call of the same form can use it again.
    """

    def __init__(self, model: Model, weighting: Weighting, planner: Planner, checkers: Checkers, group: Group) -> None:
        self.model, self.weighting = model, weighting
        self._planner, self._checkers = planner, checkers
        self.shape, self.rows, self.labels = group.shape, group.rows, group.labels
        self.problem = planner.problem(group.shape)
        self.columns = {name: block.codes for name, block in group.blocks.items()}
        has_siblings = model.argmax_misleads and any(spec.siblings for spec in model.decisions.values())
        # Solvers see only what is made of such numbers, and so cannot tell that they were wrong.
        self.hides_faults = bool(has_siblings or group.shape.open or group.shape.shortlists or model.panels)
        self._solvers: dict[bool, Solver] = {}
        self._sources: list[str | GroundFactor] = [*self.problem.layouts, *self.problem.factors]  # of the blocks
        # For each block that solvers read just as it was given: its other fields, once they are known.
        self._in_place: list[tuple[Any, ...] | None] = [None] * len(self._sources)

    def solver(self, summing: bool = False) -> Solver:
        if summing not in self._solvers:
            self._solvers[summing] = self._planner.solver(self.shape, summing)
        return self._solvers[summing]

    def memory(self) -> int:
        """About how many bytes its solvers hold."""
        return sum(solver.memory() for solver in set(self._solvers.values()))

    @cached_property
    def checker(self) -> Checker:
        return self._checkers.of(self.shape, self.solver())

    @property
    def reads_in_place(self) -> bool:
        """Whether solvers have been given every block's numbers just as they came."""
        return all(self._in_place)

    def blocks(self, arrays: Sequence[Floats], weighting: Weighting | None, summed: bool) -> list[Block]:
        """From the numbers of each decision and then of each factor, as [example or 1, cell, column]."""
        if weighting is None and all(self._in_place):
            return [Block(values, *fields) for values, fields in zip(arrays, self._in_place, strict=True)]  # type: ignore[misc]
        blocks = []
        with np.errstate(all="ignore"):  # padding and null cells may hold anything
            for at, (values, source) in enumerate(zip(arrays, self._sources, strict=True)):
                fields = None if weighting else self._in_place[at]
                if fields:
                    block = Block(values, *fields)
                elif isinstance(source, str):
                    block = self._of_decision(source, values, weighting or self.weighting, summed)
                else:
                    block = self._of_factor(source, values)
                if weighting is None and block.values is values:
                    self._in_place[at] = block[1:]
                blocks.append(block)
        return blocks

    def _of_decision(self, name: str, values: Floats, weighting: Weighting, summed: bool) -> Block:
        layout = self.problem.layouts[name]
        if name == GUARDS:
            block = Block(values)
        else:
            block = weighting.weighted(self.model.decisions[name], layout, values, self.columns[name], summed)
        if not self.shape.padding:
            return block
        return block._replace(room=(len(layout.variables), block.values.shape[2] + layout.spare))

    def _of_factor(self, factor: GroundFactor, tables: Floats) -> Block:
        additive = self._additive(factor, tables)
        if self.shape.open:
            additive = self._with_others(factor, additive)
        if not self.shape.padding:
            return Block(additive, repeats=factor.repeats)
        room = factor.blocks, math.prod(factor.sizes)
        return Block(additive, self.entries(factor), repeats=factor.repeats, room=room)

    def _additive(self, factor: GroundFactor, tables: Floats) -> Floats:
        """What is no probability becomes NaN, which a solver suspects."""
        spec = self.model.factors[factor.name]
        if spec.input == "probabilities":
            return np.log(np.where(tables <= 1 + ABOVE_ONE, tables, np.nan))
        first = self.problem.layouts[spec.cells[0].decision]
        if spec.input is None and _look_like_probabilities(tables, factor.sizes[0] - first.spare - first.open):
            message = (
                f"the table of {factor.name} looks like probabilities, but it is added as scores; give the factor "
                "`input: probabilities`, or `input: scores` if that is meant"
            )
            warnings.warn(message, JointwiseWarning, 2)
        return tables

    def _with_others(self, factor: GroundFactor, tables: Floats) -> Floats:
        """The tables with entries for something else, which counts as an average label."""
        layouts = [self.problem.layouts[cell.decision] for cell in self.model.factors[factor.name].cells]
        if not any(layout.open for layout in layouts):
            return tables
        if not tables.size:
            return np.zeros((*tables.shape[:2], math.prod(factor.sizes)))
        sizes = [size - layout.open for size, layout in zip(factor.sizes, layouts, strict=True)]
        tables = tables.reshape(*tables.shape[:2], *sizes)
        for axis, (layout, is_listed) in enumerate(zip(layouts, listed_entries(factor, layouts), strict=True), 2):
            if layout.open:
                tables = np.concatenate([tables, average_label(tables, is_listed, axis)], axis=axis)
        return tables.reshape(*tables.shape[:2], -1)

    def entries(self, factor: GroundFactor) -> Ints:
        """Where the user's table lies in the problem's. A cell that the user's lacks is the first of the padding."""
        layouts = [self.problem.layouts[cell.decision] for cell in self.model.factors[factor.name].cells]
        index: list[Any] = [slice(size - layout.spare) for size, layout in zip(factor.sizes, layouts, strict=False)]
        entries = np.arange(math.prod(factor.sizes)).reshape(factor.sizes)
        return np.ravel(entries[(*index, *[-1] * (len(factor.sizes) - len(index)))])


class Task:
    """A task is a binding with the numbers of its examples. Every operation asks its questions about tasks.

    If the problem is padded, the blocks may have fewer cells than it has, and their padding may hold anything.
    """

    rows_an_example = 1  # of the batch
    _summed = False
    all_marginals: Floats | None = None

    def __init__(
        self, binding: Binding, batch: Batch, arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None
    ) -> None:
        """`arrays` are as for `Binding.blocks`. `pins` are [example, variable], and negative for a free variable."""
        self.binding, self.batch, self.arrays = binding, batch, arrays
        self.problem, self.size = binding.problem, len(binding.rows)
        self.lengths, self.pins = lengths, pins

    @staticmethod
    def of(binding: Binding, batch: Batch, group: Group) -> "Task":
        problem, pins = binding.problem, group.pins
        if batch.pins and not group.shape.padding:
            pins = code_known(problem, group, batch.pins, batch.locate, None, batch.grids)
        arrays = [block.values for block in group.blocks.values()]
        if GUARDS in problem.layouts and group.shape.padding:
            arrays.append(np.zeros((1, len(problem.layouts[GUARDS].variables), 2), np.float32))
        arrays += [_own_tables(binding, batch, group, factor) for factor in problem.factors]
        return Task(binding, batch, arrays, group.lengths, pins)

    @cached_property
    def group(self) -> Group:
        """Its examples, with only the factors' tables that the problem uses."""
        binding, factors = self.binding, self.problem.factors
        by_decision = zip(binding.columns.items(), self.arrays, strict=False)
        blocks = {name: Block(values, codes) for (name, codes), values in by_decision}
        tables = dict(zip([each.name for each in factors], self.arrays[len(self.problem.layouts) :], strict=True))
        return Group(binding.shape, binding.rows, blocks, tables, binding.labels, self.lengths, self.pins)

    def solver(self, summing: bool = False) -> Solver:
        """For its best answers, or for sums over all its answers."""
        return self.binding.solver(summing)

    @property
    def summed(self) -> Self:
        """The task for sums over all answers, in which something else has all the mass that was not listed."""
        if not self.binding.shape.open:
            return self
        task = copy(self)
        task._summed = True
        return task

    def inputs(self, rows: Ints | slice = EVERYONE, weighting: Weighting | None = None) -> Inputs:
        arrays, pins, lengths = self.arrays, self.pins, self.lengths
        if rows is not EVERYONE:
            arrays = [values if len(values) < self.size else values[rows] for values in arrays]
            pins = None if pins is None else pins[rows]
            lengths = None if lengths is None else lengths[rows]
        if self.binding.hides_faults:
            self.validate(rows)
        blocks = self.binding.blocks(arrays, weighting, self._summed)
        return Inputs(len(arrays[0]), blocks, partial(self._validate_among, rows), pins, lengths)

    def scores(self, rows: Ints | slice, with_pins: bool = True) -> Floats:
        """The examples' checked and weighted scores in float64, as the vectors of a problem that is not padded."""
        inputs = self.inputs(rows)
        return as_vectors(self.problem, inputs if with_pins else inputs._replace(pins=None))

    def locate(self, row: int) -> str:
        return self.batch.locate("", int(self.binding.rows[row]))

    def validate(self, rows: Ints | slice) -> None:
        model = self.binding.model
        if not self.binding.shape.padding:
            validate(model, self.problem, self.group, rows, self.batch.locate)
            return
        some = self.batch.take(np.sort(self.binding.rows[rows]))
        for group in some.groups:
            validate(model, without_rules(model, group.shape), group, EVERYONE, some.locate)

    def _validate_among(self, rows: Ints | slice, examples: Ints | slice) -> None:
        self.validate(np.arange(self.size)[rows][examples])

    def invalid(self, answers: Answers, rows: Ints | slice) -> list[int]:
        """Which of these answers break a hard rule or a pin. `rows` gives the example of each."""
        pins, lengths = self.pins, self.lengths
        if rows is not EVERYONE:
            pins = None if pins is None else pins[rows]
            lengths = None if lengths is None else lengths[rows]
        return self.binding.checker.invalid(answers, pins, lengths, partial(self._own_shapes, rows))

    def _own_shapes(self, rows: Ints | slice) -> list[Shape]:
        return [self.batch.groups[number].shape for number in self.batch.group_of[self.binding.rows[rows]].tolist()]

    def room_for_marginals(self, rows: slice, inputs: Inputs) -> Floats:
        """Chunks write theirs straight into one array for the whole task, which then needs no joining."""
        shape, dtype = (self.size, self.problem.width), inputs.float_type()
        if rows is EVERYONE:
            return np.empty(shape, dtype)
        whole: Floats = vars(self).setdefault("all_marginals", np.empty(shape, dtype))  # which is safe between threads
        return whole[rows]

    @cached_property
    def fixed(self) -> Ints:
        """[example, variable]: the pin or the spare label that it has to take, or negative."""
        problem, lengths = self.problem, self.lengths
        pins = np.full((self.size, len(problem.sizes)), UNLABELLED) if self.pins is None else self.pins
        if lengths is None or problem.positions is None:
            return pins
        return np.where(lengths[:, None] > problem.positions, pins, problem.sizes - 1)

    def absent(self, rows: Ints | slice) -> Bools:
        """[example, variable]: whether it is padding or a null cell."""
        is_absent: Bools = self.fixed[rows] >= self.problem.own_sizes
        return is_absent

    def allowed(self) -> Bools:
        """[example, place]: whether an answer may use it."""
        problem, allowed = self.problem, np.ones((self.size, self.problem.width), bool)
        if self.pins is None and self.lengths is not None and problem.positions is not None:
            inside = (self.lengths[:, None] > problem.positions).repeat(problem.sizes, axis=1)
            np.not_equal(inside, problem.spare, out=allowed[:, : len(problem.spare)])
            return allowed
        allowed[:, : len(problem.spare)] = ~problem.spare & (self.fixed < 0).repeat(problem.sizes, axis=1)
        members, variables = np.nonzero(self.fixed >= 0)
        allowed[members, problem.starts[variables] + self.fixed[members, variables]] = True
        return allowed

    def argmax(self, rows: Ints | slice) -> Ints:
        """The models' own labels."""
        task = copy(self)
        task._summed = False  # or something else would often be a model's own label
        inputs = task.inputs(rows, LOG)  # any weighting would do, but others may need a fit
        return self.mended(argmax(self.problem, inputs), rows)

    def mended(self, best_scores: Ints, rows: Ints | slice) -> Ints:
        """The models' own labels, from each variable's best score."""
        model = self.binding.model
        if not model.argmax_misleads:
            return best_scores
        blocks = {}
        for name, spec in model.decisions.items():
            if spec.siblings or spec.models:
                blocks[name] = self._unweighted(spec, rows)
            if spec.models:  # what solvers read has the weights in it
                cells = best_scores[:, self.problem.layouts[name].cells][:, : blocks[name].values.shape[1]]
                np.copyto(cells, blocks[name].argmax(), where=cells >= 0, casting="unsafe")
        if model.hierarchy:
            mend_argmax(model, self.problem.layouts, blocks, best_scores)
        return best_scores

    def _unweighted(self, spec: DecisionSpec, rows: Ints | slice) -> Block:
        values, codes, *_ = self.group.blocks[spec.name]
        if not spec.models:
            return Block(values[rows], codes)
        with np.errstate(all="ignore"):
            return LOG.weighted(spec, self.problem.layouts[spec.name], values[rows], codes)

    def shares(self, key: str, summed: bool) -> Floats:
        """What each of a decision's several models adds to its log scores, as [example, place, model]."""
        spec, layout = self.binding.model.decisions[key], self.problem.layouts[key]
        with np.errstate(all="ignore"):
            by_model = LOG.shares(spec, layout, self.group.blocks[key].by_code(), summed)
        return np.stack(list(by_model.values()), axis=-1).reshape(self.size, -1, len(by_model))

    def said_by(self, source: DecisionSpec, rows: Ints | slice) -> tuple[Ints, Bools, Floats]:
        """One of several models alone, as [example, cell]: its label, whether it has one, and its log score."""
        assert source.decision
        values = Block(self.group.blocks[source.decision].values[rows], self.binding.columns[source.decision]).by_code()
        numbers = numbers_of(source, values)
        with np.errstate(all="ignore"):
            logs = LOG.weighted(source, self.problem.layouts[source.decision], numbers).additive()
        least = 0 if source.input == "probabilities" and not source.multi_label else -np.inf
        return Block(logs).argmax(), np.asarray((numbers > least).any(axis=2)), logs.max(axis=2, initial=-np.inf)

    def label_lists(self, name: str) -> list[LabelLists]:
        """A decision's labels for each example, or once for all of them if they are declared."""
        if name not in self.binding.labels:
            return [self.problem.layouts[name].label_lists]
        return [example.label_lists for example in self.binding.labels[name]]

    def label_names(self, row: int) -> dict[str, LabelLists]:
        """One example's labels by decision."""
        declared = {name: layout.label_lists for name, layout in self.problem.layouts.items()}
        return declared | {name: by_example[row].label_lists for name, by_example in self.binding.labels.items()}

    def gold(self, unknown_labels: dict[str, int]) -> Ints:
        batch = self.batch
        gold = code_known(self.problem, self.group, batch.gold, batch.locate, unknown_labels, batch.grids)
        return gold if self.binding.model.terms else self.completed(gold)  # terms are completed as they are read

    def completed(self, gold: Ints) -> Ints:
        """With the levels, or the terms, that follow from those below them."""
        model = self.binding.model
        if model.terms and model.terms.terms:
            layout = self.problem.layouts[model.terms.name]
            complete_terms(model.terms.terms, scored_terms(layout), gold[:, layout.cells])
        elif model.hierarchy:
            complete_upward(model, single_variables(self.problem.layouts), gold)
        return gold


def _own_tables(binding: Binding, batch: Batch, group: Group, factor: GroundFactor) -> Floats:
    tables = _used_tables(batch, group, factor)
    if not group.shape.shortlists or not has_own_labels(binding.model, factor.name):
        return tables
    layouts = [binding.problem.layouts[cell.decision] for cell in binding.model.factors[factor.name].cells]
    try:
        return by_own_labels(binding.model, group, factor, layouts, tables)
    except InputError as error:
        raise InputError(f"{batch.locate('', int(group.rows[0]))}: {error}") from None


def _used_tables(batch: Batch, group: Group, factor: GroundFactor) -> Floats:
    tables = group.factors[factor.name]
    if factor.shared:
        return tables[:, : factor.blocks]
    may_be_padded = batch.grids is not None
    if tables.shape[1] < factor.expected or (tables.shape[1] > factor.expected and not may_be_padded):
        where = batch.locate("", int(group.rows[0]))
        raise InputError(f"{where}: {factor.name} has {factor.expected} instances, but {tables.shape[1]} tables")
    return tables[:, : factor.blocks] if factor.blocks == factor.expected else tables[:, factor.positions]


def _look_like_probabilities(tables: Floats, rows: int) -> bool:
    """Whether the first table's rows, or its columns, each sum to 1."""
    if not tables.size or not 1 < rows < tables.shape[2]:
        return False
    first = tables[0, 0].reshape(rows, -1)
    return bool(first.min() >= 0) and any(np.abs(first.sum(axis=axis) - 1).max() < 0.02 for axis in (0, 1))
