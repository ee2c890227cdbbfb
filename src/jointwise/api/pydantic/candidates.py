"""What a field may be, and how likely each value is, by one reply and by the text that the reply is about."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from ...base.arrays import Floats, Ints
from ...base.errors import TooLargeError
from .documents import Said, text_of
from .form import Value, ValueKind, ValueSlot
from .source import Mention, mentions_in, words_in
from .spelling import LEAST, Begun, Branch, Transcript

MOST_SOURCE_CHARACTERS = 1_000_000
MOST_SOURCE_VALUES = 20_000
FROM_THE_SOURCE = 10  # candidates of one field

# How much of a reply's belief goes to the other values in the text, if the text has the reply's value and if not.
_DOUBT_IF_FOUND, _DOUBT_IF_NOT = 0.02, 0.2
_UNLISTED_SHARE = 0.9  # of what the tokens leave unlisted, which goes to them too
_IF_TAKEN = 0.1  # the weight of a value that other fields of the reply already account for
_NEAR = 4  # a value has half its weight when it is this many values away from where the field is expected
_IF_FAR = 0.01
_AROUND_A_VALUE = re.compile(r"[\s$\u20ac\xa3\xa5\u20b9]*(?:[A-Z]{3})?\s*")


@dataclass
class Candidates:
    """Some values with their probabilities. What those lack of 1 is for something else."""

    values: dict[str, Value] = field(default_factory=dict)
    chances: dict[str, float] = field(default_factory=dict)

    def add(self, value: Value, chance: float) -> None:
        self.values.setdefault(value.label, value)
        self.chances[value.label] = self.chances.get(value.label, 0.0) + chance

    def share(self, values: Sequence[Value], chance: float) -> None:
        for value in values:
            self.add(value, chance / len(values))


def readings_of(slot: ValueSlot, json: bytes) -> list[Value]:
    """What a reply meant by this JSON, even if Pydantic would not take it as it is, as with "$1,200" or "Travel"."""
    if value := slot.parse(json):
        return [value]
    text = text_of(json).strip()
    if slot.options:
        return [option for label, option in slot.options.items() if label.casefold() == text.casefold()]
    if slot.kind is ValueKind.TEXT:
        return _parsed(slot, [to_json(text)] if re.fullmatch(rb"-?\d[\d.]*", json) else [])
    for mention in mentions_in(text[:100]):
        before, after = text[: mention.start], text[mention.end :]
        if mention.kind is slot.kind and _AROUND_A_VALUE.fullmatch(before) and _AROUND_A_VALUE.fullmatch(after):
            return _parsed(slot, mention.readings)
    return []


def _parsed(slot: ValueSlot, readings: Iterable[bytes]) -> list[Value]:
    return [value for value in map(slot.parse, readings) if value]


def by_reply(slot: ValueSlot, said: Said, tokens: Transcript | None, in_source: Sequence[Value]) -> Candidates:
    """The reply's own value comes first, so that it wins a tie."""
    found = Candidates()
    own = readings_of(slot, said.json)
    if said.chances is not None:
        found.share(own, 0.0)
        for json, chance in said.chances.items():
            found.share(readings_of(slot, json), chance)
    elif tokens is None or said.span is None:
        found.share(own, 1.0)
    else:
        chance, branches = tokens.value(said.span, slot.nullable)
        found.share(own, chance)
        # A text that stops early has fewer tokens to pay for, but is no likelier to be right.
        most = chance if slot.kind is ValueKind.TEXT and own and not slot.options else 1.0
        for branch in branches:
            for values, share in _leads_to(slot, branch, in_source):
                found.share(values, min(branch.probability * share, most))
    return found


def _leads_to(slot: ValueSlot, branch: Branch, in_source: Sequence[Value]) -> list[tuple[list[Value], float]]:
    """The values that an alternative token may have gone on to, in groups that each have a share of it."""
    begun = branch.begun
    if not begun.is_finished:
        if slot.nullable and not begun.is_quoted and b"null".startswith(begun.content):
            return [(_parsed(slot, [b"null"]), 1.0)]
        known = slot.options.values() or in_source
        if continuing := [value for value in known if _continues(value, begun)]:
            # A model that wrote a whole option meant that one, and not a longer one that it also begins.
            whole = [value for value in continuing if slot.options and value.json == begun.json]
            return [(whole or continuing, 1.0)]
    guesses = [(guess.json, share) for guess, share in branch.guesses if share * branch.probability > LEAST]
    return [(readings_of(slot, json) if slot.options else _parsed(slot, [json]), share) for json, share in guesses]


def _continues(value: Value, begun: Begun) -> bool:
    return bool(begun.content) and (value.json or b"").lstrip(b'"').lower().startswith(begun.content.lower())


class _Occurrences(NamedTuple):
    """Each reading of each mention in the source that one slot takes."""

    values: list[Value]
    places: Ints  # counted in values from the start of the text
    weights: Floats
    by_label: dict[str, list[int]]  # their places


