"""Join tables of scores by id, in the order of the first, with memory that does not grow with their rows."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.ids import ArrowIds
from .chunks import ArrayChunk, BadRow, Reject, as_json, rows_a_chunk
from .score_table import NO_ID, ScoreTable, hash_bins, id_codes, refuse_crowded, scores_at
from .spool import Rows, Spool, take

Item = TypeVar("Item")

CHUNKS_A_BIN = 2
_HASHES_A_BIN = 1 << 19


def ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The first item, which may take long, is made on the caller's thread, where Ctrl-C can stop it."""
    item = next(items, None)
    with ThreadPoolExecutor(1, "jointwise") as pool:
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()


def made_ahead(make: Callable[[int], Item], count: int) -> Generator[Item, None, None]:
    """The items numbered from 0, two being made at a time."""
    with ThreadPoolExecutor(2, "jointwise") as pool:
        running = deque(pool.submit(make, number) for number in range(min(count, 2)))
        for number in range(count):
            item = running.popleft().result()
            if number + 2 < count:
                running.append(pool.submit(make, number + 2))
            yield item


class _Left(NamedTuple):
    """This is a row that the join left without a match."""

    row: int  # in the first table; -1 if it has none there
    id: Any
    reason: str
    scores: dict[str, Floats]  # from the other tables


