"""Rows that are sorted into numbered sets."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...base.arrays import Ints, components, equal_groups, offsets, ranges, row_keys


class Sets:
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
