"""Top-k lists, as Hugging Face pipelines and LLM APIs return them. Labels that are not listed share what is left."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import InputError, JointwiseWarning, listing
from ...base.names import folded
from ...schema.language.vocabulary import DecisionSpec
from .labels import label_names, match_columns, narrowed

_NAME_KEYS = ("label", "entity", "token", "token_str")
_NUMBER_KEYS = ("score", "probability", "logprob")
_FASTTEXT = "__label__"
_FORM = 'each entry of a top-k list has "label" or "token", and "score" or "logprob"; or is a [label, score] pair'


class Entry(NamedTuple):
    name: str
    number: float
    is_token: bool  # free text from a language model, which need not be a label
    is_log: bool


def entries_of(cell: object) -> list[Entry] | None:
    """The entries, if the cell is a top-k list or a single entry of one."""
    if type(cell) is list and cell and type(cell[0]) is float:  # by far the commonest
        return None
    if isinstance(cell, str) and cell.startswith(_FASTTEXT):
        return fasttext_entries(cell)
    if isinstance(cell, Mapping) and isinstance(cell.get("labels"), list | tuple) and "scores" in cell:
        cell = _side_by_side(cell["labels"], cell["scores"])  # from a zero-shot pipeline
    elif isinstance(cell, list | tuple) and len(cell) == 2 and are_fasttext_labels(cell[0]):
        cell = _side_by_side([label.removeprefix(_FASTTEXT) for label in cell[0]], cell[1])
    elif isinstance(cell, Mapping):
        if not isinstance(cell.get("label", cell.get("entity", cell.get("token"))), str):
            return None
        cell = [cell]
    if not (isinstance(cell, list | tuple) and cell and isinstance(cell[0], Mapping | list | tuple)):
        return None
    if isinstance(cell[0], Mapping) and "top_logprobs" in cell[0]:  # a reply's tokens, of which the first is the label
        top = cell[0]["top_logprobs"]
        cell = top if isinstance(top, list) and top else cell[:1]
    return [_entry(item) for item in cell]


def are_fasttext_labels(labels: object) -> bool:
    is_list = isinstance(labels, list | tuple) and len(labels) > 0
    return is_list and all(isinstance(label, str) and label.startswith(_FASTTEXT) for label in labels)  # type: ignore[attr-defined]


def fasttext_entries(line: str) -> list[Entry]:
    words = line.split()
    try:
        if are_fasttext_labels(words[::2]):
            pairs = zip(words[::2], words[1::2], strict=True)
            return [Entry(label.removeprefix(_FASTTEXT), float(number), False, False) for label, number in pairs]
    except ValueError:
        pass
    raise InputError(f"expected `__label__NAME PROBABILITY ...`, from predict-prob with no threshold, not {line!r:.80}")


def _side_by_side(labels: Any, numbers: Any) -> list[tuple[str, Any]]:
    if not isinstance(numbers, list | tuple | np.ndarray) or len(labels) != len(numbers):
        raise InputError(f"there are {len(labels)} labels, so their scores must be a list of as many")
    return list(zip(map(str, labels), numbers, strict=True))


def require_every_token(name: str, cells: object) -> None:
    """Hugging Face's pipeline leaves out the tokens that it tags O, and then those around them would seem to meet."""
    if isinstance(cells, list | tuple) and cells and isinstance(cells[0], Mapping) and "entity" in cells[0]:
        places = [cell.get("index") if isinstance(cell, Mapping) else None for cell in cells]
        if all(isinstance(place, int | np.integer) for place in places) and places[-1] > len(places):  # type: ignore[operator]
            raise InputError(f"the tokens of {name} have gaps in their `index`; run the pipeline with ignore_labels=[]")


def _entry(item: Any) -> Entry:
    name = number = None
    keys = ["label", "score"]
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
        name, number = item
    elif isinstance(item, Mapping):
        # A fill-mask pipeline has the token's number under "token".
        keys[0] = next((key for key in _NAME_KEYS if isinstance(item.get(key), str)), "label")
        keys[1] = next((key for key in _NUMBER_KEYS if key in item), "score")
        name, number = item.get(keys[0]), item.get(keys[1])
    try:
        if name is not None and not isinstance(number, str | bool):
            return Entry(str(name), float(number), keys[0].startswith("token"), keys[1] == "logprob")  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        pass
    raise InputError(f"{_FORM}, not {item!r:.80}")


