"""Find the decisions and their labels in gold that no schema describes yet."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from ...base.arrays import Ints
from ...base.errors import InputError, JointwiseWarning, TooLargeError, listing
from ...base.names import folded, respelt
from ...decoding.inputs.headers import models_in_header, prefixed
from ...decoding.inputs.known import OUTPUT_COLUMNS
from ...decoding.inputs.spelling import UNLABELLED, is_blank, refuse_lost_zeros, split_names, truth_code
from ...ground.problem import STATUS_NAMES
from ...schema.sources import VOTES

_FEW = 2  # cells, which are a slip however rare the usual spelling is
_RARE = 0.25  # as a share of the usual spelling's cells

FEWEST_ROWS = 30
MOST_LABELS = 5000  # of one decision
_MOST_SEEN_ONCE = 0.3  # as a share of the cells; it is also about how often the next row would bring a new label
_LONGEST_LABEL = 500
_CELL = re.compile(r"(.+?)\[(.+)\]", re.DOTALL)
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_NO_YES = ("no", "yes")


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each text, given how many cells have it, the commonest that differs only in letter case or spaces.

    If two spellings of any label are both common, the column tells labels apart that way, and all stay as they are.
    """
    variants = defaultdict(list)
    for text in counts:
        variants[folded(text)].append(text)
    usual = {text: text for text in counts}
    if len(variants) == len(usual):
        return usual
    styles = Counter(map(_style, counts))
    for texts in variants.values():
        commonest = max(texts, key=lambda text: (counts[text], styles[_style(text)], text))
        most_slips = max(_FEW, _RARE * counts[commonest])
        if any(counts[text] > most_slips for text in texts if text != commonest):
            return {text: text for text in counts}
        usual.update(dict.fromkeys(texts, commonest))
    return usual


def _style(text: str) -> tuple[bool, ...]:
    """How a label is typed. Between spellings that are as common, the one that looks like the other labels wins."""
    return text.islower(), text.isupper(), text == text.strip()


@dataclass(frozen=True, eq=False)
class GoldColumn:
    """A one-of decision, or one term of a multi-label decision."""

    decision: str
    labels: tuple[str, ...]
    codes: Ints  # [row]; UNLABELLED where it is blank
    term: str | None = None


@dataclass(eq=False)
class GoldDecision:
    """One decision: a column, a column a term, or a sequence of labels a row."""

    labels: tuple[str, ...]  # none, if each example has its own
    columns: list[GoldColumn] = field(default_factory=list)
    sequences: list[Ints] | None = None
    from_scores: bool = False  # whether its labels are known to be all that there are
    models: Mapping[str, str] = field(default_factory=dict)  # if it has several, each one's `input`

    @property
    def multi_label(self) -> bool:
        return bool(self.columns) and self.columns[0].term is not None


class CodedCells:
    """One column's cells as numbers, taken a chunk at a time."""

    def __init__(self, cleaned: Callable[[Any], Any] = lambda cell: cell) -> None:
        self._cleaned = cleaned
        self._numbers: defaultdict[Any, int] = defaultdict()
        self._numbers.default_factory = self._numbers.__len__
        self._chunks = [np.zeros(0, np.int32)]

    def add(self, cells: Sequence[Any]) -> "CodedCells":
        try:
            self._chunks.append(np.fromiter(map(self._numbers.__getitem__, cells), np.int32, len(cells)))
        except TypeError:
            return self.add(list(map(_hashable, cells)))
        return self

    def coded(self) -> tuple[list[Any], Ints]:
        return list(map(self._cleaned, self._numbers)), np.concatenate(self._chunks)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, Mapping):
        return frozenset((str(term), truth_code(truth)) for term, truth in cell.items())
    if isinstance(cell, list | set | np.ndarray):
        cell = sorted(cell, key=str) if isinstance(cell, set) else cell
        if any(isinstance(entry, Mapping | list | tuple | np.ndarray) for entry in cell):
            raise InputError("suggest takes a label, or a list of labels, for each example; this gold is nested deeper")
        return tuple(cell)
    return cell


