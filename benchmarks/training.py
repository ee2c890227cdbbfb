"""A training step's loss and gradient in `jointwise.torch`, on synthetic float32 scores and one thread."""

from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np
import torch
from chain import SCHEMA, TAGS, masked_crf
from data_sets import okvqa_paths
from measure import SHARED, Row, agree, costs, faster, timed
from torch.nn.functional import cross_entropy
from torchcrf import CRF

import jointwise as jw
from jointwise.api.torch import totals
from jointwise.torch import JointLayer

FREE_CHAIN = jw.Schema(
    decisions={"tag": jw.Decision(labels=TAGS, over=["token"], input="scores")},
    factors={"transition": jw.Factor(for_="t in token", between="tag[t], tag[t + 1]")},
)
BATCHES = 8  # different ones in turn, as in training


def step_time(loss: Callable[[int], torch.Tensor], inputs: list[torch.Tensor], rounds: int = 1) -> tuple[float, list]:
    """The time of a forward and a backward pass, and the last one's loss and gradients."""

    def run() -> list:
        for batch in list(range(BATCHES)) * rounds:
            value = loss(batch)
            gradients = torch.autograd.grad(value, inputs)
        return [value.detach(), *gradients]

    seconds, results = timed(run, 7)
    return seconds / (BATCHES * rounds), results


def free_crf(transitions: np.ndarray) -> CRF:
    crf, ends = CRF(len(TAGS), batch_first=True), torch.zeros(len(TAGS))
    crf.load_state_dict({"transitions": torch.tensor(transitions), "start_transitions": ends, "end_transitions": ends})
    return crf


def compare_chains(schema: jw.Schema, lengths: np.ndarray) -> tuple[float, float]:
    """Our time and pytorch-crf's, for batches with these lengths [batch, example]."""
    torch.manual_seed(0)
    emissions = torch.randn(lengths.shape[1], lengths.max(), len(TAGS), requires_grad=True)
    layer = JointLayer(schema, trainable=["transition"], threads=1)
    transitions = torch.nn.init.normal_(layer.factors["transition"])
    crf = (free_crf if schema is FREE_CHAIN else masked_crf)(transitions.detach().numpy()).requires_grad_()
    sizes = torch.from_numpy(lengths)
    masks = torch.arange(lengths.max()) < sizes[:, :, None]
    gold = torch.from_numpy(layer.decode({"tag": torch.randn_like(emissions)}).codes["tag"]).long()
    ours, found = step_time(
        lambda batch: layer({"tag": emissions}, {"tag": gold}, lengths={"token": sizes[batch]}),
        [emissions, transitions],
    )
    theirs, expected = step_time(
        lambda batch: -crf(emissions, gold, masks[batch], reduction="mean"), [emissions, crf.transitions]
    )
    for own, other in zip(found, expected, strict=True):
        agree(own, other, 1e-4)
    return ours, theirs


def chain_rows() -> Iterator[Row]:
    equal, mixed = np.full((BATCHES, 64), 50), np.random.default_rng(0).integers(5, 51, (BATCHES, 64))
    for lengths, tokens in ((equal, "50"), (mixed, "5 to 50")):
        case = f"CRF loss and gradient, 17 tags, 64 of {tokens} tokens"
        ours, theirs = compare_chains(FREE_CHAIN, lengths)
        yield faster(case, ours, "pytorch-crf", theirs, 1)
        ours, theirs = compare_chains(SCHEMA, lengths)
        yield faster("the same under the BIO rule", ours, "pytorch-crf", theirs, 1)
        with mock.patch.object(totals, "_on_host", return_value=False):
            ours, theirs = compare_chains(SCHEMA, lengths)
        yield faster("the same by the path for other devices, run on the CPU", ours, "pytorch-crf", theirs, None)


def tree_row(schema: jw.Schema, examples: int) -> Row:
    torch.manual_seed(0)
    paths, layer = torch.from_numpy(okvqa_paths(schema)), JointLayer(schema, threads=1)
    logits = {name: (2 * torch.randn(examples, len(schema.labels(name)))).requires_grad_() for name in schema.decisions}
    truths = paths[torch.randint(len(paths), (BATCHES, examples))]
    gold = [dict(zip(logits, truth.T.contiguous(), strict=True)) for truth in truths]
    inputs, rounds = list(logits.values()), 2048 // examples
    ours, (loss, *_) = step_time(lambda batch: layer(logits, gold[batch]), inputs, rounds)
    theirs, _ = step_time(
        lambda batch: sum(cross_entropy(logits[name], gold[batch][name]) for name in logits), inputs, rounds
    )
    # The tree's CRF is a softmax over its paths.
    by_path = sum(level.detach()[:, column] for level, column in zip(inputs, paths.T, strict=True))
    agree(loss, cross_entropy(by_path, (truths[-1][:, None] == paths).all(dim=2).int().argmax(dim=1)))
    return costs(f"CRF loss and gradient, okvqa tree, {examples:,} rows", ours, "four cross-entropies", theirs, 3)


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    yield from chain_rows()
    levels = ["level1", "level2", "level3", "level4"]
    tree = jw.Schema(hierarchy=jw.Hierarchy(edges=SHARED / "data/okvqa/edges.csv", levels=levels, input="logits"))
    for examples in (64, 256, 1024):
        yield tree_row(tree, examples)
