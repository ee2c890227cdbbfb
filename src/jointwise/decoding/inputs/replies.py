"""Find the tokens in a language model's reply, whichever API it is from, as JSON or as its SDK's objects."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import InputError

ROUNDING = 0.02  # by which the probabilities of one position's tokens may pass 1

# The fields that lead from a whole response down to its tokens, in OpenAI's three APIs, Gemini, vLLM, llama.cpp and
# Ollama. Where one holds several replies, those are samples.
_SAMPLES = ("choices", "candidates", "outputs")
_WRAPPERS = ("logprobs_result", "logprobsResult", "logprobs", "completion_probabilities", "content", "refusal")
_TEXTS = ("token_str", "token", "tok_str", "decoded_token")
_LOGPROBS = ("logprob", "log_probability", "logProbability")
_PROBABILITIES = ("prob", "probability", "score")
_ALTERNATIVES = ("top_logprobs", "top_probs", "probs")
_NO_LOGPROBS = "the reply has no token log probabilities; ask the API for them, as with logprobs=True"


class Token(NamedTuple):
    """A token has a probability and a text, which is in bytes as it may hold only a part of a character."""

    text: bytes
    probability: float


class Step(NamedTuple):
    """One position of a reply: the token that the model wrote, if that is known, and others that it might have."""

    chosen: Token | None
    alternatives: list[Token]


def field(part: Any, *names: str, default: Any = None) -> Any:
    """The first of these keys or attributes that has a value."""
    is_mapping = type(part) is dict or isinstance(part, Mapping)
    for name in names:
        value = part.get(name) if is_mapping else getattr(part, name, None)
        if value is not None:
            return value
    return default


def _has(part: Any, *names: str) -> bool:
    """Whether it has one of these keys or attributes, even an empty one."""
    return any(name in part if isinstance(part, Mapping) else hasattr(part, name) for name in names)


def is_sdk_object(value: object) -> bool:
    plain = value is None or isinstance(value, Real | str | Mapping | list | tuple | np.ndarray | np.generic)
    return not plain and _has(value, *_SAMPLES, *_WRAPPERS, *_TEXTS, "output", "tokens", "chosen_candidates")


def steps_of(cell: Any) -> list[Step] | None:
    """The positions of a reply, or the one of a bare list of tokens. None if the cell holds no tokens."""
    if _starts_with_a_score(cell):
        return None
    if isinstance(cell, list | tuple):
        steps = _of_list(cell) if cell else None
    elif isinstance(cell, Mapping) and all(isinstance(value, Real | None) for value in cell.values()):
        steps = _of_bare_logprobs(cell)
    elif isinstance(cell, Mapping) or is_sdk_object(cell):
        steps = _of_object(cell)
    else:
        return None
    return steps and _as_plain_text(steps)


def _starts_with_a_score(cell: Any) -> bool:
    """A quick test for by far the commonest cells: plain lists of numbers, and probabilities by label."""
    if type(cell) is dict:
        first = next(iter(cell.values()), None)
        return type(first) is float and 0 < first <= 1 and "token" not in cell
    return cell is None or (type(cell) is list and len(cell) > 0 and type(cell[0]) is float)


def _of_object(part: Any) -> list[Step] | None:
    if isinstance(field(part, *_TEXTS), str):
        return _of_list([part])
    if isinstance(field(part, "token_logprobs"), list):
        return _of_completion(part)
    if isinstance(field(part, "chosen_candidates", "chosenCandidates"), list):
        return _of_gemini(part)
    if isinstance(field(part, "token_ids"), Sequence) and field(part, "logprobs") is not None:
        return _of_vllm(part)
    samples = field(part, *_SAMPLES)
    if isinstance(samples, list | tuple):
        return _of_samples(samples)
    items = field(part, "output")
    if isinstance(items, list):
        return _of_responses(items)
    for name in _WRAPPERS:
        inner = field(part, name)
        if isinstance(inner, list | tuple) and not inner:
            return []
        steps = _of_inner(inner)
        if steps is not None:
            return steps
    if _has(part, "message", "response", "finish_reason", "finishReason", "logprobs", "done"):
        raise InputError(_NO_LOGPROBS)
    return None


def _of_inner(inner: Any) -> list[Step] | None:
    """Inside a response, a list of tokens is always what the model wrote."""
    if isinstance(inner, list | tuple):
        return [_step(item) for item in inner] if _is_token(inner[0]) else None
    return _of_object(inner) if isinstance(inner, Mapping) or is_sdk_object(inner) else None


def _of_samples(samples: Sequence[Any]) -> list[Step] | None:
    if samples and _is_token(samples[0]):  # Gemini calls one position's tokens `candidates` too
        return [Step(None, [_token(item) for item in samples])]
    if len(samples) > 1:
        raise InputError(f"the response holds {len(samples)} replies, but a cell takes one; pass the one that you mean")
    return _of_object(samples[0]) if samples else []


def _of_responses(items: Sequence[Any]) -> list[Step]:
    """OpenAI's Responses API keeps the text apart from reasoning, tool calls and refusals."""
    parts = [part for item in items if field(item, "type") == "message" for part in field(item, "content", default=())]
    texts = [part for part in parts if field(part, "text")]
    if not all(field(part, "logprobs") for part in texts):
        raise InputError(_NO_LOGPROBS)
    return [_step(item) for part in texts for item in field(part, "logprobs")]


