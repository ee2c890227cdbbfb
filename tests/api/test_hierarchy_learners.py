"""Each form of hierarchy in PyTorch, scikit-learn, the linear model and Dask."""

import math

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TREE, tree_schema
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import jointwise as jw
from jointwise.dask import decode
from jointwise.sklearn import JointClassifier
from jointwise.torch import JointLayer

TERMS = jw.Schema(hierarchy=jw.Hierarchy(tree=TREE, kind="multi-label"))  # animal, cat, dog, plant, oak
FORMS = {
    "leaves": ({"label": [0.35, 0.25, 0.4]}, {}, 0.35),
    "some leaves": ({"label": [0.4, 0.6]}, {"label": ["oak", "cat"]}, 0.6),
    "leaf": ({"leaf": [0.35, 0.25, 0.4]}, {}, 0.35),
    "siblings": ({"top": [0.6, 0.4], "leaf": [0.1, 0.9]}, {"leaf": ["dog", "cat"]}, 0.54),
}
LEAVES = np.array(["cat", "dog", "oak"] * 20)
X = np.eye(3)[np.arange(60) % 3] + np.random.default_rng(0).normal(0, 0.1, (60, 3))


def scored_by(form):
    return ["leaf"] if form == "leaf" else form.removeprefix("some ")


def schema_for(form):
    return tree_schema(scored=scored_by(form))


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("form", FORMS)
def test_the_layer_gives_the_probability_of_a_path(form, kind):
    shares, labels, cat = FORMS[form]
    layer = JointLayer(schema_for(form), input=kind)

    def scores(*logits):
        return {
            n: each + 2 if kind == "logits" else each.softmax(dim=1) for n, each in zip(shares, logits, strict=True)
        }

    def loss(*logits):
        return layer(scores(*logits), {"leaf": ["cat"]}, labels=labels)

    logits = [torch.tensor([own], dtype=torch.float64).log().requires_grad_() for own in shares.values()]
    assert loss(*logits).item() == pytest.approx(-math.log(cat))
    assert torch.autograd.gradcheck(loss, logits)
    assert torch.autograd.gradcheck(lambda *own: layer.marginals(scores(*own), labels=labels)["top"], logits)
    marginals = layer.marginals(scores(*logits), labels=labels)
    assert marginals["top"][0].tolist() == pytest.approx([0.6, 0.4])
    assert [marginals[name].shape for name in shares] == [each.shape for each in logits]
    assert layer.log_partition(scores(*logits), labels=labels).item() == pytest.approx(0, abs=1e-9)
    assert layer.decode(scores(*logits), labels=labels, pins={"top": torch.tensor([1])}).labels["leaf"] == ["oak"]


@pytest.mark.parametrize("form", FORMS)
def test_the_semantic_loss_counts_only_the_rules_that_the_scores_can_break(form):
    shares, labels, cat = FORMS[form]
    scores = {name: torch.tensor([each]) for name, each in shares.items()}
    schema = schema_for(form)
    assert JointLayer(schema).semantic_loss(scores, labels=labels).item() == pytest.approx(0, abs=1e-6)
    hierarchy = jw.Hierarchy(tree=TREE, levels=["top", "leaf"], scored=scored_by(form))
    layer = JointLayer(jw.Schema(hierarchy=hierarchy, rules=['leaf == "cat"']))
    assert layer.semantic_loss(scores, labels=labels).item() == pytest.approx(-math.log(cat))


def test_the_semantic_loss_holds_through_a_level_with_no_model():
    hierarchy = jw.Hierarchy(paths=["a > b > c", "a > d > e", "f > g > h"], scored=["level1", "level3"])
    scores = {"level1": torch.tensor([[0.6, 0.4]]), "level3": torch.tensor([[0.15, 0.05, 0.8]])}
    loss = JointLayer(jw.Schema(hierarchy=hierarchy)).semantic_loss(scores)
    assert loss.item() == pytest.approx(-math.log(0.6 * 0.2 + 0.4 * 0.8))


def test_the_layer_completes_gold_terms():
    layer, logits = JointLayer(TERMS, input="scores"), {"label": torch.zeros(1, 5)}
    for gold in (torch.tensor([[0, 1, 0, 0, 0]]), [["cat"]]):
        assert layer(logits, {"label": gold}).item() == pytest.approx(math.log(15))  # of 5 times 3 answers
    some = layer({"label": torch.zeros(1, 2)}, {"label": [["cat"]]}, labels={"label": ["dog", "animal"]})
    assert some.item() == pytest.approx(math.log(3))


@pytest.mark.parametrize("form", ["leaves", "leaf", "siblings"])
def test_the_classifier_learns_from_leaves_alone(form):
    y = np.column_stack([[None] * 60, LEAVES]) if form == "siblings" else LEAVES
    model = JointClassifier(schema_for(form), LogisticRegression(), cv=2).fit(X, y)
    assert model.predict(X).reshape(60, -1)[:, -1].tolist() == LEAVES.tolist()
    assert model.score(X, y) == 1
    shares = model.predict_proba(X)
    assert (shares[1] if form == "siblings" else shares).sum(axis=1) == pytest.approx(1)


def test_the_classifier_completes_gold_terms():
    y = (LEAVES[:, None] == TERMS.labels("label")).astype(int)
    model = JointClassifier(TERMS, RandomForestClassifier(10, random_state=0), cv=2).fit(X, y)
    assert model.predict(X)[:3].tolist() == [[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 0, 0, 1, 1]]


@pytest.mark.parametrize("form", ["leaves", "leaf", "siblings"])
def test_the_linear_model_learns_from_leaves_alone(form):
    labels = jw.LinearModel(schema_for(form)).fit(X, {"leaf": LEAVES}).decode(X).labels
    assert (labels["leaf"].tolist(), labels["top"][:3].tolist()) == (LEAVES.tolist(), ["animal", "animal", "plant"])


@pytest.mark.parametrize("form", ["some leaves", "siblings"])
def test_dask(form):
    shares, labels, _ = FORMS[form]
    names = {name: labels.get(name, list(TREE)) for name in shares}
    frame = pd.DataFrame(
        [{f"{name}.{label}": p for name in shares for label, p in zip(names[name], shares[name], strict=True)}]
    )
    answers = decode(jw.Decoder(schema_for(form)), dd.from_pandas(frame, 1)).compute(scheduler="sync")
    assert answers[["top", "leaf"]].to_numpy().tolist() == [["animal", "cat"]]
