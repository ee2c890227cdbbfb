"""Chunks change no answer, bad rows can be set aside, and an interrupted run leaves no trace."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import EXPECTED, LEAF, TOP, TREE_YAML, table, write

from jointwise.app.files import answers, chunks, joining, jsonl, long_tables
from jointwise.app.streaming import job as streaming

LABELS = {"top": ["animal", "plant"], "leaf": ["cat", "dog", "oak"]}
COMMAND = [sys.executable, "-m", "jointwise"]
SIZE = 150


def shrink_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "SCORES_A_CHUNK", 16 * 11)
    monkeypatch.setattr(jsonl, "TEXT_A_CHUNK", 1500)
    monkeypatch.setattr(joining, "_HASHES_A_BIN", 20)
    monkeypatch.setattr(long_tables, "ROWS_A_BIN", 64)
    monkeypatch.setattr(answers, "_CELLS_A_GROUP", 100)


@pytest.fixture(params=["one chunk", "many chunks"])
def any_chunks(request, monkeypatch):
    if request.param == "many chunks":
        shrink_chunks(monkeypatch)


@pytest.fixture
def forms(tmp_path):
    """The same examples and gold in every form, as the arguments of a command."""
    rng = np.random.default_rng(0)
    ids = pd.Index([f"x{number}" for number in rng.permutation(SIZE)], name="id")
    frames = {name: pd.DataFrame(rng.dirichlet([1] * len(own), SIZE), ids, own) for name, own in LABELS.items()}
    gold = pd.DataFrame({name: frame.idxmax(axis=1) for name, frame in frames.items()}).sample(frac=0.9, random_state=0)
    gold.to_csv(tmp_path / "gold.csv")
    for name, frame in frames.items():
        frame.to_csv(write(tmp_path / "ordered") / f"{name}.csv")
        frame.sample(frac=1, random_state=1).to_parquet(write(tmp_path / "shuffled") / f"{name}.parquet")
    frames["top"].to_parquet(tmp_path / "shuffled/top.parquet")
    long = pd.concat(frames, axis=1, names=["decision", "label"]).melt(ignore_index=False, value_name="score")
    pd.concat([long[:SIZE], long[SIZE:].sample(frac=1, random_state=2)]).to_csv(tmp_path / "long.csv")
    np.savez(tmp_path / "all.npz", id=ids.to_numpy(str), **frames)
    records = ({"id": each, "scores": {name: own.loc[each].tolist() for name, own in frames.items()}} for each in ids)
    write(tmp_path, schema_yaml=TREE_YAML, all_jsonl="\n".join(map(json.dumps, records)))
    names = "ordered", "shuffled", "long.csv", "all.npz", "all.jsonl"
    return {name: [tmp_path / "schema.yaml", tmp_path / name, tmp_path / "gold.csv"] for name in names}


def test_neither_form_nor_chunks_change_anything(cli, forms, tmp_path, monkeypatch):
    def everything(arguments):
        out, page = tmp_path / "out.parquet", tmp_path / "report.html"
        summary = cli("decode", *arguments, "-o", out, "--add", "changed,probability,marginals", "--top-k", "2")
        pinned = cli("decode", *arguments[:2], "--pins", arguments[2], "-o", tmp_path / "pinned.csv")
        figures = cli("evaluate", *arguments, "--json", "--report", page)
        others = cli("check", *arguments, "--json"), cli("explain", *arguments, "--id", "x7")
        files = pd.read_parquet(out).round(9).to_csv(), table((tmp_path / "pinned.csv").read_text()), page.read_text()
        return summary, pinned, figures, others, files

    expected = everything(forms["ordered"])
    assert (expected[0][2].split("\n")[0], expected[1][0], expected[2][0]) == ("150 examples: 150 optimal", 3, 0)
    shrink_chunks(monkeypatch)
    for name, arguments in forms.items():
        assert everything(arguments) == expected, name


def test_no_form_is_read_whole(cli, forms, monkeypatch):
    shrink_chunks(monkeypatch)
    for name, (schema, scores, _) in forms.items():
        with mock.patch.object(streaming, "decode_chunk", wraps=streaming.decode_chunk) as decode:
            assert cli("decode", schema, scores)[0] == 0
        sizes = [len(call.args[1].ids) for call in decode.call_args_list]
        assert (sum(sizes), max(sizes) < SIZE / 3) == (SIZE, True), name


def test_a_fit_sees_all_the_chunks(cli, forms, tmp_path, monkeypatch):
    def scale():
        assert "fitted on" in cli("fit", *forms["shuffled"], "-o", tmp_path / "w.json", "--metric", "accuracy")[2]
        found = json.loads((tmp_path / "w.json").read_text())
        return found["fit"]["examples"], found["fit"]["cross_validated"]["log"], found["decisions"]["top"]["scale"]

    whole = scale()
    shrink_chunks(monkeypatch)
    assert scale() == pytest.approx(whole, rel=0.01)


def test_a_table_has_the_columns_of_every_chunk(cli, tmp_path, any_chunks):
    rule = "{name: long ones, for: t in token, then: 'tag[t] == tag[t + 2]'}"
    schema = f"version: 1\ndecisions: {{tag: {{labels: [a, b], over: [token]}}}}\nrules: [{rule}]"
    records = [{"id": at, "scores": {"tag": [[0.9, 0.1]] * (3 if at == 60 else 1)}} for at in range(99)]
    write(tmp_path, s_yaml=schema, s_jsonl="\n".join(map(json.dumps, records)))
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        assert "warning" not in cli("decode", tmp_path / "s.yaml", tmp_path / "s.jsonl", "-o", tmp_path / name)[2]
        found = read(tmp_path / name)
        assert list(found) == ["id", "tag[0]", "tag[1]", "tag[2]", "status", "objective"]
        assert (len(found), found["tag[2]"].dropna().to_dict()) == (99, {60: "a"})
    write(tmp_path, s_jsonl="\n".join(map(json.dumps, records[:60])))
    assert cli("decode", tmp_path / "s.yaml", tmp_path / "s.jsonl")[2].count("had no instance") == 1


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_no_rows_give_a_table_with_a_header(cli, job, tmp_path, name):
    write(job[1], top_csv="id,animal,plant\n", leaf_csv="id,cat,dog,oak\n")
    assert cli("decode", *job, "-o", tmp_path / name) == (0, "", "0 examples\n")
    found = (pd.read_csv if name == "out.csv" else pd.read_parquet)(tmp_path / name)
    assert (list(found), len(found)) == (["id", "top", "leaf", "status", "objective"], 0)


def test_an_id_repeated_far_apart_in_tables_that_line_up(cli, job, any_chunks):
    ids = [*range(99), 3]
    write(job[1], top_csv="id,animal,plant\n" + "".join(f"{at},1,0\n" for at in ids))
    write(job[1], leaf_csv="id,cat,dog,oak\n" + "".join(f"{at},1,0,0\n" for at in ids))
    assert "top.csv: the id '3' is in both row 4 and row 100" in cli("decode", *job)[2]


@pytest.mark.parametrize("unmatched", [False, True])
def test_bad_rows_of_tables_are_set_aside(cli, job, tmp_path, any_chunks, unmatched):
    filler = [f"f{at}" for at in range(40)]
    top = TOP + "".join(f"{each},1,0\n" for each in [*filler, "nan", "sum", "short", "", "pin"])
    leaf = LEAF + "".join(f"{each},1,0,0\n" for each in filler) + "nan,1,x,0\nsum,1,1,0\nshort,1\n,1,0,0\npin,1,0,0\n"
    reasons = {
        "nan": "row 43 (id 'nan'): leaf, label 'dog'",
        "sum": "sum to 2",
        "short": "2 fields",
        None: "id is empty",
    }
    reasons["pin"] = "unknown leaf label 'elm'"
    if unmatched:
        top, leaf = top + "=lone,1,0\ntwice,1,0\ntwice,0,1\n", leaf + "twice,1,0,0\nstray,1,0,0\n"
        reasons |= {"=lone": "leaf.csv has no row", "twice": "both row 49 and row 50", "stray": "top.csv has no row"}
    write(job[1], top_csv=top, leaf_csv=leaf, gold_csv="id,leaf\nNA,dog\nshort,cat\n")
    arguments = "decode", *job, "--pins", write(tmp_path, pins_csv="id,leaf\npin,elm\nshort,cat\n") / "pins.csv"
    status, output, summary = cli(*arguments, "--bad-rows", tmp_path / "bad.jsonl")
    assert (status, table(output)) == (0, EXPECTED + [[each, "animal", "cat", "optimal"] for each in filler])
    bad = list(map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines()))
    assert {row["id"] for row in bad} == reasons.keys()
    assert [row for row in bad if reasons[row["id"]] not in row["reason"]] == []
    assert json.loads(next(row["input"] for row in bad if row["id"] == "sum"))["leaf"] == {"cat": 1, "dog": 1, "oak": 0}
    assert f"{len(bad)} bad rows set aside" in summary
    cli(*arguments, "--bad-rows", tmp_path / "bad.csv")
    assert ("\n'=lone," in (tmp_path / "bad.csv").read_text()) == unmatched
    figures = json.loads(cli("evaluate", *job, "--json", "--bad-rows", tmp_path / "bad.parquet")[1])
    assert (figures["examples"], len(pd.read_parquet(tmp_path / "bad.parquet"))) == (43, len(bad) - 1)


def test_bad_lines_are_set_aside_as_they_were(cli, tmp_path, any_chunks):
    schema = "version: 1\ndecisions: {x: {labels: [a, b]}}\nrules: [{where: given.on, then: x == 'b'}]"
    good = [json.dumps({"id": at, "scores": {"x": [0.9, 0.1]}, "given": {"on": at % 2 == 1}}) for at in range(30)]
    bad = [
        '{"id": 50, "scores": {',
        good[3],
        '{"id": 51, "scores": {"x": [1]}}',
        '{"id": 52, "scores": {"x": [1, 0]}}',
        '{"id": 53, "scores": {"x": [1, 1]}, "given": {"on": true}}',
        '{"id": 54, "scores": {"x": [1, 0]}, "given": {"on": true}, "pins": {"x": "c"}}',
        "[" * 5000,
    ]
    write(tmp_path, s_yaml=schema, s_jsonl="\n".join([*good[:20], *bad, *good[20:]]))
    status, output, _ = cli("decode", tmp_path / "s.yaml", tmp_path / "s.jsonl", "--bad-rows", tmp_path / "bad.jsonl")
    answers = [(line["id"], line["decisions"]["x"]) for line in map(json.loads, output.splitlines())]
    assert (status, answers) == (0, [(at, "ab"[at % 2]) for at in range(30)])
    aside = {row["input"]: row["reason"] for row in map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines())}
    assert [f"line {number}" in aside.pop(line) for number, line in enumerate(bad, 21)] == [True] * len(bad)
    assert not aside


def test_no_output_replaces_an_input(cli, job, tmp_path):
    (tmp_path / "link.csv").symlink_to(job[1] / "top.csv")
    os.link(job[1] / "leaf.csv", tmp_path / "hard.csv")
    write(job[1], gold_csv="id,top\nNA,plant\n")
    for name in ("link.csv", "hard.csv", "scores/gold.csv"):
        for option in ("-o", "--bad-rows"):
            assert "is one of the inputs" in cli("decode", *job, option, tmp_path / name)[2]
    assert "two outputs" in cli("decode", *job, "-o", tmp_path / "a.csv", "--bad-rows", tmp_path / "a.csv")[2]


LINE = '{"id": %d, "scores": {"top": [0.6, 0.4], "leaf": [0.15, 0.05, 0.8]}, "text": "' + "x" * 4000 + '"}\n'


def test_standard_input_and_output(job, tmp_path):
    lines = write(tmp_path, in_jsonl=LINE % 1 + LINE % 2) / "in.jsonl"
    run = subprocess.run([*COMMAND, "decode", job[0], "-"], input=lines.read_bytes(), capture_output=True, check=True)
    assert [json.loads(line)["decisions"]["top"] for line in run.stdout.splitlines()] == ["plant", "plant"]
    with lines.open() as file:
        run = subprocess.run([*COMMAND, "decode", job[0], "-", "-o", lines], stdin=file, capture_output=True)
    assert b"is one of the inputs" in run.stderr


@pytest.mark.parametrize(("stop", "name"), [("SIGKILL", "a.jsonl"), ("SIGINT", "a.parquet"), ("SIGTERM", "a.csv")])
def test_a_stopped_run_leaves_the_earlier_output(job, tmp_path, stop, name):
    folder, scratch = write(tmp_path / "out"), write(tmp_path / "scratch")
    (folder / name).write_text("earlier")
    command = [*COMMAND, "decode", job[0], "-", "-o", folder / name, "--bad-rows", folder / "bad.csv"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        # The pipe holds little, so once this returns, two chunks have been decoded and written.
        run.stdin.write("".join(LINE % at for at in range(2500)).encode())
        run.stdin.flush()
        run.send_signal(getattr(signal, stop))
        deadline = time.monotonic() + 60
        while run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        assert run.returncode in (-9, 130, 143)
        assert b"Traceback" not in run.stderr.read()
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [(name, "earlier")]
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet"])
def test_a_full_disk_leaves_the_earlier_output(cli, job, tmp_path, name):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "s.npz", **{key: rng.dirichlet([1] * len(own), 30_000) for key, own in LABELS.items()})
    with np.load(tmp_path / "s.npz") as arrays:
        for key in LABELS:
            np.save(write(tmp_path / "arrays") / key, arrays[key])
    folder = write(tmp_path / "out")
    assert cli("decode", job[0], tmp_path / "arrays", "-o", folder / name)[0] == 0
    earlier, limits = (folder / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2, limits[1]))
    try:
        status, _, error = cli("decode", job[0], tmp_path / "arrays", "-o", folder / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, error) == (2, f"error: cannot write {folder / name}: File too large\n")
    assert [(path.name, path.read_bytes()) for path in folder.iterdir()] == [(name, earlier)]


def test_bad_lines_cost_no_other_example_its_pins(cli, job, tmp_path):
    lines = write(tmp_path, in_jsonl=LINE % 1 + LINE % 1 + (LINE % 2)[:30], pins_csv="id,leaf\n1,dog\n2,dog\n")
    options = "--pins", lines / "pins.csv", "--bad-rows", tmp_path / "bad.csv"
    status, output, summary = cli("decode", job[0], lines / "in.jsonl", *options)
    assert (status, json.loads(output)["decisions"]["leaf"]) == (0, "dog")
    assert "no id '2', unless they were bad rows" in summary


@pytest.mark.parametrize("command", ["decode", "evaluate"])
def test_a_run_with_only_bad_rows_fails(cli, job, tmp_path, command):
    write(job[1], top_csv=TOP.replace("0.", "1."), gold_csv="id,top\nNA,plant")
    status, _, error = cli(command, *job, "--bad-rows", tmp_path / "bad.csv")
    assert (status, error.startswith("error: every row is bad, starting with")) == (2, True)


def test_any_output_can_come_back_as_pins(cli, job, tmp_path):
    cli("decode", *job, "--add", "changed,broken,margin,probability,marginals", "-o", tmp_path / "out.csv")
    assert table(cli("decode", *job, "--pins", tmp_path / "out.csv")[1]) == EXPECTED
