"""Scores and gold as other tools write them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import TREE_YAML, decode_one, table, tree_schema, write

import jointwise as jw

ANSWER = [["0", "plant", "oak", "optimal"], ["1", "animal", "dog", "optimal"]]
TOPICS = {"topic": {"labels": ["sport", "world news", "art"], "kind": "multi-label"}}
FASTTEXT = {
    "top_txt": "__label__animal 0.60001 __label__plant 0.40001\n__label__animal 0.9 __label__plant 0.1\n",
    "leaf_txt": "__label__oak 0.8 __label__cat 0.15 __label__dog 0.05\n__label__dog 0.7\n",
}


@pytest.fixture
def run(cli, tmp_path):
    def run(command, *options, schema=TREE_YAML, **files):
        folder = write(tmp_path / "scores", **files)
        return cli(command, write(tmp_path, schema_yaml=schema) / "schema.yaml", folder, *options)

    return run


def test_id2label():
    id2label = {1: "cat", 0: "oak", 2: "dog"}
    assert jw.Schema(decisions={"x": jw.Decision(labels=id2label)}).labels("x") == ["oak", "cat", "dog"]
    for labels in (id2label, {str(k): v for k, v in id2label.items()}, {v: k for k, v in id2label.items()}):
        result = jw.Decoder(tree_schema()).decode(
            {"top": [[0.6, 0.4]], "leaf": [[0.8, 0.15, 0.05]]}, labels={"leaf": labels}
        )
        assert result.labels["leaf"].tolist() == ["oak"]


@pytest.mark.parametrize(
    "leaf",
    [
        {"sequence": "an acorn", "labels": ["oak", "cat", "dog"], "scores": [0.8, 0.15, 0.05]},
        "__label__oak 0.8 __label__cat 0.15",
        (("__label__oak", "__label__cat"), np.array([0.8, 0.15])),
    ],
)
def test_one_cell(leaf):
    assert decode_one(tree_schema(), {"top": [0.6, 0.4], "leaf": leaf}) == ["plant", "oak"]


def test_fasttext_files(run):
    assert table(run("decode", **FASTTEXT)[1]) == ANSWER
    assert "has ids, but" in run("evaluate", gold_csv="id,top,leaf\n1,plant,oak\n0,animal,dog\n")[2]
    assert json.loads(run("evaluate", "--json", "--by-position")[1])["methods"]["log"]["set_correctness"] == 1
    assert "leaf.txt, line 2: expected" in run("decode", leaf_txt="__label__oak 0.8\n\n")[2]


def test_fasttext_gives_a_little_over_one(run):
    schema = json.dumps({"version": 1, "decisions": TOPICS})
    output = run(
        "decode", schema=schema, topic_txt="__label__world_news 1.00001 __label__art 0.2 __label__sport 1e-05\n"
    )[1]
    assert table(output) == [["0", "0", "1", "0", "optimal"]]


def test_tables_from_r(run):
    files = {
        "top_csv": '"",".pred_class",".pred_animal",".pred_plant"\n"1","animal",0.6,0.4\n"2","animal",0.9,0.1\n',
        "leaf_csv": "cat,X3.dogs,red.oak\n0.15,0.05,0.8\n0.2,0.7,0.1\n",
    }
    schema = TREE_YAML.replace("oak", "red oak").replace("dog", "3-dogs")
    assert "--by-position" in run("decode", schema=schema, **files)[2]
    assert [row[2] for row in table(run("decode", "--by-position", schema=schema)[1])] == ["red oak", "3-dogs"]


def test_rows_by_position_must_be_as_many(run, tmp_path):
    folder = write(tmp_path / "scores")
    pd.DataFrame({"animal": [0.6, 0.9], "plant": [0.4, 0.1]}).to_parquet(folder / "top.parquet", index=False)
    leaf = "cat,dog,oak\n0.15,0.05,0.8\n0.2,0.7,0.1\n"
    assert table(run("decode", "--by-position", leaf_csv=leaf)[1]) == ANSWER
    assert "fewer rows than the scores" in run("evaluate", "--by-position", gold_csv="top,leaf\nplant,oak\n")[2]
    assert run("decode", "--by-position", leaf_csv=leaf + "1,0,0\n")[0] == 2
    assert "long table" in run("decode", "--by-position", leaf_csv="id,label,score\n1,cat,0.5\n1,dog,0.5\n")[2]


def test_tables_with_no_header(run):
    files = {"top_csv": "0,0.6,0.4\n1,0.9,0.1\n", "leaf_tsv": "0\toak\t0.8\n1\tdog\t0.7\n1\tcat\t0.2\n"}
    assert "--columns" in run("decode", **files)[2]
    assert table(run("decode", "--columns", "top.csv=id,animal,plant", "--columns", "id,label,score")[1]) == ANSWER
    assert "names 2, but" in run("decode", "--columns", "top.csv=animal,plant")[2]


def test_cafa(cli, shared, tmp_path):
    folder = shared / "data/taxonomies"
    write(tmp_path, schema_yaml=f"version: 1\nhierarchy: {{file: {folder / 'idpo.obo'}, kind: multi-label}}")
    files = f"label={folder / 'idpo_predictions.tsv'}", f"gold={folder / 'idpo_gold.tsv'}"
    status, output, errors = cli(
        "evaluate", tmp_path / "schema.yaml", *files, "--columns", "id,term,score", "--columns", "id,term", "--json"
    )
    assert status == 0, errors
    assert (
        json.loads(output)["examples"]
        >= pd.read_csv(folder / "idpo_predictions.tsv", sep="\t", header=None)[0].nunique()
    )


def test_a_decision_called_status(run, tmp_path):
    schema = "version: 1\ndecisions: {status: {labels: [paid, due]}, objective: {labels: [a]}}"
    output = run("decode", schema=schema, status_csv="id,paid,due\n1,0.25,0.75\n", objective_csv="id,a\n1,1\n")[1]
    assert output.split()[0] == "id,status,objective,jointwise_status,jointwise_objective"
    assert table(output) == [["1", "due", "a", "optimal"]]
    pins = write(tmp_path, pins_csv=output.replace("due", "paid")) / "pins.csv"
    assert run("decode", "--pins", pins, schema=schema)[::2][0] == 0
    assert table(run("decode", "--pins", pins, schema=schema)[1])[0][1] == "paid"


@pytest.mark.parametrize(
    "cell", ["sport; world news", "world news|sport", "['sport', 'world news']", "[sport, world news]"]
)
def test_gold_in_a_table_as_lists_of_names(run, cell):
    files = {
        "topic_csv": "id,sport,world news,art\n1,.9,.8,.1\n2,.1,.1,.6\n",
        "gold_csv": f'id,topic\n1,"{cell}"\n2,[]\n',
    }
    figures = json.loads(run("evaluate", "--json", schema=json.dumps({"version": 1, "decisions": TOPICS}), **files)[1])
    assert figures["methods"]["log"]["accuracy"] == pytest.approx(5 / 6)
