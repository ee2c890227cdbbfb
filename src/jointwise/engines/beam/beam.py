"""One beam over the variables that could not be eliminated cheaply, with a lookahead that steers it.

The lookahead joins the mini-buckets' bounds with each sum's chance of holding, tuned against each other as in belief
propagation. It only decides where the beam looks: whatever it says, the totals are unbiased.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...base.arrays import Floats, Ints, offsets, ranges
from .buckets import Buckets
from .layers import Edges, Layers, layers_of, lookahead_of
from .narrowing import DenseTable, Narrowed

_MOST_NUMBERS = 1 << 24  # in one layer's states, or in its edges' weights
_MOST_EDGES = 12_000_000
_ROUNDS = 10
_RATE = 0.6
_LEAST_CHANCE = 1e-300
_LONGEST_SHIFT = 10.0  # nats, in one round


class Pass(NamedTuple):
    """What one run of a beam found."""

    is_exact: bool
    total: float  # the log of the sum over its paths; -inf if all of them died
    best: float  # the log weight of the best path that it kept
    edges: Edges


class Beam:
    """It reads the `tables`, which lie before `first_cell`, and takes the variables in the reverse of `order`."""

    def __init__(
        self, narrowed: Narrowed, tables: Sequence[DenseTable], order: Sequence[int], first_cell: int, most_cells: int
    ) -> None:
        """`most_cells` is the size of the largest mini-bucket."""
        self._narrowed, self._order, self._first_cell = narrowed, order[::-1], first_cell
        self._bounds = Buckets(narrowed.sizes, tables, order, first_cell, most_cells)
        self._turns = np.zeros(len(narrowed.sizes), np.int64)
        self._turns[list(self._order)] = np.arange(len(order))
        self._lookahead = lookahead_of(narrowed.sums, self._turns)

        # For each cell of each shift, and for each gain, its place among all the labels.
        label_starts = offsets(np.array(narrowed.sizes, int))
        buckets, sums = self._bounds.buckets, self._lookahead.sums
        variables = np.array([bucket.variable for bucket in buckets], int)
        sizes = np.diff(label_starts)[variables]
        self._labels = int(label_starts[-1])
        self._shift_cells = ranges(np.array([bucket.shift.start for bucket in buckets if bucket.shift], int), sizes)
        self._shift_labels = ranges(label_starts[variables], sizes)
        self._shift_shares = 1 / np.array([bucket.siblings for bucket in buckets], int).repeat(sizes)
        self._gain_labels = ranges(label_starts[sums.variables], np.diff(sums.starts))

    @cached_property
    def _layers(self) -> Layers:
        return layers_of(self._narrowed, self._order, self._turns, self._bounds, self._first_cell, self._lookahead)

    def bound(self, real: Floats) -> float:
        """On the log of the sum over the `real` tables, before any tuning."""
        cells = np.zeros(self._bounds.cells)
        cells[: self._first_cell] = real
        self._bounds.sum_up(cells)
        return float(sum(cells[root.start] for root in self._bounds.left))

    @property
    def is_split(self) -> bool:
        """Whether larger mini-buckets would give a better lookahead."""
        return any(bucket.siblings > 1 for bucket in self._bounds.buckets)

    @property
    def steps_to_steer(self) -> int:
        sums = self._lookahead
        return _ROUNDS * (8 * self._bounds.work + 60 * sums.size + 30 * len(sums.sums.gains))

    @property
    def steps_a_state(self) -> int:
        """About how many steps a run takes for each state of its width."""
        plan = self._layers
        labels = plan.layers["labels"]
        of_tables = labels @ np.diff(plan.reading_starts) + 2 * len(plan.reads)
        of_sums = 4 * (len(plan.terms) + len(plan.gains))
        return int(8 * labels.sum() + of_tables + of_sums + len(labels) * (40 + len(plan.first_state)))

    @property
    def slots(self) -> int:
        """How many numbers a state takes."""
        return max(len(self._layers.first_state), 1)

    @property
    def widest(self) -> int:
        """The greatest width for which there is memory."""
        return min(self._most_states, _MOST_EDGES // max(len(self._layers.layers), 1)) // 2 - 1

    @property
    def _most_states(self) -> int:
        labels = int(self._layers.layers["labels"].max(initial=0))
        return _MOST_NUMBERS // max(self.slots, labels, 8)

    def steered(self, real: Floats, strongest_pull: float, rounds: int = _ROUNDS) -> tuple[Floats, Floats]:
        """The `real` tables' cells with the bounds after them, and the sums' lookahead.

        No sum may pull on a label by more than `strongest_pull` nats, as loops of sums make each other too sure.
        """
        from .table_kernels import look_ahead

        cells = np.zeros(self._bounds.cells)
        cells[: self._first_cell] = real
        sums, terms, size = self._lookahead
        firsts, counts = sums.starts[:-1], np.diff(sums.starts)
        lookahead, pulls, shifts = np.zeros(size), np.zeros(len(sums.gains)), np.zeros(len(self._shift_cells))
        for rounds_left in reversed(range(rounds if self.is_split or len(terms) else 1)):
            pulled = np.bincount(self._gain_labels, pulls, self._labels)
            cells[self._shift_cells] = shifts + self._shift_shares * pulled[self._shift_labels]
            self._bounds.sum_up(cells)
            if not rounds_left and not len(terms):
                break

            # Each mini-bucket has its own belief about its variable. Shifts move them towards their mean.
            own = np.log(np.maximum(self._chances(cells)[self._shift_cells], _LEAST_CHANCE))
            beliefs = np.bincount(self._shift_labels, self._shift_shares * own, self._labels).astype(float)
            shifts += _RATE * self._shift_shares * self._centred(beliefs[self._shift_labels] - own)
            if len(terms):
                new = np.empty(len(pulls))
                look_ahead(sums, terms, beliefs[self._gain_labels] - pulls, lookahead, new)
                new = np.maximum(new, -1e300)
                new = np.maximum(new - np.maximum.reduceat(new, firsts).repeat(counts), -strongest_pull)
                pulls += _RATE * (new - pulls)
        return cells, lookahead

    def _chances(self, cells: Floats) -> Floats:
        chances = np.zeros(len(cells))
        for root in self._bounds.left:
            chances[root.start] = cells[root.start] > -np.inf
        self._bounds.pass_down(cells, chances)
        return chances

    def _centred(self, moves: Floats) -> Floats:
        """Moves of bounded length that add up to 0 over a variable's mini-buckets, so that the bound stays one."""
        moves = moves.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
        means = np.bincount(self._shift_labels, self._shift_shares * moves, self._labels)
        centred: Floats = moves - means[self._shift_labels]
        return centred

    def run(self, cells: Floats, lookahead: Floats, width: int, seed: int | None) -> Pass | None:
        """With no `seed` it is exact, or else None once a layer has more edges than the width."""
        from .beam_kernels import EXACT, OVERFLOWED, run_beam

        layers = len(self._layers.layers)
        most_kept = 2 * width + 2
        room = min(most_kept * layers, _MOST_EDGES)
        parents, labels, children = np.empty((3, room), np.int32)
        edges = Edges(
            np.zeros(layers + 1, np.int64), parents, labels, children, np.empty(room), np.empty(room, np.float32)
        )
        states = min(most_kept, self._most_states)
        outcome, total, best = run_beam(
            self._layers, cells, lookahead, width, states, -1 if seed is None else seed, edges
        )
        return None if outcome == OVERFLOWED else Pass(outcome == EXACT, total, best, edges)

    def share_out(self, found: Pass, chances: Floats) -> float:
        """Add to the chances of the real tables' cells. Return about how probable an edge could be and yet be lost."""
        from .beam_kernels import share_out

        return share_out(self._layers, found.edges, chances)

    def draw(self, found: Pass, codes: Ints, rng: np.random.Generator) -> None:
        """Fill its variables in `codes` [draw, variable], going back along edges drawn by their shares."""
        starts, parents, labels, children, shares, _ = found.edges
        states = np.zeros(len(codes), np.int64)
        for turn, variable in reversed(list(enumerate(self._layers.layers["variable"].tolist()))):
            by_child = starts[turn] + np.argsort(children[starts[turn] : starts[turn + 1]], kind="stable")
            firsts = offsets(np.bincount(children[by_child]))
            passed = np.append(0, shares[by_child].cumsum())
            low, high = passed[firsts[states]], passed[firsts[states + 1]]
            picked = np.searchsorted(passed, low + rng.random(len(codes)) * (high - low), "right") - 1
            edges = by_child[picked.clip(firsts[states], firsts[states + 1] - 1)]
            codes[:, variable] = labels[edges]
            states = parents[edges]
