"""A multi-label hierarchy counts each piece of evidence once, in every operation."""

import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch

import jointwise as jw
from jointwise.torch import JointLayer

CHAIN = {"paths": ["a > b > c"], "kind": "multi-label"}
BUSH = {"paths": ["a > b > c", "a > b > d", "a > e", "f"], "kind": "multi-label"}
PARENTS = {1: 0, 2: 1, 3: 1, 4: 0}  # of the terms of BUSH
DIAMOND = {"edges": {"parent": list("aabc"), "child": list("bcdd")}, "kind": "multi-label"}
TAGS = {"tag": {"labels": ["O", "B-X", "I-X"], "over": ["t"]}}


def schema(hierarchy, **keys):
    return jw.Schema.from_dict({"hierarchy": hierarchy, **keys})


def drawn_from_the_top(marginals):
    """For BUSH: each valid answer, and its probability if every term is drawn given its parent."""
    for answer in itertools.product([0, 1], repeat=6):
        if all(answer[child] <= answer[parent] for child, parent in PARENTS.items()):
            chance = 1.0
            for term, holds in enumerate(answer):
                if term not in PARENTS or answer[PARENTS[term]]:
                    given = marginals[term] / (marginals[PARENTS[term]] if term in PARENTS else 1)
                    chance *= given if holds else 1 - given
            yield np.array(answer), chance


@pytest.mark.parametrize(("kind", "score"), [("probabilities", 0.6), ("logits", math.log(1.5))])
def test_a_coherent_chain_keeps_its_probabilities(kind, score):
    chain = schema(CHAIN | {"input": kind})
    decoder, scores = jw.Decoder(chain), {"label": np.full((1, 3), score)}
    records = [{"scores": {"label": dict.fromkeys("abc", score)}}]
    np.testing.assert_allclose(decoder.marginals(scores)["label"], 0.6)
    np.testing.assert_allclose(decoder.marginals(records)["label"].toarray(), 0.6)
    np.testing.assert_allclose(decoder.marginals(scores, as_frame=True).iloc[:, 1:], 0.6)
    np.testing.assert_allclose(JointLayer(chain).marginals({"label": torch.tensor(scores["label"])})["label"], 0.6)
    assert decoder.decode(scores, probability=True).probability == pytest.approx([0.6])
    assert decoder.decide(scores, 0.7, probability=True).probability == pytest.approx([0.6])


def test_the_command_counts_the_chain_once(cli, tmp_path):
    (tmp_path / "schema.yaml").write_text("version: 1\nhierarchy: {kind: multi-label, paths: [a > b > c]}")
    (tmp_path / "label.csv").write_text("id,a,b,c\n1,0.6,0.6,0.6\n")
    for command in ["decode"], ["decide", "--threshold", 0.5]:
        status, out, _ = cli(
            *command, tmp_path / "schema.yaml", tmp_path / "label.csv", "--add", "marginals,probability"
        )
        figures = pd.read_csv(io.StringIO(out)).filter(regex=r"^P\(|probability")
        assert (status, figures.to_numpy().tolist()) == (0, [pytest.approx([0.6] * 4)])


@pytest.mark.parametrize("pins", [None, {"label": [{"c": True}, {"b": False}, {}, {"e": True, "d": False}]}])
def test_the_answers_probabilities_add_up_to_the_marginals(pins):
    decoder, scores = jw.Decoder(schema(BUSH)), {"label": np.random.default_rng(0).uniform(0.05, 0.95, (4, 6))}
    marginals = decoder.marginals(scores, pins=pins)["label"]
    np.testing.assert_allclose(marginals, decoder.reconcile(scores, pins=pins)["label"])
    for row, answers in zip(marginals, decoder.top_k(scores, 100, probability=True, pins=pins), strict=True):
        assert answers.probability.sum() == pytest.approx(1)
        np.testing.assert_allclose(answers.probability @ answers.codes["label"], row, atol=1e-8)


def test_a_soft_rule_weighs_the_answers():
    soft = {"then": "not (label['e'] and label['f'])", "penalty": 1.5}
    own = np.array([0.9, 0.5, 0.2, 0.4, 0.7, 0.8])
    answers, chances = map(np.array, zip(*drawn_from_the_top(own), strict=True))
    chances *= np.exp(-1.5 * answers[:, 4] * answers[:, 5])
    found = jw.Decoder(schema(BUSH, rules=[soft])).marginals({"label": own[None]})["label"][0]
    np.testing.assert_allclose(found, chances @ answers / chances.sum(), atol=1e-8)


