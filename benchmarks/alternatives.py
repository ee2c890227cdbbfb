"""Marginals and margins beside plain decoding, on compiled plans."""

from collections.abc import Iterator

import numpy as np
from data_sets import arrays_of, schema_of
from measure import Row, agree, costs, synthetic, timed

import jointwise as jw


def compare(case: str, schema: jw.Schema, scores: dict[str, np.ndarray], **extras: object) -> Iterator[Row]:
    decoder, rows = jw.Decoder(schema, threads=1), len(next(iter(scores.values())))
    plain, _ = timed(lambda: decoder.decode(scores, **extras).codes, 7)
    time, marginals = timed(lambda: decoder.marginals(scores, **extras), 7)
    agree(next(iter(marginals.values())).sum(axis=-1), 1, 1e-4)
    yield costs(f"{case}, marginals, a row", time / rows, "decoding", plain / rows, 5)
    time, margins = timed(lambda: decoder.decode(scores, margin=True, **extras).margin, 7)
    two_best = decoder.top_k({name: array[:100] for name, array in scores.items()}, 2, **extras)
    agree(margins[:100], [-np.diff(found.objective)[0] for found in two_best], 1e-4)
    yield costs(f"{case}, decoding with margins, a row", time / rows, "decoding", plain / rows, 5)


def rows() -> Iterator[Row]:
    rng, schema = np.random.default_rng(0), schema_of("okvqa")
    yield from compare("okvqa", schema, {n: synthetic(rng, (200_000, len(schema.labels(n)))) for n in schema.decisions})
    yield from compare("amazon", schema_of("amazon"), arrays_of("amazon"))
    scores = {"action": synthetic(rng, (10_000, 8, 6)), "location": synthetic(rng, (10_000, 9, 30))}
    yield from compare("propara", schema_of("propara"), scores, labels={"location": ["-", *range(29)]})
