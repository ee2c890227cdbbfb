"""Lay out what the replies say as drafts of the object: one for each set of list lengths that they offer.

Replies that agree on a list's length pool their candidates for its items. All of them pool those for other fields.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pydantic_core import from_json, to_json

from ...base.errors import TooLargeError
from .candidates import Candidates, Source, by_reply, readings_of, with_source
from .documents import Said, SaidList, SaidObject, Saying, end_of, saying_of, text_of
from .form import NONE, AnySlot, ListSlot, ObjectField, ObjectSlot, Value, ValueSlot, label_of
from .responses import Reply

MOST_FIELDS = 5_000
MOST_DRAFTS = 8
PRESENT = "present"  # the label of an optional object that is there
_NULL = Value(NONE, None, b"null")


class Default(NamedTuple):
    """This stands for a field that a whole object left out, and so has its default."""

    value: Value


Defaults: TypeAlias = dict[str, Saying | Default | None]  # by path


class Voice(NamedTuple):
    """What one reply says of one slot."""

    reply: Reply
    saying: Saying | Default


@dataclass(eq=False)
class DraftCell:
    """One field of a draft, or the length of one of its lists, or whether one of its optional objects is there."""

    slot: AnySlot
    path: str  # such as "items[0].price"
    location: tuple[str | int, ...]  # the same by keys, as Pydantic's errors give it
    is_filler: bool  # rules need it, but it is inside an object that is None or past where a list was cut off
    voices: list[Voice] = field(default_factory=list)
    candidates: Candidates = field(default_factory=Candidates)
    said: Value | None = None  # by the first reply that has a value for it
    reach: float = 1.0  # the probability, by the leader's tokens, that its lists go on as far as it

    @property
    def item(self) -> str:
        """The path of the innermost list item that it is in."""
        return self.path[: self.path.rfind("]") + 1]


# The object's JSON, with a cell in the place of each single value.
Template: TypeAlias = DraftCell | list["Template"] | dict[str, "Template"]


class Draft:
    """The object with the list lengths of one reply, the leader, and candidates for each of its fields."""

    def __init__(
        self, form: ObjectSlot, leader: Reply | None, replies: Sequence[Reply], defaults: Defaults | None = None
    ) -> None:
        """Drafts of one object share their `defaults`, so that they agree on what a factory made."""
        self.cells: list[DraftCell] = []
        self.positions: dict[ListSlot, list[list[int]]] = defaultdict(list)  # on its axis, for each list of a slot
        self.shares_of_items: dict[str, float] = {}  # how far down its list each item is
        self.weight = 1.0  # the share of the replies that have these lengths
        self.source: Source | None = None
        self.defaults: Defaults = {} if defaults is None else defaults
        self._used: dict[ListSlot, int] = defaultdict(int)
        self.leader = leader
        in_order = sorted(replies, key=lambda reply: reply is not leader)
        self.template = self._lay_out(DraftCell(form, "", (), False, [Voice(each, each.root) for each in in_order]))

    def _lay_out(self, cell: DraftCell) -> Template:
        slot = cell.slot
        if len(self.cells) >= MOST_FIELDS:
            raise TooLargeError(f"an object may have {MOST_FIELDS:,} fields, counting those of each item of a list")
        if not isinstance(slot, ObjectSlot) or slot.may_be_none:
            self.cells.append(cell)
        if isinstance(slot, ValueSlot):
            cell.said = cell.said or next(filter(None, (_value(slot, voice.saying) for voice in cell.voices)), None)
            return cell
        led = next((voice.saying for voice in cell.voices if voice.reply is self.leader), None)
        if slot.nullable and _is_null(led):
            cell.said = led.value if isinstance(led, Default) else _NULL
        return self._list(cell, slot, led) if isinstance(slot, ListSlot) else self._object(cell, slot)

    def _object(self, cell: DraftCell, slot: ObjectSlot) -> Template:
        is_none = cell.said is not None
        objects = [(reply, said) for reply, said in cell.voices if isinstance(said, SaidObject) and not is_none]
        if objects:
            cell.said = Value(PRESENT, None, None)
        members: dict[str, Template] = {}
        for name, member in slot.members.items():
            path = f"{cell.path}.{name}" if cell.path else name
            sayings = [(reply, self._member(said, member, path)) for reply, said in objects]
            inner = DraftCell(
                member.slot,
                path,
                (*cell.location, member.keys[0]),
                cell.is_filler or is_none,
                [Voice(reply, saying) for reply, saying in sayings if saying is not None],
                said=_NULL if is_none else None,
                reach=cell.reach,
            )
            members[member.keys[0]] = self._lay_out(inner)
        return cell if is_none else members

    def _member(self, said: SaidObject, member: ObjectField, path: str) -> Saying | Default | None:
        for key in member.keys:
            if key in said.members:
                return said.members[key]
        if not said.is_whole:  # it may have been still to come
            return None
        if path not in self.defaults:
            self.defaults[path] = _default(member)
        return self.defaults[path]

    def _list(self, cell: DraftCell, slot: ListSlot, led: Saying | Default | None) -> Template:
        positions: list[int] = []
        self.positions[slot].append(positions)
        if cell.said is not None:
            return cell
        leading = led if isinstance(led, SaidList) else SaidList([], is_whole=False)
        length = len(leading.items)
        if leading.is_whole:
            cell.said = Value(str(length), [], b"[]")
        agreeing = [
            (reply, _in_order_of(leading, said))
            for reply, said in cell.voices
            if isinstance(said, SaidList) and _may_have(said, length)
        ]
        items, reach = [], cell.reach
        # A list that was cut off gets one more item of which nothing is known, so that no sum over it is enforced.
        for at in range(length + (not leading.is_whole)):
            positions.append(self._used[slot])
            self._used[slot] += 1
            voices = [Voice(reply, sayings[at]) for reply, sayings in agreeing if at < len(sayings)]
            inner = DraftCell(
                slot.item, f"{cell.path}[{at}]", (*cell.location, at), cell.is_filler or at == length, voices
            )
            if 0 < at < length and self.leader and self.leader.tokens and (end := end_of(leading.items[at - 1])):
                reach *= self.leader.tokens.punctuation(end)
            inner.reach = reach
            self.shares_of_items[inner.path] = (at + 0.5) / max(length, 1)
            items.append(self._lay_out(inner))
        return items

    @property
    def shape(self) -> Hashable:
        return tuple((cell.path, cell.said and cell.said.label) for cell in self._containers())

    @property
    def gaps(self) -> int:
        """How many of its lists and optional objects the leader left unfinished."""
        return sum(cell.said is None and not cell.is_filler for cell in self._containers())

    def _containers(self) -> Iterator[DraftCell]:
        return (cell for cell in self.cells if not isinstance(cell.slot, ValueSlot))

    def find_candidates(self, text: str | None) -> None:
        fields = [cell for cell in self.cells if isinstance(cell.slot, ValueSlot) and cell.voices]
        self.source = source = None if text is None else Source(text, [cell.said for cell in fields if cell.said])
        near = self._places(source, fields) if source else {}
        for cell in self.cells:
            slot = cell.slot
            if not isinstance(slot, ValueSlot) or cell.is_filler:
                cell.candidates.share([cell.said] if cell.said else [], _chance_of_container(cell))
            elif source and cell in near:
                in_source = source.candidates(slot, cell.said, near[cell])
                by_replies = _pooled(slot, cell.voices, list(in_source.values.values()))
                cell.candidates = with_source(by_replies, in_source, source.support(slot, cell.said))
            else:
                cell.candidates = _pooled(slot, cell.voices, [])

    def _places(self, source: Source, fields: list[DraftCell]) -> dict[DraftCell, list[float]]:
        """For each field that the source has candidates for, where in it the field is expected."""
        by_item: dict[str, list[tuple[DraftCell, ValueSlot]]] = defaultdict(list)
        for cell in fields:
            if isinstance(cell.slot, ValueSlot) and source.serves(cell.slot):
                by_item[cell.item].append((cell, cell.slot))
        places = {cell: source.places_of_field(slot, cell.said) for cell, slot in by_item.pop("", [])}
        for item, members in by_item.items():
            place = source.place_of_item([(slot, cell.said) for cell, slot in members], self.shares_of_items[item])
            places.update({cell: [place] for cell, _ in members})
        return places

    def explained_by(self, labels: Mapping[DraftCell, str | None]) -> int:
        """How many of the values in the source an answer accounts for."""
        if self.source is None:
            return 0
        values = [(cell.slot, label) for cell, label in labels.items() if label is not None]
        return self.source.explained_by([(slot, label) for slot, label in values if isinstance(slot, ValueSlot)])

    def as_said(self) -> dict[str, tuple[str | None, Any]]:
        """By path, the label and the value of each field as the leader has it. One that is not valid has no label."""
        said: dict[str, tuple[str | None, Any]] = {}
        for cell in (each for each in self.cells if not each.is_filler):
            led = next((voice.saying for voice in cell.voices if voice.reply is self.leader), None)
            value = cell.slot.parse(led.json) if isinstance(led, Said) and isinstance(cell.slot, ValueSlot) else None
            if value or (isinstance(led, Default) and (value := led.value)):
                said[cell.path] = value.label, value.typed
            elif isinstance(led, Said) and not isinstance(cell.slot, ValueSlot) and cell.said == _NULL:
                said[cell.path] = NONE, None
            elif isinstance(led, Said):
                said[cell.path] = None, _as_written(led.json)
        return said


def drafts_of(form: ObjectSlot, replies: Sequence[Reply]) -> list[Draft]:
    """The drafts that compete, with no candidates yet; the one with most weight is first."""
    by_shape: dict[Hashable, Draft] = {}
    defaults: Defaults = {}
    for reply in replies:
        alone = Draft(form, reply, [reply], defaults)
        alone.weight = 0.0
        by_shape.setdefault(alone.shape, alone).weight += reply.weight
    if not by_shape:
        return [Draft(form, None, [])]
    # An unfinished list escapes the rules that a whole one must keep, so it would win an unfair contest.
    competing = [draft for draft in by_shape.values() if not draft.gaps]
    competing = competing or [min(by_shape.values(), key=lambda draft: (draft.gaps, -len(draft.cells)))]
    competing.sort(key=lambda draft: -draft.weight)
    if len(replies) == 1:
        return competing
    drafts = []
    for alone in competing[:MOST_DRAFTS]:
        drafts.append(Draft(form, alone.leader, replies, defaults))
        drafts[-1].weight = alone.weight
    return drafts


def _is_null(saying: Saying | Default | None) -> bool:
    return saying.value.typed is None if isinstance(saying, Default) else getattr(saying, "json", b"") == b"null"


def _default(member: ObjectField) -> Saying | Default | None:
    if member.info.is_required():
        return None
    try:
        default = member.info.get_default(call_default_factory=True, validated_data={})
    except LookupError:  # its factory reads the other fields
        return None
    if member.info.default_factory and isinstance(member.slot, ValueSlot):
        # Left to Pydantic, the factory would run again, and the object could differ from its fields.
        made = member.slot.parse(to_json(default, serialize_unknown=True))
        if made and made.typed == default:
            return Default(made)
    if default is None or isinstance(member.slot, ValueSlot):
        return Default(Value(label_of(default), default, None))
    return saying_of(default)


def _value(slot: ValueSlot, saying: Saying | Default) -> Value | None:
    if isinstance(saying, Default):
        return saying.value
    return next(iter(readings_of(slot, saying.json)), None) if isinstance(saying, Said) else None


def _as_written(json: bytes) -> Any:
    try:
        return from_json(json)
    except ValueError:
        return text_of(json)


def _may_have(said: SaidList, length: int) -> bool:
    return len(said.items) == length or (not said.is_whole and len(said.items) < length)


def _in_order_of(leading: SaidList, other: SaidList) -> list[Saying]:
    """Another reply's items, each in the place of the leader's that it has most in common with."""
    if other is leading or len(other.items) != len(leading.items) or len(other.items) < 2:
        return other.items
    from scipy.optimize import linear_sum_assignment

    ours, theirs = ([set(_leaves(item, "")) for item in each.items] for each in (leading, other))
    if ours == theirs:
        return other.items
    in_common = np.array([[len(mine & each) for each in theirs] for mine in ours]) + np.eye(len(ours)) / 2
    return [other.items[at] for at in linear_sum_assignment(in_common, maximize=True)[1]]


def _leaves(saying: Saying, key: str) -> Iterator[tuple[str, bytes]]:
    if isinstance(saying, Said):
        yield key, saying.json
    elif isinstance(saying, SaidObject):
        for inner, member in saying.members.items():
            yield from _leaves(member, f"{key}.{inner}")


def _pooled(slot: ValueSlot, voices: Sequence[Voice], in_source: Sequence[Value]) -> Candidates:
    """The mean of the replies that reach this field."""
    pooled = Candidates()
    total = sum(voice.reply.weight for voice in voices)
    for reply, saying in voices:
        if isinstance(saying, Default):
            pooled.add(saying.value, reply.weight / total)
        elif isinstance(saying, Said):
            own = by_reply(slot, saying, reply.tokens, in_source)
            for label, chance in own.chances.items():
                pooled.add(own.values[label], chance * reply.weight / total)
    return pooled


def _chance_of_container(cell: DraftCell) -> float:
    """How sure the leader's tokens were of a list's length, or that a list or an object is null."""
    for reply, saying in cell.voices[:1]:
        if reply.tokens and isinstance(saying, SaidList) and saying.closed_at is not None:
            marks = [*filter(None, map(end_of, saying.items[:-1])), saying.closed_at]
            return math.prod(map(reply.tokens.punctuation, marks))
        if reply.tokens and isinstance(saying, Said) and saying.span:
            return reply.tokens.value(saying.span, True)[0]
    return 1.0
