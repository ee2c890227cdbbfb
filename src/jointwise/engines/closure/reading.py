"""Read rules on two conditions as a graph of implications, in which the best answer is a minimum cut."""

from functools import partial

import numpy as np

from ...base.arrays import Floats, Ints
from ...ground.formula import Count
from ...ground.problem import INFEASIBLE, Family
from ..run import Run
from ..specialist import Reading
from ..switches import Switches, pairs_of

_A_NODE, _AN_ARC = 3e-8, 1e-8  # seconds
_FEW_CYCLES = 1000  # a graph that has more is seldom narrow enough to compile
_NEAR = 6  # unless each pair is within this many variables


def read_closure(sizes: Ints, families: list[Family]) -> Reading | None:
    switches, rest, pairs, costs = None, [], [], []
    for family in families:
        # A wide count is a poor bound when it is written out in pairs.
        wide = isinstance(family.template.constraint, Count) and len(family.template.sizes) > 2
        if wide or (found := pairs_of(family)) is None:
            rest.append(family)
            continue
        switches = switches or Switches(sizes)
        taken = switches.take(family, found.pairs.masks, rest)
        pairs.append(found.pairs.of(taken.variables).reshape(-1, 2))
        charged = np.full(len(taken.variables), np.inf) if taken.penalties is None else taken.penalties
        costs.append((charged[:, None] * found.times).ravel())
    return Closure(switches, len(sizes), np.concatenate(pairs), np.concatenate(costs), rest) if switches else None


class Closure(Reading):
    """If each pair has one `on` and one `off`, a node is a variable and the cut is exact.

    Otherwise a node is a literal. The cut then bounds the answer and settles most variables; a search does the others.
    """

    name = "closure"

    def __init__(self, switches: Switches, variables: int, pairs: Ints, costs: Floats, rest: list[Family]) -> None:
        self._switches, self._variables, self._pairs, self._costs, self.rest = switches, variables, pairs, costs, rest
        self._graph: tuple[Ints, Ints, Ints, Floats] | None = None
        self.seconds = _A_NODE * variables + _AN_ARC * len(pairs)
        self.compiles = len(pairs) - variables < _FEW_CYCLES or np.abs(np.diff(pairs >> 1)).max() <= _NEAR

    def solve(self, vectors: Floats, run: Run) -> tuple[Ints, Ints]:
        from .kernel import best_closures, implications

        self._graph = graph = self._graph or implications(self._variables, self._pairs, self._costs)
        gains, labels, hopeless = self._switches.gains(vectors)
        codes, status = labels[0], hopeless * np.int8(INFEASIBLE)
        kernel = partial(best_closures, *graph, self._pairs, self._costs)
        run.stoppable(self.seconds, kernel, gains, labels[1], codes, status)
        return codes, status
