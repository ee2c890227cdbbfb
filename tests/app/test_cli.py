import csv
import io
import json
import math
import sys

import duckdb
import pytest
from helpers import EXPECTED, LEAF, TREE_YAML, table, write

SEQUENCES = """version: 1
decisions:
  tag: {labels: [O, B, I], over: [token]}
  topic: {labels: per-example, kind: multi-label}
rules:
  - then: bio(tag)
  - {name: one topic, then: sum(topic) <= 1, penalty: 0.125}
"""
RECORDS = [
    {"id": 1, "scores": {"tag": [[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]], "topic": {"a": 0.9, "b,c": 0.8}}},
    {"id": "é", "scores": {"tag": [None], "topic": {"a": 0.2}}, "note": "ignored"},
    {"id": "3", "scores": {"tag": [[0.1, 0.2, 0.7]], "topic": {}}, "pins": {"tag": ["I"]}},
]


def test_answers_go_to_standard_output_and_a_summary_to_standard_error(cli, job):
    status, output, summary = cli("decode", *job)
    assert (status, output.splitlines()[0], table(output)) == (0, "id,top,leaf,status,objective", EXPECTED)
    assert summary.splitlines() == [
        "2 examples: 2 optimal",
        "1 (50.0%) broke a rule before decoding; 1 changed",
        "labels changed: 1 top, 0 leaf",
        "engine: compiled; weighting: log",
    ]


def test_a_terminal_gets_a_progress_bar(cli, job, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Decoding" in cli("decode", *job)[2]


def test_files_named_singly_and_every_format(cli, job, tmp_path):
    schema, scores = job
    parquet = write(tmp_path / "split=a[1]") / "model b.parquet"
    duckdb.sql(f"COPY (FROM read_csv('{scores}/leaf.csv', types={{'cat': 'FLOAT'}})) TO '{parquet}'")
    arguments = "decode", schema, scores / "top.csv", f"leaf={parquet}", "-o"
    for name, reader in (("a.csv", "read_csv"), ("a.tsv", "read_csv"), ("a.parquet", "read_parquet")):
        assert cli(*arguments, tmp_path / name)[:2] == (0, "")
        assert [list(row[:-1]) for row in duckdb.sql(f"FROM {reader}('{tmp_path / name}')").fetchall()] == EXPECTED
    cli(*arguments, tmp_path / "a.jsonl")
    first = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    assert first == {
        "id": "007",
        "decisions": {"top": "plant", "leaf": "oak"},
        "status": "optimal",
        "objective": pytest.approx(-1.139434),
    }


@pytest.mark.parametrize(
    ("leaf", "message"),
    [
        (LEAF.replace("0.7", "nan"), "leaf.csv, row 2 (id 'NA'): leaf, label 'dog': the score is NaN"),
        (LEAF.replace("0.7", ""), "leaf.csv, row 2 (id 'NA'): leaf, label 'dog'"),
        ("id,oak,cat,dog\nNA,1.1,0,-0.1\n007,1,0,0\n", "leaf.csv, row 1 (id 'NA'): leaf, label 'oak'"),
        (LEAF.replace("0.7", "0.9"), "leaf.csv, row 2 (id 'NA'): leaf: the probabilities sum to 1.2"),
        (LEAF.replace("oak", "oaks"), "leaf.csv, header: unknown leaf label 'oaks'; did you mean 'oak'?"),
        ("id,cat,dog\n007,1,0\nNA,1,0\n", "leaf.csv, header: leaf has no score for 'oak'"),
        (LEAF.replace("oak", "dog"), "leaf.csv: the column 'dog' is there twice"),
        (LEAF.replace("id", "key"), "leaf.csv: there is no 'id' column"),
        (LEAF + "007,1,0,0\n", "leaf.csv: the id '007' is in both row 1 and row 3"),
        (LEAF.replace("007", "7"), "leaf.csv has no row for the id '007'"),
        (LEAF + "x,1,0,0\n", "top.csv has no row for the id 'x', which is in row 3"),
        (LEAF + "x,1,0,0,0\n", "leaf.csv, row 3: 5 fields, but the header has 4"),
        (LEAF.replace("0.05,", ""), "leaf.csv, row 1: 3 fields"),
        (LEAF.replace("NA", '"NA'), 'a quote (") is opened and never closed'),
        (LEAF.replace("NA", "né").encode("cp1252"), "not UTF-8"),
        ("", "leaf.csv: the file is empty"),
    ],
)
def test_bad_input_gives_one_message_and_keeps_the_old_output(cli, job, tmp_path, leaf, message):
    write(job[1], leaf_csv=leaf)
    output = write(tmp_path / "out", answers_csv="earlier") / "answers.csv"
    status, printed, error = cli("decode", *job, "-o", output)
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert message in error
    assert [(path.name, path.read_text()) for path in output.parent.iterdir()] == [("answers.csv", "earlier")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out.xlsx"], "must be one of .csv"),
        (["-o", "nowhere/out.csv"], "there is no folder"),
        (["-o", "scores/top.csv"], "is one of the inputs"),
        (["nothing"], "no such file or folder"),
        (["lef=scores/leaf.csv"], "did you mean 'leaf'"),
        (["--weighting", "accuracy"], "--dev"),
        (["--weighting", "accuracy", "--dev", "scores"], "no gold for top"),
        (["--weighting", "accuracy", "--accuracy", "0.9 top"], "NAME=FRACTION"),
        (["--weighting", "learned"], "needs dev data"),
        (["--add", "margins"], "did you mean 'margin'"),
        (["--top-k", "0"], "k must be"),
        (["--sequential", "topdown"], "did you mean 'top-down'"),
    ],
)
def test_bad_arguments(cli, job, monkeypatch, arguments, message):
    monkeypatch.chdir(job[0].parent)
    status, _, error = cli("decode", *job, *arguments)
    assert status == 2
    assert message in error


