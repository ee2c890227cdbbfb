"""Find one example's best answer with as little of the integer program as will do."""

import math
import time

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import breaches
from ...ground.problem import FEASIBLE, INFEASIBLE, OPTIMAL, UNKNOWN, Problem
from .cuts import Cuts, Cycles, violated_cuts
from .highs import Highs, Objective, Solution
from .program import Program, Reduction, Submatrix

_CUT_ROUNDS = 100
_NO_BETTER = 1e-6  # in scaled costs, like HiGHS's own tolerances
_LAZY_ROUNDS, _FAR_LARGER = 5, 20
_LAST_TRY = 0.2  # seconds
# Each component's largest cost is scaled to TOP, against HiGHS's absolute tolerances. If its answer then gives up less
# than _RESOLVED of that, the costs that no better answer can pay are ruled out and it is solved again at a finer scale.
TOP = 1e6
_RESOLVED = 1e-4


def broken_members(problem: Problem, codes: Ints) -> Bools:
    """Whether each answer breaks each member of each family, as [example, member]."""
    by_family = [breaches(family, codes) > 0 for family in problem.families]
    return np.concatenate([np.zeros((len(codes), 0), bool), *by_family], axis=1)


class ColumnCosts:
    """What each column costs one example at 1 and at 0, against the best score of each variable and table."""

    def __init__(self, program: Program, vector: Floats, own_labels: Ints, broken: Bools) -> None:
        """`broken` marks the members of families that the models' own labels break."""
        problem, columns = program.problem, program.columns
        tops = np.maximum.reduceat(vector, problem.starts[:-1])
        with np.errstate(over="ignore"):
            losses = np.append(np.repeat(tops, np.diff(problem.starts)) - vector, 0)  # the last is for NO_SCORE
            of_factors = sum(float(tops[blocks].sum()) for blocks in problem.factor_blocks)
            self.best_total = float(tops[: program.variables].sum()) + of_factors - program.unavoidable
        self._upper = columns.upper
        self.on, self.off = losses[columns.score_on] + columns.penalty, losses[columns.score_off]
        self.needed = np.ones(program.units, bool)
        self.reduction: Reduction | None = None
        if losses.max() == np.inf:
            self._leave_out_settled(program, losses, own_labels, broken)

    def _leave_out_settled(self, program: Program, losses: Floats, own_labels: Ints, broken: Bools) -> None:
        """A rule or factor whose variables have no choice is not needed unless it fails. Nor is an impossible label."""
        problem, labels = program.problem, int(program.problem.sizes.sum())
        possible = losses < np.inf
        has_choice = np.add.reduceat(possible[:labels], problem.starts[: program.variables], dtype=int) > 1
        self.needed = program.touching(has_choice)
        self.needed[program.variables : program.first_factor_unit] |= broken
        own_tuples = problem.places(own_labels[None])[0, program.variables :]
        self.needed[program.first_factor_unit :] |= ~possible[own_tuples]
        settled = own_tuples[~self.needed[program.first_factor_unit :]]
        self.best_total -= float(losses[settled].sum())
        self.needed = program.with_variables(self.needed)

        zeros = self.on == np.inf
        tuples = []
        for factor in problem.factors:
            allowed = np.ones((len(factor.variables), 1), bool)
            for variables, size in zip(factor.variables.T, factor.sizes, strict=True):
                by_label = possible[problem.starts[variables, None] + np.arange(size)]
                allowed = (allowed[:, :, None] & by_label[:, None]).reshape(len(variables), allowed.shape[1] * size)
            tuples.append(allowed.ravel())
        zeros[program.first_tuple :] |= ~np.concatenate([np.zeros(0, bool), *tuples])
        is_settled = np.zeros(program.units, bool)
        is_settled[: program.variables] = ~has_choice
        self.reduction = program.reduced(zeros, is_settled[program.columns.unit] & ~zeros)

    def objective(self, columns: Ints, ceiling: float) -> tuple[Objective, Floats]:
        """The columns' costs with those from the ceiling up ruled out, and what each costs whatever its value."""
        on, off = self.on[columns], self.off[columns]
        can_be_on, can_be_off = on < ceiling, off < ceiling
        costs = np.where(can_be_on & can_be_off, on - off, 0)
        upper = np.where(can_be_on, self._upper[columns], 0)
        return Objective(costs, 1.0 - can_be_off, upper), np.where(can_be_off, off, on)


