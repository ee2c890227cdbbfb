"""Plain values as conditions. Python would take the text "no" for true, so such a value is read, not merely tested."""

from dataclasses import replace

from ...base.errors import SchemaError
from . import tree

TRUTH = "truth"  # the function that reads a value as a condition; no rule's text can name it

_SPELLINGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", ""), False),
}
_GIVE_A_TRUTH = frozenset({"==", "!=", "<", "<=", ">", ">=", "in", "all", "any", TRUTH})


def read_truth(value: object) -> bool:
    """Text must spell true or false. Null, zero and an empty list are false."""
    if not isinstance(value, str):
        return bool(value)
    truth = _SPELLINGS.get(value.strip().lower())
    if truth is None:
        raise SchemaError(
            f"{value!r} is neither true nor false; write true, false, yes, no, 1 or 0, leave it empty, "
            "or compare it with `==` or `!=`"
        )
    return truth


def as_condition(node: tree.Node) -> tree.Node:
    """The expression, with each plain value whose truth it stands for read by `read_truth`."""
    match node:
        case tree.Call("and" | "or", operands):
            return replace(node, arguments=tuple(map(as_condition, operands)))
        case tree.Call(function) if function in _GIVE_A_TRUTH:
            return node
        case tree.Call() | tree.Fact() | tree.Item() | tree.Variable() | tree.Choice():
            return tree.Call(TRUTH, (node,))
    return node
