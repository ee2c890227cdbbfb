"""Find one example's best answer with as little of the integer program as will do."""

import math
import time

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import breaches
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN
from .cuts import Cuts, Cycles, violated_cuts
from .highs import Objective, Outcome, Solver
from .program import Part, Program

_CUT_ROUNDS = 100
_NO_BETTER = 1e-6  # in scaled costs, like HiGHS's own tolerances
_LAZY_ROUNDS = 5
_LAST_TRY = 0.2  # seconds
# Each component's largest cost is scaled to _TOP, against HiGHS's absolute tolerances. If its answer then gives up less
# than _RESOLVED of that, the costs that no better answer can pay are ruled out and it is solved again at a finer scale.
_TOP = 1e6
_RESOLVED = 1e-4


class Search:
    def __init__(self, program: Program, solver: Solver, losses: Floats, argmax: Ints, deadline: float) -> None:
        """`losses` is how far each score is below the best of its block."""
        self._program, self._solver = program, solver
        padded = np.append(losses, 0)  # which NO_SCORE picks
        self._on = padded[program.columns.score_on] + program.columns.penalty
        self._off = padded[program.columns.score_off]
        self._component = program.component[program.columns.unit]
        self._deadline = deadline
        self.codes = argmax.copy()

    def run(self, broken: Bools) -> int:
        """Improve `codes` and return the status. `broken` marks the members of families that the own labels break."""
        program = self._program
        members = slice(program.variables, program.first_factor_unit)
        wanted = np.zeros(program.units, bool)
        wanted[members], wanted[members.stop :] = broken, True
        # Leaving rules out can only raise the optimum, so an answer that keeps them anyway is the best.
        for rounds in range(_LAZY_ROUNDS + 1):
            whole = program.whole_components(wanted)
            # Under a time limit, the best answer found so far has to be a valid one.
            small = program.size(whole) <= program.tactics.small
            complete = small or rounds == _LAZY_ROUNDS or self._deadline < math.inf
            active = whole if complete else program.with_variables(wanted)
            status = self._solve(active, math.inf)
            if complete or status != OPTIMAL:
                break
            now = np.concatenate(
                [breaches(family, self.codes[None])[0] > 0 for family in program.problem.families] or [[]]
            )
            if not (now > wanted[members]).any():
                break
            wanted[members] |= now
        return status

    def _objective(self, part: Part, ceiling: float) -> tuple[Objective, Floats]:
        """Scaled costs with those above the ceiling ruled out, and each component's largest cost."""
        on, off, component = self._on[part.columns], self._off[part.columns], self._component[part.columns]
        can_be_on, can_be_off = on < ceiling, off < ceiling
        costs = np.where(can_be_on & can_be_off, on - off, 0)
        largest = np.zeros(self._program.units)
        np.maximum.at(largest, component, np.abs(costs))
        scaled = costs / np.maximum(largest[component], 1e-300) * _TOP
        upper = np.where(can_be_on, self._program.columns.upper[part.columns], 0)
        return Objective(scaled, 1.0 - can_be_off, upper), largest

    def _solve(self, active: Bools, ceiling: float) -> int:
        """Relax all the active components at once, then search those that come out fractional."""
        program = self._program
        part = program.part(active, flow=False)
        if not len(part.columns):
            return INFEASIBLE if (part.lower > 0).any() or (part.upper < 0).any() else OPTIMAL
        objective, largest = self._objective(part, ceiling)
        relaxation = Relaxation(self._solver, program, part, objective, self._deadline)
        outcome, cuts = relaxation.solve(), relaxation.cuts
        if outcome.status == INFEASIBLE:
            return INFEASIBLE
        unsettled = relaxation.fractional(outcome.x) if outcome.status == OPTIMAL else slice(None)
        fractional = sorted(set(self._component[part.columns[unsettled]].tolist()))
        status = self._accept(active, part, outcome.x, largest, fractional) if outcome.status == OPTIMAL else OPTIMAL
        for done, component in enumerate(fractional):
            # Under a time limit, each component gets its share of what is left.
            now = time.monotonic()
            deadline = now + (self._deadline - now) / (len(fractional) - done)
            found = self._search(active & (program.component == component), ceiling, cuts, deadline)
            if found in (INFEASIBLE, UNKNOWN):
                return found
            status = max(status, found)
        return status

    def _search(self, active: Bools, ceiling: float, cuts: list[Cuts], deadline: float) -> int:
        program = self._program
        part = program.part(active, flow=True)
        objective, largest = self._objective(part, ceiling)
        part_cuts = [
            cut._replace(columns=np.searchsorted(part.columns, cut.columns))
            for cut in cuts
            if active[program.columns.unit[cut.columns[-1]]]
        ]
        outcome = self._without_cycles(part, objective, part_cuts, deadline)
        if outcome.status in (INFEASIBLE, UNKNOWN):
            return outcome.status
        # If rounding moves the cost, the solver may have pruned a better answer for one that only seemed cheaper.
        proven = outcome.status if objective.survives_rounding(outcome.x) else FEASIBLE
        return max(proven, self._accept(active, part, outcome.x, largest, []))

    def _without_cycles(self, part: Part, objective: Objective, cuts: list[Cuts], deadline: float) -> Outcome:
        """The MIP solver takes no cuts while it runs, so it starts again with those that its answer breaks."""
        program, structures = self._program, [each for each in part.connections if isinstance(each, Cycles)]
        integer, scale = program.columns.integer[part.columns], np.abs(objective.costs).mean() + 1
        preference = -objective.costs
        while True:
            outcome = self._solver.search(part, objective, integer, cuts, program.tolerance, deadline)
            if outcome.status == INFEASIBLE or not structures:
                return outcome
            if outcome.status != UNKNOWN:
                if not (broken := violated_cuts([*structures], outcome.x.round())):
                    return outcome
                cuts, preference = cuts + broken, scale * (outcome.x - 0.5) - objective.costs
            if outcome.status != OPTIMAL:
                break
        # Out of time: the pairs are set greedily, and the other columns follow.
        lower, upper = objective.lower.copy(), objective.upper.copy()
        preference = preference + len(lower) * _TOP * (lower - (upper == 0))
        for each in structures:
            values = each.consistent(preference[each.arcs])
            lower[each.arcs], upper[each.arcs] = (
                np.maximum(lower[each.arcs], values),
                np.minimum(upper[each.arcs], values),
            )
        fixed = Objective(objective.costs, lower, upper)
        status, x = self._solver.search(part, fixed, integer, [], program.tolerance, time.monotonic() + _LAST_TRY)
        return Outcome(FEASIBLE, x) if status < INFEASIBLE else Outcome(UNKNOWN)

    def _accept(self, active: Bools, part: Part, x: Floats, largest: Floats, fractional: list[int]) -> int:
        """Take the labels from a solution, and solve again the components whose costs were too coarse."""
        program, columns, x = self._program, part.columns, x.round()
        unit = program.columns.unit[columns]
        self.codes[unit[unit < program.variables]] = 0
        chosen = np.flatnonzero((unit < program.variables) & (x > 0))
        self.codes[unit[chosen]] = program.columns.score_on[columns[chosen]] - program.problem.starts[unit[chosen]]

        paid = np.where(x > 0, self._on[columns], self._off[columns]) * np.maximum(x, 1)
        loss = np.bincount(self._component[columns], paid, program.units)
        loss[fractional] = 0
        status = OPTIMAL
        for component in np.flatnonzero((loss > 0) & (loss < _RESOLVED * largest)):
            earlier = self.codes.copy()
            if self._solve(active & (program.component == component), 2 * float(loss[component])) != OPTIMAL:
                self.codes, status = earlier, FEASIBLE
        return status


