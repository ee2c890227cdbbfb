"""A schema from gold."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from helpers import write

import jointwise as jw

PARENTS = {"cat": "animal", "dog": "animal", "oak": "plant", "elm": "plant", "None": "rock"}


def tree_gold(rows=200, parents=PARENTS):
    leaves = np.random.default_rng(0).choice(list(parents), rows).tolist()
    return {"top": [parents[leaf] for leaf in leaves], "leaf": leaves}


@pytest.fixture
def suggested(tmp_path):
    """The schema, and the keys of its file."""

    def run(*arguments):
        schema = jw.suggest(*arguments, output=tmp_path / "out.yaml")
        assert jw.Schema.load(tmp_path / "out.yaml").decisions == schema.decisions
        return schema, yaml.safe_load((tmp_path / "out.yaml").read_text(encoding="utf-8"))

    return run


def read(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, keep_default_na=False)


def all_right(schema, folder):
    scores = {name: read(next(folder.glob(f"{name}.*"))) for name in schema.decisions}
    labels, gold = jw.Decoder(schema).decode(scores).labels, read(folder / "gold.csv").set_index("id")
    gold = gold.loc[scores[schema.decisions[0]]["id"]]
    return np.all([labels[name] == gold[name].to_numpy() for name in labels], axis=0).mean()


def corrupted(gold, rng):
    gold = gold.copy()
    for name in gold.columns.drop("id"):
        wrong = rng.random(len(gold)) < 0.02
        gold.loc[wrong, name] = rng.choice(gold[name].unique(), wrong.sum())
    return gold


@pytest.mark.parametrize("name", ["amazon", "news20"])
def test_real_hierarchies(name, shared, suggested):
    folder = shared / "data" / name / "scores"
    true = all_right(jw.Schema.load(shared / "schemas" / f"{name}.yaml"), folder / "test")
    gold = read(folder / "dev/gold.csv")
    for own in (gold, gold.replace("None", None)):  # as pandas reads it by default
        schema, keys = suggested(own)
        assert keys.keys() == {"version", "hierarchy"}
        assert all_right(schema, folder / "test") == pytest.approx(true, abs=0.005)
    schema, noisy = suggested(corrupted(gold, np.random.default_rng(0)))
    levels = keys["hierarchy"]["levels"]
    assert sorted(noisy["tables"]) == [f"{b}_under_{a}" for a, b in pairwise(levels)]
    assert [rule["penalty"] > 1 for rule in noisy["rules"]] == [True] * (len(levels) - 1)
    assert all_right(schema, folder / "test") > true - 0.04


def test_real_implications(shared, suggested):
    gold, edges = (
        read(shared / "data/enron/scores/dev/gold.csv"),
        pd.read_csv(shared / "data/enron/edges.csv", dtype=str),
    )
    true = set(edges.dropna()[["parent", "child"]].itertuples(index=False, name=None))
    for own in (gold, corrupted(gold, np.random.default_rng(0))):
        _, keys = suggested(own)
        assert {(row["parent"], row["child"]) for row in keys["tables"]["topic_edges"]} == true
        assert ("penalty" in keys["rules"][0]) == (own is not gold)
    # With names that give nothing away, it finds those that have enough rows.
    _, keys = suggested(gold.rename(columns=lambda name: name.replace("/", "x")))
    found = {(rule["then"], rule["if"]) for rule in keys["rules"]}
    written = {tuple(f'topic["{term.replace("/", "x")}"]' for term in edge) for edge in true}
    assert len(found & written) >= 6
    assert len(found - written) <= 1


@pytest.mark.parametrize("rows", [30, 300, 5000])
def test_independent_columns_have_no_rule(rows, suggested):
    rng = np.random.default_rng(rows)
    gold = {f"c{at}": rng.choice(size, rows, p=rng.dirichlet([1] * size)) for at, size in enumerate([2, 3, 5, 8] * 2)}
    gold |= {f"m[t{at}]": rng.random(rows) < rng.random() for at in range(20)}
    assert suggested(gold)[1].keys() == {"version", "decisions"}


@pytest.mark.parametrize(("rows", "signal"), [(100, 4), (500, 3)])
@pytest.mark.parametrize("tie", [0.3, 0.7, 0.9, 0.97])
def test_loose_ties_never_do_worse_than_no_rules(tie, rows, signal):
    rng = np.random.default_rng(0)
    hidden = rng.integers(0, 4, 4500)
    truth = np.where(rng.random((8, 4500)) < tie, hidden, rng.integers(0, 4, (8, 4500)))
    logits = signal * (signal * np.eye(4)[truth[:, 500:]] + rng.normal(size=(8, 4000, 4)))
    chances = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    schema = jw.suggest({f"c{at}": own[:rows] for at, own in enumerate(truth)})
    labels = jw.Decoder(schema).decode({f"c{at}": own for at, own in enumerate(chances)}).labels
    ours = np.all([labels[f"c{at}"].astype(int) == own[500:] for at, own in enumerate(truth)], axis=0).mean()
    assert ours >= (chances.argmax(axis=2) == truth[:, 500:]).all(axis=0).mean()


def test_a_rule_is_hard_only_with_enough_rows(suggested):
    def rule(times):
        gold = {"m": [["a", "b"], ["a"], [], [], []] * times}
        (found,) = suggested(gold)[1]["rules"]
        return found

    assert rule(100) == {"if": 'm["b"]', "then": 'm["a"]'}
    assert 1 < rule(40)["penalty"] < 5


def test_implications_and_exclusions_with_none_redundant(suggested):
    rng = np.random.default_rng(0)
    depth, kind = rng.integers(0, 4, 2000), rng.integers(0, 4, 2000)
    terms = [[*"abc"[:deep], *"xyz"[one : one + 1]] for deep, one in zip(depth, kind, strict=True)]
    size = rng.choice(["s", "m", "l"], 2000)
    box = np.where(size == "l", rng.choice(["crate", "sack"], 2000), rng.choice(["crate", "sack", "letter"], 2000))
    rules = suggested(pl.DataFrame({"m": terms, "size": size, "box": box}))[1]["rules"]
    assert sorted(rules, key=str) == [
        {"if": 'box == "letter"', "then": 'size != "l"'},
        {"if": 'm["b"]', "then": 'm["a"]'},
        {"if": 'm["c"]', "then": 'm["b"]'},
        {"then": rules[0]["then"]},
    ]
    assert sorted(rules[0]["then"].removeprefix("sum([").removesuffix("]) <= 1").split(", ")) == [
        f'm["{t}"]' for t in "xyz"
    ]


def test_what_was_merely_never_seen_stays_possible():
    gold = tree_gold()
    scores = {"top": pd.DataFrame({"animal": [0.1], "plant": [0.1], "rock": [0.8]})}
    scores["leaf"] = pd.DataFrame({**{leaf: [0.02] for leaf in PARENTS}, "flint": [0.9]})
    assert [own[0] for own in jw.Decoder(jw.suggest(gold, scores)).decode(scores).labels.values()] == ["rock", "flint"]


def test_a_name_under_two_parents(suggested):
    gold = tree_gold(600, PARENTS | {"a": "animal", "b": "plant", "fox": "animal", "yew": "plant", "ash": "plant"})
    gold["leaf"] = ["misc" if leaf in "ab" else leaf for leaf in gold["leaf"]]
    tree = suggested(gold)[1]["hierarchy"]["tree"]
    assert tree == {"animal": ["cat", "dog", "fox", "misc"], "plant": ["ash", "elm", "misc", "oak", "yew"], "rock": []}


def test_sequences_of_tags(suggested):
    rng = np.random.default_rng(0)
    pieces = [["O"], ["O"], ["B-x"], ["B-x", "I-x"], ["B-y", "I-y", "I-y"]]
    gold = [{"gold": {"tag": [tag for at in rng.integers(0, 5, 6) for tag in pieces[at]]}} for _ in range(50)]
    assert suggested(gold)[1]["rules"] == [{"then": "bio(tag)"}]


@pytest.mark.parametrize("noise", [0, 4])
def test_labels_stay_text(noise, suggested):
    odd = [
        "no",
        "007",
        "1.10",
        "null",
        "~",
        "a: b",
        "x #y",
        "'q\"",
        "*a",
        "!t",
        "- [",
        "\\n",
        "l1\nl2",
        "\u202e",
        "é\x85",
        "`",
    ]
    gold = tree_gold(1500, {leaf: odd[at // 4] for at, leaf in enumerate(odd)})
    gold["top"][:noise] = odd[:noise]
    flags = [str(leaf == odd[12] or at % 3 == 0) for at, leaf in enumerate(gold["leaf"])]
    schema, keys = suggested({"in": gold["top"], "my: leaf": gold["leaf"], "m[a\n\"' #]": flags})
    assert sorted(schema.labels("my: leaf")) == sorted(odd)
    assert schema.labels("m") == ["a\n\"' #"]
    assert ("hierarchy" in keys) == (not noise)
    assert any("if" in rule for rule in keys["rules"])


def test_a_wide_table_is_its_own_gold_and_scores(cli, tmp_path):
    frame = pd.DataFrame(tree_gold()).assign(**{f"leaf.{leaf}": 0.1 for leaf in PARENTS}, leaf_flint=[0.5, 0.25] * 100)
    frame = frame.assign(stars=["2.5", "4"] * 100)
    frame.to_csv(tmp_path / "all.csv", index_label="id")
    assert cli("suggest", tmp_path / "all.csv", "-o", tmp_path / "out.yaml")[2].startswith("wrote")
    for schema in (jw.suggest(frame), jw.Schema.load(tmp_path / "out.yaml")):
        assert sorted(schema.decisions) == ["leaf", "stars", "top"]
        assert sorted(schema.labels("leaf")) == sorted([*PARENTS, "flint"])


def test_corrected_answers_are_gold():
    answers = tree_gold() | {"status": ["optimal"] * 200, "objective": [-0.5] * 200, "P(top=gas)": [0.5] * 200}
    assert jw.suggest(answers).decisions == ["top", "leaf"]
    assert "status" in jw.suggest(answers | {"status": ["paid", "due"] * 100}).decisions


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["sport; art", "art", "world news", "art; world news"], ["art", "sport", "world news"]),
        (["a|b", "[]", "c", None], ["a", "b", "c"]),
        (["pet|cat", "pet|dog", "pet", "tree|oak"], ["pet", "pet|cat", "pet|dog", "tree|oak"]),
    ],
)
def test_names_in_one_column(cells, labels):
    assert jw.suggest({"topic": cells * 10}).labels("topic") == labels


def test_messages():
    with pytest.raises(jw.InputError, match="the id 7 is in several rows"):
        jw.suggest(tree_gold() | {"id": [7, 8] * 100})
    with pytest.raises(jw.InputError, match="do not name their labels"):
        jw.suggest(tree_gold(), {"top": np.ones((200, 3)) / 3})
    with pytest.raises(jw.InputError, match="12 rows of gold are too few"):
        jw.suggest(tree_gold(12))
    notes = [f"note {at}" for at in range(200)]
    with pytest.warns(jw.JointwiseWarning, match="'notes' is left out, as it looks like free text or ids"):
        assert jw.suggest(tree_gold() | {"notes": notes, "id": notes}).decisions == ["top", "leaf"]
    with pytest.warns(jw.JointwiseWarning), pytest.raises(jw.InputError, match="none of the columns"):
        jw.suggest({"notes": notes})


def test_the_command(cli, tmp_path):
    cli("demo", "--copy", tmp_path / "demo")
    dev, out = tmp_path / "demo/dev", tmp_path / "out.yaml"
    assert cli("suggest", dev, "-o", out) == (
        0,
        "",
        f"wrote {out}: 3 decisions, a hierarchy of 2 levels, 1 hard rule\n",
    )
    assert "# support: 1,000 rows, with no exception" in out.read_text()
    assert cli("suggest", dev / "gold.csv", dev)[1] == out.read_text()
    test = tmp_path / "demo/test"
    ours, theirs = (cli("decode", schema, test)[1] for schema in (out, tmp_path / "demo/schema.yaml"))
    assert [row.split(",")[:4] for row in ours.split()] == [row.split(",")[:4] for row in theirs.split()]

    scores = {"top": {"animal": 0.2, "plant": 0.2, "rock": 0.2, "gas": 0.4}, "leaf": dict.fromkeys(PARENTS, 0.2)}
    rows = pd.DataFrame(tree_gold()).to_dict("records")
    write(
        tmp_path,
        dev_jsonl="\n".join(json.dumps({"id": at, "scores": scores, "gold": row}) for at, row in enumerate(rows)),
    )
    assert "gas" in cli("suggest", tmp_path / "dev.jsonl", tmp_path / "dev.jsonl")[1]


@pytest.mark.parametrize("top_k", [False, True])
def test_the_schema_reads_examples_that_offer_different_labels(top_k):
    offers = [{"a": 0.6, "b": 0.4}, {"c": 0.7, "b": 0.3}] * 20
    records = [
        {"scores": {"x": [list(pair) for pair in offer.items()] if top_k else offer}, "gold": {"x": next(iter(offer))}}
        for offer in offers
    ]
    schema = jw.suggest(records, records)
    assert list(jw.Decoder(schema).decode(records).labels["x"]) == ["a", "c"] * 20
    assert (schema._model.decisions["x"].labels is not None) == top_k