def test_other_decisions_keep_their_exact_probabilities():
    both = jw.Decoder(schema(CHAIN, decisions=TAGS, rules=["bio(tag)"]))
    alone = jw.Decoder(jw.Schema.from_dict({"decisions": TAGS, "rules": ["bio(tag)"]}))
    tags, lengths = {"tag": np.random.default_rng(1).dirichlet([1, 1, 1], (2, 4))}, {"t": [4, 2]}
    scores = tags | {"label": np.full((2, 3), 0.6)}
    layer = JointLayer(both.schema).marginals({n: torch.tensor(each) for n, each in scores.items()}, lengths=lengths)
    for marginals in both.marginals(scores, lengths=lengths), layer:
        np.testing.assert_allclose(marginals["label"], 0.6)
        np.testing.assert_allclose(marginals["tag"], alone.marginals(tags, lengths=lengths)["tag"])
    joint, apart = (
        both.decode(scores, lengths=lengths, probability=True),
        alone.decode(tags, lengths=lengths, probability=True),
    )
    np.testing.assert_allclose(joint.probability, 0.6 * apart.probability)
    assert [span.probability for span in joint.spans("tag")[0]] == pytest.approx(
        [span.probability for span in apart.spans("tag")[0]]
    )


@pytest.mark.parametrize(
    ("keys", "listed", "reason"),
    [
        ({"hierarchy": DIAMOND}, "abcd", "several parents"),
        ({"hierarchy": BUSH}, "cd", "no score"),
        ({"hierarchy": BUSH, "rules": ["not (label['e'] and label['f'])"]}, "aef", "other hard rules"),
    ],
)
def test_a_probability_that_would_not_have_the_marginals_is_refused(keys, listed, reason):
    decoder, records = jw.Decoder(jw.Schema.from_dict(keys)), [{"scores": {"label": dict.fromkeys(listed, 0.6)}}]
    assert (decoder.marginals(records)["label"] != decoder.reconcile(records)["label"]).nnz == 0
    with pytest.raises(jw.TooLargeError, match=reason):
        decoder.decode(records, probability=True)


def test_implications_that_are_written_as_rules_are_decided_by_their_marginals():
    keys = {"decisions": {"has": {"labels": ["a", "b"], "kind": "multi-label"}}, "rules": ["has['a'] or not has['b']"]}
    decoder, scores = jw.Decoder(jw.Schema.from_dict(keys)), {"has": np.array([[0.6, 0.6]])}
    assert decoder.marginals(scores)["has"][0] == pytest.approx([0.6 / 0.76, 0.36 / 0.76])
    assert decoder.decide(scores, 0.7).labels["has"].tolist() == [[True, None]]


@pytest.mark.parametrize("keys", [{"hierarchy": BUSH}, {"hierarchy": BUSH, "rules": ["label['e'] != label['f']"]}])
def test_the_layers_marginals_are_reconciled_and_have_a_gradient(keys):
    layer, labels = JointLayer(jw.Schema.from_dict(keys), input="logits"), {"label": list("fedcba")}
    logits = torch.tensor(np.random.default_rng(2).normal(size=(3, 6)), requires_grad=True)
    wanted = jw.Decoder(layer.schema).reconcile({"label": logits.sigmoid()}, labels=labels)["label"]

    def marginals(values):
        return layer.marginals({"label": values}, labels=labels)["label"]

    np.testing.assert_allclose(marginals(logits).detach(), wanted, atol=1e-8)
    assert torch.autograd.gradcheck(marginals, [logits], atol=1e-4)


def test_the_crf_loss_takes_scores_and_refuses_beliefs():
    scores, gold = {"label": torch.zeros(1, 3)}, {"label": [["b"]]}
    with pytest.raises(jw.InputError, match=r"count the hierarchy twice.*input: scores"):
        JointLayer(schema(CHAIN), input="logits")(scores, gold)
    additive = schema(CHAIN | {"input": "scores"})
    assert JointLayer(additive)(scores, gold).item() == pytest.approx(math.log(4))
    assert jw.Decoder(additive).marginals(scores)["label"][0] == pytest.approx([0.75, 0.5, 0.25])
