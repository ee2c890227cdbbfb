"""Run a plan on blocks of scores."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem
from ..interface import Bound, Marginals, Solver
from ..run import Run
from ..scores import Inputs, Scores, argmax, as_inputs
from .launch import NO_SLEEP, NOTHING, Launch, Sleep, best_kernel, marginals_kernel
from .plan import BASE, EXCLUDED, IMPRECISE, ITSELF, SUSPECT, Plan, evaluate, idle_values, waking

_SECONDS_A_TERM = 5e-10
# An example that gives up more score than this to the rules is done again in float64.
_PRECISE_LOSS, _PRECISE_LOSS_A_DECISION = 1024.0, 32.0
_PRECISE_MARGINALS = 128.0  # lower, since a rounded sum shows in a marginal and not only in a near tie
_TERMS_A_SCORE, _MANY_LABELS = 30, 64
_MOST_LAUNCHES = 8


class PlanSolver(Solver):
    """A solver that runs a plan on the CPU. It works in float32 if no block is wider."""

    name = "compiled"
    lanes = 16
    has_marginals = has_max_marginals = True

    def __init__(self, problem: Problem, plan: Plan) -> None:
        super().__init__(problem, _SECONDS_A_TERM * (plan.work + 1))
        self.plan = self._plan = plan
        self._precise_loss = _PRECISE_LOSS + _PRECISE_LOSS_A_DECISION * plan.decisions
        self._sleeps: dict[tuple[bool, type], Sleep] = {}
        self._launches: dict[Hashable, Launch] = {}
        if problem.positions is not None:
            half = problem.positions.max(initial=0) // 2
            self.skips_padding = 3 * int((self._wakes[plan.decisions :, ITSELF] >= half).sum()) >= len(plan.steps)

    @cached_property
    def _wakes(self) -> Ints:
        assert self.problem.positions is not None
        return waking(self._plan, self.problem.positions)

    def best(self, scores: Scores, run: Run) -> Answers:
        return self._best(as_inputs(self.problem, scores), NOTHING)

    def best_with_margins(self, scores: Scores, run: Run) -> tuple[Answers, Floats]:
        inputs = as_inputs(self.problem, scores)
        margins = np.full(inputs.size, np.inf)
        answers = self._best(inputs, margins)
        # The kernel breaks a tie by taking the least float off each label that is not the model's own.
        margins[margins <= self._plan.decisions * float(np.finfo(inputs.float_type()).tiny)] = 0
        return answers, margins

    def bind(self, inputs: Inputs, summing: bool = False) -> Bound | None:
        if not self._plan.feasible:
            return None
        kernel = marginals_kernel() if summing else best_kernel()
        precise_loss = _PRECISE_MARGINALS if summing else self._precise_loss
        return _BoundPlan(self._plan, self._launch(inputs, summing), kernel, inputs.size, precise_loss)

    @cached_property
    def _adds_up_quickly(self) -> bool:
        """A small plan, with every label pinned, adds the scores up sooner than NumPy picks them out."""
        is_small = self._plan.work <= _TERMS_A_SCORE * self.problem.width
        return bool(is_small and self.problem.own_sizes.max(initial=0) <= _MANY_LABELS)

    def objective(self, inputs: Inputs, codes: Ints, run: Run) -> Floats:
        if not self._adds_up_quickly:
            return super().objective(inputs, codes, run)
        pins = codes if inputs.pins is None else np.where(codes < 0, inputs.pins, codes)
        only_those = Inputs(inputs.size, inputs.blocks, inputs.check, pins, inputs.lengths)
        totals = self._totals(only_those, False, self._precise_loss)
        return np.fmax(totals, -np.inf)  # which replaces NaN

    def _best(self, inputs: Inputs, margins: Floats) -> Answers:
        if not self._plan.feasible:
            return self._no_answers(inputs)
        answers = Answers.empty(inputs.size, self._plan.decisions)
        codes, favourites, objective, flags, _ = answers
        outputs = favourites, objective, flags, codes, margins
        if not self._launch(inputs, False).run_on(best_kernel(), inputs, self._precise_loss, outputs):
            return answers  # no flag is, as a status, optimal

        again, excluded = _sorted_out(inputs, flags)
        codes[excluded] = -1
        objective[excluded] = np.nan
        flags[:] = np.where(excluded, INFEASIBLE, OPTIMAL)
        if len(again):
            their_margins = np.full(len(again), np.inf) if len(margins) else margins
            answers.put(again, self._best(_in_float64(inputs, again), their_margins))
            margins[again[: len(their_margins)]] = their_margins
        return answers

    def _no_answers(self, inputs: Inputs) -> Answers:
        inputs.check(slice(None))
        return Answers.none(argmax(self.problem, inputs))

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
        return self._totals(as_inputs(self.problem, scores), True, _PRECISE_MARGINALS)

    def _totals(self, inputs: Inputs, summing: bool, precise_loss: float) -> Floats:
        no_room = np.empty((inputs.size, 0), inputs.float_type())
        return self._marginals(inputs, summing, precise_loss, no_room)[0]

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        return Marginals(*self._marginals(as_inputs(self.problem, scores), False, _PRECISE_LOSS, None)[:2])

    def _marginals(
        self, inputs: Inputs, summing: bool, precise_loss: float, out: Floats | None
    ) -> tuple[Floats, Floats, Floats, Ints]:
        """The totals, the marginals of the scores and of the plan's constants, and the argmax."""
        plan, size = self._plan, inputs.size
        launch = self._launch(inputs, summing) if plan.feasible else None
        dtype = launch.dtype if launch else inputs.float_type()
        values = np.empty((size, len(plan.columns)), dtype) if out is None else out
        constants = np.empty((size, len(plan.constants)), dtype)
        if launch is None:
            values[:] = constants[:] = np.nan
            return np.full(size, np.nan), values, constants, self._no_answers(inputs).argmax

        favourites, totals, flags = np.empty((size, plan.decisions), np.int32), np.empty(size), np.empty(size, np.int8)
        outputs = favourites, totals, flags, summing, launch.weight_slots, values, constants
        if not launch.run_on(marginals_kernel(), inputs, precise_loss, outputs):
            return totals, values, constants, favourites

        again, excluded = _sorted_out(inputs, flags)
        totals[excluded] = np.nan
        if len(again):
            precise = np.empty((len(again), values.shape[1]))
            totals[again], values[again], constants[again], _ = self._marginals(
                _in_float64(inputs, again), summing, precise_loss, precise
            )
        unanswered = np.isnan(totals)
        values[unanswered] = constants[unanswered] = np.nan
        return totals, values, constants, favourites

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
            dtype = inputs.float_type()
            launch = Launch(self._plan, inputs.blocks, dtype, self._sleep(summing, dtype), summing)
            self._launches[key] = launch
        return launch

    def _sleep(self, summing: bool, dtype: type[np.floating]) -> Sleep:
        if self.problem.positions is None:
            return NO_SLEEP
        if (summing, dtype) not in self._sleeps:
            with np.errstate(over="ignore"):
                idle = idle_values(self._plan, self.problem.sizes, summing).astype(dtype)
            self._sleeps[summing, dtype] = Sleep(self.problem.positions, self._wakes, idle)
        return self._sleeps[summing, dtype]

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


