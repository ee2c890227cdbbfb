"""The one probability that every operation uses.

That is each answer's share of exp(objective), which `decoding` works out. The exception is a multi-label hierarchy,
whose scores are one model's *beliefs*, in which a parent already includes its children. Their product would count a
term's evidence again at each of its ancestors. So their marginals are the reconciled probabilities, and the
distribution that has those draws each term given its parent, from the top down.


The product of such scores would count a term's evidence again at each of its ancestors. So their marginals are the
reconciled probabilities, and the distribution that has those draws each term given its parent, from the top down.

That is each answer's share of exp(objective), which `decoding` works out. The exception is a multi-label hierarchy,
whose scores are `beliefs`.
"""

from collections.abc import Collection
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import TooLargeError
from ...decoding import questions
from ...decoding.caveats import ERROR, keep_errors
from ...decoding.decoded import Decoded, Ranking, by_group
from ...decoding.inputs.batch import Batch
from ...decoding.runner import Progress, Question, Runtime
from ...decoding.task import Task
from ...engines.run import Run
from ...engines.scores import PROBABILITY_FLOOR, Block, Inputs, objective_of, only_bans, share_of
from ...ground.hierarchy import implications, scored_below
from ...ground.problem import Problem
from .reconciling import Reconciler, keep_probabilities

BELIEFS = "probabilities for a multi-label hierarchy"


def holds_beliefs(runtime: Runtime) -> bool:
    """Whether there is such a hierarchy. With `input: scores` its numbers are no beliefs, until a fit makes them so."""
    terms = runtime.model.terms
    return terms is not None and (terms.input != "scores" or runtime.weighting.learned is not None)


class Beliefs:
    """How the terms, which are the decision `name`, lie in one problem."""

    def __init__(self, problem: Problem, name: str) -> None:
        self._problem, self._name = problem, name
        self._layout = problem.layouts[name]

    @cached_property
    def terms(self) -> Bools:
        """The variables of the terms."""
        marks = np.zeros(len(self._problem.sizes), bool)
        marks[self._layout.cells] = True
        return marks

    @cached_property
    def tied(self) -> Bools:
        """The variables of the terms, and those that any rule or factor links to them."""
        if len(self._problem.layouts) == 1:
            return self.terms
        components = self._problem.components()
        return np.isin(components, components[self._layout.cells])

    @cached_property
    def are_weighed(self) -> bool:
        """Whether a soft rule or a factor bears on the terms. Reconciling knows nothing of those."""
        soft = [family.variables for family in self._problem.families if family.penalties is not None]
        factors = [factor.variables for factor in self._problem.factors]
        return any(self.tied[variables].any() for variables in (*soft, *factors))

    @cached_property
    def _edges(self) -> Ints:
        """[edge, (child, parent)], among the terms' own variables."""
        return implications(self._layout)[1] - self._layout.variables.start

    @property
    def have_a_distribution(self) -> bool:
        return self._why_no_distribution() is None

    def require_distribution(self) -> None:
        """Raise TooLargeError unless drawing each term given its parent gives the reconciled probabilities."""
        if reason := self._why_no_distribution():
            raise TooLargeError(
                f"the terms of {self._name} have reconciled probabilities, but a whole answer has none, as {reason}. "
                "`reconcile` gives each term's; for scores that were trained through the hierarchy, set `input: scores`"
            )

    def _why_no_distribution(self) -> str | None:
        children = self._edges[:, 0]
        if len(np.unique(children)) < len(children):
            return "a term has several parents"
        if any(len(below) > 1 for below in scored_below(self._layout).values()):
            return "a term with no score lies above several that have one"
        hard = self._problem.hard_part().families
        instances = sum(int(self.terms[family.variables].any(axis=1).sum()) for family in hard)
        return "other hard rules read them" if instances > len(children) else None

    def rescored(self, inputs: Inputs, reconciled: Floats) -> Inputs:
        """The inputs, with the terms' scores replaced by those whose product is that distribution."""
        inputs.check(slice(None))
        children, parents = self._edges.T
        of_yes = np.nan_to_num(self._problem.block_of(reconciled, self._layout)[:, :, 1])
        given_parent = of_yes.copy()
        given_parent[:, children] /= np.maximum(of_yes[:, parents], PROBABILITY_FLOOR)
        log_yes = np.log(np.clip(given_parent, PROBABILITY_FLOOR, 1))
        log_no = np.log(np.clip(1 - given_parent, PROBABILITY_FLOOR, 1))

        # A child that is no pays only under a parent that is yes. So the parent pays, and a child that is yes refunds.
        scores = np.stack([log_no, log_yes], axis=2)
        scores[:, children] -= log_no[:, children, None]
        np.add.at(scores[:, :, 1].T, parents, log_no[:, children].T)

        blocks = list(inputs.blocks)
        at = list(self._problem.layouts).index(self._name)
        blocks[at] = Block(scores + only_bans(blocks[at].additive()))
        return inputs._replace(blocks=blocks)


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
        chances = share_of(objective, found.totals[places])
        part.measures["probability"] = np.where(np.isnan(part.answers.objective), np.nan, chances)
        keep_errors(part, self._task, None if found.errors is None else found.errors[places])
