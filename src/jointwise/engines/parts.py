"""A problem whose independent components go to different engines."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Floats, Ints, equal_groups, ranges, row_keys
from ..ground.placement import Placement, of_blocks
from ..ground.problem import INFEASIBLE, Answers, Family, Problem
from .interface import Draws, Marginals, Solver
from .run import Run
from .sampling import draws
from .scores import Scores, argmax, as_vectors

_MOST_APART = 32  # with more components than this, the alike ones stay together


class Subproblem(NamedTuple):
    """A subproblem is some whole components of a problem, as a problem of their own."""

    problem: Problem
    placement: Placement
    families: Ints  # the number of each in the whole problem


def separable(problem: Problem) -> list[Ints]:
    """The variables of each component, or of each set of alike ones. Those that nothing reads join the first."""
    component, signature = problem.components(), np.zeros(len(problem.sizes), np.int64)
    rules = {rule: number for number, rule in enumerate(problem.rules)}
    readers = [(rules.get(each.rule, 0), each.variables) for each in problem.families]
    readers += [(len(rules) + number, each.variables) for number, each in enumerate(problem.factors)]
    for number, variables in readers:
        signature[component[variables[:, :1]]] |= 1 << number % 62
    roots, read = np.flatnonzero(signature), np.flatnonzero(signature[component])
    keys = component[read]
    if len(roots) > _MOST_APART:
        kinds = np.unique(signature[keys], return_inverse=True)[1]
        keys = row_keys(np.column_stack([kinds, np.log2(np.bincount(component)[keys]).astype(int)]))
    groups = [read[members] for members in equal_groups(keys)]
    if groups:
        groups[0] = np.union1d(groups[0], np.flatnonzero(signature[component] == 0))
    return groups


def part_of(problem: Problem, variables: Ints) -> Subproblem:
    """`variables` are in order. A constraint that reads no variable goes with the first variable of all."""
    number = np.full(len(problem.sizes), -1)
    number[variables] = np.arange(len(variables))

    def inside(scopes: Ints) -> Ints:
        return np.flatnonzero(number[scopes[:, 0] if scopes.shape[1] else np.zeros(len(scopes), int)] >= 0)

    families, kept, factors, blocks = [], [], [], [variables[:0]]
    for at, family in enumerate(problem.families):
        members = inside(family.variables)
        if len(members):
            families.append(family.only(members)._replace(variables=number[family.variables[members]]))
            kept.append(at)
    for factor, tables in zip(problem.factors, problem.factor_blocks, strict=True):
        members = inside(factor.variables)
        if len(members):
            factors.append(
                factor._replace(variables=number[factor.variables[members]], positions=factor.positions[members])
            )
            blocks.append(tables[members[: factors[-1].blocks]])
    smaller = Problem(problem.sizes[variables], {}, problem.rules, families, factors)
    return Subproblem(smaller, of_blocks(problem, variables, np.concatenate(blocks)), np.array(kept, int))


def end_to_end(pieces: Sequence[tuple[Problem, Floats]]) -> tuple[Problem, Floats]:
    """One problem with a copy of each of these for each of its vectors [copy, place], and that problem's one vector."""
    sizes, labels, tables, families, factors = [], [], [], [], []
    first = 0
    for problem, vectors in pieces:
        copies, variables = len(vectors), len(problem.sizes)
        shifts = first + variables * np.arange(copies)[:, None, None]
        sizes.append(np.tile(problem.sizes, copies))
        labels.append(vectors[:, : problem.starts[variables]])
        families += [copied(family, family.variables + shifts) for family in problem.families if copies]
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            scopes = (factor.variables + shifts).reshape(-1, len(factor.sizes))
            factors.append(factor._replace(variables=scopes, positions=np.arange(len(scopes)), shared=False))
            tables.append(vectors[:, ranges(problem.starts[blocks], np.diff(problem.starts)[blocks])])
        first += copies * variables
    rules = list(dict.fromkeys(family.rule for family in families))
    whole = Problem(np.concatenate(sizes), {}, rules, families, factors)
    return whole, np.concatenate(labels + tables, axis=None)[None]


