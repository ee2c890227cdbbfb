"""The dearest explanation in each data set, against solving that same example once on the integer program."""

from collections.abc import Iterator

import numpy as np
from data_sets import arrays_of, records_of, schema_of
from measure import Row, costs, timed

import jointwise as jw

EXAMPLES = 25  # of each set: the first that change


def dearest(name: str, examples: list) -> Row:
    decoder, ilp = (jw.Decoder(schema_of(name), engine=engine, threads=1) for engine in ("auto", "ilp"))
    times = []
    for example in examples:
        if len(times) < EXAMPLES and decoder.explain(example).changes:
            explaining, _ = timed(lambda example=example: decoder.explain(example), 3)
            times.append((explaining, timed(lambda example=example: ilp.decode(example), 3)[0]))
    ours, solve = max(times, key=lambda pair: pair[0] / pair[1])
    return costs(f"{name}, the dearest of {len(times)} explanations", ours, "one ILP solve", solve, 100)


def rows() -> Iterator[Row]:
    for name in ("news20", "flickr", "amazon", "okvqa", "enron"):
        arrays = arrays_of(name, "sample" if name == "okvqa" else "test")
        singles = zip(*(array[:, np.newaxis] for array in arrays.values()), strict=True)
        yield dearest(name, [dict(zip(arrays, single, strict=True)) for single in singles])
    for name in ("propara", "conll04", "beliefbank"):
        yield dearest(name, [[record] for record in records_of(name)])
