"""What a cell of gold or pins stands for: a label, a truth, or nothing."""

import functools
import re
from collections.abc import Container, Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import InputError
from ...base.names import folded
from ...schema.language.vocabulary import DecisionSpec

UNLABELLED = -1
_TRUTH = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}
_DECIMAL = re.compile(r"[0-9]+(\.[0-9]+)?")
_MOST_LOST_ZEROS = 12
_LISTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")


class Spelling(NamedTuple):
    """A spelling finds the label that a value stands for, which need not be text."""

    codes: Mapping[str, int]
    spec: DecisionSpec | None  # declared labels are also known in another letter case, and nodes by other names

    @staticmethod
    def of(spec: DecisionSpec) -> "Spelling":
        return Spelling(spec.codes, spec)

    def spelt(self, cell: object) -> str:
        """A column of whole numbers with gaps comes from pandas as floats, so 2.0 can be the label 2."""
        text = str(cell)
        if text in self.codes:
            return text
        whole = text.removesuffix(".0")
        if whole in self.codes:
            return whole
        if spec := self.spec:
            if label := spec.spellings.get(folded(text)) or spec.spellings.get(whole):
                return label
            if complaint := spec.ambiguity(text):
                raise InputError(complaint)
            if text.startswith("__label__"):
                return spec.spelt([text])[0]
        refuse_lost_zeros(text, self.codes)
        refuse_lost_zeros(text, self.spec.spellings if self.spec else ())
        return str(int(cell)) if isinstance(cell, bool | np.bool_) and str(int(cell)) in self.codes else text


def refuse_lost_zeros(text: str, labels: Container[str]) -> None:
    """Refuse text that is no label, but is what a spreadsheet or pandas makes of one by reading it as a number."""
    if not _DECIMAL.fullmatch(text):
        return
    whole, _, fraction = text.removesuffix(".0").partition(".")
    endings = [f".{fraction}{'0' * zeros}" for zeros in range(4)] + [""] * (not fraction)
    for zeros, ending in product(range(_MOST_LOST_ZEROS + 1), endings):
        label = "0" * zeros + whole + ending
        if label in labels and (zeros or len(label) > len(whole) + len(".0")):
            raise InputError(
                f"{text!r} is no label, but {label!r} is: it has lost a {'leading' if zeros else 'trailing'} zero by "
                "being read as a number; read and save that column as text"
            )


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


def names_in(cell: Any, labels: Container[str], count: int) -> list[Any] | None:
    """The labels that hold, if that is what a multi-label decision's cell lists. Truths would be `count`."""
    if isinstance(cell, str):
        if is_blank(cell):
            return None
        return [cell] if cell in labels else split_names(cell, labels)
    if not isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return None
    # With the labels 0 and 1 among them, a list of full length is still one of truths.
    is_short = len(cell) < count and len(set(map(str, cell))) == len(cell) and all(str(each) in labels for each in cell)
    return [each for each in cell if not is_blank(each)] if is_short or lists_names(cell) else None


def split_names(text: str, labels: Container[str] = ()) -> list[str]:
    """A list as a table's cell holds it: `a; b`, `a|b`, `a, b`, or in brackets as Python, JSON and Parquet print it."""
    if text.startswith("[") and text.endswith("]"):
        return [re.sub(r"\\(.)", r"\1", one or two) or bare.strip() for one, two, bare in _LISTED.findall(text[1:-1])]
    ways = [[name.strip() for name in text.split(mark) if name.strip()] for mark in ";|, " if mark in text] or [[text]]
    return next((names for names in ways if all(name in labels for name in names)), ways[0])
