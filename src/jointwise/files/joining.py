"""Join tables of scores by id, in the order of the first, with memory that does not grow with their rows."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, equal_groups
from ..errors import InputError
from ..tabular.sheet import as_numpy
from .ahead import ahead
from .chunks import ArrayChunk, ArrowIds, BadRow, Reject, as_json, rows_a_chunk
from .score_table import NO_ID, ScoreTable
from .spool import Rows, Spool, take

CHUNKS_A_BIN = 2
_HASHES_A_BIN = 1 << 19
_FULLEST_BIN = 8  # times its share: only a great many rows with one id can fill a bin further


def id_codes(ids: Sequence[Any]) -> tuple[list[Ints], int]:
    """For arrays of ids: a number for each id that is the same in all of them, and how many there are."""
    import pyarrow as pa

    encoded = pa.concat_arrays(ids).dictionary_encode()
    return np.split(as_numpy(encoded.indices), np.cumsum([len(own) for own in ids])[:-1]), len(encoded.dictionary)


def refuse_crowded(spool: Spool, share: int, source: object) -> None:
    if spool.sizes.max() > _FULLEST_BIN * share + 100_000:
        raise InputError(f"{source}: a great many rows have the same id; name the column of ids with --id-column")


class Join:
    def __init__(self, tables: Sequence[ScoreTable], shared: Mapping[str, Floats], reject: Reject) -> None:
        self._tables, self._shared, self._reject = tables, shared, reject
        self._labels = {name: labels for table in tables for name, labels in table.labels.items()}
        self._whole_ids = all(table.has_whole_ids for table in tables)
        self._step = rows_a_chunk(sum(table.width for table in tables))
        self._most_rows = max(table.sheet.most_rows for table in tables)

    def chunks(self) -> Generator[ArrayChunk, None, None]:
        with (
            closing(self._as_they_lie() if self._line_up() else self._reordered()) as runs,
            closing(ahead(runs)) as early,
        ):
            for rows in early:
                chunk = self._chunk(self._sound(rows))
                for start in range(0, len(chunk.ids), self._step):
                    yield chunk.part(slice(start, start + self._step))

    def _as_they_lie(self) -> Generator[Rows, None, None]:
        streams = [table.rows(self._step, self._whole_ids) for table in self._tables]
        yield from map(_side_by_side, zip(*streams, strict=True))

    def _line_up(self) -> bool:
        """Whether all list the same ids in the same order, and none twice. Then they need only be read side by side."""
        streams = [(keys for keys, _ in table.keyed([], self._step, self._whole_ids)) for table in self._tables]
        with Spool(self._most_rows // _HASHES_A_BIN + 1, _HASHES_A_BIN) as hashes:
            for first, *others in zip_longest(*streams):
                if first is None or not all(other and other["id"].equals(first["id"]) for other in others):
                    return False
                hashes.add({"hash": first["hash"]}, first["hash"] % hashes.bins)
            refuse_crowded(hashes, _HASHES_A_BIN, self._tables[0].path)
            return all(np.diff(np.sort(hashes.read(number).get("hash", []))).all() for number in range(hashes.bins))

    def _reordered(self) -> Generator[Rows, None, None]:
        """Bins by the id's hash bring each example's rows together, and bins by position put them back in order."""
        share = CHUNKS_A_BIN * self._step
        bins = self._most_rows // share + 1
        with ExitStack() as stack:
            by_position, *by_hash = (stack.enter_context(Spool(bins, share)) for _ in range(len(self._tables) + 1))
            for table, spool in zip(self._tables, by_hash, strict=True):
                for rows in table.rows(self._step, self._whole_ids):
                    for at in np.flatnonzero(rows["fault"] == NO_ID).tolist():
                        self._reject(BadRow(None, table.complaint(rows["row"][at], NO_ID), self._input([rows], at)))
                    if (rows["fault"] == NO_ID).any():
                        rows = take(rows, np.flatnonzero(rows["fault"] != NO_ID))
                    spool.add(rows, rows.pop("hash") % bins)
                refuse_crowded(spool, share, table.path)
            for number in range(bins):
                if rows := self._matched([spool.read(number) for spool in by_hash]):
                    by_position.add(rows, rows["row", 0] // share)
            for number in range(bins):
                if rows := by_position.read(number):
                    yield take(rows, np.argsort(rows["row", 0]))

    def _matched(self, parts: list[Rows]) -> Rows:
        """The examples that have one row in every table. The rest are rejected."""
        if not any(parts):
            return {}
        no_ids = next(filter(None, parts))["id"][:0]
        codes, distinct = id_codes([rows.get("id", no_ids) for rows in parts])
        once = np.logical_and.reduce([np.bincount(own, minlength=distinct) == 1 for own in codes])
        members: list[dict[int, Ints]] = []
        for own in codes:
            unmatched = np.flatnonzero(~once[own])
            members.append({int(own[unmatched[same[0]]]): unmatched[same] for same in equal_groups(own[unmatched])})
        for code in np.flatnonzero(~once).tolist():
            self._reject_unmatched(
                [take(rows, own[code]) if code in own else {} for rows, own in zip(parts, members, strict=True)]
            )
        if not once.any():
            return {}
        places = np.empty((len(parts), distinct), int)
        for own, place in zip(codes, places, strict=True):
            place[own] = np.arange(len(own))
        for rows in parts[1:]:
            del rows["id"]
        return _side_by_side([take(rows, place[once]) for rows, place in zip(parts, places, strict=True)])

    def _reject_unmatched(self, parts: list[Rows]) -> None:
        having = [(table, rows) for table, rows in zip(self._tables, parts, strict=True) if rows]
        name = having[0][1]["id"][0].as_py()
        reasons = [table.complaint(rows["row"][0], rows["fault"][0]) for table, rows in having if rows["fault"][0]]
        reasons += [
            f"{table.path}: the id {name!r} is in both row {rows['row'][0] + 1} and row {rows['row'][1] + 1}"
            for table, rows in having
            if len(rows["row"]) > 1
        ]
        where = f"row {having[0][1]['row'][0] + 1} of {having[0][0].path}"
        reasons += [
            f"{table.path} has no row for the id {name!r}, which is in {where}"
            for table, rows in zip(self._tables, parts, strict=True)
            if not rows
        ]
        for repeat in range(max(len(rows["row"]) for _, rows in having)):
            self._reject(
                BadRow(name, reasons[0], self._input([r for _, r in having if repeat < len(r["row"])], repeat))
            )

    def _sound(self, rows: Rows) -> Rows:
        faults = np.array([rows["fault", number] for number in range(len(self._tables))])
        for at in np.flatnonzero(faults.any(axis=0)).tolist():
            number = int(np.flatnonzero(faults[:, at])[0])
            reason = self._tables[number].complaint(rows["row", number][at], faults[number, at])
            name = None if faults[number, at] == NO_ID else rows["id"][at].as_py()
            self._reject(BadRow(name, reason, self._input([rows], at)))
        return take(rows, np.flatnonzero(~faults.any(axis=0))) if faults.any() else rows

    def _input(self, parts: Sequence[Rows], at: int) -> str:
        return as_json(
            {name: rows[name,][at] for rows in parts for name in self._labels if (name,) in rows}, self._labels
        )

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


def _side_by_side(parts: Sequence[Rows]) -> Rows:
    """The same examples' rows from each table as one, with "row" and "fault" under (name, the table's number)."""
    rows = {"id": parts[0]["id"]}
    for number, own in enumerate(parts):
        rows |= {name: values for name, values in own.items() if isinstance(name, tuple)}
        rows |= {(name, number): own[name] for name in ("row", "fault")}
    return rows
