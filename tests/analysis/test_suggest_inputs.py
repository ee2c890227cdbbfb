"""What `suggest` makes of an oddly typed cell, and of scores that stand beside the gold."""

import json

import pandas as pd
import pytest
from helpers import write

import jointwise as jw

PATHS = [("animal", "cat"), ("animal", "dog"), ("plant", "oak"), ("plant", "fir")] * 30


def suggested(folder, gold):
    jw.suggest(gold, output=folder / "schema.yaml")
    return (folder / "schema.yaml").read_text()


@pytest.mark.parametrize("odd", [("Animal", "cat"), ("animal", "CAT"), ("animal ", "Cat\xa0")])
@pytest.mark.parametrize(
    "row",
    [
        lambda top, leaf: {"top": top, "leaf": leaf},
        lambda top, leaf: {"terms": [top, leaf]},
        lambda top, leaf: {"terms": {top: True, leaf: True}},
        lambda top, leaf: {"tags": [top, leaf, "oak", "oak"]},
    ],
)
def test_one_odd_cell_changes_nothing(tmp_path, odd, row):
    clean = [row(*path) for path in PATHS]
    assert suggested(tmp_path, [row(*odd), *clean[1:]]) == suggested(tmp_path, clean)


def test_letter_case_that_tells_labels_apart_is_kept():
    assert jw.suggest({"letter": ["a", "A"] * 20 + ["q"] * 10 + ["Q"]}).labels("letter") == ["A", "Q", "a", "q"]


def test_gold_that_has_lost_a_zero_is_refused():
    with pytest.raises(jw.InputError, match="lost a leading zero"):
        jw.suggest({"code": [7, 10] * 20}, {"code": pd.DataFrame({"007": [0.5] * 40, "10": 0.5})})


def test_records_give_the_labels_of_their_own_scores(cli, tmp_path):
    scores = {"top": [0.5, 0.5], "leaf": dict.fromkeys(["cat", "dog", "oak", "fir", "yew"], 0.2), "other": {"x": 1}}
    records = [{"id": at, "scores": scores, "gold": {"top": top, "leaf": leaf}} for at, (top, leaf) in enumerate(PATHS)]
    write(tmp_path, dev_jsonl="\n".join(map(json.dumps, records)))
    assert cli("suggest", tmp_path / "dev.jsonl", "-o", tmp_path / "s.yaml")[0] == 0
    for schema in (jw.Schema.load(tmp_path / "s.yaml"), jw.suggest(records)):
        assert sorted(schema.labels("leaf")) == ["cat", "dog", "fir", "oak", "yew"]
        assert schema.labels("top") == ["animal", "plant"]
