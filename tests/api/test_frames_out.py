"""Data frames and pipelines' lists in, data frames out, and `check` from Python."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import LEAF, SCORES, TOP, schema_of, tree_schema

import jointwise as jw

WIDE = {"id": [7, 3], "text": ["a", "b"], "top.animal": [0.6, 0.9], "top.plant": [0.4, 0.1]}
WIDE |= {"oak": [0.8, 0.1], "cat": [0.15, 0.2], "dog": [0.05, 0.7]}
TOPICS = {"topic": {"labels": ["sport", "news", "art"], "kind": "multi-label"}}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_one_wide_frame_in_and_its_like_out(make):
    decoder = jw.Decoder(tree_schema())
    result, kind = (
        decoder.decode(make(WIDE), probability=True),
        type((pl.DataFrame if make is pl.LazyFrame else make)(WIDE)),
    )
    assert result.ids == pickle.loads(pickle.dumps(result)).ids == [7, 3]
    assert type(result.to_frame()) is kind
    columns = {"id": [7, 3], "top": ["plant", "animal"], "leaf": ["oak", "dog"], "status": ["optimal"] * 2}
    columns |= {"objective": result.objective.tolist(), "probability": result.probability.tolist()}
    assert pl.DataFrame(result).to_dict(as_series=False) == pa.table(result).to_pydict() == columns
    assert result.to_frame("pandas").to_dict("list") == columns
    marginals = decoder.marginals(make(WIDE), as_frame=True)
    assert type(marginals) is kind
    assert pa.table(marginals).to_pydict()["P(leaf=oak)"] == pytest.approx([0.32 / 0.44, 0.01 / 0.82])


def test_the_frame_is_the_commands_table(cli, job):
    frames = {
        name: pd.read_csv(io.StringIO(text), dtype={"id": str}, keep_default_na=False)
        for name, text in (("top", TOP), ("leaf", LEAF))
    }
    decoder = jw.Decoder(tree_schema())
    for ours, options in (
        (decoder.decode(frames, margin=True).to_frame(), ["--add", "margin"]),
        (pd.concat([each.to_frame() for each in decoder.top_k(frames, 2)], ignore_index=True), ["--top-k", 2]),
    ):
        theirs = pd.read_csv(io.StringIO(cli("decode", *job, *options)[1]), dtype={"id": str}, keep_default_na=False)
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


def test_a_frame_keeps_the_index_of_its_scores():
    frame = pd.DataFrame(WIDE).drop(columns="id").set_index("text")
    result = jw.Decoder(tree_schema()).decode(frame)
    assert result.ids == ["a", "b"]
    assert frame.join(result.to_frame())["leaf"].tolist() == ["oak", "dog"]
    answers = jw.Decoder(tree_schema()).decode(pd.DataFrame(WIDE).set_index("id")).to_frame()
    assert answers.merge(pd.DataFrame(WIDE), on="id")["text"].tolist() == ["a", "b"]
    assert jw.Decoder(tree_schema()).decode(SCORES).ids is None


def test_a_frame_of_sequences_is_no_wider_than_they_are():
    decoder = jw.Decoder(schema_of({"tag": {"labels": ["O", "B", "I"], "over": ["t"]}}, "bio(tag)"))
    frame = decoder.decode({"tag": np.tile([0.2, 0.1, 0.7], (2, 3, 1))}, lengths={"t": [3, 1]}).to_frame("polars")
    assert frame.drop("objective").rows() == [(0, "B", "I", "I", "optimal"), (1, "O", None, None, "optimal")]


def test_what_pipelines_return_for_a_list_of_texts():
    top = [[{"label": "animal", "score": 0.6}, {"label": "plant", "score": 0.4}]]
    zero_shot = [{"sequence": "an acorn", "labels": ["oak", "cat", "dog"], "scores": [0.8, 0.15, 0.05]}]
    fasttext = ([["__label__oak", "__label__cat"]], [np.array([0.8, 0.15])])
    decoder = jw.Decoder(tree_schema())
    for leaf in (zero_shot, fasttext, ["__label__oak 0.8"], SCORES["leaf"]):
        assert decoder.decode({"top": top, "leaf": leaf}).labels["top"].tolist() == ["plant"]
    assert decoder.decode({"top": top, "leaf": zero_shot}, pins={"top": ["animal"]}).labels["leaf"].tolist() == ["cat"]
    with pytest.raises(jw.InputError, match="one entry for each of the 1 examples"):
        decoder.decode({"top": top, "leaf": zero_shot * 2})


def test_tokens_under_entity():
    decoder = jw.Decoder(schema_of({"tag": {"labels": ["O", "B-PER", "I-PER"], "over": ["t"]}}, "bio(tag)"))
    tokens = [{"entity": "O", "score": np.float32(0.5), "index": 1}, {"entity": "I-PER", "score": 0.9, "index": 2}]
    assert decoder.decode({"tag": [tokens, []]}).labels["tag"] == [["B-PER", "I-PER"], []]
    with pytest.raises(jw.InputError, match=r"ignore_labels=\[\]"):
        decoder.decode({"tag": [tokens[1:]]})


def test_gold_as_lists_of_names():
    decoder, scores = jw.Decoder(schema_of(TOPICS)), {"topic": np.array([[0.9, 0.8, 0.1], [0.1, 0.1, 0.6], [0.9] * 3])}
    names = [["sport", "news"], [], ["art", "news", "sport"]]
    expected = decoder.evaluate(scores, {"topic": [[1, 1, 0], [0, 0, 0], [1, 1, 1]]})
    for gold in ({"topic": names}, {"topic": list(map(set, names))}, pl.DataFrame({"topic": names})):
        assert json.dumps(decoder.evaluate(scores, gold)) == json.dumps(expected)
    pinned = decoder.decode(scores, pins={"topic": [["art"], None, None]})
    assert pinned.codes["topic"][0].tolist() == [1, 1, 1]


def test_check_is_the_commands(cli, job):
    decoder = jw.Decoder(jw.Schema.load(job[0]))
    assert decoder.check() == json.loads(cli("check", job[0], "--json")[1])
    found = decoder.check(SCORES, {"top": ["animal"], "leaf": ["oak"]})
    assert found["rules"][0]["examples_broken_by_gold"] == 1
    assert "gold breaks the hard rule" in found["warnings"][0]


def test_check_warns_of_gold_as_a_table_of_allowed_rows():
    seen = dict(zip("abcdefgh", np.random.default_rng(0).integers(0, 3, (8, 500)), strict=True))
    decisions = {name: {"labels": [0, 1, 2]} for name in seen}
    (warning,) = jw.Decoder(schema_of(decisions, "(a, b, c, d, e, f, g, h) in seen", tables={"seen": seen})).check()[
        "warnings"
    ]
    assert "forbids about 9" in warning
    assert "suggest" in warning
    assert not jw.Decoder(schema_of(decisions, "(a, b) in seen", tables={"seen": seen})).check()["warnings"]
