"""Sort a batch's rows into groups by their facts, and say what a batch must be for rules across them."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...base.arrays import Array, Ints, components, equal_groups, offsets, ranges, row_keys
from ...base.errors import InputError, JointwiseWarning, TooLargeError, listing
from ...schema.model import Model
from ..inputs.batch import Batch, Group, OnFault, refuse

MOST_SCORES = 50_000_000


class Sets:
    """These are rows sorted into numbered sets."""

    def __init__(self, numbers: Ints) -> None:
        """`numbers` has the set of each row, or -1."""
        self.numbers, self.sizes = numbers, np.bincount(numbers + 1)[1:]
        shift = len(numbers).bit_length()  # sorting these keys is several times as fast as a stable argsort
        keys = np.sort(numbers.astype(np.int64) << shift | np.arange(len(numbers)))
        self.rows, self.starts = keys[len(keys) - self.sizes.sum() :] & (1 << shift) - 1, offsets(self.sizes)

    def members(self, sets: Ints) -> Ints:
        return self.rows[ranges(self.starts[sets], self.sizes[sets])]

    def of(self, number: int) -> Ints:
        return self.rows[self.starts[number] : self.starts[number + 1]]

    def alike(self, sets: Ints, marks: Ints | None) -> Iterator[tuple[Ints, Ints]]:
        """Those whose rows have the same marks in the same order, with their rows as [set, position]."""
        for same_size in equal_groups(self.sizes[sets].astype(np.min_scalar_type(self.sizes.max(initial=0)))):
            numbers = sets[same_size]
            rows = self.rows[self.starts[numbers, None] + np.arange(self.sizes[numbers[0]])]
            if marks is None or len(numbers) == 1:
                yield numbers, rows
            else:
                yield from ((numbers[same], rows[same]) for same in equal_groups(row_keys(marks[rows])))


def linked(size: int, partitions: Sequence[tuple[Sets, Ints]]) -> Ints:
    """Number the rows so that those in any of the chosen sets of each partition get the same number."""
    if len(partitions) == 1 and partitions[0][0].sizes[partitions[0][1]].sum() == size:
        return partitions[0][0].numbers
    rows = [np.zeros(0, int), *(sets.members(chosen) for sets, chosen in partitions)]
    firsts = [rows[0], *(sets.rows[sets.starts[chosen]].repeat(sets.sizes[chosen]) for sets, chosen in partitions)]
    least = components(size, np.concatenate(rows), np.concatenate(firsts))
    numbers: Ints = (np.cumsum(least == np.arange(size)) - 1)[least]
    return numbers


def numbered(values: Array) -> Ints:
    """A number from 0 for each distinct value; -1 for None and NaN."""
    if (
        values.dtype.kind == "i"
        and values.ndim == 1
        and len(values)
        and 0 <= values.min() <= values.max() < len(values)
    ):
        seen = np.zeros(values.max() + 1, bool)
        seen[values] = True
        ranks: Ints = (np.cumsum(seen, dtype=np.int32) - 1).take(values)
        return ranks
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError):
        found: Ints = pa.array(values, from_pandas=True).dictionary_encode().indices.fill_null(-1).to_numpy()
        return found
    numbers = {"null": -1, "NaN": -1}
    plain = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    texts = (json.dumps(value, default=lambda each: each.tolist()) for value in plain)
    return np.array([numbers.setdefault(text, len(numbers) - 2) for text in texts])


def require_facts(batch: Batch, names: Sequence[str]) -> None:
    for name in (name for name in names if name not in batch.facts):
        raise InputError(f"a rule across rows needs the fact {name!r}, which is missing from `given`")


def grouping_column(batch: Batch, name: str, on_fault: OnFault = refuse) -> Ints:
    column = numbered(batch.facts[name])
    for row in np.flatnonzero(column < 0).tolist():
        advice = "give a row that stands alone a value of its own"
        on_fault(row, f"{batch.locate('', row)}: the fact {name!r} is empty, but it groups the rows; {advice}")
    return column


def group_numbers(batch: Batch, by: Sequence[str]) -> Ints:
    columns = [grouping_column(batch, name) for name in by]
    if len(columns) > 1:
        return numbered(row_keys(np.column_stack(columns)))
    return columns[0] if columns else np.zeros(batch.size, np.int32)


def group_name(batch: Batch, by: Sequence[str], row: int) -> dict[str, object]:
    return {name: batch.facts[name][row : row + 1].tolist()[0] for name in by}


def shared_facts(model: Model) -> tuple[str, ...]:
    """Rows that differ in any of these are never tied."""
    return tuple(name for name in model.across[0].by if all(name in rule.by for rule in model.across))


def warn_of_across(model: Model, what: str) -> None:
    if model.across:
        names = listing(rule.spec.name for rule in model.across)
        warnings.warn(f"{what} take each row alone, so only decoding keeps {names}", JointwiseWarning, 3)


def scores_in(batch: Batch) -> int:
    return sum(block.values.size for group in batch.groups for block in group.blocks.values())


def refuse_too_many(scores: int) -> None:
    if scores > MOST_SCORES:
        raise TooLargeError(
            f"rows that rules tie together are decoded at once, up to {MOST_SCORES:,} scores; split them by a fact "
            "that every `across` names"
        )


def regrouped(batch: Batch) -> Batch:
    """With one group for each shape, where joined chunks have one each."""
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in batch.groups:
        orders = [None if block.codes is None else block.codes.tobytes() for block in group.blocks.values()]
        alike[group.shape, *orders, *(tables.shape[1:] for tables in group.factors.values())].append(group)
    return replace(batch, groups=[same[0] if len(same) == 1 else _stacked(same) for same in alike.values()])


def _stacked(groups: list[Group]) -> Group:
    first = groups[0]
    blocks = {
        name: block._replace(values=np.concatenate([group.blocks[name].values for group in groups]))
        for name, block in first.blocks.items()
    }
    factors = {
        name: np.concatenate(
            [np.broadcast_to(each.factors[name], (len(each.rows), *tables.shape[1:])) for each in groups]
        )
        for name, tables in first.factors.items()
    }
    labels = {name: [example for group in groups for example in group.labels[name]] for name in first.labels}
    return Group(first.shape, np.concatenate([group.rows for group in groups]), blocks, factors, labels)


def tied_sets(model: Model, batch: Batch) -> Sets:
    """The sets of rows that the rules across rows tie together, directly or through other rows."""
    require_facts(batch, model.across_facts)
    partitions = [Sets(group_numbers(batch, by)) for by in {rule.by for rule in model.across}]
    return Sets(linked(batch.size, [(groups, np.arange(len(groups.sizes))) for groups in partitions]))
