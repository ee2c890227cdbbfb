"""Tables with an id in each row, streamed as arrays, and the bins into which their ids are dealt."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array, Floats, Ints
from ...base.errors import InputError
from ...base.tabular.sheet import Sheet, as_numpy
from ...decoding.inputs.headers import ScoreColumns
from .spool import Rows, Spool

NO_ID = -1  # as a row's fault; a ragged row's is its number of fields

_FULLEST_BIN = 8  # times its share: only a great many rows with one id can fill a bin further


def scores_at(rows: Rows, at: int) -> dict[str, Floats]:
    """One row's scores by decision."""
    return {key[0]: np.array(values[at]) for key, values in rows.items() if isinstance(key, tuple) and len(key) == 1}


class KeyedTable:
    """A keyed table gives each row an "id", the id's "hash", a "row" number and a "fault", which is 0 if sound."""

    def __init__(self, sheet: Sheet, key: str) -> None:
        self.sheet, self.path, self._key = sheet, sheet.path, key

    @property
    def has_whole_ids(self) -> bool:
        return self.sheet.as_whole_number(self._key) is not None

    def keyed(self, expressions: Sequence[str], rows: int, whole_ids: bool) -> Iterator[tuple[Rows, list[Any]]]:
        """Those four columns, and beside them the expressions' values."""
        whole = self.sheet.as_whole_number(self._key) if whole_ids else None
        ids = f"coalesce({whole}, 0)" if whole else self.sheet.as_text(self._key)
        lacking = f"{whole} IS NULL" if whole else f"{ids} = ''"
        fault = f"CASE WHEN {lacking} THEN {NO_ID} ELSE {self.sheet.ragged} END"
        done = 0
        for batch in self.sheet.stream([ids, f"(hash({ids}) >> 1)::BIGINT", fault, *expressions], rows):
            id_values, hashes, faults, *values = batch.columns
            numbers = np.arange(done, done + len(batch))
            done += len(batch)
            yield {"id": id_values, "hash": as_numpy(hashes), "row": numbers, "fault": as_numpy(faults)}, values

    def keys(self, rows: int, whole_ids: bool) -> Iterator[Rows]:
        return (keys for keys, _ in self.keyed([], rows, whole_ids))

    def complaint(self, row: int, fault: int) -> str:
        return f"{self.path}, row {row + 1}: {'the id is empty' if fault == NO_ID else self.sheet.misfit(int(fault))}"


class ScoreTable(KeyedTable):
    """This is a table of scores with a row for each example."""

    def __init__(self, sheet: Sheet, key: str, columns: dict[str, ScoreColumns]) -> None:
        super().__init__(sheet, key)
        self.columns = columns
        self.labels = {name: score_columns.labels for name, score_columns in columns.items()}
        self.width = sum(len(score_columns.names) for score_columns in columns.values())

    def rows(self, rows: int, whole_ids: bool = False) -> Iterator[Rows]:
        """Each decision's scores are under the key (name,), which no other column can have."""
        expressions = {name: self._expressions(columns) for name, columns in self.columns.items()}
        for keys, values in self.keyed([each for sql in expressions.values() for each in sql], rows, whole_ids):
            left = iter(values)
            for name, sql in expressions.items():
                cells = [next(left) for _ in sql]
                keys[name,] = self.sheet.as_matrix(cells) if self.labels[name] else as_objects(cells[0])
            yield keys

    def _expressions(self, columns: ScoreColumns) -> list[str]:
        """For numbers; or for the text of a column of votes, which has no labels."""
        return self.sheet.as_numbers(columns.names) if columns.labels else [self.sheet.as_text(columns.names[0])]


def as_objects(texts: Any) -> Array:
    """An Arrow column of text as an array. Labels repeat, so each is made a Python object once."""
    encoded = texts.dictionary_encode()
    objects: Array = np.array(encoded.dictionary.to_pylist(), object)[as_numpy(encoded.indices)]
    return objects


def hash_bins(rows: Rows, bins: int) -> Ints:
    """Take the rows' hashes out, and give each row's bin. Rows with no id, which may be many, are spread over all."""
    numbers: Ints = np.remainder(np.where(rows["fault"] == NO_ID, rows["row"], rows.pop("hash")), bins)
    return numbers


def id_codes(ids: Sequence[Any]) -> tuple[list[Ints], int]:
    """For arrays of ids: a number for each id that is the same in all of them, and how many there are."""
    import pyarrow as pa

    encoded = pa.concat_arrays(ids).dictionary_encode()
    return np.split(as_numpy(encoded.indices), np.cumsum([len(array) for array in ids])[:-1]), len(encoded.dictionary)


def refuse_crowded(spool: Spool, share: int, source: object) -> None:
    if spool.sizes.max() > _FULLEST_BIN * share + 100_000:
        raise InputError(f"{source}: a great many rows have the same id; name the column of ids with --id-column")
