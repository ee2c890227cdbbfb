"""The expressions of the rule language, and ways to visit and rebuild them without naming each kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, TypeAlias, TypeVar

Part = TypeVar("Part")


class Kind(Enum):
    """What an expression stands for. The values are the words that messages use."""

    VALUE = "a plain value"  # known before decoding, as it reads no decision
    LABEL = "a decision"
    CONDITION = "a condition"
    COUNT = "a count"
    COMPUTED = "a value that reads a decision"
    GROUP = "a list of decisions"


@dataclass(frozen=True)
class Constant:
    """This is a plain value."""

    value: object


@dataclass(frozen=True)
class Variable:
    """This is a loop variable."""

    name: str


@dataclass(frozen=True)
class Axis:
    """This is an axis, as the range of its positions."""

    name: str


@dataclass(frozen=True)
class Fact:
    """`given.name`."""

    name: str


@dataclass(frozen=True)
class Labels:
    """`labels(decision)`, for labels that differ by example."""

    decision: str


@dataclass(frozen=True)
class Item:
    """A column of a table row, or an element of a list or mapping."""

    container: "Node"
    key: "Node"


@dataclass(frozen=True)
class Call:
    """A function or an operator, on plain values."""

    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Applied:
    """A function or an operator, on values of which some read decisions, as in `int(digit[t])`."""

    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    """This is a conditional expression."""

    test: "Node"
    when_true: "Node"
    when_false: "Node"


@dataclass(frozen=True)
class Conditional:
    """`a if test else b` between values, where the test reads a decision. A `Choice` has a plain test."""

    test: "Node"
    when_true: "Node"
    when_false: "Node"


@dataclass(frozen=True)
class Cell:
    """One decision of one example. The last index of a multi-label decision is the label."""

    decision: str
    indices: tuple["Node", ...]


@dataclass(frozen=True)
class There:
    """The cell has none of the spare labels of a padded problem. No text makes this node."""

    cell: Cell
    even_if_null: bool = False  # then it is false, not missing, for a cell that is off the end


@dataclass(frozen=True)
class Unsure:
    """A condition that has a set truth wherever a cell that it reads is *something else*. No text makes this node."""

    operand: "Node"
    truth: bool


@dataclass(frozen=True)
class Group:
    """This is a tuple or a list."""

    items: tuple["Node", ...]


@dataclass(frozen=True)
class Loop:
    """This is one `for`, with its filters."""

    names: tuple[str, ...]
    source: "Node"
    filters: tuple["Node", ...] = ()


@dataclass(frozen=True)
class Generator:
    """This is an element for each binding of some loops."""

    element: "Node"
    loops: tuple[Loop, ...]


@dataclass(frozen=True)
class Invariant:
    """A plain value that reads no loop variable, so one evaluation serves every instance."""

    value: "Node"


@dataclass(frozen=True)
class Not:
    """This is the negation of a condition."""

    operand: "Node"


@dataclass(frozen=True)
class Connective:
    """This is an `and` or an `or`."""

    conjunction: bool
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Equal:
    """Equality of labels, or of tuples of them."""

    left: "Node"
    right: "Node"


@dataclass(frozen=True)
class Member:
    """This is a test with `in`."""

    element: "Node"
    collection: "Node"


@dataclass(frozen=True)
class Comparison:
    """A comparison of counts, or of values that read decisions."""

    operator: str
    left: "Node"
    right: "Node"


@dataclass(frozen=True)
class WeightedSum:
    """This is a sum of pairs of a plain weight and a term."""

    terms: tuple[tuple["Node", "Node"], ...]


@dataclass(frozen=True)
class Aggregate:
    """`all`, `any` or `sum`."""

    function: str
    terms: "Node"


@dataclass(frozen=True)
class Structure:
    """A built-in such as `bio` or `spanning_tree`."""

    function: str
    terms: "Node"
    options: tuple[tuple[str, "Node"], ...]


Node: TypeAlias = (
    Constant
    | Variable
    | Axis
    | Fact
    | Labels
    | Item
    | Call
    | Applied
    | Choice
    | Conditional
    | Cell
    | There
    | Unsure
    | Group
    | Generator
    | Invariant
    | Not
    | Connective
    | Equal
    | Member
    | Comparison
    | WeightedSum
    | Aggregate
    | Structure
)


def _is_part(value: object) -> bool:
    return type(value).__module__ == __name__ and hasattr(value, "__dataclass_fields__")


def children(part: Any) -> Iterator[Any]:
    """The nodes and loops directly in a node, a loop, a rule, or a tuple of those."""
    if not isinstance(part, Constant):
        for value in part if isinstance(part, tuple) else (getattr(part, each.name) for each in fields(part)):
            if _is_part(value):
                yield value
            elif type(value) is tuple:
                yield from children(value)


def descendants(part: Any) -> Iterator[Any]:
    """The part itself, and all that lies in it."""
    stack = [part]
    while stack:
        top = stack.pop()
        yield top
        stack += reversed(list(children(top)))


def mentions(part: Any, kinds: Any) -> bool:
    return any(isinstance(each, kinds) for each in descendants(part))


def replaced(part: Part, new: Callable[[Any], Any]) -> Part:
    """With each outermost node for which `new` gives something put in its place."""

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        return (new(value) or inside(value)) if _is_part(value) else value

    def inside(whole: Any) -> Any:
        if isinstance(whole, Constant):
            return whole
        return replace(whole, **{each.name: visit(getattr(whole, each.name)) for each in fields(whole)})

    found: Part = visit(part) if _is_part(part) or type(part) is tuple else inside(part)
    return found
