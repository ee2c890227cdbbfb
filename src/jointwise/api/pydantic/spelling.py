"""Read a value of a JSON reply along its tokens: how likely it was, and what else the model began to write.

A token may hold a part of a value, the end of one and the start of the next, or a part of a character. So each is read
as bytes, after all that the reply had written since the colon or comma. Choices of layout are no doubt about a value.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ...decoding.inputs.replies import Step, Token
from ...decoding.inputs.tokens import is_digit_for_digit
from .documents import ByteRange

LEAST = 1e-3  # a less likely alternative gives no candidate, and counts as something else
_LONGEST = 200  # bytes of a value whose alternatives are followed
_NEGLIGIBLE = 1e-4  # the probability of a token that is not even read
_UNLIKELY = 0.01  # and of one that is not followed after another alternative
_CURRENCIES = [sign.encode() for sign in "$\u20ac\xa3\xa5"]
_MARK = re.compile(rb"\S")
_VALUE = re.compile(rb""".\s*(?:(["'])((?:(?!\1)[^\\]|\\.?)*+)(\1?)|([^\s,}\]"]*+)(.?))""", re.DOTALL)


class Begun(NamedTuple):
    """As much of a value as has been written."""

    content: bytes  # without its quotes
    is_quoted: bool
    is_finished: bool

    @staticmethod
    def read(text: bytes) -> "Begun":
        """The text starts with the colon, comma or bracket before the value."""
        found = _VALUE.match(text)
        assert found
        quote, quoted, closing, bare, delimiter = found.groups()
        return Begun(quoted, True, bool(closing)) if quote else Begun(bare, False, bool(delimiter))

    @property
    def json(self) -> bytes:
        return b'"' + self.content + b'"' if self.is_quoted else self.content


class Branch(NamedTuple):
    """A branch is where an alternative token leaves the value that the reply wrote."""

    begun: Begun
    probability: float
    guesses: list[tuple[Begun, float]]  # what it may have become, where that can be told, each with its share


class Transcript:
    """The tokens that a model wrote, with their alternatives, found by their places in its text."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._chosen = [step.chosen for step in steps if step.chosen]
        self._alternatives = [step.alternatives for step in steps if step.chosen]
        self._starts = list(accumulate((len(token.text) for token in self._chosen), initial=0))
        self.text = b"".join(token.text for token in self._chosen)

    @property
    def probabilities(self) -> list[float]:
        return [token.probability for token in self._chosen]

    def _step_at(self, offset: int) -> int:
        return min(bisect_right(self._starts, offset), len(self._chosen)) - 1

    def value(self, span: ByteRange, nullable: bool) -> tuple[float, list[Branch]]:
        """The probability of the value that stands here, and the branches that leave it."""
        own = Begun.read(self.text[span.lead : span.end + 1])
        # A bare value is not finished until the byte after it.
        steps = range(self._step_at(span.lead), self._step_at(span.end - own.is_quoted) + 1)
        if len(own.content) > _LONGEST:
            return math.prod(self._chosen[at].probability for at in steps[1:]), []

        written = [Begun.read(self.text[span.lead : self._starts[at + 1]]) for at in steps]
        lengths = [0, *(len(each.content) for each in written)]
        writing = [at for place, at in enumerate(steps) if lengths[place + 1] > lengths[place]]
        reached, branches = 1.0, []
        for at, chosen in zip(steps, written, strict=True):
            staying = self._chosen[at].probability
            leaving = 0.0
            foreign = 0.0
            for token in (each for each in self._alternatives[at] if each.probability > _NEGLIGIBLE):
                other = self._after(span.lead, at, token)
                if other is None:
                    foreign += token.probability
                elif _agrees(other, chosen, own, nullable):
                    staying += token.probability
                else:
                    leaving += token.probability
                    if reached * token.probability > LEAST:
                        later_steps = [later for later in writing if later > at]
                        guesses = self._guesses(other, chosen, own, later_steps, span.lead)
                        branches.append(Branch(other, reached * token.probability, guesses))
            if at in writing:
                reached *= staying / max(1 - foreign, staying + leaving, _NEGLIGIBLE)
            else:  # a token that is not listed is taken for another layout
                reached *= max(1 - leaving, 0)
        return reached, branches

    def _guesses(
        self, other: Begun, chosen: Begun, own: Begun, later_steps: Sequence[int], lead: int
    ) -> list[tuple[Begun, float]]:
        """What would follow an alternative is not known. After a digit for a digit, it is taken to be as it was."""
        if other.is_finished or (other.content and not later_steps):
            return [(other, 1.0)]
        if not is_digit_for_digit(other.content, chosen.content):
            return []
        done = len(chosen.content)
        as_written = math.prod(self._chosen[at].probability for at in later_steps)
        guesses = [(other._replace(content=other.content + own.content[done:]), as_written)]
        for at in later_steps:
            so_far = Begun.read(self.text[lead : self._starts[at + 1]]).content
            others = math.prod(self._chosen[each].probability for each in later_steps if each != at)
            for token in (each for each in self._alternatives[at] if each.probability > _UNLIKELY):
                changed = self._after(lead, at, token)
                if changed and is_digit_for_digit(changed.content, so_far):
                    content = other.content + changed.content[done:] + own.content[len(so_far) :]
                    guesses.append((other._replace(content=content), others * token.probability))
        return guesses

    def _after(self, lead: int, at: int, token: Token) -> Begun | None:
        """The value as it would stand after this token. None if the token would not have come to this value at all."""
        start = self._starts[at]
        if start > lead:
            return Begun.read(self.text[lead:start] + token.text)
        if not token.text.startswith(self.text[start : lead + 1]):
            return None
        return Begun.read(token.text[lead - start :])

    def punctuation(self, offset: int) -> float:
        """The probability that a list went on, or ended, as it did at the first mark from here on."""
        mark = _MARK.search(self.text, offset)
        if not mark:
            return 1.0
        at = self._step_at(mark.start())
        before = b"".join(self.text[self._starts[at] : mark.start()].split())
        otherwise = 0.0
        for token in self._alternatives[at]:
            text = b"".join(token.text.split())
            following = text[len(before) : len(before) + 1]
            if text.startswith(before) and following and (following == b"]") != (mark[0] == b"]"):
                otherwise += token.probability
        return max(1 - otherwise, 0)


def _agrees(other: Begun, chosen: Begun, own: Begun, nullable: bool) -> bool:
    """Whether an alternative is on its way to the reply's `own` value, as the `chosen` token is."""
    if other.is_finished:
        return other.content == own.content
    if other.content in _CURRENCIES and own.content[:1].isdigit():  # the same number may follow
        return True
    if not other.content and other.is_quoted:
        return own.json != b"null"
    if not other.content:  # to put off a quote that was due is how null begins
        return not (nullable and chosen.is_quoted)
    # A model that wrote "12" for "125" meant another number, but "tr" for "travel" is the same word in pieces.
    is_in_pieces = own.content.startswith(other.content) and not other.content[-1:].isdigit()
    return is_in_pieces or other.content == chosen.content
