"""Labels as values: numbers, text and lookups that depend on decisions, and the formulas that comparing them gives.

A value is worked out for every label of the few cells that it reads. Sums stay sums, so they may read many cells, and
the remainder of a sum is one more small thing that a value can depend on.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array, Bools
from ..base.errors import InputError, SchemaError, TooLargeError
from ..schema.language.machines import remainders
from ..schema.language.numbers import as_decimal, as_int, exact
from ..schema.language.typed import label_text
from .check import label_mask, truth_test
from .formula import Accepts, Formula, Is, among, is_formula, junction, packed, rename, scope
from .frame import Frame, Missing, Ref, UnknownLabel
from .guards import ONLY_LISTED, rules_out
from .labels import Sum, compare
from .plain import collection, item

MOST_COMBINATIONS = 100_000
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ORDERS = ("<", "<=", ">", ">=", "max", "min")
# How a date or a time starts, where the order of its text is that of time.
_DATE = re.compile(r"\d{4}[-/.]\d\d[-/.]\d\d|\d{4}-\d\d$|\d\d:\d\d")
_DATE_OR_YEAR = re.compile(rf"{_DATE.pattern}|\d{{4}}$")


class _ValuedCell(NamedTuple):
    variable: int
    codes: Sequence[int]  # the labels that it can take
    labels: int

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def addends(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        places = {code: at for at, code in enumerate(self.codes)}
        return ((self.variable, tuple(places.get(code, 0) for code in range(self.labels))),)


class _Remainder(NamedTuple):
    size: int
    addends: tuple[tuple[int, tuple[int, ...]], ...]  # each variable, with what each of its labels adds


class ByLabel:
    """A value for each combination of some cells' labels and sums' remainders."""

    __slots__ = ("axes", "values")

    def __init__(self, axes: Sequence[_ValuedCell | _Remainder], values: Sequence[Any]) -> None:
        self.axes = tuple(axes)
        self.values = np.fromiter(values, object, len(values)).reshape([axis.size for axis in axes])

    def where(self, value: object) -> Formula:
        return _where(self.axes, self.values == value)

    @property
    def is_text(self) -> bool:
        return all(isinstance(value, str) for value in self.values.flat)


def _where(axes: Sequence[_ValuedCell | _Remainder], holds: Bools) -> Formula:
    """The formula that is true for the marked combinations."""
    if holds.all() or not holds.any():
        return bool(holds.all())
    cells = [axis for axis in axes if isinstance(axis, _ValuedCell)]
    if len(cells) == len(axes):
        columns = [np.array(cell.codes)[places] for cell, places in zip(cells, holds.nonzero(), strict=True)]
        return among([cell.variable for cell in cells], packed(np.column_stack(columns)))
    numbers: dict[tuple[int, int], int] = {}
    read = [
        (variable, tuple(numbers.setdefault((at, addend), len(numbers)) for addend in addends))
        for at, axis in enumerate(axes)
        for variable, addends in axis.addends
    ]
    variables, symbols = zip(*read, strict=True)
    return Accepts(variables, symbols, remainders(list(numbers), holds))


class _Magnitude(NamedTuple):
    """`abs` of a sum, which is kept for a bound to take apart."""

    total: Sum


def _number(value: Any) -> Any:
    if type(value) is Fraction:
        return value
    if not isinstance(value, int | float | Fraction):
        hint = "; convert text with int(...) or float(...)" if isinstance(value, str) else ""
        raise SchemaError(f"expected a number, not {value!r}{hint}")
    return exact(value)


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(_number, values))


def _on_alike(function: Callable[..., Any]) -> Callable[..., Any]:
    """On text, or on numbers, but not on some of each."""
    return lambda *values: function(*(values if all(isinstance(v, str) for v in values) else map(_number, values)))


def _item(container: Any, key: Any) -> object:
    try:
        return item(container, int(key) if isinstance(key, Fraction) and key.denominator == 1 else key)
    except Missing:
        raise SchemaError(f"the list has no item {key}") from None


def _text(value: Any) -> str:
    return label_text(float(value) if isinstance(value, Fraction) else value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{symbol: _on_alike(function) for symbol, function in _COMPARISONS.items()},
    "+": _on_alike(lambda *terms: reduce(operator.add, terms)),
    "-": _on_numbers(operator.neg),
    "*": _on_numbers(operator.mul),
    "/": _on_numbers(Fraction),
    "//": _on_numbers(operator.floordiv),
    "%": _on_numbers(operator.mod),
    "abs": _on_numbers(abs),
    "float": as_decimal,
    "in": lambda element, options: any(_FUNCTIONS["=="](element, option) for option in collection(options)),
    "int": as_int,
    "item": _item,
    "len": len,
    "max": _on_alike(max),
    "min": _on_alike(min),
    "str": _text,
}


def _is_sum(value: object) -> bool:
    return isinstance(value, Sum | _Magnitude) or (is_formula(value) and not isinstance(value, bool))


def compared(frame: Frame, symbol: str, left: Any, right: Any) -> Formula:
    """A comparison of counts, or of values that read decisions."""
    if any(isinstance(side, ByLabel | _Magnitude | Ref | Fraction | str) for side in (left, right)):
        found: Formula = applied(frame, symbol, (left, right))
        return found
    return compare(symbol, left, right)


def applied(frame: Frame, function: str, arguments: Sequence[Any]) -> Any:
    """A function or operator on arguments of which some read decisions: a ByLabel, a Sum or a formula."""
    values = [_labels(frame, each) if isinstance(each, Ref) else each for each in arguments]
    if function == "in" and not isinstance(values[1], ByLabel):
        frame.spend(len(collection(values[1])))
        return junction([applied(frame, "==", (values[0], option)) for option in values[1]], False)
    if function in _ORDERS and any(map(_has_a_date, values)):
        values = [_tabulated(frame, _date, [each]) for each in values]
    tables = [each for each in values if isinstance(each, ByLabel)]
    if any(map(_is_sum, values)) or _stay_apart(frame, function, tables):
        if function in _COMPARISONS and len(tables) == 2 and all(each.is_text for each in tables):
            texts = sorted({text for each in tables for text in each.values.flat})
            ranks = {text: rank for rank, text in enumerate(texts)}
            values = [_tabulated(frame, ranks.__getitem__, [each]) for each in tables]
        if (found := _linear(frame, function, values)) is not None:
            return found
    if function in _COMPARISONS and len(tables) == 2 and (ranked := _as_ranks(*tables)):
        return _compared_ranks(frame, function, *ranked)
    found = _tabulated(frame, _FUNCTIONS[function], values)
    return found.where(True) if function in (*_COMPARISONS, "in") and isinstance(found, ByLabel) else found


def _as_ranks(left: ByLabel, right: ByLabel) -> tuple[ByLabel, ByLabel] | None:
    """Two tables of exact numbers, with each number replaced by its place among them all. None for other values."""
    numbers = [*left.values.flat, *right.values.flat]
    if not all(type(number) in (int, Fraction) for number in numbers):
        return None
    scale = math.lcm(*{number.denominator for number in numbers})
    whole = [number.numerator * (scale // number.denominator) for number in numbers]
    places = {number: place for place, number in enumerate(sorted(set(whole)))}
    ranks = [places[number] for number in whole]
    return ByLabel(left.axes, ranks[: left.values.size]), ByLabel(right.axes, ranks[left.values.size :])


def _compared_ranks(frame: Frame, symbol: str, left: ByLabel, right: ByLabel) -> Formula:
    """One array operation, where fractions would be compared a combination at a time."""
    axes = list(dict.fromkeys((*left.axes, *right.axes)))
    _combinations(frame, [axis.size for axis in axes])
    sides = (_along(each, axes).astype(np.int64) for each in (left, right))
    return _where(axes, _COMPARISONS[symbol](*sides))


def _along(table: ByLabel, axes: Sequence[_ValuedCell | _Remainder]) -> Array:
    """Its values with these axes, of which those that it lacks have one entry."""
    in_order = table.values.transpose(np.argsort([axes.index(axis) for axis in table.axes]))
    return in_order.reshape([axis.size if axis in table.axes else 1 for axis in axes])


def chosen(frame: Frame, test: Formula, when_true: Any, when_false: Any) -> Any:
    """One of two values, by a test that reads decisions."""
    branches = [_labels(frame, each) if isinstance(each, Ref) else each for each in (when_true, when_false)]
    if isinstance(test, bool):
        return branches[0] if test else branches[1]
    return _tabulated(frame, lambda holds, yes, no: yes if holds else no, [test, *branches])


def _has_a_date(value: Any) -> bool:
    texts = value.values.flat if isinstance(value, ByLabel) else [value]
    return any(isinstance(text, str) and _DATE.match(text) for text in texts)


def _date(value: Any) -> Any:
    """Any text has a place in the order of dates, so that "None" would be later than all of them."""
    if isinstance(value, str) and not _DATE_OR_YEAR.match(value):
        raise SchemaError(f"{value!r} is put in order among dates; guard the rule, as with `if: x != {value!r}`")
    return value


def _stay_apart(frame: Frame, function: str, tables: Sequence[ByLabel]) -> bool:
    """Whether the tables are better kept as terms of a sum than multiplied out."""
    axes = {axis for each in tables for axis in each.axes}
    if len(axes) == max((len(each.axes) for each in tables), default=0):
        return False
    if function in ("==", "!=") or any(isinstance(axis, _Remainder) for axis in axes):
        return math.prod(axis.size for axis in axes) > frame.bulk.listed_combinations
    return function in _COMPARISONS or not any(each.is_text for each in tables)


def _linear(frame: Frame, function: str, values: Sequence[Any]) -> Any:
    """None unless the result is a sum of the arguments, or a comparison, magnitude or remainder of one."""
    plain = [not (isinstance(each, ByLabel) or _is_sum(each)) for each in values]
    if function in _COMPARISONS and any(isinstance(each, _Magnitude) for each in values):
        return _bounded_magnitude(frame, function, *values)
    if function in _COMPARISONS:
        return compare(function, *(as_sum(frame, each) for each in values))
    if function in ("+", "-", "float"):
        return Sum([(-1 if function == "-" else 1, as_sum(frame, each)) for each in values])
    if function == "*" and any(plain):
        return Sum([(values[plain.index(True)], as_sum(frame, values[plain.index(False)]))])
    if function == "/" and plain[1]:
        return Sum([(Fraction(1, _number(values[1])), as_sum(frame, values[0]))])
    if function == "%" and plain[1]:
        return _remainder(frame, as_sum(frame, values[0]), _number(values[1]))
    if function == "abs":
        return _Magnitude(as_sum(frame, values[0]))
    if function == "int" and (total := as_sum(frame, values[0])).scale() == 1 and total.constant % 1 == 0:
        return total
    return None


def _bounded_magnitude(frame: Frame, symbol: str, left: Any, right: Any) -> Formula:
    if not isinstance(left, _Magnitude):
        return _bounded_magnitude(frame, symbol.translate(str.maketrans("<>", "><")), right, left)
    if symbol in ("==", "!="):
        sides = ("<=", ">=") if symbol == "==" else ("<", ">")
        return junction([_bounded_magnitude(frame, side, left, right) for side in sides], symbol == "==")
    signed = [compared(frame, symbol, Sum([(sign, left.total)]), right) for sign in (1, -1)]
    return junction(signed, symbol.startswith("<"))


def _remainder(frame: Frame, total: Sum, modulus: Any) -> ByLabel | None:
    """None unless each term reads one cell, and the remainders are few."""
    scale = math.lcm(total.scale(), Fraction(modulus).denominator)
    size = int(modulus * scale)
    if not total.terms or not 0 < size <= MOST_COMBINATIONS:
        return None
    addends: dict[int, Any] = {}
    for weight, term in total.terms:
        if not isinstance(term, Is):
            return None
        residues = int(weight * scale) % size * label_mask(term, frame.sizes[term.variable])
        addends[term.variable] = (addends.get(term.variable, 0) + residues) % size
    frame.spend(size)
    axis = _Remainder(size, tuple((variable, tuple(addends[variable].tolist())) for variable in sorted(addends)))
    whole = scale == 1 and not isinstance(total.constant, Fraction)
    return ByLabel([axis], [((at if whole else Fraction(at, scale)) + total.constant) % modulus for at in range(size)])


def as_sum(frame: Frame, value: Any) -> Sum:
    """With exact weights, which need not be whole."""
    if isinstance(value, _Magnitude):
        value = _by_label(frame, value)
    if not isinstance(value, ByLabel):
        return Sum([(1, value)], exact=True)
    numbers = list(map(_number, value.values.flat))
    base = numbers[0] if numbers and _may_be_unlisted(frame, value) else 0
    terms: list[tuple[Any, Any]]
    if len(value.axes) == 1 and isinstance(cell := value.axes[0], _ValuedCell):
        pairs = zip(numbers, cell.codes, strict=True)
        terms = [(number - base, Is(cell.variable, frozenset((code,)))) for number, code in pairs if number != base]
    else:
        distinct = dict.fromkeys(numbers)
        frame.spend(0, len(distinct) * value.values.size // 8)
        terms = [(number - base, value.where(number)) for number in distinct if number != base]
    return Sum([*terms, (1, base)] if base else terms, exact=True)


def _may_be_unlisted(frame: Frame, value: ByLabel) -> bool:
    """Whether it reads a cell that may be something else, where it then does not matter what it adds to a sum.

    It is best taken to add what its first labels do. If it added 0, each such cell would double the running totals.
    """
    has_unlisted = any(isinstance(axis, _ValuedCell) and axis.size < axis.labels for axis in value.axes)
    return has_unlisted and any(guard is ONLY_LISTED for guard in reversed(frame.guards))


def addend(frame: Frame, value: Any) -> Any:
    """The value as a term of `sum`, or as a side of a bound."""
    return as_sum(frame, value) if isinstance(value, ByLabel | _Magnitude | Fraction) else value


def _cell(frame: Frame, variable: int) -> _ValuedCell:
    size = frame.sizes[variable]
    return _ValuedCell(variable, frame.listed.get(variable, range(size)), size)


def _labels(frame: Frame, ref: Ref) -> ByLabel:
    labels = frame.layouts[ref.decision].labels if ref.shortlist is None else ref.shortlist
    cell = _cell(frame, ref.variable)
    # Where a cell has a spare label, no rule looks at its value.
    return ByLabel([cell], [labels[min(code, len(labels) - 1)] for code in cell.codes])


def _combinations(frame: Frame, sizes: Sequence[int]) -> int:
    if len(sizes) > 32 or (len(sizes) > 1 and math.prod(sizes) > MOST_COMBINATIONS):
        raise TooLargeError(
            f"a value that is not a weighted sum reads more than {MOST_COMBINATIONS:,} combinations of labels"
        )
    frame.spend(0, math.prod(sizes))
    return math.prod(sizes)


def _by_label(frame: Frame, value: Any) -> Any:
    if isinstance(value, _Magnitude):
        return _tabulated(frame, abs, [value.total])
    total = as_sum(frame, value)
    variables = sorted({variable for _, term in total.terms for variable in scope(term)})
    cells = [_cell(frame, variable) for variable in variables]
    values = np.full(_combinations(frame, [cell.size for cell in cells]), total.constant, object)
    rows = np.array(np.meshgrid(*(cell.codes for cell in cells), indexing="ij"), int).reshape(len(cells), len(values)).T
    for weight, term in total.terms:
        values[truth_test(rename(term, variables.index), [cell.labels for cell in cells])(rows)] += weight
    return ByLabel(cells, values.tolist()) if cells else values[0]


def _tabulated(frame: Frame, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    values = [_by_label(frame, each) if _is_sum(each) else each for each in arguments]
    axes = list(dict.fromkeys(axis for each in values if isinstance(each, ByLabel) for axis in each.axes))
    if not axes:
        return function(*values)
    sizes = [axis.size for axis in axes]
    count = _combinations(frame, sizes)

    def for_each_combination(value: Any) -> list[Any]:
        if not isinstance(value, ByLabel):
            return [value] * count
        if list(value.axes) == axes:
            return list(value.values.flat)
        return list(np.broadcast_to(_along(value, axes), sizes).flat)

    try:
        return ByLabel(axes, _guarded_values(frame, function, axes, list(map(for_each_combination, values))))
    except (SchemaError, ZeroDivisionError) as error:
        read = [variable for axis in axes for variable, _ in axis.addends]
        names = [name for name, layout in frame.layouts.items() if any(each in layout.variables for each in read)]
        # Declared labels are the schema's fault, which loading reports. An example's own are bad input.
        kind = UnknownLabel if all(frame.specs[name].labels for name in names) else InputError
        problem = "division by zero" if isinstance(error, ZeroDivisionError) else error
        raise kind(f"for a label of {' and '.join(names)}, {problem}") from None


def _guarded_values(
    frame: Frame,
    function: Callable[..., Any],
    axes: Sequence[_ValuedCell | _Remainder],
    columns: Sequence[Sequence[Any]],
) -> list[Any]:
    """The function's value for each combination. Where it has none and a guard allows that, any other value will do."""
    results: list[Any] = []
    undefined = []
    for at, arguments in enumerate(zip(*columns, strict=True)):
        try:
            results.append(function(*arguments))
        except (SchemaError, ZeroDivisionError):
            places = zip(axes, np.unravel_index(at, [axis.size for axis in axes]), strict=True)
            codes = {axis.variable: axis.codes[int(place)] for axis, place in places if isinstance(axis, _ValuedCell)}
            if not rules_out(frame.guards, codes, frame.sizes):
                raise
            results.append(None)
            undefined.append(at)
    stand_in = next((result for result in results if result is not None), 0)
    for at in undefined:
        results[at] = stand_in
    return results
