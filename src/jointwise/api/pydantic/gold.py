"""Compare drafts and answers with the right objects, for a fit and for a promised precision."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from ...analysis.acting.guarantee import Risks, fewest_rows, lowest_threshold
from ...base.errors import JointwiseWarning
from .choosing import DraftAnswer
from .drafts import PRESENT, Draft, DraftCell
from .form import AnySlot, ListSlot, ObjectSlot, ValueSlot, label_of
from .responses import Reply

Truth: TypeAlias = dict[str, str]  # the right label, by path

_ROUNDS = 100  # of expectation maximisation


def truth_of(form: ObjectSlot, right: BaseModel) -> Truth:
    return dict(_labels_of(form, right, ""))


def _labels_of(slot: AnySlot, value: Any, path: str) -> Iterator[tuple[str, str]]:
    if value is None or isinstance(slot, ValueSlot):
        yield path, label_of(value)
    elif isinstance(slot, ListSlot):
        yield path, str(len(value))
        for at, item in enumerate(value):
            yield from _labels_of(slot.item, item, f"{path}[{at}]")
    else:
        yield path, PRESENT
        for name, member in slot.members.items():
            yield from _labels_of(member.slot, getattr(value, name), f"{path}.{name}" if path else name)


def gold_of(draft: Draft, truth: Truth) -> dict[DraftCell, str | None]:
    """The items of a list of the wrong length cannot be matched with the right ones, so they have no gold."""
    lists = (cell for cell in draft.cells if isinstance(cell.slot, ListSlot))
    unmatched = tuple(f"{cell.path}[" for cell in lists if not cell.said or cell.said.label != truth.get(cell.path))
    return {
        cell: None if cell.is_filler or cell.path.startswith(unmatched) else truth.get(cell.path)
        for cell in draft.cells
    }


def learn_shares(form: ObjectSlot, examples: Sequence[Sequence[Reply]], truths: Sequence[Truth]) -> dict[str, float]:
    """The share of the say for each named model under which the right values are likeliest."""
    names = sorted({reply.model for replies in examples for reply in replies if reply.model is not None})
    if len(names) < 2:
        return {}
    rows: list[tuple[float, ...]] = []
    for replies, truth in zip(examples, truths, strict=True):
        by_model = [_chances_of(form, [each for each in replies if each.model == name], truth) for name in names]
        rows += zip(*by_model, strict=True)
    chances = np.array([row for row in rows if any(row)]).reshape(-1, len(names))
    shares = np.full(len(names), 1 / len(names))
    for _ in range(_ROUNDS):
        credit = chances * shares
        # Each model is credited with one more field, so that none loses its say altogether.
        counts = 1 + (credit / credit.sum(axis=1, keepdims=True)).sum(axis=0)
        shares = counts / counts.sum()
    return dict(zip(names, shares.tolist(), strict=True))


def _chances_of(form: ObjectSlot, replies: Sequence[Reply], truth: Truth) -> list[float]:
    """The mean probability that one model's replies give to each right value."""
    chances = dict.fromkeys(truth, 0.0)
    for reply in replies:
        draft = Draft(form, reply, [reply])
        draft.find_candidates(None)
        for cell, label in gold_of(draft, truth).items():
            if label is not None:
                chances[cell.path] += cell.candidates.chances.get(label, 0.0) / len(replies)
    return list(chances.values())


def with_shares(replies: list[Reply], shares: Mapping[str, float]) -> list[Reply]:
    """A model that the fit did not see has the mean share."""
    if not shares:
        return replies
    return [each._replace(weight=each.weight * shares.get(each.model or "", 1 / len(shares))) for each in replies]


def risk_of(choice: DraftAnswer, truth: Truth) -> tuple[float, float]:
    """The highest threshold at which some field is outside `review`, and at which a wrong one is; or else -1.

    A list's length is judged too, since one that lacks an item has no wrong field.
    """
    stated = [cell for cell, label in choice.labels.items() if label is not None and not cell.is_filler]
    answered = max((choice.confidence[cell] for cell in stated if choice.is_a_field(cell)), default=-1.0)
    mistaken = (choice.confidence[cell] for cell in stated if choice.labels[cell] != truth.get(cell.path))
    return answered, min(max(mistaken, default=-1.0), answered)


def proved_threshold(risks: Sequence[tuple[float, float]], precision: float, confidence: float) -> float:
    """Infinite, with a warning, if no threshold can be shown to reach the precision."""
    threshold = lowest_threshold(Risks(*np.array(risks, float).reshape(-1, 2).T), precision, confidence)
    if threshold == np.inf:
        fewest = fewest_rows(precision, confidence)
        advice = f"it takes at least {fewest:,}, even if all are right" if len(risks) < fewest else "ask for less"
        warnings.warn(
            f"{len(risks):,} replies cannot prove a precision of {precision:g} with confidence {confidence:g}, "
            f"so every field goes to review; {advice}",
            JointwiseWarning,
            3,
        )
    return threshold