def test_accuracy_from_dev_or_given(cli, job):
    write(job[1], gold_csv="id,leaf,top\nNA,dog,plant\n007,oak,plant\n")
    _, output, summary = cli("decode", *job, "--weighting", "accuracy", "--dev", job[1])
    assert "weighting: accuracy (top 0.0%, leaf 100.0%)" in summary
    _, output, _ = cli(
        "decode", *job, "--weighting", "accuracy", "--dev", job[1], "--accuracy", "top=1", "--accuracy", "leaf=.1"
    )
    assert table(output)[0][1:3] == ["animal", "cat"]


def test_gold_that_looks_mismatched_gets_a_warning(cli, job):
    write(job[1], gold_csv="id,top,leaves\nNA,animal,dog\n7,plant,oak\n")
    errors = cli("evaluate", *job)[2]
    assert "the scores have no id '7'" in errors
    assert "no column for leaf; it does not use 'leaves'" in errors


def test_parquet_never_renames_a_column(cli, tmp_path):
    write(tmp_path, schema_yaml="version: 1\ndecisions: {Status: {labels: [a]}}", Status_csv="id,a\n1,1")
    status, _, error = cli("decode", tmp_path / "schema.yaml", tmp_path, "-o", tmp_path / "out.parquet")
    assert (status, "ignores case" in error) == (2, True)


def test_pins_and_an_example_with_no_answer(cli, job, tmp_path):
    write(tmp_path, pins_csv="id,top,leaf\nNA,plant,cat\n007,,dog\n")
    status, output, summary = cli("decode", *job, "--pins", tmp_path / "pins.csv")
    assert (status, table(output)) == (3, [["007", "animal", "dog", "optimal"], ["NA", "", "", "infeasible"]])
    assert "no valid answer for 'NA': ruled out by 'leaf lies under top'" in summary


def test_a_factor_as_a_table(cli, job):
    write(job[0].parent, schema_yaml=TREE_YAML + "factors: {bonus: {between: 'top, leaf'}}")
    write(job[1], bonus_csv="id,oak,dog,cat\nplant,0,0,0\nanimal,0,0,9\n")
    assert [row[2] for row in table(cli("decode", *job)[1])] == ["cat", "cat"]


def test_text_never_becomes_a_formula(cli, tmp_path):
    ids = ["=1+1", "@a", "-2+3", "-", "-1", "+0.5", "'plain"]
    write(tmp_path, schema_yaml="version: 1\ndecisions: {x: {labels: ['=A1', b]}}")
    write(tmp_path, x_csv="id,=A1,b\n" + "".join(f"{each},1,0\n" for each in ids))
    arguments = "decode", tmp_path / "schema.yaml", tmp_path / "x.csv"
    output = cli(*arguments)[1]
    assert [row[:2] for row in table(output)] == [
        [("'" if at < 3 else "") + each, "'=A1"] for at, each in enumerate(ids)
    ]
    assert cli(*arguments, "--pins", write(tmp_path, pins_csv=output) / "pins.csv")[:2] == (0, output)


@pytest.fixture
def sequences(tmp_path):
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS))
    return write(tmp_path, schema_yaml=SEQUENCES, scores_jsonl=lines) / "schema.yaml", tmp_path / "scores.jsonl"


def test_json_lines_in_and_out(cli, sequences):
    status, output, _ = cli("decode", *sequences, "--add", "broken")
    first, second, third = map(json.loads, output.splitlines())
    assert (status, first["id"], first["decisions"]) == (3, 1, {"tag": ["B", "I"], "topic": {"a": True, "b,c": True}})
    assert first["broken"] == [{"rule": "one topic", "at": {}, "cost": 0.125}]
    assert (second["id"], second["decisions"]) == ("é", {"tag": [None], "topic": {"a": False}})
    assert third == {
        "id": "3",
        "decisions": None,
        "status": "infeasible",
        "objective": None,
        "broken_before": ["bio(tag)"],
        "broken": [],
    }


