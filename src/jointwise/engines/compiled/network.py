"""A whole ground problem as a network of sparse tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...base.arrays import row_keys
from ...ground.diagrams import FALSE
from ...ground.formula import Graded
from ...ground.problem import Family, Problem, Template
from .lowering import Lowering, Tabling, is_table
from .relations import OverBudget, Relation, Relations, all_rows, is_late
from .sweep import Swept

NO_BLOCK = -1
MOST_STORED = 12_000_000  # cells of distinct tables or recipes; those that repeat are stored once
_MOST_TABLES = 2_000_000


class NetworkTable(NamedTuple):
    """This is one table of a network, with the slots that its rows read."""

    relation: Relation
    variables: tuple[int, ...]
    base: int = 0  # the first slot of the block that the relation's entries index
    block: int = NO_BLOCK  # whose choice a row fixes: a decision's, or that of the step that made the table
    origin: str | None = None


class Network:
    """A network is a whole problem as sparse tables."""

    def __init__(
        self, problem: Problem, relations: Relations, tabling: Tabling, budget: int, swept: Swept | None = None
    ) -> None:
        self.relations = relations
        self.decisions, self.positions = len(problem.sizes), problem.positions
        self.sizes: list[int] = problem.sizes.tolist()  # of the decisions, and then the helpers
        self.tables: list[NetworkTable] = []
        self.inputs = int(problem.starts[-1])  # the slots that hold an example's scores
        self.constants: list[float] = []  # the slots after those
        self.charged: list[int] = []  # the family that each constant comes from
        self.rows = 0
        self._stored = 0
        self._tabling = tabling
        self._budget = budget
        self._lowered: dict[Hashable, Lowering] = {}
        self._add_scores(problem)
        self._add_rules(swept.rest if swept else problem.families)
        if swept:
            sizes = [self.sizes[variable] for variable in swept.variables]
            lowering = self._lower(
                "swept",
                sizes,
                swept.origin,
                lambda target, diagram: target.chain(diagram, range(len(sizes)), FALSE),
                swept.diagram,
            )
            self._place(lowering, list(swept.variables), swept.origin)
        if len(self.sizes) > self.decisions:
            self._score_edges()

    def _add_scores(self, problem: Problem) -> None:
        unary = {size: self._dense((size,), (0,)) for size in set(self.sizes)}
        starts = problem.starts.tolist()
        self.tables += [NetworkTable(unary[size], (at,), starts[at], at) for at, size in enumerate(self.sizes)]
        self.rows += sum(self.sizes)
        for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True):
            self._stored += math.prod(factor.sizes) * bool(len(blocks))
            self._spend(len(blocks) * math.prod(factor.sizes), factor.origin)
            relations: dict[tuple[int, ...], Relation] = {}
            for variables, block in zip(factor.variables.tolist(), blocks.tolist(), strict=True):
                pattern = tuple(map(variables.index, variables))
                if pattern not in relations:
                    relations[pattern] = self._dense(factor.sizes, pattern)
                scope = tuple(dict.fromkeys(variables))
                self.tables.append(NetworkTable(relations[pattern], scope, starts[block], NO_BLOCK, factor.origin))

    def _dense(self, sizes: Sequence[int], pattern: tuple[int, ...]) -> Relation:
        """Every tuple, each with its own entry. `pattern` gives each column's first twin, where variables repeat."""
        rows, distinct = all_rows(sizes), sorted(set(pattern))
        entries = np.flatnonzero((rows == rows[:, pattern]).all(axis=1))
        return self.relations.intern(rows[entries][:, distinct], [sizes[at] for at in distinct], entries)

    def _add_rules(self, families: Sequence[Family]) -> None:
        together: dict[tuple[int, ...], list[tuple[Template, tuple[int, ...]]]] = defaultdict(list)
        origins: dict[tuple[int, ...], str] = {}
        for number, (rule, template, members, _, penalties) in enumerate(families):
            if not len(members):
                continue
            constraint = template.constraint
            if penalties is not None:
                lowering = self._lower((template, "soft"), template.sizes, rule.origin, Lowering.charge, constraint)
                bases: dict[float, int] = {}
                for variables, penalty in zip(members.tolist(), penalties.tolist(), strict=True):
                    if penalty not in bases:
                        bases[penalty] = self.inputs + len(self.constants)
                        self.constants += (-penalty * lowering.breaches).tolist()
                        self.charged += [number] * len(lowering.breaches)
                    self._place(lowering, variables, rule.origin, bases[penalty])
            elif is_table(constraint) or self._tabling.is_narrow(template.sizes):
                scopes, places = np.sort(members, axis=1), members.argsort(axis=1).argsort(axis=1)
                for scope, positions in zip(map(tuple, scopes.tolist()), map(tuple, places.tolist()), strict=True):
                    together[scope].append((template, positions))
                    origins.setdefault(scope, rule.origin)
            else:
                assert not isinstance(constraint, Graded)
                lowering = self._lower(template, template.sizes, rule.origin, Lowering.require, constraint)
                for variables in members.tolist():
                    self._place(lowering, variables, rule.origin)
        for scope, constraints in together.items():
            sizes = [self.sizes[variable] for variable in scope]
            lowering = self._lower(tuple(constraints), sizes, origins[scope], Lowering.require_together, constraints)
            self._place(lowering, list(scope), origins[scope])

    def _score_edges(self) -> None:
        """Put a decision that only one layer of a diagram reads on that layer's edges, which saves a pass over them."""
        readers = Counter(variable for table in self.tables for variable in table.variables)
        scored: dict[Relation, Relation | None] = {}
        absorbed = set()
        for at, (relation, variables, _, _, origin) in enumerate(self.tables):
            if relation.entries is not None or [each < self.decisions for each in variables] != [False, True, False]:
                continue
            state, decision, following = variables
            if relation not in scored:
                ends = relation.rows[:, ::2]
                few_parallel = len(ends) <= 2 * len(np.unique(row_keys(ends)))
                sizes, labels = relation.sizes[::2], relation.rows[:, 1]
                scored[relation] = self.relations.intern(ends, sizes, labels) if few_parallel else None
            if readers[decision] == 2 and (edges := scored[relation]):
                self.tables[at] = NetworkTable(edges, (state, following), self.tables[decision].base, decision, origin)
                absorbed.add(decision)
        self.tables = [table for at, table in enumerate(self.tables) if at not in absorbed]

    def _lower(
        self, key: Hashable, sizes: Sequence[int], origin: str, how: Callable[..., object], what: object
    ) -> Lowering:
        if key not in self._lowered:
            lowering = Lowering(
                self.relations, sizes, self._tabling, min(self._budget - self.rows, MOST_STORED - self._stored)
            )
            try:
                how(lowering, what)
            except OverBudget as error:
                error.origin = origin
                raise
            self._lowered[key] = lowering
            self._stored += sum(len(relation.rows) for relation in {piece.relation for piece in lowering.pieces})
        return self._lowered[key]

    def _place(self, lowering: Lowering, variables: list[int], origin: str, base: int = 0) -> None:
        helpers = lowering.sizes[len(variables) :]
        variables += range(len(self.sizes), len(self.sizes) + len(helpers))
        self.sizes += helpers
        for relation, local in lowering.pieces:
            self._spend(len(relation.rows), origin)
            self.tables.append(NetworkTable(relation, tuple([variables[at] for at in local]), base, NO_BLOCK, origin))

    def _spend(self, rows: int, origin: str) -> None:
        self.rows += rows
        if is_late() or self.rows > self._budget or self._stored > MOST_STORED or len(self.tables) > _MOST_TABLES:
            error = OverBudget()
            error.origin = origin
            raise error
