"""A schema from a million rows of gold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from measure import Row, duration, timed

import jointwise as jw


def rows() -> Iterator[Row]:
    rng, size = np.random.default_rng(0), 1_000_000
    leaf = rng.integers(0, 500, size)
    codes = [leaf // 100, leaf // 10, leaf, *(leaf % labels for labels in (2, 3, 7))]
    codes += [np.where(rng.random(size) < tie, leaf % 8, rng.integers(0, 8, size)) for tie in np.linspace(0, 0.99, 14)]
    gold = pd.DataFrame({f"c{at}": pd.Series(own).astype(str) for at, own in enumerate(codes)})
    seconds, schema = timed(lambda: jw.suggest(gold), 1)
    assert schema.decisions[:3] == ["c0", "c1", "c2"]
    yield Row("suggest, 1,000,000 rows by 20 columns", duration(seconds), "", "", "under a minute", seconds < 60)
