"""Give each component of a problem to the engine that bids lowest."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ..base.memory import collector_paused
from ..ground.problem import Problem
from .automaton.engine import LONG, Automata, unrolled_states
from .beam.engine import Beams
from .closure.reading import read_closure
from .compiled.engine import Compiled
from .flow.quotas import Quotas
from .flow.reading import read_flow
from .ilp.engine import IntegerProgram
from .interface import Declined, Engine, Query, Solver
from .knapsack.reading import Knapsacks, read_knapsacks
from .lookup.engine import Lookup
from .messages.engine import Messages
from .numbered import SumEngines
from .packing.reading import read_exclusions, read_intervals
from .parts import InParts, part_of, separable
from .pools import PoolEngine
from .presolve import Presolved
from .prices.engine import Prices
from .prices.pooled import PoolPrices
from .prices.reading import SmallSums
from .ranking import ONE_EXAMPLE
from .specialist import Reader, Specialists
from .subsets.engine import Subsets
from .trees.charts import read_brackets, read_projective
from .trees.reading import read_dependencies, read_spanning

# In seconds. A whole problem that costs less an example, or over all its examples, is not worth taking apart.
_DEAR_EXAMPLE, _DEAR_IN_ALL = 2.5e-4, 0.02

# The first that takes all the rules is used.
READERS = (
    read_dependencies,
    read_projective,
    read_brackets,
    read_spanning,
    read_intervals,
    read_flow,
    read_exclusions,
    read_closure,
    read_knapsacks,
)
POOL_ENGINES: tuple[PoolEngine, ...] = (Quotas(), PoolPrices())
# For sums whose weights and bounds come with each example: where they stand apart, and where they do not.
SUM_ENGINES = SumEngines(Knapsacks, SmallSums)
# The bids of these engines are good enough to take a problem from a plan that turns out slower.
_TRUSTED = (Specialists.name, Prices.name, Messages.name)


def all_engines() -> list[Engine]:
    """New ones, as an engine may remember what the problems of one schema have in common."""
    searching = _choosing_among(_searching_engines())  # for the best answers of the engines that only sum
    return [*_searching_engines(), Presolved(Subsets(searching)), Beams(searching)]


def _searching_engines() -> list[Engine]:
    structures = specialists(READERS)
    presolved: list[Engine] = [IntegerProgram(), Lookup(), structures, Automata(), prices(structures), messages()]
    return [Compiled(), *map(Presolved, presolved)]


def specialists(readers: Sequence[Reader]) -> Specialists:
    return Specialists(readers, _choosing_among(_general_engines()))


def messages() -> Messages:
    return Messages(lambda problem: IntegerProgram().prepare(problem, Query(ONE_EXAMPLE)))


def prices(structures: Specialists) -> Prices:
    bases: list[Engine] = [Compiled(), specialists(READERS), Automata(), messages()]
    return Prices(structures, bases, _choosing_among(bases), _choosing_among(_general_engines()))


def _general_engines() -> list[Engine]:
    return [Compiled(), IntegerProgram(), messages()]


def _choosing_among(engines: Sequence[Engine]) -> Callable[[Problem, Query], Solver]:
    """For an engine that calls on others while it solves. It has its own, under a lock."""
    lock = threading.Lock()

    def prepare(problem: Problem, query: Query) -> Solver:
        with lock:
            return choose(engines, problem, query)

    return prepare


def is_worth_padding(problem: Problem) -> bool:
    """Padding lets many lengths share a plan, but a long sequence under automata is quicker with no plan at all."""
    return unrolled_states(problem) < LONG


class AnyEngine:
    """This chooses solvers for problems that come from no schema. Threads may share it."""

    def for_use(self, problem: Problem, examples: int) -> Solver:
        return choose(all_engines(), problem, Query(examples))

    for_joint = for_use


@collector_paused()
def choose(engines: Sequence[Engine], problem: Problem, query: Query) -> Solver:
    """Raises Declined if no engine can take some component."""
    try:
        whole = _lowest(engines, problem, query)
    except Declined:
        in_parts = _in_parts(engines, problem, query, None)
        if in_parts:
            return in_parts
        raise
    is_cheap = whole.seconds < _DEAR_EXAMPLE or whole.seconds * query.examples < _DEAR_IN_ALL
    if is_cheap or whole.name == Messages.name:  # which takes components apart by itself
        return whole
    return _in_parts(engines, problem, query, whole) or whole


def _lowest(engines: Sequence[Engine], problem: Problem, query: Query) -> Solver:
    bids, unasked = [], engines[:0]
    for at, engine in enumerate(engines):
        cost = engine.bid(problem, query)
        if cost is not None:
            bids.append((cost, at))
        if cost == 0:  # nothing can beat it, so the others are only asked if it declines
            unasked = engines[at + 1 :]
            break
    refusal: Declined | None = None
    bids.sort()
    for turn, (_, at) in enumerate(bids, 1):
        rival_bid, rival = bids[turn] if turn < len(bids) else (0.0, None)
        try:
            solver = engines[at].prepare(problem, query._replace(rival=rival_bid))
            # A plan's true size shows only now.
            if solver.plan and rival is not None and engines[rival].name in _TRUSTED and solver.seconds > rival_bid:
                with suppress(Declined):
                    solver = engines[rival].prepare(problem, query)
        except Declined as error:
            if unasked:
                return _lowest([each for each in engines if each is not engines[at]], problem, query)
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