def _of_completion(logprobs: Any) -> list[Step]:
    """The completions API has a list of tokens, a list of their log probabilities, and a mapping for each."""
    texts = field(logprobs, "tokens", default=[])
    numbers = field(logprobs, "token_logprobs")
    tops = field(logprobs, "top_logprobs") or [None] * len(texts)
    if not len(texts) == len(numbers) == len(tops):
        raise InputError("the reply's `tokens`, `token_logprobs` and `top_logprobs` differ in length")
    return [
        _without_chosen(Token(_bytes_of(text), _exp(number)), _alternatives(top))
        for text, number, top in zip(texts, numbers, tops, strict=True)
    ]


def _of_gemini(result: Any) -> list[Step]:
    chosen = field(result, "chosen_candidates", "chosenCandidates")
    tops = [field(top, "candidates") for top in field(result, "top_candidates", "topCandidates", default=())]
    tops += [None] * (len(chosen) - len(tops))
    return [_without_chosen(_token(item), _alternatives(top)) for item, top in zip(chosen, tops, strict=False)]


def _of_vllm(output: Any) -> list[Step]:
    """Run in the same process, vLLM gives each position's tokens by their ids."""
    steps = []
    for token_id, by_id in zip(field(output, "token_ids"), field(output, "logprobs"), strict=False):
        tokens = {str(key): _token(item) for key, item in by_id.items()}
        steps.append(Step(tokens.pop(str(token_id), None), list(tokens.values())))
    return steps


def _of_list(items: Sequence[Any]) -> list[Step] | None:
    if not _is_token(items[0]):
        return None
    if any(_has(item, *_ALTERNATIVES) for item in items):
        return [_step(item) for item in items]
    tokens = [_token(item) for item in items]
    # One token, or more probability than one position has, is a reply that was saved without its alternatives.
    if len(tokens) == 1 or sum(token.probability for token in tokens) > 1 + ROUNDING:
        return [Step(token, []) for token in tokens]
    return [Step(None, tokens)]


def _of_bare_logprobs(cell: Mapping[Any, Any]) -> list[Step] | None:
    """One position of the completions API. No probability is negative, so these cannot be mistaken for such."""
    numbers = list(cell.values())
    if not numbers or None in numbers:
        return None
    are_logs = max(numbers) <= 0 and min(numbers) < 0 and sum(map(math.exp, numbers)) <= 1 + ROUNDING
    return [Step(None, _alternatives(cell))] if are_logs else None


def _is_token(item: Any) -> bool:
    if not (isinstance(item, Mapping) or is_sdk_object(item)):
        return False
    return isinstance(field(item, *_TEXTS), str) or isinstance(field(item, "probs"), list)


def _step(item: Any) -> Step:
    alternatives = _alternatives(field(item, *_ALTERNATIVES))
    written = field(item, "content") if field(item, *_TEXTS) is None else None
    if isinstance(written, str):
        # llama.cpp's older form gives the written token's probability only among the alternatives.
        unlisted = Token(_bytes_of(written), 0.0)
        chosen = next((each for each in alternatives if each.text == unlisted.text), unlisted)
        return _without_chosen(chosen, alternatives)
    return _without_chosen(_token(item), alternatives)


def _without_chosen(chosen: Token, listed: list[Token]) -> Step:
    """Several tokens may print alike, so only the one nearest in probability is taken for the chosen."""
    twins = [token for token in listed if token.text == chosen.text]
    if twins:
        listed.remove(min(twins, key=lambda token: abs(token.probability - chosen.probability)))
    return Step(chosen, listed)


def _alternatives(listed: Any) -> list[Token]:
    if type(listed) is list:
        return list(map(_token, listed))
    if isinstance(listed, Mapping):
        return [Token(_bytes_of(str(text)), _exp(logprob)) for text, logprob in listed.items()]
    if listed is not None and not isinstance(listed, list | tuple):
        raise InputError(f"a token's alternatives must be a list, not {listed!r:.80}")
    return [_token(item) for item in listed or ()]


