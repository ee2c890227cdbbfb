"""Tell whether rows are those that some weights were fitted on, from a few of their checksums."""

import zlib

import numpy as np

from ...base.arrays import Array, Ints
from ...decoding.inputs.batch import Batch

_KEPT = 16


def _checksums(batch: Batch) -> Ints:
    """Of the scores in float32, so that they are the same from any file."""
    sums: list[int] = []
    for group in batch.groups:
        blocks = [_numbers(block.by_code()).reshape(len(group.rows), -1) for block in group.blocks.values()]
        with np.errstate(over="ignore"):
            sums += map(zlib.crc32, np.ascontiguousarray(np.concatenate(blocks, axis=1), np.float32))
    return np.array(sums, np.int64)


def _numbers(values: Array) -> Array:
    """With those of a decision's several models side by side."""
    return np.stack([values[name] for name in values.dtype.names], axis=-1) if values.dtype.names else values


def sketch(batch: Batch) -> str:
    """The least checksums that occur once: a sample of the rows, which any large part of them has some of."""
    sums, counts = np.unique(_checksums(batch), return_counts=True)
    # Where most rows repeat, as with votes, new rows would repeat the others too.
    kept = sums[counts == 1][:_KEPT] if 2 * np.count_nonzero(counts == 1) > batch.size else sums[:0]
    return kept.astype(">u4").tobytes().hex()


def share_seen(fitted: object, batch: Batch) -> float:
    """About what share of the rows with this sketch are in the batch."""
    kept = [int(fitted[at : at + 8], 16) for at in range(0, len(fitted), 8)] if isinstance(fitted, str) else []
    return float(np.isin(kept, _checksums(batch)).mean()) if kept else 0.0
