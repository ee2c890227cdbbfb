"""The real data sets, read as a user would."""

import csv
import json
from collections import defaultdict

import numpy as np
import pandas as pd
from measure import SHARED

import jointwise as jw


def schema_of(name: str) -> jw.Schema:
    return jw.Schema.load(SHARED / "schemas" / f"{name}.yaml")


def records_of(name: str, split: str = "test") -> list[dict]:
    return [json.loads(line) for line in (SHARED / "data" / name / f"scores/{split}.jsonl").read_text().splitlines()]


def arrays_of(name: str, split: str = "test") -> dict[str, np.ndarray]:
    import duckdb

    schema, arrays = schema_of(name), {}
    for decision in schema.decisions:
        (path,) = (SHARED / "data" / name / "scores" / split).glob(f"{decision}.*")
        arrays[decision] = np.ascontiguousarray(duckdb.sql(f"FROM '{path}'").df()[schema.labels(decision)], float)
    return arrays


def gold_of(name: str, split: str) -> pd.DataFrame:
    return pd.read_csv(SHARED / "data" / name / "scores" / split / "gold.csv", keep_default_na=False)


def okvqa_paths(schema: jw.Schema) -> np.ndarray:
    children = defaultdict(list)
    with (SHARED / "data/okvqa/edges.csv").open() as file:
        for edge in csv.DictReader(file):
            children[edge["parent"]].append(edge["child"])
    paths = [[top] for top in children[""]]
    for _ in schema.decisions[1:]:
        paths = [[*path, child] for path in paths for child in children[path[-1]] or ["None"]]
    return np.array(
        [[schema.labels(n).index(label) for n, label in zip(schema.decisions, path, strict=True)] for path in paths]
    )


def road_clauses() -> list[list[int]]:
    lines = (SHARED / "data/road_r/requirements.cnf").read_text().splitlines()
    return [[int(word) for word in line.split()[:-1]] for line in lines if line.strip() and line[0] not in "pc"]


def road_schema() -> jw.Schema:
    rules = [" or ".join(f"{'not ' * (each < 0)}x['{abs(each)}']" for each in clause) for clause in road_clauses()]
    decisions = {"x": jw.Decision(labels=range(1, 42), kind="multi-label", input="logits")}
    return jw.Schema(decisions=decisions, rules=rules)
