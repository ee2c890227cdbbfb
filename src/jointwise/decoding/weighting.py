"""Turn each model's numbers into additive scores that can be compared with the other models'."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from ..base.arrays import Array, Bools, Floats, Ints
from ..base.errors import InputError, listing, unknown
from ..engines import scores
from ..engines.scores import Block
from ..ground.problem import Layout
from ..schema.language.vocabulary import UNSCORED, DecisionSpec
from .inputs.validation import ABOVE_ONE
from .levels import sibling_log_softmax

_FACTORS = ("entropy", "prior", "accuracy")  # in the order in which a name is written
TIE_BREAK = 1e-9  # by which something else falls short of a listed label that it would tie with
_WEIGHABLE = ("probabilities", "logits")
_LOG_MODES = {
    "probabilities": scores.LOG,
    "logits": scores.LOGITS,
    "scores": scores.ADDITIVE,
    UNSCORED: scores.ADDITIVE,
}


@dataclass(frozen=True)
class ScaleAndBias:
    """What the `learned` weighting does to one decision's log scores."""

    scale: float = 1.0
    bias: Mapping[str, float] = field(default_factory=dict)  # by label; for a multi-label decision, towards yes
    shared_bias: float = 0.0  # towards yes, for every label of a multi-label decision
    model_scales: Mapping[str, float] = field(
        default_factory=dict
    )  # by name; each stands in for `scale` for that model

    def biases(self, layout: Layout) -> Floats:
        """As [cell or 1, label code]."""
        by_label = np.array([[self.bias.get(label or "", 0.0) for label in labels] for labels in layout.label_lists])
        if not layout.multi_label:
            return by_label.reshape(len(by_label), len(layout.labels))
        return np.outer(by_label[0, layout.cell_labels()] + self.shared_bias, [0, 1])


@dataclass(frozen=True)
class Learned:
    """These are the fitted weights of the `learned` weighting."""

    by_decision: Mapping[str, ScaleAndBias]
    penalty_scales: Mapping[str, float] = field(default_factory=dict)  # by the name of a soft rule
    notes: Mapping[str, Any] = field(default_factory=dict)  # how the fit went, for people to read
    without_rules: Mapping[str, ScaleAndBias] | None = None  # the same fit with no rules, for `evaluate` to compare


