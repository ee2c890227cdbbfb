"""Wide and long tables, top-k lists, NumPy files and partitioned Parquet."""

import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import EXPECTED, LEAF, TOP, schema_of, table, tree_schema, write

import jointwise as jw

FRAMES = {
    name: pd.read_csv(io.StringIO(text), dtype={"id": str}, keep_default_na=False).set_index("id")
    for name, text in (("top", TOP), ("leaf", LEAF))
}
LONG = pd.concat(FRAMES, axis=1, names=["decision", "label"]).melt(ignore_index=False, value_name="score")
CHAIN = """version: 1
decisions: {tag: {labels: [O, B, I], over: [token]}}
rules: [bio(tag)]
factors: {step: {between: "tag[t], tag[t + 1]", for: t in token}}
"""


def wide(pattern="{}.{}"):
    return pd.concat(
        [frame.rename(columns=lambda c, n=name: pattern.format(n, c)) for name, frame in FRAMES.items()], axis=1
    )


@pytest.mark.parametrize("pattern", ["{}.{}", "{}_{}", "{}: {}", "{}[{}]", "P({}={})", "{1}"])
def test_a_wide_table(cli, job, tmp_path, pattern):
    wide(pattern).assign(text=["a", "b"], year=[1, 2], top_note="x").iloc[:, ::-1].to_csv(tmp_path / "all.csv")
    assert cli("decode", job[0], tmp_path / "all.csv") == cli("decode", *job)


def test_a_wide_table_with_gold_and_one_model_replaced(cli, job, tmp_path):
    path = tmp_path / "all.parquet"
    wide().assign(top=["plant", "plant"], leaf=["oak", "oak"]).to_parquet(path)
    assert json.loads(cli("evaluate", job[0], path, f"gold={path}", "--json")[1])["methods"]["log"]["accuracy"] == 0.5
    write(tmp_path, other_csv="id,cat,dog,oak\nNA,1,0,0\n007,1,0,0\n")
    assert [row[2] for row in table(cli("decode", job[0], path, f"leaf={tmp_path}/other.csv")[1])] == ["cat", "cat"]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("id,top.animal,top.plant", "no table for leaf"),
        ("id,top.animal,top.plnat", "did you mean 'plant'"),
        ("id,top.animal,top_animal", "two columns hold the same label"),
        ("id,a,b", "name that as NAME="),
    ],
)
def test_bad_wide_tables(cli, job, tmp_path, header, message):
    assert message in cli("decode", job[0], write(tmp_path, all_csv=header + "\n1,0.5,0.5") / "all.csv")[2]


def test_bare_labels_that_two_decisions_share_are_not_guessed(cli, tmp_path):
    write(
        tmp_path, s_yaml="version: 1\ndecisions: {x: {labels: [a, b]}, y: {labels: [a, c]}}", t_csv="id,a,b,c\n1,1,0,0"
    )
    assert "two decisions have the label 'a'" in cli("decode", tmp_path / "s.yaml", tmp_path / "t.csv")[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_table(cli, job, tmp_path, suffix):
    getattr(LONG, f"to_{suffix}")(tmp_path / f"long.{suffix}")
    assert cli("decode", job[0], tmp_path / f"long.{suffix}") == cli("decode", *job)


def test_a_long_top_k_table_beside_a_full_one(cli, job):
    write(job[1], leaf_csv="id,label,score\nNA,dog,0.7\n007,Oak,0.8\nNA,cat,0.2\n")
    output = cli("decode", *job, "--add", "marginals")[1]
    found = pd.read_csv(io.StringIO(output), keep_default_na=False, dtype={"id": str}).set_index("id")
    assert found.loc["007", "P(leaf=cat)"] == pytest.approx(0.06 / 0.44)
    assert found.loc["NA", "P(leaf=oak)"] == pytest.approx(0.01 / 0.82)


def test_a_long_table_with_axes(cli, tmp_path):
    rows = "id,decision,label,score\ns,tag[2],O,1\ns,tag[1],I,0.8\nt,tag[0],O,0.9\ns,Tag[0],O,0.6\ns,tag[0],B,0.4\n"
    write(tmp_path, s_yaml=CHAIN, long_csv=rows, step_csv="id,O,B,I\nO,0,0,0\nB,0,0,0\nI,0,0,0\n")
    output = cli("decode", *(tmp_path / name for name in ("s.yaml", "long.csv", "step.csv")))[1]
    assert table(output) == [["s", "B", "I", "O", "optimal"], ["t", "O", "", "", "optimal"]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("007,top,plant,0.4", "top has the label 'plant' twice"),
        ("007,tip,plant,0.4", "row 11: unknown decision 'tip'"),
        ("007,top[1],plant,0.4", "should be written top"),
        ("x,top,plant,1", "from row 11 (id 'x'): there are no scores for 'leaf'"),
        (",top,plant,1", "row 11: the id is empty"),
        ("x,top,plant,1\nx,leaf,dog,", "leaf, label 'dog': the score is NaN"),
        ("x,top,plant", "row 11: 3 fields"),
    ],
)
def test_bad_long_tables(cli, job, tmp_path, row, message):
    assert message in cli("decode", job[0], write(tmp_path, long_csv=LONG.to_csv() + row) / "long.csv")[2]


