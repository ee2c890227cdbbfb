"""Examples at the edge of what the engines take: with no cells, in a tie, and past a limit."""

from unittest import mock

import numpy as np
import pytest
from helpers import schema_of

import jointwise as jw
from jointwise.engines.planner import Planner


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("penalty", [2000, 1e50])
def test_a_large_penalty_on_an_empty_example(dtype, penalty):
    rule = {"then": 'any(x[u] == "b" for u in t)', "penalty": penalty}
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a", "b"], "over": ["t"]}}, rule))
    scores = {"x": np.zeros((1, 0, 2), dtype)}
    assert decoder.top_k(scores, 3)[0].objective.tolist() == [-penalty]
    assert decoder.explain(scores).margin is None
    result = decoder.decode(scores, probability=True, margin=True)
    assert (result.objective[0], result.probability[0], result.margin[0]) == (-penalty, 1, np.inf)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rules", [[], ["x == y"], ["x != y"], ['x == "a"']])
def test_a_ties_margin_is_zero(engine, dtype, rules):
    decoder = jw.Decoder(schema_of({name: {"labels": ["a", "b"]} for name in "xy"}, *rules), engine=engine)
    scores = dict.fromkeys("xy", np.full((1, 2), 0.5, dtype))
    assert decoder.decode(scores, margin=True).margin.tolist() == [0]
    assert decoder.explain(scores).margin == 0


@pytest.mark.parametrize(
    "rule",
    [
        'dependency_tree(edge[i, j] == "yes" for i in node for j in node)',
        'spanning_tree(edge[i, j] == "yes" for i in node for j in range(i))',
        'spanning_tree(edge[i, j] == "yes" for i in node for j in node if i < j)',
    ],
)
def test_the_probabilities_of_too_large_a_tree_are_refused_before_it_is_grounded(rule):
    decoder = jw.Decoder(schema_of({"edge": {"labels": ["no", "yes"], "over": ["node", "node"]}}, rule))
    scores = {"edge": np.full((1, 1001, 1001, 2), 0.5, np.float32)}
    with mock.patch.object(Planner, "problem", side_effect=AssertionError("it was grounded")):
        for ask in decoder.marginals, lambda scores: decoder.decode(scores, probability=True):
            with pytest.raises(jw.TooLargeError, match="1,001 nodes"):
                ask(scores)
