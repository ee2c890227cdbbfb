"""Find the parents in a list of codes, such as NAICS, ICD-10 or IAB: each is the longest other code that begins one."""

import re
from collections.abc import Collection
from typing import NamedTuple

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)")


class _Range(NamedTuple):
    """A code such as `31-33` or `A00-A09`, which stands for every code that starts with one in between."""

    low: str
    high: str

    def covers(self, other: "_Range") -> bool:
        width = len(self.low)
        is_inside = self.low <= other.low[:width] and other.high[:width] <= self.high
        return is_inside and len(other.low) >= width


def parents_of(codes: Collection[str]) -> dict[str, str]:
    """Each code's parent, or "" for a top one."""
    known = set(codes)
    ranges = _ranges(codes)
    plain = known - ranges.keys()
    whole_numbers = _has_whole_numbers(plain)
    parents = {}
    for code in codes:
        starts = [] if code in ranges else _starts(code, plain)
        starts = [start for start in starts if not (whole_numbers and _splits_a_number(start, code))]
        parents[code] = starts[0] if starts else _narrowest_range(code, ranges)
    return parents


def _starts(code: str, known: Collection[str]) -> list[str]:
    """The known codes that begin this one, the longest first."""
    return [code[:length] for length in range(len(code) - 1, 0, -1) if code[:length] in known]


def _splits_a_number(start: str, code: str) -> bool:
    return start[-1].isdigit() and code[len(start)].isdigit()


def _has_whole_numbers(codes: Collection[str]) -> bool:
    """Whether numbers count siblings, so that IAB10 follows IAB9. Otherwise each digit is a level, as in A00.01.

    They do if hyphens part them, if a code goes on both with a mark and with a digit, or if they count up from 1.
    """
    pairs = [(start, code) for code in codes for start in _starts(code, codes)]
    marks = [(start, code[len(start)]) for start, code in pairs if not code[len(start)].isalnum()]
    if any(mark == "-" for _, mark in marks):
        return True
    extended = {start for start, code in pairs if _splits_a_number(start, code)}
    if any(start in extended for start, _ in marks):
        return True
    numbered = filter(None, map(_LAST_NUMBER.fullmatch, codes))
    return all(match[2] == "1" or f"{match[1]}{int(match[2]) - 1}" in codes for match in numbered)


def _ranges(codes: Collection[str]) -> dict[str, _Range]:
    """The codes with a hyphen, if every one of them reads as a range."""
    ranges = {code: _Range(*code.split("-", 1)) for code in codes if "-" in code}
    are_ranges = all(len(low) == len(high) > 1 and low <= high for low, high in ranges.values())
    return ranges if are_ranges else {}


def _narrowest_range(code: str, ranges: dict[str, _Range]) -> str:
    own = ranges.get(code, _Range(code, code))
    narrowest = ""
    for other, span in ranges.items():
        if other != code and span.covers(own) and (not narrowest or ranges[narrowest].covers(span)):
            narrowest = other
    return narrowest
