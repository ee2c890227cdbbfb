"""Probabilities where the rules have no plan, as users meet them: `tolerance`, `error`, `sample` and `entropy`."""

import csv
import io
import json
import math
import pickle
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from helpers import schema_of, write

import jointwise as jw
from jointwise.engines import planner
from jointwise.engines.beam import summation
from jointwise.engines.beam.engine import Beams
from jointwise.engines.ilp.engine import IntegerProgram
from jointwise.torch import JointLayer

SEATS = list("abcdef")
SOFT = {"then": 'seat[0] != "a" or seat[1] == "b"', "penalty": 1.5}
DOCUMENT = {
    "version": 1,
    "decisions": {"seat": {"labels": SEATS, "over": ["guest"], "input": "logits"}},
    "rules": [{"then": "all_different(seat)"}, SOFT],
}
SCHEMA = jw.Schema.from_dict(DOCUMENT)
LOGITS = np.random.default_rng(0).normal(size=(3, 6, 6))
ANSWERS = torch.tensor(list(permutations(range(6))))


def log_chances(logits):
    """Of every answer, as [example, answer]."""
    paid = 1.5 * ((ANSWERS[:, 0] == 0) & (ANSWERS[:, 1] != 1))
    return (torch.as_tensor(logits)[:, torch.arange(6), ANSWERS].sum(dim=2) - paid).log_softmax(dim=1)


def true_marginals(logits):
    return torch.einsum("ea,agl->egl", log_chances(logits).exp(), torch.eye(6, dtype=torch.float64)[ANSWERS])


@pytest.fixture
def no_plans(monkeypatch):
    monkeypatch.setattr(planner, "all_engines", lambda: [IntegerProgram(), Beams(IntegerProgram().prepare)])


@pytest.fixture
def estimated(no_plans, monkeypatch):
    """Beams too narrow to hold six seats, though they do hold the three that pins leave."""
    for name, limit in {"_EXACT_WIDTH": 7, "_LAST_EXACT_WIDTH": 7, "_FIRST_WIDTH": 4, "_WIDENING": 4}.items():
        monkeypatch.setattr(summation, name, limit)
    monkeypatch.setattr(summation.Beam, "widest", 17)


HALF_PINNED = {"seat": [[*"abc", None, None, None], [None] * 6, [*"fed", None, None, None]]}


def test_a_matching_with_no_plan_is_summed_exactly():
    labels = list(map(str, range(14)))
    decoder = jw.Decoder(schema_of({"seat": {"labels": labels, "over": ["guest"]}}, "all_different(seat)"), tolerance=0)
    result = decoder.decode({"seat": np.full((1, 14, 14), 1 / 14)}, probability=True)
    assert (result.error[0], result.engine[0]) == (0, "flow+beam")
    assert result.probability[0] == pytest.approx(1 / math.factorial(14))


def test_estimates_state_their_error_and_depend_on_the_example_alone(estimated):
    decoder = jw.Decoder(SCHEMA, tolerance=0.05, threads=2)
    result, found = decoder.decode({"seat": LOGITS}, probability=True), decoder.marginals({"seat": LOGITS})["seat"]
    assert ((result.error > 0) & (result.error <= 0.05)).all()
    assert (np.abs(found - true_marginals(LOGITS).numpy()).max(axis=(1, 2)) <= result.error).all()
    assert (np.abs(result.probability - log_chances(LOGITS).exp().amax(dim=1).numpy()) <= result.error).all()
    alone = pickle.loads(pickle.dumps(jw.Decoder(SCHEMA, tolerance=0.05, threads=1))).marginals({"seat": LOGITS[2:]})
    assert np.array_equal(alone["seat"], found[2:])
    decided = decoder.decide({"seat": LOGITS}, 0.3)
    assert decided.to_frame()["error"].tolist() == result.error.tolist()
    kept = decided.codes["seat"] >= 0
    assert kept.any()
    assert (np.take_along_axis(found, decided.codes["seat"][..., None], 2)[kept] >= 0.3).all()


