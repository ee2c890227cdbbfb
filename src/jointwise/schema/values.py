"""Check the type of a schema's plain values, which arrive from files as text and from Python as anything."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ..base.errors import SchemaError, first_repeat, unknown
from .document import Located, line_of

Part = TypeVar("Part")


def is_null(value: object) -> bool:
    return value is None or getattr(value, "is_null", False) is True


def mapping(value: object, what: str) -> Mapping[Any, Any]:
    if is_null(value):
        return {}
    if not isinstance(value, Mapping):
        raise Located(f"{what} must be a mapping of names to values", line_of(value))
    return value


def listed(value: Any, what: str) -> list[Any]:
    if is_null(value):
        return []
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable):
        raise Located(f"{what} must be a list", line_of(value))
    return list(value)


def text(value: object, what: str) -> str:
    if isinstance(value, Mapping | list | tuple):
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
