"""Run a plan on blocks of scores."""

from collections.abc import Callable, Mapping

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.problem import INFEASIBLE, OPTIMAL, Answers, Problem
from ..interface import Marginals, Solver
from ..run import Run
from ..scores import Inputs, Scores, argmax, as_inputs, as_vectors
from .plan import BASE, Plan
from .sources import EXCLUDED, IMPRECISE, SLOT_BYTES, SUSPECT

_SECONDS_A_TERM = 5e-10
# An example that gives up more score than this to the rules is done again in float64.
_PRECISE_LOSS, _PRECISE_LOSS_A_DECISION = 1024.0, 32.0
_PRECISE_MARGINALS = 128.0  # lower, since a rounded sum shows in a marginal and not only in a near tie
_NOTHING = np.zeros(0)
_NO_ROWS = np.zeros(0, int)


class PlanSolver(Solver):
    """It works in float32 if no block is wider."""

    name = "compiled"
    lanes = 16
    has_marginals = has_max_marginals = True

    def __init__(self, problem: Problem, plan: Plan) -> None:
        super().__init__(problem, _SECONDS_A_TERM * (plan.work + 1))
        self.circuit = self._plan = plan

    def best(self, scores: Scores, run: Run) -> Answers:
        return self._best(as_inputs(self.problem, scores), _NOTHING)

    def best_with_margins(self, scores: Scores, run: Run) -> tuple[Answers, Floats]:
        inputs = as_inputs(self.problem, scores)
        margins = np.full(inputs.size, np.inf)
        return self._best(inputs, margins), margins

    def _best(self, inputs: Inputs, margins: Floats) -> Answers:
        from .best_kernel import best_tiles

        plan = self._plan
        if not plan.feasible:
            inputs.check(slice(None))
            return Answers.none(argmax(self.problem, inputs))
        answers = Answers.empty(inputs.size, plan.decisions)
        written = plan.slots - len(plan.columns) - len(plan.constants)
        precise_loss = _PRECISE_LOSS + _PRECISE_LOSS_A_DECISION * plan.decisions
        again = self._run(best_tiles, inputs, precise_loss, answers, written, (written, answers.codes, margins))
        if len(again):
            their_margins = np.full(len(again), np.inf) if len(margins) else margins
            answers.put(
                again, self._best(self._precisely(inputs, again), their_margins)._replace(argmax=answers.argmax[again])
            )
            margins[again[: len(their_margins)]] = their_margins
        return answers

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        precise_loss = _PRECISE_LOSS if rough else _PRECISE_MARGINALS
        totals, values, constants = self._marginals(as_inputs(self.problem, scores), True, precise_loss, out)
        if not constants.shape[1]:
            return Marginals(totals, values)
        families, starts = np.unique(self._plan.charged, return_index=True)
        penalties = np.zeros((len(totals), len(self.problem.families)))
        penalties[:, families] = np.add.reduceat(constants * -self._plan.constants, starts, axis=1)
        return Marginals(totals, values, penalties)

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        return Marginals(*self._marginals(as_inputs(self.problem, scores), False, _PRECISE_LOSS, None)[:2])

    def _marginals(
        self, inputs: Inputs, summing: bool, precise_loss: float, out: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The totals, and the marginals of the scores and of the plan's constants."""
        from .marginals_kernel import marginal_tiles

        plan, dtype = self._plan, inputs.float_type()
        values = np.empty((inputs.size, len(plan.columns)), dtype) if out is None else out
        constants = np.empty((inputs.size, len(plan.constants)), dtype)
        answers = Answers.empty(inputs.size, plan.decisions)
        if not plan.feasible:
            inputs.check(slice(None))
            answers.objective[:] = np.nan
        elif len(
            again := self._run(
                marginal_tiles, inputs, precise_loss, answers, plan.slots, (plan.slots, summing, values, constants)
            )
        ):
            answers.objective[again], values[again], constants[again] = self._marginals(
                self._precisely(inputs, again), summing, precise_loss, None
            )
        if np.count_nonzero(unanswered := np.isnan(answers.objective)):
            values[unanswered] = constants[unanswered] = np.nan
        return answers.objective, values, constants

    def _precisely(self, inputs: Inputs, examples: Ints) -> Inputs:
        return as_inputs(self.problem, as_vectors(self.problem, inputs.take(examples)))

    def _run(
        self,
        kernel: Callable[..., None],
        inputs: Inputs,
        precise_loss: float,
        answers: Answers,
        extra_slots: int,
        arguments: tuple[object, ...],
    ) -> Ints:
        """Return the examples that have to be done again in float64."""
        plan, dtype = self._plan, inputs.float_type()
        arrays = [_readable(block.values, dtype) for block in inputs.blocks]  # alive while the kernel has addresses
        table, slots, biases, first = [], plan.columns, _NOTHING, 0
        for (_, codes, mode, _, bias, repeats), values in zip(inputs.blocks, arrays, strict=True):
            rows, cells, labels = values.shape
            stride, span = values.strides[0] if rows > 1 else 0, slice(first, first + cells * labels)
            table.append((values.ctypes.data, stride, cells, labels, mode, repeats, bias is not None))
            if codes is not None:
                slots = slots.copy() if slots is plan.columns else slots
                slots[span] = (first + np.arange(cells)[:, None] * labels + codes).ravel()
            if bias is not None:
                biases = biases if len(biases) else np.zeros(len(slots))
                biases[span].reshape(cells, labels)[:] = bias
            first = span.stop
        if first != len(slots):
            raise RuntimeError("the scores do not fill the plan's slots")

        codes, favourites, objective, flags = answers
        objective[:] = 0
        kernel(
            np.array(table, np.int64).reshape(-1, 7),
            np.array([block.scale for block in inputs.blocks], np.float64),
            biases,
            slots,
            plan.steps,
            plan.terms,
            plan.starts,
            plan.indexes,
            plan.constants,
            plan.roots,
            _workspace(plan.slots + extra_slots + 2, dtype),
            -precise_loss if dtype is np.float32 else -np.inf,
            favourites,
            objective,
            flags,
            *arguments,
        )
        if inputs.pins is not None:
            flags[(inputs.pins >= 0).any(axis=1)] |= IMPRECISE
        if not np.count_nonzero(flags):  # which, as a status, is optimal
            return _NO_ROWS
        if len(suspects := (flags & SUSPECT).nonzero()[0]):
            inputs.check(suspects)
        again, excluded = (flags & IMPRECISE).nonzero()[0], (flags & EXCLUDED) > 0
        codes[excluded], objective[excluded], flags[:] = -1, np.nan, np.where(excluded, INFEASIBLE, OPTIMAL)
        return again

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        by_family = np.array([scales.get(family.rule.name, 1) for family in self.problem.families], float)
        plan = self._plan._replace(constants=self._plan.constants * by_family[self._plan.charged])
        return PlanSolver(self.problem.with_penalties(scales), plan)

    def dimensions(self) -> dict[str, int]:
        return {"terms": self._plan.work, "slots": self._plan.slots}

    def memory(self) -> int:
        return sum(array.nbytes for array in self._plan if isinstance(array, np.ndarray))

    def count(self) -> int:
        """Run the plan on whole numbers, with sums of products."""
        plan = self._plan
        slots = np.ones(plan.slots, object)
        for count, starts_at, indexes_at, width, terms_at, base in plan.steps.tolist() if plan.feasible else ():
            starts = plan.starts[starts_at : starts_at + count + 1]
            indexes = plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
            products = slots[indexes + plan.terms[terms_at : terms_at + width, 0]].prod(axis=1)
            slots[base : base + count] = np.add.reduceat(products, starts[:-1])
        return int(slots[plan.steps[plan.roots, BASE]].prod()) if plan.feasible else 0


def _readable(values: Floats, dtype: type[np.floating]) -> Floats:
    """The array itself if each example's numbers lie side by side, else a copy in which they do."""
    if values.dtype == dtype and (values.flags.c_contiguous or values[:1].flags.c_contiguous):
        return values
    return np.ascontiguousarray(values, dtype)


def _workspace(slots: int, dtype: type[np.floating]) -> Floats:
    """Slots aligned to cache lines."""
    memory = np.empty((slots + 1) * SLOT_BYTES, np.uint8)
    start = -memory.ctypes.data % SLOT_BYTES
    return memory[start : start + slots * SLOT_BYTES].view(dtype)