def _text(value: Any) -> str | None:
    """Whole numbers with gaps come from pandas as floats."""
    return None if is_blank(value) else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _warn(message: str) -> None:
    warnings.warn(message, JointwiseWarning, 4)


def decisions_in(gold: Mapping[str, CodedCells]) -> tuple[dict[str, GoldDecision], int]:
    """The decisions, and the number of rows."""
    coded = {name: cells.coded() for name, cells in gold.items()}
    rows = {len(codes) for _, codes in coded.values()}
    if len(rows) > 1:
        raise InputError("the columns of the gold differ in length")
    size = max(rows, default=0)
    if size < FEWEST_ROWS:
        raise InputError(f"{size} rows of gold are too few to tell a rule from chance; it takes {FEWEST_ROWS} at least")
    if "id" in coded:
        _require_a_row_an_example(*coded.pop("id"))
    if "status" in coded and "objective" in coded and set(coded["status"][0]) <= {*STATUS_NAMES}:  # our own output
        coded = {
            name: cells for name, cells in coded.items() if name not in OUTPUT_COLUMNS and not name.startswith("P(")
        }
    models, labels_of_models = _take_models(coded)
    scored = _take_scores(coded) | labels_of_models
    indexed: dict[str, dict[str, tuple[list[Any], Ints]]] = defaultdict(dict)
    for name, column in coded.items():
        cell = _CELL.fullmatch(name)
        decision, index = (cell[1], cell[2]) if cell and cell[1] not in coded else (name, "")
        indexed[decision][index] = column
    found = {}
    for name, columns in indexed.items():
        try:
            found[name] = _plain(name, *columns[""]) if "" in columns else _indexed(name, columns)
        except _NoDecision as reason:
            _warn(f"the column {name!r} is left out, as {reason}")
    for name in (name for name in scored if name in found and len(scored[name]) > 1):
        found[name] = with_scored_labels(name, found[name], scored[name])
    found = {name: replace(each, models=models.get(name, {})) for name, each in found.items()}
    if not found:
        raise InputError(f"none of the columns {listing(gold)} holds labels")
    return found, size


class _NoDecision(Exception):
    """A column of gold holds no labels. The message says why."""


def _require_a_row_an_example(ids: list[Any], codes: Ints) -> None:
    for code in np.flatnonzero(np.bincount(codes) > 1).tolist():
        if not is_blank(ids[code]):
            raise InputError(
                f"the id {ids[code]!r} is in several rows of the gold; give each example one row, with a multi-label "
                "decision as names such as `sport; art`"
            )


def _take_models(coded: dict[str, tuple[list[Any], Ints]]) -> tuple[dict[str, dict[str, str]], dict[str, list[str]]]:
    """Remove a wide table's columns of several models, such as `item.a` or `item.a.coat` beside `item`.

    Return each decision's models, and the labels of those that have scores.
    """
    models: dict[str, dict[str, str]] = {}
    scored: dict[str, list[str]] = {}
    for name in sorted(coded, key=len):
        gold = _labels_in(coded[name][0]) if name in coded else set()
        for model, kind in models_in_header(name, gold, list(coded)).items():
            columns = prefixed(f"{name}.{model}", coded) if kind != VOTES else {f"{name}.{model}": ""}
            if kind == VOTES and not _mostly_among(coded[f"{name}.{model}"][0], gold):
                continue
            models[name] = models.get(name, {}) | {model: kind}
            if kind != VOTES:
                scored[name] = list(dict.fromkeys([*scored.get(name, ()), *columns.values()]))
            for column in columns:
                del coded[column]
    return models, scored


def _labels_in(values: Sequence[Any]) -> set[str]:
    texts = filter(None, map(_text, values))
    return {part for text in texts for part in (text, *split_names(text))}


def _mostly_among(values: Sequence[Any], labels: set[str]) -> bool:
    theirs = set(map(folded, _labels_in(values)))
    return 2 * len(theirs & set(map(folded, labels))) >= max(len(theirs), 1)


