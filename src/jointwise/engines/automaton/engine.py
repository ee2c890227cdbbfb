"""The automaton engine. A plan writes out every step, which for a long sequence costs far more than solving it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Bools, Floats, Ints
from ...ground.check import breach_table, charges, score
from ...ground.formula import Accepts
from ...ground.problem import OPTIMAL, Answers, Family, Problem
from ...schema.language.machines import MOST_MOVES, Machine
from ..interface import Declined, Marginals, Query, Solver
from ..run import Run
from ..scores import Scores, argmax, as_inputs, as_vectors

# An automaton, the symbol that it reads for each label, and whether it has to accept or to reject.
Reader: TypeAlias = tuple[Machine, tuple[int, ...], bool]

LONG = 400_000  # cells times states; with fewer, a plan compiles within a second, and is then quicker for a batch
MOST_NUMBERS = 50_000_000  # in a chain's table of states by step, and in that of pairs of labels by step
_SECONDS_AN_EDGE = 3e-9


class Graph(NamedTuple):
    """The product of a chain's automata. It starts in state 0, and keeps only the edges that can lead to an end."""

    sources: Ints  # [edge], in the order of their targets
    labels: Ints
    targets: Ints
    last_labels: Ints  # [state]: the label that led to it, where neighbours meet
    accepting: Bools


class Chain(NamedTuple):
    """A chain is a stretch of consecutive variables, and the graph that reads them."""

    first: int
    stop: int
    graph: Graph


def is_automaton(family: Family) -> bool:
    return isinstance(family.template.constraint, Accepts) and family.penalties is None


def reads_neighbours(variables: Ints) -> bool:
    """Whether each row of `variables` is two variables that are next to each other."""
    return variables.shape[1] == 2 and bool((np.abs(variables[:, 0] - variables[:, 1]) == 1).all())


def read_chains(problem: Problem) -> list[Chain] | None:
    """The chains, which cover all the variables in order. None if the problem has another form."""
    local = [family.variables for family in problem.families if not is_automaton(family)]
    local += [factor.variables for factor in problem.factors]
    readers = _readers_by_stretch(problem)
    if readers is None or not all(map(reads_neighbours, local)):
        return None

    meets_previous = np.zeros(len(problem.sizes), bool)
    for variables in local:
        meets_previous[variables.max(axis=1)] = True
    continues = meets_previous.copy()
    for first, stop in readers:
        continues[first + 1 : stop] = True
    firsts = np.flatnonzero(~continues).tolist()
    stretches = list(zip(firsts, [*firsts[1:], len(problem.sizes)], strict=True))
    if not readers.keys() <= set(stretches):
        return None

    chains = []
    graphs: dict[tuple[tuple[Reader, ...], int, bool], Graph | None] = {}
    for first, stop in stretches:
        sizes = problem.sizes[first:stop]
        key = tuple(readers.get((first, stop), ())), int(sizes[0]), bool(meets_previous[first:stop].any())
        if key not in graphs:
            graphs[key] = _product(*key)
        graph = graphs[key]
        if graph is None or (sizes != sizes[0]).any():
            return None
        chains.append(Chain(first, stop, graph))
    return chains


def _readers_by_stretch(problem: Problem) -> dict[tuple[int, int], list[Reader]] | None:
    """None unless each automaton reads consecutive variables once, in order and all alike."""
    readers = defaultdict(list)
    for family in filter(is_automaton, problem.families):
        rule = family.template.constraint
        assert isinstance(rule, Accepts)
        variables = family.variables[:, rule.variables]
        if len(set(rule.symbols)) > 1 or (np.diff(variables, axis=1) != 1).any():
            return None
        for first, last in variables[:, [0, -1]].tolist():
            readers[first, last + 1].append((rule.machine, rule.symbols[0], rule.positive))
    return readers


def _product(readers: tuple[Reader, ...], labels: int, remembers_label: bool) -> Graph | None:
    """A state holds each automaton's state and, if it is needed, the last label. None if there are too many."""
    moves = [machine.moves[:, symbols].tolist() for machine, symbols, _ in readers]
    ends = [(machine.accepting == positive).tolist() for machine, _, positive in readers]
    states = [((0,) * len(readers), 0)]
    numbers = {states[0]: 0}
    following = []
    for inner, _ in states:  # the list grows as states are found
        rows = [by_state[state] for by_state, state in zip(moves, inner, strict=True)]
        for label in range(labels):
            after = tuple([row[label] for row in rows]), label if remembers_label else 0
            if after not in numbers:
                numbers[after] = len(states)
                states.append(after)
            following.append(numbers[after])
        if len(states) * labels > MOST_MOVES:
            return None

    targets = np.array(following).reshape(len(states), labels)
    accepting = np.array([all(end[state] for end, state in zip(ends, inner, strict=True)) for inner, _ in states])
    sources, read = np.nonzero(_can_end(targets, accepting)[targets])
    order = np.argsort(targets[sources, read], kind="stable")
    sources, read = sources[order], read[order]
    return Graph(sources, read, targets[sources, read], np.array([label for _, label in states]), accepting)


