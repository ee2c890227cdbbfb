"""Rewrite a rule for cells that may be *something else*, a value that their model did not list.

Nothing is known of that value, so no comparison, count or structure that reads it can be held against an answer. Each
is given whichever truth keeps the rule. The other parts of an `and` or an `all` are thus still enforced, as they would
be if they were rules of their own.
"""

from dataclasses import replace

from ..schema.language import tree
from ..schema.language.sequences import SCHEMES
from ..schema.language.tree import Node, mentions
from ..schema.rules import RuleSpec

# These say something of each pair of cells, and leave out by themselves the pairs that have something else.
_PAIRWISE = ("all_different", *SCHEMES)


def lenient(spec: RuleSpec) -> RuleSpec:
    """The rule, kept wherever breaking it would take knowing an unlisted value."""
    conditions = [] if spec.condition is None else [_lenient(spec.condition, wanted=False)]
    parts = spec.parts
    if spec.per_unit:
        # The count has to stay one, so that its miss can be measured.
        conditions.append(_reads_only_listed(parts[0]))
    else:
        parts = tuple(_lenient(part, wanted=True) for part in parts)
    condition = tree.Connective(True, tuple(conditions)) if conditions else None
    return replace(spec, condition=condition, parts=parts)


def _lenient(node: Node, wanted: bool) -> Node:
    """The condition, which has the `wanted` truth wherever an unlisted value might give it that."""
    if not mentions(node, tree.Cell):
        return node
    match node:
        case tree.Not(operand):
            return tree.Not(_lenient(operand, not wanted))
        case tree.Connective(conjunction, operands):
            return tree.Connective(conjunction, tuple(_lenient(operand, wanted) for operand in operands))
        case tree.Aggregate("all" | "any" as function, tree.Generator(element, loops)):
            return tree.Aggregate(function, tree.Generator(_lenient(element, wanted), loops))
        case tree.Aggregate("all" | "any" as function, tree.Group(items)):
            return tree.Aggregate(function, tree.Group(tuple(_lenient(item, wanted) for item in items)))
        case tree.Structure(function) if wanted and function in _PAIRWISE:
            return node
    return tree.Unsure(node, wanted)


def _reads_only_listed(node: Node) -> Node:
    """True unless a cell that the node reads is something else. It is never missing, since `all` sees to that."""
    reading = tree.Connective(False, (node, tree.Constant(True)))
    return tree.Unsure(tree.Aggregate("all", tree.Group((reading,))), False)
