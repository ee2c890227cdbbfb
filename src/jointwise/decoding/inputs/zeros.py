"""In a multi-label hierarchy, a probability of 0 is no score, so that a dense matrix means what a sparse one does."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...base.arrays import Floats, equal_groups
from ...base.errors import InputError
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .batch import Batch, Group
from .terms import term_labels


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
