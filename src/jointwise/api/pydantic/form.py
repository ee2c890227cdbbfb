"""A Pydantic model as a tree of objects, lists and single values, and the label that stands for each value."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

import pydantic
from pydantic import AliasChoices, BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from ...base.errors import SchemaError

NONE = "\N{SYMBOL FOR NULL}"  # not "null" or "None", which a text field may well hold
SECONDS_A_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_EXPONENT = 90  # of a number that is written out in full

_VALIDATORS: dict[str, Any] = {
    "before": pydantic.BeforeValidator,
    "after": pydantic.AfterValidator,
    "wrap": pydantic.WrapValidator,
    "plain": pydantic.PlainValidator,
}
_SINGLE_VALUES = {"string", "number", "integer", "boolean", "null"}  # as JSON Schema calls them
_HANDLED = "a field may be an enum, a literal, a boolean, a number, a date, a time, text, a model, or a list of those"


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


class ValueKind(Enum):
    """What rules may do with a value. Each is named as a message would name it."""

    BOOLEAN = "a boolean"
    NUMBER = "a number"
    DATETIME = "a date with a time"
    DATE = "a date"
    TIME = "a time of day"
    DURATION = "a duration"
    TEXT = "text"
    LIST = "a list"
    OBJECT = "an object"
    NONE = "None"
    FACT = "a fact"


# Subclasses come before their bases.
_KINDS: tuple[tuple[Any, ValueKind], ...] = (
    (bool, ValueKind.BOOLEAN),
    ((int, float, Decimal), ValueKind.NUMBER),
    ((datetime, pydantic.AwareDatetime, pydantic.NaiveDatetime), ValueKind.DATETIME),
    ((pydantic.PastDatetime, pydantic.FutureDatetime), ValueKind.DATETIME),
    ((date, pydantic.PastDate, pydantic.FutureDate), ValueKind.DATE),
    (time, ValueKind.TIME),
    (timedelta, ValueKind.DURATION),
)


def kind_of(annotation: object) -> ValueKind:
    is_class = isinstance(annotation, type)
    return next((kind for types, kind in _KINDS if is_class and issubclass(annotation, types)), ValueKind.TEXT)  # type: ignore[arg-type]


class Value(NamedTuple):
    """One candidate of a field: its label in the schema, its typed value, and the JSON that Pydantic makes that of."""

    label: str
    typed: Any
    json: bytes | None  # None for a default, which is left for Pydantic to fill in


@dataclass(eq=False)
class Slot:
    """A place in the model, such as `items[].price`. It is one decision, with a cell for each item of its list."""

    path: str
    decision: str
    within: "ListSlot | None"  # the innermost list that it is in
    nullable: bool  # whether it may be None itself
    may_be_none: bool  # also because an object around it is


@dataclass(eq=False)
class ValueSlot(Slot):
    """A single value."""

    kind: ValueKind
    adapters: Sequence[TypeAdapter[Any]]  # with the field's validators, if it has any, and then without
    is_decimal: bool
    has_format: bool  # whether it is text of a set form, such as a UUID
    lowest: int  # of a whole number, where that is declared, and else 0
    options: dict[str, Value] = field(default_factory=dict)  # by label, if its values can be listed

    def parse(self, json: bytes) -> Value | None:
        """None if the field does not take this JSON."""
        if self.is_decimal and json[:1] in b"-0123456789":
            json = b'"' + json + b'"'  # as a number, it would pass through a float
        for adapter in self.adapters:
            try:
                typed = adapter.validate_json(json)
            except ValidationError:  # a field such as `x: int = None` can only be None by its default
                return Value(NONE, None, None) if self.nullable and json == b"null" else None
            except Exception:  # a validator that needs the other fields runs later, with the whole object
                continue
            return Value(label_of(typed), typed, json)
        return None


@dataclass(eq=False)
class ListSlot(Slot):
    """A list, whose own decision is its length."""

    item: "AnySlot" = field(init=False)

    @property
    def axis(self) -> str:
        """The axis that runs over the items of all the lists in this place, one list after another."""
        return f"in_{self.decision}"

    @property
    def fact(self) -> str:
        """The fact that holds each list's positions on the axis."""
        return f"_items_of_{self.decision}"


