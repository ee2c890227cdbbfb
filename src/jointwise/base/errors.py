"""The errors and the warning that jointwise raises, and helpers to word them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_MOST_CANDIDATES = 20_000
_MOST_LISTED = 8
# Control characters, and those that reorder or break a line.
STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class JointwiseError(Exception):
    """The base of every error that jointwise raises on purpose."""


class SchemaError(JointwiseError, ValueError):
    """The schema or one of its rules is malformed."""


class InputError(JointwiseError, ValueError):
    """Scores, gold labels or options are malformed, or do not fit the schema."""


class TooLargeError(JointwiseError, ValueError):
    """The problem is past a documented size limit."""


class JointwiseWarning(UserWarning):
    """Something is probably a mistake, though the answers are valid."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional library: if it is missing, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        message = f"jointwise.{extra} needs {error.name}. In your copy of jointwise, run: {command}"
        raise ModuleNotFoundError(message, name=error.name) from None


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted."""
    shown = [repr(name) for name in islice(names, _MOST_LISTED + 1)]
    return ", ".join(shown[:_MOST_LISTED]) + (", ..." if len(shown) > _MOST_LISTED else "")


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not known, with the nearest name or else the choices."""
    candidates = [str(candidate) for candidate in islice(known, _MOST_CANDIDATES)]
    folded = {candidate.casefold(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    start = f"unknown {'label' if what == 'label label' else what} {str(name)!r}"  # a decision is often called label
    if nearest:
        return f"{start}; did you mean {folded[nearest[0]]!r}?"
    return f"{start}; expected one of {listing(candidates)}" if candidates else start


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot steer a terminal."""
    return STEERING.sub(lambda match: ascii(match[0])[1:-1], text)


def first_repeat(names: Iterable[str]) -> str | None:
    """The first name that occurs twice."""
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
