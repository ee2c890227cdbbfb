"""Finite automata over labels: what `runs`, `automaton`, `luhn` and `matches` mean.

`matches` takes the regular part of Python's `re`, by Thompson's construction and then sets of its states. Python's own
parser reads the pattern, and its own matcher judges each character and anchor, so they mean what they do in Python.
"""

import functools
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...base.arrays import Bools, Ints
from ...base.errors import SchemaError, unknown

State = TypeVar("State", bound=Hashable)
Symbol = TypeVar("Symbol")

MOST_STATES = 10_000
MOST_MOVES = 2_000_000

_parser = import_module("re._parser")
_compiler = import_module("re._compiler")

_MOST_WORK = 3_000_000  # threads followed while the automaton is built: some seconds
_NOT_REGULAR = {
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}

# A thread is a node, with the lookaheads that it has passed and that are still open: whether each must match, and how
# far it has come.
Threads: TypeAlias = frozenset[tuple[int, frozenset[tuple[bool, "Threads"]]]]

_END, _FOUND = 0, 1  # the nodes that end the pattern, and a lookahead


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
    moves = machine.moves.tolist()
    accepting = machine.accepting.tolist()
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
            length = 0
            may_end = not limited[symbol] or (open_ends and current < 0)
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


class _PatternState(NamedTuple):
    """This is one state of a pattern's automaton, before its states are merged into sets."""

    kind: str  # "character", "anchor", "ahead", "not ahead", "fork" or "end"
    test: Any  # a compiled pattern, or a lookahead's first node
    following: list[int]


class _Pattern:
    """This is a regular expression as an automaton that may be in several states at once."""

    def __init__(self, text: str) -> None:
        if re.search(r"[\x01-\x08]", text):
            raise SchemaError(r"in plain quotes, \1 and \b are control characters; write the pattern as r'...'")
        self._nodes = [_PatternState("end", None, []), _PatternState("character", re.compile(".", re.DOTALL), [_FOUND])]
        self._tests: dict[tuple[str, int], Any] = {}
        self._work = 0
        self._anchored = False
        self.read = functools.cache(self._read)
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(text)
        self.start: Threads = frozenset({(self._sequence(parsed, parsed.state.flags, _END), frozenset())})

    def _add(self, kind: str, test: Any, *following: int) -> int:
        self._spend(_MOST_WORK // (4 * MOST_STATES))
        self._nodes.append(_PatternState(kind, test, list(following)))
        return len(self._nodes) - 1

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise SchemaError(f"the pattern is too large for an automaton of {MOST_STATES:,} states; split it")

    def _sequence(self, items: Any, flags: int, after: int) -> int:
        """Add the nodes of the items, leading on to `after`, and return the first."""
        for operation, argument in reversed(list(items)):
            after = self._item(operation, argument, flags, after)
        return after

    def _item(self, operation: Any, argument: Any, flags: int, after: int) -> int:
        match operation.name:
            case "SUBPATTERN":
                _, added, removed, items = argument
                return self._sequence(items, _compiler._combine_flags(flags, added, removed), after)
            case "BRANCH":
                return self._add("fork", None, *(self._sequence(items, flags, after) for items in argument[1]))
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, items = argument
                return self._repeat(least, most, items, flags, after)
            case "ASSERT" | "ASSERT_NOT" if argument[0] > 0:
                first = self._sequence(argument[1], flags, _FOUND)
                return self._add("ahead" if operation.name == "ASSERT" else "not ahead", first, after)
            case "AT" if argument.name == "AT_END" and not flags & re.MULTILINE:  # it looks two characters ahead
                return self._sequence(_parser.parse(r"(?=\n?\Z)"), flags, after)
            case "AT":
                self._anchored = True
                return self._add("anchor", self._test(operation, argument, flags), after)
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                return self._add("character", self._test(operation, argument, flags), after)
            case "FAILURE":
                return self._add("fork", None)
        what = _NOT_REGULAR.get(operation.name, "a lookbehind")
        raise SchemaError(f"the pattern has {what}, and matches() takes only the regular part of `re`")

    def _repeat(self, least: int, most: int, items: Any, flags: int, after: int) -> int:
        if most == _parser.MAXREPEAT:
            first = self._add("fork", None, after)
            self._nodes[first].following.append(self._sequence(items, flags, first))
        else:
            first = after
            for _ in range(most - least):
                first = self._add("fork", None, self._sequence(items, flags, first), after)
        for _ in range(least):
            self._spend(1)
            first = self._sequence(items, flags, first)
        return first

    def _test(self, operation: Any, argument: Any, flags: int) -> Any:
        key = (repr((operation, argument)), flags)
        if key not in self._tests:
            state = _parser.State()
            state.flags = flags
            self._tests[key] = _compiler.compile(_parser.SubPattern(state, [(operation, argument)]))
        return self._tests[key]

    def _read(self, threads: Threads, before: str, character: str) -> Threads:
        """The threads after a character. At the end of the text, which is "", those that have matched."""
        found, seen, waiting = set(), set(threads), list(threads)
        while waiting:
            self._spend(1)
            number, ahead = waiting.pop()
            kind, test, following = self._nodes[number]
            if kind in ("character", "end"):
                passes = kind == "character" and test.match(character) if character else number in (_END, _FOUND)
                if passes and (still_open := self._advanced(ahead, before, character)) is not None:
                    found.add((following[0] if character else _FOUND, still_open))
            elif kind != "anchor" or test.match(before + character, len(before)):
                if kind.endswith("ahead"):
                    ahead |= {(kind == "ahead", frozenset({(test, frozenset())}))}
                new = {(each, ahead) for each in following} - seen
                seen |= new
                waiting += new
        return frozenset(found)

    def _advanced(
        self, ahead: frozenset[tuple[bool, Threads]], before: str, character: str
    ) -> frozenset[tuple[bool, Threads]] | None:
        """The lookaheads that are open after the character; None if one has failed."""
        still_open = set()
        for wanted, threads in ahead:
            after = self.read(threads, before, character)
            if after and (_FOUND, frozenset()) not in after:
                still_open.add((wanted, after))
            elif bool(after) != wanted:
                return None
        return frozenset(still_open)

    def step(self, state: tuple[Threads, str], label: str) -> tuple[Threads, str] | None:
        threads, before = state
        for character in label:
            threads = self.read(threads, before, character)
            before = _as_anchors_see(character) if self._anchored else ""
        return (threads, before) if threads else None


def _as_anchors_see(character: str) -> str:
    """One character for each kind that anchors tell apart."""
    if re.match(r"\w", character):
        return "a" if character.isascii() else "é"
    return "\n" if character == "\n" else " "


@functools.lru_cache(64)
def matching(text: str, labels: tuple[str, ...]) -> Machine:
    """Accepts the sequences of labels whose text, joined, matches in full."""
    try:
        pattern = _Pattern(text)
        return explore((pattern.start, ""), pattern.step, lambda state: bool(pattern.read(*state, "")), labels)
    except (re.error, OverflowError) as error:
        raise SchemaError(f"cannot read the pattern: {error}") from None
    except RecursionError:
        raise SchemaError("the pattern is nested too deeply") from None
