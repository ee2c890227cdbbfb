"""Links and clusters from tables of scored pairs."""

import itertools
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import write

import jointwise as jw

CROSSED = [("a1", "b1", 0.9), ("a1", "b2", 0.85), ("a2", "b1", 0.8), ("a2", "b2", 0.05)]
CHAIN = [("a", "b", 0.9), ("b", "c", 0.6), ("a", "c", 0.05)]
SPLINK = ["source_dataset_l", "unique_id_l", "source_dataset_r", "unique_id_r", "match_probability"]


def pairs_of(rows):
    return pd.DataFrame(rows, columns=["left", "right", "probability"])


def groups_of(clusters):
    return sorted(sorted(records) for _, records in clusters.groupby("cluster").record)


def gain(chance, threshold):
    return np.log(max(chance, 1e-12) / max(1 - chance, 1e-12) * (1 - threshold) / threshold)


def partitions(records):
    if not records:
        yield {}
        return
    for rest in partitions(records[1:]):
        yield from (rest | {records[0]: group} for group in {*rest.values(), records[0]})


@pytest.mark.parametrize("seed", range(25))
def test_both_are_the_best_by_brute_force(seed):
    rng = random.Random(seed)
    threshold = rng.choice([0.5, 0.2, 0.7])

    def scored(pairs):
        return [
            (*pair, rng.choice([rng.random(), rng.random(), rng.random(), 0, 1, 0.5])) for pair in rng.sample(pairs, 11)
        ]

    rows = scored(list(itertools.product("abcd", "wxyz")))
    kept = jw.link(pairs_of(rows), threshold=threshold)
    subsets = (each for size in range(5) for each in itertools.combinations(rows, size))
    valid = (each for each in subsets if len({record for row in each for record in row[:2]}) == 2 * len(each))
    assert kept.left.is_unique
    assert kept.right.is_unique
    best = max(sum(gain(row[2], threshold) for row in each) for each in valid)
    assert sum(gain(chance, threshold) for chance in kept.probability) == pytest.approx(best)

    rows = scored(list(itertools.combinations("abcdefg", 2)))

    def worth(groups):
        return sum(gain(chance, threshold) for a, b, chance in rows if groups[a] == groups[b])

    found = jw.cluster(pairs_of(rows), threshold=threshold)
    assert worth(dict(found.to_numpy())) == pytest.approx(max(map(worth, partitions("abcdefg"))))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, pl.LazyFrame])
def test_the_small_cases_come_back_in_the_same_kind_of_frame(kind):
    links, clusters = (
        jw.link(kind(pairs_of(CROSSED).to_dict("list"))),
        jw.cluster(kind(pairs_of(CHAIN).to_dict("list"))),
    )
    assert type(links) is type(clusters) is {pa.table: pa.Table, pl.LazyFrame: pl.DataFrame}.get(kind, kind)
    assert pa.table(links).select(["left", "right"]).to_pydict() == {"left": ["a1", "a2"], "right": ["b2", "b1"]}
    assert pa.table(clusters).to_pydict() == {"record": ["a", "b", "c"], "cluster": [0, 0, 1]}


