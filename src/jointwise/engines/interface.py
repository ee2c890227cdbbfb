"""The one interface between the engines and everything else.

An engine *bids* for a problem, cheaply. The lowest bidder *prepares* a solver, which then takes any scores.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from numpy.random import Generator

from ..base.arrays import Bools, Floats, Ints
from ..ground.problem import Answers, Problem
from .plans.plan import Plan
from .run import Run
from .scores import Inputs, Scores, objective_of

MOST_SUMMED_NODES = 1000  # of a tree, for its marginals, whose time goes as the cube


class Query(NamedTuple):
    """What a solver is wanted for. It comes from the schema and the task, never from a batch."""

    examples: int  # about how many will share the solver, which is what repays preparing it
    marginals: bool = False
    seconds: float = math.inf  # that preparing may take, where another engine can do without it
    rival: float = 0.0  # seconds an example, as the next engine bids
    estimates: bool = False  # whether marginals may be estimated where no engine has exact ones


class Declined(Exception):
    """Preparing showed that the engine cannot take the problem after all. The message says why."""


class Marginals(NamedTuple):
    """All are NaN for an example that has no valid answer."""

    totals: Floats  # [example]: the log partition function; for max-marginals, the best objective
    values: Floats  # [example, place of the problem's vector]
    penalties: Floats | None = None  # [example, family]: the penalty that it is expected to charge, if any is soft
    argmax: Ints | None = None  # as in `Answers`, where it comes for nothing
    # [example]: how far a probability may be out; None if all are exact. Past the run's tolerance, the rest is NaN.
    errors: Floats | None = None

    def take(self, examples: Ints) -> "Marginals":
        penalties = None if self.penalties is None else self.penalties[examples]
        return Marginals(self.totals[examples], self.values[examples], penalties)


class Draws(NamedTuple):
    """Answers that were drawn by their probability. The totals and errors are those of `Marginals`."""

    codes: Ints  # [example, draw, variable]; -1 where the total is NaN
    totals: Floats
    errors: Floats


class Forest(NamedTuple):
    """A forest is a problem whose only rules are dependency trees, as flat arrays. Each tree's node 0 is its root."""

    starts: Ints  # where each variable's places start
    word: Ints  # [variable]: the node that its arcs enter, or 0 if it is in no tree
    tail: Ints  # [place]: the node that its arc comes from, or -1 if it makes none
    order: Ints  # the variables, tree by tree, after those that are in none
    firsts: Ints  # where each tree's variables start in that order
    nodes: Ints  # [tree]: how many it has
    one_root: Bools  # [tree]: whether just one word hangs from the root


class Bound(Protocol):
    """A bound solver is one that is set up for inputs of one form, of which it takes only the numbers.

    Those are each block's array, the lengths and the pins. It gives None for any that need more than one plain pass.
    """

    def best(self, arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None) -> Answers | None:
        """If it was not bound for sums."""

    def sums(
        self, arrays: Sequence[Floats], lengths: Ints | None, pins: Ints | None, with_marginals: bool
    ) -> tuple[Floats, Floats] | None:
        """If it was bound for sums: the totals, and the marginals or an array with no columns."""


class Solver(ABC):
    """It keeps nothing between calls, and threads may share it."""

    name: str  # of its engine, for people to read
    why = "it was asked for"
    lanes = 1  # it takes no longer for this many examples than for one
    leeway = 1  # how many times quicker than `seconds` its examples may well be
    has_marginals = False
    estimates = False  # its marginals may be estimates
    has_sample = False
    skips_padding = False  # for a padded problem, an example costs about as much as its own length
    has_max_marginals = False
    branches = False  # it is quick enough, with any pins, to solve once for each variable
    plan: Plan | None = None  # the same sums as flat index arrays, which a kernel on any device can run
    forest: Forest | None = None  # its trees, which a determinant on any device can sum

    def __init__(self, problem: Problem, seconds: float) -> None:
        self.problem = problem
        self.seconds = seconds  # roughly, for one example

    @abstractmethod
    def best(self, scores: Scores, run: Run) -> Answers:
        """Each example's best answer. The caller checks it against the hard rules."""

    @abstractmethod
    def with_penalties(self, scales: Mapping[str, float]) -> "Solver":
        """For the same problem with the penalties of each named rule multiplied."""

    @abstractmethod
    def dimensions(self) -> dict[str, int]:
        """Its size in its own units, for people to read."""

    def memory(self) -> int:
        """About how many bytes it holds, or will, beyond its problem."""
        return 4 * self.problem.memory

    def bind(self, inputs: Inputs, summing: bool = False) -> Bound | None:
        """The solver for any inputs of the same form, if that saves much of a small call's time."""
        return None

    def objective(self, inputs: Inputs, codes: Ints, run: Run) -> Floats:
        """What valid answers score that were not found by this objective."""
        return objective_of(self.problem, inputs, codes)

    def best_with_margins(self, scores: Scores, run: Run) -> tuple[Answers, Floats | None]:
        """Also how far each next best answer falls short, if that comes with the search."""
        return self.best(scores, run), None

    def marginals(self, scores: Scores, run: Run, out: Floats | None = None, rough: bool = False) -> Marginals:
        """The probability that an answer uses each place, with answers in proportion to exp(objective).

        The values go in `out`, if it is given. If `rough`, errors of about 1e-4 will do, as for a gradient.
        """
        raise NotImplementedError

    def totals(self, scores: Scores, run: Run) -> Floats:
        """Those of `marginals`, for a caller that needs no more."""
        return self.marginals(scores, run).totals

    def sample(self, scores: Scores, count: int, rngs: Sequence[Generator], run: Run) -> Draws:
        """Draw answers, with a generator for each example. `sampling.draws` serves any solver that has marginals."""
        raise NotImplementedError

    def max_marginals(self, scores: Scores, run: Run) -> Marginals:
        """For each label, the objective of the best answer that has it, less that of the best of all."""
        raise NotImplementedError

    def count(self) -> int | None:
        """How many answers keep the hard rules, if it can tell."""
        return None


class Engine(Protocol):
    """An engine bids for problems, and prepares a solver for one that it wins."""

    name: str

    def bid(self, part: Problem, query: Query) -> float | None:
        """Seconds an example, with a share of those spent in preparing; None if it cannot. It prepares nothing."""

    def prepare(self, part: Problem, query: Query) -> Solver:
        """May raise Declined."""
