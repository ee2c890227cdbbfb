"""The weights of a linear model: in training, where a step costs only the features that it touches, and once trained.

Time is counted in epochs. A step reads the weights at its start, and changes them at that same time.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...base.arrays import Floats, Ints
from ...base.errors import InputError
from .features import Features

_LEAST_SQUARES = 1e-12  # keeps the step size of an untouched feature finite


class Weights(Protocol):
    """These are weights [feature, label] in training."""

    def read(self, features: Ints | slice, time: float) -> Floats: ...

    def add(self, features: Ints | slice, direction: Floats, time: float) -> None:
        """Step along `direction`, which has a row for each of the features that were just read."""

    def final(self, time: float) -> Floats: ...


class Averaged:
    """The perceptron's. A change counts towards the average for the time that is left, which is settled at the end."""

    def __init__(self, shape: tuple[int, int], rate: float) -> None:
        self._rate = rate
        self._weights, self._timed_changes = np.zeros(shape), np.zeros(shape)

    def read(self, features: Ints | slice, time: float) -> Floats:
        return self._weights[features]

    def add(self, features: Ints | slice, direction: Floats, time: float) -> None:
        changed: Ints | slice | tuple[Ints, Ints] = features
        if not isinstance(features, slice):  # a mistake moves two labels of a sparse row's features, and no others
            rows, labels = np.divmod(np.flatnonzero(direction != 0), direction.shape[1])
            changed, direction = (features[rows], labels), direction[rows, labels]
        self._weights[changed] += self._rate * direction
        self._timed_changes[changed] += self._rate * time * direction

    def final(self, time: float) -> Floats:
        return self._weights - self._timed_changes / time


class Decaying:
    """The CRF's: AdaGrad with a step size for each feature. A feature catches up with L2 decay when it is next read."""

    def __init__(self, shape: tuple[int, int], rate: float, l2: float) -> None:
        self._rate, self._l2 = rate, l2
        self._weights = np.zeros(shape)
        self._squares = np.full(shape[0], _LEAST_SQUARES)
        self._decayed_until = np.zeros(shape[0])

    def read(self, features: Ints | slice, time: float) -> Floats:
        elapsed = time - self._decayed_until[features]
        weights: Floats = self._weights[features] * np.exp(-self._l2 * elapsed * self._steps(features))[:, None]
        self._weights[features], self._decayed_until[features] = weights, time
        return weights

    def add(self, features: Ints | slice, direction: Floats, time: float) -> None:
        self._squares[features] += np.einsum("ij,ij->i", direction, direction)
        self._weights[features] += self._steps(features)[:, None] * direction

    def final(self, time: float) -> Floats:
        return self.read(slice(None), time)

    def _steps(self, features: Ints | slice) -> Floats:
        steps: Floats = self._rate / np.sqrt(self._squares[features])
        return steps


class Scorer(NamedTuple):
    """A scorer holds trained weights, and gives the additive scores of features."""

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
