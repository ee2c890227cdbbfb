"""Dask, on a real cluster of two worker processes."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import TOP_AND_LEAF, TREE_YAML, schema_of, tree_schema, write
from test_streaming import forms  # noqa: F401

import jointwise as jw
import jointwise.dask
from jointwise.app.dask import cluster as on_cluster

# Distributed leaves sockets and coroutines to the collector when a worker is killed.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
SIZE = 600


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    ids = pd.Index(rng.permutation(SIZE), name="id")
    labels = {name: spec["labels"] for name, spec in TOP_AND_LEAF.items()}
    return {name: pd.DataFrame(rng.dirichlet([1] * len(own), SIZE), ids, own) for name, own in labels.items()}


def widened(frames):
    return pd.concat([frame.add_prefix(f"{name}.") for name, frame in frames.items()], axis=1).reset_index()


def assert_same(found, decoder, scores):
    expected = decoder.decode(scores)
    assert found["id"].tolist() == scores["top"].index.tolist()
    assert [found[name].tolist() for name in expected.labels] == [own.tolist() for own in expected.labels.values()]
    assert found["objective"].tolist() == expected.objective.tolist()


def decoders_built():
    from jointwise.app.dask import cluster

    return cluster._rebuilt.cache_info().misses


def test_a_wide_frame_gives_the_answers_of_one_process_and_compiles_once_a_worker(client, frames, engine):
    decoder = jw.Decoder(tree_schema(), weighting="entropy", engine=engine)
    before = client.run(decoders_built)
    lazy = jointwise.dask.decode(decoder, dd.from_pandas(widened(frames), npartitions=12), add=["marginals", "changed"])
    found = lazy.compute()
    assert_same(found, decoder, frames)
    assert found.dtypes.to_dict() == lazy.dtypes.to_dict()
    assert found["P(leaf=oak)"].tolist() == decoder.marginals(frames)["leaf"][:, 2].tolist()
    assert max(count - before[worker] for worker, count in client.run(decoders_built).items()) == 1


def test_parquet_data_sets_by_decision_are_joined_by_id(client, frames, tmp_path):
    for parts, (name, frame) in enumerate(frames.items(), 3):
        shuffled = frame.sample(frac=1, random_state=parts).iloc[:, ::-1].reset_index()
        dd.from_pandas(shuffled, npartitions=parts).to_parquet(tmp_path / name)
    decoder = jw.Decoder(schema_of(TOP_AND_LEAF, factors={"bonus": {"between": "top, leaf"}}))
    bonus = np.arange(6).reshape(2, 3) / 4
    lazy = jointwise.dask.decode(decoder, {name: tmp_path / name for name in frames}, factors={"bonus": bonus})
    lazy.to_parquet(tmp_path / "answers", write_index=False)
    found = pd.read_parquet(tmp_path / "answers").set_index("id").loc[frames["top"].index].reset_index()
    assert_same(found, decoder, frames | {"bonus": bonus})


def test_bad_frames(client, frames):
    decoder = jw.Decoder(tree_schema())
    lazy = {name: dd.from_pandas(frame.reset_index(), npartitions=2) for name, frame in frames.items()}
    with pytest.raises(jw.InputError, match="no scores for 'leaf'"):
        jointwise.dask.decode(decoder, {"top": lazy["top"]})
    with pytest.raises(jw.InputError, match="leaf has no scores for the id 5"):
        jointwise.dask.decode(decoder, lazy | {"leaf": lazy["leaf"].query("id != 5")}).compute()
    with pytest.raises(jw.InputError, match="the id 5 is on more than one row"):
        jointwise.dask.decode(
            decoder, lazy | {"leaf": dd.concat([lazy["leaf"], lazy["leaf"].query("id == 5")])}
        ).compute()


def test_multi_label_decisions_and_empty_partitions():
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a", "b"], "kind": "multi-label"}}, "sum(x) <= 1"))
    frame = dd.from_pandas(pd.DataFrame({"a": [0.9, 0.6, 0.1], "b": [0.8, 0.7, 0.2]}), npartitions=3).query("a > 0.5")
    found = jointwise.dask.decode(decoder, frame).compute(scheduler="sync")
    assert found[["x[a]", "x[b]"]].to_dict("index") == {0: {"x[a]": 1, "x[b]": 0}, 1: {"x[a]": 0, "x[b]": 1}}


def die_once(frame, marker):
    if 300 in frame.index and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return frame


def test_a_frame_loses_and_doubles_no_row_when_a_worker_is_killed(client, frames, tmp_path):
    decoder, wide = jw.Decoder(tree_schema(), engine="ilp"), dd.from_pandas(widened(frames), npartitions=12)
    deadly = wide.map_partitions(die_once, tmp_path / "killed", meta=wide._meta)
    assert_same(jointwise.dask.decode(decoder, deadly).compute(), decoder, frames)
    assert (tmp_path / "killed").exists()


@pytest.fixture
def lines(frames, tmp_path):
    rows = zip(
        frames["top"].index.tolist(), frames["top"].to_numpy().tolist(), frames["leaf"].to_numpy().tolist(), strict=True
    )
    texts = [json.dumps({"id": each, "scores": {"top": top, "leaf": leaf}}) for each, top, leaf in rows]
    texts[77] = '{"id": "bad", "scores": {"top": [1, 1], "leaf": [1, 0, 0]}}'
    texts[500] = (
        '{"id": "stuck", "scores": {"top": [1, 0], "leaf": [1, 0, 0]}, "pins": {"top": "plant", "leaf": "cat"}}'
    )
    write(tmp_path, s_yaml=TREE_YAML, s_jsonl="\n".join(texts))
    return "decode", tmp_path / "s.yaml", tmp_path / "s.jsonl", "--engine", "ilp"


def test_the_command_on_a_cluster_writes_what_one_process_does(cli, client, job, lines, tmp_path):
    scheduler = "--scheduler", client.scheduler.address
    assert cli("decode", *job, "--top-k", "2", *scheduler) == cli("decode", *job, "--top-k", "2")
    status, _, error = cli(*lines, "-o", tmp_path / "out.csv", *scheduler)
    assert (status, "line 78 (id 'bad')" in error, (tmp_path / "out.csv").exists()) == (2, True, False)


def test_a_cluster_takes_every_form_and_option(cli, client, forms, tmp_path):  # noqa: F811
    schema, ordered, gold = forms["ordered"]
    assert cli("fit", schema, ordered, gold, "-o", tmp_path / "w.json")[0] == 0
    commands = [
        ["decode", "--add", "changed,margin,probability,marginals", "--weights", tmp_path / "w.json"],
        [
            "decode",
            "--pins",
            gold,
            "--weighting",
            "entropy+accuracy",
            "--accuracy",
            "top=0.9",
            "--accuracy",
            "leaf=0.6",
        ],
        ["decode", "--sample", "3", "--seed", "1", "--tolerance", "0"],
        ["decode", "--sequential", "top-down", "--time-limit", "60", "--threads", "2"],
        ["decide", "--threshold", "0.6"],
        ["reconcile"],
    ]
    for (name, *options), (_, scores, _) in zip(commands, itertools.cycle(forms.values()), strict=False):
        alone = cli(name, schema, scores, *options)
        assert alone[0] in (0, 3), alone[2]
        assert cli(name, schema, scores, *options, "--scheduler", client.scheduler.address) == alone


def test_the_command_loses_and_doubles_no_row_when_a_worker_is_killed(cli, client, lines, tmp_path, monkeypatch):
    arguments = *lines, "--bad-rows", tmp_path / "bad.jsonl"
    expected, bad = cli(*arguments), (tmp_path / "bad.jsonl").read_text()
    assert (expected[0], expected[1].count("\n")) == (3, SIZE - 1)
    client.wait_for_workers(2)
    workers, result, results = client.run(os.getpid), on_cluster._result, []

    def kill_after_three(future):
        results.append(future.key)
        if len(results) == 3:
            (holder,) = (future.exception(), client.who_has([future]))[1][future.key]
            os.kill(workers[holder], signal.SIGKILL)
        return result(future)

    monkeypatch.setattr(on_cluster, "_result", kill_after_three)
    assert cli(*arguments, "--scheduler", client.scheduler.address) == expected
    assert (len(results) > 3, (tmp_path / "bad.jsonl").read_text()) == (True, bad)


def test_a_scheduler_that_is_not_there(cli, job, monkeypatch):
    monkeypatch.setattr(on_cluster, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, error = cli("decode", *job, "--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert (status, "cannot reach a Dask scheduler" in error) == (2, True)


def test_without_the_extra_the_install_command_is_given(job):
    program = "import sys; sys.modules['dask'] = None; from jointwise.app.cli.app import main; main()"
    run = subprocess.run([sys.executable, "-c", program, "decode", *job, "--scheduler", "x"], capture_output=True)
    assert (run.returncode, b'pip install ".[dask]"' in run.stderr) == (2, True)
