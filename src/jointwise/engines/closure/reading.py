"""Read rules and factors on two conditions as a graph of implications, in which the best answer is a minimum cut."""

from functools import cached_property, partial

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.formula import Count
from ...ground.problem import INFEASIBLE, Family, Problem
from ..run import Run
from ..specialist import Reading
from ..switches import Switches, pairs_of
from ..width import takes_more_than

_A_NODE, _AN_ARC = 3e-8, 1e-8  # seconds
_FEW_CYCLES = 1000  # a graph that has more is seldom narrow enough to compile
_NEAR = 6  # unless each pair is within this many variables
_TERMS_A_TABLE = 200  # a plan that sums fewer for each instance of a factor is quicker, whatever the tables hold


def read_closure(problem: Problem) -> Reading | None:
    if any(factor.sizes != (2, 2) for factor in problem.factors):
        return None
    switches, rest, pairs, costs = None, [], [np.zeros((0, 2), int)], [np.zeros(0)]
    for family in problem.families:
        # A wide count is a poor bound when it is written out in pairs.
        is_wide = isinstance(family.template.constraint, Count) and len(family.template.sizes) > 2
        found = None if is_wide else pairs_of(family)
        if found is None:
            rest.append(family)
            continue
        switches = switches or Switches(problem.sizes)
        taken = switches.take(family, found.pairs.masks, rest)
        pairs.append(found.pairs.of(taken.variables).reshape(-1, 2))
        charged = np.full(len(taken.variables), np.inf) if taken.penalties is None else taken.penalties
        costs.append((charged[:, None] * found.times).ravel())

    rules = np.concatenate(pairs), np.concatenate(costs)
    if not problem.factors:
        return Closure(switches, len(problem.sizes), *rules, rest) if switches else None
    ends = np.concatenate([factor.variables for factor in problem.factors])
    is_tangled = takes_more_than(problem.sizes, [ends, rules[0] >> 1], _TERMS_A_TABLE * (len(ends) + len(rules[0])))
    if not is_tangled or (ends[:, 0] == ends[:, 1]).any():
        return None
    places = problem.starts[np.concatenate(problem.factor_blocks)]
    return WithFactors(switches or Switches(problem.sizes), len(problem.sizes), *rules, rest, ends, places)


class Closure(Reading):
    """If each pair has one `on` and one `off`, a node is a variable and the cut is exact.

    Otherwise a node is a literal. The cut then bounds the answer and settles most variables; a search does the others.
    """

    name = "closure"
    is_pairwise = True

    def __init__(self, switches: Switches, variables: int, pairs: Ints, costs: Floats, rest: list[Family]) -> None:
        self._switches, self._variables, self._pairs, self._costs, self.rest = switches, variables, pairs, costs, rest
        self.seconds = _A_NODE * variables + _AN_ARC * len(pairs)
        self.compiles = len(pairs) - variables < _FEW_CYCLES or np.abs(np.diff(pairs >> 1)).max() <= _NEAR

    @cached_property
    def _graph(self) -> tuple[Ints, Ints, Ints, Floats, Ints]:
        from .kernel import implications

        return implications(self._variables, self._pairs, self._costs)

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        from .kernel import best_closures

        gains, labels, hopeless = self._switches.gains(vectors)
        codes, status = labels[0], hopeless * np.int8(INFEASIBLE)
        kernel = partial(best_closures, *self._graph[:4], self._pairs, self._costs)
        run.stoppable(self.seconds, kernel, gains, labels[1], codes, status)
        return codes, status


class WithFactors(Closure):
    """Each table of a factor is read as the soft rules that it equals, whose penalties are the example's own."""

    takes_factors = True

    def __init__(
        self,
        switches: Switches,
        variables: int,
        pairs: Ints,
        costs: Floats,
        rest: list[Family],
        ends: Ints,
        places: Ints,
    ) -> None:
        """`ends` has the two variables of each instance of a factor, and `places` where its table starts."""
        first_alone = 2 * ends + np.array([1, 0])
        super().__init__(switches, variables, np.vstack([pairs, first_alone]), np.append(costs, 0 * places), rest)
        self._rules, self._ends, self._places = (pairs, costs), ends, places
        self.compiles = False

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        from .kernel import add_attractions, best_closures

        starts, heads, back, capacities, own_arcs = self._graph
        has_a_node_a_variable = len(starts) - 1 == self._variables
        arcs = own_arcs[len(own_arcs) - len(self._ends) :]
        gains, labels, hopeless = self._switches.gains(vectors)
        codes, status = labels[0], hopeless * np.int8(INFEASIBLE)
        for row, vector in enumerate(vectors):
            one = slice(row, row + 1)
            own_gains, room = gains[one].copy(), capacities.copy()
            if has_a_node_a_variable and add_attractions(
                vector, self._places, self._ends, arcs, back, own_gains[0], room
            ):
                kernel = partial(best_closures, starts, heads, back, room, self._pairs, self._costs)
                run.stoppable(self.seconds, kernel, own_gains, labels[1, one], codes[one], status[one])
            elif not hopeless[row]:
                codes[one], status[one] = self._as_rules(vector).solve(vectors[one], run)
        return codes, status

    def _as_rules(self, vector: Floats) -> Closure:
        """With a rule against each pair of labels, at what it loses to the best of its table."""
        tables = vector[self._places[:, None] + np.arange(4)]
        with np.errstate(invalid="ignore"):  # a table may forbid all four
            losses = np.where(tables > -np.inf, tables.max(axis=1, keepdims=True) - tables, np.inf)
        pairs = 2 * self._ends[:, None] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        pairs, costs = np.vstack([self._rules[0], pairs[losses > 0]]), np.append(self._rules[1], losses[losses > 0])
        return Closure(self._switches, self._variables, pairs, costs, [])
