"""Fine-tune the reader on both questions, and keep the epoch that is best on dev."""

import logging
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..cache import Cache
from .grids import ACTIONS, Track
from .passages import ENCODINGS, Passage
from .reader import Prefix, Reader

Example = tuple[Passage, Track]

CHECKPOINT_STEPS = 100
STEP_BIAS_RATE = 0.02  # the biases are attention logits, which must move by whole units in a few hundred steps
WARM_UP = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    model: str
    encoding: str
    epochs: int
    batch: int
    learning_rate: float
    dropout: float
    train_embeddings: bool
    seed: int


def fine_tune(
    reader: Reader, train: Sequence[Track], dev: Sequence[Track], settings: Settings, cache: Cache, checkpoint: Path
) -> list[dict[str, float]]:
    """Leave the reader with the best epoch's weights, and return each epoch's accuracies on dev."""
    examples, dev_examples = (
        [(passage, track) for track in tracks for passage in ENCODINGS[settings.encoding](track.entity)]
        for tracks in (train, dev)
    )
    shuffler = random.Random(settings.seed)
    batches = [batch for _ in range(settings.epochs) for batch in _batches(examples, settings.batch, shuffler)]
    weights = {name: weight for name, weight in reader.named_parameters() if weight.requires_grad}
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights.values() if weight is not reader.step_bias]},
        {"params": [reader.step_bias], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)

    state: dict[str, Any] = {"steps": 0, "history": []}
    started = time.process_time()
    if checkpoint.exists():
        state, seconds = cache.load(checkpoint)
        started -= seconds
        reader.load_state_dict(state["weights"], strict=False)
        optimiser.load_state_dict(state["optimiser"])

    for step in range(state["steps"] + 1, len(batches) + 1):
        torch.manual_seed(settings.seed * len(batches) + step)  # a resumed run then drops out the same units
        pace = min(step / math.ceil(WARM_UP * len(batches)), 1 - (step - 1) / len(batches))
        for group, rate in zip(optimiser.param_groups, (settings.learning_rate, STEP_BIAS_RATE), strict=True):
            group["lr"] = rate * pace
        loss, _ = judge(reader.train(), batches[step - 1])
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

        ends_epoch = step % (len(batches) // settings.epochs) == 0
        if ends_epoch:
            state["history"].append(_accuracies(reader, dev_examples, settings.batch))
            log.info("epoch %d on dev: %s", len(state["history"]), state["history"][-1])
            if best_epoch(state["history"]) == len(state["history"]):
                state["best"] = {name: weight.detach().clone() for name, weight in weights.items()}
        if ends_epoch or step % CHECKPOINT_STEPS == 0:
            state |= {"steps": step, "weights": weights, "optimiser": optimiser.state_dict()}
            cache.save(checkpoint, state, time.process_time() - started)
            log.info("step %d of %d: loss %.3f", step, len(batches), loss.item())

    reader.eval().load_state_dict(state["best"], strict=False)
    return list(state["history"])


def best_epoch(history: Sequence[dict[str, float]]) -> int:
    return 1 + max(range(len(history)), key=lambda at: history[at]["action"] + history[at]["location"])


def judge(reader: Reader, examples: Sequence[Example]) -> tuple[Tensor, dict[str, list[bool]]]:
    """The mean loss of a question, and for each whether the greedy answer would be the gold one."""
    prefixes: dict[str, list[Prefix]] = {"action": [], "location": []}
    answers: dict[str, list[tuple[int, ...]]] = {"action": [], "location": []}
    for row, (passage, track) in enumerate(examples):
        for question in passage.questions:
            answer: tuple[int, ...]
            if question.kind == "action":
                answer = (ACTIONS.index(track.actions[question.step - 1]),)
            else:
                answer = reader.spell(track.locations[question.step])
            answers[question.kind].append(answer)
            prefixes[question.kind] += [(row, question, answer[:length]) for length in range(len(answer))]

    encoding = reader.encode([passage for passage, _ in examples])
    states = reader.decode(encoding, prefixes["action"] + prefixes["location"])
    actions = len(prefixes["action"])
    scores = {"action": reader.action_scores(states[:actions]), "location": reader.token_scores(states[actions:])}

    losses, right = [], {}
    for kind, score in scores.items():
        gold = torch.tensor([token for answer in answers[kind] for token in answer], device=score.device).long()
        losses.append(torch.nn.functional.nll_loss(score, gold, reduction="sum"))
        matches = iter((score.argmax(-1) == gold).tolist())
        right[kind] = [sum(next(matches) for _ in answer) == len(answer) for answer in answers[kind]]
    return torch.stack(losses).sum() / sum(map(len, right.values())), right


@torch.no_grad()
def _accuracies(reader: Reader, examples: Sequence[Example], size: int) -> dict[str, float]:
    judged = [judge(reader.eval(), examples[at : at + size])[1] for at in range(0, len(examples), size)]
    right = {kind: [answer for batch in judged for answer in batch[kind]] for kind in ("action", "location")}
    return {kind: sum(answers) / len(answers) for kind, answers in right.items()}


def _batches(examples: Sequence[Example], size: int, shuffler: random.Random) -> list[list[Example]]:
    """Batches of about one length, to save padding. The noise keeps a paragraph's entities from staying together."""
    order = sorted(examples, key=lambda example: len(" ".join(example[1].entity.sentences)) + shuffler.gauss(0, 15))
    batches = [order[at : at + size] for at in range(0, len(order), size)]
    shuffler.shuffle(batches)
    return batches
