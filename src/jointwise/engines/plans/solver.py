"""Run a plan on blocks of scores."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem
from ..interface import Bound, Marginals, Solver
from ..run import Run
from ..scores import Inputs, Scores, argmax, as_inputs
from .launch import NOTHING, Launch, best_kernel, marginals_kernel
from .plan import BASE, EXCLUDED, IMPRECISE, ITSELF, SUSPECT, Plan, evaluate, idle_values, waking

_SECONDS_A_TERM = 5e-10
# An example that gives up more score than this to the rules is done again in float64.
_PRECISE_LOSS, _PRECISE_LOSS_A_DECISION = 1024.0, 32.0
_PRECISE_MARGINALS = 128.0  # lower, since a rounded sum shows in a marginal and not only in a near tie
_TERMS_A_SCORE, _MANY_LABELS = 30, 64
_MOST_LAUNCHES = 8
_NO_ROWS = np.zeros(0, int)
_NO_WAKES = np.zeros((0, 2), int)


class PlanSolver(Solver):
    """A solver that runs a plan on the CPU. It works in float32 if no block is wider."""

    name = "compiled"
    lanes = 16
    has_marginals = has_max_marginals = True

    def __init__(self, problem: Problem, plan: Plan) -> None:
        super().__init__(problem, _SECONDS_A_TERM * (plan.work + 1))
        self.plan = self._plan = plan
        self._precise_loss = _PRECISE_LOSS + _PRECISE_LOSS_A_DECISION * plan.decisions
        self._idle: dict[tuple[bool, type], Floats] = {}
        self._launches: dict[Hashable, Launch] = {}
        if problem.positions is not None:
            half = problem.positions.max(initial=0) // 2
            self.skips_padding = 3 * int((self._wakes[:, ITSELF] >= half).sum()) >= len(plan.steps)

    @cached_property
    def _wakes(self) -> Ints:
        return _NO_WAKES if self.problem.positions is None else waking(self._plan, self.problem.positions)

    def best(self, scores: Scores, run: Run) -> Answers:
        return self._best(as_inputs(self.problem, scores), NOTHING)

    def best_with_margins(self, scores: Scores, run: Run) -> tuple[Answers, Floats]:
        inputs = as_inputs(self.problem, scores)
        margins = np.full(inputs.size, np.inf)
        answers = self._best(inputs, margins)
        # The kernel breaks a tie by taking the least float off each label that is not the model's own.
        margins[margins <= self._plan.decisions * float(np.finfo(inputs.float_type()).tiny)] = 0
        return answers, margins

    def bind(self, inputs: Inputs) -> Bound | None:
        launch, kernel, precise_loss = self._launch(inputs, False), best_kernel(), self._precise_loss
        size, decisions = inputs.size, self._plan.decisions

        def best(arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None) -> Answers | None:
            answers = Answers.empty(size, decisions)
            outputs = answers.argmax, answers.objective, answers.status, answers.codes, NOTHING
            return None if launch.run(kernel, arrays, precise_loss, lengths, pins, outputs) else answers

        return best if self._plan.feasible else None

    def objective(self, inputs: Inputs, codes: Ints, run: Run) -> Floats:
        """A small plan, with every label pinned, adds the scores up sooner than NumPy picks them out."""
        if (
            self._plan.work > _TERMS_A_SCORE * self.problem.width
            or self.problem.own_sizes.max(initial=0) > _MANY_LABELS
        ):
            return super().objective(inputs, codes, run)
        pins = codes if inputs.pins is None else np.where(codes < 0, inputs.pins, codes)
        answers = self._best(Inputs(inputs.size, inputs.blocks, inputs.check, pins, inputs.lengths), NOTHING)
        answers.objective[answers.status == INFEASIBLE] = -np.inf
        return answers.objective

    def _best(self, inputs: Inputs, margins: Floats) -> Answers:
        answers = Answers.empty(inputs.size, self._plan.decisions)
        again = self._run(best_kernel(), inputs, False, self._precise_loss, answers, answers.codes, margins)
        if len(again):
            their_margins = np.full(len(again), np.inf) if len(margins) else margins
            answers.put(again, self._best(_in_float64(inputs, again), their_margins))
            margins[again[: len(their_margins)]] = their_margins
        return answers

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        precise_loss = _PRECISE_LOSS if rough else _PRECISE_MARGINALS
        totals, values, constants, favourites = self._marginals(
            as_inputs(self.problem, scores), True, precise_loss, out
        )
        if not constants.shape[1]:
            return Marginals(totals, values, None, favourites)
        families, starts = np.unique(self._plan.charged, return_index=True)
        penalties = np.zeros((len(totals), len(self.problem.families)))
        penalties[:, families] = np.add.reduceat(constants * -self._plan.constants, starts, axis=1)
        return Marginals(totals, values, penalties, favourites)

    def totals(self, scores: Scores, run: Run) -> Floats:
        inputs = as_inputs(self.problem, scores)
        no_marginals = np.empty((inputs.size, 0), inputs.float_type())
        return self._marginals(inputs, True, _PRECISE_MARGINALS, no_marginals)[0]

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        return Marginals(*self._marginals(as_inputs(self.problem, scores), False, _PRECISE_LOSS, None)[:2])

    def _marginals(
        self, inputs: Inputs, summing: bool, precise_loss: float, out: Floats | None
    ) -> tuple[Floats, Floats, Floats, Ints]:
        """The totals, the marginals of the scores and of the plan's constants, and the argmax."""
        plan, dtype = self._plan, inputs.float_type()
        values = np.empty((inputs.size, len(plan.columns)), dtype) if out is None else out
        constants = np.empty((inputs.size, len(plan.constants)), dtype)
        answers = Answers.empty(inputs.size, plan.decisions)
        again = self._run(marginals_kernel(), inputs, summing, precise_loss, answers, summing, values, constants)
        if again is _NO_ROWS and plan.feasible:
            return answers.objective, values, constants, answers.argmax
        if len(again):
            precise = np.empty((len(again), values.shape[1]))
            answers.objective[again], values[again], constants[again], _ = self._marginals(
                _in_float64(inputs, again), summing, precise_loss, precise
            )
        unanswered = np.isnan(answers.objective)
        values[unanswered] = constants[unanswered] = np.nan
        return answers.objective, values, constants, answers.argmax

    def _launch(self, inputs: Inputs, summing: bool) -> Launch:
        """Blocks of one form share a launch, which keeps their codes and biases alive, and so their ids unique."""
        form: list[Hashable] = [summing]
        for values, codes, mode, scale, bias, repeats, room in inputs.blocks:
            form += values.itemsize, values.shape[2], id(codes), mode, scale, id(bias), repeats, room or values.shape[1]
        key = tuple(form)
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches = {}
            launch = self._launches[key] = self._new_launch(inputs, summing)
        return launch

    def _new_launch(self, inputs: Inputs, summing: bool) -> Launch:
        dtype, positions = inputs.float_type(), self.problem.positions
        if (summing, dtype) not in self._idle:
            idle = NOTHING if positions is None else idle_values(self._plan, self.problem.sizes, summing)
            with np.errstate(over="ignore"):
                self._idle[summing, dtype] = idle.astype(dtype)
        sleep = _NO_ROWS if positions is None else positions, self._wakes, self._idle[summing, dtype]
        return Launch(self._plan, inputs.blocks, dtype, sleep)

    def _run(
        self,
        kernel: Callable[..., int],
        inputs: Inputs,
        summing: bool,
        precise_loss: float,
        answers: Answers,
        *outputs: object,
    ) -> Ints:
        """Return the examples that have to be done again in float64."""
        codes, favourites, objective, flags = answers[:4]
        if not self._plan.feasible:
            inputs.check(slice(None))
            answers.put(slice(None), Answers.none(argmax(self.problem, inputs)))
            return _NO_ROWS
        arrays, launch = [block.values for block in inputs.blocks], self._launch(inputs, summing)
        if not launch.run(
            kernel, arrays, precise_loss, inputs.lengths, inputs.pins, (favourites, objective, flags, *outputs)
        ):
            return _NO_ROWS  # and no flag is, as a status, optimal
        suspects = (flags & SUSPECT).nonzero()[0]
        if len(suspects):
            inputs.check(suspects)
        again, excluded = (flags & IMPRECISE).nonzero()[0], (flags & EXCLUDED) > 0
        codes[excluded], objective[excluded], flags[:] = -1, np.nan, np.where(excluded, INFEASIBLE, OPTIMAL)
        return again

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        by_family = np.array([scales.get(family.rule.name, 1) for family in self.problem.families], float)
        plan = self._plan._replace(constants=self._plan.constants * by_family[self._plan.charged])
        scaled = PlanSolver(self.problem.with_penalties(scales), plan)
        scaled.name = self.name
        return scaled

    def dimensions(self) -> dict[str, int]:
        return {"terms": self._plan.work, "slots": self._plan.slots}

    def memory(self) -> int:
        return sum(array.nbytes for array in self._plan if isinstance(array, np.ndarray))

    def count(self) -> int:
        """Run the plan on whole numbers, with sums of products."""
        plan = self._plan
        slots = np.ones(plan.slots, object)
        if not plan.feasible:
            return 0
        evaluate(plan, slots, np.multiply, np.add)
        return int(slots[plan.steps[plan.roots, BASE]].prod())


def _in_float64(inputs: Inputs, examples: Ints) -> Inputs:
    some = inputs.take(examples)
    return some._replace(blocks=[block._replace(values=block.values.astype(np.float64)) for block in some.blocks])
