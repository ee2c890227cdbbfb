"""Every operation under `no_crossing` and projective trees, at sizes that go to a chart, against enumeration."""

import numpy as np
import pytest
import torch
from helpers import schema_of
from oracle import dependency_tree, no_crossing

import jointwise as jw
from jointwise.engines.choice import READERS, specialists
from jointwise.engines.interface import Query
from jointwise.engines.run import Run
from jointwise.torch import JointLayer

SPANS = [(0, 3), (1, 4), (2, 5), (0, 2), (3, 6), (1, 6), (4, 7), (5, 7), (2, 4)]
WORDS = 5
BRACKETS = f"no_crossing((x[i] == 1, {SPANS}[i][0], {SPANS}[i][1]) for i in n)"
PROJECTIVE = "dependency_tree((x[d] == h for h in n for d in n), projective=True)"


def is_nested(codes):
    return no_crossing([(code == 1, *span) for code, span in zip(codes, SPANS, strict=True)])


def is_projective(codes):
    return dependency_tree([(h, d, codes[d] == h) for h in range(WORDS) for d in range(WORDS)], projective=True)


STRUCTURES = {"brackets": (BRACKETS, len(SPANS), 2, is_nested), "projective": (PROJECTIVE, WORDS, WORDS, is_projective)}


class Enumerated:
    """A structure in one spelling, with every answer and what it pays."""

    def __init__(self, structure, spelling):
        rule, cells, labels, holds = STRUCTURES[structure]
        answers = np.indices([labels] * cells).reshape(cells, -1).T
        self.paid = np.where([holds(each) for each in answers.tolist()], 0, 1.5 if spelling == "soft" else np.inf)
        rules = [{"then": rule, "penalty": 1.5} if spelling == "soft" else rule]
        if spelling == "beside a count":
            rules.append("sum(x[i] == 1 for i in n) <= 2")
            self.paid[(answers == 1).sum(axis=1) > 2] = np.inf
        self.answers, self.paid = answers[self.paid < np.inf], self.paid[self.paid < np.inf]
        self.schema = schema_of({"x": {"labels": list(range(labels)), "over": ["n"], "input": "scores"}}, *rules)
        self.scores = np.random.default_rng(0).normal(size=(1, cells, labels)) + (np.arange(labels) == 1)
        self.uses = torch.tensor(np.eye(labels)[self.answers])

    def objectives(self, scores):
        return (self.uses * scores).sum(dim=(1, 2)) - torch.tensor(self.paid)


@pytest.fixture(params=[(a, b) for a in STRUCTURES for b in ("plain", "soft", "beside a count")], ids=" ".join)
def case(request):
    return Enumerated(*request.param)


def test_the_decoders_operations(case):
    decoder, scores = jw.Decoder(case.schema), {"x": case.scores}
    objectives = case.objectives(torch.tensor(case.scores))
    chances, ordered = objectives.softmax(0).numpy(), objectives.sort(descending=True)[0].numpy()
    marginals = np.tensordot(chances, case.uses.numpy(), 1)
    result = decoder.decode(scores, probability=True, margin=True)
    found = result.objective[0], result.margin[0], result.probability[0]
    assert found == pytest.approx((ordered[0], ordered[0] - ordered[1], chances.max()))
    assert decoder.top_k(scores, 4)[0].objective == pytest.approx(ordered[:4])
    assert decoder.explain(scores).to_dict()["objective"] == pytest.approx(ordered[0], abs=1e-5)
    np.testing.assert_allclose(decoder.marginals(scores)["x"][0], marginals, atol=1e-6)

    most_right = case.answers[(case.uses.numpy() * marginals).sum(axis=(1, 2)).argmax()]
    assert decoder.decide(scores, 0).codes["x"][0].tolist() == most_right.tolist()
    draws = decoder.sample(scores, 300)[0].codes["x"]
    assert set(map(tuple, draws.tolist())) <= set(map(tuple, case.answers.tolist()))
    np.testing.assert_allclose(np.eye(marginals.shape[1])[draws].mean(axis=0), marginals, atol=0.12)

    # Scores that are three times too sure, with gold drawn from the true ones.
    too_sure = {"x": 3 * case.scores.repeat(40, axis=0)}
    fitted = jw.Decoder(case.schema, weighting="learned").fit(too_sure, {"x": draws[:40]}, metric="log_loss")
    before, after = (each.marginals(too_sure)["x"][0] for each in (decoder, fitted))
    assert np.abs(after - marginals).mean() < np.abs(before - marginals).mean()


def test_the_layers_losses_and_their_gradients(case):
    layer, scores = JointLayer(case.schema), torch.tensor(case.scores, requires_grad=True)
    gold_at, objectives = 7, case.objectives(scores)
    gold, given = {"x": torch.tensor(case.answers[None, gold_at])}, {"x": scores}
    wrong = torch.tensor((case.answers != case.answers[gold_at]).sum(axis=1))
    chances = objectives.softmax(0)
    unpaid = (case.uses * scores.log_softmax(2)).sum(dim=(1, 2))
    for ours, exact in (
        (layer(given, gold), objectives.logsumexp(0) - objectives[gold_at]),
        (layer.perceptron_loss(given, gold), objectives.max() - objectives[gold_at]),
        (layer.hinge_loss(given, gold), (objectives + wrong).max() - objectives[gold_at]),
        (layer.semantic_loss(given), -unpaid.logsumexp(0)),
        (layer.entropy(given).sum(), -(chances * chances.log()).sum()),
        (layer.marginals(given)["x"][0, 0, 1], chances @ case.uses[:, 0, 1]),
    ):
        gradients = [torch.autograd.grad(each, scores, retain_graph=True)[0] for each in (ours, exact)]
        assert ours.item() == pytest.approx(exact.item(), abs=1e-5)
        np.testing.assert_allclose(*gradients, atol=1e-3)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_chart_tells_at_least_what_each_label_loses(structure):
    case, rng = Enumerated(structure, "plain"), np.random.default_rng(0)
    runtime = jw.Decoder(case.schema)._runtime
    (task,) = runtime.tasks(runtime.read({"x": case.scores}, {}))
    solver, uses = specialists(READERS).prepare(task.problem, Query(1)), case.uses.flatten(1).numpy() > 0
    for _ in range(20):
        vector = np.where(rng.random(uses.shape[1]) < 0.05, -np.inf, rng.normal(size=uses.shape[1]))
        objectives = np.where(uses, vector, 0).sum(axis=1)
        if objectives.max() > -np.inf:
            exact = objectives.max() - np.where(uses, objectives[:, None], -np.inf).max(axis=0)
            losses = solver.losses(vector[None], Run())[0]
            assert (losses <= exact + 1e-9).all()
            makes_a_term_true = slice(1, None, 2) if structure == "brackets" else slice(None)
            np.testing.assert_allclose(losses[makes_a_term_true], exact[makes_a_term_true], atol=1e-9)