def copied(family: Family, variables: Ints) -> Family:
    """Copies of a family as one, on `variables` [copy, member, the template's variable]."""
    copies, members, width = variables.shape
    penalties = None if family.penalties is None else np.tile(family.penalties, copies)
    flat = variables.reshape(copies * members, width)
    return Family(family.rule, family.template, flat, np.tile(family.bindings, copies), penalties)


class InParts(Solver):
    """This solver gives each subproblem to its own solver, and joins their answers."""

    why = "its independent parts suit different engines"

    def __init__(self, problem: Problem, parts: Sequence[tuple[Subproblem, Solver]]) -> None:
        solvers = [solver for _, solver in parts]
        super().__init__(problem, sum(solver.seconds for solver in solvers))
        self._parts = parts
        self.name = "+".join(sorted({solver.name for solver in solvers}))
        self.has_marginals = self.has_sample = all(solver.has_marginals for solver in solvers)
        self.estimates = any(solver.estimates for solver in solvers)
        self.has_max_marginals = all(solver.has_max_marginals for solver in solvers)

    def best(self, scores: Scores, run: Run) -> Answers:
        vectors, own_labels = as_vectors(self.problem, scores), argmax(self.problem, scores)
        codes, objective, statuses = np.empty_like(own_labels), np.zeros(len(vectors)), []
        gap = np.zeros(len(vectors))
        for part, solver in self._parts:
            found = solver.best(part.placement.gather_scores(vectors), run)
            part.placement.restore_codes(codes, found.codes)
            objective += found.objective
            statuses.append(found.status)
            gap += np.nan_to_num(found.gaps(), posinf=np.inf) if found.status.any() else 0
        # One part that has no answer settles it, even if a time limit stopped another.
        status = np.where(np.equal(statuses, INFEASIBLE).any(axis=0), INFEASIBLE, np.max(statuses, axis=0))
        codes[status >= INFEASIBLE] = -1
        return Answers(codes, own_labels, objective, status, gap)

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        return self._joined(scores, out, lambda solver, vectors: solver.marginals(vectors, run, None, rough))

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        return self._joined(scores, None, lambda solver, vectors: solver.max_marginals(vectors, run))

    def _joined(self, scores: Scores, out: Floats | None, ask: Callable[[Solver, Floats], Marginals]) -> Marginals:
        vectors = as_vectors(self.problem, scores)
        values = np.empty_like(vectors) if out is None else out
        totals, penalties, values[:] = np.zeros(len(values)), np.zeros((len(values), len(self.problem.families))), 0
        errors = np.zeros(len(values))
        for part, solver in self._parts:
            found = ask(solver, part.placement.gather_scores(vectors))
            totals += found.totals
            values[:, part.placement.places] += found.values  # parts may share a factor's table
            penalties[:, part.families] += 0 if found.penalties is None else found.penalties
            errors = errors if found.errors is None else np.maximum(errors, found.errors)
        values[np.isnan(totals)] = np.nan
        return Marginals(totals, values, penalties, errors=errors if self.estimates else None)

    def sample(self, scores: Scores, count: int, rngs: Sequence[np.random.Generator], run: Run) -> Draws:
        vectors = as_vectors(self.problem, scores)
        codes = np.empty((len(vectors) * count, len(self.problem.sizes)), np.int32)
        totals, errors = np.zeros((2, len(vectors)))
        for part, solver in self._parts:
            found = draws(solver, part.placement.gather_scores(vectors), count, rngs, run)
            part.placement.restore_codes(codes, found.codes.reshape(len(codes), len(part.problem.sizes)))
            totals += found.totals
            errors = np.maximum(errors, found.errors)
        codes[np.isnan(totals).repeat(count)] = -1
        return Draws(codes.reshape(len(vectors), count, len(self.problem.sizes)), totals, errors)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        parts = [(part, solver.with_penalties(scales)) for part, solver in self._parts]
        return InParts(self.problem.with_penalties(scales), parts)

    def dimensions(self) -> dict[str, int]:
        return {"parts": len(self._parts)}

    def memory(self) -> int:
        return sum(part.problem.memory + solver.memory() for part, solver in self._parts)

    def count(self) -> int | None:
        total = 1
        for _, solver in self._parts:
            answers = solver.count()
            if answers is None:
                return None
            total *= answers
        return total
