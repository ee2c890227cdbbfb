"""Which tag may start, follow another, and end a sequence under BIO and BIOES."""

from collections.abc import Sequence
from typing import NamedTuple

from ...base.errors import SchemaError

# BILOU is BIOES under other letters.
_ROLES = {"bio": {"B": "B", "I": "I"}, "bioes": {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}}


class Tagging(NamedTuple):
    first: frozenset[int]
    pairs: list[tuple[int, int]]
    last: frozenset[int]


def tagging(scheme: str, labels: Sequence[str]) -> Tagging:
    tags = [_split(scheme, label) for label in labels]
    continuing = {code for code, (role, _) in enumerate(tags) if role in "IE"}
    open_ended = {code for code, (role, _) in enumerate(tags) if role in "BI"}
    unfinished = open_ended if scheme == "bioes" else set()
    codes = range(len(tags))
    pairs = [
        (before, after)
        for before in codes
        for after in codes
        if (
            before in open_ended and tags[before][1] == tags[after][1]
            if after in continuing
            else before not in unfinished
        )
    ]
    return Tagging(frozenset(codes) - continuing, pairs, frozenset(codes) - unfinished)


def _split(scheme: str, label: str) -> tuple[str, str]:
    """The role and the type. Only the first hyphen separates them: types may hold more."""
    if label == "O":
        return "O", ""
    roles = _ROLES[scheme]
    if label[:1] not in roles or label[1:2] not in ("", "-", "_"):
        forms = ", ".join(f"{letter}-type" for letter in scheme.upper().replace("O", ""))
        raise SchemaError(f"{scheme}() cannot read the tag {label!r}; expected O, {forms}")
    return roles[label[0]], label[2:]