class Unmatched:
    """This holds the rows that a join leaves without a match.

    They wait in bins by position for their scores in the first table. Those that it lacks have the last bin.
    """

    def __init__(self, tables: Sequence[ScoreTable], spool: Spool, share: int) -> None:
        self._tables, self._spool, self._share = tables, spool, share

    def note(self, parts: Sequence[Rows], codes: Sequence[Ints], matched: Bools) -> None:
        by_code: dict[int, list[list[int]]] = defaultdict(lambda: [[] for _ in parts])
        for number, table_codes in enumerate(codes):
            for at in np.flatnonzero(~matched[table_codes]).tolist():
                by_code[int(table_codes[at])][number].append(at)
        left = [each for members in by_code.values() for each in self._of_one_id(parts, members)]
        if left:
            rows = np.array([each.row for each in left])
            bins = np.where(rows < 0, self._spool.bins - 1, rows // self._share)
            self._spool.add({"left": np.fromiter(left, object, len(left))}, bins)

    def _of_one_id(self, parts: Sequence[Rows], members: list[list[int]]) -> list[_Left]:
        having = [
            (table, rows, places) for table, rows, places in zip(self._tables, parts, members, strict=True) if places
        ]
        table, rows, (first, *_) = having[0]
        name = None if rows["fault"][first] == NO_ID else rows["id"][first].as_py()
        where = f"row {rows['row'][first] + 1} of {table.path}"
        reason = next(self._reasons(having, members, name, where))
        left = []
        for repeat in range(max(map(len, members))):
            row = int(parts[0]["row"][members[0][repeat]]) if repeat < len(members[0]) else -1
            scores: dict[str, Floats] = {}
            for _, rows, places in having:
                if repeat < len(places):
                    scores |= scores_at(rows, places[repeat])
            left.append(_Left(row, name, reason, scores))
        return left

    def _reasons(
        self, having: Sequence[tuple[ScoreTable, Rows, list[int]]], members: list[list[int]], name: object, where: str
    ) -> Iterator[str]:
        """Why an id has no match: a row of it is faulty, a table has it twice, or a table lacks it."""
        for table, rows, places in having:
            yield from (table.complaint(rows["row"][at], rows["fault"][at]) for at in places if rows["fault"][at])
        for table, rows, places in having:
            if len(places) > 1:
                first, second = rows["row"][places[:2]] + 1
                yield f"{table.path}: the id {name!r} is in both row {first} and row {second}"
        for table, places in zip(self._tables, members, strict=True):
            if not places:
                yield f"{table.path} has no row for the id {name!r}, which is in {where}"

    def reject(self, reject: Reject, whole_ids: bool) -> None:
        """In the order of the first table, and then those that it lacks."""
        labels = {name: names for table in self._tables for name, names in table.labels.items()}
        first_table = self._tables[0].rows(self._share, whole_ids)
        for number in range(self._spool.bins):
            rows = next(first_table, {}) if self._spool.sizes[number:-1].any() else {}
            for left in sorted(self._spool.read(number).get("left", ()), key=lambda left: left.row):
                first_scores = scores_at(rows, left.row % self._share) if left.row >= 0 else {}
                reject(BadRow(left.id, left.reason, as_json(first_scores | left.scores, labels)))


class _Bin(NamedTuple):
    """This is one bin of a join, with its rows from every table."""

    parts: list[Rows]  # by table
    codes: list[Ints]  # by table, a number for each row's id
    matched: Bools  # by that number, whether every table has the id once


class TableJoin:
    """This joins tables of scores by id, and gives them as chunks."""

    def __init__(
        self, tables: Sequence[ScoreTable], shared: Mapping[str, Floats], reject: Reject, most_a_chunk: int
    ) -> None:
        self._tables, self._shared, self._reject = tables, shared, reject
        self._labels = {name: labels for table in tables for name, labels in table.labels.items()}
        self._whole_ids = all(table.has_whole_ids for table in tables)
        self._step = min(rows_a_chunk(sum(table.width for table in tables)), most_a_chunk)
        self._most_rows = max(table.sheet.most_rows for table in tables)

    def chunks(self) -> Generator[ArrayChunk, None, None]:
        runs = self._as_they_lie() if self._line_up() else self._reordered()
        with closing(runs), closing(ahead(runs)) as early:
            for rows in early:
                yield self._chunk(self._sound(rows))

    def _line_up(self) -> bool:
        """Whether all list the same ids in the same order, and none twice. Then they need only be read side by side."""
        streams = zip_longest(*(table.keys(self._step, self._whole_ids) for table in self._tables))
        with Spool(self._most_rows // _HASHES_A_BIN + 1, _HASHES_A_BIN) as hashes, closing(ahead(streams)) as early:
            for first, *others in early:
                if first is None or not all(other and other["id"].equals(first["id"]) for other in others):
                    return False
                hashes.add({"hash": first["hash"]}, first["hash"] % hashes.bins)
            refuse_crowded(hashes, _HASHES_A_BIN, self._tables[0].path)
            return all(np.diff(np.sort(hashes.read(number).get("hash", []))).all() for number in range(hashes.bins))

    def _as_they_lie(self) -> Generator[Rows, None, None]:
        streams = [table.rows(self._step, self._whole_ids) for table in self._tables]
        for parts in zip(*streams, strict=True):
            yield {"id": parts[0]["id"], **_side_by_side(parts)}

    def _reordered(self) -> Generator[Rows, None, None]:
        """The first table is read as it lies, beside the rows of the others that `_match` has put in its order."""
        share = CHUNKS_A_BIN * self._step
        with Spool(self._most_rows // share + 1, share) as by_position:
            self._match(by_position, share)
            others: Rows = {}
            for number, first in enumerate(self._tables[0].rows(self._step, self._whole_ids)):
                if number % CHUNKS_A_BIN == 0:
                    others = by_position.read(number // CHUNKS_A_BIN)
                    places = np.full(share, -1)
                    first_rows = others.get(("row", 0), np.zeros(0, int))
                    places[first_rows % share] = np.arange(len(first_rows))
                members = places[first["row"] % share]
                if members.min() < 0:
                    first = take(first, np.flatnonzero(members >= 0))
                    members = members[members >= 0]
                if len(members):
                    yield {"id": first["id"], **take(others, members), **_side_by_side([first])}

    def _match(self, by_position: Spool, share: int) -> None:
        """Bins by the id's hash bring each example's rows together. The first table sends only its keys."""
        bins = by_position.bins
        with ExitStack() as stack:
            by_hash = [stack.enter_context(Spool(bins, share)) for _ in self._tables]
            unmatched = Unmatched(self._tables, stack.enter_context(Spool(bins + 1, share)), share)
            for number, (table, spool) in enumerate(zip(self._tables, by_hash, strict=True)):
                stream = (table.rows if number else table.keys)(share, self._whole_ids)
                for rows in stack.enter_context(closing(ahead(stream))):
                    spool.add(rows, hash_bins(rows, bins))
                spool.flush()
                refuse_crowded(spool, share, table.path)
            coded = made_ahead(lambda number: _coded([spool.read(number) for spool in by_hash]), bins)
            for parts, codes, matched in filter(None, stack.enter_context(closing(coded))):
                unmatched.note(parts, codes, matched)
                if matched.any():
                    rows = _side_by_side(
                        [_by_code(*coded_part, matched) for coded_part in zip(parts, codes, strict=True)]
                    )
                    by_position.add(rows, rows["row", 0] // share)
            unmatched.reject(self._reject, self._whole_ids)

    def _sound(self, rows: Rows) -> Rows:
        faults = np.array([rows["fault", number] for number in range(len(self._tables))])
        for at in np.flatnonzero(faults.any(axis=0)).tolist():
            number = int(np.flatnonzero(faults[:, at])[0])
            reason = self._tables[number].complaint(rows["row", number][at], faults[number, at])
            name = None if faults[number, at] == NO_ID else rows["id"][at].as_py()
            self._reject(BadRow(name, reason, as_json(scores_at(rows, at), self._labels)))
        return take(rows, np.flatnonzero(~faults.any(axis=0))) if faults.any() else rows

    def _chunk(self, rows: Rows) -> ArrayChunk:
        return ArrayChunk(
            ids=ArrowIds(rows["id"]),
            scores={name: rows[name,] for name in self._labels},
            origins={
                name: (str(table.path), rows["row", at])
                for at, table in enumerate(self._tables)
                for name in table.labels
            },
            labels=self._labels,
            shared=self._shared,
        )


def _coded(parts: list[Rows]) -> _Bin | None:
    if not any(parts):
        return None
    no_ids = next(filter(None, parts))["id"][:0]
    codes, distinct = id_codes([rows.get("id", no_ids) for rows in parts])
    for number, rows in enumerate(parts):
        nameless = np.flatnonzero(rows.get("fault", np.zeros(0)) == NO_ID)
        if len(nameless):  # each stands alone
            codes[number] = codes[number].copy()
            codes[number][nameless] = distinct + np.arange(len(nameless))
            distinct += len(nameless)
    is_there_once = [np.bincount(part_codes, minlength=distinct) == 1 for part_codes in codes]
    return _Bin(parts, codes, np.logical_and.reduce(is_there_once))


def _by_code(rows: Rows, codes: Ints, matched: Bools) -> Rows:
    places = np.empty(len(matched), int)
    places[codes] = np.arange(len(codes))
    return take({name: column for name, column in rows.items() if name != "id"}, places[matched])


def _side_by_side(parts: Sequence[Rows]) -> Rows:
    """The same examples' scores from each table as one, with "row" and "fault" under (name, the table's number)."""
    rows: Rows = {}
    for number, part in enumerate(parts):
        rows |= {name: values for name, values in part.items() if isinstance(name, tuple)}
        rows |= {(name, number): part[name] for name in ("row", "fault")}
    return rows
