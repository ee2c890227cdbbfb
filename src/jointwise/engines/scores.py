"""What a solver is given: blocks of the models' numbers, each of which says how it becomes additive scores."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Floats, Ints, picked
from ..ground.check import charges
from ..ground.problem import Problem

# How a cell's numbers x become additive scores.
ADDITIVE = 0  # x
LOG = 1  # ln max(x, floor)
LOGITS = 2  # x - ln sum(e^x)
LINEAR = 3  # x * scale
ENTROPY = 4  # x * scale / max(H(x), floor)

PROBABILITY_FLOOR = 1e-12
ENTROPY_FLOOR = 1e-6
SUM_TOLERANCE = 0.01  # probabilities that sum further from 1 are suspect


def entropy(probabilities: Floats) -> Floats:
    """Of each cell, as [example, cell, 1]. It has a floor, since it is divided by."""
    terms = probabilities * np.log(np.maximum(probabilities, 1e-300))
    floored: Floats = np.maximum(-terms.sum(axis=2, keepdims=True), ENTROPY_FLOOR)
    return floored


class Block(NamedTuple):
    """The numbers of one decision or factor, which are consecutive parts of a problem's vector of scores."""

    values: Floats  # [example, cell, label]; one row may stand for all examples
    codes: Ints | None = None  # the label of each column, if they are not in order
    mode: int = ADDITIVE
    scale: float = 1.0
    bias: Floats | None = None  # [cell or 1, label code]; with one, a log score is multiplied by `scale`, plus this
    repeats: int = 1  # how many times each cell enters the objective
    room: tuple[int, int] | None = None  # in a padded problem: the cells that it has for these, and the size of each

    def by_code(self) -> Floats:
        return self.values if self.codes is None else self.values[:, :, np.argsort(self.codes)]

    def argmax(self) -> Ints:
        """Each model's own best label, as [example, cell]. The first of equal labels wins."""
        best: Ints = self.by_code().argmax(axis=2) if self.values.size else np.zeros(self.values.shape[:2], int)
        return best

    def additive(self) -> Floats:
        """The scores in float64, as [example, cell, label code]. The compiled kernels do the same as they read."""
        x = self.by_code().astype(np.float64, copy=False)
        if self.mode == LOG:
            x = np.maximum(x, PROBABILITY_FLOOR)
            np.log(x, out=x)
        elif self.mode == LOGITS and x.size:
            with np.errstate(over="ignore", invalid="ignore"):
                x = x - np.maximum(x.max(axis=2, keepdims=True), -np.finfo(float).max)
                x -= np.log(np.maximum(np.exp(x).sum(axis=2, keepdims=True), 1))
        elif self.mode == LINEAR:
            x = x * self.scale
        elif self.mode == ENTROPY:
            x = x * self.scale / entropy(x)
        return x if self.bias is None else x * self.scale + self.bias[: max(x.shape[1], 1)]

    def chosen(self, codes: Ints) -> Floats:
        """What these labels [example, cell] score, without weighing the others if that can be helped."""
        if self.mode in (LOGITS, ENTROPY):
            return np.take_along_axis(self.additive(), codes[..., None], axis=2)[..., 0]
        columns = codes if self.codes is None else np.argsort(self.codes)[codes]
        values = picked(self.values, columns[..., None])
        x = Block(values, None, self.mode, self.scale).additive()[..., 0]
        if self.bias is None:
            return x
        biased: Floats = x * self.scale + self.bias[np.arange(codes.shape[1]) % len(self.bias), codes]
        return biased


class Numbers(NamedTuple):
    """Numbers from the examples' facts, for a solver that takes those as inputs."""

    values: Floats  # [example, slot]
    examples: Ints  # as `own_solver` knows them
    own_solver: Callable[[int], Any]  # gives the solver of one example's own problem

    def take(self, examples: Ints | slice) -> "Numbers":
        return Numbers(self.values[examples], self.examples[examples], self.own_solver)


