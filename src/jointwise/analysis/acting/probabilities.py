"""The one probability that every operation uses.

That is each answer's share of exp(objective), which `decoding` works out. The exception is a multi-label hierarchy,
whose scores are `beliefs`.
"""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints
from ...decoding import questions
from ...decoding.decoded import Decoded, Ranking, by_group
from ...decoding.estimates import ERROR, keep_errors
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import Task
from ...engines.run import Run
from ...engines.scores import Inputs, objective_of
from .beliefs import Beliefs, holds_beliefs
from .reconciling import Reconciler, keep_probabilities

BELIEFS = "probabilities for a multi-label hierarchy"


class LabelChances(NamedTuple):
    """Each label's probability for some examples, with what came along."""

    values: Floats  # [example, label of any variable]
    errors: Floats | None = None  # as in `Marginals`
    argmax: Ints | None = None


def label_chances(runtime: Runtime, task: Task, rows: slice, run: Run) -> LabelChances:
    """For `decide`, which takes the reconciled beliefs even where they have no distribution to be weighed in."""
    if holds_beliefs(runtime):
        return _BeliefSource(runtime, task, run).marginals(rows, may_ignore_weights=True)
    found = task.solver(summing=True).marginals(task.summed.inputs(rows), run)
    argmax = None if task.binding.shape.open else found.argmax  # or something else would often be a model's own label
    return LabelChances(found.values[:, : task.problem.labels], found.errors, argmax)


def add_probability(runtime: Runtime, part: Decoded, task: Task, rows: slice, run: Run) -> None:
    """Give the answers for these examples their probability."""
    if holds_beliefs(runtime):
        _BeliefSource(runtime, task, run).add_probability(part, np.arange(task.size)[rows])
    else:
        questions.add_sums(part, task, rows, run)


def marginals(runtime: Runtime, batch: Batch) -> list[Decoded]:
    """Parts that have marginals and no answers."""
    if not holds_beliefs(runtime):
        return questions.distributions(runtime, batch)
    runtime.refuse_across(BELIEFS)
    return runtime.ask(batch, Question(partial(_marginals_of_beliefs, runtime), takes_any_problem=False))


def _marginals_of_beliefs(runtime: Runtime, task: Task, rows: slice, run: Run) -> Decoded:
    found = _BeliefSource(runtime, task, run).marginals(rows)
    part = Decoded.of(task, rows, task.solver().name, None)
    keep_probabilities(runtime, part, task, found.values.astype(task.inputs(slice(1)).float_type()))
    keep_errors(part, task, found.errors)
    return part


def answer(
    runtime: Runtime, batch: Batch, wanted: Collection[str], k: int | None = None, progress: Progress = None
) -> Ranking:
    """The best answers, or the k best, with whichever of "probability", "marginals" and "margin" are wanted."""
    if not holds_beliefs(runtime):
        return questions.answer(runtime, batch, wanted, k, progress)
    if not questions.SUMMED.isdisjoint(wanted):
        runtime.refuse_across(BELIEFS)
    ranking = questions.answer(runtime, batch, set(wanted) - questions.SUMMED, k, progress)
    if "probability" in wanted:
        with runtime.run() as run:
            for part, task in zip(ranking.parts, runtime.tasks(batch), strict=True):
                members = np.searchsorted(task.group.rows, ranking.examples[part.rows])
                _BeliefSource(runtime, task, run).add_probability(part, members)
        runtime.warn_of_given_up(batch, ranking.parts, ranking.examples)
    if "marginals" in wanted:
        _add_marginals(runtime, batch, ranking)
    return ranking


def sample(
    runtime: Runtime, batch: Batch, drawing: questions.Drawing, wanted: Collection[str] = (), progress: Progress = None
) -> Ranking:
    """For each example, answers drawn by their probability, which they also have."""

    def inputs_of(task: Task, rows: slice, run: Run) -> Inputs:
        if holds_beliefs(runtime):
            runtime.refuse_across(BELIEFS)
            return _BeliefSource(runtime, task, run).distribution(rows)
        return task.summed.inputs(rows)

    ranking = questions.sample(runtime, batch, drawing, inputs_of, progress)
    if "marginals" in wanted:
        _add_marginals(runtime, batch, ranking)
    return ranking


def _add_marginals(runtime: Runtime, batch: Batch, ranking: Ranking) -> None:
    """The ranking has a part for each group."""
    for part, sums in zip(ranking.parts, by_group(runtime.model, batch, marginals(runtime, batch)), strict=True):
        members = np.searchsorted(sums.rows, ranking.examples[part.rows])
        matched = sums.take(members, part.rows)
        part.marginals = matched.marginals
        part.measures |= {name: values for name, values in matched.measures.items() if name == ERROR}


class _BeliefSource:
    """It gives the probabilities of one task's examples, where a hierarchy holds beliefs."""

    def __init__(self, runtime: Runtime, task: Task, run: Run) -> None:
        assert runtime.model.terms
        self._task, self._run = task.summed, run
        self._beliefs = Beliefs(task.problem, runtime.model.terms.name)
        self._reconciler = Reconciler(runtime, task, run)

    def marginals(self, rows: slice, may_ignore_weights: bool = False) -> LabelChances:
        """Unless a soft rule or a factor weighs the terms, theirs are the reconciled probabilities."""
        beliefs = self._beliefs
        if beliefs.are_weighed and may_ignore_weights and not beliefs.have_a_distribution:
            return LabelChances(self._reconciler.reconciled(rows))
        if beliefs.are_weighed:
            return self._summed(self.distribution(rows))
        if beliefs.tied.all():
            return LabelChances(self._reconciler.reconciled(rows))
        others = self._summed(self._task.inputs(rows))
        is_reconciled = beliefs.tied.repeat(self._task.problem.sizes) & ~np.isnan(others.values)
        reconciled = self._reconciler.reconciled(rows, among=beliefs.tied)
        return others._replace(values=np.where(is_reconciled, reconciled, others.values))

    def _summed(self, inputs: Inputs) -> LabelChances:
        found = self._task.solver(summing=True).marginals(inputs, self._run)
        return LabelChances(found.values[:, : self._task.problem.labels], found.errors)

    def distribution(self, rows: slice) -> Inputs:
        """Scores under which each answer's share of exp(objective) is its probability."""
        self._beliefs.require_distribution()
        of_terms = self._reconciler.reconciled(rows, among=self._beliefs.terms)
        return self._beliefs.rescored(self._task.inputs(rows), of_terms)

    def add_probability(self, part: Decoded, members: Ints) -> None:
        """`members` gives the example of each of the part's answers, in order."""
        rows, places = slice(members[0], members[-1] + 1), members - members[0]
        inputs = self.distribution(rows)
        found = self._task.solver(summing=True).marginals(inputs, self._run)
        objective = objective_of(self._task.problem, inputs.take(places), part.complete_answers().codes)
        chances = np.exp(np.minimum(objective - found.totals[places], 0))
        part.measures["probability"] = np.where(np.isnan(part.answers.objective), np.nan, chances)
        keep_errors(part, self._task, None if found.errors is None else found.errors[places])
