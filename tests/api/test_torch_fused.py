"""The layer's fused route against its usual one, which brute force judges in `test_torch_exactness.py`."""

import json
import math
import os
import pickle
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from conftest import EXAMPLES
from helpers import schema_of, tree_schema
from on_device import DEVICE, IS_BRIEF, with_the_kernel  # noqa: F401
from test_torch_exactness import Case
from worlds import WORLDS, Facts, Reading

import jointwise as jw
from jointwise.api.torch import preparing
from jointwise.api.torch.fused import launch
from jointwise.torch import JointLayer

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")

TAGS = {"tag": {"labels": ["O", "B-x", "I-x"], "over": ["token"], "input": "logits"}}
MOVE = {"move": {"for": "t in token", "between": "tag[t], tag[t + 1]"}}
CHAIN = schema_of(TAGS, "bio(tag)", {"for": "t in token", "then": 'tag[t] != "O"', "penalty": 0.5}, factors=MOVE)
PAIR = schema_of(
    {"a": {"labels": ["x", "y", "z"], "input": "logits"}, "b": {"labels": ["x", "y", "z"], "input": "logits"}}, "a != b"
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@contextmanager
def on_the_device_alone():
    """Fail if a call takes the usual route."""
    left = AssertionError("the call left the fused route")
    with (
        mock.patch.object(preparing, "check_table", side_effect=left),
        mock.patch.object(JointLayer, "decode", side_effect=left),
    ):
        yield


def to_device(tensors):
    return {name: each.to(DEVICE) if torch.is_tensor(each) else each for name, each in tensors.items()}


def with_gradients(layer, method, scores, *gold, **keywords):
    """A method's outputs, and the gradients of a mixture of them."""
    scores = {name: each.detach().requires_grad_() for name, each in scores.items()}
    found = getattr(layer, method)(scores, *gold, **keywords)
    outputs = list(found.values()) if isinstance(found, dict) else [found]
    if method == "best":
        return outputs
    mixture = 0
    for each in outputs:
        shares = torch.arange(each.numel(), device=each.device).reshape(each.shape).cos()
        mixture = mixture + (each.nan_to_num(posinf=0, neginf=0) * shares).sum()
    return outputs + list(torch.autograd.grad(mixture, list(scores.values())))


def assert_same(schema, method, scores, *gold, tolerance=1e-5, stays=True, options=None, **keywords):
    if method == "forward" or method.endswith("loss"):
        keywords["reduction"] = "none"
    # Ties have to round alike. All else is compared with what float64 gives.
    precise = scores if method == "best" else {name: each.double() for name, each in scores.items()}
    expected = with_gradients(JointLayer(schema, **options or {}), method, precise, *gold, **keywords)
    fused = JointLayer(schema, fused=True, **options or {})
    with on_the_device_alone() if stays else mock.patch.dict({}):
        found = with_gradients(fused, method, to_device(scores), *map(to_device, gold), **keywords)
    assert {each.device.type for each in found} == {DEVICE.type}
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False)


def pair_logits(examples):
    return {"a": torch.randn(examples, 3), "b": torch.randn(examples, 3)}


LOSSES = ["forward", "hinge_loss", "perceptron_loss"]
OTHERS = ["semantic_loss", "log_partition", "entropy", "marginals", "best"]


@pytest.mark.parametrize("method", LOSSES + OTHERS)
def test_a_chain_with_lengths_skips_null_cells_and_a_factor(method):
    logits, skip, missing = (
        torch.randn(3, 4, 3),
        torch.zeros(3, 4, dtype=torch.bool),
        torch.zeros(3, 4, dtype=torch.bool),
    )
    skip[0, 1] = missing[2, 0] = True
    logits[0, 1] = logits[1, 2:] = logits[2, 0] = math.nan
    gold = [{"tag": torch.tensor([[1, 9, 2, 0], [-100, 2, 9, 9], [-1, 1, 0, 9]])}] * (method in LOSSES)
    keywords = {"lengths": {"token": [4, 2, 3]}, "skip": {"token": skip}, "missing": {"tag": missing}}
    assert_same(CHAIN, method, {"tag": logits, "move": torch.randn(3, 3)}, *gold, **keywords)


@pytest.mark.parametrize("kind", [Reading, Facts] if IS_BRIEF else WORLDS)
def test_random_schemas(kind):
    for rng in map(random.Random, range(1 if IS_BRIEF else EXAMPLES or 5)):
        case = Case(kind, rng)
        # Noise parts the ties, between which the hinge loss may choose any gradient.
        scores = {name: each * (1 - torch.rand_like(each) / 1e6) for name, each in case.scores.items()}
        methods = rng.sample(LOSSES, 1) + rng.sample(OTHERS, 1) if IS_BRIEF else LOSSES + OTHERS
        for method in methods:
            gold = [case.as_gold(case.draw_gold())] * (method in LOSSES)
            assert_same(case.schema, method, scores, *gold, tolerance=1e-6, stays=False, **case.keywords)


