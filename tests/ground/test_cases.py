"""Small cases that tools in this field get wrong."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import SCORES, TOP_AND_LEAF, TREE, decode_one, schema_of, tree_schema

import jointwise as jw

S = {name: rows[0] for name, rows in SCORES.items()}
YES_NO = {"labels": ["yes", "no"]}
ARCS = {"arc": {"labels": ["off", "on"], "over": ["node", "node"], "input": "scores"}}


def arc_scores(extra=0):
    arcs = {(0, 1): 5, (0, 2): 4, (1, 2): 1, (2, 1): 3}
    return {"arc": [[[0, arcs[h, d] + extra] if (h, d) in arcs else None for d in range(3)] for h in range(3)]}


def parse_schema(roots):
    return schema_of(ARCS, f'dependency_tree((arc[h, d] == "on" for h in node for d in node), roots="{roots}")')


def test_batch_mates_never_change_an_answer(engine):
    rng = np.random.default_rng(0)
    batch = {name: np.vstack([rows, rng.dirichlet([1] * rows.shape[1], 40)]) for name, rows in SCORES.items()}
    decoder = jw.Decoder(tree_schema(), engine=engine)
    alone = decoder.decode(SCORES)
    for _ in range(5):
        order = rng.permutation(41)
        result, row = decoder.decode({name: rows[order] for name, rows in batch.items()}), order.argmin()
        assert (result.labels["top"][row], result.labels["leaf"][row]) == ("plant", "oak")
        assert result.objective[row] == alone.objective[0] == pytest.approx(math.log(0.32))
    assert decoder.decode(batch, probability=True).probability[0] == pytest.approx(0.7273, abs=5e-5)


def test_short_branches(engine):
    scores = {"top": [0.2, 0.1, 0.7], "leaf": [0.25] * 4}
    assert decode_one(tree_schema(TREE | {"rock": None}), scores, engine=engine) == ["rock", "None"]
    result = jw.Decoder(tree_schema(TREE | {"rock": None}), engine=engine).decode(
        [{"scores": scores}], probability=True
    )
    assert result.probability[0] == pytest.approx(0.5833, abs=5e-5)


def test_stopping_early(engine):
    scores = {"top": [0.9, 0.1], "leaf": {"cat": 0.2, "dog": 0.1, "oak": 0, "None": 0.7}}
    assert decode_one(tree_schema(stop="anywhere"), scores, engine=engine) == ["animal", "None"]
    assert decode_one(tree_schema(stop="leaf"), scores, engine=engine) == ["animal", "cat"]


def test_several_paths_an_item(engine):
    decisions = {"topic": {"kind": "multi-label", "labels": ["parent", "a", "b"]}}
    schema = schema_of(decisions, {"for": 'child in ("a", "b")', "if": "topic[child]", "then": 'topic["parent"]'})
    assert decode_one(schema, {"topic": [0.3, 0.9, 0.8]}, engine=engine) == [{"parent": True, "a": True, "b": True}]


def test_pairs_seen_in_gold_as_the_rule(engine, tmp_path):
    gold = tmp_path / "gold.csv"
    gold.write_text("id,class,route\n1,second,north\n2,first,south\n3,second,south\n4,,north\n5,second,north\n")
    decisions = {"route": {"labels": ["north", "south"]}, "class": {"labels": ["first", "second"]}}
    for rule in ("(route, class) in seen", "(route, `class`) in [(r.route, r.class) for r in seen if r.class != '']"):
        schema = schema_of(decisions, rule, tables={"seen": gold})
        assert decode_one(schema, {"route": [0.7, 0.3], "class": [0.6, 0.4]}, engine=engine) == ["north", "second"]


def test_a_typo_is_an_error_at_load():
    with pytest.raises(jw.SchemaError, match=r"rule 'no cats'.*'catt'; did you mean 'cat'"):
        tree_schema(rules=[jw.Rule(name="no cats", then='leaf != "catt"')])


def test_no_container(engine):
    schema = schema_of({"a": YES_NO, "b": YES_NO}, 'sum([a == "yes", b == "yes"]) == 1')
    assert decode_one(schema, {"a": [0.8, 0.2], "b": [0.7, 0.3]}, engine=engine) == ["yes", "no"]


def test_hard_rules_never_come_back_broken(engine):
    schema = tree_schema(rules=[f'leaf != "{label}"' for label in ("cat", "dog", "oak")])
    result = jw.Decoder(schema, engine=engine).decode(SCORES)
    assert (result.status[0], result.labels["top"][0], result.codes["leaf"][0]) == ("infeasible", None, -1)
    assert np.isnan(result.objective[0])
    conflict = jw.Decoder(schema, engine=engine).explain(SCORES).conflict
    assert conflict == ['leaf != "cat"', 'leaf != "dog"', 'leaf != "oak"']


def test_nan_is_an_error(engine):
    with pytest.raises(jw.InputError, match=r"row 0: leaf, label 'dog'.*NaN"):
        jw.Decoder(tree_schema(), engine=engine).decode(SCORES | {"leaf": np.array([[0.15, np.nan, 0.8]])})


def test_wrong_width_or_order(engine):
    decoder = jw.Decoder(tree_schema(), engine=engine)
    with pytest.raises(jw.InputError, match="leaf has 3 labels, but its scores have 4"):
        decoder.decode(SCORES | {"leaf": np.full((1, 4), 0.25)})
    shuffled = pd.DataFrame({"oak": [0.8], "cat": [0.15], "dog": [0.05]})
    for result in (
        decoder.decode(SCORES | {"leaf": shuffled}),
        decoder.decode(SCORES | {"leaf": shuffled.to_numpy()}, labels={"leaf": shuffled.columns}),
    ):
        assert (result.labels["leaf"][0], result.codes["leaf"][0]) == ("oak", 2)


def test_two_schemas_share_no_state(engine):
    first, second = (jw.Decoder(tree_schema(rules=rules), engine=engine) for rules in ([], ['leaf != "oak"']))
    assert [each.decode(SCORES).labels["leaf"][0] for each in (first, second, first)] == ["oak", "cat", "oak"]


@pytest.mark.parametrize("logits", [[2.0, -1.0], [2.0, 0.5], [0.1, 0.2]])
def test_logits_given_as_probabilities(engine, logits):
    with pytest.raises(jw.InputError, match="`input: logits`"):
        decode_one(tree_schema(), S | {"top": logits}, engine=engine)


def test_sum_against_product(engine):
    schema, scores = tree_schema({"a": "x", "b": "y", "c": "z"}), {"top": [0.5, 0.05, 0.45], "leaf": [0.2, 0.75, 0.05]}
    assert decode_one(schema, scores, engine=engine) == ["a", "x"]
    assert decode_one(schema, scores, engine=engine, weighting="raw") == ["b", "y"]


@pytest.mark.parametrize(("penalty", "top", "broken"), [(0.25, "animal", 1), (0.5, "plant", 0)])
def test_a_penalty_is_a_cost(engine, penalty, top, broken):
    rule = {"name": "tree", "then": '(top == "plant") == (leaf == "oak")', "penalty": penalty}
    result = jw.Decoder(schema_of(TOP_AND_LEAF, rule), engine=engine).decode(SCORES)
    assert (result.labels["top"][0], result.labels["leaf"][0]) == (top, "oak")
    assert result.broken == [[jw.BrokenRule("tree", {}, penalty)] * broken]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_entropy_factor(engine, dtype):
    lone = schema_of({"sure": {"labels": ["a", "b", "c"]}})
    result = jw.Decoder(lone, weighting="entropy", engine=engine).decode(
        {"sure": np.array([[0.98, 0.01, 0.01]], dtype)}
    )
    assert result.objective[0] / 0.98 == pytest.approx(26.8, abs=0.05)

    # A one-hot row weighs millions, and must not swamp a close call, whether it stands or is overruled.
    close = {"top": [[0.5, 0.5]], "leaf": [[0.3334, 0.3333, 0.3333], [0.3333, 0.3334, 0.3333]], "sure": [[1, 0]]}
    batch = {name: np.broadcast_to(np.array(rows, dtype), (2, len(rows[0]))) for name, rows in close.items()}
    for forced in ("yes", "no"):
        rules = 'sure == "no" or top == "animal"', 'sure == "yes" or leaf != "oak"', f'sure == "{forced}"'
        decoder = jw.Decoder(schema_of(TOP_AND_LEAF | {"sure": YES_NO}, *rules), weighting="entropy", engine=engine)
        result = decoder.decode(batch)
        assert list(result.labels["leaf"]) == ["cat", "dog"]
        assert np.isfinite(result.objective).all()


def test_bio_paths(engine):
    decisions = {"tag": {"labels": ["O", "B", "I"], "over": ["token"]}}
    spelt_out = {"for": "t in token", "if": 'tag[t] == "I"', "then": 'tag[t - 1] in ("B", "I")', "missing": "fail"}
    for schema in (schema_of(decisions, "bio(tag)"), schema_of(decisions, spelt_out)):
        assert decode_one(schema, {"tag": [[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]]}, engine=engine) == [["B", "I"]]
        assert decode_one(schema, {"tag": [[0.1, 0.2, 0.7]]}, engine=engine) == [["B"]]


def test_path_and_tag_probabilities_and_more_answers_than_exist(engine):
    decoder = jw.Decoder(schema_of({"tag": {"labels": ["O", "B", "I"], "over": ["token"]}}, "bio(tag)"), engine=engine)
    scores = {"tag": [[[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]]]}
    assert decoder.marginals(scores)["tag"][0, 0, 1] == pytest.approx(0.625)
    (best,) = decoder.top_k(scores, 9, probability=True)
    assert (len(best), list(best.labels["tag"][0])) == (5, ["B", "I"])
    assert (best.probability[0], best.probability.sum()) == pytest.approx((0.4375, 1))


def test_hyphens_in_a_type(engine):
    labels = ["O", "B-work-of-art", "I-work-of-art", "I-art"]
    schema = schema_of({"tag": {"labels": labels, "over": ["token"]}}, "bio(tag)")
    assert decode_one(schema, {"tag": [[0, 1, 0, 0], [0, 0, 0.1, 0.9]]}, engine=engine) == [labels[1:3]]


@pytest.mark.parametrize(("roots", "extra", "best"), [("one", 0, 7), ("any", 0, 9), ("one", 800_000, 1_600_007)])
def test_several_roots_and_large_scores(engine, roots, extra, best):
    result = jw.Decoder(parse_schema(roots), engine=engine).decode([{"scores": arc_scores(extra)}])
    assert result.objective[0] == best
    assert np.argwhere(result.codes["arc"][0] == 1).tolist() == (
        [[0, 2], [2, 1]] if roots == "one" else [[0, 1], [0, 2]]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_scores_keep_their_probability(dtype):
    cells = arc_scores(800_000)["arc"]
    scores = np.array([[[cell or [0, 0] for cell in row] for row in cells]], dtype)
    missing = {"arc": [[cell is None for cell in row] for row in cells]}
    result = jw.Decoder(parse_schema("one")).decode({"arc": scores}, missing=missing, probability=True)
    assert result.probability[0] == pytest.approx(0.7311, abs=5e-5)


def test_counts_in_a_parse(engine):
    decisions = {"role": {"labels": ["subject", "object"], "over": ["word"]}}
    schema = schema_of(decisions, 'sum(role[w] == "subject" for w in word) <= 1')
    assert decode_one(schema, {"role": [[0.8, 0.2], [0.6, 0.4]]}, engine=engine) == [["subject", "object"]]
    explanation = jw.Decoder(schema, engine=engine).explain({"role": [[[0.8, 0.2], [0.6, 0.4]]]})
    assert "role[1]: subject -> object costs 0.4055; forced by 'sum(role[w]" in str(explanation)


ACCURACY = {"weighting": "accuracy", "accuracy": {"top": 0.8, "leaf": 0.9}}


@pytest.mark.parametrize(
    ("animal", "without", "option"),
    [
        (0.9, {"weighting": "raw"}, {"weighting": "prior"}),
        (0.835, {"weighting": "raw"}, {"weighting": "log"}),
        (0.835, {"weighting": "raw"}, {"weighting": "entropy"}),
        (0.835, {"weighting": "raw"}, ACCURACY),
        (0.87, {"weighting": "entropy"}, {"weighting": "entropy+prior"}),
        (0.9, ACCURACY, ACCURACY | {"accuracy_exponent": 3}),
    ],
)
def test_no_option_does_nothing(engine, animal, without, option):
    scores = S | {"top": [animal, 1 - animal]}
    assert decode_one(tree_schema(), scores, engine=engine, **without) == ["animal", "cat"]
    assert decode_one(tree_schema(), scores, engine=engine, **option) == ["plant", "oak"]