def _can_end(targets: Ints, accepting: Bools) -> Bools:
    """For each state, whether some path leads from it to an accepting one."""
    sources: list[list[int]] = [[] for _ in targets]
    for source, row in enumerate(targets.tolist()):
        for target in row:
            sources[target].append(source)
    can_end = accepting.copy()
    waiting = np.flatnonzero(accepting).tolist()
    while waiting:
        for source in sources[waiting.pop()]:
            if not can_end[source]:
                can_end[source] = True
                waiting.append(source)
    return can_end


def unrolled_states(problem: Problem) -> int:
    """How many states the automata of its hard rules have, over all the cells that they read."""
    total = 0
    for family in filter(is_automaton, problem.families):
        assert isinstance(family.template.constraint, Accepts)
        total += family.variables.size * len(family.template.constraint.machine.accepting)
    return total


class Automata:
    """The engine for sequences that are too long for a plan."""

    name = "automaton"

    def __init__(self, long: int = LONG) -> None:
        self._long = long

    def bid(self, part: Problem, query: Query) -> float | None:
        """It bids nothing for a long problem, as the compiled engine bids as if its plan were small."""
        return 0.0 if unrolled_states(part) >= self._long else None

    def prepare(self, part: Problem, query: Query) -> Solver:
        chains = read_chains(part)
        if chains is None:
            raise Declined("beside automata on a long sequence, rules and factors may only read neighbouring cells")
        numbers = [(chain.stop - chain.first) * len(chain.graph.accepting) for chain in chains]
        numbers.append(len(part.sizes) * int(part.sizes.max()) ** 2 if _has_pairs(part) else 0)
        if max(numbers) > MOST_NUMBERS:
            raise Declined(f"a sequence's cells times its states are more than {MOST_NUMBERS:,}")
        return ChainSolver(part, chains)


def _has_pairs(problem: Problem) -> bool:
    return bool(problem.factors) or not all(map(is_automaton, problem.families))


class ChainTables(NamedTuple):
    """A number for each label of each variable, and for each pair of its labels with those of the one before."""

    singles: Floats  # [variable, label]
    pairs: Floats  # [variable, label before, label]; it has no variables if no neighbours meet

    @staticmethod
    def full(problem: Problem, value: float) -> "ChainTables":
        variables, labels = len(problem.sizes), int(problem.sizes.max())
        pairs = np.full((variables if _has_pairs(problem) else 0, labels, labels), value)
        return ChainTables(np.full((variables, labels), value), pairs)

    def of(self, chain: Chain) -> "ChainTables":
        return ChainTables(self.singles[chain.first : chain.stop], self.pairs[chain.first : chain.stop])

    def _entries(self, variables: Ints, sizes: Sequence[int]) -> tuple[Ints, Ints, Ints]:
        """Where in `pairs` the instances on these neighbours lie, as [instance, label, label]."""
        one, other = variables[:, 0, None, None], variables[:, 1, None, None]
        its_label, other_label = np.indices(sizes)
        before = np.where(one < other, its_label, other_label)
        after = np.where(one < other, other_label, its_label)
        return np.maximum(one, other), before, after

    def add(self, variables: Ints, values: Floats) -> None:
        """`values` is [instance, label, label]."""
        np.add.at(self.pairs, self._entries(variables, values.shape[1:]), values)

    def read(self, variables: Ints, sizes: Sequence[int]) -> Floats:
        return self.pairs[self._entries(variables, sizes)]


def _costs(family: Family) -> Floats:
    """What each member charges for each tuple of labels, as [member, *labels]. A hard one charges infinity."""
    breaches = breach_table(family.template)
    if family.penalties is not None:
        return np.multiply.outer(family.penalties, breaches)
    return np.broadcast_to(np.where(breaches, np.inf, 0), (len(family.variables), *breaches.shape))


