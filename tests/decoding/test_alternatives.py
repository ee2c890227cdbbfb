"""Marginals, probabilities, margins, top k and sequential decoding against brute force."""

import math

import numpy as np
import pytest
from helpers import SCORES, decode_one, schema_of, tree_schema
from hypothesis import given, settings
from oracle import Oracle
from worlds import WORLDS, Candidates, randoms

import jointwise as jw

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
fewer = settings(max_examples=settings().max_examples // 2)


def draw(kind, rng, weighting="log"):
    """A schema and records, and for each record its oracle and valid answers with their scores, best first."""
    world = kind(rng)
    schema, records = world.schema([world.random_rule() for _ in range(rng.randint(1, 2))]), world.records(3)
    oracles = [Oracle(schema, record, weighting) for record in records]
    scored = [[(oracle.score(answer), answer) for answer in oracle.answers()] for oracle in oracles]
    ranked = [sorted((pair for pair in pairs if pair[0] > -math.inf), key=lambda pair: -pair[0]) for pairs in scored]
    return jw.Schema.from_dict(schema), records, list(zip(oracles, ranked, strict=True))


@pytest.mark.parametrize("kind", WORLDS)
@fewer
@given(rng=randoms)
def test_marginals_and_probabilities(kind, rng):
    weighting = rng.choice(["log", "log", "prior"])
    schema, records, judged = draw(kind, rng, weighting)
    decoder = jw.Decoder(schema, weighting=weighting)
    marginals, result = decoder.marginals(records), decoder.decode(records, probability=True)
    for row, (oracle, ranked) in enumerate(judged):
        weights = [math.exp(score - ranked[0][0]) for score, _ in ranked]
        assert result.probability[row] == pytest.approx(1 / sum(weights) if ranked else math.nan, nan_ok=True)
        for (name, *index), options in oracle.options.items():
            labels = oracle.labels[name]
            for label in options:
                share = sum(w for w, (_, answer) in zip(weights, ranked, strict=True) if answer[name, *index] == label)
                if label is not False:
                    place = (*index[:-1], labels.index(index[-1])) if label is True else (*index, labels.index(label))
                    expected = share / sum(weights) if ranked else math.nan
                    assert marginals[name][row][place] == pytest.approx(expected, abs=1e-10, nan_ok=True)


@pytest.mark.parametrize("kind", [*WORLDS, Candidates])
@fewer
@given(rng=randoms)
def test_top_k_and_margins(kind, rng):
    schema, records, judged = draw(kind, rng)
    for engine, k in (("compiled", rng.choice([1, 2, 7, 40])), ("ilp", rng.choice([2, 4]))):
        decoder = jw.Decoder(schema, engine=engine)
        margins = decoder.decode(records, margin=True).margin
        for found, margin, (oracle, ranked) in zip(decoder.top_k(records, k), margins, judged, strict=True):
            answers, scores = [oracle.answer_of(found, rank) for rank in range(len(found))], [s for s, _ in ranked]
            assert list(map(oracle.score, answers)) == pytest.approx(scores[:k], abs=1e-7)
            assert list(found.objective) == pytest.approx(scores[:k], abs=1e-7)
            assert len({tuple(answer.items()) for answer in answers}) == len(answers)
            expected = scores[0] - [*scores, -math.inf][1] if scores else math.nan
            assert margin == pytest.approx(expected, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("kind", WORLDS)
@fewer
@given(rng=randoms)
def test_each_decision_in_turn_takes_its_best_label_that_leaves_an_answer(kind, rng):
    schema, records, judged = draw(kind, rng)
    order = rng.sample(schema.decisions, len(schema.decisions))
    result = jw.Decoder(schema, sequential=order, engine=rng.choice(["compiled", "ilp"])).decode(records)
    for row, (oracle, ranked) in enumerate(judged):
        assert result.status[row] == ("feasible" if ranked else "infeasible")
        if ranked:
            chosen, left = oracle.answer_of(result, row), [answer for _, answer in ranked]
            for cell in sorted(chosen, key=lambda cell: order.index(cell[0])):  # cells are in their own order already
                scores = oracle.options[cell]
                assert scores[chosen[cell]] == pytest.approx(max(scores[answer[cell]] for answer in left))
                left = [answer for answer in left if answer[cell] == chosen[cell]]
            assert result.objective[row] == pytest.approx(oracle.score(chosen))


@pytest.mark.parametrize(
    ("method", "expected"),
    [("top-down", "a a1 a1x"), ("stepwise", "a a1 a1x"), ("bottom-up", "b b1 b1x"), ("two-stage", "c None None")],
)
def test_the_paper_s_sequential_baselines(engine, method, expected):
    schema = jw.Schema(hierarchy=jw.Hierarchy(tree={"a": {"a1": ["a1x"]}, "b": {"b1": ["b1x"]}, "c": None}))
    scores = {"level1": [0.5, 0.3, 0.2], "level2": [0.3, 0.2, 0.5], "level3": [0.2, 0.7, 0.1]}
    assert decode_one(schema, scores, engine=engine, sequential=method) == expected.split()


def test_marginals_follow_the_columns_of_the_scores():
    decoder = jw.Decoder(tree_schema())
    shuffled = {name: rows[:, ::-1].astype(np.float32) for name, rows in SCORES.items()}
    marginals = decoder.marginals(shuffled, labels={"top": ["plant", "animal"], "leaf": ["oak", "dog", "cat"]})
    assert marginals["leaf"].dtype == np.float32
    np.testing.assert_allclose(marginals["leaf"], np.array([[0.32, 0.03, 0.09]]) / 0.44, rtol=1e-5)


def test_marginals_of_a_long_padded_float32_chain():
    factors = {"move": {"for": "t in step", "between": "y[t], y[t + 1]"}}
    decoder = jw.Decoder(schema_of({"y": {"labels": range(4), "over": ["step"], "input": "scores"}}, factors=factors))
    rng = np.random.default_rng(0)
    scores = {
        "y": 3 * rng.standard_normal((2, 2000, 4), np.float32),
        "move": 3 * rng.standard_normal((4, 4), np.float32),
    }
    single, double = (
        decoder.marginals({name: array.astype(dtype) for name, array in scores.items()}, lengths={"step": [2000, 7]})[
            "y"
        ]
        for dtype in (np.float32, np.float64)
    )
    np.testing.assert_allclose(single, double, atol=1e-5)
    np.testing.assert_allclose(double.sum(axis=2), np.arange(2000) < [[2000], [7]], atol=1e-9)


def test_marginals_sum_to_one_under_a_mask_value():
    lowest = np.finfo(np.float32).min
    schema = schema_of({name: {"labels": ["a", "b"], "input": "logits"} for name in "xy"}, "x == y")
    marginals = jw.Decoder(schema).marginals({"x": np.float32([[0, lowest]]), "y": np.float32([[lowest, 0]])})
    assert marginals["x"].tolist() == [[0.5, 0.5]]


def test_a_measure_that_was_not_asked_for_says_how_to_get_it():
    with pytest.raises(AttributeError, match="margin=True"):
        _ = jw.Decoder(tree_schema()).decode(SCORES).margin