def test_json_lines_to_a_table(cli, sequences, tmp_path):
    for name, reader in (("a.csv", "read_csv"), ("a.parquet", "read_parquet")):
        cli("decode", *sequences, "-o", tmp_path / name)
        found = duckdb.sql(f"SELECT * EXCLUDE (objective), objective IS NULL FROM {reader}('{tmp_path / name}')")
        assert found.columns[:5] == ["id", "tag[0]", "tag[1]", "topic[a]", "topic[b,c]"]
        assert found.fetchall() == [
            ("1", "B", "I", 1, 1, "optimal", False),
            ("é", None, None, 0, None, "optimal", False),
            ("3", None, None, None, None, "infeasible", True),
        ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": 2, "scores": {', "line 2: not one whole JSON object"),
        ('{"scores": {}}', 'line 2: each line must be an object with an "id"'),
        ('{"id": 1, "scores": {}}', "line 2: the id 1 is also at"),
        ('{"id": 2, "scores": {"tag": []}}', "line 2 (id 2): there are no scores for 'topic'"),
        ('{"id": 2, "scores": {"tag": [], "topic": {"a": 1, "a": 0}}}', "line 2: the key 'a' is there twice"),
        (
            '{"id": 2, "scores": {"tag": [], "topic": {"a": 0, "z": 1.5}}}',
            "line 2 (id 2): topic, label 'z': 1.5 is not",
        ),
        ('{"id": 2, "scores": {"tag": [null, [0, NaN, 1]], "topic": {}}}', "line 2 (id 2): tag[1], label 'B'"),
        (
            '{"id": 2, "scores": {"tag": [[1, 0]], "topic": {}}}',
            "line 2 (id 2): tag[0]: tag has 3 labels, but 2 scores",
        ),
        ('{"id": 2, "scores": {"tag": [], "topic": [0.5]}}', 'needs the record\'s "labels"'),
    ],
)
def test_bad_json_lines(cli, sequences, line, message):
    sequences[1].write_text(json.dumps(RECORDS[0]) + "\n" + line)
    status, output, error = cli("decode", *sequences)
    assert (status, output) == (2, "")
    assert message in error


def test_added_columns(cli, job):
    first, second = csv.DictReader(
        io.StringIO(cli("decode", *job, "--add", "changed,broken,margin", "--add", "marginals,probability")[1])
    )
    assert [first[key] for key in ("changed", "broken_before", "broken")] == ["top", "leaf lies under top", ""]
    assert (second["changed"], second["broken_before"]) == ("", "")
    numbers = [float(first[key]) for key in ("margin", "probability", "P(top=plant)", "P(leaf=dog)")]
    assert numbers == pytest.approx([math.log(0.32 / 0.09), 0.32 / 0.44, 0.32 / 0.44, 0.03 / 0.44])


def test_top_k_and_marginals_as_json_lines(cli, sequences):
    status, output, summary = cli("decode", *sequences, "--top-k", "3", "--add", "marginals,probability")
    lines = list(map(json.loads, output.splitlines()))
    assert [(line["id"], line["rank"]) for line in lines] == [(1, 1), (1, 2), (1, 3), ("é", 1), ("é", 2), ("3", 1)]
    assert lines[2]["marginals"]["tag"][0] == pytest.approx({"O": 0.375, "B": 0.625, "I": 0})
    assert [line["probability"] for line in lines[3:]] == [pytest.approx(0.8), pytest.approx(0.2), None]
    assert (status, summary.splitlines()[0]) == (3, "3 examples: 2 optimal, 1 infeasible")


def test_sequential_decoding(cli, job):
    assert table(cli("decode", *job, "--sequential", "top-down")[1])[0] == ["007", "animal", "cat", "feasible"]
    assert table(cli("decode", *job, "--sequential", "leaf,top")[1])[0] == ["007", "plant", "oak", "feasible"]


def test_export(cli, job, tmp_path):
    assert cli("export", *job, "--id", "007", "-o", tmp_path / "one.lp")[0] == 0
    assert "leaf_lies_under_top" in (tmp_path / "one.lp").read_text()
    assert "did you mean '007'" in cli("export", *job, "--id", "07", "-o", tmp_path / "one.lp")[2]


def test_the_demo_and_its_copy(cli, tmp_path):
    status, output, _ = cli("demo")
    assert status == 0
    assert "204 (10.2%) broke a rule" in output
    assert "\nlearned " in output
    assert cli("demo", "--copy", tmp_path / "start")[0] == 0
    assert cli("demo", "--copy", tmp_path / "start")[0] == 2
    schema, test, dev = (tmp_path / "start" / name for name in ("schema.yaml", "test", "dev"))
    assert len(table(cli("decode", schema, test, "--weighting", "accuracy", "--dev", dev)[1])) == 2000