def test_an_example_that_is_too_hard_does_not_fail_its_batch(estimated):
    decoder, scores = jw.Decoder(SCHEMA, tolerance=0), {"seat": LOGITS}

    def warned(method, *arguments, **keywords):
        with pytest.warns(jw.JointwiseWarning, match="probabilities of row 1 could not be worked out") as caught:
            found = method(scores, *arguments, pins=HALF_PINNED, **keywords)
        assert len(caught) == 1
        return found

    assert np.isnan(warned(decoder.marginals)["seat"]).all(axis=(1, 2)).tolist() == [False, True, False]
    result = warned(decoder.decode, probability=True)
    assert (result.status.tolist(), result.error.tolist()) == (["optimal"] * 3, [0, 1, 0])
    assert np.isnan(result.probability).tolist() == [False, True, False]
    assert warned(decoder.decide, 0).withheld["seat"].sum(axis=1).tolist() == [0, 6, 0]
    assert [each.status.tolist() for each in warned(decoder.sample, 2)] == [
        ["feasible"] * 2,
        ["unknown"],
        ["feasible"] * 2,
    ]
    figures = warned(decoder.evaluate, {"seat": [SEATS, SEATS, SEATS[::-1]]})["probabilities"]
    assert figures["jointly"]["curve"][0]["answered"] == pytest.approx(2 / 3)
    assert figures["jointly"]["log_loss"] < figures["alone"]["log_loss"]