class _BoundPlan:
    """This is a plan's `Bound` solver. Any flag that the kernel raises leaves the call to the solver itself."""

    def __init__(self, plan: Plan, launch: Launch, kernel: object, size: int, precise_loss: float) -> None:
        self._launch, self._kernel = launch, kernel
        self._size, self._precise_loss = size, precise_loss
        self._by_variable = size, plan.decisions
        self._by_place = size, len(plan.columns)
        self._by_constant = size, len(plan.constants)

    def best(self, arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None) -> Answers | None:
        codes, favourites = np.empty(self._by_variable, np.int32), np.empty(self._by_variable, np.int32)
        objective, flags = np.empty(self._size), np.empty(self._size, np.int8)
        outputs = favourites, objective, flags, codes, NOTHING
        if self._launch.run(self._kernel, arrays, self._precise_loss, lengths, pins, outputs):
            return None
        return Answers(codes, favourites, objective, flags)  # no flag is, as a status, optimal

    def sums(
        self, arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None, with_marginals: bool
    ) -> tuple[Floats, Floats] | None:
        launch = self._launch
        favourites = np.empty(self._by_variable, np.int32)
        totals, flags = np.empty(self._size), np.empty(self._size, np.int8)
        values = np.empty(self._by_place if with_marginals else (self._size, 0), launch.dtype)
        constants = np.empty(self._by_constant, launch.dtype)
        outputs = favourites, totals, flags, True, launch.weight_slots, values, constants
        if launch.run(self._kernel, arrays, self._precise_loss, lengths, pins, outputs):
            return None
        return totals, values


def _sorted_out(inputs: Inputs, flags: Ints) -> tuple[Ints, Bools]:
    """Raise for any bad input. Return the examples to do again in float64, and mark those that have no answer."""
    suspects = np.flatnonzero(flags & SUSPECT)
    if len(suspects):
        inputs.check(suspects)
    return np.flatnonzero(flags & IMPRECISE), (flags & EXCLUDED) > 0


def _in_float64(inputs: Inputs, examples: Ints) -> Inputs:
    some = inputs.take(examples)
    return some._replace(blocks=[block._replace(values=block.values.astype(np.float64)) for block in some.blocks])