def numbers_of(spec: DecisionSpec, entries: list[Entry]) -> list[float]:
    if entries[0].is_log and spec.input != "probabilities":
        raise InputError(f'{spec.name} has `input: {spec.input}`, but "logprob" lists give probabilities')
    return [math.exp(min(entry.number, 1)) if entry.is_log else entry.number for entry in entries]


def in_order(spec: DecisionSpec, entries: list[Entry], names: tuple[str, ...]) -> list[float | None]:
    """A number for each of `names`. Those that a multi-label decision does not list are unscored."""
    numbers, elsewhere = numbers_of(spec, entries), 0.0
    if entries[0].is_token and spec.input == "probabilities":
        listed, elsewhere = _by_token(spec, entries, numbers, names)
    else:
        texts = label_names([entry.name for entry in entries], spec.name)
        codes = match_columns(narrowed(spec, names), texts, partial=True).codes
        listed = dict(zip(range(len(names)) if codes is None else codes.tolist(), numbers, strict=True))
    if spec.siblings and spec.input == "probabilities" and names == spec.labels:
        return _by_sibling_group(spec.siblings, listed)
    if spec.partial and spec.input != "probabilities":
        listed = {code: spec.when_absent[name] for code, name in enumerate(names) if name in spec.when_absent} | listed
    if spec.multi_label or len(listed) == len(names):
        share = None
    elif spec.input == "probabilities":
        share = max(0, 1 - sum(numbers)) / (len(names) - len(listed))
    else:
        lacking = listing(name for code, name in enumerate(names) if code not in listed)
        raise InputError(f"{spec.name} has no score for {lacking}; only probabilities can be a top-k list")
    row = [listed.get(code, share) for code in range(len(names))]
    if not entries[0].is_token or spec.multi_label or spec.input != "probabilities":
        return row
    # The model's probabilities, given that it answers with a label.
    total = sum(number or 0 for number in row)
    if not 0 < total + elsewhere < 1.02 or total <= 0:
        raise InputError(f"the tokens of {spec.name} have probabilities that sum to {total + elsewhere:.6g}")
    return [(number or 0) / total for number in row]


def _by_sibling_group(groups: tuple[int, ...], listed: Mapping[int, float]) -> list[float | None]:
    left, unlisted = dict.fromkeys(groups, 1.0), Counter(groups)
    for code, number in listed.items():
        left[groups[code]] -= number
        unlisted[groups[code]] -= 1
    return [listed[code] if code in listed else max(left[at], 0) / unlisted[at] for code, at in enumerate(groups)]


def _by_token(
    spec: DecisionSpec, entries: list[Entry], numbers: list[float], names: tuple[str, ...]
) -> tuple[dict[int, float], float]:
    """Add up the spellings of each label, such as "Cat" and " cat", and what went to other tokens."""
    codes = {folded(name): code for code, name in enumerate(names)} | {name: code for code, name in enumerate(names)}
    totals: dict[int, float] = {}
    for entry, number in zip(entries, numbers, strict=True):
        code = codes.get(entry.name.strip(), codes.get(folded(entry.name), -1))
        if code < 0 and spec.tokens == "prefix" and (start := folded(entry.name)):
            begun = {code for form, code in codes.items() if form.startswith(start)}
            code = begun.pop() if len(begun) == 1 else -1
        totals[code] = totals.get(code, 0) + number
    elsewhere = totals.pop(-1, 0.0)
    advice = "; with `tokens: prefix`, a token counts for the one label that it begins" * (spec.tokens == "whole")
    if not totals:
        tokens = listing(entry.name for entry in entries)
        raise InputError(f"none of the tokens {tokens} is a label of {spec.name}{advice}")
    if elsewhere > sum(totals.values()):
        # The same words for every example, so that they are shown once.
        message = f"in some examples, most of the probability of {spec.name} is on tokens that fit no label{advice}"
        warnings.warn(message, JointwiseWarning, 2)
    return totals, elsewhere
