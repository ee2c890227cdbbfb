"""A batch of examples as the decoder takes it, whatever form it came in."""

import functools
import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ...base.arrays import Array, Bools, Floats, Ints
from ...base.errors import InputError
from ...engines.scores import Block
from ...ground.problem import Shape, Shortlists
from ...schema.model import Model
from .labels import ExampleLabels
from .skips import Skips

# Says where an example's scores came from, given the decision (or "") and the example's place in the batch.
Locate: TypeAlias = Callable[[str, int], str]
# Is told of a bad example: its place in the batch, and the whole message.
OnFault: TypeAlias = Callable[[int, str], None]


_NO_SCORES: dict[str, Any] = {
    "groups": (),
    "pins": {},
    "gold": {},
    "call": None,
    "repeat": None,
    "_copy": None,
}


def locate_row(decision: str, row: int) -> str:
    return f"row {row}"


def refuse(row: int, message: str) -> NoReturn:
    raise InputError(message) from None


@dataclass
class Group:
    """A group is the examples of a batch that have one shape, with their scores."""

    shape: Shape
    rows: Ints  # the examples' places in the batch
    blocks: dict[str, Block]  # of the cells that are there; a multi-label decision has one number a cell
    factors: dict[str, Floats] = field(default_factory=dict)  # [example or 1, instance or 1, tuple of labels]
    labels: dict[str, list[ExampleLabels]] = field(default_factory=dict)  # by example, for per-example labels
    # Of a padded shape: each example's length, and its pins as [example, variable].
    lengths: Ints | None = None
    pins: Ints | None = None
    # For a decision whose cells have gained pinned values: the lists that the factors' tables were given for.
    given_lists: dict[str, Shortlists] = field(default_factory=dict)

    def take(self, members: Ints) -> "Group":
        return Group(
            self.shape,
            self.rows[members],
            {name: block._replace(values=block.values[members]) for name, block in self.blocks.items()},
            {
                name: tables if len(tables) < len(self.rows) else tables[members]
                for name, tables in self.factors.items()
            },
            {name: [by_example[member] for member in members.tolist()] for name, by_example in self.labels.items()},
            None if self.lengths is None else self.lengths[members],
            None if self.pins is None else self.pins[members],
            self.given_lists,
        )

    def copied(self) -> "Group":
        """The group with its own copy of the scores."""
        blocks = {name: block._replace(values=block.values.copy("K")) for name, block in self.blocks.items()}
        return replace(self, blocks=blocks, factors={name: tables.copy("K") for name, tables in self.factors.items()})


class Ragged(Sequence[Group]):
    """These are the groups of arrays whose examples differ only in length. They are not split until someone asks."""

    def __init__(
        self, whole: Group, lengths: Ints, split: Callable[[], list[Group]], copied: Callable[[], "Ragged"]
    ) -> None:
        """`copied` gives the same groups over copies of the arrays."""
        self.whole, self.lengths, self.copied = whole, lengths, copied
        self._split = functools.cache(split)

    def __len__(self) -> int:
        return len(self._split())

    def __getitem__(self, at: Any) -> Any:
        return self._split()[at]


class Repeat(Sequence[Group]):
    """These are the groups of a call whose form is known. They are read only if someone asks, as a fault does."""

    @abstractmethod
    def members(self) -> list[tuple[Shape, Ints]]: ...

    @abstractmethod
    def outline(self) -> "Batch": ...

    @abstractmethod
    def snapshot(self) -> Callable[[], "Batch"]: ...