class ObjectField(NamedTuple):
    """A field of an object."""

    slot: "AnySlot"
    keys: tuple[str, ...]  # that a reply may use for it; Pydantic is given the first
    info: FieldInfo


@dataclass(eq=False)
class ObjectSlot(Slot):
    """A model. Only one that may be None has a decision of its own."""

    members: dict[str, ObjectField] = field(default_factory=dict)


AnySlot: TypeAlias = ValueSlot | ListSlot | ObjectSlot


def slots_in(slot: AnySlot) -> Iterator[AnySlot]:
    """The slot, and all those inside it that have a decision."""
    if not isinstance(slot, ObjectSlot) or slot.may_be_none:
        yield slot
    if isinstance(slot, ListSlot):
        yield from slots_in(slot.item)
    elif isinstance(slot, ObjectSlot):
        for member in slot.members.values():
            yield from slots_in(member.slot)


def form_of(model: type[BaseModel]) -> ObjectSlot:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise TypeError(f"expected a Pydantic model, which is a subclass of BaseModel, not {model!r}")
    form = _FormReader().object_slot(model, Slot("", "", None, False, False), ())
    if not any(isinstance(slot, ValueSlot) for slot in slots_in(form)):
        raise SchemaError(f"{model.__name__} has no fields")
    return form


class _FormReader:
    """This makes the slots of a Pydantic model, and numbers them so that each has a name that any schema accepts."""

    def __init__(self) -> None:
        self._count = 0

    def object_slot(self, model: type[BaseModel], place: Slot, around: tuple[type[BaseModel], ...]) -> ObjectSlot:
        where = place.path or model.__name__
        if model in around:
            raise SchemaError(f"{where}: {model.__name__} contains itself, so its depth has no bound")
        if issubclass(model, RootModel):
            raise SchemaError(f"{where}: a RootModel cannot be extracted; make its root a field of a BaseModel")
        if not model.__pydantic_complete__ and not model.model_rebuild(raise_errors=False):
            raise SchemaError(f"{where}: {model.__name__} names a type that is not defined; call its model_rebuild()")
        slot = ObjectSlot(**vars(place))
        for name, info in model.model_fields.items():
            path = f"{place.path}.{name}" if place.path else name
            annotation: Any = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
            outer = Slot(path, "", place.within, info.default is None, place.may_be_none)
            inner = self._slot(annotation, outer, (*around, model), _field_validators(model, name))
            slot.members[name] = ObjectField(inner, _keys(model, name, path), info)
        return slot

    def _slot(
        self, annotation: Any, outer: Slot, around: tuple[type[BaseModel], ...], validators: list[Any]
    ) -> AnySlot:
        types = _alternatives(annotation)
        nullable = outer.nullable or NoneType in types
        types = [each for each in types if each is not NoneType]
        self._count += 1
        decision = re.sub(r"[^A-Za-z0-9]+", "_", f"field_{self._count}_{outer.path}").rstrip("_")
        place = Slot(outer.path, decision, outer.within, nullable, nullable or outer.may_be_none)

        only = types[0] if len(types) == 1 else None
        if inspect.isclass(only) and get_origin(only) is None and issubclass(only, BaseModel):
            return self.object_slot(only, place, around)
        item = _item_type(only)
        if item is not None:
            slot = ListSlot(**vars(place))
            slot.item = self._slot(item, Slot(f"{place.path}[]", "", slot, False, False), around, [])
            return slot
        return _value_slot(annotation, types, place, around[-1].model_config, validators)


