"""Find the words among a tokenizer's pieces of running text.

Taggers learn from corpora in which "U.S." and "Coca-Cola" are one word, so their scores for the later pieces of such a
word mean nothing. A tokenizer's own words do not tell: it cuts at every mark, or at none.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from ..base.arrays import Bools, Ints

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
