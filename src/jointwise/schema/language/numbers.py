"""Read labels as exact numbers, and plain values as conditions."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ...base.errors import SchemaError
from . import tree

_WHOLE = re.compile(r"\s*[-+]?\d{1,100}\s*")
_DECIMAL = re.compile(r"\s*[-+]?(\d{1,100}([.,]\d{0,100})?|[.,]\d{1,100})([eE][-+]?\d{1,2})?\s*")
_WITH_A_COMMA = re.compile(r"-?(0|[1-9]\d{0,99}),\d{1,100}([eE][-+]\d{1,2})?")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")

TRUTH = "truth"  # the function that reads a value as a condition; no rule's text can name it

_SPELLINGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", ""), False),
}
_GIVE_A_TRUTH = frozenset({"==", "!=", "<", "<=", ">", ">=", "in", "all", "any", TRUTH})


def exact(value: Any) -> Any:
    """A float as the decimal that it stands for, so that 0.1 + 0.2 is 0.3. Anything else stays as it is."""
    return Fraction(f"{value:.15g}") if type(value) is float and math.isfinite(value) else value


def has_decimal_comma(text: str) -> bool:
    """Whether it is a number such as "0,7", and not one such as "1,000", whose comma could mark thousands."""
    return bool(_WITH_A_COMMA.fullmatch(text)) and not _THOUSANDS.fullmatch(text)


def as_int(value: Any) -> int:
    if isinstance(value, str) and not _WHOLE.fullmatch(value):
        raise SchemaError(f"{value!r} is not a whole number" + ("; use float(...)" * bool(_DECIMAL.fullmatch(value))))
    return int(value)


def as_decimal(value: Any) -> Fraction:
    if not isinstance(value, str):
        return Fraction(exact(value))
    return _read_decimal(value)


@functools.lru_cache(maxsize=4096)  # the same candidates come up in many cells
def _read_decimal(value: str) -> Fraction:
    if not _DECIMAL.fullmatch(value):
        raise SchemaError(f"{value!r} is not a number")
    if _THOUSANDS.fullmatch(value):
        raise SchemaError(f"the comma in {value!r} could mark decimals or thousands; write it with a point or none")
    return Fraction(value.replace(",", "."))


# The functions of the rule language that read a label as a number.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {"int": as_int, "float": as_decimal}


def read_truth(value: object) -> bool:
    """Text must spell true or false. Null, zero and an empty list are false."""
    if not isinstance(value, str):
        return bool(value)
    truth = _SPELLINGS.get(value.strip().lower())
    if truth is None:
        raise SchemaError(
            f"{value!r} is neither true nor false; write true, false, yes, no, 1 or 0, leave it empty, "
            "or compare it with `==` or `!=`"
        )
    return truth


def as_condition(node: tree.Node) -> tree.Node:
    """The expression, with each plain value whose truth it stands for read by `read_truth`."""
    match node:
        case tree.Call("and" | "or", operands):
            return replace(node, arguments=tuple(map(as_condition, operands)))
        case tree.Call(function) if function in _GIVE_A_TRUTH:
            return node
        case tree.Call() | tree.Fact() | tree.Item() | tree.Variable() | tree.Choice():
            return tree.Call(TRUTH, (node,))
    return node
