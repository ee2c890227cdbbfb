"""Train a linear model: its weights, its options, its gold, and the stochastic updates with inference inside.

Time is counted in epochs. A step reads the weights at its start, and changes them at that same time. It costs only the
features that it touches.

Scores and slopes are the problem's vectors, [example, place]. In gold, a negative code is an unlabelled cell.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...base.arrays import Floats, Ints, offsets
from ...base.errors import InputError, JointwiseWarning, listing, unknown
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Runtime
from ...engines.interface import Solver
from ...engines.run import Run
from ...engines.scores import pinned
from ...ground.problem import Problem
from ...schema.model import Model
from ..learning.gold import TrainingGold, require_valid
from .features import Constants, FeatureRows, Features, Wiring, take_rows

_LEAST_SQUARES = 1e-12  # keeps the step size of an untouched feature finite

LOSSES = ("perceptron", "crf")

_ADVICE = "; correct or blank that gold, make the rule soft, or train with constrained=False"

_DEFAULT_L2 = 0.1
_ALL = slice(None)


class Weights(Protocol):
    """These are weights [feature, label] in training."""

    def read(self, features: Ints | slice, time: float) -> Floats: ...

    def add(self, features: Ints | slice, direction: Floats, time: float) -> None:
        """Step along `direction`, which has a row for each of the features that were just read."""

    def final(self, time: float) -> Floats: ...


class Averaged:
    """These are the perceptron's weights.

    A change counts towards the average for the time that is left, which is settled at the end.
    """

    def __init__(self, shape: tuple[int, int], rate: float) -> None:
        self._rate = rate
        self._weights = np.zeros(shape)
        self._timed_changes = np.zeros(shape)

    def read(self, features: Ints | slice, time: float) -> Floats:
        return self._weights[features]

    def add(self, features: Ints | slice, direction: Floats, time: float) -> None:
        changed: Ints | slice | tuple[Ints, Ints] = features
        if not isinstance(features, slice):  # a mistake moves two labels of a sparse row's features, and no others
            rows, labels = np.divmod(np.flatnonzero(direction != 0), direction.shape[1])
            changed = (features[rows], labels)
            direction = direction[rows, labels]
        self._weights[changed] += self._rate * direction
        self._timed_changes[changed] += self._rate * time * direction

    def final(self, time: float) -> Floats:
        return self._weights - self._timed_changes / time


class Decaying:
    """These are the CRF's weights, trained by AdaGrad with a step size for each feature.

    A feature catches up with L2 decay when it is next read.
    """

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
        width = features.matrix.shape[1]
        trained = len(self.weights[name])
        if width != trained:
            raise InputError(f"{name} has {width} features, but it was trained on {trained}")
        for column, before in zip(features.names or (), self.names[name] or (), strict=False):
            if column != before:
                raise InputError(f"the features of {name} have the column {column!r} where training had {before!r}")


@dataclass(frozen=True)
class Settings:
    """These are the options of training, checked."""

    loss: str
    constrained: bool
    epochs: int
    batch_size: int
    learning_rate: float
    l2: float | None
    seed: int

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise InputError(unknown("loss", self.loss, LOSSES))
        if self.constrained not in (True, False):
            raise InputError(f"constrained must be True or False, not {self.constrained!r}")
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
        if not isinstance(self.learning_rate, Real) or not 0 < self.learning_rate <= 1e6:
            raise InputError(f"learning_rate must be a number above 0, up to a million, not {self.learning_rate!r}")
        if self.l2 is not None and self.loss != "crf":
            raise InputError("l2 is for the loss 'crf'; the perceptron is regularised by averaging and by few epochs")
        if self.l2 is not None and not (isinstance(self.l2, Real) and 0 <= self.l2 < math.inf):
            raise InputError(f"l2 must be a number from 0 up, not {self.l2!r}")


class Labelled(NamedTuple):
    """The examples of one shape that have some gold."""

    solver: Solver
    rows: Ints  # their places in the batch
    gold: Ints  # [example, variable]


def labelled_groups(runtime: Runtime, batch: Batch, given: Any, needs_marginals: bool) -> list[Labelled]:
    labels = TrainingGold(runtime.model, batch, given)
    # The order of the groups decides that of the mini-batches, and so what a seed learns.
    widest_first = sorted(batch.groups, key=lambda group: -sum(each.values.shape[1] for each in group.blocks.values()))
    groups = []
    for task in (runtime.task(batch, group) for group in widest_first):
        gold = labels.codes(task)
        known = (gold >= 0).any(axis=1)
        if known.any():
            groups.append(Labelled(task.solver(needs_marginals), task.binding.rows[known], gold[known]))
            require_valid(runtime, *groups[-1], _ADVICE)
    if not groups:
        raise InputError("fit needs gold labels, and no example has any")
    if untaught := _untaught(groups):
        message = f"nothing is learned for {listing(untaught)}: it has no gold, and no rule or factor ties it to any"
        warnings.warn(message, JointwiseWarning, 3)
    return groups


def _untaught(groups: Sequence[Labelled]) -> list[str]:
    names = list(groups[0].solver.problem.layouts)
    for solver, _, gold in groups:
        components = solver.problem.components()
        layouts = solver.problem.layouts
        reached = np.isin(components, components[(gold >= 0).any(axis=0)])
        names = [name for name in names if not reached[layouts[name].cells].any()]
    return names


def perceptron_slopes(solver: Solver, scores: Floats, gold: Ints, run: Run) -> Floats:
    """Where the best answer disagrees with the gold, towards the best answer that agrees with it."""
    problem, slopes = solver.problem, np.zeros(scores.shape)
    best = solver.best(scores, run).codes
    wrong = np.flatnonzero(((gold >= 0) & (gold != best)).any(axis=1))
    if len(wrong):
        wanted = gold[wrong]
        partial = (wanted < 0).any(axis=1)
        if partial.any():
            wanted[partial] = solver.best(pinned(problem, scores[wrong[partial]], wanted[partial]), run).codes
        slopes[wrong] = _uses(problem, wanted) - _uses(problem, best[wrong])
    return slopes


def crf_slopes(solver: Solver, scores: Floats, gold: Ints, run: Run) -> Floats:
    """The gradient of the log probability of the gold, with its unlabelled cells summed out."""
    problem = solver.problem
    slopes = _uses(problem, np.maximum(gold, 0))
    partial = (gold < 0).any(axis=1)
    if partial.any():
        slopes[partial] = solver.marginals(pinned(problem, scores[partial], gold[partial]), run).values
    slopes -= solver.marginals(scores, run).values
    if solver.estimates and np.isnan(slopes).any():
        message = 'some examples were too hard to have probabilities, so they taught nothing; try loss="perceptron"'
        warnings.warn(message, JointwiseWarning, 2)
        slopes[np.isnan(slopes).any(axis=1)] = 0
    return slopes


def _uses(problem: Problem, codes: Ints) -> Floats:
    """How many times each answer uses each score."""
    width = int(problem.starts[-1])
    places = problem.places(codes) + width * np.arange(len(codes))[:, None]
    return np.bincount(places.ravel(), minlength=len(codes) * width).reshape(len(codes), width).astype(np.float64)


class Training:
    """This is one run of stochastic updates over the labelled examples."""

    def __init__(
        self, model: Model, features: Mapping[str, Features], groups: Sequence[Labelled], settings: Settings
    ) -> None:
        self._model, self._features, self._groups, self._settings = model, features, groups, settings
        self._constants = Constants(model)
        first_rows = {
            name: offsets(each.there.reshape(len(each.there), -1).sum(axis=1)) for name, each in features.items()
        }
        self._wirings = [
            Wiring(solver.problem, {name: first[rows] for name, first in first_rows.items()}, self._constants)
            for solver, rows, _ in groups
        ]
        self._weights = {
            name: self._new_weights((features[name].matrix.shape[1], len(spec.codes)))
            for name, spec in model.decisions.items()
        }
        self._constant_weights = self._new_weights((self._constants.size, 1))

    def _new_weights(self, shape: tuple[int, int]) -> Weights:
        rate, l2 = self._settings.learning_rate, self._settings.l2
        if self._settings.loss == "perceptron":
            return Averaged(shape, rate)
        return Decaying(shape, rate, _DEFAULT_L2 if l2 is None else l2)

    def run(self) -> Scorer:
        epochs = self._settings.epochs
        rng = np.random.default_rng(self._settings.seed)
        seen = 0
        examples = sum(len(group.rows) for group in self._groups)
        with Run() as run:
            for _ in range(epochs):
                for number, members in self._mini_batches(rng):
                    self._step(number, members, seen / examples, run)
                    seen += len(members)
        constants = self._constant_weights.final(epochs)[:, 0]
        return Scorer(
            weights={name: weights.final(epochs) for name, weights in self._weights.items()},
            biases={name: self._constants.part(constants, name) for name in self._model.decisions},
            tables={name: self._constants.part(constants, name) for name in self._model.factors},
            names={name: each.names for name, each in self._features.items()},
        )

    def _mini_batches(self, rng: np.random.Generator) -> list[tuple[int, Ints]]:
        """An epoch's groups and members. A mini-batch has one shape, so that it is one call of a kernel."""
        size = self._settings.batch_size
        batches = [
            (number, members)
            for number, group in enumerate(self._groups)
            for members in np.split(rng.permutation(len(group.rows)), range(size, len(group.rows), size))
        ]
        return [batches[at] for at in rng.permutation(len(batches))]

    def _step(self, number: int, members: Ints, time: float, run: Run) -> None:
        wiring, count = self._wirings[number], len(members)
        scores = np.zeros((count, wiring.width))
        scores[:, wiring.constant_places] = self._constant_weights.read(_ALL, time)[wiring.constants, 0]
        used = self._feature_rows(wiring, members)
        for name, wire in wiring.wires.items():
            products = used[name].values @ self._weights[name].read(used[name].columns, time)
            scores[:, wire.places] += wire.placement.gather_scores(products.reshape(count, -1))

        slopes = self._slopes(self._groups[number], members, scores, run)
        for name, wire in wiring.wires.items():
            wire_slopes = slopes[:, wire.places]
            if wire_slopes.any():
                rows = used[name]
                labels = len(self._model.decisions[name].codes)
                by_product = np.zeros((count, wire.rows.shape[1] * labels))
                wire.placement.restore_scores(by_product, wire_slopes)
                self._weights[name].add(rows.columns, rows.values.T @ by_product.reshape(-1, labels), time)
        totals = np.bincount(wiring.constants, slopes.sum(axis=0)[wiring.constant_places], self._constants.size)
        self._constant_weights.add(_ALL, np.asarray(totals, float)[:, None], time)

    def _feature_rows(self, wiring: Wiring, members: Ints) -> dict[str, FeatureRows]:
        """By decision. Those that read the same rows of the same matrix share the work."""
        taken: dict[tuple[int, bytes], FeatureRows] = {}
        used = {}
        for name, wire in wiring.wires.items():
            matrix = self._features[name].matrix
            rows = wire.rows[members].ravel()
            key = (id(matrix), rows.tobytes())
            if key not in taken:
                taken[key] = take_rows(matrix, rows)
            used[name] = taken[key]
        return used

    def _slopes(self, group: Labelled, members: Ints, scores: Floats, run: Run) -> Floats:
        if self._settings.loss == "crf":
            return crf_slopes(group.solver, scores, group.gold[members], run)
        return perceptron_slopes(group.solver, scores, group.gold[members], run)
