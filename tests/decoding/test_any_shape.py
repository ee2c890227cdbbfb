"""One padded problem serves many lengths, nulls and facts. It must agree with each example's own problem."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch

import jointwise as jw
from jointwise.decoding import reading
from jointwise.engines.planner import Planner
from jointwise.torch import JointLayer

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")

TAGS, BATCH, WIDTH = ["O", "B-x", "I-x"], 40, 70
DECISIONS = {
    "tag": {"labels": TAGS, "over": ["t"]},
    "gap": {"labels": ["p", "q"], "kind": "multi-label", "over": ["between"], "input": "logits"},
    "topic": {"labels": ["a", "b"], "input": "scores"},
}
FACTORS = {
    "move": {"for": "i in range(len(t) - 1)", "between": "tag[i], tag[i + 1]"},
    "end": {"between": "tag[len(t) - 1]"},
}
RULES = [
    "bio(tag)",
    'runs(tag, "I-x", at_least=2, at_most=3)',
    'in_every_window((tag[i] == "O" for i in t), size=3, at_least=1)',
    'tag[len(t) - 1] == "O"',
    '1 <= sum(tag[i] == "B-x" for i in t) <= 2',
    'any(tag[i] == "I-x" and gap[i, "p"] for i in t) == (topic == "a")',
    'sum(2 * (tag[i] == "O") - (tag[i + 1] == "O") + 1 for i in t if i < 3) >= 4',
    {"for": "i in t", "if": 'tag[i] == "I-x"', "then": 'tag[i - 1] != "O"', "missing": "fail"},
    {"for": "i in t", "then": 'tag[i - 1] != "B-x"'},
    {"for": "i in t", "then": 'tag[i] != "O" and tag[i + 2] != "I-x"', "penalty": "0.1 * i"},
    {"for": "i in between", "then": 'gap[i, "q"] == (tag[i - 1] == tag[i])'},
    {"for": "i in range(1, len(t) - 2)", "then": 'tag[i] != "O"', "penalty": 0.5},
    {"for": "i in t", "where": "i + 2 >= len(t) or i == 0", "then": 'tag[i] == "O"'},
    {"for": "i in t", "if": "len(t) - 1 != i", "then": 'tag[i] != "B-x"', "penalty": 1},
    {"if": "len(t) > 6", "then": 'topic == "a"'},
    {"then": 'sum(tag[i] == "I-x" for i in t if i < 9) <= 1', "penalty": 0.3, "per": "unit"},
    {"for": "i in t", "if": "given.a > 0.5 and not given.b < 0.2", "then": 'tag[i] != "I-x"'},
    '(given.a > 0.5) + (given.b > 0.5) + (topic == "a") != 1 or given.a > given.b or tag[0] == "O" or given.b < 0.1',
]


def exactly():
    return mock.patch.object(Planner, "padded", return_value=None)


def example(rule, nulls, dtype=np.float64):
    rng = np.random.default_rng(RULES.index(rule))
    document = {"decisions": DECISIONS, "axes": {"between": "t + 1"}, "factors": FACTORS, "rules": [rule]}
    lengths = rng.choice([0, 1, 2, 4, 5, 9, 23, 66], BATCH)
    scores = {
        "tag": rng.dirichlet([1] * 3, (BATCH, WIDTH)),
        "gap": rng.normal(size=(BATCH, WIDTH + 1, 2)),
        "topic": rng.normal(size=(BATCH, 2)),
        "move": rng.normal(size=(3, 3)),
        "end": rng.normal(size=3),
    }
    extras = {"lengths": {"t": lengths}, "labels": {"tag": TAGS[::-1]}}
    scores["tag"][np.arange(WIDTH) >= lengths[:, None]] = np.nan
    if nulls:
        gaps = (rng.random((BATCH, WIDTH)) < 0.3) & (np.arange(WIDTH) == 2)
        extras["missing"] = {"tag": gaps, "topic": np.arange(BATCH) < 2}
        scores["tag"][gaps] = np.nan
    if "given" in str(rule):
        extras["given"] = {"a": rng.random(BATCH), "b": rng.random(BATCH)}
    return jw.Schema.from_dict(document), {name: each.astype(dtype) for name, each in scores.items()}, extras


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_answers_and_marginals_are_those_of_the_exact_shapes(rule):
    schema, scores, extras = example(rule, nulls=RULES.index(rule) % 3 != 1)
    decoder = jw.Decoder(schema)
    result, marginals = decoder.decode(scores, **extras), decoder.marginals(scores, **extras)
    assert all(part.shape.padding for part in result._parts)
    more = decoder.decode(scores, probability=True, margin=True, **extras)
    with exactly():
        right = decoder.decode(scores, probability=True, margin=True, **extras)
        right_marginals = decoder.marginals(scores, **extras)
    for found in result, more:
        assert found.status.tolist() == right.status.tolist()
        np.testing.assert_allclose(found.objective, right.objective)
        assert found.broken == right.broken
        for name in DECISIONS:
            assert found.codes[name].tolist() == right.codes[name].tolist()
            assert found.labels[name].tolist() == right.labels[name].tolist()
    np.testing.assert_allclose([more.margin, more.probability], [right.margin, right.probability], atol=1e-9)
    for name in DECISIONS:
        np.testing.assert_allclose(marginals[name], right_marginals[name], atol=1e-9)


@pytest.mark.parametrize("rule", [RULES[0], RULES[9], RULES[-1]], ids=str)
@pytest.mark.parametrize("loss", ["forward", "hinge_loss", "semantic_loss"])
def test_losses_and_gradients_are_those_of_the_exact_shapes(rule, loss):
    schema, scores, extras = example(rule, nulls=rule != RULES[0])
    codes = jw.Decoder(schema).decode({**scores, "move": -scores["move"]}, **extras).codes
    gold = {name: torch.as_tensor(each.copy()) for name, each in codes.items()}
    gold["tag"][::3, 1] = -100

    def losses_and_gradients():
        tensors = {name: torch.tensor(each, requires_grad=True) for name, each in scores.items()}
        arguments = [tensors] if loss == "semantic_loss" else [tensors, gold]
        losses = getattr(JointLayer(schema), loss)(*arguments, reduction="none", **extras)
        return losses.detach(), *torch.autograd.grad(losses.sum(), list(tensors.values()))

    found = losses_and_gradients()
    with exactly():
        torch.testing.assert_close(found, losses_and_gradients())


def test_pins_and_faults_in_padded_arrays():
    schema, scores, extras = example(RULES[0], nulls=False, dtype=np.float32)
    decoder, lengths = jw.Decoder(schema), extras["lengths"]["t"]
    pins = {"tag": [[None, "I-x"] if length > 1 else None for length in lengths]}
    assert set(decoder.decode(scores, pins=pins, **extras).labels["tag"][lengths > 1, 0]) == {"B-x"}
    row = int(lengths.argmax())
    scores["tag"][row, 60] = np.nan
    with pytest.raises(jw.InputError, match=rf"row {row}: tag\[60\]"):
        decoder.decode(scores, **extras)


@pytest.mark.parametrize("weighting", ["log", "entropy"])
def test_a_repeated_call_takes_the_short_path_and_is_checked_all_the_same(weighting):
    schema, scores, _ = example(RULES[0], nulls=False, dtype=np.float32)
    rng, decoder = np.random.default_rng(0), jw.Decoder(schema, weighting=weighting, threads=1)
    for call, shortest in enumerate([5, 5, 5, 0]):
        scores["tag"] = rng.dirichlet([1] * 3, (BATCH, WIDTH)).astype(np.float32)
        lengths = {"t": np.array([shortest, *rng.integers(5, 60, BATCH - 1)])}
        with mock.patch.object(reading, "read_arrays", wraps=reading.read_arrays) as read:
            result = decoder.decode(scores, lengths=lengths)
        assert read.called == (call in (0, 3))
        fresh = jw.Decoder(schema, weighting=weighting).decode(scores, lengths=lengths)
        assert result.objective.tolist() == fresh.objective.tolist()
        assert all(result.labels[name].tolist() == fresh.labels[name].tolist() for name in DECISIONS)
    scores["tag"][3, 0] = 0.9
    with pytest.raises(jw.InputError, match=r"row 3.*sum to 2.7"):
        decoder.decode(scores, lengths={"t": np.full(BATCH, 9)})
    with pytest.raises(jw.InputError, match="the length 71"):
        decoder.decode(scores, lengths={"t": np.full(BATCH, 71)})


def test_facts_that_the_rules_cannot_tell_apart_share_a_problem_and_are_not_kept():
    rule = {"if": "given.user in given.seen", "then": 'topic == "a"'}
    decoder = jw.Decoder(jw.Schema.from_dict({"decisions": {"topic": DECISIONS["topic"]}, "rules": [rule]}))

    def decode(call):
        given = {"user": call * (call % 2), "seen": list(range(call, call + 2000))}
        return decoder.decode([{"scores": {"topic": [0, 1]}, "given": given}]).labels["topic"][0]

    assert [decode(call) for call in range(1, 5)] == ["a", "b", "a", "b"]
    tracemalloc.start()
    for call in range(100):
        decode(call)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 300_000


@pytest.mark.parametrize("with_lengths", [False, True])
def test_arrays_of_a_new_length_take_the_short_path_of_their_bucket(with_lengths):
    decisions = DECISIONS | {"gap": DECISIONS["gap"] | {"over": ["t"]}}
    schema = jw.Schema.from_dict({"decisions": decisions, "rules": [RULES[0], RULES[3], RULES[5], RULES[14]]})
    rng, decoder, long_paths = np.random.default_rng(0), jw.Decoder(schema, threads=1), []
    for width in 20, 7, 64, 65, 33, 100, 3, 1:
        scores = {"tag": rng.dirichlet([1] * 3, (2, width)), "gap": rng.normal(size=(2, width, 2))}
        scores["topic"] = rng.normal(size=(2, 2))
        lengths = {"t": [width, width - width % 2 * (width > 65)]} if with_lengths else None
        with mock.patch.object(reading, "read_arrays", wraps=reading.read_arrays) as read:
            result = decoder.decode(scores, lengths=lengths)
        long_paths += [width] * read.called
        with exactly():
            own = jw.Decoder(schema).decode(scores, lengths=lengths)
        np.testing.assert_allclose(result.objective, own.objective)
        assert all(result.labels[name].tolist() == own.labels[name].tolist() for name in decisions)
    assert long_paths == [20, 65, 3]


def all_that_it_says(decoder, scores):
    decided, best = decoder.decide(scores, 0.6), decoder.decode(scores, probability=True)
    return {
        "marginals": decoder.marginals(scores),
        "codes": (decided.codes, decided.withheld, best.codes),
        "numbers": (decided.objective, best.probability),
        "table": decided.to_frame("pyarrow").drop_columns("objective").to_pylist(),
    }


def assert_alike(ours, theirs):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        assert_alike(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple):
        assert type(ours) is type(theirs)
        for own, their in zip(ours, theirs, strict=True):
            assert_alike(own, their)
    else:
        assert ours == pytest.approx(theirs, nan_ok=True)


@pytest.mark.parametrize("as_record", [False, True])
@pytest.mark.parametrize("rule", ['tag[0] == "B-x"', *(RULES[at] for at in (0, 4, 5, 9))], ids=str)
def test_a_repeated_call_has_the_probabilities_and_the_choices_of_a_first(rule, as_record):
    rng, size = np.random.default_rng(0), 1 if as_record else 3
    is_multi_label = "gap" in str(rule)  # whose scores are not read in place
    decisions = {name: spec for name, spec in DECISIONS.items() if name != "gap" or is_multi_label}
    axes = {"between": "t + 1"} if is_multi_label else {}
    schema = jw.Schema.from_dict({"decisions": decisions, "axes": axes, "factors": FACTORS, "rules": [rule]})
    decoder, first_timer = jw.Decoder(schema), jw.Decoder(schema)
    took_the_road = []
    for length in (5, 5, 5, 3, 3, 5, 5):
        move = np.where(rng.random((3, 3)) < 0.15, -np.inf, rng.normal(size=(3, 3)))
        by_example = {
            "tag": rng.dirichlet([0.5] * 3, (size, length)),
            "gap": rng.normal(size=(size, length + 1, 2)),
            "topic": rng.normal(size=(size, 2)),
        }
        by_example = {name: by_example[name] for name in decisions}
        factors = {"move": move, "end": rng.normal(size=3)}
        scores = by_example | factors
        if as_record:
            scores = [{"scores": {name: values[0] for name, values in by_example.items()} | factors}]
        with mock.patch.object(decoder._runtime, "ask", wraps=decoder._runtime.ask) as ask:
            found = all_that_it_says(decoder, scores)
        took_the_road.append(ask.called)
        with mock.patch.object(reading, "signature", return_value=None):
            assert_alike(found, all_that_it_says(first_timer, scores))
    assert all(took_the_road) == is_multi_label
