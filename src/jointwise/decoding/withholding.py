"""Which labels of an answer were withheld, and how much of it is left."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..base.arrays import Bools, Ints
from ..ground.problem import INFEASIBLE, Layout
from ..schema.model import Model
from .decoded import COMPLETE, Decoded

ANSWERED = ("in full", "in part", "not at all")


def withheld(part: Decoded) -> Bools:
    """As [example, variable]."""
    marks: Bools = (part.answers.codes < 0) & (part.by_variable.get(COMPLETE, part.answers.codes) >= 0)
    return marks


def as_if_withheld_were_yes(part: Decoded) -> Decoded:
    """With the code 1 for a withheld label and none for the others, so that whatever places codes places these."""
    return replace(part, answers=part.answers._replace(codes=np.where(withheld(part), 1, -1)), by_variable={})


def claims(model: Model, layouts: Mapping[str, Layout], codes: Ints) -> Bools:
    """The labels that say something: all but a hierarchy's none and a multi-label no."""
    marks: Bools = codes >= 0
    for name, spec in model.decisions.items():
        labels, cells = layouts[name].labels, layouts[name].cells
        if spec.multi_label or spec.none in labels:
            marks[:, cells] &= codes[:, cells] != (0 if spec.multi_label else labels.index(spec.none))
    return marks


def how_answered(model: Model, parts: Sequence[Decoded], size: int) -> Ints:
    """By example, a place in `ANSWERED`."""
    found = np.empty(size, np.int8)
    for part in parts:
        whole = ~withheld(part).any(axis=1) & (part.answers.status < INFEASIBLE)
        partly = claims(model, part.layouts, part.answers.codes).any(axis=1)
        found[part.rows] = np.where(whole, 0, np.where(partly, 1, 2))
    return found
