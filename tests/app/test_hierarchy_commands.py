"""Each form of hierarchy, through the commands."""

import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TOP, TREE_YAML, table, write
from sklearn.metrics import average_precision_score

import jointwise as jw

TERMS = "version: 1\nhierarchy: {kind: multi-label, name: term, paths: [a > b > c, a > d]}\n"
LONG = "id,term,score\nx,c,0.9\ny,d,0.1\nx,a,0.2\nz,d,0.8\n"
LEVEL_GOLD = "id,leaf\n007,oak\nNA,dog\n"
FORMS = {
    "leaves": (TREE_YAML + "  scored: leaves", {"label_csv": "id,cat,dog,oak\n007,0.35,0.25,0.4\nNA,0.2,0.7,0.1\n"}),
    "some": (TREE_YAML + "  scored: [leaf]", {"leaf_csv": "id,cat,dog,oak\n007,0.35,0.25,0.4\nNA,0.2,0.7,0.1\n"}),
    "siblings": (
        TREE_YAML + "  scored: siblings",
        {"top_csv": TOP, "leaf_csv": "id,cat,dog\n007,0.5,0.5\nNA,0.2,0.8\n"},
    ),
    "terms": (TERMS, {"term_csv": "id,label,score\n007,c,0.9\nNA,d,0.8\n007,a,0.2\n"}),
}


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("form", FORMS)
def test_every_command_takes_every_form(cli, tmp_path, form):
    text, files = FORMS[form]
    gold = "id,term\n007,c\nNA,d\n" if form == "terms" else LEVEL_GOLD
    job = write(tmp_path, s_yaml=text) / "s.yaml", write(tmp_path / "scores", gold_csv=gold, **files)
    status, output, errors = cli("decode", *job, "--add", "changed,broken,margin,probability,marginals")
    wanted = {"term[b]": ["1", "0"]} if form == "terms" else {"top": ["plant", "animal"], "leaf": ["oak", "dog"]}
    assert (status, {name: [row[name] for row in rows(output)] for name in wanted}) == (0, wanted), errors
    assert form == "siblings" or (form == "terms") == ("1 (50.0%) broke" in errors)
    status, output, _ = cli("evaluate", *job, "--dev", job[1], "--json", "--report", tmp_path / "r.html")
    assert (status, json.loads(output)["methods"]["log"]["set_correctness"]) == (0, 1)
    assert ("Where in the hierarchy" in (tmp_path / "r.html").read_text()) == (form in ("siblings", "terms"))
    for command in (
        ["fit", *job, "-o", tmp_path / "w.json"],
        [
            "decode",
            *job,
            "--weights",
            tmp_path / "w.json",
            "--top-k",
            "2",
            "--add",
            "marginals",
            "-o",
            tmp_path / "o.jsonl",
        ],
        ["decode", *job, "--pins", job[1] / "gold.csv", "-o", tmp_path / "o.parquet"],
        ["explain", *job, "--id", "007", "--why-not", "term[c]=no" if form == "terms" else "top=animal"],
        ["export", *job, "--id", "007", "-o", tmp_path / "o.lp"],
        ["check", *job],
        ["check", job[0]],
    ):
        status, output, errors = cli(*command)
        assert (status, "warning" in output + errors) == (0, False), (command, output, errors)


def test_a_flat_model_from_a_wide_table_a_long_one_and_an_array(cli, tmp_path):
    write(
        tmp_path,
        s_yaml=FORMS["leaves"][0],
        wide_csv="id,plant > oak,cat\n0,0.6,0.4\n",
        long_csv="id,label,score\n0,oak,0.6\n",
    )
    np.savez(tmp_path / "a.npz", label=[[0.6, 0.4]], label_labels=["oak", "cat"])
    for file in ("wide.csv", "long.csv", "a.npz"):
        assert table(cli("decode", tmp_path / "s.yaml", tmp_path / file)[1]) == [
            ["0", "oak", "plant", "oak", "optimal"]
        ]


