"""Read a YAML or JSON file into mappings, lists and text that remembers its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..errors import SchemaError

_MOST_DEPTH = 100


class Text(str):
    """A scalar exactly as typed, so that `no`, `007` and `None` stay labels."""

    line = 0
    is_null = False  # unquoted and empty, `~` or `null`: no value, except where a label is expected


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


def read_document(path: Path) -> object:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SchemaError("the file is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SchemaError(f"cannot read the schema: {error.strerror}") from None
    loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    if path.suffix.lower() == ".json":
        # JSON is YAML, but for indenting with tabs and for the surrogate pairs that the C parser refuses.
        text, loader = text.replace("\t", " "), yaml.BaseLoader
    try:
        events = yaml.parse(text, loader)
        documents = [_value(next(events), events, 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]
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


def _value(event: Any, events: Iterator[Any], depth: int) -> object:
    line = event.start_mark.line + 1
    if isinstance(event, yaml.AliasEvent):
        raise Located("YAML aliases are not supported; write the value out, or take labels from a table", line)
    if event.tag:
        raise Located(f"YAML takes {event.tag!r} for a tag; write `not` as a word, or quote the text", line)
    if depth > _MOST_DEPTH:
        raise Located(f"the file is nested more than {_MOST_DEPTH} deep", line)
    if isinstance(event, yaml.ScalarEvent):
        text = Text(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        text.line, text.is_null = line, not event.style and text in ("", "~", "null")
        return text
    entries = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        entries.append(_value(inner, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return entries
    mapping: dict[str, object] = {}
    for key, value in zip(entries[::2], entries[1::2], strict=True):
        if not isinstance(key, Text):
            raise Located("a key must be plain text", line)
        if key in mapping:
            raise Located(f"the key {str(key)!r} is there twice", key.line)
        mapping[key] = value
    return mapping
