"""The layer as a module: peers, float types, devices, saving, training and bad input."""

import copy
import io
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import TREE, schema_of, tree_schema
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchcrf import CRF

import jointwise as jw
from jointwise.api.torch import totals
from jointwise.api.torch.arrangement import build_table, with_log_softmax
from jointwise.api.torch.preparing import Purpose
from jointwise.api.torch.waves import Sweep
from jointwise.torch import JointLayer

TAGS = ["O", "B-x", "I-x", "B-y", "I-y"]
LENGTHS = {"token": torch.tensor([6, 1, 4, 6])}
GOLD = {"tag": torch.tensor([[1, 2, 0, 3, 4, 4], [3, 9, 9, 9, 9, 9], [0, 1, -100, 2, 9, 9], [0, 0, 1, 1, 2, 0]])}
FEW = {"name": "few", "then": 'sum(tag[t] == "O" for t in token) <= 2', "penalty": 0.5}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["kernels", "tensor operations"])
def path(request, monkeypatch):
    monkeypatch.setattr(totals, "_on_host", lambda table: request.param == "kernels")


def tagger(*rules, **options):
    decisions = {"tag": {"labels": TAGS, "over": ["token"], "input": "logits"}}
    factors = {"move": {"for": "t in token", "between": "tag[t], tag[t + 1]"}}
    layer = JointLayer(schema_of(decisions, *rules, factors=factors), trainable=["move"], **options)
    torch.nn.init.normal_(layer.factors["move"])
    return layer


def tree_logits(examples=3):
    return {name: torch.randn(examples, size, requires_grad=True) for name, size in (("top", 2), ("leaf", 3))}


def everything(layer, logits):
    """Each output on a padded batch with partial gold, and its gradients."""
    logits = logits.detach().requires_grad_()
    scores, found = {"tag": logits}, []
    for output in (
        layer(scores, GOLD, lengths=LENGTHS),
        layer.hinge_loss(scores, GOLD, lengths=LENGTHS),
        layer.perceptron_loss(scores, GOLD, lengths=LENGTHS),
        layer.semantic_loss(scores, lengths=LENGTHS),
        layer.log_partition(scores, lengths=LENGTHS),
        layer.marginals(scores, lengths=LENGTHS)["tag"],
    ):
        found += [output, *torch.autograd.grad(output.square().sum(), [logits, layer.factors["move"]])]
    return found


@pytest.mark.parametrize("lengths", [[30] * 20, [30, 1, 2, 17, 17, 29, 5] * 3], ids=["equal", "mixed"])
def test_a_free_chain_is_pytorch_crf_s(path, lengths):
    layer, crf = tagger(), CRF(len(TAGS), batch_first=True)
    ends = torch.zeros(len(TAGS))
    crf.load_state_dict({"transitions": layer.factors["move"], "start_transitions": ends, "end_transitions": ends})
    emissions, gold = torch.randn(len(lengths), 30, 5, requires_grad=True), torch.randint(5, (len(lengths), 30))
    mask, weights = torch.arange(30) < torch.tensor(lengths)[:, None], torch.rand(len(lengths))
    ours = layer({"tag": emissions}, {"tag": gold}, lengths={"token": lengths}, reduction="none")
    theirs = -crf(emissions, gold, mask, reduction="none")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours @ weights, [emissions, layer.factors["move"]]),
        torch.autograd.grad(theirs @ weights, [emissions, crf.transitions]),
        atol=1e-4,
        rtol=1e-4,
    )
    codes = layer.decode({"tag": emissions}, lengths={"token": lengths}).codes["tag"]
    assert [row[row >= 0].tolist() for row in codes] == crf.decode(emissions, mask)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_without_rules_the_loss_is_cross_entropy(path, reduction):
    kinds = {"one": "one-of", "many": "multi-label"}
    layer = JointLayer(schema_of({n: {"labels": list("abc"), "kind": k, "input": "logits"} for n, k in kinds.items()}))
    logits = {name: torch.randn(40, 3, requires_grad=True) for name in kinds}
    gold = {"one": torch.randint(3, (40,)), "many": torch.randint(2, (40, 3)).float()}
    each = cross_entropy(logits["one"], gold["one"], reduction="none")
    each = each + binary_cross_entropy_with_logits(logits["many"], gold["many"], reduction="none").sum(dim=1)
    found, expected = layer(logits, gold, reduction=reduction), getattr(each, reduction, each.clone)()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), list(logits.values())) for x in (found, expected))
    )


