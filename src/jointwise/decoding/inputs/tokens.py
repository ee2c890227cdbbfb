"""Read a label, or a value in free text, along the tokens of a language model's reply.

The reply's own tokens give the probability of what it spelt. At each position, an alternative token takes the
probability of the reply up to there, times its own, to whatever it could have led to. What leads to no label is left
over, for *something else*.
"""

import functools
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...base.errors import InputError
from ...base.names import folded
from .replies import ROUNDING, Step, Token

_REASONING_STARTS = re.compile(rb"\s*(<(think|thinking|thought|reasoning)>|\[THINK\]|<\|channel\|>analysis)", re.I)
_REASONING_ENDS = re.compile(rb"</(think|thinking|thought|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>", re.I)
# What may come between the reasoning and the answer, and is passed over in the same way.
_WRAPPING = re.compile(rb"""(\s*(```\w*\n|<\w+>|\{\s*"[^"]*"\s*:))*""")
_LEAD_IN = re.compile(rb"[^:]*:")
_MARKUP = " \"'`*_#>([{\u201c\u2018\u00ab"
_SPECIAL_TOKEN = re.compile(r"(<\|[^<>]*\|>|</\w+>|<eos>|<end_of_turn>|```).*", re.DOTALL)
# The rest of a word or a number, after which what came before it was no label after all.
_GOES_ON = re.compile(r"[^\W_\u2e80-\ud7ff]|[-_'\u2019][^\W_]|(?<=\d)[.,:/]\d")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


def _text(raw: bytes) -> str:
    """The bytes of an unfinished character are kept, so that it can still begin a label."""
    return raw.decode(errors="surrogateescape")


def _written(steps: Sequence[Step]) -> bytes:
    return b"".join(step.chosen.text for step in steps if step.chosen)


def answer_start(reply: bytes) -> int | None:
    """Where the answer begins, after any reasoning. None if the reply stops before the reasoning does."""
    start = max((end.end() for end in _REASONING_ENDS.finditer(reply)), default=0)
    return None if _REASONING_STARTS.match(reply, start) else start


def _unwrapped(reply: bytes, start: int) -> int:
    wrapping = _WRAPPING.match(reply, start)
    return wrapping.end() if wrapping else start


def steps_from(steps: Sequence[Step], start: int) -> list[Step]:
    """The steps after so many bytes. What the model wrote before them is taken as given."""
    for at, (chosen, alternatives) in enumerate(steps):
        if not start or chosen is None:
            return list(steps[at:])
        if start < len(chosen.text):
            head = chosen.text[:start]
            tails = [Token(text[start:], chance) for text, chance in (chosen, *alternatives) if text.startswith(head)]
            return [Step(tails[0], tails[1:]), *steps[at + 1 :]]
        start -= len(chosen.text)
    return []


def _listed(step: Step) -> list[Token]:
    tokens = [*filter(None, [step.chosen]), *step.alternatives]
    total = sum(token.probability for token in tokens)
    if total > 1 + ROUNDING:
        raise InputError(f"the tokens at one position have probabilities that sum to {total:.6g}")
    return tokens


