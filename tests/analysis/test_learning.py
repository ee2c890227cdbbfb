"""The `learned` weighting: its likelihood against brute force, what it recovers, and its file."""

import json
import math
import pickle

import numpy as np
import pytest
from helpers import SCORES, schema_of, tree_schema, write
from hypothesis import given, settings
from oracle import Oracle
from worlds import WORLDS, Candidates, randoms

import jointwise as jw
from jointwise.analysis.evaluation.truth import Truth
from jointwise.analysis.learning import fit
from jointwise.analysis.learning.likelihood import Exact
from jointwise.analysis.learning.parameters import DevGroup, Parameters
from jointwise.decoding.questions import decode
from jointwise.decoding.weighting import Weighting
from jointwise.engines import planner
from jointwise.engines.beam.engine import Beams
from jointwise.engines.compiled.engine import Compiled
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.engines.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def skewed(rows, seed=0):
    """An overconfident top model, and a leaf model that leans towards cats."""
    rng = np.random.default_rng(seed)
    leaf = rng.integers(3, size=rows)
    # A unit step under unit noise makes calibrated logits.
    top_logits, leaf_logits = (
        np.eye(2)[leaf // 2] + rng.normal(size=(rows, 2)),
        np.eye(3)[leaf] + rng.normal(size=(rows, 3)),
    )
    gold = {"top": np.array(["animal", "plant"])[leaf // 2], "leaf": np.array(["cat", "dog", "oak"])[leaf]}
    return {"top": softmax(4 * top_logits), "leaf": softmax(leaf_logits + np.array([1.5, 0, 0]))}, gold


def saved(decoder, tmp_path):
    decoder.save_weights(tmp_path / "weights.json")
    return json.loads((tmp_path / "weights.json").read_text())


def weighted(schema, record, learned):
    """An oracle under learned weights."""
    scales = learned.penalty_scales
    rules = [
        rule | {"penalty": f"({rule['penalty']}) * {scales[rule['name']]}"} if "penalty" in rule else rule
        for rule in schema["rules"]
    ]
    oracle = Oracle(schema | {"rules": rules}, record)
    for (name, *index), options in oracle.options.items():
        fitted = learned.by_decision[name]
        for label in options:
            bias = (
                label * (fitted.shared_bias + fitted.bias.get(index[-1], 0))
                if isinstance(label, bool)
                else fitted.bias.get(label, 0)
            )
            options[label] = fitted.scale * options[label] + bias
    return oracle


@pytest.mark.parametrize("kind", [*WORLDS, Candidates])
@settings(max_examples=settings().max_examples // 3)
@given(rng=randoms)
def test_likelihood_gradient_and_decoding_under_random_weights(kind, rng):
    world = kind(rng)
    schema, (record,) = world.schema([world.random_rule() | {"name": name} for name in "ab"]), world.records(1)
    runtime = jw.Decoder(jw.Schema.from_dict(schema), engine="compiled")._runtime
    batch = runtime.read([record], {})
    (truth,) = Truth(runtime, batch).groups
    prepared = runtime.planner.solver(batch.groups[0].shape)
    parameters = Parameters(runtime.model, [prepared.problem], learn_penalties=True)
    values = np.round(parameters.values(np.array([0, 0, *(rng.gauss(0, 0.5) for _ in range(parameters.size - 2))])), 3)
    learned = parameters.learned(values)
    oracle = weighted(schema, record, learned)
    valid = [(score, answer) for answer in oracle.answers() if (score := oracle.score(answer)) > -math.inf]
    if not valid or not oracle.options or oracle.best() < -1e4:  # under a vast penalty, differences are only rounding
        return
    for engine in ("compiled", "ilp"):
        decoder = jw.Decoder(jw.Schema.from_dict(schema), engine=engine)
        decoder._runtime = decoder._runtime.with_weighting(Weighting("learned", learned=learned))
        result = decoder.decode([record])
        assert [result.objective[0], oracle.score(oracle.answer_of(result, 0))] == pytest.approx([oracle.best()] * 2)

    # As gold, the best answer under other weights, with some of it unlabelled.
    plain = decode(runtime, batch)[0].answers.codes
    known = [at == 0 or rng.random() < 0.8 for at in range(plain.shape[1])]
    cells = oracle.answer_of(jw.Decoder(jw.Schema.from_dict(schema), engine="compiled").decode([record]), 0)
    gold = {cell: label for (cell, label), keep in zip(cells.items(), known, strict=True) if keep}
    group = DevGroup(parameters, truth.task, np.where(known, plain, -1), truth.task.binding.rows, prepared)
    loss = Exact(group, values, Run()).loss(np.ones(1, bool))
    agreeing = [score for score, answer in valid if gold.items() <= answer.items()]
    value, gradient = loss(values)
    assert value == pytest.approx(
        np.logaddexp.reduce([score for score, _ in valid]) - np.logaddexp.reduce(agreeing), abs=1e-8
    )
    step = 1e-6 * np.array([0, 0, *(rng.gauss(0, 1) for _ in range(parameters.size - 2))])
    assert gradient @ step == pytest.approx((loss(values + step)[0] - loss(values - step)[0]) / 2, abs=1e-10)


@pytest.mark.parametrize("metric", ["set_correctness", "log_loss"])
def test_a_fit_from_a_few_sums_is_close_to_the_exact_one(metric, tmp_path, monkeypatch):
    scores, gold = skewed(150)
    exact = jw.Decoder(tree_schema()).fit(scores, gold, metric=metric)
    monkeypatch.setattr(planner, "all_engines", lambda: [IntegerProgram(), Beams(Compiled().prepare)])
    rough = jw.Decoder(tree_schema()).fit(scores, gold, metric=metric)
    ours, theirs = saved(rough, tmp_path), saved(exact, tmp_path)
    assert ours != theirs
    assert ours["fit"]["cross_validated"] == pytest.approx(theirs["fit"]["cross_validated"], abs=0.02)
    np.testing.assert_allclose(rough.marginals(scores)["leaf"], exact.marginals(scores)["leaf"], atol=0.03)


def test_a_fit_undoes_overconfidence_and_lean(tmp_path):
    decoder = jw.Decoder(tree_schema()).fit(*skewed(1500))
    weights = saved(decoder, tmp_path)
    top, leaf = weights["decisions"].values()
    assert (decoder.weighting, weights["fit"]["kept"]) == ("learned", True)
    assert (top["scale"], leaf["scale"]) == pytest.approx((0.25, 1), rel=0.2)
    assert leaf["bias"]["dog"] - leaf["bias"]["cat"] == pytest.approx(1.5, rel=0.2)

    scores, gold = skewed(4000, seed=1)
    loaded = pickle.loads(pickle.dumps(jw.Decoder(tree_schema(), weights=tmp_path / "weights.json")))
    before, after, again = (each.decode(scores) for each in (jw.Decoder(tree_schema()), decoder, loaded))
    assert (after.labels["leaf"] == gold["leaf"]).mean() > (before.labels["leaf"] == gold["leaf"]).mean() + 0.03
    assert np.array_equal(after.objective, again.objective)


def test_a_fit_that_does_not_help_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(fit._Fit, "_optimise", lambda self, *_: self._start + (np.arange(len(self._start)) == 7) * 9)
    decoder, (scores, gold) = jw.Decoder(tree_schema()), skewed(200)
    plain = decoder.decode(scores)
    assert saved(decoder.fit(scores, gold), tmp_path)["fit"]["kept"] is False
    np.testing.assert_allclose(decoder.decode(scores).objective, plain.objective)


def test_the_metric_changes_the_fit(tmp_path):
    """With rare positives, calibrating gains accuracy and loses F1."""
    rng = np.random.default_rng(0)
    gold = rng.random((600, 1)) < 0.08
    scores, schema = (
        {"x": gold + rng.normal(size=(600, 1)) - 1},
        schema_of({"x": {"labels": ["rare"], "kind": "multi-label", "input": "logits"}}),
    )
    fits = {
        metric: saved(jw.Decoder(schema).fit(scores, {"x": gold}, metric=metric), tmp_path)
        for metric in ("accuracy", "f1")
    }
    assert (fits["accuracy"]["decisions"]["x"]["shared_bias"] < -1, fits["f1"]["fit"]["kept"]) == (True, False)


def test_penalties_are_learned_on_request(tmp_path):
    decisions = {"top": {"labels": ["animal", "plant"]}, "leaf": {"labels": ["cat", "dog", "oak"]}}
    schema = schema_of(decisions, {"name": "tree", "then": '(top == "plant") == (leaf == "oak")', "penalty": 0.1})
    scores, gold = skewed(600)
    fixed, free = (jw.Decoder(schema).fit(scores, gold, penalties=penalties) for penalties in (False, True))
    assert (saved(fixed, tmp_path)["penalty_scales"], saved(free, tmp_path)["penalty_scales"]["tree"] > 30) == (
        {},
        True,
    )
    assert sum(map(len, free.decode(scores).broken)) == 0 < sum(map(len, fixed.decode(scores).broken))


def test_among_per_example_labels_only_named_ones_have_a_bias(tmp_path):
    schema = schema_of(
        {"place": {"labels": "per-example"}, "gone": {"labels": ["yes", "no"]}}, '(gone == "yes") == (place == "-")'
    )
    records = [
        {
            "scores": {"place": {f"room {at}": 0.4, "-": 0.6}, "gone": [0.5, 0.5]},
            "gold": {"place": f"room {at}", "gone": "no"},
        }
        for at in range(20)
    ]
    records[0]["gold"], records[1]["gold"] = {"place": "-", "gone": "no"}, {"place": "not offered"}
    decoder = jw.Decoder(schema).fit(records)
    weights = saved(decoder, tmp_path)
    assert (list(weights["decisions"]["place"]["bias"]), weights["fit"]["left_out"]) == (["-"], 2)
    assert decoder.decode(records).labels["place"][5] == "room 5"


def test_a_weighting_that_was_asked_for_stays():
    assert jw.Decoder(tree_schema(), weighting="log").fit(*skewed(20)).weighting == "log"
    with pytest.raises(jw.InputError, match="needs dev data"):
        jw.Decoder(tree_schema(), weighting="learned").decode(SCORES)
    with pytest.raises(jw.InputError, match="at least 2 examples"):
        jw.Decoder(tree_schema()).fit(*skewed(1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.update(version=99), "reads weights of version.* not 99"),
        (lambda w: w["decisions"].pop("top"), "are for 'leaf', but the schema has 'top', 'leaf'"),
        (lambda w: w["decisions"]["leaf"]["bias"].update(elm=0), "other labels of leaf: they differ in 'elm'"),
        (lambda w: w["decisions"]["leaf"]["bias"].pop("oak"), "they differ in 'oak'"),
        (lambda w: w["decisions"]["leaf"].update(input="scores"), "with input 'scores'"),
        (lambda w: w["decisions"]["leaf"].update(scale=0), "positive number"),
        (lambda w: w["decisions"]["leaf"].update(scales=1), "did you mean 'scale'"),
        (lambda w: w["decisions"]["leaf"]["bias"].update(oak=math.nan), "finite number"),
        (lambda w: w["penalty_scales"].update(tree=2), "not a soft rule"),
        (dict.clear, "not a file of weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    weights = saved(jw.Decoder(tree_schema()).fit(*skewed(20)), tmp_path)
    change(weights)
    with pytest.raises(jw.InputError, match="weights.json: .*" + message):
        jw.Decoder(tree_schema(), weights=write(tmp_path, weights_json=json.dumps(weights)) / "weights.json")


def test_fit_and_decode_commands_agree(cli, tmp_path):
    cli("demo", "--copy", tmp_path / "d")
    schema, dev, test, weights = (tmp_path / "d" / name for name in ("schema.yaml", "dev", "test", "w.json"))
    assert "fitted on 1,000 examples" in cli("fit", schema, dev, "-o", weights)[2]
    _, output, summary = cli("decode", schema, test, "--weights", weights)
    assert (output, "weighting: learned" in summary) == (cli("decode", schema, test, "--dev", dev)[1], True)
