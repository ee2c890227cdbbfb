"""Visit and rebuild expressions without naming each kind of node."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from . import tree

Part = TypeVar("Part")


def _is_part(value: object) -> bool:
    return type(value).__module__ == tree.__name__ and hasattr(value, "__dataclass_fields__")


def children(part: Any) -> Iterator[Any]:
    """The nodes and loops directly in a node, a loop, a rule, or a tuple of those."""
    if not isinstance(part, tree.Constant):
        for value in part if isinstance(part, tuple) else (getattr(part, each.name) for each in fields(part)):
            if _is_part(value):
                yield value
            elif type(value) is tuple:
                yield from children(value)


def descendants(part: Any) -> Iterator[Any]:
    """The part itself, and all that lies in it."""
    stack = [part]
    while stack:
        yield (top := stack.pop())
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
        if isinstance(whole, tree.Constant):
            return whole
        return replace(whole, **{each.name: visit(getattr(whole, each.name)) for each in fields(whole)})

    found: Part = visit(part) if _is_part(part) or type(part) is tuple else inside(part)
    return found
