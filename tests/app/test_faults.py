"""No cut output with exit 0, no cell misread in silence, and messages that give the true cause."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import EXPECTED, TREE_YAML, schema_of, table, write

import jointwise as jw
from jointwise.base import files
from jointwise.base.files import UTF8
from jointwise.base.tabular import delimited

on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and limits on files")

LIMITED = """
import resource
from jointwise.app.cli.app import script
resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))
script()
"""


@on_posix
@pytest.mark.parametrize(("command", "unbuffered"), [("decode", "1"), ("check", "1"), ("check", "")])
def test_a_short_write_to_standard_output_is_an_error(tmp_path, command, unbuffered):
    line = {"scores": {"top": [0.6, 0.4], "leaf": [0.1, 0.1, 0.8]}}
    write(tmp_path, s_yaml=TREE_YAML, in_jsonl="".join(json.dumps(line | {"id": at}) + "\n" for at in range(9)))
    arguments = [command, "s.yaml", "in.jsonl", "--engine", "ilp", *["--json"] * (command == "check")]
    with (tmp_path / "out").open("w") as output:
        run = subprocess.run(
            [sys.executable, "-B", "-c", LIMITED, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1), run.stderr
    assert "File too large" in run.stderr


@on_posix
def test_a_full_temporary_folder_is_not_blamed_on_the_table(tmp_path):
    write(tmp_path, s_yaml=TREE_YAML, in_csv="id,animal,plant,cat,dog,oak\n" + "1,0.6,0.4,0.1,0.1,0.8\n" * 9)
    command = [sys.executable, "-B", "-c", LIMITED, "decode", "s.yaml", "in.csv"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2
    assert "temporary copy" in run.stderr
    assert "TMPDIR" in run.stderr


TERMINATED_IN_A_QUERY = """
import os, signal, threading
from jointwise.app.cli import app
from jointwise.base.tabular import opening

def endless(connection, *_):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    connection.sql("SELECT sum(hash(range)) FROM range(100000000000)").fetchall()

