"""Fit `learned` on amazon's dev split, against decoding that split once with one HiGHS MIP an example."""

import csv
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from data_sets import arrays_of, gold_of, schema_of
from measure import SHARED, Row, agree, faster, log, timed
from peers import highs_mip

import jointwise as jw


def rows() -> Iterator[Row]:
    schema, scores, gold = schema_of("amazon"), arrays_of("amazon", "dev"), gold_of("amazon", "dev")
    labels = [(level, label) for level, name in enumerate(schema.decisions, 1) for label in schema.labels(name)]
    column, children = {label: at for at, label in enumerate(labels)}, defaultdict(list)
    with (SHARED / "data/amazon/edges.csv").open() as file:
        for edge in csv.DictReader(file):
            if edge["parent"]:
                level = int(edge["level"])
                children[column[level - 1, edge["parent"]]].append(column[level, edge["child"]])
    levels = [[at for (own, _), at in column.items() if own == level] for level in (1, 2, 3)]
    model = [(level, [1] * len(level), 1, 1) for level in levels]
    model += [([parent, *below], [1] + [-1] * len(below), 0, np.inf) for parent, below in children.items()]

    theirs, objectives = timed(lambda: [highs_mip(row, model) for row in log(np.hstack(list(scores.values())))], 3)
    agree(jw.Decoder(schema).decode(scores).objective, objectives, 1e-4)
    time, _ = timed(lambda: jw.Decoder(schema, threads=1).fit(scores, gold), 3)
    yield faster("amazon, fitting with cross-validation", time, "HiGHS MIP on dev, once", theirs, 1)