class ProgramSearch:
    """A search improves `codes`, which start as the models' own labels, and learns a bound on the best objective."""

    def __init__(self, program: Program, highs: Highs, costs: ColumnCosts, own_labels: Ints, deadline: float) -> None:
        self._program, self._solver, self._costs = program, highs, costs
        self._component = program.component[program.columns.unit]
        self._deadline = deadline
        self._least = np.zeros(program.units)  # at least what each component costs
        self.codes = own_labels.copy()

    @property
    def bound(self) -> float:
        return self._costs.best_total - float(self._least.sum())

    def run(self, broken: Bools) -> int:
        """Return the status. `broken` marks the members of families that the own labels break."""
        program, needed = self._program, self._costs.needed
        members = slice(program.variables, program.first_factor_unit)
        wanted = np.zeros(program.units, bool)
        wanted[members], wanted[members.stop :] = broken, needed[members.stop :]
        # Leaving rules out can only raise the optimum, so an answer that keeps them anyway is the best.
        for _ in range(_LAZY_ROUNDS):
            some, whole = program.with_variables(wanted), program.size(program.whole_components(wanted) & needed)
            if whole <= program.tactics.small:
                break
            # The MIP solver is too dear to run in each round, unless the whole is far larger.
            status = self._solve(some, math.inf, may_search=whole > _FAR_LARGER * program.size(some))
            if status == INFEASIBLE:
                return status
            now_broken = broken_members(program.problem, self.codes[None])[0]
            if status != OPTIMAL:
                break
            if not (now_broken & ~wanted[members]).any():
                return status
            wanted[members] |= now_broken
        return self._solve(program.whole_components(wanted) & needed, math.inf)

    def _objective(self, part: Submatrix, ceiling: float) -> tuple[Objective, Floats]:
        """Costs that are scaled for each component, and each component's largest cost."""
        objective, component = self._costs.objective(part.columns, ceiling)[0], self._component[part.columns]
        largest = np.zeros(self._program.units)
        np.maximum.at(largest, component, np.abs(objective.costs))
        return objective._replace(costs=objective.costs / np.maximum(largest[component], 1e-300) * TOP), largest

    def _learn_bound(self, part: Submatrix, ceiling: float, above_constant: Floats) -> None:
        """Each component of the part costs at least this much more than its columns do whatever their values."""
        constant = self._costs.objective(part.columns, ceiling)[1]
        with np.errstate(over="ignore", invalid="ignore"):
            least = np.bincount(self._component[part.columns], constant, self._program.units) + above_constant
        self._least = np.fmax(self._least, least)

    def _solve(self, active: Bools, ceiling: float, may_search: bool = True) -> int:
        """Relax all the active components at once, then search those that come out fractional."""
        program = self._program
        part = program.part(active, flow=False, reduction=self._costs.reduction)
        if not len(part.columns):
            return INFEASIBLE if (part.lower > 0).any() or (part.upper < 0).any() else OPTIMAL
        objective, largest = self._objective(part, ceiling)
        relaxation = LinearRelaxation(self._solver, program, part, objective, self._deadline)
        outcome, cuts = relaxation.solve(), relaxation.cuts
        if outcome.status == INFEASIBLE:
            return INFEASIBLE
        if outcome.status == OPTIMAL:
            scaled = np.bincount(self._component[part.columns], objective.costs * outcome.x, program.units)
            self._learn_bound(part, ceiling, scaled * (largest / TOP))
        unsettled = relaxation.fractional(outcome.x) if outcome.status == OPTIMAL else slice(None)
        fractional = sorted(set(self._component[part.columns[unsettled]].tolist()))
        if fractional and not may_search:
            return UNKNOWN
        status = self._accept(active, part, outcome.x, largest, fractional) if outcome.status == OPTIMAL else OPTIMAL
        for component in fractional:
            found = self._search(active & (program.component == component), ceiling, cuts)
            if found in (INFEASIBLE, UNKNOWN):
                return found
            status = max(status, found)
        return status

    def _search(self, active: Bools, ceiling: float, cuts: list[Cuts]) -> int:
        program = self._program
        part = program.part(active, flow=True, reduction=self._costs.reduction)
        objective, largest = self._objective(part, ceiling)
        part_cuts = [
            cut._replace(columns=np.searchsorted(part.columns, cut.columns))
            for cut in cuts
            if active[program.columns.unit[cut.columns[-1]]]
        ]
        outcome = self._without_cycles(part, objective, part_cuts)
        scaled = float(objective.costs @ outcome.x) if outcome.status == OPTIMAL else outcome.bound
        if scaled > -np.inf:
            self._learn_bound(part, ceiling, scaled * (largest / TOP))
        if outcome.status in (INFEASIBLE, UNKNOWN):
            return outcome.status
        # If rounding moves the cost, the solver may have pruned a better answer for one that only seemed cheaper.
        proven = outcome.status if objective.survives_rounding(outcome.x) else FEASIBLE
        return max(proven, self._accept(active, part, outcome.x, largest, []))

    def _without_cycles(self, part: Submatrix, objective: Objective, cuts: list[Cuts]) -> Solution:
        """The MIP solver takes no cuts while it runs, so it starts again with those that its answer breaks."""
        program, structures = self._program, [each for each in part.connections if isinstance(each, Cycles)]
        integer, scale = program.columns.integer[part.columns], np.abs(objective.costs).mean() + 1
        preference = -objective.costs
        while True:
            outcome = self._solver.search(part, objective, integer, cuts, program.tolerance, self._deadline)
            if outcome.status == INFEASIBLE or not structures:
                return outcome
            if outcome.status != UNKNOWN:
                broken = violated_cuts([*structures], outcome.x.round())
                if not broken:
                    return outcome
                cuts, preference = cuts + broken, scale * (outcome.x - 0.5) - objective.costs
            if outcome.status != OPTIMAL:
                break
        # Out of time: the pairs are set greedily, and the other columns follow.
        lower, upper = objective.lower.copy(), objective.upper.copy()
        preference = preference + len(lower) * TOP * (lower - (upper == 0))
        for each in structures:
            values = each.consistent(preference[each.arcs])
            lower[each.arcs], upper[each.arcs] = (
                np.maximum(lower[each.arcs], values),
                np.minimum(upper[each.arcs], values),
            )
        fixed = Objective(objective.costs, lower, upper)
        status, x, _ = self._solver.search(part, fixed, integer, [], program.tolerance, time.monotonic() + _LAST_TRY)
        return Solution(FEASIBLE, x, outcome.bound) if status < INFEASIBLE else Solution(UNKNOWN)

    def _accept(self, active: Bools, part: Submatrix, x: Floats, largest: Floats, fractional: list[int]) -> int:
        """Take the labels from a solution, and solve again the components whose costs were too coarse."""
        program, columns, x = self._program, part.columns, x.round()
        program.decoded(columns, x, self.codes)
        paid = np.where(x > 0, self._costs.on[columns], self._costs.off[columns]) * np.maximum(x, 1)
        loss = np.bincount(self._component[columns], paid, program.units)
        loss[fractional] = 0
        status = OPTIMAL
        for component in np.flatnonzero((loss > 0) & (loss < _RESOLVED * largest)):
            earlier = self.codes.copy()
            if self._solve(active & (program.component == component), 2 * float(loss[component])) != OPTIMAL:
                self.codes, status = earlier, FEASIBLE
        return status


