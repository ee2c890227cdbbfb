"""The label that stands for a field's value in a schema, which is the same for values that are equal."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum

NONE = "\N{SYMBOL FOR NULL}"  # not "null" or "None", which a text field may well hold
SECONDS_A_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_EXPONENT = 90  # of a number that is written out in full


def label_of(value: object) -> str:
    """Dates, times and durations are numbers of seconds, so that rules can order and subtract them."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return value
    if value is None:
        return NONE
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float | Decimal):
        return _number(Decimal(str(value)))
    if isinstance(value, date | time | timedelta):
        microseconds = _duration(value) // timedelta(microseconds=1)
        return _number(Decimal(microseconds).scaleb(-6))
    return str(value)


def _number(number: Decimal) -> str:
    if not number.is_finite() or abs(number.adjusted()) > _LONGEST_EXPONENT:
        return str(number)
    if not number:
        return "0"
    text = format(number, "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _duration(value: date | time | timedelta) -> timedelta:
    """Since 1970 or since midnight. A date is its first moment, and a time with no zone is taken to be in UTC."""
    if isinstance(value, timedelta):
        return value
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH
