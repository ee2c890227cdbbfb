"""Take apart whatever was given as a reply: an API's response, samples, several models', or a decision model's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json, to_json

from ...base.errors import InputError, TooLargeError
from ...decoding.inputs.replies import field, steps_of
from .documents import MOST_DEPTH, Said, SaidList, SaidObject, Saying, move_spans, objects_in, saying_of
from .form import ListSlot, ObjectField, ObjectSlot, ValueKind, ValueSlot
from .spelling import Transcript

MOST_SAMPLES = 100
_MOST_RESPONSE_BYTES = 100_000_000  # of a response as JSON, in which each token's alternatives take far more than it
_SAMPLES = ("choices", "candidates", "outputs")
# Keys that tell a response, as a mapping, from the object that it holds.
_MARKS = {
    *("finish_reason", "finishReason", "stop_reason", "done_reason", "eval_count", "tokens_predicted"),
    *("logprobs", "completion_probabilities", "provider_details", "prompt_feedback", "promptFeedback"),
}
_LOGPROBS = ("logprobs", "logprobs_result", "logprobsResult", "completion_probabilities")

_FEWEST_DECIMALS = 2  # that these models show


class Reply(NamedTuple):
    """One object that a model wrote, with its share of the say."""

    root: SaidObject
    tokens: Transcript | None
    weight: float = 1.0
    model: str | None = None  # its name, if replies were given by model


class ReplyReader:
    """This reads replies that should hold one Pydantic model."""

    def __init__(self, model: type[BaseModel], form: ObjectSlot) -> None:
        self._model, self._form = model, form
        self._keys = {key for member in form.members.values() for key in member.keys}

    def read(self, given: Any, depth: int = 0) -> list[Reply]:
        """All that can be read, which may be nothing. Each model has an equal say, and so has each of its samples."""
        if depth > MOST_DEPTH:
            raise TooLargeError(f"a reply may be nested {MOST_DEPTH} deep")
        if given is None or isinstance(given, Exception):  # a request that failed
            return []
        if isinstance(given, str | bytes):
            response = self._response_in(given)
            return self._written(given) if response is None else self.read(response, depth + 1)
        if isinstance(given, self._model):
            return self._written(given.model_dump_json(round_trip=True))
        if isinstance(given, Sequence):
            if given and _is_token(given[0]):
                return self._written(None, {"logprobs": given})
            return _equally([self.read(sample, depth + 1) for sample in _few(given)])
        if not isinstance(given, Mapping) or self._is_response(given):
            return self._of_response(given)
        if any(map(is_answer, given.values())):
            return [Reply(of_answers(given, self._form), None)]
        is_by_model = given and self._keys.isdisjoint(given) and not any(map(_is_number, given.values()))
        if is_by_model:
            by_model = {str(name): self.read(given[name], depth + 1) for name in _few(list(given))}
            return _equally([[each._replace(model=name) for each in by_model[name]] for name in by_model])
        return self._written(given)

    def _response_in(self, text: str | bytes) -> Any:
        """The response whose JSON this is, if it is one."""
        if len(text) > _MOST_RESPONSE_BYTES:
            raise TooLargeError(f"a response may have {_MOST_RESPONSE_BYTES:,} bytes, not {len(text):,}")
        with suppress(ValueError, TypeError):
            parsed = from_json(text)
            if isinstance(parsed, dict) and self._is_response(parsed):
                return parsed
        return None

    def _is_response(self, given: Mapping[Any, Any]) -> bool:
        """The model's own fields may have the names that an API uses, so a name alone shows little."""
        foreign = given.keys() - self._keys
        if foreign & _MARKS or ("role" in foreign and given["role"] == "assistant"):
            return True
        if ("done" in foreign and "model" in given) or ({"content", "stop"} <= given.keys() and "stop" in foreign):
            return True
        if "message" in foreign and field(given["message"], "role") == "assistant":
            return True
        answers = given.get("answers")
        if isinstance(answers, Mapping) and any(map(is_answer, answers.values())):
            return True
        for name in (*_SAMPLES, "output", "content"):
            items = given.get(name)
            if isinstance(items, list) and items:
                is_sample = field(items[0], "message", "logprobs", "logprob", "finish_reason", "finishReason")
                if is_sample is not None or (name in foreign and self._keys.isdisjoint(given.keys() - {"id", "model"})):
                    return True
                if name == "output" and given.get("object") == "response":
                    return True
        return False

    def _of_response(self, response: Any) -> list[Reply]:
        answers = field(response, "answers")
        if isinstance(answers, Mapping):
            return [Reply(of_answers(answers, self._form), None)]
        samples = field(response, *_SAMPLES)
        if isinstance(samples, list | tuple):
            return _equally([self._of_sample(sample) for sample in _few(samples)])
        if field(field(response, "response"), "parts") is not None:  # the result of a Pydantic AI run
            response = field(response, "response")
        if field(response, "parts") is not None:
            return self._of_pydantic_ai(response)
        items = field(response, "output")
        if isinstance(items, list):
            return self._of_output_items(items)
        known = (*_SAMPLES, *_MARKS, "message", "content", "response", "text")
        if not isinstance(response, Mapping) and not any(hasattr(response, name) for name in known):
            raise InputError(
                f"a reply is an API's response, its JSON, text or a mapping, not {type(response).__name__}"
            )
        return self._of_sample(response)

    def _of_sample(self, sample: Any) -> list[Reply]:
        """One of OpenAI's choices, Gemini's candidates or vLLM's outputs, or a response of Ollama or llama.cpp."""
        if field(sample, "delta") is not None:
            raise InputError("this is a chunk of a stream; pass the whole response")
        message = field(sample, "message", default=sample)
        content = field(message, "content", "text", "response")
        parts = content if isinstance(content, list) else field(content, "parts", default=[])
        if parts and _is_token(parts[0]):
            return self._written(None, {"logprobs": parts})
        text = content if isinstance(content, str) else "".join(_texts(parts))
        has_tokens = any(field(sample, name) for name in _LOGPROBS)
        calls = [field(call, "function") for call in field(message, "tool_calls", default=())]
        calls += [field(part, "function_call", "functionCall", default=part) for part in parts]
        return self._of_calls(calls) or self._written(text or None, sample if has_tokens else None)

    def _of_output_items(self, items: Sequence[Any]) -> list[Reply]:
        """OpenAI's Responses API keeps the text apart from reasoning, tool calls and refusals."""
        parts = [part for item in items if field(item, "type") == "message" for part in field(item, "content") or ()]
        tokens = [token for part in parts for token in field(part, "logprobs", default=())]
        return self._of_calls(items) or self._written("".join(_texts(parts)), {"logprobs": tokens} if tokens else None)

    def _of_pydantic_ai(self, response: Any) -> list[Reply]:
        parts = field(response, "parts")
        details = field(response, "provider_details", default={})
        text = "".join(field(part, "content") for part in parts if field(part, "part_kind") == "text")
        replies = self._of_calls(parts) or self._written(text, details if details.get("logprobs") else None)
        for reply in replies:
            add_details(reply.root, details, self._form)
        return replies

    def _of_calls(self, calls: Sequence[Any]) -> list[Reply]:
        """A tool's arguments may be the object. APIs give no probabilities for them."""
        arguments = [field(call, "arguments", "args", "input") for call in calls]
        return _equally([self._written(each) for each in _few(arguments) if each is not None])

    def _written(self, content: Any, holder: Any = None) -> list[Reply]:
        """The objects in some text or mapping, and in the tokens that `holder` has. Either may be None."""
        steps = None if holder is None else _steps(holder)
        tokens = Transcript(steps) if steps else None
        text = _as_bytes(content)
        if tokens and tokens.text.strip() == text.strip():
            return _equally([[Reply(root, tokens)] for root in objects_in(tokens.text, self._keys)])

        # Tokens may have more than the text, such as reasoning; or less, where one that cuts a character has no bytes.
        spelt = objects_in(tokens.text, self._keys) if tokens else []
        if content is None:
            return _equally([[Reply(root, tokens)] for root in spelt])
        roots = objects_in(text, self._keys)
        for at, root in enumerate(roots):
            move_spans(root, spelt[at] if at < len(spelt) else None)
        return _equally([[Reply(root, tokens)] for root in roots])


