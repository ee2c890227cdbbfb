"""Amazon reviews in a three-level tree, as word TF-IDF that all levels share."""

from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import jointwise as jw

from .splits import DataSet, Split

LEVELS = ["level1", "level2", "level3"]
Review = dict[str, str]


def load(folder: Path) -> DataSet:
    table = duckdb.read_parquet(str(folder / "raw" / "reviews.parquet"))
    reviews = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    schema = jw.Schema(hierarchy=jw.Hierarchy(edges=folder / "edges.csv", levels=LEVELS, stop="anywhere"))
    train, dev, test = ([each for each in reviews if each["split"] == split] for split in ("train", "dev", "test"))
    return DataSet(schema, train, dev, test, encoder)


def texts(reviews: Sequence[Review]) -> list[str]:
    return [f"{review['title'] or ''} {review['text']}" for review in reviews]


def encoder(train: Sequence[Review]) -> Callable[[Sequence[Review]], Split]:
    words = TfidfVectorizer(sublinear_tf=True, min_df=2, stop_words="english").fit(texts(train))

    def encode(reviews: Sequence[Review]) -> Split:
        gold = {level: np.array([review[level] for review in reviews], object) for level in LEVELS}
        return Split(words.transform(texts(reviews)), gold, {})

    return encode
