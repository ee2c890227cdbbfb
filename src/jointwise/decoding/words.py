"""Read a tagger's output: the words among its tokenizer's pieces, and the scheme that its tags follow.

Taggers learn from corpora in which "U.S." and "Coca-Cola" are one word, so their scores for the later pieces of such a
word mean nothing. A tokenizer's own words do not tell: it cuts at every mark, or at none.

BIO begins an entity with B, and IOB1 with I. They have the same labels, so only a model's tags can tell them apart.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Bools, Floats, Ints
from ..schema.language.structures import split_tag, unreadable

_LETTER = r"[^\W\u2e80-\ud7ff]"  # or digit, of a script that has spaces
_SPACES = ("\u0120", "\u2581", " ")  # as byte-level and SentencePiece tokenizers write one
_SHORT = "Bros|Capt|Co|Col|Corp|Dr|Ft|Gen|Gov|Inc|Jr|Lt|Ltd|Mr|Mrs|Ms|Mt|Prof|Rep|Rev|Sen|Sgt|Sr|St"
_MARKS = re.compile(
    rf"""(?<={_LETTER}) (?: [-&_] | (?<![a-z]{{2}})\. | \.(?![A-Z]) ) (?={_LETTER})  # Coca-Cola, U.S, Amazon.com
    | (?<=\d) [,:] (?=\d)
    | (?<=\b[DMNO]) ['\u2019] (?=[A-Z])  # O'Brien, but not Ada's or l'Italie
    | (?P<last> \b (?: {_SHORT} | (?![a-z\d]){_LETTER} ) \. | (?<=\.)[a-z]\. ) (?!{_LETTER})""",
    re.VERBOSE,
)

# What a model is tried on. They are the same for every model, so that no text's tags depend on another's.
SAMPLES = (
    "Yesterday Angela Merkel met John Smith of Microsoft in Paris , and then flew to New York with Ada .",
    "The United Nations said that Germany , China and Brazil had signed , according to Reuters in London .",
    "Gestern traf Peter Müller in Berlin die Chefin von Siemens , y María García viajó de Madrid a México .",
    "Patients with diabetes or breast cancer were given aspirin and insulin on Monday , 5 May 2020 .",
)
_LIKELY = 0.25  # the least probability of a beginning that is more than noise
_ENOUGH = 3.0  # beginnings
_RARE = 0.2  # In IOB1 a B only parts entities that touch, so it has less than this share of the beginnings.


def first_tokens(text: str, offsets: Ints, words: Ints) -> Bools:
    """Which tokens begin a word. `offsets` is [token, (start, end)], and `words` numbers the tokenizer's own."""
    starts = offsets[:, 0]
    is_first: Bools = np.diff(words, prepend=-1) != 0
    is_first[[at for at in np.flatnonzero(~is_first).tolist() if _parts_words(text, starts[at])]] = True
    inside = np.zeros(len(text) + 1, bool)
    for mark in _MARKS.finditer(text):
        inside[mark.end() - 1 : mark.end() + (not mark["last"])] = True
    is_first[1:] &= ~inside[starts[1:]] & (starts[1:] >= offsets[:-1, 1])  # nor do the later bytes of a character
    return is_first


def labelled_tokens(firsts: Ints, pieces: Sequence[str], words: Sequence[int | None]) -> Ints:
    """The token that training labels for each word, given the first that has any of its text.

    Where the space before a word is a token of its own, and the tokenizer counts it among the word's, it is that one.
    """
    follows_its_space = [
        at > 0 and pieces[at - 1] in _SPACES and words[at - 1] == words[at] and not pieces[at].startswith(_SPACES)
        for at in firsts.tolist()
    ]
    labelled: Ints = firsts - np.array(follows_its_space, int)
    return labelled


def without_initials_dots(text: str, bounds: Ints) -> Ints:
    """An entity that ends in one letter, as "Henry V" does, is more often the end of a sentence than an initial."""
    for word in np.flatnonzero(bounds[:, 1] - bounds[:, 0] == 2).tolist():
        bounds[word, 1] -= text[bounds[word, 0]].isalpha() and text[bounds[word, 0] + 1] == "."
    return bounds


def _parts_words(text: str, at: int) -> bool:
    """Whether a word ends here, though a tokenizer that splits only at spaces does not say so."""
    return any(
        unicodedata.category(character)[0] in "PZ" or unicodedata.east_asian_width(character) == "W"
        for character in text[at - 1 : at + 1]
    )


class Beginnings(NamedTuple):
    """How many entities a model is expected to have begun with each letter."""

    with_b: float
    with_i: float

    @property
    def are_enough(self) -> bool:
        return self.with_b + self.with_i >= _ENOUGH

    @property
    def scheme(self) -> str | None:
        """None if no entity began."""
        total = self.with_b + self.with_i
        return None if not total else "iob1" if self.with_b < _RARE * total else "bio"


def beginnings(labels: Sequence[str], texts: Iterable[Floats]) -> Beginnings:
    """Count them in each text's logits [word, label]."""
    never = unreadable(labels)
    tags = [("O", "") if label in never else split_tag("bioes", label) for label in labels]
    roles, types = (np.array(column) for column in zip(*tags, strict=True))
    same_type = (types[:, None] == types) & (roles != "O")[:, None]
    with_b = with_i = 0.0
    for logits in texts:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        # For each word and label, its probability together with that of no entity of its type just before.
        starting = chances.copy()
        starting[1:] *= 1 - chances[:-1] @ same_type
        by_b, by_i = (starting[:, roles == role].sum(axis=1) for role in "BI")
        is_likely = by_b + by_i >= _LIKELY
        with_b += float(by_b[is_likely].sum())
        with_i += float(by_i[is_likely].sum())
    return Beginnings(with_b, with_i)