def test_gradcheck_with_respect_to_every_score_and_parameter(path):
    layer, logits = tagger("bio(tag)", FEW).double(), torch.randn(2, 3, 5, dtype=torch.float64, requires_grad=True)
    gold, lengths = {"tag": [["B-x", None, "I-x"], ["O", "B-y"]]}, {"token": [3, 2]}

    def outputs(logits, _):
        return layer({"tag": logits}, gold, lengths=lengths), layer.marginals({"tag": logits}, lengths=lengths)["tag"]

    assert torch.autograd.gradcheck(outputs, (logits, layer.factors["move"]))


def test_padding_may_hold_anything(path):
    layer, logits = tagger("bio(tag)", FEW), torch.randn(4, 6, 5)
    padding = (torch.arange(6) >= LENGTHS["token"][:, None])[:, :, None]
    for filler in (math.nan, math.inf):
        filled = logits.masked_fill(padding, filler)
        torch.testing.assert_close(everything(layer, filled), everything(layer, logits), rtol=0, atol=0)


def test_an_example_with_no_answer_spoils_no_other(path):
    layer, logits = JointLayer(tree_schema(input="logits")), tree_logits()
    banned = {"top": torch.tensor([[0, 0], [0, 1], [0, 1]]), "leaf": torch.tensor([[0, 0, 0], [1, 1, 0], [0, 0, 0]])}
    scores = {name: each.masked_fill(banned[name] == 1, -math.inf) for name, each in logits.items()}
    gold = {"leaf": ["cat", "cat", "oak"]}  # the scores leave the second example no answer, and forbid the third's gold
    for loss in (layer, layer.hinge_loss):
        found = loss(scores, gold, reduction="none")
        assert found.isinf().tolist() == [False, True, True]
        together = torch.autograd.grad(found.sum(), logits["leaf"], retain_graph=True)[0]
        alone = loss({name: each[:1] for name, each in logits.items()}, {"leaf": ["cat"]})
        torch.testing.assert_close(together, torch.autograd.grad(alone, logits["leaf"])[0])
    assert layer.log_partition(scores).isneginf().tolist() == [False, True, False]
    marginals = layer.marginals(scores)["leaf"]
    assert marginals.sum(dim=1).tolist() == pytest.approx([1, 0, 1])
    entropy = -torch.special.xlogy(marginals, marginals).sum()  # its slope at 0 is not finite
    assert torch.autograd.grad(entropy, logits["leaf"])[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_scores_are_summed_in_float32(path, dtype):
    layer, logits = tagger("bio(tag)"), torch.randn(4, 6, 5).to(dtype)
    with torch.autocast("cpu", dtype=dtype):
        narrow = everything(layer, logits)
    for found, expected in zip(narrow[::3], everything(layer, logits.float())[::3], strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert {gradient.dtype for gradient in narrow[1::3]} == {dtype}


def test_float64_anywhere_is_kept(path):
    layer = JointLayer(tree_schema(input="scores"))
    scores = {"top": torch.zeros(1, 2), "leaf": torch.tensor([[1e9, 1e9 + 1, 0]], dtype=torch.float64)}
    assert layer(scores, {"leaf": ["cat"]}).item() == pytest.approx(math.log(1 + math.e), abs=1e-6)


def test_float32_stays_precise_along_a_long_chain(path):
    layer, logits = tagger("bio(tag)"), 20 * torch.randn(1, 400, 5)
    gold = {"tag": torch.from_numpy(layer.decode({"tag": logits}).codes["tag"])}
    single, double = (layer({"tag": each}, gold) for each in (logits, logits.double()))
    assert single.item() == pytest.approx(double.item(), abs=1e-3)
    single, double = (layer.marginals({"tag": each})["tag"] for each in (logits, logits.double()))
    torch.testing.assert_close(single.double(), double, atol=2e-5, rtol=0)


def test_a_mask_value_that_the_rules_overrule(path):
    layer = JointLayer(schema_of({name: {"labels": ["a", "b"], "input": "logits"} for name in "xyz"}, "x == y == z"))
    scores = {"x": torch.tensor([[0, -1e3]]), "y": torch.tensor([[-1e3, 0]]), "z": torch.tensor([[0.0, 1]])}
    assert layer.marginals(scores)["z"][0].tolist() == pytest.approx(scores["z"].softmax(dim=1)[0].tolist(), abs=1e-4)


def test_an_empty_batch(path):
    layer, logits = tagger("bio(tag)"), torch.zeros(0, 4, 5, requires_grad=True)
    for loss in (layer, layer.hinge_loss):
        total = loss({"tag": logits}, {"tag": torch.zeros(0, 4, dtype=torch.int64)}, reduction="sum")
        assert total == 0
        assert not torch.autograd.grad(total, layer.factors["move"])[0].any()
    assert layer.marginals({"tag": logits})["tag"].shape == (0, 4, 5)


def test_best_gives_the_codes_of_decode_as_gold():
    layer, scores = tagger("bio(tag)", FEW), {"tag": torch.randn(4, 6, 5, requires_grad=True)}
    keywords = {"lengths": LENGTHS, "labels": {"tag": TAGS[::-1]}}
    best = layer.best(scores, **keywords)
    assert best["tag"].dtype == torch.int64
    assert best["tag"].tolist() == layer.decode(scores, **keywords).codes["tag"].tolist()
    assert layer.perceptron_loss(scores, best, **keywords).item() == pytest.approx(0, abs=1e-5)
    assert layer.best({"tag": torch.zeros(0, 4, 5)})["tag"].shape == (0, 4)
    with pytest.raises(TypeError, match="pins"):
        layer.best(scores, pins=GOLD)


def test_no_tensor_is_made_on_the_default_device(path):
    layer, logits = tagger("bio(tag)", FEW), torch.randn(4, 6, 5)
    with torch.device("meta"):
        found = everything(layer, logits)
    torch.testing.assert_close(found, everything(layer, logits))


@pytest.mark.parametrize("summing", [True, False])
def test_plans_run_on_a_device_that_cannot_be_read(summing):
    layer = tagger("bio(tag)", FEW).to("meta")
    scores = {"tag": torch.empty(4, 6, 5, device="meta"), **layer.factors}
    shapes = {name: each.shape for name, each in scores.items()}
    arrangement = layer._preparer.arrangement(shapes, {"lengths": LENGTHS}, Purpose.SUMS)
    table = with_log_softmax(arrangement, build_table(arrangement, scores)).detach()
    sweep = Sweep(table, arrangement.parts, summing)
    for found in (sweep.marginals(), sweep.change_of_marginals(table)):
        assert (found.device.type, found.shape) == ("meta", table.shape)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("engine", ["auto", "ilp"])
def test_cuda_agrees_with_the_cpu(engine):
    layer, logits = tagger("bio(tag)", FEW, engine=engine), torch.randn(4, 6, 5)
    expected, found = everything(layer, logits), everything(layer.cuda(), logits.cuda())
    assert all(each.is_cuda for each in found)
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)


def test_a_leaf_model_in_float32_is_cross_entropy(path):
    layer = JointLayer(tree_schema(scored="leaves"), input="logits")
    logits, gold = torch.randn(4, 3), torch.tensor([0, 1, 2, 0])
    torch.testing.assert_close(layer({"label": logits}, {"label": gold}), cross_entropy(logits, gold))


def test_copies_and_saved_layers_give_the_same():
    layer, logits = tagger("bio(tag)", FEW), torch.randn(4, 6, 5)
    expected, file, restored = everything(layer, logits), io.BytesIO(), tagger("bio(tag)", FEW)
    layer.log_partition({"tag": logits})  # what it remembers of a call must not stop a copy
    assert list(layer.state_dict()) == ["factors.move"]
    torch.save(layer.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    twins = restored, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    torch.nn.init.zeros_(layer.factors["move"])
    for twin in twins:
        torch.testing.assert_close(everything(twin, logits), expected)


def test_training_goes_on_after_inference_mode(path):
    layer, logits = tagger("bio(tag)"), torch.randn(4, 6, 5)
    with torch.inference_mode():
        loss = layer({"tag": logits}, GOLD, lengths=LENGTHS)
    assert everything(layer, logits)[0] == loss


def test_a_compiled_model_may_hold_the_layer():
    layer, logits = tagger("bio(tag)"), torch.randn(4, 6, 5)

    def step(logits):
        return layer({"tag": 2 * logits}, GOLD, lengths=LENGTHS)

    assert torch.compile(step, backend="eager")(logits) == step(logits)


def test_codes_and_tables_keep_the_schema_s_order_whatever_the_columns(path):
    layer, logits, order = tagger("bio(tag)"), torch.randn(4, 6, 5), [3, 0, 4, 2, 1]
    shuffled, labels = {"tag": logits[..., order]}, {"tag": [TAGS[code] for code in order]}
    losses = layer({"tag": logits}, GOLD, lengths=LENGTHS), layer(shuffled, GOLD, lengths=LENGTHS, labels=labels)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, layer.factors["move"])) for loss in losses))
    assert layer.decode(shuffled, labels=labels).objective == pytest.approx(layer.decode({"tag": logits}).objective)


