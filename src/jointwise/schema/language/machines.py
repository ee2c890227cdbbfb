"""Finite automata over labels: what `runs`, `automaton` and `luhn` mean, and what `matches` is built on."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ...base.arrays import Bools, Ints
from ...base.errors import SchemaError, unknown

State = TypeVar("State", bound=Hashable)
Symbol = TypeVar("Symbol")

MOST_STATES = 10_000
MOST_MOVES = 2_000_000


class Machine(NamedTuple):
    """A deterministic automaton that starts in state 0. Its tables are bytes, so that it compares by value."""

    symbols: int
    move_data: bytes
    accepting_data: bytes

    @staticmethod
    def of(moves: Ints, accepting: Bools) -> "Machine":
        return Machine(moves.shape[1], moves.astype(np.int32).tobytes(), accepting.astype(bool).tobytes())

    @property
    def moves(self) -> Ints:
        """The next state, as [state, symbol]."""
        return np.frombuffer(self.move_data, np.int32).reshape(len(self.accepting_data), self.symbols)

    @property
    def accepting(self) -> Bools:
        return np.frombuffer(self.accepting_data, bool)


def explore(
    start: State,
    step: Callable[[State, Symbol], State | None],
    accepts: Callable[[State], bool],
    symbols: Sequence[Symbol],
) -> Machine:
    """Number the states that can be reached. A step to None rejects for good."""
    states: list[State | None] = [start]
    numbers: dict[State | None, int] = {start: 0}
    moves = []
    for state in states:
        for symbol in symbols:
            after = None if state is None else step(state, symbol)
            if after not in numbers:
                numbers[after] = len(states)
                states.append(after)
            moves.append(numbers[after])
        check_size(len(states), len(symbols))
    accepting = np.array([state is not None and accepts(state) for state in states])
    return Machine.of(np.array(moves).reshape(len(states), len(symbols)), accepting)


def with_gaps(machine: Machine, restarts: bool) -> Machine:
    """With one more symbol, for a missing cell. It is passed over, or it ends one sequence and starts another."""
    states = len(machine.accepting)
    moves = np.full((states + 1, machine.symbols + 1), states)
    moves[:-1, :-1] = machine.moves
    moves[:-1, -1] = np.where(machine.accepting, 0, states) if restarts else np.arange(states)
    return Machine.of(moves, np.append(machine.accepting, False))


@functools.lru_cache(64)
def collapsing(machine: Machine, blank: int | None) -> Machine:
    """Read frames as CTC does: a repeated symbol counts once, and then the blank is dropped (Graves et al., 2006)."""
    moves, accepting = machine.moves.tolist(), machine.accepting.tolist()
    stuck = {state for state, row in enumerate(moves) if not accepting[state] and set(row) == {state}}

    def step(state: tuple[int, int | None], symbol: int) -> tuple[int, int | None] | None:
        inner, previous = state
        if symbol not in (previous, blank):
            inner = moves[inner][symbol]
        return None if inner in stuck else (inner, symbol)

    start: tuple[int, int | None] = (0, blank)
    return explore(start, step, lambda state: accepting[state[0]], range(machine.symbols))


def check_size(states: int, symbols: int) -> None:
    if states > MOST_STATES or states * symbols > MOST_MOVES:
        raise SchemaError(
            f"its automaton has more than {MOST_STATES:,} states or {MOST_MOVES:,} moves; split it into simpler rules"
        )


@functools.lru_cache(64)
def run_lengths(limited: tuple[bool, ...], at_least: int, at_most: int | None, open_ends: bool) -> Machine:
    """Each run of a limited symbol has a length in the bounds. A state: the symbol, its run, and if that may end."""
    counted = at_least if at_most is None else at_most

    def step(state: tuple[int, int, bool], symbol: int) -> tuple[int, int, bool] | None:
        current, length, may_end = state
        if symbol != current:
            if not may_end:
                return None
            length, may_end = 0, not limited[symbol] or (open_ends and current < 0)
        if not limited[symbol]:
            return symbol, 0, True
        if length == at_most:
            return None
        may_end = may_end or length + 1 >= at_least
        return symbol, 0 if may_end and at_most is None else min(length + 1, counted), may_end

    return explore((-1, 0, True), step, lambda state: open_ends or state[2], range(len(limited)))


def is_digits(label: str) -> bool:
    return label.isascii() and label.isdigit()


@functools.lru_cache(64)
def luhn(labels: tuple[str, ...]) -> Machine:
    """Digits are doubled from the right, so a state is two sums: if the number ends here, and if one more follows."""

    def step(state: tuple[int, int], label: str) -> tuple[int, int] | None:
        if not is_digits(label):
            return None
        ending, going_on = state
        for digit in map(int, label):
            ending, going_on = (going_on + digit) % 10, (ending + sum(divmod(2 * digit, 10))) % 10
        return ending, going_on

    return explore((0, 0), step, lambda state: state[0] == 0, labels)


def from_table(
    rows: Iterable[tuple[str, str, str]], start: str, accept: Iterable[str], labels: Sequence[str]
) -> Machine:
    """From rows of state, label and next. A label may lead to several states, so the machine follows sets of them."""
    following: dict[tuple[str, str], set[str]] = {}
    known: dict[str, None] = {}
    for state, label, after in rows:
        following.setdefault((state, label), set()).add(after)
        known[state] = known[after] = None
    final = frozenset(accept)
    for state in (start, *sorted(final)):
        if state not in known:
            raise SchemaError(unknown("state", state, known))

    def step(states: frozenset[str], label: str) -> frozenset[str] | None:
        return frozenset(after for state in states for after in following.get((state, label), ())) or None

    return explore(frozenset({start}), step, lambda states: bool(states & final), labels)


def table_rows(table: object) -> list[tuple[str, str, str]]:
    """The state, label and next state of each row, which is a mapping or a list of three."""
    rows = []
    for row in table if isinstance(table, tuple | list) else [None]:
        cells = [row.get(name) for name in ("state", "label", "next")] if isinstance(row, Mapping) else row
        if not isinstance(cells, tuple | list) or len(cells) != 3 or None in cells:
            raise SchemaError("automaton() needs a table with the columns `state`, `label` and `next`")
        rows.append((str(cells[0]), str(cells[1]), str(cells[2])))
    return rows


def remainders(symbols: Sequence[tuple[int, int]], accepting: Bools) -> Machine:
    """Keeps a remainder for each axis of `accepting`. A symbol is an axis, and what it adds there."""
    if accepting.size * len(symbols) > MOST_MOVES:
        raise SchemaError(f"its remainders take an automaton of more than {MOST_MOVES:,} moves")
    states = np.arange(accepting.size).reshape(accepting.shape)
    moves = [np.roll(states, -addend, axis).ravel() for axis, addend in symbols]
    return Machine.of(np.column_stack(moves), accepting.ravel())
