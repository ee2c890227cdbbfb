"""What a cell of gold or pins stands for: a label, a truth, or nothing."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...base.errors import InputError
from ...base.names import folded
from ...schema.language.vocabulary import DecisionSpec

UNLABELLED = -1
_TRUTH = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


class Spelling(NamedTuple):
    """Finds the label that a value stands for, which need not be text."""

    codes: Mapping[str, int]
    spec: DecisionSpec | None  # declared labels are also known in another letter case, and nodes by other names

    @staticmethod
    def of(spec: DecisionSpec) -> "Spelling":
        return Spelling(spec.codes, spec)

    def spelt(self, cell: object) -> str:
        """A column of whole numbers with gaps comes from pandas as floats, so 2.0 can be the label 2."""
        if (text := str(cell)) in self.codes:
            return text
        if (whole := text.removesuffix(".0")) in self.codes:
            return whole
        if spec := self.spec:
            if label := spec.spellings.get(folded(text)) or spec.spellings.get(whole):
                return label
            if complaint := spec.ambiguity(text):
                raise InputError(complaint)
        return str(int(cell)) if isinstance(cell, bool | np.bool_) and str(int(cell)) in self.codes else text


declared = functools.lru_cache(maxsize=64)(DecisionSpec)  # so that its spellings are worked out once


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return value in ("", "<NA>")
    return value is None or str(value) in ("nan", "NaT", "<NA>")


def truth_code(value: object) -> int | None:
    """For a label of a multi-label decision, 1 for yes and 0 for no; None if the value is neither."""
    return _TRUTH.get(str(value).lower())


def lists_names(entries: Iterable[object]) -> bool:
    """Whether a multi-label decision's list names the labels that hold, as opposed to having a truth for each."""
    return isinstance(entries, set | frozenset) or any(
        truth_code(each) is None and not is_blank(each) for each in entries
    )
