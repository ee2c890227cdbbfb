"""Turn the codes of a decoded batch back into the user's labels, shapes and rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, Ints
from ..ground.check import breaches
from ..ground.problem import INFEASIBLE, Problem, Shape
from .runtime import Decoded

_NO_YES = np.array([False, True, None], object)


@dataclass(frozen=True)
class BrokenRule:
    """One instance of a soft rule that an answer breaks: the rule's name, its loop variables, and the penalty paid."""

    rule: str
    at: dict[str, Any]
    cost: float


def cell_codes(part: Decoded, name: str) -> Ints:
    """A decision's codes as [example, *grid], with -1 where there is no cell or no answer."""
    layout = part.layouts[name]
    codes = part.answers.codes[:, layout.cells]
    if layout.present is not None:
        spread = np.full((len(codes), math.prod(layout.grid)), -1, np.int32)
        spread[:, layout.present] = codes
        codes = spread
    return codes.reshape(len(codes), *layout.grid)


def user_codes(part: Decoded, name: str) -> Ints:
    """As `cell_codes`, but counting per-example labels in each example's own order."""
    codes = cell_codes(part, name).copy()
    for member, own in enumerate(part.labels.get(name, ())):
        if own.columns is not None:
            codes[member] = np.array([*own.columns, -1])[codes[member]]
    return codes


def cell_labels(part: Decoded, name: str) -> Array:
    """A decision's labels as objects [example, *grid]: text, or True and False, and None for no label."""
    layout, codes = part.layouts[name], cell_codes(part, name)
    if layout.multi_label:
        return _NO_YES[codes]
    if name not in part.labels:
        return np.array([*layout.labels, None], object)[codes]
    names = np.array([(*own.names, None) for own in part.labels[name]], object)
    return np.take_along_axis(names, codes.reshape(len(codes), -1), axis=1).reshape(codes.shape)


def padded(parts: Sequence[Decoded], values: Callable[[Decoded], Array], shape: tuple[int, ...], fill: Array) -> Array:
    """The groups' values in one array of this shape, in the order of the batch."""
    if len(parts) == 1 and (only := values(parts[0])).shape == shape:
        return only
    whole = np.full(shape, fill)
    for part in parts:
        found = values(part)
        index: tuple[Any, ...] = part.rows, *map(slice, found.shape[1:])
        whole[index] = found
    return whole


def nested_labels(parts: Sequence[Decoded], name: str, size: int) -> list[Any]:
    """Each example's labels as nested lists, ending in {label: bool} if multi-label. None if it has no answer."""
    nested: list[Any] = [None] * size
    for part in parts:
        layout = part.layouts[name]
        found = zip(part.rows.tolist(), part.answers.status.tolist(), cell_labels(part, name).tolist(), strict=True)
        for member, (row, status, labels) in enumerate(found):
            if status < INFEASIBLE:
                names = part.labels[name][member].names if name in part.labels else layout.labels
                nested[row] = _by_label(labels, names, len(layout.grid) - 1) if layout.multi_label else labels
    return nested


def _by_label(truths: list[Any], names: tuple[str, ...], depth: int) -> object:
    if depth:
        return [_by_label(inner, names, depth - 1) for inner in truths]
    scored = {name: truth for name, truth in zip(names, truths, strict=True) if truth is not None}
    return scored if scored or not names else None


def broken_rules(parts: Sequence[Decoded], size: int, problem_of: Callable[[Shape], Problem]) -> list[list[BrokenRule]]:
    broken: list[list[BrokenRule]] = [[] for _ in range(size)]
    for part in parts:
        problem, answered = problem_of(part.shape), part.answers.status < INFEASIBLE
        rows, codes = part.rows[answered].tolist(), part.answers.codes[answered]
        costs: dict[tuple[int, int, int], float] = {}
        for family in problem.families:
            if family.penalties is not None:
                times, number = breaches(family, codes), problem.rules.index(family.rule)
                for example, member in np.argwhere(times).tolist():
                    key = rows[example], number, int(family.bindings[member])
                    costs[key] = costs.get(key, 0) + float(times[example, member] * family.penalties[member])
        for (row, number, binding), cost in sorted(costs.items()):
            rule = problem.rules[number]
            values = (dict(value) if isinstance(value, dict) else value for value in rule.bindings[binding])
            broken[row].append(BrokenRule(rule.name, dict(zip(rule.loop_names, values, strict=True)), cost))
    return broken