def leaf_marginals(cell, **spec):
    schema = schema_of({"leaf": {"labels": ["cat", "dog", "oak", "elm"], **spec}})
    return jw.Decoder(schema).marginals([{"scores": {"leaf": cell}}])["leaf"][0].tolist()


def tokens(**probabilities):
    return [
        {"token": token.replace("_", " "), "logprob": math.log(p), "bytes": None} for token, p in probabilities.items()
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ([{"label": "oak", "score": 0.6}, {"label": "cat", "score": 0.3}], [0.3, 0.05, 0.6, 0.05]),
        ({"label": "OAK", "score": 0.7}, [0.1, 0.1, 0.7, 0.1]),
        ([["dog", 0.5], ["elm", 0.5]], [0, 0.5, 0, 0.5]),
        (tokens(oak=0.6, cat=0.3), [0.3, 0.05, 0.6, 0.05]),
        (tokens(_oak=0.2, Oak=0.1, The=0.5, cat=0.1), [0.1, 0.05, 0.3, 0.05]),
        ([tokens(oak=0.6)[0] | {"top_logprobs": tokens(oak=0.6, cat=0.3)}, *tokens(_=1)], [0.3, 0.05, 0.6, 0.05]),
        ([{"token": 17, "token_str": "elm", "score": 0.4}], [0.2, 0.2, 0.2, 0.4]),
    ],
)
def test_top_k_lists_share_out_the_rest(cell, expected):
    assert leaf_marginals(cell) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("cell", "spec", "message"),
    [
        ([{"label": "oaks", "score": 0.6}], {}, "did you mean 'oak'"),
        ([["oak", 0.7], ["cat", 0.6]], {}, "sum to 1.3"),
        ([["oak", 0.5], ["oak", 0.2]], {}, "twice"),
        ([{"label": "oak"}], {}, "each entry of a top-k list"),
        ([["oak", -0.5]], {}, "negative"),
        ([tokens(oak=0.9)[0] | {"top_logprobs": tokens(oak=0.9, cat=0.9)}], {}, "sum to 1.8"),
        (tokens(oak=0.9), {"input": "logits"}, "give probabilities"),
        ([["oak", 3]], {"input": "logits"}, "only probabilities can be a top-k list"),
    ],
)
def test_bad_top_k_lists(cell, spec, message):
    with pytest.raises(jw.InputError, match=message):
        leaf_marginals(cell, **spec)


def test_what_a_multi_label_list_leaves_out_is_unscored():
    schema = schema_of({"x": {"labels": ["a", "b", "c"], "kind": "multi-label"}})
    assert jw.Decoder(schema).decode([{"scores": {"x": [["c", 0.9], ["a", 0.2]]}}]).labels["x"] == [
        {"a": False, "c": True}
    ]


def test_top_k_lists_go_through_the_rules():
    record = {"scores": {"top": {"label": "animal", "score": 0.6}, "leaf": [{"label": "oak", "score": 0.8}]}}
    result = jw.Decoder(tree_schema()).decode([record])
    assert (result.labels["top"][0], result.objective[0]) == ("plant", pytest.approx(math.log(0.32)))


def test_npy_files_go_by_position(cli, job, tmp_path):
    folder = write(tmp_path / "arrays", gold_csv="id,leaf\n1,dog\n0,cat\n")
    np.save(folder / "top.npy", np.asfortranarray(FRAMES["top"], ">f8"))
    np.save(folder / "leaf.npy", FRAMES["leaf"].to_numpy(np.float16))
    assert table(cli("decode", job[0], folder)[1]) == [[str(at), *row[1:]] for at, row in enumerate(EXPECTED)]
    assert json.loads(cli("evaluate", job[0], folder, "--json")[1])["methods"]["log"]["accuracy"] == 0.5
    assert "cannot be mixed" in cli("decode", job[0], folder / "top.npy", job[1] / "leaf.csv")[2]


def test_an_npz_file_with_ids_and_its_own_order_of_labels(cli, job, tmp_path):
    arrays = {"top": FRAMES["top"], "leaf": FRAMES["leaf"].iloc[:, ::-1], "leaf_labels": [b"oak", b"dog", b"cat"]}
    np.savez_compressed(tmp_path / "all.npz", id=["007", "NA"], unused=np.array([{}]), **arrays)
    _, output, summary = cli("decode", job[0], tmp_path / "all.npz")
    assert (output, "ignoring the unknown array 'unused'" in summary) == (cli("decode", *job)[1], True)


