"""Axes, whose sizes are free, fixed or tied to another axis."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..base.errors import InputError, SchemaError, unknown
from .document import text, within

_TIE = re.compile(r"(.+?)(?:\s*([+-])\s*(\d+))?")
_MOST_DIGITS = 9


class _Size(NamedTuple):
    """This is an axis's size, as a number or as an offset from another's."""

    base: str | None  # a free axis, or None for a fixed size
    offset: int


def _number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise SchemaError(f"{digits:.30} is too large for a size, which has at most {_MOST_DIGITS} digits")
    return int(digits)


class Axes:
    """These are a schema's axes, whose sizes are free, fixed or tied."""

    def __init__(self, used: Iterable[str], declared: Mapping[object, object]) -> None:
        ties = {str(name): tie for name, tie in declared.items()}
        self.names = tuple(dict.fromkeys([*used, *ties]))
        self._sizes = {}
        for name in self.names:
            with within(f"axis {name!r}", ties.get(name)):
                self._sizes[name] = self._resolve(name, ties)
        self.free = tuple(name for name in self.names if name not in ties)

    def _resolve(self, name: str, ties: Mapping[str, object]) -> _Size:
        offset = 0
        for _ in range(len(ties) + 1):
            if name not in ties:
                return _Size(name, offset)
            tie = text(ties[name], "the size").strip()
            if tie.isdecimal():
                return _Size(None, offset + _number(tie))
            if tie not in self.names and re.fullmatch(r"[-+]?\.?\d[\d.,_eE+-]*", tie):
                raise SchemaError(f"a size is a whole number from 0 up, in plain digits, not {tie}")
            match = _TIE.fullmatch(tie)
            if not match or match[1] not in self.names:
                problem = unknown("axis", match[1] if match else tie, self.names)
                raise SchemaError(f"{problem} (a size is a number, an axis, or an axis plus or minus a number)")
            name = match[1]
            offset = offset + ((-1 if match[2] == "-" else 1) * _number(match[3]) if match[2] else 0)
        raise SchemaError("its size is tied to itself")

    def offsets(self, free: str) -> dict[str, int]:
        """A free axis and those that are tied to it, with how much longer each is."""
        return {name: offset for name, (base, offset) in self._sizes.items() if base == free}

    def base(self, axis: str) -> str | None:
        """The free axis that it is, or is tied to; None if its size is fixed."""
        return self._sizes[axis].base

    def fit(self, seen: Iterable[tuple[str, int, str]], unseen: Mapping[str, int] | None = None) -> dict[str, int]:
        """Every axis's size, from triples of an axis, its size and its source. The rest are `unseen`, or empty."""
        if not self.names:
            return {}
        bases: dict[str | None, tuple[int, str]] = {None: (0, "the schema")}
        for axis, size, source in seen:
            base, offset = self._sizes[axis]
            known, witness = bases.setdefault(base, (size - offset, source))
            if known + offset != size or known < 0:
                wanted = f"{witness} makes it {known + offset}" if known >= 0 else f"it is at least {offset}"
                raise InputError(f"{source} has {size} along the axis {axis!r}, but {wanted}")
        return {
            axis: unseen[axis] if unseen and base not in bases else max(bases.get(base, (0,))[0] + offset, 0)
            for axis, (base, offset) in self._sizes.items()
        }
