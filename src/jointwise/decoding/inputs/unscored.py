"""Fill in what a hierarchy's scores may leave out, so that the readers see whole decisions.

A level with no model gets zeros. A multi-label hierarchy is read as if each example had its own labels, the terms
that it lists, so that nothing is ever as long as the ontology.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base.arrays import Bools, Floats
from ...base.errors import InputError
from ...ground.frame import MOST_TERMS
from ...schema.language.vocabulary import UNSCORED, DecisionSpec
from ...schema.model import Model
from . import ranked
from .labels import declared_names, label_names
from .replies import steps_of
from .spelling import is_blank
from .terms import is_obsolete, keep_highest, term_labels, warn_of_obsolete, zero_is_unscored
from .tokens import label_reader

# A term that is pinned to yes, and has no score, is listed with one that adds nothing to the objective.
_CERTAIN = {"probabilities": 1.0, "logits": 40.0, "scores": 0.0}


@functools.lru_cache(maxsize=4)
def with_listed_terms(model: Model) -> Model:
    specs = model.decisions.items()
    return replace(model, decisions={name: replace(s, labels=None, nodes=None) if s.terms else s for name, s in specs})


def absent_columns(spec: DecisionSpec, names: object, width: int) -> tuple[tuple[str, ...], list[float]]:
    """The `names` of this many columns (or None) with the labels that they lack, and the scores of those."""
    assert spec.labels
    if names is None:
        names = spec.labels[:-1] if spec.labels[-1] == spec.none and width == len(spec.labels) - 1 else spec.labels
    given = declared_names(spec, label_names(names, spec.name)) if names is not spec.labels else names
    if len(given) != width or width == len(spec.labels):  # the reader says if that is wrong
        return given, []
    listed = set(given)
    absent = {label: score for label, score in spec.when_absent.items() if label not in listed}
    return (*given, *absent), list(absent.values())


def unscored_zeros(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, Floats]:
    """For the decisions with `input: none`, given the shapes of the others' scores."""
    seen = [
        (axis, size, name)
        for name, spec in model.scored.items()
        for axis, size in zip(spec.axes, shapes[name][1:], strict=False)
    ]
    axes, examples, zeros = model.axes.fit(seen), (*shapes[next(iter(model.scored))], 1)[0], {}
    for name, spec in model.decisions.items():
        if name in model.without_model:
            if math.prod(grid := [axes[axis] for axis in spec.axes]) > MOST_TERMS:
                raise InputError(f"{name} has more than {MOST_TERMS:,} cells")
            zeros[name] = np.zeros((examples, *grid, len(spec.codes)), np.float32)
    return zeros


def fill_arrays(model: Model, values: dict[str, Floats], labels: dict[str, Any]) -> Model:
    """Add to the scores [example, label] and the labels of their columns, and return the model to read them by."""
    size, as_read = len(np.atleast_1d(next(iter(values.values())))), model
    for name, spec in model.decisions.items():
        if name not in values:
            values[name] = np.broadcast_to(np.float32(0), (size, len(spec.codes)))
        elif spec.partial and values[name].ndim == 2:
            names, scores = absent_columns(spec, labels.get(name), values[name].shape[1])
            if scores:
                labels[name] = names
                added = np.broadcast_to(np.array(scores, values[name].dtype), (len(values[name]), len(scores)))
                values[name] = np.concatenate([values[name], added], axis=1)
        elif spec.terms and labels.get(name) is not None:
            labels[name] = declared_names(spec, label_names(labels[name], name))
            if values[name].shape[1:] == (len(labels[name]),) != (len(spec.codes),):
                as_read = with_listed_terms(model)
    return as_read


def models_below(model: Model, level: str) -> list[str]:
    """The decisions that settle a level which has no model. If they are all null, so is it."""
    assert model.hierarchy
    levels, flat = model.hierarchy.levels, model.hierarchy.flat
    return [flat] if flat else [name for name in levels[levels.index(level) :] if name in model.scored]


