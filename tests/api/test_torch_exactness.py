"""The layer's losses, marginals and gradients against brute force, on the kernels and on the path for any device."""

import math
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from oracle import Oracle, depth, leaves
from worlds import WORLDS, randoms

import jointwise as jw
from jointwise.api.torch import totals
from jointwise.torch import JointLayer

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
fewer = settings(max_examples=settings().max_examples // 4)


def on_each_path():
    for on_host in (True, False):
        with mock.patch.object(totals, "_on_host", return_value=on_host):
            yield


def log_sum(scores):
    return float(np.logaddexp.reduce([-math.inf, *scores]))


def excess(everything, wanted):
    return everything - wanted if wanted > -math.inf else math.inf


def stacked(arrays):
    """With NaN for padding, which nothing may read."""
    whole = np.full((len(arrays), *np.max([each.shape for each in arrays], axis=0)), np.nan)
    for row, each in enumerate(arrays):
        whole[(row, *map(slice, each.shape))] = each
    return whole


class Judged(NamedTuple):
    answer: dict
    score: float  # before any rule
    objective: float
    valid: bool  # under the hard rules


class Case:
    """Random records under a random schema: as one batch of padded tensors, and as the oracle judges them."""

    def __init__(self, kind, rng):
        world = kind(rng)
        self.rng, self.data = rng, world.schema([world.random_rule() for _ in range(rng.randint(1, 2))])
        self.schema = jw.Schema.from_dict(self.data)
        self.records = [{key: each for key, each in record.items() if key != "pins"} for record in world.records(3)]
        self.keywords = {"labels": {}, "lengths": {}, "missing": {}, "given": {}}
        arrays = {name: self._factor(name, factor, world) for name, factor in self.data.get("factors", {}).items()}
        self.oracles = [Oracle(self.data, record) for record in self.records]
        self.labels = {name: self._labels(name, spec) for name, spec in self.data["decisions"].items()}
        scored = {name: spec for name, spec in self.data["decisions"].items() if spec["input"] != "none"}
        arrays |= {name: self._decision(name, spec) for name, spec in scored.items()}
        self.shapes = {name: (len(self.records), len(labels[0])) for name, labels in self.labels.items()}
        self.shapes |= {name: arrays[name].shape for name in scored}
        self.scores = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
        for fact in self.records[0].get("given", {}):
            self.keywords["given"][fact] = [record["given"][fact] for record in self.records]
        self.judged = [list(self._judge(oracle)) for oracle in self.oracles]

    def _judge(self, oracle):
        ruleless = Oracle(self.data | {"rules": []}, oracle.record)
        for answer in oracle.answers():
            score, penalty = ruleless.score(answer), oracle.penalty(answer)
            yield Judged(answer, score, -math.inf if penalty is None else score - penalty, penalty is not None)

    def _factor(self, name, factor, world):
        sizes = [world.factor_sizes(name, record) for record in self.records]
        first = self.records[0]["scores"][name]
        if depth(first) == len(sizes[0]) and sizes.count(sizes[0]) == len(sizes):
            for record in self.records:
                record["scores"][name] = first
            return np.array(first)
        tables = []
        for record, own in zip(self.records, sizes, strict=True):
            instances = len(list(Oracle(self.data, record).factor_instances(factor)))
            table = np.array(record["scores"][name])
            tables.append(np.broadcast_to(table, (instances, *own)) if instances else np.zeros((0, *own)))
        return stacked(tables)

    def _labels(self, name, spec):
        """The label of each column, for each example."""
        if spec["labels"] == "per-example":
            self.keywords["labels"][name] = [oracle.labels[name] for oracle in self.oracles]
            return self.keywords["labels"][name]
        if "factors" not in self.data and spec["input"] != "none" and self.rng.random() < 0.5:
            self.keywords["labels"][name] = self.rng.sample(spec["labels"], len(spec["labels"]))
        return [self.keywords["labels"].get(name, spec["labels"])] * len(self.records)

    def _decision(self, name, spec):
        axes, arrays = spec.get("over", []), []
        for record, oracle, labels in zip(self.records, self.oracles, self.labels[name], strict=True):
            arrays.append(np.full((*(len(oracle.names[axis]) for axis in axes), len(labels)), np.nan))
            for index, cell in leaves(record["scores"][name], len(axes)):
                arrays[-1][index] = list(map(cell.get, labels)) if isinstance(cell, dict) else cell
        for axis in axes:
            self.keywords["lengths"][axis] = torch.tensor([len(oracle.names[axis]) for oracle in self.oracles])
        whole = stacked(arrays)
        self.keywords["missing"][name] = np.isnan(whole) if self.is_multi_label(name) else np.isnan(whole).all(axis=-1)
        return whole

    def is_multi_label(self, name):
        return self.data["decisions"][name].get("kind") == "multi-label"

    def place(self, row, name, *index):
        """Where a cell is in a tensor of gold."""
        if self.is_multi_label(name):
            return row, *index[:-1], self.labels[name][row].index(index[-1])
        return row, *index

    def draw_gold(self, valid=True):
        """For each example, all or some of the labels of one answer."""
        known = []
        for judged in self.judged:
            answers = [each.answer for each in judged if each.valid or not valid]
            share = self.rng.choice([1, 1, 0.5])
            cells = self.rng.choice(answers).items() if answers else ()
            known.append({cell: label for cell, label in cells if self.rng.random() < share})
        return known

    def as_gold(self, known):
        """Each decision's gold at random as codes or as labels, or left out if it has none."""
        gold = {}
        for name, spec in self.data["decisions"].items():
            shape = self.shapes[name][: None if self.is_multi_label(name) else -1]
            codes, labels = torch.full(shape, self.rng.choice([-1, -100])), np.full(shape, None)
            for row, cells in enumerate(known):
                order = self.labels[name][row] if spec["labels"] == "per-example" else spec["labels"]
                for cell, label in cells.items():
                    if cell[0] == name:
                        labels[self.place(row, *cell)] = label
                        codes[self.place(row, *cell)] = label if isinstance(label, bool) else order.index(label)
            if (codes >= 0).any() or not gold:
                gold[name] = self.rng.choice([codes, labels])
        return gold

    def agreeing(self, row, cells):
        return [each for each in self.judged[row] if cells.items() <= each.answer.items()]

    def objectives(self, row, cells):
        return [each.objective for each in self.agreeing(row, cells)]

    def check_gradient(self, function):
        """By gradcheck, in the scores that are free to move both ways."""
        kinds = {name: spec["input"] for name, spec in self.data["decisions"].items()}
        free = [(s > 0.01) & (s < 0.99) if kinds.get(n) == "probabilities" else 1 for n, s in self.scores.items()]

        def moved(*steps):
            scores = {
                n: s.detach() + f * step for (n, s), f, step in zip(self.scores.items(), free, steps, strict=True)
            }
            return function(scores).nan_to_num(posinf=0, neginf=0)

        torch.manual_seed(0)
        # Noise parts the ties, where the hinge loss has no gradient to check.
        steps = [(torch.rand_like(each) / 1000).requires_grad_() for each in self.scores.values()]
        if all(step.numel() for step in steps):
            torch.autograd.gradcheck(moved, steps, fast_mode=True, atol=1e-6, rtol=1e-5)
        # Even an infinite loss, and one at the edge of what is allowed, must not spoil the gradient.
        for gradient in torch.autograd.grad(function(self.scores).sum(), list(self.scores.values())):
            assert gradient.isfinite().all()


def check_partition_and_marginals(case, layer):
    keywords = case.keywords
    expected = {name: np.zeros(case.shapes[name]) for name in case.schema.decisions}
    partitions = [log_sum(each.objective for each in judged) for judged in case.judged]
    for row, judged in enumerate(case.judged):
        for answer, _, objective, _ in judged:
            for (name, *index), label in answer.items() if objective > -math.inf else ():
                column = () if isinstance(label, bool) else (case.labels[name][row].index(label),)
                if label is not False:
                    expected[name][case.place(row, name, *index) + column] += math.exp(objective - partitions[row])
    for _ in on_each_path():
        assert layer.log_partition(case.scores, **keywords).tolist() == pytest.approx(partitions, abs=1e-9)
        for name, found in layer.marginals(case.scores, **keywords).items():
            np.testing.assert_allclose(found.detach(), expected[name], atol=1e-11)


def check_crf_and_semantic_losses(case, layer, known):
    gold, keywords = case.as_gold(known), case.keywords | {"reduction": "none"}
    crf = [excess(*(log_sum(case.objectives(row, cells)) for cells in ({}, own))) for row, own in enumerate(known)]
    semantic = [
        excess(log_sum(each.score for each in judged), log_sum(each.score for each in judged if each.valid))
        for judged in case.judged
    ]
    for _ in on_each_path():
        assert layer(case.scores, gold, **keywords).tolist() == pytest.approx(crf, abs=1e-9)
        assert layer.semantic_loss(case.scores, **keywords).tolist() == pytest.approx(semantic, abs=1e-9)


def check_perceptron_and_hinge_losses(case, layer, known):
    gold = case.as_gold(known)
    for cost, loss in enumerate([layer.perceptron_loss, layer.hinge_loss]):
        expected = [
            excess(
                max(each.objective + cost * len(cells.items() - each.answer.items()) for each in case.judged[row]),
                max(case.objectives(row, cells)),
            )
            for row, cells in enumerate(known)
        ]
        for _ in on_each_path():
            found = loss(case.scores, gold, reduction="none", **case.keywords)
            assert found.tolist() == pytest.approx(expected, abs=1e-7)


def check_refusal(case, layer, known):
    """Gold is refused just when no answer within the hard rules agrees with it."""
    gold = case.as_gold(known)
    rows = [str(row) for row, own in enumerate(known) if own and not any(a.valid for a in case.agreeing(row, own))]
    for _ in on_each_path():
        for loss in (layer, layer.hinge_loss):
            if rows:
                with pytest.raises(jw.InputError, match=f"row ({'|'.join(rows)}) breaks the hard rules? ['\"]"):
                    loss(case.scores, gold, **case.keywords)
            else:
                assert loss(case.scores, gold, **case.keywords) >= 0


def check_gradients(case, layer, known):
    gold, keywords = case.as_gold(known), case.keywords

    def everything(scores):
        outputs = [
            layer.log_partition(scores, **keywords),
            *layer.marginals(scores, **keywords).values(),
            layer(scores, gold, reduction="none", **keywords),
            layer.semantic_loss(scores, reduction="none", **keywords),
            layer.hinge_loss(scores, gold, reduction="none", **keywords),
        ]
        return torch.cat([each.flatten() for each in outputs])

    for _ in on_each_path():
        case.check_gradient(everything)


@pytest.mark.parametrize("kind", WORLDS)
@fewer
@given(rng=randoms)
def test_the_layer_against_brute_force(kind, rng):
    case = Case(kind, rng)
    layer, on_ilp, known = JointLayer(case.schema), JointLayer(case.schema, engine="ilp"), case.draw_gold()
    check_partition_and_marginals(case, layer)
    check_crf_and_semantic_losses(case, layer, known)
    check_perceptron_and_hinge_losses(case, JointLayer(case.schema, engine="compiled"), known)
    check_perceptron_and_hinge_losses(case, on_ilp, known)
    check_refusal(case, rng.choice([layer, on_ilp]), case.draw_gold(valid=False))
    check_gradients(case, rng.choice([layer, layer, on_ilp]), known)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("kind", WORLDS)
@fewer
@given(randoms)
def test_cuda_agrees_with_the_cpu(kind, rng):
    case = Case(kind, rng)
    layer, gold = JointLayer(case.schema), case.as_gold(case.draw_gold())

    def outputs(device):
        def moved(values):
            return {name: each.to(device) if torch.is_tensor(each) else each for name, each in values.items()}

        scores, keywords = moved(case.scores), case.keywords | {"lengths": moved(case.keywords["lengths"])}
        found = [loss(scores, moved(gold), **keywords) for loss in (layer, layer.hinge_loss, layer.perceptron_loss)]
        found += [layer.semantic_loss(scores, **keywords), *layer.marginals(scores, **keywords).values()]
        assert {each.device.type for each in found} == {device}
        total = sum(each.nan_to_num(posinf=0).square().sum() for each in (found[0], *found[3:]))
        gradients = torch.autograd.grad(total, list(case.scores.values()))
        return [*found, *gradients, torch.tensor(layer.decode(scores, **keywords).objective)]

    for few_terms in (0, math.inf):  # on the device, and copied to the host
        with mock.patch.object(totals, "_FEW_TERMS", few_terms):
            torch.testing.assert_close(outputs("cuda"), outputs("cpu"), check_device=False, equal_nan=True)