def _take_scores(coded: dict[str, tuple[list[Any], Ints]]) -> dict[str, list[str]]:
    """Remove a wide table's columns of scores, such as `item.coat` beside `item`. Return their labels by decision."""
    fractional = [name for name, (values, _) in coded.items() if _are_fractions(values)]
    terms: dict[str, set[str]] = defaultdict(set)
    for name in (name for name in coded if name not in fractional):
        cell = _CELL.fullmatch(name)
        terms[cell[1] if cell else name] |= {cell[2]} if cell else set()
    scored = {}
    for name in sorted(terms, key=len, reverse=True) if fractional else ():
        score_labels = {
            column: label for column, label in prefixed(name, coded).items() if _are_numbers(coded[column][0])
        }
        score_labels = {
            column: label for column, label in score_labels.items() if not (terms[name] and _CELL.fullmatch(column))
        }
        gold = terms[name] or _labels_in(coded[name][0] if name in coded else ())
        if score_labels.keys() & fractional and not set(score_labels.values()).isdisjoint(
            respelt(list(gold), set(score_labels.values()))
        ):
            scored[name] = list(score_labels.values())
            for column in score_labels:
                del coded[column]
    return scored


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(is_blank(value) or _NUMBER.fullmatch(str(value)) for value in values)


def _are_fractions(values: Sequence[Any]) -> bool:
    return _are_numbers(values) and not all(is_blank(value) or float(value).is_integer() for value in values)


def _are_lists(values: Sequence[Any]) -> bool:
    """Whether a column's text lists names. Brackets alone may be part of a label, as in [PAD]; and so may a mark
    between names, unless some name stands at different places, as it would not in a path."""
    texts = [value for value in values if not is_blank(value)]
    if not all(isinstance(text, str) for text in texts):
        return False
    if all(text[0] + text[-1] == "[]" for text in texts):
        return any(text == "[]" or "," in text for text in texts)
    lists = list(map(_names, texts))
    first = {names[0] for names in lists if names}
    later = {name for names in lists for name in names[1:]}
    return bool(later) and ("[]" in texts or 2 * len(first & later) > len(later))


def _names(text: str) -> list[str]:
    return split_names(text) if ";" in text or "|" in text or text[0] + text[-1] == "[]" else [text]


def _plain(name: str, values: list[Any], codes: Ints) -> GoldDecision:
    if any(isinstance(value, frozenset) for value in values):
        truths = [dict(value) if isinstance(value, frozenset) else {} for value in values]
        names = _spelt_as_usual([[*each] for each in truths], np.bincount(codes, minlength=len(truths)).tolist())
        truths = [dict(zip(spelt or (), each.values(), strict=True)) for spelt, each in zip(names, truths, strict=True)]
        terms = sorted(set(chain.from_iterable(truths)))
        return _indexed(name, {term: ([each.get(term) for each in truths], codes) for term in terms})
    if _are_lists(values):
        values = [None if is_blank(value) else tuple(_names(value)) for value in values]
    if not any(isinstance(value, tuple) for value in values):
        labels, (label_codes,) = _labelled(name, [(values, codes)])
        return GoldDecision(labels, [GoldColumn(name, labels, label_codes)])
    lists = [None if is_blank(v) else [_text(each) for each in (v if isinstance(v, tuple) else [v])] for v in values]
    lists = _spelt_as_usual(lists, np.bincount(codes, minlength=len(lists)).tolist())
    if any(each and len(set(each)) < len(each) for each in lists):
        labels, recoded = _labelled(name, [(lists[at] or [], np.arange(len(lists[at] or []))) for at in codes.tolist()])
        return GoldDecision(labels, sequences=recoded)
    terms = sorted({term for each in lists for term in each or () if term is not None})
    _check_size(name, terms)
    return _indexed(name, {term: ([None if each is None else term in each for each in lists], codes) for term in terms})


def _spelt_as_usual(lists: list[list[str | None] | None], rows: list[int]) -> list[list[str | None] | None]:
    """Lists of labels, each of which stands in that many rows, with no label in an odd spelling."""
    counts: Counter[str] = Counter()
    for labels, count in zip(lists, rows, strict=True):
        for label in filter(None, labels or ()):
            counts[label] += count
    usual = usual_spellings(counts)
    return [labels and [label and usual[label] for label in labels] for labels in lists]