@dataclass(frozen=True)
class Weighting:
    """A weighting turns each model's numbers into additive scores."""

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
        known = [source.name for spec in decisions.values() for source in spec.sources]
        for name, share in (accuracy or {}).items():
            if name not in known:
                raise InputError(f"accuracy: {unknown('decision', name, known)}")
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
        sources = (source for spec in decisions.values() for source in spec.sources)
        return [source.name for source in sources if source.input in _WEIGHABLE and source.name not in self.accuracy]

    def require_fit(self, decisions: Mapping[str, DecisionSpec]) -> None:
        if self.name == "learned" and self.learned is None:
            raise InputError("the weighting 'learned' needs dev data (--dev, or Decoder.fit) or saved weights")
        if lacking := self.unmeasured(decisions):
            raise InputError(
                f"the weighting {self.name!r} needs the accuracy of {listing(lacking)}: measure it on dev data "
                "(--dev, or Decoder.fit) or give it (--accuracy, or accuracy=...)"
            )

    def _scale(self, spec: DecisionSpec, labels: Any) -> Any:
        scale = 1.0 * labels ** (("prior" in self.name) + ("entropy" in self.name))
        return scale * self.accuracy[spec.name] ** self.exponent if "accuracy" in self.name else scale

    def weighted(
        self, spec: DecisionSpec, layout: Layout, values: Floats, codes: Ints | None = None, summed: bool = False
    ) -> Block:
        """A decision's numbers [example, cell, column], with what solvers are to do to them as they read.

        If they are to be `summed` over all answers, something else weighs what all the unlisted values do together.
        """
        if spec.models:
            return Block(self._of_models(spec, layout, Block(values, codes).by_code(), summed))
        if layout.open or spec.per_cell:
            return Block(self._of_shortlists(spec, layout, Block(values, codes).by_code(), summed))
        values = _two_way(spec, values) if spec.multi_label else values
        if spec.siblings and spec.input in _WEIGHABLE:
            return self._weighted_siblings(spec, layout, Block(values, codes).by_code())
        if self.learned:
            fitted = self.learned.by_decision[spec.name]
            return Block(values, codes, _LOG_MODES[spec.input], fitted.scale, fitted.biases(layout))
        if self.name == "log" or spec.input not in _WEIGHABLE:
            return Block(values, codes, _LOG_MODES[spec.input])
        mode, scale = scores.ENTROPY if "entropy" in self.name else scores.LINEAR, self._scale(spec, values.shape[2])
        if spec.input == "probabilities":
            return Block(values, codes, mode, scale)
        # No mode both takes a softmax and weighs it. A logit of -inf still forbids its label.
        logs = Block(values, codes, scores.LOGITS).additive()
        return Block(np.where(logs == -np.inf, -np.inf, Block(np.exp(logs), None, mode, scale).additive()))

    def _of_models(self, spec: DecisionSpec, layout: Layout, values: Array, summed: bool) -> Floats:
        """The mean of the additive scores of the models that are there."""
        if not self.learned:
            return sum(self.shares(spec, layout, values, summed).values(), np.zeros(1))
        fitted = self.learned.by_decision[spec.name]
        total: Floats = np.zeros(1)
        for name, share in LOG.shares(spec, layout, values, summed).items():
            scale = fitted.model_scales.get(name, fitted.scale)
            total = total + np.where(share == -np.inf, -np.inf, share * scale)
        biases = fitted.biases(layout)[: max(total.shape[1], 1)]
        total[:, :, : biases.shape[1]] += biases
        return total

    def shares(self, spec: DecisionSpec, layout: Layout, values: Array, summed: bool) -> dict[str, Floats]:
        """By model, what it adds to the mean of a decision's several models, as [example, cell, label code]."""
        numbers = [values[source.name] for source in spec.models]
        is_there = [~np.isnan(own).all(axis=2, keepdims=True) for own in numbers]
        if layout.open or spec.per_cell:
            is_there = _with_something_to_say(spec, numbers, is_there)
        count = np.maximum(sum(is_there), 1)
        is_label = np.logical_or.reduce([own != -np.inf for own in numbers]) if spec.per_cell else None
        shares = {}
        for source, own, counts in zip(spec.models, numbers, is_there, strict=True):
            if is_label is None:
                additive = self.weighted(source, layout, own, None, summed).additive()
            else:
                additive = self._of_all_candidates(source, layout, own, is_label, summed)
            shares[source.model_name] = np.where(counts, additive / count, 0.0)
        return shares

    def _of_all_candidates(
        self, source: DecisionSpec, layout: Layout, own: Floats, is_label: Bools, summed: bool
    ) -> Floats:
        """One model's scores for a cell's labels, of which only other models may have listed some."""
        is_unlisted = is_label & (own == -np.inf)
        if not layout.open:  # its list is complete, so the others have no chance
            filled = np.where(is_unlisted, 0.0, own) if source.input == "probabilities" else own
            return self._of_shortlists(source, layout, filled, summed)
        additive = self._of_shortlists(source, layout, own, summed)
        as_something_else = self._of_shortlists(source, layout, own, summed=False)[:, :, -1:]
        additive[:, :, :-1] = np.where(is_unlisted, as_something_else, additive[:, :, :-1])
        return additive

    def _weighted_siblings(self, spec: DecisionSpec, layout: Layout, values: Floats) -> Block:
        """Solvers know only distributions over a whole cell, so these are made additive here."""
        if spec.input == "logits":
            logs = sibling_log_softmax(np.array([*(spec.siblings or ()), -1][: values.shape[2]]), values)
        else:
            logs = Block(values, None, scores.LOG).additive()
        if self.name in ("log", "learned"):
            return self.weighted(replace(spec, input="scores"), layout, logs)
        weighted = self.weighted(replace(spec, input="probabilities", siblings=None), layout, np.exp(logs))
        return Block(np.where(logs == -np.inf, -np.inf, weighted.additive()))

    def _of_shortlists(self, spec: DecisionSpec, layout: Layout, values: Floats, summed: bool) -> Floats:
        """Additive scores, with a last one for something else if the decision is open. -inf marks no label."""
        values = values.astype(np.float64)
        is_label = values != -np.inf
        is_probability = spec.input == "probabilities"
        listed = Block(np.where(is_label, values, 0) if is_probability else values, None, _LOG_MODES[spec.input])
        logs = np.where(is_label, listed.additive(), -np.inf)
        # A declared label that no token led to is there with a probability of 0, but the model did not list it.
        is_listed = is_label & (values > 0) if is_probability and not spec.per_cell else is_label
        if layout.open:
            logs = np.concatenate([logs, _log_of_other(spec, logs, is_listed)], axis=2)

        additive = logs
        if self.learned:
            fitted = self.learned.by_decision[spec.name]
            additive = logs * fitted.scale
            additive[:, :, : values.shape[2]] += fitted.biases(layout)
        elif self.name != "log" and spec.input in _WEIGHABLE:
            scale = self._scale(spec, np.maximum(is_label.sum(axis=2, keepdims=True), 1))
            if "entropy" in self.name:
                scale = scale / scores.entropy(listed.values if is_probability else np.exp(listed.additive()))
            chances = np.exp(logs)
            if is_probability:  # as they were given, with no floor under them
                chances[:, :, : values.shape[2]] = listed.values
            additive = np.where(logs == -np.inf, -np.inf, chances * scale)

        if layout.open and not summed and spec.input != UNSCORED:
            least = np.where(is_listed, additive[:, :, :-1], np.inf).min(axis=2)
            one_value = np.minimum(additive[:, :, -1], least)
            additive[:, :, -1] = one_value - TIE_BREAK * (1 + np.abs(one_value))
        return additive


