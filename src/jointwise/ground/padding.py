"""Which padded shape stands for an exact one, and what a padded problem has beyond the rewritten rules."""

from dataclasses import replace

import numpy as np

from ..base.arrays import Ints
from ..schema.model import Model
from .formula import Is, Junction
from .problem import Facts, Family, GroundRule, Layout, Padding, Problem, Shape, Template

_SHORT = 4
_FIRST_BUCKET, _ITS_LABELS = 64, 2048
_LONG = 512
_FEW_CONDITIONS = 3  # with no more, each combination of truths is better off with a problem of its own


def axis_to_pad(model: Model) -> str | None:
    """The one free axis, if it comes first in each decision along it."""
    if len(model.axes.free) != 1 or not all(spec.labels for spec in model.decisions.values()):
        return None
    tied = model.axes.offsets(model.axes.free[0])
    axes = [spec.axes for spec in model.decisions.values()]
    fits = any(each and each[0] in tied for each in axes) and not any(tied.keys() & each[1:] for each in axes)
    return model.axes.free[0] if fits else None


def first_bucket(model: Model, axis: str) -> int:
    """Shorter examples are not worth a plan of their own, unless each position has very many labels."""
    tied = model.axes.offsets(axis)
    labels = sum(len(spec.labels or ()) for spec in model.decisions.values() if spec.axes and spec.axes[0] in tied)
    return max(min(_FIRST_BUCKET, 1 << (_ITS_LABELS // labels).bit_length() >> 1), _SHORT)


def bucket(length: int, first: int | None) -> int:
    """The greatest length that shares a problem with this one. With no `first` bucket, padding is kept under half."""
    if length <= _SHORT:
        return _SHORT
    if first and length <= _LONG:
        return max(first, 1 << (length - 1).bit_length())
    step = 1 << (length - 1).bit_length() - (2 if length <= _FIRST_BUCKET else 4)
    return -(-length // step) * step


def padding_for(model: Model, axis: str | None, shape: Shape) -> Padding | None:
    """None if nothing of the shape can be made an input."""
    specs, readings = model.decisions.values(), shape.given.readings
    if (model.axes.free and not axis) or not all(shape.shared_factors) or any(spec.labels is None for spec in specs):
        return None
    if shape.open:
        return None
    if model.terms or (model.hierarchy and model.argmax_misleads) or not isinstance(readings, tuple):
        return None
    if not all(type(value) is bool for value in readings):
        return None
    padding = Padding(axis, any(flags is not None for flags in shape.present), len(readings) > _FEW_CONDITIONS)
    with_nulls = [spec for spec, flags in zip(specs, shape.present, strict=True) if flags is not None]
    if with_nulls and (model.hierarchy or not all(map(padding.takes_nulls, with_nulls))):
        return None
    return padding if any(padding) else None


def padded_shape(model: Model, shape: Shape, padding: Padding, longest: int) -> Shape:
    """It has one position more than the longest example, so that every example has an end."""
    tied = model.axes.offsets(padding.axis) if padding.axis else {}
    sizes = zip(model.axes.names, shape.axes, strict=True)
    axes = tuple([max(longest + 1 + tied[name], 0) if name in tied else size for name, size in sizes])
    labels = (*shape.labels, *[None] * padding.guards)
    given = Facts() if padding.guards else shape.given
    return Shape(axes, labels, (None,) * len(labels), shape.shared_factors, given, padding)


def add_spare_labels(model: Model, padding: Padding, layouts: dict[str, Layout], sizes: list[int]) -> None:
    for name, layout in layouts.items():
        layouts[name] = layout._replace(spare=(spare := padding.spare(model, name)))
        sizes[layout.cells] = [size + spare for size in sizes[layout.cells]]


def completed(model: Model, padding: Padding, problem: Problem) -> Problem:
    """With each variable's position along the axis, and room for spare labels in the factors' tables."""
    tied = model.axes.offsets(padding.axis) if padding.axis else {}
    positions, along = np.full(len(problem.sizes), -1), np.zeros(len(problem.sizes), bool)
    for name, layout in problem.layouts.items():
        if (axes := model.decisions[name].axes) and axes[0] in tied and layout.variables:
            cells = len(layout.variables) // layout.grid[0]
            positions[layout.cells] = np.maximum(np.arange(layout.grid[0]).repeat(cells) - tied[axes[0]], -1)
            along[layout.cells] = True
    factors = []
    for factor in problem.factors:
        spare = [problem.layouts[cell.decision].spare for cell in model.factors[factor.name].cells]
        factors.append(factor._replace(sizes=tuple(map(sum, zip(factor.sizes, spare, strict=True)))))
    rule = GroundRule("padding", "the padding")
    families = [*problem.families, *_padding_goes_on(rule, problem, positions, along)]
    return replace(problem, rules=[*problem.rules, rule], families=families, factors=factors, positions=positions)


def _padding_goes_on(rule: GroundRule, problem: Problem, positions: Ints, along: Ints) -> list[Family]:
    """No label follows padding. Inputs see to that anyway, but saying so spares a plan those rows."""
    scopes = [each.variables for each in (*problem.families, *problem.factors) if 1 < each.variables.shape[1] < 5]  # type: ignore[attr-defined]
    pairs = [scope[:, [a, b]] for scope in scopes for a in range(scope.shape[1]) for b in range(scope.shape[1])]
    # Windows that lie several deep would otherwise have to remember every pattern of padding within them.
    windows = [each.variables for each in problem.families if each.variables.size > 4 * len(positions)]
    in_order = [np.sort(scope, axis=1) for scope in windows]
    pairs += [np.column_stack([scope[:, :-1].ravel(), scope[:, 1:].ravel()]) for scope in in_order]
    keys = np.unique(np.concatenate([np.zeros((0, 2), int), *pairs]) @ [len(positions), 1])
    first, second = np.divmod(keys, len(positions))
    links = np.column_stack([first, second])[
        along[first] & along[second] & (first != second) & (positions[first] <= positions[second])
    ]
    families = []
    for sizes in sorted(set(map(tuple, problem.sizes[links].tolist()))):
        members = links[(problem.sizes[links] == sizes).all(axis=1)]
        before, after = (frozenset({size - 1}) for size in sizes)
        template = Template(Junction((Is(0, before, False), Is(1, after)), False), sizes)
        families.append(Family(rule, template, members, np.zeros(len(members), int), None))
    return families
