"""Which labels of an answer were withheld, and how much of it is left."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..base.arrays import Bools, Ints
from ..ground.problem import Layout
from ..schema.model import Model
from .decoded import COMPLETE, Decoded
from .spans import with_outside_tag

FORCED = "forced"  # by variable: whether the rules and the pins left it no choice
ANSWERED = ("in full", "in part", "not at all")


def withheld(part: Decoded) -> Bools:
    """As [example, variable]."""
    marks: Bools = (part.answers.codes < 0) & (part.by_variable.get(COMPLETE, part.answers.codes) >= 0)
    for layout in (layout for layout in part.layouts.values() if layout.open):
        marks[:, layout.cells] |= part.answers.codes[:, layout.cells] == layout.other
    return marks


def as_if_withheld_were_yes(part: Decoded) -> Decoded:
    """With the code 1 for a withheld label and none for the others, so that whatever places codes places these."""
    return replace(part, answers=part.answers._replace(codes=np.where(withheld(part), 1, -1)), by_variable={})


def claims(model: Model, layouts: Mapping[str, Layout], codes: Ints, forced: Bools | None = None) -> Bools:
    """The labels that answer something: all but a hierarchy's none, a multi-label no, a scheme's O and the `forced`."""
    marks: Bools = codes >= 0 if forced is None else (codes >= 0) & ~forced
    for layout in layouts.values():
        if layout.decision not in model.decisions:
            continue
        spec, labels, cells = model.decisions[layout.decision], layout.labels, layout.cells
        if layout.open:
            marks[:, cells] &= codes[:, cells] != layout.other
        nothing = "O" if spec.name in with_outside_tag(model) else spec.none
        if spec.multi_label:
            marks[:, cells] &= codes[:, cells] != 0
        elif nothing is not None and nothing in labels:
            marks[:, cells] &= codes[:, cells] != labels.index(nothing)
    return marks


def how_answered(model: Model, parts: Sequence[Decoded], size: int) -> Ints:
    """By example, a place in `ANSWERED`. One that claims nothing is not answered, even if nothing was withheld."""
    found = np.empty(size, np.int8)
    for part in parts:
        answered = claims(model, part.layouts, part.answers.codes, part.by_variable.get(FORCED)).any(axis=1)
        found[part.rows] = np.where(answered, withheld(part).any(axis=1), ANSWERED.index("not at all"))
    return found
