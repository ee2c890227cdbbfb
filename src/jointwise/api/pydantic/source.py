"""The numbers, dates and times in a text, in the ways that people write them. One that has two readings gives both."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import pairwise, product
from typing import NamedTuple

from .form import ValueKind

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_COUNTS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9, "%": -2, "percent": -2}

# "may" in small letters is far more often the verb.
_MONTH = "|".join([*(name for name in _MONTHS if name != "may"), "sept", "(?-i:May|MAY)"])
_MONTH += "".join(f"|{name[:3]}" for name in _MONTHS if name != "may")
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_DAYS = rf"{_DAY}(?:\s*(?:[-\u2013]|to|and)\s*{_DAY}(?![:\d]))?"
_YEAR = r"(?:19|2\d)\d\d(?![.,]?\d)"
_DATE = re.compile(
    r"(?<![\w.,/])(?:"
    r"(?P<iso>\d{4}(?P<mark>[-/.])\d\d?(?P=mark)\d\d?)(?!\d)"
    r"|(?P<digits>\d\d?(?P<divider>[-/.])\d\d?(?P=divider)(?:\d{4}|\d\d))(?!\d)"
    rf"|(?P<days_first>{_DAYS})(?:\.?\s+(?:of\s+)?|-)?(?P<month_last>{_MONTH})(?![a-z])(?!\.?\s+{_DAY}\b(?![:.]\d))"
    rf"(?:\.?,?[\s-]*(?P<year>{_YEAR})|-(?P<short_year>\d\d)\b)?"
    rf"|(?P<month_first>{_MONTH})\.?\s+(?:the\s+)?(?P<days_last>{_DAYS})\b(?![.:]\d)(?:,?\s*(?P<last_year>{_YEAR}))?"
    r")",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"(?<![\d:.,])(?P<hour>[0-2]?\d)(?=:\d\d(?!\d)|\s?[ap]\.?m\b)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)?"
    r"(?:\s?(?P<half>[ap])\.?m\b)?(?P<zone>Z\b|\s?UTC\b|(?<=:\d\d:\d\d)[-+]\d\d:\d\d)?",
    re.IGNORECASE,
)
_BETWEEN_DATE_AND_TIME = re.compile(r"T|,?\s*(?:at|on|from|@|-)?\s*", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-\u2212(]\s?[$\u20ac\xa3\xa5\u20b9]?)?"
    r"(?P<digits>\d{1,40}(?:[.,'\u2019]\d{1,40}|[ \xa0\u202f]\d{3}(?!\d)){0,20}|(?<![\w.])\.\d{1,40})"
    rf"(?:\s?(?P<scale>{'|'.join(_SCALES)})(?!\w))?(?P<after>\)|-(?!\w))?"
    rf"|\b(?P<count>{'|'.join(_COUNTS)})\b",
    re.IGNORECASE,
)
# Each way to write a number has its whole part, with any marks between the thousands, and then its decimals.
_CONVENTIONS = (
    re.compile(r"(\d*|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    re.compile(r"(\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:[ \xa0\u202f'\u2019]\d{3})+)(?:[.,](\d+))?"),
)
_WORD = re.compile(r"\w(?:[\w@.+/:-]*\w)?")


class Mention(NamedTuple):
    """A value in a text, with each of its readings as JSON."""

    kind: ValueKind
    start: int
    end: int
    readings: tuple[bytes, ...]


def mentions_in(text: str, years: Collection[int] = ()) -> list[Mention]:
    """In the order of the text. A date with no year has that of the nearest that has one, or else one of `years`."""
    dates = _dates(text, years)
    rest = _without(text, dates)
    times = list(_times(rest))
    numbers = list(_numbers(_without(rest, times)))
    return sorted([*dates, *times, *_datetimes(text, dates, times), *numbers], key=lambda mention: mention.start)


def words_in(text: str) -> Iterator[Mention]:
    """Anything that could be a code, an address or an id."""
    for word in _WORD.finditer(text):
        yield Mention(ValueKind.TEXT, word.start(), word.end(), (_quoted(word[0]),))


def _quoted(text: str) -> bytes:
    return f'"{text}"'.encode(errors="replace")


def _without(text: str, mentions: list[Mention]) -> str:
    """With these blanked out, so that the parts of a date are not also numbers."""
    pieces, done = [], 0
    for mention in mentions:
        pieces += [text[done : mention.start], "#" * (mention.end - mention.start)]
        done = mention.end
    return "".join([*pieces, text[done:]])


def _dates(text: str, years: Collection[int]) -> list[Mention]:
    found = [(match, _date_parts(match)) for match in _DATE.finditer(text)]
    in_full = [_valid_dates(parts) for _, parts in found]
    nearest = _nearest_before(in_full), _nearest_before(in_full[::-1])[::-1]
    mentions = []
    for (match, parts), days, *neighbours in zip(found, in_full, *nearest, strict=True):
        for _, month, day in (part for part in parts if part[0] is None):
            dated = list(filter(None, neighbours))
            days = days + _valid_dates([(year, month, day) for year in ([] if dated else years)])
            for neighbour in dated:
                # In "December 28 to January 3, 2026", the nearer December is that of the year before.
                around = _valid_dates([(neighbour.year + shift, month, day) for shift in (-1, 0, 1)])
                days += sorted(around, key=lambda each: abs(each - neighbour))[:1]
                days += [each for each in around if each.year == neighbour.year]
        if days:
            readings = dict.fromkeys(_quoted(each.isoformat()) for each in days)
            mentions.append(Mention(ValueKind.DATE, match.start(), match.end(), tuple(readings)))
    return mentions


def _nearest_before(dates: list[list[date]]) -> list[date | None]:
    nearest: list[date | None] = [None]
    for readings in dates:
        nearest.append(readings[0] if readings else nearest[-1])
    return nearest[:-1]


def _date_parts(match: re.Match[str]) -> list[tuple[int | None, int, int]]:
    """The year, if there is one, the month and the day of each reading."""
    if match["iso"]:
        year, month, day = map(int, match["iso"].split(match["mark"]))
        return [(year, month, day)]
    if match["digits"]:
        first, second, year = map(int, match["digits"].split(match["divider"]))
        return [(each, *order) for order in ((second, first), (first, second)) for each in _full_years(year)]
    name = (match["month_first"] or match["month_last"])[:3].casefold()
    month = next((number for number, each in enumerate(_MONTHS, 1) if each.startswith(name)), 0)
    days = map(int, re.findall(r"\d+", match["days_first"] or match["days_last"]))
    written = match["year"] or match["last_year"] or match["short_year"]
    return list(product(_full_years(int(written)) if written else [None], [month], days))


def _full_years(year: int) -> list[int]:
    if year >= 100:
        return [year]
    return [2000 + year] if year < 50 else [1900 + year, 2000 + year]


def _valid_dates(parts: list[tuple[int | None, int, int]]) -> list[date]:
    dates = []
    for year, month, day in parts:
        with suppress(ValueError):
            dates.append(date(year or 0, month, day))
    return dates


def _times(text: str) -> Iterator[Mention]:
    for match in _TIME.finditer(text):
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        if match["half"] and hour <= 12:
            hour = hour % 12 + 12 * (match["half"].lower() == "p")
        zone = (match["zone"] or "").strip().upper().replace("UTC", "Z")
        if hour < 24 and minute < 60 and second < 60:
            yield Mention(ValueKind.TIME, match.start(), match.end(), (_quoted(f"{time(hour, minute, second)}{zone}"),))


def _datetimes(text: str, dates: list[Mention], times: list[Mention]) -> Iterator[Mention]:
    in_order = sorted([*dates, *times], key=lambda mention: mention.start)
    for first, second in pairwise(in_order):
        if first.kind is not second.kind and _BETWEEN_DATE_AND_TIME.fullmatch(text, first.end, second.start):
            days, clocks = (first, second) if first.kind is ValueKind.DATE else (second, first)
            readings = tuple(day[:-1] + b"T" + clock[1:] for day, clock in product(days.readings, clocks.readings))
            yield Mention(ValueKind.DATETIME, first.start, second.end, readings)


def _numbers(text: str) -> Iterator[Mention]:
    for match in _NUMBER.finditer(text):
        if match["count"]:
            count = match["count"].casefold()
            if count in _COUNTS:
                yield Mention(ValueKind.NUMBER, match.start(), match.end(), (b"%d" % (_COUNTS.index(count) + 1),))
            continue
        digits = match["digits"]
        if numbers := _readings(digits):
            yield Mention(ValueKind.NUMBER, match.start(), match.end(), _as_json(_signed_and_scaled(numbers, match)))
        # "2 100" may be two numbers, and "2,35.00,70.00" can only be three.
        if " " in digits or not numbers:
            for part in re.finditer(r"[^ ]+" if " " in digits else r"[^,]+", digits):
                start = match.start("digits") + part.start()
                if readings := _readings(part[0]):
                    yield Mention(ValueKind.NUMBER, start, start + len(part[0]), _as_json(readings))


def _readings(digits: str) -> list[Decimal]:
    numbers = []
    for convention in _CONVENTIONS:
        if parts := convention.fullmatch(digits):
            whole = re.sub(r"\D", "", parts[1]) or "0"
            numbers.append(Decimal(f"{whole}.{parts[2]}" if parts[2] else whole))
    return numbers


def _signed_and_scaled(numbers: list[Decimal], match: re.Match[str]) -> list[Decimal]:
    """A form may want a discount of "-12" as 12, and "15%" as 15 or as 0.15, so the plain reading stays."""
    if scale := _SCALES.get((match["scale"] or "").casefold()):
        numbers = [each.scaleb(scale) for each in numbers] + numbers
    sign = (match["sign"] or " ")[0]
    is_in_brackets = sign == "(" and match["after"] == ")"
    if is_in_brackets or sign in "-\u2212" or match["after"] == "-":
        numbers = numbers + [each.copy_negate() for each in numbers]
    return numbers


def _as_json(numbers: list[Decimal]) -> tuple[bytes, ...]:
    return tuple(format(each, "f").encode() for each in dict.fromkeys(numbers))
