"""A threshold for `decide`, with what it was shown to give."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from ..base.errors import InputError

# What a promise counts as an answer, and by which probabilities. A stored one that does not say has the first meaning.
MEANING = 2


class Promise(NamedTuple):
    threshold: float  # infinite if everything is withheld
    precision: float | None = None  # None for a threshold that the user chose
    confidence: float | None = None
    costs: str = ""  # a digest of the cost tables that it was calibrated with
    meaning: int = MEANING

    def document(self) -> dict[str, Any]:
        """As it is stored. Only a precision has a meaning, and the first is left unsaid, as it always was."""
        document = self._asdict() | {"threshold": None if self.threshold == math.inf else self.threshold}
        if self.precision is None or self.meaning == 1:
            del document["meaning"]
        return document

    @staticmethod
    def read(document: Mapping[str, Any]) -> "Promise":
        threshold = document.get("threshold", "none")
        promised = (document.get(name) for name in ("precision", "confidence"))
        precision, confidence = (None if each is None else checked_share(each, "a promise") for each in promised)
        threshold = checked_threshold(math.inf if threshold is None else threshold)
        meaning = document.get("meaning", 1)
        if type(meaning) is not int or not 1 <= meaning <= MEANING:
            raise InputError(f"this release does not know a promise with the meaning {meaning!r}; upgrade jointwise")
        return Promise(threshold, precision, confidence, str(document.get("costs", "")), meaning)


def checked_threshold(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not (0 <= float(value) <= 1 or value == math.inf):
        raise InputError(f"a threshold is a probability from 0 to 1, such as 0.9, not {value!r}")
    return float(value)


def checked_share(value: object, what: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{what} must lie between 0 and 1, such as 0.9, not {value!r}")
    return float(value)
