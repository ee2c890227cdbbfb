"""Tell a tagger that begins its entities with B (BIO) from one that begins them with I (IOB1).

The two have the same labels, so only the tags that a model gives can tell them apart.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats
from ..schema.language.tagging import split_tag, unreadable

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
