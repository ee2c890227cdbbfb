"""The map between a caller's cells and a problem's vector."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Array, Ints, ranges
from .problem import Layout, Problem

# Where something lies in a table that has a row an example. A slice, or an array with one axis, gives columns that are
# the same in every row. An array [example, entry] gives positions in the flattened table, so that one example may draw
# on several rows, or on only some.
Index: TypeAlias = slice | Ints


class Placement(NamedTuple):
    """A placement says where a problem's variables and scores lie among its caller's, and carries them both ways.

    The caller may be a user with padded arrays, a table of rows that rules tie together, or a solver that hands a part
    of its problem to another. A placement is made from the form of the input, and never from its numbers.
    """

    variables: Index = slice(0)  # in a table of anything by variable, such as label codes
    places: Index = slice(0)  # in a table of anything by place of the vector, such as scores or marginals

    def gather_codes(self, table: Array) -> Array:
        return _gather(table, self.variables)

    def gather_scores(self, table: Array) -> Array:
        return _gather(table, self.places)

    def restore_codes(self, table: Array, codes: Array) -> None:
        _restore(table, self.variables, codes)

    def restore_scores(self, table: Array, vectors: Array) -> None:
        _restore(table, self.places, vectors)

    def take(self, examples: Array | slice) -> "Placement":
        """For only these examples, if each has positions of its own."""
        return Placement(*(index[examples] if _is_flat(index) else index for index in self))  # type: ignore[index]


def _is_flat(index: Index) -> bool:
    return not isinstance(index, slice) and index.ndim == 2


def _gather(table: Array, index: Index) -> Array:
    if isinstance(index, slice):
        return table[:, index]
    return table.take(index) if index.ndim == 2 else table.take(index, axis=1)


def _restore(table: Array, index: Index, values: Array) -> None:
    if _is_flat(index):
        table.reshape(-1)[index] = values
    else:
        table[:, index] = values


def as_slice(columns: Ints) -> Index:
    """Consecutive columns become a slice, which gathers without a copy."""
    first = int(columns[0]) if len(columns) else 0
    are_consecutive = np.array_equal(columns, np.arange(first, first + len(columns)))
    return slice(first, first + len(columns)) if are_consecutive else columns


def of_blocks(problem: Problem, variables: Ints, tables: Ints) -> Placement:
    """The placement of a part of the problem, which has these variables and these blocks of the factors' tables."""
    blocks = np.concatenate([variables, tables])
    return Placement(variables, ranges(problem.starts[blocks], np.diff(problem.starts)[blocks]))


def among_padded(layouts: Mapping[str, Layout], padded: Mapping[str, Layout]) -> Placement:
    """Where the cells of one exact shape lie in the padded problem that stands for it."""
    variables = [padded[name].variables.start + layout.positions() for name, layout in layouts.items()]
    return Placement(as_slice(np.concatenate(variables)))
