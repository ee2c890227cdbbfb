"""How many labels can be given at a promised precision, and what `decide` and `reconcile` cost."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from data_sets import arrays_of, gold_of, schema_of
from measure import SHARED, Row, costs, timed
from scipy.sparse import csr_array

import jointwise as jw

SPLITS = 40


def given_and_right(decoder: jw.Decoder, name: str, precision: float) -> tuple[float, int]:
    """The mean share of the gold labels other than None, and in how many splits the other half fell short."""
    scores, gold = arrays_of(name), gold_of(name, "test")[list(schema_of(name).decisions)].to_numpy(object)
    shares, short, rng = [], 0, np.random.default_rng(0)
    for _ in range(SPLITS):
        first, second = np.array_split(rng.permutation(len(gold)), 2)
        known = dict(zip(scores, gold[first].T, strict=True))
        with warnings.catch_warnings(action="ignore"):  # a split that proves nothing counts as 0
            decoder.calibrate({n: each[first] for n, each in scores.items()}, known, precision=precision)
        labels = np.column_stack(list(decoder.decide({n: each[second] for n, each in scores.items()}).labels.values()))
        said = ~pd.isna(labels) & (labels != "None")
        shares.append((said & (labels == gold[second])).sum() / (gold[second] != "None").sum())
        short += (said & (labels != gold[second])).any(axis=1).sum() > (1 - precision) * said.any(axis=1).sum()
    return float(np.mean(shares)), int(short)


def coverage(name: str, precision: float, target: float) -> Row:
    schema, dev, gold = schema_of(name), arrays_of(name, "dev"), gold_of(name, "dev")
    share, short = given_and_right(jw.Decoder(schema).fit(dev, gold, metric="log_loss"), name, precision)
    apart = jw.Schema(decisions={level: jw.Decision(labels=schema.labels(level)) for level in schema.decisions})
    alone, _ = given_and_right(jw.Decoder(apart), name, precision)
    return Row(
        f"{name}, labels given and right at a precision of {precision}",
        f"{share:.1%}",
        f"the models alone, {alone:.1%}",
        f"{short} of {SPLITS} held-out halves fell short",
        f"at least {target:.0%}",
        round(share, 2) >= target,
    )


def rows() -> Iterator[Row]:
    for case in ("amazon", 0.9, 0.43), ("news20", 0.9, 0.74), ("news20", 0.95, 0.54):
        yield coverage(*case)
    for name in "amazon", "news20":
        decoder, scores = jw.Decoder(schema_of(name), threads=1), arrays_of(name)
        ours, _ = timed(lambda decoder=decoder, scores=scores: decoder.decide(scores, threshold=0.9), 15)
        theirs, _ = timed(lambda decoder=decoder, scores=scores: decoder.marginals(scores), 15)
        yield costs(f"{name}, `decide`", ours, "`marginals`", theirs, 2)

    schema = jw.Schema.load(SHARED / "data/yeast_go/schema.yaml")
    table = pd.read_parquet(SHARED / "data/yeast_go/scores/test/term.parquet")
    ids, terms, values = (table[column] for column in table.columns)
    columns = pd.Index(schema.labels("term")).get_indexer(terms)
    genes = {"term": csr_array((values, (pd.factorize(ids)[0], columns)), (ids.nunique(), len(schema.labels("term"))))}
    ours, _ = timed(lambda: jw.Decoder(schema, threads=1).reconcile(genes), 3)
    theirs, _ = timed(lambda: jw.Decoder(schema, threads=1).decode(genes), 3)
    yield costs("yeast_go, `reconcile`", ours, "`decode`", theirs, 10)
