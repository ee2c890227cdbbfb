"""Which features and which weights feed each place in a problem's vector of scores."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Floats, Ints, offsets
from ...ground.placement import Placement
from ...ground.problem import Layout, Problem
from ...schema.model import Model
from ..learning.variants import table_shapes


class Constants:
    """The weights that no feature multiplies, as one vector: each decision's biases, and each factor's table."""

    def __init__(self, model: Model) -> None:
        self._shapes = {name: (len(spec.codes),) for name, spec in model.decisions.items()} | table_shapes(model)
        *starts, self.size = offsets(np.array([math.prod(shape) for shape in self._shapes.values()])).tolist()
        self.starts = dict(zip(self._shapes, starts, strict=True))

    def part(self, vector: Floats, name: str) -> Floats:
        shape = self._shapes[name]
        return vector[self.starts[name] :][: math.prod(shape)].reshape(shape)


class Wire(NamedTuple):
    """For one decision. An example's *products* are its rows of features times the weights, flattened."""

    rows: Ints  # [example, cell], into the decision's feature matrix
    placement: Placement  # of its scores among the products: all, unless some labels of a multi-label cell are missing
    places: slice  # of its scores in the problem's vector


class Wiring:
    """For the examples of one shape. `first_rows` has, by decision, where each example's features start."""

    def __init__(self, problem: Problem, first_rows: Mapping[str, Ints], constants: Constants) -> None:
        self.width = int(problem.starts[-1])
        self.wires = {name: _wire(problem, layout, first_rows[name]) for name, layout in problem.layouts.items()}
        sources = np.full(self.width, -1)  # a multi-label decision's "no" has no constant, and stays at 0
        for name, layout in problem.layouts.items():
            wire, labels = self.wires[name], np.arange(len(layout.labels))
            by_product = np.tile(labels, (1, wire.rows.shape[1]))
            sources[wire.places] = constants.starts[name] + wire.placement.gather_scores(by_product)[0]
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            if factor.blocks:
                tuples = np.arange(math.prod(factor.sizes))
                sources[problem.starts[blocks[0]] + tuples] = constants.starts[factor.name] + tuples
        self.constant_places = np.flatnonzero(sources >= 0)
        self.constants: Array = sources[self.constant_places]


def _wire(problem: Problem, layout: Layout, first_rows: Ints) -> Wire:
    start, stop = problem.starts[[layout.variables.start, layout.variables.stop]].tolist()
    if not layout.multi_label:
        rows = first_rows[:, None] + np.arange(len(layout.variables))
        return Wire(rows, Placement(places=slice(None)), slice(start, stop))
    cells, ranks = np.unique(layout.positions() // len(layout.labels), return_inverse=True)
    products = ranks * len(layout.labels) + layout.cell_labels()
    return Wire(first_rows[:, None] + np.arange(len(cells)), Placement(places=products), slice(start + 1, stop, 2))