class Inputs(NamedTuple):
    """All that differs between the examples of one problem."""

    size: int
    blocks: Sequence[Block]  # of the decisions, and then of the factors; nothing has checked their numbers yet
    check: Callable[[Ints | slice], None]  # raises if the numbers of these examples are not what the schema says
    pins: Ints | None = None  # [example, variable]: the one label that it may take, or negative
    lengths: Ints | None = None  # for a padded problem
    numbers: Numbers | None = None

    def float_type(self) -> type[np.floating]:
        """The narrowest that holds every block. With no block there are only penalties, which are float64."""
        for block in self.blocks:
            if block.values.itemsize > 4:
                return np.float64
        return np.float32 if self.blocks else np.float64

    def take(self, examples: Ints | slice) -> "Inputs":
        rows = np.arange(self.size)[examples]
        blocks = [
            each if len(each.values) < self.size else each._replace(values=each.values[examples])
            for each in self.blocks
        ]
        pins, lengths = (None if each is None else each[examples] for each in (self.pins, self.lengths))
        numbers = self.numbers and self.numbers.take(examples)
        return Inputs(len(rows), blocks, lambda some: self.check(rows[some]), pins, lengths, numbers)


# Either that, or additive scores that need no check, as the problem's vectors [example, place].
Scores: TypeAlias = Inputs | Floats


def as_vectors(problem: Problem, scores: Scores) -> Floats:
    """Checked, weighted and pinned."""
    if not isinstance(scores, Inputs):
        return scores
    size, blocks, check, pins, *_ = scores
    check(slice(None))
    parts = [block.additive().reshape(len(block.values), -1) for block in blocks]
    parts = [part if len(part) == size else part.repeat(size, axis=0) for part in parts]
    vectors: Floats = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return vectors if pins is None else pinned(problem, vectors, pins)


def no_check(examples: Ints | slice) -> None:
    """For inputs whose numbers are ours."""


def as_inputs(problem: Problem, scores: Scores) -> Inputs:
    if isinstance(scores, Inputs):
        return scores
    blocks = [
        Block(scores[:, places].reshape(len(scores), cells, labels), repeats=repeats)
        for places, cells, labels, repeats in problem.spans
    ]
    return Inputs(len(scores), blocks, no_check)


def argmax(problem: Problem, scores: Scores) -> Ints:
    """Each variable's best label by its model alone, before any bias or pin, as [example, variable]."""
    inputs = as_inputs(problem, scores)
    best, left = [np.zeros((inputs.size, 0), int)], len(problem.sizes)
    for block in inputs.blocks:
        if left:
            given, cells = block.values.shape[1], block.room[0] if block.room else block.values.shape[1]
            best += [np.broadcast_to(block.argmax(), (inputs.size, given)), np.full((inputs.size, cells - given), -1)]
            left -= cells
    return np.concatenate(best, axis=1, dtype=np.int32)


def objective_of(problem: Problem, inputs: Inputs, codes: Ints) -> Floats:
    """The objective of answers that were not found by it. Spare labels add nothing."""
    soft = problem.with_families([family for family in problem.families if family.penalties is not None])
    decisions, wrapped = len(problem.layouts), codes % problem.sizes if soft.families or problem.factors else codes
    total = -charges(soft, wrapped)[0]
    with np.errstate(all="ignore"):
        for block, layout in zip(inputs.blocks, problem.layouts.values(), strict=False):
            block_codes = codes[:, layout.cells][:, : block.values.shape[1]]
            total += np.where(block_codes >= 0, block.chosen(np.maximum(block_codes, 0)), 0).sum(axis=1)
        for block, factor in zip(inputs.blocks[decisions:], problem.factors, strict=True):
            if factor.blocks:
                tables = np.zeros((*block.values.shape[:2], math.prod(factor.sizes)))
                tables[:, :, slice(None) if block.codes is None else block.codes] = block.values
                entries = np.ravel_multi_index(tuple(np.moveaxis(wrapped[:, factor.variables], 2, 0)), factor.sizes)
                total += np.take_along_axis(tables, entries[..., None], axis=2).sum(axis=(1, 2))
    return total


def share_of(log_masses: Floats, totals: Floats) -> Floats:
    """Each mass as a share of its total, from their logs. Rounding may put one a little above that."""
    shares: Floats = np.exp(np.minimum(log_masses - totals, 0.0))
    return shares


def pinned(problem: Problem, scores: Floats, pins: Ints) -> Floats:
    """The scores with every other label of each pinned variable at -inf. A negative pin leaves its variable free."""
    wanted = np.repeat(pins, problem.sizes, axis=1)
    labels = np.arange(wanted.shape[1]) - np.repeat(problem.starts[: len(problem.sizes)], problem.sizes)
    masked = scores.copy()
    masked[:, : len(labels)][(wanted >= 0) & (wanted != labels)] = -np.inf
    return masked


def only_bans(scores: Floats) -> Floats:
    """Scores that forbid what these do, and prefer nothing."""
    return np.where(scores > -np.inf, 0.0, -np.inf)