class ChainSolver(Solver):
    """A chain solver runs Viterbi or forward-backward on each chain of a problem."""

    name = Automata.name
    has_marginals = has_max_marginals = True

    def __init__(self, problem: Problem, chains: Sequence[Chain]) -> None:
        edges = sum((chain.stop - chain.first) * len(chain.graph.sources) for chain in chains)
        super().__init__(problem, _SECONDS_AN_EDGE * (edges + problem.width))
        self._chains, self._edges = chains, edges
        self._local = {at: family for at, family in enumerate(problem.families) if not is_automaton(family)}
        self._is_label = np.arange(problem.sizes.max()) < problem.sizes[:, None]
        self._labels = slice(int(problem.sizes.sum()))  # of a vector of scores
        self._factor_places = [
            problem.starts[blocks, None] + np.arange(np.prod(factor.sizes))
            for factor, blocks in zip(problem.factors, problem.factor_blocks, strict=True)
        ]

    def _tables(self, vector: Floats) -> tuple[ChainTables, float]:
        """One example's scores and penalties; and what was taken off, so that huge scores do not drown the others."""
        tables = ChainTables.full(self.problem, 0.0)
        tables.singles[self._is_label] = vector[self._labels]
        tables.singles[~self._is_label] = -np.inf
        for family in self._local.values():
            tables.add(family.variables, -_costs(family))
        for factor, places in zip(self.problem.factors, self._factor_places, strict=True):
            tables.add(factor.variables, vector[places].reshape(len(places), *factor.sizes))
        tops = tables.singles.max(axis=1, keepdims=True)
        tops[tops == -np.inf] = 0
        tables.singles[:] -= tops
        return tables, float(tops.sum())

    def _forward(self, chain: Chain, tables: ChainTables, summing: bool) -> tuple[float, Floats]:
        from .kernel import forward

        reached = np.empty((chain.stop - chain.first + 1, len(chain.graph.accepting)))
        return forward(*chain.graph, *tables.of(chain), summing, reached), reached

    def best(self, scores: Scores, run: Run) -> Answers:
        vectors = as_vectors(self.problem, scores).astype(np.float64, copy=False)
        own = argmax(self.problem, scores)
        traced = np.array([self._best_path(vector) for vector in vectors], np.int32).reshape(own.shape)
        traced_worth, own_worth = self._worth(vectors, traced, own)
        # The models' own labels stand in a tie.
        codes = np.where((own_worth >= traced_worth)[:, None], own, traced)
        objective = np.maximum(own_worth, traced_worth)

        answers, valid = Answers.none(own), objective > -np.inf
        answers.codes[valid], answers.objective[valid], answers.status[valid] = codes[valid], objective[valid], OPTIMAL
        return answers

    def _best_path(self, vector: Floats) -> Ints:
        """A chain that has no path keeps codes of 0, which the check of the answer then refuses."""
        from .kernel import trace_back

        tables, _ = self._tables(vector)
        codes = np.zeros(len(self.problem.sizes), np.int32)
        for chain in self._chains:
            total, reached = self._forward(chain, tables, summing=False)
            if total > -np.inf:
                trace_back(*chain.graph, *tables.of(chain), reached, codes[chain.first : chain.stop])
        return codes

    def _worth(self, vectors: Floats, *candidates: Ints) -> Floats:
        """The objective of each candidate answer, as [candidate, example]; -inf where it breaks a hard rule."""
        penalties, invalid = charges(self.problem, np.concatenate(candidates))
        totals = np.concatenate([score(self.problem, vectors, codes) for codes in candidates])
        return np.where(invalid, -np.inf, totals - penalties).reshape(len(candidates), len(vectors))

    def _through(self, vector: Floats, summing: bool) -> tuple[float, ChainTables]:
        """The total of all paths, and that of the paths through each label and pair, less the former."""
        from .kernel import backward

        tables, total = self._tables(vector)
        through = ChainTables.full(self.problem, -np.inf)
        for chain in self._chains:
            chain_total, reached = self._forward(chain, tables, summing)
            if chain_total == -np.inf:
                return np.nan, ChainTables.full(self.problem, np.nan)
            backward(*chain.graph, *tables.of(chain), summing, reached, *through.of(chain))
            for table in through.of(chain):
                table -= chain_total
            total += chain_total
        return total, through

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        problem = self.problem
        vectors = as_vectors(problem, scores)
        values = np.empty(vectors.shape, as_inputs(problem, scores).float_type()) if out is None else out
        totals, penalties = np.empty(len(vectors)), np.zeros((len(vectors), len(problem.families)))
        for row, vector in enumerate(vectors):
            totals[row], through = self._through(vector, summing=True)
            chances = ChainTables(*map(np.exp, through))
            by_place = np.zeros(problem.width)
            by_place[self._labels] = chances.singles[self._is_label]
            for factor, places in zip(problem.factors, self._factor_places, strict=True):
                np.add.at(by_place, places, chances.read(factor.variables, factor.sizes).reshape(places.shape))
            values[row] = by_place
            for at, family in self._local.items():
                if family.penalties is not None:
                    penalties[row, at] = (chances.read(family.variables, family.template.sizes) * _costs(family)).sum()
        return Marginals(totals, values, penalties)

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        vectors = as_vectors(self.problem, scores)
        totals, values = np.empty(len(vectors)), np.zeros(vectors.shape)
        for row, vector in enumerate(vectors):
            totals[row], through = self._through(vector, summing=False)
            values[row, self._labels] = through.singles[self._is_label]
        return Marginals(totals, values)

    def with_penalties(self, scales: Mapping[str, float]) -> Solver:
        return ChainSolver(self.problem.with_penalties(scales), self._chains)

    def dimensions(self) -> dict[str, int]:
        return {"chains": len(self._chains), "edges": self._edges}