def _steps(holder: Any) -> Any:
    logprobs = field(holder, *_LOGPROBS)
    is_for_no_text = not isinstance(logprobs, list | tuple) and not field(
        logprobs, "content", "tokens", "chosen_candidates", "chosenCandidates"
    )
    return None if is_for_no_text else steps_of(holder)


def _as_bytes(content: Any) -> bytes:
    if isinstance(content, bytes | None):
        return content or b""
    if isinstance(content, str):
        return content.encode(errors="replace")
    try:
        return to_json(content if isinstance(content, dict | list) else dict(content), serialize_unknown=True)
    except (PydanticSerializationError, ValueError):  # it is circular, or hundreds deep
        raise TooLargeError(f"a reply may be nested {MOST_DEPTH} deep") from None


def _texts(parts: Sequence[Any]) -> Iterator[str]:
    for part in parts:
        text = field(part, "text")
        if isinstance(text, str) and not field(part, "thought"):
            yield text


def _is_token(item: Any) -> bool:
    return isinstance(field(item, "token"), str) and _is_number(field(item, "logprob"))


def _is_number(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(each, int | float) for each in value)
    return isinstance(value, int | float)


def _few(samples: Sequence[Any]) -> Sequence[Any]:
    if len(samples) > MOST_SAMPLES:
        raise TooLargeError(f"one object may have {MOST_SAMPLES} replies, not {len(samples):,}; see extract_all")
    return samples


def _equally(groups: list[list[Reply]]) -> list[Reply]:
    """One list, in which each group that has any replies has the same weight in all."""
    groups = [group for group in groups if group]
    replies = [reply._replace(weight=reply.weight / len(groups)) for group in groups for reply in group]
    _few(replies)
    return replies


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
        place = _place(root, form, name)
        if not place:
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
