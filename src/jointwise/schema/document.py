"""Read a YAML or JSON file into values that remember their lines, and check the types of a schema's plain values."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from ..base.errors import SchemaError, TooLargeError, first_repeat, unknown

MOST_CHARACTERS = 10_000_000
_MOST_EXPANDED = 2 * MOST_CHARACTERS  # once aliases are written out
_MOST_DEPTH = 100

Part = TypeVar("Part")


class Text(str):
    """A scalar exactly as typed, so that `no`, `007` and `None` stay labels."""

    line = 0
    is_null = False  # unquoted and empty, `~` or `null`: no value, except where a label is expected
    is_merge = False  # YAML's key `<<`, which takes in the entries of other mappings


class Located(SchemaError):
    """An error that already says where in the schema it is."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def line_of(*values: object) -> int:
    """The line of the first value that came from a file; for a mapping or list, that of its first entry."""
    for value in values:
        first = next(iter(value), None) if isinstance(value, dict | list) else value
        if isinstance(first, Text):
            return first.line
    return 0


def place(path: Path | None, line: int) -> str:
    """The start of a message: file and line, as far as they are known."""
    return f"{path}{f', line {line}' if line else ''}: " if path else ""


@contextmanager
def within(part: str, *values: object) -> Iterator[None]:
    """Say which part of the schema any error from the block is about."""
    try:
        yield
    except SchemaError as error:
        raise Located(f"{part}: {error}", getattr(error, "line", 0) or line_of(*values)) from None