def test_repeats_count_once_and_a_record_is_with_itself():
    rows = [*CHAIN, ("c", "b", 0.6), ("b", "c", 0.6), *[("c", "a", 0.05)] * 3, ("d", "d", 0.1)]
    assert groups_of(jw.cluster(pairs_of(rows))) == [["a", "b"], ["c"], ["d"]]
    assert jw.link(pairs_of([CROSSED[0]] * 2)).index.tolist() == [0]
    assert len(jw.link(pairs_of([]))) == len(jw.cluster(pairs_of([]))) == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", "a", 0.3), "row 3: the pair has the probability 0.3, but 0.9 in row 0"),
        (("d", None, 0.3), "row 3: right is empty"),
        (("", "d", 0.3), "row 3: left is empty"),
        (("d", "e", 1.5), "row 3: probability is 1.5"),
        (("d", "e", np.nan), "row 3: probability is empty"),
        (("d", 7, 0.5), "one kind of value"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(jw.InputError, match=message):
        jw.cluster(pairs_of([*CHAIN, row]))


def test_an_id_on_both_sides_of_a_link_is_two_records():
    pairs = pairs_of([(0, 0, 0.9), (1, 0, 0.6), (1, 1, 0.7)])
    with pytest.warns(jw.JointwiseWarning, match=r"the id 0 is on the left \(row 0\) and on the right"):
        assert jw.link(pairs).index.tolist() == [0, 2]
    with pytest.warns(jw.JointwiseWarning), pytest.raises(jw.InputError, match="the left one or the right"):
        jw.link(pairs, gold=pd.DataFrame({"record": [0, 1], "entity": [5, 5]}))


def test_splinks_records_are_ids_within_sources():
    pairs = pd.DataFrame([("a", 1, "b", 1, 0.9), ("b", 1, "a", 2, 0.8), ("a", 1, "b", 2, 0.85)], columns=SPLINK)
    assert jw.link(pairs).index.tolist() == [1, 2]
    assert jw.cluster(pairs, threshold=0.87).groupby("cluster").source_dataset.sum().tolist() == ["ab", "a", "b"]
    with pytest.raises(jw.InputError, match="row 1: a link is between two sources"):
        jw.link(pairs.assign(source_dataset_r="b"))
    with pytest.raises(jw.InputError, match="within one table"):
        jw.link(pairs.iloc[:2].drop(columns=SPLINK[0:3:2]))


def test_gold_lowers_the_threshold_where_the_rule_makes_that_safe():
    rows = [(f"a{at}", f"b{at + shift}", chance) for at in range(8) for shift, chance in ((0, 0.1), (1, 0.02))]
    gold = pd.DataFrame([(f"{side}{at}", at) for at in range(4) for side in "ab"], columns=["record", "entity"])
    kept = jw.link(pairs_of(rows), gold=gold)
    assert kept.probability.tolist() == [0.1] * 8
    assert 0.02 < kept.attrs["threshold"] < 0.1
    with pytest.raises(jw.InputError, match="either a threshold, or the gold"):
        jw.link(pairs_of(rows), threshold=0.3, gold=gold)
    with pytest.raises(jw.InputError, match="cannot choose a threshold"):
        jw.cluster(pairs_of(rows), gold=gold.iloc[:1])


def test_the_commands_keep_the_users_text(cli, tmp_path):
    write(tmp_path, pairs_csv="left,right,probability,note\n007,b1,0.9,x\n007,b2,0.85,=1+1\nNA,b1,0.80,\n")
    status, output, errors = cli("link", tmp_path / "pairs.csv")
    assert (status, output) == (0, "left,right,probability,note\n007,b2,0.85,'=1+1\nNA,b1,0.80,\n")
    assert "3 pairs of 4 records: 2 links" in errors
    pairs_of(CHAIN).to_parquet(tmp_path / "chain.parquet")
    write(tmp_path, gold_csv="record,entity\na,1\nb,1\nc,2\n")
    for command in ("cluster", "link"):
        more = ["--gold", tmp_path / "gold.csv"] * (command == "cluster")
        assert cli(command, tmp_path / "chain.parquet", "-o", tmp_path / f"{command}.parquet", *more)[0] == 0
    assert groups_of(pd.read_parquet(tmp_path / "cluster.parquet")) == [["a", "b"], ["c"]]
    assert pd.read_parquet(tmp_path / "link.parquet").probability.tolist() == [0.9, 0.6]
    write(tmp_path, bad_csv="left,right,probability\na,b,0.5\na,c,high\n")
    assert "bad.csv, row 2: probability is empty or not a number" in cli("cluster", tmp_path / "bad.csv")[2]


def test_real_pairs_reach_the_known_optima(shared):
    shops, papers = (pd.read_csv(shared / f"data/{name}/pairs.csv") for name in ("abt_buy", "cora"))
    assert sum(gain(chance, 0.5) for chance in jw.link(shops).probability) == pytest.approx(1340.1137, abs=1e-3)
    group = jw.cluster(papers).set_index("record").cluster
    together = papers.probability[group[papers.left].to_numpy() == group[papers.right].to_numpy()]
    assert sum(gain(chance, 0.5) for chance in together) == pytest.approx(61306.3353, abs=1e-3)
