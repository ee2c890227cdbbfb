"""Sequences that are solved on their automaton: against brute force when short, and against a plan when long."""

import itertools

import numpy as np
import pytest
import torch
from conformance import Conformance
from helpers import schema_of
from structured import Durations

import jointwise as jw
from jointwise.engines.automaton.engine import Automata
from jointwise.engines.planner import Planner
from jointwise.engines.presolve import Presolved
from jointwise.torch import JointLayer

MOVE = {"move": {"for": "i in t", "between": "s[i + 1], s[i]"}}


class Neighbours(Durations):
    """Automata beside null cells, a factor, and rules on one cell or on two neighbours."""

    def build(self):
        super().build()
        self.extra["factors"] = self.pick({}, MOVE)

    def factor_sizes(self, name, record):
        return [len(self.decisions["s"]["labels"])] * 2

    def rules(self):
        automata = [atom for atom in self.atoms() if atom.startswith(("runs", "matches"))]
        automata += ['matches((s[i] for i in t), "b+", blank="a")', 'not matches((s[i] for i in t), "a.*")']
        local = [
            {"then": 's[0] == "b"'},
            {"for": "i in t", "then": "s[i] == s[i - 1]", "penalty": "0.3 * i"},
            {"for": "i in t", "if": 's[i] == "b"', "then": 's[i + 1] != "a"'},
            {"for": "i in t", "then": 's[i] != "a"', "penalty": 0.4},
        ]
        chosen = [{"then": each} for each in self.rng.sample(automata, self.pick(1, 2))]
        return chosen + self.rng.sample(local, self.pick(0, 1, 2))

    def record(self):
        return {"scores": {"s": [self.cell("s", null=0.1) for _ in range(self.rng.randint(1, 5))]}}


class TestAutomata(Conformance):
    worlds = (Neighbours,)

    def engine(self, rng):
        return Presolved(Automata(long=1))

    def case(self, kind, rng):
        world = kind(rng)
        return world.schema(world.rules()), world


def sequence(labels, *rules, **keys):
    return schema_of({"s": {"labels": list("abcde"[:labels]), "over": ["t"]}}, *rules, **keys)


def best_by_segments(logs, least, most):
    """Semi-Markov Viterbi, for the objective alone."""
    sums = np.vstack([np.zeros(logs.shape[1]), logs.cumsum(axis=0)])
    other = np.where(np.eye(logs.shape[1]), -np.inf, 0)
    entering = np.zeros_like(sums)  # the best score before a run of each label starts here, less the running sum
    for end in range(1, len(sums)):
        starts = entering[max(end - most, 0) : max(end - least + 1, 0)]
        ending = starts.max(axis=0, initial=-np.inf) + sums[end]
        entering[end] = (ending + other).max(axis=1) - sums[end]
    return ending.max()


@pytest.mark.parametrize(("frames", "labels", "least", "most"), [(43_200, 3, 30, None), (10_000, 5, 5, 60)])
def test_long_runs(frames, labels, least, most):
    scores = np.random.default_rng(0).dirichlet([1] * labels, (1, frames))
    rule = f"runs(s, at_least={least}, at_most={most})" if most else f"runs(s, at_least={least})"
    result = jw.Decoder(sequence(labels, rule)).decode({"s": scores})
    assert result._parts[0].engine == "automaton"
    lengths = [len(list(run)) for _, run in itertools.groupby(result.codes["s"][0])]
    assert least <= min(lengths) <= max(lengths) <= (most or frames)
    assert result.objective[0] == pytest.approx(best_by_segments(np.log(scores[0]), least, most or 1000), rel=1e-9)


def test_every_operation_agrees_with_the_plan():
    soft = {"for": "i in t", "then": 's[i] != "a" or s[i + 1] != "c"', "penalty": 0.7}
    schema, rng = sequence(3, "runs(s, at_least=3, at_most=6)", soft, factors=MOVE), np.random.default_rng(0)
    scores = {"s": rng.dirichlet([1] * 3, (2, 30)), "move": rng.normal(size=(3, 3))}

    def numbers(engines):
        decoder, layer = jw.Decoder(schema), JointLayer(schema)
        for runtime in (decoder._runtime, layer._runtime) if engines else ():
            runtime.planner = Planner(runtime.model, "auto", {}, engines)
        result = decoder.decode(scores, probability=True, margin=True)
        assert result._parts[0].engine == ("automaton" if engines else "compiled")
        tensors = {name: torch.tensor(each, requires_grad=True) for name, each in scores.items()}
        loss = layer(tensors, {"s": torch.tensor(result.codes["s"])})
        gradients = torch.autograd.grad(loss, list(tensors.values()))
        ranked = decoder.top_k(scores, 4)[0].objective
        return result.probability, result.margin, decoder.marginals(scores)["s"], ranked, loss.detach(), *gradients

    for ours, theirs in zip(numbers([Presolved(Automata(long=1))]), numbers([]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)
