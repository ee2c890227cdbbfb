"""Read a problem as chains: stretches of variables that automata read whole, and in which only neighbours meet."""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

import numpy as np

from ...base.arrays import Bools, Ints
from ...ground.formula import Accepts
from ...ground.problem import Family, Problem
from ...schema.language.machines import MOST_MOVES, Machine

# An automaton, the symbol that it reads for each label, and whether it has to accept or to reject.
Reader: TypeAlias = tuple[Machine, tuple[int, ...], bool]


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