def _with_something_to_say(spec: DecisionSpec, numbers: list[Floats], is_there: list[Bools]) -> list[Bools]:
    """A model whose shortlist is empty counts as null, unless the lists of all are."""
    lists_some = []
    for source, own in zip(spec.models, numbers, strict=True):
        least = 0 if source.input == "probabilities" and not spec.per_cell else -np.inf
        lists_some.append((own > least).any(axis=2, keepdims=True))
    none_does = ~np.logical_or.reduce(lists_some)
    return [there & (some | none_does) for there, some in zip(is_there, lists_some, strict=True)]


def _log_of_other(spec: DecisionSpec, logs: Floats, is_listed: Bools) -> Floats:
    """What the listed labels leave, and at least the share `spec.other` of the whole. As [example, cell, 1]."""
    if spec.input == UNSCORED:
        return np.zeros((*logs.shape[:2], 1))
    log_listed = np.logaddexp.reduce(np.where(is_listed, logs, -np.inf), axis=2, keepdims=True)
    log_other = np.full(log_listed.shape, -np.inf)
    if spec.other:
        log_other = log_listed + np.log(spec.other / (1 - spec.other))
    if spec.other is not None and spec.input == "probabilities":
        left = 1 - np.exp(log_listed)
        log_other = np.maximum(log_other, np.log(np.maximum(left, scores.PROBABILITY_FLOOR)))
    return np.where(is_listed.any(axis=2, keepdims=True), log_other, 0.0)


LOG = Weighting("log")


def _two_way(spec: DecisionSpec, yes: Floats) -> Floats:
    """A multi-label decision's numbers for no and yes. The softmax of logits (0, z) is the sigmoid of z."""
    both = np.zeros((*yes.shape[:2], 2), np.promote_types(yes.dtype, np.float32))
    both[:, :, 1:] = yes
    if spec.input == "probabilities":
        no = 1 - both[:, :, 1]
        no[(no < 0) & (no >= -ABOVE_ONE)] = 0
        both[:, :, 0] = no
    return both
