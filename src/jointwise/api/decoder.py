"""The public decoder."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, Unpack, overload

import numpy as np

from ..analysis.acting import deciding, probabilities
from ..analysis.acting.costs import read_costs
from ..analysis.acting.guarantee import as_opened
from ..analysis.acting.probabilities import answer
from ..analysis.acting.reconciling import reconcile
from ..analysis.diagnosis.check import check
from ..analysis.diagnosis.explain import explain
from ..analysis.evaluation.comparison import Evaluation
from ..analysis.learning.fit import learn, measure_accuracy
from ..analysis.learning.gold import read_with_gold
from ..analysis.learning.no_gold import learn_without_gold
from ..base.arrays import Floats
from ..base.errors import InputError, JointwiseWarning
from ..decoding.caveats import count_impossible, warn_of_impossible
from ..decoding.decoded import Decoded, Ranking, by_group
from ..decoding.inputs.batch import Batch
from ..decoding.inputs.extras import Extras
from ..decoding.naming import batch_marginals
from ..decoding.output.columns import arrow_table, as_native
from ..decoding.output.fields import Fields
from ..decoding.questions import Drawing, decode, export_program
from ..decoding.runner import Options, Progress, Runtime
from ..decoding.sequential import turns_of
from ..decoding.weighting import LOG, Weighting
from ..decoding.weights_file import (
    Promise,
    checked_threshold,
    load_weights,
    of_log,
    read_weights,
    save_weights,
    weights_document,
)
from ..engines.run import TOLERANCE
from .explanation import Explanation
from .result import Result
from .schema import Schema
from .stored import keeps_options, rebuild, state_of

# Arrays, tensors or data frames by decision, with the batch axis first; or records shaped like lines of JSON Lines.
Scores: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_NO_EXTRAS = Extras()


class Decoder:
    """Finds the best labels that keep a schema's rules. It can be pickled, and shared between threads.

    weighting: "log", "raw", "learned", or any of "entropy", "prior" and "accuracy" joined with "+". By default it is
        "log", and "learned" once there are weights, from `fit` or from `weights`.
    weights: a file that `save_weights` or `jointwise fit` wrote.
    engine: "compiled", "ilp", or "auto" to choose for each shape of example. All are exact.
    threads: how many to use; by default, one a core.
    time_limit: seconds for each example, or set of tied rows, after which the best valid answer so far comes back.
    tolerance: how far a probability may be out, where exact ones are too dear. An example that does not get there has
        NaN. With 0, probabilities are exact or NaN.
    accuracy: each model's accuracy by decision, for the "accuracy" weighting; `fit` measures the rest.
    accuracy_exponent: the power to which accuracies are raised.
    sequential: decode greedily instead, as a baseline: "top-down", "bottom-up", "two-stage", "stepwise", or a list of
        decisions in the order in which they choose.
    """

    @keeps_options
    def __init__(
        self,
        schema: Schema,
        *,
        weighting: str | None = None,
        weights: str | PathLike[str] | None = None,
        engine: Literal["auto", "compiled", "ilp"] = "auto",
        threads: int | None = None,
        time_limit: float | None = None,
        tolerance: float = TOLERANCE,
        accuracy: Mapping[str, float] | None = None,
        accuracy_exponent: float = 1.0,
        sequential: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(schema, Schema):
            raise TypeError(f"expected a Schema, such as Schema.load(path), not {type(schema).__name__}")
        self._schema = schema
        model = schema._model
        parsed = Weighting.parse(
            weighting or ("learned" if weights else "log"), model.decisions, accuracy, accuracy_exponent
        )
        self._promise: Promise | None = None
        if weights:
            if parsed.name != "learned":
                raise InputError(f"saved weights are the weighting 'learned', so they cannot go with {weighting!r}")
            learned, self._promise = load_weights(model, Path(weights))
            parsed = replace(parsed, learned=learned)
        self._given_accuracy, self._learns = parsed.accuracy, weighting is None or parsed.name == "learned"
        turns = () if sequential is None else turns_of(model, sequential)
        self._runtime = Runtime(model, parsed, Options(engine, threads, time_limit, turns, tolerance))
        self._promise = as_opened(self._runtime, self._promise)

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def weighting(self) -> str:
        """The weighting's name, with its factors in the standard order."""
        return self._runtime.weighting.name

    @property
    def accuracy(self) -> dict[str, float]:
        """The accuracies that were given or measured, by decision."""
        return dict(self._runtime.weighting.accuracy)

    @property
    def threshold(self) -> float | None:
        """The probability under which `decide` withholds a label. `calibrate` sets it, or you can."""
        return self._promise.threshold if self._promise else None

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        self._promise = None if value is None else Promise(checked_threshold(value))

    def decode(
        self,
        scores: Scores,
        *,
        labels: Mapping[str, Any] | None = None,
        lengths: Mapping[str, Any] | None = None,
        skip: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        pins: Mapping[str, Any] | None = None,
        probability: bool = False,
        margin: bool = False,
    ) -> Result:
        """The best answer for each example.

        scores: by decision, an array [batch, *axes, label], a data frame or a pipeline's list, with any factors
            beside them; or one wide data frame; or a list of records.
        probability, margin: whether to work out `Result.probability` and `Result.margin`.

        The other arguments go with arrays, as records carry their own:

        labels: by decision, the label of each column, such as `model.classes_`; for per-example labels, one list an
            example (or one for all).
        lengths: by axis, each example's size. What lies beyond it is padding, and is never read.
        skip: by axis, a mask [batch, position] that is true for positions, such as subwords, that rules and factors
            are not to see. Their neighbours meet, and they get no label.
        missing: by decision, a mask that is true for cells that are not there. It broadcasts to [batch, *axes].
        given: by fact, each example's value; or a data frame with a column a fact.
        pins: by decision, labels that are known, shaped like `Result.labels` with None for the free ones.
        """
        runtime, extras = self._runtime, _NO_EXTRAS
        if not (labels is lengths is skip is missing is given is pins is None):
            extras = Extras(labels=labels, lengths=lengths, skip=skip, missing=missing, given=given, pins=pins)
        batch = runtime.read(scores, extras)
        if probability or margin or (runtime.model.argmax_misleads and batch.grids is None):
            parts = answer(runtime, batch, ["probability"] * bool(probability) + ["margin"] * bool(margin)).parts
        else:
            parts = decode(runtime, batch)
        warn_of_impossible(count_impossible(parts))
        return Result(runtime, parts, batch)

    @overload
    def marginals(
        self, scores: Scores, *, as_frame: Literal[False] = False, **extras: Unpack[Extras]
    ) -> dict[str, Any]: ...

    @overload
    def marginals(self, scores: Scores, *, as_frame: bool, **extras: Unpack[Extras]) -> Any: ...

    def marginals(self, scores: Scores, *, as_frame: bool = False, **extras: Unpack[Extras]) -> Any:
        """By decision, the probability of each label, over the valid answers in proportion to exp(objective).

        They are exact, or within `tolerance`. They are shaped like the scores, with 0 for padding and missing cells,
        and NaN for an example that has no valid answer or is too hard. Records that differ in size give lists.
        For a multi-label hierarchy they are the reconciled probabilities, as a parent already includes its children.

        as_frame: give one data frame instead, with `id` and a column a label, such as `P(leaf=cat)`.
        """
        runtime = self._runtime
        batch = runtime.read(scores, extras)
        return self._probabilities(batch, probabilities.marginals(runtime, batch), as_frame)

    @overload
    def reconcile(
        self, scores: Scores, *, as_frame: Literal[False] = False, **extras: Unpack[Extras]
    ) -> dict[str, Any]: ...

    @overload
    def reconcile(self, scores: Scores, *, as_frame: bool, **extras: Unpack[Extras]) -> Any: ...

    def reconcile(self, scores: Scores, *, as_frame: bool = False, **extras: Unpack[Extras]) -> Any:
        """The probabilities nearest to the models' own, in least squares, that some mixture of valid answers has.

        They are shaped like `marginals`. Coherent ones come back unchanged. Factors and soft rules play no part.
        """
        batch = self._runtime.read(scores, extras)
        return self._probabilities(batch, reconcile(self._runtime, batch), as_frame)

    def _probabilities(self, batch: Batch, parts: list[Decoded], as_frame: bool) -> Any:
        if not as_frame:
            return {name: batch_marginals(batch, parts, spec) for name, spec in self._runtime.model.decisions.items()}
        parts = by_group(self._runtime.model, batch, parts)
        columns = Fields(self._runtime, batch, Ranking(parts, np.arange(batch.size)), (), False).marginal_columns()
        ids = next(list(each) for each in (batch.ids, batch.index, range(batch.size)) if each is not None)
        return as_native(arrow_table(columns, ids), None, batch)

    def decide(
        self,
        scores: Scores,
        threshold: float | None = None,
        costs: Mapping[str, Any] | None = None,
        *,
        probability: bool = False,
        **extras: Unpack[Extras],
    ) -> Result:
        """The valid answer of least expected cost, with None for each label whose probability is under the threshold.

        threshold: by default `self.threshold`, or 0 if there is none.
        costs: by decision, a table [true label, chosen label], as an array, a data frame or nested mappings. Without
            one, a wrong label costs 1.
        probability: whether to work out `Result.probability`, which is that of the answer with no label withheld.
        """
        runtime = self._runtime
        policy, batch = self._policy(threshold, costs, extras.get("labels")), runtime.read(scores, extras)
        parts = deciding.decide(runtime, batch, policy, ["probability"] * bool(probability))
        return Result(runtime, parts, batch)

    def _policy(self, threshold: float | None, costs: object, labels: Any = None) -> deciding.Policy:
        promise = self._promise if threshold is None else Promise(checked_threshold(threshold))
        tables = {} if costs is None else read_costs(self._runtime.model, costs, labels)
        return deciding.policy_of(promise, tables)

    def calibrate(
        self,
        scores: Scores,
        gold: Mapping[str, Any] | None = None,
        precision: float = 0.95,
        confidence: float = 0.9,
        *,
        costs: Mapping[str, Any] | None = None,
        **extras: Unpack[Extras],
    ) -> Self:
        """Set `threshold` to the lowest that these rows prove, and return this decoder.

        With probability `confidence`, at least `precision` of the examples that `decide` answers then have no wrong
        label, if they are drawn like these rows. The rows must not be those of `fit`.

        gold: as for `fit`. A label whose gold is blank counts as wrong.
        costs: those that `decide` will be given.
        """
        tables = read_costs(self._runtime.model, costs, extras.get("labels"))
        self._calibrate(read_with_gold(self._runtime, scores, gold, extras, "calibrate"), precision, confidence, tables)
        return self

    def _calibrate(self, batch: Batch, precision: float, confidence: float, costs: Mapping[str, Floats]) -> None:
        self._promise = deciding.calibrate(self._runtime, batch, precision, confidence, costs)

    def top_k(self, scores: Scores, k: int, *, probability: bool = False, **extras: Unpack[Extras]) -> list[Result]:
        """For each example, a Result whose rows are its k best answers in order, or as many as there are."""
        batch = self._runtime.read(scores, extras)
        return self._by_example(batch, answer(self._runtime, batch, ["probability"] * bool(probability), k))

    def sample(self, scores: Scores, n: int, seed: int = 0, **extras: Unpack[Extras]) -> list[Result]:
        """For each example, a Result whose rows are n valid answers, drawn independently by their `probability`.

        An example's draws follow from the seed and its own scores, whatever its batch. One with no valid answer has no
        rows, and one that is too hard has a single row, whose status is "unknown".
        """
        return self._sample(scores, Drawing(n, seed), extras)

    def _sample(self, scores: Scores, drawing: Drawing, extras: Extras) -> list[Result]:
        batch = self._runtime.read(scores, extras)
        return self._by_example(batch, probabilities.sample(self._runtime, batch, drawing))

    def _by_example(self, batch: Batch, ranking: Ranking) -> list[Result]:
        parts = ranking.by_example()
        return [Result(self._runtime, parts[example], batch, example=example) for example in range(batch.size)]

    def explain(
        self, scores: Scores, *, example: int = 0, why_not: Mapping[str, object] | None = None, **extras: Unpack[Extras]
    ) -> Explanation:
        """Say what changed in one example of the batch, which rules forced it, and how close the call was.

        why_not: labels by cell, such as `{"leaf": "cat"}` or `{"tag[3]": "B"}`. The explanation then also has the best
            answer with those labels, or the rules that exclude them.
        """
        return Explanation(explain(self._runtime, self._runtime.read(scores, extras), example, why_not))

    def fit(
        self,
        scores: Scores,
        gold: Mapping[str, Any] | None = None,
        *,
        metric: Literal["set_correctness", "accuracy", "f1", "span_f1", "log_loss"] = "set_correctness",
        penalties: bool = False,
        **extras: Unpack[Extras],
    ) -> Self:
        """Fit the weighting on dev data, and return this decoder: learn "learned", or else measure accuracies.

        gold: by decision, the right labels, shaped like `Result.labels`. Records may carry their own instead. With no
            gold, the weights are those that keep the joint marginals near to what the models said.
        metric: what cross-validation judges by when it chooses the regularisation, and whether to keep the fit.
            "log_loss" suits `marginals` and `decide`.
        penalties: whether to learn the penalties of soft rules as well.
        """
        batch = read_with_gold(self._runtime, scores, gold, extras, "fit", is_optional=gold is None)
        self._fit(batch, metric, penalties)
        return self

    def _fit(
        self,
        batch: Batch,
        metric: str = "set_correctness",
        penalties: bool = False,
        none: Sequence[str] | None = None,
        progress: Progress = None,
    ) -> None:
        runtime = self._runtime
        if self._learns and batch.gold:
            learned = learn(runtime, batch, metric, penalties, none, progress)
            self._runtime = runtime.with_weighting(Weighting("learned", learned=learned))
        elif self._learns:
            if penalties or metric != "set_correctness":
                raise InputError("`metric` and `penalties` are for a fit with gold, and there is none")
            learned = learn_without_gold(runtime, batch, progress)
            self._runtime = runtime.with_weighting(Weighting("learned", learned=learned))
        elif penalties or metric != "set_correctness":
            raise InputError(f"`metric` and `penalties` are for the weighting 'learned', not {self.weighting!r}")
        elif not batch.gold and not runtime.weighting.unmeasured(runtime.model.decisions):
            raise InputError(f"fit needs gold labels for the weighting {self.weighting!r}; only 'learned' does without")
        else:
            self._runtime = runtime.with_weighting(measure_accuracy(runtime, batch, self._given_accuracy))
        if self._promise and self._promise.precision:
            self._promise = None
            warnings.warn("the threshold was for the old weights, and is gone; calibrate again", JointwiseWarning, 3)

    def evaluate(
        self,
        scores: Scores,
        gold: Mapping[str, Any] | None = None,
        *,
        none: str | Sequence[str] = "None",
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """The figures of `jointwise evaluate --json`, for every method. They use this decoder's weights or accuracies.

        gold: as for `fit`.
        none: the label, or labels, that F1 leaves out.
        """
        batch = read_with_gold(self._runtime, scores, gold, extras, "evaluate")
        comparison = self._comparison([none] if isinstance(none, str) else none)
        for ready in comparison.prepared([batch]):
            comparison.add(ready)
        return comparison.figures()

    def check(
        self,
        scores: Scores | None = None,
        gold: Mapping[str, Any] | None = None,
        *,
        sizes: Mapping[str, int] | None = None,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """What `jointwise check --json` finds: contradictions, impossible labels and idle rules, with `warnings`.

        scores, gold: with these, it also counts what breaks each rule.
        sizes: without scores, the size at which to check each of these axes.
        """
        if scores is None and (gold is not None or any(each is not None for each in extras.values())):
            raise InputError("gold and the other arguments go with scores")
        if sizes and (scores is not None or not all(isinstance(size, int) and size >= 0 for size in sizes.values())):
            raise InputError("`sizes` are whole numbers by axis, and only for a check without scores")
        if scores is None:
            return check(self._runtime, [], sizes or {})
        batch = (
            self._runtime.read(scores, extras)
            if gold is None
            else read_with_gold(self._runtime, scores, gold, extras, "check")
        )
        return check(self._runtime, [batch], {})

    def _comparison(
        self, none: Sequence[str] | None = None, accuracies: Weighting | None = None, dev: Batch | None = None
    ) -> Evaluation:
        """Of every method. Those that need accuracies take this decoder's, unless others are given.

        The fit with no gold is made on `dev`, if that is given.
        """
        runtime = self._runtime
        known = replace(accuracies or runtime.weighting, learned=runtime.weighting.learned)
        promised = (self._promise, runtime.weighting) if self._promise and self._promise.precision else None
        return Evaluation(
            runtime.with_weighting(LOG, replace(runtime.options, sequential=())), known, none, promised, dev
        )

    def save_weights(self, path: str | PathLike[str]) -> None:
        """Write the learned weights and any threshold as JSON, for the option `weights`."""
        model, learned = self._runtime.model, self._runtime.weighting.learned
        if learned is None and not (self._promise and self.weighting == "log"):
            raise InputError("there are no learned weights to save; fit the weighting 'learned' first")
        save_weights(model, learned or of_log(model), self._promise, Path(path))

    def export(self, scores: Scores, path: str | PathLike[str], *, example: int = 0, **extras: Unpack[Extras]) -> None:
        """Write the integer program of one example of the batch to an .lp or .mps file."""
        export_program(self._runtime, self._runtime.read(scores, extras), example, Path(path))

    def __getstate__(self) -> dict[str, Any]:
        model, learned = self._schema._model, self._runtime.weighting.learned
        state = state_of(self, accuracy=self.accuracy, weights=learned and weights_document(model, learned))
        state["decide"] = self._promise and self._promise.document()
        state["options"].pop("weights", None)  # the numbers stand in for the file
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = rebuild(Decoder, self, state)
        fitted = replace(self._runtime.weighting, accuracy=state["accuracy"])
        if state["weights"]:
            fitted = Weighting("learned", learned=read_weights(self._schema._model, state["weights"]))
        self._runtime = self._runtime.with_weighting(fitted)
        stored = Promise.read(state["decide"]) if state.get("decide") else None
        self._promise = as_opened(self._runtime, stored)

    def __repr__(self) -> str:
        return f"Decoder({self._schema!r}, weighting={self.weighting!r}, engine={self._runtime.options.engine!r})"
