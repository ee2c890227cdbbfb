"""Which record an id stands for, Splink's columns, and clusters with one record of each source."""

import itertools
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import write

import jointwise as jw
from jointwise.analysis.pairs import solving
from jointwise.ground.problem import FEASIBLE

BIG = 10_000_000_000
NOON = pd.date_range("2024-01-01 12:00", periods=3, tz="UTC", unit="ns")


def groups_of(clusters):
    return sorted(sorted(records) for _, records in clusters.groupby("cluster").record)


def with_sources(rows):
    """Each record's source is the first letter of its id."""
    pairs = pd.DataFrame(rows, columns=["left", "right", "probability"])
    return pairs.assign(table_l=pairs.left.str[0], table_r=pairs.right.str[0])


@pytest.mark.parametrize(
    ("left", "right", "records"),
    [
        ([BIG + 1, BIG + 2], [BIG + 2.0, BIG + 3.0], [BIG + 1, BIG + 2, BIG + 3]),
        (pa.array([1, 2], pa.int32()), pa.array([2, 3], pa.uint64()), [1, 2, 3]),
        (["1", str(BIG)], [float(BIG), 3.0], ["1", str(BIG), "3"]),
        (["1", "2"], ["2.0", "3.0"], ["1", "2", "3"]),
        (["a", "b\xa0"], ["b", "c"], ["a", "b", "c"]),
        (NOON[:2], NOON[1:].tz_convert("Asia/Tokyo").as_unit("s"), list(NOON)),
    ],
)
def test_an_id_is_one_record_whatever_its_type(left, right, records):
    pairs = pa.table({"left": left, "right": right, "probability": [0.9, 0.9]})
    assert jw.cluster(pairs).to_pydict() == {"record": records, "cluster": [0, 0, 0]}


def test_a_float_that_has_lost_digits_is_refused():
    with pytest.raises(jw.InputError, match="too large to keep every digit"):
        jw.cluster(pa.table({"left": [2**60 + 1], "right": [2.0**60], "probability": [0.9]}))


def test_the_commands_read_float_ids_and_any_letter_case(cli, tmp_path):
    pairs = f"LEFT,Right,PROBABILITY\n1,{BIG}.0,0.9\n{BIG},3.0,0.9\n"
    write(tmp_path, pairs_csv=pairs, gold_csv="RECORD,Entity\n1,a\n3,a\n")
    pd.read_csv(tmp_path / "pairs.csv").to_parquet(tmp_path / "pairs.parquet")
    for name in ("pairs.csv", "pairs.parquet"):
        output = cli("cluster", tmp_path / name, "--gold", tmp_path / "gold.csv")[1]
        assert output == f"record,cluster\n1,0\n{BIG},0\n3,0\n"
    assert cli("link", tmp_path / "pairs.csv")[1].startswith("LEFT,Right,PROBABILITY\n1,")


@pytest.mark.parametrize("weights", [[48.5, 69.4], [69.4, 48.5], [69.4, np.inf]])
def test_match_weights_tell_apart_pairs_of_probability_one(cli, tmp_path, weights):
    pairs = pd.DataFrame({"match_weight": weights, "match_probability": 1.0, "unique_id_l": 1, "unique_id_r": [2, 3]})
    for score in ("probability", "match_probability", "match_weight"):
        assert jw.link(pairs, score=score).match_weight.tolist() == [max(weights)]
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert cli("link", tmp_path / "pairs.csv")[1].splitlines()[1].startswith(f"{max(weights)},")


def test_recalibrated_probabilities_outrank_the_weights():
    pairs = {"match_weight": [9, 5], "match_probability": [0.6, 0.8], "unique_id_l": [1, 1], "unique_id_r": [2, 3]}
    assert jw.link(pd.DataFrame(pairs)).unique_id_r.tolist() == [3]


@pytest.mark.parametrize("right_ids", [[1, 2], [2, 3]])
def test_a_renamed_source_never_merges_records(cli, tmp_path, right_ids):
    columns = {"match_probability": 0.9, "shop_l": "a", "shop_r": "b", "unique_id_l": [1, 2], "unique_id_r": right_ids}
    pairs = pd.DataFrame(columns)
    for resolve in (jw.cluster, jw.link):
        with pytest.raises(jw.InputError, match="`source`"):
            resolve(pairs)
    assert jw.cluster(pairs, source="shop").groupby("cluster").shop.sum().tolist() == ["ab", "ab"]
    assert len(jw.link(pairs, source=("shop_l", "shop_r"))) == 2
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert "4 records: 2 clusters" in cli("cluster", tmp_path / "pairs.csv", "--source", "shop_l,shop_r")[2]


def test_one_record_of_each_source(cli, tmp_path):
    pairs = with_sources([("A1", "B1", 0.95), ("B1", "C1", 0.9), ("A2", "C1", 0.8)])
    assert groups_of(jw.cluster(pairs, source="table", one_per_source=True)) == [["A1", "B1", "C1"], ["A2"]]
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert "2 clusters" in cli("cluster", tmp_path / "pairs.csv", "--source", "table", "--one-per-source")[2]
    with pytest.raises(jw.InputError, match="needs each record's source"):
        jw.cluster(pairs, one_per_source=True)


def test_a_stopped_proof_still_keeps_sources_apart(monkeypatch):
    monkeypatch.setattr(solving, "_partition", lambda ends, *_: (np.ones(len(ends), bool), FEASIBLE))
    pairs = with_sources([("A1", "B1", 0.95), ("B1", "C1", 0.9), ("A2", "C1", 0.8)])
    with pytest.warns(jw.JointwiseWarning, match="time limit"):
        assert groups_of(jw.cluster(pairs, source="table", one_per_source=True)) == [["A1", "B1", "C1"], ["A2"]]


def valid_partitions(records):
    if not records:
        yield []
        return
    first, *others = records
    for rest in valid_partitions(others):
        yield [{first}, *rest]
        for group in rest:
            if all(record[0] != first[0] for record in group):
                yield [each | {first} if each is group else each for each in rest]


@pytest.mark.parametrize("seed", range(25))
def test_one_record_of_each_source_is_the_best_by_brute_force(seed):
    rng = random.Random(seed)
    listed = rng.sample(list(itertools.combinations(["A1", "A2", "A3", "B1", "B2", "C1", "C2", "D1"], 2)), 12)
    rows = [(*pair, rng.uniform(0.3, 0.99)) for pair in listed]

    def worth(groups):
        return sum(np.log(p / (1 - p)) for a, b, p in rows if any(a in group and b in group for group in groups))

    found = groups_of(jw.cluster(with_sources(rows), source="table", one_per_source=True))
    assert all(len({record[0] for record in group}) == len(group) for group in found)
    records = sorted({record for pair in listed for record in pair})
    assert worth(found) == pytest.approx(max(map(worth, valid_partitions(records))))
