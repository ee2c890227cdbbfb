"""Refuse numbers that are not what the schema says they are, naming the first one at fault."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..compiled.sources import SUM_TOLERANCE
from ..errors import InputError
from ..ground.problem import Layout, Problem, cell_name
from ..language.vocabulary import DecisionSpec
from ..schema.model import Model
from .batch import Group, Locate

ABOVE_ONE = 1e-6  # what a yes/no probability may exceed 1 by
_DECIMALS = (2, 3, 4, 5, 6)
_LOGITS_HINT = "; if these are logits or additive scores, say so with `input: logits` or `input: scores`"


def cell_at(decision: str, grid: Sequence[int], flat: int) -> str:
    return cell_name(decision, np.unravel_index(flat, grid))


def validate(model: Model, problem: Problem, group: Group, rows: Ints | slice, locate: Locate) -> None:
    """Check these examples of the group."""
    faults = []
    for name, spec in model.decisions.items():
        if fault := _fault(spec, group.blocks[name].values[rows]):
            faults.append((fault, spec))
    if faults:
        (row, cell, column, complaint), spec = min(faults, key=lambda found: found[0][0])
        member = int(np.arange(len(group.rows))[rows][row])
        place = _describe(spec, problem.layouts[spec.name], group, member, cell, column)
        raise InputError(f"{locate(spec.name, int(group.rows[member]))}: {place}: {complaint}")
    for name, tables in group.factors.items():
        shared = len(tables) < len(group.rows)
        for row, instance, _ in np.argwhere(~((tables if shared else tables[rows]) < np.inf))[:1]:
            where = "" if shared else f"{locate('', int(group.rows[rows][row]))}: "
            raise InputError(f"{where}the factor {name} has NaN or +inf in table {instance}")


def _fault(spec: DecisionSpec, values: Floats) -> tuple[int, int, int | None, str] | None:
    """The row, cell and column of the first fault, and what it is."""
    probabilities = spec.input == "probabilities"
    wrong = ~(values < np.inf)
    if probabilities:
        wrong |= (values < 0) | (values > 1 + (ABOVE_ONE if spec.multi_label else SUM_TOLERANCE))
    faulty = wrong.any(axis=2)
    if probabilities and not spec.multi_label:
        faulty |= _unnormalised(values)
    if not faulty.any():
        return None
    row, cell = map(int, np.argwhere(faulty)[0])
    if not wrong[row, cell].any():
        total = values[row, cell].sum(dtype=np.float64)
        return row, cell, None, f"the probabilities sum to {total:.6g}, not 1{_LOGITS_HINT}"
    column = int(wrong[row, cell].argmax())
    value = values[row, cell, column]
    if np.isnan(value):
        return row, cell, column, "the score is NaN, empty or not a number"
    if not probabilities:
        return row, cell, column, "the score is +inf; to force a label, pin it"
    return row, cell, column, f"{value:.6g} is {'negative, so ' if value < 0 else ''}not a probability{_LOGITS_HINT}"


def _unnormalised(values: Floats) -> Bools:
    """Rows whose sum is further from 1 than the tolerance, and than rounding to their number of decimals explains."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals = values.sum(axis=2, dtype=np.float64)
        off: Bools = np.abs(totals - 1) > SUM_TOLERANCE + 1e-9
        rows, totals = values[off].astype(np.float64), totals[off]
        explained = np.zeros(len(rows), bool)
        for decimals in _DECIMALS if len(rows) else ():
            rounded = (np.abs(rows - rows.round(decimals)) <= 1e-6 * rows).all(axis=1)
            slack = 0.5 * 10.0**-decimals * np.where(totals > 1, (rows > 0).sum(axis=1), rows.shape[1])
            explained |= rounded & (totals > 0) & (np.abs(totals - 1) <= slack + 1e-6)
    off[off] = ~explained
    return off


def _describe(spec: DecisionSpec, layout: Layout, group: Group, member: int, cell: int, column: int | None) -> str:
    labels = group.labels[spec.name][member].names if spec.labels is None else layout.labels
    flat, grid = cell if layout.present is None else int(layout.present[cell]), layout.grid
    if spec.multi_label:
        (flat, column), grid = divmod(flat, grid[-1]), grid[:-1]
    elif column is not None and (codes := group.blocks[spec.name].codes) is not None:
        column = int(codes[column])
    return cell_at(spec.name, grid, flat) + ("" if column is None else f", label {labels[column]!r}")
