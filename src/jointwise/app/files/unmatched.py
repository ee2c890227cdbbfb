"""The rows that a join leaves over, each with the reason why."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from .chunks import BadRow, Reject, as_json
from .score_table import NO_ID, ScoreTable, scores_at
from .spool import Rows, Spool


class _Left(NamedTuple):
    row: int  # in the first table; -1 if it has none there
    id: Any
    reason: str
    scores: dict[str, Floats]  # from the other tables


class Unmatched:
    """They wait in bins by position for their scores in the first table. Those that it lacks have the last bin."""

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
        reasons = [
            t.complaint(r["row"][at], r["fault"][at]) for t, r, places in having for at in places if r["fault"][at]
        ]
        reasons += [
            f"{t.path}: the id {name!r} is in both row {r['row'][places[0]] + 1} and row {r['row'][places[1]] + 1}"
            for t, r, places in having
            if len(places) > 1
        ]
        lacking = (t for t, places in zip(self._tables, members, strict=True) if not places)
        reasons += [f"{t.path} has no row for the id {name!r}, which is in {where}" for t in lacking]
        return [
            _Left(
                int(parts[0]["row"][members[0][repeat]]) if repeat < len(members[0]) else -1,
                name,
                reasons[0],
                {
                    n: s
                    for _, r, places in having
                    if repeat < len(places)
                    for n, s in scores_at(r, places[repeat]).items()
                },
            )
            for repeat in range(max(map(len, members)))
        ]

    def reject(self, reject: Reject, whole_ids: bool) -> None:
        """In the order of the first table, and then those that it lacks."""
        labels = {name: names for table in self._tables for name, names in table.labels.items()}
        first_table = self._tables[0].rows(self._share, whole_ids)
        for number in range(self._spool.bins):
            rows = next(first_table, {}) if self._spool.sizes[number:-1].any() else {}
            for left in sorted(self._spool.read(number).get("left", ()), key=lambda left: left.row):
                first_scores = scores_at(rows, left.row % self._share) if left.row >= 0 else {}
                reject(BadRow(left.id, left.reason, as_json(first_scores | left.scores, labels)))