class Source:
    """The text that a reply is about, as candidates for the reply's fields.

    A field that the reply got wrong most likely has a value that the reply left unused, and that stands near the rest
    of its item or near its name. Such values weigh more, and a long text gives no more candidates than a short one.
    """

    def __init__(self, text: str, said: Sequence[Value]) -> None:
        """`said` has the value of each field of the reply."""
        if len(text) > MOST_SOURCE_CHARACTERS:
            raise TooLargeError(f"a source may have {MOST_SOURCE_CHARACTERS:,} characters, not {len(text):,}")
        self._text = text
        self._mentions = mentions_in(text, sorted({each.typed.year for each in said if hasattr(each.typed, "year")}))
        if len(self._mentions) > MOST_SOURCE_VALUES:
            raise TooLargeError(f"a source may have {MOST_SOURCE_VALUES:,} values, not {len(self._mentions):,}")
        self._starts = np.array([mention.start for mention in self._mentions], int)
        self._uses = Counter(value.label for value in said)
        self._by_slot: dict[ValueSlot, _Occurrences] = {}

    @staticmethod
    def serves(slot: ValueSlot) -> bool:
        """Whether the values of this type can be told in a text."""
        is_found = (
            slot.kind in (ValueKind.NUMBER, ValueKind.DATE, ValueKind.DATETIME, ValueKind.TIME) or slot.has_format
        )
        return is_found and not slot.options

    def _occurrences(self, slot: ValueSlot) -> _Occurrences:
        if slot not in self._by_slot:
            mentions: Iterable[Mention] = words_in(self._text) if slot.has_format else self._mentions
            found = [
                (mention.start, value)
                for mention in mentions
                if mention.kind is slot.kind
                for value in _parsed(slot, mention.readings)
            ]
            values = [value for _, value in found]
            places = np.searchsorted(self._starts, [start for start, _ in found])
            by_label: dict[str, list[int]] = {}
            for value, place in zip(values, places.tolist(), strict=True):
                by_label.setdefault(value.label, []).append(place)
            is_spare = [len(by_label[value.label]) > self._uses[value.label] for value in values]
            self._by_slot[slot] = _Occurrences(values, places, np.where(is_spare, 1, _IF_TAKEN), by_label)
        return self._by_slot[slot]

    def _places_of(self, slot: ValueSlot, value: Value | None) -> list[int]:
        return self._occurrences(slot).by_label.get(value.label, []) if value else []

    def place_of_item(self, fields: Sequence[tuple[ValueSlot, Value | None]], share: float) -> float:
        """Where most of an item's values stand together. `share` is how far down its list the item is."""
        expected = share * len(self._mentions)
        by_field = [np.array(places) for slot, value in fields if (places := self._places_of(slot, value))]
        if not by_field:
            return expected
        centres = np.concatenate(by_field)
        nearest = np.array([_nearest(places, centres) for places in by_field])
        is_beside = np.abs(nearest - centres) <= len(fields)
        best = np.argmax(is_beside.sum(axis=0) - np.abs(centres - expected) / (len(self._mentions) + 1))
        return float(nearest[is_beside[:, best], best].mean())

    def places_of_field(self, slot: ValueSlot, value: Value | None) -> list[float]:
        """Where a field outside any list may be: after its name, or where the reply's value stands."""
        name = re.escape(slot.path.rpartition(".")[2]).replace("_", r"[\s_-]")
        named = [match.end() for match in re.finditer(rf"\b{name}", self._text, re.IGNORECASE)]
        return sorted([*np.searchsorted(self._starts, named).tolist(), *self._places_of(slot, value)])

    def candidates(self, slot: ValueSlot, own: Value | None, near: Sequence[float]) -> Candidates:
        """The likeliest values other than the reply's own. Their probabilities sum to 1, if there are any."""
        values, places, weights, _ = self._occurrences(slot)
        if near and values:
            distances = _nearest(np.array(near), places) - places
            weights = weights * (1 / (1 + (distances / _NEAR) ** 2) + _IF_FAR)
        found = Candidates()
        if slot.nullable and not (own and own.typed is None):  # the text may not have the field at all
            found.share(_parsed(slot, [b"null"]), 1.0)
        for at in np.argsort(-weights, kind="stable"):
            value = values[at]
            if len(found.values) == FROM_THE_SOURCE:
                break
            if value.label not in found.values and not (own and value.label == own.label):
                found.add(value, float(weights[at]))
        total = sum(found.chances.values())
        found.chances = {label: weight / total for label, weight in found.chances.items()}
        return found

    def explained_by(self, fields: Sequence[tuple[ValueSlot, str]]) -> int:
        """How many values of the text these fields, with these labels, account for. Each accounts for at most one."""
        places = {label: self._occurrences(slot).by_label.get(label, []) for slot, label in fields if self.serves(slot)}
        uses = Counter(label for slot, label in fields if self.serves(slot))
        return sum(min(len(places[label]), count) for label, count in uses.items())

    def support(self, slot: ValueSlot, value: Value | None) -> float:
        """From 0 to 1, how far the text bears out a value, given how many fields of the reply have it."""
        if value is None:
            return 0.0
        if value.typed is None or value.json is None:  # the text cannot show that it lacks a field
            return 1.0
        return min(len(self._places_of(slot, value)) / max(self._uses[value.label], 1), 1.0)


def _nearest(sorted_places: Floats | Ints, to: Ints) -> Floats:
    after = np.minimum(np.searchsorted(sorted_places, to), len(sorted_places) - 1)
    later = sorted_places[after]
    earlier = sorted_places[np.maximum(after - 1, 0)]
    return np.where(np.abs(later - to) <= np.abs(earlier - to), later, earlier)


def with_source(replies: Candidates, source: Candidates, support: float) -> Candidates:
    """The replies' belief, of which some goes to the values in the text."""
    if not source.values:
        return replies
    doubt = _DOUBT_IF_NOT + support * (_DOUBT_IF_FOUND - _DOUBT_IF_NOT)
    listed = min(sum(replies.chances.values()), 1.0)
    given_up = doubt * listed + _UNLISTED_SHARE * (1 - listed)
    mixed = Candidates()
    for candidates, share in (replies, 1 - doubt), (source, given_up):
        for label, chance in candidates.chances.items():
            mixed.add(candidates.values[label], share * chance)
    return mixed
