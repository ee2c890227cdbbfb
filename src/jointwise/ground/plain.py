"""The operators and functions of the rule language on plain values."""

import operator
from collections.abc import Callable, Iterable
from decimal import Context, Decimal
from functools import reduce
from typing import Any

from ..base.errors import SchemaError, TooLargeError, unknown
from ..schema.language.numbers import TRUTH, as_decimal, exact, read_truth
from ..schema.language.typed import label_text
from .frame import MOST_LOOP_STEPS, OffTheEnd, whole_number

# A loop variable can be the square or the double of the one before, so a few loops could fill the memory.
_LONGEST_TEXT = 1_000_000
_MOST_BITS = 4096

_EMPTY = "a value is empty, so it has no number or order; test for that first, with `!= None`"
_DECIMALS = Context(prec=60, traps=[])  # our own, as the caller's may round


def number(value: object) -> Any:
    if not isinstance(value, int | float):
        if value is None:
            raise SchemaError(_EMPTY)
        hint = "; convert text with int(...) or float(...)" if isinstance(value, str) else ""
        raise SchemaError(f"expected a number, not {value!r}{hint}")
    return value


def collection(value: object) -> Any:
    if not isinstance(value, tuple | list | dict | range):
        raise SchemaError(f"expected a list, an axis or a table, not {value!r}")
    return value


def item(container: Any, key: object) -> object:
    if isinstance(container, dict):
        if (text := label_text(key)) not in container:
            raise SchemaError(unknown("key", text, container))
        return container[text]
    position = whole_number(key, "an index")
    if not 0 <= position < len(collection(container)):
        raise OffTheEnd("a list", [position])
    return container[position]


def _equal(left: Any, right: Any) -> bool:
    if type(left) is not type(right):
        # In Python "1" == 1 is quietly false, which would drop every row of a table.
        if {type(left), type(right)} in ({str, int}, {str, float}):
            raise SchemaError(f"{left!r} is compared with {right!r}; convert the text with int(...) or float(...)")
        if {type(left), type(right)} == {str, bool}:
            return read_truth(left) == read_truth(right)
        if isinstance(left, list | tuple) and isinstance(right, list | tuple):
            return list(left) == list(right)
    return bool(left == right)


def _contains(element: Any, container: Any) -> bool:
    if isinstance(container, str):
        return label_text(element) in container
    if element in collection(container):
        return True
    if isinstance(element, tuple):
        return list(element) in list(container)  # facts hold lists
    return any(_equal(element, first) for first in list(container[:1] if isinstance(container, tuple | list) else ()))


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def ordered(left: Any, right: Any) -> Any:
        if left is None or right is None:
            raise SchemaError(_EMPTY)
        return compare(left, right)

    return ordered


def _total(terms: Iterable[object]) -> Any:
    """Floats add up as the decimals that they stand for, so 0.1 + 0.2 is 0.3."""
    addends = list(map(number, terms))
    total = sum(addends)
    if type(total) is int:
        return total
    decimals = [Decimal(repr(each) if type(each) is float else each) for each in addends]
    return _tidied(float(reduce(_DECIMALS.add, decimals)))


def _tidied(value: Any) -> Any:
    """A float that misses a short decimal only by rounding, as 3 * 0.1 does, becomes that decimal."""
    if type(value) is not float:
        return value
    short = float(f"{value:.12g}")
    return short if abs(short - value) <= 4e-16 * abs(value) else value


def _on_decimals(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For `//` and `%`, where the least rounding moves the result by a whole step."""

    def applied(left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return function(left, right)
        result = function(exact(number(left)), exact(number(right)))
        return float(result) if float in (type(left), type(right)) else result

    return applied


def _float(value: Any) -> float:
    """A table that was saved with decimal commas holds "0,7"."""
    if isinstance(value, str):
        return float(as_decimal(value) if "," in value else value)
    return float(number(value))


def _add(*terms: Any) -> object:
    for term in terms:
        if not isinstance(term, str):
            return _total(terms)
    if sum(map(len, terms)) > _LONGEST_TEXT:
        raise TooLargeError(f"it makes a text of more than {_LONGEST_TEXT:,} characters")
    return "".join(terms)


def _multiply(left: Any, right: Any) -> object:
    product = number(left) * number(right)
    if type(product) is int and product.bit_length() > _MOST_BITS:
        raise TooLargeError(f"it makes a number of more than {_MOST_BITS:,} bits")
    return _tidied(product)


def _range(*bounds: object) -> range:
    steps = range(*(whole_number(bound, "a bound of range()") for bound in bounds))
    if steps[MOST_LOOP_STEPS : MOST_LOOP_STEPS + 1]:
        raise TooLargeError(f"it has a range of more than {MOST_LOOP_STEPS:,} steps")
    return steps


def _on_numbers(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *values: function(*map(number, values))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _contains,
    "+": _add,
    "-": _on_numbers(operator.neg),
    "*": _multiply,
    "/": lambda left, right: _tidied(number(left) / number(right)),
    "//": _on_decimals(operator.floordiv),
    "%": _on_decimals(operator.mod),
    "abs": _on_numbers(abs),
    "all": lambda terms: all(map(read_truth, terms)),
    "any": lambda terms: any(map(read_truth, terms)),
    "sum": _total,
    "float": _float,
    "int": int,
    "len": len,
    "max": max,
    "min": min,
    "range": _range,
    "str": label_text,
    TRUTH: read_truth,
}
