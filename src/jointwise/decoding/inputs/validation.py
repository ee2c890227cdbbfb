"""Refuse numbers that are not what the schema says they are, naming the first one at fault."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints, runs
from ...base.errors import InputError
from ...engines.scores import SUM_TOLERANCE
from ...ground.problem import Layout, Problem, cell_name
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Group, Locate, OnFault, refuse

_FASTTEXT_ADDS = 1e-5  # to every probability
ABOVE_ONE = 2 * _FASTTEXT_ADDS  # what a yes/no probability may exceed 1 by
_SMALL = 1000  # numbers
_DECIMALS = (2, 3, 4, 5, 6)
_LOGITS_HINT = "; if these are logits or additive scores, say so with `input: logits` or `input: scores`"


def cell_at(decision: str, grid: Sequence[int], flat: int) -> str:
    return cell_name(decision, np.unravel_index(flat, grid))


def numbers_of(source: DecisionSpec, values: Array) -> Floats:
    """One model's part of its decision's numbers."""
    own: Floats = values[source.name] if source.decision else values
    return own


def validate(
    model: Model, problem: Problem, group: Group, rows: Ints | slice, locate: Locate, on_fault: OnFault = refuse
) -> None:
    """Check these examples of the group. `on_fault` is told of each bad one's first fault."""
    members = np.arange(len(group.rows))[rows]
    values, faulty = {}, {}
    for name, source in model.sources.items():
        decision = source.decision or name
        block, is_open = group.blocks[decision], problem.layouts[decision].open
        values[name] = numbers_of(source, block.values[rows])
        faulty[name] = _faulty_cells(source, values[name], block.codes, is_open)
        if source.decision:  # one of several models may be null
            faulty[name] &= ~np.isnan(values[name]).all(axis=2)
    bad = np.logical_or.reduce([cells.any(axis=1) for cells in faulty.values()])
    for row in np.flatnonzero(bad).tolist():
        name = next(name for name, cells in faulty.items() if cells[row].any())
        source, cell, member = model.sources[name], int(faulty[name][row].argmax()), int(members[row])
        decision = source.decision or name
        column, complaint = _complaint(source, values[name][row, cell], group.blocks[decision].codes)
        place = _describe(source, problem.layouts[decision], group, member, cell, column)
        example = int(group.rows[member])
        on_fault(example, f"{locate(name, example)}: {place}: {complaint}")
    for name, tables in _suspect_factors(model, group).items():
        shared = len(tables) < len(group.rows)
        read, fault = tables if shared else tables[rows], "NaN or +inf"
        wrong: Any = ~(read < np.inf).all(axis=2)
        if model.factors[name].input == "probabilities":
            wrong, fault = ~((read >= 0) & (read <= 1 + ABOVE_ONE)).all(axis=2), "a number that is not a probability"
        for row in np.flatnonzero(wrong.any(axis=1) if len(members) else ()).tolist():
            complaint, example = (
                f"the factor {name} has {fault} in table {wrong[row].argmax()}",
                int(group.rows[members[row]]),
            )
            if shared:
                raise InputError(complaint)
            on_fault(example, f"{locate('', example)}: {complaint}")


def _suspect_factors(model: Model, group: Group) -> dict[str, Floats]:
    """Small tables of scores are looked at all together, as there may be thousands."""
    small = {
        name: tables
        for name, tables in group.factors.items()
        if tables.size <= _SMALL and model.factors[name].input != "probabilities"
    }
    if len(small) < 2 or not np.concatenate(list(small.values()), axis=None).max(initial=0) < np.inf:
        return group.factors
    return {name: tables for name, tables in group.factors.items() if name not in small}


def _wrong(spec: DecisionSpec, values: Floats) -> Bools:
    wrong: Bools = ~(values < np.inf)
    if spec.input == "probabilities":
        wrong |= (values < 0) | (values > 1 + (ABOVE_ONE if spec.multi_label else SUM_TOLERANCE))
    return wrong & (values != -np.inf) if spec.per_cell else wrong


def _faulty_cells(spec: DecisionSpec, values: Floats, codes: Ints | None, is_open: bool) -> Any:
    faulty: Any = _wrong(spec, values).any(axis=2)
    if spec.input != "probabilities" or spec.multi_label:
        return faulty
    if spec.per_cell or is_open:  # a shortlist need not hold all the mass
        values = np.maximum(values, 0)
        return faulty | (_unnormalised(values) & (values.sum(axis=2) > 1))
    for columns in _suspect_groups(spec, values, codes) if spec.siblings else [slice(None)]:
        faulty |= _unnormalised(values[:, :, columns])
    return faulty


def _suspect_groups(spec: DecisionSpec, values: Floats, codes: Ints | None) -> list[Any]:
    """The columns of each group of siblings whose probabilities do not always add up."""
    groups = np.array([*(spec.siblings or ()), -1])[np.arange(values.shape[-1]) if codes is None else codes]
    order, starts = runs(groups)
    with np.errstate(invalid="ignore", over="ignore"):
        off = np.abs(np.add.reduceat(values[..., order], starts[:-1], axis=-1) - 1) > SUM_TOLERANCE
    return [order[starts[at] : starts[at + 1]] for at in np.flatnonzero(off.reshape(-1, len(starts) - 1).any(axis=0))]


def _complaint(spec: DecisionSpec, cell: Floats, codes: Ints | None) -> tuple[int | None, str]:
    """The column at fault, if there is one, and what is wrong."""
    wrong = _wrong(spec, cell)
    if spec.siblings and not wrong.any():
        columns = next(each for each in _suspect_groups(spec, cell, codes) if _unnormalised(cell[None, None, each]))
        return int(columns[0]), f"with its siblings it sums to {cell[columns].sum():.6g}, not 1{_LOGITS_HINT}"
    if not wrong.any():
        return None, f"the probabilities sum to {cell[cell > 0].sum(dtype=np.float64):.6g}, not 1{_LOGITS_HINT}"
    column = int(wrong.argmax())
    value = cell[column]
    if np.isnan(value):
        return column, "the score is NaN, empty or not a number"
    if spec.input != "probabilities":
        return column, "the score is +inf; to force a label, pin it"
    return column, f"{value:.6g} is {'negative, so ' if value < 0 else ''}not a probability{_LOGITS_HINT}"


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
        smoothed = np.abs(totals - 1 - _FASTTEXT_ADDS * rows.shape[1]) <= SUM_TOLERANCE
        explained |= smoothed & (rows >= 0.99 * _FASTTEXT_ADDS).all(axis=1)
    off[off] = ~explained
    return off


def _describe(spec: DecisionSpec, layout: Layout, group: Group, member: int, cell: int, column: int | None) -> str:
    labels: Sequence[str | None] = layout.labels
    if spec.labels is None:
        own = group.labels[spec.decision or spec.name][member]
        labels = own.names if own.cells is None else own.cells[cell]
    flat, grid = cell if layout.present is None else int(layout.present[cell]), layout.grid
    if spec.multi_label:
        (flat, column), grid = divmod(flat, grid[-1]), grid[:-1]
    elif column is not None and (codes := group.blocks[spec.decision or spec.name].codes) is not None:
        column = int(codes[column])
    return cell_at(spec.name, grid, flat) + ("" if column is None else f", label {labels[column]!r}")