@dataclass
class Batch:
    """A batch is one call's examples, in groups, with what it takes to name their answers."""

    size: int
    groups: Sequence[Group]
    locate: Locate
    grids: dict[str, tuple[int, ...]] | None  # each decision's padded cells; None for records, which have no padding
    ids: Sequence[Any] | None = None  # where the examples have them
    index: Iterable[Any] | None = None  # of the first data frame among the scores
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the arrays as they were given
    columns: Mapping[str, Ints] = field(default_factory=dict)  # each column's label code, where they are out of order
    # By decision, each example's labels, nested as in a result.
    pins: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    gold: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    has_gold_row: Bools | None = None  # by example, however blank it is; None if only its labels can tell
    facts: Mapping[str, Array] = field(default_factory=dict)  # by row, those that rules across rows need
    skips: Skips | None = None
    library: str | None = None  # that the scores' data frames are from
    partial: bool = False  # it is one chunk of a run, so what none of its examples has may yet come
    # For a call that may be repeated: its signature and its arrays, or its binding if it is a repeat already. A batch
    # that is made from this one does not inherit them.
    call: tuple[Hashable, Mapping[str, Floats]] | None = field(default=None, init=False)
    repeat: Repeat | None = field(default=None, init=False)
    array_grids: dict[str, tuple[int, ...]] | None = field(default=None, init=False)  # of records read as arrays

    @property
    def ragged(self) -> Ragged | None:
        return self.groups if isinstance(self.groups, Ragged) else None

    @functools.cached_property
    def group_of(self) -> Ints:
        """The number of each example's group."""
        numbers = np.empty(self.size, int)
        for number, group in enumerate(self.groups):
            numbers[group.rows] = number
        return numbers

    def as_records(self, ids: list[Any], locate: Locate) -> None:
        """Have the answers named as those of records, which were read as arrays that have no padding."""
        self.ids = None if None in ids else ids
        self.locate, self.array_grids, self.grids = locate, self.grids, None

    def members(self) -> list[tuple[Shape, Ints]]:
        """The shape and the rows of each group."""
        if self.repeat is not None:
            return self.repeat.members()
        return [(group.shape, group.rows) for group in self.groups]

    def outline(self) -> "Batch":
        """What it takes to name the batch's answers, without its scores."""
        if self.repeat is not None and self.grids is not None:
            return self.repeat.outline()
        outline = Batch.__new__(Batch)
        outline.__dict__ = {**self.__dict__, **_NO_SCORES}  # as `replace` does, in a fraction of its time
        return outline

    def snapshot(self) -> Callable[[], "Batch"]:
        """A way to have the batch as it is now, whatever the caller does later to the arrays and pins it came from."""
        if self.repeat is not None:
            return self.repeat.snapshot()
        copied = self._copy
        return lambda: copied

    @functools.cached_property
    def _copy(self) -> "Batch":
        groups = self.groups
        if self.grids is not None:  # records were copied as they were read
            groups = groups.copied() if isinstance(groups, Ragged) else [group.copied() for group in groups]
        return replace(self, groups=groups, pins=deepcopy(self.pins), gold={})

    def take(self, rows: Ints) -> "Batch":
        """These examples, which are in order, without their ids."""
        places = np.full(self.size, -1)
        places[rows] = np.arange(len(rows))
        kept = (group.take(np.flatnonzero(places[group.rows] >= 0)) for group in self.groups)

        def picked(entries: Iterable[Any]) -> list[Any]:
            return list(compress(entries, (places >= 0).tolist()))

        return replace(
            self,
            size=len(rows),
            groups=[replace(group, rows=places[group.rows]) for group in kept if len(group.rows)],
            locate=lambda decision, row: self.locate(decision, int(rows[row])),
            ids=None,
            skips=self.skips and self.skips.take(rows),
            pins={name: picked(entries) for name, entries in self.pins.items()},
            gold={name: picked(entries) for name, entries in self.gold.items()},
            has_gold_row=None if self.has_gold_row is None else self.has_gold_row[rows],
            facts={name: values[rows] for name, values in self.facts.items()},
        )


def joined(chunks: Sequence[Batch]) -> Batch:
    """All the chunks of a run, as one batch."""
    starts = [0, *accumulate(chunk.size for chunk in chunks)]

    def locate(decision: str, row: int) -> str:
        at = bisect_right(starts, row) - 1
        return chunks[at].locate(decision, row - starts[at])

    def known(by_chunk: list[Mapping[str, Sequence[Any]]]) -> dict[str, list[Any]]:
        pairs = list(zip(chunks, by_chunk, strict=True))
        return {
            name: [entry for chunk, by_name in pairs for entry in by_name.get(name) or [None] * chunk.size]
            for name in dict.fromkeys(name for by_name in by_chunk for name in by_name)
        }

    return replace(
        chunks[0],
        size=starts[-1],
        groups=[
            replace(g, rows=g.rows + start) for chunk, start in zip(chunks, starts, strict=False) for g in chunk.groups
        ],
        locate=locate,
        ids=[each for chunk in chunks for each in chunk.ids or ()],
        pins=known([chunk.pins for chunk in chunks]),
        gold=known([chunk.gold for chunk in chunks]),
        has_gold_row=np.concatenate(
            [np.zeros(c.size, bool) if c.has_gold_row is None else c.has_gold_row for c in chunks]
        ),
        facts={name: _end_to_end([chunk.facts[name] for chunk in chunks]) for name in chunks[0].facts},
        skips=None,  # they have been applied to the scores and the gold
        partial=False,
    )


def _end_to_end(columns: list[Array]) -> Array:
    return np.concatenate(columns, dtype=None if len({column.dtype for column in columns}) == 1 else object)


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


def as_mask(value: Any, what: str) -> Bools:
    """Numbers are refused: an attention mask has 1 where a position is there, which is the opposite of our masks."""
    mask = as_array(value, what)
    are_truths = mask.dtype == bool or all(isinstance(each, bool | np.bool_) for each in mask.flat)
    if not are_truths:
        raise InputError(
            f"{what} must be boolean, and true for what is left out; for an attention mask, pass `mask == 0`"
        )
    return mask.astype(bool)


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