class Relaxation:
    """The LP of a part, with cuts for its structures and a few branches, is far cheaper than HiGHS's MIP solver."""

    def __init__(self, solver: Solver, program: Program, part: Part, objective: Objective, deadline: float) -> None:
        self._solver, self._part, self._objective, self._deadline = solver, part, objective, deadline
        self._integer, self._tolerance = program.columns.integer[part.columns], program.tolerance
        self._branches_left = program.tactics.most_branches
        self._best, self._best_cost = Outcome(INFEASIBLE), math.inf
        self.cuts: list[Cuts] = []  # over the whole program's columns

    def fractional(self, x: Floats) -> Ints:
        distance = np.abs(x - x.round()) * self._integer
        columns: Ints = (distance > self._tolerance).nonzero()[0]
        return columns if len(columns) or self._objective.survives_rounding(x) else distance.nonzero()[0]

    def solve(self) -> Outcome:
        """The whole-valued optimum if a few branches prove it, and otherwise the LP's own solution."""
        root = self._cut(self._solver.relax(self._part, self._objective, self._deadline))
        return self._best if self._explore(root) else root

    def _cut(self, outcome: Outcome) -> Outcome:
        for _ in range(_CUT_ROUNDS):
            cuts = violated_cuts(self._part.connections if outcome.status == OPTIMAL else [], outcome.x)
            if not cuts:
                return outcome
            self.cuts += [each._replace(columns=self._part.columns[each.columns]) for each in cuts]
            outcome = self._solver.tighten(cuts, self._deadline)
        return Outcome(UNKNOWN)

    def _explore(self, node: Outcome) -> bool:
        """Search below a solved node, and say whether that finished."""
        if node.status != OPTIMAL:
            return node.status == INFEASIBLE
        costs, lower, upper = self._objective
        cost, columns = float(costs @ node.x), self.fractional(node.x)
        if cost >= self._best_cost - _NO_BETTER:
            return True
        if not len(columns):
            self._best, self._best_cost = node, cost
            return True
        columns = columns[upper[columns] == 1]
        self._branches_left -= 1
        if self._branches_left < 0 or not len(columns):
            return False
        shares = node.x[columns]
        column = int(columns[(np.minimum(shares, 1 - shares) * (1 + np.abs(costs[columns]))).argmax()])
        finished = True
        for value in (1, 0) if node.x[column] >= 0.5 else (0, 1):
            self._solver.rebound(column, value, value)
            finished = finished and self._explore(self._cut(self._solver.tighten([], self._deadline)))
        self._solver.rebound(column, lower[column], upper[column])
        return finished
