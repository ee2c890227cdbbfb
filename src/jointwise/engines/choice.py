"""Give each component of a problem to the engine that bids lowest."""

import threading
from collections.abc import Sequence

import numpy as np

from ..base.collector import collector_paused
from ..ground.problem import Problem
from .automaton.engine import LONG, Automata, unrolled_states
from .closure.reading import read_closure
from .compiled.engine import Compiled
from .flow.reading import read_flow
from .ilp.engine import IntegerProgram
from .interface import Declined, Engine, Query, Solver
from .lookup.engine import Lookup
from .packing.reading import read_exclusions, read_intervals
from .parts import InParts, part_of, separable
from .specialist import Reader, Specialists
from .trees.reading import read_dependencies, read_spanning

# In seconds. A whole problem that costs less an example, or over all its examples, is not worth taking apart.
_DEAR_EXAMPLE, _DEAR_IN_ALL = 2.5e-4, 0.02

# The first that takes all the rules is used.
READERS = (read_dependencies, read_spanning, read_intervals, read_flow, read_exclusions, read_closure)


def all_engines() -> list[Engine]:
    """New ones, as an engine may remember what the problems of one schema have in common."""
    return [Compiled(), IntegerProgram(), Lookup(), specialists(READERS), Automata()]


def is_worth_padding(problem: Problem) -> bool:
    """Padding lets many lengths share a plan, but a long sequence under automata is quicker with no plan at all."""
    return unrolled_states(problem) < LONG


def specialists(readers: Sequence[Reader]) -> Engine:
    """They call on general engines while solving, and so have their own, under a lock."""
    general, lock = [Compiled(), IntegerProgram()], threading.Lock()

    def prepare(problem: Problem, query: Query) -> Solver:
        with lock:
            return choose(general, problem, query)  # type: ignore[arg-type]

    return Specialists(readers, prepare)


@collector_paused()
def choose(engines: Sequence[Engine], problem: Problem, query: Query) -> Solver:
    """Raises Declined if no engine can take some component."""
    try:
        whole = _lowest(engines, problem, query)
    except Declined:
        if in_parts := _in_parts(engines, problem, query, None):
            return in_parts
        raise
    if whole.seconds < _DEAR_EXAMPLE or whole.seconds * query.examples < _DEAR_IN_ALL:
        return whole
    return _in_parts(engines, problem, query, whole) or whole


def _lowest(engines: Sequence[Engine], problem: Problem, query: Query) -> Solver:
    bids = [(cost, at) for at, engine in enumerate(engines) if (cost := engine.bid(problem, query)) is not None]
    refusal: Declined | None = None
    bids.sort()
    for turn, (_, at) in enumerate(bids, 1):
        try:
            solver = engines[at].prepare(problem, query._replace(rival=bids[turn][0] if bids[turn:] else 0.0))
            # A plan's true size shows only now.
            if bids[turn:] and isinstance(rival := engines[bids[turn][1]], Specialists):
                solver = solver if solver.seconds <= bids[turn][0] else rival.prepare(problem, query)
        except Declined as error:
            refusal = refusal or error.with_traceback(None)
            continue
        if refusal or len(engines) > 1:
            solver.why = str(refusal or "it is the quickest for these rules")
        return solver
    raise refusal or Declined("no engine takes these rules")


def _in_parts(engines: Sequence[Engine], problem: Problem, query: Query, whole: Solver | None) -> Solver | None:
    """The components that would go to the whole's own engine anyway stay together. None if that is all of them."""
    groups = separable(problem) if len(engines) > 1 else []
    if len(groups) < 2:
        return None
    parts, staying = [], []
    for variables in groups:
        part = part_of(problem, variables)
        solver = _lowest(engines, part.problem, query)
        if whole and solver.name == whole.name:
            staying.append(variables)
        else:
            parts.append((part, solver))
    if parts and staying:
        rest = part_of(problem, np.sort(np.concatenate(staying)))
        parts.append((rest, _lowest(engines, rest.problem, query)))
    return InParts(problem, parts) if parts else None
