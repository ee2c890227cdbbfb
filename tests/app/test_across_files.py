"""Facts from tables, and rules across the rows of files that are read in chunks."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import schema_of, write

import jointwise as jw
import jointwise.dask
from jointwise.app.files import chunks
from jointwise.app.streaming import tied
from jointwise.decoding.across import groups

DECISIONS = {"kind": {"labels": ["a", "b", "c"]}}
SAME = {"name": "same", "across": "given.listing", "then": "all(kind[r] == kind[0] for r in rows)"}
QUOTA = {"name": "quota", "across": "all", "then": 'sum(kind[r] == "a" for r in rows) <= 7'}
COLUMNS = ["kind.a", "kind.b", "kind.c"]


@pytest.fixture
def photos(monkeypatch):
    """In chunks of 40 rows and bins of about 100, with each listing's rows far apart."""
    monkeypatch.setattr(chunks, "SCORES_A_CHUNK", 640)
    monkeypatch.setattr(tied, "SCORES_A_BIN", 300)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet([1, 1, 1], 300), columns=COLUMNS)
    listings = rng.choice(["1.1", "1.10", "007", "7", *map("x{}".format, range(70))], 300)
    return frame.assign(id=[f"p{row}" for row in range(300)], listing=listings)


def by_listing(photos):
    return np.log(photos[COLUMNS]).groupby(photos.listing).transform("sum").idxmax(axis=1).str[-1].tolist()


def schema_file(folder, *rules):
    return write(folder, schema_json=json.dumps({"version": 1, "decisions": DECISIONS, "rules": rules})) / "schema.json"


def decoded(cli, *arguments):
    status, output, errors = cli("decode", *arguments)
    assert status == 0, errors
    return pd.read_csv(io.StringIO(output))


@pytest.mark.parametrize("form", ["wide", "folder", "named", "lines"])
def test_groups_are_whole_whatever_the_chunks(cli, tmp_path, photos, form):
    schema, folder = schema_file(tmp_path, SAME), write(tmp_path / "scores")
    photos.set_index("id")[COLUMNS].rename(columns=lambda name: name[-1]).to_csv(folder / "kind.csv")
    photos[["id", "listing"]][:: -1 if form == "named" else 1].to_csv(folder / "given.csv", index=False)
    photos.to_csv(tmp_path / "wide.csv", index=False)
    records = (
        {"id": row[3], "scores": {"kind": row[:3]}, "given": {"listing": row[4]}} for row in photos.values.tolist()
    )
    write(tmp_path, lines_jsonl="\n".join(map(json.dumps, records)))
    named = [f"kind={folder / 'kind.csv'}", f"given={folder / 'given.csv'}"]
    scores = {"wide": [tmp_path / "wide.csv"], "folder": [folder], "named": named, "lines": [tmp_path / "lines.jsonl"]}
    assert cli("decode", schema, *scores[form], "-o", tmp_path / "out.csv")[0] == 0
    answers = pd.read_csv(tmp_path / "out.csv")
    assert (answers.id.tolist(), answers.kind.tolist()) == (photos.id.tolist(), by_listing(photos))


def test_a_rule_across_all_rows_never_runs_on_a_chunk_alone(cli, tmp_path, photos, monkeypatch):
    photos.to_parquet(path := tmp_path / "wide.parquet")
    schema = schema_file(tmp_path, QUOTA)
    assert (decoded(cli, schema, path).kind == "a").sum() == 7
    displaced = photos.id[photos["kind.a"].rank(ascending=False) == 40].item()
    assert "Displaced by quota (all rows)" in cli("explain", schema, path, "--id", displaced)[1]
    photos[["id"]].assign(kind="b").to_csv(tmp_path / "gold.csv", index=False)
    figures = json.loads(cli("evaluate", schema, path, tmp_path / "gold.csv", "--json")[1])
    assert figures["methods"]["log"]["accuracy"] == pytest.approx((decoded(cli, schema, path).kind == "b").mean())
    assert cli("check", schema)[0] == 0
    monkeypatch.setattr(groups, "MOST_SCORES", 500)
    status, output, errors = cli("decode", schema, path)
    assert (status, output, "up to 500 scores" in errors) == (2, "", True)


def test_a_row_with_no_group_can_be_set_aside(cli, tmp_path):
    write(tmp_path, wide_csv="id,kind.a,kind.b,kind.c,listing\n1,1,0,0,\n2,.8,.1,.1,y\n3,.3,.6,.1,y\n4,1,0,0,\n")
    status, output, _ = cli(
        "decode", schema_file(tmp_path, SAME), tmp_path / "wide.csv", "--bad-rows", tmp_path / "bad.csv"
    )
    assert (status, pd.read_csv(io.StringIO(output)).kind.tolist()) == (0, ["a", "a"])
    assert pd.read_csv(tmp_path / "bad.csv").id.tolist() == [1, 4]


def test_an_impossible_group_is_named_and_the_others_are_written(cli, tmp_path):
    write(tmp_path, wide_csv="id,kind.a,kind.b,kind.c,desk\n1,1,0,0,x\n2,.8,.1,.1,y\n3,.8,.1,.1,y\n4,bad,0,0,y\n")
    schema = schema_file(
        tmp_path, {"name": "two", "across": "given.desk", "then": 'sum(kind[r] == "a" for r in rows) >= 2'}
    )
    status, output, errors = cli("decode", schema, tmp_path / "wide.csv", "--bad-rows", tmp_path / "bad.csv")
    assert (status, pd.read_csv(io.StringIO(output)).status.tolist()) == (3, ["infeasible", "optimal", "optimal"])
    assert "two (desk = 'x')" in errors
    assert pd.read_csv(tmp_path / "bad.csv").id.tolist() == [4]


def test_a_rows_own_rules_read_typed_facts_from_tables(cli, tmp_path):
    rules = [
        {"if": "given.open and given.price < 10", "then": 'kind == "b"'},
        {"if": 'given.code == "007"', "then": 'kind == "c"'},
    ]
    schema, given = schema_file(tmp_path, *rules), "id,open,price,code\n1,TRUE,9.50,x\n2,false,1,007\n3,true,10.00,x\n"
    folder = write(tmp_path / "scores", kind_csv="id,a,b,c\n1,.8,.1,.1\n2,.8,.1,.1\n3,.8,.1,.1\n", given_csv=given)
    assert decoded(cli, schema, folder).kind.tolist() == ["b", "c", "a"]
    for text, message in (
        (given + "1,false,0,x\n", "the id '1' is on two rows"),
        (given.replace("3,true", "4,true"), "has no facts for the id '3'"),
        (given.replace("price", "cost"), "no column for the fact 'price'"),
    ):
        assert message in cli("decode", schema, write(folder, given_csv=text))[2]


@pytest.mark.parametrize("rule", [SAME, QUOTA])
def test_dask_frames_are_shuffled_into_whole_groups(photos, rule):
    decoder = jw.Decoder(schema_of(DECISIONS, rule))
    answers = jointwise.dask.decode(decoder, dd.from_pandas(photos, 5)).compute(scheduler="sync").sort_index()
    whole = decoder.decode({"kind": photos[COLUMNS].to_numpy()}, given=photos[["listing"]])
    assert answers.kind.tolist() == whole.labels["kind"].tolist()


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_takes_whole_groups(cli, tmp_path, photos):
    photos.to_csv(tmp_path / "wide.csv", index=False)
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        answers = decoded(
            cli, schema_file(tmp_path, SAME), tmp_path / "wide.csv", "--scheduler", cluster.scheduler_address
        )
    assert answers.kind.tolist() == by_listing(photos)
