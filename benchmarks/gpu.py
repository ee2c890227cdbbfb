"""A loss and its gradient on a GPU, by the fused kernel, by the layer's usual route and by peers.

The scores are synthetic float32. The targets in milliseconds are for an H200: on another card, read the ratios.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from chain import SCHEMA, TAGS, masked_crf
from data_sets import okvqa_paths, road_clauses, road_schema
from measure import SHARED, Row, agree, costs, duration, faster, timed
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid

import jointwise as jw
from jointwise.torch import JointLayer

DEVICE = torch.device("cuda")
REPEATS = 10


class Case(NamedTuple):
    """A case is one batch under one schema, with the loss that a layer takes of it."""

    name: str
    schema: jw.Schema
    scores: Mapping[str, torch.Tensor]
    loss: Callable[[JointLayer], torch.Tensor]
    target: float  # seconds


def on_device(run: Callable[[], object], repeats: int) -> tuple[float, object]:
    """As `timed`, until the device has finished, and after calls that compile."""

    def finished() -> object:
        result = run()
        torch.cuda.synchronize()
        return result

    for _ in range(min(repeats, 3)):
        finished()
    return timed(finished, repeats)


def step_time(loss: Callable[[], torch.Tensor], inputs: Sequence[torch.Tensor], repeats: int) -> tuple[float, list]:
    """The time of a forward and a backward pass, and the loss and its gradients on the host."""

    def step() -> list[torch.Tensor]:
        value = loss()
        return [value.detach(), *torch.autograd.grad(value, inputs)]

    seconds, results = on_device(step, repeats)
    return seconds, [each.cpu() for each in results]


def agree_in_scale(ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor]) -> None:
    """The gradient of a mean is small, so each result is compared as a share of its largest entry."""
    for own, other in zip(ours, theirs, strict=True):
        agree(own / other.abs().max(), other / other.abs().max(), 2e-3)


def case_rows(case: Case, peers: Mapping[str, Callable], floors: Mapping[str, Callable]) -> Iterator[Row]:
    """Peers work out the same loss. Floors work out a simpler one, which ignores the rules."""
    inputs = list(case.scores.values())
    fused, usual = JointLayer(case.schema, fused=True), JointLayer(case.schema)
    ours, found = step_time(lambda: case.loss(fused), inputs, REPEATS)
    target = f"at most {duration(case.target)} on an H200"
    is_met = ours <= case.target if "H200" in torch.cuda.get_device_name() else None
    yield Row(f"{case.name}, on {torch.cuda.get_device_name()}", duration(ours), "", "", target, is_met)

    for name, loss in {"the usual route": lambda: case.loss(usual), **peers}.items():
        theirs, expected = step_time(loss, inputs, min(REPEATS, 3))
        agree_in_scale(found[:2], expected[:2])
        yield faster("the same", ours, name, theirs, 1)
    for name, loss in floors.items():
        yield faster("the same", ours, name, step_time(loss, inputs, REPEATS)[0], None)

    seconds, best = on_device(lambda: fused.best(case.scores), REPEATS)
    for name, codes in usual.best(case.scores).items():
        assert torch.equal(best[name], codes)
    yield costs("the same, `best`", seconds, "the loss", ours, 1)


def logits(*shape: int, mean: float = 0) -> torch.Tensor:
    return (mean + 2 * torch.randn(shape)).to(DEVICE).requires_grad_()


def chain_rows(examples: int, tokens: int, target: float) -> Iterator[Row]:
    scores = {"tag": logits(examples, tokens, len(TAGS)), "transition": logits(len(TAGS), len(TAGS))}
    gold = JointLayer(SCHEMA).best(scores | {"tag": logits(examples, tokens, len(TAGS))})
    crf = masked_crf(scores["transition"].numpy(force=True)).to(DEVICE)
    name = f"CRF loss and gradient, 17 BIO tags with transitions, {examples} by {tokens}"

    def pytorch_crf() -> torch.Tensor:
        del crf.transitions  # to take the gradient in our tensor, with the forbidden moves masked
        crf.transitions = scores["transition"].masked_fill(is_forbidden, -np.inf)
        return -crf(scores["tag"], gold["tag"], reduction="mean")

    is_forbidden = crf.transitions.isneginf()
    case = Case(name, SCHEMA, scores, lambda layer: layer(scores, gold), target)
    yield from case_rows(case, {"pytorch-crf": pytorch_crf}, {})


def tree_rows(examples: int, target: float) -> Iterator[Row]:
    levels = ["level1", "level2", "level3", "level4"]
    schema = jw.Schema(hierarchy=jw.Hierarchy(edges=SHARED / "data/okvqa/edges.csv", levels=levels, input="logits"))
    scores = {name: logits(examples, len(schema.labels(name))) for name in levels}
    paths = torch.from_numpy(okvqa_paths(schema)).long()
    gold = dict(zip(levels, paths[torch.randint(len(paths), (examples,))].T.contiguous().to(DEVICE), strict=True))
    name = f"CRF loss and gradient, okvqa tree, {examples:,} rows"
    floors = {"four cross-entropies": lambda: sum(cross_entropy(scores[level], gold[level]) for level in levels)}
    yield from case_rows(Case(name, schema, scores, lambda layer: layer(scores, gold), target), {}, floors)


def klay_peer(x: torch.Tensor) -> dict[str, Callable]:
    """The semantic loss by KLay, on a sentential decision diagram of the clauses; nothing if it is not installed."""
    try:
        import klay
        from pysdd.sdd import SddManager
    except ImportError:
        print("gpu: KLay is left out, as it needs klaycircuits and pysdd", file=sys.stderr)
        return {}
    manager = SddManager(var_count=x.shape[1], auto_gc_and_minimize=True)
    formula = manager.true()
    for clause in road_clauses():
        either = manager.false()
        for literal in clause:
            either |= manager.literal(literal)
        formula &= either
    manager.minimize()
    circuit = klay.Circuit()
    circuit.add_sdd(formula)
    module = circuit.to_torch_module("log", compile=x.is_cuda).to(DEVICE)
    return {"KLay": lambda: -module(logsigmoid(x), logsigmoid(-x)).mean()}


def road_rows(examples: int, target: float) -> Iterator[Row]:
    scores = {"x": logits(examples, 41, mean=-2)}
    truths = torch.rand_like(scores["x"]).round()
    name = f"semantic loss and gradient, ROAD-R, {examples:,} rows"
    floors = {"binary cross-entropy": lambda: binary_cross_entropy_with_logits(scores["x"], truths)}
    case = Case(name, road_schema(), scores, lambda layer: layer.semantic_loss(scores), target)
    yield from case_rows(case, klay_peer(scores["x"]), floors)


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("gpu: skipped, as there is no CUDA device", file=sys.stderr)
        return
    torch.manual_seed(0)
    yield from chain_rows(32, 128, 1.5e-3)
    yield from chain_rows(256, 512, 5e-3)
    yield from tree_rows(65_536, 3e-3)
    yield from road_rows(262_144, 4e-3)
