"""The parameters of the `learned` weighting as one vector, and dev scores as a linear function of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...decoding.task import Task
from ...decoding.weighting import Learned, ScaleAndBias
from ...engines.interface import Marginals, Solver
from ...ground.problem import Problem
from ...schema.model import Model

# Two entries that never change, for the places that no parameter scales or shifts.
ONE, ZERO = 0, 1
# Precisions of the Gaussian priors, on the logarithm of a scale. They only keep tiny dev sets from running away.
_SCALE_PRECISION, _PENALTY_PRECISION, _SHARED_BIAS_PRECISION = 1.0, 0.25, 0.01


class Parameters:
    """This numbers the scales, biases and penalties that a fit may change."""

    def __init__(
        self, model: Model, problems: Sequence[Problem], learn_penalties: bool, trust_differs: bool = True
    ) -> None:
        """If `trust_differs`, each of a decision's several models has a scale of its own."""
        self._model = model
        self._precisions: list[float] = [1, 1]  # NaN for a label's bias, whose precision cross-validation chooses
        self._logarithmic = [True, False]
        self.scale = {name: self._add(_SCALE_PRECISION, True) for name in model.decisions}
        multi_label = [name for name, spec in model.decisions.items() if spec.multi_label]
        self.shared = {
            name: ZERO if name in model.without_model else self._add(_SHARED_BIAS_PRECISION) for name in multi_label
        }
        self.bias = {
            name: {
                label: ZERO if name in model.without_model else self._add(np.nan)
                for label in self._biased(name, problems)
            }
            for name in model.decisions
        }
        # A model's scale is its decision's plus this times the number of models, so these shrink like biases do.
        self.trust = {
            name: np.array([self._add(np.nan) for _ in spec.models])
            for name, spec in model.decisions.items()
            if len(spec.models) > 1 and trust_differs
        }
        soft = dict.fromkeys(rule.name for rule in model.rules if rule.penalty and learn_penalties)
        self.penalty = {name: self._add(_PENALTY_PRECISION, True) for name in soft}
        self.size = len(self._precisions)
        self.logarithmic = np.array(self._logarithmic)

    def _add(self, precision: float, logarithmic: bool = False) -> int:
        self._precisions.append(precision)
        self._logarithmic.append(logarithmic)
        return len(self._precisions) - 1

    def _biased(self, name: str, problems: Sequence[Problem]) -> list[str]:
        """The declared labels; or of the per-example ones in the dev data, those that a rule or its table names."""
        model, spec = self._model, self._model.decisions[name]
        seen = dict.fromkeys(
            [*(spec.labels or ()), *(label for each in problems for label in each.layouts[name].all_labels)]
        )
        if spec.labels is not None:
            return list(seen)
        usages = [rule.usage for rule in model.rules if name in rule.usage.decisions]
        named = {label for usage in usages for label in usage.literals}
        tables = {table for usage in usages for table in usage.tables}
        named |= {cell for table in tables for row in model.tables[table].rows for cell in row.values()}
        return [label for label in seen if label in named]

    def of_decision(self, name: str) -> list[int]:
        """The places of a decision's scale and biases."""
        own = [self.scale[name], self.shared.get(name, ZERO), *self.bias[name].values()]
        return [at for at in own if at != ZERO]

    def precisions(self, of_biases: float) -> Floats:
        return np.array([of_biases if np.isnan(precision) else precision for precision in self._precisions])

    def values(self, free: Floats) -> Floats:
        """The parameters, from a vector in which scales are logarithms. All zeros is the `log` weighting."""
        values: Floats = np.where(self.logarithmic, np.exp(free * self.logarithmic), free)
        return values

    def learned(self, values: Floats) -> Learned:
        def rounded(at: int) -> float:
            return float(f"{values[at]:.6g}")

        by_decision = {
            name: ScaleAndBias(
                rounded(at),
                {label: rounded(b) for label, b in self.bias[name].items()},
                rounded(self.shared.get(name, ZERO)),
                self._model_scales(name, values),
            )
            for name, at in self.scale.items()
        }
        return Learned(by_decision, {name: rounded(at) for name, at in self.penalty.items()})

    def _model_scales(self, name: str, values: Floats) -> dict[str, float]:
        if name not in self.trust:
            return {}
        sources = self._model.decisions[name].models
        scales = values[self.scale[name]] + len(sources) * values[self.trust[name]]
        return {source.model_name: float(f"{scale:.6g}") for source, scale in zip(sources, scales, strict=True)}


class _Trust(NamedTuple):
    """This is what the trust in each of one decision's models multiplies, as [example, place, model]."""

    parameters: Ints
    places: slice
    summed: Floats
    in_the_objective: Floats

    @staticmethod
    def of(task: Task, key: str, parameters: Ints) -> "_Trust":
        layout = task.problem.layouts[key]
        summed = len(parameters) * np.nan_to_num(task.shares(key, summed=True), neginf=0)
        in_the_objective = summed
        if layout.open:
            in_the_objective = len(parameters) * np.nan_to_num(task.shares(key, summed=False), neginf=0)
        start = int(task.problem.starts[layout.variables.start])
        return _Trust(parameters, slice(start, start + summed.shape[1]), summed, in_the_objective)


