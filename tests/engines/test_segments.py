"""Sequences that are read a run at a time: against brute force when short, and against their plan when long."""

import numpy as np
import pytest
from conformance import Conformance
from helpers import schema_of
from structured import Durations

import jointwise as jw
from jointwise.engines.compiled.engine import Compiled


class TestSegments(Conformance):
    worlds = (Durations,)

    def engine(self, rng):
        return Compiled(prefers_sweep=True)

    def case(self, kind, rng):
        world = kind(rng)
        return world.schema(world.rules()), world


LONG = {
    "both bounds": ["runs(s, at_least=8, at_most=30, open_ends=True)"],
    "closed ends": ["runs(s, at_least=8, at_most=30)"],
    "by label": ['runs(s, "a", at_least=5, at_most=40)', 'runs(s, "b", at_least=30, at_most=35)', 's[0] != "c"'],
    "plain rules": [
        {"for": "i in t, j in range(2, 9)", "if": "s[i] != s[i + 1]", "then": "s[i + j] == s[i + 1]"},
        "in_every_window((s[i] != s[i + 1] for i in t), size=30, at_least=1)",
    ],
}


@pytest.mark.parametrize("case", LONG)
@pytest.mark.parametrize("given", ["scores", "probabilities"])
def test_long_sequences_get_the_answers_of_the_plan(case, given):
    schema = schema_of({"s": {"labels": list("abc"), "over": ["t"], "input": given}}, *LONG[case])
    rng, decoder = np.random.default_rng(0), jw.Decoder(schema)
    scores, lengths = rng.dirichlet([1, 1, 1], (24, 120)), np.append([0, 1, 7], rng.integers(65, 121, 21))
    if given == "scores":
        scores[4:8] = (3 * scores[4:8]).round()  # ties
        for rows, low in ((slice(8, 14), -np.inf), (slice(14, 16), -1e30)):
            scores[rows][rng.random(scores[rows].shape) < 0.01] = low
    scores[np.arange(120) >= lengths[:, None]] = np.nan
    pins = np.where((rng.random((24, 120)) < 0.03) & (np.arange(120) < lengths[:, None]), "b", None)
    for extras in ({}, {}, {"pins": {"s": pins}}):  # the second call takes the short path
        ours, plan = (decoder.decode({"s": scores}, lengths={"t": lengths}, margin=m, **extras) for m in (False, True))
        assert ours.status.tolist() == plan.status.tolist()
        np.testing.assert_allclose(ours.objective, plan.objective, rtol=1e-12)
        assert (ours.codes["s"][16:] == plan.codes["s"][16:]).all()
    assert any(getattr(solver, "_segments", None) for solver, _ in decoder._runtime.planner._solvers._entries.values())


def test_valid_labels_stand_in_a_tie_and_bad_numbers_are_named():
    decoder = jw.Decoder(schema_of({"s": {"labels": list("abc"), "over": ["t"]}}, *LONG["both bounds"]))
    scores = np.tile(np.repeat([[0.4, 0.4, 0.2], [0.2, 0.4, 0.4]], 20, axis=0), (1, 3, 1))
    assert (decoder.decode({"s": scores}).codes["s"] == scores.argmax(axis=2)).all()
    scores[0, 77, 1] = np.nan
    with pytest.raises(jw.InputError, match=r"s\[77\]"):
        decoder.decode({"s": scores})
