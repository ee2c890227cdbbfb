"""Choose among the drafts and their answers the likeliest object that the model's own validators accept."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ..decoder import Decoder
from .drafts import DraftCell, Template
from .form import NONE, ValueSlot
from .weighing import OTHER, Answer, Weighed, ranked

MOST_TRIES = 500  # answers of one draft
_FIRST_TRIES = 30
_LEAST_RATIO = 1e-4  # an answer that is this much less likely than the best would be made up, not mended
# Pydantic lets these out of a validator, but a candidate such as 0 or None can cause them.
_FAULTS_OF_DATA = (ArithmeticError, LookupError, TypeError)
_IF_REJECTED = 0.5  # the most confidence in a field of an object that its validator rejects


class DraftAnswer(NamedTuple):
    """The answer of one draft, in which a cell that could not be decided has no label."""

    weighed: Weighed
    labels: dict[DraftCell, str | None]
    confidence: dict[DraftCell, float]
    value: BaseModel | None
    rejected: set[DraftCell]  # the fields of an object that its validator does not accept

    def is_a_field(self, cell: DraftCell) -> bool:
        """Whether it is decided and has no fields of its own, as a single value, an empty list or a None has not."""
        label = self.labels[cell]
        return label is not None and (isinstance(cell.slot, ValueSlot) or label in (NONE, "0"))


def choose(model: type[BaseModel], decoder: Decoder, drafts: Sequence[Weighed]) -> DraftAnswer:
    """The likeliest draft decides, unless the validators reject it and accept another."""
    in_order = sorted(zip(_shares(drafts), drafts, strict=True), key=lambda pair: -pair[0])
    choices: list[DraftAnswer] = []
    for share, weighed in in_order:
        if choices and share < _LEAST_RATIO:
            break
        choice, is_rejected = _of_draft(model, decoder, weighed)
        choices.append(_with_other_drafts(choice, in_order))
        if not is_rejected:
            return choices[-1] if choice.value is not None else choices[0]
    return choices[0]


def _shares(drafts: Sequence[Weighed]) -> list[float]:
    highest = max(each.log_mass for each in drafts)
    masses = [1.0 if each.log_mass == highest else math.exp(each.log_mass - highest) for each in drafts]
    return [mass / sum(masses) for mass in masses]


def _with_other_drafts(choice: DraftAnswer, drafts: Sequence[tuple[float, Weighed]]) -> DraftAnswer:
    """A field's confidence is the mean, over the drafts, of the probability that it has this value."""
    if len(drafts) == 1:
        return choice
    confidence = dict.fromkeys(choice.confidence, 0.0)
    for share, weighed in drafts:
        by_path = {cell.path: chances for cell, chances in weighed.marginals.items() if not cell.is_filler}
        for cell, label in choice.labels.items():
            if weighed is choice.weighed:
                confidence[cell] += share * choice.confidence[cell]
            elif label is not None:
                confidence[cell] += share * by_path.get(cell.path, {}).get(label, 0.0)
    for cell in choice.rejected:
        confidence[cell] = min(confidence[cell], _IF_REJECTED)
    return choice._replace(confidence=confidence)


def _of_draft(model: type[BaseModel], decoder: Decoder, weighed: Weighed) -> tuple[DraftAnswer, bool]:
    """With whether the validators rejected every answer that was tried."""
    labels = _without_unmendable_fillers(weighed.best)
    confidence = {cell: 0.0 if label is None else weighed.marginals[cell][label] for cell, label in labels.items()}
    if None in labels.values():
        return DraftAnswer(weighed, labels, confidence, None, set()), False
    try:
        return DraftAnswer(weighed, labels, confidence, _validated(model, weighed, labels), set()), False
    except ValidationError as error:
        locations = [each["loc"] for each in error.errors()]
    except _FAULTS_OF_DATA:
        locations = [()]

    for tries in (_FIRST_TRIES, MOST_TRIES):
        answers = ranked(decoder, weighed, tries)
        if accepted := _accepted(model, weighed, answers):
            return _mended(weighed, accepted, answers[0].probability), False
        if len(answers) < tries:
            break
    return _with_faults(DraftAnswer(weighed, labels, confidence, None, set()), locations), True


def _without_unmendable_fillers(labels: Mapping[DraftCell, str | None]) -> dict[DraftCell, str | None]:
    """Where a rule wants a value inside an object that is None, that None is what cannot stand."""
    decided = dict(labels)
    holder = None
    for cell, label in labels.items():
        if not cell.is_filler:
            holder = cell
        elif holder and label is None and cell.said is not None:
            decided[holder] = None
    return decided


def _validated(model: type[BaseModel], weighed: Weighed, labels: Mapping[DraftCell, str | None]) -> BaseModel:
    return model.model_validate_json(_json(weighed.draft.template, labels) or b"{}")


def _json(template: Template, labels: Mapping[DraftCell, str | None]) -> bytes | None:
    """None for a field that is left to its default."""
    if isinstance(template, DraftCell):
        return template.candidates.values[labels[template] or ""].json
    if isinstance(template, list):
        return b"[" + b",".join(_json(item, labels) or b"null" for item in template) + b"]"
    members = {key: _json(member, labels) for key, member in template.items()}
    return b"{" + b",".join(to_json(key) + b":" + json for key, json in members.items() if json is not None) + b"}"


def _accepted(model: type[BaseModel], weighed: Weighed, answers: Sequence[Answer]) -> list[tuple[Answer, BaseModel]]:
    accepted = []
    for answer in answers:
        if None not in answer.labels.values() and answer.probability >= _LEAST_RATIO * answers[0].probability:
            try:
                accepted.append((answer, _validated(model, weighed, answer.labels)))
            except (ValidationError, *_FAULTS_OF_DATA):
                continue
    return accepted


def _mended(weighed: Weighed, accepted: Sequence[tuple[Answer, BaseModel]], best: float) -> DraftAnswer:
    """The first answer that was accepted, with each field's share among all that were."""
    (chosen, value), *_ = accepted
    total = sum(answer.probability for answer, _ in accepted)
    confidence = {}
    for cell, label in chosen.labels.items():
        agreeing = sum(answer.probability for answer, _ in accepted if answer.labels[cell] == label)
        if label == weighed.best[cell]:
            confidence[cell] = min(weighed.marginals[cell][label or ""], agreeing / total)
        else:  # something else might have mended it instead
            confidence[cell] = agreeing / (total + OTHER * best)
    return DraftAnswer(weighed, chosen.labels, confidence, value, set())


def _with_faults(choice: DraftAnswer, locations: Sequence[tuple[str | int, ...]]) -> DraftAnswer:
    """A field that an error names is undecided. An error in an object or a list does not say which field is wrong."""
    for location in locations:
        inside = [cell for cell in choice.labels if cell.location[: len(location)] == location and not cell.is_filler]
        # The location of an error in a union goes on with the type that was tried.
        inside = inside or [cell for cell in choice.labels if cell.location == location[:-1]] or list(choice.labels)
        if len(inside) == 1:
            choice.labels[inside[0]] = None
        for cell in inside:
            choice.rejected.add(cell)
            most = 0.0 if choice.labels[cell] is None else _IF_REJECTED
            choice.confidence[cell] = min(choice.confidence[cell], most)
    return choice
