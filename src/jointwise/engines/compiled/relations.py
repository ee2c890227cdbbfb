"""Sparse tables over label codes, and the join that eliminates a variable from them."""

import math
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Ints, offsets, ranges, row_keys, runs


class OverBudget(Exception):
    """The plan would be too large. `origin` is the rule that it grew from, if one is known."""

    origin: str | None = None


DEADLINE = ContextVar("deadline", default=math.inf)  # of the compiling on this thread, on the monotonic clock


def is_late() -> bool:
    return time.monotonic() > DEADLINE.get()


@dataclass(frozen=True, eq=False)
class Relation:
    """The allowed rows of a table. Equal relations are one object, so repeated structure is joined only once."""

    rows: Ints  # [row, column]
    entries: Ints | None  # the slot, within a block of scores, that each row adds; None if it only allows
    sizes: tuple[int, ...]
    density: float


def all_rows(sizes: Sequence[int]) -> Ints:
    return np.indices(sizes, np.int32).reshape(len(sizes), math.prod(sizes)).T


class Recipe(NamedTuple):
    """One elimination, up to where its blocks lie: slot i reduces rows starts[i]:starts[i + 1]."""

    message: Relation
    starts: Ints
    indexes: Ints  # [row, term]: the slot within each scored input's block
    peak: int  # the most rows held while joining, with wide ones counted several times


# The inputs of an elimination: each relation with the join's columns that it covers.
Bucket = tuple[tuple[Relation, tuple[int, ...]], ...]


class Relations:
    """Interns relations and remembers eliminations, across all the shapes of one schema."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Relation] = {}
        self._recipes: dict[tuple[Bucket, tuple[int, ...]], Recipe] = {}
        self.cells = 0  # how much is held

    def intern(self, rows: Array, sizes: Sequence[int], entries: Array | None = None) -> Relation:
        data = np.asarray(rows, np.int32).tobytes()
        slots = None if entries is None else np.asarray(entries, np.int32).tobytes()
        key = (len(rows), tuple(sizes), data, slots)
        if key not in self._known:
            self.cells += rows.size + 100
            self._known[key] = Relation(
                np.frombuffer(data, np.int32).reshape(rows.shape),
                None if slots is None else np.frombuffer(slots, np.int32),
                tuple(sizes),
                len(rows) / math.prod(sizes),
            )
        return self._known[key]

    def eliminate(self, bucket: Bucket, kept: tuple[int, ...], most_rows: int) -> Recipe:
        """Join the bucket and project it onto the kept columns."""
        if (bucket, kept) not in self._recipes:
            recipe = self._recipes[bucket, kept] = self._eliminate(bucket, kept, most_rows)
            self.cells += recipe.indexes.size
        recipe = self._recipes[bucket, kept]
        if recipe.peak > most_rows:  # as it would have been without the memory of it
            raise OverBudget
        return recipe

    def _eliminate(self, bucket: Bucket, kept: tuple[int, ...], most_rows: int) -> Recipe:
        columns, picks, peak = _join(bucket, most_rows)
        sizes = {column: size for relation, scope in bucket for column, size in zip(scope, relation.sizes, strict=True)}
        rest = np.array([columns[column] for column in kept], np.int32).reshape(len(kept), len(picks[0])).T
        order, starts = runs(row_keys(rest))
        # With slots in order of their number of rows, the kernel's branches are predictable.
        counts = np.diff(starts)
        by_count = np.argsort(counts, kind="stable")
        order, starts = order[ranges(starts[by_count], counts[by_count])], offsets(counts[by_count])
        terms = [each.entries[picks[at][order]] for at, (each, _) in enumerate(bucket) if each.entries is not None]
        # Helpers are determined by the decisions, so a join of tables with no scores has one row a slot.
        entries = np.arange(len(starts) - 1) if terms else None
        message = self.intern(rest[order[starts[:-1]]], [sizes[column] for column in kept], entries)
        indexes = np.array(terms, np.int32).reshape(len(terms), len(order)).T
        return Recipe(message, starts.astype(np.int32), np.ascontiguousarray(indexes), peak)


def _join(bucket: Bucket, most_rows: int) -> tuple[dict[int, Ints], dict[int, Ints], int]:
    """The joined rows by column, the row of each input that they come from, and the largest size on the way."""
    widest = max(range(len(bucket)), key=lambda at: len(bucket[at][1]))
    relation, scope = bucket[widest]
    columns: dict[int, Ints] = dict(zip(scope, relation.rows.T, strict=True))
    picks: dict[int, Ints] = {widest: np.arange(len(relation.rows))}
    rows = peak = len(relation.rows)
    # Tables that only filter go before those that multiply.
    for at in sorted(set(range(len(bucket))) - {widest}, key=lambda at: (len(set(bucket[at][1]) - columns.keys()), at)):
        relation, scope = bucket[at]
        shared = [position for position, column in enumerate(scope) if column in columns]
        ours = np.stack([columns[scope[position]] for position in shared], axis=1)
        keys = row_keys(np.concatenate([ours, relation.rows[:, shared]]))
        order = np.argsort(keys[rows:], kind="stable")
        theirs = keys[rows:][order]
        first = np.searchsorted(theirs, keys[:rows])
        matches = np.searchsorted(theirs, keys[:rows], "right") - first
        rows = int(matches.sum())
        peak = max(peak, rows * (1 + (2 * len(picks) + len(columns) + len(scope)) // 8))
        if peak > most_rows:
            raise OverBudget
        if (matches != 1).any():
            repeated = np.repeat(np.arange(len(matches)), matches)
            columns = {column: codes[repeated] for column, codes in columns.items()}
            picks = {source: pick[repeated] for source, pick in picks.items()}
            first = ranges(first, matches)
        picks[at] = order[first]
        columns |= {
            column: relation.rows[picks[at], place] for place, column in enumerate(scope) if column not in columns
        }
    return columns, picks, peak
