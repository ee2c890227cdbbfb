"""Trained weights, and the additive scores that they give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Floats
from ...base.errors import InputError
from .features import Features


class Scorer(NamedTuple):
    weights: dict[str, Floats]  # by decision, [feature, label]
    biases: dict[str, Floats]  # by decision, [label]
    tables: dict[str, Floats]  # by factor
    names: dict[str, list[Any] | None]  # by decision, the columns of the data frame that it was trained on

    def scores(self, features: Mapping[str, Features]) -> dict[str, Floats]:
        scores = {}
        for name, (matrix, there, _) in features.items():
            self._require_same_columns(name, features[name])
            scores[name] = np.zeros((*there.shape, len(self.biases[name])))
            scores[name][there] = matrix @ self.weights[name] + self.biases[name]
        return scores | {name: table.copy() for name, table in self.tables.items()}

    def _require_same_columns(self, name: str, features: Features) -> None:
        width, trained = features.matrix.shape[1], len(self.weights[name])
        if width != trained:
            raise InputError(f"{name} has {width} features, but it was trained on {trained}")
        for column, before in zip(features.names or (), self.names[name] or (), strict=False):
            if column != before:
                raise InputError(f"the features of {name} have the column {column!r} where training had {before!r}")
