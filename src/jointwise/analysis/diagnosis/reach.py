"""What the hard rules leave possible for one shape: how many answers, which labels, and which conditions."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...base.arrays import Bools, Ints
from ...engines.compiled.plan import BASE, Plan
from ...engines.ilp.engine import Session
from ...engines.prepared import Prepared
from ...ground.check import breaches
from ...ground.formula import Formula, Graded, abstract, junction, negate, rename
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, Family, Template

_WITNESSES = 16


def count_answers(plan: Plan) -> int:
    """Run the plan on whole numbers, with sums of products."""
    slots = np.ones(plan.slots, object)
    for count, starts_at, indexes_at, width, terms_at, base in plan.steps.tolist() if plan.feasible else ():
        starts = plan.starts[starts_at : starts_at + count + 1]
        indexes = plan.indexes[indexes_at : indexes_at + starts[-1] * width].reshape(-1, width)
        products = slots[indexes + plan.terms[terms_at : terms_at + width, 0]].prod(axis=1)
        slots[base : base + count] = np.add.reduceat(products, starts[:-1])
    return int(slots[plan.steps[plan.roots, BASE]].prod()) if plan.feasible else 0


class Reach:
    """For a problem with only hard rules and some valid answer. What a time limit leaves open counts as possible."""

    def __init__(self, prepared: Prepared, session: Session) -> None:
        self._prepared, self._problem, self._session = prepared, prepared.problem, session
        self._width = int(self._problem.starts[-1])
        found = prepared.best(
            np.random.default_rng(0).random((_WITNESSES if prepared.plan else 1, self._width)), session
        )
        self._witnesses: Ints = found.codes[found.status <= FEASIBLE]

    def labels(self) -> Bools:
        """Whether each variable can take each label, as one vector of scores."""
        if self._prepared.plan:
            possible: Bools = self._prepared.spread(np.zeros((1, self._width)), summing=False)[1][0] > -np.inf
            return possible
        # Ask for as many new labels as can go together, until there are none.
        seen: Bools = np.zeros(self._width, bool)
        while True:
            seen[self._problem.places(self._witnesses)] = True
            found = self._prepared.best(1.0 * ~seen[None], self._session)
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
        prepared = Prepared(self._problem.with_families(self._problem.families + demand), None)
        return bool(families) and bool(prepared.best(np.zeros((1, self._width)), self._session).status[0] != INFEASIBLE)


def _negations(families: Sequence[Family]) -> Iterable[Formula]:
    for family in families:
        constraint = family.template.constraint
        assert not isinstance(constraint, Graded)
        yield from (negate(rename(constraint, variables.__getitem__)) for variables in family.variables.tolist())