def test_multi_label_scores_are_read_in_place_from_half_precision_views():
    decisions = {"x": {"labels": ["a", "b", "c"], "kind": "multi-label", "input": "logits"}}
    schema = schema_of(decisions, "not (x['a'] and x['b'])")
    logits = torch.randn(4, 5, device=DEVICE).bfloat16()[:, 1:4]
    gold = {"x": torch.tensor([[1.0, 0, 1], [0, 0, 0], [-1, 1, 0], [0, -1, 1]])}
    labels = {"x": ["c", "a", "b"]}
    gold["x"][0, 2] = gold["x"][2, 2] = 0
    with mock.patch("jointwise.api.torch.fused.parts.launch", wraps=launch.launch) as started:
        with torch.autocast(DEVICE.type, torch.bfloat16), on_the_device_alone():
            loss = JointLayer(schema, fused=True)({"x": logits}, gold, labels=labels)
        assert started.call_args.args[2].tensors[0].data_ptr() == logits.data_ptr()
    torch.testing.assert_close(loss.cpu(), JointLayer(schema)({"x": logits.cpu()}, gold, labels=labels))
    assert_same(schema, "best", {"x": logits.cpu()}, labels=labels)


def test_ties_break_as_on_the_cpu():
    scores = {"tag": torch.randint(2, (200, 3, 3)).float(), "move": torch.randint(2, (3, 3)).float()}
    assert_same(schema_of(TAGS, "bio(tag)", factors=MOVE), "best", scores)
    scores = {"top": torch.randint(2, (100, 2)).float(), "leaf": torch.randint(2, (100, 3)).float()}
    assert_same(
        tree_schema(), "best", scores, labels={"leaf": tree_schema().labels("leaf")[::-1]}, options={"input": "scores"}
    )


def test_large_scores_stay_precise():
    scores = {
        "a": torch.tensor([[0, -1e7, -1e7 + 1]]),
        "b": torch.tensor([[0, -1e7 + 2, -1e7]]),
        "move": torch.randn(3, 3),
    }
    decisions = {name: {"labels": ["x", "y", "z"], "input": "scores"} for name in "ab"}
    assert_same(schema_of(decisions, "a != b", factors={"move": {"between": "a, b"}}), "marginals", scores)


@pytest.mark.parametrize("method", ["best", "marginals", "entropy", "log_partition"])
def test_an_example_with_no_answer(method):
    scores = pair_logits(2)
    scores["a"][0, 1:] = scores["b"][0, 1:] = -math.inf
    assert_same(PAIR, method, scores)


def test_bad_input_gets_the_usual_errors():
    layer, scores = JointLayer(PAIR, fused=True), to_device(pair_logits(2))
    with pytest.raises(jw.InputError, match="row 1 breaks the hard rule"):
        layer(scores, {"a": torch.tensor([0, 1]), "b": torch.tensor([1, 1])})
    with pytest.raises(jw.InputError, match="the code 3 is not from 0 to 2"):
        layer(scores, {"a": torch.tensor([0, 3])})
    with pytest.raises(jw.InputError, match="must be shaped"):
        layer(scores, {"a": torch.tensor([0])})
    with pytest.raises(jw.InputError, match="sum"):
        JointLayer(PAIR, input="probabilities", fused=True).entropy(
            to_device({"a": torch.ones(1, 3), "b": torch.ones(1, 3)})
        )
    scores["b"][1, 2] = math.nan
    with pytest.raises(jw.InputError, match=r"row 1.*NaN"):
        layer.best(scores)


def test_a_gold_probability_on_the_floor_is_warned_of():
    layer = JointLayer(PAIR, input="probabilities", fused=True)
    scores = to_device({"a": torch.tensor([[0.0, 0.5, 0.5]]), "b": torch.tensor([[0.2, 0.3, 0.5]])})
    with pytest.warns(jw.JointwiseWarning, match="gets no gradient"):
        layer(scores, {"a": torch.tensor([0])})


def test_a_loss_waits_once_and_repeats_itself():
    layer, scores = JointLayer(PAIR, fused=True), to_device(pair_logits(40))
    gold = to_device({"a": torch.arange(40) % 3})
    first = with_gradients(layer, "forward", scores, gold)
    item, waits = torch.Tensor.item, []
    with (
        mock.patch.object(torch.Tensor, "item", lambda tensor: waits.append(tensor) or item(tensor)),
        mock.patch("jointwise.api.torch.fused.parts.read_gold") as read_on_the_host,
    ):
        second = with_gradients(layer, "forward", scores, gold)
    assert (len(waits), read_on_the_host.call_count) == (1, 0)
    assert all(map(torch.equal, first, second))


