"""A batch of examples as the decoder takes it, whatever form it came in."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array, Floats, Ints
from ..errors import InputError, listing, unknown
from ..ground.problem import Shape
from ..schema.model import Model
from .labels import OwnLabels

# Says where an example's scores came from, given the decision (or "") and the example's place in the batch.
Locate: TypeAlias = Callable[[str, int], str]


class Block(NamedTuple):
    """One decision's numbers for a group."""

    values: Floats  # [example, cell that is there, label]; a multi-label decision has one number a cell
    codes: Ints | None = None  # the label of each column, if they are not in order


@dataclass
class Group:
    shape: Shape
    rows: Ints  # the examples' places in the batch
    blocks: dict[str, Block]
    factors: dict[str, Floats] = field(default_factory=dict)  # [example or 1, instance or 1, tuple of labels]
    labels: dict[str, list[OwnLabels]] = field(default_factory=dict)  # by example, for per-example labels


@dataclass
class Batch:
    size: int
    groups: list[Group]
    locate: Locate
    grids: dict[str, tuple[int, ...]] | None  # each decision's padded cells; None for records, which have no padding
    ids: list[Any] | None = None  # where the examples have them
    index: Iterable[Any] | None = None  # of the first data frame among the scores
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the arrays as they were given
    columns: Mapping[str, Ints] = field(default_factory=dict)  # each column's label code, where they are out of order
    # By decision, each example's labels, nested as in a result.
    pins: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    gold: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def check_names(model: Model, scores: Mapping[str, object]) -> None:
    expected = [*model.decisions, *model.factors]
    for name in scores:
        if name not in model.decisions and name not in model.factors:
            raise InputError(unknown("decision", name, expected))
    if len(scores) < len(expected):
        raise InputError(f"there are no scores for {listing(name for name in expected if name not in scores)}")


def as_array(value: Any, what: str) -> Array:
    """An array, a tensor or nested lists as a NumPy array, without a copy where that can be."""
    if type(value) is np.ndarray:
        return value
    if np.ma.is_masked(value):
        raise InputError(f"{what} is a masked array; pass its data, and the mask of its cells as `missing`")
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"{what} is ragged; pad it and give `lengths`, or pass a list of records") from None


def as_scores(value: Any, what: str) -> Floats:
    array = as_array(value, what)
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind in "iubO":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            pass
    raise InputError(f"{what} must hold numbers only")


def facts_key(facts: Mapping[str, object]) -> str:
    try:
        return json.dumps(facts, default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "a fact in `given` must be text, a number, true or false, or a list or mapping of those"
        ) from None


def factor_tables(
    model: Model, name: str, tables: Floats, orders: Mapping[str, Ints | None], sizes: Mapping[str, int]
) -> Floats:
    """Check the label axes that end `tables`, put them in the order of the labels' codes, and flatten them."""
    decisions = [cell.decision for cell in model.factors[name].cells]
    wanted = tuple(2 if model.decisions[decision].multi_label else sizes[decision] for decision in decisions)
    if tables.shape[2:] != wanted:
        raise InputError(f"the factor {name} needs tables of shape {list(wanted)}, not {list(tables.shape[2:])}")
    for axis, decision in enumerate(decisions, 2):
        if (codes := orders.get(decision)) is not None and not model.decisions[decision].multi_label:
            tables = tables.take(np.argsort(codes), axis)
    return tables.reshape(*tables.shape[:2], math.prod(wanted))