class DevGroup:
    """These are dev examples of one shape, whose scores are a linear function of the parameters.

    At each place, the score is `logs * values[scale] + values[bias] + values[shared]`. Each model's
    trust adds a term.
    """

    def __init__(self, parameters: Parameters, task: Task, gold: Ints, rows: Ints, solver: Solver) -> None:
        """`rows` numbers the task's examples among all those of the fit."""
        problem = self.problem = solver.problem
        self.solver, self.rows, self._size = solver, rows, parameters.size
        # A label that the example does not offer is something else, if the cell may be that; else it teaches nothing.
        self.gold = np.maximum(problem.with_others(gold), -1)
        self._logs = task.summed.scores(slice(None))
        self._objective_logs = task.scores(slice(None)) if task.group.shape.open else self._logs
        self._finite = np.nan_to_num(self._logs, neginf=0) if np.isinf(self._logs).any() else self._logs
        self._scale, self._bias, self._shared = maps = np.full((3, self._logs.shape[1]), [[ONE], [ZERO], [ZERO]])
        for layout in problem.layouts.values():
            name = layout.decision
            _, bias, shared = problem.block_of(maps, layout)
            problem.block_of(self._scale[None], layout, with_other=True)[:] = parameters.scale[name]
            biases = parameters.bias[name]
            by_label = np.array([[biases.get(label or "", ZERO) for label in each] for each in layout.label_lists], int)
            if layout.multi_label:
                bias[:, 1], shared[:, 1] = by_label[0, layout.cell_labels()], parameters.shared[name]
            elif by_label.size:
                bias[:] = by_label
        self._trust = [
            _Trust.of(task, key, parameters.trust[layout.decision])
            for key, layout in problem.layouts.items()
            if layout.variables and layout.decision in parameters.trust
        ]
        self._penalties = parameters.penalty
        self._penalty = np.array([self._penalties.get(family.rule.name, ONE) for family in problem.families], int)

    def scores(self, values: Floats, rows: Ints, summed: bool = True) -> Floats:
        """For sums over all answers; or if they are not `summed`, for the best one."""
        scores: Floats = (self._logs if summed else self._objective_logs)[rows]
        scores *= values[self._scale]
        scores += values[self._bias] + values[self._shared]
        for trust in self._trust:
            scores[:, trust.places] += (trust.summed if summed else trust.in_the_objective)[rows] @ values[
                trust.parameters
            ]
        return scores

    def change_of_scores(self, change: Floats, rows: Ints) -> Floats:
        """How the scores move if the parameters move by this."""
        moves: Floats = self._finite[rows] * change[self._scale] + (change[self._bias] + change[self._shared])
        for trust in self._trust:
            moves[:, trust.places] += trust.summed[rows] @ change[trust.parameters]
        return moves

    def penalty_scales(self, values: Floats) -> Floats:
        """What each family's penalties are multiplied by."""
        scales: Floats = values[self._penalty]
        return scales

    def log_odds(self, rows: Ints, variables: Ints) -> tuple[Floats, Ints, Ints, Ints]:
        """For yes/no variables: the model's own, and the parameters that scale them and that shift them."""
        yes = self.problem.starts[variables] + 1
        return self._logs[rows, yes] - self._logs[rows, yes - 1], self._scale[yes], self._bias[yes], self._shared[yes]

    def at(self, values: Floats) -> Solver:
        """Under these values of the penalties."""
        scales = {name: values[at] for name, at in self._penalties.items()}
        return self.solver.with_penalties(scales) if scales else self.solver

    def expected_features(self, marginals: Marginals, rows: Ints, values: Floats) -> Floats:
        """What each parameter multiplies, summed over the rows under their marginals at these values."""
        size, totals = self._size, marginals.values.sum(axis=0)
        features: Floats = (
            np.bincount(self._scale, np.einsum("ij,ij->j", marginals.values, self._finite[rows]), size)
            + np.bincount(self._bias, totals, size)
            + np.bincount(self._shared, totals, size)
        )
        for trust in self._trust:
            features[trust.parameters] += np.tensordot(marginals.values[:, trust.places], trust.summed[rows], 2)
        if marginals.penalties is None:
            return features
        return features - np.bincount(self._penalty, marginals.penalties.sum(axis=0) / values[self._penalty], size)

    def uses(self) -> Floats:
        """About how many of the gold labels each parameter bears on."""
        places = self.problem.places(np.maximum(self.gold, 0)).ravel()
        by_place = np.concatenate([self._scale[places], self._bias[places], self._shared[places]])
        uses = np.bincount(by_place, minlength=self._size).astype(float)
        for trust in self._trust:
            uses[trust.parameters] += len(self.rows)
        for family, parameter in zip(self.problem.families, self._penalty, strict=True):
            uses[parameter] += len(self.rows) * (family.penalties is not None)
        return uses