def test_small_tiles_and_little_memory(monkeypatch):
    """Every loop of the kernel then goes round more than once, and two programs share five examples."""
    monkeypatch.setattr(launch, "_TILE", 4)
    monkeypatch.setattr(launch, "_MOST_MEMBERS", 2)
    monkeypatch.setattr(launch, "capacity_of", lambda device: launch.Capacity(2, 400))
    assert_same(PAIR, "entropy", pair_logits(3))
    assert_same(PAIR, "best", {"a": torch.tensor([[0.0, 0, 0]]), "b": torch.tensor([[0.0, 1, 1]])})


def test_a_full_device_takes_fewer_examples_at_once_or_refuses(monkeypatch):
    empty, room = torch.empty, 150

    def within_room(size, **options):
        if size > room:
            raise torch.cuda.OutOfMemoryError
        return empty(size, **options)

    monkeypatch.setattr(launch.torch, "empty", within_room)
    assert_same(PAIR, "log_partition", pair_logits(8))
    room = 0
    with pytest.raises(jw.TooLargeError, match="bytes for one example"):
        JointLayer(PAIR, fused=True).best(to_device(pair_logits(1)))


HEADS = {"head": {"labels": list(range(6)), "over": ["word"], "input": "logits"}}
ARCS = {"arc": {"labels": ["no", "subject", "object"], "over": ["word", "word"], "input": "logits"}}


@pytest.mark.parametrize("method", ["forward", "log_partition", "entropy", "marginals"])
@pytest.mark.parametrize("roots", ["one", "any"])
def test_trees_are_summed_by_determinants(method, roots):
    heads = schema_of(HEADS, f"dependency_tree((head[d] == h for h in word for d in word), roots={roots!r})")
    gold = [{"head": torch.tensor([[0, 0, 1, 1, 3, 3], [1, -1, -1, 2, -1, 4]])}] * (method == "forward")
    assert_same(heads, method, {"head": 3 * torch.randn(2, 6, 6)}, *gold)

    arcs = schema_of(ARCS, f"dependency_tree((arc[h, d] != 'no' for h in word for d in word), roots={roots!r})")
    gold = [{"arc": torch.full((2, 5, 5), -1)}] * (method == "forward")
    for each in gold:
        each["arc"][0, 1, 2], each["arc"][1, 3, 3] = 2, 0
    assert_same(arcs, method, {"arc": torch.randn(2, 5, 5, 3)}, *gold)


def test_a_tree_that_defeats_a_determinant_is_still_exact():
    schema, logits = schema_of(HEADS, "dependency_tree(head[d] == h for h in word for d in word)"), torch.randn(1, 6, 6)
    logits[0, [1, 2, 3, 4], [2, 1, 4, 3]] = 60  # two cycles
    assert_same(schema, "marginals", {"head": logits}, stays=False)
    with pytest.raises(jw.InputError, match="breaks the hard rule"):
        JointLayer(schema, fused=True)(to_device({"head": logits}), {"head": torch.tensor([[0, 2, 1, 0, 0, 0]])})


def test_an_answer_that_breaks_a_rule_does_not_go_out():
    def with_the_first_labels(*arguments):
        launch.launch(*arguments)
        arguments[5].slopes[1] = torch.tensor([1.0, 0, 0, 1, 0, 0])

    logits = pair_logits(2)
    with (
        mock.patch("jointwise.api.torch.fused.parts.launch", with_the_first_labels),
        pytest.warns(jw.JointwiseWarning, match="the fused kernel gave an answer that breaks a hard rule"),
    ):
        found = JointLayer(PAIR, fused=True).best(to_device(logits))
    torch.testing.assert_close(found, JointLayer(PAIR).best(logits), check_device=False)


def test_the_option_is_saved_and_is_not_the_default():
    assert pickle.loads(pickle.dumps(JointLayer(PAIR, fused=True)))._fused
    with mock.patch("jointwise.api.torch.fused.parts.launch") as started:
        JointLayer(PAIR).marginals(to_device(pair_logits(2)))
    assert not started.called


def test_the_kernel_compiles_for_a_real_architecture(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    program = Path(__file__).parents[1] / "compile_for_gpu.py"
    done = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["mode"], each["lanes"]) for each in kernels] == [*[(0, 1)] * 4, (1, 64), (2, 64), (3, 64)]
    assert kernels[:2] == kernels[2:4]  # another shape of batch needs no compiling
    for each in kernels:
        assert each["machine code"]
        assert ".target sm_90" in each["ptx"]
        # An atomic sum would round differently from call to call, and a non-coherent load could miss a barrier's news.
        assert not [line for line in each["ptx"].splitlines() if ("atom." in line and ".add" in line) or ".nc." in line]