def test_the_long_layout_serves_as_gold_and_as_pins(cli, tmp_path):
    write(tmp_path, s_yaml=TERMS, term_csv=LONG, pins_csv="id,term\ny,c\n")
    job = tmp_path / "s.yaml", tmp_path / "term.csv"
    assert cli("decode", *job, "--layout", "long", "--add", "marginals", "-o", tmp_path / "out.csv")[0] == 0
    written = rows((tmp_path / "out.csv").read_text())
    assert [row["id"] + row["term"] for row in written] == ["xa", "xb", "xc", "y", "za", "zd"]
    assert float(written[1]["P(term)"]) == pytest.approx((0.9 + 0.2) / 2)
    figures = json.loads(cli("evaluate", *job, f"gold={tmp_path / 'out.csv'}", "--json")[1])
    assert (figures["methods"]["log"]["set_correctness"], figures["gold"]["missing"]) == (1, 0)
    pinned = rows(cli("decode", *job, "--layout", "long", "--pins", tmp_path / "pins.csv")[1])
    assert [row["term"] for row in pinned if row["id"] == "y"] == ["a", "b", "c"]


def test_the_long_layout_is_for_terms(cli, job):
    assert "kind: multi-label" in cli("decode", *job, "--layout", "long")[2]


def test_average_precision_is_scikit_learns(tmp_path):
    rng, schema = np.random.default_rng(0), jw.Schema.load(write(tmp_path, s_yaml=TERMS) / "s.yaml")
    scores, gold = rng.random((50, 4)).round(1), rng.random((50, 4)) < 0.3
    records = [
        {"scores": {"term": {term: p for term, p in zip("abcd", row, strict=True) if p > 0.3}}} for row in scores
    ]
    found = jw.Decoder(schema).evaluate(records, {"term": gold})["rankings"]
    scores[scores <= 0.3] = 0
    gold[:, 1] |= gold[:, 2]
    for name in ("baseline", "highest below"):
        wanted = average_precision_score(gold[:, 1:], scores[:, 1:], average="micro")
        assert found[name]["average_precision"] == pytest.approx(wanted)
        scores[:, 1] = scores[:, 1:3].max(axis=1)


@pytest.mark.filterwarnings("ignore:::cafaeval")
def test_f_max_is_cafaevals(cli, shared, tmp_path):
    cafa, folder = pytest.importorskip("cafaeval.evaluation"), shared / "data" / "taxonomies"
    write(
        tmp_path,
        s_yaml=f"version: 1\nhierarchy: {{kind: multi-label, file: '{folder / 'idpo.obo'}'}}",
        label_tsv="id\tterm\tscore\n" + (folder / "idpo_predictions.tsv").read_text(),
        gold_tsv="id\tterm\n" + (folder / "idpo_gold.tsv").read_text(),
    )
    found = json.loads(cli("evaluate", tmp_path / "s.yaml", tmp_path, "--json")[1])["rankings"]["highest below"]
    shutil.copy(folder / "idpo_predictions.tsv", write(tmp_path / "theirs"))
    _, best = cafa.cafa_eval(folder / "idpo.obo", tmp_path / "theirs", folder / "idpo_gold.tsv", th_step=0.01, n_cpu=1)
    assert found["f_max"] == pytest.approx(best["f"]["f"].iloc[0])


def test_a_flat_model_is_right_as_often_as_its_argmax(shared):
    folder = shared / "data" / "amazon"
    schema = jw.Schema(hierarchy=jw.Hierarchy(edges=folder / "edges.csv", scored="leaves", stop="anywhere"))
    frame = pd.read_parquet(folder / "scores" / "test" / "level3.parquet").drop(columns=["id", "None"])
    frame = frame.div(frame.sum(axis=1), axis=0)
    labels = jw.Decoder(schema).decode({"label": frame}).labels
    assert labels["level3"].tolist() == frame.idxmax(axis=1).tolist()