def fill_masks(model: Model, masks: dict[str, Bools]) -> None:
    for name in model.decisions.keys() - model.scored.keys():
        if model.decisions[name].nodes and masks.keys() >= set(below := models_below(model, name)):
            masks[name] = np.logical_and.reduce([masks[each] for each in below])


def fill_record(model: Model, scores: Mapping[str, Any], labels: Mapping[str, Any], pins: Mapping[str, Any]) -> Any:
    """A record's scores and labels, for the model `with_listed_terms`."""
    scores, labels = dict(scores), dict(labels)
    for name, spec in (model.decisions | model.sources).items():
        if spec.terms:
            by_term = _listed_terms(spec, scores[name], labels.pop(name, None))
            for node in sorted(term_labels(spec, pins[name], None).yes) if pins.get(name) is not None else ():
                if by_term.get(label := spec.label(node)) is None:
                    by_term[label] = _CERTAIN[spec.input]
            scores[name] = by_term or {spec.label(0): None}
        elif spec.input == UNSCORED and spec.nodes:
            below = [source for each in models_below(model, name) for source in model.decisions[each].sources]
            cells = [(scores.get(source.name), source.votes) for source in below]
            is_null = all(is_blank(cell) if is_vote else cell is None for cell, is_vote in cells)
            scores[name] = None if is_null else [0.0] * len(spec.codes)
        elif spec.partial and not spec.votes and scores.get(name) is not None:
            if _is_a_list_of_some(spec, scores[name]):
                continue
            names, numbers = _named(scores[name], labels.get(name, labels.get(spec.decision or name)))
            if isinstance(numbers, Sequence):
                labels[name], absent = absent_columns(spec, names, len(numbers))
                scores[name] = [*numbers, *absent]
    return scores, labels


def _is_a_list_of_some(spec: DecisionSpec, cell: Any) -> bool:
    """Whether it is a top-k list or a language model's tokens, whose reader fills in the other labels."""
    is_reply = spec.input == "probabilities" and steps_of(cell) is not None
    return is_reply or ranked.entries_of(cell) is not None


def _named(cell: Any, names: object) -> tuple[Any, Any]:
    if isinstance(cell, Mapping):
        return cell.keys(), [*cell.values()]
    return names, cell.tolist() if hasattr(cell, "tolist") else cell


def _listed_terms(spec: DecisionSpec, cell: Any, names: Any) -> dict[str, Any]:
    if cell is None:
        return {}
    if spec.input == "probabilities" and (steps := steps_of(cell)) is not None:
        by_code = label_reader(spec.labels or (), spec.tokens == "prefix").probabilities(steps)
        return {spec.label(code): probability for code, probability in by_code.items()}
    if not isinstance(cell, Mapping) and (entries := ranked.entries_of(cell)) is not None:
        names, numbers = [entry.name for entry in entries], ranked.numbers_of(spec, entries)
    else:
        names, numbers = _named(cell, names)
        names = None if names is None else label_names(names, spec.name)
    if not isinstance(numbers, list | tuple):
        raise InputError(f"the scores of {spec.name} must be a {{term: score}} object, a list or null, not {cell!r}")
    if not numbers:
        return {}
    terms = spec.labels or () if names is None else spec.spelt(names)
    if len(terms) != len(numbers):
        raise InputError(f"{spec.name} has {len(terms)} labels, but {len(numbers)} scores")
    by_term = dict(zip(terms, numbers, strict=True))
    if len(by_term) < len(terms):  # a row is repeated, or an id stands beside a former one
        by_term = {}
        for term, number in zip(terms, numbers, strict=True):
            keep_highest(by_term, term, number)
    for term in [term for term in by_term if term not in spec.codes]:
        if not is_obsolete(spec, term):
            raise InputError(spec.unknown(term))
        warn_of_obsolete(spec, "scores")
        del by_term[term]
    if zero_is_unscored(spec):
        return {
            term: number
            for term, number in by_term.items()
            if not (isinstance(number, float | int | np.number) and number == 0)
        }
    return by_term