def _alternatives(annotation: Any) -> list[Any]:
    """The types that a value may have, without their unions, aliases and constraints."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [each for argument in arguments for each in _alternatives(argument)]
    if origin is Literal:
        return [NoneType if each is None else Literal[each] for each in arguments]
    for attribute in ("__supertype__", "__value__"):  # of a NewType, and of an alias made with `type`
        if origin is None and hasattr(annotation, attribute):
            return _alternatives(getattr(annotation, attribute))
    return [NoneType if annotation is None else annotation]


def _item_type(annotation: Any) -> Any:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    is_list = origin in (list, set, frozenset, Sequence) and len(arguments) == 1
    is_tuple_of_any_length = origin is tuple and arguments[1:] == (...,)
    return arguments[0] if is_list or is_tuple_of_any_length else None


def _field_validators(model: type[BaseModel], name: str) -> list[Any]:
    declared = model.__pydantic_decorators__.field_validators.values()
    return [_VALIDATORS[each.info.mode](each.func) for each in declared if {name, "*"} & set(each.info.fields)]


def _keys(model: type[BaseModel], name: str, path: str) -> tuple[str, ...]:
    alias = model.model_fields[name].validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
    keys = [each for each in aliases if isinstance(each, str)]
    if not keys:
        raise SchemaError(f"{path}: an AliasPath cannot be followed; give the field a plain alias")
    if model.model_config.get("validate_by_alias") is False:
        keys.insert(0, name)
    others = {info.validation_alias for info in model.model_fields.values() if isinstance(info.validation_alias, str)}
    return tuple(dict.fromkeys(keys if name in others else [*keys, name]))


def _value_slot(annotation: Any, types: list[Any], place: Slot, config: Any, validators: list[Any]) -> ValueSlot:
    refusal = f"{place.path}: the type {inspect.formatannotation(annotation)} cannot be handled; {_HANDLED}"
    try:
        adapters = [TypeAdapter(annotation, config=config)]
        schemas = list(_json_schemas(adapters[0].json_schema()))
    except pydantic.PydanticUserError:
        raise SchemaError(refusal) from None
    if not types or not all(
        "enum" in each or "const" in each or each.get("type") in _SINGLE_VALUES for each in schemas
    ):
        raise SchemaError(refusal)
    if validators:
        adapters.insert(0, TypeAdapter(Annotated[annotation, *validators], config=config))

    listed = [_members(each) for each in types]
    kinds = {kind_of(each) for each, members in zip(types, listed, strict=True) if not members}
    kinds |= {kind_of(type(getattr(each, "value", each))) for members in listed for each in members}
    if kinds == {ValueKind.DATE, ValueKind.DATETIME}:
        kinds = {ValueKind.DATETIME}
    kind = kinds.pop() if len(kinds) == 1 else ValueKind.TEXT
    bounds = [each["minimum"] for each in schemas if "minimum" in each]
    bounds += [each["exclusiveMinimum"] + 1 for each in schemas if "exclusiveMinimum" in each]
    slot = ValueSlot(
        **vars(place),
        kind=kind,
        adapters=adapters,
        is_decimal=types == [Decimal],
        has_format=kind is ValueKind.TEXT and any("pattern" in each or "format" in each for each in schemas),
        lowest=int(min(bounds, default=0)),
    )
    if all(listed):
        values = (slot.parse(to_json(each)) for members in listed for each in members)
        slot.options = {value.label: value for value in values if value}
    return slot


def _json_schemas(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Those of a union's members. A reference needs no look, as what it names is among the definitions."""
    for inner in (*schema.get("anyOf", ()), *schema.get("$defs", {}).values()):
        yield from _json_schemas(inner)
    if "anyOf" not in schema and "$ref" not in schema:
        yield schema


def _members(annotation: Any) -> list[Any]:
    """All the values of a type that has few."""
    if annotation is bool:
        return [True, False]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    is_enum = isinstance(annotation, type) and issubclass(annotation, Enum)
    return list(annotation) if is_enum else []
