"""The answers of a decision model, which gives a probability to each option where a language model writes tokens."""

import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic_core import to_json

from ...base.errors import InputError
from ...decoding.inputs.replies import field
from .documents import Said, SaidList, SaidObject, Saying, saying_of
from .form import ListSlot, ObjectField, ObjectSlot, ValueKind, ValueSlot

_FEWEST_DECIMALS = 2  # that these models show


def is_answer(value: Any) -> bool:
    """Whether it is a `choice`, a `noul` or a `score`, as an object or as JSON."""
    kind = None if isinstance(value, str) else field(value, "type")
    return kind in ("choice", "noul", "score") and field(value, kind) is not None


def of_answers(answers: Mapping[str, Any], form: ObjectSlot) -> SaidObject:
    """Each question is named after its field, with dots for nested ones. A plain value may stand among them."""
    root = SaidObject({})
    for name, answer in answers.items():
        if place := _place(root, form, name):
            holder, key, member = place
            is_read = is_answer(answer) and isinstance(member.slot, ValueSlot)
            holder.members[key] = _said(name, answer, member) if is_read else saying_of(answer)
    return root


def add_details(root: SaidObject, details: Mapping[str, Any], form: ObjectSlot) -> None:
    """Give the values of a Pydantic AI response the probabilities of its `provider_details`."""
    probabilities = details.get("probabilities") or {}
    for name, confidence in (details.get("confidence") or {}).items():
        if not (place := _place(root, form, name)):
            continue
        holder, key, member = place
        said: Saying | None = holder.members.get(key)
        by_option = probabilities.get(name)
        if isinstance(member.slot, ListSlot) and isinstance(said, SaidList) and by_option:
            # Each option was a question of its own, and the list has those that came back yes.
            chances = {to_json(option): chance for option, chance in by_option.items()}
            for item in (each for each in said.items if isinstance(each, Said) and each.json in chances):
                item.chances = {item.json: _checked(name, chances[item.json])}
        elif isinstance(member.slot, ValueSlot) and by_option:
            chances = _by_json(member, _unrounded(name, by_option))
            holder.members[key] = Said(said.json if isinstance(said, Said) else _likeliest(chances), chances=chances)
        elif isinstance(said, Said) and said.json in (b"true", b"false"):
            # Its confidence in a boolean is twice the distance of its probability from a half.
            chance = round((1 + _checked(name, confidence)) / 2, 6)
            said.chances = _yes_or_no(name, chance if said.json == b"true" else round(1 - chance, 6))


def _place(root: SaidObject, form: ObjectSlot, name: str) -> tuple[SaidObject, str, ObjectField] | None:
    """The object that a dotted name leads into, which is made if need be, with the last key and its field."""
    key, _, rest = str(name).partition(".")
    member = next((each for each in form.members.values() if key in each.keys), None)
    if member is None:
        return None
    if not rest:
        return root, key, member
    inner = root.members.setdefault(key, SaidObject({}))
    if isinstance(inner, SaidObject) and isinstance(member.slot, ObjectSlot):
        return _place(inner, member.slot, rest)
    return None


def _said(name: str, answer: Any, member: ObjectField) -> Said:
    slot, kind = member.slot, field(answer, "type")
    assert isinstance(slot, ValueSlot)
    if kind != "choice" and slot.kind is ValueKind.NUMBER and slot.parse(to_json(slot.lowest + 0.5)):
        return Said(to_json(field(answer, kind)))  # a field that takes fractions asks for the number itself
    if kind == "noul":
        chances = _yes_or_no(name, field(answer, "noul"))
    elif kind == "choice":
        chances = _by_json(member, _unrounded(name, field(answer, "probabilities") or {field(answer, "choice"): 1}))
    else:
        chances = _by_level(name, slot, _unrounded(name, field(answer, "probabilities", default={})))
    return Said(_likeliest(chances), chances=chances)


def _likeliest(chances: dict[bytes, float]) -> bytes:
    return max(chances, key=chances.__getitem__, default=b"")


def _yes_or_no(name: str, yes: object) -> dict[bytes, float]:
    no = float(1 - Decimal(str(_checked(name, yes))))
    return _unrounded(name, {b"true": yes, b"false": no})


def _by_json(member: ObjectField, by_option: Mapping[Any, float]) -> dict[bytes, float]:
    """Pydantic AI adds the option "none" to an optional field, which stands for its default or else for None."""
    assert isinstance(member.slot, ValueSlot)
    chances: dict[bytes, float] = {}
    for option, chance in by_option.items():
        is_none = member.slot.nullable and option not in member.slot.options and re.fullmatch("none_*", str(option))
        absent = None if member.info.is_required() or member.info.default_factory else member.info.default
        json = to_json(absent if is_none else option)
        chances[json] = chances.get(json, 0) + chance
    return chances


def _by_level(name: str, slot: ValueSlot, by_level: Mapping[Any, float]) -> dict[bytes, float]:
    """A score's levels count from 0. They are the field's options in order, or its whole numbers from the lowest."""
    options = list(slot.options.values())
    if slot.kind is ValueKind.NUMBER:
        options.sort(key=lambda option: Decimal(option.label))
    if sorted(map(str, by_level)) != sorted(map(str, range(len(options) or len(by_level)))):
        raise InputError(f"the score for {name} must have a level for each value of its field, counted from 0")
    if options:
        return {options[int(level)].json or b"": chance for level, chance in by_level.items()}
    return {to_json(slot.lowest + int(level)): chance for level, chance in by_level.items()}


def _unrounded(name: str, shown: Mapping[Any, Any]) -> dict[Any, float]:
    """A 0 means under half of the last digit shown, so it is given the middle of that range."""
    chances = {option: _checked(name, chance) for option, chance in shown.items()}
    decimals = [-int(Decimal(str(chance)).as_tuple().exponent) for chance in chances.values()]
    least = 10.0 ** -min(max([_FEWEST_DECIMALS, *decimals]), 15) / 4
    chances = {option: chance or least for option, chance in chances.items()}
    total = max(sum(chances.values()), 1)
    return {option: chance / total for option, chance in chances.items()}


def _checked(name: str, chance: object) -> float:
    if isinstance(chance, bool) or not isinstance(chance, Real) or not 0 <= float(chance) <= 1:
        raise InputError(f"the answer for {name} has the probability {chance!r}")
    return float(chance)
