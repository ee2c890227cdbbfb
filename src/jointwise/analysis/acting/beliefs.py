"""A multi-label hierarchy's scores as one model's beliefs, in which a parent already includes its children.

The product of such scores would count a term's evidence again at each of its ancestors. So their marginals are the
reconciled probabilities, and the distribution that has those draws each term given its parent, from the top down.
"""

from functools import cached_property

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...base.errors import TooLargeError
from ...decoding.runner import Runtime
from ...engines.scores import PROBABILITY_FLOOR, Block, Inputs, only_bans
from ...ground.hierarchy import implications, scored_below
from ...ground.problem import Problem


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