def test_padded_arrays_with_a_factor(cli, tmp_path):
    tags = np.array([[[0.6, 0.4, 0], [0.5, 0.1, 0.4]], [[1, 0, 0], [np.nan] * 3]])
    np.savez(tmp_path / "all.npz", tag=tags, token_lengths=[2, 1], step=[[0, 0, 0], [0, 0, 2], [0, 0, 0]])
    output = cli("decode", write(tmp_path, s_yaml=CHAIN) / "s.yaml", tmp_path / "all.npz")[1]
    assert table(output) == [["0", "B", "I", "optimal"], ["1", "O", "", "optimal"]]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_arrays_and_no_pickle(cli, job, tmp_path):
    def error(**arrays):
        np.savez(tmp_path / "all.npz", **{**FRAMES, **arrays})
        status, _, message = cli("decode", job[0], tmp_path / "all.npz")
        assert status == 2
        return message

    assert "only pickle could load" in error(id=np.array([Trap(tmp_path / "ran")] * 2))
    assert not (tmp_path / "ran").exists()
    assert "(leaf) has 1 rows, but" in error(leaf=[[1, 0, 0]])
    assert "the id 4 is in both row 1 and row 2" in error(id=[4, 4])
    assert "must hold numbers" in error(top=[["a", "b"]] * 2)
    assert "(leaf), row 2 (id 1): leaf: the probabilities sum to 2" in error(leaf=[[1, 0, 0], [1, 1, 0]])
    assert "cannot unpack" in cli("decode", job[0], write(tmp_path, all_npz="text") / "all.npz")[2]


def test_partitioned_parquet_keeps_its_order_and_whole_ids(cli, job, tmp_path):
    folder = write(tmp_path / "parts", _SUCCESS_="")
    for part in range(12):
        wide().set_axis([2 * part, 2 * part + 1]).rename_axis("id").to_parquet(folder / f"part.{part}.parquet")
    assert cli("decode", job[0], folder, "-o", tmp_path / "out.parquet")[0] == 0
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert (found["id"].tolist(), found["leaf"].tolist()) == (list(range(24)), ["oak", "dog"] * 12)
    assert "inside the input" in cli("decode", job[0], folder, "-o", folder / "out.parquet")[2]


@pytest.mark.parametrize("name", ["x.csv", "all.csv"])
def test_a_full_table_with_its_gold_label_is_not_long(cli, tmp_path, name):
    write(tmp_path, s_yaml="version: 1\ndecisions: {x: {labels: [a, b]}}")
    (tmp_path / name).write_text("id,a,b,label,score\n1,0.2,0.8,a,0.8\n")
    status, output, error = cli("decode", tmp_path / "s.yaml", tmp_path / name)
    assert (status, table(output)) == ((0, [["1", "b", "optimal"]]) if name == "all.csv" else (2, []))
    assert ("unknown x label 'score'" in error) == (name == "x.csv")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("id,u,w\n" + "".join(f"{at},1,-inf\n" for at in range(60)) + "60,1,9\n", "w"),
        ("X,id,u,v,note\n5,7,0.1,0.5,text\n", "v"),
        ("id,X,Y\n7,0.9,0.5\n", "X"),
        ("id,variable,value\n7,u,0.1\n7,v,0.5\n", "v"),
    ],
)
def test_which_columns_are_per_example_labels(cli, tmp_path, text, label):
    write(tmp_path, s_yaml="version: 1\ndecisions: {x: {labels: per-example, input: logits}}", x_csv=text)
    assert table(cli("decode", tmp_path / "s.yaml", tmp_path)[1])[-1][1] == label


def test_parquet_as_pandas_writes_it(cli, job, tmp_path):
    def answers(path, *options):
        return table(cli("decode", job[0], path, *options)[1])

    path, numbered = tmp_path / "all.parquet", [[str(at), *row[1:]] for at, row in zip((5, 7), EXPECTED, strict=True)]
    wide().set_axis(pd.RangeIndex(5, 9, 2, name="id")).to_parquet(path)
    assert answers(path) == numbered
    wide().set_axis(pd.RangeIndex(5, 9, 2)).to_parquet(path)
    assert answers(path, "--id-column", "") == numbered
    pd.concat(FRAMES, axis=1).reset_index().to_parquet(path)
    assert answers(path) == EXPECTED
    LONG.reset_index().to_parquet(tmp_path / "parts", partition_cols=["decision"])
    assert answers(tmp_path / "parts") == EXPECTED