class LabelReader:
    """A label reader reads replies whose answer should be one of some labels."""

    def __init__(self, labels: tuple[str, ...], by_prefix: bool) -> None:
        """If `by_prefix`, a token counts for the labels that it begins, and else only for one that it completes."""
        self._by_prefix = by_prefix
        self._ignores_case = len({folded(label) for label in labels}) == len(labels)
        forms = [self._normal(label).strip() for label in labels]
        self._markup = "".join(mark for mark in _MARKUP if not any(form.startswith(mark) for form in forms))
        self._codes = {form: code for code, form in enumerate(forms) if form}
        self._longest = max(map(len, forms), default=0)
        in_order = sorted((_as_bytes(form), code) for form, code in self._codes.items())
        self._sorted_forms = [form for form, _ in in_order]
        self._sorted_codes = [code for _, code in in_order]
        self._forms = forms

    def probabilities(self, steps: Sequence[Step]) -> dict[int, float]:
        """By the code of each label that has any. It is empty if the reply names no label."""
        reply = _written(steps)
        start = answer_start(reply)
        if start is None:
            return {}
        start = self._label_start(reply, start)
        answer = self._core(reply[start:])
        own = self._begins_with(answer)
        if self._is_muddled(answer, own):
            return {}
        return self._along(steps_from(steps, start), own)

    def _normal(self, text: str) -> str:
        text = re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))
        return text.casefold() if self._ignores_case else text

    def _core(self, raw: bytes) -> str:
        """The text in the form of the labels, without the quotes and markup before it."""
        return self._normal(_text(raw)).lstrip(self._markup)

    def _label_start(self, reply: bytes, start: int) -> int:
        """Past any tag, code fence or JSON key, and past words such as "Answer:", if the label comes only then."""
        unwrapped = _unwrapped(reply, start)
        lead_in = _LEAD_IN.match(reply, unwrapped)
        for place in start, unwrapped, lead_in.end() if lead_in else unwrapped:
            if self._begins_with(self._core(reply[place:])) is not None:
                return place
        return unwrapped

    def _begins_with(self, text: str, start: int = 0) -> int | None:
        """The longest label that stands whole at this place."""
        for end in range(min(len(text), start + self._longest), start, -1):
            if text[start:end] in self._codes and not _GOES_ON.match(text, end):
                return self._codes[text[start:end]]
        return None

    def _is_muddled(self, answer: str, own: int | None) -> bool:
        """Whether it is prose that names a label after its first words, and so may well mean that one."""
        answer = _SPECIAL_TOKEN.sub("", answer)
        first = 0 if own is None else len(self._forms[own])
        runs_on = own is None or re.match(r" \w", answer[first:]) is not None
        for word in re.compile(r"(?<!\w)\S").finditer(answer, max(first, 1)):
            named = self._begins_with(answer, word.start())
            if named is None or named == own:
                continue
            is_last = not re.search(r"\w", answer[word.start() + len(self._forms[named]) :])
            # After "Yes," comes an explanation, which may use any word.
            if runs_on or is_last:
                return True
        return False

    def _continuing(self, core: str) -> list[int]:
        """The labels that begin with this text."""
        start = _as_bytes(core)
        first = bisect_left(self._sorted_forms, start)
        return self._sorted_codes[first : bisect_left(self._sorted_forms, start + b"\xff", first)]

    def _leads_to(self, core: str, spelt_by_others: set[int | None]) -> list[int]:
        """The labels that a text may have gone on to, when nothing is known of what came after it."""
        if not core:
            return []
        whole = self._begins_with(core)
        longer = [code for code in self._continuing(core) if code != whole] if self._by_prefix else []
        if whole is None:
            return longer
        # A model that meant "none" would not have written "no", but "10" and "refund_status" do come in pieces.
        in_pieces = [code for code in longer if not self._forms[code][len(core) :][:1].isalpha() or core.endswith(" ")]
        return [whole, *(code for code in in_pieces if code not in spelt_by_others)]

    def _along(self, steps: Sequence[Step], own: int | None) -> dict[int, float]:
        """Follow the reply until it has spelt the label `own`, or can spell none."""
        found: dict[int, float] = defaultdict(float)
        guessed: dict[int, float] = defaultdict(float)  # for labels that no listed token leads to
        written, reached = b"", 1.0  # the reply so far, and its probability
        for step in steps:
            so_far = self._core(written)
            if own is not None and len(so_far) > len(self._forms[own]):
                break
            is_spelt = own is not None and so_far == self._forms[own]
            next_core = self._core(written + step.chosen.text) if step.chosen else None
            listed = _listed(step)
            cores = [self._core(written + token.text) for token in listed]
            spelt = {self._codes.get(core) for core in cores}

            staying = step.chosen.probability if step.chosen else 0.0
            leaving = 0.0
            led_to = set([] if next_core is None or is_spelt else self._continuing(next_core))
            for token, core in list(zip(listed, cores, strict=True))[bool(step.chosen) :]:
                codes = self._leads_to(core, spelt)
                if core == next_core or (is_spelt and codes == [own]):  # the reply's own text, in another guise
                    staying += token.probability
                    continue
                leaving += token.probability
                led_to.update(codes)
                for code in codes:
                    found[code] += reached * token.probability / len(codes)

            left_out = [code for code in self._continuing(so_far) if code not in led_to and code != own]
            unlisted = max(1 - staying - leaving, 0)
            share = min(unlisted / max(len(left_out), 1), min((token.probability for token in listed), default=0))
            for code in left_out:
                guessed[code] += reached * share

            if is_spelt:  # any token that does not go on with the label ends it
                reached *= max(1 - leaving - share * len(left_out), 0)
                break
            if step.chosen is None or next_core is None:
                reached = 0.0
                break
            written = written + step.chosen.text
            reached = reached * staying
            if own is None and not self._continuing(next_core):
                break

        # A reply that was cut off inside a label counts like an alternative.
        if reached:
            last = self._leads_to(self._core(written), set()) if own is None else [own]
            for code in last:
                found[code] += reached / len(last)
        if not found:
            return {}
        return {code: found[code] + guessed[code] for code in found.keys() | guessed.keys()}


