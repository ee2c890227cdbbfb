"""Find the JSON objects in a reply's text, however they are wrapped or cut off, and where each value stands.

Pydantic's parser reads partial JSON, but does not say where anything stood. So it is given a skeleton, in which each
key and value is replaced by its number. One value that is malformed then spoils no other.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json, to_json

from ...base.errors import TooLargeError
from ...decoding.inputs.tokens import answer_start

MOST_BYTES = 1_000_000
MOST_DEPTH = 50
_MOST_OBJECTS = 20  # that are looked at in one text
_CLOSED = -1  # the last thing in each list or object of a skeleton that the reply did close

_STRING = rb""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ENDS = rb"(?=[ \t]*(?:[,}\]\r\n]|//))"
# After a key, a malformed value runs to the next delimiter, so that no part of `1,200` or `2 * 35` passes for it.
_PIECE = re.compile(
    rb"(?:[\s,]|//[^\n]*)*+(?:"
    rb"(?P<bracket>[\[\]{}])"
    rb"|(?P<key>%(string)s|\w++)\s*(?P<colon>:)\s*+(?:"
    rb"(?=[\[{])"
    rb"|(?P<text>%(string)s)(?:%(ends)s|\s*\Z|\s*(?=(?:%(string)s)\s*:))"
    rb"|(?P<bare>(?:(?:%(string)s)|(?![\"']))(?:[^,}\]\r\n/]|,(?=\d)|/(?!/))*+)%(ends)s)"
    rb"|(?P<item>%(string)s|[^\s,:\[\]{}\"']++)%(ends)s"
    rb")" % {b"string": _STRING, b"ends": _ENDS},
    re.DOTALL,
)
_OPENING = re.compile(rb"""\{\s*(?:["'}]|\w+\s*:|//)""")
_FENCE = re.compile(rb"```\w*\s*\Z")
_PYTHON = {b"True": b"true", b"False": b"false", b"None": b"null"}


class ByteRange(NamedTuple):
    """This is where a value stands among the bytes of a reply."""

    lead: int  # the colon, comma or bracket before it
    start: int
    end: int


@dataclass
class Said:
    """A single value of a reply."""

    json: bytes  # as it was written, so it may be malformed
    span: ByteRange | None = None  # among the reply's tokens, if it has any
    chances: dict[bytes, float] | None = None  # by JSON, where the reply gave probabilities


@dataclass
class SaidList:
    """A list of a reply."""

    items: list["Saying"]
    is_whole: bool = True
    closed_at: int | None = None  # among the reply's tokens, if it has any


@dataclass
class SaidObject:
    """An object of a reply."""

    members: dict[str, "Saying"]
    is_whole: bool = True
    closed_at: int | None = None


Saying: TypeAlias = Said | SaidList | SaidObject


def objects_in(text: bytes, keys: Collection[str]) -> list[SaidObject]:
    """The objects that have most of these keys. Several that have as many, such as drafts, are given last first."""
    if len(text) > MOST_BYTES:
        raise TooLargeError(f"a reply may have {MOST_BYTES:,} bytes of text, not {len(text):,}")
    # A reply that is an object has no reasoning before it, whatever tags its strings may hold.
    position = 0 if text.lstrip().startswith(b"{") else answer_start(text)
    found: list[tuple[tuple[int, bool], SaidObject]] = []
    for _ in range(_MOST_OBJECTS):
        opening = None if position is None else _OPENING.search(text, position)
        if not opening:
            break
        skeleton = _Skeleton(text, opening.start())
        said = skeleton.document()
        assert isinstance(said, SaidObject)
        known = sum(key in keys for key in said.members)
        is_fenced = bool(_FENCE.search(text[max(opening.start() - 20, 0) : opening.start()]))
        if known or (said.is_whole and not said.members and text.strip() == text[opening.start() : skeleton.end]):
            found.append(((known, is_fenced), said))
        position = skeleton.end if known else opening.start() + 1  # the answer may be inside a wrapper
        if known and not said.is_whole:  # what follows is more of the same object
            break
    best = max((rank for rank, _ in found), default=None)
    return [said for rank, said in reversed(found) if rank == best]


def end_of(saying: Saying) -> int | None:
    """The place just after it among the reply's tokens, if it has one."""
    if isinstance(saying, Said):
        return saying.span.end if saying.span else None
    return None if saying.closed_at is None else saying.closed_at + 1


def saying_of(value: object) -> Saying:
    """A Python value, as if a reply with no tokens had said it."""
    wrapper = _Skeleton(to_json([value], serialize_unknown=True), 0).document()
    assert isinstance(wrapper, SaidList)
    move_spans(wrapper, None)
    return wrapper.items[0]


def move_spans(saying: Saying, twin: Saying | None) -> None:
    """Give the values of a reply's text the places of those that its tokens spell, or none."""
    match saying:
        case Said():
            saying.span = twin.span if isinstance(twin, Said) else None
        case SaidList(items):
            is_alike = isinstance(twin, SaidList) and len(twin.items) == len(items)
            saying.closed_at = twin.closed_at if isinstance(twin, SaidList) and is_alike else None
            for at, item in enumerate(items):
                move_spans(item, twin.items[at] if isinstance(twin, SaidList) and is_alike else None)
        case SaidObject(members):
            saying.closed_at = twin.closed_at if isinstance(twin, SaidObject) else None
            twins = twin.members if isinstance(twin, SaidObject) else {}
            for key, member in members.items():
                move_spans(member, twins.get(key))


class _Skeleton:
    """The list or object that starts at some place in a text, as far as it can be read."""

    def __init__(self, text: bytes, start: int) -> None:
        self._text = text
        self._values: list[Said] = []  # and keys
        self.end = start
        self._pieces = list(self._read())

    def _read(self) -> Iterator[str]:
        depth = 0
        while piece := _PIECE.match(self._text, self.end):
            self.end = piece.end()
            bracket = piece["bracket"]
            if bracket in (b"[", b"{"):
                depth += 1
                if depth > MOST_DEPTH:
                    raise TooLargeError(f"a reply may be nested {MOST_DEPTH} deep")
                yield bracket.decode()
            elif bracket:
                depth -= 1
                mark = _CLOSED - piece.start("bracket")  # which also says where it was closed
                closer = f"{mark}]" if bracket == b"]" else f'"":{mark}}}'
                yield closer + "," * bool(depth)
                if not depth:
                    return
            elif piece["key"]:
                yield f'"{self._add(piece, "key", 0)}":'
                for group in (name for name in ("text", "bare") if piece[name] is not None):
                    yield f"{self._add(piece, group, piece.start('colon'))},"
            else:
                lead = piece.start("item") - 1
                while self._text[lead : lead + 1].isspace():
                    lead -= 1
                yield f"{self._add(piece, 'item', lead)},"

    def _add(self, piece: re.Match[bytes], group: str, lead: int) -> int:
        written = piece[group].rstrip()
        start = piece.start(group)
        self._values.append(Said(as_json(written), ByteRange(lead, start, start + len(written))))
        return len(self._values) - 1

    def _parsed(self, pieces: int) -> Any:
        with suppress(ValueError):
            return from_json("".join(self._pieces[:pieces]), allow_partial=True)
        return None

    def document(self) -> Saying:
        parsed = self._parsed(len(self._pieces))
        if parsed is None:  # read up to the first piece that is out of place
            faulty = bisect_left(range(len(self._pieces) + 1), True, 1, key=lambda size: self._parsed(size) is None)
            parsed = self._parsed(faulty - 1)
        return self._saying(parsed)

    def _saying(self, part: Any) -> Saying:
        if isinstance(part, int | str):  # a mark or a key that stands where a value should is no value
            return self._values[part] if isinstance(part, int) and part > _CLOSED else Said(b"")
        if isinstance(part, list):
            if part and isinstance(part[-1], int) and part[-1] <= _CLOSED:
                return SaidList(list(map(self._saying, part[:-1])), closed_at=_CLOSED - part[-1])
            return SaidList(list(map(self._saying, part)), is_whole=False)
        members: dict[str, Saying] = {}
        for number, inner in part.items():
            if number:
                key = text_of(self._values[int(number)].json)
                members[key] = _with_repeat(members.get(key), self._saying(inner))
        return SaidObject(members, closed_at=_CLOSED - part[""]) if "" in part else SaidObject(members, is_whole=False)


def _with_repeat(earlier: Saying | None, later: Saying) -> Saying:
    """A key that an object repeats with another value has two readings, and neither is dropped."""
    if earlier is None:
        return later
    if not (isinstance(earlier, Said) and isinstance(later, Said)):
        return Said(b"")
    readings = dict.fromkeys([later.json, *(earlier.chances or [earlier.json])])
    if len(readings) == 1:
        return earlier
    return Said(later.json, chances=dict.fromkeys(readings, 1 / len(readings)))


def as_json(written: bytes) -> bytes:
    """A value with the slips mended that have one reading: Python's spellings, and line breaks inside a string."""
    if len(written) > 1 and written[:1] == written[-1:] == b"'":
        inner = re.sub(
            rb"""\\.|\"""", lambda found: {b"\\'": b"'", b'"': b'\\"'}.get(found[0], found[0]), written[1:-1]
        )
        written = b'"' + inner + b'"'
    if written.startswith(b'"'):
        return re.sub(rb"[\x00-\x1f]", lambda found: b"\\u%04x" % ord(found[0]), written)
    return _PYTHON.get(written, written)


def text_of(json: bytes) -> str:
    """What a string holds, or anything else as it was written."""
    if json.startswith(b'"'):
        with suppress(ValueError):
            return str(from_json(json))
    return json.decode(errors="replace")