def read_document(path: Path, encoding: str) -> object:
    try:
        with path.open(encoding=encoding) as file:
            text = file.read(MOST_CHARACTERS + 1).removeprefix("\ufeff")
    except UnicodeError:
        advice = f"save it as UTF-8, or give its encoding as in --encoding {path.name}=cp1252"
        raise SchemaError(f"the file is not {encoding.upper()} text; {advice}") from None
    except OSError as error:
        raise SchemaError(f"cannot read the schema: {error.strerror}") from None
    if len(text) > MOST_CHARACTERS:
        raise TooLargeError(f"{path} is longer than {MOST_CHARACTERS:,} characters; move long lists to tables")
    loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    if path.suffix.lower() == ".json":
        # JSON is YAML, but for indenting with tabs and for the surrogate pairs that the C parser refuses.
        text, loader = text.replace("\t", " "), yaml.BaseLoader
    try:
        events = yaml.parse(text, loader)
        reader = _EventReader(events)
        documents = [reader.value(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise Located(f"malformed file: {error.problem}{_hint(text, line, error)}", line) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise SchemaError(f"malformed file: {str(error).splitlines()[0]}") from None
    documents = [document for document in documents if document != ""]
    if len(documents) != 1:
        raise SchemaError(f"expected one schema, found {len(documents)}")
    return documents[0]


def _hint(text: str, line: int, error: Exception) -> str:
    nearby = "".join(text.split("\n")[max(line - 2, 0) : line])
    if "\t" in nearby or "\xa0" in nearby:
        return " (YAML takes only plain spaces here, not tabs or no-break spaces)"
    if "block" in str(error) or "mapping values" in str(error):
        return " (check the indent; text that starts with a quote or bracket, or holds ': ', needs quotes around it)"
    return ""


class _Anchored(NamedTuple):
    """This is a YAML anchor's value, with how large and how deep it is."""

    value: object
    size: int
    height: int


class _EventReader:
    """This builds values from YAML's events.

    Aliases share their anchor's value, but count in full towards the limits, since later steps walk them.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._size = self._deepest = 0

    def value(self, event: Any, depth: int) -> object:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            anchored = self._anchors.get(str(event.anchor))
            if anchored is None:
                raise Located(f"no finished value is called &{event.anchor}; quote text that starts with *", line)
            self._grow(anchored.size, depth + anchored.height, line)
            return anchored.value
        if event.tag:
            raise Located(f"YAML takes {event.tag!r} for a tag; write `not` as a word, or quote the text", line)
        size, deepest, self._deepest = self._size, self._deepest, depth
        self._grow(1 + len(getattr(event, "value", "")), depth, line)
        value = _scalar(event, line) if isinstance(event, yaml.ScalarEvent) else self._collection(event, depth, line)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _grow(self, size: int, depth: int, line: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > _MOST_DEPTH:
            raise Located(f"the file is nested more than {_MOST_DEPTH} deep", line)
        if self._size > _MOST_EXPANDED:
            raise Located(f"with its aliases written out, the file is longer than {_MOST_EXPANDED:,} characters", line)

    def _collection(self, event: Any, depth: int, line: int) -> object:
        entries = []
        while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
            entries.append(self.value(inner, depth + 1))
        return entries if isinstance(event, yaml.SequenceStartEvent) else _mapping(entries, line)


def _scalar(event: Any, line: int) -> Text:
    text = Text(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
    text.line = line
    text.is_null = not event.style and text in ("", "~", "null")
    text.is_merge = not event.style and text == "<<"
    return text


def _mapping(entries: list[object], line: int) -> dict[str, object]:
    mapping: dict[str, object] = {}
    merged: dict[str, object] = {}
    for key, value in zip(entries[::2], entries[1::2], strict=True):
        if not isinstance(key, Text):
            raise Located("a key must be plain text", line)
        if key in mapping:
            raise Located(f"the key {str(key)!r} is there twice", key.line)
        sources: list[Any] = value if isinstance(value, list) else [value]
        if key.is_merge and sources and all(isinstance(source, dict) for source in sources):
            for source in sources:
                merged |= {name: entry for name, entry in source.items() if name not in merged}
        else:
            mapping[key] = value
    return merged | mapping


def is_null(value: object) -> bool:
    return value is None or getattr(value, "is_null", False) is True


def mapping(value: object, what: str) -> Mapping[Any, Any]:
    if is_null(value):
        return {}
    if not isinstance(value, dict | Mapping):
        raise Located(f"{what} must be a mapping of names to values", line_of(value))
    return value


def listed(value: Any, what: str) -> list[Any]:
    if is_null(value):
        return []
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable):
        raise Located(f"{what} must be a list", line_of(value))
    return list(value)


def text(value: object, what: str) -> str:
    if not isinstance(value, str) and isinstance(value, Mapping | list | tuple):
        raise Located(f"{what} must be text; quote it if it starts with a bracket", line_of(value))
    if not str(value):
        raise Located(f"{what} is empty", line_of(value))
    return str(value)


def distinct_names(value: object, what: str) -> tuple[str, ...]:
    entry = f"an entry of {what}"
    names = tuple([name if type(name) is str and name else text(name, entry) for name in listed(value, what)])
    if repeated := first_repeat(names):
        raise Located(f"{what} has {repeated!r} twice", line_of(value))
    return names


def choice(value: object, what: str, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise Located(unknown(what, value, options), line_of(value))
    return str(value)


def least_other(value: Any, default: float) -> float | None:
    """The key `other`: the least probability of *something else*, or None if it says that the lists are complete."""
    if value is None:
        return default
    if isinstance(value, str) and value == "none":
        return None
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= float(value) < 1:
            return float(value)
    raise Located(f"`other` is a probability from 0 up to but not including 1, or none; not {value!r}", line_of(value))


def known_keys(value: object, what: str, keys: Iterable[str]) -> dict[str, Any]:
    """The entries that have a value. A key that is not among `keys` is an error."""
    entries = mapping(value, what)
    for key in entries:
        if key not in keys:
            raise Located(unknown("key", key, keys), line_of(key))
    return {str(key): entry for key, entry in entries.items() if not is_null(entry)}


@functools.cache
def _fields_by_key(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name.rstrip("_"): field for field in dataclasses.fields(kind)}


def as_part(kind: type[Part], value: object) -> Part:
    """A Decision, Rule, Factor or Hierarchy, from itself or from its keys in the file format."""
    if isinstance(value, kind):
        return value
    fields = _fields_by_key(kind)  # type: ignore[arg-type]
    entries = known_keys(value, "it", fields)
    for key, entry in mapping(value, "it").items():
        # An `if` or a `penalty` that was never filled in must not quietly change what the rule means.
        if isinstance(entry, str) and not entry:
            raise Located(f"`{key}` is empty", line_of(key))
    for key, field in fields.items():
        if field.default is dataclasses.MISSING and key not in entries:
            raise SchemaError(f"the key {key!r} is missing")
    return kind(**{fields[key].name: entry for key, entry in entries.items()})
