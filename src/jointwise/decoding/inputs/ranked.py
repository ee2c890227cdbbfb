"""Top-k lists, as Hugging Face pipelines and fastText return them. Labels that are not listed share what is left."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import InputError, listing
from ...schema.language.vocabulary import DecisionSpec
from .labels import label_names, match_columns, narrowed

_NAME_KEYS = ("label", "entity")
_NUMBER_KEYS = ("score", "probability", "logprob")
_FASTTEXT = "__label__"
_FORM = 'each entry of a top-k list has "label" and "score", or is a [label, score] pair'


class Entry(NamedTuple):
    """This is one label of a top-k list, with its number."""

    name: str
    number: float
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
        if not isinstance(cell.get("label", cell.get("entity")), str):
            return None
        cell = [cell]
    if not (isinstance(cell, list | tuple) and cell and isinstance(cell[0], Mapping | list | tuple)):
        return None
    return [_entry(item) for item in cell]


def are_fasttext_labels(labels: object) -> bool:
    is_list = isinstance(labels, list | tuple) and len(labels) > 0
    return is_list and all(isinstance(label, str) and label.startswith(_FASTTEXT) for label in labels)  # type: ignore[attr-defined]


def fasttext_entries(line: str) -> list[Entry]:
    words = line.split()
    try:
        if are_fasttext_labels(words[::2]):
            pairs = zip(words[::2], words[1::2], strict=True)
            return [Entry(label.removeprefix(_FASTTEXT), float(number), False) for label, number in pairs]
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
        keys[0] = next((key for key in _NAME_KEYS if isinstance(item.get(key), str)), "label")
        keys[1] = next((key for key in _NUMBER_KEYS if key in item), "score")
        name, number = item.get(keys[0]), item.get(keys[1])
    try:
        if name is not None and not isinstance(number, str | bool):
            return Entry(str(name), float(number), keys[1] == "logprob")  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        pass
    raise InputError(f"{_FORM}, not {item!r:.80}")


def numbers_of(spec: DecisionSpec, entries: list[Entry]) -> list[float]:
    if entries[0].is_log and spec.input != "probabilities":
        raise InputError(f'{spec.name} has `input: {spec.input}`, but "logprob" lists give probabilities')
    return [math.exp(min(entry.number, 1)) if entry.is_log else entry.number for entry in entries]


def in_order(spec: DecisionSpec, entries: list[Entry], names: tuple[str, ...]) -> list[float | None]:
    """A number for each of `names`. Those that a multi-label decision does not list are unscored."""
    numbers = numbers_of(spec, entries)
    texts = label_names([entry.name for entry in entries], spec.name)
    codes = match_columns(narrowed(spec, names), texts, partial=True).codes
    listed = dict(zip(range(len(names)) if codes is None else codes.tolist(), numbers, strict=True))
    if spec.siblings and spec.input == "probabilities" and names == spec.labels:
        return by_sibling_group(spec.siblings, listed)
    if spec.partial and spec.input != "probabilities":
        listed = {code: spec.when_absent[name] for code, name in enumerate(names) if name in spec.when_absent} | listed
    if spec.multi_label or len(listed) == len(names):
        share = None
    elif spec.input == "probabilities":
        share = max(0, 1 - sum(numbers)) / (len(names) - len(listed))
    else:
        lacking = listing(name for code, name in enumerate(names) if code not in listed)
        raise InputError(f"{spec.name} has no score for {lacking}; only probabilities can be a top-k list")
    return [listed.get(code, share) for code in range(len(names))]


def by_sibling_group(groups: tuple[int, ...], listed: Mapping[int, float]) -> list[float | None]:
    left, unlisted = dict.fromkeys(groups, 1.0), Counter(groups)
    for code, number in listed.items():
        left[groups[code]] -= number
        unlisted[groups[code]] -= 1
    return [listed[code] if code in listed else max(left[at], 0) / unlisted[at] for code, at in enumerate(groups)]
