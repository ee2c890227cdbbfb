"""What joins and pivots both ask of a bin of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError
from ...base.tabular.sheet import as_numpy
from .score_table import NO_ID
from .spool import Rows, Spool

_FULLEST_BIN = 8  # times its share: only a great many rows with one id can fill a bin further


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
