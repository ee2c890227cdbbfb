"""The operators and functions of the rule language on plain values."""

import operator
from collections.abc import Callable
from typing import Any

from ..base.errors import SchemaError, TooLargeError, unknown
from ..schema.language.typed import label_text
from .frame import MOST_LOOP_STEPS, OffTheEnd, whole_number

# A loop variable can be the square or the double of the one before, so a few loops could fill the memory.
_LONGEST_TEXT = 1_000_000
_MOST_BITS = 4096


def number(value: object) -> Any:
    if not isinstance(value, int | float):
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


def _add(*terms: Any) -> object:
    for term in terms:
        if not isinstance(term, str):
            return sum(map(number, terms))
    if sum(map(len, terms)) > _LONGEST_TEXT:
        raise TooLargeError(f"it makes a text of more than {_LONGEST_TEXT:,} characters")
    return "".join(terms)


def _multiply(left: Any, right: Any) -> object:
    product = number(left) * number(right)
    if type(product) is int and product.bit_length() > _MOST_BITS:
        raise TooLargeError(f"it makes a number of more than {_MOST_BITS:,} bits")
    return product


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
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": _contains,
    "+": _add,
    "-": _on_numbers(operator.neg),
    "*": _multiply,
    "/": _on_numbers(operator.truediv),
    "//": _on_numbers(operator.floordiv),
    "%": _on_numbers(operator.mod),
    "abs": _on_numbers(abs),
    "all": all,
    "any": any,
    "sum": lambda terms: sum(map(number, terms)),
    # A table saved with decimal commas holds "0,7".
    "float": lambda value: float(value.replace(",", ".") if isinstance(value, str) else value),
    "int": int,
    "len": len,
    "max": max,
    "min": min,
    "range": _range,
    "str": label_text,
}
