"""What the hard rules leave possible for one shape: how many answers, which labels, and which conditions."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...base.arrays import Bools, Ints
from ...engines.interface import Solver
from ...engines.planner import Planner
from ...engines.ranking import ONE_EXAMPLE
from ...engines.run import Run
from ...ground.check import breaches
from ...ground.formula import Formula, Graded, abstract, junction, negate, rename
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, Family, Template

_WITNESSES = 16


class Reach:
    """For a problem with only hard rules and some valid answer. What a time limit leaves open counts as possible."""

    def __init__(self, planner: Planner, solver: Solver, run: Run) -> None:
        self._planner = planner
        self._solver, self._problem, self._run = solver, solver.problem, run
        self._width = int(self._problem.starts[-1])
        found = solver.best(
            np.random.default_rng(0).random((_WITNESSES if solver.has_max_marginals else 1, self._width)), run
        )
        self._witnesses: Ints = found.codes[found.status <= FEASIBLE]

    def labels(self) -> Bools:
        """Whether each variable can take each label, as one vector of scores."""
        if self._solver.has_max_marginals:
            possible: Bools = self._solver.max_marginals(np.zeros((1, self._width)), self._run).values[0] > -np.inf
            return possible
        # Ask for as many new labels as can go together, until there are none.
        seen: Bools = np.zeros(self._width, bool)
        while True:
            seen[self._problem.places(self._witnesses)] = True
            found = self._solver.best(1.0 * ~seen[None], self._run)
            if found.status[0] > FEASIBLE or seen[self._problem.places(found.codes)].all():
                return seen if found.status[0] == OPTIMAL else np.ones_like(seen)
            self._witnesses = np.vstack([self._witnesses, found.codes])

    def can_break(self, families: Sequence[Family]) -> bool:
        """Whether some valid answer breaks a member of these families."""
        if any(breaches(family, self._witnesses).any() for family in families):
            return True
        formula, variables = abstract(junction(_negations(families), False))
        template = Template(formula, tuple(self._problem.sizes[variables].tolist()))
        demand = [
            Family(family.rule, template, np.array([variables], int), np.zeros(1, int), None) for family in families[:1]
        ]
        solver = self._planner.for_use(self._problem.with_families(self._problem.families + demand), ONE_EXAMPLE)
        return bool(families) and bool(solver.best(np.zeros((1, self._width)), self._run).status[0] != INFEASIBLE)


def _negations(families: Sequence[Family]) -> Iterable[Formula]:
    for family in families:
        constraint = family.template.constraint
        assert not isinstance(constraint, Graded)
        yield from (negate(rename(constraint, variables.__getitem__)) for variables in family.variables.tolist())
