"""The public layer."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...analysis.acting.probabilities import holds_beliefs
from ...analysis.learning.variants import for_layer, with_means
from ...base.errors import InputError, JointwiseWarning, unknown
from ...decoding.across.groups import warn_of_across
from ...decoding.inputs.extras import Extras
from ...decoding.questions import Drawing
from ...engines.run import TOLERANCE
from ...engines.scores import PROBABILITY_FLOOR
from ..decoder import Decoder
from ..result import Result
from ..schema import Schema
from ..stored import current, versioned
from . import gradients
from .arrangement import decision_cells, take_along, with_log_softmax
from .beliefs import no_joint_probability, reconciled_terms
from .fused.arguments import Mode
from .fused.route import FusedCall, fused_call, require_triton
from .gold import floored_gold, read_gold, unlabel_invalid
from .gradients import entropies
from .preparing import ArrangedCall, Preparer, Purpose, trainable_tables
from .totals import against_gold, against_hard_rules, best_of_answers, sum_of_answers

Method = TypeVar("Method", bound=Callable[..., Any])
Reduction: TypeAlias = Literal["mean", "sum", "none"]

_INPUTS = ("probabilities", "logits", "scores")
_REDUCTIONS = ("mean", "sum", "none")
_REBUILT = ("_schema", "_input", "_skips_invalid", "_fused", "_decoder", "_runtime", "_preparer", "_watches_floor")


class Keywords(TypedDict, total=False):
    """What may come with the scores; `Decoder.decode` describes each."""

    labels: Mapping[str, Any] | None
    lengths: Mapping[str, Any] | None
    skip: Mapping[str, Any] | None
    missing: Mapping[str, Any] | None
    given: Mapping[str, Any] | None


def _untraced(method: Method) -> Method:
    """`torch.compile` has to leave the method alone, as it would try to trace the NumPy in it."""
    return cast(Method, torch.compiler.disable(method))  # type: ignore[no-untyped-call]


class JointLayer(nn.Module):
    """Losses, marginals and decoding over the answers that keep a schema's rules.

    An answer's objective is that of `Decoder` with the weighting "log", and its probability goes as exp(objective).

    input: what the scores of every decision are, in place of the schema's own `input`. Train on "logits", or
        through a multi-label hierarchy on "scores".
    trainable: the factors whose tables the layer holds, as parameters in `factors`. They start at 0.
    invalid_gold: what becomes of an example whose gold breaks a hard rule. With "skip" it has no loss, and `skipped`
        counts it.
    engine, threads: as for `Decoder`. They serve `decode`, `best`, `perceptron_loss` and `hinge_loss`.
    tolerance: as for `Decoder`. An example that is too hard has NaN and no gradient, and adds nothing to a mean or sum.
    fused: whether scores on a CUDA device go through one Triton kernel. It has not yet been run on a real GPU.

    Every method takes `scores`: by decision, a tensor [batch, *axes, label], with any other factors beside them. It
    also takes `labels`, `lengths`, `skip`, `missing` and `given`, as `Decoder.decode` does. A decision's several
    models have a tensor each, with their columns in one order. Votes take the forms of gold.

    `gold` is by decision: a tensor or an integer array like `Result.codes`, negative where there is no label, or else
    labels like `Result.labels`. Or it is a data frame with the columns of the output. Decisions may be left out.

    `reduction` is over the examples: "mean", "sum" or "none".
    """

    def __init__(
        self,
        schema: Schema,
        *,
        input: Literal["probabilities", "logits", "scores"] | None = None,
        trainable: Sequence[str] = (),
        invalid_gold: Literal["raise", "skip"] = "raise",
        engine: Literal["auto", "compiled", "ilp"] = "auto",
        threads: int | None = None,
        tolerance: float = TOLERANCE,
        fused: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(schema, Schema):
            raise TypeError(f"expected a Schema, such as Schema.load(path), not {type(schema).__name__}")
        if input is not None and input not in _INPUTS:
            raise InputError(unknown("input", input, _INPUTS))
        if invalid_gold not in ("raise", "skip"):
            raise InputError(unknown("invalid_gold", invalid_gold, ("raise", "skip")))
        if fused:
            require_triton()
        self._schema, self._input, self._fused = schema, input, fused
        self._skips_invalid = invalid_gold == "skip"
        self.skipped = 0
        self.factors = trainable_tables(schema._model, trainable)
        as_read = Schema._of(for_layer(schema._model, input, self.factors.keys()))
        self._decoder = Decoder(as_read, engine=engine, threads=threads, tolerance=tolerance)
        self._runtime = self._decoder._runtime
        if as_read._model.panels:  # the losses see only the mean of a decision's models
            of_means = Schema._of(with_means(as_read._model))
            self._runtime = Decoder(of_means, engine=engine, threads=threads, tolerance=tolerance)._runtime
        warn_of_across(self._runtime.model, "the layer's losses and marginals")
        self._preparer = Preparer(schema._model, self._decoder._runtime, self._runtime)
        self._watches_floor = any(spec.input == "probabilities" for spec in self._runtime.model.decisions.values())

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def _beliefs(self) -> str | None:
        """The decision of a multi-label hierarchy whose scores are one model's beliefs, if there is one."""
        terms = self._runtime.model.terms
        return terms.name if terms and holds_beliefs(self._runtime) else None

    @_untraced
    def forward(
        self,
        scores: Mapping[str, Tensor],
        gold: Mapping[str, Any],
        *,
        reduction: Reduction = "mean",
        **keywords: Unpack[Keywords],
    ) -> Tensor:
        """The CRF loss: minus the log probability of the gold, with its unlabelled decisions summed out."""
        if self._beliefs:
            raise no_joint_probability(self._beliefs, "the CRF loss")
        return self._loss(scores, gold, reduction, keywords, Mode.SUM)

    @_untraced
    def perceptron_loss(
        self,
        scores: Mapping[str, Tensor],
        gold: Mapping[str, Any],
        *,
        reduction: Reduction = "mean",
        **keywords: Unpack[Keywords],
    ) -> Tensor:
        """The objective of the best answer, less that of the best one that agrees with the gold."""
        return self._loss(scores, gold, reduction, keywords, Mode.BEST)

    @_untraced
    def hinge_loss(
        self,
        scores: Mapping[str, Tensor],
        gold: Mapping[str, Any],
        *,
        reduction: Reduction = "mean",
        **keywords: Unpack[Keywords],
    ) -> Tensor:
        """As `perceptron_loss`, but each answer gains 1 for every labelled decision that it gets wrong."""
        return self._loss(scores, gold, reduction, keywords, Mode.BEST, cost=1)

    @_untraced
    def semantic_loss(
        self, scores: Mapping[str, Tensor], *, reduction: Reduction = "mean", **keywords: Unpack[Keywords]
    ) -> Tensor:
        """Minus the log probability that the hard rules hold, for an answer drawn by its scores and factors alone."""
        arranged = self._arranged(scores, keywords, Purpose.SUMS_WITHOUT_RULES)
        arrangement = arranged.arrangement
        fused = self._fused_call(arranged)
        weight = _weight(reduction, arrangement.size)
        losses = fused.against_hard_rules() if fused else None
        if losses is not None:
            return _reduced(losses, weight)
        table = arranged.table()
        return gradients.attached(table, against_hard_rules(arrangement, table.detach()), weight)

    @_untraced
    def log_partition(self, scores: Mapping[str, Tensor], **keywords: Unpack[Keywords]) -> Tensor:
        """For each example, the log of the sum of exp(objective) over its valid answers; -inf if it has none."""
        if self._beliefs:
            raise no_joint_probability(self._beliefs, "the log partition function")
        arranged = self._arranged(scores, keywords, Purpose.SUMS)
        arrangement = arranged.arrangement
        fused = self._fused_call(arranged)
        table = with_log_softmax(arrangement, fused.table() if fused else arranged.table())
        totals = fused.log_partition(table) if fused else None
        if totals is None:
            if fused:
                arranged.table()  # to name the fault, if the scores have one
            totals = gradients.attached(table, sum_of_answers(table.detach(), arrangement.parts))
        for name, of_no in arranged.means.of_no.items():
            skips = arrangement.batch.skips
            is_read = decision_cells(arrangement, table, name)[..., 0] > -math.inf
            of_no = skips.closed(name, of_no, take_along) if skips else of_no
            totals = totals + of_no.where(is_read, 0).flatten(1).sum(dim=1)
        return totals

    @_untraced
    def entropy(self, scores: Mapping[str, Tensor], **keywords: Unpack[Keywords]) -> Tensor:
        """For each example, the entropy of its valid answers in nats; 0 if it has none. It is differentiable."""
        if self._beliefs:
            raise no_joint_probability(self._beliefs, "the entropy")
        arranged = self._arranged(scores, keywords, Purpose.SUMS)
        fused = self._fused_call(arranged)
        entropy = fused.entropy() if fused else None
        if entropy is not None:
            return entropy
        table = arranged.table()
        return gradients.attached(table, entropies(table, arranged.arrangement.parts, table.requires_grad))

    @_untraced
    def sample(
        self, scores: Mapping[str, Tensor], n: int, seed: int | None = None, **keywords: Unpack[Keywords]
    ) -> dict[str, Tensor]:
        """By decision, the codes of n valid answers for each example, as [draw, batch, *axes], drawn by probability.

        One draw can serve as `gold`, whose CRF loss is then minus its log probability. Padding, missing cells and an
        example with no answer have -1. With no seed, PyTorch's own generator gives one.
        """
        _require_keywords(keywords)
        scores, extras = self._preparer.completed(scores, cast(Extras, keywords), self.factors)
        seed = int(torch.randint(1 << 62, ())) if seed is None else seed
        results = self._decoder._sample(scores, Drawing(n, seed, by_row=True), extras)
        device, drawn = next(iter(scores.values())).device, {}
        for name, spec in self._runtime.model.decisions.items():
            cells = results[0].codes[name].shape[1:] if results else (0,) * (len(spec.axes) + spec.multi_label)
            codes = np.full((n, len(results), *cells), -1)
            for row, result in enumerate(results):
                codes[: len(result), row] = result.codes[name]
            drawn[name] = torch.as_tensor(codes, device=device)
        return drawn

    @_untraced
    def marginals(self, scores: Mapping[str, Tensor], **keywords: Unpack[Keywords]) -> dict[str, Tensor]:
        """By decision, each label's probability, shaped like the scores. They are differentiable.

        They are 0 for padding, for missing cells and for an example with no valid answer. For a multi-label hierarchy
        they are the reconciled probabilities, unless its `input` is "scores".
        """
        specs = self._runtime.model.decisions
        summed = [name for name in specs if name != self._beliefs]
        arranged = self._arranged(scores, keywords, Purpose.SUMS if summed else Purpose.BEST)
        arrangement = arranged.arrangement
        fused = None if self._beliefs else self._fused_call(arranged)
        marginals = fused.marginals() if fused else None
        if marginals is None:
            table = arranged.table()
            marginals = gradients.marginals(table, arrangement.parts) if summed else table
        cells = {name: decision_cells(arrangement, marginals, name) for name in specs}
        if self._beliefs:
            cells[self._beliefs] = reconciled_terms(arrangement, table, self._beliefs)
        for name, spec in specs.items():
            if spec.partial:  # only the columns that the caller gave
                cells[name] = cells[name][:, : arranged.means.scores[name].shape[1]]
        if skips := arrangement.batch.skips:
            cells = {name: skips.opened(name, each, take_along) for name, each in cells.items()}
        return {name: (each[..., 1] if specs[name].multi_label else each).contiguous() for name, each in cells.items()}

    @_untraced
    def best(self, scores: Mapping[str, Tensor], **keywords: Unpack[Keywords]) -> dict[str, Tensor]:
        """By decision, the codes of each example's best answer, on the scores' device and in the form of gold.

        They are those of `decode`. Padding, missing cells and an example with no answer have -1.
        """
        _require_keywords(keywords)
        # The decoder has its own way with the terms that a multi-label hierarchy's scores leave out.
        if self._fused and not self._runtime.model.terms:
            fused = self._fused_call(self._arranged(scores, keywords, Purpose.BEST), Mode.BEST)
            found = fused.best() if fused else None
            if found is not None:
                return found
        codes = self.decode(scores, **keywords).codes
        device = next((each.device for each in scores.values() if isinstance(each, Tensor)), None)
        return {name: torch.as_tensor(each, dtype=torch.int64, device=device) for name, each in codes.items()}

    @_untraced
    def decode(
        self, scores: Mapping[str, Tensor], *, probability: bool = False, margin: bool = False, **extras: Unpack[Extras]
    ) -> Result:
        """`Decoder.decode`, with the layer's own factors added to the scores. `pins` take the forms of gold."""
        scores, extras = self._preparer.completed(scores, extras, self.factors)
        extras = self._preparer.with_labelled_pins(scores, extras)
        return self._decoder.decode(scores, probability=probability, margin=margin, **extras)

    def extra_repr(self) -> str:
        return repr(self.schema) + (f", input={self._input!r}" if self._input else "")

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()  # type: ignore[no-untyped-call]
        options = {
            "input": self._input,
            "trainable": list(self.factors),
            "invalid_gold": "skip" if self._skips_invalid else "raise",
            "engine": self._runtime.options.engine,
            "threads": self._runtime.options.threads,
            "tolerance": self._runtime.options.tolerance,
            "fused": self._fused,
        }
        kept = {name: value for name, value in attributes.items() if name not in _REBUILT}
        return versioned(schema=self._schema, options=options, attributes=kept)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current(state, "JointLayer")
        JointLayer.__init__(self, state["schema"], **state["options"])
        super().__setstate__(state["attributes"])  # type: ignore[no-untyped-call]

    def _loss(
        self,
        scores: Mapping[str, Tensor],
        gold: Mapping[str, Any],
        reduction: Reduction,
        keywords: Keywords,
        mode: Mode,
        cost: Literal[0, 1] = 0,
    ) -> Tensor:
        arranged = self._arranged(scores, keywords, Purpose.SUMS if mode is Mode.SUM else Purpose.BEST)
        arrangement = arranged.arrangement
        fused = self._fused_call(arranged, mode)
        losses = fused.against_gold(gold, bool(cost), self._watches_floor) if fused else None
        if losses is not None:
            return _reduced(losses, _weight(reduction, arrangement.size))

        table = arranged.table()
        codes = read_gold(arrangement, gold)
        skipped = unlabel_invalid(arrangement, codes) if self._skips_invalid else 0
        weight = _weight(reduction, arrangement.size - skipped or skipped)
        if skipped and not self.skipped:
            message = "examples whose gold breaks a hard rule are being skipped; the layer's `skipped` counts them"
            warnings.warn(message, JointwiseWarning, 4)
        self.skipped += skipped
        best = partial(best_of_answers, threads=self._runtime.options.threads)
        loss = against_gold(arrangement, table.detach(), codes, sum_of_answers if mode is Mode.SUM else best, cost)
        floored = floored_gold(arrangement, table.detach(), codes) if self._watches_floor else None
        if floored:
            self._watches_floor = False
            message = (
                f"a gold label of {floored} has a probability under {PROBABILITY_FLOOR:g}, so that mistake gets no "
                'gradient; pass logits, to JointLayer(schema, input="logits")'
            )
            warnings.warn(message, JointwiseWarning, 4)
        return gradients.attached(table, loss, weight)

    def _arranged(self, scores: Mapping[str, Tensor], keywords: Keywords, purpose: Purpose) -> ArrangedCall:
        _require_keywords(keywords)
        scores, extras = self._preparer.completed(scores, cast(Extras, keywords), self.factors)
        return self._preparer.arranged(scores, extras, purpose)

    def _fused_call(self, arranged: ArrangedCall, mode: Mode = Mode.SUM) -> FusedCall | None:
        return fused_call(arranged.arrangement, arranged.scores, mode) if self._fused else None


def _require_keywords(keywords: Keywords) -> None:
    for name in keywords.keys() - Keywords.__optional_keys__:
        raise TypeError(unknown("keyword argument", name, Keywords.__annotations__))


def _reduced(losses: Tensor, weight: float | None) -> Tensor:
    return losses if weight is None else losses.sum() * weight


def _weight(reduction: str, examples: int) -> float | None:
    """What each example's loss is multiplied by in the sum; None if there is no sum."""
    if reduction not in _REDUCTIONS:
        raise InputError(unknown("reduction", reduction, _REDUCTIONS))
    if reduction == "mean":
        return 1 / examples if examples else math.nan
    return 1.0 if reduction == "sum" else None
