"""The real data sets, against reference values from independent solvers."""

import csv
import json

import numpy as np
import pytest
import yaml
from helpers import decode_one
from oracle import Oracle

import jointwise as jw


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def as_plain_data(path):
    schema = yaml.safe_load(path.read_text())
    return schema | {
        "tables": {name: read_csv(path.parent / table) for name, table in schema.get("tables", {}).items()}
    }


def decode_folder(cli, shared, tmp_path, name, *options, split="test"):
    scores, output = shared / "data" / name / "scores" / split, tmp_path / "out.csv"
    status, _, summary = cli("decode", shared / "schemas" / f"{name}.yaml", scores, "-o", output, *options)
    assert status == 0
    return read_csv(output), read_csv(scores / "gold.csv"), summary


@pytest.mark.parametrize(
    ("name", "weighting", "share", "total"),
    [
        ("news20", "raw", 80.22, None),
        ("news20", "prior", 80.52, None),
        ("news20", "entropy+prior", 80.40, None),
        ("news20", "log", 80.43, -4430.88),
        ("amazon", "log", 50.99, -4337.12),
    ],
)
def test_hierarchies(cli, shared, tmp_path, engine, name, weighting, share, total):
    answers, gold, _ = decode_folder(cli, shared, tmp_path, name, "--weighting", weighting, "--engine", engine)
    assert (
        round(100 * np.mean([right.items() <= row.items() for row, right in zip(answers, gold, strict=True)]), 2)
        == share
    )
    assert total is None or round(sum(float(row["objective"]) for row in answers), 2) == total


@pytest.mark.parametrize(
    ("name", "split", "broke"),
    [
        ("news20", "test", "10.9%"),
        ("amazon", "test", "26.9%"),
        ("flickr", "test", "0.4%"),
        ("okvqa", "sample", "40.0%"),
    ],
)
def test_every_answer_is_a_path(cli, shared, tmp_path, name, split, broke):
    answers, _, summary = decode_folder(cli, shared, tmp_path, name, split=split)
    assert f"({broke}) broke a rule" in summary
    assert "engine: compiled" in summary
    edges = {(edge["parent"], edge["child"]) for edge in read_csv(shared / "data" / name / "edges.csv")}
    parents = {parent for parent, _ in edges}
    for row in answers:
        path = [label for column, label in row.items() if column.startswith("level")]
        for parent, child in zip(["", *path], path, strict=False):
            assert (parent, child) in edges or (child == "None" and (name == "amazon" or parent not in parents))


@pytest.mark.parametrize(
    ("name", "weighting", "engine", "total"),
    [
        ("propara", "log", "auto", -2257.098),
        ("propara", "log", "ilp", -2257.098),
        ("propara", "raw", "auto", 2145.047),
        ("conll04", "log", "auto", -268.288),
        ("conll04", "log", "ilp", -268.288),
        ("beliefbank", "log", "auto", -3414.317),
    ],
)
def test_structured_sets(shared, name, weighting, engine, total):
    path = shared / "schemas" / f"{name}.yaml"
    records = [json.loads(line) for line in (shared / "data" / name / "scores/test.jsonl").read_text().splitlines()]
    result = jw.Decoder(jw.Schema.load(path), weighting=weighting, engine=engine).decode(records)
    assert round(result.objective.sum(), 3) == total
    if (name, engine) == ("propara", "auto"):
        assert {part.engine for part in result._parts} == {"compiled"}
    schema = as_plain_data(path)
    for row, record in enumerate(records):
        oracle = Oracle(schema, record, weighting)
        assert oracle.score(oracle.answer_of(result, row)) == pytest.approx(result.objective[row])


def test_enron(cli, shared, tmp_path):
    answers, gold, summary = decode_folder(cli, shared, tmp_path, "enron")
    assert "(4.5%) broke a rule" in summary
    assert answers[0].keys() == gold[0].keys() | {"status", "objective"}
    edges = [edge for edge in read_csv(shared / "data/enron/edges.csv") if edge["parent"]]
    assert all(row[f"topic[{e['child']}]"] <= row[f"topic[{e['parent']}]"] for row in answers for e in edges)
    assert decode_folder(cli, shared, tmp_path, "enron", "--engine", "ilp")[0][5].items() >= {
        (column, cell) for column, cell in answers[5].items() if column != "objective"
    }


def test_the_lecture(shared, engine):
    scores = {"y": [[0, 2], [0, 1], [0, 3]], "transition": [[0, -2], [0.5, 9]]}
    assert decode_one(jw.Schema.load(shared / "schemas/lecture.yaml"), scores, engine=engine) == [["B", "A", "A"]]