class LinearRelaxation:
    """The LP of a part, with cuts for its structures and a few branches, is far cheaper than HiGHS's MIP solver."""

    def __init__(self, solver: Highs, program: Program, part: Submatrix, objective: Objective, deadline: float) -> None:
        self._solver, self._part, self._objective, self._deadline = solver, part, objective, deadline
        self._integer, self._tolerance = program.columns.integer[part.columns], program.tolerance
        self._branches_left = program.tactics.most_branches
        self._best, self._best_cost = Solution(INFEASIBLE), math.inf
        self.cuts: list[Cuts] = []  # over the whole program's columns

    def fractional(self, x: Floats) -> Ints:
        distance = np.abs(x - x.round()) * self._integer
        columns: Ints = (distance > self._tolerance).nonzero()[0]
        return columns if len(columns) or self._objective.survives_rounding(x) else distance.nonzero()[0]

    def solve(self) -> Solution:
        """The whole-valued optimum if a few branches prove it, and otherwise the LP's own solution."""
        self._solver.load(self._part, self._objective)
        root = self.with_cuts(self._solver.solve_again([], self._deadline))
        return self._best if self._explore(root) else root

    def with_cuts(self, outcome: Solution) -> Solution:
        """Solve again with the cuts that the solution breaks, until it breaks none."""
        for _ in range(_CUT_ROUNDS):
            cuts = violated_cuts(self._part.connections if outcome.status == OPTIMAL else [], outcome.x)
            if not cuts:
                return outcome
            self.cuts += [each._replace(columns=self._part.columns[each.columns]) for each in cuts]
            outcome = self._solver.solve_again(cuts, self._deadline)
        return Solution(UNKNOWN)

    def _explore(self, node: Solution) -> bool:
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
            finished = finished and self._explore(self.with_cuts(self._solver.solve_again([], self._deadline)))
        self._solver.rebound(column, lower[column], upper[column])
        return finished
