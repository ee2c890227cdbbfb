"""Train one level's classifier on frozen features, with cross-entropy and AdamW."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

BATCH = 64


@dataclass(frozen=True)
class Head:
    labels: int
    hidden: int
    """The width of a LeakyReLU layer, or 0 for a linear head."""
    subsampled: int | None
    """A label that each epoch shows no more often than the commonest of the others."""
    epochs: int
    learning_rate: float
    seed: int


def probabilities(head: Head, features: Tensor, gold: Tensor, train: Tensor, dev: Tensor) -> Tensor:
    """Fit on the rows `train`, keep the epoch with the least loss on the rows `dev`, and score every row."""
    torch.manual_seed(head.seed)
    features = (features - features[train].mean(0)) / (features[train].std(0) + 1e-3)
    layers = [nn.Linear(features.shape[1], head.hidden), nn.LeakyReLU()] if head.hidden else []
    network = nn.Sequential(*layers, nn.Linear(head.hidden or features.shape[1], head.labels)).to(features.device)
    optimiser = torch.optim.AdamW(network.parameters(), lr=head.learning_rate, fused=True)

    best, least_loss = network, math.inf
    for _ in range(head.epochs):
        rows = train if head.subsampled is None else subsample(train, gold, head.subsampled)
        for batch in torch.split(rows[torch.randperm(len(rows))], BATCH):
            optimiser.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(features[batch]), gold[batch]))
            optimiser.step()
        with torch.no_grad():
            loss = float(nn.functional.cross_entropy(network(features[dev]), gold[dev]))
        if loss < least_loss:
            best, least_loss = copy.deepcopy(network), loss
    with torch.no_grad():
        return torch.softmax(best(features), -1).cpu()


def subsample(rows: Tensor, gold: Tensor, label: int) -> Tensor:
    common, others = rows[gold[rows] == label], rows[gold[rows] != label]
    most = int(gold[others].bincount(minlength=1).max())
    return torch.cat([others, common[torch.randperm(len(common))[:most]]])