def test_the_command_names_the_examples_that_are_too_hard(estimated, cli, tmp_path):
    lines = [
        json.dumps({"id": f"table {row}", "scores": {"seat": LOGITS[row].tolist()}, "pins": {"seat": pins}})
        for row, pins in enumerate(HALF_PINNED["seat"])
    ]
    write(tmp_path, schema_json=json.dumps(DOCUMENT), scores_jsonl="\n".join(lines))
    files = tmp_path / "schema.json", tmp_path / "scores.jsonl"
    status, out, err = cli("decode", *files, "--tolerance", "0", "--add", "probability,marginals,error")
    answers = [json.loads(line) for line in out.splitlines()]
    assert (status, err.count("'table 1'")) == (0, 1)
    assert [(each["error"], each["probability"] is None, each["marginals"] is None) for each in answers] == [
        (0, False, False),
        (1, True, True),
        (0, False, False),
    ]
    status, out, err = cli("decode", *files, "--tolerance", "0.05", "--sample", "4", "-o", tmp_path / "draws.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "draws.csv").read_text())))
    assert (status, [row["draw"] for row in rows]) == (0, list("1234") * 3)
    assert all(sorted(row[f"seat[{at}]"] for at in range(6)) == SEATS for row in rows)
    assert "estimates, to within" in err


def test_draws_come_as_often_as_their_probability_says():
    decoder, logits = jw.Decoder(SCHEMA), 2 * LOGITS
    results = decoder.sample({"seat": logits}, 20_000, seed=3)
    numbers = {tuple(answer): at for at, answer in enumerate(ANSWERS.tolist())}
    for result, chances in zip(results, log_chances(logits).exp().numpy(), strict=True):
        drawn = [numbers[tuple(answer)] for answer in result.codes["seat"].tolist()]
        np.testing.assert_allclose(result.probability, chances[drawn], rtol=1e-6)
        np.testing.assert_allclose(np.bincount(drawn, minlength=720) / 20_000, chances, atol=0.012)
    same, other = (decoder.sample({"seat": logits[2:]}, 20_000, seed)[0].codes["seat"] for seed in (3, 4))
    assert np.array_equal(same, results[2].codes["seat"])
    assert not np.array_equal(other, same)


def test_draws_keep_lengths_and_pins_and_an_example_with_no_answer_has_none():
    pins = {"seat": [["b", None], ["a", "a"], []]}
    short, impossible, empty = jw.Decoder(SCHEMA).sample({"seat": LOGITS}, 50, lengths={"guest": [2, 6, 0]}, pins=pins)
    assert (len(short), len(impossible), len(empty)) == (50, 0, 50)
    assert {tuple(answer) for answer in short.labels["seat"]} <= {("b", seat, *[None] * 4) for seat in "acdef"}


def test_a_hierarchys_terms_are_drawn_by_their_beliefs():
    decoder = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(paths=["a > b > c"], kind="multi-label")))
    (result,) = decoder.sample({"label": np.array([[0.8, 0.6, 0.6]])}, 5000)
    shares = Counter(result.codes["label"].sum(axis=1).tolist())
    assert [shares[terms] / 5000 for terms in range(4)] == pytest.approx([0.2, 0.2, 0, 0.6], abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jw.Decoder(SCHEMA, tolerance=-0.1), "tolerance must be"),
        (lambda: jw.Decoder(SCHEMA, tolerance=math.nan), "tolerance must be"),
        (lambda: jw.Decoder(SCHEMA).sample({"seat": LOGITS}, 0), "number of draws"),
        (lambda: jw.Decoder(SCHEMA).sample({"seat": LOGITS}, 2, seed=0.5), "seed must be"),
        (lambda: jw.Decoder(SCHEMA).sample({"seat": LOGITS}, 10**9), "more than 100,000,000 labels"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(jw.JointwiseError, match=message):
        call()


def test_spans_have_estimated_probabilities(request):
    tags = {"tag": {"labels": ["O", "B-x", "I-x"], "over": ["t"], "input": "logits"}}
    schema = schema_of(tags, "bio(tag)", 'sum(tag[i] == "O" for i in t) == 4', 'sum(tag[i] == "B-x" for i in t) >= 2')
    scores = {"tag": 2 * np.random.default_rng(1).normal(size=(1, 10, 3))}
    (exact,) = jw.Decoder(schema).decode(scores).spans("tag")
    request.getfixturevalue("estimated")
    decoder = jw.Decoder(schema, tolerance=0.05)
    assert decoder.decode(scores, probability=True).error[0] > 0
    (rough,) = decoder.decode(scores).spans("tag")
    assert [span.probability for span in rough] == pytest.approx([span.probability for span in exact], abs=0.05)


@pytest.mark.parametrize(("how", "within"), [(None, 1e-7), ("no_plans", 1e-7), ("estimated", 0.12)])
def test_the_layers_values_and_gradients_are_those_of_enumeration(how, within, request):
    if how:
        request.getfixturevalue(how)
    layer, direction = JointLayer(SCHEMA, tolerance=0.04), torch.tensor(LOGITS[::-1].copy()) / 3
    pairs = [
        (lambda x: layer.entropy({"seat": x}), lambda x: -(log_chances(x).exp() * log_chances(x)).sum(dim=1)),
        (lambda x: layer({"seat": x}, {"seat": [SEATS] * 3}, reduction="none"), lambda x: -log_chances(x)[:, 0]),
        (lambda x: layer.marginals({"seat": x})["seat"] * direction, lambda x: true_marginals(x) * direction),
    ]
    for functions in pairs:
        logits = torch.tensor(LOGITS, requires_grad=True)
        ours, theirs = (function(logits) for function in functions)
        torch.testing.assert_close(ours, theirs, atol=within, rtol=0)
        slopes = [torch.autograd.grad(values.sum(), logits)[0] for values in (ours, theirs)]
        torch.testing.assert_close(*slopes, atol=within, rtol=0)


def test_the_entropy_and_the_draws_of_padded_sequences():
    layer = JointLayer(schema_of({"tag": {"labels": ["O", "B-x", "I-x"], "over": ["t"]}}, "bio(tag)"), input="logits")
    scores, lengths = {"tag": torch.zeros(3, 2, 3)}, {"t": [1, 2, 2]}
    assert layer.entropy(scores, lengths=lengths).exp().tolist() == pytest.approx([2, 5, 5])
    torch.manual_seed(0)
    drawn = layer.sample(scores, 40, lengths=lengths)["tag"]
    assert (drawn.shape, drawn[:, 0, 1].unique().tolist()) == ((40, 3, 2), [-1])
    assert not torch.equal(drawn[:, 1], drawn[:, 2])
    losses = layer(scores, {"tag": drawn[0]}, lengths=lengths, reduction="none")
    assert losses.exp().tolist() == pytest.approx([2, 5, 5])


def test_an_example_that_is_too_hard_adds_nothing_to_a_loss(estimated):
    layer, logits = JointLayer(SCHEMA, tolerance=0), torch.tensor(LOGITS, requires_grad=True)
    keywords, gold = {"lengths": {"guest": [1, 6, 1]}}, {"seat": [["b"], SEATS, ["b"]]}
    with pytest.warns(jw.JointwiseWarning, match="row 1"):
        each, total = (layer({"seat": logits}, gold, reduction=how, **keywords) for how in ("none", "sum"))
    total.backward()
    assert (each.isnan().tolist(), total.item()) == ([False, True, False], pytest.approx(each.nansum().item()))
    assert logits.grad.abs().sum(dim=(1, 2)).bool().tolist() == [True, False, True]
