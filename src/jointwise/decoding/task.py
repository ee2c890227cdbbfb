"""One group's scores beside its problem: checked, weighted, and in the form that solvers take."""

import math
import warnings
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, JointwiseWarning
from ..engines.scores import Block, Inputs, argmax, as_vectors
from ..ground.hierarchy import scored_terms
from ..ground.problem import GroundFactor, LabelLists, Problem
from ..schema.model import Model
from .inputs.batch import Batch, Group
from .inputs.known import code_known
from .inputs.validation import ABOVE_ONE, validate
from .levels import complete_upward, mend_argmax, single_variables
from .terms import complete_terms
from .weighting import LOG, Weighting


class Task:
    _summed = False

    def __init__(self, model: Model, weighting: Weighting, problem: Problem, batch: Batch, group: Group) -> None:
        self._model, self._weighting, self._batch = model, weighting, batch
        self.problem, self.group, self.size = problem, group, len(group.rows)
        if group.factors:
            self.group = replace(group, factors={each.name: self._used_tables(each) for each in problem.factors})
        self.pins = code_known(problem, group, batch.pins, batch.locate, None, batch.grids) if batch.pins else None

    @property
    def summed(self) -> Self:
        """The task for sums over all answers, in which something else has all the mass that was not listed."""
        if not self.group.shape.open:
            return self
        task = copy(self)
        task._summed = True
        return task

    def _used_tables(self, factor: GroundFactor) -> Floats:
        tables = self.group.factors[factor.name]
        if factor.shared:
            return tables[:, : factor.blocks]
        padded = self._batch.grids is not None
        if tables.shape[1] < factor.expected or (tables.shape[1] > factor.expected and not padded):
            where = self._batch.locate("", int(self.group.rows[0]))
            raise InputError(f"{where}: {factor.name} has {factor.expected} instances, but {tables.shape[1]} tables")
        return tables[:, : factor.blocks] if factor.blocks == factor.expected else tables[:, factor.positions]

    def inputs(self, rows: Ints | slice, weighting: Weighting | None = None) -> Inputs:
        blocks, weighting = [], weighting or self._weighting
        has_siblings = self._model.argmax_misleads and any(spec.siblings for spec in self._model.decisions.values())
        if has_siblings or self.group.shape.open or self.group.shape.shortlists:
            self.validate(rows)  # as solvers will only see what is made of these numbers
        for name, spec in self._model.decisions.items():
            block, layout = self.group.blocks[name], self.problem.layouts[name]
            blocks.append(weighting.weighted(spec, layout, block.values[rows], block.codes, self._summed))
        for factor in self.problem.factors:
            tables = self._additive(factor, self.group.factors[factor.name], rows)
            blocks.append(Block(self._with_others(factor, tables), repeats=factor.repeats))

        def check(examples: Ints | slice) -> None:
            self.validate(rows if isinstance(examples, slice) else np.arange(self.size)[rows][examples])

        return Inputs(len(blocks[0].values), blocks, check, None if self.pins is None else self.pins[rows])

    def _additive(self, factor: GroundFactor, tables: Floats, rows: Ints | slice) -> Floats:
        """What is no probability becomes NaN, which a solver suspects."""
        tables, kind = tables if len(tables) < self.size else tables[rows], self._model.factors[factor.name].input
        if kind == "probabilities":
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.log(np.where(tables <= 1 + ABOVE_ONE, tables, np.nan))
        if kind is None and _look_like_probabilities(tables, self._first_labels(factor)):
            message = (
                f"the table of {factor.name} looks like probabilities, but it is added as scores; give the factor "
                "`input: probabilities`, or `input: scores` if that is meant"
            )
            warnings.warn(message, JointwiseWarning, 2)
        return tables

    def _with_others(self, factor: GroundFactor, tables: Floats) -> Floats:
        """The tables with entries for something else, which counts as an average label."""
        layouts = [self.problem.layouts[cell.decision] for cell in self._model.factors[factor.name].cells]
        if not any(layout.open for layout in layouts):
            return tables
        if not tables.size:
            return np.zeros((*tables.shape[:2], math.prod(factor.sizes)))
        sizes = [size - layout.open for size, layout in zip(factor.sizes, layouts, strict=True)]
        tables = tables.reshape(*tables.shape[:2], *sizes)
        for axis, layout in enumerate(layouts, 2):
            if layout.open:
                average = np.logaddexp.reduce(tables, axis=axis, keepdims=True) - math.log(tables.shape[axis])
                tables = np.concatenate([tables, average], axis=axis)
        return tables.reshape(*tables.shape[:2], -1)

    def _first_labels(self, factor: GroundFactor) -> int:
        layout = self.problem.layouts[self._model.factors[factor.name].cells[0].decision]
        return factor.sizes[0] - layout.spare - layout.open

    def scores(self, rows: Ints | slice, with_pins: bool = True) -> Floats:
        """The examples' checked and weighted scores in float64, as the problem's vectors."""
        inputs = self.inputs(rows)
        return as_vectors(self.problem, inputs if with_pins else inputs._replace(pins=None))

    def locate(self, row: int) -> str:
        return self._batch.locate("", int(self.group.rows[row]))

    def validate(self, rows: Ints | slice) -> None:
        validate(self._model, self.problem, self.group, rows, self._batch.locate)

    def argmax(self, rows: Ints | slice) -> Ints:
        task = copy(self)
        task._summed = False  # or something else would often be a model's own label
        inputs = task.inputs(rows, LOG)  # any weighting would do, but others may need a fit
        return self.mended(argmax(self.problem, inputs), rows)

    def mended(self, best_scores: Ints, rows: Ints | slice) -> Ints:
        """The models' own labels, from each variable's best score."""
        if self._model.argmax_misleads:
            blocks = {
                name: block._replace(values=block.values[rows])
                for name, block in self.group.blocks.items()
                if self._model.decisions[name].siblings
            }
            mend_argmax(self._model, self.problem.layouts, blocks, best_scores)
        return best_scores

    def label_lists(self, name: str) -> list[LabelLists]:
        """A decision's labels for each example, or once for all of them if they are declared."""
        if name not in self.group.labels:
            return [self.problem.layouts[name].label_lists]
        return [example.label_lists for example in self.group.labels[name]]

    def label_names(self, row: int) -> dict[str, LabelLists]:
        """One example's labels by decision."""
        declared = {name: layout.label_lists for name, layout in self.problem.layouts.items()}
        return declared | {name: by_example[row].label_lists for name, by_example in self.group.labels.items()}

    def gold(self, unknown_labels: dict[str, int]) -> Ints:
        batch = self._batch
        gold = code_known(self.problem, self.group, batch.gold, batch.locate, unknown_labels, batch.grids)
        return gold if self._model.terms else self.completed(gold)  # terms are completed as they are read

    def completed(self, gold: Ints) -> Ints:
        """With the levels, or the terms, that follow from those below them."""
        if (spec := self._model.terms) and spec.terms:
            layout = self.problem.layouts[spec.name]
            complete_terms(spec.terms, scored_terms(layout), gold[:, layout.cells])
        elif self._model.hierarchy:
            complete_upward(self._model, single_variables(self.problem.layouts), gold)
        return gold


def _look_like_probabilities(tables: Floats, rows: int) -> bool:
    """Whether the first table's rows, or its columns, each sum to 1."""
    if not tables.size or not 1 < rows < tables.shape[2] or not (first := tables[0, 0].reshape(rows, -1)).min() >= 0:
        return False
    return any(np.abs(first.sum(axis=axis) - 1).max() < 0.02 for axis in (0, 1))
