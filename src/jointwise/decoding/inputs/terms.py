"""The terms of a multi-label hierarchy as inputs name them. A probability of 0 is no score, as in a sparse matrix."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Floats, equal_groups
from ...base.errors import InputError, JointwiseWarning
from ...ground.hierarchy import scored_terms, terms_of
from ...ground.problem import Layout
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Group
from .spelling import UNLABELLED, Spelling, is_blank, lists_names, truth_code


class TermLabels(NamedTuple):
    """Nodes, as they were given."""

    yes: set[int]
    no: set[int]
    blank: set[int]
    obsolete: set[str]  # ids that are no longer nodes

    @property
    def says_nothing(self) -> bool:
        return bool(self.blank or self.obsolete) and not (self.yes or self.no)


def term_labels(spec: DecisionSpec, entry: Any, strays: set[str] | None) -> TermLabels:
    """From a list of the terms that hold, truths by term, or a truth for every term in order.

    A name that is no term is an error, unless `strays` is there to collect such names.
    """
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if isinstance(entry, str):
        entry = {} if is_blank(entry) else [entry]
    if not isinstance(entry, Collection):
        raise InputError(f"{spec.name} takes a list of terms, not {entry!r}")
    if not isinstance(entry, Mapping):
        if lists_names(entry) or (len(entry) != len(spec.codes) and not any(type(each) is bool for each in entry)):
            entry = {name: True for name in entry if not is_blank(name)}
        elif len(entry) == len(spec.codes):
            entry = dict(zip(spec.codes, entry, strict=True))
        else:
            raise InputError(f"{spec.name} has {len(spec.codes):,} terms, but {len(entry):,} truths; list it by name")
    found, spelling = TermLabels(set(), set(), set(), set()), Spelling.of(spec)
    by_truth = {1: found.yes, 0: found.no, None: found.blank}
    for name, value in entry.items():
        if (truth := truth_code(value)) is None and not is_blank(value):
            raise InputError(f"a label of {spec.name} is true or false, not {value!r}")
        if (label := spelling.spelt(name)) in spec.codes:
            by_truth[truth].add(spec.codes[label])
        elif is_obsolete(spec, label):
            found.obsolete.add(label)
        elif strays is None:
            raise InputError(spec.unknown(label))
        else:
            strays.add(label)
    return found


def gold_terms(layout: Layout, entry: Any, strays: set[str] | None) -> list[int]:
    """By variable. Gold is completed upward, and any other term is no, unless it is left blank."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    given = term_labels(spec, entry, strays)
    if given.obsolete:
        warn_of_obsolete(spec, "gold")
    if given.says_nothing:
        return [UNLABELLED] * len(layout.variables)
    yes = taxonomy.above(given.yes)
    return [1 if node in yes else UNLABELLED if node in given.blank else 0 for node in scored_terms(layout).tolist()]


def pinned_terms(layout: Layout, entry: Any) -> list[int]:
    """By variable. A term that has no score is held to no through those below it."""
    spec, taxonomy = terms_of(layout)
    if is_unlabelled(entry):
        return [UNLABELLED] * len(layout.variables)
    nodes = scored_terms(layout).tolist()
    yes, no, _, obsolete = term_labels(spec, entry, None)
    if obsolete:
        raise InputError(f"{min(obsolete)!r} is obsolete, so it cannot be pinned")
    no |= taxonomy.below(no - set(nodes))
    for node in sorted(yes - taxonomy.above(yes.intersection(nodes))):
        raise InputError(f"{spec.label(node)!r} has no score, and no pinned term below it has; give it one")
    for node in sorted(yes & no):
        raise InputError(f"{spec.label(node)!r} is pinned to yes, and an ancestor of it to no")
    return [1 if node in yes else 0 if node in no else UNLABELLED for node in nodes]


def is_obsolete(spec: DecisionSpec, name: str) -> bool:
    return spec.terms is not None and name in spec.terms.obsolete_ids


def warn_of_obsolete(spec: DecisionSpec, what: str) -> None:
    """The text names no term, so that a run shows it once."""
    warnings.warn(
        f"terms that the ontology marks obsolete are left out of the {what} of {spec.name}", JointwiseWarning, 2
    )


def keep_highest(by_term: dict[Any, Any], term: Any, score: Any) -> None:
    """A term that is listed again has the highest of its scores. One that is no number stays, to be refused."""
    earlier = by_term.get(term)
    if earlier is None:
        by_term[term] = score
    elif _is_number(earlier) and score is not None:
        by_term[term] = max(earlier, score) if _is_number(score) else score


def _is_number(score: object) -> bool:
    return isinstance(score, Real) and not is_blank(score)


def is_unlabelled(entry: Any) -> bool:
    return (isinstance(entry, str) or not isinstance(entry, Collection)) and is_blank(entry)


def zero_is_unscored(spec: DecisionSpec) -> bool:
    """A logit or an additive score of 0 is a number like any other."""
    return spec.terms is not None and spec.input == "probabilities"


def has_unscored_zeros(spec: DecisionSpec, values: Floats) -> bool:
    return zero_is_unscored(spec) and not values.all()


def without_zero_terms(model: Model, batch: Batch) -> Batch:
    """A batch of arrays, regrouped so that each example has a variable only for the terms that it scores."""
    spec = model.terms
    if not spec or not any(has_unscored_zeros(spec, group.blocks[spec.name].values) for group in batch.groups):
        return batch
    place = list(model.decisions).index(spec.name)
    pins = batch.pins.get(spec.name)
    return replace(batch, groups=[part for group in batch.groups for part in _split(spec, place, group, pins)])


def _split(spec: DecisionSpec, place: int, group: Group, pins: Any) -> Iterator[Group]:
    """The group's examples by which of their terms are 0. `place` is that of the terms among the decisions."""
    shape, block = group.shape, group.blocks[spec.name]
    labels, flags = shape.labels[place] or spec.labels or (), shape.present[place]
    present = np.ones(len(labels), bool) if flags is None else np.frombuffer(flags, bool)
    cells = np.flatnonzero(present)
    if pins is not None:
        nodes = np.array([spec.codes[label] for label in labels])[cells]
        pinned = np.array([np.isin(nodes, _pinned_to_yes(spec, pins[row])) for row in group.rows.tolist()])
        # As in a record, a pinned term with no score gets one that adds nothing to the objective.
        block = block._replace(values=np.where(pinned[..., None] & (block.values == 0), 1, block.values))
        group = replace(group, blocks={**group.blocks, spec.name: block})
    scored = block.values[..., 0] != 0
    numbers: dict[bytes, int] = {}
    patterns = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in np.packbits(scored, axis=1)])
    for members in equal_groups(patterns):
        part, kept = group.take(members), scored[members[0]]
        there = present.copy()
        there[cells] = kept
        all_flags = list(shape.present)
        all_flags[place] = None if there.all() else there.tobytes()
        part.shape = shape._replace(present=tuple(all_flags))
        part.blocks[spec.name] = block._replace(values=part.blocks[spec.name].values[:, kept])
        yield part


def _pinned_to_yes(spec: DecisionSpec, entry: Any) -> list[int]:
    with suppress(InputError):  # a faulty pin is reported with its example's place, when the pins are coded
        return [] if entry is None else list(term_labels(spec, entry, None).yes)
    return []