def _token(item: Any) -> Token:
    # A reply has thousands of tokens, nearly always in OpenAI's form, which is worth a short way.
    keys = item if type(item) is dict else getattr(item, "__dict__", {})
    text = keys.get("token")
    logprob = keys.get("logprob")
    raw = keys.get("bytes")
    if type(text) is str and type(logprob) is float and logprob <= 0 and "token_str" not in keys:
        is_plain = text.isascii() and "<" not in text and "\\" not in text
        if is_plain and (raw is None or (type(raw) is list and raw == list(text.encode()))):
            return Token(text.encode(), math.exp(logprob))
    return _any_token(item)


def _any_token(item: Any) -> Token:
    text = field(item, *_TEXTS)
    logprob = field(item, *_LOGPROBS)
    probability = field(item, *_PROBABILITIES)
    if isinstance(text, str) and logprob is None and probability is None and _has(item, "tokenId", "token_id"):
        logprob = 0.0  # Gemini's JSON leaves out a number that is 0
    if not isinstance(text, str) or (logprob is None and probability is None):
        raise InputError(f'each token of a reply has "token" and "logprob", not {item!r:.80}')
    if logprob is not None:
        probability = _exp(logprob)
    elif (
        isinstance(probability, bool)
        or not isinstance(probability, Real)
        or not 0 <= float(probability) <= 1 + ROUNDING
    ):
        raise InputError(f"the token {text!r} has the probability {probability!r}")

    # The text of a token that cuts a character is only a placeholder.
    raw = field(item, "bytes")
    try:
        exact = bytes(raw) if isinstance(raw, list | tuple | bytes) else b""
    except (TypeError, ValueError):
        raise InputError(f"the token {text!r} has the bytes {raw!r:.80}") from None
    return Token(exact or _bytes_of(text), min(float(probability), 1.0))


def _exp(logprob: Any) -> float:
    if logprob is None:  # the first token of an echoed prompt
        return 1.0
    if isinstance(logprob, bool) or not isinstance(logprob, Real) or not float(logprob) <= ROUNDING:
        raise InputError(f"a log probability is a number up to 0, not {logprob!r:.80}")
    return math.exp(min(float(logprob), 0))


_ESCAPED = re.compile(r"<0x([0-9A-F]{2})>|(?:bytes:)?((?:\\x[0-9a-f]{2})+)")


def _bytes_of(text: str) -> bytes:
    """SentencePiece and the completions API spell out the bytes of a part of a character."""
    if escaped := _ESCAPED.fullmatch(text):
        return bytes.fromhex(escaped[1] or escaped[2].replace("\\x", ""))
    return text.encode(errors="replace")


def _as_plain_text(steps: list[Step]) -> list[Step]:
    """Some servers show tokens as the vocabulary has them, with marks for spaces and stand-ins for bytes."""
    tokens = [token for step in steps for token in (step.chosen, *step.alternatives) if token]
    unusual = [token.text for token in tokens if not token.text.isascii()]
    is_byte_level = any(text.startswith(("\u0120".encode(), "\u010a".encode())) for text in unusual)
    if unusual and not is_byte_level:
        written = b"".join(step.chosen.text for step in steps if step.chosen)
        is_byte_level = any(map(_stands_for_text, [written, *unusual]))
    if not is_byte_level and not any("\u2581".encode() in text for text in unusual):
        return steps

    def plain(token: Token) -> Token:
        text = token.text.replace("\u2581".encode(), b" ")
        characters = text.decode(errors="surrogateescape")
        if is_byte_level and all(character in _byte_stand_ins() for character in characters):
            text = bytes(_byte_stand_ins()[character] for character in characters)
        return token._replace(text=text)

    return [Step(chosen and plain(chosen), list(map(plain, alternatives))) for chosen, alternatives in steps]


def _stands_for_text(text: bytes) -> bool:
    """Whether it is made of stand-ins for bytes that spell other characters, as real text all but never is."""
    try:
        return not bytes(_byte_stand_ins()[character] for character in text.decode()).decode().isascii()
    except (KeyError, UnicodeError):
        return False


@functools.cache
def _byte_stand_ins() -> dict[str, int]:
    """In byte-level BPE, a byte that prints stands for itself, and the others take the characters from 256 on."""
    printing = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printing]
    return {chr(byte): byte for byte in printing} | {chr(256 + at): byte for at, byte in enumerate(others)}
