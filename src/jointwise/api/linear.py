"""The public linear learner."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from ..analysis.learning.variants import require_declared_labels, without_rules
from ..analysis.linear.features import read_features
from ..analysis.linear.training import Scorer, Settings, Training, labelled_groups
from ..base.arrays import Floats
from ..base.errors import InputError
from ..decoding.inputs.extras import Extras, read_known_labels
from ..decoding.runner import Options, Runtime
from ..decoding.weighting import LOG
from .decoder import Decoder
from .result import Result
from .schema import Schema
from .stored import keeps_options, rebuild, state_of


class LinearModel:
    """A linear model learns a weight for each feature and label, and the factors' tables, with inference in the loop.

    Penalties stay as the schema gives them, and its `input` is ignored. It can be pickled.

    loss: "perceptron" for the averaged structured perceptron, or "crf" for a conditional random field.
    constrained: whether training sees the rules. It always sees the factors, and `decode` always keeps the rules.
    epochs: passes over the examples.
    batch_size: the most examples in one update.
    learning_rate: the size of the perceptron's steps, or of the CRF's first step for each feature.
    l2: for the CRF, which minimises the summed negative log-likelihood plus l2 / 2 times the squared weights.
        By default it is 0.1.
    seed: of the order of the examples.
    engine: as for `Decoder`. The CRF's sums do not depend on it.
    """

    @keeps_options
    def __init__(
        self,
        schema: Schema,
        *,
        loss: Literal["perceptron", "crf"] = "perceptron",
        constrained: bool = True,
        epochs: int = 10,
        batch_size: int = 16,
        learning_rate: float = 1.0,
        l2: float | None = None,
        seed: int = 0,
        engine: Literal["auto", "compiled", "ilp"] = "auto",
    ) -> None:
        if not isinstance(schema, Schema):
            raise TypeError(f"expected a Schema, such as Schema.load(path), not {type(schema).__name__}")
        require_declared_labels(schema._model, "LinearModel")
        self._schema = schema
        self._decoder = Decoder(schema._with_input("scores"), engine=engine)
        model = self._decoder.schema._model
        self._settings = Settings(loss, constrained, epochs, batch_size, learning_rate, l2, seed)
        self._training = Runtime(model if constrained else without_rules(model), LOG, Options(engine))
        self._scorer: Scorer | None = None

    @property
    def schema(self) -> Schema:
        return self._schema

    def fit(
        self,
        features: Any,
        gold: Any,
        *,
        lengths: Mapping[str, Any] | None = None,
        skip: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Self:
        """Train from zero weights, and return this model.

        features: a dense array or SciPy sparse matrix for all decisions, or a mapping of them by decision. Each is
            [batch, *axes, feature]; or, for a decision over axes, [cell, feature], with a row for each cell that is
            there, example after example, and the last axis running fastest. Data frames with a row an example
            are joined as `Decoder` joins them, and their `id` column is no feature.
        gold: by decision, the right labels, shaped like `Result.labels` with None where one is not known; or a data
            frame with the columns of the output.
        lengths, skip, missing, given: as for `Decoder.decode`.
        """
        runtime, settings = self._training, self._settings
        batch, read = read_features(runtime, features, Extras(lengths=lengths, skip=skip, missing=missing, given=given))
        groups = labelled_groups(runtime, batch, gold, needs_marginals=settings.loss == "crf")
        self._scorer = Training(runtime.model, read, groups, settings).run()
        return self

    def scores(
        self,
        features: Any,
        *,
        lengths: Mapping[str, Any] | None = None,
        skip: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
    ) -> dict[str, Floats]:
        """Additive scores: by decision, [batch, *axes, label], with 0 for padding; and by factor, its table."""
        return self._read(features, Extras(lengths=lengths, skip=skip, missing=missing))[0]

    def decode(
        self,
        features: Any,
        *,
        lengths: Mapping[str, Any] | None = None,
        skip: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        pins: Mapping[str, Any] | None = None,
    ) -> Result:
        """The best answer for each example under the rules, however the model was trained."""
        scores, extras = self._read(
            features, Extras(lengths=lengths, skip=skip, missing=missing, given=given, pins=pins)
        )
        return self._decoder.decode(scores, **extras)

    def marginals(
        self,
        features: Any,
        *,
        lengths: Mapping[str, Any] | None = None,
        skip: Mapping[str, Any] | None = None,
        missing: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        pins: Mapping[str, Any] | None = None,
    ) -> dict[str, Floats]:
        """By decision, each label's probability under the rules, as from `Decoder.marginals`.

        Only the CRF is trained to give probabilities; the perceptron's scores have no natural scale.
        """
        scores, extras = self._read(
            features, Extras(lengths=lengths, skip=skip, missing=missing, given=given, pins=pins)
        )
        return self._decoder.marginals(scores, **extras)

    def _read(self, features: Any, extras: Extras) -> tuple[dict[str, Floats], Extras]:
        """The scores, and the extras with their pins lined up here, as the scores have neither ids nor an index."""
        if self._scorer is None:
            raise InputError("the model has no weights yet; call fit first")
        layout = Extras(lengths=extras.get("lengths"), skip=extras.get("skip"), missing=extras.get("missing"))
        batch, read = read_features(self._training, features, layout)
        pins = extras.get("pins")
        if pins is not None:
            extras = {
                **extras,
                "pins": read_known_labels(self._training.model, pins, "pins", replace(batch, skips=None)),
            }
        return self._scorer.scores(read), extras

    def __getstate__(self) -> dict[str, Any]:
        return state_of(self, weights=self._scorer and self._scorer._asdict())

    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = rebuild(LinearModel, self, state)["weights"]
        self._scorer = weights and Scorer(**weights)

    def __repr__(self) -> str:
        return f"LinearModel({self._schema!r}, loss={self._settings.loss!r}, constrained={self._settings.constrained})"