opening.DelimitedSheet = endless
app.script()
"""


@on_posix
def test_sigterm_in_a_query_is_exit_143(job):
    run = subprocess.run([sys.executable, "-c", TERMINATED_IN_A_QUERY, "decode", *job], timeout=60)
    assert run.returncode == 128 + signal.SIGTERM


@on_posix
def test_only_a_killed_runs_temporary_folder_is_removed(tmp_path, monkeypatch):
    program = "from jointwise.base.files import *\nwith scratch_folder() as f: print(f, flush=True); input()"
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (tmp_path / "jointwise-scratch-of-the-user").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        subprocess.Popen([sys.executable, "-c", program], **options) as killed,
        subprocess.Popen([sys.executable, "-c", program], **options) as living,
    ):
        folders = [each.stdout.readline().strip() for each in (killed, living)]
        killed.kill(), killed.wait()
        with files.scratch_folder():
            assert list(map(os.path.exists, folders)) == [False, True]
        living.communicate(b"\n")
    assert [each.name for each in tmp_path.iterdir()] == ["jointwise-scratch-of-the-user"]


@pytest.mark.parametrize("folders", [("", ""), ("day=1", "day=2")])
def test_parquet_parts_are_matched_by_exact_name(cli, tmp_path, folders):
    write(tmp_path, s_yaml="version: 1\ndecisions: {d: {labels: [x, X]}}")
    parts = {"id": ["a"], "x": [0.9], "X": [0.1]}, {"X": [0.1], "id": ["b"], "x": [0.9]}
    for number, (folder, columns) in enumerate(zip(folders, parts, strict=True)):
        (tmp_path / "d" / folder).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / "d" / folder / f"{number}.parquet")
    _, output, _ = cli("decode", tmp_path / "s.yaml", f"d={tmp_path / 'd'}")
    assert table(output) == [["a", "x", "optimal"], ["b", "x", "optimal"]]


def test_parquet_named_as_pandas_does(cli, job):
    for file in list(job[1].iterdir()):
        frame = pd.read_csv(file, dtype={"id": str}, keep_default_na=False)
        frame.to_parquet(file.with_suffix(".parquet.gzip"), compression="gzip")
        file.unlink()
    assert table(cli("decode", *job)[1]) == EXPECTED


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_in_a_quoted_id_are_kept_and_the_output_serves_as_pins(cli, tmp_path, end):
    ids = ["a\r\nb", "a\nb", "a\rb", '5" nail']
    rows = ["id,x,y", *(f'"{name}",0.9,0.1' for name in ids[:3]), f"{ids[3]},0.9,0.1", ""]
    write(tmp_path, s_yaml="version: 1\ndecisions: {d: {labels: [x, y]}}", d_csv=end.join(rows))
    files = tmp_path / "s.yaml", tmp_path / "d.csv"
    assert cli("decode", *files, "-o", tmp_path / "out.csv")[0] == 0
    assert cli("decode", *files, "--pins", tmp_path / "out.csv", "-o", tmp_path / "out.jsonl")[0] == 0
    assert [json.loads(line)["id"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == ids


def test_quoted_line_ends_are_kept_wherever_a_block_ends(tmp_path, monkeypatch):
    chance = random.Random(0)
    cells = ['"a\r\nb"', '"\r"', '"""\r\n"""', '""', 'a"b', "a", '"a,\n\r\n"']
    rows = [",".join(chance.choices(cells, k=2)) for _ in range(300)]
    (tmp_path / "in.csv").write_bytes("".join(row + chance.choice(["\n", "\r\n", "\r"]) for row in rows).encode())
    monkeypatch.setattr(delimited, "LONGEST_LINE", 40)
    delimited.copy_as_utf8(tmp_path / "in.csv", UTF8, tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_bytes().decode() == "".join(row + "\n" for row in rows)


def test_blank_gold_fails_evaluate_before_the_bad_rows_are_written(cli, job, tmp_path):
    write(job[1], gold_csv="id,top,leaf\n007,,\nNA,,\n", top_csv="id,animal,plant\n007,0.6,0.4\nNA,9,9\n")
    write(tmp_path, bad_csv="from the last run")
    status, _, errors = cli("evaluate", *job, "--bad-rows", tmp_path / "bad.csv")
    assert (status, (tmp_path / "bad.csv").read_text()) == (2, "from the last run")
    assert errors.startswith("error: evaluation needs gold")


def test_an_empty_file_of_json_lines_gets_a_warning(cli, job, tmp_path):
    status, _, errors = cli("decode", job[0], write(tmp_path, in_jsonl="\n") / "in.jsonl")
    assert status == 0
    assert "in.jsonl is empty" in errors


@pytest.mark.parametrize("command", [["explain", "--id", "1"], ["explain", "--id", "1", "--json"], ["check"]])
def test_text_that_reorders_a_line_does_not_reach_the_terminal(cli, tmp_path, command):
    schema = 'version: 1\ndecisions: {d: {labels: ["a\u202eb", c]}}\nrules: [\'d != "a\u202eb"\']'
    write(tmp_path, s_yaml=schema, in_jsonl='{"id": 1, "scores": {"d": [0.9, 0.1]}}')
    _, output, errors = cli(command[0], tmp_path / "s.yaml", tmp_path / "in.jsonl", *command[1:])
    assert "\u202e" not in output + errors
    assert r"a\u202eb" in output


@pytest.mark.parametrize(
    ("size", "cause"),
    [(10**12, "too large"), ("u + 1000000000000", "too large"), (-3, "whole number"), (2.5, "whole number")],
)
def test_a_bad_size_is_not_called_an_unknown_axis(size, cause):
    with pytest.raises(jw.SchemaError, match=cause):
        schema_of({"x": {"labels": ["a"], "over": ["t", "u"]}}, axes={"t": size})


def test_a_far_index_in_a_table_of_labels_is_refused():
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a"], "over": ["t"]}}))
    with pytest.raises(jw.InputError, match="too large an index"):
        decoder.decode({"x": [[[1.0]]] * 300}, pins=pd.DataFrame({"x[999999]": ["a"] * 300}))


def tokens(**logprobs):
    return [{"scores": {"s": [{"token": f" {token}", "logprob": value} for token, value in logprobs.items()]}}]


def test_a_token_counts_for_the_label_that_it_begins_unless_tokens_are_whole():
    labels, reply = ["paid", "Refunded", "rejected"], tokens(ref=-0.05, paid=-3.2)
    for keys, expected in ({}, "Refunded"), ({"tokens": "whole"}, "paid"):
        for schema in (
            schema_of({"s": {"labels": labels, **keys}}),
            jw.Schema(hierarchy=jw.Hierarchy(tree=dict.fromkeys(labels), levels=["s"], **keys)),
        ):
            assert jw.Decoder(schema).decode(reply).labels["s"] == [expected]


def test_answers_that_hold_an_impossible_label_are_counted(cli, tmp_path):
    text = "version: 1\ndecisions: {tag: {labels: [O, B, I], over: [t]}}\nrules: ['tag[0] != \"I\"']"
    rows = [[0, 0, 1]], [[0.2, 0, 0.8]], [[0, 0, 1]]
    lines = "".join(json.dumps({"id": at, "scores": {"tag": row}}) + "\n" for at, row in enumerate(rows))
    write(tmp_path, s_yaml=text, in_jsonl=lines)
    status, _, errors = cli("decode", tmp_path / "s.yaml", tmp_path / "in.jsonl")
    assert status == 0
    assert "warning: 2 answers hold a label of probability 0" in errors
    decoder = jw.Decoder(jw.Schema.load(tmp_path / "s.yaml"))
    with pytest.warns(jw.JointwiseWarning, match="^1 answer holds"):
        result = decoder.decode({"tag": [[[1, 0, 0]], [[0.8, 0.2, 0]]]}, labels={"tag": ["I", "O", "B"]})
    assert result.labels["tag"].tolist() == [["O"], ["O"]]
    assert decoder.decode({"tag": [[[1, 0, 0]]]}, pins={"tag": [["B"]]}).labels["tag"].tolist() == [["B"]]