label_reader = functools.lru_cache(maxsize=64)(LabelReader)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def free_values(steps: Sequence[Step]) -> dict[str, float]:
    """The value that the reply spells, first, and those that its alternative tokens would have."""
    reply = _written(steps)
    start = answer_start(reply)
    if start is None:
        return {}
    totals: dict[str, float] = defaultdict(float)
    spellings: dict[str, str] = {}
    for value, probability in _spelt_values(steps_from(steps, _unwrapped(reply, start))):
        is_whole = value.isprintable() or "\n" in value
        if value and is_whole and "\ufffd" not in value:
            totals[spellings.setdefault(folded(value), value)] += probability
    return dict(totals)


def _value(raw: bytes) -> str:
    """The text without the quotes, markup and punctuation around it."""
    text = _SPECIAL_TOKEN.sub("", _text(raw)).strip()
    closers = "".join(closer for opener, closer in ("{}", "[]") if opener not in text)
    text = text.lstrip("\"'`* \u201c\u2018").rstrip(",\"'`* \n\u201d\u2019" + closers)
    is_one_word = not re.search(r"\s|\D\..", text)
    return text.rstrip(".\"'`*") if is_one_word and text.strip(".") else text


def _form(value: str) -> str:
    """Equal for two numbers, two dates that are written alike, or two texts with no digit."""
    if _NUMBER.fullmatch(value):
        return "a number"
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "0", value)) if re.search(r"\d", value) else "words"


def _spelt_values(steps: Sequence[Step]) -> Iterator[tuple[str, float]]:
    chosen = [step.chosen for step in steps if step.chosen]
    if len(chosen) < len(steps):
        yield from ((_value(token.text), token.probability) for token in _listed(steps[0]))
        return

    own = _value(_written(steps))
    prefixes = [b""]
    for token in chosen:
        if _value(prefixes[-1]) == own:
            break
        prefixes.append(prefixes[-1] + token.text)
    length = len(prefixes) - 1  # in tokens
    is_one_token = not _value(prefixes[max(length - 1, 0)])

    others: list[tuple[str, float]] = []
    reached = 1.0
    for at, step in enumerate(steps[: length + 1] if own else ()):
        staying, leaving = chosen[at].probability, 0.0
        for token in _listed(step)[1:]:
            value = _value(prefixes[at] + token.text)
            if value == _value(prefixes[min(at + 1, length)]):
                staying += token.probability
                continue
            leaving += token.probability
            probability = reached * token.probability
            if at < length - 1 and value != _value(prefixes[at]):
                # What would have followed is not known. Only after a digit for a digit is it likely to be the same.
                if not is_digit_for_digit(token.text, chosen[at].text):
                    continue
                rest = chosen[at + 1 : length]
                value = _value(prefixes[at] + token.text + b"".join(each.text for each in rest))
                probability = functools.reduce(lambda product, each: product * each.probability, rest, probability)
            if _form(value) == _form(own) or (is_one_token and at < length):
                others.append((value, probability))
        reached *= staying if at < length else max(1 - leaving, 0)
    yield own, reached
    yield from others


def is_digit_for_digit(token: bytes, chosen: bytes) -> bool:
    digits = re.compile(rb"\d")
    return digits.search(token) is not None and digits.sub(b"0", token) == digits.sub(b"0", chosen)