def test_a_none_column_that_no_path_needs_gets_no_probability(path):
    hierarchy = jw.Hierarchy(tree=TREE, levels=["top", "leaf"], input="logits")
    layer = JointLayer(
        jw.Schema(hierarchy=hierarchy, factors={"pair": jw.Factor(between="top, leaf")}), trainable="pair"
    )
    torch.nn.init.normal_(layer.factors["pair"])
    logits = tree_logits()
    wider = logits | {"leaf": torch.cat([torch.ones(3, 1), logits["leaf"]], dim=1)}
    found = layer.marginals(wider, labels={"leaf": ["None", "cat", "dog", "oak"]})["leaf"]
    torch.testing.assert_close(found, torch.nn.functional.pad(layer.marginals(logits)["leaf"], (1, 0)))


@pytest.mark.parametrize("loss", ["forward", "hinge_loss", "perceptron_loss"])
def test_data_sets_that_each_label_one_level_train_together(loss):
    leaves = torch.arange(60) % 3
    features, first = torch.eye(3)[leaves] + 0.1 * torch.randn(60, 3), torch.arange(60) < 30
    gold = {"top": torch.where(first, leaves // 2, -100), "leaf": torch.where(first | (leaves == 2), -100, leaves)}
    layer, model = JointLayer(tree_schema(input="logits")), torch.nn.Linear(3, 5)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)

    def scores():
        return dict(zip(["top", "leaf"], model(features).split([2, 3], dim=1), strict=True))

    assert layer.decode(scores()).codes["leaf"].tolist() != leaves.tolist()
    for _ in range(40):
        optimiser.zero_grad()
        getattr(layer, loss)(scores(), gold).backward()
        optimiser.step()
    assert layer.decode(scores()).codes["leaf"].tolist() == leaves.tolist()


def test_rules_too_entangled_to_compile_still_have_a_hinge_loss():
    decisions = {"seat": {"labels": range(30), "over": ["guest"], "input": "scores"}}
    layer = JointLayer(schema_of(decisions, "all_different(seat[g] for g in guest)"))
    scores, gold = {"seat": 0.25 * torch.eye(30)[None]}, {"seat": torch.arange(30)[None]}
    assert layer.hinge_loss(scores, gold).item() == pytest.approx(30 * 0.75)


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        (
            [["O", "O", "O"], ["B-x", "O", "I-x"]],
            r"gold for row 1 breaks the hard rule 'spans', with tag\[1\] = O, tag\[2\]",
        ),
        ([["O", "O", "O"], ["O", None, "I-y"]], "row 1 breaks the hard rules 'spans', 'late y', however its unlab"),
        ([["O", "B-y", None], None], "gold for row 0 breaks the hard rule 'late y' at t=1"),
        ([["O", "B_x", "O"], None], r"gold for row 0: unknown tag\[1\] label 'B_x'; did you mean 'B-x'"),
        (torch.tensor([[0, 0, 0], [0, 0, 5]]), r"gold for row 1: tag\[2\]: the code 5 is not from 0 to 4"),
        (torch.zeros(2, 3), "must hold integer codes, not torch.float32"),
        (torch.zeros(3, 2, dtype=torch.int64), r"must be shaped \[2, 3\], not \[3, 2\]"),
        ([["O"]], "one entry for each of the 2 examples"),
    ],
)
def test_bad_gold(gold, message):
    late = {"name": "late y", "for": "t in token", "where": "t < 2", "then": 'tag[t] != "B-y"'}
    with pytest.raises(jw.InputError, match=message):
        tagger({"name": "spans", "then": "bio(tag)"}, late)({"tag": torch.randn(2, 3, 5)}, {"tag": gold})


