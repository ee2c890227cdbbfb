"""A BIO chain of 17 tags with transition scores, on synthetic emissions."""

from collections.abc import Iterator

import numpy as np
import torch
from measure import Row, agree, costs, faster, timed
from torchcrf import CRF

import jointwise as jw

TAGS = ["O", *(f"{role}-{kind}" for kind in "abcdefgh" for role in "BI")]
SCHEMA = jw.Schema(
    decisions={"tag": jw.Decision(labels=TAGS, over=["token"], input="scores")},
    factors={"transition": jw.Factor(for_="t in token", between="tag[t], tag[t + 1]")},
    rules=["bio(tag)"],
)


def masked_crf(transitions: np.ndarray) -> CRF:
    crf = CRF(len(TAGS), batch_first=True).requires_grad_(False)
    inside = np.array([tag.startswith("I") for tag in TAGS])
    other_type = np.array([[before[2:] != after[2:] for after in TAGS] for before in TAGS])
    crf.transitions.copy_(torch.from_numpy(np.where(inside & other_type, -np.inf, transitions)))
    crf.start_transitions.copy_(torch.from_numpy(np.where(inside, -np.inf, 0)))
    crf.end_transitions.zero_()
    return crf


def compare(lengths: np.ndarray) -> tuple[float, float, float]:
    """The time of a decoder's first call, of a later one, and of pytorch-crf."""
    rng = np.random.default_rng(0)
    emissions = rng.standard_normal((len(lengths), lengths.max(), len(TAGS)), np.float32)
    transitions = rng.standard_normal((len(TAGS), len(TAGS)), np.float32)
    crf, mask = masked_crf(transitions), torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])

    def decode(decoder: jw.Decoder) -> jw.Result:
        result = decoder.decode({"tag": emissions, "transition": transitions}, lengths={"token": lengths})
        assert result.codes
        return result

    first, _ = timed(lambda: decode(jw.Decoder(SCHEMA, threads=1)), 3)
    kept = jw.Decoder(SCHEMA, threads=1)
    later, result = timed(lambda: decode(kept), 15)
    with torch.inference_mode():
        theirs, paths = timed(lambda: crf.decode(torch.from_numpy(emissions), mask), 5)
    objectives = [
        own[np.arange(len(path)), path].sum(dtype=float) + transitions[path[:-1], path[1:]].sum(dtype=float)
        for own, path in zip(emissions, paths, strict=True)
    ]
    agree(result.objective, objectives)
    return first, later, theirs


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    _, later, theirs = compare(np.full(64, 50))
    yield faster("BIO chain, 64 of 50 tokens", later, "pytorch-crf", theirs, 5)
    for batch in (64, 1024):
        _, later, theirs = compare(np.random.default_rng(0).integers(5, 51, batch))
        yield faster(f"BIO chain, {batch:,} of 5 to 50 tokens", later, "pytorch-crf", theirs, 5)
    short_first, short_later, _ = compare(np.array([1000]))
    first, later, theirs = compare(np.array([10_000]))
    yield faster("BIO chain, one of 10,000 tokens", later, "pytorch-crf", theirs, 5)
    yield costs("BIO chain, one of 10,000 tokens", later, "1,000 tokens", short_later, 13)
    yield faster("the same on a first call, which compiles", first, "pytorch-crf", theirs, None)
    yield costs("the same on a first call, which compiles", first, "1,000 tokens", short_first, 13)
