"""The comparison of local and global learning runs on made-up files, and chooses nothing on the test split."""

import importlib
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

GRIDS = {"perceptron": [{"epochs": 1}, {"epochs": 4}], "crf": [{"epochs": 2}]}
SPLITS = {"train": 40, "dev": 10, "test": 10}


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    module = importlib.import_module("experiments.learning.__main__")
    monkeypatch.setattr(module, "GRIDS", GRIDS)
    monkeypatch.setattr(module, "SEEDS", (0, 1))
    return module


@pytest.fixture
def data(tmp_path):
    """Both sets in their own formats, with labels that the words give away."""
    for name in ("conll04", "amazon"):
        (tmp_path / name / "raw").mkdir(parents=True)
    sentences = [
        {"tokens": ["Ann", "joined", "Acme"], "mentions": [[0, "Peop"], [2, "Org"]], "relations": [[0, 1, "Work_For"]]},
        {"tokens": ["Oslo", "Rome", "Bo"], "mentions": [[0, "Loc"], [1, "Loc"], [2, "Peop"]], "relations": []},
    ]
    lines = "".join(json.dumps(each | {"pos": ["NNP"] * 3}) + "\n" for each in sentences)
    for split, size in SPLITS.items():
        (tmp_path / "conll04" / "raw" / f"{split}.jsonl").write_text(lines * (size // 2))
    (tmp_path / "amazon" / "edges.csv").write_text(
        "parent,child\n,pets\n,toys\npets,cats\ncats,cats/food\ntoys,kites\n"
    )
    reviews = [("tuna", "purr", "pets", "cats", "cats/food"), ("string", "wind", "toys", "kites", "None")]
    rows = [(*each, split) for split, size in SPLITS.items() for each in reviews * (size // 2)]
    frame = pd.DataFrame(rows, columns=["title", "text", "level1", "level2", "level3", "split"], dtype=object)
    duckdb.from_df(frame).write_parquet(str(tmp_path / "amazon" / "raw" / "reviews.parquet"))
    return tmp_path


def test_every_arm_learns_both_sets(run, data, capsys):
    run.main([str(data)])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| 100%")]
    assert len(rows) == 2 * 2 * 3
    assert {cell.strip(" |") for row in rows for cell in row[3:]} == {"100.0 ± 0.0"}


def test_settings_are_chosen_on_dev(run, data):
    reviews = run.amazon.load(data / "amazon")
    swapped = [
        each | {"title": other["title"], "text": other["text"]}
        for each, other in zip(reviews.dev, reviews.dev[::-1], strict=True)
    ]
    # With so much decay the weights vanish, which is the better setting only where the words mislead.
    grid = {"crf": [{"l2": 1e9}, {"l2": 0.1}]}
    for dev, test, chosen in ((reviews.dev, swapped, 0.1), (swapped, reviews.test, 1e9)):
        outcomes = run.compare(reviews._replace(dev=dev, test=test), 1.0, 0, grid)
        assert [each.setting["l2"] for each in outcomes] == [chosen] * 3


def test_the_metrics_skip_cells_that_are_not_there(run):
    gold = {"x": np.array([["a", "None", None], ["a", "b", "None"]], object)}
    labels = {"x": np.array([["a", "None", "b"], ["a", "None", "b"]], object)}
    measure = importlib.import_module("experiments.learning.comparison").measure
    assert measure(labels, gold) == {"set correctness": 0.5, "x F1": pytest.approx(2 / 3)}