def _indexed(name: str, columns: Mapping[str, tuple[list[Any], Ints]]) -> GoldDecision:
    """Columns such as `topic[sport]`, or `tag[3]`."""
    _check_size(name, list(columns))
    if all(is_blank(value) or truth_code(value) is not None for values, _ in columns.values() for value in values):
        terms = []
        for term, (values, codes) in columns.items():
            truths = np.array([UNLABELLED if is_blank(value) else truth_code(value) for value in values], np.int8)
            terms.append(GoldColumn(name, _NO_YES, truths[codes], term))
        return GoldDecision(tuple(columns), terms)
    if not all(index.isdecimal() for index in columns):
        raise _NoDecision("its cells are neither yes and no, nor along one axis")
    labels, recoded = _labelled(name, [columns[index] for index in sorted(columns, key=int)])
    return GoldDecision(labels, sequences=list(np.column_stack(recoded)))


def _labelled(name: str, parts: Sequence[tuple[list[Any], Ints]]) -> tuple[tuple[str, ...], list[Ints]]:
    texts = [list(map(_text, values)) for values, _ in parts]
    seen: Counter[str] = Counter()
    for part_texts, (_, codes) in zip(texts, parts, strict=True):
        for text, count in zip(part_texts, np.bincount(codes, minlength=len(part_texts)).tolist(), strict=True):
            if text is not None:
                seen[text] += count
    usual = usual_spellings(seen)
    labels = tuple(sorted(set(usual.values())))
    label_codes = {label: code for code, label in enumerate(labels)}
    numbers: dict[str | None, int] = {text: label_codes[label] for text, label in usual.items()} | {None: UNLABELLED}
    recoded = [
        np.array([numbers[text] for text in part_texts], np.int32)[codes]
        for part_texts, (_, codes) in zip(texts, parts, strict=True)
    ]
    counts = np.bincount(np.concatenate(recoded) + 1)[1:]
    if (counts == 1).sum() > _MOST_SEEN_ONCE * counts.sum() or max(map(len, labels), default=0) > _LONGEST_LABEL:
        raise _NoDecision(f"it looks like free text or ids: {len(labels):,} different values in {counts.sum():,}")
    _check_size(name, labels)
    return labels, recoded


def _check_size(name: str, labels: Sequence[str]) -> None:
    if not labels:
        raise _NoDecision("it is empty")
    if len(labels) > MOST_LABELS:
        raise TooLargeError(
            f"{name} has more than {MOST_LABELS:,} labels; drop the column, or write its schema by hand"
        )


def with_scored_labels(name: str, found: GoldDecision, scored: Sequence[str]) -> GoldDecision:
    """With the labels of its model, in their order. Gold outside those could never be an answer."""
    _check_size(name, scored)
    labels = tuple(scored)
    spelt = respelt(found.labels, set(scored))
    numbers = {label: code for code, label in enumerate(labels)}
    if lacking := [label for label in spelt if label not in numbers]:
        for label in lacking:
            refuse_lost_zeros(label, numbers)
        if len(lacking) == len(spelt):
            raise InputError(f"the gold of {name} has {listing(lacking)}, but its scores have {listing(labels)}")
        _warn(f"{name} has no scores for {listing(lacking)}, so that gold is left out")
    if found.multi_label:
        terms = [
            replace(column, term=term) for column, term in zip(found.columns, spelt, strict=True) if term in numbers
        ]
        return GoldDecision(labels, terms, from_scores=True, models=found.models)
    codes = np.array([*(numbers.get(label, UNLABELLED) for label in spelt), UNLABELLED], np.int32)
    columns = [GoldColumn(name, labels, codes[column.codes]) for column in found.columns]
    sequences = found.sequences and [codes[sequence] for sequence in found.sequences]
    return GoldDecision(labels, columns, sequences, from_scores=True, models=found.models)


def columns_of(decisions: Mapping[str, GoldDecision]) -> Iterator[GoldColumn]:
    """Those that a rule can name."""
    return (column for name, found in decisions.items() if "`" not in name for column in found.columns)
