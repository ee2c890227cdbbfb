"""The public decoder."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, Unpack

from ..decoding.runtime import Runtime
from ..errors import InputError
from ..inputs.arrays import Extras, read_known_labels
from ..weighting import Weighting
from .result import Result
from .schema import Schema

# Arrays, tensors or data frames by decision, with the batch axis first; or records shaped like lines of JSON Lines.
Scores: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Decoder:
    """Finds the best labels that keep a schema's rules. It can be pickled, and shared between threads.

    weighting: "log", "raw", or any of "entropy", "prior" and "accuracy" joined with "+".
    engine: "compiled", "ilp", or "auto" to choose for each shape of example. All are exact.
    threads: how many to use; by default, one a core.
    time_limit: seconds that the integer program may spend on one example.
    accuracy: each model's accuracy by decision, for the "accuracy" weighting; `fit` measures the rest.
    accuracy_exponent: the power to which accuracies are raised.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        weighting: str = "log",
        engine: Literal["auto", "compiled", "ilp"] = "auto",
        threads: int | None = None,
        time_limit: float | None = None,
        accuracy: Mapping[str, float] | None = None,
        accuracy_exponent: float = 1.0,
    ) -> None:
        if not isinstance(schema, Schema):
            raise TypeError(f"expected a Schema, such as Schema.load(path), not {type(schema).__name__}")
        self._schema = schema
        weights = Weighting.parse(weighting, schema._model.decisions, accuracy, accuracy_exponent)
        self._given_accuracy = weights.accuracy
        self._runtime = Runtime(schema._model, weights, engine, threads, time_limit)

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

    def decode(
        self,
        scores: Scores,
        *,
        labels: Mapping[str, Any] | None = None,
        lengths: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        pins: Mapping[str, Any] | None = None,
    ) -> Result:
        """The best answer for each example.

        scores: by decision, an array [batch, *axes, label], with any factors beside them; or a list of records.

        The other arguments go with arrays, as records carry their own:

        labels: by decision, the label of each column, such as `model.classes_`; for per-example labels, one list an
            example (or one for all).
        lengths: by axis, each example's size. What lies beyond it is padding, and is never read.
        missing: by decision, a mask that is true for cells that are not there. It broadcasts to [batch, *axes].
        given: by fact, each example's value.
        pins: by decision, labels that are known, shaped like `Result.labels` with None for the free ones.
        """
        extras = Extras(labels=labels, lengths=lengths, missing=missing, given=given, pins=pins)
        batch = self._runtime.read(scores, extras)
        return Result(self._runtime, batch, self._runtime.decode(batch))

    def fit(self, scores: Scores, gold: Mapping[str, Any] | None = None, **extras: Unpack[Extras]) -> Self:
        """Measure each model's accuracy on dev data, and return this decoder.

        gold: by decision, the right labels, shaped like `Result.labels`. Records may carry their own instead.
        extras: as for `decode`.
        """
        batch = self._runtime.read(scores, extras)
        if gold is not None:
            batch.gold = read_known_labels(self._runtime.model, gold, "gold", batch)
        if not batch.gold:
            raise InputError("fit needs gold labels")
        self._runtime.fit(batch, self._given_accuracy)
        return self

    def export(self, scores: Scores, path: str | PathLike[str], *, example: int = 0, **extras: Unpack[Extras]) -> None:
        """Write the integer program of one example of the batch to an .lp or .mps file."""
        self._runtime.export(self._runtime.read(scores, extras), example, Path(path))

    def __repr__(self) -> str:
        return f"Decoder({self._schema!r}, weighting={self.weighting!r}, engine={self._runtime.engine!r})"
