"""Gold that is misspelt, short or out of line is never dropped in silence, whichever learner takes it."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import schema_of, tree_schema, write

import jointwise as jw
from jointwise.torch import JointLayer

TOPICS = schema_of({"topic": {"labels": ["sport", "art"], "kind": "multi-label"}})
TAGS = schema_of({"tag": {"labels": ["a", "b"], "over": ["token"]}})
TOPIC_SCORES, TAG_SCORES = {"topic": np.array([[0.9, 0.2]])}, {"tag": np.tile([0.75, 0.25], (1, 4, 1))}
LEAVES = {"top": np.eye(2), "leaf": np.eye(3)[[0, 2]]}


def layer(schema, scores, gold, **keywords):
    return JointLayer(schema)({name: torch.tensor(each) for name, each in scores.items()}, gold, **keywords).item()


def linear(schema, scores, gold, **keywords):
    model = jw.LinearModel(schema, loss="crf", epochs=1).fit(scores, gold, **keywords)
    return {name: each.tolist() for name, each in model.scores(scores, **keywords).items()}


def decoder(schema, scores, gold, **keywords):
    return jw.Decoder(schema, weighting="accuracy").fit(scores, gold, **keywords).accuracy


every_learner = pytest.mark.parametrize("learn", [layer, linear, decoder])


@pytest.mark.parametrize(
    "gold",
    [
        {"topic": [{"sport": True, "arts": True}]},
        {"topic": pd.DataFrame({"sport": [1], "arts": [1]})},
        pd.DataFrame({"topic[sport]": [1], "topic[arts]": [1]}),
    ],
)
def test_a_misspelt_name_of_a_multi_label_decision(gold):
    for learn in (layer, linear):
        with pytest.raises(jw.InputError, match="gold for row 0: unknown topic label 'arts'; did you mean 'art'"):
            learn(TOPICS, TOPIC_SCORES, gold)
    with pytest.warns(jw.JointwiseWarning, match="'arts'; did you mean 'art'"):
        assert decoder(TOPICS, TOPIC_SCORES, gold) == {"topic": 1}


def test_evaluation_warns_of_a_misspelt_name(cli, tmp_path):
    write(tmp_path, schema_yaml="version: 1\ndecisions:\n  topic: {labels: [sport, art], kind: multi-label}\n")
    write(tmp_path / "dev", topic_csv="id,sport,art\n1,0.9,0.2\n", gold_csv="id,topic[sport],topic[arts]\n1,1,1\n")
    status, _, errors = cli("evaluate", tmp_path / "schema.yaml", tmp_path / "dev", "--json")
    assert (status, errors.count("did you mean 'art'")) == (0, 1)


@pytest.mark.parametrize("learn", [layer, decoder])
def test_gold_may_name_a_label_that_its_example_does_not_offer(learn):
    schema, labels = schema_of({"topic": {"labels": "per-example", "kind": "multi-label"}}), {"topic": ["x", "y"]}
    wider, plain = ({"topic": [{"x": True} | more]} for more in ({"z": True}, {}))
    assert learn(schema, TOPIC_SCORES, wider, labels=labels) == learn(schema, TOPIC_SCORES, plain, labels=labels)


@every_learner
def test_columns_match_in_any_letter_case_and_spacing(learn):
    gold = {"top": ["animal", "animal"], "leaf": ["cat", "dog"]}
    scores = {name: (each + 1) / (each + 1).sum(axis=1, keepdims=True) for name, each in LEAVES.items()}
    frame = pd.DataFrame({" TOP": gold["top"], "Leaf ": gold["leaf"], "note": 0})
    assert learn(tree_schema(), scores, frame) == learn(tree_schema(), scores, gold)
    expected = learn(TOPICS, TOPIC_SCORES, {"topic": [[1, 1]]})
    assert learn(TOPICS, TOPIC_SCORES, pd.DataFrame({"Topic [Sport]": [1], "topic[ art] ": [1]})) == expected
    assert learn(TOPICS, TOPIC_SCORES, {"topic": pd.DataFrame({"id": [7], "art": [1], "sport": [1]})}) == expected
    with pytest.raises(jw.InputError, match="the column 'leaf' twice"):
        learn(tree_schema(), scores, frame.assign(LEAF="cat"))


def test_a_decision_with_no_column_beside_unused_ones_gets_a_warning():
    frame = pd.DataFrame({"id": [1, 2], "top": ["animal", "plant"], "status": "optimal"})
    for learn in (layer, linear):
        learn(tree_schema(), LEAVES, frame)
        with pytest.warns(jw.JointwiseWarning, match="no column for leaf; it does not use 'lief'$"):
            learn(tree_schema(), LEAVES, frame.assign(lief="cat"))


@every_learner
@pytest.mark.parametrize(
    ("schema", "scores", "gold"),
    [
        (TOPICS, TOPIC_SCORES, {"topic": [["1"]]}),
        (TAGS, TAG_SCORES, {"tag": [["a", "b"]]}),
    ],
)
def test_a_short_list_is_refused(learn, schema, scores, gold):
    with pytest.raises(jw.InputError, match="the gold for row 0 has too few labels"):
        learn(schema, scores, gold)


@every_learner
def test_gold_may_stop_where_the_cells_do_and_a_frame_anywhere(learn):
    whole, short = {"tag": [["a", "b", None, None]]}, {"tag": [["a", "b"]]}
    for keywords in ({"lengths": {"token": [2]}}, {"missing": {"tag": np.arange(4) >= 2}}):
        assert learn(TAGS, TAG_SCORES, short, **keywords) == learn(TAGS, TAG_SCORES, whole, **keywords)
    assert learn(TAGS, TAG_SCORES, pd.DataFrame({"tag[0]": ["a"], "tag[1]": ["b"]})) == learn(TAGS, TAG_SCORES, whole)


def test_pins_may_be_short_and_records_along_an_axis():
    assert jw.Decoder(TAGS).decode(TAG_SCORES, pins={"tag": [["b"]]}).codes["tag"].tolist() == [[1, 0, 0, 0]]
    assert jw.Decoder(TOPICS).decode(TOPIC_SCORES, pins={"topic": [[0]]}).codes["topic"].tolist() == [[0, 0]]
    assert decoder(TAGS, [{"scores": {"tag": TAG_SCORES["tag"][0]}, "gold": {"tag": ["a", "b"]}}], None) == {"tag": 0.5}
    with pytest.raises(jw.InputError, match="the gold for record 0 has too few labels"):
        decoder(TOPICS, [{"scores": {"topic": [0.9, 0.2]}, "gold": {"topic": [1]}}], None)


def test_gold_is_joined_by_id_if_any_frame_of_scores_has_one():
    scores = {
        "top": pd.DataFrame(LEAVES["top"], columns=["animal", "plant"]),
        "leaf": pd.DataFrame(LEAVES["leaf"], columns=["cat", "dog", "oak"]).assign(id=[7, 8]),
    }
    gold = pd.DataFrame({"id": [8, 7], "top": ["plant", "animal"], "leaf": ["oak", "cat"]})
    assert decoder(tree_schema(), scores, gold) == {"top": 1, "leaf": 1}
