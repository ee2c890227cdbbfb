"""The regular part of Python's `re` as an automaton over labels: Thompson's construction, then sets of its states.

Python's own parser reads the pattern, and its own matcher judges each character and anchor, so their meaning is its.
"""

import functools
import re
import warnings
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from ...base.errors import SchemaError
from .machines import MOST_STATES, Machine, explore

_parser, _compiler = import_module("re._parser"), import_module("re._compiler")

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
        if (key := (repr((operation, argument)), flags)) not in self._tests:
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
