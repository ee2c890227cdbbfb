"""The loop of stochastic updates, with inference inside it."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...base.arrays import Floats, Ints, offsets
from ...engines.run import Run
from ...schema.model import Model
from .features import Features, Rows, take_rows
from .gold import Labelled
from .scorer import Scorer
from .settings import Settings
from .slopes import crf_slopes, perceptron_slopes
from .weights import Averaged, Decaying, Weights
from .wiring import Constants, Wiring

_DEFAULT_L2 = 0.1
_ALL = slice(None)


class Training:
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
        epochs, rng = self._settings.epochs, np.random.default_rng(self._settings.seed)
        seen, examples = 0, sum(len(group.rows) for group in self._groups)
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
            if (wire_slopes := slopes[:, wire.places]).any():
                rows, labels = used[name], len(self._model.decisions[name].codes)
                by_product = np.zeros((count, wire.rows.shape[1] * labels))
                wire.placement.restore_scores(by_product, wire_slopes)
                self._weights[name].add(rows.columns, rows.values.T @ by_product.reshape(-1, labels), time)
        totals = np.bincount(wiring.constants, slopes.sum(axis=0)[wiring.constant_places], self._constants.size)
        self._constant_weights.add(_ALL, np.asarray(totals, float)[:, None], time)

    def _feature_rows(self, wiring: Wiring, members: Ints) -> dict[str, Rows]:
        """By decision. Those that read the same rows of the same matrix share the work."""
        taken: dict[tuple[int, bytes], Rows] = {}
        used = {}
        for name, wire in wiring.wires.items():
            matrix, rows = self._features[name].matrix, wire.rows[members].ravel()
            if (key := (id(matrix), rows.tobytes())) not in taken:
                taken[key] = take_rows(matrix, rows)
            used[name] = taken[key]
        return used

    def _slopes(self, group: Labelled, members: Ints, scores: Floats, run: Run) -> Floats:
        if self._settings.loss == "crf":
            return crf_slopes(group.solver, scores, group.gold[members], run)
        return perceptron_slopes(group.solver, scores, group.gold[members], run)
