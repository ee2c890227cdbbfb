"""Turn each model's numbers into additive scores that can be compared with the other models'."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, listing, unknown
from ..engines.compiled import sources
from ..engines.compiled.sources import ENTROPY_FLOOR, PROBABILITY_FLOOR, Source
from ..ground.problem import Layout
from ..schema.language.vocabulary import DecisionSpec
from .inputs.batch import Block
from .inputs.validation import ABOVE_ONE

_FACTORS = ("entropy", "prior", "accuracy")  # in the order in which a name is written


@dataclass(frozen=True)
class Tilt:
    """What the `learned` weighting does to one decision's log scores."""

    scale: float = 1.0
    bias: Mapping[str, float] = field(default_factory=dict)  # by label; for a multi-label decision, towards yes
    shared_bias: float = 0.0  # towards yes, for every label of a multi-label decision

    def biases(self, layout: Layout) -> Floats:
        """As [cell or 1, label code]."""
        by_label = np.array([self.bias.get(label, 0.0) for label in layout.labels])
        if not layout.multi_label:
            return by_label[None]
        return np.outer(by_label[layout.cell_labels()] + self.shared_bias, [0, 1])


@dataclass(frozen=True)
class Learned:
    tilts: Mapping[str, Tilt]
    penalty_scales: Mapping[str, float] = field(default_factory=dict)  # by the name of a soft rule
    notes: Mapping[str, Any] = field(default_factory=dict)  # how the fit went, for people to read


@dataclass(frozen=True)
class Weighting:
    name: str
    accuracy: Mapping[str, float] = field(default_factory=dict)
    exponent: float = 1.0
    learned: Learned | None = None

    @staticmethod
    def parse(text: object, decisions: Mapping[str, DecisionSpec], accuracy: object, exponent: object) -> "Weighting":
        parts = [part.strip().lower() for part in str(text).split("+")]
        if parts not in (["log"], ["raw"], ["learned"]):
            for part in parts:
                if part in ("log", "raw", "learned") or parts.count(part) > 1:
                    raise InputError(f"the weighting {text!r} can only join entropy, prior and accuracy, once each")
                if part not in _FACTORS:
                    raise InputError(unknown("weighting", part, ("log", "raw", "learned", *_FACTORS)))
            parts.sort(key=_FACTORS.index)
        if not isinstance(exponent, Real) or not 0 <= float(exponent) <= 100:
            raise InputError(f"the accuracy exponent must be a number from 0 to 100, not {exponent!r}")
        if accuracy is not None and not isinstance(accuracy, Mapping):
            raise InputError("`accuracy` must be a mapping by decision")
        for name, share in (accuracy or {}).items():
            if name not in decisions:
                raise InputError(f"accuracy: {unknown('decision', name, decisions)}")
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise InputError(f"the accuracy of {name} must be a fraction from 0 to 1, not {share!r}")
        if "accuracy" not in parts and (accuracy or exponent != 1):
            raise InputError(f"the weighting {text!r} does not use accuracy; choose one that does, such as 'accuracy'")
        return Weighting(
            "+".join(parts), {name: float(share) for name, share in (accuracy or {}).items()}, float(exponent)
        )

    def unmeasured(self, decisions: Mapping[str, DecisionSpec]) -> list[str]:
        """The decisions whose accuracy is needed and not known."""
        if "accuracy" not in self.name:
            return []
        return [name for name, spec in decisions.items() if spec.input != "scores" and name not in self.accuracy]

    def require_fit(self, decisions: Mapping[str, DecisionSpec]) -> None:
        if self.name == "learned" and self.learned is None:
            raise InputError("the weighting 'learned' needs dev data (--dev, or Decoder.fit) or saved weights")
        if lacking := self.unmeasured(decisions):
            raise InputError(
                f"the weighting {self.name!r} needs the accuracy of {listing(lacking)}: measure it on dev data "
                "(--dev, or Decoder.fit) or give it (--accuracy, or accuracy=...)"
            )

    def _scale(self, spec: DecisionSpec, labels: int) -> float:
        scale = float(labels ** (("prior" in self.name) + ("entropy" in self.name)))
        return scale * self.accuracy[spec.name] ** self.exponent if "accuracy" in self.name else scale

    def source(self, spec: DecisionSpec, layout: Layout, block: Block) -> Source:
        """The block for the compiled engine, which applies the weighting as it reads."""
        if self.learned:
            tilt = self.learned.tilts[spec.name]
            return LOG.source(spec, layout, block)._replace(scale=tilt.scale, bias=tilt.biases(layout))
        if spec.input == "logits" and self.name != "log":
            return Source(self.additive(spec, layout, block))
        values = _two_way(spec, block.values) if spec.multi_label else block.values
        if spec.input != "probabilities":
            return Source(values, sources.LOGITS if spec.input == "logits" else sources.ADDITIVE, 1, block.codes)
        if self.name == "log":
            return Source(values, sources.LOG, 1, block.codes)
        mode = sources.ENTROPY if "entropy" in self.name else sources.LINEAR
        return Source(values, mode, self._scale(spec, values.shape[2]), block.codes)

    def additive(self, spec: DecisionSpec, layout: Layout, block: Block) -> Floats:
        """The block's scores in float64, as [example, cell, label code]."""
        if self.learned:
            tilt = self.learned.tilts[spec.name]
            return tilt.scale * LOG.additive(spec, layout, block) + tilt.biases(layout)
        x: Floats = _by_code(spec, block._replace(values=block.values.astype(np.float64)))
        if spec.input == "scores" or not x.size:
            return x
        with np.errstate(over="ignore", invalid="ignore"):
            if spec.input == "logits":
                shifted = x - np.maximum(x.max(axis=2, keepdims=True), -np.finfo(float).max)
                logs: Floats = shifted - np.log(np.maximum(np.exp(shifted).sum(axis=2, keepdims=True), 1))
            else:
                logs = np.log(np.maximum(x, PROBABILITY_FLOOR if self.name == "log" else 1e-300))
            if self.name == "log":
                return logs
            p = np.exp(logs) if spec.input == "logits" else x
            weighted = p * self._scale(spec, x.shape[2])
            if "entropy" in self.name:
                weighted /= np.maximum(-np.where(p > 0, p * logs, 0).sum(axis=2, keepdims=True), ENTROPY_FLOOR)
        return np.where(x == -np.inf, -np.inf, weighted)


LOG = Weighting("log")


def own_choice(spec: DecisionSpec, block: Block) -> Ints:
    """Each model's own best label, as [example, cell]. The first of equal labels wins."""
    if not block.values.size:
        return np.zeros(block.values.shape[:2], np.int32)
    best: Ints = _by_code(spec, block).argmax(axis=2)
    return best


def _by_code(spec: DecisionSpec, block: Block) -> Floats:
    if spec.multi_label:
        return _two_way(spec, block.values)
    return block.values if block.codes is None else block.values[:, :, np.argsort(block.codes)]


def _two_way(spec: DecisionSpec, yes: Floats) -> Floats:
    """A multi-label decision's numbers for no and yes. The softmax of logits (0, z) is the sigmoid of z."""
    both = np.zeros((*yes.shape[:2], 2), np.promote_types(yes.dtype, np.float32))
    both[:, :, 1:] = yes
    if spec.input == "probabilities":
        no = 1 - both[:, :, 1]
        no[(no < 0) & (no >= -ABOVE_ONE)] = 0
        both[:, :, 0] = no
    return both
