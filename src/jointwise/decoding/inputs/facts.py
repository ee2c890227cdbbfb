"""Read facts as plain values, so that a rule sees the same fact whichever library held it."""

import datetime
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...base.arrays import Array
from ...base.errors import InputError
from ...base.frames import as_frame, is_frame, series_values
from ...ground.facts import FactReader
from ...ground.problem import Facts
from ...schema.model import Model
from .batch import Group, as_array
from .extras import by_name

_NEED_NO_CARE = frozenset({bool, int, str, type(None)})
_SINGLE = _NEED_NO_CARE | {float}
# pandas' nulls are told by the names of their types, so that pandas need not be imported.
_NULL_TYPES = frozenset({"NAType", "NaTType"})
_readers: WeakKeyDictionary[Model, FactReader] = WeakKeyDictionary()


class ByFacts(Sequence[Group]):
    """These are the groups of arrays whose facts may be a solver's inputs. They are not split until someone asks."""

    def __init__(self, merged: list[Group], columns: Mapping[str, Array], split: Callable[[], list[Group]]) -> None:
        """The `merged` groups have no regard for the facts, whose values are in `columns`."""
        self.merged, self.columns = merged, columns
        self._split = functools.cache(split)

    def __len__(self) -> int:
        return len(self._split())

    def __getitem__(self, at: Any) -> Any:
        return self._split()[at]


def plain_fact(value: Any) -> Any:
    """The value as JSON could hold it. Every kind of null is None, and a float32 is the decimal that it prints as."""
    if type(value) in _NEED_NO_CARE:
        return value
    if isinstance(value, float | Decimal | Fraction):
        return None if math.isnan(value) else float(value)
    if isinstance(value, list | tuple):
        return [plain_fact(each) for each in value]
    if isinstance(value, Mapping):
        return {key: plain_fact(each) for key, each in value.items()}
    if type(value).__name__ in _NULL_TYPES:
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if _is_array(value):
        return _plain_array(value, "a fact").tolist()
    return value


def fact_column(values: Any, name: str, size: int, any_axes: bool = False) -> Array:
    """Each example's plain value. It is an array of numbers if they came as one, and else one of objects.

    Lists of numbers stay one array only if it may have `any_axes`.
    """
    if _is_array(values):
        values = _plain_array(values, f"the fact {name}")
        is_table = any_axes and values.shape[:1] == (size,) and values.dtype.kind in "iuf"
        if is_table or (values.shape == (size,) and values.dtype.kind in "biufO"):
            column: Array = values
            return column
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != size:
        raise InputError(f"the fact {name} needs one entry for each of the {size} examples")
    return as_objects(values)


def fact_columns(given: Any, names: Sequence[str], size: int, any_axes: bool = False) -> dict[str, Array]:
    """The column of each of these facts that is in `given`, which is a mapping or a data frame."""
    if is_frame(given):
        frame = as_frame(given, "`given`")
        given = {name: frame.get_column(name).to_native() for name in frame.columns if name in names}
    given = by_name(given, "given", "fact", None)
    return {name: fact_column(given[name], name, size, any_axes) for name in dict.fromkeys(names) if name in given}


def readings_of(model: Model, facts: Mapping[str, object]) -> tuple[bool | str, ...] | str:
    """It is equal for plain facts that the rules cannot tell apart."""
    are_single = _SINGLE.issuperset(map(type, facts.values()))
    readings = _reader(model).read(facts if are_single else json.loads(_as_json(facts)))
    return _as_json(facts) if readings is None else readings


def facts_of(model: Model, facts: Mapping[str, object]) -> Facts:
    """One example's facts, as its shape holds them."""
    if not model.facts:
        return Facts()
    plain = {name: plain_fact(value) for name, value in facts.items()}
    return Facts(readings_of(model, plain), _as_json(plain))


def _reader(model: Model) -> FactReader:
    if model not in _readers:
        _readers[model] = FactReader(replace(model))  # a copy, which does not keep its key alive
    return _readers[model]


def _as_json(facts: Mapping[str, object]) -> str:
    try:
        return json.dumps(facts)
    except (TypeError, ValueError):
        raise InputError(
            "a fact in `given` must be text, a number, true or false, or a list or mapping of those"
        ) from None


def _is_array(value: object) -> bool:
    return hasattr(value, "tolist") or hasattr(value, "to_numpy")


def as_objects(values: Any) -> Array:
    are_plain = _NEED_NO_CARE.issuperset(map(type, values))
    return np.fromiter(values if are_plain else map(plain_fact, values), object, len(values))


def _plain_array(values: Any, what: str) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), _plain_array(values.data, what))
    array = as_array(series_values(values), what)
    if array.dtype.kind == "O":
        return as_objects(array.ravel()).reshape(array.shape)
    if array.dtype.kind == "M":
        return np.where(np.isnat(array), np.array(None), np.datetime_as_string(array, "auto"))
    if array.dtype.kind != "f":
        return array
    if array.itemsize < 8:
        array = array.astype(str)  # the shortest decimal that stands for each
    array = array.astype(np.float64, copy=False)
    gaps = np.isnan(array)
    return np.where(gaps, np.array(None), array) if gaps.any() else array