def test_integer_arrays_are_codes_as_tensors_are():
    layer, scores = tagger("bio(tag)"), {"tag": torch.randn(4, 6, 5)}
    assert layer(scores, {"tag": GOLD["tag"].numpy()}, lengths=LENGTHS) == layer(scores, GOLD, lengths=LENGTHS)
    known = (torch.arange(6) < LENGTHS["token"][:, None]) & (GOLD["tag"] >= 0)
    for pins in (GOLD["tag"], GOLD["tag"].numpy()):
        codes = layer.decode(scores, lengths=LENGTHS, pins={"tag": pins}).codes["tag"]
        assert codes[known].tolist() == GOLD["tag"][known].tolist()


@pytest.mark.parametrize("declared", [True, False])
def test_integer_arrays_are_refused_where_they_could_be_labels(declared):
    def layer_and_labels(*names):
        schema = schema_of({"stars": {"labels": list(names) if declared else "per-example"}}, 'stars != "2"')
        return JointLayer(schema, input="logits"), {"stars": names}

    (layer, labels), scores, codes = layer_and_labels("1", "2", "3"), {"stars": torch.randn(2, 3)}, np.array([2, 0])
    for call in (layer, lambda scores, pins, labels: layer.decode(scores, pins=pins, labels=labels)):
        with pytest.raises(jw.InputError, match=r"ambiguous.*torch.as_tensor.*astype\(str\)"):
            call(scores, {"stars": codes}, labels=labels)
    as_codes, as_labels = {"stars": torch.as_tensor(codes)}, {"stars": (codes + 1).astype(str)}
    assert layer(scores, as_codes, labels=labels) == layer(scores, as_labels, labels=labels)
    assert layer.decode(scores, pins=as_codes, labels=labels).labels["stars"].tolist() == ["3", "1"]
    layer, labels = layer_and_labels("0", "many", "2")
    assert layer.decode(scores, pins={"stars": codes // 2}, labels=labels).labels["stars"].tolist() == ["many", "0"]


def test_coded_pins_of_a_multi_label_decision_follow_its_columns():
    layer = JointLayer(schema_of({"has": {"labels": ["a", "b", "c"], "kind": "multi-label"}}))
    scores, labels = {"has": torch.tensor([[0.9, 0.9, 0.1]])}, {"has": ["c", "a", "b"]}
    for pins in (torch.tensor([[0.0, -1, 1]]), np.array([[0, -100, 1]])):
        assert layer.decode(scores, labels=labels, pins={"has": pins}).codes["has"].tolist() == [[0, 1, 1]]


def test_a_confident_mistake_has_a_gradient_as_a_logit_and_one_warning_as_a_probability():
    schema = schema_of({"has": {"labels": ["a"], "kind": "multi-label"}})
    logit, gold = torch.tensor([[7.0]], dtype=torch.bfloat16, requires_grad=True), {"has": torch.tensor([[0]])}
    layer = JointLayer(schema, input="logits")
    assert torch.autograd.grad(layer({"has": logit}, gold), logit)[0].item() == pytest.approx(1, abs=0.01)
    assert (layer.schema, layer.decode({"has": -logit}).codes["has"].tolist()) == (schema, [[0]])
    layer, scores = JointLayer(schema), {"has": logit.sigmoid()}
    layer(scores, {"has": [[True]]})
    with pytest.warns(jw.JointwiseWarning, match='gold label of has .* input="logits"'):
        layer(scores, gold)
    layer(scores, gold)


def test_the_floor_is_watched_in_a_padded_batch():
    layer, scores = tagger(input="probabilities"), {"tag": torch.eye(5)[GOLD["tag"] % 5]}
    layer(scores, GOLD, lengths=LENGTHS)
    scores["tag"][2, 3] = torch.eye(5)[0]
    with pytest.warns(jw.JointwiseWarning, match="gets no gradient"):
        layer.hinge_loss(scores, GOLD, lengths=LENGTHS)


@pytest.mark.parametrize(
    ("kind", "bad"), [("one-of", [1.0, -3, -2]), ("multi-label", [0, 0, -0.001]), ("multi-label", [0, 0, 1.001])]
)
def test_what_decoding_refuses_as_probabilities_so_do_the_losses(kind, bad):
    layer = JointLayer(schema_of({"x": {"labels": ["a", "b", "c"], "over": ["at"], "kind": kind}}))
    scores = {"x": torch.tensor([[[1, 0, 0], bad]])}
    for method in (layer.decode, layer.semantic_loss):
        method(scores, lengths={"at": [1]})
        with pytest.raises(jw.InputError, match="not a probability"):
            method(scores)


def test_bad_scores_and_options():
    layer, logits, gold = JointLayer(tree_schema(input="logits")), tree_logits(), {"leaf": ["cat"] * 3}
    for call, message in [
        (lambda: JointLayer(tree_schema())(logits, gold), "say so with `input: logits`"),
        (lambda: JointLayer(tree_schema())({n: s.sigmoid() / 4 for n, s in logits.items()}, gold), "sum to 0"),
        (
            lambda: layer(logits | {"top": logits["top"] * math.nan}, gold),
            "row 0: top, label 'animal': the score is NaN",
        ),
        (lambda: layer(logits | {"top": np.zeros((3, 2))}, gold), "top must be a tensor, not ndarray"),
        (lambda: layer(logits | {"top": torch.zeros(3)}, gold), r"top must be shaped \[batch, label\]"),
        (lambda: layer({"top": logits["top"]}, gold), "no scores for 'leaf'"),
        (lambda: layer(logits["top"], gold), "mapping of tensors"),
        (lambda: layer(logits, {"lief": gold["leaf"]}), "did you mean 'leaf'"),
        (lambda: layer(logits, {}), "at least one decision"),
        (lambda: layer(logits, gold, reduction="avg"), "unknown reduction"),
        (
            lambda: tagger().log_partition({"tag": torch.zeros(1, 2, 5), "move": torch.eye(5)}),
            "holds the table of move",
        ),
        (lambda: JointLayer(tagger().schema, trainable=["moves"]), "did you mean 'move'"),
        (lambda: JointLayer(tagger().schema, trainable=True), r"a list of factors, such as \['move'\]"),
        (lambda: JointLayer(tree_schema(), input="logit"), "did you mean 'logits'"),
        (lambda: layer.decode(logits, pins={"top": torch.tensor([0, 0, 2])}), "pins for row 2: top: the code 2"),
    ]:
        with pytest.raises(jw.InputError, match=message):
            call()
    with pytest.raises(TypeError, match="did you mean 'lengths'"):
        layer(logits, gold, length={})
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(layer(logits, gold), logits["top"], create_graph=True)


@pytest.mark.parametrize(
    ("labels", "factor", "message"), [("per-example", "pair", "per-example labels"), (["a"], "type", "another name")]
)
def test_a_table_that_cannot_be_a_parameter(labels, factor, message):
    schema = schema_of({"x": {"labels": labels}, "y": {"labels": ["a"]}}, factors={factor: {"between": "x, y"}})
    with pytest.raises(jw.InputError, match=message):
        JointLayer(schema, trainable=[factor])


def test_only_its_own_package_needs_torch():
    code = (
        "import sys, jointwise; assert 'torch' not in sys.modules; sys.modules['torch'] = None; import jointwise.torch"
    )
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.strip().endswith(
        'jointwise.torch needs torch. In your copy of jointwise, run: pip install ".[torch]"'
    )


def test_torch_func_is_refused_in_words():
    layer = JointLayer(schema_of({"d": {"labels": ["a", "b"]}}), input="logits")
    with pytest.raises(NotImplementedError, match=r"cannot run under torch\.func"):
        torch.func.grad(lambda logits: layer({"d": logits}, {"d": ["a"]}))(torch.zeros(1, 2))
