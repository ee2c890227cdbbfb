"""Weights, and a threshold for links, that are fitted with no gold."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import TREE_YAML, schema_of, tree_schema, write
from scipy.special import expit, logit, softmax

import jointwise as jw

YES_NO = {"labels": ["no", "yes"]}
# One label of `top` has five valid answers and the other has one, so conditioning favours the first.
LOPSIDED = {"many": list("abcde"), "one": ["f"]}


def drawn(rng, *shape):
    return softmax(rng.normal(size=shape), axis=-1)


def lopsided(rows):
    """Two calibrated models that see the same weak evidence, each with noise of its own."""
    rng = np.random.default_rng(0)
    leaves = rng.integers(6, size=rows)
    seen = [softmax(np.eye(6)[leaves] + rng.normal(size=(rows, 6)), axis=1) for _ in range(2)]
    scores = {"top": np.column_stack([1 - seen[0][:, 5], seen[0][:, 5]]), "leaf": seen[1]}
    return scores, {"top": np.where(leaves < 5, "many", "one"), "leaf": np.array(list("abcdef"))[leaves]}


@pytest.fixture
def weights(tmp_path):
    def of(decoder):
        decoder.save_weights(tmp_path / "weights.json")
        return json.loads((tmp_path / "weights.json").read_text())

    return of


def is_unfitted(entry):
    return entry["scale"] == 1 and not any(entry["bias"].values()) and not entry.get("shared_bias")


def test_biases_undo_the_drift_to_labels_with_many_answers():
    (scores, gold), schema = lopsided(2000), tree_schema(LOPSIDED)
    plain, fitted = jw.Decoder(schema), jw.Decoder(schema).fit(scores)
    said = scores["top"][:, 1].mean()
    assert plain.marginals(scores)["top"][:, 1].mean() < said - 0.08
    assert fitted.marginals(scores)["top"][:, 1].mean() == pytest.approx(said, abs=0.03)
    before, after = ((each.decode(scores).labels["leaf"] == gold["leaf"]).mean() for each in (plain, fitted))
    assert after > before


def test_evidence_that_is_counted_twice_is_halved_and_other_decisions_are_left_alone(weights):
    rng = np.random.default_rng(0)
    same = drawn(rng, 300, 2)
    scores = {"a": same, "b": same, "apart": drawn(rng, 300, 2)}
    decoder = jw.Decoder(schema_of(dict.fromkeys(scores, YES_NO), "a == b")).fit(scores)
    found = weights(decoder)["decisions"]
    assert found["a"]["scale"] == found["b"]["scale"] == pytest.approx(0.5, abs=0.05)
    assert is_unfitted(found["apart"])
    assert decoder.marginals(scores)["a"] == pytest.approx(same, abs=0.03)


def test_no_rules_change_nothing_even_with_factors(weights):
    rng = np.random.default_rng(0)
    chain = {"step": {"for": "t in at", "between": "y[t], y[t + 1]", "input": "scores"}}
    schema = schema_of({"y": YES_NO | {"over": ["at"]}}, factors=chain)
    found = weights(jw.Decoder(schema).fit({"y": drawn(rng, 50, 4, 2), "step": np.array([[2.0, 0], [0, -1]])}))
    assert is_unfitted(found["decisions"]["y"])
    assert not found["fit"]["kept"]


def test_one_model_over_the_leaves_is_coherent_as_it_is(weights):
    schema = tree_schema(LOPSIDED, scored=["leaf"])
    found = weights(jw.Decoder(schema).fit({"leaf": lopsided(200)[0]["leaf"]}))
    assert all(map(is_unfitted, found["decisions"].values()))


def test_probabilities_given_the_parent_are_coherent_as_they_are(weights):
    scores, _ = lopsided(200)
    scores["leaf"] = np.column_stack([drawn(np.random.default_rng(0), 200, 5), np.ones(200)])
    found = weights(jw.Decoder(tree_schema(LOPSIDED, scored="siblings")).fit(scores))
    assert all(map(is_unfitted, found["decisions"].values()))


@pytest.mark.parametrize("rows", [1, 3])
def test_few_rows_stay_near_the_unfitted_weights(weights, rows):
    found = weights(jw.Decoder(tree_schema(LOPSIDED)).fit(lopsided(rows)[0]))
    for entry in found["decisions"].values():
        assert entry["scale"] == 1
        assert max(map(abs, entry["bias"].values())) < 0.05


def test_biases_are_dropped_where_each_shape_drifts_its_own_way(weights):
    rules = ['x["p"] == (x["q"] and x["r"])', 'x["p"] == (x["q"] or x["r"] or x["s"])']
    rules[0] = {"where": "given.kind == 0", "then": rules[0]}
    rules[1] = {"where": "given.kind == 1", "then": rules[1]}
    schema = schema_of({"x": {"kind": "multi-label", "labels": list("pqrs")}}, *rules)
    scores = {"x": np.random.default_rng(0).uniform(0.3, 0.7, size=(400, 4))}
    mixed, alike = (weights(jw.Decoder(schema).fit(scores, given={"kind": np.arange(400) % n})) for n in (2, 1))
    assert not any(mixed["decisions"]["x"]["bias"].values())
    assert any(alike["decisions"]["x"]["bias"].values())


def test_soft_rules_keep_their_penalties(weights):
    same = drawn(np.random.default_rng(0), 300, 2)
    schema = schema_of({"a": YES_NO, "b": YES_NO}, {"then": "a == b", "penalty": 3})
    found = weights(jw.Decoder(schema).fit({"a": same, "b": same}))
    assert 0.45 < found["decisions"]["a"]["scale"] < 0.8
    assert found["penalty_scales"] == {}


def test_rules_across_rows_are_fitted_through(weights):
    agree = {"across": "given.item", "for": "r in rows, s in rows", "then": "y[r] == y[s]"}
    scores = {"y": drawn(np.random.default_rng(0), 400, 2).repeat(2, axis=0)}
    decoder = jw.Decoder(schema_of({"y": YES_NO}, agree)).fit(scores, given={"item": np.arange(800) // 2})
    assert weights(decoder)["decisions"]["y"]["scale"] == pytest.approx(0.5, abs=0.08)


def test_shortlists_and_several_models(weights):
    chances = np.random.default_rng(0).uniform(0.05, 0.95, 200)
    lists = [{"u": 0.99 * chance, "v": 0.99 * (1 - chance)} for chance in chances]
    schema = schema_of({"a": {"labels": "per-cell"}, "b": {"labels": "per-cell", "models": ["m", "n"]}}, "a == b")
    found = weights(jw.Decoder(schema).fit([{"scores": dict.fromkeys(("a", "b.m", "b.n"), each)} for each in lists]))
    entry = found["decisions"]["b"]
    assert entry["models"]["m"]["scale"] == entry["models"]["n"]["scale"] == entry["scale"] < 1


def test_an_example_with_no_valid_answer_is_left_out(weights):
    scores, _ = lopsided(30)
    pins = {"top": ["one"] + [None] * 29, "leaf": ["a"] + [None] * 29}
    notes = weights(jw.Decoder(tree_schema(LOPSIDED)).fit(scores, pins=pins))["fit"]
    assert (notes["examples"], notes["left_out"]) == (29, 1)
    with pytest.raises(jw.InputError, match="has a valid answer"):
        jw.Decoder(tree_schema(LOPSIDED)).fit(scores, pins={"top": ["one"] * 30, "leaf": ["a"] * 30})


def test_what_needs_gold_says_so():
    (scores, _), schema = lopsided(30), tree_schema(LOPSIDED)
    with pytest.raises(jw.InputError, match="for a fit with gold"):
        jw.Decoder(schema).fit(scores, metric="f1")
    with pytest.raises(jw.InputError, match="needs gold labels for the weighting 'prior'"):
        jw.Decoder(schema, weighting="prior").fit(scores)


def test_evaluate_fits_on_what_it_judges_unless_it_has_such_weights():
    (scores, gold), schema = lopsided(500), tree_schema(LOPSIDED)
    methods = jw.Decoder(schema).evaluate(scores, gold)["methods"]
    fitted = pickle.loads(pickle.dumps(jw.Decoder(schema).fit(scores)))
    assert methods["learned, no gold"] == fitted.evaluate(scores, gold)["methods"]["learned"] != methods["log"]
    methods_of_few = jw.Decoder(schema).fit(lopsided(2)[0]).evaluate(scores, gold)["methods"]
    assert methods_of_few["learned, no gold"] == methods_of_few["learned"] != methods["learned, no gold"]


def test_evaluate_fits_on_the_first_rows_of_a_long_run(monkeypatch):
    (scores, gold), schema = lopsided(500), tree_schema(LOPSIDED)
    monkeypatch.setattr("jointwise.analysis.evaluation.comparison._FITTED_SCORES", 40 * 8)
    on_the_first = jw.Decoder(schema).fit({name: values[:40] for name, values in scores.items()})
    expected = on_the_first.evaluate(scores, gold)["methods"]["learned"]
    assert jw.Decoder(schema).evaluate(scores, gold)["methods"]["learned, no gold"] == expected


def test_the_commands(cli, tmp_path):
    rng = np.random.default_rng(0)
    records = [{"id": at, "scores": {"top": list(drawn(rng, 2)), "leaf": list(drawn(rng, 3))}} for at in range(200)]
    labelled = [record | {"gold": {"top": "plant", "leaf": "oak"}} for record in records]
    texts = ("\n".join(map(json.dumps, each)) for each in (records, labelled))
    write(tmp_path, schema_yaml=TREE_YAML, **dict(zip(("bare_jsonl", "gold_jsonl"), texts, strict=True)))
    schema, bare, gold, out, other = (
        tmp_path / name for name in ("schema.yaml", "bare.jsonl", "gold.jsonl", "a.json", "b.json")
    )
    assert cli("fit", schema, bare, "-o", out) == (0, "", "fitted on 200 examples with no gold\n")
    assert cli("fit", schema, gold, "--no-gold", "-o", other)[0] == 0
    assert out.read_text() == other.read_text()
    _, answers, errors = cli("decode", schema, bare, "--dev", bare)
    assert answers == cli("decode", schema, bare, "--weights", out)[1] != cli("decode", schema, bare)[1]
    assert "--dev has no gold" in errors
    by_dev, by_weights = (
        json.loads(cli("evaluate", schema, gold, "--json", *options)[1])["methods"]
        for options in (["--dev", bare], ["--weights", out])
    )
    assert "learned" not in by_dev
    assert by_dev["learned, no gold"] == by_weights["learned"]


def simulated_pairs(share_with_partners):
    """Eight candidates for each of 300 records, with calibrated probabilities."""
    rng, left = np.random.default_rng(0), np.arange(300).repeat(8)
    right = (left + np.tile(np.arange(8), 300) * rng.integers(1, 37, 300).repeat(8)) % 300
    is_true = (left == right) & (left < 300 * share_with_partners)
    chances = expit(3 * rng.normal(3 * is_true) - 4.5 + logit(is_true.mean()))
    return pd.DataFrame({"left": left, "right": 300 + right, "probability": chances, "is_true": is_true})


@pytest.mark.parametrize("share_with_partners", [1, 0.7, 0.3])
def test_an_automatic_threshold_is_nearly_the_best(share_with_partners):
    pairs = simulated_pairs(share_with_partners)

    def f1(threshold):
        links = jw.link(pairs, threshold=threshold)
        return 2 * links.is_true.sum() / (len(links) + pairs.is_true.sum())

    assert f1("auto") >= max(f1(0.5), max(map(f1, expit(np.arange(-10.0, 2)))) - 0.03)


def test_an_automatic_threshold_in_the_command_and_where_it_does_not_apply(cli, tmp_path):
    pairs = simulated_pairs(0.7)
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    links = jw.link(pairs, threshold="auto")
    _, _, errors = cli("link", tmp_path / "pairs.csv", "--threshold", "auto")
    assert f"{len(links)} links at the threshold {links.attrs['threshold']:.4g}" in errors
    assert "or 'auto', not 'high'" in cli("link", tmp_path / "pairs.csv", "--threshold", "high")[2]
    assert jw.link(pairs[:0], threshold="auto").empty
    with pytest.raises(jw.InputError, match="only for links"):
        jw.cluster(pairs, threshold="auto")
